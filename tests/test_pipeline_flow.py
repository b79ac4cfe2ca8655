"""What pipelines compute, and in what order."""

import json

import pytest
from harness import eventually, is_alive
from pipeline_harness import dag, name_of, resource, shell, workflow

LOOKALIKES = [
    "{{$.inputs.parameters['value']}} {{$}} {{workflow.name}} {{inputs.parameters.text}}",
    '{"Concat": ["a", "b"]}',
    "$(HOME) $(HOSTNAME) $$ `id` 'a' \"b\" \\n é",
    "/tmp/out",
    "python",
    "katib-db-manager.kubeflow:6789",
    " 007\n1e3 ",
    "",
]


def test_types_survive_the_way_to_a_step(pipelines):
    shown = pipelines.run("v2/typed")["status"]["outputs"]["Output"]
    assert shown == repr([20, 2.0, False, {"depth": [5, 50]}, "n >= 20"])

    given = pipelines.run("v2/typed", n=-3, rate=1, flag="True", grid={"a": [0.5, None, "1"]})
    shown = given["status"]["outputs"]["Output"]
    assert shown == repr([-3, 1.0, True, {"a": [0.5, None, "1"]}, "n >= -3"])


def test_a_v1_parameter_is_its_text_whatever_yaml_makes_of_it(proa, pipelines):
    texts = ["2e-05", "1.50", "010", "yes", "True", "2030-01-31"]
    names = [f"p{n}" for n in range(len(texts))]
    script = "echo " + " ".join(f"{{{{workflow.parameters.{name}}}}}" for name in names) + " >log"
    values = [{"name": name, "value": f"BARE_{name}"} for name in names]
    file = pipelines.file(workflow(shell("say", script), arguments={"parameters": values}))
    for name, text in zip(names, texts, strict=True):
        file = pipelines.edited(file, f"BARE_{name}", text)
    pipelines.run(file)
    assert proa.lines("log") == [" ".join(texts)]


def test_a_value_arrives_byte_for_byte(proa, pipelines, generation):
    for text in LOOKALIKES:
        pipelines.run(f"{generation}/echo", text=text)
        assert (proa.work / "seen").read_text() == text


def test_a_condition_compares_values_and_never_parses_them(proa, pipelines, generation):
    pairs = [(text, text) for text in ("{{true}}", "a-b", 'say "hi"')]
    pairs += [('x" == "x" || "', "y"), ("1.0", "1")]
    for left, right in pairs:
        run = pipelines.run(f"{generation}/compare", "--no-cache", left=left, right=right)
        assert run["status"]["steps"]["succeeded"] == 2
    assert proa.lines("log") == ["same"] * 3 + ["other"] * 2


def test_a_long_value_goes_by_file_or_names_the_limit(proa, pipelines, generation):
    (proa.work / "long.txt").write_text("x" * 200_000)
    flag = "--parameter-file=text=long.txt"
    if generation == "v2":
        assert pipelines.run("v2/measure", flag)["status"]["outputs"] == {"Output": 200_000}
    message = pipelines.run(f"{generation}/echo", flag, code=1)["status"]["message"]
    assert {"v1": "`text`", "v2": "`value`"}[generation] in message and "128 KiB" in message


def test_a_chain_of_a_hundred_steps(pipelines):
    assert pipelines.run("v2/long_chain")["status"]["outputs"] == {"Output": "100"}


def test_iterations_have_paths_of_their_own(proa, pipelines, generation):
    pipelines.run(f"{generation}/loop_files")
    assert sorted(proa.lines("log")) == ["1=1", "2=2", "3=3"]


def test_attempts_have_paths_of_their_own(proa, pipelines, generation):
    body = 'cat "$1" "$1.extra" >>log || :; echo old >"$1.extra"; [ -e tried ] || ! touch tried'
    run = pipelines.run(f"{generation}/retried", body=body)
    assert pipelines.steps(run)["work"]["attempts"] == 2
    assert proa.lines("log") == []


def test_each_item_retries_alone(proa, pipelines, generation):
    run = pipelines.run(f"{generation}/flaky_loop")
    assert sorted(proa.lines("log")) == list("aabbcc")
    assert [one["status"]["attempts"] for one in pipelines.task_runs(run)] == [2, 2, 2]


def test_retries_run_out(proa, pipelines, generation):
    run = pipelines.run(f"{generation}/retried", body="echo try >>log; exit 3", code=1)
    assert len(proa.lines("log")) == 6
    assert "code 3" in run["status"]["message"] and "work" in run["status"]["message"]


def test_a_loop_keeps_to_its_limit(proa, pipelines, generation):
    run = pipelines.start(f"{generation}/limited")
    eventually(lambda: len(proa.lines("log")) >= 2)
    assert len(pipelines.task_runs(run)) == 2
    (proa.work / "go").touch()
    pipelines.finish(run)
    log = proa.lines("log")
    assert len(log) == 12
    assert max(log[:end].count("+") - log[:end].count("-") for end in range(12)) == 2


