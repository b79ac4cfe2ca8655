{{- if or .Values.tuning.enabled .Values.pipelines.enabled .Values.serving.enabled }}
{{- $serving := dict "namespace" .Release.Namespace "path" "/admit/serving" }}
{{- $runs := dict "namespace" .Release.Namespace "path" "/admit/runs" "sideEffects" "NoneOnDryRun" }}
{{- $work := dict "namespace" .Release.Namespace "path" "/admit/work" }}
{{- $pod := dict "namespace" .Release.Namespace "path" "/admit/pod" }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: proa
  labels: {{- include "proa.labels" . | nindent 4 }}
webhooks:
  {{- if .Values.pipelines.enabled }}
  - name: runs.proa.dev
    {{- include "proa.webhook" $runs | nindent 4 }}
    failurePolicy: Fail
    rules:
      - {apiGroups: [proa.dev], apiVersions: [v1], resources: [runs, schedules], operations: [CREATE, UPDATE]}
    # Cancelling and deleting need not wait out an outage.
    matchConditions:
      - name: new-or-changed
        expression: request.operation == "CREATE" || object.?spec.orValue({}) != oldObject.?spec.orValue({})
  {{- end }}

  {{- if .Values.serving.enabled }}
  - name: serving.proa.dev
    {{- include "proa.webhook" $serving | nindent 4 }}
    failurePolicy: Fail
    rules:
      - {apiGroups: [serving.kserve.io], apiVersions: [v1beta1], resources: [inferenceservices], operations: [CREATE, UPDATE]}
      - {apiGroups: [proa.dev], apiVersions: [v1], resources: [modelendpoints, modeltasks, predictionjobs], operations: [CREATE, UPDATE]}
    # An InferenceService's labels and annotations pass to its Pods.
    matchConditions:
      - name: new-or-changed
        expression: >-
          request.operation == "CREATE"
          || object.?spec.orValue({}) != oldObject.?spec.orValue({})
          || (request.kind.kind == "InferenceService"
          && (object.metadata.?annotations.orValue({}) != oldObject.metadata.?annotations.orValue({})
          || object.metadata.?labels.orValue({}) != oldObject.metadata.?labels.orValue({})))
  {{- end }}

  {{- if .Values.tuning.enabled }}
  - name: work.proa.dev
    {{- include "proa.webhook" $work | nindent 4 }}
    failurePolicy: Fail
    rules:
      - apiGroups: [kubeflow.org]
        apiVersions: [v1beta1]
        resources: [experiments, trials, suggestions]
        operations: [CREATE, UPDATE]
    # What proa writes follows from what was admitted, and must not wait for proa to be ready.
    matchConditions:
      - name: not-proa
        expression: request.userInfo.username != "system:serviceaccount:{{ .Release.Namespace }}:proa"

  # A trial's Pod must not run without its collector, so it waits out an outage.
  - name: trial-pods.proa.dev
    {{- include "proa.webhook" $pod | nindent 4 }}
    failurePolicy: Fail
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE, UPDATE]}
    objectSelector:
      matchExpressions:
        - {key: katib.kubeflow.org/trial, operator: Exists}
    matchConditions:
      - name: new-or-relabelled
        expression: >-
          request.operation == "CREATE"
          || object.metadata.?labels[?"katib.kubeflow.org/trial"].orValue("-")
          != oldObject.metadata.?labels[?"katib.kubeflow.org/trial"].orValue("-")
          || object.metadata.?annotations[?"proa.dev/collect"].orValue("")
          != oldObject.metadata.?annotations[?"proa.dev/collect"].orValue("")

  # A job may make Pods from no template. An outage must not block the Pods that look the same.
  - name: other-pods.proa.dev
    {{- include "proa.webhook" $pod | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 2
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
    objectSelector:
      matchExpressions:
        - {key: katib.kubeflow.org/trial, operator: DoesNotExist}
        - {key: proa.dev/run, operator: DoesNotExist}
        - {key: app.kubernetes.io/name, operator: NotIn, values: [proa]}
    matchConditions:
      - name: has-an-owner
        expression: has(object.metadata.ownerReferences)
  {{- end }}

  {{- if and .Values.scheduler.enabled .Values.scheduler.ownPods }}
  {{- $scheduler := dict "namespace" .Release.Namespace "path" (printf "/admit/scheduler/%s" (include "proa.schedulerName" .)) }}
  # It comes last, since a trial's Pod may have got its label above. In an outage the cluster's scheduler stands in.
  - name: scheduler.proa.dev
    {{- include "proa.webhook" $scheduler | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 2
    rules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
    matchConditions:
      - name: names-no-scheduler
        expression: object.spec.?schedulerName.orValue("") == "default-scheduler"
      - name: is-proas
        expression: >-
          ["katib.kubeflow.org/trial", "proa.dev/run", "proa.dev/serving-uid"]
          .exists(key, key in object.metadata.?labels.orValue({}))
  {{- end }}
{{- end }}
