"""`proa model`: versions, traffic, and the policy of environments."""

import json
import re
import shutil

import pytest
from harness import eventually
from serving_harness import (
    ONE_ROW,
    P4,
    SOURCES,
    Load,
    ask,
    environment,
    pods_of,
    tag_of,
    tally,
    variables_of,
)


def register(serving, folder, name="progress"):
    return serving.model("register", folder, "--name", name).stdout.strip()


@pytest.mark.slow
def test_no_request_fails_in_a_rollout_a_rollback_or_a_restart(proa, serving, trained):
    assert register(serving, trained["small"]) == "progress:1"
    assert register(serving, trained["large"] / "model.bst") == "progress:2"
    serving.deploy("progress:1")
    url = serving.traffic("progress", "1=100")

    with Load(url, trained.request, trained.author) as load:
        load.comes_from("small")
        serving.deploy("progress:2")
        assert serving.traffic("progress", "2=100") == url
        load.comes_from("large")

        old = serving.only_pod("progress-2")
        serving.deploy("progress:2", "--cpu", "20m")
        assert serving.only_pod("progress-2")["metadata"]["uid"] != old["metadata"]["uid"]
        load.comes_from("large")

        processes = set(serving.processes("serve"))
        proa.kill_engine()
        load.comes_from("large", count=100)
        serving.model("rollback", "progress")
        load.comes_from("small")
        assert set(serving.processes("serve")) == processes

        serving.model("undeploy", "progress:2")
        eventually(lambda: not proa.get(*pods_of("progress-2")))
        load.comes_from("small")

    (proa.work / "rows.json").write_text(json.dumps(trained.request))
    answer = json.loads(serving.model("predict", "progress", "rows.json").stdout)
    assert trained.author(answer) == "small"
    serving.model("undeploy", "progress")
    eventually(lambda: not serving.processes("serve", "gateway"))
    serving.model("delete", "progress")
    assert "progress" not in serving.model("list").stdout


def test_traffic_is_split_reweighted_and_mirrored(proa, serving):
    for tag in "ab":
        version = serving.register_predictor("own")
        serving.deploy(version, "-e", f"TAG={tag}", "-e", f"SEEN={proa.work / tag}")
    assert "100" in serving.model("traffic", "own", "1=60", "2=60", code=2).stderr

    url = serving.traffic("own", "1=100", "--mirror", "2")
    assert tally(url, 20) == {"a": 20}
    eventually(lambda: proa.lines("b") == [json.dumps(ONE_ROW)] * 20)
    assert ask(url, ONE_ROW)["path"].endswith(":predict")
    assert "serving" in serving.model("undeploy", "own:1", code=2).stderr

    serving.traffic("own", "1=90", "2=10")
    assert 60 <= tally(url, 1000)["b"] <= 140
    serving.traffic("own", "1=20", "2=80")
    assert 130 <= tally(url, 200)["b"] <= 190


def test_a_failed_redeployment_leaves_the_old_one_serving(serving):
    version = serving.register_predictor("own")
    url = serving.deploy(version, "-e", "TAG=first")

    with Load(url) as load:
        failed = serving.model("deploy", version, "-e", "CRASH=no weights", code=1)
        assert "no weights" in failed.stderr
        load.comes_from("first")
        assert "CRASH" not in variables_of(serving.only_pod("own-1"))

        assert serving.deploy(version, "-e", "TAG=second") == url
        load.comes_from("second")
        serving.model("rollback", version)
        load.comes_from("first")
    assert "no weights" in serving.model("history", version).stdout


def test_a_failed_deployment_from_another_folder_leaves_the_first_able_to_start(proa, serving):
    shutil.copy(SOURCES / "predictor.py", proa.work)
    serving.model("register", *"--name own --image x --command python3 --args predictor.py".split())
    url = serving.deploy("own", "-e", "TAG=first")
    serving.model("deploy", "own", "-e", "TAG=second", cwd=proa.root, code=1)

    proa("delete", "pod", serving.only_pod("own-1")["metadata"]["name"])
    assert tag_of(ask(url, ONE_ROW)) == "first"


