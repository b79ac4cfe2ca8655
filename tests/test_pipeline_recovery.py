"""Caching, retrying, cancelling, and losing the engine."""

import json
import shutil
import signal
from pathlib import Path

from harness import eventually, is_alive, job, named, pod_of
from pipeline_harness import SLEEP, WAIT_FOR_GO, name_of, shell, workflow
from survival_harness import request

CANCEL = "proa.dev/cancel"


def test_the_cache_hits_until_something_changes_and_names_it(proa, pipelines, generation):
    file, script = f"{generation}/scripted", proa.work / "train.sh"

    def train(file, *flags, **parameters):
        run = pipelines.run(file, *flags, **parameters)
        step = pipelines.steps(run)["train"]
        assert step["cache"] in proa("describe", name_of(run), "--step", "train").stdout
        return step.get("cached", False), step["cache"]

    script.write_text('echo "first $1 $FLAVOUR"')
    assert train(file) == (False, "it has not run before")
    assert train(file)[0]

    script.write_text('echo "other $1 $FLAVOUR"')
    is_hit, reason = train(file)
    assert not is_hit and "train.sh" in reason

    edited = pipelines.edited(file, "plain", "spicy")
    assert train(edited) == (False, "the variables changed")
    is_hit, reason = train(edited, rate="2")
    assert not is_hit and "the parameter" in reason
    assert train(edited, rate="2")[0]
    assert not train(edited, "--no-cache", rate="2")[0]


def test_a_cached_step_gives_its_outputs_and_its_log(proa, pipelines):
    first, second = (pipelines.run("v2/artifacts") for _ in range(2))
    assert second["status"]["steps"]["cached"] == 2
    assert second["status"]["outputs"] == first["status"]["outputs"]
    assert "trained 3" in proa("logs", name_of(second), "train").stdout

    proa("delete", "run", name_of(first))
    assert Path(pipelines.run("v2/artifacts")["status"]["outputs"]["model"]).read_text()
    assert Path(second["status"]["outputs"]["model"]).read_text() == "trained on 3"


def test_a_deleted_or_altered_output_is_a_miss(pipelines):
    model = Path(pipelines.run("v2/artifacts")["status"]["outputs"]["model"])
    for spoil in Path.unlink, lambda path: path.write_text("spoilt"):
        spoil(model)
        run = pipelines.run("v2/artifacts")
        steps, model = pipelines.steps(run), Path(run["status"]["outputs"]["model"])
        assert steps["prepare"]["cached"] and not steps["train"].get("cached")
        assert "the cached output" in steps["train"]["cache"]
        assert model.read_text() == "trained on 3"


def test_a_retry_keeps_what_succeeded(proa, pipelines, generation):
    run = pipelines.run(f"{generation}/three_steps", "--no-cache", second="[ -e go ]", code=1)
    proa("retry", name_of(run), code=1)
    (proa.work / "go").touch()
    again = json.loads(proa("retry", name_of(run), "-o", "json").stdout)

    assert proa.lines("log") == ["first", "second", "second", "second", "third"]
    assert again["metadata"]["uid"] == run["metadata"]["uid"]
    assert again["status"]["steps"]["succeeded"] == 3 and not again["status"].get("message")
    assert proa("logs", name_of(run), "third").stdout.strip() == "first"
    assert "succeeded" in proa("retry", name_of(run), code=2).stderr


def test_a_retry_takes_a_corrected_file_or_parameter(proa, pipelines, generation):
    file = f"{generation}/three_steps"
    broken = pipelines.edited(file, "echo third", "exit 7; echo third")
    run = pipelines.run(broken, "--no-cache", second="false", code=1)
    assert "code 7" in proa("retry", name_of(run), "-p", "second=true", code=1).stderr
    proa("retry", name_of(run), pipelines.file(file))
    assert proa.lines("log") == ["first", "second", "second", "third"]

    # What follows a corrected step is run again too.
    proa("retry", name_of(run), pipelines.edited(file, "echo first", "echo anew"))
    assert proa.lines("log")[4:] == ["anew", "second", "third"]


def test_a_retry_whose_caller_was_forgotten_does_not_take_the_old_environment(proa):
    run = proa.run(workflow(shell("main", "exit 1")), code=1)
    path = f"/apis/proa.dev/v1/namespaces/default/runs/{name_of(run)}"
    annotations = {"proa.dev/caller": "staged-with-a-dead-engine"}
    retry = {"metadata": {"annotations": annotations}, "spec": {"retries": 1}}
    status, answer = request(proa.home, "PATCH", path, retry)
    assert status == 422 and "no longer knows the command" in answer["message"]


def test_a_retry_reruns_a_step_whose_output_is_gone(proa, pipelines):
    broken = pipelines.edited("v2/artifacts", "return rows", "return rows / 0")
    run = pipelines.run(broken, "--no-cache", code=1)
    (data,) = proa.home.glob("**/parts")
    shutil.rmtree(data.parent)
    again = proa("retry", name_of(run), pipelines.file("v2/artifacts"), "-o", "json")
    assert json.loads(again.stdout)["status"]["outputs"]["rows"] == 3


def test_cancelling_stops_the_whole_group_and_starts_no_attempt(proa, pipelines, generation):
    run = pipelines.start(f"{generation}/retried", body=SLEEP)
    sleeper = pipelines.sleeper()
    assert "has not ended" in proa("retry", name_of(run), code=2).stderr
    proa("cancel", name_of(run))
    assert pipelines.finish(run, code=1)["status"]["phase"] == "Cancelled"
    assert not is_alive(sleeper)
    assert proa.lines("log") == ["began"]


