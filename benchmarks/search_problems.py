"""What benchmarks/search.py minimises: test functions, and models of scikit-learn."""

from __future__ import annotations

import importlib
import math
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import sklearn
from sklearn import datasets
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeRegressor

peer = importlib.import_module("peer_optuna")

Values = Sequence[Any]
NOISE = 0.05


@dataclass(frozen=True)
class Range:
    """Of whole numbers if its ends are."""

    low: float
    high: float
    log: bool = False

    @property
    def whole(self) -> bool:
        return isinstance(self.low, int)


Axis = Range | tuple[str, ...]


@dataclass(frozen=True)
class Task:
    """One seed's instance of a problem."""

    axes: Sequence[Axis]
    loss: Callable[[Values], float]
    # None where it is unknown.
    optimum: float | None = None
    # The deviation of the noise that a tuner sees on top of a loss.
    noise: Callable[[float], float] = lambda _: 0.0


def plain(problem: Any, _seed: int) -> Task:
    axes = [Range(*bounds) for bounds in problem.bounds]
    return Task(axes, problem.function, problem.function(problem.argmin))


def moved(problem: Any, seed: int) -> Task:
    """The box slides until the optimum lies anywhere in its middle four fifths."""
    rng = random.Random(f"move {seed}")
    axes = []
    for (low, high), best in zip(problem.bounds, problem.argmin, strict=True):
        start = best - rng.uniform(0.1, 0.9) * (high - low)
        axes.append(Range(start, start + high - low))
    return Task(axes, problem.function, problem.function(problem.argmin))


@cache
def random_regret(name: str) -> float:
    """What the best of 100 random points typically leaves."""
    problem, rng = peer.PROBLEMS[name], random.Random(0)
    points = ([rng.uniform(*bounds) for bounds in problem.bounds] for _ in range(10_000))
    best = statistics.quantiles(map(problem.function, points), n=100)[0]
    return float(best - problem.function(problem.argmin))


def noisy(name: str, seed: int) -> Task:
    """Moved too. As in training, worse points are noisier, and the best is not free of noise."""
    task = moved(peer.PROBLEMS[name], seed)
    offset = random_regret(name) - (task.optimum or 0.0)
    return Task(task.axes, task.loss, task.optimum, lambda loss: NOISE * (loss + offset))


def levy(x: Values) -> float:
    w = [1 + (v - 1) / 4 for v in x]
    middle = sum((v - 1) ** 2 * (1 + 10 * math.sin(math.pi * v + 1) ** 2) for v in w[:-1])
    last = (w[-1] - 1) ** 2 * (1 + math.sin(2 * math.pi * w[-1]) ** 2)
    return float(math.sin(math.pi * w[0]) ** 2 + middle + last)


def styblinski_tang(x: Values) -> float:
    return float(sum(v**4 - 16 * v**2 + 5 * v for v in x) / 2)


def schwefel_ridge(x: Values) -> float:
    return float(sum(sum(x[: i + 1]) ** 2 for i in range(len(x))))


def rastrigin(x: Values) -> float:
    return float(sum(v * v + 10 - 10 * math.cos(2 * math.pi * v) for v in x))


def mixed(seed: int) -> Task:
    """Each optimiser has its own best rate, the cone has a tip, and two axes do not matter."""
    rng = random.Random(f"mixed {seed}")
    names = ("a", "b", "c", "d")
    penalties = dict(zip(names, rng.sample([0.0, 0.3, 0.6, 1.0], 4), strict=True))
    rates = {name: rng.uniform(-5, -1) for name in names}
    depth, dropout = rng.randint(2, 11), rng.uniform(0.1, 0.9)

    def loss(x: Values) -> float:
        off = math.hypot(math.log10(x[1]) - rates[x[0]], (x[2] - depth) / 4, 2 * (x[3] - dropout))
        return penalties[x[0]] + off

    unit = Range(0.0, 1.0)
    return Task([names, Range(1e-6, 1.0, log=True), Range(1, 12), unit, unit, names], loss, 0.0)


