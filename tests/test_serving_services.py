"""InferenceServices, as KServe's users write and call them."""

import asyncio
import json
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import kserve
import numpy
import pytest
from harness import eventually, is_alive
from serving_harness import (
    ONE_ROW,
    Load,
    ask,
    call,
    is_ready,
    pods_of,
    script,
    service,
    stored,
    tag_of,
    tally,
)

PREDICT = "/v1/models/s:predict"
WINDOW = {"autoscaling.knative.dev/window": "6s"}


def predictor(tag, spec=None, **variables):
    return script("predictor.py", TAG=tag, **variables) | (spec or {})


@pytest.fixture
def log_sink():
    """A server that keeps each CloudEvent's type, ID and body in `events`."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.events.append((self.headers["Ce-Type"], self.headers["Ce-Id"], body))
            self.send_response_only(204)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.events, server.url = [], f"http://127.0.0.1:{server.server_port}/"
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def test_kserves_clients_predict_through_the_gateway(serving, trained):
    url = serving.run(service(stored(trained["small"])))
    rows = numpy.array(trained.rows[:3], "float32")

    def request(binary):
        tensor = kserve.InferInput("input-0", list(rows.shape), "FP32")
        tensor.set_data_from_numpy(rows, binary_data=binary)
        return kserve.InferRequest("s", [tensor])

    async def predict():
        async with kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v1")) as client:
            assert await client.is_model_ready(url, "s")
            assert trained.author(await client.infer(url, trained.request, "s")) == "small"
        async with kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2")) as client:
            assert await client.is_server_ready(url)
            answers = [await client.infer(url, request(binary), "s") for binary in (False, True)]
        direct = [("grpc.enable_http_proxy", 0)]
        async with kserve.InferenceGRPCClient(urlsplit(url).netloc, channel_args=direct) as client:
            assert await client.is_model_ready("s")
            return answers + [await client.infer(request(binary)) for binary in (False, True)]

    for answer in asyncio.run(predict()):
        assert answer.outputs[0].as_numpy().ravel().tolist() == trained.expected("small")
    assert "instances" in ask(url + PREDICT, {"instances": [[1, "two"]]}, status=400)["error"]
    assert "absent" in ask(f"{url}/v1/models/absent:predict", trained.request, status=404)["error"]


def test_kubectl_makes_a_service_whose_killed_replica_comes_back(kubectl, proa, serving, trained):
    kubectl("apply", "-f", proa.write(service(stored(f"file://{trained['small']}"))))
    kubectl("wait", "isvc/s", "--for=condition=Ready", "--timeout=50s")
    url = kubectl("get", "isvc", "s", "-o", "jsonpath={.status.url}").stdout + PREDICT
    assert trained.author(ask(url, trained.request)) == "small"

    (replica,) = serving.processes("serve")
    os.kill(replica, signal.SIGKILL)
    eventually(lambda: not is_alive(replica))
    assert trained.author(ask(url, trained.request)) == "small"
    assert len(serving.processes("serve")) == 1

    kubectl("delete", "isvc", "s")
    eventually(lambda: not serving.processes("serve", "gateway"))
    eventually(lambda: not kubectl("get", "deployments,services,pods", "-o", "name").stdout)


def test_a_transformer_stands_before_the_predictor(serving, trained):
    url = serving.run(service(stored(trained["small"]), transformer=script("transformer.py")))
    patients = [{"measures": row} for row in trained.rows[:3]]
    assert ask(url + PREDICT, {"instances": patients}) == {"progress": trained.expected("small")}


@pytest.mark.parametrize("mode", ["Knative", "Standard"])
def test_a_canary_gets_its_share_only_once_it_is_ready(proa, serving, mode):
    def apply(component):
        made = service(component, annotations={"serving.kserve.io/deploymentMode": mode})
        proa("apply", "-f", proa.write(made))

    apply(predictor("old"))
    url = eventually(lambda: is_ready(found := proa.get("isvc", "s")) and found)["status"]["url"]
    old = ask(url + PREDICT, ONE_ROW)["pid"]
    loading = proa.work / "loading"
    loading.touch()

    with Load(url + PREDICT) as load:
        apply(predictor("new", {"canaryTrafficPercent": 10}, LOADING=loading))
        eventually(lambda: len(proa.get(*pods_of("s"))) == 2)
        load.comes_from("old", count=100)
        loading.unlink()
        eventually(lambda: "new" in load.authors)
    assert 60 <= tally(url + PREDICT, 1000)["new"] <= 140
    assert is_alive(old)

    with Load(url + PREDICT) as load:
        apply(predictor("new", LOADING=loading))
        eventually(lambda: not is_alive(old))
        load.comes_from("new")
    assert call(f"{url}/metrics")[1].count("s-predictor-") > 0


@pytest.mark.slow
def test_replicas_follow_the_load_to_zero_and_back(proa, serving):
    busy = proa.work / "busy"
    scaling = {"minReplicas": 0, "maxReplicas": 2, "scaleMetric": "concurrency", "scaleTarget": 1}
    url = serving.run(service(predictor("a", scaling, BUSY=busy), annotations=WINDOW)) + PREDICT
    first = ask(url, ONE_ROW)["pid"]

    eventually(lambda: not is_alive(first) and not proa.get(*pods_of("s")))
    assert is_ready(proa.get("isvc", "s"))
    assert tag_of(ask(url, ONE_ROW)) == "a"

    busy.touch()
    with ThreadPoolExecutor(8) as pool:
        try:
            answers = pool.map(lambda _: tag_of(ask(url, ONE_ROW)), range(8))
            eventually(lambda: len(proa.get(*pods_of("s"))) == 2)
        finally:
            busy.unlink()
    assert list(answers) == ["a"] * 8


def test_the_logger_sees_failures_and_alters_no_answer(log_sink, serving):
    logger = {"logger": {"url": log_sink.url, "mode": "all"}}
    url = serving.run(service(predictor("a", logger))) + PREDICT
    answer = ask(url, ONE_ROW)
    assert call(url, {"invalid": []}) == (422, '{"detail": "no instances"}')

    eventually(lambda: len(log_sink.events) == 4)
    exchanges = {}
    for kind, exchange, body in log_sink.events:
        half = kind.removeprefix("org.kubeflow.serving.inference.")
        exchanges.setdefault(exchange, {})[half] = body
    assert {"request": ONE_ROW, "response": answer} in exchanges.values()
    failed = {"request": {"invalid": []}, "response": {"detail": "no instances"}}
    assert failed in exchanges.values()


def test_a_model_that_cannot_load_says_why(proa, serving, trained):
    (proa.work / "model.bst").write_bytes((trained["small"] / "model.bst").read_bytes()[:900])
    assert "model.bst" in proa("run", proa.write(service(stored("model.bst"))), code=1).stderr

    found = proa.get("isvc", "s")
    assert not is_ready(found)
    assert "model.bst" in found["status"]["modelStatus"]["lastFailureInfo"]["message"]


def test_the_example_trains_and_answers(proa, serving):
    proa("example", "serve")
    proa.work /= "serve"
    assert proa.spawn(["python3", "train.py"]).wait(timeout=120) == 0
    proa("check", "environments.yaml")

    url = proa("run", "service.yaml").stdout.strip()
    answer = ask(f"{url}/v1/models/iris:predict", json.loads("".join(proa.lines("request.json"))))
    assert numpy.argmax(answer["predictions"], axis=1).tolist() == [0, 2]
