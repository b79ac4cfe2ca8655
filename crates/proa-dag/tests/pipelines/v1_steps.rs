//! What a v1 step is given, and what is read from it.

use std::time::Duration;

use proa_dag::*;
use serde_json::{Value, json};

use crate::harness::*;

fn step(story: &Story, name: &str) -> Task {
    story.tasks[&format!("exit-handler-1/{name}")].clone()
}

fn features(arguments: Value) -> Story {
    play(start_as("run", KFP1, arguments), writes("heads\n"))
}

/// A workflow of one step, which takes `x`.
fn one(spec: &str, fields: &str, x: &str) -> Task {
    let spec = format!("arguments: {{parameters: [{{name: x}}]}}\n  {spec}");
    let text = v1(
        &spec,
        &format!("{{name: main, inputs: {{parameters: [{{name: x}}]}}, {fields}}}"),
    );
    play(start_as("run", &text, json!({"x": x})), echo).tasks["main"].clone()
}

#[test]
fn any_scalar_is_its_text() {
    for scalar in ["2e-05", "007", "1.0", "True", "0x1F"] {
        let main = format!(
            "{{name: main, container: {{image: a, args: ['{{{{workflow.parameters.x}}}}', {scalar}], env: [{{name: A, value: {scalar}}}]}}}}"
        );
        let text = v1(
            &format!("arguments: {{parameters: [{{name: x, value: {scalar}}}]}}"),
            &main,
        );
        let main = main_of(&play(start(&text), echo).tasks["main"]);
        assert_eq!(
            [&main["args"][0], &main["args"][1], &main["env"][0]["value"]],
            [scalar; 3]
        );
    }
}

#[test]
fn values_are_never_parsed() {
    let out = "{{tasks.a.outputs.parameters.out}}";
    let text = v1_tasks(&format!(
        r#"{{name: a, template: echo}}, {{name: b, template: echo, when: '"{out}" != "other"', arguments: {{parameters: [{{name: x, value: '{out}'}}]}}}}"#
    ));
    for value in [
        "{{true}}",
        "a-b",
        r#"say "hi""#,
        "{{workflow.name}}",
        "$(HOME)",
        "a: b\n'c': [d",
    ] {
        let story = play(start(&text), |_| gives(json!(value)));
        assert_eq!(
            main_of(&story.tasks["b"])["command"][1],
            value.replace('$', "$$")
        );
        let manifest = r#"resource: {manifest: "apiVersion: v1\nkind: ConfigMap\ndata:\n  a: '{{inputs.parameters.x}}'\n  b: at {{inputs.parameters.x}}"}"#;
        let data = json!({"a": value, "b": format!("at {value}")});
        assert_eq!(resource(&one("", manifest, value)).object["data"], data);
        let patch = r#"container: {image: a}, podSpecPatch: '{"containers": [{"name": "main", "args": ["{{inputs.parameters.x}}"]}]}'"#;
        assert_eq!(
            main_of(&one("", patch, value))["args"][0],
            value.replace('$', "$$")
        );
    }
}

