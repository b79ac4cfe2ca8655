"""A caller can do through proa only what its own RBAC allows, in that namespace."""

import base64
import json
import urllib.error
import urllib.request
from ssl import create_default_context

import pytest
import yaml
from harness import choices, job, last_condition, observed, pod_of
from testbed import SYSTEM, User, manifest, until

ADMITTED = "proa.dev/admitted-kind"
CALL = """
import sys, grpc
from kubeflow.katib import katib_api_pb2 as api, katib_api_pb2_grpc as rpc
service = rpc.DBManagerStub(grpc.insecure_channel("katib-db-manager.kubeflow:6789"))
name = sys.argv[1]
found = service.GetObservationLog(api.GetObservationLogRequest(trial_name=name), timeout=60)
print([entry.metric.value for entry in found.observation_log.metric_logs])
log = api.ObservationLog(metric_logs=[api.MetricLog(metric=api.Metric(name="loss", value="0"))])
try:
    service.ReportObservationLog(
        api.ReportObservationLogRequest(trial_name=name, observation_log=log), timeout=60
    )
except grpc.RpcError as error:
    print(error.code().name)
"""


def allow(group, *resources, verbs=("*",)):
    return {"apiGroups": [group], "resources": list(resources), "verbs": list(verbs)}


TUNE = allow("kubeflow.org", "experiments", "trials")


def fetch(kubectl, path, bearer, token):
    """The status and body of one of proa's routes, through the API server's proxy."""
    config = json.loads(kubectl("config", "view", "--minify", "--flatten", "-o", "json").stdout)
    server = config["clusters"][0]["cluster"]
    trust = create_default_context()
    if "certificate-authority-data" in server:
        trust.load_verify_locations(
            cadata=base64.b64decode(server["certificate-authority-data"]).decode()
        )
    trust.verify_flags = 0
    url = f"{server['server']}/api/v1/namespaces/{SYSTEM}/services/https:proa:443/proxy{path}"
    request = urllib.request.Request(url, headers={"Authorization": f"Bearer {bearer}"})
    if token:
        request.add_header("Proa-Token", token)
    try:
        with urllib.request.urlopen(request, context=trust, timeout=60) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()


def finished(kubectl):
    return [trial for trial in kubectl.get("trials") if "completionTime" in trial.get("status", {})]


def trial_of(made, name):
    template = made["spec"]["trialTemplate"]
    spec = {
        "objective": made["spec"]["objective"],
        "primaryContainerName": "main",
        "runSpec": json.loads(
            json.dumps(template["trialSpec"]).replace("${trialParameters.x}", "")
        ),
    }
    return manifest("Trial", name, made["apiVersion"], spec=spec)


def from_config_map(made, namespace):
    """Moves the Experiment's template into a ConfigMap, and gives that."""
    template = made["spec"]["trialTemplate"]
    text = yaml.safe_dump(template.pop("trialSpec"))
    template["configMap"] = {
        "configMapName": "templates",
        "configMapNamespace": namespace,
        "templatePath": "job.yaml",
    }
    return manifest("ConfigMap", "templates", data={"job.yaml": text})


def test_a_token_reads_and_starts_work_only_in_its_namespace(experiment, kubectl, new_namespace):
    member, stranger = User(kubectl, "member", "edit"), User(new_namespace(), "stranger", "admin")
    counter = User(kubectl, "counter", rules=[TUNE])
    made = experiment("echo loss=7")
    stranger.namespace = kubectl.namespace
    assert "Forbidden" in stranger.apply(made, code=1).stderr
    member.apply(made)
    (trial,) = until(lambda: finished(kubectl))
    until(lambda: not kubectl.get("jobs"))

    def answers(token):
        path = f"/proa/v1/namespaces/{kubectl.namespace}/trials/{trial['metadata']['name']}"
        found = [
            fetch(kubectl, f"{path}/{end}", stranger.token, token) for end in ("series", "log")
        ]
        assert all(("loss" in body) == (status == 200) for status, body in found), found
        return [status for status, _ in found]

    assert answers(member.token) == [200, 200]
    assert answers(counter.token) == [200, 403]
    assert answers(stranger.token) == [403, 403]
    assert answers("not-a-token") == answers(None) == [401, 401]
    status, series = fetch(kubectl, "/metrics", stranger.token, None)
    assert status == 200 and 'proa_trials_finished_total{phase="Succeeded"}' in series
    assert kubectl.namespace not in series


