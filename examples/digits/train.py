"""Scores a support vector classifier on scikit-learn's handwritten digits."""

import argparse

from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.svm import SVC


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--c", type=float, default=1.0)
    parser.add_argument("--gamma", type=float, default=0.01)
    args = parser.parse_args()

    images, labels = load_digits(return_X_y=True)
    folds = StratifiedKFold(n_splits=5, shuffle=True, random_state=0)
    scores = cross_val_score(SVC(C=args.c, gamma=args.gamma), images, labels, cv=folds)

    # proa reads `name=value` from the output.
    print(f"accuracy={scores.mean():.4f}")


if __name__ == "__main__":
    main()
