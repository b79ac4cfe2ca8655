"""Pipelines with proa's ready components. `python v2_loop.py FOLDER` compiles each."""

# mypy: disable-error-code="valid-type, no-any-return, type-arg"

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from constant import write_model
from kfp import compiler, dsl, kubernetes
from kfp.dsl import Dataset, Input, Metrics, Model, Output
from proa import components

IMAGE = "busybox:1"


def pipeline(function: Callable[..., object]) -> Any:
    made = dsl.pipeline(function)
    compiler.Compiler().compile(made, f"{sys.argv[1]}/{function.__name__}.yaml")
    return made


def sh(script: str, *words: object) -> dsl.ContainerSpec:
    return dsl.ContainerSpec(IMAGE, ["sh", "-ec", script], list(words))


@dsl.container_component
def prepare(data: Output[Dataset]) -> dsl.ContainerSpec:
    return sh('sleep 1; echo 2 >"$0"', data.path)


@dsl.container_component
def fit(data: Input[Dataset], x: int, model: Output[Model]) -> dsl.ContainerSpec:
    """Its model predicts `x`, and the data says which is best."""
    script = f'read aim <"$0"; echo "loss=$((($1 - aim) * ($1 - aim)))"; {write_model("$1", "$2")}'
    return sh(script, data.path, x, model.path)


@pipeline
def shared(x: int) -> Model:
    return fit(data=prepare().output, x=x).output


class Served(NamedTuple):
    x: int
    loss: float
    parameters: dict
    version: str
    url: str


@pipeline
def loop(traffic: int = 100) -> Served:
    data = prepare().output
    best = components.tune(
        fit, {"x": "0..3"}, minimize="loss", arguments={"data": data}, algorithm="grid"
    )
    # Nothing of this search is in the model.
    components.tune(fit, {"x": [7]}, minimize="loss", arguments={"data": data}, trials=1)
    version = components.register(best.outputs["model"], "constant", labels={"team": "a"}).output
    url = components.deploy(version, traffic=traffic, cpu="10m", memory="64Mi").output
    found = best.outputs
    return Served(found["x"], found["best_value"], found["best_parameters"], version, url)


@dsl.container_component
def on_claim(script: str) -> dsl.ContainerSpec:
    return sh('cd /data; eval "$0"', script)


@pipeline
def score(version: str = "constant") -> None:
    claim = kubernetes.CreatePVC(
        pvc_name="rows", access_modes=["ReadWriteOnce"], size="1Gi"
    ).outputs["name"]
    written = on_claim(script=r"chmod 777 .; printf 'x\n1\n5\n' >in.csv")
    files = f"pvc://{claim}/in.csv", f"pvc://{claim}/out.csv"
    scored = components.batch_predict(
        version, *files, result_column="y", save_mode="overwrite", shards=1
    )
    read = on_claim(script="cat out.csv").after(scored.after(written))
    for task in written, read:
        kubernetes.mount_pvc(task, pvc_name=claim, mount_path="/data")


@dsl.container_component
def run(script: str, x: str = "") -> dsl.ContainerSpec:
    return sh('eval "$1"', x, script)


@pipeline
def handled(script: str, x: str) -> None:
    with dsl.ExitHandler(run(script="echo cleaned >>log")):
        run(script=script, x=x)


@pipeline
def search(script: str) -> None:
    with dsl.ExitHandler(run(script="echo outer >>log")):
        components.tune(handled, {"x": ["a"]}, minimize="loss", arguments={"script": script})


@dsl.pipeline
def inner(y: str) -> float:
    arguments = {"script": "echo loss=$0"}
    return components.tune(run, {"x": ["5", "3"]}, minimize="loss", arguments=arguments).outputs[
        "best_value"
    ]


@pipeline
def again() -> None:
    components.tune(run, {"x": ["5", "3"]}, minimize="loss", arguments={"script": "echo loss=$0"})


@pipeline
def nested() -> float:
    return components.tune(inner, {"y": ["a", "b"]}, maximize="Output").outputs["best_value"]


@pipeline
def given(manifest: dict) -> dict:
    return components.experiment(manifest).outputs["best_parameters"]


@dsl.component(base_image="python:3.11")
def measure(x: float, metrics: Output[Metrics]) -> None:
    metrics.log_metric("loss", x * 2)


@pipeline
def logged(x: float) -> None:
    measure(x=x)


@pipeline
def steps(
    x: str, script: str = 'for i in 1 2 3; do echo "loss=$0"; done; [ $0 = 1 ] || sleep 600'
) -> None:
    run(script=script, x=x)


@dsl.container_component
def write(script: str, model: Output[Model]) -> dsl.ContainerSpec:
    return sh('eval "$1"', model.path, script)


@pipeline
def publish(script: str, cpu: str = "10m") -> str:
    version = components.register(write(script=script).output, "constant")
    return components.deploy(version.output, cpu=cpu, memory="64Mi").output


@pipeline
def canary(traffic: int = 10, replace: bool = False) -> None:
    version = components.register(write(script=write_model("1", "$0")).output, "constant").output
    components.deploy(version, traffic=traffic, replace_canary=replace, cpu="10m", memory="64Mi")


@pipeline
def with_variables(variables: dict) -> None:
    version = components.register(write(script=write_model("1", "$0")).output, "constant").output
    components.deploy(version, variables=variables, cpu="10m", memory="64Mi")


@pipeline
def of_many_searches() -> None:
    arguments = {"script": "echo loss=$0"}
    searches = [
        components.tune(run, {"x": [str(x)]}, minimize="loss", arguments=arguments, trials=1)
        for x in range(21)
    ]
    model = write(script=write_model("1", "$0")).after(*searches)
    components.register(model.output, "constant")


@dsl.component(base_image="python:3.11")
def write_class(model: Output[Model]) -> None:
    from pathlib import Path

    Path(model.path).mkdir()
    source = "import answer\nclass Model:\n  def predict(self, rows): return [answer.VALUE]\n"
    Path(model.path, "model.py").write_text(source)


@pipeline
def with_packages(package: str) -> str:
    version = components.register(write_class().output, "own", packages=[package])
    return components.deploy(version.output).output


@dsl.container_component
def fit_slowly(data: Input[Dataset], x: float, model: Output[Model]) -> dsl.ContainerSpec:
    """The third trial waits for the file `go`. The cache must not see that name, nor `log`."""
    wait = "l=$(echo knf | tr a-y b-z); g=$(echo fn | tr a-y b-z); echo $1 >>$l; "
    wait += "[ $(wc -l <$l) -lt 3 ] || until [ -e $g ]; do sleep .02; done"
    return sh(f'{wait}; echo "loss=$1"; {write_model("1", "$2")}', data.path, x, model.path)


def from_file(is_cached: bool) -> None:
    data = dsl.importer("d.csv", Dataset).output
    options: dict[str, Any] = {"trials": 4, "parallel": 1, "arguments": {"data": data}}
    seed = None if is_cached else 1
    best = components.tune(fit_slowly, {"x": "0.0..1.0"}, minimize="loss", seed=seed, **options)
    best.set_caching_options(is_cached)
    components.register(best.outputs["model"], "constant")


@pipeline
def imported() -> None:
    from_file(True)


@pipeline
def uncached() -> None:
    from_file(False)
