"""Loads a joblib file, an MLflow folder or a user's class."""

from __future__ import annotations

import importlib.util
import inspect
import re
import sys
import warnings
from pathlib import Path
from typing import Any

from proa_adapters import KServe, Requests, Rows, table
from proa_messages import Message, Refusal, Tensors


def load(path: Path, class_name: str | None, name: str) -> Rows | Requests:
    if path.is_dir():
        return from_mlflow(path)
    # A model's own modules may lie beside it.
    sys.path.insert(0, str(path.resolve().parent))
    return adapt(from_source(path, class_name, name) if path.suffix == ".py" else unpickle(path))


def ancestors(model: object) -> set[str]:
    return {f"{one.__module__.split('.')[0]}.{one.__name__}" for one in type(model).__mro__}


class Frames(Rows):
    """Merlin's batch models take nothing but a data frame."""

    def predict(self, message: Message) -> Tensors:
        import pandas

        rows = pandas.DataFrame(table(message.tensors, message.head["is_matrix"], []))
        return [("predict", self.model.infer(rows))]


def adapt(model: Any) -> Rows | Requests:
    kinds = ancestors(model)
    if "kserve.Model" in kinds:
        return KServe(model)
    if kinds & {"merlin.PyFuncModel", "merlin.PyFuncV3Model"}:
        return Requests(model)
    if "merlin.PyFuncV2Model" in kinds:
        return Frames(model)
    if "xgboost.Booster" in kinds:
        help = 'load it, and call `save_model("model.json")`'
        raise Refusal("model", "it is a pickle of an XGBoost booster", help)
    return Rows(model)


def from_mlflow(folder: Path) -> Rows | Requests:
    import mlflow.pyfunc

    loaded = mlflow.pyfunc.load_model(str(folder))
    own = getattr(loaded._model_impl, "python_model", None)
    return adapt(own if any(kind.startswith("merlin.") for kind in ancestors(own)) else loaded)


def from_source(path: Path, class_name: str | None, name: str) -> Any:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    classes = {key: one for key, one in vars(module).items() if inspect.isclass(one)}
    own = [
        key
        for key, one in classes.items()
        if one.__module__ == module.__name__ and hasattr(one, "predict")
    ]
    if class_name is None and len(own) == 1:
        class_name = own[0]
    if class_name not in classes:
        message = f"it has no class `{class_name}`" if class_name else "name the model's class"
        found = ", ".join(own) or "none"
        raise Refusal("model", message, f"write {path.name}:CLASS; those with `predict`: {found}")
    parameters = inspect.signature(classes[class_name]).parameters
    model: Any = classes[class_name](**({"name": name} if "name" in parameters else {}))
    if any(kind.startswith("merlin.") for kind in ancestors(model)):
        model.load_context(type("Context", (), {"artifacts": {}}))
    elif "kserve.Model" not in ancestors(model) and hasattr(model, "load"):
        model.load()
    return model


def unpickle(path: Path) -> Any:
    import joblib

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            model = joblib.load(path)
        except Exception:
            found = re.search(rb"_sklearn_version.{1,8}?(\d+\.\d+\.\d+)", path.read_bytes(), re.S)
            check_version(found and found[1].decode())
            raise
    for warning in caught:
        check_version(getattr(warning.message, "original_sklearn_version", None))
        print(f"warning: {warning.message}", file=sys.stderr)
    return model


def check_version(saved: str | None) -> None:
    """Another feature release may read a pickle without complaint, and predict differently."""
    if saved is None:
        return
    from sklearn import __version__ as installed

    if saved.split(".")[:2] != installed.split(".")[:2]:
        raise Refusal(
            "model",
            f"scikit-learn {saved} saved the model, and {sys.executable} has {installed}",
            f"serve it where `scikit-learn=={saved}` is installed, or train it again",
        )
