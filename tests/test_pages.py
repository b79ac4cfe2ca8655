"""The pages, in a real browser, on real work."""

import csv
import json
import re
import shutil
import urllib.error
import urllib.request

import pytest
import yaml
from harness import choices, eventually, experiment, job, named, pod_of
from pipeline_harness import WAIT_FOR_GO, dag, name_of, shell, workflow
from playwright.sync_api import expect
from serving_harness import P4, Load, environment

MARKUP = "<img src=x onerror=alert(1)><b id=injected>\"'"
NETWORK = """
import math, sys
lr, width, optimizer = float(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
floor = 0.1 + 0.08 * (math.log10(lr) + 2.5) ** 2 + 6 / width + 0.1 * (optimizer == "sgd")
for epoch in range(1, 10):
    print(f"loss={floor + 1.5 * math.exp(-epoch / 2):.4f} size={width**2 / 1000}")
"""


def start(proa, browser):
    return browser.start(proa("ui").stdout)


def column(page, number):
    return page.locator(f"#trials tbody td:nth-child({number})").all_inner_texts()


def test_every_page_says_what_to_do_when_there_is_nothing(proa, browser):
    page = start(proa, browser)
    browser.shows("Nothing is running")
    browser.look("empty-home")
    for section, words in [
        ("Experiments", "proa tune"),
        ("Runs", "proa example"),
        ("Schedules", "create_recurring_run"),
        ("Models", "proa model register"),
        ("Scheduler", "No Pod is waiting"),
    ]:
        browser.follow(section)
        browser.shows(words)
        browser.look(f"empty-{section.lower()}")

    page.emulate_media(color_scheme="light")
    light = page.evaluate("getComputedStyle(document.documentElement).backgroundColor")
    browser.click("Switch between light and dark")
    page.reload()
    assert page.evaluate("getComputedStyle(document.documentElement).backgroundColor") != light
    page.keyboard.press("Tab")
    expect(page.get_by_text("Skip to the content")).to_be_focused()


@pytest.mark.slow
def test_an_experiment_is_plotted_filtered_compared_and_extended(proa, browser):
    space = "-p lr=log:1e-5..1e-1 -p width=16..256 -p optimizer=sgd,adam --trials 60 --seed 3"
    command = ["python3", "-S", "-c", NETWORK, "{lr}", "{width}", "{optimizer}"]
    proa("tune", "--minimize", "loss", "--minimize", "size", *space.split(), "--", *command)
    page = start(proa, browser)
    browser.follow("Experiments")
    browser.look("experiments")
    browser.follow("tune")
    browser.shows("lr", "#importance .shares")
    best = proa.get("experiment", "tune")["status"]
    assert column(page, 1)[0].split()[0] == best["currentOptimalTrial"]["bestTrialName"]
    assert page.locator("#best-so-far canvas").count() == 1
    assert page.locator("#learning-curves canvas").count() == 2
    assert page.locator("#each-parameter svg").count() == 3
    assert page.locator(".parallel polyline").count() == 60
    assert page.locator("#pareto-front circle").count() == len(best["paretoTrialList"])
    browser.look("experiment")

    browser.click("Next", "link")
    browser.shows("51–60 of 60")
    browser.click("width", "link")
    expect(page.locator("th[aria-sort=ascending]")).to_have_text("width")
    widths = [int(width) for width in column(page, 6)]
    assert widths == sorted(widths) and len(widths) == 50

    axis = page.locator(".brush").nth(1)
    axis.scroll_into_view_if_needed()
    box = axis.bounding_box()
    page.mouse.move(box["x"] + 10, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + 10, box["y"] - 20, steps=3)
    page.mouse.up()
    browser.shows("width>=13", "#filters")
    page.get_by_label("Add a filter").fill("optimizer=adam")
    page.keyboard.press("Enter")
    browser.shows("optimizer=adam", "#filters")
    shown = column(page, 6)
    assert min(map(int, shown)) >= 130 and set(column(page, 7)) == {"adam"}
    assert page.locator(".parallel polyline:not(.out)").count() == len(shown)
    browser.look("experiment-filtered")
    assert column(browser.visit(page.url), 6) == shown
    with page.expect_download() as saved:
        browser.click("CSV", "link")
    with open(saved.value.path()) as file:
        assert [row["parameters.width"] for row in csv.DictReader(file)] == shown

    first, second = (text.split()[0] for text in column(page, 1)[:2])
    page.get_by_label(f"Choose {first}").check()
    page.get_by_label(f"Choose {second}").check()
    page.get_by_label("Add a filter").fill(second)
    page.keyboard.press("Enter")
    expect(page.locator("#trials tbody tr")).to_have_count(1)
    page.get_by_label("Trials to add").fill("2")
    browser.click("Add trials")
    browser.shows("62 of 62")
    browser.click("Compare chosen")
    expect(page.locator(".comparison thead th")).to_have_text([second, first])
    expect(page.locator("tr:has-text('optimizer')")).not_to_have_class("differs")
    expect(page.locator("#curves canvas")).to_have_count(2)
    browser.look("compare-trials")

    browser.follow(first)
    browser.shows("loss=", "#log")
    browser.shows("kind: Job", "#job")
    browser.shows("adam", "#parameters")
    assert page.locator("#curves canvas").count() == 2
    browser.look("trial")


