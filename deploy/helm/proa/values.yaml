image:
  # Build it with the project's Dockerfile. Trials' Pods copy the launcher from the same
  # image, so every namespace that runs trials must be able to pull it.
  repository: proa
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # For proa's own Pod, as [{name: …}].
  pullSecrets: []

# The controllers, with the webhooks that they cannot do without.
tuning:
  enabled: true
  # Kinds that trials may be, besides Jobs and Kubeflow's, as [{group: …, resource: …}].
  extraJobKinds: []
  # Kinds that stand between a trial's job and its Pods. proa may only get these.
  extraOwnerKinds: []

# Katib's gRPC service, which the Push and Custom collectors need. It needs `tuning`.
dbManager:
  enabled: true
  # Makes the namespace `kubeflow`, for the Service `katib-db-manager`, if it is missing.
  # Turn this off where the chart is rendered without a cluster and the namespace exists.
  createNamespace: true

# The kept logs and metric series, for `proa --context`.
api:
  enabled: true

# Prometheus series at /metrics.
metrics:
  enabled: true

crds:
  install: true

# The volume of the records. It must be a block device or a local folder: SQLite is unsafe on NFS.
persistence:
  # A claim of your own, in place of the next two.
  existingClaim: ""
  # Empty means the cluster's default.
  storageClass: ""
  size: 10Gi

clusterDomain: cluster.local

resources:
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

podAnnotations: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
