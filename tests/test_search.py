"""Algorithms, early stopping and their extras, on one machine."""

import csv
import io
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from harness import (
    add_parameter,
    algorithm,
    between,
    choices,
    curve_of,
    eventually,
    experiment,
    last_condition,
    observed,
    pod_of,
    value_of,
    values_of,
)
from tuning_scenarios import HANG, Scenarios, in_order, outcomes

BOWL = "awk 'BEGIN { print \"loss=\" ({x} - 3) ^ 2 + ({y} / 10) ^ 2 }'"


class TestHere(Scenarios):
    @pytest.fixture
    def place(self, proa):
        return proa

    @pytest.fixture
    def make(self):
        return experiment

    @pytest.fixture
    def claims(self):
        """The local node provides them."""


def tune(proa, flags, *command, **options):
    return proa("tune", "--minimize", "loss", *flags.split(), "--", *command, **options)


@pytest.mark.parametrize(
    "name, settings",
    [
        ("auto", {}),
        ("sobol", {}),
        ("bayesianoptimization", {"n_initial_points": 4}),
        ("cmaes", {"restart_strategy": "ipop"}),
        ("hyperband", {"resource_name": "y", "r_l": 9}),
        ("pbt", {"suggestion_trial_dir": "/pbt", "n_population": 5, "truncation_threshold": 0.4}),
    ],
)
def test_a_search_goes_on_exactly_after_a_crash(proa, name, settings):
    script = "case $KATIB_TRIAL_NAME in cut-*11) touch held\n"
    script += "until [ -e go ]; do sleep 0.02; done; esac\n"
    made = experiment(script + BOWL, between(-5, 5), maxTrialCount=16, parallelTrialCount=1)
    add_parameter(made, "y", between(1, 9, "int"))
    made["spec"]["algorithm"] = algorithm(name, random_state=5, **settings)
    proa.run(made)
    made["metadata"]["name"] = "cut"
    proa("run", proa.write(made), "--detach")
    eventually((proa.work / "held").exists)
    proa.kill_engine()
    (proa.work / "go").touch()
    proa("watch", "cut")

    points = [values_of(trial) for trial in proa.get("trials")]
    assert points[:16] == points[16:]
    assert name == "pbt" or len({str(point) for point in points}) == 16


@pytest.mark.parametrize("name", ["darts", "enas"])
def test_an_architecture_search_gives_trials_katibs_assignments(proa, corpus, name):
    made = yaml.safe_load((corpus / f"katib/{name}-cpu.yaml").read_text())
    made["metadata"]["namespace"] = "default"
    made["spec"] |= {"maxTrialCount": 1, "parallelTrialCount": 1, "maxFailedTrialCount": 1}
    metric = made["spec"]["objective"]["objectiveMetricName"]
    result = "Genotype(a)" if name == "darts" else "0.5"
    program = "import sys, json; json.dump(sys.argv[1:], open('argv', 'w'))"
    command = pod_of(made)["containers"][0]["command"]
    flags = [word for word in command if "trialParameters" in word]
    command[:] = ["python3", "-c", f"{program}; print('{metric}={result}')", *flags]
    assert observed(proa.run(made), metric)["latest"] == result

    # As Katib's own trial programs read them.
    pairs = (word.split("=", 1) for word in json.loads((proa.work / "argv").read_text()))
    given = {flag: json.loads(text.replace("'", '"')) for flag, text in pairs}
    layers = made["spec"]["nasConfig"]["graphConfig"]["numLayers"]
    if name == "darts":
        assert given["--num-layers"] == layers
        assert given["--algorithm-settings"]["num_epochs"] == "1"
        assert any(operation.endswith("_3x3") for operation in given["--search-space"])
    else:
        assert len(given["--architecture"]) == given["--nn_config"]["num_layers"] == layers
        for operation, *_ in given["--architecture"]:
            assert given["--nn_config"]["embedding"][str(operation)]["opt_id"] == operation


