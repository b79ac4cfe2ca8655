"""Real PyTorch, TensorBoard and Prometheus clients as trials on one machine."""

import socket
from pathlib import Path

import pytest
from harness import (
    algorithm,
    choices,
    curve_of,
    eventually,
    experiment,
    is_alive,
    last_condition,
    observed,
    pod_of,
    torch_python,
    value_of,
)
from tuning_scenarios import in_order, outcomes

ALL_REDUCE = """
import sys, torch, torch.distributed as group
group.init_process_group("gloo")
total = torch.tensor(float(sys.argv[1]) * (group.get_rank() + 1))
group.all_reduce(total)
print(f"loss={total.item() if group.get_rank() == 0 else -1}")
group.destroy_process_group()
"""
GAUGE = """
import sys, time
from prometheus_client import Gauge, start_http_server
loss, split = Gauge("loss", ""), Gauge("acc", "", ["split"])
start_http_server(int(sys.argv[-1]), "127.0.0.1")
time.sleep(1)
for value in sys.argv[1].split():
    split.labels("train").set(1), split.labels("val").set(0.5)
    loss.set(float(value))
    time.sleep(1.5)
"""
SLOW_WRITER = """
import sys, time
from torch.utils.tensorboard import SummaryWriter
writer = SummaryWriter("/var/log/katib/tfevent/run")
writer.add_scalar("loss", float(sys.argv[1]), 0)
writer.flush()
time.sleep(0 if sys.argv[1] == "1" else 600)
"""


def distributed(command, workers=1, cpu="100m", policy="Never", x=None, **job):
    made = experiment("", x)
    container = {"name": "pytorch", "image": "pytorch:2", "command": command}
    container |= {
        "resources": {"requests": {"cpu": cpu}},
        "env": [{"name": "GLOO_SOCKET_IFNAME", "value": "lo"}],
    }
    container["env"].append({"name": "X", "value": "${trialParameters.x}"})
    replica = {"restartPolicy": policy, "template": {"spec": {"containers": [container]}}}
    replicas = {"Master": replica, "Worker": replica | {"replicas": workers}}
    made["spec"]["trialTemplate"] |= {
        "primaryContainerName": "pytorch",
        "trialSpec": {
            "apiVersion": "kubeflow.org/v1",
            "kind": "PyTorchJob",
            "spec": {"pytorchReplicaSpecs": replicas} | job,
        },
    }
    return made


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["python", "torchrun"])
def test_replicas_meet_and_only_the_master_is_collected_from(proa, launcher):
    (proa.work / "train.py").write_text(ALL_REDUCE)
    command = [str(Path(torch_python()).with_name(launcher)), "train.py", "${trialParameters.x}"]
    values = (1, 2) if launcher == "python" else (1,)
    proa.run(distributed(command, x=choices(*values), nprocPerNode="1"))
    for trial, x in zip(sorted(proa.get("trials"), key=value_of), values, strict=True):
        assert curve_of(proa, trial) == [f"{3 * x}.0"]
    eventually(
        lambda: not proa.get("pytorchjobs") and not proa.get("pods") and not proa.get("podgroups")
    )


def test_gangs_that_fit_one_at_a_time_take_turns(proa):
    proa.configure('[node]\ncpu = "4"\n')
    meet = "echo $X >>seen; touch $X.$RANK\n"
    meet += "until [ `ls $X.* | wc -l` = $WORLD_SIZE ]; do sleep 0.02; done"
    made = distributed(["sh", "-c", f"{meet}; echo loss=$X"], 2, "1", x=choices(1, 2, 3))
    assert proa.run(made)["status"]["trialsSucceeded"] == 3
    seen = proa.lines("seen")
    assert [len(set(seen[at : at + 3])) for at in (0, 3, 6)] == [1, 1, 1]


def test_a_failed_worker_ends_the_gang(proa):
    script = "[ $RANK = 0 ] && { echo $$$$ >pid; exec sleep 600; }\n"
    script += "until [ -s pid ]; do sleep 0.02; done; exit 3"
    proa.run(distributed(["sh", "-c", script]), code=1)
    (trial,) = proa.get("trials")
    assert last_condition(trial)["type"] == "Failed"
    assert "worker-0 failed" in last_condition(trial)["message"]
    assert not is_alive(int(proa.lines("pid")[0]))