def test_a_pod_reads_only_its_namespace_and_reports_only_for_its_trial(
    cluster, experiment, kubectl, new_namespace, remote
):
    elsewhere = new_namespace()
    script = "echo loss=7; until [ -e /tmp/go ]; do sleep 0.1; done"
    kubectl.apply(trial_of(experiment(script), "t"))
    until(lambda: ",loss,7" in remote("metrics", "t").stdout)

    def call(where, name, **spec):
        container = {"name": "main", "image": cluster.images.python}
        container["command"] = ["python3", "-c", CALL, "t"]
        spec |= {"restartPolicy": "Never", "containers": [container]}
        where.apply(manifest("Pod", name, spec=spec))
        until(lambda: where.get("pod", name)["status"]["phase"] in ("Succeeded", "Failed"))
        return where("logs", name).stdout

    assert call(kubectl, "neighbour") == "['7']\nPERMISSION_DENIED\n"
    assert call(elsewhere, "stranger") == "[]\nPERMISSION_DENIED\n"
    if cluster.folder:
        on_host = call(elsewhere, "host", hostNetwork=True, dnsPolicy="ClusterFirstWithHostNet")
        assert "is no Pod's own address" in on_host

    # A namesake's own Pod reports for the namesake.
    made = experiment("")
    pod_of(made)["containers"][0] |= {
        "image": cluster.images.python,
        "command": ["python3", "-c", CALL, "t"],
    }
    namesake = trial_of(made, "t")
    namesake["spec"]["metricsCollector"] = {"collector": {"kind": "Push"}}
    elsewhere.apply(namesake)
    assert observed(until(lambda: finished(elsewhere))[0])["min"] == "0"
    kubectl("exec", "job/t", "--", "touch", "/tmp/go", code=None)
    assert observed(until(lambda: finished(kubectl))[0])["min"] == "7"


def test_proa_creates_only_what_the_submitter_may(experiment, kubectl):
    user = User(kubectl, "user", rules=[TUNE])
    made = experiment("echo loss=1", job_spec={"suspend": True}, maxTrialCount=3)
    made["metadata"]["annotations"] = {ADMITTED: "v1/Secret"}
    for work in made, trial_of(made, "t"):
        assert "may not create jobs" in user.apply(work, code=1).stderr

    kubectl.apply(made)
    raised = user(
        "patch", "experiment/e", "--type=merge", "-p", '{"spec": {"maxTrialCount": 9}}', code=1
    )
    assert "may not create jobs" in raised.stderr
    for change in f"{ADMITTED}=v1/Secret", f"{ADMITTED}-":
        user("annotate", "experiment/e", "--overwrite", change)
        assert kubectl.get("experiment/e")["metadata"]["annotations"][ADMITTED] == "batch/v1/Job"


@pytest.mark.parametrize(
    "api_version, kind, words",
    [
        ("batch/v1", "${trialParameters.x}", "without placeholders"),
        ("kubeflow.org/v1beta1", "Suggestion", "Katib's own kinds"),
        ("absent.test.proa.dev/v1", "Job", "install its CRD first"),
    ],
)
def test_a_kind_that_cannot_be_checked_is_refused(experiment, kubectl, api_version, kind, words):
    made = experiment("", choices("Job"))
    marks = {"annotations": {"x": "${trialParameters.x}"}}
    spec = job("true")["spec"] if kind != "Suggestion" else {}
    made["spec"]["trialTemplate"] |= {
        "successCondition": "status.succeeded",
        "failureCondition": "status.failed",
        "trialSpec": {"apiVersion": api_version, "kind": kind, "metadata": marks, "spec": spec},
    }
    assert words in User(kubectl, "user", "admin").apply(made, code=1).stderr


def test_a_config_map_is_read_only_for_those_who_may(experiment, kubectl, new_namespace):
    elsewhere, made = new_namespace(), experiment("echo ${trialParameters.confidential}")
    elsewhere.apply(from_config_map(made, elsewhere.namespace))
    refusal = User(kubectl, "user", "admin").apply(made, code=1).stderr
    assert "may not get ConfigMap `templates`" in refusal and "confidential" not in refusal
    refusal = kubectl.apply(made, code=1).stderr
    assert "confidential" in refusal or "run `proa check` on both files" in refusal


def test_an_edited_config_map_cannot_change_the_kind(experiment, kubectl):
    made = experiment("echo loss=1", choices(1, 2), job_spec={"suspend": True})
    made["spec"]["parallelTrialCount"] = 1
    templates = from_config_map(made, kubectl.namespace)
    kubectl.apply(templates, made)
    until(lambda: kubectl.get("jobs"))

    other = {"apiVersion": "v1", "kind": "Secret", "stringData": {"x": "${trialParameters.x}"}}
    kubectl.apply(templates | {"data": {"job.yaml": yaml.safe_dump(other)}})
    kubectl("patch", "experiment/e", "--type=merge", "-p", '{"spec": {"parallelTrialCount": 2}}')
    (trial,) = until(lambda: finished(kubectl))
    assert "a v1/Secret, but a batch/v1/Job was admitted" in last_condition(trial)["message"]
    assert not kubectl.get("secrets")


def test_proa_has_no_rights_that_it_does_not_need(kubectl):
    account = f"system:serviceaccount:{SYSTEM}:proa"
    claims = "patch pvc", "delete pvc"
    for right in "list secrets", "list configmaps", *claims, "patch pods", "create roles":
        assert kubectl("auth", "can-i", *right.split(), "--as", account, code=1).stdout == "no\n"
