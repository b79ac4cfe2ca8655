# Run from this folder: proa run experiment.yaml
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: digits
  annotations:
    proa.dev/pip: scikit-learn
spec:
  objective:
    type: maximize
    objectiveMetricName: accuracy
  algorithm:
    algorithmName: multivariate-tpe
    algorithmSettings:
      - {name: random_state, value: "1"}
  maxTrialCount: 20
  parallelTrialCount: 2
  maxFailedTrialCount: 2
  parameters:
    - name: c
      parameterType: double
      feasibleSpace: {min: "0.1", max: "100", distribution: logUniform}
    - name: gamma
      parameterType: double
      feasibleSpace: {min: "1e-5", max: "1e-2", distribution: logUniform}
  trialTemplate:
    primaryContainerName: train
    trialParameters:
      - {name: c, reference: c}
      - {name: gamma, reference: gamma}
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
                command:
                  - python3
                  - train.py
                  - --c=${trialParameters.c}
                  - --gamma=${trialParameters.gamma}
