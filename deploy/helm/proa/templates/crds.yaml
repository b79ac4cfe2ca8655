{{- if .Values.crds.install }}
{{ .Files.Get "files/crds.yaml" }}
{{- if .Values.serving.enabled }}
---
{{ .Files.Get "files/serving-crds.yaml" }}
{{- end }}
{{- if and .Values.scheduler.enabled .Values.scheduler.podGroupCrd }}
---
{{ .Files.Get "files/scheduling-crds.yaml" }}
{{- end }}
{{- end }}