def test_a_file_is_checked_run_cancelled_and_deleted(proa, browser):
    made = experiment(f"pwd >folder; {WAIT_FOR_GO}; echo loss={{x}}", choices(1, 2))
    page = start(proa, browser)
    browser.follow("Submit a file")
    made["spec"]["maxTrailCount"] = 2
    page.locator("#chooser").set_input_files(proa.work / proa.write(made, name="mine.yaml"))
    expect(page.locator("#text")).not_to_be_empty()
    browser.click("Only check")
    browser.shows(proa("check", "mine.yaml", code=2).stderr.strip(), "#verdict")
    browser.look("submit")

    del made["spec"]["maxTrailCount"]
    pod_of(made)["containers"][0]["securityContext"] = {"runAsUser": 5}
    page.locator("#text").fill(yaml.safe_dump(made))
    browser.click("Run")
    browser.has_state("Running")
    browser.shows("securityContext", "#said")
    browser.shows("No results to plot yet")
    browser.look("empty-experiment")
    assert eventually(lambda: proa.lines("folder")) == [str(proa.work)]
    browser.click("Cancel")
    browser.has_state("Cancelled")

    browser.click("Delete")
    browser.click("Keep it")
    assert len(proa.get("experiments")) == 1
    browser.confirm("Delete")
    browser.shows("No Experiments yet")
    assert proa.get("experiments") == []


def test_home_and_the_scheduler_tell_what_runs_waits_and_failed(proa, browser):
    proa.configure('[node]\ncpu = "2"\nmemory = "8Gi"\ngpus = ["0"]\n')
    proa.run(experiment("echo loss={x}", name="quick"))
    proa.run(experiment("exit 3", name="broken", maxFailedTrialCount=1), code=1)
    made = experiment(f"{WAIT_FOR_GO}; echo loss={{x}}", choices(1, 2), name="on-gpu")
    pod_of(made)["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": 1, "memory": "2Gi"}}
    proa("run", proa.write(made), "--detach")

    page = start(proa, browser)
    browser.shows("on-gpu", "#running")
    browser.shows("Insufficient nvidia.com/gpu", "#waiting")
    browser.shows("broken", "#failed-lately")
    browser.shows("loss 1", "#finished-lately")
    expect(page.locator(".stat .value")).to_have_text(["0.25 of 2", "2 GiB of 8 GiB", "1 of 1"])
    browser.look("home")
    browser.follow("Scheduler")
    browser.shows("Held by", "#queue")
    browser.shows("1 of 1", "#nodes")
    expect(page.locator("tr:has-text('NodeResourcesFit')")).to_contain_text("yes")
    browser.look("scheduler")
    (proa.work / "go").touch()
    browser.shows("No Pod is waiting", "#queue")


