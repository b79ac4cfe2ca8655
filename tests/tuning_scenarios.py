"""Searches that must go the same way on one machine and on a cluster.

A subclass gives the fixtures `place`, which is proa there, and `make`, as `harness.experiment`.
"""

import base64
import csv
import io
import json
import subprocess
import time

import pytest
from harness import (
    TRIAL_LABEL,
    add_parameter,
    algorithm,
    between,
    choices,
    curve_of,
    last_condition,
    observed,
    pod_of,
    torch_python,
    value_of,
    values_of,
)

# It must end when it is told to, and the first process of a container does not by itself.
HANG = "trap exit TERM; sleep 600 & wait"
WRITE_EVENTS = """
import sys
from tensorboard.summary import Writer
from torch.utils.tensorboard import SummaryWriter
import torch
with SummaryWriter(sys.argv[1] + "/train") as writer:
    for step, value in enumerate([0.2, 0.6, 0.5]):
        writer.add_scalar("acc", value, step)
        writer.add_scalar("acc_top5", 0.9, step)
        writer.add_scalar("val/loss", 2 - step, step, new_style=True, double_precision=True)
    writer.add_histogram("weights", torch.arange(10.0), 0)
    writer.add_text("acc_notes", "not a number", 0)
writer = Writer(sys.argv[1] + "/test")
writer.add_scalar("acc", 0.25, step=0)
writer.add_scalar("f1_macro", 0.75, step=0)
writer.close()
"""


def outcomes(place):
    return {value_of(trial): last_condition(trial).get("type") for trial in place.get("trials")}


def in_order(manifest, *values):
    """Makes the trials run one at a time, with these values of `x`."""
    manifest["spec"]["parameters"][0] |= choices(*values)
    manifest["spec"]["initialPoints"] = [{"x": str(value)} for value in values]
    manifest["spec"]["parallelTrialCount"] = 1
    return manifest


