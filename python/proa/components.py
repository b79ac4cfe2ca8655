"""Pipeline steps that tune, register, deploy and batch-predict, for the SDK of kfp 2.

Call them inside a `@dsl.pipeline`. proa carries them out itself, so they need no image and hold
no CPU while they wait. An argument may be a pipeline's parameter or another step's output, but
for `tune`'s `trial` and `search`.
"""

import inspect
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kfp import compiler, dsl

__all__ = ["batch_predict", "deploy", "experiment", "register", "tune"]

_PARAMETERS = {"String": str, "Integer": int, "Float": float, "Boolean": bool}
_PARAMETERS |= {"List": list, "Dict": dict}
_ARTIFACTS = [dsl.Dataset, dsl.Model, dsl.Metrics, dsl.ClassificationMetrics]
_ARTIFACTS += [dsl.SlicedClassificationMetrics, dsl.HTML, dsl.Markdown]
_BEST = {"best_parameters": dict, "best_value": float, "best_trial": str}


def tune(
    trial: Any,
    search: Mapping[str, str | Sequence[Any]],
    *,
    minimize: str | None = None,
    maximize: str | None = None,
    arguments: Mapping[str, Any] | None = None,
    trials: int | None = None,
    parallel: int | None = None,
    algorithm: str | None = None,
    early_stopping: str | None = None,
    max_duration: str | None = None,
    seed: int | None = None,
) -> dsl.PipelineTask:
    """Searches for the inputs with which a component or a pipeline does best.

    Args:
        trial: The component or pipeline. Each trial is a run of it.
        search: For each input to search, a list of values, or a range as `proa tune -p` takes it,
            such as `"log:1e-4..1e-1"` or `"2..10"`.
        minimize, maximize: The metric: an output of `trial`, or else what its steps print as
            `name=0.5` or log to their Metrics.
        arguments: Its other inputs.
        trials, parallel, algorithm, early_stopping, max_duration, seed: As for `proa tune`.

    The step has every output of the best trial (`Output` as `best_output`), one for each searched
    input, and `best_parameters`, `best_value` and `best_trial`.
    """
    if (minimize is None) == (maximize is None):
        raise ValueError("give one of `minimize` and `maximize`")
    if not isinstance(trial, dsl.base_component.BaseComponent):
        raise TypeError("`trial` is a component or a pipeline: pass it without calling it")
    arguments = arguments or {}
    takes, gives = trial.component_spec.inputs or {}, trial.component_spec.outputs or {}
    for name in [*search, *arguments]:
        if name not in takes:
            raise ValueError(f"`{trial.name}` has no input `{name}`; it has {', '.join(takes)}")
    for name, spec in takes.items():
        if name in search and name in arguments:
            raise ValueError(f"`{name}` is both in `search` and in `arguments`")
        if name not in search and name not in arguments and not spec.optional:
            raise ValueError(f"`{trial.name}` needs `{name}`: put it in `search` or `arguments`")

    outputs = dict(_BEST)
    for name, spec in [*gives.items(), *((name, takes[name]) for name in search)]:
        if name in outputs:
            raise ValueError(f"the step would have two outputs `{name}`; rename the trial's")
        # kfp keeps that name for what a function returns.
        outputs["best_output" if name == "Output" else name] = _type_of(name, spec)
    inputs = {
        "search_direction": (str, "maximize" if minimize is None else "minimize"),
        "search_metric": (str, maximize if minimize is None else minimize),
        "search_trials": (int, trials),
        "search_parallel": (int, parallel),
        "search_algorithm": (str, algorithm),
        "search_early_stopping": (str, early_stopping),
        "search_max_duration": (str, max_duration),
        "search_seed": (int, seed),
    }
    for name, value in arguments.items():
        inputs[f"argument_{name}"] = _type_of(name, takes[name]), value
    ranges = [f"{name}={_range(name, values)}" for name, values in search.items()]
    return _step("tune", inputs, outputs, [_compiled(trial), *ranges])


def experiment(manifest: dict[str, Any]) -> dsl.PipelineTask:
    """Runs a Katib Experiment. The outputs are `best_parameters`, `best_value` and `best_trial`."""
    return _step("experiment", {"manifest": (dict, manifest)}, _BEST)


def register(
    model: Any,
    name: str,
    *,
    format: str | None = None,
    labels: dict[str, str] | None = None,
    packages: list[str] | None = None,
) -> dsl.PipelineTask:
    """Stores an artifact as the next version of a model. The output is `NAME:VERSION`.

    Args:
        model: A step's output: a model's file or folder.
        name: The model's: 3 to 25 lower-case letters, digits and `-`.
        labels: The version's.
        format: `xgboost`, `lightgbm`, `sklearn`, `onnx` or `python`, if the file does not tell.
        packages: What Python needs to load it on one machine, beyond your own packages.
    """
    inputs = {
        "model": (dsl.Artifact, model),
        "name": (str, name),
        "format": (str, format),
        "labels": (dict, labels),
        "packages": (list, packages),
    }
    return _step("register", inputs, {"version": str})