#[test]
fn a_lone_variable_may_be_a_number_or_a_whole_manifest() {
    let manifest = r#"resource: {manifest: "apiVersion: v1\nkind: A\nbare: {{inputs.parameters.x}}\nquoted: '{{inputs.parameters.x}}'"}"#;
    let object = resource(&one("", manifest, "3")).object;
    assert_eq!(
        [&object["bare"], &object["quoted"]],
        [&json!(3), &json!("3")]
    );
    let whole = "resource: {manifest: '{{inputs.parameters.x}}'}";
    assert_eq!(
        resource(&one("", whole, r#"{"kind": "A"}"#)).object,
        json!({"kind": "A"})
    );
    assert_has(
        one("", whole, "3").action(&attempt()).unwrap_err(),
        "not one YAML or JSON object",
    );
    let deadline = "container: {image: a}, activeDeadlineSeconds: '{{inputs.parameters.x}}'";
    assert_eq!(
        pod(&one("", deadline, "3")).pod["spec"]["activeDeadlineSeconds"],
        3
    );
}

#[test]
fn a_template_becomes_a_whole_pod() {
    let write = step(
        &features(json!({"memory": "1Gi", "verbose": true})),
        "write",
    );
    let expected = yaml(
        "activeDeadlineSeconds: 30
restartPolicy: Never
volumes: [{name: make, persistentVolumeClaim: {claimName: run-data}}]
initContainers: [{name: helper, image: alpine, restartPolicy: Always, volumeMounts: [{name: make, mountPath: /data}]}]
containers:
- name: main
  image: alpine
  command: [sh, -c, echo 2 True]
  env: [{name: SIZE, value: 1Gi}]
  resources: {limits: {memory: 1Gi}}
  volumeMounts: [{name: make, mountPath: /data}]",
    );
    assert_eq!(pod(&write).pod["spec"], expected);
    let pause = |failed, elapsed, fault| {
        write
            .retry
            .pause(failed, Duration::from_secs(elapsed), fault)
    };
    assert_eq!(pause(2, 0, Fault::Failure), Some(Duration::from_secs(20)));
    assert_eq!(
        [
            pause(3, 0, Fault::Failure),
            pause(2, 41, Fault::Failure),
            pause(1, 0, Fault::Error)
        ],
        [None; 3]
    );
}

#[test]
fn a_pod_has_only_the_volumes_that_it_mounts() {
    let spec = "volumes: [{name: used, emptyDir: {}}, {name: idle, hostPath: {path: /a}}]
  volumeClaimTemplates: [{metadata: {name: work}, spec: {accessModes: [ReadWriteOnce]}}]
  podMetadata: {labels: {pipelines.kubeflow.org/enable_caching: true}}";
    for (name, volume, is_cached) in [
        ("used", json!({"name": "used", "emptyDir": {}}), true),
        (
            "work",
            json!({"name": "work", "persistentVolumeClaim": {"claimName": "run-work"}}),
            false,
        ),
    ] {
        let task = one(
            spec,
            &format!("container: {{image: a, volumeMounts: [{{name: {name}, mountPath: /v}}]}}"),
            "",
        );
        assert_eq!(pod(&task).pod["spec"]["volumes"], json!([volume]));
        assert_eq!(matches!(task.caching, Caching::On { .. }), is_cached);
    }
}

#[test]
fn files_are_at_their_fixed_paths() {
    let story = features(json!({}));
    let write = pod(&step(&story, "write"));
    let outputs = write.outputs.iter().map(|it| [it.name.as_str(), &it.path]);
    assert_eq!(
        Vec::from_iter(outputs),
        [
            ["mlpipeline-metrics", "/mlpipeline-metrics.json"],
            ["write-side", "/tmp/side"]
        ]
    );
    assert_eq!(
        write.required(),
        [("write-side".into(), "s3://store/a/write-side".into())]
    );
    let metrics = r#"{"metrics": [{"name": "auc", "numberValue": 0.9}]}"#;
    let values = read(&write, |name| {
        Some(
            if name == "write-side" {
                "a\n\n"
            } else {
                metrics
            }
            .into(),
        )
    })
    .unwrap();
    assert_eq!(values.parameters["write-side"], "a\n");
    let artifact = &values.artifacts["mlpipeline-metrics"][0];
    assert_eq!(
        (artifact.schema_title.as_str(), &artifact.metadata["auc"]),
        ("system.Metrics", &json!(0.9))
    );

    let read = pod(&step(&story, "condition-2/for-loop-4[2]/read"));
    assert_eq!(read.pod["spec"]["containers"][0]["command"][2], "echo 3");
    assert_eq!(read.given, [(".input.note".into(), b"a constant".into())]);
    let inputs = read.inputs.iter().map(|it| [it.uri.as_str(), &it.path]);
    assert_eq!(
        Vec::from_iter(inputs),
        [
            ["s3://store/a/.input.note", "/tmp/in/note"],
            ["s3://store/a/write-side", "/tmp/in/side"]
        ]
    );
    assert!(read.has_fixed_paths && !pod(&story.tasks["report"]).has_fixed_paths);
}

#[test]
fn a_script_is_a_file_and_its_log_is_its_result() {
    let templates = "{name: main, steps: [[{name: a, template: count}],
          [{name: b, template: echo, arguments: {parameters: [{name: x, value: '{{steps.a.outputs.result}}'}]}}]]},
        {name: count, script: {image: python, command: [python], source: 'print(\"$$ {{workflow.name}}\")'}}";
    let story = play(start(&v1("", templates)), writes("7\n"));
    let script = pod(&story.tasks["a"]);
    assert_eq!(script.given[0].1, b"print(\"$$ run\")");
    assert_eq!(
        script.pod["spec"]["containers"][0]["args"],
        json!([script.inputs[0].path])
    );
    assert!(script.wants_stdout.is_some() && pod(&story.tasks["b"]).wants_stdout.is_none());
    assert_eq!(story.x("b"), "7");
}

