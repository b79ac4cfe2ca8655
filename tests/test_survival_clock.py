"""Work goes on when the time of day jumps, as when a machine first reaches its time server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from harness import curve_of, eventually, experiment, job, named, observed, require
from pipeline_harness import WAIT_FOR_GO, dag, name_of, shell, workflow
from serving_harness import ONE_ROW, call
from survival_harness import assert_works, kill_all, processes, release, stump_service

DAY = 24 * 3600
both_ways = pytest.mark.parametrize("days", [400, -400], ids=["forward", "back"])


@pytest.fixture
def faketime():
    """The variables that load libfaketime, with a semaphore that lasts as long as the test.

    A process that inherits none makes its own, under its PID, and leaves it behind if killed.
    A later process with that PID may then fail to start.
    """
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None)
    require(library, "libfaketime is not installed")
    env = {"LD_PRELOAD": str(library)}
    hold = "import os, sys; print(os.environ['FAKETIME_SHARED'], flush=True); sys.stdin.read()"
    pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
    with subprocess.Popen([sys.executable, "-c", hold], env=os.environ | env, **pipes) as holder:
        yield env | {"FAKETIME_SHARED": holder.stdout.readline().strip()}


@pytest.fixture
def set_clock(proa, faketime):
    """Moves the time of day of the test's processes, and leaves their monotonic clock alone."""
    file, draft = proa.root / "clock", proa.root / "clock.new"

    def move(days):
        draft.write_text(f"{days * DAY:+}\n")
        draft.replace(file)

    move(0)
    proa.env |= faketime | {"FAKETIME_TIMESTAMP_FILE": str(file)}
    proa.env |= {"FAKETIME_NO_CACHE": "1", "FAKETIME_DONT_FAKE_MONOTONIC": "1", "NO_FAKE_STAT": "1"}
    yield move
    try:
        for kind in "schedules", "inferenceservices":
            proa("delete", kind, "--all")
    finally:
        kill_all(proa)
        # Tidying up needs no jump.
        move(0)
        del proa.env["LD_PRELOAD"]


@both_ways
def test_a_trial_is_followed_and_its_last_value_counts(proa, set_clock, days):
    wait = "until [ -e {} ]; do sleep .02; done"
    script = f"echo loss=5; {wait.format(1)}; echo loss=4; {wait.format(2)}; echo loss=3; "
    proa("run", "--detach", proa.write(experiment(f"{script}{WAIT_FOR_GO}; date +%s >time")))
    (trial,) = eventually(lambda: proa.get("trials"))
    eventually(lambda: curve_of(proa, trial))
    set_clock(days)
    for count in 1, 2:
        (proa.work / str(count)).touch()
        eventually(lambda count=count: len(curve_of(proa, trial)) > count)
    release(proa)

    final = json.loads(proa("watch", "e", "-o", "json").stdout)
    assert observed(final)["latest"] == "3" and curve_of(proa, trial) == ["5", "4", "3"]
    assert round((int(proa.lines("time")[0]) - (proa.work / "time").stat().st_mtime) / DAY) == days
    assert_works(proa)


@both_ways
def test_a_job_that_awaits_its_retry_gets_it(proa, set_clock, days):
    script = "echo ran >>log; [ -e go ]"
    proa("apply", proa.write(named(job(script, backoffLimit=9), "j")))
    eventually(lambda: proa.get("job", "j").get("status", {}).get("failed", 0) >= 2)
    set_clock(days)
    release(proa)
    proa("watch", "job", "j", timeout=60)
    assert len(proa.lines("log")) == proa.get("job", "j")["status"]["failed"] + 1


@both_ways
def test_a_step_that_awaits_its_retry_gets_it_from_the_next_engine(proa, set_clock, days):
    retries = {"limit": 9, "backoff": {"duration": "3s"}}
    step = shell("step", "echo ran >>log; [ -e go ]", retryStrategy=retries)
    proa("run", "--detach", proa.write(named(workflow(dag("main", step=[]), step), "flow")))
    eventually(lambda: "attempt 1 failed" in json.dumps(proa.get("taskruns")))
    proa("stop")
    set_clock(days)
    release(proa)
    proa("watch", "run", "flow", timeout=60)
    assert len(proa.lines("log")) >= 2


@both_ways
def test_a_model_answers_heals_and_changes(proa, set_clock, days):
    url = proa("run", proa.write(stump_service(proa, 1))).stdout.strip() + "/v1/models/s:predict"
    set_clock(days)
    assert call(url, ONE_ROW) == (200, '{"predictions":[1.0]}')

    (old,) = processes(proa, "replica")
    old.kill(proa)
    eventually(lambda: processes(proa, "replica") not in ([], [old]))
    assert call(url, ONE_ROW) == (200, '{"predictions":[1.0]}')
    proa("apply", proa.write(stump_service(proa, 2)))
    eventually(lambda: call(url, ONE_ROW) == (200, '{"predictions":[2.0]}'))
    eventually(lambda: len(processes(proa, "replica")) == 1)


def test_a_schedule_fires_once_for_a_jump_and_not_again_for_the_way_back(proa, set_clock):
    text = json.dumps(workflow(shell("step", "echo ran >>log")))
    spec = {"intervalSeconds": DAY, "noCatchup": True, "run": {"pipeline": text}}
    schedule = {"apiVersion": "proa.dev/v1", "kind": "Schedule", "spec": spec}
    proa("apply", proa.write(named(schedule, "daily")))
    eventually(lambda: proa.get("schedule", "daily").get("status", {}).get("nextTimes"))

    def fired_by(days, count):
        # A new engine looks at the clock at once.
        proa("stop")
        set_clock(days)
        assert_works(proa)
        runs = eventually(lambda: len(runs := proa.get("runs")) >= count and runs)
        for run in runs:
            proa("watch", "run", name_of(run))
        return len(runs)

    assert [fired_by(400, 1), fired_by(10, 1), fired_by(400, 1), fired_by(401, 2)] == [1, 1, 1, 2]
