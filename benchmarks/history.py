"""What commands and trials cost with few trials in the store, and with many.

Run it through scripts/benchmark. It prints a Markdown table.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from peer_optuna import environment, print_table
from trials import Engine, fresh_engine, require_all, tune

FEW = 1000
REPEATS = 15


def milliseconds(engine: Engine, *words: str, before: Callable[[], object] = bool) -> float:
    samples = []
    for _ in range(REPEATS):
        before()
        start = time.perf_counter()
        engine.output(*words)
        samples.append((time.perf_counter() - start) * 1e3)
    return statistics.median(samples)


def add_trials(engine: Engine, namespace: str, count: int) -> float:
    """Milliseconds for each."""
    start = time.perf_counter()
    require_all(engine.output(*tune(count, 2, "random", "-n", namespace)), count)
    return (time.perf_counter() - start) * 1e3 / count


def measure(engine: Engine, stored: int) -> dict[str, float]:
    def stop() -> None:
        engine.output("stop")

    first = ("get", "trials", "-n", "first")
    figures = {
        "the floor, `proa --version`, ms": milliseconds(engine, "--version"),
        "`proa get experiments` with no engine, ms": milliseconds(
            engine, "get", "experiments", "-A", before=stop
        ),
    }
    # The engine has looked for leftovers by then.
    time.sleep(3)
    figures["with one, ms"] = milliseconds(engine, "get", "experiments", "-A")
    figures[f"listing one Experiment's {FEW} trials, ms"] = milliseconds(engine, *first)
    start = time.perf_counter()
    engine.output("get", "trials", "-A")
    figures["listing all trials, ms for 1,000"] = (time.perf_counter() - start) * 1e6 / stored
    stop()
    figures["a trial, with the engine's start, ms"] = add_trials(engine, f"after-{stored}", FEW)
    figures["that engine's peak, MiB"] = engine.resident_mib("VmHWM")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--proa", type=Path, required=True)
    parser.add_argument("--many", type=int, default=100_000)
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, fresh_engine(args.proa, Path(scratch)) as engine:
        add_trials(engine, "first", FEW)
        few = measure(engine, FEW)
        each = add_trials(engine, "bulk", args.many - 2 * FEW)
        peak = engine.resident_mib("VmHWM")
        many = measure(engine, args.many)
    print_table(
        [
            {"": key, f"{FEW} stored": at_first, f"{args.many} stored": many[key]}
            | {"ratio": many[key] / at_first}
            for key, at_first in few.items()
        ]
    )
    print(f"\nThe Experiment between them: {each:.2f} ms a trial, and a peak of {peak:.0f} MiB.")
    print(", ".join(f"{key} {value}" for key, value in environment().items()))


if __name__ == "__main__":
    main()
