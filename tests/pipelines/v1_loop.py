"""The loop in kfp 1.8, through ResourceOp. `python v1_loop.py FOLDER` compiles it."""

import sys
from typing import Any

from constant import write_model
from kfp import compiler, dsl

IMAGE = "busybox:1"


def model_task(name: str, output: str, **spec: object) -> Any:
    task = {
        "apiVersion": "proa.dev/v1",
        "kind": "ModelTask",
        "metadata": {"generateName": f"{name}-"},
        "spec": spec,
    }
    return dsl.ResourceOp(
        name=name, k8s_resource=task, attribute_outputs={output: f"{{.status.{output}}}"}
    )


def experiment() -> dict[str, object]:
    script = f'echo "loss=$((($0 - 2) * ($0 - 2)))"; {write_model("$0", "/tmp/model")}'
    fit = {
        "name": "fit",
        "container": {"image": IMAGE, "command": ["sh", "-ec", script, "${trialParameters.x}"]},
        "outputs": {"artifacts": [{"name": "model", "path": "/tmp/model"}]},
    }
    main = {"name": "main", "steps": [[{"name": "fit", "template": "fit"}]]}
    workflow = {
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Workflow",
        "spec": {"entrypoint": "main", "templates": [main, fit]},
    }
    spec = {
        "objective": {"type": "minimize", "objectiveMetricName": "loss"},
        "algorithm": {"algorithmName": "grid"},
        "parameters": [
            {"name": "x", "parameterType": "int", "feasibleSpace": {"min": "1", "max": "3"}}
        ],
        "trialTemplate": {
            "trialParameters": [{"name": "x", "reference": "x"}],
            "trialSpec": workflow,
        },
    }
    return {
        "apiVersion": "kubeflow.org/v1beta1",
        "kind": "Experiment",
        "metadata": {"generateName": "search-"},
        "spec": spec,
    }


@dsl.pipeline(name="loop")
def loop() -> None:
    best = "{.status.currentOptimalTrial.%s}"
    outputs = {
        "trial": best % "bestTrialName",
        "x": best % 'parameterAssignments[?(@.name=="x")].value',
    }
    tuned = dsl.ResourceOp(name="tune", k8s_resource=experiment(), attribute_outputs=outputs)
    source = {"storageUri": f"run://{tuned.outputs['trial']}/fit/model"}
    model_task("register-best", "version", model="best", register=source)

    script = write_model("${0}0", "/tmp/model")
    trained = dsl.ContainerOp(
        "train",
        IMAGE,
        ["sh", "-ec", script],
        [tuned.outputs["x"]],
        file_outputs={"model": "/tmp/model"},
    )
    source = {"storageUri": "run://{{workflow.name}}/train/model"}
    version = (
        model_task("register", "version", model="constant", register=source)
        .after(trained)
        .outputs["version"]
    )
    deployed = model_task("deploy", "url", model=version, deploy={"cpu": "10m", "memory": "64Mi"})
    model_task(
        "score", "version", model=version, batchPredict={"source": "in.csv", "sink": "out.csv"}
    ).after(deployed)


compiler.Compiler().compile(loop, f"{sys.argv[1]}/v1.yaml")
