# Run from this folder:
#   python3 train.py
#   curl --json @request.json "$(proa run service.yaml)/v1/models/iris:predict"
#   proa delete isvc iris
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: iris
spec:
  predictor:
    # The last replica stops after an idle minute, and the next request starts one.
    minReplicas: 0
    maxReplicas: 2
    model:
      modelFormat: {name: xgboost}
      storageUri: model.json
      resources:
        requests: {cpu: 100m, memory: 128Mi}