def deploy(
    version: str,
    *,
    traffic: int | None = None,
    replace_canary: bool | None = None,
    environment: str | None = None,
    cpu: str | None = None,
    memory: str | None = None,
    min_replicas: int | None = None,
    max_replicas: int | None = None,
    variables: dict[str, str] | None = None,
) -> dsl.PipelineTask:
    """Deploys a version and moves traffic to it. The output is the URL to POST a request to.

    Args:
        version: `NAME:VERSION`, or `NAME` for the newest.
        traffic: Its percentage of the model's requests: 100 by default, and 0 to leave them be.
        replace_canary: Only the version with the most traffic keeps the rest, so that each run's
            canary takes the place of the last. Otherwise they all share it.
        environment: Where to deploy it, if not in the default one.
        cpu, memory: What each replica asks for, such as `"500m"` and `"1Gi"`.
        min_replicas, max_replicas: The bounds of its scaling.
        variables: Its server's, such as `{"PREDICT_PROBA": "true"}`. None pass on from other
            versions.
    """
    inputs = {
        "version": (str, version),
        "traffic": (int, traffic),
        "replace_canary": (bool, replace_canary),
        "environment": (str, environment),
        "cpu": (str, cpu),
        "memory": (str, memory),
        "min_replicas": (int, min_replicas),
        "max_replicas": (int, max_replicas),
        "variables": (dict, variables),
    }
    return _step("deploy", inputs, {"url": str})


def batch_predict(
    version: str,
    source: str,
    sink: str,
    *,
    features: list[str] | None = None,
    result_column: str | None = None,
    save_mode: str | None = None,
    shards: int | None = None,
    variables: dict[str, str] | None = None,
    environment: str | None = None,
) -> dsl.PipelineTask:
    """Predicts every row of a CSV or Parquet file, as `proa model batch`. The output is `sink`.

    Args:
        version: `NAME:VERSION`, or `NAME` for the newest.
        source, sink: `pvc://CLAIM/PATH`, or on one machine a path.
        features: The columns that the model takes, in order. The default is all.
        result_column: The name of the column that is added.
        save_mode: If the sink exists, as on a second run, the step fails without `"overwrite"`.
        shards: How many processes share the rows.
        variables: Theirs, such as `{"PREDICT_PROBA": "true"}`.
        environment: Where to run, if not in the default one.
    """
    inputs = {
        "version": (str, version),
        "source": (str, source),
        "sink": (str, sink),
        "features": (list, features),
        "result_column": (str, result_column),
        "save_mode": (str, save_mode),
        "shards": (int, shards),
        "variables": (dict, variables),
        "environment": (str, environment),
    }
    return _step("batch-predict", inputs, {"predictions": str})


def _step(
    name: str,
    inputs: Mapping[str, tuple[type, Any]],
    outputs: Mapping[str, type],
    words: Sequence[str] = (),
) -> dsl.PipelineTask:
    """A task of a component that has these outputs, and those inputs that have a value."""
    given = {key: pair for key, pair in inputs.items() if pair[1] is not None}
    plain = _PARAMETERS.values()
    types = {key: kind if kind in plain else dsl.Input[kind] for key, (kind, _) in given.items()}
    for key, kind in outputs.items():
        types[key] = dsl.OutputPath(kind) if kind in plain else dsl.Output[kind]

    def component(*_: Any) -> dsl.ContainerSpec:
        return dsl.ContainerSpec(image=f"proastub/{name}", args=list(words))

    position = inspect.Parameter.POSITIONAL_OR_KEYWORD
    declared = [inspect.Parameter(key, position, annotation=kind) for key, kind in types.items()]
    component.__dict__["__signature__"] = inspect.Signature(declared)
    component.__name__ = name.replace("-", "_")
    return dsl.container_component(component)(**{key: value for key, (_, value) in given.items()})


def _type_of(name: str, spec: Any) -> type:
    if spec.is_artifact_list:
        raise ValueError(f"the trial's `{name}` is a list of artifacts; make it one folder")
    title = spec.type.partition("@")[0]
    artifact = next((kind for kind in _ARTIFACTS if kind.schema_title == title), dsl.Artifact)
    return _PARAMETERS.get(spec.type, artifact)


def _range(name: str, values: str | Sequence[Any]) -> str:
    if isinstance(values, str):
        return values
    words = [str(value) for value in values]
    if any("," in word or word != word.strip() or not word for word in words):
        raise ValueError(f"a value of `{name}` is empty, has a comma, or starts or ends in a space")
    return ",".join(words)


def _compiled(trial: Any) -> str:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "trial.yaml")
        compiler.Compiler().compile(trial, str(file))
        return file.read_text(encoding="utf-8")
