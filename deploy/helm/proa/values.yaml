image:
  # Build it with the project's Dockerfile. Trials and steps copy the launcher from the same
  # image, so every namespace that runs them must be able to pull it.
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

# Runs and Schedules.
pipelines:
  enabled: true
  # Each of these namespaces gets the service account `pipeline-runner`, which steps use where
  # it exists, with the right to make claims and snapshots.
  runnerNamespaces: [default]
  # Without a bucket, artifacts, logs and models are kept on proa's own volume.
  s3:
    bucket: ""
    # Empty means Amazon's.
    endpoint: ""
    region: us-east-1
    # Each namespace gets a folder in this one.
    prefix: proa
    # Folders of the bucket that every namespace may import from.
    sharedFolders: []
    # A Secret in proa's namespace, with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.
    existingSecret: ""

# InferenceServices, ModelEndpoints, PredictionJobs and ModelTasks. Turn this off where KServe is installed.
serving:
  enabled: true
  # The entries of Merlin's environments file. Without any, there is one: this cluster.
  environments: []
  # In their place: a Secret in proa's namespace, with the key environments.yaml.
  existingSecret: ""
  # What `[serving]` holds in proa.toml, such as {cpu_limit_factor: 2}.
  settings: {}
  # Runs scikit-learn and Python models that name no image, so it needs their packages.
  pythonImage: python:3.11-slim

# proa's scheduler, beside the cluster's own. It places the Pods whose `schedulerName` is one of its profiles.
scheduler:
  enabled: false
  # Gives the first profile the Pods of trials, steps and models that name no scheduler.
  ownPods: true
  # A KubeSchedulerConfiguration, without `apiVersion` and `kind`. Empty means the profile `proa`.
  configuration: {}
  # Turn this off where scheduler-plugins has installed it.
  podGroupCrd: true
  # One leads, and the others stand by.
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 128Mi}

# Kept logs, metric series and steps for `proa --context`, Kubeflow Pipelines' REST API, and with
# `serving`, the registry of models.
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
