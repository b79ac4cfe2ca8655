{{- if .Values.crds.install }}
{{ .Files.Get "files/crds.yaml" }}
{{- if .Values.serving.enabled }}
---
{{ .Files.Get "files/serving-crds.yaml" }}
{{- end }}
{{- end }}
