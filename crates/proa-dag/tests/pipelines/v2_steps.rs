//! What a v2 step is given, and what is read from it.

use proa_dag::*;
use serde_json::{Value, json};

use crate::harness::*;

fn features(run: &str, text: &str, arguments: Value) -> Story {
    play(start_as(run, text, arguments), writes("1"))
}

fn executor_input(task: &Task) -> Value {
    let text = main_of(task)["args"][1]
        .as_str()
        .unwrap()
        .replace("$$", "$");
    serde_json::from_str(&text).unwrap()
}

#[test]
fn values_keep_their_types() {
    for (component, constant, expected) in [
        (
            "list",
            "[{depth: [5.0, 50.0]}, 0.5]",
            r#"[{"depth":[5,50]},0.5]"#,
        ),
        ("text", r#""n >= {{$.inputs.parameters['n']}}""#, "n >= 20"),
        ("text", r#""{{$.inputs.parameters['small']}}""#, "0.0000001"),
        (
            "list",
            r#"["{{$.pipeline_task_name}}", "{{user}}"]"#,
            r#"["a","{{user}}"]"#,
        ),
        ("number", "2.0", "2"),
    ] {
        let task = format!(
            "a: {{componentRef: {{name: {component}}}, inputs: {{parameters: {{x: {{runtimeValue: {{constant: {constant}}}}},
            n: {{runtimeValue: {{constant: 20.0}}}}, small: {{runtimeValue: {{constant: 1e-7}}}}}}}}}}"
        );
        let story = play(start(&v2_tasks(&task, "")), echo);
        assert_eq!(main_of(&story.tasks["a"])["command"][1], expected);
    }
    let input = executor_input(&features("run", KFP2, json!({})).tasks["train"]);
    assert_eq!(
        input["inputs"]["parameterValues"]["rate"].to_string(),
        "2.0"
    );
}

#[test]
fn values_arrive_byte_for_byte() {
    for text in [
        "{{$.pipeline_job_name}}",
        "{{$}}",
        r#"{"Concat": ["a"]}"#,
        "$(HOME) $$",
        "s3://a/b",
        " é\n",
    ] {
        let story = features("run", KFP2, json!({"text": text}));
        assert_eq!(
            main_of(&story.tasks["show"])["command"][1],
            text.replace('$', "$$")
        );
        assert_eq!(
            executor_input(&story.tasks["train"])["inputs"]["parameterValues"]["text"],
            text
        );
    }
    let command = &main_of(&features("run", KFP2, json!({})).tasks["train"])["command"];
    assert_has(&command[2], "program_path=$(mktemp -d)");
    assert_has(&command[3], "$$(HOME) $$$$ {{$$.unknown}}");
}

#[test]
fn a_long_value_goes_by_file_or_is_named() {
    let text = "x".repeat(200_000);
    let story = features("run", KFP2, json!({"text": text}));
    let refusal = story.tasks["show"].action(&attempt()).unwrap_err();
    assert_has(&refusal, "the input `first`");
    assert_has(&refusal, "128 KiB");
    let step = pod(&story.tasks["train"]);
    let (name, bytes) = &step.given[0];
    let input: Value = serde_json::from_slice(bytes).unwrap();
    assert!(input["inputs"]["parameterValues"]["text"] == text);
    let main = &step.pod["spec"]["containers"][0];
    assert_eq!(main["args"][1], format!("/s3/store/a/{name}"));
    assert!(step.inputs.iter().any(|it| main["args"][1] == it.path));
    assert_has(&main["command"][2], "python3 -c 'import runpy");
}

#[test]
fn optional_words_and_late_constants_are_filled() {
    let story = features("run", KFP2, json!({}));
    let args = |path: &str| main_of(&story.tasks[path])["args"].clone();
    assert_eq!(
        args("show"),
        json!(["--second=/s3/store/a/executor_output.json"])
    );
    assert_eq!(args("show-2"), json!(["none"]));
}

