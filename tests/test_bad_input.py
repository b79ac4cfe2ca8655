"""Mistakes are reported together, each with its place and remedy, and start nothing."""

import re

import pytest
import yaml
from harness import PROJECT, experiment, job, named, pod_of

FAULTY = """\
apiVersion: kubeflow.org/v1beta1
kind: Experiment
metadata: {name: faulty}
spec:
  objective: {type: minimize, objectiveMetricName: loss}
  algorithm: {algorithmName: random}
  maxTrailCount: 4
  parameters:
    - name: lr
      parameterType: double
      feasibleSpace: {min: 0.1, max: 0.01}
  trialTemplate:
    primaryContainerName: main
    trialParameters: [{name: lr, reference: lr}]
    trialSpec:
      apiVersion: batch/v1
      kind: Job
      spec:
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: main
                image: trainer:1
                command:
                  - no-such-program
                  - ${trialParameters.lr}
                  - ${trialParameters.depth}
                resources:
                  limits: {cpu: 4000}
"""


def errors(result):
    """The line, last field name and text of each error."""
    found = re.findall(r"^error: \S+?:(\d+): (\S+): (.*\n help: .*)", result.stderr, re.M)
    return [(int(line), field.rpartition(".")[2], text) for line, field, text in found]


def test_every_problem_is_reported_at_once(proa):
    (proa.work / "faulty.yaml").write_text(FAULTY)
    good = proa.write(named(job("touch started"), "good"))
    found = errors(proa("run", good, "faulty.yaml", code=2))

    expected = [
        (7, "did you mean `maxTrialCount`"),
        (11, "0.1 is above `max` (0.01)"),
        (26, '[images."trainer:1"]'),
        (28, "`${trialParameters.depth}` is not declared"),
        (30, "--fit"),
    ]
    assert len(found) == len(expected), found
    for (line, _, text), (expected_line, words) in zip(found, expected, strict=True):
        assert line == expected_line and words in text, found
    assert not proa.home.exists()
    # A cluster may have the program and the processors.
    assert [line for line, *_ in errors(proa("check", "faulty.yaml", code=2))] == [7, 11, 28]


def test_fit_shrinks_what_can_never_fit(proa):
    manifest = experiment("echo loss=1")
    pod_of(manifest)["containers"][0]["resources"] = {"limits": {"cpu": 4000, "nvidia.com/gpu": 64}}
    assert "--fit" in proa("run", proa.write(manifest), code=2).stderr
    assert "best loss=1" in proa("run", "--fit", proa.write(manifest)).stdout


