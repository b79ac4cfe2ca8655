"""A pipeline as a trial."""

import json

import pytest
import yaml
from harness import between, choices, curve_of, experiment, last_condition, observed, value_of
from pipeline_harness import dag, name_of, shell, workflow

PRIMARY = {"katib.kubeflow.org/model-training": "true"}


def tune(proa, pipelines, pipeline, *flags, code=0):
    command = ["tune", "--pipeline", pipelines.file(pipeline), "--minimize", "loss", *flags]
    return proa(*command, "-o", "json", code=code)


def with_workflow(fit, x, prepare="echo prepared >&2; echo loss=-1; sleep 1", **template):
    """As Katib's own example of Argo is written."""
    manifest = experiment("", x)
    trial = workflow(
        dag("main", prepare=[], fit=["prepare"]),
        shell("prepare", prepare),
        shell("fit", fit, metadata={"labels": PRIMARY}),
    )
    del trial["metadata"]
    manifest["spec"]["trialTemplate"] |= {
        "trialSpec": trial,
        "primaryPodLabels": PRIMARY,
    } | template
    return manifest


def cached_counts(proa):
    return sorted(run["status"]["steps"].get("cached", 0) for run in proa.get("runs"))


def test_trials_share_the_steps_that_their_parameters_do_not_touch(proa, pipelines):
    first = json.loads(tune(proa, pipelines, "loop/shared", "-p", "x=0..3").stdout)
    assert observed(first)["min"] == "0"
    assert cached_counts(proa) == [0, 1, 1, 1]

    again = json.loads(tune(proa, pipelines, "loop/shared", "-p", "x=0..3").stdout)
    assert cached_counts(proa) == [0, 1, 1, 1, 2, 2, 2, 2]
    best = again["status"]["currentOptimalTrial"]
    assert (best["parameterAssignments"], observed(again)["min"]) == (
        [{"name": "x", "value": "2"}],
        "0",
    )
    assert "loss=0" in proa("logs", "experiment", name_of(again)).stdout

    proa("delete", "experiments", "--all")
    assert not proa.get("runs")


def test_an_argo_workflow_is_judged_by_its_conditions(proa):
    conditions = {
        f"{name}Condition": f'status.[@this].#(phase=="{phase}")#'
        for name, phase in [("success", "Succeeded"), ("failure", "Failed")]
    }
    script = "[ ${trialParameters.x} != 3 ]; echo loss=${trialParameters.x}"
    ended = proa.run(with_workflow(script, between(1, 3, "int"), **conditions))
    assert observed(ended)["min"] == "1"
    trials = {value_of(trial): trial for trial in proa.get("trials")}
    assert [last_condition(trials[x])["type"] for x in "123"] == [
        "Succeeded",
        "Succeeded",
        "Failed",
    ]
    assert "`fit`" in last_condition(trials["3"])["message"]
    assert curve_of(proa, trials["2"]) == ["2"]
    assert cached_counts(proa) == [0, 1, 1]

    conditions["successCondition"] = 'status.[@this].#(phase=="Done")#'
    proa.run(with_workflow(script, choices(1), **conditions), code=1)
    assert any(
        "NoConditionHolds" in last_condition(trial)["reason"] for trial in proa.get("trials")
    )


def test_a_value_reaches_a_pipeline_as_it_is(proa, pipelines):
    value = '{{$.pipeline_job_name}} $(HOME) "a": b'
    tune(
        proa,
        pipelines,
        "loop/steps",
        "-p",
        f"x={value}",
        "-p",
        'script=printf %s "$0" >seen; echo loss=1',
    )
    assert proa.lines("seen") == [value]


def test_a_logged_metric_counts(proa, pipelines):
    ended = json.loads(tune(proa, pipelines, "loop/logged", "-p", "x=0.25,0.5").stdout)
    assert observed(ended)["min"] == "0.5"
    unknown = proa(
        "tune",
        "--pipeline",
        pipelines.file("loop/logged"),
        "--minimize",
        "error",
        "-p",
        "x=1",
        code=1,
    )
    assert "no `error`; saw `loss`" in unknown.stderr


def test_a_poor_pipeline_is_stopped_early(proa, pipelines):
    flags = ["-p", "x=1,9", "--algorithm", "grid", "--parallel", "1", "--initial-point", "x=1"]
    tune(
        proa,
        pipelines,
        "loop/steps",
        *flags,
        "--early-stopping",
        "medianstop:start_step=2,min_trials_required=1",
    )
    (poor,) = (trial for trial in proa.get("trials") if value_of(trial) == "9")
    assert (last_condition(poor)["type"], observed(poor)["min"]) == ("EarlyStopped", "9")
    assert proa.get("run", name_of(poor))["status"]["phase"] == "Cancelled"


@pytest.mark.parametrize(
    "template, spec, cause",
    [
        ({"primaryContainerName": "train"}, {}, "a step's container is `main`"),
        ({}, {"metricsCollectorSpec": {"collector": {"kind": "Push"}}}, "use `StdOut`"),
        (
            {},
            {
                "algorithm": {
                    "algorithmName": "pbt",
                    "algorithmSettings": [
                        {"name": n, "value": v}
                        for n, v in [
                            ("suggestion_trial_dir", "/c"),
                            ("n_population", "5"),
                            ("truncation_threshold", "0.2"),
                        ]
                    ],
                }
            },
            "`pbt` does not apply",
        ),
    ],
)
def test_what_a_pipeline_cannot_honour_is_refused(proa, template, spec, cause):
    manifest = with_workflow("echo ${trialParameters.x}", choices(1, 2), **template)
    manifest["spec"] |= spec
    assert cause in proa("check", proa.write(manifest), code=2).stderr


def test_a_faulty_trial_is_refused_with_its_experiment(proa, pipelines):
    assert "no parameter `y`" in tune(proa, pipelines, "loop/shared", "-p", "y=1..2", code=2).stderr
    printed = proa(
        "tune",
        "--pipeline",
        pipelines.file("loop/shared"),
        "--minimize",
        "loss",
        "-p",
        "x=1..2",
        "--dry-run",
    )
    manifest = yaml.safe_load(printed.stdout)
    manifest["spec"]["trialTemplate"]["trialSpec"]["spec"]["pipeline"] = "steps: none"
    assert "holds no pipeline" in proa("run", proa.write(manifest), code=2).stderr
    assert not proa.get("experiments")
