"""Imports kfp's executor once, and forks a process for each of proa's Python steps.

`warm.rs` in proa-shim describes the protocol. This server declines by exiting, and the step is
then executed in the ordinary way. It does so unless all that it has imported is what a fresh
`python3 -m kfp.dsl.executor_main` would import, from the same unchanged files.
"""

from __future__ import annotations

import sys

# Python put this file's folder first, where `-m` puts the working folder.
HAS_FIRST_ENTRY = not getattr(sys.flags, "safe_path", False)
if HAS_FIRST_ENTRY:
    del sys.path[0]

import argparse  # noqa: E402
import atexit  # noqa: E402
import gc  # noqa: E402
import importlib  # noqa: E402
import json  # noqa: E402
import os  # noqa: E402
import runpy  # noqa: E402
import signal  # noqa: E402
import socket  # noqa: E402
import threading  # noqa: E402
import types  # noqa: E402

MODULE = "kfp.dsl.executor_main"
MARKER = "PROA_POD_UID"
# What installers load as Python starts. None of it reads a step's variables or keeps a resource.
HARMLESS = ("_distutils_hack", "_virtualenv", "__editable__", "typing_extensions", "apport_")


def preload() -> list[str]:
    """Imports the executor, and gives the files outside the standard library that it took."""
    importlib.import_module(MODULE)
    # runpy loads it again, as `__main__`.
    del sys.modules[MODULE], sys.modules["kfp.dsl"].executor_main
    # A first parser imports modules and compiles patterns, which the executor's then finds.
    parser = argparse.ArgumentParser()
    parser.add_argument("--option")
    parser.parse_known_args(["--option", "value"])
    standard = os.path.dirname(os.__file__)
    files = []
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__file__", None)
        top = name.partition(".")[0]
        if not file or top == "__main__":
            continue
        if top == "kfp" or top.startswith(HARMLESS):
            files.append(file)
        elif not file.startswith(f"{standard}/") or file.startswith(f"{standard}/site-packages/"):
            sys.exit(f"{file} runs as Python starts")
    if threading.active_count() > 1:
        sys.exit("a thread does not survive a fork")
    return files


def entries(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def fingerprint(files: list[str], loaded: set[str]) -> list[object]:
    """Changes when a fresh Python would start differently."""
    files = [*files, sys.executable]
    for folder in sys.path:
        files += [
            os.path.join(folder, name)
            for name in entries(folder)
            if name.endswith(".pth") or name.partition(".")[0] in loaded
            if folder != os.path.dirname(os.__file__)
        ]
    # Writing a `__pycache__` changes a folder's time, so only its presence counts.
    found = [(file, os.stat(file)) for file in files]
    return [(f, s.st_ino) if os.path.isdir(f) else (f, s.st_size, s.st_ctime_ns) for f, s in found]


def is_shadowed(folder: str, loaded: set[str]) -> bool:
    """Whether `-m` would take one of the loaded modules from the working folder."""
    for name in entries(folder):
        if name.partition(".")[0] in loaded:
            path = os.path.join(folder, name)
            if name.endswith((".py", ".pyc", ".so")) or os.path.exists(f"{path}/__init__.py"):
                return True
    return False


def serve(shim: str, descriptor: str, argument: str) -> int:
    """Returns only in a step's process, with the pipe that its order comes through."""
    engine = socket.socket(fileno=int(descriptor))
    files, folder = preload(), os.getcwd()
    loaded = {name.partition(".")[0] for name in sys.modules} | {"sitecustomize", "usercustomize"}
    loaded.discard("__main__")
    expected = fingerprint(files, loaded)
    if is_shadowed(folder, loaded):
        sys.exit("the working folder shadows a module")
    # The collector would otherwise copy every shared page.
    gc.collect()
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    engine.sendall(b"\0")
    while True:
        message, descriptors, _, _ = socket.recv_fds(engine, 1, 2)
        if not message or is_shadowed(folder, loaded) or fingerprint(files, loaded) != expected:
            os._exit(0)
        if os.fork() == 0:
            engine.close()
            return split([shim, argument], descriptors)
        for received in descriptors:
            os.close(received)


def split(shim: list[str], descriptors: list[int]) -> int:
    """Becomes a shim, and returns in that shim's child."""
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    reading, writing = os.pipe()
    descriptors.append(writing)
    step = os.fork()
    if step == 0:
        for descriptor in descriptors:
            os.close(descriptor)
        return reading
    try:
        for descriptor in descriptors:
            os.set_inheritable(descriptor, True)
        os.execve(shim[0], shim + [str(number) for number in [*descriptors, step]], {})
    finally:
        os._exit(1)


def text(value: str | list[int]) -> str:
    return os.fsdecode(value.encode() if isinstance(value, str) else bytes(value))


def mark(uid: str) -> None:
    """Writes the id into the environment that /proc shows, by which lost processes are found."""
    blank = f"{MARKER}={os.environ[MARKER]}".encode()
    try:
        with open("/proc/self/stat", "rb") as stat, open("/proc/self/environ", "rb") as environ:
            # proc(5): `env_start` is field 50, and the name in parentheses is field 2.
            start = int(stat.read().rpartition(b")")[2].split()[47])
            address = start + environ.read().index(blank)
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            entry = f"{MARKER}={uid}".encode().ljust(len(blank), b"\0")
            os.pwrite(memory.fileno(), entry[: len(blank)], address)
    except (OSError, ValueError, IndexError):
        pass  # The shim's journal still names this process and its session.
    os.environ[MARKER] = uid


def become_step(orders: int) -> None:
    with open(orders, "rb") as pipe:
        line = pipe.readline()
    if not line.endswith(b"\n"):
        os._exit(0)
    order = json.loads(line)
    log = os.open(text(order["log"]), os.O_WRONLY | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)
    os.chdir(text(order["directory"]))
    os.environ.update((text(name), text(value)) for name, value in order["env"])
    mark(order["id"])
    words = [text(word) for word in order["argv"]]
    sys.orig_argv, sys.argv = words, ["-m", *words[3:]]
    if HAS_FIRST_ENTRY:
        sys.path.insert(0, os.getcwd())
    # A folder that was missing may exist by now.
    for folder in [folder for folder, finder in sys.path_importer_cache.items() if not finder]:
        del sys.path_importer_cache[folder]


def leave_early(preloaded: set[str]) -> None:
    """Skips taking every module apart, a third of a short step's time, if nobody could tell.

    It is the last exit handler. `preloaded` is empty unless the executor has returned.
    """
    new = [sys.modules[name] for name in set(sys.modules) - preloaded]
    # Compiled code may have exit handlers and buffers of its own.
    if not preloaded or not all(str(getattr(one, "__file__", "")).endswith(".py") for one in new):
        return
    # What was frozen is not listed, so these are the step's own: open files among them.
    if any(hasattr(kind, "__del__") for kind in set(map(type, gc.get_objects()))):
        return
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    except (AttributeError, OSError, ValueError):
        return  # Python reports it.
    if sys.stdout is sys.__stdout__ and sys.stderr is sys.__stderr__:
        os._exit(0)


if __name__ == "__main__":
    returned: set[str] = set()
    atexit.register(leave_early, returned)
    become_step(serve(*sys.argv[1:]))
    modules = set(sys.modules)
    server, sys.modules["__main__"] = sys.modules["__main__"], types.ModuleType("__main__")
    try:
        # This is what `-m` calls.
        runpy._run_module_as_main(MODULE)  # type: ignore[attr-defined]
    except BaseException as error:
        # The step's traceback has no frame of this file.
        error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
        raise
    returned.update(modules)
