"""`proa clean`, `backup` and `restore`."""

import fcntl
import json
import os
import re
import sys
import tarfile
import termios

import pytest
from harness import Proa, choices, curve_of, eventually, experiment, job, named
from pipeline_harness import WAIT_FOR_GO, name_of, shell, with_kfp, workflow
from pipelines.constant import write_model
from serving_harness import Serving, ask
from survival_harness import stump

ROW = {"instances": [[0]]}


def plan(proa, *flags):
    """The names under each heading."""
    said = proa("clean", "--older-than", *flags).stdout
    sections = re.findall(r"^(Kept|To remove):\n((?:  .*\n)+)", said, re.M)
    return {title: dict(re.findall(r"^  (\S+) *(.*)$", rows, re.M)) for title, rows in sections}


def names(proa, kind):
    return {name_of(one) for one in proa.get(kind)}


def test_clean_shows_first_and_spares_what_is_in_use(proa, serving, pipelines):
    retired, served = (
        name_of(pipelines.run("loop/publish", script=write_model(x, "$0"))) for x in "12"
    )
    proa("model", "undeploy", "constant:1")
    made, other, reused = (name_of(pipelines.run("loop/shared", x=x)) for x in (1, 2, 3))
    proa.run(experiment("echo loss=1"))
    proa("run", proa.write(named(job("sleep 600"), "busy")), "--detach")

    assert plan(proa, "1d") == {}
    shown = plan(proa, "0s")
    assert set(shown["To remove"]) == {f"run/{retired}", f"run/{other}", "experiment/e"}
    assert "constant:2 came from it" in shown["Kept"][f"run/{served}"]
    assert all("the cache" in shown["Kept"][f"run/{name}"] for name in (made, reused))
    assert len(names(proa, "runs")) == 5

    proa("clean", "--older-than", "0s", "--yes")
    assert names(proa, "runs") == {served, made, reused} and not proa.get("experiments")
    proa("delete", "job", "busy")
    assert pipelines.run("loop/shared", x=3)["status"]["steps"]["cached"] == 2

    proa("clean", "--older-than", "0s", "--cache", "--versions", "--yes")
    assert names(proa, "runs") == {served}
    assert "constant:1" not in proa("model", "list").stdout
    eventually(lambda: len(list(proa.home.glob("artifacts/default/*"))) == 2)
    (proa.work / "row.json").write_text(json.dumps(ROW))
    assert json.loads(proa("model", "predict", "constant", "row.json").stdout) == {
        "predictions": [2]
    }


def test_clean_spares_what_a_service_or_a_live_run_reads(proa, serving, pipelines):
    first = pipelines.run("loop/shared", x=1)
    model = {
        "modelFormat": {"name": "lightgbm"},
        "storageUri": first["status"]["outputs"]["Output"],
    }
    service = {"apiVersion": "serving.kserve.io/v1beta1", "kind": "InferenceService"}
    serving.run(named(service, "direct") | {"spec": {"predictor": {"model": model}}})
    assert plan(proa, "0s", "--cache") == {
        "Kept": {f"run/{name_of(first)}": "inferenceservice/direct serves its files"}
    }

    proa("delete", "isvc", "direct")
    waits = pipelines.edited("loop/shared", "read aim", "touch waits; sleep 600; read aim")
    second = pipelines.start(waits, x=1)
    eventually((proa.work / "waits").exists)
    assert plan(proa, "0s", "--cache") == {
        "Kept": {f"run/{name_of(first)}": f"run/{name_of(second)} uses its results"}
    }
    proa("cancel", name_of(second))


def clean_after(proa, meanwhile, *flags):
    """Holds `clean --yes` at a full pipe, between its plan and its deletions. Gives its stderr."""
    reader, writer = os.pipe()
    filled = os.write(writer, b"\n" * (fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096) - 16))
    clean = proa.start("clean", "--older-than", "0s", "--yes", *flags, stdout=writer)
    os.close(writer)

    def waiting():
        return int.from_bytes(fcntl.ioctl(reader, termios.FIONREAD, bytes(4)), sys.byteorder)

    with open(reader) as printed:
        eventually(lambda: waiting() > filled)
        meanwhile()
        printed.read()
    said = clean.communicate(timeout=60)[1]
    assert clean.returncode == 0, said
    return said


def test_clean_spares_a_run_that_was_retried_after_its_plan(proa):
    proa.run(named(workflow(shell("step", "test -e go")), "retried"), code=1)
    proa.run(named(job("true"), "old"))
    (proa.work / "go").touch()
    clean_after(proa, lambda: proa("retry", "retried"))
    assert names(proa, "runs") == {"retried"} and not proa.get("jobs")


