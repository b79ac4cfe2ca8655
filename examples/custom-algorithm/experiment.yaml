# Run from this folder: proa run experiment.yaml
# The algorithm serves on afterwards, until: proa delete deployment hill-climber
apiVersion: apps/v1
kind: Deployment
metadata:
  name: hill-climber
  annotations:
    proa.dev/pip: kubeflow-katib==0.19.0 kubernetes==35.0.0
spec:
  selector:
    matchLabels: {app: hill-climber}
  template:
    metadata:
      labels: {app: hill-climber}
    spec:
      containers:
        - name: algorithm
          image: python:3
          command: [python3, algorithm.py]
          ports:
            - containerPort: 6789
          env:
            - {name: PORT, value: "6789"}
            - name: POD_IP
              valueFrom:
                fieldRef: {fieldPath: status.podIP}
---
apiVersion: v1
kind: Service
metadata:
  name: hill-climber
spec:
  selector: {app: hill-climber}
  ports:
    - port: 6789
---
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata:
  name: custom-algorithm
spec:
  objective:
    type: minimize
    objectiveMetricName: loss
  algorithm:
    algorithmName: hill-climbing
    algorithmSettings:
      - {name: stride, value: "0.2"}
    service: {name: hill-climber}
  maxTrialCount: 20
  parallelTrialCount: 2
  parameters:
    - name: x
      parameterType: double
      feasibleSpace: {min: "0", max: "10"}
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
                command: [python3, -c, "print('loss =', (${trialParameters.x} - 7) ** 2)"]
