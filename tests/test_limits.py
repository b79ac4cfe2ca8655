"""Each stated limit takes what just fits and refuses what does not, in bounded memory and time."""

import contextlib
import functools
import json
import resource

import pytest
import yaml
from harness import add_parameter, between, choices, experiment, job, named, pod_of
from pipeline_harness import dag, name_of, shell, workflow
from serving_harness import call
from survival_harness import (
    CONFIG_MAPS,
    SocketConnection,
    config_map,
    request,
    resident_mib,
    stump,
    stump_service,
)

MIB = 1 << 20
MOST_MEMORY = 3 << 30
MOST_SECONDS = 120


@pytest.fixture
def proa(proa):
    """Every command is capped, and so is the engine that it starts."""

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))

    proa.spawn = functools.partial(proa.spawn, preexec_fn=cap)
    return proa


def with_parameters(count):
    manifest = experiment("true", algorithm="random", maxTrialCount=1)
    for n in range(count - 1):
        add_parameter(manifest, f"p{n}", choices(1))
        pod_of(manifest)["containers"][0]["command"][-1] += f" ${{trialParameters.p{n}}}"
    return manifest


def with_metrics(count):
    manifest = experiment("true")
    manifest["spec"]["objective"]["additionalMetricNames"] = [f"m{n}" for n in range(count - 1)]
    return manifest


def with_initial_points(count):
    points = [{"x": str(n)} for n in range(count)]
    return experiment("true", between(0, 9999, "int"), initialPoints=points)


def with_objectives(count):
    manifest = experiment("true", algorithm="random", maxTrialCount=1)
    others = [{"type": "minimize", "objectiveMetricName": f"m{n}"} for n in range(count - 1)]
    manifest["spec"]["objective"]["additionalObjectives"] = others
    return manifest


def with_condition(text):
    manifest = experiment("true")
    manifest["spec"]["trialTemplate"]["successCondition"] = text
    return manifest


def with_condition_bytes(count):
    return with_condition('status.conditions.#(type=="'.ljust(count - 3, ",") + '")#')


def with_condition_commas(count):
    return with_condition("[" + ",".join(["status.succeeded"] * (count + 1)) + "]")


def with_filters(count):
    source = {"filter": {"metricsFormat": [rf"(\w+):{n} (\S+)" for n in range(count)]}}
    collector = {"collector": {"kind": "StdOut"}, "source": source}
    return experiment("true", metricsCollectorSpec=collector)


def with_parallel_trials(count):
    space = between(1, 99999, "int")
    return experiment("true", space, parallelTrialCount=count, maxTrialCount=count)


def with_completions(count):
    return named(job("true", completions=count), "j")


def with_argument(length):
    return named(job("#" * length), "j")


def with_tasks(count):
    tasks = [{"name": f"t{n}", "template": "step"} for n in range(count)]
    return workflow({"name": "main", "dag": {"tasks": tasks}}, shell("step", "true"))


def with_steps(count):
    stage = [{"name": f"t{n}", "template": "step"} for n in range(count)]
    return workflow({"name": "main", "steps": [stage]}, shell("step", "true"))


def with_brackets(count):
    main = dag("main", step=[])
    main["dag"]["tasks"][0]["when"] = "(" * count + "1 == 1" + ")" * count
    return workflow(main, shell("step", "true"))


def with_output_name(length):
    outputs = {"artifacts": [{"name": "n" * length, "path": "/tmp/out"}]}
    return workflow(shell("step", ":>/tmp/out", outputs=outputs))


def with_expressions(count):
    made = {"action": "create", "manifest": json.dumps(config_map("c"))}
    output = {"name": "out", "valueFrom": {"jsonPath": "{.metadata.name}" * count}}
    return workflow({"name": "step", "resource": made, "outputs": {"parameters": [output]}})


def with_groups(count):
    """Each is within the one before."""
    groups = [dag(f"g{n}", **{f"g{n + 1}": []}) for n in range(count)]
    return workflow(*groups, shell(f"g{count}", "true"))


