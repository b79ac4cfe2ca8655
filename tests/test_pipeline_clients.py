"""The real `kfp.Client` of each generation against proa's REST API."""

import io
import json
import re
import subprocess
import tarfile
import zipfile
from datetime import datetime, timezone

import pytest
from harness import Proa, eventually, is_alive
from pipeline_harness import SLEEP, SOURCES, Pipelines, name_of, sdk_python

EQUALS, IS_SUBSTRING = 1, 9


class Client:
    """A `kfp.Client` in its own Python, and the words in which the generations differ."""

    def __init__(self, pipelines, generation):
        self.pipelines, self.proa, self.generation = pipelines, pipelines.proa, generation
        self.url = self.proa("url").stdout.strip()
        self.errors = self.proa.root / "client.log"
        # No settings of the user's, and no search for Google's credentials.
        env = self.proa.env | {"HOME": str(self.proa.root), "NO_GCE_CHECK": "true"}
        command = [sdk_python(generation), SOURCES / "client.py", self.url]
        with self.errors.open("w") as errors:
            self.process = self.proa.spawn(command, stdin=subprocess.PIPE, stderr=errors, env=env)
        self.name = self.either("name", "display_name")

    def either(self, first, second):
        return first if self.generation == "v1" else second

    def answer(self, method, /, **arguments):
        print(json.dumps([method, arguments], default=str), file=self.process.stdin, flush=True)
        line = self.process.stdout.readline()
        assert line, self.errors.read_text()
        return json.loads(line)

    def __call__(self, method, /, **arguments):
        answer = self.answer(method, **arguments)
        assert "result" in answer, answer
        return answer["result"]

    def id(self, found, kind):
        return found[self.either("id", f"{kind}_id")]

    def file(self, name):
        return self.pipelines.file(f"{self.generation}/{name}")

    def experiment(self, name):
        return self.id(self("create_experiment", name=name), "experiment")

    def start(self, name, **arguments):
        file = self.file(name)
        run = self("create_run_from_pipeline_package", pipeline_file=file, arguments=arguments)
        return self.id(run, "run")

    def wait(self, run):
        found = self("wait_for_run_completion", run_id=run, timeout=60)
        return (found["run"]["status"] if self.generation == "v1" else found["state"]).lower()

    def act(self, action, run):
        """kfp 1.8 reaches these only through its generated API, as kfp 2 does a retry."""
        if self.generation == "v2":
            method = "_run_api.run_service_retry_run" if action == "retry" else f"{action}_run"
            return self(method, run_id=run)
        key = "id" if action.endswith("archive") else "run_id"
        return self(f"runs.{action}_run", **{key: run})

    def filter(self, operation, key, value):
        predicate = {self.either("op", "operation"): operation, "key": key, "stringValue": value}
        return json.dumps({"predicates": [predicate]})

    def names(self, kind, **arguments):
        return [one[self.name] for one in self(f"list_{kind}", **arguments)[kind] or []]


@pytest.fixture(scope="module", params=["v1", "v2"])
def served(request, tmp_path_factory, compiled):
    """One engine and one client for a generation's tests, since importing kfp is slow."""
    proa = Proa(tmp_path_factory.mktemp("served"))
    try:
        yield Client(Pipelines(proa, compiled), request.param)
    finally:
        proa.close()


@pytest.fixture
def kfp(served):
    for file in served.proa.work.iterdir():
        file.unlink()
    return served


def archive(path, members):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as packed:
            for name, content in members.items():
                packed.writestr(name, content)
    else:
        with tarfile.open(path, "w:gz", compresslevel=1) as packed:
            for name, content in members.items():
                member = tarfile.TarInfo(name)
                member.size = len(content)
                packed.addfile(member, io.BytesIO(content))
    return path


def test_a_run_is_started_awaited_and_deleted(kfp):
    run = kfp.start("echo", text="from a client")
    assert kfp.wait(run) == "succeeded"
    assert kfp.proa.lines("seen") == ["from a client"]

    found = kfp("get_run", run_id=run)
    if kfp.generation == "v1":
        nodes = json.loads(found["pipeline_runtime"]["workflow_manifest"])["status"]["nodes"]
        steps = {node["displayName"] for node in nodes.values()}
    else:
        steps = {task["display_name"] for task in found["run_details"]["task_details"]}
    assert steps == {"first", "second"}

    kfp(kfp.either("runs.delete_run", "delete_run"), **{kfp.either("id", "run_id"): run})
    eventually(lambda: kfp.answer("get_run", run_id=run).get("status") == 404)


