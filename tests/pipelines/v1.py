"""Pipelines for the tests, in kfp 1.8. `python v1.py FOLDER` compiles each to FOLDER/NAME.yaml.

One that has a namesake in v2.py behaves as that does.
"""

import sys
from collections.abc import Callable
from typing import Any

from kfp import compiler, components, dsl, onprem
from kubernetes import client as k8s

IMAGE = "busybox:1"
WRITE = """
name: write
inputs: [{name: item}]
outputs: [{name: file}]
implementation:
  container:
    image: busybox:1
    command:
    - sh
    - -ec
    - |
      echo "$0" >"$1"
      touch "wrote-$0"
      until [ -e wrote-1 -a -e wrote-2 -a -e wrote-3 ]; do sleep .02; done
    args: [{inputValue: item}, {outputPath: file}]
"""
READ = """
name: read
inputs: [{name: item}, {name: file}]
implementation:
  container:
    image: busybox:1
    command: [sh, -ec, 'echo "$0=$(cat "$1")" >>log', {inputValue: item}, {inputPath: file}]
"""


def pipeline(function: Callable[..., None]) -> None:
    named = dsl.pipeline(name=function.__name__.replace("_", "-"))(function)
    compiler.Compiler().compile(named, f"{sys.argv[1]}/{function.__name__}.yaml")


def sh(name: str, script: str, value: str = "", **settings: object) -> Any:
    """A step whose script has the value as `$0`, and its output's file as `$1`."""
    return dsl.ContainerOp(
        name,
        IMAGE,
        command=["sh", "-ec", f': >"$1"; {script}', value, "/tmp/out"],
        file_outputs={"out": "/tmp/out"},
        **settings,
    )


@pipeline
def echo(text: str) -> None:
    first = sh("first", 'printf %s "$0" >"$1"', text)
    sh("second", 'printf %s "$0" | tee seen >"$1"', first.output)


@pipeline
def compare(left: str, right: str) -> None:
    said = sh("say", 'printf %s "$0" >"$1"', left)
    with dsl.Condition(said.output == right):
        sh("same", "echo same >>log")
    with dsl.Condition(said.output != right):
        sh("other", "echo other >>log")


@pipeline
def guarded(body: str) -> None:
    with dsl.ExitHandler(sh("clean", "echo cleaned >>log")):
        work = sh("work", 'eval "$0"', body)
        sh("after", "echo after >>log").after(work)


@pipeline
def retried(body: str) -> None:
    sh("work", 'eval "$0"', body).set_retry(5)


@pipeline
def timed() -> None:
    sh("work", "sleep 600").set_timeout(1)


@pipeline
def flaky_loop() -> None:
    script = 'echo "$0" >>log; [ -e "tried-$0" ] || { touch "tried-$0"; exit 1; }'
    with dsl.ParallelFor(["a", "b", "c"]) as item:
        sh("work", script, item).set_retry(2)


@pipeline
def three_steps(second: str) -> None:
    first = sh("first", 'echo first | tee -a log >"$1"')
    middle = sh("second", 'echo second >>log; eval "$0"', second).after(first)
    sh("third", 'echo third >>log; printf %s "$0"', first.output).after(middle)


@pipeline
def loop_files() -> None:
    write, read = (components.load_component_from_text(text) for text in (WRITE, READ))
    with dsl.ParallelFor([1, 2, 3]) as item:
        read(item, write(item).output)


@pipeline
def limited() -> None:
    with dsl.ParallelFor(list("abcdef"), parallelism=2) as item:
        wait = "until [ -e go ]; do sleep .02; done"
        sh("work", f"echo + >>log; {wait}; echo - >>log", item)


@pipeline
def scripted(rate: str = "1") -> None:
    task = sh("train", 'sh train.sh "$0" >"$1"', rate)
    task.container.add_env_variable(k8s.V1EnvVar("FLAVOUR", "plain"))


