"""Starts `proa serve`, calls it, and stops it."""

import contextlib
import http.client
import json
import os
import select
import signal
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from harness import BINARY

START_SECONDS = 120


class Server:
    """`proa serve MODEL FLAGS` on a free port, as a context manager.

    The model is called `name`; with `name=None`, proa chooses. `env` adds variables.
    """

    def __init__(self, model, *flags, name="m", env=None, cwd=None):
        self.folder = tempfile.TemporaryDirectory()
        self.log_file = Path(self.folder.name, "log")
        command = [BINARY, "serve", model, *flags]
        command += [] if name is None else ["--name", name]
        command += [] if "--listen" in flags else ["--listen", "127.0.0.1:0"]
        variables = {**os.environ, "PROA_HOME": f"{self.folder.name}/home", **(env or {})}
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                env={key: str(value) for key, value in variables.items()},
                cwd=cwd,
                text=True,
                start_new_session=True,
            )
        self.name, self.url = name, None

    def __enter__(self):
        try:
            assert self.first_line(), self.log
            self.address = urlsplit(self.url).netloc
            self.name = self.name or self.ask("/v1/models")["models"][0]
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *error):
        self.close()

    def first_line(self):
        """The URL, or nothing if the server ends without one."""
        assert select.select([self.process.stdout], [], [], START_SECONDS)[0], self.log
        self.url = self.process.stdout.readline().strip()
        return self.url

    @property
    def log(self):
        """Standard error so far."""
        return self.log_file.read_text(errors="replace")

    def connect(self):
        return http.client.HTTPConnection(self.address, timeout=90)

    def call(self, path, body=None, headers=None, method=None):
        """The status, headers and bytes of the answer. A body that is not bytes is sent as JSON."""
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        method = method or ("GET" if data is None else "POST")
        with contextlib.closing(self.connect()) as connection:
            connection.request(method, path, data, headers or {})
            response = connection.getresponse()
            return response.status, response.headers, response.read()

    def ask(self, path, body=None, status=200, **options):
        got, _, data = self.call(path, body, **options)
        assert got == status, f"{got}: {data[:2000]!r}\n{self.log}"
        return json.loads(data)

    def v1(self, body, **options):
        """The whole answer to a V1 request."""
        return self.ask(f"/v1/models/{self.name}:predict", body, **options)

    def v2(self, body, **options):
        """The whole answer to a V2 request."""
        return self.ask(f"/v2/models/{self.name}/infer", body, **options)

    def predict(self, instances):
        """V1 predictions for a list of rows, or a NumPy array."""
        rows = instances.tolist() if hasattr(instances, "tolist") else instances
        return self.v1({"instances": rows})["predictions"]

    def infer(self, *inputs, outputs=()):
        """V2 outputs by name, each with `shape`, `datatype` and flat `data`."""
        answer = self.v2({"inputs": inputs, "outputs": [{"name": name} for name in outputs]})
        return {output["name"]: output for output in answer["outputs"]}

    def metadata(self):
        return self.ask(f"/v2/models/{self.name}")

    def is_ready(self):
        return self.call("/v2/health/ready")[0] == 200

    def stop(self):
        """Asks the server to end, and gives its exit status."""
        self.process.terminate()
        return self.process.wait(timeout=60)

    def close(self):
        try:
            self.stop()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            self.process.stdout.close()
            self.folder.cleanup()


def refusal(model, *flags, code=2, **options):
    """What `proa serve` says on standard error when it will not start."""
    server = Server(model, *flags, **options)
    with contextlib.closing(server):
        assert not server.first_line(), f"{model} is served"
        assert server.process.wait(timeout=60) == code, server.log
        assert "panicked" not in server.log, server.log
        return server.log


def tensor(values, name="input-0", datatype="FP64"):
    """A V2 input from nested lists, or a NumPy array."""
    data = values.tolist() if hasattr(values, "tolist") else values
    shape, level = [], data
    while isinstance(level, list):
        shape.append(len(level))
        level = level[0] if level else None
    return {"name": name, "shape": shape, "datatype": datatype, "data": data}
