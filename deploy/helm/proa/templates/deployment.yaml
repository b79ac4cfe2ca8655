{{- $environments := include "proa.environments" . }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: proa
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "proa.labels" . | nindent 4 }}
spec:
  # The records are SQLite files.
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels: {app.kubernetes.io/name: proa}
  template:
    metadata:
      labels:
        {{- include "proa.labels" . | nindent 8 }}
        # proa knows Pods by their address, which a mesh's proxy would hide.
        sidecar.istio.io/inject: "false"
      annotations:
        linkerd.io/inject: disabled
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: proa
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
        - name: proa
          image: {{ include "proa.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/usr/local/bin/proa, controller]
          args:
            - --data=/var/lib/proa
            - --pod-name=$(POD_NAME)
            - --launcher-image={{ include "proa.image" . }}
            - --launcher-pull-policy={{ .Values.image.pullPolicy }}
            - --components={{ include "proa.components" . }}
            {{- if .Values.serving.enabled }}
            - {{ printf "--python-image=%s" .Values.serving.pythonImage | quote }}
            - {{ printf "--serving-settings=%s" (toJson .Values.serving.settings | replace "$" "$$") | quote }}
            {{- end }}
            {{- if $environments }}
            - --environments=/etc/proa/environments.yaml
            {{- end }}
            {{- $s3 := .Values.pipelines.s3 }}
            {{- if $s3.bucket }}
            - {{ printf "--s3-bucket=%s" $s3.bucket | quote }}
            - {{ printf "--s3-region=%s" $s3.region | quote }}
            - {{ printf "--s3-prefix=%s" $s3.prefix | quote }}
            {{- with $s3.endpoint }}
            - {{ printf "--s3-endpoint=%s" . | quote }}
            {{- end }}
            {{- range $s3.sharedFolders }}
            - {{ printf "--s3-shared=%s" . | quote }}
            {{- end }}
            {{- end }}
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            {{- if $s3.bucket }}
            {{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
            - name: {{ . }}
              valueFrom:
                secretKeyRef:
                  name: {{ $s3.existingSecret | required "a bucket needs pipelines.s3.existingSecret" | quote }}
                  key: {{ . }}
            {{- end }}
            {{- end }}
          ports:
            - {name: https, containerPort: 8443}
            - {name: http, containerPort: 8080}
            {{- if include "proa.hasRegistry" . }}
            - {name: registry, containerPort: 8444}
            {{- end }}
            {{- if .Values.dbManager.enabled }}
            - {name: grpc, containerPort: 6789}
            {{- end }}
          readinessProbe:
            httpGet: {port: http, path: /readyz}
            periodSeconds: 1
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {port: http, path: /healthz}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: records, mountPath: /var/lib/proa}
            # SQLite's temporary files.
            - {name: tmp, mountPath: /tmp}
            {{- if $environments }}
            - {name: environments, mountPath: /etc/proa, readOnly: true}
            {{- end }}
      volumes:
        - name: records
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default "proa" | quote }}
        - {name: tmp, emptyDir: {}}
        {{- with $environments }}
        - {name: environments, secret: {secretName: {{ quote . }}}}
        {{- end }}
{{- if and $environments .Values.serving.environments }}
---
# An entry may hold another cluster's credentials.
apiVersion: v1
kind: Secret
metadata:
  name: proa-environments
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "proa.labels" . | nindent 4 }}
data:
  environments.yaml: {{ toYaml .Values.serving.environments | b64enc }}
{{- end }}
---
# proa keeps its certificate here. It is made empty, so that proa needs no right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  name: proa
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "proa.labels" . | nindent 4 }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: proa
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "proa.labels" . | nindent 4 }}
{{- if not .Values.persistence.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: proa
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "proa.labels" . | nindent 4 }}
  # Trials outlive the release, so their records do too.
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.persistence.size }}}
{{- end }}
