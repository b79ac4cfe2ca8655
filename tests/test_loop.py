"""Steps that tune, register, deploy and batch-predict, and the lineage that they leave."""

import json
import os
import re
import signal
import subprocess
import zipfile

import pytest
from harness import PROJECT, between, eventually, experiment, is_alive
from pipeline_harness import SLEEP, WITH_COMPONENTS, name_of, resource, sdk_python, shell, workflow
from pipelines.constant import write_model
from serving_harness import ask, environment, variables_of
from survival_harness import kill_all, stump

ROW = {"instances": [[0]]}


def lineage(proa, model="constant"):
    return json.loads(proa("model", "lineage", model, "-o", "json").stdout)["items"]


def test_the_best_trials_model_is_served_and_traced(proa, serving, pipelines, browser):
    done = proa("run", pipelines.file("loop/loop"), "-o", "json")
    assert done.stderr.rstrip().endswith("/ui/models/default/constant")
    run = json.loads(done.stdout)
    outputs = run["status"]["outputs"]
    url = outputs.pop("url")
    assert outputs == {"x": 2, "loss": 0, "parameters": {"x": 2}, "version": "constant:1"}
    assert ask(url, ROW) == {"predictions": [2]}

    (found,) = lineage(proa)
    (trial,) = found["trials"]
    assert (found["version"], found["endpoints"]) == (
        "constant:1",
        [url.removesuffix("/v1/predict")],
    )
    assert (trial["parameters"], trial["metrics"]) == ({"x": "2"}, {"loss": "0"})
    assert [one["name"] for one in found["runs"]] == [name_of(run), trial["name"]]
    (data,) = found["data"]
    assert (data["step"], open(data["uri"]).read()) == ("prepare", "2\n")
    told = proa("model", "lineage", "constant").stdout
    assert re.findall(r"^(\w+):", told, re.M) == [
        "Endpoint",
        "Version",
        "Run",
        "Run",
        "Trial",
        "Data",
    ]

    browser.start(proa("ui", "--no-open").stdout)
    page = browser.visit("/models/default/constant")
    browser.shows(data["uri"], "#lineage")
    browser.look("lineage")
    browser.follow(name_of(run), page.locator("#lineage"))
    browser.visit(f"/runs/default/{name_of(run)}?step=tune")
    browser.follow(trial["name"], page.locator("#step"))
    browser.shows("loss=0", "#log")
    browser.follow("The steps of its run")
    browser.follow(trial["experiment"])
    browser.has_state("Succeeded")
    # A page that stayed open would ask again for the Experiment that is deleted below.
    browser.page.close()

    scored = pipelines.run("loop/score")
    assert "x,y\n1,2.0\n5,2.0" in proa("logs", name_of(scored)).stdout

    proa("delete", "runs", name_of(run))
    assert not proa.get("experiments") + proa.get("trials")
    assert lineage(proa) == [found] and ask(url, ROW) == {"predictions": [2]}


def test_resource_ops_close_the_loop(proa, serving, pipelines):
    (proa.work / "in.csv").write_text("x\n1\n")
    pipelines.run("loop/v1")
    assert proa.lines("out.csv") == ["x,prediction", "1,20.0"]
    (proa.work / "row.json").write_text(json.dumps(ROW))
    assert json.loads(proa("model", "predict", "constant", "row.json").stdout) == {
        "predictions": [20]
    }
    for model, step in ("constant", "train"), ("best", "fit"):
        (found,) = lineage(proa, model)
        assert found["runs"][0]["step"].endswith(step)
        assert [trial["parameters"] for trial in found["trials"]] == [{"x": "2"}]


