"""`proa run` of three pipelines beside kfp.local and a plain shell, and the cost of a long loop.

Run it through scripts/benchmark. It prints Markdown tables. proa's times are those of the whole
command, with a warm engine and no cache.
"""

# No `from __future__ import annotations`: kfp reads annotations at run time.
import argparse
import json
import logging
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import kfp
import peer_kfp
from kfp import compiler, dsl
from peer_optuna import environment, print_table
from trials import Engine, fresh_engine

Row = dict[str, str | float]
SHELL, LOCAL, PROA = "plain shell", "kfp.local", "proa run"


@dsl.pipeline(name="long-loop")
def long_loop(items: list[int]) -> list[int]:
    with dsl.ParallelFor(items) as item:
        task = peer_kfp.sh_increment(value=item).set_caching_options(False)
    return dsl.Collected(task.outputs["result"])  # type: ignore[no-any-return]


def compiled(pipeline: Any, folder: Path) -> str:
    path = str(folder / f"{pipeline.name}.yaml")
    compiler.Compiler().compile(pipeline, path)
    return path


def run_proa(engine: Engine, *args: str) -> object:
    return json.loads(engine.output("run", *args, "-o", "json"))["status"]["outputs"]["Output"]


def seconds(run: Callable[[], object], expected: object) -> float:
    start = time.perf_counter()
    result = run()
    elapsed = time.perf_counter() - start
    if result != expected:
        raise AssertionError(f"expected {expected!r:.200}, got {result!r:.200}")
    return elapsed


def compare(args: argparse.Namespace, engine: Engine, case: peer_kfp.Case) -> Row:
    file = compiled(case.pipeline, args.dir)
    runners: dict[str, Callable[[Path], object]] = {
        SHELL: case.floor,
        LOCAL: partial(peer_kfp.run_local, case.pipeline),
        PROA: lambda _: run_proa(engine, file),
    }

    def sample(name: str) -> float:
        return seconds(partial(runners[name], Path(tempfile.mkdtemp(dir=args.dir))), case.expected)

    # A first round warms each runner, and is not counted.
    for name in list(runners):
        try:
            sample(name)
        except RuntimeError:
            # kfp.local refuses container components.
            if name != LOCAL or case.pipeline is peer_kfp.python_chain:
                raise
            del runners[name]
    # Interleaved, so that a busy spell hits every runner.
    rounds = [{name: sample(name) for name in runners} for _ in range(args.repeats)]
    medians = {name: statistics.median(one[name] for one in rounds) for name in runners}
    return {
        "pipeline": case.pipeline.name,
        "steps": case.steps,
        **{f"{name}, s": medians.get(name, "refused") for name in (SHELL, LOCAL, PROA)},
        "proa's min": min(one[PROA] for one in rounds),
        "proa's max": max(one[PROA] for one in rounds),
        "proa / shell": medians[PROA] / medians[SHELL],
        "kfp.local / proa": medians[LOCAL] / medians[PROA] if LOCAL in medians else "",
    }


def loop(args: argparse.Namespace, count: int) -> Row:
    file, items = compiled(long_loop, args.dir), args.dir / "items.json"
    items.write_text(json.dumps(list(range(count))))
    with fresh_engine(args.proa, args.dir) as engine:
        engine.output("get", "runs")
        empty = engine.resident_mib()
        run = partial(run_proa, engine, file, f"--parameter-file=items={items}")
        elapsed = seconds(run, list(range(1, count + 1)))
        # Before the lists, which take memory of their own.
        peak = engine.resident_mib("VmHWM")
        lists = [
            json.loads(engine.output("get", kind, "-o", "json")) for kind in ("runs", "taskruns")
        ]
    objects = (one for found in lists for one in found["items"])
    return {
        "items": count,
        "seconds": elapsed,
        "ms a step": 1000 * elapsed / count,
        "engine before, MiB": empty,
        "engine's peak, MiB": peak,
        "largest object, bytes": max(
            len(json.dumps(one, separators=(",", ":"))) for one in objects
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--proa", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=5, help="0 leaves the comparison out")
    parser.add_argument("--items", type=int, default=10_000, help="0 leaves the loop out")
    parser.add_argument("--dir", type=Path, help="where storage goes (fsync cost depends on it)")
    args = parser.parse_args()

    logging.disable(logging.CRITICAL)
    warnings.filterwarnings("ignore", message=".*non-Python base image")
    # Removed only at the end: deleting thousands of files slows whichever run comes next.
    with tempfile.TemporaryDirectory(dir=args.dir) as scratch:
        args.dir = Path(scratch).resolve()
        if args.repeats:
            with fresh_engine(args.proa, args.dir) as engine:
                print_table([compare(args, engine, case) for case in peer_kfp.CASES])
            print()
        if args.items:
            print_table([loop(args, count) for count in (max(args.items // 10, 1), args.items)])
            print()
    facts = environment() | {"kfp": kfp.__version__}
    print(", ".join(f"{key} {value}" for key, value in facts.items()))


if __name__ == "__main__":
    main()
