"""Merlin's own SDK, in the scenarios of tests/merlin."""

import json

import pytest
from harness import PROJECT, eventually
from serving_harness import python_with


@pytest.fixture
def scenario(proa, serving, trained):
    def run(name):
        file, url = PROJECT / f"tests/merlin/{name}.py", proa("url").stdout.strip()
        process = proa.spawn([python_with("merlin"), file, url, trained.folder])
        out, err = process.communicate(timeout=300)
        assert process.returncode == 0, out + err
        return json.loads(out.splitlines()[-1])

    return run


@pytest.mark.slow
def test_a_model_is_logged_deployed_served_redeployed_and_deleted(proa, scenario, trained):
    facts = scenario("lifecycle")

    assert [trained.author(answer) for answer in facts.pop("answers")] == ["small"] * 4 + ["large"]
    assert "400" in facts.pop("undeploy") and "400" in facts.pop("delete")
    assert "max_cpu" in facts.pop("ceiling")
    assert facts == {
        "default": "here",
        "logged": ["small", 0.25, "diabetes"],
        "labelled": [2],
        "serving": ["serving"],
        "kept": ["123m", "234Mi", 2, "serving"],
        "target": 100,
        "moved": ["terminated", "serving"],
        "versions": [2],
        "models": [],
    }
    for kind in "inferenceservices", "modelendpoints", "deployments", "services", "pods":
        eventually(lambda kind=kind: not proa.get(kind, "-n", "team"))


def test_a_scikit_learn_model_answers_and_a_corrupt_one_raises(scenario, trained):
    facts = scenario("scikit")

    assert trained.author(facts["answer"]) == "sklearn"
    assert facts["corrupt"].startswith("ModelEndpointDeploymentError")
    assert "model.bst" in facts["corrupt"]


def test_a_python_class_gets_its_artifacts(scenario, serving):
    serving.use_python("merlin")
    assert scenario("pyfunc") == {"answer": {"scaled": 42}}


def test_a_custom_model_gets_its_files_variables_and_secrets(proa, scenario):
    facts = scenario("custom")

    assert "database" in facts["missing"] and "UPI" in facts["upi"]
    assert facts["secrets"] == [["database"], []]
    same = {"TAG": "a", "CARAML_MODEL_NAME": "own", "CARAML_MODEL_VERSION": "1"}
    for answer, secret in zip(facts["answers"], ["correct-horse", "battery-staple"], strict=True):
        assert answer["variables"] == same | {"PASSWORD": secret}
        assert answer["files"] == ["model.properties", "weights"]
    for kind in "inferenceservices", "deployments", "pods":
        assert "battery-staple" not in json.dumps(proa.get(kind, "-n", "team"))