#[test]
fn outputs_come_from_the_report_or_their_files() {
    let step = pod(&features("run", KFP2, json!({})).tasks["train"]);
    let outputs = |report: Option<Value>, file: Option<&str>| {
        read(&step, |name| match name {
            "Output" => file.map(Into::into),
            _ => report.as_ref().map(Value::to_string),
        })
    };
    let returned = |artifact: Value| {
        let report = json!({"parameterValues": {"Output": 3.0}, "artifacts": {"model": {"artifacts": [artifact]}}});
        outputs(Some(report), None).unwrap()
    };
    let values = returned(json!({"uri": "s3://elsewhere/m", "metadata": {"auc": 0.5}}));
    let model = &values.artifacts["model"][0];
    assert_eq!(values.parameters["Output"].to_string(), "3");
    assert_eq!(
        [&model.uri, &model.schema_title],
        ["s3://elsewhere/m", "system.Model"]
    );
    assert_eq!(model.metadata["auc"], 0.5);
    let copied = returned(json!({"uri": "/tmp/m", "custom_path": "/tmp/m"}));
    assert_eq!(copied.artifacts["model"][0].uri, "s3://store/a/model");
    assert_eq!(outputs(None, Some(" 4\n")).unwrap().parameters["Output"], 4);
    assert_has(
        outputs(None, Some("four")).unwrap_err(),
        "not of type `int`",
    );
    assert_has(
        outputs(None, None).unwrap_err(),
        "did not write /s3/store/a/Output",
    );
    let story = play(
        start(&v2_tasks("a: {componentRef: {name: text}}", "")),
        echo,
    );
    let text = read(&pod(&story.tasks["a"]), |name| {
        (name == "out").then(|| " a\n".into())
    });
    assert_eq!(text.unwrap().parameters["out"], " a\n");
}

#[test]
fn numbers_that_are_not_finite_may_be_metadata_but_not_parameters() {
    let step = pod(&features("run", KFP2, json!({})).tasks["train"]);
    let outputs = |value: &str| {
        let metadata = r#"{"a": NaN, "b": [Infinity, -Infinity], "c": "\" NaN \\"}"#;
        let artifacts = format!(r#"{{"model": {{"artifacts": [{{"metadata": {metadata}}}]}}}}"#);
        let report = format!(
            r#"{{"parameterValues": {{"Output": {value}, "text": "NaN"}}, "artifacts": {artifacts}}}"#
        );
        read(&step, |_| Some(report.clone()))
    };
    assert_eq!(
        json!(outputs("3").unwrap().artifacts["model"][0].metadata),
        json!({"a": "NaN", "b": ["Infinity", "-Infinity"], "c": "\" NaN \\"})
    );
    for value in ["NaN", "[1, -Infinity]"] {
        assert_has(
            outputs(value).unwrap_err(),
            "`Output` cannot be read: a parameter cannot hold NaN",
        );
    }
    for value in [r#""\ud800""#, r#""\udc80""#] {
        let error = outputs(value).unwrap_err();
        assert!(
            error.contains("Unicode") && !error.contains("NaN"),
            "{error}"
        );
    }
}

#[test]
fn an_imported_artifact_is_read_from_the_workspace() {
    let story = features("run", KFP2, json!({}));
    let step = pod(&story.tasks["train"]);
    let path = "/kfp-workspace/.artifacts/s3/bucket/data.csv".into();
    assert_eq!(
        step.inputs,
        [Input {
            uri: "s3://bucket/data.csv".into(),
            path,
            is_shared: true
        }]
    );
    assert_eq!(
        step.pod["spec"]["volumes"][0]["persistentVolumeClaim"]["claimName"],
        "run-kfp-workspace"
    );
    assert!(pod(&story.tasks["show"]).pod["spec"]["volumes"].is_null());
    assert_eq!(
        load(KFP2).claims()[0].1["resources"]["requests"]["storage"],
        "1Gi"
    );
}

#[test]
fn kubernetes_settings_reach_the_pod() {
    let story = features("run", KFP2, json!({"secret": "keys", "cpu": "2"}));
    let expected = yaml(
        "apiVersion: v1
kind: Pod
metadata: {labels: {team: a}}
spec:
  activeDeadlineSeconds: 20
  affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [
    {weight: 5, preference: {matchExpressions: [{key: zone, operator: Exists}]}}]}}
  nodeSelector: {disk: ssd}
  restartPolicy: Never
  tolerations: [{key: gpu, operator: Exists, tolerationSeconds: 10}]
  volumes:
  - {name: 1234-data, persistentVolumeClaim: {claimName: 1234-data}}
  - {name: settings, configMap: {name: settings, optional: true}}
  containers:
  - name: main
    image: alpine
    imagePullPolicy: Never
    command: [echo, placed]
    args: [none]
    env: [{name: KEY, valueFrom: {secretKeyRef: {name: keys, key: key, optional: false}}}]
    resources: {limits: {cpu: '2', nvidia.com/gpu: '2'}}
    volumeMounts: [{name: 1234-data, mountPath: /data}, {name: settings, mountPath: /settings}]",
    );
    assert_eq!(pod(&story.tasks["show-2"]).pod, expected);
    let story = features("run", KFP2, json!({}));
    assert_eq!(main_of(&story.tasks["show-2"])["env"], json!([]));
    let story = features("run", KFP2, json!({"cpu": "plenty"}));
    assert_has(
        story.tasks["show-2"].action(&attempt()).unwrap_err(),
        "limits.cpu",
    );
}

