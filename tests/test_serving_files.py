"""Environments files and InferenceServices are judged before anything runs."""

import re

import pytest
import yaml
from harness import PROJECT
from serving_harness import P4, environment, service, stored

TOKEN = "correct-horse-battery"
REMOTE = {"name": "far", "cluster": {"server": "https://127.0.0.1:1"}, "user": {"token": TOKEN}}
BOTH = {"min_available_percentage": 20, "max_unavailable_percentage": 20}


def write(proa, **keys):
    entries = [environment(), environment("far", is_default=False, k8s_config=REMOTE) | keys]
    return proa.write(entries, name="environments.yaml")


@pytest.mark.parametrize(
    "key, value",
    [
        ("max_cpu", "lots"),
        ("max_memory", "8 gigs"),
        ("max_allowed_replica", -1),
        ("max_cpu", "5m"),
        ("deployment_timeout", "ten minutes"),
        ("is_default", True),
        ("queue_resource_percentage", "a fifth"),
        ("default_deployment_config", {"min_replica": 1, "max_replica": 1, "cpu_request": "x"}),
        ("pod_disruption_budget", {"enabled": True}),
        ("pod_disruption_budget", {"enabled": True} | BOTH),
        ("pod_disruption_budget", {"enabled": True, "min_available_percentage": 120}),
        ("gpus", [P4 | {"values": ["one"]}]),
        ("topology_spread_constraints", [{"maxSkew": "wide"}]),
        ("k8s_config", {"name": "far", "user": {"token": TOKEN}}),
        ("k8s_config", REMOTE | {"user": TOKEN}),
        ("k8s_config", REMOTE | {"user": {"token": [TOKEN]}}),
    ],
    ids=lambda part: part if isinstance(part, str) else "",
)
def test_a_faulty_entry_is_named_with_its_key_and_without_its_credentials(proa, key, value):
    result = proa("check", write(proa, **{key: value}), code=2)
    assert "far" in result.stderr and key in result.stderr
    assert TOKEN not in result.stdout + result.stderr


def test_broken_yaml_beside_a_credential_does_not_quote_it(proa):
    path = proa.work / write(proa)
    proa("check", path)
    path.write_text(path.read_text().replace(f"token: {TOKEN}", f"token: {TOKEN}: ]"))

    for command in ["check"], ["server", "--listen", "127.0.0.1:0", "--environments"]:
        result = proa(*command, path, code=2)
        assert path.name in result.stderr and TOKEN not in result.stdout + result.stderr


def test_listings_hold_no_credentials(proa, serving):
    serving.configure(environment(), environment("far", is_default=False, k8s_config=REMOTE))
    listed = serving.api("/environments")
    assert {one["name"]: one["is_default"] for one in listed} == {"here": True, "far": False}

    shown = [serving.model("environments", *flags).stdout for flags in ([], ["-o", "json"])]
    assert all("far" in text for text in shown)
    assert TOKEN not in f"{listed}{shown}{(proa.home / 'engine.log').read_text()}"


def test_without_a_file_there_is_one_environment(proa, serving):
    proa.configure("")
    assert [one["name"] for one in serving.api("/environments")] == ["default"]


def test_a_file_from_windows_is_the_same(proa):
    path = proa.work / write(proa, max_cpu=8, queue_resource_percentage=20)
    clean = proa("check", path)
    path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    saved = proa("check", path)
    assert (saved.stdout, saved.stderr) == (clean.stdout, clean.stderr)


def test_merlins_files_are_judged_as_their_names_say(corpus, proa):
    files = sorted((corpus / "merlin").glob("*.yaml"))
    assert len(files) == 4
    for file in files:
        is_invalid = file.name.startswith("invalid")
        errors = proa("check", file, code=2 if is_invalid else 0).stderr
        assert not is_invalid or ("id-dev" in errors and "pod_disruption_budget" in errors)


def test_kserves_files_need_only_a_place_that_proa_can_read(corpus, proa):
    files = sorted((corpus / "kserve").glob("*.yaml"))
    assert len(files) == 3
    for file in files:
        assert "storageUri" in proa("check", file, code=2).stderr
        text = re.sub(r"gs://[^\"]+", "pvc://models/iris", file.read_text())
        proa("check", proa.write(yaml.safe_load(text)))


@pytest.mark.parametrize(
    "made, field",
    [
        (service({}), "spec.predictor"),
        (service({"tensorflow": {"storageUri": "model"}}), "tensorflow"),
        (service(stored("model"), explainer={"containers": []}), "explainer"),
        (service(stored("model", minReplicas=3, maxReplicas=2)), "Replicas"),
        (service(stored("model", canaryTrafficPercent=101)), "canaryTrafficPercent"),
    ],
)
def test_a_faulty_service_names_the_field(proa, made, field):
    assert field in proa("check", proa.write(made), code=2).stderr


def test_the_image_has_the_onnx_runtime_that_one_machine_fetches():
    (version,) = re.findall(r"ONNXRUNTIME=(\S+)", (PROJECT / "scripts/build-root").read_text())
    sources = (PROJECT / "crates/proa-predict/src").rglob("*.rs")
    assert any(f'"{version}"' in source.read_text() for source in sources)
    assert f"onnxruntime=={version}\n" in (PROJECT / "tests/requirements-serving.txt").read_text()
