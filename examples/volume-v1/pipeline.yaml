apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: volume-v1-
  annotations: {pipelines.kubeflow.org/kfp_sdk_version: 1.8.22, pipelines.kubeflow.org/pipeline_compilation_time: '2026-12-25T17:02:49.431078',
    pipelines.kubeflow.org/pipeline_spec: '{"description": "Classifies digits through
      a shared volume", "inputs": [{"default": "0.001", "name": "gamma", "optional":
      true, "type": "Float"}], "name": "volume-v1"}'}
  labels: {pipelines.kubeflow.org/kfp_sdk_version: 1.8.22}
spec:
  entrypoint: volume-v1
  templates:
  - name: create-volume
    resource:
      action: create
      setOwnerReference: true
      manifest: |
        apiVersion: v1
        kind: PersistentVolumeClaim
        metadata:
          name: '{{workflow.name}}-data'
        spec:
          accessModes:
          - ReadWriteOnce
          resources:
            requests:
              storage: 1Gi
    outputs:
      parameters:
      - name: create-volume-manifest
        valueFrom: {jsonPath: '{}'}
      - name: create-volume-name
        valueFrom: {jsonPath: '{.metadata.name}'}
      - name: create-volume-size
        valueFrom: {jsonPath: '{.status.capacity.storage}'}
    metadata:
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: 1.8.22
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/enable_caching: "true"
  - name: evaluate
    container:
      args: [--folder, /data, --accuracy, /tmp/outputs/accuracy/data, --mlpipeline-metrics,
        /tmp/outputs/mlpipeline_metrics/data]
      command:
      - sh
      - -c
      - (PIP_DISABLE_PIP_VERSION_CHECK=1 python3 -m pip install --quiet --no-warn-script-location
        'scikit-learn' || PIP_DISABLE_PIP_VERSION_CHECK=1 python3 -m pip install --quiet
        --no-warn-script-location 'scikit-learn' --user) && "$0" "$@"
      - sh
      - -ec
      - |
        program_path=$(mktemp)
        printf "%s" "$0" > "$program_path"
        python3 -u "$program_path" "$@"
      - |
        def _make_parent_dirs_and_return_path(file_path: str):
            import os
            os.makedirs(os.path.dirname(file_path), exist_ok=True)
            return file_path

        def evaluate(
            folder, accuracy_path, mlpipeline_metrics_path
        ):
            import json
            from pathlib import Path

            import joblib
            import numpy

            data = numpy.load(f"{folder}/test.npz")
            accuracy = joblib.load(f"{folder}/model.joblib").score(data["images"], data["labels"])
            print(f"accuracy={accuracy}")
            Path(accuracy_path).write_text(str(accuracy))
            metrics = {"metrics": [{"name": "accuracy", "numberValue": accuracy}]}
            Path(mlpipeline_metrics_path).write_text(json.dumps(metrics))

        import argparse
        _parser = argparse.ArgumentParser(prog='Evaluate', description='')
        _parser.add_argument("--folder", dest="folder", type=str, required=True, default=argparse.SUPPRESS)
        _parser.add_argument("--accuracy", dest="accuracy_path", type=_make_parent_dirs_and_return_path, required=True, default=argparse.SUPPRESS)
        _parser.add_argument("--mlpipeline-metrics", dest="mlpipeline_metrics_path", type=_make_parent_dirs_and_return_path, required=True, default=argparse.SUPPRESS)
        _parsed_args = vars(_parser.parse_args())

        _outputs = evaluate(**_parsed_args)
      image: python:3.11
      volumeMounts:
      - {mountPath: /data, name: create-volume}
    inputs:
      parameters:
      - {name: create-volume-name}
    outputs:
      artifacts:
      - {name: mlpipeline-metrics, path: /tmp/outputs/mlpipeline_metrics/data}
      - {name: evaluate-accuracy, path: /tmp/outputs/accuracy/data}
    metadata:
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: 1.8.22
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/enable_caching: "true"
      annotations: {pipelines.kubeflow.org/component_spec: '{"implementation": {"container":
          {"args": ["--folder", {"inputValue": "folder"}, "--accuracy", {"outputPath":
          "accuracy"}, "--mlpipeline-metrics", {"outputPath": "mlpipeline_metrics"}],
          "command": ["sh", "-c", "(PIP_DISABLE_PIP_VERSION_CHECK=1 python3 -m pip
          install --quiet --no-warn-script-location ''scikit-learn'' || PIP_DISABLE_PIP_VERSION_CHECK=1
          python3 -m pip install --quiet --no-warn-script-location ''scikit-learn''
          --user) && \"$0\" \"$@\"", "sh", "-ec", "program_path=$(mktemp)\nprintf
          \"%s\" \"$0\" > \"$program_path\"\npython3 -u \"$program_path\" \"$@\"\n",
          "def _make_parent_dirs_and_return_path(file_path: str):\n    import os\n    os.makedirs(os.path.dirname(file_path),
          exist_ok=True)\n    return file_path\n\ndef evaluate(\n    folder, accuracy_path,
          mlpipeline_metrics_path\n):\n    import json\n    from pathlib import Path\n\n    import
          joblib\n    import numpy\n\n    data = numpy.load(f\"{folder}/test.npz\")\n    accuracy
          = joblib.load(f\"{folder}/model.joblib\").score(data[\"images\"], data[\"labels\"])\n    print(f\"accuracy={accuracy}\")\n    Path(accuracy_path).write_text(str(accuracy))\n    metrics
          = {\"metrics\": [{\"name\": \"accuracy\", \"numberValue\": accuracy}]}\n    Path(mlpipeline_metrics_path).write_text(json.dumps(metrics))\n\nimport
          argparse\n_parser = argparse.ArgumentParser(prog=''Evaluate'', description='''')\n_parser.add_argument(\"--folder\",
          dest=\"folder\", type=str, required=True, default=argparse.SUPPRESS)\n_parser.add_argument(\"--accuracy\",
          dest=\"accuracy_path\", type=_make_parent_dirs_and_return_path, required=True,
          default=argparse.SUPPRESS)\n_parser.add_argument(\"--mlpipeline-metrics\",
          dest=\"mlpipeline_metrics_path\", type=_make_parent_dirs_and_return_path,
          required=True, default=argparse.SUPPRESS)\n_parsed_args = vars(_parser.parse_args())\n\n_outputs
          = evaluate(**_parsed_args)\n"], "image": "python:3.11"}}, "inputs": [{"name":
          "folder", "type": "String"}], "name": "Evaluate", "outputs": [{"name": "accuracy",
          "type": "Float"}, {"name": "mlpipeline_metrics"}]}', pipelines.kubeflow.org/component_ref: '{}',
        pipelines.kubeflow.org/arguments.parameters: '{"folder": "/data"}'}
    volumes:
    - name: create-volume
      persistentVolumeClaim: {claimName: '{{inputs.parameters.create-volume-name}}'}
  - name: prepare
    container:
      args: [--folder, /data]
      command:
      - sh
      - -c
      - (PIP_DISABLE_PIP_VERSION_CHECK=1 python3 -m pip install --quiet --no-warn-script-location
        'scikit-learn' || PIP_DISABLE_PIP_VERSION_CHECK=1 python3 -m pip install --quiet
        --no-warn-script-location 'scikit-learn' --user) && "$0" "$@"
      - sh
      - -ec
      - |
        program_path=$(mktemp)
        printf "%s" "$0" > "$program_path"
        python3 -u "$program_path" "$@"
      - |
        def prepare(folder):
            import numpy
            from sklearn.datasets import load_digits
            from sklearn.model_selection import train_test_split

            images, labels = load_digits(return_X_y=True)
            parts = train_test_split(images, labels, test_size=0.25, stratify=labels, random_state=0)
            numpy.savez(f"{folder}/train.npz", images=parts[0], labels=parts[2])
            numpy.savez(f"{folder}/test.npz", images=parts[1], labels=parts[3])
            print(f"{len(parts[0])} images to train on, {len(parts[1])} to test on")

        import argparse
        _parser = argparse.ArgumentParser(prog='Prepare', description='')
        _parser.add_argument("--folder", dest="folder", type=str, required=True, default=argparse.SUPPRESS)
        _parsed_args = vars(_parser.parse_args())

        _outputs = prepare(**_parsed_args)
      image: python:3.11
      volumeMounts:
      - {mountPath: /data, name: create-volume}
    inputs:
      parameters:
      - {name: create-volume-name}
    metadata:
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: 1.8.22
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/enable_caching: "true"
      annotations: {pipelines.kubeflow.org/component_spec: '{"implementation": {"container":
          {"args": ["--folder", {"inputValue": "folder"}], "command": ["sh", "-c",
          "(PIP_DISABLE_PIP_VERSION_CHECK=1 python3 -m pip install --quiet --no-warn-script-location
          ''scikit-learn'' || PIP_DISABLE_PIP_VERSION_CHECK=1 python3 -m pip install
          --quiet --no-warn-script-location ''scikit-learn'' --user) && \"$0\" \"$@\"",
          "sh", "-ec", "program_path=$(mktemp)\nprintf \"%s\" \"$0\" > \"$program_path\"\npython3
          -u \"$program_path\" \"$@\"\n", "def prepare(folder):\n    import numpy\n    from
          sklearn.datasets import load_digits\n    from sklearn.model_selection import
          train_test_split\n\n    images, labels = load_digits(return_X_y=True)\n    parts
          = train_test_split(images, labels, test_size=0.25, stratify=labels, random_state=0)\n    numpy.savez(f\"{folder}/train.npz\",
          images=parts[0], labels=parts[2])\n    numpy.savez(f\"{folder}/test.npz\",
          images=parts[1], labels=parts[3])\n    print(f\"{len(parts[0])} images to
          train on, {len(parts[1])} to test on\")\n\nimport argparse\n_parser = argparse.ArgumentParser(prog=''Prepare'',
          description='''')\n_parser.add_argument(\"--folder\", dest=\"folder\", type=str,
          required=True, default=argparse.SUPPRESS)\n_parsed_args = vars(_parser.parse_args())\n\n_outputs
          = prepare(**_parsed_args)\n"], "image": "python:3.11"}}, "inputs": [{"name":
          "folder", "type": "String"}], "name": "Prepare"}', pipelines.kubeflow.org/component_ref: '{}',
        pipelines.kubeflow.org/arguments.parameters: '{"folder": "/data"}'}
    volumes:
    - name: create-volume
      persistentVolumeClaim: {claimName: '{{inputs.parameters.create-volume-name}}'}
  - name: train
    container:
      args: [--folder, /data, --gamma, '{{inputs.parameters.gamma}}']
      command:
      - sh
      - -c
      - (PIP_DISABLE_PIP_VERSION_CHECK=1 python3 -m pip install --quiet --no-warn-script-location
        'scikit-learn' || PIP_DISABLE_PIP_VERSION_CHECK=1 python3 -m pip install --quiet
        --no-warn-script-location 'scikit-learn' --user) && "$0" "$@"
      - sh
      - -ec
      - |
        program_path=$(mktemp)
        printf "%s" "$0" > "$program_path"
        python3 -u "$program_path" "$@"
      - |
        def train(folder, gamma):
            import joblib
            import numpy
            from sklearn.svm import SVC

            data = numpy.load(f"{folder}/train.npz")
            model = SVC(gamma=gamma).fit(data["images"], data["labels"])
            joblib.dump(model, f"{folder}/model.joblib")

        import argparse
        _parser = argparse.ArgumentParser(prog='Train', description='')
        _parser.add_argument("--folder", dest="folder", type=str, required=True, default=argparse.SUPPRESS)
        _parser.add_argument("--gamma", dest="gamma", type=float, required=True, default=argparse.SUPPRESS)
        _parsed_args = vars(_parser.parse_args())

        _outputs = train(**_parsed_args)
      image: python:3.11
      volumeMounts:
      - {mountPath: /data, name: create-volume}
    inputs:
      parameters:
      - {name: create-volume-name}
      - {name: gamma}
    metadata:
      labels:
        pipelines.kubeflow.org/kfp_sdk_version: 1.8.22
        pipelines.kubeflow.org/pipeline-sdk-type: kfp
        pipelines.kubeflow.org/enable_caching: "true"
      annotations: {pipelines.kubeflow.org/component_spec: '{"implementation": {"container":
          {"args": ["--folder", {"inputValue": "folder"}, "--gamma", {"inputValue":
          "gamma"}], "command": ["sh", "-c", "(PIP_DISABLE_PIP_VERSION_CHECK=1 python3
          -m pip install --quiet --no-warn-script-location ''scikit-learn'' || PIP_DISABLE_PIP_VERSION_CHECK=1
          python3 -m pip install --quiet --no-warn-script-location ''scikit-learn''
          --user) && \"$0\" \"$@\"", "sh", "-ec", "program_path=$(mktemp)\nprintf
          \"%s\" \"$0\" > \"$program_path\"\npython3 -u \"$program_path\" \"$@\"\n",
          "def train(folder, gamma):\n    import joblib\n    import numpy\n    from
          sklearn.svm import SVC\n\n    data = numpy.load(f\"{folder}/train.npz\")\n    model
          = SVC(gamma=gamma).fit(data[\"images\"], data[\"labels\"])\n    joblib.dump(model,
          f\"{folder}/model.joblib\")\n\nimport argparse\n_parser = argparse.ArgumentParser(prog=''Train'',
          description='''')\n_parser.add_argument(\"--folder\", dest=\"folder\", type=str,
          required=True, default=argparse.SUPPRESS)\n_parser.add_argument(\"--gamma\",
          dest=\"gamma\", type=float, required=True, default=argparse.SUPPRESS)\n_parsed_args
          = vars(_parser.parse_args())\n\n_outputs = train(**_parsed_args)\n"], "image":
          "python:3.11"}}, "inputs": [{"name": "folder", "type": "String"}, {"name":
          "gamma", "type": "Float"}], "name": "Train"}', pipelines.kubeflow.org/component_ref: '{}',
        pipelines.kubeflow.org/arguments.parameters: '{"folder": "/data", "gamma":
          "{{inputs.parameters.gamma}}"}'}
    volumes:
    - name: create-volume
      persistentVolumeClaim: {claimName: '{{inputs.parameters.create-volume-name}}'}
  - name: volume-v1
    inputs:
      parameters:
      - {name: gamma}
    dag:
      tasks:
      - {name: create-volume, template: create-volume}
      - name: evaluate
        template: evaluate
        dependencies: [create-volume, train]
        arguments:
          parameters:
          - {name: create-volume-name, value: '{{tasks.create-volume.outputs.parameters.create-volume-name}}'}
      - name: prepare
        template: prepare
        dependencies: [create-volume]
        arguments:
          parameters:
          - {name: create-volume-name, value: '{{tasks.create-volume.outputs.parameters.create-volume-name}}'}
      - name: train
        template: train
        dependencies: [create-volume, prepare]
        arguments:
          parameters:
          - {name: create-volume-name, value: '{{tasks.create-volume.outputs.parameters.create-volume-name}}'}
          - {name: gamma, value: '{{inputs.parameters.gamma}}'}
  arguments:
    parameters:
    - {name: gamma, value: '0.001'}
  serviceAccountName: pipeline-runner