#[test]
fn a_task_config_takes_settings_from_the_pod() {
    let task = &features("run", KFP2, json!({})).tasks["delegate"];
    let env = json!([{"name": "A", "value": "b"}]);
    let config = json!({"env": env, "resources": {"limits": {"memory": "8Gi"}}});
    assert_eq!(
        executor_input(task)["inputs"]["parameterValues"]["config"],
        config
    );
    assert_eq!(
        [&main_of(task)["env"], &main_of(task)["resources"]],
        [&env, &json!({})]
    );
}

#[test]
fn claims_are_made_and_deleted_in_every_run() {
    let story = features("run", KFP2, json!({}));
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    assert_eq!(resource(&story.tasks["createpvc"]).object["spec"], spec);
    let delete = resource(&story.tasks["deletepvc"]);
    assert_eq!(
        (delete.verb, &delete.object["metadata"]["name"]),
        (Verb::Delete, &json!("1234-data"))
    );
    let cached = story
        .tasks
        .values()
        .filter(|it| matches!(it.caching, Caching::On { .. }));
    assert_eq!(
        Vec::from_iter(cached.map(|it| &it.path)),
        ["delegate", "show"]
    );
}

#[test]
fn an_identity_names_what_changed() {
    let identity =
        |run, text: &str, arguments| features(run, text, arguments).tasks["train"].identity();
    let first = identity("one", KFP2, json!({}));
    for (from, to, arguments, expected) in [
        ("", "", json!({}), &[][..]),
        ("", "", json!({"text": "b"}), &["the parameter `text`"]),
        ("python:3.11", "python:3.12", json!({}), &["the image"]),
        ("return len", "return hash", json!({}), &["the command"]),
        ("data.csv", "more.csv", json!({}), &["the artifact `data`"]),
        ("system.Model", "system.HTML", json!({}), &["the outputs"]),
        (
            "--function_to_execute",
            "'{{$.pipeline_task_uuid}}'",
            json!({}),
            &["the command", "what it reads of its own run"],
        ),
    ] {
        let second = identity("two", &KFP2.replace(from, to), arguments);
        let changed = second
            .iter()
            .filter(|(name, digest)| first.get(*name) != Some(digest));
        assert_eq!(Vec::from_iter(changed.map(|it| it.0)), expected);
    }
    let keyed = KFP2.replace("enableCache: true", "cacheKey: a");
    assert_eq!(
        identity("one", &keyed, json!({})),
        identity("two", &keyed, json!({"text": "b"}))
    );
}

#[test]
fn paths_are_those_that_python_uses() {
    for (uri, path) in [
        ("gs://b/k", "/gcs/b/k"),
        ("minio://b/k", "/minio/b/k"),
        ("oci://a/b", "/oci/a_b"),
        ("/a", "/a"),
        ("file:///a", "file:///a"),
    ] {
        assert_eq!(path_of(uri), path);
    }
}
