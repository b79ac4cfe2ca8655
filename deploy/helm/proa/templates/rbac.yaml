# What proa itself may do.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: proa
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "proa.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: proa
  labels: {{- include "proa.labels" . | nindent 4 }}
rules:
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  {{- if .Values.api.enabled }}
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [kubeflow.org], resources: [trials], verbs: [get]}
  {{- end }}
  {{- if .Values.tuning.enabled }}
  - {apiGroups: [kubeflow.org], resources: [experiments], verbs: [get, list, watch]}
  - {apiGroups: [kubeflow.org], resources: [trials], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [kubeflow.org], resources: [suggestions], verbs: [get, create, patch]}
  - {apiGroups: [kubeflow.org], resources: [experiments/status, trials/status, suggestions/status], verbs: [patch]}
  # For blockOwnerDeletion, where the API server checks it.
  - {apiGroups: [kubeflow.org], resources: [experiments/finalizers, trials/finalizers], verbs: [update]}

  # Trials' jobs.
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, watch, delete]}
  - apiGroups: [kubeflow.org]
    resources: [tfjobs, pytorchjobs, xgboostjobs, mpijobs]
    verbs: [create, get, list, watch, delete]
  - {apiGroups: [trainer.kubeflow.org], resources: [trainjobs], verbs: [create, get, list, watch, delete]}
  {{- range .Values.tuning.extraJobKinds }}
  - {apiGroups: [{{ quote .group }}], resources: [{{ quote .resource }}], verbs: [create, get, list, watch, delete]}
  {{- end }}

  # What stands between a job and its Pods.
  - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [get]}
  - {apiGroups: [jobset.x-k8s.io], resources: [jobsets], verbs: [get]}
  {{- range .Values.tuning.extraOwnerKinds }}
  - {apiGroups: [{{ quote .group }}], resources: [{{ quote .resource }}], verbs: [get]}
  {{- end }}

  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/log, configmaps], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
  # For a user's own algorithm, and for the checkpoints of `pbt`.
  - {apiGroups: [""], resources: [services], verbs: [get]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, create]}
  {{- if .Values.dbManager.enabled }}
  # For a Pod whose training has failed and whose Custom collector will not exit.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  {{- end }}
  {{- end }}
  {{- if .Values.pipelines.enabled }}
  - {apiGroups: [proa.dev], resources: [runs, schedules], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [proa.dev], resources: [taskruns], verbs: [get, list, create, delete]}
  - {apiGroups: [proa.dev], resources: [runs/status, taskruns/status, schedules/status], verbs: [patch]}
  - {apiGroups: [proa.dev], resources: [runs/finalizers, taskruns/finalizers], verbs: [update]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, delete]}
  - {apiGroups: [""], resources: [pods/log, persistentvolumeclaims], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  # Resource steps act as their run's account. Whoever may create Pods can already do so.
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get, impersonate]}
  {{- end }}
  {{- if .Values.serving.enabled }}
  - {apiGroups: [serving.kserve.io], resources: [inferenceservices], verbs: [get, list, watch]}
  - {apiGroups: [proa.dev], resources: [modelendpoints, predictionjobs], verbs: [get, list, watch]}
  - {apiGroups: [serving.kserve.io], resources: [inferenceservices/status], verbs: [patch]}
  - {apiGroups: [proa.dev], resources: [modelendpoints/status, predictionjobs/status], verbs: [patch]}
  - {apiGroups: [serving.kserve.io], resources: [inferenceservices/finalizers], verbs: [update]}
  - {apiGroups: [proa.dev], resources: [modelendpoints/finalizers, predictionjobs/finalizers], verbs: [update]}
  - {apiGroups: [apps], resources: [deployments], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  {{- end }}
  {{- if include "proa.hasRegistry" . }}
  # The registry writes these for a caller who may make Pods, and the webhook asks that of it too.
  - {apiGroups: [serving.kserve.io], resources: [inferenceservices], verbs: [create, patch, delete]}
  - {apiGroups: [proa.dev], resources: [modelendpoints, predictionjobs], verbs: [create, patch, delete]}
  - {apiGroups: [proa.dev], resources: [modeltasks], verbs: [get, list, watch]}
  - {apiGroups: [proa.dev], resources: [modeltasks/status], verbs: [patch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, create, patch, delete]}
  - {apiGroups: [""], resources: [namespaces], verbs: [get, create]}
  - {apiGroups: [""], resources: [pods], verbs: [create]}
  {{- end }}
  {{- if or .Values.tuning.enabled .Values.pipelines.enabled .Values.serving.enabled }}
  # The API servers' addresses.
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], resourceNames: [kubernetes], verbs: [get]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [proa]
    verbs: [get, list, watch, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: proa
  labels: {{- include "proa.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: proa}
subjects:
  - {kind: ServiceAccount, name: proa, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: proa
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "proa.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: [proa], verbs: [get, update]}
  - {apiGroups: [""], resources: [services], resourceNames: [proa], verbs: [get]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [proa], verbs: [get, update]}
  # For a Lease that was deleted. RBAC cannot limit creation to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: proa
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "proa.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: proa}
subjects:
  - {kind: ServiceAccount, name: proa, namespace: {{ .Release.Namespace | quote }}}