def bomb():
    lines = ["a0: &a0 [x, x, x, x, x, x, x, x, x]"]
    return "\n".join(lines + [f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]" for n in range(1, 30)]).encode()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (bomb(), r"bad.yaml:7: with its aliases expanded"),
        (b"[" * 100_000, r"bad.yaml:1: "),
        (b"kind: Job\nspec:\n\tx: 1", r"bad.yaml:3: .*tab"),
        (b"", "the file is empty"),
        (b"just words", "has no `kind`"),
        (b"kind: Experimnet", "did you mean `Experiment`"),
        (b"kind: Experiment\nspec: [1]\nmetadata: 2", "bad.yaml:2: spec: expected a map"),
        ("kind: Job".encode("utf-16"), "not UTF-8"),
        (b"#" * (17 << 20), "over 16 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unreadable_file_is_refused(proa, content, expected):
    (proa.work / "bad.yaml").write_bytes(content)
    assert re.search(expected, proa("run", "bad.yaml", code=2).stderr)


def test_no_mistyped_field_crashes_the_check(proa):
    def variants(value):
        """Copies of `value` with one part replaced."""
        yield from (None, "text", 7, [], [3], {})
        if isinstance(value, dict):
            yield from ({**value, key: part} for key in value for part in variants(value[key]))
        elif isinstance(value, list) and value:
            yield from ([part, *value[1:]] for part in variants(value[0]))

    sample = yaml.safe_load((PROJECT / "examples/custom-collector/experiment.yaml").read_text())
    documents = [yaml.safe_dump(variant) for variant in variants(sample)]
    (proa.work / "all.yaml").write_text("\n---\n".join(documents))
    assert "panicked" not in proa("check", "all.yaml", code=2).stderr


def test_a_file_saved_on_windows_with_bare_numbers_runs(proa):
    text = (
        FAULTY.replace("maxTrailCount: 4", 'maxTrialCount: "9"')
        .replace("minimize", "Minimize")
        .replace("random", "Grid")
        .replace("min: 0.1, max: 0.01", "min: 1e-1, max: .3, step: 0.10")
        .replace("no-such-program", "printf\n                  - 'loss=%s %s'")
        .replace("${trialParameters.depth}", "1.50")
        .replace("4000", "0.1")
    )
    (proa.work / "saved.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert "best loss=0.1 with lr=0.1" in proa("run", "saved.yaml").stdout
    assert proa("logs", "faulty").stdout == "loss=0.1 1.50"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("-p x=5..1 -- echo {x}", "-p x=5..1: 5 is above `max`"),
        ("-p x=log:0.0..1 -- echo {x}", "a log scale cannot reach"),
        ("-p x=1..2 -- echo {y}", "`{y}` is not a parameter"),
        ("-p x=1..2 -- no-such-program {x}", "no-such-program"),
        ("-p x=0.0..1 --algorithm grid -- echo {x}", "`grid` needs a step"),
        ("-p x=1..2 --algorithm genetic -- echo {x}", "`multivariate-tpe`"),
        ("-p x=1..2 --algorithm cmaes -- echo {x}", "-p: `cmaes` needs from 2"),
        ("-p x=1..2 --algorithm tpe:sigma=1 -- echo {x}", "`tpe` has no setting `sigma`"),
        ("-p x=1..2 --algorithm tpe:gamma -- echo {x}", "NAME=VALUE"),
        ("-p x=1..2 --early-stopping patience -- echo {x}", "`medianstop`"),
        ("-p x=1..2 --early-stopping asha:eta=1 -- echo {x}", "not a valid `eta`"),
        ("-p x=1..2 --early-stopping asha --maximize b -- echo {x}", "one objective"),
        ("-p x=1..2 --max-duration 3600 -- echo {x}", "with its unit"),
        ("-p x=1..2 --initial-point x=3 -- echo {x}", "`3` is not a value of `x`"),
        ("-p x=1..2 --algorithm grid --warm-start e -- echo {x}", "does not learn"),
        ("-p x=1..2 --gpus 99 -- echo {x}", "--fit"),
        ("-p x -- echo", "there is no `=`"),
    ],
)
def test_tune_refuses_a_faulty_command_line(proa, flags, expected):
    assert expected in proa("tune", "--minimize", "loss", *flags.split(), code=2).stderr
    assert not proa.home.exists()


def test_faulty_settings_are_named(proa):
    (proa.work / "proa.toml").write_text('[images."python"]\npips = ["numpy"]\n')
    for command in ["check", "proa.toml"], ["run", proa.write(experiment("true"))]:
        assert re.search(r"proa.toml:2.*pips", proa(*command, code=2).stderr)


def test_katibs_examples_pass(proa, corpus):
    files = sorted(corpus.glob("katib/*.yaml"))
    warnings = {file.stem: proa("check", file).stderr for file in files}

    assert len(files) > 20
    assert "only a cluster can run a `TFJob`" in warnings["tfjob-mnist-with-summaries"]
    assert "only a cluster" not in warnings["pytorchjob-mnist"]
    assert "above `maxTrialCount`" in warnings["simple-pbt"]


def test_what_would_be_ignored_or_lose_files_is_refused(proa):
    source = {"fileSystemPath": {"path": str(proa.work / "metrics.log")}}
    collector = {"collector": {"kind": "File"}, "source": source}
    manifest = experiment("echo ${trialParameter.x}", metricsCollectorSpec=collector)
    annotated = {"annotations": {"proa.dev/shell": "true"}}
    manifest["spec"]["trialTemplate"]["trialSpec"]["metadata"] = annotated
    refusal = proa("run", proa.write(manifest), code=2).stderr

    for words in "is not a placeholder", "would hide the files", "no effect on a job":
        assert words in refusal