def test_a_gang_outlives_the_engine_and_keeps_its_deadline(proa):
    script = "echo $RANK >>started; until [ -e go ]; do sleep 0.02; done; echo loss=1"
    proa("run", proa.write(distributed(["sh", "-c", script])), "--detach")
    eventually(lambda: len(proa.lines("started")) == 2)
    proa.kill_engine()
    (proa.work / "go").touch()
    assert "best loss=1" in proa("watch", "e").stdout and len(proa.lines("started")) == 2

    late = distributed(["sleep", "600"], runPolicy={"activeDeadlineSeconds": 1})
    assert "activeDeadlineSeconds" in proa("run", proa.write(late), code=1).stderr


def test_a_gang_too_big_for_the_machine_is_refused_or_shrunk(proa):
    proa.configure('[node]\ncpu = "2"\n')
    file = proa.write(distributed(["echo", "loss=1"], 2, "1"))
    refusal = proa("run", file, code=2).stderr
    assert "together ask for 3" in refusal and "--fit" in refusal
    assert "best loss=1" in proa("run", file, "--fit").stdout

    elastic = distributed(["true"], policy="ExitCode", elasticPolicy={"minReplicas": 1})
    del elastic["spec"]["trialTemplate"]["trialSpec"]["spec"]["pytorchReplicaSpecs"]["Master"]
    refusal = proa("run", proa.write(elastic), code=2).stderr
    assert all(words in refusal for words in ("elasticPolicy", "ExitCode", "ask for the `Master`"))


def scraped(x, is_told_its_port):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    collector = {"collector": {"kind": "PrometheusMetric"}, "source": {"httpGet": {"port": port}}}
    made = experiment("", x, metricsCollectorSpec=collector)
    command = [torch_python(), "-c", GAUGE, "${trialParameters.x}", f"--steps={port}"]
    if is_told_its_port:
        command += ["--port", str(port)]
    else:
        command[2] = GAUGE.replace("sys.argv[-1]", str(port))
    pod_of(made)["containers"][0]["command"] = command
    return made


@pytest.mark.parametrize("is_told_its_port", [True, False])
def test_parallel_trials_are_scraped_apart(proa, is_told_its_port):
    made = scraped(choices("3 1", "4 2"), is_told_its_port)
    made["spec"]["objective"]["additionalMetricNames"] = ['acc{split="val"}', "acc"]
    made["spec"]["trialTemplate"]["retain"] = True
    assert "`acc` has several series" in proa("run", proa.write(made)).stderr

    for trial in proa.get("trials"):
        assert curve_of(proa, trial) == [f"{value}.0" for value in value_of(trial).split()]
        assert observed(trial, 'acc{split="val"}')["latest"] == "0.5"
    port = made["spec"]["metricsCollectorSpec"]["source"]["httpGet"]["port"]
    commands = [pod["spec"]["containers"][0]["command"] for pod in proa.get("pods")]
    assert [command[4] for command in commands] == [f"--steps={port}"] * 2
    assert len({command[-1] for command in commands}) == 1 + is_told_its_port


def test_a_page_that_shows_no_result_says_why(proa):
    assert "never set" in proa("run", proa.write(scraped(choices(" "), True)), code=1).stderr
    silent = scraped(None, True)
    pod_of(silent)["containers"][0]["command"][2] = "import time; time.sleep(1)"
    assert "nothing served /metrics" in proa("run", proa.write(silent), code=1).stderr


def test_event_files_are_judged_while_they_grow(proa):
    collector = {"collector": {"kind": "TensorFlowEvent"}}
    made = experiment("", metricsCollectorSpec=collector, earlyStopping=algorithm("asha"))
    pod_of(made)["containers"][0]["command"] = [
        torch_python(),
        "-c",
        SLOW_WRITER,
        "${trialParameters.x}",
    ]
    proa.run(in_order(made, 1, 2))
    assert outcomes(proa) == {"1": "Succeeded", "2": "EarlyStopped"}


def test_a_shared_folder_gives_a_trial_only_its_own_events(proa):
    collector = {"collector": {"kind": "TensorFlowEvent"}}
    made = in_order(experiment("", metricsCollectorSpec=collector), 1, 2)
    program = SLOW_WRITER.replace("600", "0")
    pod_of(made)["volumes"] = [{"name": "runs", "hostPath": {"path": str(proa.work / "runs")}}]
    pod_of(made)["containers"][0] |= {
        "command": [torch_python(), "-c", program, "${trialParameters.x}"],
        "volumeMounts": [{"name": "runs", "mountPath": "/var/log/katib/tfevent"}],
    }
    assert "subPathExpr" in proa("run", proa.write(made)).stderr
    assert [curve_of(proa, trial) for trial in proa.get("trials")] == [["1.0"], ["2.0"]]
