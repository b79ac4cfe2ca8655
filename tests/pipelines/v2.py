"""Pipelines for the tests, in kfp 2. `python v2.py FOLDER` compiles each to FOLDER/NAME.yaml."""

# mypy: disable-error-code="valid-type, no-any-return, type-arg"

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from kfp import compiler, dsl, kubernetes
from kfp.dsl import HTML, ClassificationMetrics, Dataset, Input, Markdown, Metrics, Model, Output

IMAGE = "busybox:1"
component = dsl.component(base_image="python:3.11")


def pipeline(function: Callable[..., object]) -> None:
    compiler.Compiler().compile(dsl.pipeline(function), f"{sys.argv[1]}/{function.__name__}.yaml")


def sh(name: str, script: str, value: str = "") -> Any:
    """A step whose script has the value as `$0`, and its output's file as `$1`."""

    def step(value: str, out: dsl.OutputPath(str)) -> dsl.ContainerSpec:
        return dsl.ContainerSpec(IMAGE, ["sh", "-ec", f': >"$1"; {script}'], [value, out])

    step.__name__ = name
    return dsl.container_component(step)(value=value)


@pipeline
def echo(text: str) -> str:
    first = sh("first", 'printf %s "$0" >"$1"', text)
    return sh("second", 'printf %s "$0" | tee seen >"$1"', first.output).output


@component
def show(n: int, rate: float, flag: bool, grid: dict, label: str) -> str:
    return repr([n, rate, flag, grid, label])


@pipeline
def typed(
    n: int = 20,
    rate: float = 2.0,
    flag: bool = False,
    grid: dict = {"depth": [5, 50]},  # noqa: B006
) -> str:
    return show(n=n, rate=rate, flag=flag, grid=grid, label=f"n >= {n}").output


@component
def length(text: str) -> int:
    return len(text)


@pipeline
def measure(text: str) -> int:
    return length(text=text).output


@pipeline
def long_chain() -> str:
    value = "0"
    for _ in range(100):
        value = sh("add", 'printf $(($0 + 1)) >"$1"', value).output
    return value


@pipeline
def compare(left: str, right: str) -> None:
    said = sh("say", 'printf %s "$0" >"$1"', left)
    with dsl.If(said.output == right):
        sh("same", "echo same >>log")
    with dsl.Else():
        sh("other", "echo other >>log")


@pipeline
def guarded(body: str) -> None:
    with dsl.ExitHandler(sh("clean", "echo cleaned >>log")):
        work = sh("work", 'eval "$0"', body)
        sh("after", "echo after >>log").after(work)


@component
def report(status: dsl.PipelineTaskFinalStatus) -> None:
    with open("log", "a") as log:
        print(status.state, file=log)


@pipeline
def reported(body: str) -> None:
    with dsl.ExitHandler(report()):
        sh("work", 'eval "$0"', body).set_memory_request("1Mi")


@pipeline
def retried(body: str) -> None:
    sh("work", 'eval "$0"', body).set_retry(5)


@pipeline
def timed() -> None:
    kubernetes.set_timeout(sh("work", "sleep 600"), 1)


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


@dsl.container_component
def write(item: int, file: Output[Dataset]) -> dsl.ContainerSpec:
    # No step goes on until all have written.
    meet = 'touch "wrote-$0"; until [ -e wrote-1 -a -e wrote-2 -a -e wrote-3 ]; do sleep .02; done'
    return dsl.ContainerSpec(IMAGE, ["sh", "-ec", f'echo "$0" >"$1"; {meet}'], [item, file.path])


@dsl.container_component
def read(item: int, file: Input[Dataset]) -> dsl.ContainerSpec:
    return dsl.ContainerSpec(IMAGE, ["sh", "-ec", 'echo "$0=$(cat "$1")" >>log'], [item, file.path])


@pipeline
def loop_files() -> None:
    with dsl.ParallelFor([1, 2, 3]) as item:
        read(item=item, file=write(item=item).output)


@pipeline
def wide(items: list[str]) -> list[str]:
    with dsl.ParallelFor(items) as item:
        task = sh("work", 'printf "%s!" "$0" >"$1"', item)
    return dsl.Collected(task.output)


@pipeline
def limited() -> None:
    with dsl.ParallelFor(list("abcdef"), parallelism=2) as item:
        wait = "until [ -e go ]; do sleep .02; done"
        sh("work", f"echo + >>log; {wait}; echo - >>log", item)


@pipeline
def scripted(rate: str = "1") -> str:
    task = sh("train", 'sh train.sh "$0" >"$1"', rate).set_env_variable("FLAVOUR", "plain")
    return task.output


@component
def prepare(rows: int, data: Output[Dataset]) -> None:
    from pathlib import Path

    Path(data.path, "parts").mkdir(parents=True)
    Path(data.path, "parts/rows.txt").write_text("row\n" * rows)
    data.metadata["rows"] = rows
    print("prepared", rows)


@component
def train(data: Input[Dataset], model: Output[Model], metrics: Output[Metrics]) -> int:
    from pathlib import Path

    rows = len(Path(data.path, "parts/rows.txt").read_text().split())
    Path(model.path).write_text(f"trained on {rows}")
    metrics.log_metric("score", rows / 4)
    print("trained", data.metadata["rows"])
    return rows


class Trained(NamedTuple):
    rows: int
    model: Model


@pipeline
def artifacts(rows: int = 3) -> Trained:
    task = train(data=prepare(rows=rows).output)
    return Trained(task.outputs["Output"], task.outputs["model"])


@component
def rename(name: str, model: Output[Model]) -> None:
    from pathlib import Path

    Path(model.path).write_text("weights")
    model.name = name


@pipeline
def renamed(name: str) -> Model:
    return rename(name=name).output


