{{/* A cluster has one proa, so every name is fixed. */}}

{{- define "proa.labels" -}}
app.kubernetes.io/name: proa
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{- define "proa.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "proa.components" -}}
{{- if and .Values.dbManager.enabled (not .Values.tuning.enabled) }}
{{- fail "dbManager.enabled needs tuning.enabled; set both, or neither" }}
{{- end }}
{{- with .Values.pipelines.s3 }}
{{- if and (not .bucket) (or .endpoint .existingSecret .sharedFolders) }}
{{- fail "pipelines.s3 needs a bucket; name one, or remove its other values" }}
{{- end }}
{{- end }}
{{- $on := list }}
{{- range $value, $name := dict "tuning" "tuning" "dbManager" "db-manager" "pipelines" "pipelines" "serving" "serving" "api" "api" "metrics" "metrics" }}
{{- if (index $.Values $value).enabled }}{{ $on = append $on $name }}{{ end }}
{{- end }}
{{- join "," $on | required "every component is off; set tuning.enabled, pipelines.enabled, serving.enabled, api.enabled or metrics.enabled" }}
{{- end }}

{{- define "proa.hasRegistry" -}}
{{- if and .Values.serving.enabled .Values.api.enabled }}true{{ end }}
{{- end }}

{{/* The Secret that holds the environments file, if there is one. */}}
{{- define "proa.environments" -}}
{{- with .Values.serving }}
{{- if and .environments .existingSecret }}
{{- fail "serving.environments and serving.existingSecret exclude each other; keep one" }}
{{- end }}
{{- if .enabled }}{{ if .environments }}proa-environments{{ else }}{{ .existingSecret }}{{ end }}{{ end }}
{{- end }}
{{- end }}

{{/* The name of the scheduler's first profile. */}}
{{- define "proa.schedulerName" -}}
{{- with .Values.scheduler.configuration }}
{{- range .profiles | default (list dict) }}
{{- if eq (.schedulerName | default "default-scheduler") "default-scheduler" }}
{{- fail "scheduler.configuration needs profiles, each with a schedulerName other than default-scheduler" }}
{{- end }}
{{- end }}
{{- (first .profiles).schedulerName }}
{{- else }}proa{{ end }}
{{- end }}

{{/* proa fills in the caBundle. */}}
{{- define "proa.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: {{ .sideEffects | default "None" }}
clientConfig:
  service: {namespace: {{ .namespace | quote }}, name: proa, port: 443, path: {{ .path }}}
{{- end }}
