"""Saves a small XGBoost classifier of irises as model.json. Needs xgboost and scikit-learn."""

from sklearn.datasets import load_iris
from xgboost import XGBClassifier


def main() -> None:
    measures, species = load_iris(return_X_y=True)
    XGBClassifier(n_estimators=20, max_depth=3).fit(measures, species).save_model("model.json")
    print("saved model.json")


if __name__ == "__main__":
    main()