@pytest.mark.parametrize("form", ["yaml", "zip", "tar.gz"])
def test_an_uploaded_pipeline_and_its_versions_run(kfp, form):
    def packed(text):
        path = kfp.proa.work / f"pipeline.{form}"
        path.write_text(text)
        return path if form == "yaml" else archive(path, {"pipeline.yaml": text.encode()})

    text, name = kfp.file("echo").read_text(), f"uploaded-{form.replace('.', '-')}"
    made = kfp("upload_pipeline", pipeline_package_path=packed(text), pipeline_name=name)
    pipeline = kfp.id(made, "pipeline")
    assert kfp("get_pipeline_id", name=name) == pipeline
    changed = packed(text.replace("tee seen", "tee newer"))
    taken = kfp.answer("upload_pipeline", pipeline_package_path=changed, pipeline_name=name)
    assert taken["status"] == 409
    upload = dict(pipeline_package_path=changed, pipeline_version_name="newer")
    kfp("upload_pipeline_version", pipeline_id=pipeline, **upload)

    listed = kfp("list_pipeline_versions", pipeline_id=pipeline)
    versions = listed[kfp.either("versions", "pipeline_versions")]
    for version in versions:
        source = dict(pipeline_id=pipeline, version_id=kfp.id(version, "pipeline_version"))
        job = dict(experiment_id=kfp.experiment("uploads"), job_name=name)
        run = kfp("run_pipeline", params={"text": version[kfp.name]}, **job, **source)
        assert kfp.wait(kfp.id(run, "run")) == "succeeded"
    assert (kfp.proa.lines("seen"), kfp.proa.lines("newer")) == ([name], ["newer"])

    for version in versions:
        which = kfp.either({}, {"pipeline_id": pipeline})
        which[kfp.either("version_id", "pipeline_version_id")] = kfp.id(version, "pipeline_version")
        kfp("delete_pipeline_version", **which)
    kfp("delete_pipeline", pipeline_id=pipeline)
    assert kfp("get_pipeline_id", name=name) is None


def test_lists_filter_sort_and_page(kfp):
    experiment, names = kfp.experiment("lists"), ["ant", "bee", "beetle", "cricket", "drone"]
    source = dict(pipeline_package_path=kfp.file("echo"), params={"text": "x"})
    runs = [kfp("run_pipeline", experiment_id=experiment, job_name=n, **source) for n in names]
    assert [kfp.wait(kfp.id(run, "run")) for run in runs] == ["succeeded"] * 5

    pages, token = [], ""
    while token or not pages:
        order = dict(sort_by=f"{kfp.name} desc", page_size=2, page_token=token)
        page = kfp("list_runs", experiment_id=experiment, **order)
        assert page["total_size"] == 5
        pages.append([run[kfp.name] for run in page["runs"]])
        token = page["next_page_token"]
    assert pages == [["drone", "cricket"], ["beetle", "bee"], ["ant"]]

    def matching(*predicate):
        return sorted(kfp.names("runs", experiment_id=experiment, filter=kfp.filter(*predicate)))

    assert matching(EQUALS, kfp.name, "bee") == ["bee"]
    assert matching(IS_SUBSTRING, kfp.name, "bee") == ["bee", "beetle"]
    assert kfp.names("experiments", filter=kfp.filter(EQUALS, kfp.name, "lists")) == ["lists"]
    unknown = kfp.answer("list_runs", filter=kfp.filter(EQUALS, "colour", "red"))
    assert unknown["status"] == 400 and "colour" in unknown["body"]

    archived = "storage_state", kfp.either("STORAGESTATE_ARCHIVED", "ARCHIVED")
    kfp.act("archive", kfp.id(runs[0], "run"))
    assert matching(EQUALS, *archived) == ["ant"]
    kfp.act("unarchive", kfp.id(runs[0], "run"))
    assert matching(EQUALS, *archived) == []
    kfp("archive_experiment", experiment_id=experiment)
    assert matching(EQUALS, *archived) == names


def test_terminating_cleans_up_and_ends_the_wait(kfp):
    run = kfp.start("guarded", body=SLEEP)
    sleeper = kfp.pipelines.sleeper()
    kfp.act("terminate", run)
    assert kfp.wait(run) == "failed"
    assert kfp.proa.lines("log") == ["began", "cleaned"] and not is_alive(sleeper)


def test_a_retry_keeps_what_succeeded(kfp):
    run = kfp.start("three_steps", second="[ -e go ]")
    assert kfp.wait(run) == "failed"
    (kfp.proa.work / "go").touch()
    kfp.act("retry", run)
    assert kfp.wait(run) == "succeeded"
    assert kfp.proa.lines("log") == ["first", "second", "second", "third"]