class Scenarios:
    def test_medianstop_stops_a_running_trial_and_keeps_its_curve(self, place, make):
        # The mean of the peers is 34, and would let 9 live.
        script = f"for n in 3 2 1; do echo loss={{x}}.$n; done; [ {{x}} != 9 ] || {{ {HANG}; }}"
        made = make(script, earlyStopping=algorithm("medianstop", start_step=2))
        status = place.run(in_order(made, 99, 1, 2, 9, 0))["status"]

        assert (status["trialsSucceeded"], status["trialsEarlyStopped"]) == (4, 1)
        (stopped,) = (trial for trial in place.get("trials") if value_of(trial) == "9")
        assert status["earlyStoppedTrialList"] == [stopped["metadata"]["name"]]
        condition = last_condition(stopped)
        assert (condition["type"], condition["reason"]) == ("EarlyStopped", "TrialEarlyStopped")
        assert "median of 3" in condition["message"]
        assert observed(stopped)["min"] == "9.1"
        assert curve_of(place, stopped) == ["9.3", "9.2", "9.1"]
        assert "loss=9.1" in place("logs", stopped["metadata"]["name"]).stdout
        assert place.get("pods", "-l", f"{TRIAL_LABEL}={stopped['metadata']['name']}") == []

    def test_a_peers_nan_does_not_stop_a_good_trial(self, place, make):
        script = "echo loss={x}; echo loss={x}; [ {x} != 100 ] || sleep 2"
        made = make(
            script, earlyStopping=algorithm("medianstop", start_step=1, min_trials_required=2)
        )
        made["spec"]["objective"]["type"] = "maximize"
        place.run(in_order(made, 0, "0.0", "nan", 100))
        assert outcomes(place)["100"] == "Succeeded"

    def test_halving_stops_trials_at_their_rungs(self, place, make):
        curves = "a) c='5 3 1';; b) c=6;; c) c='4 4 4';; d) c='3 2 0';;"
        script = f"case {{x}} in {curves} esac; for n in $c; do echo loss=$n; done\n"
        script += f"case {{x}} in b|c) {HANG};; esac"
        final = place.run(in_order(make(script, earlyStopping=algorithm("asha")), *"abcd"))

        assert observed(final)["min"] == "0"
        said = {value_of(trial): last_condition(trial)["message"] for trial in place.get("trials")}
        assert "at report 1 " in said["b"] and "at report 3 " in said["c"]
        assert [outcomes(place)[x] for x in "ad"] == ["Succeeded", "Succeeded"]

    def test_hyperband_promotes_the_best_of_each_rung(self, place, make):
        made = make("echo loss={x} epochs={epochs}", between(0, 1), parallelTrialCount=9)
        made["spec"]["algorithm"] = algorithm("hyperband", resource_name="epochs", r_l=9, eta=3)
        add_parameter(made, "epochs", between(1, 9, "int"))
        if place.is_remote:
            made["spec"]["maxTrialCount"] = 13
        final = place.run(made)

        trials = [values_of(trial) for trial in place.get("trials")]
        budgets = "".join(trial["epochs"] for trial in trials)
        assert budgets.startswith("1" * 9 + "3339")
        best_first = sorted((trial["x"] for trial in trials[:9]), key=float)
        assert [trial["x"] for trial in trials[9:13]] == [*best_first[:3], best_first[0]]
        if not place.is_remote:
            assert budgets[13:] == "33333" + "99" + "999"
            assert last_condition(final)["reason"] == "ExperimentSuggestionEndReached"

    def test_pbt_hands_checkpoints_on(self, place, make, claims):
        folder = "/var/log/katib/checkpoints"
        script = f"cd {folder}; mkdir -p deep; echo $KATIB_TRIAL_NAME >>deep/line\n"
        script += "echo line `cat deep/line`; echo loss={x}"
        made = make(script, between(1, 100, step="1"), parallelTrialCount=5)
        made["spec"]["maxTrialCount"] = 10 if place.is_remote else 15
        settings = dict(suggestion_trial_dir=folder, n_population=5, truncation_threshold=0.2)
        made["spec"]["algorithm"] = algorithm("pbt", **settings)
        place.run(made)

        trials = {trial["metadata"]["name"]: trial for trial in place.get("trials")}
        label = "pbt.suggestion.katib.kubeflow.org/"
        parents = {
            name: one["metadata"]["labels"].get(label + "parent") for name, one in trials.items()
        }
        for number, (name, trial) in enumerate(trials.items()):
            line = [name]
            while parents[line[0]]:
                line.insert(0, parents[line[0]])
            assert trial["metadata"]["labels"][label + "generation"] == str(number // 5)
            assert len(line) == number // 5 + 1
            assert f"line {' '.join(line)}\n" in place("logs", name).stdout
        worst = max(list(trials)[:5], key=lambda name: float(value_of(trials[name])))
        assert worst not in parents.values()
        assert len(place.get("pvc")) == 1

    def test_conditions_objectives_first_points_and_a_warm_start(self, place, make):
        script = "echo loss={x} cost=$((5 - {x} + {y}))"
        made = make(
            script, between(1, 3, "int"), algorithm="auto", initialPoints=[{"x": 3, "y": 1}]
        )
        add_parameter(made, "y", between(0, 1, "int"), when={"parameter": "x", "values": [3]})
        cost = {"type": "minimize", "objectiveMetricName": "cost"}
        made["spec"]["objective"]["additionalObjectives"] = [cost]
        status = place.run(made)["status"]

        trials = {trial["metadata"]["name"]: values_of(trial) for trial in place.get("trials")}
        first, *others = trials.values()
        assert first == {"x": "3", "y": "1"}
        assert sorted(others, key=str) == [{"x": "1"}, {"x": "2"}, {"x": "3", "y": "0"}]
        assert status["paretoTrialList"] == list(trials)[1:]
        assert status["algorithmChoice"]

        rows = list(csv.DictReader(io.StringIO(place("export", "e").stdout)))
        assert [row["optimal"] for row in rows] == ["false", "true", "true", "true"]
        assert sorted(row["parameters.y"] for row in rows) == ["", "", "0", "1"]
        points = json.loads(place("export", "e", "--curves", "-o", "json").stdout)["items"]
        assert [(one["metric"], one["step"], one["value"]) for one in points[:2]] == [
            ("loss", 1, 3),
            ("cost", 1, 3),
        ]
        assert len(points) == 8

        made["metadata"]["name"] = "later"
        made["spec"] |= {"warmStart": {"experimentName": "e"}, "maxTrialCount": 1}
        assert "from 4 earlier results" in place.run(made)["status"]["conditions"][0]["message"]

    @pytest.mark.alone
    def test_a_time_budget_ends_the_search_and_its_trials(self, place, make):
        script = f"echo loss={{x}}; [ {{x}} = 1 ] || {{ {HANG}; }}"
        seconds = 20 if place.is_remote else 4
        began = time.monotonic()
        final = place.run(in_order(make(script, maxDuration=f"{seconds}s"), 1, 2, 3))

        assert time.monotonic() - began >= seconds
        assert last_condition(final)["reason"] == "ExperimentMaxDurationReached"
        assert outcomes(place) == {"1": "Succeeded", "2": "EarlyStopped"}

    @pytest.mark.parametrize("has_command", [True, False])
    def test_event_files_of_real_writers_are_collected(self, place, make, tmp_path, has_command):
        subprocess.run([torch_python(), "-c", WRITE_EVENTS, tmp_path / "runs"], check=True)
        archive = subprocess.check_output(["tar", "-cz", "-C", tmp_path / "runs", "train", "test"])
        script = f"echo {base64.b64encode(archive).decode()} | base64 -d"
        script += " | tar -xz -C /var/log/katib/tfevent"
        made = make(script, metricsCollectorSpec={"collector": {"kind": "TensorFlowEvent"}})
        made["spec"]["objective"] = {
            "type": "maximize",
            "objectiveMetricName": "train/acc",
            "additionalMetricNames": ["test/acc", "val/loss", "f1"],
        }
        if not has_command:
            container = pod_of(made)["containers"][0]
            container["args"] = container.pop("command")
        said = place("run", place.write(made)).stderr

        (trial,) = place.get("trials")
        assert curve_of(place, trial, "train/acc") == ["0.2", "0.6", "0.5"]
        assert observed(trial, "train/acc") == {
            "name": "train/acc",
            "min": "0.2",
            "max": "0.6",
            "latest": "0.5",
        }
        assert curve_of(place, trial, "test/acc") == ["0.25"]
        assert curve_of(place, trial, "val/loss") == ["2.0", "1.0", "0.0"]
        assert curve_of(place, trial, "f1") == ["0.75"]
        assert "warning: `f1` was read from `f1_macro`" in said
