"""proa's tree evaluator answers as XGBoost and LightGBM do."""

import json
import pickle
import random

import lightgbm
import numpy
import pytest
import xgboost
from model_data import assert_close, data, records, with_categories
from model_harness import Server, refusal, tensor


def assert_parity(path, rows, expected, margins=None):
    """By name in one batch, by position in one batch, and row by row."""
    with Server(path) as server:
        assert_close(server.predict(records(rows)), expected)
        if not any(kind == "category" for kind in rows.dtypes):
            assert_close(server.predict(rows.to_numpy()), expected)
        for at in range(0, len(rows), 40):
            assert_close(server.predict(records(rows[at : at + 1])), expected[at : at + 1])
        if margins is not None:
            outputs = server.infer(tensor(rows.to_numpy()), outputs=["margin"])
            assert numpy.ravel(margins) == pytest.approx(outputs["margin"]["data"], 1e-5, 1e-5)


def boost(task, rounds=30, rows_and_targets=None, **settings):
    rows, targets = rows_and_targets or data(task, gaps=True)
    matrix = xgboost.DMatrix(rows, targets, enable_categorical=True)
    return xgboost.train({"nthread": 1, "seed": 0} | settings, matrix, rounds), rows, matrix


@pytest.mark.parametrize("suffix", ["json", "ubj"])
@pytest.mark.parametrize(
    "task, settings",
    [
        ("regression", {"objective": "reg:squarederror"}),
        ("regression", {"objective": "reg:absoluteerror"}),
        ("regression", {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}),
        ("regression", {"objective": "count:poisson"}),
        ("regression", {"objective": "reg:gamma"}),
        ("regression", {"objective": "reg:tweedie"}),
        ("regression", {"objective": "survival:cox"}),
        ("regression", {"booster": "dart", "rate_drop": 0.3}),
        ("regression", {"num_parallel_tree": 3, "subsample": 0.7}),
        ("regression", {"max_depth": 0, "max_leaves": 60, "grow_policy": "lossguide"}),
        ("binary", {"objective": "binary:logistic"}),
        ("binary", {"objective": "binary:logistic", "tree_method": "exact", "gamma": 2}),
        ("binary", {"objective": "binary:logitraw"}),
        ("binary", {"objective": "binary:hinge"}),
        ("binary", {"objective": "rank:pairwise"}),
        ("classes", {"objective": "multi:softprob", "num_class": 3}),
        ("classes", {"objective": "multi:softmax", "num_class": 3}),
    ],
    ids=str,
)
def test_xgboost(tmp_path, suffix, task, settings):
    model, rows, matrix = boost(task, **settings)
    model.save_model(path := tmp_path / f"model.{suffix}")
    assert_parity(path, rows, model.predict(matrix), model.predict(matrix, output_margin=True))


@pytest.mark.parametrize("most_for_one_hot", [1, 100])
def test_xgboost_with_categories(tmp_path, most_for_one_hot):
    model, rows, matrix = boost(
        None, 30, with_categories("regression"), max_cat_to_onehot=most_for_one_hot
    )
    model.save_model(path := tmp_path / "model.json")
    assert_parity(path, rows, model.predict(matrix))


@pytest.mark.parametrize("strategy", ["one_output_per_tree", "multi_output_tree"])
def test_xgboost_with_several_targets(tmp_path, strategy):
    rows, targets = data("regression", gaps=True)
    both = numpy.column_stack([targets, numpy.log(targets)])
    model, rows, matrix = boost(None, 10, (rows, both), multi_strategy=strategy)
    model.save_model(path := tmp_path / "model.ubj")
    assert_parity(path, rows, model.predict(matrix))


def test_an_early_stopped_xgboost_model_uses_its_best_rounds(tmp_path):
    rows, targets = data("regression")
    model = xgboost.XGBRegressor(n_estimators=200, early_stopping_rounds=10, n_jobs=1)
    model.fit(rows[:300], targets[:300], eval_set=[(rows[300:], targets[300:])], verbose=False)
    assert model.best_iteration + 1 < model.get_booster().num_boosted_rounds()
    model.save_model(path := tmp_path / "model.json")
    assert_parity(path, rows, model.predict(rows))


def grow(rows, targets, **settings):
    settings = {"num_threads": 1, "seed": 0, "verbose": -1, "min_data_in_leaf": 5} | settings
    return lightgbm.train(settings, lightgbm.Dataset(rows, targets), 30)


