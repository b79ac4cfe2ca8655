"""Each stated limit takes what just fits and refuses what does not, in bounded memory and time."""

import json
import resource

import pytest
from harness import add_parameter, between, choices, experiment, job, named, pod_of
from pipeline_harness import shell, workflow
from survival_harness import CONFIG_MAPS, config_map, request, resident_mib, stump_service

MIB = 1 << 20
MOST_MEMORY = 3 << 30
MOST_SECONDS = 120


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
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))

    return proa("check", file, code=code, timeout=MOST_SECONDS, preexec_fn=cap).stderr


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


def test_the_length_of_an_argument(proa):
    proa("run", proa.write(with_argument((128 << 10) - 1)))
    assert "128 KiB" in proa("run", proa.write(with_argument(128 << 10)), code=None).stderr


def labelled(count):
    return {"metadata": {"labels": {f"k{n}": "" for n in range(count)}}}


def annotated(size):
    return {"metadata": {"annotations": {"a": "x" * (size - 1)}}}


@pytest.mark.parametrize(
    ("change", "within", "beyond"),
    [
        (labelled, 1000, 1001),
        (annotated, 256 << 10, (256 << 10) + 1),
        (lambda size: {"data": {"v": "x" * size}}, 3 * MIB - 1000, 3 * MIB),
    ],
    ids=["labels", "annotations", "object"],
)
def test_the_size_of_an_object(proa, change, within, beyond):
    proa("url")
    request(proa.home, "POST", CONFIG_MAPS, config_map("c"))
    assert request(proa.home, "PATCH", f"{CONFIG_MAPS}/c", change(within))[0] == 200
    kept = proa.get("configmap", "c")

    status, refusal = request(proa.home, "PATCH", f"{CONFIG_MAPS}/c", change(beyond))
    assert status in (413, 422), refusal
    assert proa.get("configmap", "c") == kept


def test_the_size_of_an_output_parameter(proa):
    def making(size):
        step = shell("step", f"head -c {size} /dev/zero | tr '\\0' x >/tmp/out")
        step["outputs"] = {"parameters": [{"name": "out", "valueFrom": {"path": "/tmp/out"}}]}
        return workflow(step)

    proa("run", proa.write(making(16 * MIB)))
    assert "16 MiB" in proa("run", proa.write(making(16 * MIB + 1)), code=1).stderr
    assert resident_mib(proa.engine_pid()) < 500
