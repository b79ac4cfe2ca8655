"""Experiments from start to end: budgets, end rules, edits and templates."""

import json

import pytest
import yaml
from harness import (
    EXPERIMENT_LABEL,
    between,
    choices,
    eventually,
    experiment,
    is_alive,
    job,
    last_condition,
    observed,
    pod_of,
    value_of,
)

SLEEPER = "sleep 600 & echo $! >>pids; wait"


def test_an_experiment_gets_its_defaults_and_its_best_trial(proa):
    final = proa.run(experiment("echo loss={x}", choices(3, 1, 2), maxTrialCount=3))

    spec, status = final["spec"], final["status"]
    assert (spec["parallelTrialCount"], spec["resumePolicy"]) == (3, "Never")
    assert spec["objective"]["metricStrategies"] == [{"name": "loss", "value": "min"}]
    assert spec["metricsCollectorSpec"] == {"collector": {"kind": "StdOut"}}
    assert [(c["type"], c["status"], c["reason"]) for c in status["conditions"]] == [
        ("Created", "True", "ExperimentCreated"),
        ("Running", "False", "ExperimentRunning"),
        ("Succeeded", "True", "ExperimentMaxTrialsReached"),
    ]
    assert (status["trials"], status["trialsSucceeded"]) == (3, 3)
    assert "trialsRunning" not in status and "pendingTrialList" not in status
    assert status["currentOptimalTrial"]["parameterAssignments"] == [{"name": "x", "value": "1"}]

    trials = proa.get("trials", "-l", f"{EXPERIMENT_LABEL}=e")
    assert [trial["metadata"]["name"] for trial in trials] == status["succeededTrialList"]
    suggestion = proa.get("suggestion", "e")
    assert suggestion["spec"]["requests"] == suggestion["status"]["suggestionCount"] == 3
    assert [s["name"] for s in suggestion["status"]["suggestions"]] == status["succeededTrialList"]
    assert last_condition(suggestion)["type"] == "Succeeded"
    eventually(lambda: proa.get("jobs") == proa.get("pods") == [])
    assert proa("logs", "e").stdout == "loss=1\n"


def test_a_grid_ends_when_it_is_exhausted(proa):
    grid = experiment("echo loss={x}", between(0.1, 0.7, step="0.1"), parallelTrialCount=4)
    final = proa.run(grid | {"spec": grid["spec"] | {"maxTrialCount": 50}})

    assert last_condition(final)["reason"] == "ExperimentSuggestionEndReached"
    assert sorted(map(value_of, proa.get("trials"))) == [f"0.{n}" for n in range(1, 8)]


@pytest.mark.parametrize("algorithm", ["random", "grid", "tpe", "multivariate-tpe"])
def test_a_seed_repeats_a_search(proa, algorithm):
    def values(name, seed):
        manifest = experiment("echo loss={x}", between(0, 9999, "int"), name, maxTrialCount=14)
        manifest["spec"]["parallelTrialCount"] = 1
        settings = [{"name": "random_state", "value": seed}]
        manifest["spec"]["algorithm"] = {"algorithmName": algorithm, "algorithmSettings": settings}
        proa.run(manifest)
        return [value_of(t) for t in proa.get("trials", "-l", f"{EXPERIMENT_LABEL}={name}")]

    assert values("a", "1") == values("b", "1") != values("c", "2")


@pytest.mark.parametrize(
    ("last_words", "limits", "code", "reason"),
    [
        ("exit 1", {"maxFailedTrialCount": 1}, 1, "ExperimentFailed"),
        ("echo loss=0.5", {}, 0, "ExperimentGoalReached"),
    ],
)
def test_the_end_stops_running_trials_and_their_children(proa, last_words, limits, code, reason):
    first = f"until [ $(wc -l <pids) = 2 ]; do sleep 0.02; done; {last_words}"
    manifest = experiment(
        f"touch pids; if [ {{x}} = a ]; then {first}; else echo training; {SLEEPER}; fi",
        choices("a", "b", "c"),
        **limits,
    )
    manifest["spec"]["objective"]["goal"] = 0.5
    final = proa.run(manifest, code=code)

    assert (last_condition(final)["reason"], final["status"]["trialsKilled"]) == (reason, 2)
    assert [is_alive(pid) for pid in proa.lines("pids")] == [False, False]
    assert proa("logs", final["status"]["killedTrialList"][0]).stdout == "training\n"


