"""Priorities, gangs and explanations on one machine."""

import pytest
import yaml
from harness import choices, eventually, experiment, job, named, observed, pod_of
from pipeline_harness import workflow

HEAD = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
URGENT = named(
    {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 9}, "urgent"
)
HOLD = "echo held >>starts; until [ -e go ]; do sleep 0.05; done"
# The first attempt answers SIGTERM as if all were well.
ONCE = "trap 'exit 0' TERM; echo work >>starts; until [ -e go ]; do sleep 0.05; done"


@pytest.fixture(autouse=True)
def two_cores(proa):
    proa.configure("[node]\ncpu = 2\n")


def asking(manifest, cpu, **spec):
    pod = pod_of(manifest)
    pod["containers"][0]["resources"] = {"requests": {"cpu": cpu}}
    pod.update(spec)
    return manifest


def step(script, cpu):
    container = {"image": "busybox:1", "command": ["sh", "-c", script]}
    return workflow(
        {"name": "only", "container": container | {"resources": {"requests": {"cpu": cpu}}}}
    )


def hold(proa, cpu):
    proa("run", proa.write(named(asking(job(HOLD), cpu), "holder")), "--detach")
    eventually(lambda: proa.lines("starts"))


def told(proa, name, words):
    return eventually(
        lambda: words in (text := " ".join(proa("why", name).stdout.split())) and text
    )


def wait_for_line(process, words):
    return next(line for line in process.stderr if words in line)


def test_why_and_run_name_the_plugin_the_holder_and_the_change(proa):
    hold(proa, "1500m")
    assert proa("why", "holder").stdout == "nothing of job/holder waits for a node\n"
    search = proa.start("run", proa.write(asking(experiment("echo loss=1", choices(1, 2)), "1")))
    remedy = "Held by job/holder. To fit: ask for at most 500m of cpu, or free 500m more."
    assert "1 Insufficient cpu." in wait_for_line(search, remedy)
    text = told(proa, "e", "and 1 more: 0/1 nodes are available")
    assert "NodeResourcesFit Insufficient cpu local" in text
    assert "cpu 1500m job/holder To fit on local: ask for at most 500m of cpu" in text

    pipeline = proa.start("run", proa.write(step("true", "1"), name="step.yaml"))
    wait_for_line(pipeline, remedy)
    told(proa, proa.get("runs")[0]["metadata"]["name"], "job/holder")
    (proa.work / "go").touch()
    assert (search.wait(60), pipeline.wait(60)) == (0, 0)
    rows = {row[1]: row for row in map(str.split, proa("plugins").stdout.splitlines())}
    assert (rows["NodeResourcesFit"][-1], rows["NodePorts"][-1]) == ("yes", "never")


@pytest.mark.parametrize("kind", ["trial", "step"])
def test_work_that_is_preempted_starts_again_at_no_cost(proa, kind):
    trial = asking(experiment(f"echo loss=$(cat loss); {ONCE}", maxFailedTrialCount=0), "2")
    (proa.work / "loss").write_text("0.1")
    file = proa.write(trial if kind == "trial" else step(ONCE, "2"), name="work.yaml")
    work = proa.start("run", file, "-o", "json")
    eventually(lambda: proa.lines("starts"))
    script = "echo urgent >>starts; echo 0.7 >loss; touch go"
    proa.run(URGENT, named(asking(job(script), "1", priorityClassName="urgent"), "j"))
    out, err = work.communicate(timeout=60)
    assert work.returncode == 0, err
    assert proa.lines("starts") == ["work", "urgent", "work"]
    if kind == "trial":
        assert observed(yaml.safe_load(out))["min"] == "0.7"


def test_a_priority_class_that_does_not_exist_is_a_warning(proa):
    file = proa.write(named(asking(job("true"), "1", priorityClassName="urgent"), "j"))
    assert "there is no PriorityClass `urgent`" in proa("run", file).stderr
    assert (
        "globalDefault"
        in proa("apply", proa.write(URGENT | {"globalDefault": True}), code=2).stderr
    )


def test_a_jobs_pods_start_together_as_a_gang(proa):
    hold(proa, "1")
    group = named({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "kind": "PodGroup"}, "pair")
    group["spec"] = {"minMember": 2, "scheduleTimeoutSeconds": 10}
    pair = named(asking(job("echo member >>starts", parallelism=2, completions=2), "1"), "pair")
    pair["spec"]["template"]["metadata"] = {"labels": {"scheduling.x-k8s.io/pod-group": "pair"}}
    started = proa("run", proa.write(group, pair), "--detach")
    assert "`scheduleTimeoutSeconds` has no effect" in started.stderr
    told(proa, "pair", "Its gang needs 2 Pods at once. 1 would fit")
    proa.run(named(asking(job("echo single >>starts"), "1"), "single"))
    (proa.work / "go").touch()
    proa("watch", "pair")
    assert proa.lines("starts") == ["held", "single", "member", "member"]


def test_the_engine_and_check_read_a_configuration(proa):
    faulty = HEAD | {"profiles": [{"plugins": {"filter": {"enabled": [{"name": "NodePort"}]}}}]}
    assert "did you mean `NodePorts`" in proa("check", proa.write(faulty), code=2).stderr
    assert "proa scheduler --config" in proa("run", proa.write(HEAD), code=2).stderr
    assert "outside a Pod" in proa("scheduler", "--config", proa.write(HEAD), code=2).stderr
    (proa.home / "scheduler.yaml").write_text(yaml.safe_dump(faulty))
    assert "no plugin `NodePort`" in proa("get", "pods", code=1).stderr

    text = yaml.safe_dump(HEAD | {"profiles": [{"schedulerName": "mine"}]})
    (proa.home / "scheduler.yaml").write_text("\ufeff" + text.replace("\n", "\r\n"))
    assert "is valid" in proa("check", proa.home / "scheduler.yaml").stdout
    proa.run(named(job("true"), "j"))
    assert proa.metric("scheduler_schedule_attempts_total")["scheduled", "mine"] == 1


def test_a_server_takes_the_configuration_that_it_is_given(proa):
    assert "absent.yaml" in proa("server", "--scheduler-config", "absent.yaml", code=2).stderr
    named_profile = proa.write(HEAD | {"profiles": [{"schedulerName": "given"}]})
    server = proa.start("server", "--scheduler-config", named_profile)
    assert "listens on" in server.stderr.readline()
    proa.run(named(job("true"), "j"))
    assert proa.metric("scheduler_schedule_attempts_total")["scheduled", "given"] == 1
