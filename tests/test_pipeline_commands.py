"""What the terminal shows of a pipeline and its runs."""

import contextlib
import fcntl
import json
import os
import pty
import re
import struct
import termios
from pathlib import Path

from harness import eventually
from pipeline_harness import WAIT_FOR_GO, name_of


def graph(pipelines, name, *flags):
    return pipelines.proa("graph", pipelines.file(name), *flags).stdout


def edges(pipelines, name, *flags):
    found = json.loads(graph(pipelines, name, "-o", "json", *flags))
    assert {end for edge in found["edges"] for end in edge} <= set(found["nodes"])
    return dict(zip(map(tuple, found["edges"]), found["edgeKinds"], strict=True))


def test_a_volume_chain_is_drawn_with_five_edges_of_its_nine(proa, pipelines):
    names = ["make-data", *(f"step-{n}" for n in range(1, 6))]
    chain = set(zip(names, names[1:], strict=False))
    assert set(edges(pipelines, "v1/volume_chain")) == chain
    mounts = {("make-data", name) for name in names[1:]}
    assert set(edges(pipelines, "v1/volume_chain", "--all-edges")) == chain | mounts
    assert not proa.home.exists()


def test_each_notation_tells_the_kinds_of_edge_apart(pipelines):
    assert edges(pipelines, "v1/volume_diamond") == {
        ("make-data", "left"): "volume",
        ("make-data", "right"): "volume",
        ("left", "join"): "volume",
        ("right", "join"): "volume",
        ("join", "tell"): "data",
        ("tell", "last"): "order",
    }
    table = graph(pipelines, "v1/volume_diamond")
    assert re.search(r"^tell +step +join \(data\)", table, re.M)

    dot = graph(pipelines, "v1/volume_diamond", "-o", "dot")
    styles = re.findall(r'" -> "\S+" \[style=(\w+)', dot)
    assert dot.startswith("digraph") and sorted(styles) == ["bold"] * 4 + ["dashed", "solid"]

    mermaid = graph(pipelines, "v1/volume_diamond", "-o", "mermaid")
    arrows = re.findall(r"^  n\d+ (\S+) n\d+$", mermaid, re.M)
    assert mermaid.startswith("flowchart") and sorted(arrows) == ["-->", "-.->"] + ["==>"] * 4


def test_a_v2_graph_has_its_volumes_and_groups(pipelines):
    assert edges(pipelines, "v2/deleted_volume") == {
        ("createpvc", "write"): "volume",
        ("write", "read"): "volume",
        ("read", "deletepvc"): "volume",
    }
    assert re.search(
        r"^for-loop-\d +loop .*\n  write +step", graph(pipelines, "v2/loop_files"), re.M
    )
    assert "subgraph cluster" in graph(pipelines, "v2/compare", "-o", "dot")


def test_a_pipe_gets_outputs_on_stdout_and_plain_progress_on_stderr(proa, pipelines):
    result = proa("run", pipelines.file("v2/echo"), "-p", "text=a=b")
    assert result.stdout.split() == ["Output", "a=b"]
    assert re.findall("^✓ (\\S+)", result.stderr, re.M) == ["first", "second"]
    assert "\x1b" not in result.stderr
    assert re.search(r"^echo +.*Succeeded", proa("get", "runs").stdout, re.M)


def test_a_failure_shows_the_steps_log_and_the_way_on(proa, pipelines):
    file = pipelines.file("v2/three_steps")
    told = proa("run", file, "-p", "second=echo out of $((6 * 7)) >&2; exit 3", code=1).stderr
    assert "out of 42" in told and "code 3" in told and "proa retry" in told


