"""Epochs that early stopping spends on a real training task, beside the same search without it.

Each seed runs one random search under each rule, so that all see the same trials. Every epoch
that a trial printed counts, those that it ran while it was being stopped included.
"""

import argparse
import csv
import io
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

RULES = ["none", "asha:start_step=3", "asha", "medianstop"]
SPACE = ["lr=log:1e-5..1e-1", "alpha=log:1e-6..1e1", "width=log:16..512", "batch=16,32,64"]


def train(epochs: int, lr: float, alpha: float, width: int, batch: int) -> None:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split
    from sklearn.neural_network import MLPClassifier

    pixels, digits = load_digits(return_X_y=True)
    x, x_val, y, y_val = train_test_split(pixels / 16, digits, test_size=0.3, random_state=0)
    network = MLPClassifier(
        (width, width), learning_rate_init=lr, alpha=alpha, batch_size=batch, random_state=0
    )
    for _ in range(epochs):
        network.partial_fit(x, y, classes=range(10))
        print(f"error={1 - network.score(x_val, y_val)}")


def search(args: argparse.Namespace, rule: str, seed: int) -> tuple[int, float]:
    """The epochs spent, and the best validation error."""
    with tempfile.TemporaryDirectory() as home:
        env = os.environ | {"PROA_HOME": home, "OMP_NUM_THREADS": "1"}

        def proa(*words: str) -> str:
            command = [str(args.proa), *words]
            return subprocess.run(
                command, env=env, capture_output=True, text=True, check=True
            ).stdout

        flags = f"--minimize error --algorithm random --seed {seed} --trials {args.trials}".split()
        flags += ["--parallel", "2", *([] if rule == "none" else ["--early-stopping", rule])]
        flags += [word for parameter in SPACE for word in ("-p", parameter)]
        trial = [sys.executable, __file__, "--epochs", str(args.epochs), "--train"]
        try:
            values = ["{lr}", "{alpha}", "{width}", "{batch}"]
            words = ["tune", *flags, "-o", "json", "--", *trial, *values]
            name = json.loads(proa(*words))["metadata"]["name"]
            curves = list(csv.DictReader(io.StringIO(proa("export", name, "--curves"))))
        finally:
            proa("stop")
    return len(curves), min(float(point["value"]) for point in curves)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--proa", type=Path)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--epochs", type=int, default=27)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rules", nargs="+", default=RULES)
    parser.add_argument("--train", nargs=4, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.train:
        lr, alpha, width, batch = args.train
        train(args.epochs, float(lr), float(alpha), int(width), int(batch))
        return

    print("| Rule | Epochs | Share | Mean best error | Best error by seed |\n|---|---|---|---|---|")
    for rule in args.rules:
        epochs, errors = zip(*(search(args, rule, seed) for seed in range(args.seeds)), strict=True)
        share = sum(epochs) / (args.seeds * args.trials * args.epochs)
        each = ", ".join(f"{error:.2%}" for error in errors)
        cells = [rule, f"{sum(epochs):,}", f"{share:.0%}", f"{statistics.mean(errors):.2%}"]
        print(f"| {' | '.join(cells)} | {each} |", flush=True)


if __name__ == "__main__":
    main()
