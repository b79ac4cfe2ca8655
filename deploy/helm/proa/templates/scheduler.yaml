{{- if .Values.scheduler.enabled }}
{{- $_ := include "proa.schedulerName" . }}
{{- $labels := merge (dict "app.kubernetes.io/name" "proa-scheduler") (include "proa.labels" . | fromYaml) }}
{{- $metadata := dict "name" "proa-scheduler" "namespace" .Release.Namespace "labels" $labels }}
{{- $subjects := list (dict "kind" "ServiceAccount" "name" "proa-scheduler" "namespace" .Release.Namespace) }}
{{- $written := .Values.scheduler.configuration }}
{{- $lease := $written.leaderElection | default dict }}
{{- if and (gt (int .Values.scheduler.replicas) 1) (eq (toString $lease.leaderElect) "false") }}
{{- fail "scheduler.replicas above 1 needs leader election; remove `leaderElect: false`" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: {{ toJson $metadata }}
spec:
  replicas: {{ .Values.scheduler.replicas }}
  {{- if eq (toString $lease.leaderElect) "false" }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {app.kubernetes.io/name: proa-scheduler}
  template:
    metadata:
      labels: {{ toJson $labels }}
      # The configuration is read once.
      annotations: {{ merge (dict "checksum/configuration" (toJson $written | sha256sum)) .Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: proa-scheduler
      enableServiceLinks: false
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- range $field := list "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: scheduler
          image: {{ include "proa.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/local/bin/proa, scheduler]
          args:
            - --listen=$(POD_IP):8080
            {{- if $written }}
            - --config=/etc/proa/scheduler.yaml
            {{- end }}
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: http, containerPort: 8080}
          readinessProbe:
            httpGet: {port: http, path: /readyz}
            periodSeconds: 1
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {port: http, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.scheduler.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- if $written }}
          volumeMounts:
            - {name: configuration, mountPath: /etc/proa, readOnly: true}
      volumes:
        - {name: configuration, configMap: {name: proa-scheduler}}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ toJson $metadata }}
data:
  scheduler.yaml: {{ merge (dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration") $written | toYaml | quote }}
      {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{ toJson $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ omit $metadata "namespace" | toJson }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, delete]}
  - {apiGroups: [""], resources: [pods/binding], verbs: [create]}
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [events.k8s.io], resources: [events], verbs: [create]}
  - {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [nodes, namespaces, services, replicationcontrollers], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csidrivers, csistoragecapacities], verbs: [list, watch]}
  - {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ omit $metadata "namespace" | toJson }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: proa-scheduler}
subjects: {{ toJson $subjects }}
{{- $beside := merge (dict "namespace" ($lease.resourceNamespace | default .Release.Namespace)) $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ toJson $beside }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $lease.resourceName | default "proa-scheduler" | quote }}], verbs: [get, update]}
  # RBAC cannot limit creation to a name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ toJson $beside }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: proa-scheduler}
subjects: {{ toJson $subjects }}
{{- end }}
