"""Too few file descriptors, too many callers, a slow watcher and too much output."""

import contextlib
import json
import os
import re
import resource
import select
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from harness import (
    EXPERIMENT_LABEL,
    eventually,
    experiment,
    is_alive,
    job,
    last_condition,
    named,
    observed,
    require,
)
from model_harness import Server
from pipeline_harness import WAIT_FOR_GO, name_of, shell, workflow
from serving_harness import ONE_ROW, call
from survival_harness import (
    CONFIG_MAPS,
    SocketConnection,
    assert_works,
    config_map,
    kill_all,
    processes,
    release,
    request,
    resident_mib,
    socket_path,
    start_held_trial,
    stump,
    stump_service,
)

FILES = resource.RLIMIT_NOFILE
ANSWER = (200, '{"predictions":[1.0]}')
FLOOD_MIB = 80


def open_files(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


@contextlib.contextmanager
def files_limited(pid, count):
    soft, hard = resource.prlimit(pid, FILES)
    resource.prlimit(pid, FILES, (count, hard))
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(pid, FILES, (soft, hard))


@pytest.fixture
def bounded(proa):
    """Fails the test if the engine has held a flood in memory."""
    proa("url")
    assert_works(proa)
    engine = proa.engine_pid()
    before = resident_mib(engine)
    yield
    assert resident_mib(engine) - before < FLOOD_MIB


def engine_log(proa):
    return (proa.home / "engine.log").read_text()


def test_a_command_with_too_few_descriptors_says_so(proa):
    refused = 0
    for count in range(8, 40, 3):
        command = ["prlimit", f"--nofile={count}", proa.binary, "get", "trials"]
        process = proa.spawn(command)
        error = process.communicate(timeout=30)[1]
        kill_all(proa)
        if process.returncode:
            refused += 1
            assert re.match("error: .*open files", error, re.S), f"with {count}: {error}"
    assert refused
    assert_works(proa)


def test_a_trial_that_ends_while_descriptors_are_out_keeps_its_result(proa):
    pid = start_held_trial(proa)
    eventually(lambda: proa.get("pods")[0]["status"]["phase"] == "Running")
    with files_limited(proa.engine_pid(), 0):
        release(proa)
        eventually(lambda: not is_alive(pid) and "open files" in engine_log(proa))

    assert "best loss=1" in proa("watch", "e").stdout
    assert proa.lines("pids") == [str(pid)]


def test_pods_wait_for_descriptors(proa):
    proa.configure("[node]\ncpu = 64\n")
    proa("url")
    engine, count = proa.engine_pid(), 24
    script = f"echo ran >>log; {WAIT_FOR_GO}"
    wide = named(job(script, completions=count, parallelism=count, backoffLimit=count * 9), "j")
    with files_limited(engine, open_files(engine) + count // 2):
        proa("apply", proa.write(wide))
        eventually(lambda: proa.lines("log"))
        eventually(lambda: "open files" in engine_log(proa))
    release(proa)

    proa("watch", "job", "j")
    assert len(proa.lines("log")) == count and proa.engine_pid() == engine


def test_a_watcher_that_does_not_read_delays_nobody_and_is_told_to_list_again(proa, bounded):
    first = request(proa.home, "POST", CONFIG_MAPS, config_map("c"))[1]["metadata"]
    with contextlib.closing(SocketConnection(proa.home)) as watcher:
        watcher.request("GET", f"{CONFIG_MAPS}?watch=1&resourceVersion={first['resourceVersion']}")
        for turn in range(FLOOD_MIB):
            change = {"data": {"v": f"{turn} ".ljust(1 << 20, "x")}}
            assert request(proa.home, "PATCH", f"{CONFIG_MAPS}/c", change)[0] == 200
        assert_works(proa)
        *changes, last = map(json.loads, watcher.getresponse())

    turns = [int(change["object"]["data"]["v"].split()[0]) for change in changes]
    assert turns == list(range(len(turns)))
    assert (last["type"], last["object"]["code"]) == ("ERROR", 410)
    assert proa.get("configmap", "c")["data"] == change["data"]


def test_a_log_without_line_breaks_is_read_and_its_end_is_kept(proa, bounded):
    flood = f"head -c {FLOOD_MIB}M /dev/zero | tr '\\0' x"
    final = proa.run(experiment(f"echo loss=2; {flood}; printf ' loss=1'"))
    run = proa.run(workflow(shell("step", f"{flood}; printf ' loss=1'")))

    assert (observed(final)["max"], observed(final)["latest"]) == ("2", "1")
    eventually(lambda: not proa.get("pods"))
    kept = proa("logs", "e").stdout
    assert kept.rstrip().endswith(" loss=1") and len(kept) < 5 << 20
    assert len(proa("describe", name_of(run), "--step", "step").stdout) < 1 << 20
    proa("delete", "run", name_of(run))


def test_an_endless_log_delays_no_other_work_and_can_be_cancelled(proa, bounded):
    # A cancel waits until every value is stored, so their number must not grow with a slow disk.
    values = "yes loss=1 | head -n 1000000"
    # The count only protects the test's disk.
    text = "for n in $(seq 2000); do yes $(seq 50) | head -n 1000; sleep .01; done"
    script = f"{values}; {text}; sleep 600"
    proa("run", "--detach", proa.write(experiment(script)))
    eventually(lambda: processes(proa, "workload"))
    (pod,) = proa.get("pods", "-l", f"{EXPERIMENT_LABEL}=e")
    # It stalls after its first line.
    reader = proa.start("logs", "-f", "pod", name_of(pod))
    assert reader.stdout.readline() == "loss=1\n"
    assert_works(proa)

    proa("cancel", "e")
    eventually(lambda: not processes(proa, "workload"))
    assert last_condition(proa.get("experiment", "e"))["type"] == "Failed"


def test_the_log_of_a_server_is_trimmed(proa):
    container = {"name": "main", "image": "busybox:1"}
    container["command"] = ["sh", "-c", "head -c 80M /dev/zero | tr '\\0' x; echo end; sleep 600"]
    pod = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [container]}}
    proa("apply", proa.write(named(pod, "p")))
    (log,) = eventually(lambda: list(proa.home.glob("pods/*/main.0.log")))

    eventually(lambda: log.stat().st_size > 80 << 20 and log.stat().st_blocks * 512 < 40 << 20)
    text = proa("logs", "pod", "p").stdout
    assert text.endswith("xend\n") and "\0" not in text


