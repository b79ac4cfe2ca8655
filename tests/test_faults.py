"""Nothing is lost, repeated, overbooked or left behind, whichever process is killed.

`PROA_KILLS` and `PROA_SEED` choose another run. With `-s` it prints what it did.
"""

import dataclasses
import os

import pytest
from fault_checker import Evidence, Note, Write, violations
from fault_run import ROLES, FaultRun
from harness import Proa
from survival_harness import kill_all


@pytest.mark.slow
def test_all_work_survives_random_kills(tmp_path):
    kills, seed = int(os.environ.get("PROA_KILLS", 30)), int(os.environ.get("PROA_SEED", 1))
    proa = Proa(tmp_path)
    run = FaultRun(proa, seed)
    try:
        evidence = run.run(kills)
    finally:
        kill_all(proa)
        print(f"seed {seed}: killed {dict(run.kills)}")
    acknowledged = len({write for write in evidence.writes if write.is_acknowledged})
    attempts = sum(note.event == "began" for note in evidence.ledger)
    print(f"{len(evidence.units)} trials and steps, {attempts} attempts, {acknowledged} writes")

    assert violations(evidence) == []
    assert run.kills.total() == kills and set(run.kills) == set(ROLES)
    assert "panicked" not in (proa.home / "engine.log").read_text()


def ledger(text):
    return [Note(*line.split()) for line in text.split(",")]


# The first attempt of `a` was killed, and so was the engine over the write of 3.
SOUND = Evidence(
    slots=2,
    writes=[Write("k", "1", True), Write("k", "2", True), Write("k", "3", False)],
    stored={"k": "2"},
    ledger=ledger("began a 1 0, began b 2 1, began a 3 0, ended b 2 1, ended a 3 0, reported a"),
    units={"a", "b"},
    struck={"1"},
)


def after(text):
    return {"ledger": SOUND.ledger + ledger(text)}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, None),
        ({"stored": {"k": "3"}}, None),
        ({"stored": {"k": "1"}}, "lost write: k is 1"),
        ({"stored": {}}, "lost write: k is None"),
        ({"writes": [Write("k", "2", True), Write("k", None, True)]}, "lost write: k is 2"),
        ({"struck": set()}, "a, whose attempt 1 was not harmed"),
        (after("began b 4"), "b, whose attempt 2 was not harmed"),
        (after("began b 2") | {"struck": {"1", "2"}}, "the Pod 2 of b"),
        (after("began a 4") | {"struck": {"1", "3"}}, "a, after its success was reported"),
        ({"slots": 1}, "['a', 'b'] run at once"),
        ({"ledger": ledger("began a 1 0, began b 2 0, ended a 1, ended b 2")}, "share GPU 0"),
        (after("beat a 1 0"), "a has two attempts at once"),
        ({"units": {"a", "b", "c"}}, "never ended: c"),
        ({"units": {"a"}}, "never asked for: b"),
        ({"unfinished": ["pods/p"]}, "never ended: pods/p"),
        ({"survivors": ["sleep 3600"]}, "left behind: sleep 3600"),
    ],
    ids=lambda value: "" if isinstance(value, dict) else str(value),
)
def test_the_checker_finds_each_violation(change, expected):
    found = violations(dataclasses.replace(SOUND, **change))
    assert any(expected in one for one in found) if expected else found == []
