"""A custom predictor, whose variables tell it how to behave.

TAG      what it predicts
CRASH    last words, with which it exits at once
LOADING  a file: it does not listen while that exists
BUSY     a file: it does not answer while that exists
SEEN     a file that gets a line for each request
"""

import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def wait_while(variable: str) -> None:
    while os.path.exists(os.environ.get(variable, "")):
        time.sleep(0.02)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self.answer(200, {"ready": True})

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with open(os.environ.get("SEEN", os.devnull), "a") as seen:
            print(json.dumps(request), file=seen)
        wait_while("BUSY")
        if "instances" not in request:
            self.answer(422, {"detail": "no instances"})
            return
        answer = {"predictions": [os.environ.get("TAG")], "pid": os.getpid(), "path": self.path}
        variables = {name: os.environ.get(name) for name in request.get("variables", [])}
        location = os.environ.get("CARAML_ARTIFACT_LOCATION")
        files = sorted(os.listdir(location)) if location and "files" in request else []
        self.answer(200, answer | {"variables": variables, "files": files})

    def answer(self, status: int, content: object) -> None:
        body = json.dumps(content).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    if words := os.environ.get("CRASH"):
        sys.exit(words)
    wait_while("LOADING")
    port = int(os.environ.get("CARAML_HTTP_PORT") or os.environ["PORT"])
    ThreadingHTTPServer(("127.0.0.1", port), Handler).serve_forever()


if __name__ == "__main__":
    main()
