"""A worker's life: load the model, then answer one message at a time."""

from __future__ import annotations

import os
import signal
import socket
import sys
import threading
import time
import traceback
import warnings
from pathlib import Path
from typing import Any

from proa_adapters import Requests, Rows
from proa_export import export
from proa_loaders import load
from proa_messages import Message, Refusal, encode, read

# What scikit-learn, pandas and KServe raise for rows that do not suit.
BAD_INPUT = {"ValueError", "InvalidInput"}


def leave_with(parent: int) -> None:
    """A model that hangs would not notice that the socket has closed."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def failure(error: Exception, fault: str) -> Message:
    if isinstance(error, Refusal):
        return Message(error.head)
    message = f"{type(error).__name__}: {error}".encode(errors="replace").decode()
    if fault == "model" and isinstance(error, ModuleNotFoundError):
        help = f"install it for {sys.executable}, or activate the environment that has it"
        return Message(Refusal(fault, message, help).head)
    if fault == "failure" and BAD_INPUT & {kind.__name__ for kind in type(error).__mro__}:
        return Message(Refusal("input", message).head)
    traceback.print_exc()
    return Message(
        Refusal(fault, message if fault != "model" else f"it does not load: {message}").head
    )


def answer(adapter: Rows | Requests, message: Message) -> Message:
    if message.head["call"] == "predict":
        return Message(tensors=adapter.predict(message))
    if message.head["call"] == "predict_json" and isinstance(adapter, Requests):
        return Message(body=adapter.predict_json(message))
    if not type(adapter.model).__module__.startswith("sklearn."):
        raise Refusal("model", f"it is a {type(adapter.model).__name__}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return export(adapter.model)
        except (AttributeError, KeyError, TypeError) as error:
            raise Refusal("model", f"proa cannot read its parts: {error}") from None


def main(path: str, class_name: str | None, name: str) -> None:
    channel: Any = socket.socket(fileno=os.dup(0)).makefile("rwb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # A process that the model forks must not keep the socket open after this one has died.
    os.register_at_fork(after_in_child=lambda: os.dup2(0, channel.fileno()))
    # The server has requests to finish when its process group is told to end.
    for ending in signal.SIGINT, signal.SIGTERM:
        signal.signal(ending, lambda *_: None)
    threading.Thread(target=leave_with, args=[os.getppid()], daemon=True).start()

    def send(reply: bytes) -> None:
        channel.write(reply)
        channel.flush()

    try:
        adapter = load(Path(path), class_name, name)
        send(encode(Message(adapter.describe() | {"takes_json": adapter.takes_json})))
    except Exception as error:
        return send(encode(failure(error, "model")))
    while message := read(channel):
        try:
            reply = encode(answer(adapter, message))
        except Exception as error:
            reply = encode(failure(error, "failure"))
        send(reply)
