"""The worker's end of `message.rs`. NumPy is imported late: a class that reads JSON may lack it."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from typing import IO, Any

# A NumPy array.
Array = Any
Tensors = list[tuple[str, Array]]


class Refusal(Exception):
    """An error that needs no traceback. Its `fault` is `model`, `input` or `failure`."""

    def __init__(self, fault: str, message: str, help: str = "") -> None:
        super().__init__(message)
        self.head = {"fault": fault, "message": message, "help": help}


@dataclass
class Message:
    head: dict[str, Any] = field(default_factory=dict)
    tensors: Tensors = field(default_factory=list)
    body: bytes = b""


def datatype_of(array: Array) -> str:
    kind, bits = array.dtype.kind, array.dtype.itemsize * 8
    return {"b": "BOOL", "i": f"INT{bits}", "u": f"UINT{bits}", "f": f"FP{bits}"}.get(kind, "BYTES")


def as_array(value: Any) -> Array:
    """Objects that are all numbers, as a data frame may hold, become numbers."""
    import numpy

    array = numpy.asarray(value.toarray() if hasattr(value, "toarray") else value)
    if array.dtype.kind == "O" and not any(isinstance(one, (str, bytes)) for one in array.flat):
        numbers = numpy.where(numpy.equal(array, None), math.nan, array)
        return numpy.array(numbers.tolist())
    return array


def read_tensor(entry: dict[str, Any], channel: IO[bytes]) -> Array:
    import numpy

    elements, shape = entry["elements"], entry["shape"]
    if isinstance(elements, dict):
        values = elements["text"] if "text" in elements else list(map(bytes, elements["bytes"]))
        # As pandas reads a missing text, and as imputers look for it.
        values = [math.nan if one is None else one for one in values]
        return numpy.array(values, object).reshape(shape)
    data = channel.read(math.prod(shape) * numpy.dtype(elements).itemsize)
    narrow = entry["datatype"].lower().replace("fp", "float")
    return numpy.frombuffer(data, elements).astype(narrow).reshape(shape)


def read(channel: IO[bytes]) -> Message | None:
    text = channel.readline()
    if not text:
        return None
    line = json.loads(text)
    tensors = [(entry["name"], read_tensor(entry, channel)) for entry in line["tensors"]]
    return Message(line["head"], tensors, channel.read(line["body"]))


def encode(message: Message) -> bytes:
    entries, parts = [], []
    for name, value in message.tensors:
        array = as_array(value)
        datatype = datatype_of(array)
        elements: object
        if datatype != "BYTES":
            wide = {"BOOL": "bool", "FP16": "float32", "FP32": "float32", "FP64": "float64"}
            elements = wide.get(datatype, "int64")
            parts.append(array.astype(elements).tobytes())
        elif array.size and all(isinstance(one, bytes) for one in array.flat):
            elements = {"bytes": [list(one) for one in array.flat]}
        else:
            elements = {"text": [text_of(one) for one in array.flat]}
        entry = {"name": name, "shape": array.shape, "datatype": datatype, "elements": elements}
        entries.append(entry)
    line = {"head": message.head, "tensors": entries, "body": len(message.body)}
    return b"".join([json.dumps(line).encode(), b"\n", *parts, message.body])


def text_of(value: object) -> str | None:
    if value is None or value != value:
        return None
    return to_json(value).decode() if isinstance(value, (dict, list)) else str(value)


def to_json(value: object) -> bytes:
    def plain(other: Any) -> Any:
        if hasattr(other, "columns"):
            return other.to_dict("records")
        if hasattr(other, "tolist"):
            return other.tolist()
        raise TypeError(f"{type(other).__name__} cannot be written as JSON")

    text = json.dumps(value, default=plain)
    if "NaN" in text or "Infinity" in text:
        text = json.dumps(json.loads(text, parse_constant=lambda _: None))
    return text.encode()