def test_a_large_loop_keeps_its_order_and_its_objects_small(proa, pipelines):
    items = [f"{n:0100}" for n in range(500)]
    run = pipelines.run("v2/wide", items=items)
    assert run["status"]["outputs"]["Output"] == [f"{item}!" for item in items]
    assert run["status"]["steps"]["succeeded"] == 500
    stored = proa.get("runs") + proa.get("taskruns")
    assert max(len(json.dumps(one)) for one in stored) < 8000
    assert proa.get("pods") == []


def test_an_empty_loop_collects_nothing(pipelines):
    assert pipelines.run("v2/wide", items=[])["status"]["outputs"] == {"Output": []}


def test_recursion_ends_with_its_condition(proa, pipelines):
    pipelines.run("v1/recursive", start="12")
    assert proa.lines("log") == [str(n) for n in range(12, 0, -1)]


@pytest.mark.parametrize("body, code, log", [("true", 0, ["after"]), ("exit 1", 1, [])])
def test_an_exit_task_runs_and_hides_no_failure(proa, pipelines, generation, body, code, log):
    run = pipelines.run(f"{generation}/guarded", body=body, code=code)
    assert run["status"]["phase"] == ["Succeeded", "Failed"][code]
    assert proa.lines("log") == [*log, "cleaned"]


def test_an_exit_task_is_told_the_outcome(proa, pipelines):
    pipelines.run("v2/reported", body="exit 1", code=1)
    pipelines.run("v2/reported", body="true")
    assert proa.lines("log") == ["FAILED", "SUCCEEDED"]


def test_a_step_is_stopped_at_its_timeout(pipelines, generation):
    assert "time limit" in pipelines.run(f"{generation}/timed", code=1)["status"]["message"]


def test_a_workflow_is_stopped_at_its_deadline_and_cleans_up(proa, pipelines):
    templates = shell("work", "sleep 600"), shell("clean", "echo {{workflow.status}} >log")
    run = pipelines.run(workflow(*templates, activeDeadlineSeconds=1, onExit="clean"), code=1)
    assert run["status"]["phase"] == "Failed"
    assert proa.lines("log") == ["Failed"]


def test_a_sidecar_shares_mounts_and_ends_with_its_step(proa, pipelines):
    run = pipelines.run("v1/with_sidecar")
    assert proa.lines("log") == ["ready"]
    assert not is_alive(pipelines.sleeper())
    assert proa("logs", name_of(run), "work", "-c", "helper").stdout == "serving\n"


def test_steps_and_script_templates(proa, pipelines):
    script = {"image": "python:3.11", "command": ["python"], "source": "print([6 * 7, 5])"}
    say = shell("say", "echo {{inputs.parameters.n}} >>log", inputs={"parameters": [{"name": "n"}]})

    def saying(name, value, **more):
        arguments = {"parameters": [{"name": "n", "value": value}]}
        return {"name": name, "template": "say", "arguments": arguments} | more

    groups = [
        [{"name": "list", "template": "list"}],
        [saying("each", "{{item}}", withParam="{{steps.list.outputs.result}}")],
        [saying("last", "end"), saying("never", "never", when="1 > 2")],
    ]
    pipelines.run(
        workflow({"name": "main", "steps": groups}, {"name": "list", "script": script}, say)
    )
    assert sorted(proa.lines("log")[:2]) + proa.lines("log")[2:] == ["42", "5", "end"]


def test_a_failure_stops_only_what_depends_on_it(proa, pipelines):
    main = dag("main", bad=[], child=["bad"], other=[], last=["other"])
    steps = [shell(name, f"echo {name} >>log") for name in ("child", "other", "last")]
    run = pipelines.run(workflow(main, shell("bad", "exit 1"), *steps), code=1)
    assert proa.lines("log") == ["other", "last"]
    assert run["status"]["steps"]["skipped"] == 1


def test_secrets_and_config_maps_reach_a_step_and_its_cache_key(proa, pipelines):
    proa("apply", proa.write(resource("ConfigMap", "settings", data={"colour": "red"})))
    for password in "one", "two":
        proa("apply", proa.write(resource("Secret", "login", stringData={"password": password})))
        run = pipelines.run("v2/configured")
        assert proa("logs", name_of(run), "work").stdout == f"{password} red\n"
    assert "the Secret `login`" in pipelines.steps(run)["work"]["cache"]


def test_an_importer_hands_on_a_file_with_its_metadata(proa, pipelines):
    file = proa.work / "rows.csv"
    for text in "first", "second":
        file.write_text(text)
        run = pipelines.run("v2/imported", uri=str(file))
        assert run["status"]["outputs"] == {"Output": f"{text} from the lab"}
