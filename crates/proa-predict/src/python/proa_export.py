"""Writes scikit-learn's trees and linear models as the arrays of `proa_trees::Ensemble`.

This reads private attributes, and guesses. proa trusts the result only after comparing it with
the estimator on rows that lie on both sides of its thresholds.
"""

from __future__ import annotations

import json
import sys
from typing import Any

from proa_messages import Array, Message, Refusal, Tensors

Arrays = dict[str, Any]
PROBE_ROWS = 1000
FORESTS = ("RandomForest", "ExtraTrees", "DecisionTree", "ExtraTree")
LINKS = {"IdentityLink": "identity", "LogLink": "exp", "LogitLink": "sigmoid"}
LINKS |= {"HalfLogitLink": "double_sigmoid", "MultinomialLogit": "softmax"}


def export(model: Any) -> Message:
    import numpy

    module, name = type(model).__module__, type(model).__name__
    classes = getattr(model, "classes_", None)
    if isinstance(classes, list) or (classes is not None and len(classes) < 2):
        raise Refusal("model", f"{name} has several targets, or one class")
    if name.startswith(FORESTS):
        ensemble = forest(model)
    elif name.startswith("GradientBoosting") and model.init in (None, "zero"):
        ensemble = boosting(model)
    elif name.startswith("HistGradientBoosting"):
        ensemble = histograms(model)
    elif module.startswith("sklearn.linear_model") or name in ("LinearSVC", "LinearSVR"):
        ensemble = linear(model)
    else:
        raise Refusal("model", f"{name} is neither trees nor a linear model")
    plain = {"f32_inputs": False, "scale": 1.0, "mean": False, "trees": [], "categorical": []}
    ensemble = plain | ensemble
    ensemble |= {"features": int(model.n_features_in_), "classifier": classes is not None}
    allows_missing = accepts(model, ensemble, numpy.nan)
    head = {
        "is_classifier": classes is not None,
        "allows_missing": allows_missing,
        "allows_infinity": accepts(model, ensemble, numpy.inf),
    }
    tensors = probe(model, ensemble, allows_missing)
    tensors += [] if classes is None else [("classes", classes)]
    body = json.dumps(ensemble, default=lambda array: array.tolist(), allow_nan=False)
    return Message(head, tensors, body.encode())


def finite(thresholds: Array) -> Array:
    return thresholds.clip(-sys.float_info.max, sys.float_info.max)


def tree_arrays(estimator: Any, output: int = 0) -> Arrays:
    tree = estimator.tree_
    values = tree.value.reshape(tree.node_count, -1)
    if hasattr(estimator, "classes_"):
        values = values / values.sum(axis=1, keepdims=True).clip(sys.float_info.min)
    return {
        "output": output,
        "left": tree.children_left,
        "right": tree.children_right,
        "feature": tree.feature,
        "threshold": finite(tree.threshold),
        "missing_left": getattr(tree, "missing_go_to_left", []),
        # Only the leaves' are read, and zeros are short.
        "values": (values * (tree.children_left < 0)[:, None]).ravel(),
    }