def test_clean_keeps_the_last_sound_version_and_goes_on_after_a_refusal(proa, serving):
    for answer in 1, 2, 3, 4:
        proa("model", "register", stump(proa.work, answer), "--name", "stump")
    (newest,) = proa.home.glob("artifacts/**/stump-4.txt")
    newest.write_text("damaged")
    proa("model", "deploy", "stump:4", code=1)
    said = clean_after(proa, lambda: proa("model", "deploy", "stump:2"), "--versions")
    assert "stump:2 was kept" in said
    assert set(re.findall(r"stump:(\d)", proa("model", "list").stdout)) == {"2", "3", "4"}


@pytest.fixture
def elsewhere(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    other = Proa(tmp_path / "elsewhere")
    serving = Serving(other)
    with_kfp(other)
    yield other
    serving.close()
    other.close()


def test_a_backup_of_a_busy_engine_restores_elsewhere(proa, serving, pipelines, elsewhere):
    loop = pipelines.run("loop/loop")
    pipelines.run("loop/score")
    proa(
        "run",
        proa.write(
            experiment(
                f"echo began >>log; {WAIT_FOR_GO}; echo loss={{x}}",
                choices(1, 2),
                parallelTrialCount=1,
            )
        ),
        "--detach",
    )
    eventually(lambda: proa.lines("log"))
    file = proa.work / "all.tar"
    proa("backup", file)
    assert file.stat().st_mode & 0o077 == 0
    trace = proa("model", "lineage", "constant", "-o", "json").stdout
    proa("delete", "experiments", "e")
    serving.take_down()
    proa.home.rename(proa.root / "lost")
    (proa.work / "go").touch()

    elsewhere("restore", file)
    ended = json.loads(elsewhere("watch", "experiment", "e", "-o", "json").stdout)
    assert ended["status"]["trialsSucceeded"] == 2
    best = elsewhere.get("trial", ended["status"]["currentOptimalTrial"]["bestTrialName"])
    assert curve_of(elsewhere, best) == ["1"]
    assert elsewhere("model", "lineage", "constant", "-o", "json").stdout == trace.replace(
        str(proa.home), str(elsewhere.home)
    )
    elsewhere("watch", "modelendpoint", "constant")
    assert ask(loop["status"]["outputs"]["url"], ROW) == {"predictions": [2]}
    elsewhere("fetch", name_of(loop), "--step", "prepare", "--to", "fetched")
    assert elsewhere.lines("fetched/data") == ["2"]
    (claim,) = elsewhere.get("pvc")
    assert (
        "5,2.0"
        in open(claim["metadata"]["annotations"]["volumes.proa.dev/folder"] + "/out.csv").read()
    )
    assert not proa.home.exists()


def test_a_restore_keeps_the_cache_but_not_what_was_changed(proa, pipelines):
    first, second = (pipelines.run("loop/shared", x=x) for x in (1, 2))
    with open(second["status"]["outputs"]["Output"], "a") as model:
        model.write("edited")
    proa("backup", "all.tar")
    proa("stop")
    proa.home.rename(proa.root / "lost")
    proa("restore", "all.tar")
    for run, kept in (first, 2), (second, 1):
        proa("retry", name_of(run), pipelines.file("loop/shared"))
        assert proa("describe", name_of(run)).stdout.count("kept from before") == kept
    assert pipelines.run("loop/shared", x=3)["status"]["steps"]["cached"] == 1


def test_nothing_is_overwritten_and_a_torn_backup_is_refused(proa, elsewhere):
    assert "holds nothing" in proa("backup", "all.tar", code=2).stderr
    proa.run(experiment("echo loss=1"))
    assert "cannot lie in" in proa("backup", proa.home / "all.tar", code=2).stderr
    proa("backup", "all.tar")
    assert "exists" in proa("backup", "all.tar", code=2).stderr
    assert "is in use" in proa("restore", "all.tar", code=2).stderr

    mine = elsewhere.home / "artifacts/mine.txt"
    mine.parent.mkdir(parents=True)
    mine.touch()
    assert "would replace" in elsewhere("restore", proa.work / "all.tar", code=2).stderr
    mine.unlink()

    whole = (proa.work / "all.tar").read_bytes()
    with tarfile.open(proa.work / "all.tar") as archive:
        last = archive.getmembers()[-1]
    newer = whole.replace(b'{"format":1,"home"', b'{"format":9,"home"')
    for content, cause in (
        (whole[: last.offset], "cut short"),
        (whole[:5000], "whole file"),
        (b"text", "whole file"),
        (newer, "a newer proa"),
    ):
        (elsewhere.work / "bad.tar").write_bytes(content)
        assert cause in elsewhere("restore", "bad.tar", code=2).stderr
        assert not (elsewhere.home / "objects.db").exists()