def test_auto_is_the_default_says_its_choice_and_tells_what_matters(proa):
    flags = "-p x=-5.0..5.0 -p y=-5.0..5.0 --trials 25 --parallel 1 --seed 1"
    result = tune(proa, flags, "sh", "-c", BOWL)
    assert "auto: " in result.stderr and "Gaussian process" in result.stderr
    assert float(observed(proa.get("experiment", "tune"))["min"]) < 0.02

    shares = json.loads(proa("export", "tune", "--importance", "-o", "json").stdout)["items"]
    assert [share["parameter"] for share in shares] == ["x", "y"]
    assert shares[0]["importance"] > 0.95
    assert "Importance for loss" in proa("describe", "tune").stdout


def test_a_warm_start_begins_near_the_earlier_optimum(proa):
    space = "-p x=-50.0..50.0 -p y=-5.0..5.0 --parallel 1 --seed 1"
    tune(proa, f"{space} --algorithm sobol --trials 24", "sh", "-c", BOWL)
    later = tune(proa, f"{space} --warm-start tune --trials 3 -o json", "sh", "-c", BOWL)
    assert float(observed(json.loads(later.stdout))["min"]) < 0.5

    for flags, words in [
        (f"{space} --warm-start nothing", "no Experiment of that name"),
        ("-p x=60.0..70.0 -p y=1..2 --warm-start tune", "none of the 24 results"),
    ]:
        assert words in tune(proa, flags, "sh", "-c", BOWL, code=1).stderr


def test_the_command_line_takes_conditions_and_several_objectives(proa):
    words = ["--maximize", "speed", "--minimize", "loss", "--initial-point", "opt=adam"]
    words += ["-p", "opt=sgd,adam", "-p", "m=1..2 if opt=sgd"]
    script = "[ {opt} = adam ] && echo speed=0 loss=9 || echo speed={m} loss={m}"
    table = proa("tune", *words, "--", "sh", "-c", script).stdout.splitlines()

    assert [line.split()[1:] for line in table[:3]] == [
        ["speed", "loss", "opt", "m"],
        ["2", "2", "sgd", "2"],
        ["1", "1", "sgd", "1"],
    ]
    assert table[-1] == "the Pareto front has 2 of the 3 results"
    assert values_of(proa.get("trials")[0]) == {"opt": "adam"}


def test_a_trial_without_one_of_its_objectives_has_no_result(proa):
    assert "no `size`" in tune(proa, "--minimize size -p x=1", "echo", "loss={x}", code=1).stderr


def test_exported_text_cannot_become_a_formula(proa):
    proa.run(experiment("echo loss=-1", choices("=1+1")))
    (row,) = csv.DictReader(io.StringIO(proa("export", "e").stdout))
    assert (row["parameters.x"], row["metrics.loss"]) == ("'=1+1", "-1")
    (item,) = json.loads(proa("export", "e", "-o", "json").stdout)["items"]
    assert (item["parameters"], item["metrics"]) == ({"x": "=1+1"}, {"loss": -1})
    curves = list(csv.reader(io.StringIO(proa("export", "e", "--curves").stdout)))
    assert [row[1:3] + row[4:] for row in curves] == [
        ["metric", "step", "value"],
        ["loss", "1", "-1"],
    ]
    assert "too few" in proa("export", "e", "--importance", code=1).stderr


def test_a_stopping_rule_remembers_its_peers_after_a_crash(proa):
    script = "[ {x} = 1 ] || { touch held; until [ -e go ]; do sleep 0.02; done; }\n"
    script += f"echo loss={{x}}; [ {{x}} = 1 ] || {{ {HANG}; }}"
    proa(
        "run",
        proa.write(in_order(experiment(script, earlyStopping=algorithm("asha")), 1, 2)),
        "--detach",
    )
    eventually((proa.work / "held").exists)
    proa.kill_engine()
    (proa.work / "go").touch()
    assert "1 stopped early" in proa("watch", "e").stderr


