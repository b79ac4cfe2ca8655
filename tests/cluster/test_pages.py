"""The pages on a cluster show and do what the caller's own rights allow."""

import json

import yaml
from harness import choices
from pipeline_harness import shell, workflow
from testbed import User


def serve(remote):
    process = remote.start("ui")
    link = process.stdout.readline()
    assert link, process.stderr.read()
    return link


def test_a_viewer_sees_and_only_an_editor_acts(cluster, experiment, kubectl, remote, browser):
    admin = remote.env["KUBECONFIG"]
    made = experiment("echo loss=2{x}; echo loss=1{x}", choices(1, 2))
    step = shell("main", "echo from the step")
    step["container"]["image"] = cluster.images.busybox
    run = remote.run(workflow(step))["metadata"]["name"]

    def become(user):
        with open(admin) as file:
            config = json.load(file)
        config["users"][0]["user"] = {"token": user.token}
        path = remote.root / f"{user.name.rpartition(':')[2]}.json"
        path.write_text(json.dumps(config))
        remote.env["KUBECONFIG"] = str(path)
        return browser.start(serve(remote))

    viewer, editor = User(kubectl, "viewer", "view"), User(kubectl, "editor", "edit")
    page = become(editor)
    browser.follow("Submit a file")
    page.locator("#text").fill(yaml.safe_dump(made))
    browser.click("Run")
    browser.has_state("Succeeded")

    become(viewer)
    browser.shows("loss 11", "#finished-lately")
    browser.shows("cannot list resource")
    browser.follow("e")
    browser.shows("#0", "#learning-curves")
    browser.confirm("Delete")
    browser.shows("cannot delete resource", "#said")
    browser.visit(f"/runs/{kubectl.namespace}/{run}")
    browser.shows("from the step", "#step")
    refusal = page.request.get(f"{browser.base}/experiments/kube-system/e")
    assert refusal.status == 403

    remote.env["KUBECONFIG"] = admin
    browser.start(serve(remote))
    browser.shows("CPUs requested")
    browser.follow("Scheduler")
    browser.shows("Ready", "#nodes")
    browser.follow("Models")
    browser.visit(f"/experiments/{kubectl.namespace}/e")
    browser.confirm("Delete")
    page.wait_for_url("**/experiments")
    assert kubectl.get("experiments") == []
