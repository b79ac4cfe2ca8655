"""Without a token, only health checks, predictions, metrics and Katib's metrics service answer.

The routes come from the source and the listeners from the kernel, so that no new one is missed.
"""

import contextlib
import http.client
import json
import os
import re
import socket
import ssl
from pathlib import Path
from urllib.parse import urlsplit

import grpc
import pytest
from harness import PROJECT, eventually
from serving_harness import ONE_ROW, ask
from survival_harness import processes, stump_service

METHODS = "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"
# These match on a path's parts, not through `.route(`.
MODEL_PATHS = [
    *("/", "/v1/models", "/v2", "/v2/models", "/v2/health/live", "/v2/health/ready", "/ready"),
    *(f"/v1/models/s{action}" for action in ("", ":predict", ":explain")),
    *(f"/v2/models/s{action}" for action in ("", "/ready", "/infer")),
    *("/v1/predict", "/v2/repository/index", "/v2/repository/models/s/unload"),
]
PAGES = "/ui", "/ui/", "/ui/experiments", "/ui/assets/proa.css", "/ui/actions/delete"
HEALTH = {"/", "/ready", "/v2/health/live", "/v2/health/ready", "/v2/models/s/ready"}
# A client of the prediction protocols reads these to learn what to send.
DESCRIPTIONS = {"/v1/models", "/v1/models/s", "/v2", "/v2/models", "/v2/models/s"}
PREDICTIONS = {"/v1/models/s:predict", "/v1/predict"}


def routes_in_source():
    """A path for each `.route(` call, with `x` for its parameters."""
    texts = [file.read_text() for file in PROJECT.glob("crates/*/src/**/*.rs")]
    definition = re.compile(r'(?:const|let) (\w+)(?:: &str)? =\s*(?:format!\()?\s*"([/{][^"]*)"')
    everywhere = {name: value for text in texts for name, value in definition.findall(text)}
    paths = set()
    for text in texts:
        names = everywhere | dict(definition.findall(text))
        bases = ["", *re.findall(r'\.nest\(\s*"([^"]+)"', text)]
        for argument in re.findall(r"\.route\(\s*([^,]+),", text):
            literal = re.search(r'"(.*)"', argument)
            path = literal[1] if literal else "{" + argument.rpartition("::")[2].lstrip("&") + "}"
            path = f"{{base}}/{path}" if argument.startswith("&route(") else path
            while (start := re.match(r"\{(\w+)\}", path)) and start[1] in names:
                path = names[start[1]] + path[start.end() :]
            # A start that a function makes is taken to be the first path that the file formats.
            if start and (first := re.search(r'format!\(\s*"(/[^"]*)"', text)):
                path = first[1] + path[start.end() :]
            path = re.sub(r"\{+[^{}]*\}+", "x", path)
            paths.update(base + (path if path.startswith("/") else f"/{path}") for base in bases)
    return paths


def routes_in_discovery(url):
    groups = [one["preferredVersion"]["groupVersion"] for one in ask(f"{url}/apis")["groups"]]
    paths = {"/version", "/api", "/apis", "/openapi/v3"}
    for root in ["/api/v1", *(f"/apis/{group}" for group in groups)]:
        paths.add(root)
        for resource in ask(url + root)["resources"]:
            plural, _, part = resource["name"].partition("/")
            place = f"{root}/namespaces/default" if resource["namespaced"] else root
            paths |= {f"{root}/{plural}", f"{place}/{plural}/x/{part}".rstrip("/")}
    return paths


def listeners(proa):
    """The address of each TCP listener of this test's processes."""
    sockets = set()
    for process in processes(proa):
        for link in Path(f"/proc/{process.pid}/fd").glob("*"):
            with contextlib.suppress(OSError):
                sockets.add(os.readlink(link))
    for table in Path("/proc/net").glob("tcp*"):
        for fields in map(str.split, table.read_text().splitlines()[1:]):
            if fields[3] == "0A" and f"socket:[{fields[9]}]" in sockets:
                host, port = fields[1].split(":")
                assert len(host) == 8 and host.endswith("7F"), f"{fields[1]} is not loopback"
                yield socket.inet_ntoa(bytes.fromhex(host)[::-1]), int(port, 16)


