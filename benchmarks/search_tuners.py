"""The tuners that benchmarks/search.py compares. Each calls an objective once for every trial."""

from __future__ import annotations

import importlib
import json
import os
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from search_problems import Axis, Range, Values
from trials import Engine, require_all

peer = importlib.import_module("peer_optuna")


@dataclass(frozen=True)
class Study:
    algorithm: str
    axes: Sequence[Axis]
    objective: Callable[[Values], float]
    trials: int
    seed: int

    def evaluate(self, texts: Sequence[str]) -> float:
        pairs = zip(self.axes, texts, strict=True)
        return self.objective([parse(axis, text) for axis, text in pairs])


def parse(axis: Axis, text: str) -> Any:
    if not isinstance(axis, Range):
        return text
    return int(text) if axis.whole else float(text)


def optuna(study: Study) -> None:
    def suggest(trial: Any, name: str, axis: Axis) -> Any:
        if not isinstance(axis, Range):
            return trial.suggest_categorical(name, axis)
        method = trial.suggest_int if axis.whole else trial.suggest_float
        return method(name, axis.low, axis.high, log=axis.log)

    def objective(trial: Any) -> float:
        return study.objective([suggest(trial, f"x{i}", axis) for i, axis in enumerate(study.axes)])

    sampler = peer.SAMPLERS[study.algorithm](study.seed)
    peer.optuna.create_study(sampler=sampler).optimize(objective, n_trials=study.trials)


def parameter(name: str, axis: Axis) -> dict[str, Any]:
    if not isinstance(axis, Range):
        return {"name": name, "parameterType": "categorical", "feasibleSpace": {"list": axis}}
    distribution = "logUniform" if axis.log else "uniform"
    return {
        "name": name,
        "parameterType": "int" if axis.whole else "double",
        "feasibleSpace": {
            "min": str(axis.low),
            "max": str(axis.high),
            "distribution": distribution,
        },
    }


@dataclass(frozen=True)
class Driver:
    """The search alone, through crates/proa-search/examples/driver.rs."""

    process: subprocess.Popen[str]

    def call(self, request: str, arguments: Any) -> list[str]:
        assert self.process.stdin is not None and self.process.stdout is not None
        print(json.dumps({request: arguments}), file=self.process.stdin, flush=True)
        return [assigned["value"] for assigned in json.loads(self.process.stdout.readline())]

    def start(self, study: Study) -> None:
        spec = {
            "algorithm": {"algorithmName": study.algorithm},
            "parameters": [parameter(f"x{i}", axis) for i, axis in enumerate(study.axes)],
            "maxTrialCount": study.trials,
            "parallelTrialCount": 1,
        }
        self.call("start", [spec, study.seed])

    def add(self, index: int, values: Values, loss: float | None) -> None:
        assignments = [{"name": f"x{i}", "value": str(value)} for i, value in enumerate(values)]
        self.call("add", [index, assignments, loss])

    def trial(self, study: Study, index: int) -> None:
        self.call("tell", [index, study.evaluate(self.call("ask", index))])

    def tune(self, study: Study) -> None:
        self.start(study)
        for index in range(study.trials):
            self.trial(study, index)


@contextmanager
def started_driver(binary: Path) -> Iterator[Driver]:
    pipe = subprocess.PIPE
    with subprocess.Popen([binary], stdin=pipe, stdout=pipe, text=True) as process:
        yield Driver(process)


def flag(name: str, axis: Axis) -> str:
    if not isinstance(axis, Range):
        return f"--parameter={name}={','.join(axis)}"
    return f"--parameter={name}={'log:' if axis.log else ''}{axis.low}..{axis.high}"


def through_engine(engine: Engine, study: Study) -> None:
    """A whole `proa tune`. Its trials ask this process over named pipes, which saves starting
    Python for each."""
    asked, answered = engine.home / "asked", engine.home / "answered"
    for pipe in asked, answered:
        pipe.unlink(missing_ok=True)
        os.mkfifo(pipe)

    def serve() -> None:
        for _ in range(study.trials):
            answered.write_text(f"loss={study.evaluate(asked.read_text().split())!r}\n")

    # As a daemon, it cannot hold the script once a failed Experiment has raised.
    threading.Thread(target=serve, daemon=True).start()
    names = [f"x{i}" for i in range(len(study.axes))]
    search = f"--minimize loss --algorithm {study.algorithm} --seed {study.seed}"
    budget = f"--parallel 1 --trials {study.trials} -o json"
    script = f"echo {' '.join(f'{{{name}}}' for name in names)} >'{asked}'; cat '{answered}'"
    flags = [*search.split(), *budget.split(), *map(flag, names, study.axes)]
    require_all(engine.output("tune", *flags, "--", "sh", "-c", script), study.trials)