def test_a_trial_can_be_stopped_by_hand_and_the_time_budget_edited(proa, kubectl):
    made = in_order(experiment(f"echo loss={{x}}; {HANG}", maxDuration="7d"), 1, 2)
    proa("run", proa.write(made), "--detach")
    trial = eventually(lambda: proa.get("trials"))[0]
    eventually(lambda: curve_of(proa, trial))
    kubectl("annotate", "trial", trial["metadata"]["name"], "proa.dev/stop-early=seen enough")
    eventually(lambda: [curve_of(proa, trial) for trial in proa.get("trials")] == [["1"], ["2"]])
    kubectl("patch", "experiment", "e", "--type=merge", "-p", '{"spec": {"maxDuration": "1ms"}}')
    assert "best loss=1" in proa("watch", "e").stdout
    assert outcomes(proa) == {"1": "EarlyStopped", "2": "EarlyStopped"}


def test_a_restart_does_not_judge_a_passed_rung_again(proa):
    script = "[ {x} = late ] && { echo loss=5; echo loss=0; } || "
    script += "{ until [ -e second ]; do sleep 0.02; done; echo loss=1; exit; }\n"
    script += "until [ -e go ]; do sleep 0.02; done"
    made = in_order(experiment(script, earlyStopping=algorithm("asha")), "late", "quick")
    made["spec"]["parallelTrialCount"] = 2
    proa("run", proa.write(made), "--detach")
    eventually(lambda: [curve_of(proa, trial) for trial in proa.get("trials")] == [["5", "0"], []])
    (proa.work / "second").touch()
    eventually(lambda: outcomes(proa)["quick"] == "Succeeded")
    proa.kill_engine()
    assert curve_of(proa, proa.get("trials")[0]) == ["5", "0"]
    (proa.work / "go").touch()
    assert "2 succeeded" in proa("watch", "e").stderr


def test_a_diverged_trial_is_stopped_and_a_cancelled_one_keeps_its_curve(proa):
    script = f"echo loss={{x}}; [ {{x}} = 1 ] || {{ {HANG}; }}"
    made = in_order(experiment(script, earlyStopping=algorithm("asha")), 1, "nan", 0)
    proa("run", proa.write(made), "--detach")
    eventually(lambda: [curve_of(proa, trial) for trial in proa.get("trials")][2:] == [["0"]])
    proa("cancel", "e")
    _, diverged, cancelled = proa.get("trials")
    assert outcomes(proa) == {"1": "Succeeded", "nan": "MetricsUnavailable", "0": "Killed"}
    assert "stopped early: at report 1" in last_condition(diverged)["message"]
    assert curve_of(proa, cancelled) == ["0"]


def test_a_search_that_ran_out_of_time_goes_on_with_more(proa, kubectl):
    script = f"echo loss={{x}}; [ -e go ] || {{ {HANG}; }}"
    made = experiment(script, maxDuration="2s", resumePolicy="LongRunning")
    assert last_condition(proa.run(in_order(made, 1, 2)))["reason"].endswith("DurationReached")
    (proa.work / "go").touch()

    def patch(spec, code=0):
        text = json.dumps({"spec": spec})
        return kubectl("patch", "experiment", "e", "--type=merge", "-p", text, code=code)

    assert "has used" in patch({"maxTrialCount": 9}, code=1).stderr
    patch({"maxDuration": "1h"})
    assert "nothing more to try" in proa("watch", "e").stderr


def test_the_custom_algorithm_example_runs(proa):
    proa("example", "custom-algorithm")
    folder = proa.work / "custom-algorithm"
    # This Python has the packages already.
    objects = list(yaml.safe_load_all((folder / "experiment.yaml").read_text()))
    del objects[0]["metadata"]["annotations"]
    (folder / "experiment.yaml").write_text(yaml.safe_dump_all(objects))
    try:
        final = json.loads(proa("run", "experiment.yaml", "-o", "json", cwd=folder).stdout)
    finally:
        proa("delete", "deployment", "hill-climber")
    assert final["status"]["trialsSucceeded"] == 20 and float(observed(final)["min"]) < 1
    (stride,) = proa.get("suggestion", "custom-algorithm")["status"]["algorithmSettings"]
    assert float(stride["value"]) < 0.1


