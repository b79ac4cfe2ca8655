"""A state directory that is full, read-only or damaged gives a clear error, and then recovers."""

import contextlib
import errno
import os
import random
import re
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest
from harness import Proa, eventually, experiment, is_alive, job, last_condition, named, require
from pipeline_harness import WAIT_FOR_GO, dag, name_of, shell, workflow
from survival_harness import (
    assert_works,
    config_map,
    kill_all,
    processes,
    release,
    request,
    start_held_trial,
    stump,
)

JOBS = "/apis/batch/v1/namespaces/default/jobs"
FULL = re.compile("disk is full|No space left")


class OnSmallDisk(Proa):
    """Its state directory is a tmpfs that only its own processes have, and that goes with them."""

    def __init__(self, root):
        super().__init__(root)
        self.home.mkdir()
        script = 'mount -t tmpfs -o size=24m tmpfs "$0" && echo mounted && exec cat'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, self.home]
        self.holder = self.spawn(command, stdin=subprocess.PIPE)
        self.inside = ["nsenter", "--target", self.holder.pid, "--user", "--mount"]
        self.inside += ["--preserve-credentials", "--wd"]
        self.disk = Path(f"/proc/{self.holder.pid}/root{self.home}")

    def start(self, *args, **options):
        return self.spawn([*self.inside, self.binary, *args], **options)

    def remount(self, options):
        mount = self.spawn([*self.inside, "mount", "-o", f"remount,{options}", self.home])
        assert mount.wait(timeout=60) == 0, mount.stderr.read()

    @contextlib.contextmanager
    def full(self):
        ballast = self.disk / "ballast"
        # A log's last page would still take a few lines.
        for path in ballast, *self.disk.glob("engine.log"):
            with path.open("ab", buffering=0) as file, pytest.raises(OSError) as refusal:
                for _ in range(64):
                    file.write(b"\n" * (1 << 20))
            assert refusal.value.errno == errno.ENOSPC
        yield
        ballast.unlink()


@pytest.fixture
def small(tmp_path):
    require(shutil.which("unshare") and shutil.which("nsenter"), "util-linux is not installed")
    proa = OnSmallDisk(tmp_path)
    try:
        require(proa.holder.stdout.readline(), "the system refuses a private mount namespace")
        yield proa
    finally:
        kill_all(proa)


def test_a_full_disk_refuses_writes_and_loses_no_running_work(small):
    step = shell("step", f"echo $$$$ >>step; {WAIT_FOR_GO}; echo done")
    flow = workflow(dag("main", step=[], last=["step"]), step, shell("last", "echo ran >>last"))
    small("run", "--detach", small.write(named(flow, "flow")))
    pids = [start_held_trial(small), *eventually(lambda: small.lines("step"))]
    large = small.write(config_map("large", "x" * 200_000))

    with small.full():
        refusal = small("apply", large, code=1).stderr
        assert FULL.search(refusal) and "objects.db" in refusal
        another = small.write(experiment("true", name="another"), name="another.yaml")
        for work in another, small.write(named(flow, "next"), name="next.yaml"):
            refusal = small("run", work, code=1).stderr
            assert FULL.search(refusal) and "invalid" not in refusal
        assert [name_of(one) for one in small.get("experiments")] == ["e"]
        assert small.get("configmaps") == []
    release(small)

    assert "best loss=1" in small("watch", "e").stdout
    small("watch", "run", "flow")
    assert small.lines("pids") + small.lines("step") == list(map(str, pids))
    assert small.lines("last") == ["ran"]
    small("apply", large)


def test_work_that_ends_on_a_full_disk_is_recorded_once_there_is_room(small):
    script = f"echo loss=1; echo $$$$ >>pids; {WAIT_FOR_GO}"
    small("run", "--detach", small.write(experiment(script, job_spec={"backoffLimit": 3})))
    (pid,) = eventually(lambda: small.lines("pids"))
    (engine,) = processes(small, "engine")
    with small.full():
        release(small)
        eventually(lambda: not processes(small, "shim"))
        assert small.get("trials")

    assert "best loss=1" in small("watch", "e").stdout
    assert small.lines("pids") == [pid]
    assert [one.pid for one in processes(small, "engine")] == [engine.pid]


@pytest.mark.parametrize("is_new", [True, False])
def test_an_engine_that_a_full_disk_keeps_from_starting_says_so(small, is_new):
    if not is_new:
        small("apply", small.write(config_map("kept")))
        small("stop")
        # The next engine would find room in these.
        for spare in small.disk.glob("*-shm"):
            spare.unlink()
    with small.full():
        assert FULL.search(small("get", "trials", code=1).stderr)

    assert_works(small)
    assert len(small.get("configmaps")) == (not is_new)


