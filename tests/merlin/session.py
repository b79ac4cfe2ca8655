"""What the scenarios share. Each takes proa's URL and the folder of tests/serving/train.py."""

import json
import sys
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

import merlin
import merlin.model


def connect(model: str, kind: Any) -> None:
    # The SDK asks about a deployment every five seconds.
    merlin.model.sleep = lambda _: time.sleep(0.1)
    merlin.set_url(sys.argv[1], use_google_oauth=False)
    merlin.set_project("team")
    merlin.set_model(model, kind)


def trained(name: str) -> Path:
    return Path(sys.argv[2], name)


def post(url: str, **body: object) -> Any:
    rows = json.loads(trained("expected.json").read_text())["rows"][:3]
    data = json.dumps({"instances": rows} | body).encode()
    request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=90) as response:
        return json.load(response)


def refusal(act: Callable[[], object]) -> str:
    try:
        act()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return "it was accepted"


def report(**facts: object) -> None:
    """The last line of the output, after the SDK's own."""
    print("\n" + json.dumps(facts))
