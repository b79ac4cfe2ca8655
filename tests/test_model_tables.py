"""The files of batch prediction, as people and their tools save them."""

import csv
import json
import os
import subprocess

import joblib
import lightgbm
import numpy
import pandas
import pyarrow
import pyarrow.parquet
import pytest
import xgboost
from harness import BINARY
from model_data import assert_close, with_categories
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

ROWS, TARGETS = with_categories("regression")
CLEAN = ROWS.to_csv(index=False)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    fitted = xgboost.XGBRegressor(n_estimators=10, n_jobs=1, enable_categorical=True)
    fitted.fit(ROWS, TARGETS).save_model(path := tmp_path_factory.mktemp("model") / "model.json")
    return path, fitted.predict(ROWS)


@pytest.fixture
def batch(model, tmp_path):
    """Runs a job's shards and its driver, and gives the first error."""

    def run(source, sink="out.csv", shards=3, model=model[0], **more):
        plan = {"source": {"uri": source}, "sink": {"uri": sink} | more, "shards": shards}
        plan = f"--plan={json.dumps(plan | {'id': 'job'})}"
        steps = [(["batch-shard", f"--model={model}"], index) for index in range(shards)]
        for words, index in [*steps, (["batch-commit"], 0)]:
            variables = os.environ | {"JOB_COMPLETION_INDEX": str(index)}
            result = subprocess.run(
                [BINARY, *words, plan], cwd=tmp_path, env=variables, capture_output=True, text=True
            )
            if result.returncode != 0:
                assert result.returncode == 2, result.stderr
                return result.stderr
        return None

    return run


def saved(**options):
    return ROWS.to_csv(**{"index": False} | options)


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(CLEAN.encode(), id="clean"),
        pytest.param(CLEAN.rstrip().encode(), id="no last line feed"),
        pytest.param(saved(lineterminator="\r\n").encode("utf-8-sig"), id="Windows"),
        pytest.param(saved(sep="\t", lineterminator="\r\n").encode("utf-16"), id="UTF-16"),
        pytest.param(saved(sep=";", decimal=",").encode(), id="decimal comma"),
        pytest.param(saved(quoting=csv.QUOTE_ALL).encode(), id="all quoted"),
        pytest.param(saved(index=True).encode(), id="index"),
        pytest.param(saved(columns=ROWS.columns[::-1]).encode(), id="reordered"),
        pytest.param(saved(header=[f" {name.upper()}" for name in ROWS]).encode(), id="header"),
        pytest.param(f"Patients, May\n\n{CLEAN}\n,,,,,,,,,\n".encode(), id="title and empty rows"),
    ],
)
def test_a_csv_file_gives_the_same_however_it_was_saved(batch, model, tmp_path, content):
    (tmp_path / "in.csv").write_bytes(content)
    assert batch("in.csv", "out.parquet") is None
    assert_close(pandas.read_parquet(tmp_path / "out.parquet")["prediction"], model[1])


@pytest.mark.parametrize("shards", [1, 7])
def test_parquet_keeps_its_columns_and_order(batch, model, tmp_path, shards):
    times = pandas.date_range("2026-01-01", periods=len(ROWS), tz="UTC")
    frame = ROWS.assign(seen=times, tags=[[n, n + 1] for n in range(len(ROWS))])
    frame.to_parquet(tmp_path / "in.parquet", row_group_size=100, compression="zstd")
    assert batch("in.parquet", "out.parquet", shards) is None

    source, sink = (pyarrow.parquet.read_table(tmp_path / f"{n}.parquet") for n in ("in", "out"))
    assert sink.drop_columns("prediction").to_pylist() == source.to_pylist()
    assert_close(sink["prediction"], model[1])
    assert [path.name for path in tmp_path.glob(".*")] == []


def test_other_columns_pass_through_as_text(batch, tmp_path):
    notes = ["=1+1", 'a "b",\nc', "007"]
    ROWS[:3].assign(note=notes).to_csv(tmp_path / "in.csv", index=False)
    assert "Long" in batch("in.csv", resultType="Long")
    assert batch("in.csv") is None
    with (tmp_path / "out.csv").open(newline="") as file:
        found = list(csv.DictReader(file))
    assert [row["note"] for row in found] == ["'=1+1", *notes[1:]]


def test_cells_separators_and_decimal_commas_are_kept_also_when_appending(batch, model, tmp_path):
    source = ROWS.assign(code="1.10x", answer="None").to_csv(index=False, sep=";", decimal=",")
    (tmp_path / "in.csv").write_text(source)
    assert batch("in.csv") is None
    written = [line.rsplit(";", 1)[0] for line in (tmp_path / "out.csv").read_text().splitlines()]
    assert written == source.splitlines()

    ROWS.assign(code="", answer="").to_csv(tmp_path / "more.csv", index=False)
    assert batch("more.csv", saveMode="Append") is None
    both = pandas.read_csv(tmp_path / "out.csv", sep=";", decimal=",")
    assert_close(both["prediction"], [*model[1], *model[1]])
    assert both["age"].dtype == float


@pytest.mark.parametrize("library", ["lightgbm", "sklearn"])
def test_labels_that_look_like_numbers_or_have_spaces_stay_labels(batch, tmp_path, library):
    columns = {
        "size": ["10", "20", "30", numpy.nan] * 30,
        "work": [" Private", " State", "NA"] * 40,
    }
    rows, targets = pandas.DataFrame(columns), numpy.arange(120) % 12
    rows.to_csv(tmp_path / "in.csv", index=False)
    if library == "lightgbm":
        rows = rows.astype("category")
        fitted = lightgbm.LGBMRegressor(min_child_samples=1, verbose=-1).fit(rows, targets)
        fitted.booster_.save_model(path := tmp_path / "model.txt")
    else:
        encoder = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
        fitted = make_pipeline(make_column_transformer((encoder, list(rows))), Ridge())
        joblib.dump(fitted.fit(rows, targets), path := tmp_path / "model.joblib")
    assert batch("in.csv", shards=1, model=path) is None
    assert_close(pandas.read_csv(tmp_path / "out.csv")["prediction"], fitted.predict(rows))


def test_a_table_without_rows_gives_one_without_rows(batch, tmp_path):
    (tmp_path / "in.csv").write_text(CLEAN.splitlines()[0])
    assert batch("in.csv") is None
    assert (tmp_path / "out.csv").read_text().strip() == CLEAN.splitlines()[0] + ",prediction"


@pytest.mark.parametrize(
    "name, content, named",
    [
        ("in.csv", "", "no header"),
        ("in.csv", saved(header=False), "header"),
        ("in.csv", saved(columns=ROWS.columns[1:]), "`age`"),
        ("in.csv", ROWS.assign(age="old").to_csv(index=False), "`old`"),
        ("in.csv", ROWS.assign(prediction=1).to_csv(index=False), "`prediction`"),
        ("in.csv", CLEAN + "1,2,3,4,5,6,7,8,9,10,11,12\n", "line 444"),
        ("in.csv", CLEAN + '1,2,3,4,5,6,7,8,9,"10\n' + CLEAN, "quote"),
        ("in.csv", ROWS.assign(age="1,200").to_csv(index=False, sep=";"), "thousands"),
        ("in.parquet", CLEAN, "Parquet"),
    ],
    ids=lambda value: value[:12],
)
def test_a_faulty_table_names_the_cause_and_leaves_no_sink(batch, tmp_path, name, content, named):
    (tmp_path / name).write_text(content)
    assert named in batch(name)
    assert not (tmp_path / "out.csv").exists()