#[test]
fn volumes_are_made_copied_and_deleted_in_every_run() {
    let story = features(json!({"size": "5Gi"}));
    let [make, copy, delete] =
        ["make", "copy", "kubernetes-resource-delete"].map(|it| step(&story, it));
    for task in [
        &make,
        &copy,
        &delete,
        &step(&story, "write"),
        &story.tasks["report"],
    ] {
        assert!(matches!(task.caching, Caching::Off(_)), "{}", task.path);
    }
    assert_eq!(
        resource(&make).object["spec"]["resources"]["requests"]["storage"],
        "5Gi"
    );
    let bound = json!({"metadata": {"name": "a"}, "status": {"capacity": {"storage": "8Gi"}}});
    assert_eq!(
        resource(&make).outputs(&bound).parameters["make-size"],
        "8Gi"
    );
    assert_eq!(resource(&make).verdict(&json!({})), Verdict::Succeeded);
    let copy = resource(&copy);
    assert_eq!(
        copy.verdict(&json!({})),
        Verdict::Waiting("waiting for status.readyToUse == true".into())
    );
    assert_eq!(
        copy.verdict(&json!({"status": {"readyToUse": true}})),
        Verdict::Succeeded
    );
    let claim = json!({"kind": "PersistentVolumeClaim", "metadata": {"name": "run-data"}});
    assert_eq!(
        (resource(&delete).verb, resource(&delete).object),
        (Verb::Delete, claim)
    );
    let job = "resource: {manifest: '{apiVersion: batch/v1, kind: Job}', failureCondition: 'a, status.failed > {{inputs.parameters.x}}'}";
    assert!(matches!(
        resource(&one("", job, "1")).verdict(&json!({"status": {"failed": 2}})),
        Verdict::Failed(_)
    ));
}

#[test]
fn caching_follows_the_label_and_the_staleness() {
    let on = "labels: {pipelines.kubeflow.org/enable_caching: 'true'}";
    let age = |text: &str| {
        format!("{on}, annotations: {{pipelines.kubeflow.org/max_cache_staleness: {text}}}")
    };
    for (metadata, expected) in [
        (String::new(), None),
        (on.into(), Some(None)),
        (age("P0D"), None),
        (age("P1DT1H"), Some(Some(Duration::from_secs(25 * 3600)))),
    ] {
        let found = match one(
            "",
            &format!("container: {{image: a}}, metadata: {{{metadata}}}"),
            "",
        )
        .caching
        {
            Caching::On { most_age } => Some(most_age),
            Caching::Off(_) => None,
        };
        assert_eq!(found, expected, "{metadata}");
    }
}

#[test]
fn only_a_step_that_reads_its_run_differs_between_runs() {
    for (word, differs) in [
        ("a", false),
        ("{{workflow.namespace}}", false),
        ("{{workflow.uid}}", true),
        ("{{pod.name}}", true),
    ] {
        let text = v1(
            "",
            &format!("{{name: main, container: {{image: a, args: ['{word}']}}}}"),
        );
        let [one, two] = ["one", "two"]
            .map(|run| play(start_as(run, &text, json!({})), echo).tasks["main"].identity());
        assert_eq!(one != two, differs, "{word}");
    }
}
