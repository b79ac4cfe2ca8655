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
{{- range $value, $name := dict "tuning" "tuning" "dbManager" "db-manager" "pipelines" "pipelines" "api" "api" "metrics" "metrics" }}
{{- if (index $.Values $value).enabled }}{{ $on = append $on $name }}{{ end }}
{{- end }}
{{- join "," $on | required "every component is off; set tuning.enabled, pipelines.enabled, api.enabled or metrics.enabled" }}
{{- end }}

{{/* proa fills in the caBundle. */}}
{{- define "proa.webhook" -}}
admissionReviewVersions: [v1]
sideEffects: {{ .sideEffects | default "None" }}
clientConfig:
  service: {namespace: {{ .namespace | quote }}, name: proa, port: 443, path: {{ .path }}}
{{- end }}
