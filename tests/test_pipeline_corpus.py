"""Kubeflow's own compiled pipelines, and proa's examples."""

import json
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from harness import PROJECT
from pipeline_harness import claim, flags, name_of, resource, sdk_python, with_kfp

AT_ONCE = 4
NAMING_OUTSIDE_SERVICES = ("basic", "sidecar", "volume_snapshotop_")
LEFT_TO_CHANCE = ("timeout", "coin", "recursive_do_while")
V1_PARAMETERS = {
    "resourceop_basic": {"username": "dXNlcg==", "password": "d29yZA=="},
    "volumeop_basic": {"size": "1Gi"},
}
V1_OBJECTS = {
    "artifact_passing_using_volume": claim("data-volume"),
    "volume": resource("Secret", "user-gcp-sa", stringData={"user-gcp-sa.json": "{}"}),
}


def run_all(proa, jobs):
    """The status of each (files, parameters). Each has its own namespace, for its claims' names."""

    def run(number, job):
        files, parameters = job
        more = [*flags(parameters), "-n", f"n{number}", "-o", "json"]
        result = proa("run", *files, *more, code=None, timeout=600)
        if not result.stdout:
            return {"phase": "Refused", "message": result.stderr}
        return json.loads(result.stdout)["status"]

    with_kfp(proa)
    with ThreadPoolExecutor(AT_ONCE) as pool:
        return list(pool.map(run, range(len(jobs)), jobs))


@pytest.mark.slow
def test_v2_files_end_as_expected(proa, corpus):
    folder = corpus / "pipelines-v2"
    cases = [json.loads(line) for line in (folder / "expected.jsonl").read_text().splitlines()]
    assert {folder / case["file"] for case in cases} == set(folder.glob("run/*"))
    ends = run_all(proa, [([folder / case["file"]], case["params"]) for case in cases])

    def agrees(case, status):
        outputs = {name: status.get("outputs", {}).get(name) for name in case["outputs"]}
        # As text, since 4 and 4.0 are equal in Python.
        return (status["phase"], repr(outputs)) == (case["phase"], repr(case["outputs"]))

    wrong = [(case, end) for case, end in zip(cases, ends, strict=True) if not agrees(case, end)]
    assert wrong == []


def test_v1_files_succeed_or_at_least_end(proa, corpus):
    files = sorted(corpus.glob("pipelines-v1/*.yaml"))
    files = [file for file in files if not file.stem.startswith(NAMING_OUTSIDE_SERVICES)]
    # The working folder stays empty, since `volume` pastes a listing of it into a script.
    needs = {stem: [proa.write(one, name=f"../{stem}.yaml")] for stem, one in V1_OBJECTS.items()}
    jobs = [([*needs.get(f.stem, []), f], V1_PARAMETERS.get(f.stem, {})) for f in files]
    ends = dict(zip([file.stem for file in files], run_all(proa, jobs), strict=True))

    assert len(ends) > 10
    others = {stem: status for stem, status in ends.items() if status["phase"] != "Succeeded"}
    assert set(others) <= set(LEFT_TO_CHANCE), others
    assert all(status["phase"] == "Failed" for status in others.values()), others


def test_valid_files_pass_the_check(proa, corpus):
    patterns = "pipelines-v1/*.yaml", "pipelines-v2/valid/*", "pipelines-v2/run/*"
    files = [file for pattern in patterns for file in corpus.glob(pattern)]
    assert len(files) > 100
    assert proa("check", *files).stdout.count(" is valid\n") == len(files)


def test_invalid_files_are_refused(proa, corpus):
    files = list(corpus.glob("pipelines-v2/invalid/*"))
    assert files
    for file in files:
        assert file.name in proa("check", file, code=2).stderr
        assert file.name in proa("run", file, code=2).stderr
    assert proa.get("runs") == []


@pytest.mark.slow
def test_the_volume_examples_agree_with_each_other_and_themselves(proa):
    # The Python that the tests' own environment was made from, as on a fresh machine.
    path = [Path(sys.base_prefix, "bin"), "/usr/bin", "/bin"]
    if uv := shutil.which("uv"):
        (proa.root / "bin").mkdir()
        (proa.root / "bin/uv").symlink_to(uv)
        path.append(proa.root / "bin")
    proa.env["PATH"] = ":".join(map(str, path))
    proa.env.pop("PYTHONDONTWRITEBYTECODE", None)

    def accuracies(example):
        proa("example", example)
        for _ in range(2):
            command = ["run", "pipeline.yaml", "-o", "json"]
            run = json.loads(proa(*command, cwd=proa.work / example, timeout=900).stdout)
            assert not run["status"]["steps"].get("cached")
            described = proa("describe", "run", name_of(run)).stdout
            metric = float(re.search(r"evaluate +accuracy +(\S+)", described)[1])
            fetched = proa.root / name_of(run)
            proa("fetch", name_of(run), "--step", "evaluate", "--to", fetched)
            output = "Output" if example == "volume-v2" else "evaluate-accuracy"
            assert float((fetched / output).read_text()) == metric
            assert example == "volume-v1" or run["status"]["outputs"] == {"accuracy": metric}
            yield metric

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda name: list(accuracies(name)), ["volume-v1", "volume-v2"])
    assert len({*first, *second}) == 1 and first[0] > 0.98


def test_an_examples_yaml_is_what_its_python_compiles_to(tmp_path, generation):
    def content(folder):
        documents = list(yaml.safe_load_all((folder / "pipeline.yaml").read_text()))
        # kfp 1.8 notes the time there.
        documents[0].get("metadata", {}).pop("annotations", None)
        return documents

    example = PROJECT / f"examples/volume-{generation}"
    source = shutil.copy(example / "pipeline.py", tmp_path)
    subprocess.run([sdk_python(generation), source], check=True)
    assert content(tmp_path) == content(example)
