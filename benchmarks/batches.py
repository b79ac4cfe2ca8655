"""Batches on one thread: proa's tree evaluator beside XGBoost's and LightGBM's own prediction.

Run it through scripts/benchmark. It prints a Markdown table. proa's time covers a whole V2 request
with binary tensors over loopback; each library is called in this process, on an array.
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
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import lightgbm
import numpy
import xgboost
from peer_optuna import environment, print_table
from sklearn.datasets import load_breast_cancer, load_digits

Predict = Callable[[Any], Any]


def models(folder: Path) -> Iterator[tuple[str, Path, Predict, Any]]:
    """Each with its name, its file, its own prediction and its data."""
    for name, load, trees, depth in [
        ("cancer", load_breast_cancer, 100, 4),
        ("digits", load_digits, 50, 8),
    ]:
        rows, labels = load(return_X_y=True)
        settings = {"n_estimators": trees, "max_depth": depth, "n_jobs": 1, "random_state": 0}

        booster = xgboost.XGBClassifier(**settings).fit(rows, labels).get_booster()
        booster.save_model(path := folder / f"{name}.ubj")
        yield f"XGBoost, {name}", path, booster.inplace_predict, rows

        light = lightgbm.LGBMClassifier(verbose=-1, **settings).fit(rows, labels).booster_
        light.save_model(path := folder / f"{name}.txt")

        def predict(batch: Any, light: Any = light) -> Any:
            return light.predict(batch, num_threads=1)

        yield f"LightGBM, {name}", path, predict, rows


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


def medians(ways: list[Predict], batch: Any, repeats: int) -> list[float]:
    """The ways take turns."""
    times: list[list[float]] = [[] for _ in ways]
    for _ in range(repeats):
        for predict, own in zip(ways, times, strict=True):
            started = time.perf_counter()
            predict(batch)
            own.append(time.perf_counter() - started)
    return [statistics.median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--proa", type=Path, required=True)
    parser.add_argument("--rows", nargs="+", type=int, default=[1_000, 50_000])
    parser.add_argument("--repeats", type=int, default=9)
    args = parser.parse_args()

    table: list[dict[str, str | float]] = []
    with tempfile.TemporaryDirectory() as folder:
        for name, path, own, rows in models(Path(folder)):
            with served(args.proa, path) as proa:
                for count in args.rows:
                    chosen = numpy.random.default_rng(0).integers(len(rows), size=count)
                    batch = rows[chosen].astype("float32")
                    numpy.testing.assert_allclose(proa(batch), own(batch), rtol=1e-5, atol=1e-7)
                    theirs, ours = medians([own, proa], batch, args.repeats)
                    times = {"library, ms": theirs * 1e3, "proa, ms": ours * 1e3}
                    table.append({"model": name, "rows": count, **times, "ratio": theirs / ours})
    print_table(table)
    print(", ".join(f"{key} {value}" for key, value in environment().items()))


if __name__ == "__main__":
    main()
