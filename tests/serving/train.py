"""Fills a folder with regressors of the diabetes data, in Merlin's layouts, and their answers."""

import json
import sys
from pathlib import Path

import joblib
from held import hold
from skl2onnx import to_onnx
from sklearn.datasets import load_diabetes
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVR
from xgboost import XGBRegressor


def main() -> None:
    folder = Path(sys.argv[1])
    rows, targets = load_diabetes(return_X_y=True)
    rows = rows.astype("float32")
    models = {
        "small": XGBRegressor(n_estimators=5, max_depth=3, n_jobs=1),
        "large": XGBRegressor(n_estimators=20, max_depth=3, n_jobs=1),
        "onnx": Ridge(),
        "sklearn": SVR(),
        "held": make_pipeline(FunctionTransformer(hold), Ridge(alpha=0.1)),
    }
    for name, model in models.items():
        model.fit(rows, targets)
        (folder / name).mkdir()
        if isinstance(model, XGBRegressor):
            (folder / name / "model.bst").write_bytes(model.get_booster().save_raw("ubj"))
        elif name == "onnx":
            (folder / name / "model.onnx").write_bytes(to_onnx(model, rows).SerializeToString())
        else:
            joblib.dump(model, folder / name / "model.joblib")
    predictions = {name: model.predict(rows).tolist() for name, model in models.items()}
    facts = {"rows": rows.tolist(), "predictions": predictions}
    (folder / "expected.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    main()