def test_each_deployment_keeps_the_one_before_it(proa, serving, pipelines):
    for number in 1, 2, 3:
        run = pipelines.run("loop/publish", script=write_model(str(number), "$0"))
        url = run["status"]["outputs"]["Output"]
        assert ask(url, ROW) == {"predictions": [number]}
    pipelines.run("loop/publish", code=1, script=write_model("oops", "$0"))
    assert {name_of(one) for one in proa.get("isvc")} == {"constant-2", "constant-3"}
    proa("model", "rollback", "constant")
    assert ask(url, ROW) == {"predictions": [2]}

    canary = {"apiVersion": "proa.dev/v1", "kind": "ModelTask", "metadata": {"name": "canary"}}
    assert (
        proa(
            "run", proa.write(canary | {"spec": {"model": "constant:3", "deploy": {"traffic": 10}}})
        ).stdout.strip()
        == url
    )
    assert re.findall(r"constant:(\d).* (\d+)%", proa("model", "list").stdout) == [
        ("3", "10"),
        ("2", "90"),
    ]


def test_a_canary_takes_the_place_of_the_last_only_if_asked(proa, serving, pipelines):
    def shares():
        found = dict(re.findall(r"constant:(\d).* (\d+)%", proa("model", "list").stdout))
        assert {name_of(one) for one in proa.get("isvc")} <= {
            f"constant-{n}" for n in {"1", *found}
        }
        return found

    for _ in range(2):
        pipelines.run("loop/canary")
    assert "`replace_canary=True`" in pipelines.run("loop/canary", code=1)["status"]["message"]
    assert shares() == {"1": "90", "2": "10"}
    pipelines.run("loop/canary", replace=True)
    assert shares() == {"1": "90", "4": "10"}
    pipelines.run("loop/canary", traffic=100)
    assert shares() == {"5": "100"} and proa.get("isvc", "constant-1")


def test_a_deployment_has_its_own_variables_and_names_those_it_drops(proa, serving, pipelines):
    pipelines.run("loop/with_variables", variables={"COLOUR": "red"})
    assert variables_of(serving.only_pod("constant-1"))["COLOUR"] == "red"
    proa("logs", "constant:1")
    run = pipelines.run("loop/with_variables", variables={"SIZE": "big"})
    assert "it lacks COLOUR of version 1" in pipelines.steps(run)["deploy"]["message"]


def test_a_sink_that_exists_is_kept_and_the_argument_named(proa, serving, pipelines):
    proa("model", "register", stump(proa.work, 1), "--name", "constant")
    file = pipelines.edited("loop/score", "constant: overwrite", "constant: error")
    text = (proa.work / file).read_text()
    (proa.work / file).write_text(text.replace("chmod 777 .", "touch out.csv"))
    assert 'save_mode="overwrite"' in pipelines.run(file, code=1)["status"]["message"]


def test_a_model_outlives_its_folder(proa, serving):
    folder = proa.root / "gone"
    folder.mkdir()
    proa("model", "register", stump(proa.work, 7), "--name", "stump")
    proa("model", "deploy", "stump", cwd=folder)
    proa("model", "traffic", "stump", "1=100", cwd=folder)
    folder.rmdir()
    (proa.work / "row.json").write_text('{"instances": [[1]]}')

    def predict():
        return json.loads(proa("model", "predict", "stump", "row.json").stdout)

    (replica,) = serving.processes("serve")
    os.kill(replica, signal.SIGKILL)
    eventually(lambda: set(serving.processes("serve")) - {replica})
    assert predict() == {"predictions": [7]}
    # As after a reboot, where the stored status still says that all is ready.
    kill_all(proa)
    assert predict() == {"predictions": [7]}


def test_a_refused_model_or_deployment_changes_nothing(proa, serving, pipelines):
    url = pipelines.run("loop/publish", script=write_model("1", "$0"))["status"]["outputs"][
        "Output"
    ]
    for parameters, cause in [
        ({"script": "true"}, "there is no file at"),
        ({"script": 'echo weights >"$0"'}, "in no format that proa reads"),
        ({"script": write_model("2", "$0"), "cpu": "900"}, "max_cpu"),
        ({"script": write_model("oops", "$0")}, "is not a number"),
    ]:
        assert cause in pipelines.run("loop/publish", code=1, **parameters)["status"]["message"]
    assert ask(url, ROW) == {"predictions": [1]}
    assert len(list(proa.home.glob("artifacts/default/_models/*"))) == 3