def test_a_run_with_volumes(kfp):
    assert kfp.wait(kfp.start("deleted_volume")) == "succeeded"
    assert len(kfp.proa.lines("log")) == 1


def schedule(kfp, name, **settings):
    source = dict(pipeline_package_path=kfp.file("retried"), enable_caching=False)
    source["params"] = {"body": "echo [[Index]] >>log"}
    job = dict(experiment_id=kfp.experiment(name), job_name=name)
    return kfp.id(kfp("create_recurring_run", **job, **source, **settings), "recurring_run")


def switch(kfp, action, schedule):
    method = kfp.either(f"jobs.{action}_job", f"{action}_recurring_run")
    kfp(method, **{kfp.either("id", "recurring_run_id"): schedule})


def test_a_schedule_survives_a_restart_and_skips_disabled_time(kfp):
    proa = kfp.proa

    def now():
        return datetime.now(timezone.utc)

    def firings():
        times = [run["spec"].get("scheduledTime") for run in proa.get("runs")]
        return [datetime.fromisoformat(time.replace("Z", "+00:00")) for time in times if time]

    ticker = schedule(kfp, "ticker", interval_second=1, no_catchup=False)
    eventually(lambda: proa.lines("log"))
    proa.kill_engine()
    killed = now()
    assert proa("url").stdout.strip() == kfp.url
    eventually(lambda: max(firings()) > killed)
    listed = kfp("list_recurring_runs")[kfp.either("jobs", "recurring_runs")]
    assert [one[kfp.name] for one in listed] == ["ticker"]

    switch(kfp, "disable", ticker)
    disabled = now()
    eventually(lambda: (now() - disabled).total_seconds() > 2.5)
    enabled = now()
    switch(kfp, "enable", ticker)
    eventually(lambda: max(firings()) > enabled)
    switch(kfp, "delete", ticker)

    # Objects keep whole seconds.
    assert not [time for time in firings() if disabled < time < enabled.replace(microsecond=0)]
    eventually(lambda: len(proa.lines("log")) == len(firings()))
    assert proa.lines("log") == [str(n + 1) for n in range(len(firings()))]


def test_a_cron_schedule_shows_its_zone_and_that_it_starts_with_seconds(kfp):
    each_minute = schedule(
        kfp, "cron", cron_expression="0 * * * *", start_time="2999-01-01T00:00:30Z"
    )
    (found,) = eventually(lambda: [one for one in kfp.proa.get("schedules") if one.get("status")])
    described = kfp.proa("describe", "schedule", name_of(found)).stdout
    switch(kfp, "delete", each_minute)
    assert re.findall(r"2999-01-01 (\S+) UTC", described)[:2] == ["00:01:00", "00:02:00"]


def test_faulty_requests_are_refused_by_name(kfp):
    job = dict(experiment_id=kfp.experiment("faults"), job_name="fault")
    job["pipeline_package_path"] = kfp.file("echo")
    for method, more, word in [
        ("run_pipeline", dict(params={}), "text"),
        ("run_pipeline", dict(params={"text": "a", "txet": "b"}), "txet"),
        ("create_recurring_run", dict(params={"text": "a"}, cron_expression="61 * * * * *"), "61"),
    ]:
        answer = kfp.answer(method, **job, **more)
        assert answer.get("status") == 400 and word in answer["body"], answer
    assert kfp.names("runs", experiment_id=job["experiment_id"]) == []


@pytest.mark.parametrize("form", ["zip", "tar.gz"])
def test_an_archive_neither_escapes_nor_expands_without_bound(kfp, form):
    def upload(members):
        path = archive(kfp.proa.work / f"hostile.{form}", members)
        name = f"hostile-{form.replace('.', '-')}"
        return kfp.answer("upload_pipeline", pipeline_package_path=path, pipeline_name=name)

    for members, word in [
        ({"pipeline.yaml": b" " * (70 << 20)}, "MiB"),
        ({f"{n}.txt": b"" for n in range(1100)}, "members"),
        ({"notes.txt": b"none here"}, "no YAML"),
    ]:
        answer = upload(members)
        assert answer.get("status") == 400 and word in answer["body"], answer

    text, root = kfp.file("echo").read_bytes(), kfp.proa.root
    climbing = {"../escaped/pipeline.yaml": text, f"{root}/escaped/notes.txt": b"x"}
    assert "result" in upload(climbing)
    assert not list(root.parent.rglob("escaped"))
