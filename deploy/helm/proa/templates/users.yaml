# What users may do. Kubernetes adds these to its roles view, edit and admin.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: proa-view
  labels:
    {{- include "proa.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - {apiGroups: [kubeflow.org], resources: [experiments, trials, suggestions], verbs: [get, list, watch]}
  - {apiGroups: [proa.dev], resources: [runs, taskruns, schedules, modelendpoints, modeltasks, predictionjobs], verbs: [get, list, watch]}
  {{- if .Values.serving.enabled }}
  - {apiGroups: [serving.kserve.io], resources: [inferenceservices], verbs: [get, list, watch]}
  {{- end }}
  {{- if .Values.scheduler.enabled }}
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [get, list, watch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: proa-edit
  labels:
    {{- include "proa.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - {apiGroups: [kubeflow.org], resources: [experiments, trials, suggestions], verbs: [get, list, watch]}
  - {apiGroups: [proa.dev], resources: [runs, taskruns, schedules, modelendpoints, modeltasks, predictionjobs], verbs: [get, list, watch]}
  {{- if .Values.serving.enabled }}
  - {apiGroups: [serving.kserve.io], resources: [inferenceservices], verbs: [get, list, watch]}
  {{- end }}
  - {apiGroups: [kubeflow.org], resources: [experiments, trials], verbs: [create, update, patch, delete, deletecollection]}
  - {apiGroups: [proa.dev], resources: [runs, schedules, modelendpoints, modeltasks, predictionjobs], verbs: [create, update, patch, delete, deletecollection]}
  {{- if .Values.serving.enabled }}
  - {apiGroups: [serving.kserve.io], resources: [inferenceservices], verbs: [create, update, patch, delete, deletecollection]}
  {{- end }}
  {{- if .Values.scheduler.enabled }}
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [get, list, watch, create, update, patch, delete, deletecollection]}
  {{- end }}
{{- if or .Values.api.enabled .Values.metrics.enabled }}
---
# Where the command line finds proa.
apiVersion: v1
kind: ConfigMap
metadata:
  name: proa
  namespace: kube-public
  labels: {{- include "proa.labels" . | nindent 4 }}
data:
  namespace: {{ .Release.Namespace | quote }}
  service: proa
  port: "443"
  viewer: proa-viewer
  {{- if include "proa.hasRegistry" . }}
  registryPort: "8444"
  writer: proa-writer
  {{- end }}
{{- $address := dict "namespace" "kube-public" "resource" "configmaps" "name" "proa" }}
{{- $proxy := dict "namespace" .Release.Namespace "resource" "services/proxy" "name" "https:proa:443" }}
{{- range list $address $proxy }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: proa-clients
  namespace: {{ quote .namespace }}
  labels: {{- include "proa.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [{{ .resource }}], resourceNames: [{{ quote .name }}], verbs: [get]}
  {{- if and (eq .resource "services/proxy") (include "proa.hasRegistry" $) }}
  # The registry checks each caller's own rights.
  - {apiGroups: [""], resources: [services/proxy], resourceNames: ["https:proa:8444"], verbs: [get, create, update, patch, delete]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: proa-clients
  namespace: {{ quote .namespace }}
  labels: {{- include "proa.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: proa-clients}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
{{- end }}
{{- end }}
{{- if .Values.api.enabled }}
---
# For an administrator who has a client certificate, and so no token.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: proa-viewer
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "proa.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: proa-viewer
  labels: {{- include "proa.labels" . | nindent 4 }}
rules:
  - {apiGroups: [kubeflow.org], resources: [trials], verbs: [get]}
  - {apiGroups: [proa.dev], resources: [runs], verbs: [get]}
  - {apiGroups: [serving.kserve.io], resources: [inferenceservices], verbs: [get]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: proa-viewer
  labels: {{- include "proa.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: proa-viewer}
subjects:
  - {kind: ServiceAccount, name: proa-viewer, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
{{- if include "proa.hasRegistry" . }}
---
# The same, to deploy models.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: proa-writer
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "proa.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: proa-writer
  labels: {{- include "proa.labels" . | nindent 4 }}
rules:
  - {apiGroups: [serving.kserve.io], resources: [inferenceservices], verbs: [get, create, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: proa-writer
  labels: {{- include "proa.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: proa-writer}
subjects:
  - {kind: ServiceAccount, name: proa-writer, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