def with_workers(count):
    template = job("echo ${trialParameters.x}")["spec"]["template"]
    template["spec"]["containers"][0]["name"] = "pytorch"
    replicas = {
        "Master": {"template": template},
        "Worker": {"replicas": count, "template": template},
    }
    manifest = experiment("true")
    trial = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob"}
    trial["spec"] = {"pytorchReplicaSpecs": replicas}
    manifest["spec"]["trialTemplate"] |= {"trialSpec": trial, "primaryContainerName": "pytorch"}
    return manifest


def with_destinations(count):
    weights = [100 - (count - 1), *[1] * (count - 1)]
    shares = [{"service": f"s{n}", "weight": weight} for n, weight in enumerate(weights)]
    manifest = {"apiVersion": "proa.dev/v1", "kind": "ModelEndpoint"}
    return named(manifest, "m") | {"spec": {"destinations": shares}}


def check(proa, file, code):
    return proa("check", file, code=code, timeout=MOST_SECONDS).stderr


def assert_limit(proa, make, most, words, name="file.yaml"):
    (proa.work / name).write_text(make(most))
    check(proa, name, 0)
    (proa.work / name).write_text(make(most + 1))
    assert words in check(proa, name, 2).replace(",", "")


@pytest.mark.parametrize(
    ("make", "most"),
    [
        (with_parameters, 1000),
        (with_metrics, 1000),
        (with_initial_points, 1000),
        (with_objectives, 16),
        (with_condition_bytes, 1000),
        (with_condition_commas, 6),
        (with_brackets, 32),
        (with_output_name, 240),
        (with_expressions, 64),
        (with_filters, 32),
        (with_parallel_trials, 10_000),
        (with_tasks, 20_000),
        (with_steps, 1000),
        (with_destinations, 20),
    ],
)
def test_a_count_in_a_manifest(proa, make, most):
    assert_limit(proa, lambda count: json.dumps(make(count)), most, str(most))


@pytest.mark.parametrize(("make", "most"), [(with_completions, 100_000), (with_workers, 256)])
def test_a_count_that_only_one_machine_limits(proa, make, most):
    assert str(most) not in check(proa, proa.write(make(most)), 0)
    assert str(most) in proa("run", "--fit", proa.write(make(most + 1)), code=2).stderr


def test_the_length_of_a_services_name(proa):
    assert_limit(proa, lambda n: json.dumps(stump_service(proa, 1, "s" * n)), 43, "43")


def test_the_size_of_a_file(proa):
    manifest = json.dumps(experiment("true")) + "\n"
    assert_limit(proa, lambda size: manifest.ljust(size, "#"), 16 * MIB, "16 MiB")
    assert_limit(proa, lambda size: "#" * size, MIB, "1 MiB", name="proa.toml")


def lists(depth):
    return json.loads("[" * depth + "]" * depth)


def test_the_depth_of_a_file(proa):
    flow = workflow(shell("step", "true"))
    assert_limit(proa, lambda n: json.dumps(flow | {"status": lists(n - 1)}), 64, "64 deep")


def test_the_size_of_a_file_with_its_aliases_expanded(proa):
    def repeating(count):
        status = f"status: [&a {'x' * (MIB - 100)}{', *a' * (count - 1)}]"
        return yaml.safe_dump(workflow(shell("step", "true"))) + status

    assert_limit(proa, repeating, 16, "16 MiB")


def test_the_size_of_a_pipeline_with_its_parameters(proa):
    def holding(size):
        arguments = {"parameters": [{"name": "a", "value": "x" * size}]}
        flow = workflow(shell("step", "true"), arguments=arguments)
        (proa.work / "file.yaml").write_text(json.dumps(flow))
        return "file.yaml"

    proa("run", holding(3_000_000))
    assert "3 MB" in proa("run", holding(3_100_000), code=2).stderr


def test_the_longest_name_of_an_output_is_stored(proa):
    proa.run(with_output_name(240))


def test_the_levels_of_a_drawing(proa):
    def drawn(count):
        graph = proa("graph", proa.write(with_groups(count)), "-o", "json").stdout
        return len(json.loads(graph)["nodes"])

    # The workflow around its entrypoint is a level too.
    assert [drawn(count) for count in (30, 31, 32)] == [30, 31, 31]


