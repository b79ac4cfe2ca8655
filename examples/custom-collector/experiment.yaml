# Run from this folder: proa run experiment.yaml
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: custom-collector
  annotations:
    proa.dev/pip: kubeflow-katib==0.19.0 kubernetes==35.0.0
spec:
  objective:
    type: minimize
    objectiveMetricName: loss
  algorithm:
    algorithmName: grid
  parallelTrialCount: 2
  parameters:
    - name: x
      parameterType: int
      feasibleSpace: {min: "0", max: "3"}
  metricsCollectorSpec:
    source:
      # Both containers get this file's folder, empty and private to the trial.
      fileSystemPath: {path: /var/log/katib/result.json, kind: File}
    collector:
      kind: Custom
      customCollector:
        name: collect
        image: python:3
        command: [python3, collect.py, /var/log/katib/result.json]
        env:
          - name: TRIAL
            valueFrom:
              fieldRef:
                fieldPath: metadata.labels['katib.kubeflow.org/trial']
  trialTemplate:
    primaryContainerName: train
    trialParameters:
      - {name: x, reference: x}
    trialSpec:
      apiVersion: batch/v1
      kind: Job
      spec:
        backoffLimit: 0
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: train
                image: python:3
                command: [python3, train.py, "${trialParameters.x}", /var/log/katib/result.json]
