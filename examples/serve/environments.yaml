# Run from this folder: proa server --environments environments.yaml
# and then, in another terminal:
#   proa model register model.json --name iris
#   proa model deploy iris --env production
#   proa model predict iris request.json --env production
#
# Neither has a `k8s_config`, so both are where proa runs.
- name: staging
  cluster: here
  is_default: true
  is_prediction_job_enabled: true
  is_default_prediction_job: true
  deployment_timeout: 2m
  max_cpu: 500m
  max_memory: 1Gi
  max_allowed_replica: 2
  default_deployment_config:
    {min_replica: 0, max_replica: 1, cpu_request: 100m, memory_request: 128Mi}
  default_transformer_config:
    {min_replica: 0, max_replica: 1, cpu_request: 100m, memory_request: 256Mi}
  default_prediction_job_config:
    executor_replica: 3
    executor_cpu_request: 250m
    executor_memory_request: 256Mi
    driver_cpu_request: 100m
    driver_memory_request: 128Mi

- name: production
  cluster: here
  deployment_timeout: 10m
  max_cpu: "4"
  max_memory: 8Gi
  max_allowed_replica: 20
  queue_resource_percentage: "20"
  pod_disruption_budget: {enabled: true, max_unavailable_percentage: 20}
  default_deployment_config:
    {min_replica: 2, max_replica: 4, cpu_request: 250m, memory_request: 256Mi}
  default_transformer_config:
    {min_replica: 2, max_replica: 4, cpu_request: 250m, memory_request: 256Mi}