@pytest.mark.slow
def test_a_run_shows_its_graph_and_artifacts_and_is_compared(proa, pipelines, browser):
    first = name_of(pipelines.run("v2/digits"))
    page = start(proa, browser)
    browser.visit(f"/runs/default/{first}")
    expect(page.locator(".node:has-text('fit')")).to_contain_text("3 of 3 done")
    assert page.locator(".node.volume").count() == page.locator(".node.loop").count() == 1
    browser.shows("tested on 897 images", "#step")
    browser.shows(re.compile(r"accuracy0\.\d+"), "#step")
    assert page.locator(".matrix tbody td").count() == 100
    browser.shows("ROC curve, with an area of 0.9", "#step")
    browser.shows("Scores", ".markdown h2")
    expect(page.frame_locator("iframe").locator("h1")).to_have_css("color", "rgb(0, 128, 128)")
    browser.look("run")

    reduced = page.locator(".edge").count()
    browser.click("All edges", "switch")
    expect(page.get_by_role("switch")).to_be_checked()
    eventually(lambda: page.locator(".edge").count() > reduced)
    page.locator(".node:has-text('load')").focus()
    page.keyboard.press("Enter")
    expect(page.locator("#step .compact th")).to_have_text(["digit", "images"])
    browser.shows("Cache", "#step")
    with page.expect_download() as saved:
        browser.click("↓ summary", "link")
    assert saved.value.path().read_text().startswith("digit,images\n0,178")
    page.locator(".node:has-text('fit')").click()
    expect(page.locator("#timeline tbody tr")).to_have_count(3)
    browser.shows("gamma", "#step")

    second = name_of(pipelines.run("v2/digits", note=MARKUP))
    browser.visit(f"/runs/default/{second}")
    for place in "#parameters", ".log", ".markdown":
        browser.shows("<img src=x onerror=alert(1)>", place)
    expect(page.frame_locator("iframe").locator("#injected")).to_be_attached()
    assert page.locator("#injected").count() == 0
    # The frame's own refusals.
    assert all(re.search("sandbox|Content Security Policy", error) for error in browser.errors)
    browser.follow("Runs")
    browser.errors.clear()
    for name in first, second:
        page.get_by_label(f"Choose {name}", exact=True).check()
    browser.look("runs")
    browser.click("Compare chosen")
    browser.shows("note", "tr.differs")
    browser.shows("evaluate: accuracy")
    browser.look("compare-runs")


def test_a_live_run_is_cancelled_fails_and_is_retried(proa, pipelines, browser):
    inline = {"storage": "inline", "schema": [{"name": name} for name in ("fpr", "tpr", "t")]}
    parts = [
        {"type": "table", "header": ["a", "b"], "source": "1,2\n3,4"},
        {"type": "confusion_matrix", "labels": ["x", "y"], "source": "x,x,7\nx,y,1\ny,y,5"},
        {"type": "roc", "source": "0,0,1\n0.5,1,0.5\n1,1,0"},
        {"type": "web-app", "source": "<i>inline</i>"},
    ]
    listing = json.dumps({"outputs": [inline | part for part in parts]})
    output = {"artifacts": [{"name": "mlpipeline-ui-metadata", "path": "/tmp/ui.json"}]}
    steps = [
        shell("load", f"cat >/tmp/ui.json <<'END'\n{listing}\nEND", outputs=output),
        shell(
            "fit", f"echo fitting; {WAIT_FOR_GO}; [ -e mended ] || {{ echo no such file; exit 2; }}"
        ),
        shell("report", "true"),
    ]
    run = pipelines.start(workflow(dag("main", load=[], fit=["load"], report=["fit"]), *steps))
    page = browser.start(proa("ui").stdout)
    browser.visit(proa("ui", name_of(run)).stdout.strip())
    browser.shows("fitting", "#step")
    browser.shows("fit", ".node.busy")
    browser.click("Cancel")
    browser.has_state("Cancelled")

    (proa.work / "go").touch()
    browser.click("Retry")
    browser.has_state("Failed")
    browser.shows("fit", ".node.bad")
    browser.shows("no such file", "#step")
    browser.look("run-failed")
    (proa.work / "mended").touch()
    browser.click("Retry")
    browser.has_state("Succeeded")

    browser.click("load", "link", page.locator("#timeline"))
    expect(page.locator(".matrix tbody td")).to_have_text(["7", "1", "0", "5"])
    browser.shows("area of 0.750", "#step")
    expect(page.locator(".compact td")).to_have_text(list("1234"))
    expect(page.frame_locator("iframe").locator("i")).to_have_text("inline")
    browser.confirm("Delete")
    browser.shows("No pipeline has run yet")