@pytest.fixture
def served_by(proa):
    """Serves `answer(request, context)` with Katib's stubs, and gives the manifests that use it."""
    import grpc
    from kubeflow.katib import katib_api_pb2_grpc as rpc

    server = grpc.server(ThreadPoolExecutor(1))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def serve(answer, made):
        servicer = rpc.SuggestionServicer()
        servicer.GetSuggestions = answer
        rpc.add_SuggestionServicer_to_server(servicer, server)
        metadata = {"name": "mine", "annotations": {"proa.dev/direct": "true"}}
        spec = {"ports": [{"port": 6789, "nodePort": port}]}
        made["spec"]["algorithm"] = {"algorithmName": "mine", "service": {"name": "mine"}}
        return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}, made

    def start():
        server.add_insecure_port(f"127.0.0.1:{port}")
        server.start()

    serve.start = start
    yield serve
    server.stop(0)


def reply(*values, **more):
    from kubeflow.katib import katib_api_pb2 as api

    points = [
        {
            "assignments": [{"name": "x", "value": str(x)}],
            "trial_name": f"n{x}",
            "labels": {"k": "v"},
        }
        for x in values
    ]
    return api.GetSuggestionsReply(parameter_assignments=points, **more)


def test_a_service_is_awaited_and_keeps_its_state_through_a_crash(proa, served_by):
    requests = []

    def count(request, context):
        requests.append(request)
        state = request.experiment.spec.algorithm.algorithm_settings
        x = int(state[0].value) if state else 0
        state = {"algorithm_settings": [{"name": "next", "value": str(x + 1)}]}
        return reply(x, algorithm=state) if x < 4 else reply()

    script = "[ {x} != 2 ] || { touch held; until [ -e go ]; do sleep 0.02; done; }\n"
    script += "[ {x} = 1 ] || echo loss={x}"
    made = experiment(script, between(0, 9, "int"), parallelTrialCount=1)
    proa("run", proa.write(*served_by(count, made)), "--detach")
    eventually(
        lambda: "nothing answers" in last_condition(proa.get("experiment", "e")).get("message", "")
    )
    served_by.start()
    eventually((proa.work / "held").exists)
    proa.kill_engine()
    (proa.work / "go").touch()
    assert "nothing more to try" in proa("watch", "e").stderr

    trials = proa.get("trials")
    assert [value_of(trial) for trial in trials] == list("0123")
    assert trials[0]["metadata"]["labels"]["k"] == "v"
    assert [(one.current_request_number, one.total_request_number) for one in requests] == [
        (1, n) for n in range(1, 6)
    ]
    last = requests[-1]
    (parameter,) = last.experiment.spec.parameter_specs.parameters
    assert (
        parameter.parameter_type,
        parameter.feasible_space.min,
        parameter.feasible_space.max,
    ) == (2, "0", "9")
    told = [
        (
            one.name,
            one.status.condition,
            one.status.observation.metrics[0].value,
            dict(one.spec.labels),
        )
        for one in last.trials
    ]
    assert told == [(f"n{x}", 2, x, {"k": "v"}) for x in "023"]


@pytest.mark.parametrize("fault", ["raises", "too many", "assigned nothing to `y`"])
def test_a_faulty_service_fails_the_experiment_by_name(proa, served_by, fault):
    def answer(request, context):
        if fault == "raises":
            raise ValueError("it raises")
        return reply(1, 2) if fault == "too many" else reply(1)

    made = experiment("echo {y}", between(0, 9, "int"), parallelTrialCount=1)
    add_parameter(made, "y", choices(1))
    manifests = served_by(answer, made)
    served_by.start()
    message = last_condition(proa.run(*manifests, code=1))["message"]
    assert (
        "Service `mine`" in message and fault.replace("too many", "gave 2 suggestions") in message
    )