def test_an_interrupt_cancels_the_run_and_runs_its_exit_task(proa, pipelines, generation):
    file = pipelines.file(f"{generation}/guarded")
    follower = proa.start("run", file, "-p", f"body={SLEEP}", "-o", "json")
    pipelines.sleeper()
    follower.send_signal(signal.SIGINT)
    out, err = follower.communicate(timeout=60)
    assert follower.returncode == 1, err
    assert json.loads(out)["status"]["phase"] == "Cancelled"
    assert proa.lines("log") == ["began", "cleaned"]


def test_cancelling_a_step_that_waits_for_room_still_cleans_up(proa, pipelines):
    memory = proa.get("nodes")[0]["status"]["allocatable"]["memory"]
    hog = named(job("touch held; sleep 600"), "hog")
    pod_of(hog)["containers"][0]["resources"] = {"requests": {"memory": memory}}
    proa("apply", proa.write(hog))
    eventually((proa.work / "held").exists)

    run = pipelines.start("v2/reported", body="echo ran >>log")
    eventually(lambda: "memory" in pipelines.steps(run).get("work", {}).get("message", ""))
    proa("cancel", name_of(run))
    assert pipelines.finish(run, code=1)["status"]["phase"] == "Cancelled"
    assert proa.lines("log") == ["CANCELLED"]


def test_deleting_a_run_stops_it_and_removes_its_steps(proa, pipelines):
    run = pipelines.start("v2/retried", body=SLEEP)
    sleeper = pipelines.sleeper()
    proa("delete", "run", name_of(run))
    eventually(lambda: not is_alive(sleeper) and proa.get("taskruns") + proa.get("pods") == [])


def test_killing_the_engine_reruns_no_step(proa, pipelines, generation):
    second = f"{WAIT_FOR_GO}; echo ended >>log"
    run = pipelines.start(f"{generation}/three_steps", "--no-cache", second=second)
    eventually(lambda: "second" in proa.lines("log"))
    proa.kill_engine()
    eventually(lambda: pipelines.steps(run).get("second", {}).get("phase") == "Running")
    # This time the step ends while there is no engine.
    proa.kill_engine()
    (proa.work / "go").touch()
    eventually(lambda: "ended" in proa.lines("log"))

    assert pipelines.finish(run)["status"]["steps"]["succeeded"] == 3
    assert proa.lines("log") == ["first", "second", "ended", "third"]
    assert proa("logs", name_of(run), "third").stdout.strip() == "first"


def test_killing_the_engine_throughout_a_loop_runs_each_item_once(proa, pipelines):
    items = [str(n) for n in range(120)]
    file = pipelines.edited("v2/wide", 'printf "%s!"', 'echo "$0" >>log; printf "%s!"')
    run = pipelines.start(file, "--no-cache", items=items)
    for count in range(10, 120, 25):
        eventually(lambda count=count: len(proa.lines("log")) >= count)
        proa.kill_engine()
        proa.get("runs")

    assert pipelines.finish(run)["status"]["outputs"]["Output"] == [f"{item}!" for item in items]
    assert sorted(proa.lines("log")) == sorted(items)
    assert [one["status"]["phase"] for one in pipelines.task_runs(run)] == ["Succeeded"] * 120


def test_a_cancellation_survives_the_engine(proa, pipelines):
    waiting = pipelines.edited(
        "v2/guarded", "echo cleaned", f"touch cleaning; {WAIT_FOR_GO}; echo c"
    )
    run = pipelines.start(waiting, body=SLEEP)
    pipelines.sleeper()
    proa.start("cancel", name_of(run))
    eventually((proa.work / "cleaning").exists)
    proa.kill_engine()
    (proa.work / "go").touch()
    assert pipelines.finish(run, code=1)["status"]["phase"] == "Cancelled"
    assert proa.lines("log") == ["began", "c"]


def test_every_begun_iteration_cleans_up_after_a_cancel_and_a_crash(proa, pipelines):
    proa.configure('[node]\ndefault_cpu = "10m"\n')
    run = pipelines.start("v2/guarded_loop")
    eventually(lambda: len(proa.lines("began")) == 24)
    follower = proa.start("cancel", name_of(run))
    eventually(lambda: proa.get("run", name_of(run))["metadata"]["annotations"].get(CANCEL))
    proa.kill_engine()
    follower.communicate(timeout=60)
    assert pipelines.finish(run, code=1)["status"]["phase"] == "Cancelled"
    assert sorted(proa.lines("cleaned")) == sorted(proa.lines("began"))


def test_a_retry_runs_a_kept_step_again_when_told_to(proa, pipelines):
    run = pipelines.run("v2/three_steps", "--no-cache", second="true")
    assert "kept" in proa("retry", name_of(run), "--rerun", "second").stderr
    assert proa.lines("log") == ["first", "second", "third", "second", "third"]
    assert "no step `absent`" in proa("retry", name_of(run), "--rerun", "absent", code=2).stderr


def test_a_retry_fills_a_deleted_claim_anew_once_a_step_needs_it(proa, pipelines):
    run = pipelines.run("v2/volume_then", script="true")
    assert "retry once more" in proa("retry", name_of(run), "-p", "script=:", code=1).stderr
    proa("retry", name_of(run))
    assert proa.lines("log") == ["filled"] * 2


def test_a_deeply_nested_output_passes_or_is_refused_by_name(pipelines):
    assert str(pipelines.run("v2/nested", depth=60)["status"]["outputs"]["Output"]).count("[") == 61
    assert (
        "`Output` is nested" in pipelines.run("v2/nested", depth=120, code=1)["status"]["message"]
    )


def test_no_step_reads_an_artifact_that_another_has_changed(pipelines):
    pipelines.run("v2/handled_twice", script="touch index")
    spoiled = pipelines.run("v2/handled_twice", script="echo more >>parts/rows.txt", code=1)
    assert "was changed by `handle" in spoiled["status"]["message"]
