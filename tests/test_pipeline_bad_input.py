"""Faulty pipelines are refused by name before anything starts, and names stay in their folders."""

import json

import pytest
from pipeline_harness import dag, name_of, shell, workflow

MARK = shell("mark", "touch started")


def refusal(proa, file, *flags):
    """What `proa run` says, once it is known that nothing started."""
    told = proa("run", file, *flags, code=2).stderr
    assert "panicked" not in told and "help:" in told
    assert not (proa.work / "started").exists()
    assert not (proa.home / "objects.db").exists() or proa.get("runs") == []
    return told


def using(value):
    task = {
        "name": "a",
        "template": "a",
        "arguments": {"parameters": [{"name": "x", "value": value}]},
    }
    main = dag("main", mark=[])
    main["dag"]["tasks"].append(task)
    return [main, shell("a", "true", inputs={"parameters": [{"name": "x"}]})]


@pytest.mark.parametrize(
    "templates, words",
    [
        (
            [dag("main", mark=[], a=["b"], b=["a"]), shell("a", ":"), shell("b", ":")],
            ["cycle", "a", "b"],
        ),
        ([dag("main", mark=["ghost"])], ["ghost"]),
        ([dag("main", mark=[], ghost=[])], ["ghost"]),
        (using("{{tasks.ghost.outputs.parameters.x}}"), ["ghost"]),
        (using("{{workflow.parameters.ghost}}"), ["ghost"]),
        (
            [
                dag("main", mark=[], a=[]),
                shell("a", ":", inputs={"parameters": [{"name": "ghost"}]}),
            ],
            ["ghost"],
        ),
        ([dag("main", mark=[], a=[]), {"name": "a", "suspend": {}}], ["suspend"]),
        (
            [dag("main", mark=[], a=[]), {"name": "a", "containerSet": {"containers": []}}],
            ["containerSet"],
        ),
    ],
    ids="cycle dependency template producer global argument suspend containerSet".split(),
)
def test_a_faulty_workflow_is_refused(proa, templates, words):
    file = proa.write(workflow(*templates, MARK))
    told = refusal(proa, file)
    assert all(word in told for word in words) and f"{file}:" in told, told
    assert told in proa("check", file, code=2).stderr


def close_a_cycle(tasks):
    tasks["first"]["dependentTasks"] = ["second"]


def lose_the_producer(tasks):
    tasks["second"]["inputs"]["parameters"]["value"]["taskOutputParameter"]["producerTask"] = (
        "ghost"
    )


def lose_the_output(tasks):
    source = tasks["second"]["inputs"]["parameters"]["value"]["taskOutputParameter"]
    source["outputParameterKey"] = "ghost"


def lose_the_component(tasks):
    tasks["second"]["componentRef"]["name"] = "ghost"


def lose_the_input(tasks):
    del tasks["second"]["inputs"]


@pytest.mark.parametrize(
    "spoil, words",
    [
        (close_a_cycle, ["cycle", "first", "second"]),
        (lose_the_producer, ["ghost"]),
        (lose_the_output, ["ghost"]),
        (lose_the_component, ["ghost"]),
        (lose_the_input, ["second", "`value`"]),
    ],
)
def test_a_faulty_v2_pipeline_is_refused(proa, pipelines, spoil, words):
    (document,) = pipelines.documents("v2/echo")
    spoil(document["root"]["dag"]["tasks"])
    told = refusal(proa, proa.write(document), "-p", "text=x")
    assert all(word in told for word in words), told


@pytest.mark.parametrize(
    "pipeline, parameter, words",
    [
        ("v1/echo", None, ["text"]),
        ("v2/echo", None, ["text"]),
        ("v1/echo", "txet=a", ["`txet`", "`text`"]),
        ("v2/typed", "n=1.5", ["-p n", "1.5"]),
        ("v2/typed", "rate=fast", ["-p rate", "fast"]),
        ("v2/typed", "flag=perhaps", ["-p flag", "perhaps"]),
        ("v2/typed", "grid=[1]", ["-p grid"]),
        ("v2/wide", "items=a,b", ["-p items"]),
    ],
)
def test_a_missing_or_mistyped_parameter_is_refused(proa, pipelines, pipeline, parameter, words):
    told = refusal(proa, pipelines.file(pipeline), *(["-p", parameter] if parameter else []))
    assert all(word in told for word in words), told


def test_a_run_object_is_checked_as_a_file_is(proa, pipelines):
    spec = {"pipeline": pipelines.file("v2/typed").read_text(), "parameters": {"n": "many"}}
    run = {"apiVersion": "proa.dev/v1", "kind": "Run", "metadata": {"name": "r"}, "spec": spec}
    assert "many" in proa("apply", proa.write(run), code=2).stderr
    assert proa.get("runs") == []


@pytest.mark.parametrize("name", ["../../../../../../escaped", "{root}/escaped", ".."])
def test_a_declared_artifact_name_cannot_leave_its_folder(proa, pipelines, name):
    name = name.format(root=proa.root)
    outputs = {"artifacts": [{"name": name, "path": "/tmp/out"}]}
    assert name in refusal(proa, proa.write(workflow(shell("a", ":>/tmp/out", outputs=outputs))))

    (document,) = pipelines.documents("v2/renamed")
    renamed = json.loads(json.dumps(document).replace('"model"', json.dumps(name)))
    assert name in refusal(proa, proa.write(renamed), "-p", "name=x")


def test_a_returned_artifact_name_cannot_leave_its_folder(proa, pipelines):
    run = pipelines.run("v2/renamed", name="../../../escaped")
    proa("fetch", name_of(run), "--to", "a/b/c")
    assert (proa.work / "a/b/c/outputs/Output").read_text() == "weights"
    assert not list(proa.root.rglob("escaped"))


def test_a_file_saved_on_windows_runs(proa, pipelines, generation):
    text = pipelines.file(f"{generation}/deleted_volume").read_text()
    (proa.work / "saved.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    pipelines.run("saved.yaml")
    assert len(proa.lines("log")) == 1


def test_recursion_without_end_fails_at_a_limit(pipelines):
    again = dag("again", again=[])
    assert "never ends" in refusal(pipelines.proa, pipelines.file(workflow(again)))
    again["dag"]["tasks"][0]["when"] = "{{workflow.name}} != other"
    run = pipelines.run(workflow(again), code=1)
    assert "1000" in run["status"]["message"].replace(",", "")


@pytest.mark.parametrize("script", ["true", "mkfifo /tmp/out", "printf '\\377' >/tmp/out"])
def test_an_unreadable_output_fails_its_step_by_name(pipelines, script):
    outputs = {"parameters": [{"name": "answer", "valueFrom": {"path": "/tmp/out"}}]}
    message = pipelines.run(workflow(shell("a", script, outputs=outputs)), code=1)["status"][
        "message"
    ]
    assert "answer" in message


def test_a_loop_over_what_is_not_a_list_fails_by_name(pipelines):
    main = dag("main", mark=[])
    main["dag"]["tasks"][0]["withParam"] = "{{workflow.parameters.items}}"
    file = workflow(main, MARK, arguments={"parameters": [{"name": "items"}]})
    message = pipelines.run(file, items="a, b", code=1)["status"]["message"]
    assert "mark" in message and "list" in message