def test_a_pending_deployment_outlives_the_engine_and_can_be_cancelled(proa, serving):
    version, loading = serving.register_predictor("own"), proa.work / "loading"

    def begin(tag):
        loading.touch()
        command = proa.start(
            "model", "deploy", version, "-e", f"TAG={tag}", "-e", f"LOADING={loading}"
        )
        eventually(
            lambda: any(variables_of(pod)["TAG"] == tag for pod in proa.get(*pods_of("own-1")))
        )
        return command

    first = begin("first")
    proa.kill_engine()
    loading.unlink()
    url = first.communicate(timeout=60)[0].strip() + ":predict"

    second = begin("second")
    assert "pending" in serving.model("deploy", version, code=2).stderr
    serving.model("rollback", version)
    assert "cancelled" in second.communicate(timeout=60)[1]
    assert tag_of(ask(url, ONE_ROW)) == "first"

    proa("delete", "isvc", "own-1")
    assert "failed" in serving.model("list", "--region", "north").stdout
    assert "own" not in serving.model("list", "--region", "south").stdout
    assert "deleted" in serving.model("traffic", "own", "1=100", code=2).stderr


def test_a_redeployment_keeps_what_it_does_not_mention(proa, serving):
    version = serving.register_predictor("own")
    flags = "--cpu 123m --memory 234Mi -e TAG=kept --min-replicas 2 --max-replicas 3".split()
    serving.deploy(version, *flags)
    assert tag_of(ask(serving.deploy(version, "--scale", "rps=100"), ONE_ROW)) == "kept"

    predictor = proa.get("isvc", "own-1")["spec"]["predictor"]
    assert (predictor["scaleMetric"], predictor["scaleTarget"]) == ("rps", 100)
    for pod in eventually(lambda: len(pods := proa.get(*pods_of("own-1"))) == 2 and pods):
        assert pod["spec"]["containers"][0]["resources"] == {
            "requests": {"cpu": "123m", "memory": "234Mi"},
            "limits": {"cpu": "8", "memory": "468Mi"},
        }


def test_default_variables_give_way_to_a_users_and_do_not_leak(proa, serving):
    settings = 'default_cpu_limit = "3"\nvariables_without_cpu_limit = { TAG = "default" }\n'
    serving.configure(environment(), settings=settings)
    (proa.work / "secret").write_text("hidden")
    with (proa.work / "secret").open() as value:
        serving.model("secret", "tag", stdin=value)

    for name, flags, tag, limit in [
        ("own", "-e TAG=mine", "mine", "3"),
        ("plain", "", "default", "3"),
        ("limited", "--cpu-limit 2", None, "2"),
        ("secret", "-e TAG=mine --secret TAG=tag", "hidden", "3"),
    ]:
        url = serving.deploy(serving.register_predictor(name), *flags.split())
        assert tag_of(ask(url, ONE_ROW)) == tag, name
        container = serving.only_pod(f"{name}-1")["spec"]["containers"][0]
        assert container["resources"]["limits"]["cpu"] == limit, name


def test_requests_over_a_ceiling_or_for_an_unknown_gpu_are_refused(proa, serving, trained):
    tight = environment("tight", is_default=False, max_cpu="250m", max_memory="1500Mi")
    serving.configure(environment(gpus=[P4]), tight)
    version = register(serving, trained["small"])

    for flags, named in [
        (["--cpu", "9500m"], "max_cpu"),
        (["--cpu", "8001m"], "max_cpu"),
        (["--env", "tight", "--cpu", "900m"], "max_cpu"),
        (["--env", "tight", "--memory", "1.5Gi"], "max_memory"),
        (["--max-replicas", "11"], "max_allowed_replica"),
        (["--min-replicas", "3", "--max-replicas", "2"], "replica"),
        (["--gpu", "NVIDIA P5=1"], "NVIDIA P4"),
        (["--gpu", "NVIDIA P4=3"], "NVIDIA P4"),
        (["--env", "tight", "--gpu", "NVIDIA P4=1"], "GPU"),
        (["--memory", "128"], "512Mi"),
        (["--env", "tigth"], "tight"),
        (["--scale", "cpu=150"], "100"),
        (["--secret", "TOKEN=absent"], "absent"),
    ]:
        assert named in serving.model("deploy", version, *flags, code=2).stderr, flags
    for flags in "--cpu 8000m --max-replicas 10", "--env tight --cpu 0.25 --memory 1.5G":
        serving.model("deploy", version, "--dry-run", *flags.split())
    assert not proa.get("inferenceservices")
    assert serving.api(serving.version_path("progress") + "/endpoint") == []


def test_the_monthly_cost_is_shown_before_deploying(serving, trained):
    rates = "cpu_monthly_cost = 20\nmemory_monthly_cost = 4\n"
    serving.configure(environment(gpus=[P4]), settings=rates)
    flags = "--cpu 500m --memory 2Gi --min-replicas 1 --max-replicas 2 --dry-run".split()
    version = register(serving, trained["small"])
    shown = serving.model("deploy", version, *flags, "--gpu", "NVIDIA P4=1").stderr
    assert re.search(r"\b118\b.*\b636\b", shown), shown


