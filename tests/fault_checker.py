"""Judges the evidence of a fault run. It reads nothing else, so it can be shown made-up runs."""

import collections
from dataclasses import dataclass, field
from typing import NamedTuple


class Write(NamedTuple):
    key: str
    # None deletes.
    value: str | None
    is_acknowledged: bool


class Note(NamedTuple):
    """A line of the ledger, to which all append, so that its order is the order in time.

    An attempt notes `began`, `beat` and `ended`. The test notes `reported` once proa has told it
    that a unit succeeded. A unit is a trial or a step.
    """

    event: str
    unit: str
    pod: str = ""
    gpu: str = ""


@dataclass
class Evidence:
    # How many attempts fit the machine at once.
    slots: int
    writes: list[Write] = field(default_factory=list)
    stored: dict[str, str] = field(default_factory=dict)
    ledger: list[Note] = field(default_factory=list)
    # The units that the submitted work consists of.
    units: set[str] = field(default_factory=set)
    # The Pods whose shim or workload was killed.
    struck: set[str] = field(default_factory=set)
    unfinished: list[str] = field(default_factory=list)
    survivors: list[str] = field(default_factory=list)


def lost_writes(evidence):
    """A write with no answer may have happened or not, until a later one is acknowledged."""
    allowed = collections.defaultdict(lambda: [None])
    for key, value, is_acknowledged in evidence.writes:
        allowed[key] = [value] if is_acknowledged else [*allowed[key], value]
    for key in sorted({*allowed, *evidence.stored}):
        if (found := evidence.stored.get(key)) not in allowed[key]:
            yield f"lost write: {key} is {found}, not one of {allowed[key]}"


def repeated_work(evidence):
    """Only a kill of its own shim or workload excuses an attempt that is not its unit's last."""
    begun, last, reported = set(), {}, set()
    for event, unit, pod, _ in evidence.ledger:
        if event == "reported":
            reported.add(unit)
        elif event == "began":
            if pod in begun:
                yield f"ran again: the Pod {pod} of {unit}"
            elif unit in reported:
                yield f"ran again: {unit}, after its success was reported"
            elif unit in last and last[unit] not in evidence.struck:
                yield f"ran again: {unit}, whose attempt {last[unit]} was not harmed"
            begun.add(pod)
            last[unit] = pod


def overbooking(evidence):
    """An attempt surely lives from its first note to its last, so each overlap is real."""
    notes = [note for note in evidence.ledger if note.pod]
    last = {note.pod: at for at, note in enumerate(notes)}
    live = {}
    for at, note in enumerate(notes):
        if note.event == "began":
            for other in live.values():
                if note.gpu and note.gpu == other.gpu:
                    yield f"overbooked: {note.unit} and {other.unit} share GPU {note.gpu}"
                if note.unit == other.unit:
                    yield f"overbooked: {note.unit} has two attempts at once"
            live[note.pod] = note
            if len(live) > evidence.slots:
                yield f"overbooked: {sorted(one.unit for one in live.values())} run at once"
        if last[note.pod] == at:
            live.pop(note.pod, None)


def loose_ends(evidence):
    ended = {note.unit for note in evidence.ledger if note.event == "ended"}
    yield from (f"never ended: {unit}" for unit in sorted(evidence.units - ended))
    yield from (f"never ended: {what}" for what in evidence.unfinished)
    yield from (f"never asked for: {unit}" for unit in sorted(ended - evidence.units))
    yield from (f"left behind: {what}" for what in evidence.survivors)


def violations(evidence):
    checks = lost_writes, repeated_work, overbooking, loose_ends
    return [found for check in checks for found in check(evidence)]
