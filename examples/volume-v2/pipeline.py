"""Trains a classifier of handwritten digits through a shared volume, with kfp 2.

`proa run pipeline.yaml` needs no kfp. After a change here, compile it again:

    pip install kfp kfp-kubernetes
    python pipeline.py
"""

from pathlib import Path
from typing import NamedTuple

from kfp import compiler, dsl, kubernetes
from kfp.dsl import Metrics, Output

step = dsl.component(base_image="python:3.11", packages_to_install=["scikit-learn"])


@step
def prepare(folder: str) -> None:
    import numpy
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    images, labels = load_digits(return_X_y=True)
    parts = train_test_split(images, labels, test_size=0.25, stratify=labels, random_state=0)
    numpy.savez(f"{folder}/train.npz", images=parts[0], labels=parts[2])
    numpy.savez(f"{folder}/test.npz", images=parts[1], labels=parts[3])
    print(f"{len(parts[0])} images to train on, {len(parts[1])} to test on")


@step
def train(folder: str, gamma: float) -> None:
    import joblib
    import numpy
    from sklearn.svm import SVC

    data = numpy.load(f"{folder}/train.npz")
    model = SVC(gamma=gamma).fit(data["images"], data["labels"])
    joblib.dump(model, f"{folder}/model.joblib")


@step
def evaluate(folder: str, metrics: Output[Metrics]) -> float:
    import joblib
    import numpy

    data = numpy.load(f"{folder}/test.npz")
    accuracy = joblib.load(f"{folder}/model.joblib").score(data["images"], data["labels"])
    print(f"accuracy={accuracy}")
    metrics.log_metric("accuracy", accuracy)
    return float(accuracy)


class Outputs(NamedTuple):
    accuracy: float


@dsl.pipeline(name="volume-v2", description="Classifies digits through a shared volume")
def pipeline(gamma: float = 0.001) -> Outputs:
    claim = kubernetes.CreatePVC(
        pvc_name_suffix="-data", access_modes=["ReadWriteOnce"], size="1Gi"
    ).outputs["name"]

    # Mounting waits for the claim alone, so the steps are put in order here.
    prepared = prepare(folder="/data")
    trained = train(folder="/data", gamma=gamma).after(prepared)
    evaluated = evaluate(folder="/data").after(trained)
    for task in prepared, trained, evaluated:
        kubernetes.mount_pvc(task, pvc_name=claim, mount_path="/data")

    kubernetes.DeletePVC(pvc_name=claim).after(evaluated)
    return Outputs(evaluated.outputs["Output"])


if __name__ == "__main__":
    compiler.Compiler().compile(pipeline, str(Path(__file__).with_suffix(".yaml")))
