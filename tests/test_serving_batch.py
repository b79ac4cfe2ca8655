"""Batch prediction, as an Indexed Job of shards and a driver."""

import json
import os
import shutil
import signal

import joblib
import pandas
import pytest
from harness import eventually, is_alive
from serving_harness import SOURCES, ask, environment, numbers, stored
from sklearn.linear_model import LogisticRegression


@pytest.mark.slow
def test_three_shards_survive_a_kill_and_equal_the_online_predictions(proa, serving, trained):
    shutil.copy(SOURCES / "held.py", proa.work)
    proa.env["PYTHONPATH"] = str(proa.work)
    serving.model("register", trained["held"], "--name", "held")
    online = numbers(ask(serving.deploy("held"), {"instances": trained.rows})["predictions"])
    assert online == trained.expected("held", len(trained.rows))
    serving.model("undeploy", "held")

    (proa.work / "hold").touch()
    source, sink = trained.table(proa.work / "rows.csv"), proa.work / "out.csv"
    job = proa.start("model", "batch", "held", "--from", source.name, "--to", sink.name)
    shard, *_ = eventually(lambda: len(found := serving.processes("batch-shard")) == 3 and found)
    (shards,) = proa.get("jobs")
    assert (shards["spec"]["completionMode"], shards["spec"]["completions"]) == ("Indexed", 3)
    container = shards["spec"]["template"]["spec"]["containers"][0]
    assert container["resources"]["requests"] == {"cpu": "20m", "memory": "256Mi"}

    os.kill(shard, signal.SIGKILL)
    eventually(lambda: not is_alive(shard))
    assert not sink.exists()
    (proa.work / "hold").unlink()
    _, errors = job.communicate(timeout=180)

    assert job.returncode == 0, errors
    assert pandas.read_csv(sink)["prediction"].tolist() == pytest.approx(online, rel=1e-5)
    assert not list(proa.work.glob(".*"))


def test_save_modes_decide_what_becomes_of_an_existing_sink(proa, serving, trained):
    source, sink = trained.table(proa.work / "rows.csv"), proa.work / "out.parquet"
    for name in "small", "large":
        serving.model("register", trained[name], "--name", "progress")

    def batch(version, *flags, code=0):
        files = "--from", source, "--to", sink, "--result-column", "score"
        result = serving.model("batch", f"progress:{version}", *files, *flags, code=code)
        return result if code != 0 else pandas.read_parquet(sink)["score"].tolist()

    small, large = (trained.predictions[name] for name in ("small", "large"))
    assert batch(1) == pytest.approx(small, rel=1e-5)
    refused = batch(2, code=None)
    assert refused.returncode in (1, 2) and sink.name in refused.stderr
    for mode, expected in ("ignore", small), ("append", small + large), ("overwrite", large):
        assert batch(2, "--save-mode", mode) == pytest.approx(expected, rel=1e-5), mode


def test_a_variable_gives_probabilities(proa, serving):
    model = LogisticRegression().fit([[0], [1]], ["no", "yes"])
    joblib.dump(model, proa.work / "model.joblib")
    (proa.work / "rows.csv").write_text("x\n1\n")
    serving.model("register", "model.joblib", "--name", "answer")
    files = "--from", "rows.csv", "--to", "out.csv", "--shards", "1"
    serving.model("batch", "answer", *files, "-e", "PREDICT_PROBA=true")
    (found,) = pandas.read_csv(proa.work / "out.csv")["prediction"]
    assert json.loads(found) == pytest.approx(model.predict_proba([[1]])[0])


def test_a_manifest_is_followed_to_its_end(proa, serving, trained):
    table = pandas.read_csv(trained.table(proa.work / "rows.csv"))
    table.assign(note="unused").to_parquet(proa.work / "rows.parquet", row_group_size=100)

    def job(name, features):
        source = {"uri": "rows.parquet", "features": features}
        spec = stored(trained["small"], source=source, sink={"uri": f"{name}.csv"}, shards=3)
        kind = {"apiVersion": "proa.dev/v1", "kind": "PredictionJob"}
        return proa.write(kind | {"metadata": {"name": name}, "spec": spec})

    proa("run", job("good", list(table)))
    found = pandas.read_csv(proa.work / "good.csv")["prediction"].tolist()
    assert found == trained.expected("small", len(table))

    assert "absent" in proa("run", job("bad", [*list(table)[1:], "absent"]), code=1).stderr
    assert not (proa.work / "bad.csv").exists()


def test_an_environment_without_jobs_refuses_them(proa, serving, trained):
    serving.configure(environment(), environment("online", is_default=False))
    serving.model("register", trained["small"], "--name", "progress")
    files = "--from", trained.table(proa.work / "rows.csv"), "--to", "out.csv"

    refused = serving.model("batch", "progress", *files, "--env", "online", code=2)
    assert "is_prediction_job_enabled" in refused.stderr
    assert not proa.get("predictionjobs")
