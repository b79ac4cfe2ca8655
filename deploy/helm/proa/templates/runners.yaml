{{- if .Values.pipelines.enabled }}
# What the volume steps of a pipeline need. Bind it to any other account that runs them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: proa-pipeline-runner
  labels: {{- include "proa.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, create, patch, delete]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, create, patch, delete]}
{{- range .Values.pipelines.runnerNamespaces }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pipeline-runner
  namespace: {{ quote . }}
  labels: {{- include "proa.labels" $ | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: proa-pipeline-runner
  namespace: {{ quote . }}
  labels: {{- include "proa.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: proa-pipeline-runner}
subjects:
  - {kind: ServiceAccount, name: pipeline-runner, namespace: {{ quote . }}}
{{- end }}
{{- end }}