def test_what_proa_lacks_is_refused_by_name(proa, serving, trained):
    register(serving, trained["small"])
    path = serving.version_path("progress")
    standard = {"enabled": True, "transformer_type": "standard"}
    publisher = {"prediction": {"enabled": True, "raw_features_table": "features"}}
    warehouse = {"bigquery_source": {"table": "a.b.c"}, "bigquery_sink": {"table": "a.b.d"}}

    for end, body, named in [
        ("endpoint", {"transformer": standard}, "standard transformer"),
        ("endpoint", {"protocol": "UPI_V1"}, "upi"),
        ("endpoint", {"logger": publisher}, "prediction"),
        ("jobs", {"config": {"job_config": warehouse}}, "bigquery"),
    ]:
        assert named in serving.api(f"{path}/{end}", body, status=400)["error"].lower(), body
    assert not proa.get("inferenceservices") + proa.get("predictionjobs")


def test_a_budget_is_made_only_where_it_allows_an_eviction(proa, serving, trained):
    least = {"enabled": True, "min_available_percentage": 20}
    most = {"enabled": True, "max_unavailable_percentage": 10}
    serving.configure(
        environment("least", pod_disruption_budget=least),
        environment("most", is_default=False, pod_disruption_budget=most, region="south"),
    )
    assert re.search(r"most .*south", serving.model("environments").stdout)

    def budgets():
        found = proa.get("poddisruptionbudgets")
        for one in found:
            assert one["spec"].pop("selector")["matchLabels"]["component"] == "predictor"
        return {one["metadata"]["name"]: one["spec"] for one in found}

    def deploy(version, where, replicas):
        counts = "--min-replicas", replicas, "--max-replicas", replicas
        serving.deploy(version, "--env", where, *counts)

    one, two = (register(serving, trained["small"], name) for name in ("one", "two"))
    deploy(one, "least", 1)
    assert budgets() == {}
    deploy(one, "least", 2)
    deploy(two, "most", 5)
    assert budgets() == {
        "one-1-predictor-pdb": {"minAvailable": "20%"},
        "two-1-predictor-pdb": {"maxUnavailable": "10%"},
    }
    deploy(one, "least", 1)
    serving.model("undeploy", two, "--env", "most")
    eventually(lambda: budgets() == {})


def test_an_environment_sizes_the_transformer_and_the_gateway(serving):
    here = environment(queue_resource_percentage="20")
    here["default_transformer_config"] |= {"cpu_request": "30m", "memory_request": "128Mi"}
    serving.configure(here)
    serving.register_predictor("sized")
    transformer = {"enabled": True, "transformer_type": "custom", "image": "python:3.11"}
    transformer |= {"command": "python3", "args": str(SOURCES / "predictor.py")}
    asked = {"cpu_request": "400m", "memory_request": "500Mi"}
    body = {"transformer": transformer, "resource_request": asked}
    path = serving.version_path("sized") + "/endpoint"
    serving.api(path, body, status=201)
    eventually(lambda: serving.api(path)[0]["status"] == "running")

    def requests(component):
        pod = serving.only_pod("sized-1", component)
        return pod["spec"]["containers"][0]["resources"]["requests"]

    assert requests("transformer") == {"cpu": "30m", "memory": "128Mi"}
    assert requests("gateway") == {"cpu": "80m", "memory": "100Mi"}


def test_a_namespace_that_is_going_is_awaited_until_the_timeout(kubectl, proa, serving, trained):
    serving.configure(environment(namespace_timeout="1s"))
    version = serving.model("register", trained["small"], "--name", "late", "-n", "going").stdout
    metadata = {"name": "going", "finalizers": ["example.com/held"]}
    proa("apply", proa.write({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
    kubectl("delete", "namespace", "going", "--wait=false")

    failed = serving.model("deploy", version.strip(), "-n", "going", code=1)
    assert "namespace_timeout" in failed.stderr
    assert not proa.get("inferenceservices", "-A")


def test_listings_say_where_a_model_is_and_filter_by_region(serving, trained):
    place = {"cluster": "second", "region": "south", "gcp_project": "models"}
    serving.configure(environment(), environment("other", is_default=False, **place))
    for name, where in ("near", "here"), ("distant", "other"):
        serving.deploy(register(serving, trained["small"], name), "--env", where)
        serving.traffic(name, "1=100", "--env", where)

    (project,) = serving.api("/projects?name=default")
    endpoints = f"/projects/{project['id']}/model_endpoints"
    assert len(serving.api(endpoints)) == 2
    (found,) = serving.api(f"{endpoints}?region=south")
    assert found["environment"].items() >= place.items()
    listed = serving.model("list", "--region", "south").stdout
    assert "distant" in listed and "near" not in listed
