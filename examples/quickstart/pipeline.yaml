# PIPELINE DEFINITION
# Name: quickstart
# Description: From images of digits to a served model
# Inputs:
#    least_accuracy: float [Default: 0.9]
#    trials: int [Default: 8.0]
# Outputs:
#    accuracy: float
#    prediction: str
#    url: str
components:
  comp-createpvc:
    executorLabel: exec-createpvc
    inputDefinitions:
      parameters:
        access_modes:
          description: Values for ``PersistentVolumeClaim.spec.accessModes``.
          parameterType: LIST
        annotations:
          description: 'Annotations for the PVC''s metadata. Corresponds to

            `PersistentVolumeClaim.metadata.annotations

            <https://kubernetes.io/docs/reference/kubernetes-api/config-and-storage-resources/persistent-volume-claim-v1/#PersistentVolumeClaim>`_.'
          isOptional: true
          parameterType: STRUCT
        data_source:
          description: 'Specifies the data source for the PVC. This can be used to

            create a PVC from a VolumeSnapshot or to clone an existing PVC.

            Should be a dictionary with ``''apiGroup''``, ``''kind''``, and

            ``''name''`` keys. For example:

            ``{''apiGroup'': ''snapshot.storage.k8s.io'', ''kind'': ''VolumeSnapshot'',
            ''name'': ''my-snapshot''}``.

            Corresponds to `PersistentVolumeClaim.spec.dataSource

            <https://kubernetes.io/docs/reference/kubernetes-api/config-and-storage-resources/persistent-volume-claim-v1/#PersistentVolumeClaimSpec>`_.'
          isOptional: true
          parameterType: STRUCT
        pvc_name:
          description: 'Name of the PVC. Corresponds to

            `PersistentVolumeClaim.metadata.name

            <https://kubernetes.io/docs/reference/kubernetes-api/config-and-storage-resources/persistent-volume-claim-v1/#PersistentVolumeClaim>`_.

            Only one of ``pvc_name`` and ``pvc_name_suffix`` can be provided.'
          isOptional: true
          parameterType: STRING
        pvc_name_suffix:
          description: 'Prefix to use for a dynamically generated name, which

            will take the form ``<argo-workflow-name>-<pvc_name_suffix>``. Only

            one of ``pvc_name`` and ``pvc_name_suffix`` can be provided.'
          isOptional: true
          parameterType: STRING
        size:
          description: 'The size of storage requested by the PVC that will be

            provisioned. For example, ``''5Gi''``. Corresponds to

            `PersistentVolumeClaim.spec.resources.requests.storage

            <https://kubernetes.io/docs/reference/kubernetes-api/config-and-storage-resources/persistent-volume-claim-v1/#PersistentVolumeClaimSpec>`_.'
          parameterType: STRING
        storage_class_name:
          defaultValue: ''
          description: 'Name of StorageClass from which to provision the PV

            to back the PVC. ``None`` indicates to use the cluster''s default

            storage_class_name. Set to ``''''`` for a statically specified PVC.'
          isOptional: true
          parameterType: STRING
        volume_name:
          description: 'Pre-existing PersistentVolume that should back the

            provisioned PersistentVolumeClaim. Used for statically

            specified PV only. Corresponds to

            `PersistentVolumeClaim.spec.volumeName

            <https://kubernetes.io/docs/reference/kubernetes-api/config-and-storage-resources/persistent-volume-claim-v1/#PersistentVolumeClaimSpec>`_.'
          isOptional: true
          parameterType: STRING
    outputDefinitions:
      parameters:
        name:
          parameterType: STRING
  comp-deploy:
    executorLabel: exec-deploy
    inputDefinitions:
      parameters:
        version:
          parameterType: STRING
    outputDefinitions:
      parameters:
        url:
          parameterType: STRING
  comp-gate:
    executorLabel: exec-gate
    inputDefinitions:
      parameters:
        accuracy:
          parameterType: NUMBER_DOUBLE
        least:
          parameterType: NUMBER_DOUBLE
  comp-predict:
    executorLabel: exec-predict
    inputDefinitions:
      parameters:
        folder:
          parameterType: STRING
        url:
          parameterType: STRING
    outputDefinitions:
      parameters:
        Output:
          parameterType: STRING
  comp-prepare:
    executorLabel: exec-prepare
    inputDefinitions:
      parameters:
        folder:
          parameterType: STRING
  comp-register:
    executorLabel: exec-register
    inputDefinitions:
      artifacts:
        model:
          artifactType:
            schemaTitle: system.Artifact
            schemaVersion: 0.0.1
      parameters:
        name:
          parameterType: STRING
    outputDefinitions:
      parameters:
        version:
          parameterType: STRING
  comp-train:
    executorLabel: exec-train
    inputDefinitions:
      parameters:
        depth:
          parameterType: NUMBER_INTEGER
        folder:
          parameterType: STRING
        is_final:
          parameterType: BOOLEAN
        rate:
          parameterType: NUMBER_DOUBLE
    outputDefinitions:
      artifacts:
        model:
          artifactType:
            schemaTitle: system.Model
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: NUMBER_DOUBLE
  comp-tune:
    executorLabel: exec-tune
    inputDefinitions:
      parameters:
        argument_claim:
          parameterType: STRING
        search_direction:
          parameterType: STRING
        search_metric:
          parameterType: STRING
        search_parallel:
          parameterType: NUMBER_INTEGER
        search_seed:
          parameterType: NUMBER_INTEGER
        search_trials:
          parameterType: NUMBER_INTEGER
    outputDefinitions:
      parameters:
        best_parameters:
          parameterType: STRUCT
        best_trial:
          parameterType: STRING
        best_value:
          parameterType: NUMBER_DOUBLE
        depth:
          parameterType: NUMBER_INTEGER
        rate:
          parameterType: NUMBER_DOUBLE
deploymentSpec:
  executors:
    exec-createpvc:
      container:
        image: argostub/createpvc
    exec-deploy:
      container:
        image: proastub/deploy
    exec-gate:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - gate
        command:
        - sh
        - -c
        - "\nif ! [ -x \"$(command -v pip)\" ]; then\n    python3 -m ensurepip ||\
          \ python3 -m ensurepip --user || apt-get install python3-pip\nfi\n\nPIP_DISABLE_PIP_VERSION_CHECK=1\
          \ python3 -m pip install --quiet --no-warn-script-location 'scikit-learn'\
          \ 'xgboost-cpu'  &&  python3 -m pip install --quiet --no-warn-script-location\
          \ 'kfp==2.18.2' '--no-deps' 'typing-extensions>=3.7.4,<5; python_version<\"\
          3.9\"' && \"$0\" \"$@\"\n"
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef gate(accuracy: float, least: float) -> None:\n    if accuracy\
          \ < least:\n        raise SystemExit(f\"an accuracy of {accuracy} is below\
          \ {least}, so nothing is deployed\")\n\n"
        image: python:3.11
    exec-predict:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - predict
        command:
        - sh
        - -c
        - "\nif ! [ -x \"$(command -v pip)\" ]; then\n    python3 -m ensurepip ||\
          \ python3 -m ensurepip --user || apt-get install python3-pip\nfi\n\nPIP_DISABLE_PIP_VERSION_CHECK=1\
          \ python3 -m pip install --quiet --no-warn-script-location 'scikit-learn'\
          \ 'xgboost-cpu'  &&  python3 -m pip install --quiet --no-warn-script-location\
          \ 'kfp==2.18.2' '--no-deps' 'typing-extensions>=3.7.4,<5; python_version<\"\
          3.9\"' && \"$0\" \"$@\"\n"
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef predict(folder: str, url: str) -> str:\n    import json\n   \
          \ import urllib.request\n\n    import numpy\n\n    test = numpy.load(f\"\
          {folder}/test.npz\")\n    request = json.dumps({\"instances\": test[\"images\"\
          ][:1].tolist()}).encode()\n    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))\n\
          \    (digit,) = json.load(without_proxy.open(url, request, timeout=60))[\"\
          predictions\"]\n    return f\"{digit:.0f}, for an image of a {test['labels'][0]}\"\
          \n\n"
        image: python:3.11
    exec-prepare:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - prepare
        command:
        - sh
        - -c
        - "\nif ! [ -x \"$(command -v pip)\" ]; then\n    python3 -m ensurepip ||\
          \ python3 -m ensurepip --user || apt-get install python3-pip\nfi\n\nPIP_DISABLE_PIP_VERSION_CHECK=1\
          \ python3 -m pip install --quiet --no-warn-script-location 'scikit-learn'\
          \ 'xgboost-cpu'  &&  python3 -m pip install --quiet --no-warn-script-location\
          \ 'kfp==2.18.2' '--no-deps' 'typing-extensions>=3.7.4,<5; python_version<\"\
          3.9\"' && \"$0\" \"$@\"\n"
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef prepare(folder: str) -> None:\n    import numpy\n    from sklearn.datasets\
          \ import load_digits\n\n    images, labels = load_digits(return_X_y=True)\n\
          \    order = numpy.random.default_rng(0).permutation(len(labels))\n    for\
          \ name, rows in zip(\n        [\"train\", \"validation\", \"test\"], numpy.split(order,\
          \ [1100, 1450]), strict=True\n    ):\n        numpy.savez(f\"{folder}/{name}.npz\"\
          , images=images[rows], labels=labels[rows])\n        print(f\"{len(rows)}\
          \ images in {name}.npz\")\n\n"
        image: python:3.11
    exec-register:
      container:
        image: proastub/register
    exec-train:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - train
        command:
        - sh
        - -c
        - "\nif ! [ -x \"$(command -v pip)\" ]; then\n    python3 -m ensurepip ||\
          \ python3 -m ensurepip --user || apt-get install python3-pip\nfi\n\nPIP_DISABLE_PIP_VERSION_CHECK=1\
          \ python3 -m pip install --quiet --no-warn-script-location 'scikit-learn'\
          \ 'xgboost-cpu'  &&  python3 -m pip install --quiet --no-warn-script-location\
          \ 'kfp==2.18.2' '--no-deps' 'typing-extensions>=3.7.4,<5; python_version<\"\
          3.9\"' && \"$0\" \"$@\"\n"
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef train(folder: str, depth: int, rate: float, is_final: bool, model:\
          \ Output[Model]) -> float:\n    \"\"\"A trial is scored on the validation\
          \ images. The final model learns from those too.\"\"\"\n    import numpy\n\
          \    import xgboost\n\n    def read(*names: str) -> xgboost.DMatrix:\n \
          \       parts = [numpy.load(f\"{folder}/{name}.npz\") for name in names]\n\
          \        images, labels = (numpy.concatenate([part[key] for part in parts])\
          \ for key in parts[0])\n        return xgboost.DMatrix(images, labels, nthread=1)\n\
          \n    settings = {\"objective\": \"multi:softmax\", \"num_class\": 10, \"\
          nthread\": 1}\n    learnt = read(\"train\", \"validation\") if is_final\
          \ else read(\"train\")\n    booster = xgboost.train(settings | {\"max_depth\"\
          : depth, \"eta\": rate}, learnt, 40)\n    with open(model.path, \"wb\")\
          \ as file:\n        file.write(booster.save_raw(\"json\"))\n\n    unseen\
          \ = read(\"test\" if is_final else \"validation\")\n    accuracy = float((booster.predict(unseen)\
          \ == unseen.get_label()).mean())\n    print(f\"accuracy={accuracy}\")\n\
          \    return round(accuracy, 4)\n\n"
        image: python:3.11
    exec-tune:
      container:
        args:
        - "# PIPELINE DEFINITION\n# Name: quickstart-trial\n# Inputs:\n#    claim:\
          \ str\n#    depth: int\n#    rate: float\ncomponents:\n  comp-train:\n \
          \   executorLabel: exec-train\n    inputDefinitions:\n      parameters:\n\
          \        depth:\n          parameterType: NUMBER_INTEGER\n        folder:\n\
          \          parameterType: STRING\n        is_final:\n          parameterType:\
          \ BOOLEAN\n        rate:\n          parameterType: NUMBER_DOUBLE\n    outputDefinitions:\n\
          \      artifacts:\n        model:\n          artifactType:\n           \
          \ schemaTitle: system.Model\n            schemaVersion: 0.0.1\n      parameters:\n\
          \        Output:\n          parameterType: NUMBER_DOUBLE\ndeploymentSpec:\n\
          \  executors:\n    exec-train:\n      container:\n        args:\n      \
          \  - --executor_input\n        - '{{$}}'\n        - --function_to_execute\n\
          \        - train\n        command:\n        - sh\n        - -c\n       \
          \ - \"\\nif ! [ -x \\\"$(command -v pip)\\\" ]; then\\n    python3 -m ensurepip\
          \ ||\\\n          \\ python3 -m ensurepip --user || apt-get install python3-pip\\\
          nfi\\n\\nPIP_DISABLE_PIP_VERSION_CHECK=1\\\n          \\ python3 -m pip\
          \ install --quiet --no-warn-script-location 'scikit-learn'\\\n         \
          \ \\ 'xgboost-cpu'  &&  python3 -m pip install --quiet --no-warn-script-location\\\
          \n          \\ 'kfp==2.18.2' '--no-deps' 'typing-extensions>=3.7.4,<5; python_version<\\\
          \"\\\n          3.9\\\"' && \\\"$0\\\" \\\"$@\\\"\\n\"\n        - sh\n \
          \       - -ec\n        - 'program_path=$(mktemp -d)\n\n\n          printf\
          \ \"%s\" \"$0\" > \"$program_path/ephemeral_component.py\"\n\n         \
          \ _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                   \
          \      --component_module_path                         \"$program_path/ephemeral_component.py\"\
          \                         \"$@\"\n\n          '\n        - \"\\nimport kfp\\\
          nfrom kfp import dsl\\nfrom kfp.dsl import *\\nfrom typing import\\\n  \
          \        \\ *\\n\\ndef train(folder: str, depth: int, rate: float, is_final:\
          \ bool, model:\\\n          \\ Output[Model]) -> float:\\n    \\\"\\\"\\\
          \"A trial is scored on the validation\\\n          \\ images. The final\
          \ model learns from those too.\\\"\\\"\\\"\\n    import numpy\\n\\\n   \
          \       \\    import xgboost\\n\\n    def read(*names: str) -> xgboost.DMatrix:\\\
          n \\\n          \\       parts = [numpy.load(f\\\"{folder}/{name}.npz\\\"\
          ) for name in names]\\n\\\n          \\        images, labels = (numpy.concatenate([part[key]\
          \ for part in parts])\\\n          \\ for key in parts[0])\\n        return\
          \ xgboost.DMatrix(images, labels, nthread=1)\\n\\\n          \\n    settings\
          \ = {\\\"objective\\\": \\\"multi:softmax\\\", \\\"num_class\\\": 10, \\\
          \"\\\n          nthread\\\": 1}\\n    learnt = read(\\\"train\\\", \\\"\
          validation\\\") if is_final\\\n          \\ else read(\\\"train\\\")\\n\
          \    booster = xgboost.train(settings | {\\\"max_depth\\\"\\\n         \
          \ : depth, \\\"eta\\\": rate}, learnt, 40)\\n    with open(model.path, \\\
          \"wb\\\")\\\n          \\ as file:\\n        file.write(booster.save_raw(\\\
          \"json\\\"))\\n\\n    unseen\\\n          \\ = read(\\\"test\\\" if is_final\
          \ else \\\"validation\\\")\\n    accuracy = float((booster.predict(unseen)\\\
          \n          \\ == unseen.get_label()).mean())\\n    print(f\\\"accuracy={accuracy}\\\
          \")\\n\\\n          \\    return round(accuracy, 4)\\n\\n\"\n        image:\
          \ python:3.11\npipelineInfo:\n  name: quickstart-trial\nroot:\n  dag:\n\
          \    tasks:\n      train:\n        cachingOptions:\n          enableCache:\
          \ true\n        componentRef:\n          name: comp-train\n        inputs:\n\
          \          parameters:\n            depth:\n              componentInputParameter:\
          \ depth\n            folder:\n              runtimeValue:\n            \
          \    constant: /data\n            is_final:\n              runtimeValue:\n\
          \                constant: false\n            rate:\n              componentInputParameter:\
          \ rate\n        taskInfo:\n          name: train\n  inputDefinitions:\n\
          \    parameters:\n      claim:\n        parameterType: STRING\n      depth:\n\
          \        parameterType: NUMBER_INTEGER\n      rate:\n        parameterType:\
          \ NUMBER_DOUBLE\nschemaVersion: 2.1.0\nsdkVersion: kfp-2.18.2\n---\nplatforms:\n\
          \  kubernetes:\n    deploymentSpec:\n      executors:\n        exec-train:\n\
          \          pvcMount:\n          - componentInputParameter: claim\n     \
          \       mountPath: /data\n            pvcNameParameter:\n              componentInputParameter:\
          \ claim\n"
        - depth=2..6
        - rate=log:0.03..1.0
        image: proastub/tune
pipelineInfo:
  description: From images of digits to a served model
  name: quickstart
root:
  dag:
    outputs:
      parameters:
        accuracy:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: train
        prediction:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: predict
        url:
          valueFromParameter:
            outputParameterKey: url
            producerSubtask: deploy
    tasks:
      createpvc:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-createpvc
        inputs:
          parameters:
            access_modes:
              runtimeValue:
                constant:
                - ReadWriteOnce
            pvc_name:
              runtimeValue:
                constant: quickstart-data
            size:
              runtimeValue:
                constant: 1Gi
        taskInfo:
          name: createpvc
      deploy:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-deploy
        dependentTasks:
        - register
        inputs:
          parameters:
            version:
              taskOutputParameter:
                outputParameterKey: version
                producerTask: register
        taskInfo:
          name: deploy
      gate:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-gate
        dependentTasks:
        - train
        inputs:
          parameters:
            accuracy:
              taskOutputParameter:
                outputParameterKey: Output
                producerTask: train
            least:
              componentInputParameter: least_accuracy
        taskInfo:
          name: gate
      predict:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-predict
        dependentTasks:
        - createpvc
        - deploy
        inputs:
          parameters:
            folder:
              runtimeValue:
                constant: /data
            url:
              taskOutputParameter:
                outputParameterKey: url
                producerTask: deploy
        taskInfo:
          name: predict
      prepare:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-prepare
        dependentTasks:
        - createpvc
        inputs:
          parameters:
            folder:
              runtimeValue:
                constant: /data
        taskInfo:
          name: prepare
      register:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-register
        dependentTasks:
        - gate
        - train
        inputs:
          artifacts:
            model:
              taskOutputArtifact:
                outputArtifactKey: model
                producerTask: train
          parameters:
            name:
              runtimeValue:
                constant: digits
        taskInfo:
          name: register
      train:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-train
        dependentTasks:
        - createpvc
        - tune
        inputs:
          parameters:
            depth:
              taskOutputParameter:
                outputParameterKey: depth
                producerTask: tune
            folder:
              runtimeValue:
                constant: /data
            is_final:
              runtimeValue:
                constant: true
            rate:
              taskOutputParameter:
                outputParameterKey: rate
                producerTask: tune
        taskInfo:
          name: train
      tune:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-tune
        dependentTasks:
        - createpvc
        - prepare
        inputs:
          parameters:
            argument_claim:
              taskOutputParameter:
                outputParameterKey: name
                producerTask: createpvc
            search_direction:
              runtimeValue:
                constant: maximize
            search_metric:
              runtimeValue:
                constant: accuracy
            search_parallel:
              runtimeValue:
                constant: 2.0
            search_seed:
              runtimeValue:
                constant: 0.0
            search_trials:
              componentInputParameter: trials
        taskInfo:
          name: tune
  inputDefinitions:
    parameters:
      least_accuracy:
        defaultValue: 0.9
        isOptional: true
        parameterType: NUMBER_DOUBLE
      trials:
        defaultValue: 8.0
        isOptional: true
        parameterType: NUMBER_INTEGER
  outputDefinitions:
    parameters:
      accuracy:
        parameterType: NUMBER_DOUBLE
      prediction:
        parameterType: STRING
      url:
        parameterType: STRING
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-predict:
          pvcMount:
          - mountPath: /data
            pvcNameParameter:
              taskOutputParameter:
                outputParameterKey: name
                producerTask: createpvc
            taskOutputParameter:
              outputParameterKey: name
              producerTask: createpvc
        exec-prepare:
          pvcMount:
          - mountPath: /data
            pvcNameParameter:
              taskOutputParameter:
                outputParameterKey: name
                producerTask: createpvc
            taskOutputParameter:
              outputParameterKey: name
              producerTask: createpvc
        exec-train:
          pvcMount:
          - mountPath: /data
            pvcNameParameter:
              taskOutputParameter:
                outputParameterKey: name
                producerTask: createpvc
            taskOutputParameter:
              outputParameterKey: name
              producerTask: createpvc
