{{- if .Values.pipelines.enabled }}
# What a pipeline's volume steps and ready components need. Bind it to any other account that runs them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: proa-pipeline-runner
  labels: {{- include "proa.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, create, patch, delete]}
  - {apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get, create, patch, delete]}
  - {apiGroups: [kubeflow.org], resources: [experiments], verbs: [get, create, patch]}
  - {apiGroups: [proa.dev], resources: [runs, modeltasks], verbs: [get, create, patch]}
  # proa starts work only for an account that could start its Pods or Jobs itself.
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  - {apiGroups: [batch], resources: [jobs], verbs: [create]}
{{- range .Values.pipelines.runnerNamespaces }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: pipeline-runner
  namespace: {{ quote . }}
  labels: {{- include "proa.labels" $ | nindent 4 }}
# proa acts with its rights. The steps' own code does not get them.
automountServiceAccountToken: false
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
