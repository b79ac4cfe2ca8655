"""Keeps tuning, pipelines, serving and plain writes going while it kills proa's processes.

The seed fixes the order of the kinds of victim and the pauses. What each kill interrupts is up to
the machine's timing.
"""

import collections
import contextlib
import fcntl
import itertools
import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

from fault_checker import Evidence, Note, Write
from harness import (
    EXPERIMENT_LABEL,
    between,
    eventually,
    experiment,
    last_condition,
    observed,
    pod_of,
    value_of,
)
from pipeline_harness import name_of, shell, workflow
from serving_harness import ONE_ROW, call
from survival_harness import (
    CONFIG_MAPS,
    CUT,
    SERVICES,
    config_map,
    processes,
    request,
    stump_service,
)

ROLES = ["engine"] * 3 + ["shim"] * 2 + ["workload"] * 2 + ["replica", "gateway", "spawner"]
# Each kill doubles the wait before its victim's next attempt.
MOST_KILLS_OF_A_UNIT = 2
MOST_KILLS_OF_A_SERVICE = 3
SLOTS, TRIALS, ITEMS = 4, 6, 4
# Each attempt asks for one core, and the models share the half.
MACHINE = f'[node]\ncpu = {SLOTS}.5\nmemory = "64Gi"\ngpus = 2\ndefault_cpu = 1\n'
PATIENCE = 180
TRIAL_LIST = "/apis/kubeflow.org/v1beta1/namespaces/default/trials"
GROUPS = "/apis/v2beta1/experiments"

# The daemon leaves the attempt's session, and must still end with its Pod.
ATTEMPT = """\
note() { echo "$1 $unit $PROA_POD_UID $CUDA_VISIBLE_DEVICES" >>ledger; }
unit=$1
note began
setsid sleep 3600 >/dev/null 2>&1 &
for beat in 1 2 3 4; do sleep 0.06; note beat; done
note ended
"""


def sweep(name):
    script = "set -e; sh attempt.sh $KATIB_TRIAL_NAME; echo loss={x}"
    space, job_spec = between(1, TRIALS, "int"), {"backoffLimit": 20}
    manifest = experiment(script, space, name, job_spec=job_spec, parallelTrialCount=3)
    pod_of(manifest)["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": 1}}
    return manifest


def flow(name):
    """The last step learns its unit's name from the first, so a lost output shows."""
    retried = {"retryStrategy": {"limit": 20, "retryPolicy": "Always"}}
    first = shell("first", f"sh attempt.sh {name}/first; printf last >/tmp/word", **retried)
    first["outputs"] = {"parameters": [{"name": "word", "valueFrom": {"path": "/tmp/word"}}]}
    step = shell("step", f"sh attempt.sh {name}/{{{{inputs.parameters.word}}}}", **retried)
    step["inputs"] = {"parameters": [{"name": "word"}]}

    def task(task_name, word, *after):
        arguments = {"parameters": [{"name": "word", "value": word}]}
        return dict(name=task_name, template="step", dependencies=list(after), arguments=arguments)

    tasks = [
        {"name": "first", "template": "first"},
        task("each", "{{item}}", "first") | {"withItems": list(range(ITEMS))},
        task("last", "{{tasks.first.outputs.parameters.word}}", "first", "each"),
    ]
    return workflow({"name": "main", "dag": {"tasks": tasks}}, first, step)


