"""`proa serve`: its protocols, its limits, and its Python workers."""

import contextlib
import json
import os
import signal
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
import xgboost
from harness import eventually
from model_data import assert_close, data, records
from model_harness import Server, refusal, tensor
from serving_harness import SOURCES

PROBE = SOURCES / "probe.py"
MERGING = "--max-batch-size", "40", "--max-latency", "400"
V1, V2 = "/v1/models/m:predict", "/v2/models/m/infer"
ROWS, TARGETS = data("binary")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    fitted = xgboost.XGBClassifier(n_estimators=10, n_jobs=1).fit(ROWS, TARGETS)
    fitted.save_model(path := tmp_path_factory.mktemp("model") / "cancer.json")
    return path, fitted.predict_proba(ROWS)[:, 1]


@pytest.fixture(scope="module")
def server(model):
    with Server(model[0]) as started:
        yield started


def together(*calls):
    with ThreadPoolExecutor(len(calls)) as pool:
        return [future.result() for future in [pool.submit(call) for call in calls]]


def test_a_file_is_served_under_its_own_name_with_real_metadata(model):
    with Server(model[0], name=None) as server:
        assert server.ask("/v1/models/cancer") == {"name": "cancer", "ready": True}
        assert "binary_tensor_data" in server.ask("/v2")["extensions"]
        metadata = server.metadata()
        assert metadata["platform"] == "xgboost"
        assert metadata["inputs"][0]["shape"] == [-1, 30]
        assert metadata["parameters"]["feature_names"] == list(ROWS)
        assert metadata["outputs"][0]["name"] == "predict"
        assert "cancer" in server.ask("/v2/models/other", status=404)["error"]
        assert server.address in refusal(model[0], "--listen", server.address, code=1)
        assert server.stop() == 0


def test_columns_are_matched_by_name(server, model):
    assert_close(server.predict(records(ROWS)), model[1])
    columns = [tensor(ROWS[name].to_numpy(), name) for name in reversed(ROWS.columns)]
    assert_close(server.infer(*columns)["predict"]["data"], model[1])
    for body, ask in (
        ({"instances": [{"mean area": 1}]}, server.v1),
        ({"inputs": columns[:1]}, server.v2),
    ):
        assert "mean radius" in ask(body, status=400)["error"]


def test_the_binary_extension_works_both_ways(server, model):
    raw = ROWS.to_numpy("float32").tobytes()
    given = {"name": "x", "shape": list(ROWS.shape), "datatype": "FP32"}
    given["parameters"] = {"binary_data_size": len(raw)}
    head = json.dumps({"id": "7", "inputs": [given], "parameters": {"binary_data_output": True}})
    length = {"Inference-Header-Content-Length": str(len(head))}

    status, headers, body = server.call(V2, head.encode() + raw, length)
    assert status == 200
    split = int(headers["Inference-Header-Content-Length"])
    answer = json.loads(body[:split])
    kind = {"FP32": "f", "FP64": "d"}[answer["outputs"][0]["datatype"]]
    assert answer["id"] == "7"
    assert_close(struct.unpack(f"<{len(ROWS)}{kind}", body[split:]), model[1])
    assert server.call(V2, head.encode() + raw[:-1], length)[0] == 400


GOOD = tensor(numpy.zeros((1, 30)))


@pytest.mark.parametrize(
    "path, body, named",
    [
        (V1, {"invalid": []}, "instances"),
        (V1, {"instances": []}, "instances"),
        (V1, {"instances": 3}, "instances"),
        (V1, {"instances": [[1, 2]]}, "instances"),
        (V1, [[0] * 30], '{"instances": [[mean radius, '),
        (V1, {"mean radius": 1}, '{"instances": [[mean radius, '),
        (V1, {"instances": [[0] * 30, [0] * 29]}, "instances"),
        (V1, {"instances": [["many"] + [0] * 29]}, "mean radius"),
        (V1, b'{"instances": ' + b"[" * 100_000, "instances"),
        (V1, b"\xff\xfe", "JSON"),
        (V2, {}, "inputs"),
        (V2, {"inputs": [GOOD | {"datatype": "FP128"}]}, "datatype"),
        (V2, {"inputs": [GOOD | {"shape": [2, 30]}]}, "shape"),
        (V2, {"inputs": [GOOD | {"shape": [2**40, 2**40]}]}, "shape"),
        (V2, {"inputs": [GOOD | {"shape": [-2, 30]}]}, "shape"),
        (V2, {"inputs": [GOOD | {"data": None}]}, "data"),
        (V2, {"inputs": [tensor([[1.0, 2.0]])]}, "inputs"),
        (V2, {"inputs": [GOOD], "outputs": [{"name": "odds"}]}, "outputs"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_request_names_its_field(server, path, body, named):
    assert named in server.ask(path, body, status=400)["error"]
    assert server.is_ready()


def test_a_body_over_the_limit_is_refused_before_it_is_sent(server):
    host, port = server.address.split(":")
    with contextlib.closing(socket.create_connection((host, int(port)), timeout=30)) as stream:
        head = f"POST {V1} HTTP/1.1\r\nHost: {host}\r\nContent-Length: {65 << 20}\r\n\r\n"
        stream.sendall(head.encode())
        assert stream.recv(12) == b"HTTP/1.1 413"


def test_merged_requests_each_get_their_own_rows_and_outputs(tmp_path):
    with Server(PROBE, *MERGING, cwd=tmp_path) as server:
        answers = together(*(lambda n=n: server.predict([[n, 0]]) for n in (1, 2, 3)))
        assert [row[:2] for (row,) in answers] == [[1, 3], [2, 3], [3, 3]]

        def ask(name):
            return server.infer(tensor([[5.0, 0.0]]), outputs=[name])[name]["data"][0]

        assert together(lambda: ask("predict"), lambda: ask("predict_proba")) == [5, 0.5]

        for order, said in (-2, "rows"), (-3, "cursed"):
            bad = {"instances": [[order, 0], [1, 0]]}
            refused, good = together(
                lambda bad=bad: server.v1(bad, status=500), lambda: server.predict([[4, 0]])
            )
            assert said in refused["error"] and good[0][0] == 4


def test_a_killed_worker_fails_its_request_drops_readiness_and_comes_back(tmp_path):
    stalled = tmp_path / "stalled"
    with Server(PROBE, cwd=tmp_path) as server, ThreadPoolExecutor() as pool:
        request = pool.submit(server.v1, {"instances": [[-1]]}, status=503)
        pid = eventually(lambda: stalled.exists() and stalled.read_text())
        (tmp_path / "hold").touch()
        os.kill(int(pid), signal.SIGKILL)

        assert "SIGKILL" in request.result(timeout=30)["error"]
        assert not server.is_ready() and "SIGKILL" in server.log
        (tmp_path / "hold").unlink()
        eventually(server.is_ready)
        assert server.predict([[1]])[0][0] == 1


def test_a_worker_that_hangs_is_replaced(tmp_path):
    with Server(PROBE, "--timeout", "1", cwd=tmp_path) as server:
        assert "--timeout" in server.v1({"instances": [[-1]]}, status=503)["error"]
        eventually(server.is_ready)
        assert server.predict([[1]])[0][0] == 1


def test_threads_follow_the_allocation(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    for limit, threads in ("500m", 1), ("2", min(2, len(os.sched_getaffinity(0)))):
        with Server(PROBE, cwd=tmp_path, env={"PROA_CPU_LIMIT": limit}) as server:
            assert server.predict([[1]])[0][2] == threads