@pytest.fixture
def crowd():
    """Opens connections that stall, to a listener of the test's own, and closes them afterwards."""
    soft, hard = resource.getrlimit(FILES)
    require(hard >= 4096, "a process may open fewer than 4,096 files")
    resource.setrlimit(FILES, (max(soft, 4096), hard))

    @contextlib.contextmanager
    def gather(address, greeting, count, more=0):
        """The listener must take `count` of them. The others may find its queue full."""
        family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
        with contextlib.ExitStack() as stack:
            sockets = [stack.enter_context(socket.socket(family)) for _ in range(count + more)]
            for one in sockets[:count]:
                one.connect(address)
                one.sendall(greeting)
            for one in sockets[count:]:
                one.setblocking(False)
                one.connect_ex(address)
            yield

    yield gather
    resource.setrlimit(FILES, (soft, hard))


def address_of(url):
    parts = urlsplit(url if "://" in url else f"//{url}")
    assert parts.hostname == "127.0.0.1"
    return parts.hostname, parts.port


def answers_of(send, count=400, threads=40):
    with ThreadPoolExecutor(threads) as pool:
        return set(pool.map(send, range(count)))


HALF_A_REQUEST = b"POST / HTTP/1.1\r\nHost: localhost\r\n"
# HTTP/2's preface, and a frame of no settings.
GRPC_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\4\0\0\0\0\0"


def test_a_crowd_at_the_api_port_leaves_commands_alone(proa, crowd):
    url, engine = proa("url").stdout.strip(), proa.engine_pid()
    before = open_files(engine)
    with crowd(address_of(url), HALF_A_REQUEST, 256, more=350):
        eventually(lambda: open_files(engine) >= before + 200)
        assert_works(proa)
        assert open_files(engine) < before + 300
        eventually(lambda: "256 connections" in engine_log(proa))

    assert answers_of(lambda n: call(url + CONFIG_MAPS, config_map(f"c{n}"))[0]) == {201}
    assert len(proa.get("configmaps")) == 400 and proa.engine_pid() == engine


