"""How good proa's searches are beside Optuna's, and how long a suggestion takes.

Run it through scripts/benchmark. It prints Markdown tables.
"""

from __future__ import annotations

import argparse
import importlib
import json
import random
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from search_problems import PROBLEMS, Range, Values
from search_tuners import Driver, Study, optuna, started_driver, through_engine
from trials import fresh_engine

peer = importlib.import_module("peer_optuna")
stats = importlib.import_module("scipy.stats")

Tuner = Callable[[Study], None]

# Optuna's default for one objective is its multivariate TPE.
RIVALS = {
    "tpe": "tpe",
    "multivariate-tpe": "multivariate-tpe",
    "cmaes": "cmaes",
    "bayesianoptimization": "multivariate-tpe",
    "auto": "multivariate-tpe",
}
SIGNIFICANCE = 0.01
# Axes, results and running trials: on both sides of each of auto's limits, and far beyond.
HARD_CASES = [(2, 250, 0), (10, 100, 0), (24, 250, 0), (24, 250, 5000), (25, 250, 0)]
HARD_CASES += [(10, 50_000, 1000), (1000, 1000, 200)]


def final_loss(tuner: Tuner, algorithm: str, problem: str, trials: int, seed: int) -> float:
    """The loss, without noise, of the trial that looked best."""
    task, rng = PROBLEMS[problem](seed), random.Random(f"noise {seed}")
    results = []

    def objective(values: Values) -> float:
        loss = task.loss(values)
        results.append((rng.gauss(loss, task.noise(loss)), loss))
        return results[-1][0]

    tuner(Study(algorithm, task.axes, objective, trials, seed))
    if len(results) != trials:
        raise RuntimeError(f"{algorithm} ran {len(results)} of {trials} trials")
    return min(results)[1]


class Rivals:
    """Optuna's results, which a file can keep between runs."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.known: dict[str, float] = (
            json.loads(path.read_text()) if path and path.exists() else {}
        )

    def losses(self, sampler: str, problem: str, trials: int, seeds: range) -> list[float]:
        keys = {seed: f"{sampler} {problem} {trials} {seed}" for seed in seeds}
        for seed, key in keys.items():
            if key not in self.known:
                self.known[key] = final_loss(optuna, sampler, problem, trials, seed)
        if self.path:
            self.path.write_text(json.dumps(self.known))
        return [self.known[key] for key in keys.values()]


def verdict(ours: list[float], theirs: list[float]) -> str:
    """By a one-sided Mann-Whitney U test each way."""
    for side, word in ("less", "better"), ("greater", "worse"):
        if stats.mannwhitneyu(ours, theirs, alternative=side).pvalue < SIGNIFICANCE:
            return word
    return "even"


def quality(args: argparse.Namespace, tuner: Tuner) -> None:
    rivals, seeds = Rivals(args.cache), range(args.first_seed, args.first_seed + args.seeds)
    verdicts: dict[str, list[str]] = {name: [] for name in args.algorithms}
    halved = dict.fromkeys(args.algorithms, 0)
    print("Median regret, proa's / Optuna's\n")
    print("| problem | " + " | ".join(args.algorithms) + " |")
    print("|" + " --- |" * (1 + len(args.algorithms)))
    for problem in args.problems:
        losses = {
            name: (
                [final_loss(tuner, name, problem, args.trials, seed) for seed in seeds],
                rivals.losses(RIVALS[name], problem, args.trials, seeds),
            )
            for name in args.algorithms
        }
        optimum = PROBLEMS[problem](0).optimum
        if optimum is None:
            optimum = min(min(ours + theirs) for ours, theirs in losses.values())
        cells = []
        for name, sides in losses.items():
            ours, theirs = (max(statistics.median(side) - optimum, 0.0) for side in sides)
            verdicts[name].append(verdict(*sides))
            halved[name] += ours <= theirs / 2 and theirs > 0
            cells.append(f"{ours:.3g} / {theirs:.3g} {verdicts[name][-1]}")
        print(f"| {problem} | " + " | ".join(cells) + " |", flush=True)
    print()
    peer.print_table(
        [
            {
                "algorithm": name,
                **{word: found.count(word) for word in ("better", "even", "worse")},
                "at most half the regret": halved[name],
            }
            for name, found in verdicts.items()
        ]
    )


def time_trials(
    driver: Driver, algorithm: str, case: tuple[int, int, int], repeats: int
) -> list[float]:
    """Milliseconds for each ask and tell, with the pipe's, on the history that the peer uses."""
    axes, results, running = case
    rng, known = random.Random(0), results + running
    study = Study(algorithm, [Range(peer.LOW, peer.HIGH)] * axes, peer.sphere, known + repeats, 0)
    driver.start(study)
    for index in range(known):
        x = [rng.uniform(peer.LOW, peer.HIGH) for _ in range(axes)]
        driver.add(index, x, peer.sphere(x) if index < results else None)
    samples = []
    for index in range(known, known + repeats):
        start = time.perf_counter()
        driver.trial(study, index)
        samples.append((time.perf_counter() - start) * 1e3)
    return samples


def tpe_latency(driver: Driver, history: int) -> dict[str, Any]:
    axes, repeats, rustuna = 10, 15, importlib.import_module("rustuna")
    ours, theirs = [], []
    for _ in range(5):  # interleaved, so that a busy spell hits both
        timed = time_trials(driver, "multivariate-tpe", (axes, history, 0), peer.WARM_UP + repeats)
        ours += timed[peer.WARM_UP :]
        theirs += peer.time_ask_tell(rustuna, True, history, axes, repeats)
    return {
        "results": history,
        "multivariate-tpe, ms": statistics.median(ours),
        "Rustuna, ms": statistics.median(theirs),
        "ratio": statistics.median(ours) / statistics.median(theirs),
    }


def auto_latency(driver: Driver, case: tuple[int, int, int]) -> dict[str, Any]:
    axes, results, running = case
    # The results that the timed trials add must not carry `auto` over a limit.
    slowest = max(time_trials(driver, "auto", (axes, results - 5, running), 6))
    return {"axes": axes, "results": results, "running": running, "auto at most, ms": slowest}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--driver", type=Path, help="proa-search's example of that name")
    parser.add_argument("--through", type=Path, help="measure quality through this proa's `tune`")
    parser.add_argument("--only", choices=["quality", "latency"])
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    compared = ["tpe", "multivariate-tpe", "cmaes", "auto"]
    parser.add_argument("--algorithms", nargs="+", choices=RIVALS, default=compared)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--cache", type=Path, help="keep Optuna's results in this file")
    args = parser.parse_args()
    if not args.driver and not args.through:
        parser.error("give --driver or --through")

    peer.optuna.logging.set_verbosity(peer.optuna.logging.ERROR)
    warnings.filterwarnings("ignore", module="sklearn|optuna")
    with ExitStack() as stack:
        if args.through:
            scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            engine = stack.enter_context(fresh_engine(args.through, scratch))
            quality(args, partial(through_engine, engine))
        else:
            driver = stack.enter_context(started_driver(args.driver))
            if args.only != "quality":
                peer.print_table([tpe_latency(driver, history) for history in (1000, 5000)])
                print()
                peer.print_table([auto_latency(driver, case) for case in HARD_CASES])
                print()
            if args.only != "latency":
                quality(args, driver.tune)
    print("\n" + ", ".join(f"{key} {value}" for key, value in peer.environment().items()))


if __name__ == "__main__":
    main()