@dsl.graph_component
def count_down(number: str) -> None:
    less = sh("less", 'echo "$0" >>log; echo $(($0 - 1)) >"$1"', number)
    with dsl.Condition(less.output > 0):
        count_down(less.output)


@pipeline
def recursive(start: str) -> None:
    count_down(start)


@pipeline
def with_sidecar() -> None:
    serve = "echo serving; sleep 600 & echo $! >pid; echo ready >/mnt/box/state; wait"
    helper = dsl.Sidecar("helper", IMAGE, ["sh", "-c", serve], mirror_volume_mounts=True)
    script = "until [ -s /mnt/box/state ]; do sleep .02; done; cat /mnt/box/state >>log"
    box = k8s.V1Volume(name="box", empty_dir=k8s.V1EmptyDirVolumeSource())
    sh("work", script, sidecars=[helper], pvolumes={"/mnt/box": box})


def new_claim(name: str = "data", **settings: object) -> Any:
    return dsl.VolumeOp(name=f"make-{name}", resource_name=name, size="1Gi", **settings)


@pipeline
def deleted_volume() -> None:
    claim = new_claim("scratch", generate_unique_name=False)
    writer = sh("write", "id -u >>/mnt/shared/file").add_pvolumes({"/mnt/shared": claim.volume})
    reader = sh("read", "cat /elsewhere/file >>log", pvolumes={"/elsewhere": writer.pvolume})
    claim.delete().after(reader)


@pipeline
def kept_volume() -> None:
    sh("write", "echo kept >>/mnt/shared/file", pvolumes={"/mnt/shared": new_claim().volume})


@pipeline
def existing_claim(claim: str) -> None:
    script = "echo line >>/mnt/shared/file; wc -l </mnt/shared/file >>log"
    sh("append", script, pvolumes={"/mnt/shared": dsl.PipelineVolume(pvc=claim)})


@pipeline
def volume_chain() -> None:
    volume = new_claim().volume
    for n in range(1, 6):
        script = f"printf {n} >>/data/file; cp /data/file seen"
        volume = sh(f"step-{n}", script, pvolumes={"/data": volume}).pvolume


@pipeline
def volume_diamond() -> None:
    volume = new_claim().volume
    # Each waits for the other, so they end only if they run together.
    meet = "touch /data/{}; until [ -e /data/{} ]; do sleep .02; done"
    left = sh("left", meet.format("l", "r"), pvolumes={"/data": volume})
    right = sh("right", meet.format("r", "l"), pvolumes={"/data": volume})
    joined = sh("join", 'ls /data >"$1"', pvolumes={"/data": volume.after(left, right)})
    told = sh("tell", 'echo "$0" >>log', joined.output)
    sh("last", "echo last >>log").after(told)


@pipeline
def hand_mounted() -> None:
    first = sh("first", "mkdir /mnt/a/part; echo shared >/mnt/a/part/file")
    first.apply(onprem.mount_pvc("given", "volume", "/mnt/a"))
    second = sh("second", "cat /mnt/b/file >>log; touch /mnt/b/new || echo refused >>log")
    source = k8s.V1PersistentVolumeClaimVolumeSource("given")
    second.add_volume(k8s.V1Volume(name="volume", persistent_volume_claim=source))
    mount = k8s.V1VolumeMount(name="volume", mount_path="/mnt/b", sub_path="part", read_only=True)
    second.container.add_volume_mount(mount)
    second.after(first)


@pipeline
def snapshot() -> None:
    before = sh("before", "echo before >/data/file", pvolumes={"/data": new_claim().volume})
    copy = dsl.VolumeSnapshotOp(name="copy", resource_name="copy", volume=before.pvolume)
    after = sh("after", "echo after >/data/file", pvolumes={"/data": before.pvolume}).after(copy)
    restored = dsl.VolumeOp(
        name="restore",
        resource_name="restored",
        data_source=copy.snapshot,
        size=copy.outputs["size"],
    ).after(after)
    both = {"/old": restored.volume, "/new": after.pvolume}
    sh("read", "cat /old/file /new/file >>log", pvolumes=both)