def test_the_length_of_an_argument(proa):
    proa("run", proa.write(with_argument((128 << 10) - 1)))
    assert "128 KiB" in proa("run", proa.write(with_argument(128 << 10)), code=None).stderr


def labelled(count):
    return {"metadata": {"labels": {f"k{n}": "" for n in range(count)}}}


def owned(count):
    owner = {"apiVersion": "example.com/v1", "kind": "Other"}
    owners = [owner | {"name": f"o{n}", "uid": f"u{n}"} for n in range(count)]
    return {"metadata": {"ownerReferences": owners}}


def nested(depth):
    return {"extra": lists(depth - 1)}


def annotated(size):
    return {"metadata": {"annotations": {"a": "x" * (size - 1)}}}


@pytest.mark.parametrize(
    ("change", "within", "beyond"),
    [
        (labelled, 1000, 1001),
        (owned, 100, 101),
        (nested, 100, 101),
        (annotated, 256 << 10, (256 << 10) + 1),
        (lambda size: {"data": {"v": "x" * size}}, 3 * MIB - 1000, 3 * MIB),
    ],
    ids=["labels", "owners", "depth", "annotations", "object"],
)
def test_the_size_of_an_object(proa, change, within, beyond):
    proa("url")
    request(proa.home, "POST", CONFIG_MAPS, config_map("c"))
    assert request(proa.home, "PATCH", f"{CONFIG_MAPS}/c", change(within))[0] == 200
    kept = proa.get("configmap", "c")

    status, refusal = request(proa.home, "PATCH", f"{CONFIG_MAPS}/c", change(beyond))
    assert status in (400, 413, 422), refusal
    assert proa.get("configmap", "c") == kept


def test_the_size_of_a_json_patch(proa):
    def patch(operations):
        with contextlib.closing(SocketConnection(proa.home)) as connection:
            headers = {"Content-Type": "application/json-patch+json"}
            connection.request("PATCH", f"{CONFIG_MAPS}/c", json.dumps(operations), headers)
            response = connection.getresponse()
            return response.status, json.load(response).get("message")

    proa("url")
    request(proa.home, "POST", CONFIG_MAPS, config_map("c", "x" * (MIB - 2)))
    add = {"op": "add", "path": "/data/w", "value": ""}
    copy = {"op": "copy", "from": "/data/v", "path": "/data/w"}
    for operation, most, words in (add, 1000, "1000"), (copy, 3, "3 MiB"):
        assert patch([operation] * most) == (200, None)
        assert words in patch([operation] * (most + 1))[1]


def test_the_length_of_a_selector(proa):
    def select(length):
        selector = ("a," * length)[: length - 2] + "bb"
        return request(proa.home, "GET", f"{CONFIG_MAPS}?labelSelector={selector}")

    proa("url")
    assert select(16 << 10)[0] == 200
    assert "16384" in select((16 << 10) + 1)[1]["message"]


def test_the_size_of_a_page_and_of_the_answer_to_a_deletion(proa):
    def count(method, query=""):
        return len(request(proa.home, method, CONFIG_MAPS + query)[1]["items"])

    proa("url")
    for n in range(6):
        request(proa.home, "POST", CONFIG_MAPS, config_map(f"c{n}", "x" * (MIB - 1000)))
    assert count("GET", "?limit=6") in (2, 3)
    assert count("GET") == 6
    assert count("DELETE") == 4
    assert count("GET") == 0


def test_the_history_for_watches(proa):
    def first_event(version):
        with contextlib.closing(SocketConnection(proa.home)) as connection:
            connection.request("GET", f"{CONFIG_MAPS}?watch=1&resourceVersion={version}")
            return json.loads(connection.getresponse().readline())

    proa("url")
    _, made = request(proa.home, "POST", CONFIG_MAPS, config_map("c", "x" * (MIB - 2000)))
    version = made["metadata"]["resourceVersion"]
    for turn in range(4):
        request(proa.home, "PATCH", f"{CONFIG_MAPS}/c", {"data": {"turn": str(turn)}})
    assert first_event(version)["type"] == "MODIFIED"
    request(proa.home, "PATCH", f"{CONFIG_MAPS}/c", {"data": {"turn": "last"}})
    assert first_event(version)["object"]["code"] == 410


