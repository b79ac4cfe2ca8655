apiVersion: v1
kind: Service
metadata:
  name: proa
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "proa.labels" . | nindent 4 }}
spec:
  selector: {app.kubernetes.io/name: proa}
  ports:
    - {name: https, port: 443, targetPort: https}
    - {name: http, port: 8080, targetPort: http}
    {{- if include "proa.hasRegistry" . }}
    - {name: registry, port: 8444, targetPort: registry}
    {{- end }}
    {{- if .Values.dbManager.enabled }}
    - {name: grpc, port: 6789, targetPort: grpc}
    {{- end }}
{{- if .Values.dbManager.enabled }}
{{- if and .Values.dbManager.createNamespace (ne .Release.Namespace "kubeflow") (not (lookup "v1" "Namespace" "" "kubeflow")) }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: kubeflow
  # Others may move in.
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
---
# The address that Katib's collectors and SDK have built in.
apiVersion: v1
kind: Service
metadata:
  name: katib-db-manager
  namespace: kubeflow
  labels: {{- include "proa.labels" . | nindent 4 }}
spec:
  type: ExternalName
  externalName: proa.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
  ports:
    - {name: grpc, port: 6789}
{{- end }}
