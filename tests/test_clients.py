"""The real kubectl and Katib's real SDK against the embedded API server."""

import os
import re
import zipfile

from harness import (
    EXPERIMENT_LABEL,
    choices,
    eventually,
    experiment,
    job,
    named,
    pod_of,
    torch_python,
)


def test_kubectl_applies_watches_reads_and_deletes(proa, kubectl):
    script = "echo loss={x}; until [ -e go ]; do sleep 0.02; done"
    manifest = experiment(script, choices(1, 2, 3), maxTrialCount=2, parallelTrialCount=1)
    manifest["spec"]["trialTemplate"]["retain"] = True
    created = kubectl("apply", "-f", proa.write(manifest))
    assert (created.stdout, created.stderr) == ("experiment.kubeflow.org/e created\n", "")
    assert "unchanged" in kubectl("apply", "-f", proa.write(manifest)).stdout
    manifest["spec"]["maxTrialCount"] = 3
    assert "configured" in kubectl("apply", "-f", proa.write(manifest)).stdout

    watch = kubectl.start("get", "experiments", "-w")
    assert watch.stdout.readline().split()[:3] == ["NAME", "TYPE", "STATUS"]
    (proa.work / "go").touch()
    assert any(line.split()[:3] == ["e", "Succeeded", "True"] for line in watch.stdout)

    table = kubectl("get", "trials", "-l", f"{EXPERIMENT_LABEL} in (e, other)").stdout
    assert len(re.findall(r"^e-\w+ +Succeeded +True", table, re.M)) == 3
    assert kubectl("get", "trials", "-l", f"{EXPERIMENT_LABEL}!=e").stdout == ""
    path = "jsonpath={.status.currentOptimalTrial.bestTrialName}"
    best = kubectl("get", "experiment", "e", "-o", path).stdout
    assert kubectl("logs", f"job/{best}").stdout == "loss=1\n"
    assert "Succeeded" in kubectl("describe", "trial", best).stdout

    kubectl("delete", "-f", proa.write(manifest))
    eventually(lambda: kubectl("get", "all", "-o", "name").stdout == "")


def test_kubectl_gets_the_messages_of_proa_check(proa, kubectl):
    manifest = experiment("echo ${trialParameters.y}", parallelTrialCount=0)
    refusal = kubectl("apply", "-f", proa.write(manifest), code=1).stderr
    checked = proa("check", proa.write(manifest), code=2).stderr
    messages = re.findall(r"^error: \S+ (.*)", checked, re.M)
    assert len(messages) == 2 and all(message in refusal for message in messages), refusal

    misspelt = experiment("true", maxTrials=1)
    assert "spec.maxTrials" in kubectl("apply", "-f", proa.write(misspelt), code=1).stderr
    assert proa.get("experiments") == []


def test_a_job_from_kubectl_that_can_never_fit_fails_at_once(proa, kubectl):
    manifest = named(job("true", backoffLimit=6), "huge")
    pod_of(manifest)["containers"][0]["resources"] = {"requests": {"memory": "900Ti"}}
    assert "--fit" in kubectl("apply", "-f", proa.write(manifest)).stderr
    assert "--fit" in proa("watch", "huge", code=1).stderr


def test_kubectl_is_refused_a_field_that_this_machine_cannot_honour(proa, kubectl):
    manifest = named(job("true"), "j")
    pod_of(manifest)["volumes"] = [{"name": "v", "nfs": {"server": "localhost", "path": "/"}}]
    assert "nfs" in kubectl("apply", "-f", proa.write(manifest), code=1).stderr


def test_katibs_sdk_tunes_a_function(proa):
    from kubeflow import katib

    def objective(parameters):
        print(f"score={float(parameters['x']) * int(parameters['batch'])}")

    client = katib.KatibClient(config_file=str(proa.kubeconfig()), namespace="default")
    client.tune(
        name="sdk",
        objective=objective,
        parameters={
            "x": katib.search.int(min=1, max=2),
            "batch": katib.search.categorical([16, 32]),
        },
        objective_metric_name="score",
        max_trial_count=4,
    )
    client.wait_for_experiment_condition("sdk", timeout=120, polling_interval=1)

    best = client.get_optimal_hyperparameters("sdk")
    assert {p.name: p.value for p in best.parameter_assignments} == {"x": "2", "batch": "32"}
    assert len(client.list_trials("sdk")) == 4
    client.delete_experiment("sdk")
    assert client.list_experiments() == []