def test_a_crowd_at_the_socket_only_delays_a_command(proa, crowd):
    url, engine = proa("url").stdout.strip(), proa.engine_pid()
    start_held_trial(proa)
    before = open_files(engine)
    with socket_path(proa.home) as path, crowd(path, HALF_A_REQUEST, 256, more=350):
        eventually(lambda: open_files(engine) >= before + 200)
        waiting = proa.start("watch", "e")
        release(proa)
        status = f"{url}/apis/kubeflow.org/v1beta1/namespaces/default/experiments/e"
        eventually(lambda: last_condition(json.loads(call(status)[1]))["type"] == "Succeeded")
        assert open_files(engine) < before + 300

    assert "best loss=1" in waiting.communicate(timeout=60)[0]
    assert answers_of(lambda _: request(proa.home, "GET", CONFIG_MAPS)[0]) == {200}
    assert proa.engine_pid() == engine


def test_a_crowd_at_the_metrics_service_cannot_take_the_engines_descriptors(proa, crowd):
    address = address_of(proa("url", "--db-manager").stdout.strip())
    engine = proa.engine_pid()
    with files_limited(engine, 2150), crowd(address, GRPC_GREETING, 2048, more=1000):
        eventually(lambda: open_files(engine) >= 2000)
        proa("get", "trials", timeout=30)
        assert_works(proa)

    with socket.create_connection(address, timeout=60) as client:
        client.sendall(GRPC_GREETING)
        assert client.recv(9)[3] == GRPC_GREETING[-6]
    assert proa.engine_pid() == engine


def overwhelm(crowd, url, pid, log):
    """A model answers beside a crowd, says when it is out of descriptors, and recovers."""
    with crowd(address_of(url), HALF_A_REQUEST, 600):
        assert answers_of(lambda _: call(url, ONE_ROW)) == {ANSWER}
    with files_limited(pid, 200):
        with crowd(address_of(url), HALF_A_REQUEST, 200, more=100):
            eventually(lambda: "cannot accept a connection: Too many open files" in log())
        eventually(lambda: open_files(pid) < 100)
        assert call(url, ONE_ROW) == ANSWER

    # Bodies that never end must not hold more than the stated 256 MiB.
    start = f"POST {urlsplit(url).path} HTTP/1.1\r\nHost: localhost\r\n"
    head = f"{start}Content-Length: {60 << 20}\r\n\r\n".encode()
    with contextlib.ExitStack() as stack:
        senders = [stack.enter_context(socket.create_connection(address_of(url))) for _ in range(9)]
        for sender in senders:
            sender.settimeout(30)
            with contextlib.suppress(OSError):
                sender.sendall(head + bytes(59 << 20))
        refused = eventually(lambda: select.select(senders, [], [], 0)[0])
        assert refused[0].recv(1000).startswith(b"HTTP/1.1 503")
        assert resident_mib(pid) < 450
    eventually(lambda: call(url, ONE_ROW) == ANSWER)


def test_a_gateway_survives_a_crowd(proa, crowd):
    url = proa("run", proa.write(stump_service(proa, 1))).stdout.strip() + "/v1/models/s:predict"
    (gateway,) = processes(proa, "gateway")
    try:
        log = proa.home / "pods" / gateway.pod / "gateway.0.log"
        overwhelm(crowd, url, gateway.pid, log.read_text)
        assert is_alive(gateway.pid)
    finally:
        proa("delete", "isvc", "s")
        eventually(lambda: not processes(proa, "gateway", "replica"))


def test_a_model_server_survives_a_crowd(tmp_path, crowd):
    with Server(stump(tmp_path, 1), "--format", "lightgbm") as server:
        url = f"http://{server.address}/v1/models/m:predict"
        overwhelm(crowd, url, server.process.pid, lambda: server.log)