def test_a_failed_trial_carries_its_jobs_reason(proa):
    final = proa.run(experiment("exit 3", maxTrialCount=1), code=1)

    assert last_condition(final)["reason"] == "ExperimentMaxTrialsReached"
    assert final["status"]["currentOptimalTrial"] == {"observation": {}}
    condition = last_condition(proa.get("trials")[0])
    assert condition["reason"] == "TrialFailed. Job reason: BackoffLimitExceeded"
    assert "Job message:" in condition["message"] and "3" in condition["message"]


def test_conditions_judge_a_job_of_any_kind(proa):
    manifest = experiment("", choices(0, 7))
    script = "echo loss=1; exit ${trialParameters.x}"
    ended = "status.containerStatuses.#(state.terminated.exitCode{})#.state.terminated"
    manifest["spec"]["trialTemplate"] |= {
        "trialSpec": {"apiVersion": "v1", "kind": "Pod", "spec": pod_of(job(script))},
        # Both hold for a Pod that fails, and failure is tested first.
        "successCondition": ended.format(">=0"),
        "failureCondition": ended.format(">0"),
    }
    proa.run(manifest)

    assert {value_of(t): last_condition(t)["reason"] for t in proa.get("trials")} == {
        "0": "TrialSucceeded. Job reason: Completed",
        "7": "TrialFailed. Job reason: Error",
    }


def test_a_larger_budget_resumes_only_where_the_policy_allows(proa):
    for policy in "LongRunning", "FromVolume", "Never":
        name = policy.lower()
        manifest = experiment("echo loss={x}", between(1, 9, "int"), name, resumePolicy=policy)
        manifest["spec"] |= {"maxTrialCount": 2, "parallelTrialCount": 2}
        proa("apply", "-f", proa.write(manifest))
        proa("watch", name)
        manifest["spec"]["maxTrialCount"] = 5
        if policy == "Never":
            assert "has ended" in proa("apply", proa.write(manifest), code=2).stderr
            continue
        assert proa("apply", proa.write(manifest)).stdout == f"experiment/{name} configured\n"
        final = json.loads(proa("watch", name, "-o", "json").stdout)
        assert final["status"]["trialsSucceeded"] == 5
        assert "Restarting" in [condition["type"] for condition in final["status"]["conditions"]]
        trials = proa.get("trials", "-l", f"{EXPERIMENT_LABEL}={name}")
        assert len(set(map(value_of, trials))) == 5


def test_only_the_counts_can_be_edited(proa):
    manifest = experiment(SLEEPER, between(1, 9, "int"), maxTrialCount=9, parallelTrialCount=3)
    proa("apply", proa.write(manifest))
    eventually(lambda: len(proa.lines("pids")) == 3)
    eventually(lambda: proa.get("experiment", "e")["status"].get("trialsRunning") == 3)
    oldest = proa.get("trials")[0]["metadata"]["name"]

    def edit(code, **fields):
        edited = manifest | {"spec": manifest["spec"] | fields}
        return proa("apply", proa.write(edited), code=code).stderr

    assert "spec.algorithm" in edit(2, algorithm={"algorithmName": "random"})
    assert "not above the 3 trials" in edit(2, maxTrialCount=3)
    edit(0, parallelTrialCount=1)
    eventually(lambda: [t["metadata"]["name"] for t in proa.get("trials")] == [oldest])
    eventually(lambda: sum(map(is_alive, proa.lines("pids"))) == 1)