def test_the_sdks_packages_go_into_an_environment_of_their_own(proa):
    from kubeflow import katib

    index = proa.root / "index" / "answer"
    index.mkdir(parents=True)
    (index / "index.html").write_text('<a href="answer-1-py3-none-any.whl">answer</a>')
    with zipfile.ZipFile(index / "answer-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("answer.py", "VALUE = 42\n")
        about = {"METADATA": "Metadata-Version: 2.1\nName: answer\nVersion: 1\n", "RECORD": ""}
        about["WHEEL"] = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        for name, text in about.items():
            wheel.writestr(f"answer-1.dist-info/{name}", text)

    def objective(parameters):
        import answer

        print(f"score={answer.VALUE}")

    client = katib.KatibClient(config_file=str(proa.kubeconfig()), namespace="default")
    client.tune(
        name="sdk",
        objective=objective,
        parameters={"x": katib.search.int(min=1, max=2)},
        objective_metric_name="score",
        max_trial_count=2,
        packages_to_install=["answer>=1"],
        pip_index_urls=[index.parent.as_uri()],
    )

    assert "best score=42" in proa("watch", "sdk").stdout
    assert proa.spawn(["python3", "-c", "import answer"]).wait() == 1


def test_katibs_sdk_edits_a_budget_and_reads_logs_and_metrics(proa):
    from kubeflow import katib

    def objective(parameters):
        import os
        import time

        print(f"score={parameters['x']}")
        while not os.path.exists("go"):
            time.sleep(0.02)
        print("done")

    client = katib.KatibClient(config_file=str(proa.kubeconfig()), namespace="default")

    def edit_budget(name, trials):
        # The SDK sends back the version that it read, so a new status meanwhile is a conflict.
        try:
            client.edit_experiment_budget(name, max_trial_count=trials)
        except RuntimeError as error:
            assert error.__context__.status == 409
            return False
        return True

    space = {"x": katib.search.double(min=0.1, max=0.9)}
    options = dict(objective_metric_name="score", algorithm_name="sobol", retain_trials=True)
    client.tune(
        "sdk",
        objective=objective,
        parameters=space,
        max_trial_count=2,
        parallel_trial_count=1,
        **options,
    )
    eventually(lambda: client.is_experiment_running("sdk"))
    (first,) = eventually(lambda: [t for t in client.list_trials("sdk") if t.status])
    name, x = first.metadata.name, first.spec.parameter_assignments[0].value
    eventually(lambda: edit_budget("sdk", 3))
    lines = client.get_job_logs("sdk", name, follow=True)
    assert next(lines) == f"score={x}"
    (proa.work / "go").touch()
    assert list(lines) == ["done"]
    client.wait_for_experiment_condition("sdk", timeout=120, polling_interval=1)

    assert list(client.get_job_logs("sdk", name)) == [f"score={x}", "done"]
    address = proa("url", "--db-manager").stdout.strip()
    (entry,) = client.get_trial_metrics(name, db_manager_address=address)
    assert (entry.metric.name, entry.metric.value) == ("score", x)
    assert len(client.get_success_trial_details("sdk")) == 3
    assert client.get_suggestion("sdk").status.suggestion_count == 3

    copy = experiment("echo loss={x}", choices(1, 2), "made")
    copy["spec"] |= {"maxTrialCount": 1, "resumePolicy": "LongRunning"}
    when = {"parameter": "x", "values": ["1"]}
    copy["spec"]["parameters"].append({"name": "y", "when": when} | choices(1))
    client.create_experiment(copy)
    client.wait_for_experiment_condition("made", timeout=120, polling_interval=1)
    eventually(lambda: edit_budget("made", 2))
    assert "2 succeeded" in proa("watch", "made").stderr
    assert [found.metadata.name for found in client.list_experiments()] == ["made", "sdk"]


def test_a_tuned_function_reports_at_katibs_own_address(proa):
    from kubeflow import katib

    def objective(parameters):
        from kubeflow import katib
        from kubeflow.katib.constants.constants import DEFAULT_DB_MANAGER_ADDRESS

        # Looked up by hand, so that a fault cannot send the question to a name server.
        name, port = DEFAULT_DB_MANAGER_ADDRESS.split(":")
        with open("/etc/hosts") as hosts:
            (host,) = (line.split()[0] for line in hosts if name in line.split())
        assert host.startswith("127.")
        katib.report_metrics({"score": parameters["x"]}, db_manager_address=f"{host}:{port}")

    client = katib.KatibClient(config_file=str(proa.kubeconfig()), namespace="default")
    client.tune(
        "sdk",
        objective=objective,
        parameters={"x": katib.search.int(min=1, max=2)},
        objective_metric_name="score",
        metrics_collector_config={"kind": "Push"},
        max_trial_count=2,
    )
    assert "best score=2" in proa("watch", "sdk").stdout


def test_the_sdks_trainer_resources_run_as_a_pytorch_job(proa):
    from kubeflow import katib

    def objective(parameters):
        import os

        print(f"score={int(parameters['x']) * int(os.environ['WORLD_SIZE'])}")

    proa.env["PATH"] += os.pathsep + os.path.dirname(torch_python())
    client = katib.KatibClient(config_file=str(proa.kubeconfig()), namespace="default")
    client.tune(
        "sdk",
        objective=objective,
        parameters={"x": katib.search.int(min=2, max=3)},
        objective_metric_name="score",
        resources_per_trial=katib.TrainerResources(2, 1, {"cpu": "100m"}),
        max_trial_count=2,
    )
    assert "best score=6" in proa("watch", "sdk").stdout