def mounted(task: Any, claim: str, path: str = "/mnt/shared") -> Any:
    return kubernetes.mount_pvc(task, pvc_name=claim, mount_path=path)


def new_claim(**settings: object) -> Any:
    return kubernetes.CreatePVC(access_modes=["ReadWriteOnce"], size="1Gi", **settings)


@pipeline
def deleted_volume() -> None:
    claim = new_claim(pvc_name="scratch").output
    writer = mounted(sh("write", "id -u >>/mnt/shared/file"), claim)
    reader = mounted(sh("read", "cat /elsewhere/file >>log"), claim, "/elsewhere").after(writer)
    kubernetes.DeletePVC(pvc_name=claim).after(reader)


@pipeline
def kept_volume() -> None:
    mounted(sh("write", "echo kept >>/mnt/shared/file"), new_claim(pvc_name_suffix="-data").output)


@pipeline
def existing_claim(claim: str) -> None:
    mounted(sh("append", "echo line >>/mnt/shared/file; wc -l </mnt/shared/file >>log"), claim)


@pipeline
def configured() -> None:
    task = sh("work", 'echo "$PASSWORD $(cat /etc/settings/colour)"')
    kubernetes.use_secret_as_env(task, "login", {"password": "PASSWORD"})
    kubernetes.use_config_map_as_volume(task, "settings", "/etc/settings")


@dsl.pipeline
def guarded_item(item: str) -> None:
    with dsl.ExitHandler(sh("clean", 'echo "$0" >>cleaned', item)):
        sh("work", 'echo "$0" >>began; exec sleep 600', item)


@pipeline
def guarded_loop() -> None:
    with dsl.ParallelFor([str(n) for n in range(24)]) as item:
        guarded_item(item=item)


@pipeline
def volume_then(script: str) -> None:
    claim = new_claim(pvc_name_suffix="-data").output
    writer = mounted(sh("write", "echo filled | tee -a log >/mnt/shared/file"), claim)
    reader = mounted(sh("read", 'cat /mnt/shared/file; eval "$0"', script), claim).after(writer)
    kubernetes.DeletePVC(pvc_name=claim).after(reader)


@component
def nest(depth: int) -> list:
    value: list = []
    for _ in range(depth):
        value = [value]
    return value


@pipeline
def nested(depth: int) -> list:
    return nest(depth=depth).output


@dsl.container_component
def handle(script: str, data: Input[Dataset]) -> dsl.ContainerSpec:
    return dsl.ContainerSpec(IMAGE, ["sh", "-ec", 'cd "$1"; eval "$0"'], [script, data.path])


@pipeline
def handled_twice(script: str) -> None:
    data = prepare(rows=1).output
    handle(script="true", data=data).after(handle(script=script, data=data))


@component
def contents(data: Input[Dataset]) -> str:
    from pathlib import Path

    return f"{Path(data.path).read_text()} from {data.metadata['source']}"


@pipeline
def imported(uri: str) -> str:
    data = dsl.importer(uri, Dataset, metadata={"source": "the lab"}).output
    return contents(data=data).output


@component
def load(summary: Output[Dataset]) -> None:
    import numpy
    from sklearn.datasets import load_digits

    pixels, digits = load_digits(return_X_y=True)
    numpy.savez("/data/digits.npz", pixels=pixels, digits=digits)
    with open(summary.path, "w") as table:
        table.write("digit,images\n")
        table.writelines(f"{n},{count}\n" for n, count in enumerate(numpy.bincount(digits)))
    print(f"{len(digits)} images")


@component
def fit(gamma: float) -> float:
    import numpy
    from sklearn.svm import SVC

    data = numpy.load("/data/digits.npz")
    model = SVC(gamma=gamma).fit(data["pixels"][:300], data["digits"][:300])
    return float(model.score(data["pixels"][300:900], data["digits"][300:900]))


@component
def evaluate(
    scores: list,
    note: str,
    accuracy: Output[Metrics],
    classes: Output[ClassificationMetrics],
    notes: Output[Markdown],
    report: Output[HTML],
) -> None:
    from pathlib import Path

    import numpy
    from sklearn import metrics
    from sklearn.svm import SVC

    data = numpy.load("/data/digits.npz")
    model = SVC().fit(data["pixels"][:300], data["digits"][:300])
    pixels, truth = data["pixels"][900:], data["digits"][900:]
    accuracy.log_metric("accuracy", model.score(pixels, truth))
    matrix = metrics.confusion_matrix(truth, model.predict(pixels))
    classes.log_confusion_matrix([str(digit) for digit in range(10)], matrix.tolist())
    false, true, bounds = metrics.roc_curve(truth == 8, model.decision_function(pixels)[:, 8])
    classes.log_roc_curve(false[1:].tolist(), true[1:].tolist(), bounds[1:].tolist())
    Path(notes.path).write_text(
        f"## Scores\n\nThe best of {len(scores)} is **{max(scores):.3f}**. {note}"
    )
    Path(report.path).write_text(f"<h1 style='color: teal'>Report</h1>{note}")
    print(f"tested on {len(truth)} images {note}")


@pipeline
def digits(note: str = "") -> None:
    claim = kubernetes.CreatePVC(
        pvc_name_suffix="-data", access_modes=["ReadWriteOnce"], size="1Gi"
    )
    tasks = [load()]
    with dsl.ParallelFor([0.0003, 0.001, 0.003], name="each gamma") as gamma:
        tasks.append(fit(gamma=gamma).after(tasks[0]))
    tasks.append(evaluate(scores=dsl.Collected(tasks[1].output), note=note))
    for task in tasks:
        kubernetes.mount_pvc(task, pvc_name=claim.outputs["name"], mount_path="/data")