def forest(model: Any) -> Arrays:
    trees = [tree_arrays(one) for one in getattr(model, "estimators_", [model])]
    base = [0.0] * (len(trees[0]["values"]) // len(trees[0]["left"]))
    return {"trees": trees, "base": base, "link": "identity", "f32_inputs": True, "mean": True}


def link_of(loss: Any) -> str:
    return LINKS[type(loss.link).__name__]


def boosting(model: Any) -> Arrays:
    import numpy

    row = numpy.zeros((1, model.n_features_in_), "float32")
    return {
        "trees": [
            tree_arrays(one, at) for ones in model.estimators_ for at, one in enumerate(ones)
        ],
        "base": model._raw_predict_init(row)[0],
        "link": link_of(model._loss),
        "scale": float(model.learning_rate),
        "f32_inputs": True,
    }


def histograms(model: Any) -> Arrays:
    import numpy

    # The trees number the categorical features first.
    order = numpy.arange(model.n_features_in_)
    labels = []
    if model.is_categorical_ is not None:
        order = numpy.argsort(~model.is_categorical_, kind="stable")
        seen = model._preprocessor.named_transformers_["encoder"].categories_
        labels = [[one for one in ones.tolist() if one is not None and one == one] for ones in seen]

    def arrays(predictor: Any, output: int) -> Arrays:
        nodes, splits = predictor.nodes, []
        is_leaf = nodes["is_leaf"].astype(bool)
        for at in numpy.flatnonzero(nodes["is_categorical"].astype(bool) & ~is_leaf).tolist():
            words = predictor.raw_left_cat_bitsets[nodes["bitset_idx"][at]].tolist()
            codes = range(len(labels[nodes["feature_idx"][at]]))
            left = {code for code in codes if words[code // 32] >> code % 32 & 1}
            splits.append({"node": at, "left": sorted(left), "right": sorted({*codes} - left)})
        return {
            "output": output,
            "left": numpy.where(is_leaf, -1, nodes["left"].astype(int)),
            "right": nodes["right"],
            "feature": order[nodes["feature_idx"]],
            "threshold": finite(nodes["num_threshold"]),
            "missing_left": nodes["missing_go_to_left"],
            "values": nodes["value"],
            "categories": splits,
        }

    return {
        "trees": [arrays(one, at) for ones in model._predictors for at, one in enumerate(ones)],
        "base": model._baseline_prediction.ravel(),
        "link": link_of(model._loss),
        "categorical": [{"feature": order[at], "labels": ones} for at, ones in enumerate(labels)],
    }


def linear(model: Any) -> Arrays:
    import numpy

    weights = numpy.atleast_2d(model.coef_)
    link = link_of(model._base_loss) if hasattr(model, "_base_loss") else "identity"
    if hasattr(model, "classes_"):
        link = "sigmoid" if len(weights) == 1 else "softmax"
    base = numpy.zeros(len(weights)) + model.intercept_
    return {"weights": weights.ravel(), "base": base, "link": link}


def accepts(model: Any, ensemble: Arrays, value: float) -> bool:
    import numpy

    row = numpy.full((1, ensemble["features"]), value, object)
    for one in ensemble["categorical"]:
        row[0, one["feature"]] = one["labels"][0]
    try:
        model.predict(row)
    except ValueError:
        return False
    return True


def probe(model: Any, ensemble: Arrays, allows_missing: bool) -> Tensors:
    import numpy

    random, features = numpy.random.default_rng(0), ensemble["features"]
    count = max(16, min(PROBE_ROWS, 1_000_000 // features))
    rows = random.normal(size=(count, features))
    if "weights" in ensemble:
        # Terms of about one keep the link from saturating, which would hide a difference.
        largest = abs(ensemble["weights"].reshape(-1, features)).max(axis=0)
        rows /= numpy.where(largest > 0, largest, 1) * features**0.5
    thresholds: dict[int, list[float]] = {}
    for tree in ensemble["trees"][:PROBE_ROWS]:
        splits = numpy.flatnonzero((tree["left"] >= 0) & (abs(tree["threshold"]) < 1e38))
        for at in random.permutation(splits)[:PROBE_ROWS]:
            thresholds.setdefault(tree["feature"][at], []).append(tree["threshold"][at])
    for feature, known in thresholds.items():
        nudges = random.choice([0, 1e-12, -1e-12, 1e-6, -1e-6, 0.1, -0.1], count)
        rows[:, feature] = random.choice(known, count) * (1 + nudges)
    if allows_missing:
        rows[random.random(rows.shape) < 0.05] = numpy.nan
    columns = list(rows.T)
    for one in ensemble["categorical"]:
        columns[one["feature"]] = random.choice(numpy.array(one["labels"], object), count)
    return [("", column) for column in columns]
