# PIPELINE DEFINITION
# Name: volume-v2
# Description: Classifies digits through a shared volume
# Inputs:
#    gamma: float [Default: 0.001]
# Outputs:
#    accuracy: float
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
  comp-deletepvc:
    executorLabel: exec-deletepvc
    inputDefinitions:
      parameters:
        pvc_name:
          description: Name of the PVC to delete. Supports passing a runtime-generated
            name, such as a name provided by ``kubernetes.CreatePvcOp().outputs['name']``.
          parameterType: STRING
  comp-evaluate:
    executorLabel: exec-evaluate
    inputDefinitions:
      parameters:
        folder:
          parameterType: STRING
    outputDefinitions:
      artifacts:
        metrics:
          artifactType:
            schemaTitle: system.Metrics
            schemaVersion: 0.0.1
      parameters:
        Output:
          parameterType: NUMBER_DOUBLE
  comp-prepare:
    executorLabel: exec-prepare
    inputDefinitions:
      parameters:
        folder:
          parameterType: STRING
  comp-train:
    executorLabel: exec-train
    inputDefinitions:
      parameters:
        folder:
          parameterType: STRING
        gamma:
          parameterType: NUMBER_DOUBLE
deploymentSpec:
  executors:
    exec-createpvc:
      container:
        image: argostub/createpvc
    exec-deletepvc:
      container:
        image: argostub/deletepvc
    exec-evaluate:
      container:
        args:
        - --executor_input
        - '{{$}}'
        - --function_to_execute
        - evaluate
        command:
        - sh
        - -c
        - "\nif ! [ -x \"$(command -v pip)\" ]; then\n    python3 -m ensurepip ||\
          \ python3 -m ensurepip --user || apt-get install python3-pip\nfi\n\nPIP_DISABLE_PIP_VERSION_CHECK=1\
          \ python3 -m pip install --quiet --no-warn-script-location 'scikit-learn'\
          \  &&  python3 -m pip install --quiet --no-warn-script-location 'kfp==2.18.2'\
          \ '--no-deps' 'typing-extensions>=3.7.4,<5; python_version<\"3.9\"' && \"\
          $0\" \"$@\"\n"
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef evaluate(folder: str, metrics: Output[Metrics]) -> float:\n \
          \   import joblib\n    import numpy\n\n    data = numpy.load(f\"{folder}/test.npz\"\
          )\n    accuracy = joblib.load(f\"{folder}/model.joblib\").score(data[\"\
          images\"], data[\"labels\"])\n    print(f\"accuracy={accuracy}\")\n    metrics.log_metric(\"\
          accuracy\", accuracy)\n    return float(accuracy)\n\n"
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
          \  &&  python3 -m pip install --quiet --no-warn-script-location 'kfp==2.18.2'\
          \ '--no-deps' 'typing-extensions>=3.7.4,<5; python_version<\"3.9\"' && \"\
          $0\" \"$@\"\n"
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef prepare(folder: str) -> None:\n    import numpy\n    from sklearn.datasets\
          \ import load_digits\n    from sklearn.model_selection import train_test_split\n\
          \n    images, labels = load_digits(return_X_y=True)\n    parts = train_test_split(images,\
          \ labels, test_size=0.25, stratify=labels, random_state=0)\n    numpy.savez(f\"\
          {folder}/train.npz\", images=parts[0], labels=parts[2])\n    numpy.savez(f\"\
          {folder}/test.npz\", images=parts[1], labels=parts[3])\n    print(f\"{len(parts[0])}\
          \ images to train on, {len(parts[1])} to test on\")\n\n"
        image: python:3.11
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
          \  &&  python3 -m pip install --quiet --no-warn-script-location 'kfp==2.18.2'\
          \ '--no-deps' 'typing-extensions>=3.7.4,<5; python_version<\"3.9\"' && \"\
          $0\" \"$@\"\n"
        - sh
        - -ec
        - 'program_path=$(mktemp -d)


          printf "%s" "$0" > "$program_path/ephemeral_component.py"

          _KFP_RUNTIME=true python3 -m kfp.dsl.executor_main                         --component_module_path                         "$program_path/ephemeral_component.py"                         "$@"

          '
        - "\nimport kfp\nfrom kfp import dsl\nfrom kfp.dsl import *\nfrom typing import\
          \ *\n\ndef train(folder: str, gamma: float) -> None:\n    import joblib\n\
          \    import numpy\n    from sklearn.svm import SVC\n\n    data = numpy.load(f\"\
          {folder}/train.npz\")\n    model = SVC(gamma=gamma).fit(data[\"images\"\
          ], data[\"labels\"])\n    joblib.dump(model, f\"{folder}/model.joblib\"\
          )\n\n"
        image: python:3.11
pipelineInfo:
  description: Classifies digits through a shared volume
  name: volume-v2
root:
  dag:
    outputs:
      parameters:
        accuracy:
          valueFromParameter:
            outputParameterKey: Output
            producerSubtask: evaluate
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
            pvc_name_suffix:
              runtimeValue:
                constant: -data
            size:
              runtimeValue:
                constant: 1Gi
        taskInfo:
          name: createpvc
      deletepvc:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-deletepvc
        dependentTasks:
        - createpvc
        - evaluate
        inputs:
          parameters:
            pvc_name:
              taskOutputParameter:
                outputParameterKey: name
                producerTask: createpvc
        taskInfo:
          name: deletepvc
      evaluate:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-evaluate
        dependentTasks:
        - createpvc
        - train
        inputs:
          parameters:
            folder:
              runtimeValue:
                constant: /data
        taskInfo:
          name: evaluate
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
      train:
        cachingOptions:
          enableCache: true
        componentRef:
          name: comp-train
        dependentTasks:
        - createpvc
        - prepare
        inputs:
          parameters:
            folder:
              runtimeValue:
                constant: /data
            gamma:
              componentInputParameter: gamma
        taskInfo:
          name: train
  inputDefinitions:
    parameters:
      gamma:
        defaultValue: 0.001
        isOptional: true
        parameterType: NUMBER_DOUBLE
  outputDefinitions:
    parameters:
      accuracy:
        parameterType: NUMBER_DOUBLE
schemaVersion: 2.1.0
sdkVersion: kfp-2.18.2
---
platforms:
  kubernetes:
    deploymentSpec:
      executors:
        exec-evaluate:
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
