"""From images of handwritten digits to a served model.

`proa run pipeline.yaml` needs no kfp. After a change here, compile it again:

    pip install kfp kfp-kubernetes
    python pipeline.py
"""

from pathlib import Path
from typing import NamedTuple

from kfp import compiler, dsl, kubernetes
from kfp.dsl import Model, Output
from proa import components

step = dsl.component(base_image="python:3.11", packages_to_install=["scikit-learn", "xgboost-cpu"])


@step
def prepare(folder: str) -> None:
    import numpy
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    order = numpy.random.default_rng(0).permutation(len(labels))
    for name, rows in zip(
        ["train", "validation", "test"], numpy.split(order, [1100, 1450]), strict=True
    ):
        numpy.savez(f"{folder}/{name}.npz", images=images[rows], labels=labels[rows])
        print(f"{len(rows)} images in {name}.npz")


@step
def train(folder: str, depth: int, rate: float, is_final: bool, model: Output[Model]) -> float:
    """A trial is scored on the validation images. The final model learns from those too."""
    import numpy
    import xgboost

    def read(*names: str) -> xgboost.DMatrix:
        parts = [numpy.load(f"{folder}/{name}.npz") for name in names]
        images, labels = (numpy.concatenate([part[key] for part in parts]) for key in parts[0])
        return xgboost.DMatrix(images, labels, nthread=1)

    settings = {"objective": "multi:softmax", "num_class": 10, "nthread": 1}
    learnt = read("train", "validation") if is_final else read("train")
    booster = xgboost.train(settings | {"max_depth": depth, "eta": rate}, learnt, 40)
    with open(model.path, "wb") as file:
        file.write(booster.save_raw("json"))

    unseen = read("test" if is_final else "validation")
    accuracy = float((booster.predict(unseen) == unseen.get_label()).mean())
    print(f"accuracy={accuracy}")
    return round(accuracy, 4)


@step
def gate(accuracy: float, least: float) -> None:
    if accuracy < least:
        raise SystemExit(f"an accuracy of {accuracy} is below {least}, so nothing is deployed")


@step
def predict(folder: str, url: str) -> str:
    import json
    import urllib.request

    import numpy

    test = numpy.load(f"{folder}/test.npz")
    request = json.dumps({"instances": test["images"][:1].tolist()}).encode()
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    (digit,) = json.load(without_proxy.open(url, request, timeout=60))["predictions"]
    return f"{digit:.0f}, for an image of a {test['labels'][0]}"


@dsl.pipeline(name="quickstart-trial")
def trial(claim: str, depth: int, rate: float) -> None:
    trained = train(folder="/data", depth=depth, rate=rate, is_final=False)
    kubernetes.mount_pvc(trained, pvc_name=claim, mount_path="/data")


class Outputs(NamedTuple):
    accuracy: float
    url: str
    prediction: str


@dsl.pipeline(name="quickstart", description="From images of digits to a served model")
def pipeline(trials: int = 8, least_accuracy: float = 0.9) -> Outputs:
    claim = kubernetes.CreatePVC(
        pvc_name="quickstart-data", access_modes=["ReadWriteOnce"], size="1Gi"
    ).outputs["name"]
    prepared = prepare(folder="/data")

    search = {"depth": "2..6", "rate": "log:0.03..1.0"}
    best = components.tune(
        trial,
        search,
        maximize="accuracy",
        arguments={"claim": claim},
        trials=trials,
        parallel=2,
        seed=0,
    )
    best.after(prepared)

    trained = train(
        folder="/data", depth=best.outputs["depth"], rate=best.outputs["rate"], is_final=True
    )
    accuracy = trained.outputs["Output"]
    passed = gate(accuracy=accuracy, least=least_accuracy)

    version = components.register(trained.outputs["model"], "digits").after(passed)
    url = components.deploy(version.output).output
    predicted = predict(folder="/data", url=url)

    for task in prepared, trained, predicted:
        kubernetes.mount_pvc(task, pvc_name=claim, mount_path="/data")
    return Outputs(accuracy, url, predicted.output)


if __name__ == "__main__":
    compiler.Compiler().compile(pipeline, str(Path(__file__).with_suffix(".yaml")))
