"""`proa doctor`, `proa completions` and the release workflow."""

import re
import shutil
import subprocess
import sys

from harness import PROJECT, require


def test_doctor_tells_what_there_is_and_starts_nothing(proa):
    said = proa("doctor").stdout
    assert re.search(rf"^ok +Python +{sys.version.split()[0]} at ", said, re.M)
    assert re.search(rf"Disk +[\d.]+ .iB free for {proa.home}$", said, re.M)
    assert "not running" in said and not proa.home.exists()

    proa.configure('[node]\ncpu = "1500m"\nmemory = "3Gi"\ngpus = [0, 2]\n')
    proa("url")
    said = proa("doctor").stdout
    assert "CPUs: 1500m, memory: 3.00 GiB, GPUs: 2" in said
    assert f"runs as process {proa.engine_pid()}" in said


def test_doctor_names_each_fault_and_goes_on(proa):
    bare = proa.env | {"PATH": str(proa.work)}
    assert re.search("^warning +Python +there is no `python3`", proa("doctor", env=bare).stdout)
    (proa.work / "python3").write_text("#!/bin/sh\necho no such version >&2; exit 1")
    (proa.work / "python3").chmod(0o755)
    assert "does not work: no such version" in proa("doctor", env=bare).stdout

    proa.configure("[node]\ncpus = 2\n")
    said = proa("doctor", code=1).stdout
    assert re.search(r"^error +Machine .*proa\.toml.*cpus", said, re.M) and "Engine" in said
    blocked = proa.env | {"PROA_HOME": str(proa.work / "python3" / "home")}
    assert "cannot write in" in proa("doctor", env=blocked, code=1).stdout


def test_bash_completes_commands_and_flags(proa):
    script = proa("completions", "bash").stdout

    def complete(*words):
        ask = f"""
            COMP_WORDS=(proa {" ".join(words)}) COMP_CWORD={len(words)}
            _proa proa "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}"
        """
        return subprocess.check_output(["bash"], input=script + ask, text=True).split()

    assert complete("tu") == ["tune"]
    assert complete("tune", "--early") == ["--early-stopping"]
    assert complete("model", "roll") == ["rollback"]


def test_the_release_workflow_is_sound():
    require(shutil.which("actionlint"), "actionlint is not on PATH")
    subprocess.run(["actionlint", *PROJECT.glob(".github/workflows/*.yml")], check=True)