class FaultRun:
    def __init__(self, proa, seed):
        self.proa, self.chance = proa, random.Random(seed)
        self.evidence = Evidence(SLOTS)
        self.kills, self.harm = collections.Counter(), collections.Counter()
        self.is_over = threading.Event()
        self.service = None
        self.sweeps, self.flows = [], []

    def run(self, kills):
        """The evidence, once so many processes have been killed and the work has drained."""
        self.proa.configure(MACHINE)
        (self.proa.work / "attempt.sh").write_text(ATTEMPT)
        self.proa("url")
        lanes = [self.tune, self.tune, self.pipe, self.pipe, self.serve, self.write, self.observe]
        with ThreadPoolExecutor(len(lanes)) as pool:
            running = [pool.submit(self.repeat, lane, at) for at, lane in enumerate(lanes)]
            try:
                self.strike(kills)
            finally:
                self.is_over.set()
            for lane in running:
                lane.result()
        self.take_stock()
        return self.evidence

    def repeat(self, lane, number):
        try:
            for turn in itertools.count():
                lane(f"{lane.__name__}-{number}-{turn}")
                if self.is_over.is_set():
                    return
        finally:
            self.is_over.set()

    def follow(self, name, manifest, *flags):
        """The command must see its work through, and so starts an engine whenever there is none."""
        file = self.proa.write(manifest, name=f"{name}.yaml")
        return json.loads(self.proa("run", file, *flags, "-o", "json", timeout=PATIENCE).stdout)

    def tune(self, name):
        final = self.follow(name, sweep(name))
        assert final["status"]["trialsSucceeded"] == TRIALS, final
        self.sweeps.append(name_of(final))

    def pipe(self, name):
        self.flows.append(name_of(self.follow(name, flow(name), "--no-cache")))
        units = [f"{name}/{word}" for word in ["first", *range(ITEMS), "last"]]
        self.evidence.units.update(units)
        for unit in units:
            self.note_report(unit)

    def note_report(self, unit):
        with (self.proa.work / "ledger").open("a") as ledger:
            ledger.write(f"reported {unit}\n")

    def send(self, method, path, body=None):
        """The answer, or None if the engine was away or died over it."""
        try:
            return request(self.proa.home, method, path, body)
        except CUT:
            return None

    def insist(self, method, path, body=None, statuses=(200,)):
        while not (answer := self.send(method, path, body)):
            self.proa("get", "nodes")
        assert answer[0] in statuses, answer
        return answer[1]

    def serve(self, name):
        """A service answers, changes to another model, and goes."""
        path, urls = f"{SERVICES}/{name}", set()

        def predicts(wanted, allowed):
            url = self.insist("GET", path).get("status", {}).get("url")
            with contextlib.suppress(*CUT):
                status, text = call(f"{url}/v1/models/{name}:predict", ONE_ROW) if url else (0, "")
                if status == 200:
                    urls.add(url)
                    assert (got := json.loads(text)["predictions"]) in allowed, text
                    return got == wanted
            return False

        old, new = (stump_service(self.proa, answer, name, minReplicas=2) for answer in (1, 2))
        self.insist("POST", SERVICES, old, (201, 409))
        self.service = name
        eventually(lambda: predicts([1], [[1]]), PATIENCE)
        self.is_over.wait(1)
        self.insist("PATCH", path, {"spec": new["spec"]})
        eventually(lambda: predicts([2], [[1], [2]]), PATIENCE)
        self.is_over.wait(1)
        eventually(lambda: predicts([2], [[2]]), PATIENCE)
        assert len(urls) == 1, urls
        self.insist("DELETE", path, statuses=(200, 202, 404))

    def write(self, name):
        """Creates, changes and deletes an object, and adds to the two stores of records."""

        def attempt(key, value, *call):
            answer = self.send(*call)
            assert not answer or answer[0] < 300 or answer[0] == 404, answer
            self.evidence.writes.append(Write(key, value, bool(answer) and answer[0] < 300))
            self.is_over.wait(0.03)

        key, path = f"object {name}", f"{CONFIG_MAPS}/{name}"
        attempt(key, "1", "POST", CONFIG_MAPS, config_map(name, "1"))
        attempt(key, "2", "PATCH", path, config_map(name, "2"))
        if name.endswith(("0", "5")):
            attempt(key, None, "DELETE", path)
        attempt(f"group {name}", "made", "POST", GROUPS, {"display_name": name})
        attempt(f"secret {name}", "made", "POST", self.secrets(), {"name": name, "data": "x"})

    def secrets(self):
        (project,) = self.insist("GET", "/v1/projects?name=default")
        return f"/v1/projects/{project['id']}/secrets"

    def observe(self, _):
        """A result that proa has shown is an acknowledged write too."""
        live = self.insist("GET", "/api/v1/pods")["items"]
        for name in {pod["metadata"]["labels"].get(EXPERIMENT_LABEL) for pod in live} - {None}:
            listed = self.insist("GET", f"{TRIAL_LIST}?labelSelector={EXPERIMENT_LABEL}={name}")
            for unit, result in results(listed["items"]).items():
                self.evidence.writes.append(Write(f"result {unit}", result, True))
                self.note_report(unit)
        self.is_over.wait(0.3)

    def strike(self, kills):
        """A kind of victim that is absent keeps its turn, so every kind is killed."""
        rounds = (self.chance.sample(ROLES, len(ROLES)) for _ in itertools.count())
        planned = list(itertools.islice(itertools.chain.from_iterable(rounds), kills))
        pauses = [self.chance.uniform(0, 0.35) for _ in planned]

        def kill_next():
            victims = processes(self.proa)
            for role in dict.fromkeys(planned[: 3 * len(ROLES)]):
                if self.kill(role, victims):
                    planned.remove(role)
                    return True
            return self.is_over.is_set()

        for pause in pauses:
            if self.is_over.wait(pause):
                return
            eventually(kill_next, PATIENCE)

    def kill(self, role, everyone):
        units = {note.pod: note.unit for note in self.ledger(tail=1 << 16)}
        engines = {one.pid for one in everyone if one.role == "engine"}
        models = {one.pod for one in everyone if one.role in ("replica", "gateway")}

        def work_of(victim):
            return self.service if victim.pod in models else units.get(victim.pod)

        def may_die(victim):
            if role == "spawner":
                # A newborn shim looks the same, but for its parent.
                return victim.parent in engines
            most = MOST_KILLS_OF_A_SERVICE if victim.pod in models else MOST_KILLS_OF_A_UNIT
            return not work_of(victim) or self.harm[work_of(victim)] < most

        victims = [one for one in everyone if one.role == role and may_die(one)]
        if not victims or not (victim := self.chance.choice(victims)).kill(self.proa):
            return False
        self.kills[role] += 1
        if victim.pod:
            self.evidence.struck.add(victim.pod)
            self.harm[work_of(victim)] += 1
        elif role == "engine" and self.kills[role] % 3 == 0:
            self.keep_engine_away()
        return True

    def keep_engine_away(self):
        """Work ends unseen meanwhile. A waiting command may win the lock, and then it does not."""
        deadline = time.monotonic() + 0.1
        with (self.proa.home / "engine.lock").open() as lock:
            while time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    self.is_over.wait(0.3)
                    return
                time.sleep(0.0005)

    def ledger(self, tail=None):
        with (self.proa.work / "ledger").open("a+b") as file:
            start = max(0, file.tell() - tail) if tail else 0
            file.seek(start)
            lines = file.read().decode().split("\n")[bool(start) : -1]
        return [Note(*line.split()) for line in lines]

    def take_stock(self):
        proa, evidence = self.proa, self.evidence

        def remains():
            kinds = "pods", "jobs", "deployments", "services", "inferenceservices"
            found = [f"{kind}/{name_of(one)}" for kind in kinds for one in proa.get(kind)]
            return found + [str(folder) for folder in (proa.home / "pods").iterdir()]

        with contextlib.suppress(AssertionError):
            eventually(lambda: not remains())
        evidence.unfinished = remains()
        # What is judged must come from the disk.
        proa.kill_engine()
        trials = proa.get("trials")
        evidence.units.update(map(name_of, trials))
        shown = {write.key for write in evidence.writes}
        stored = {f"result {unit}": result for unit, result in results(trials).items()}
        stored = {key: result for key, result in stored.items() if key in shown}
        assert results(trials) == {name_of(trial): value_of(trial) for trial in trials}
        for kind, names in ("experiments", self.sweeps), ("runs", self.flows):
            evidence.writes += [Write(f"{kind} {name}", "made", True) for name in names]
            stored |= {f"{kind} {name_of(one)}": "made" for one in proa.get(kind)}
        stored |= {f"object {name_of(one)}": one["data"]["v"] for one in proa.get("configmaps")}
        stored |= {f"secret {one['name']}": "made" for one in self.insist("GET", self.secrets())}
        stored |= {f"group {name}": "made" for name in self.groups() if name.startswith("write")}
        evidence.stored = stored
        assert len(trials) == TRIALS * len(self.sweeps)

        proa("stop")
        with contextlib.suppress(AssertionError):
            eventually(lambda: not processes(proa), 30)
        evidence.survivors = list(map(str, processes(proa)))
        evidence.ledger = self.ledger()

    def groups(self):
        """The names of the experiments of Kubeflow's client."""
        token = ""
        while True:
            page = self.insist("GET", f"{GROUPS}?page_size=200&page_token={quote(token)}")
            yield from (one["display_name"] for one in page.get("experiments", []))
            if not (token := page.get("next_page_token")):
                return


def results(trials):
    """The loss of each trial that has succeeded."""
    done = (trial for trial in trials if last_condition(trial).get("type") == "Succeeded")
    return {name_of(trial): observed(trial)["latest"] for trial in done}