def walk(connection, paths, methods=METHODS, headers=None, prediction=None):
    """The status of each method on each path."""
    statuses = {}
    with contextlib.closing(connection):
        for path in sorted(paths):
            for method in methods:
                body = prediction if method == "POST" and path in PREDICTIONS else None
                connection.request(method, path, body, headers or {})
                response = connection.getresponse()
                response.read()
                statuses[method, path] = response.status
                if body:
                    # A listener that has not read a body ends the connection.
                    connection.close()
    return statuses


def grpc_services_at(address):
    """The services, of all that proa has a definition of, with a method that answers here."""
    answering = set()
    options = [("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel("{}:{}".format(*address), options) as channel:
        for file in PROJECT.glob("crates/**/*.proto"):
            text = file.read_text()
            package = re.search(r"^package (\S+);", text, re.M)[1]
            for service, body in re.findall(r"^service (\w+)\s*\{(.*?)^\}", text, re.M | re.S):
                for method in re.findall(r"rpc (\w+)", body):
                    try:
                        channel.unary_unary(f"/{package}.{service}/{method}")(b"", timeout=60)
                    except grpc.RpcError as error:
                        if error.code() == grpc.StatusCode.UNIMPLEMENTED:
                            continue
                    answering.add(service)
    return answering


@pytest.fixture
def served(proa):
    proa("run", proa.write(stump_service(proa, 1)))
    yield
    proa("delete", "isvc", "s")
    eventually(lambda: not processes(proa, "gateway", "replica"))


@pytest.mark.usefixtures("served")
def test_every_route_of_every_listener_is_closed_or_meant_to_be_open(proa):
    url = proa("url").stdout.strip()
    api, token = urlsplit(url), urlsplit(url).path.removeprefix("/t/")
    katib = urlsplit("//" + proa("url", "--db-manager").stdout.strip())
    coded = routes_in_source()
    paths = coded | routes_in_discovery(url) | {*MODEL_PATHS, *PAGES}

    def plain():
        return http.client.HTTPConnection(api.netloc, timeout=60)

    # With the token the paths are real: the registry's, Kubeflow's and proa's own among them.
    known = walk(plain(), coded, ["GET"], {"Authorization": f"Bearer {token}"})
    for path in "/metrics", "/v1/environments", "/apis/v1beta1/jobs", "/apis/v2beta1/healthz":
        assert known["GET", path] == 200
    assert {"/proa/stop", "/proa/v1/namespaces/x/runs/x/steps", "/v1/models/x/endpoints/x"} < coded
    assert known["GET", "/proa/hello"] == known["GET", "/proa/stop"] == 404

    unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
    secure = http.client.HTTPSConnection(api.netloc, timeout=60, context=unchecked)
    guessed = {f"/t/{'0' * len(token)}{path}" for path in paths}
    for connection, tried in (plain(), paths), (secure, paths), (plain(), guessed):
        assert {key for key, status in walk(connection, tried).items() if status != 401} == set()

    others = set(listeners(proa)) - {(api.hostname, api.port)}
    metrics = {one for one in others if one[1] in (katib.port, 6789)}
    assert metrics and all(grpc_services_at(one) == {"DBManager"} for one in metrics)

    # The gateway's three ports, the replica's, and its Service's.
    assert len(others - metrics) >= 5
    opened = set()
    for address in others - metrics:
        connection = http.client.HTTPConnection(*address, timeout=60)
        statuses = walk(connection, coded | set(MODEL_PATHS), prediction=json.dumps(ONE_ROW))
        opened |= {path for (_, path), status in statuses.items() if status < 400}
    assert opened - HEALTH - DESCRIPTIONS - PREDICTIONS == {"/metrics"}
    assert opened & PREDICTIONS and opened & HEALTH