@cache
def halves(name: str, rows: int) -> Any:
    """Standardised features and targets: `rows` to fit, and at most 400 others to judge."""
    features, targets = getattr(datasets, f"load_{name}")(return_X_y=True)
    held_out = min(400, len(targets) - rows)
    return train_test_split(
        scale(features), targets, train_size=rows, test_size=held_out, random_state=0
    )


def held_out_loss(model: Any, data: str, rows: int, weights: Any = 1.0) -> float:
    """The share of errors, or of variance left unexplained."""
    train, test, train_targets, test_targets = halves(data, rows)
    with sklearn.config_context(assume_finite=True, skip_parameter_validation=True):
        model.fit(train * weights, train_targets)
        return float(1 - model.score(test * weights, test_targets))


def svc_digits(_seed: int) -> Task:
    def loss(x: Values) -> float:
        model = SVC(kernel=x[0], C=x[1], gamma=x[2], coef0=x[3], max_iter=2000)
        return held_out_loss(model, "digits", 150)

    kernels = ("rbf", "poly", "sigmoid")
    return Task([kernels, Range(1e-2, 1e3, True), Range(1e-5, 1.0, True), Range(-1.0, 2.0)], loss)


def svr_diabetes(_seed: int) -> Task:
    def loss(x: Values) -> float:
        model = SVR(C=x[0], gamma=x[1], epsilon=x[2], max_iter=5000)
        return held_out_loss(model, "diabetes", 220)

    return Task([Range(0.1, 1e4, True), Range(1e-4, 10.0, True), Range(0.1, 100.0, True)], loss)


def tree_diabetes(_seed: int) -> Task:
    def loss(x: Values) -> float:
        model = DecisionTreeRegressor(
            max_depth=x[0],
            min_samples_leaf=x[1],
            max_features=x[2],
            ccp_alpha=x[3],
            splitter=x[4],
            random_state=0,
        )
        return held_out_loss(model, "diabetes", 220)

    sizes = [Range(1, 12), Range(1, 60, True), Range(0.1, 1.0), Range(0.1, 1e3, True)]
    return Task([*sizes, ("best", "random")], loss)


def ridge_diabetes(_seed: int) -> Task:
    """The penalty, and a weight for each of ten features."""

    def loss(x: Values) -> float:
        return held_out_loss(KernelRidge(alpha=x[0], kernel="rbf"), "diabetes", 220, x[1:])

    return Task([Range(1e-3, 100.0, True), *[Range(0.01, 10.0, True)] * 10], loss)


# Once moved, the two boxes of Ackley's function are one problem.
MOVABLE = [name for name in peer.PROBLEMS if name != "ackley5-offset"]
OTHERS = {
    "levy10": peer.Problem(levy, [(-10.0, 10.0)] * 10, [1.0] * 10),
    "styblinski4": peer.Problem(styblinski_tang, [(-5.0, 5.0)] * 4, [-2.903534] * 4),
    "ridge8": peer.Problem(schwefel_ridge, [(-5.0, 5.0)] * 8, [0.0] * 8),
    "rastrigin3": peer.Problem(rastrigin, [(-5.12, 5.12)] * 3, [0.0] * 3),
}
PROBLEMS: dict[str, Callable[[int], Task]] = {
    **{name: partial(plain, problem) for name, problem in peer.PROBLEMS.items()},
    **{f"{name}-moved": partial(moved, peer.PROBLEMS[name]) for name in MOVABLE},
    **{f"{name}-noisy": partial(noisy, name) for name in MOVABLE},
    **{f"{name}-moved": partial(moved, problem) for name, problem in OTHERS.items()},
    "mixed6": mixed,
    "svc-digits": svc_digits,
    "svr-diabetes": svr_diabetes,
    "tree-diabetes": tree_diabetes,
    "kernel-ridge-diabetes": ridge_diabetes,
}