def test_a_version_brings_its_packages(proa, serving, pipelines):
    wheel = proa.work / "answer-1-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("answer.py", "VALUE = 42")
        archive.writestr(
            "answer-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: answer\nVersion: 1\n"
        )
        archive.writestr(
            "answer-1.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
        archive.writestr("answer-1.dist-info/RECORD", "")
    run = pipelines.run("loop/with_packages", package=str(wheel))
    assert ask(run["status"]["outputs"]["Output"], ROW) == {"predictions": [42]}


def test_nested_searches_share_one_small_core(proa, pipelines):
    proa.configure('[node]\ncpu = "250m"\n')
    assert pipelines.run("loop/nested")["status"]["outputs"] == {"Output": 3}
    assert len(proa.get("experiments")) == 3


def test_a_katib_manifest_is_a_step(pipelines):
    manifest = experiment("echo loss=$(({x} * {x}))", between(-1, 2, "int"))
    assert pipelines.run("loop/given", manifest=manifest)["status"]["outputs"] == {
        "Output": {"x": 0}
    }
    refused = pipelines.run("loop/given", manifest=manifest | {"spec": {}}, code=1)
    assert "there is no template" in refused["status"]["message"]


def test_a_search_without_a_result_names_its_cause(proa, pipelines):
    message = pipelines.run("loop/search", script="echo broken; exit 3", code=1)["status"][
        "message"
    ]
    assert "it exited with code 3" in message
    assert "broken" in proa("logs", re.search(r"proa logs (\S+?)`", message)[1]).stdout


@pytest.mark.parametrize("restarts", [False, True])
def test_cancelling_a_run_cancels_its_search(proa, pipelines, restarts):
    run = pipelines.start("loop/search", script=SLEEP)
    sleeper = pipelines.sleeper()
    if restarts:
        proa.kill_engine()
    proa("cancel", "run", name_of(run))
    assert not is_alive(sleeper)
    assert proa.lines("log") == ["began", "cleaned", "outer"]
    (search,), (trial,) = proa.get("experiments"), proa.get("trials")
    assert search["status"]["conditions"][-1]["reason"] == "ExperimentCancelled"
    assert trial["status"]["conditions"][-1]["type"] == "Killed"


def test_a_retried_search_keeps_its_trials_and_knows_its_file(proa, pipelines):
    (proa.work / "d.csv").write_text("1")
    run = pipelines.start("loop/imported")
    eventually(lambda: len(proa.lines("log")) == 3)
    proa("cancel", "run", name_of(run))
    (proa.work / "go").touch()
    proa("retry", name_of(run))
    assert len(proa.lines("log")) == 5
    assert "proa logs experiment/" in proa("logs", "run", name_of(run)).stderr
    assert "chosen by the step tune" in proa("model", "lineage", "constant").stdout

    (proa.work / "d.csv").write_text("2")
    pipelines.run("loop/imported")
    files = [lineage(proa, f"constant:{number}")[0]["data"] for number in (1, 2)]
    assert [len(data) for data in files] == [1, 1]
    assert files[0][0]["version"] != files[1][0]["version"]


def test_a_search_says_how_many_trials_came_from_the_cache(proa, pipelines):
    said = [proa("run", pipelines.file("loop/again")).stderr for _ in range(2)]
    assert "from the cache" not in said[0] and "2 trials came from the cache" in said[1]


def test_a_search_can_shun_the_cache(proa, pipelines):
    for name in "d.csv", "go":
        (proa.work / name).touch()
    for _ in range(2):
        pipelines.run("loop/uncached")
    assert proa.lines("log") == proa.lines("log")[:4] * 2


def test_cancelling_reaches_what_a_finished_step_started(proa, pipelines):
    pod = resource(
        "Pod",
        "own",
        spec={
            "restartPolicy": "Never",
            "containers": [shell("main", SLEEP)["container"] | {"name": "main"}],
        },
    )
    start = {"name": "start", "resource": {"action": "create", "manifest": json.dumps(pod)}}
    steps = [[{"name": name, "template": name}] for name in ("start", "wait")]
    run = pipelines.start(
        workflow({"name": "main", "steps": steps}, start, shell("wait", "touch waits; sleep 600"))
    )
    sleeper = pipelines.sleeper()
    eventually((proa.work / "waits").exists)
    proa("cancel", "run", name_of(run))
    assert not is_alive(sleeper)


@pytest.mark.parametrize("verb", ["cancel", "delete"])
def test_stopping_a_run_gives_up_its_deployment(proa, serving, pipelines, verb):
    serving.configure(environment(max_cpu="64"))
    url = pipelines.run("loop/publish", script=write_model("1", "$0"))["status"]["outputs"][
        "Output"
    ]
    # It fits the machine only once the first has gone.
    run = pipelines.start("loop/publish", script=write_model("2", "$0"), cpu="63995m")
    eventually(lambda: len(proa.get("isvc")) == 2)
    proa(verb, "run", name_of(run))
    if verb == "delete":
        eventually(lambda: len(proa.get("isvc")) == 1)
    assert [name_of(one) for one in proa.get("isvc")] == ["constant-1"]
    assert ask(url, ROW) == {"predictions": [1]}


def test_a_killed_engine_repeats_no_part_of_the_loop(proa, serving, pipelines):
    run = pipelines.start("loop/loop")
    for kind, count in ("trials", 1), ("modeltasks", 1), ("modeltasks", 2), ("isvc", 1):
        eventually(lambda: len(proa.get(kind)) >= count)  # noqa: B023
        proa.kill_engine()
    outputs = pipelines.finish(run)["status"]["outputs"]
    assert outputs["version"] == "constant:1" and ask(outputs["url"], ROW) == {"predictions": [2]}
    assert (len(proa.get("experiments")), len(proa.get("trials"))) == (2, 5)
    assert "deployment 2" not in proa("model", "history", "constant").stdout


def test_mistakes_in_a_tuning_step_are_found_before_it_runs(proa, pipelines):
    for old, new, cause in [
        ("x=0..3", "x=0...3", "a range is `MIN..MAX`"),
        ("x=0..3", "x=0.5..3", "is not of type `int`"),
        ("x=0..3", "z=0..3", "no parameter `z`"),
        ("constant: grid", "constant: gird", "did you mean `grid`"),
        ("constant: grid", "constant: 'tpe:gama=0.1'", "did you mean `gamma`"),
        ("constant: 1.0", "constant: 0.0", "allows no trial"),
        ("proastub/deploy", "proastub/deplyo", "did you mean `deploy`"),
        ("constant: constant", "constant: My_Model", "cannot name a model"),
    ]:
        assert cause in proa("check", pipelines.edited("loop/loop", old, new), code=2).stderr

    source = """
from kfp import dsl
from proa.components import tune
@dsl.container_component
def fit(x: int, data: str): return dsl.ContainerSpec("i", ["c"])
for search in {"y": "1..2"}, {"x": "1..2"}, {"x": ["1,2"], "data": ["a"]}:
    try: tune(fit, search, minimize="loss")
    except ValueError as error: print(error)
"""
    said = subprocess.check_output(
        [sdk_python("v2"), "-c", source], env=proa.env | WITH_COMPONENTS, text=True
    )
    assert re.search("no input `y`.*\n.*needs `data`.*\n.*has a comma", said)


@pytest.mark.slow
def test_the_quickstart_is_current_and_its_gate_holds(proa, pipelines):
    proa("example", "quickstart")
    folder = proa.work / "quickstart"
    subprocess.run([sdk_python("v2"), "pipeline.py"], cwd=folder, check=True)
    compiled = (folder / "pipeline.yaml").read_text()
    assert compiled == (PROJECT / "examples/quickstart/pipeline.yaml").read_text()

    held = proa(
        "run",
        "pipeline.yaml",
        "-p",
        "trials=1",
        "-p",
        "least_accuracy=1.1",
        cwd=folder,
        code=1,
        timeout=300,
    )
    assert "nothing is deployed" in held.stderr and not proa.get("modeltasks")
