"""Both volume examples give on a cluster what they give on one machine, run after run."""

import json
from pathlib import Path

from harness import PROJECT
from pipeline_harness import name_of, with_kfp
from volumes import add_runner, provisioner

EXAMPLES = [PROJECT / f"examples/volume-{generation}/pipeline.yaml" for generation in ("v1", "v2")]


def accuracies(place):
    """Runs the examples side by side."""
    runs = json.loads(place("run", *EXAMPLES, "-o", "json", timeout=400).stdout)["items"]
    found = []
    for run in runs:
        assert "cached" not in run["status"]["steps"]
        place("fetch", name_of(run), "--step", "evaluate")
        (metrics,) = (place.work / name_of(run)).glob("*metrics.metadata.json")
        found.append(json.loads(metrics.read_text())["accuracy"])
    assert runs[1]["status"]["outputs"] == {"accuracy": found[1]}
    return found


def test_the_examples_give_the_same_everywhere(cluster, kubectl, remote, proa):
    with_kfp(proa)
    # The test cluster has no route out, and only pip is content with the packages that are there.
    folders = proa.env["PATH"].split(":")
    proa.env["PATH"] = ":".join(one for one in folders if not Path(one, "uv").exists())
    add_runner(kubectl)
    expected = accuracies(proa)
    assert expected[0] == expected[1] > 0.95
    with provisioner(cluster, kubectl):
        assert accuracies(remote) == expected
        assert accuracies(remote) == expected
    assert not kubectl.get("pods")
