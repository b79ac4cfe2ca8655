"""Batches on one thread: proa's tree evaluator beside XGBoost, LightGBM and ONNX Runtime.

Run it through scripts/benchmark. It prints a Markdown table. Each peer is called in this process,
on an array. proa is timed twice: its evaluator on an array, in a process of its own, and a whole V2
request with binary tensors over loopback. Ratios are to the faster of the model's own library and
ONNX Runtime.
"""

from __future__ import annotations

import argparse
import contextlib
import http.client
import json
import os
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import lightgbm
import numpy
import onnxmltools
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from peer_optuna import environment, print_table
from sklearn.datasets import load_breast_cancer, load_digits

Predict = Callable[[Any], Any]
Timed = Callable[[], float]


def in_onnx_runtime(converted: Any) -> Predict:
    """The probabilities of each class."""
    # It reads this when it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(converted.SerializeToString(), options)
    return lambda batch: session.run(["probabilities"], {"rows": batch})[0]


def models(folder: Path) -> Iterator[tuple[str, Path, Predict, Predict, Any]]:
    """Each with its name, its file, its own prediction, ONNX Runtime's, and its data."""
    for name, load, trees, depth in [
        ("cancer", load_breast_cancer, 100, 4),
        ("digits", load_digits, 50, 8),
    ]:
        rows, labels = load(return_X_y=True)
        settings = {"n_estimators": trees, "max_depth": depth, "n_jobs": 1, "random_state": 0}
        inputs = [("rows", FloatTensorType([None, rows.shape[1]]))]

        classifier = xgboost.XGBClassifier(**settings).fit(rows, labels)
        booster = classifier.get_booster()
        booster.save_model(path := folder / f"{name}.ubj")
        onnx = in_onnx_runtime(onnxmltools.convert_xgboost(classifier, initial_types=inputs))
        yield f"XGBoost, {name}", path, booster.inplace_predict, onnx, rows

        light = lightgbm.LGBMClassifier(verbose=-1, **settings).fit(rows, labels).booster_
        light.save_model(path := folder / f"{name}.txt")

        def predict(batch: Any, light: Any = light) -> Any:
            return light.predict(batch, num_threads=1)

        # By default it would make a dictionary for each row.
        converted = onnxmltools.convert_lightgbm(light, initial_types=inputs, zipmap=False)
        yield f"LightGBM, {name}", path, predict, in_onnx_runtime(converted), rows


@contextlib.contextmanager
def served(proa: Path, model: Path) -> Iterator[Predict]:
    command = [str(proa), "serve", str(model), "--name", "m", "--listen", "127.0.0.1:0"]
    variables = {**os.environ, "PROA_CPU_LIMIT": "1"}
    with subprocess.Popen(
        command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as process:
        try:
            assert process.stdout
            address = process.stdout.readline().strip().removeprefix("http://")
            connection = http.client.HTTPConnection(address)
            yield lambda batch: infer(connection, batch)
        finally:
            process.terminate()


def infer(connection: http.client.HTTPConnection, batch: Any) -> Any:
    tensor = {"name": "input-0", "shape": batch.shape, "datatype": "FP32"}
    tensor["parameters"] = {"binary_data_size": batch.nbytes}
    head = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    headers = {
        "Inference-Header-Content-Length": str(len(head)),
        "Content-Length": str(len(head) + batch.nbytes),
    }
    connection.request("POST", "/v2/models/m/infer", [head, batch.data.cast("B")], headers)
    response = connection.getresponse()
    body, split = response.read(), int(response.headers["Inference-Header-Content-Length"])
    (output,) = json.loads(body[:split])["outputs"]
    kind = {"FP32": "<f4", "FP64": "<f8"}[output["datatype"]]
    return numpy.frombuffer(body[split:], kind).reshape(output["shape"])


@contextlib.contextmanager
def evaluator(timer: Path, model: Path, batch: Any) -> Iterator[Timed]:
    batch.tofile(rows := model.with_suffix(".rows"))
    with subprocess.Popen(
        [timer, model, rows], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def seconds() -> float:
            assert process.stdin and process.stdout
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield seconds


def timed(predict: Predict, batch: Any) -> Timed:
    return lambda: timeit.timeit(lambda: predict(batch), number=1)


def medians(ways: dict[str, Timed], repeats: int) -> dict[str, float]:
    """In milliseconds. The ways take turns."""
    rounds = [{name: way() for name, way in ways.items()} for _ in range(repeats)]
    return {name: statistics.median(one[name] for one in rounds) * 1e3 for name in ways}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--proa", type=Path, required=True)
    parser.add_argument("--timer", type=Path, required=True)
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000, 50_000])
    parser.add_argument("--repeats", type=int, default=9)
    args = parser.parse_args()

    table: list[dict[str, str | float]] = []
    with tempfile.TemporaryDirectory() as folder:
        for name, path, own, onnx, rows in models(Path(folder)):
            with served(args.proa, path) as proa:
                for count in args.rows:
                    chosen = numpy.random.default_rng(0).integers(len(rows), size=count)
                    batch = rows[chosen].astype("float32")
                    expected = own(batch)
                    numpy.testing.assert_allclose(proa(batch), expected, rtol=1e-5, atol=1e-7)
                    # ONNX rounds LightGBM's thresholds, which sends a few rows another way.
                    errors = onnx(batch)[:, -1] - expected.reshape(count, -1)[:, -1]
                    assert abs(errors).mean() < 1e-3
                    with evaluator(args.timer, path, batch) as alone:
                        ways = {
                            "library": timed(own, batch),
                            "ONNX Runtime": timed(onnx, batch),
                            "evaluator": alone,
                            "request": timed(proa, batch),
                            "request of one row": timed(proa, batch[:1]),
                        }
                        times = medians(ways, args.repeats)
                    best = min(times["library"], times["ONNX Runtime"])
                    table.append(
                        {"model": name, "rows": count}
                        | {f"{way}, ms": times[way] for way in ways}
                        | {f"{way}, ratio": best / times[way] for way in ["evaluator", "request"]}
                    )
    print_table(table)
    print(", ".join(f"{key} {value}" for key, value in environment().items()))


if __name__ == "__main__":
    main()
