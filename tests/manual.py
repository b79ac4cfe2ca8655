"""Runs what a page of the manual shows."""

import re

from harness import PROJECT

BLOCK = re.compile(r"(?:^`(\S+)`:\n\n)?^```(\w+)\n(.*?)^```$", re.M | re.S)


def blocks(page):
    """Each with the name of the file that it is, if any, its language and its text."""
    return BLOCK.findall((PROJECT / page).read_text())


def write_files(proa, page):
    for name, _, text in blocks(page):
        if name:
            (proa.work / name).write_text(text)


def follow(proa, page, **variables):
    """Saves the page's files, and runs its `sh` blocks in one shell. Gives what they printed."""
    write_files(proa, page)
    # The binary under test stands for the one that cargo would build.
    script = 'cargo() { [[ "${*:1:3}" == "run --release --" ]] && proa "${@:4}"; }\n'
    script += "".join(text for _, language, text in blocks(page) if language == "sh")
    (proa.root / "bin").mkdir()
    (proa.root / "bin/proa").symlink_to(proa.binary)
    env = proa.env | variables | {"PATH": f"{proa.root}/bin:{proa.env['PATH']}"}
    shell = proa.spawn(["bash", "-euxo", "pipefail", "-c", script], env=env)
    out, err = shell.communicate(timeout=900)
    assert shell.returncode == 0, out + err
    return out