def test_a_log_that_fills_the_disk_can_be_emptied_and_its_job_deleted(small):
    small("apply", small.write(named(job("yes; touch filled; sleep 600"), "chatty")))
    eventually((small.work / "filled").exists)

    assert "free some space" in small("delete", "job", "chatty", code=1).stderr
    (log,) = small.disk.glob("pods/*/main.0.log")
    log.write_bytes(b"")
    small("delete", "job", "chatty")
    eventually(lambda: not processes(small, "workload") and not os.listdir(small.disk / "pods"))
    assert_works(small)


def test_a_read_only_state_directory_is_named(small):
    small("apply", small.write(config_map("kept")))
    small("stop")
    eventually(lambda: not processes(small, "engine", "spawner"))
    small.remount("ro")
    for command in ["get", "trials"], ["run", small.write(experiment("true"))], ["server"]:
        refusal = small(*command, code=1).stderr
        assert "Read-only file system" in refusal and str(small.home) in refusal

    small.remount("rw")
    assert_works(small)
    assert small.get("configmaps")


def garbage(content):
    return random.Random(1).randbytes(len(content))


def halved(content):
    return content[: len(content) // 2]


def hollowed(content):
    """A database's first page stays, so that it still opens."""
    return content[:4096] + garbage(content[4096:])


@pytest.mark.parametrize("damage", [garbage, halved, hollowed])
def test_a_damaged_database_is_named_and_can_be_restored(proa, damage):
    register = ["model", "register", stump(proa.work, 1), "--name", "stump", "--type", "lightgbm"]
    proa(*register)
    proa.run(experiment("echo loss=1"))
    run = name_of(proa.run(workflow(shell("step", "echo hello"))))
    readers = {
        "objects.db": ["get", "trials"],
        "series.db": ["logs", "e"],
        "pipelines.db": ["logs", run],
        "registry.db": ["model", "list"],
    }
    for name, reader in readers.items():
        before = proa(*reader).stdout
        proa("stop")
        path = proa.home / name
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        whole = path.read_bytes()
        path.write_bytes(damage(whole))
        try:
            refusal = proa(*reader, code=1, timeout=60).stderr
            assert str(path) in refusal and "restore" in refusal
            proa("stop")
            assert path.read_bytes() == damage(whole)
        finally:
            kill_all(proa)
            path.write_bytes(whole)
        assert proa(*reader).stdout.split()[:3] == before.split()[:3]


@pytest.mark.parametrize(
    "damage", [garbage, halved, lambda _: b""], ids=["garbage", "half", "empty"]
)
def test_a_damaged_access_file_is_named_with_its_remedy(proa, damage):
    before = proa("url").stdout
    proa("stop")
    path = proa.home / "access.json"
    path.write_bytes(damage(path.read_bytes()))

    refusal = proa("get", "trials", code=1).stderr
    path.unlink()
    assert str(path) in refusal and "deleting it" in refusal
    assert proa("url").stdout != before


@pytest.mark.parametrize("content", [b"", b'{"started":', b"\0\xff\n"], ids=repr)
def test_a_pod_whose_journal_is_damaged_fails_and_leaves_nothing(proa, content):
    pid = start_held_trial(proa)
    eventually(lambda: proa.get("pods")[0]["status"]["phase"] == "Running")
    proa("stop")
    (shim,) = processes(proa, "shim")
    shim.kill(proa)
    eventually(lambda: not is_alive(shim.pid))
    (proa.home / "pods" / shim.pod / "journal").write_bytes(content)

    try:
        proa("watch", "e", code=1)
        assert re.search("journal|lost", last_condition(proa.get("trials")[0])["message"], re.I)
        assert not is_alive(pid) and proa.lines("pids") == [str(pid)]
    finally:
        release(proa)
    assert_works(proa)


@pytest.mark.parametrize("damage", [garbage, None], ids=["garbage", "missing"])
def test_work_whose_caller_is_damaged_fails_and_runs_nowhere_else(proa, damage):
    proa("apply", proa.write(named(job("touch ran", suspend=True), "j")))
    proa("stop")
    (path,) = (proa.home / "callers").glob("[!.]*")
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()

    proa.get("jobs")
    resumed = request(proa.home, "PATCH", f"{JOBS}/j", {"spec": {"suspend": False}})
    assert resumed[0] == 200, resumed
    failure = proa("watch", "job", "j", code=1).stderr
    assert str(path) in failure if damage else "again" in failure
    assert not (proa.work / "ran").exists()
    assert_works(proa)


def test_rubbish_among_the_small_files_is_passed_over(proa):
    proa("url")
    proa("stop")
    for name in "engine.lock", "engine.sock", "pods/stray", "volumes/stray", "callers/stray":
        (proa.home / name).unlink(missing_ok=True)
        (proa.home / name).write_bytes(b"\xff" * 100)
    (proa.home / "callers/.default").write_bytes(b"\xff")

    assert_works(proa)
    assert proa("url").stdout.startswith("http://127.0.0.1:")