def test_a_terminal_gets_a_live_tree(proa, pipelines):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 100, 0, 0))
    os.set_blocking(ours, False)
    command = ["run", pipelines.file("v2/guarded"), "-p", f"body={WAIT_FOR_GO}"]
    follower = proa.start(*command, stderr=theirs, env=proa.env | {"TERM": "xterm"})
    written = bytearray()

    def screen():
        with contextlib.suppress(BlockingIOError):
            written.extend(os.read(ours, 1 << 16))
        return re.sub(r"\x1b\[[\d;?]*\w", "", written.decode(errors="replace"))

    try:
        eventually(lambda: re.search(r"● exit-handler-1\s+  ● work", screen()))
        (proa.work / "go").touch()
        eventually(lambda: "succeeded" in screen())
        assert re.search(r"✓ exit-handler-1\s+  ✓ work.*\s+  ✓ after.*\s+✓ clean", screen())
        assert follower.wait(timeout=60) == 0
    finally:
        os.close(ours)
        os.close(theirs)


def test_logs_by_step(proa, pipelines):
    run = name_of(pipelines.run("v1/three_steps", second="echo one; echo two >&2"))
    assert proa("logs", run, "second").stdout == "one\ntwo\n"
    assert proa("logs", run, "--step", "second", "--tail", "1").stdout == "two\n"
    assert proa("logs", run).stdout == "==> second <==\none\ntwo\n==> third <==\nfirst\n"
    assert "second" in proa("logs", run, "secnod", code=2).stderr


def test_logs_follow_a_running_step_and_keep_every_attempt(proa, pipelines):
    fail_once = "[ -e tried ] || { touch tried; echo once; exit 1; }"
    body = f"{fail_once}; echo again; {WAIT_FOR_GO}; echo done"
    run = pipelines.start("v2/retried", body=body)
    follower = proa.start("logs", name_of(run), "work", "-f")
    assert "again\n" in follower.stdout
    (proa.work / "go").touch()
    assert follower.stdout.read() == "done\n"
    assert follower.wait(timeout=60) == 0
    assert proa("logs", name_of(run), "work").stdout == (
        "==> work, attempt 1 <==\nonce\n==> work, attempt 2 <==\nagain\ndone\n"
    )


def test_describe_shows_metrics_and_lineage(proa, pipelines):
    run = name_of(pipelines.run("v2/artifacts", rows=2))
    described = proa("describe", run).stdout
    for row in r"Phase:? +Succeeded", "rows +2", "✓ prepare", r"train +score +0\.5":
        assert re.search(row, described), described
    assert f"made by prepare of run/{run}" in proa("describe", run, "-s", "train").stdout
    assert f"read by train of run/{run}" in proa("describe", run, "-s", "prepare").stdout


def files(folder):
    found = [path for path in folder.rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_text() for path in found}


def test_fetch_copies_a_past_runs_outputs(proa, pipelines):
    run = name_of(pipelines.run("v2/artifacts", rows=2))
    pipelines.run("v2/artifacts", rows=5)
    proa("stop")
    proa("fetch", run)

    fetched = files(proa.work / run)
    assert fetched["outputs/rows"] == "2"
    assert fetched["outputs/model"] == fetched["steps/train/model"] == "trained on 2"
    assert fetched["steps/prepare/data/parts/rows.txt"] == "row\nrow\n"
    assert json.loads(fetched["steps/train/metrics.metadata.json"]) == {"score": 0.5}
    assert "--to" in proa("fetch", run, code=2).stderr

    proa("fetch", run, "--step", "prepare", "--to", "one")
    assert set(files(proa.work / "one")) == {"data/parts/rows.txt", "data.metadata.json"}


def test_fetch_says_what_has_been_deleted(proa, pipelines):
    run = pipelines.run("v2/artifacts")
    Path(run["status"]["outputs"]["model"]).unlink()
    assert "has been deleted" in proa("fetch", name_of(run), code=1).stderr


def test_deleting_a_run_removes_its_artifacts(proa, pipelines):
    run = pipelines.run("v2/artifacts")
    proa("delete", "run", name_of(run))
    eventually(lambda: not Path(run["status"]["outputs"]["model"]).exists())