def test_the_size_of_a_models_file(proa):
    with stump(proa.work, 1).open("a") as file:
        file.truncate((2 << 30) + 1)
    assert "2 GiB" in proa("model", "register", file.name, "--name", "model", code=2).stderr


def tracker(proa):
    """Logs to the MLflow run of a new version."""
    proa("model", "register", stump(proa.work, 1), "--name", "model")
    url = proa("url").stdout.strip()
    (project,) = json.loads(call(f"{url}/v1/projects?name=default")[1])
    (model,) = json.loads(call(f"{url}/v1/projects/{project['id']}/models")[1])
    (version,) = json.loads(call(f"{url}/v1/models/{model['id']}/versions")[1])
    run = {"run_id": version["mlflow_run_id"]}
    return lambda **batch: call(f"{url}/api/2.0/mlflow/runs/log-batch", run | batch)


def test_what_a_run_of_the_registry_holds(proa):
    log = tracker(proa)
    assert log(tags=[{"key": "a", "value": "x" * 8000}])[0] == 200
    assert "8,000" in log(tags=[{"key": "a", "value": "x" * 8001}])[1]
    many = [[{"key": f"{n}-{at}", "value": "x" * 8000} for at in range(200)] for n in range(3)]
    assert [log(tags=tags)[0] for tags in many] == [200, 200, 400]
    assert log(params=[{"key": f"k{n}"} for n in range(10_000)])[0] == 200
    assert "10000" in log(params=[{"key": "more"}])[1]
    assert log(padding="x" * (2 * MIB - 100))[0] == 200
    assert "2 MiB" in log(padding="x" * 2 * MIB)[1]


def test_the_size_of_an_output_parameter(proa):
    def making(size):
        step = shell("step", f"head -c {size} /dev/zero | tr '\\0' x >/tmp/out")
        step["outputs"] = {"parameters": [{"name": "out", "valueFrom": {"path": "/tmp/out"}}]}
        return workflow(step)

    proa("run", proa.write(making(16 * MIB)))
    assert "16 MiB" in proa("run", proa.write(making(16 * MIB + 1)), code=1).stderr
    assert resident_mib(proa.engine_pid()) < 500


def test_the_length_of_a_lineage(proa, pipelines):
    pipelines.run("loop/of_many_searches")
    (found,) = json.loads(proa("model", "lineage", "constant", "-o", "json").stdout)["items"]
    assert (len(found["runs"]), len(found["trials"])) == (10, 20)


def test_what_a_page_shows_of_an_experiment(proa, browser):
    space = [f"-pp{n}=0.0..1.0" for n in range(25)]
    script = "seq -f loss=%g 600 -1 1; : " + " ".join(f"{{p{n}}}" for n in range(25))
    budget = "--algorithm random --trials 301 --parallel 4 --minimize loss"
    proa("tune", *space, *budget.split(), "--", "sh", "-c", script)
    browser.start(proa("ui").stdout)
    page = browser.visit("/experiments/default/tune")
    browser.shows("An even sample of 301")
    assert page.locator("#trials tbody tr").count() == 50
    assert page.locator(".parallel polyline").count() <= 300
    assert page.locator("#each-parameter svg").count() == 24
    curves = json.loads(page.locator("#learning-curves .chart").get_attribute("data-json"))
    assert len(curves["series"]) == 8
    assert all(len(curve["points"]) <= 201 for curve in curves["series"])


def test_what_a_page_shows_of_a_step(proa, pipelines, browser):
    tables = [{"name": f"t{n}", "path": f"/tmp/t{n}"} for n in range(9)]
    script = "seq 501; for n in $(seq 0 8); do seq -f %g,x 100000 >/tmp/t$n; done"
    run = pipelines.run(workflow(shell("step", script, outputs={"artifacts": tables})))
    browser.start(proa("ui").stdout)
    page = browser.visit(f"/runs/default/{name_of(run)}")
    assert page.locator("#step table.compact").count() == 8
    assert page.locator("#step table.compact tbody tr").count() == 8 * 10
    assert page.locator("#step pre").last.inner_text().split() == [str(n) for n in range(2, 502)]
