"""Durable `sh -c` trials a second, proa beside Optuna, and how proa's cost grows with history.

Run it through scripts/benchmark. It prints Markdown tables.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

peer = importlib.import_module("peer_optuna")


@dataclass(frozen=True)
class Engine:
    """A state directory of its own. The first command starts its engine."""

    binary: Path
    home: Path

    def start(self, *args: str) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [self.binary, *args],
            env={**os.environ, "PROA_HOME": str(self.home)},
            cwd=self.home,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def output(self, *args: str) -> str:
        process = self.start(*args)
        out, err = process.communicate()
        if process.returncode != 0:
            raise RuntimeError(err)
        return out

    def resident_mib(self, field: str = "VmRSS") -> float:
        pid = (self.home / "engine.lock").read_text().strip()
        status = Path(f"/proc/{pid}/status").read_text()
        return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) / 1024


@contextmanager
def fresh_engine(binary: Path, parent: Path) -> Iterator[Engine]:
    engine = Engine(binary.resolve(), Path(tempfile.mkdtemp(dir=parent)))
    try:
        yield engine
    finally:
        engine.output("stop")


def tune(trials: int, jobs: int, algorithm: str, *flags: str) -> list[str]:
    search = f"--minimize loss -p x={peer.LOW}..{peer.HIGH} --algorithm {algorithm} --seed 0"
    budget = f"--trials {trials} --parallel {jobs} -o json"
    return ["tune", *search.split(), *budget.split(), *flags, "--", "sh", "-c", "echo loss={x}"]


def require_all(experiment: str, trials: int) -> None:
    succeeded = json.loads(experiment)["status"].get("trialsSucceeded", 0)
    if succeeded != trials:
        raise RuntimeError(f"{succeeded} of {trials} trials succeeded")


def time_proa(args: argparse.Namespace, retain: bool) -> float:
    """Seconds for the whole command: starting the engine and creating its storage count."""
    with fresh_engine(args.proa, args.dir) as engine:
        command = tune(args.trials, args.jobs, "random")
        if not retain:
            experiment = json.loads(
                engine.output(*tune(args.trials, args.jobs, "random", "--dry-run"))
            )
            experiment["spec"]["trialTemplate"]["retain"] = False
            (engine.home / "experiment.json").write_text(json.dumps(experiment))
            command = ["run", "experiment.json", "-o", "json"]
        start = time.perf_counter()
        result = engine.output(*command)
        elapsed = time.perf_counter() - start
    require_all(result, args.trials)
    return elapsed


def throughput(args: argparse.Namespace) -> None:
    runners: dict[str, Callable[[], float]] = {
        f"xargs -P{args.jobs}": partial(peer.time_xargs, args.trials, args.jobs),
        "proa tune": partial(time_proa, args, True),
        "proa run, deleting each job": partial(time_proa, args, False),
    }
    for storage in peer.STORAGES:
        runners[f"Optuna, {storage}"] = partial(
            peer.time_study, storage, args.trials, args.jobs, args.dir
        )
    rates: dict[str, list[float]] = {name: [] for name in runners}
    for _ in range(args.repeats):  # interleaved, so that a busy spell hits every runner
        for name, run in runners.items():
            rates[name].append(args.trials / run())
    medians = {name: statistics.median(samples) for name, samples in rates.items()}
    peer.print_table(
        [
            {
                "runner": name,
                "trials a second": medians[name],
                "min": min(samples),
                "max": max(samples),
                "to journal": medians[name] / medians["Optuna, journal"],
                "to SQLite": medians[name] / medians["Optuna, sqlite"],
            }
            for name, samples in rates.items()
        ]
    )


def growth(args: argparse.Namespace, algorithm: str) -> dict[str, str | float]:
    """Times the first and the last tenth of one long Experiment, by its progress lines."""
    trials, tenth = args.history, args.history // 10
    with fresh_engine(args.proa, args.dir) as engine:
        engine.output("get", "experiments")
        empty = engine.resident_mib()
        process = engine.start(*tune(trials, args.jobs, algorithm))
        assert process.stderr is not None and process.stdout is not None
        moments: list[float] = []
        for line in process.stderr:
            if line.startswith("[") or line.endswith(" started\n"):
                moments.append(time.perf_counter())
            if len(moments) > trials:
                break
        require_all(process.stdout.read(), trials)
        process.wait()
        time.sleep(15)
        idle, own = engine.resident_mib(), engine.resident_mib("RssAnon")
    first, last = moments[tenth] - moments[0], moments[trials] - moments[trials - tenth]
    return {
        "algorithm": algorithm,
        f"first {tenth}, s": first,
        f"last {tenth}, s": last,
        "ratio": last / first,
        "idle before, MiB": empty,
        "idle after, MiB": idle,
        "not from files, MiB": own,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--proa", type=Path, required=True)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--history", type=int, default=10_000, help="0 leaves this part out")
    parser.add_argument("--dir", type=Path, help="where storage goes (fsync cost depends on it)")
    args = parser.parse_args()

    peer.optuna.logging.set_verbosity(peer.optuna.logging.WARNING)
    # Removed only at the end: deleting thousands of files slows whichever run comes next.
    with tempfile.TemporaryDirectory(dir=args.dir) as scratch:
        args.dir = Path(scratch)
        throughput(args)
        if args.history:
            print()
            peer.print_table([growth(args, name) for name in ("random", "multivariate-tpe")])
    print("\n" + ", ".join(f"{key} {value}" for key, value in peer.environment().items()))


if __name__ == "__main__":
    main()
