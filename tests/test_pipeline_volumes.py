"""Claims, mounts and snapshots, through every call that the SDKs have for them."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest
from harness import BINARY, Proa, eventually, require
from pipeline_harness import Pipelines, claim, name_of

NOBODY = 65534


def folders(proa):
    return {
        name_of(one): Path(one["metadata"]["annotations"]["volumes.proa.dev/folder"])
        for one in proa.get("pvc")
    }


def test_a_deleted_claim_is_made_and_filled_again_on_each_run(proa, pipelines, generation):
    for _ in range(2):
        assert not pipelines.run(f"{generation}/deleted_volume")["status"]["steps"].get("cached")
        eventually(lambda: proa.get("pvc") == [])
    assert proa.lines("log") == [str(os.getuid())] * 2


def test_each_run_writes_its_own_claim_which_describe_shows(proa, pipelines, generation):
    runs = [pipelines.run(f"{generation}/kept_volume") for _ in range(2)]
    found = folders(proa)
    assert len(found) == 2
    for run in runs:
        (name,) = run["status"]["claims"]
        assert name.endswith("-data")
        assert (found[name] / "file").read_text() == "kept\n"
        assert str(found[name]) in proa("describe", "run", name_of(run)).stdout
        assert str(found[name]) in proa("describe", "pvc", name).stdout
        assert "it mounts" in pipelines.steps(run)["write"]["cache"]

    proa("delete", "pvc", "--all")
    eventually(lambda: not any(folder.exists() for folder in found.values()))


def test_an_existing_claim_carries_data_between_runs(proa, pipelines, generation):
    proa("apply", proa.write(claim("given")))
    for _ in range(2):
        pipelines.run(f"{generation}/existing_claim", claim="given")
    assert proa.lines("log") == ["1", "2"]


def test_a_missing_claim_fails_its_step_by_name(pipelines, generation):
    run = pipelines.run(f"{generation}/existing_claim", claim="absent", code=1)
    assert "`absent`" in run["status"]["message"]


def test_pvolume_puts_steps_in_order(proa, pipelines):
    pipelines.run("v1/volume_chain")
    assert proa.lines("seen") == ["12345"]


def test_steps_on_one_volume_run_together_until_after_joins_them(proa, pipelines):
    pipelines.run("v1/volume_diamond")
    assert proa.lines("log") == ["l", "r", "last"]


def test_mount_pvc_and_add_volume_mount(proa, pipelines):
    pipelines.run("v1/hand_mounted", proa.write(claim("given")))
    assert proa.lines("log") == ["shared", "refused"]
    assert (folders(proa)["given"] / "part/file").read_text() == "shared\n"


def test_a_snapshot_restores_what_the_volume_held(proa, pipelines):
    pipelines.run("v1/snapshot")
    assert proa.lines("log") == ["before", "after"]
    (snapshot,) = proa.get("volumesnapshots")
    assert snapshot["status"]["readyToUse"]


@pytest.fixture
def unprivileged(compiled):
    require(os.getuid() == 0, "only root can become another user")
    # pytest's own folders are closed to other users.
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder)
        proa = Proa(root, Path(shutil.copy(BINARY, root)), user=NOBODY)
        pipelines = Pipelines(proa, shutil.copytree(compiled, root / "compiled"))
        proa.env |= {"HOME": folder, "PATH": "/usr/bin:/bin"}
        for path in root, proa.work, pipelines.compiled:
            os.chown(path, NOBODY, NOBODY)
        try:
            yield pipelines
        finally:
            proa.close()


def test_volumes_and_fixed_paths_need_no_root(unprivileged):
    for name in "v1/deleted_volume", "v2/deleted_volume", "v1/snapshot", "v1/loop_files":
        unprivileged.run(name)
    log = unprivileged.proa.lines("log")
    assert log[:4] == [str(NOBODY), str(NOBODY), "before", "after"]
    assert sorted(log[4:]) == ["1=1", "2=2", "3=3"]
    assert not Path("/elsewhere").exists()