@pytest.mark.parametrize(
    "task, settings",
    [
        ("regression", {"objective": "regression"}),
        ("regression", {"objective": "regression", "reg_sqrt": True}),
        ("regression", {"objective": "huber"}),
        ("regression", {"objective": "quantile", "alpha": 0.8}),
        ("regression", {"objective": "poisson"}),
        ("regression", {"boosting": "dart"}),
        ("regression", {"use_missing": False}),
        ("regression", {"boosting": "rf", "bagging_fraction": 0.7, "bagging_freq": 1}),
        ("binary", {"objective": "binary", "sigmoid": 0.7}),
        ("binary", {"objective": "binary", "zero_as_missing": True}),
        ("binary", {"objective": "cross_entropy"}),
        ("binary", {"objective": "cross_entropy_lambda"}),
        ("classes", {"objective": "multiclass", "num_class": 3}),
        ("classes", {"objective": "multiclassova", "num_class": 3}),
    ],
    ids=str,
)
def test_lightgbm(tmp_path, task, settings):
    rows, targets = data(task, gaps=True)
    model = grow(rows, targets, **settings)
    model.save_model(path := tmp_path / "model.txt")
    assert_parity(path, rows, model.predict(rows), model.predict(rows, raw_score=True))


def test_lightgbm_with_categories_and_from_windows(tmp_path):
    rows, targets = with_categories("regression")
    model = grow(rows, targets, min_data_per_group=5, cat_smooth=1)
    assert "cat_threshold" in model.model_to_string()
    (path := tmp_path / "model.txt").write_text(model.model_to_string(), newline="\r\n")
    assert_parity(path, rows, model.predict(rows))


def test_labels_that_cannot_be_assigned_or_are_sent_as_codes_are_refused(tmp_path):
    rows, targets = with_categories("regression")
    grow(rows, targets).save_model(path := tmp_path / "model.txt")
    with Server(path) as server:
        coded = records(rows[:1])[0] | {"bmi": 3}
        assert "bmi" in server.v1({"instances": [coded]}, status=400)["error"]

    rows["bp"] = rows["bp"].cat.as_ordered()
    grow(rows, targets).save_model(path)
    with Server(path) as server:
        assert "code" in server.v1({"instances": records(rows)}, status=400)["error"]


def test_an_early_stopped_lightgbm_model_uses_its_best_rounds(tmp_path):
    rows, targets = data("regression")
    model = lightgbm.train(
        {"num_threads": 1, "verbose": -1},
        lightgbm.Dataset(rows[:300], targets[:300]),
        300,
        valid_sets=[lightgbm.Dataset(rows[300:], targets[300:])],
        callbacks=[lightgbm.early_stopping(10, verbose=False)],
    )
    assert model.best_iteration < 300
    model.save_model(path := tmp_path / "model.txt")
    assert_parity(path, rows, model.predict(rows))


def test_what_is_not_supported_is_refused_by_name(tmp_path):
    model, *_ = boost("regression", 2)
    document = json.loads(model.save_raw("json"))
    document["learner"]["objective"]["name"] = "reg:unheard-of"
    (tmp_path / "objective.json").write_text(json.dumps(document))
    assert "reg:unheard-of" in refusal(tmp_path / "objective.json")

    text = grow(*data("regression")).model_to_string()
    (tmp_path / "objective.txt").write_text(text.replace("=regression", "=unheard_of"))
    assert "unheard_of" in refusal(tmp_path / "objective.txt")

    grow(*data("regression"), linear_tree=True).save_model(tmp_path / "linear.txt")
    assert "linear" in refusal(tmp_path / "linear.txt")


def test_a_model_in_another_format_says_how_to_convert_it(tmp_path):
    model, *_ = boost("regression", 2)
    model.dump_model(tmp_path / "dump.json", dump_format="json")
    (tmp_path / "old.bst").write_bytes(b"binf" + bytes(200))
    (tmp_path / "booster.pkl").write_bytes(pickle.dumps(model))
    (tmp_path / "dump.txt").write_text(json.dumps(grow(*data("regression")).dump_model()))
    for name in "dump.json", "old.bst", "booster.pkl", "dump.txt":
        assert "save_model" in refusal(tmp_path / name), name


@pytest.mark.parametrize("suffix", ["json", "ubj", "txt"])
def test_a_damaged_file_is_refused_or_served_and_never_crashes(tmp_path, suffix):
    rows, targets = data("regression")
    if suffix == "txt":
        whole = grow(rows, targets, num_leaves=4).model_to_string().encode()
    else:
        whole = bytes(boost("regression", 3, max_depth=3)[0].save_raw(suffix))
    path, chance = tmp_path / f"model.{suffix}", random.Random(0)
    path.write_bytes(whole[: len(whole) // 2])
    assert path.name in refusal(path)

    digits = [at for at, byte in enumerate(whole[: len(whole) // 2]) if byte < 58]
    for _ in range(25):
        damaged = bytearray(whole)
        for at in chance.sample(digits, 2):
            damaged[at] = chance.choice(b"\0\1\x7f-09")
        path.write_bytes(damaged)
        server = Server(path)
        try:
            if url := server.first_line():
                server.address = url.removeprefix("http://")
                body = {"instances": rows.to_numpy().tolist()}
                assert server.call("/v1/models/m:predict", body)[0] in (200, 400)
            else:
                assert server.process.wait(timeout=30) == 2, server.log
        finally:
            server.close()
