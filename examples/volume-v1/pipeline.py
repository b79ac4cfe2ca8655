"""Trains a classifier of handwritten digits through a shared volume, with kfp 1.8.

`proa run pipeline.yaml` needs no kfp. After a change here, compile it again:

    pip install kfp==1.8.22
    python pipeline.py
"""

# mypy: disable-error-code=valid-type

from collections.abc import Callable
from pathlib import Path
from typing import Any

from kfp import compiler, components, dsl
from kfp.components import OutputPath


def step(function: Callable[..., object]) -> Any:
    return components.create_component_from_func(
        function, base_image="python:3.11", packages_to_install=["scikit-learn"]
    )


def prepare(folder: str) -> None:
    import numpy
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    images, labels = load_digits(return_X_y=True)
    parts = train_test_split(images, labels, test_size=0.25, stratify=labels, random_state=0)
    numpy.savez(f"{folder}/train.npz", images=parts[0], labels=parts[2])
    numpy.savez(f"{folder}/test.npz", images=parts[1], labels=parts[3])
    print(f"{len(parts[0])} images to train on, {len(parts[1])} to test on")


def train(folder: str, gamma: float) -> None:
    import joblib
    import numpy
    from sklearn.svm import SVC

    data = numpy.load(f"{folder}/train.npz")
    model = SVC(gamma=gamma).fit(data["images"], data["labels"])
    joblib.dump(model, f"{folder}/model.joblib")


def evaluate(
    folder: str, accuracy_path: OutputPath(float), mlpipeline_metrics_path: OutputPath()
) -> None:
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


@dsl.pipeline(name="volume-v1", description="Classifies digits through a shared volume")
def pipeline(gamma: float = 0.001) -> None:
    # The run owns the claim, so deleting the run deletes it.
    data = dsl.VolumeOp(
        name="create-volume",
        resource_name="data",
        size="1Gi",
        modes=dsl.VOLUME_MODE_RWO,
        set_owner_reference=True,
    )
    # Mounting a step's `pvolume` also waits for that step.
    prepared = step(prepare)("/data").add_pvolumes({"/data": data.volume})
    trained = step(train)("/data", gamma).add_pvolumes({"/data": prepared.pvolume})
    step(evaluate)("/data").add_pvolumes({"/data": trained.pvolume})


if __name__ == "__main__":
    compiler.Compiler().compile(pipeline, str(Path(__file__).with_suffix(".yaml")))
