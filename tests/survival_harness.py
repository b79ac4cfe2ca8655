"""Finds a test's own processes, calls its engine's socket, and serves a model with no library."""

import contextlib
import http.client
import json
import os
import signal
import socket
from dataclasses import dataclass
from pathlib import Path

from harness import eventually, experiment, observed
from pipeline_harness import WAIT_FOR_GO
from serving_harness import service, stored

CONFIG_MAPS = "/api/v1/namespaces/default/configmaps"
SERVICES = "/apis/serving.kserve.io/v1beta1/namespaces/default/inferenceservices"
# What a caller sees of a listener that is away, or goes away.
CUT = (OSError, http.client.HTTPException)

STUMP = """\
tree
num_tree_per_iteration=1
max_feature_idx=0
objective=regression
feature_names=x
feature_infos=[0:1]

Tree=0
num_leaves=2
num_cat=0
split_feature=0
threshold=0.5
decision_type=2
left_child=-1
right_child=-2
leaf_value=0 {answer}

end of trees
"""


def stump(folder, answer):
    """A LightGBM model that predicts `answer` for the row [1]."""
    path = folder / f"stump-{answer}.txt"
    path.write_text(STUMP.format(answer=answer))
    return path


def stump_service(proa, answer, name="s", **more):
    return service(stored(stump(proa.work, answer), "lightgbm", **more), name)


class SocketConnection(http.client.HTTPConnection):
    def __init__(self, home, timeout=60):
        super().__init__("localhost", timeout=timeout)
        self.home = home

    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        with socket_path(self.home) as path:
            self.sock.connect(path)


@contextlib.contextmanager
def socket_path(home):
    """A test's folder may have a longer path than a socket's address holds."""
    folder = os.open(home, os.O_RDONLY)
    try:
        yield f"/proc/self/fd/{folder}/engine.sock"
    finally:
        os.close(folder)


def request(home, method, path, body=None):
    """The status and JSON of the engine's answer. Unlike a command, this starts no engine."""
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    with contextlib.closing(SocketConnection(home)) as connection:
        connection.request(method, path, body and json.dumps(body), {"Content-Type": kind})
        response = connection.getresponse()
        return response.status, json.loads(response.read() or "null")


def config_map(name, value=""):
    metadata = {"name": name}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"v": value}}


@dataclass(frozen=True)
class Process:
    pid: int
    parent: int
    start: int
    words: tuple
    role: str
    pod: str | None

    @staticmethod
    def read(proa, pid):
        """None unless it lives, and has inherited this test's state directory."""
        folder = Path(f"/proc/{pid}")
        try:
            entries = os.fsdecode((folder / "environ").read_bytes()).split("\0")
            if f"PROA_HOME={proa.home}" not in entries:
                return None
            fields = (folder / "stat").read_text().rpartition(") ")[2].split()
            words = tuple(os.fsdecode((folder / "cmdline").read_bytes()).split("\0")[:-1])
            place = Path(os.readlink(folder / "cwd"))
        except OSError:
            return None
        pod = dict(entry.partition("=")[::2] for entry in entries).get("PROA_POD_UID")
        command = words[1] if len(words) > 1 else ""
        if pod:
            role = {"serve": "replica", "gateway": "gateway"}.get(command, "workload")
        elif command == "__shim" and place.parent == proa.home / "pods":
            role, pod = "shim", place.name
        else:
            role = {"__shim": "spawner", "engine": "engine"}.get(command, "command")
        return Process(pid, int(fields[1]), int(fields[19]), words, role, pod)

    def kill(self, proa):
        """Whether it was still there. A number that has passed to another process is spared."""
        with contextlib.suppress(ProcessLookupError):
            now = Process.read(proa, self.pid)
            if now and now.start == self.start:
                os.kill(self.pid, signal.SIGKILL)
                return True
        return False


def processes(proa, *roles):
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    found = (Process.read(proa, pid) for pid in pids)
    return [one for one in found if one and (not roles or one.role in roles)]


def kill_all(proa):
    """Ends every process of this test's, whatever state its files are in."""
    eventually(lambda: not [one.kill(proa) for one in processes(proa)])


def resident_mib(pid):
    """The most memory that a process has ever held."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) >> 10


def release(proa):
    """Lets the scripts go on that wait with WAIT_FOR_GO."""
    (proa.work / "go").touch()


def start_held_trial(proa, **spec):
    """The process of the experiment `e`, whose only trial reports a loss of 1 once released."""
    script = f"echo $$$$ >>pids; {WAIT_FOR_GO}; echo loss=1"
    proa("run", "--detach", proa.write(experiment(script, **spec)))
    return int(eventually(lambda: proa.lines("pids"))[0])


def assert_works(proa):
    final = proa.run(experiment("echo loss=2", name="afterwards"))
    assert observed(final)["latest"] == "2"
