"""One-row requests to proa beside MLServer and KServe.

Run it through scripts/benchmark. It prints Markdown tables. Every server runs alone, and shares
the machine with wrk. Ratios are against the best peer in that column.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import re
import shutil
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import peer_serving as peer
from peer_optuna import environment, print_table
from peer_serving import Case, Result
from trials import Engine, fresh_engine

Row = dict[str, str | float]
# The inference URL, the seconds to its first right answer, and a probe of resident MiB.
Server = tuple[str, float, Callable[[], float]]
INFER = f"/v2/models/{peer.MODEL_NAME}/infer"


def require_answer(url: str, case: Case) -> None:
    request = urllib.request.Request(url, case.body.encode(), {"Content-Type": "application/json"})
    with peer.HTTP.open(request, timeout=60) as response:
        got = json.load(response)["outputs"][0]["data"][0]
    # Where the peers give XGBoost's label, proa gives the booster's probability.
    if round(got) != case.expected:
        raise RuntimeError(f"{url} answered {got}, expected {case.expected}")


@contextlib.contextmanager
def bare(args: argparse.Namespace, case: Case) -> Iterator[Server]:
    command = [args.proa, "serve", case.path, "--name", peer.MODEL_NAME, "--listen", "127.0.0.1:0"]
    variables = {**os.environ, "PROA_HOME": str(args.dir / "home")}
    started = time.monotonic()
    with subprocess.Popen(
        command, env=variables, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as process:
        try:
            assert process.stdout
            url = process.stdout.readline().strip() + INFER
            require_answer(url, case)
            yield url, time.monotonic() - started, partial(peer.rss_mib, process.pid)
        finally:
            process.terminate()


def pods_mib(engine: Engine) -> float:
    """Gateways, replicas and their supervisors; shared pages count once per process."""
    mark, total = f"PROA_HOME={engine.home}".encode(), 0
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if mark in (folder / "environ").read_bytes().split(b"\0"):
                total += int(re.findall(r"VmRSS:\s*(\d+)", (folder / "status").read_text())[0])
    return total / 1024 - engine.resident_mib()


def inference_service(engine: Engine, case: Case) -> str:
    model = {"modelFormat": {"name": case.kind}, "storageUri": str(case.path)}
    manifest = {
        "apiVersion": "serving.kserve.io/v1beta1",
        "kind": "InferenceService",
        "metadata": {"name": peer.MODEL_NAME},
        "spec": {"predictor": {"minReplicas": 1, "maxReplicas": 1, "model": model}},
    }
    (engine.home / "service.json").write_text(json.dumps(manifest))
    return engine.output("run", "service.json")


def model_traffic(engine: Engine, case: Case) -> str:
    engine.output("model", "register", str(case.path), "--name", peer.MODEL_NAME)
    engine.output("model", "deploy", peer.MODEL_NAME, "--min-replicas=1", "--max-replicas=1")
    return engine.output("model", "traffic", peer.MODEL_NAME, "1=100")


@contextlib.contextmanager
def deployed(
    deploy: Callable[[Engine, Case], str], args: argparse.Namespace, case: Case
) -> Iterator[Server]:
    with fresh_engine(args.proa, args.dir) as engine:
        engine.output("get", "pods")
        try:
            started = time.monotonic()
            url = deploy(engine, case).strip() + INFER
            require_answer(url, case)
            yield url, time.monotonic() - started, partial(pods_mib, engine)
        finally:
            # They would outlive the engine.
            for kind in "modelendpoints", "inferenceservices":
                engine.output("delete", kind, "--all")
            deadline = time.monotonic() + 60
            while json.loads(engine.output("get", "pods", "-o", "json"))["items"]:
                if time.monotonic() > deadline:
                    raise RuntimeError(f"Pods still run in {engine.home}")
                time.sleep(0.1)


WAYS: dict[str, Callable[[argparse.Namespace, Case], contextlib.AbstractContextManager[Server]]] = {
    "proa serve": bare,
    "InferenceService": partial(deployed, inference_service),
    "model's traffic": partial(deployed, model_traffic),
}


def measure(way: str, case: Case, args: argparse.Namespace) -> Iterator[Result]:
    """As `peer_serving.measure` does."""
    script = case.path.with_suffix(".lua")
    script.write_text(peer.WRK_SCRIPT % case.body)
    with WAYS[way](args, case):
        pass
    with WAYS[way](args, case) as (url, ready, memory):
        peer.wrk(url, script, 1, 1)
        for connections in args.connections:
            load = peer.wrk(url, script, connections, args.seconds)
            yield Result(way, case.kind, connections, *load, ready, memory())
            if way == "proa serve":
                floor = script.with_name("constant.lua")
                floor.write_text(peer.WRK_SCRIPT % "" + '\nwrk.method, wrk.body = "GET", nil\n')
                live = url.replace(INFER, "/v2/health/live")
                load = peer.wrk(live, floor, connections, args.seconds)
                yield Result("its constant reply", case.kind, connections, *load, ready, memory())


def compared(result: Result, peers: list[Result]) -> Row:
    rivals = [one for one in peers if one.connections == result.connections]
    row: Row = {
        "server": result.peer,
        "model": result.model,
        "connections": result.connections,
        "requests/s": round(result.requests_per_s),
        "p99, ms": result.p99_ms,
        "errors": result.errors,
        "MiB": result.rss_mib,
        "ready, s": result.ready_s,
    }
    if rivals:
        row["times the requests"] = result.requests_per_s / max(r.requests_per_s for r in rivals)
        row["peer's p99 / this"] = min(r.p99_ms for r in rivals) / result.p99_ms
        row["peer's MiB / this"] = min(r.rss_mib for r in rivals) / result.rss_mib
        row["peer's ready / this"] = min(r.ready_s for r in rivals) / result.ready_s
    return row


def requests(args: argparse.Namespace) -> None:
    for case in peer.train(args.dir):
        peers = [result for name in args.peers for result in peer.measure(name, case, args)]
        own = [result for way in args.ways for result in measure(way, case, args)]
        results = sorted(peers + own, key=lambda result: result.connections)
        print_table([compared(result, peers) for result in results])
        print(flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--proa", type=Path, required=True)
    parser.add_argument("--venvs", type=Path, required=True, help="holds the peers' environments")
    parser.add_argument("--peers", nargs="*", choices=peer.PEERS, default=peer.PEERS)
    parser.add_argument("--ways", nargs="*", choices=WAYS, default=list(WAYS))
    parser.add_argument("--connections", nargs="+", type=int, default=[1, 16])
    parser.add_argument("--seconds", type=int, default=5, help="of each load")
    args = parser.parse_args()
    if not shutil.which("wrk"):
        parser.error("wrk is not on PATH; install it, as with `apt-get install wrk`")

    with tempfile.TemporaryDirectory() as scratch:
        args.dir, args.proa = Path(scratch).resolve(), args.proa.resolve()
        requests(args)
    print(", ".join(f"{key} {value}" for key, value in environment().items()))


if __name__ == "__main__":
    main()