def test_schedules_are_listed_with_their_next_firings(proa, browser):
    text = yaml.safe_dump(workflow(shell("main", "true")))
    spec = {"cron": "0 30 6 * * *", "timeZone": "Asia/Tokyo", "run": {"pipeline": text}}
    spec["startTime"] = "2999-01-01T00:00:00Z"
    schedule = {"apiVersion": "proa.dev/v1", "kind": "Schedule", "spec": spec}
    proa("apply", proa.write(named(schedule, "nightly")))
    start(proa, browser)
    browser.follow("Schedules")
    browser.shows("2999-01-02 06:30:00 JST")
    browser.look("schedules")
    browser.follow("nightly")
    browser.shows("timeZone: Asia/Tokyo")
    browser.follow("Schedules")
    browser.confirm("Delete")
    browser.shows("No schedules yet")


@pytest.mark.slow
def test_a_model_is_deployed_asked_shifted_and_rolled_back(proa, serving, trained, browser):
    rates = "cpu_monthly_cost = 20\nmemory_monthly_cost = 4\n"
    serving.configure(environment(), environment("big", False, gpus=[P4]), settings=rates)
    for name in "small", "large":
        serving.model("register", trained[name], "--name", "iris", "-l", f"size={name}")
    page = start(proa, browser)
    browser.visit("/models/default/iris")
    browser.shows(str(trained["large"]), "#versions")
    browser.look("empty-model")

    browser.follow("Deploy")
    with page.expect_navigation():
        page.locator("select[name=environment]").select_option("big")
    browser.drawn()
    browser.shows("At most 8Gi")
    page.get_by_label("CPU of a replica").fill("9")
    browser.shows("max_cpu", "#cost")
    page.get_by_label("CPU of a replica").fill("1")
    page.get_by_label("GPUs of a replica").select_option("NVIDIA P4=2")
    browser.shows(re.compile(r"about 221\.00 to 621\.00 a month"), "#cost")
    browser.look("deploy")
    for version in 1, 2:
        browser.visit(f"/models/default/iris/deploy?version={version}")
        browser.click("Deploy")
        browser.shows("running", f"#here-{version}")

    def shift(*weights):
        for version, weight in enumerate(weights, 1):
            page.get_by_label(f"Version {version}").fill(str(weight))
        browser.click("Shift traffic")

    def author():
        page.get_by_label("The request, as JSON").fill(json.dumps(trained.request))
        page.evaluate("document.getElementById('prediction').replaceChildren()")
        browser.click("Predict")
        return trained.author(json.loads(page.locator("#prediction pre").inner_text()))

    shift(60, 60)
    browser.shows("100", "#said .bad")
    shift(100, 0)
    browser.shows("version 1: 100%")
    assert author() == "small"
    shift(70, 30)
    browser.shows("version 2: 30%")
    url = page.locator("#in-here .aside code").inner_text()
    with Load(f"{url}/v1/predict", trained.request, trained.author):
        browser.shows(re.compile(r"Version 2[1-9][\d.]*\d ms"), "#in-here h3 + .scroll")
        browser.look("model")
    browser.click("Roll back traffic")
    browser.shows("version 1: 100%")
    expect(page.get_by_label("Version 1")).to_have_value("100")
    page.get_by_label("Where to send it").select_option("2:here")
    assert author() == "large"

    browser.click("Undeploy", within=page.locator("#here-2"))
    browser.click("Undeploy", within=page.get_by_role("dialog"))
    expect(page.locator("#here-2")).to_have_count(0)
    expect(page.locator("#to option")).to_have_text(["here", "here, version 1"])
    browser.follow("Models")
    browser.shows(url)
    browser.look("models")
    serving.model("undeploy", "iris")
    browser.follow("iris")
    browser.confirm("Delete")
    browser.shows("No models yet")