def test_a_config_map_template_is_read_again_for_each_trial(proa):
    def config_map(word):
        wait = "until [ -e go ]; do sleep 0.02; done"
        script = (
            f"echo {word} ${{trialParameters.who}} >>ran; {wait}; echo loss=${{trialParameters.x}}"
        )
        metadata = {"name": "templates", "namespace": "kubeflow"}
        data = {"job.yaml": yaml.safe_dump(job(script))}
        return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}

    manifest = experiment("", choices(1, 2), parallelTrialCount=1)
    template = manifest["spec"]["trialTemplate"]
    del template["trialSpec"]
    template["trialParameters"].append({"name": "who", "reference": "${trialSpec.Name}"})
    template["configMap"] = {
        "configMapName": "templates",
        "configMapNamespace": "kubeflow",
        "templatePath": "job.yaml",
    }
    assert "there is no ConfigMap" in proa("run", proa.write(manifest), code=2).stderr

    proa("run", "--detach", proa.write(manifest, config_map("old")))
    eventually(lambda: proa.lines("ran"))
    proa("apply", proa.write(config_map("new")))
    (proa.work / "go").touch()
    proa("watch", "e")
    first, second = (trial["metadata"]["name"] for trial in proa.get("trials"))
    assert proa.lines("ran") == [f"old {first}", f"new {second}"]


def test_values_reach_the_program_as_they_are(proa):
    values = ['a "b" c', "$(HOME) $$ `id`", "${trialParameters.x}", "x: [1"]
    manifest = experiment("", choices(*values))
    script = 'printf "%s\\n" "$0" >>seen; echo loss=1'
    pod_of(manifest)["containers"][0]["command"] = [
        "sh",
        "-c",
        script,
        '--x="${trialParameters.x}"',
    ]
    proa.run(manifest)

    assert sorted(proa.lines("seen")) == sorted(f"--x={value}" for value in values)


def test_the_shell_annotation_joins_the_command(proa):
    manifest = experiment("", choices(4))
    words = ["echo", "gain=${trialParameters.x}", "|", "sed", "s/gain/loss/"]
    pod_of(manifest)["containers"][0]["command"] = words
    assert "proa.dev/shell" in proa("check", proa.write(manifest)).stderr

    manifest["metadata"]["annotations"] = {"proa.dev/shell": "true"}
    assert observed(proa.run(manifest))["latest"] == "4"


def test_deleting_an_experiment_leaves_nothing(proa):
    proa("run", "--detach", proa.write(experiment(f"echo loss=1; {SLEEPER}")))
    eventually(lambda: proa.lines("pids"))
    assert proa("delete", "experiment", "e").stdout == "experiment/e deleted\n"

    assert not is_alive(proa.lines("pids")[0])
    for kind in "experiments", "trials", "suggestions", "jobs", "pods":
        assert proa.get(kind) == []
    eventually(lambda: [*proa.home.glob("pods/*"), *proa.home.glob("callers/*")] == [])


@pytest.mark.parametrize("script", ["echo loss={x}", "sleep 0.6; echo loss={x}"])
def test_a_trial_costs_at_most_twelve_writes(proa, script):
    proa.run(experiment(script, between(1, 6, "int")))
    eventually(lambda: proa.get("pods") == [])

    writes = proa.metric("proa_object_writes_total")
    parents = {"Experiment", "Suggestion", "Node", "Namespace"}
    own = sum(count for (kind, _), count in writes.items() if kind not in parents)
    assert 6 * 6 <= own <= 6 * 12, writes


def test_a_job_that_ends_with_no_condition_holding_fails_its_trial(proa):
    manifest = experiment("echo loss=1")
    manifest["spec"]["trialTemplate"]["successCondition"] = "status.succeeded"
    proa.run(manifest, code=1)
    assert "neither `status.succeeded` nor" in last_condition(proa.get("trials")[0])["message"]