def test_markup_in_names_values_and_logs_stays_text(proa, serving, trained, browser):
    made = experiment("", choices(MARKUP, "=1+1"))
    container = pod_of(made)["containers"][0]
    container["env"] = [{"name": "X", "value": "${trialParameters.x}"}]
    container["command"][-1] = 'for n in 2 1; do echo "<b id=injected>m: $n"; done; echo "$X"'
    spec = made["spec"]
    spec["parameters"][0]["name"] = MARKUP
    spec["trialTemplate"]["trialParameters"][0]["reference"] = MARKUP
    spec["objective"]["objectiveMetricName"] = "<b id=injected>m"
    spec["metricsCollectorSpec"] = {"source": {"filter": {"metricsFormat": [r"(.*m): (\d)"]}}}
    proa.run(made)
    proa.run(named(job(f"cat <<'END'\n{MARKUP}\nEND\nexit 1"), "failing"), code=1)
    odd = shutil.copytree(trained["small"], proa.work / "<b id=injected>")
    serving.model("register", odd, "--name", "odd")
    (trial,) = (
        one
        for one in proa.get("trials")
        if MARKUP in json.dumps(one["spec"]["runSpec"]).replace('\\"', '"')
    )

    page = start(proa, browser)
    trial = name_of(trial)
    for path, place in [
        ("/", "#finished-lately"),
        ("/experiments", "table"),
        ("/experiments/default/e", ".parallel"),
        (f"/experiments/default/e?where={MARKUP}", "#filters"),
        (f"/experiments/default/e/compare?trial={trial}", "table"),
        (f"/trials/default/{trial}", "#log"),
        ("/jobs/default/failing", "#log"),
        ("/models/default/odd", "#versions"),
    ]:
        browser.visit(path)
        browser.shows("<b id=injected>", place)
        assert page.locator("#injected, main img").count() == 0, path
    exported = page.request.get(f"{browser.base}/experiments/default/e/export").text()
    assert ",'=1+1," in exported
    proa("delete", "job", "failing")


def status_of(url, data=None, **headers):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(urllib.request.Request(url, data, headers)) as answer:
            return answer.status, answer.headers, answer.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.headers, error.read().decode()


def test_nothing_works_without_the_token_or_from_another_origin(proa, browser):
    said = proa("run", proa.write(experiment("echo loss=1", name="secret"))).stderr
    (link,) = re.findall(r"^page: (\S+)$", said, re.M)
    base = proa("ui").stdout.strip()
    origin, token = re.match(r"(.*)/t/(\w+)/", base).groups()
    assert link == f"{origin}/ui/experiments/default/secret" and token not in said

    delete = b"kind=experiment&namespace=default&name=secret&confirmed=yes"
    for path in (
        "",
        "experiments",
        "assets/app.js",
        "actions/delete",
        "experiments/default/secret/export",
    ):
        data = delete if "actions" in path else None
        for start_of_url in f"{origin}/ui/", f"{origin}/t/{token[::-1]}/ui/":
            code, _, text = status_of(start_of_url + path, data)
            assert code == 401 and "secret" not in text
        for elsewhere in "http://127.0.0.1:1", "null":
            assert status_of(base + path, data, Origin=elsewhere)[0] == 403
    assert status_of(f"{base}actions/delete?{delete.decode()}")[0] == 404
    assert "confirmed" in status_of(f"{base}actions/delete", delete.replace(b"yes", b""))[2]
    flag = b"kind=--all&namespace=default&name=&confirmed=yes"
    assert "alert bad" in status_of(f"{base}actions/delete", flag)[2]
    assert status_of(f"{base}secrets/default/any")[0] == 404
    assert len(proa.get("experiments")) == 1
    assert status_of(f"{origin}/t/{token}/api/v1/pods")[0] == 401
    assert status_of(f"{proa('url').stdout.strip()}/ui/")[0] == 401
    policy = status_of(base)[1]["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy

    browser.page.goto(link)
    browser.shows("A token is needed", "body")
    browser.start(base)
    browser.page.goto(link, wait_until="commit")
    browser.has_state("Succeeded")

    browser.drawn()
    proa("stop")
    expect(browser.page.locator("#offline")).to_be_visible()
    renewed = proa("ui").stdout.strip()
    assert status_of(base)[0] == 401
    browser.page.context.new_page().goto(renewed)
    browser.page.wait_for_url(f"{renewed}experiments/default/secret")
    browser.has_state("Succeeded")
    assert [error for error in browser.errors if not re.search("401|ERR_", error)] == []
    browser.errors.clear()
