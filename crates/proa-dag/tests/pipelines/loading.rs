//! What is refused before anything starts, and what is accepted.

use proa_dag::*;
use serde_json::{Value, json};

use crate::harness::*;

#[track_caller]
fn assert_refused(text: &str, expected: &[&str]) {
    let problems = Pipeline::parse(text).expect_err(expected[0]);
    assert!(
        problems
            .errors()
            .all(|it| !it.help.is_empty() && it.message.starts_with("line "))
    );
    expected.iter().for_each(|part| assert_has(&problems, part));
}

#[test]
fn faulty_v2_tasks_are_refused_by_name() {
    let x = |source: &str| {
        format!(
            "a: {{componentRef: {{name: text}}}}, b: {{componentRef: {{name: number}}, inputs: {{parameters: {{x: {source}}}}}}}"
        )
    };
    let with = |field: &str| format!("a: {{componentRef: {{name: text}}, {field}}}");
    let output = |task: &str, key: &str| {
        x(&format!(
            "{{taskOutputParameter: {{producerTask: {task}, outputParameterKey: {key}}}}}"
        ))
    };
    for (tasks, expected) in [
        (
            with("dependentTasks: [b]") + ", b: {componentRef: {name: text}, dependentTasks: [a]}",
            &["cycle: `a` → `b` → `a`"][..],
        ),
        (output("b", "out"), &["cycle: `b` → `b`"]),
        (
            output("nobody", "out"),
            &["tasks.b.inputs", "no task named `nobody`"],
        ),
        (
            output("a", "oot"),
            &["no output parameter named `oot`", "mean `out`"],
        ),
        (
            output("a", "out"),
            &["type `str`, but `x` is declared `int`"],
        ),
        (
            x("{runtimeValue: {constant: 1.5}}"),
            &["`1.5` is not of type `int`"],
        ),
        (x("{componentInputParameter: y}"), &["named `y`"]),
        (
            x("{componentInputParameter: ds-loop-item-subvar-a}"),
            &["pass `item.a` directly"],
        ),
        (x("{}"), &["exactly one source"]),
        (
            x("{runtimeValue: {constant: '{{$.pipeline_job_nam}}'}}"),
            &["mean `$.pipeline_job_name`"],
        ),
        (
            x("{runtimeValue: {constant: '{{$.workspace_path}}'}}"),
            &["no workspace"],
        ),
        (
            "a: {componentRef: {name: test}}".into(),
            &["no component named `test`", "`text`"],
        ),
        (
            "a: {componentRef: {name: needy}}".into(),
            &["does not give the parameter `y`"],
        ),
        (
            "a/b: {componentRef: {name: text}}".into(),
            &["cannot name a task"],
        ),
        (
            with("dependantTasks: []"),
            &["unknown field", "`dependentTasks`"],
        ),
        (
            with("triggerPolicy: {condition: 'a +'}"),
            &["triggerPolicy.condition", "`a`"],
        ),
        (
            with("retryPolicy: {backoffDuration: soon}"),
            &["not a duration"],
        ),
        (
            with("parameterIterator: {itemInput: x, items: {raw: '{}'}}"),
            &["type `list`"],
        ),
        (String::new(), &["no tasks"]),
    ] {
        let needy = "needy: {executorLabel: echo, inputDefinitions: {parameters: {x: {parameterType: STRING, isOptional: true}, y: {parameterType: STRING}}}}";
        assert_refused(&v2_tasks(&tasks, needy), expected);
    }
}

#[test]
fn faulty_v2_components_are_refused_by_name() {
    let outputs = |text: &str| format!("c: {{executorLabel: echo, outputDefinitions: {text}}}");
    for (component, expected) in [
        (
            outputs("{artifacts: {../up: {}}}"),
            "`../up` cannot name a file",
        ),
        (
            outputs("{artifacts: {executor_output.json: {}}}"),
            "two files",
        ),
        (
            outputs("{artifacts: {a: {}}, parameters: {a: {parameterType: LIST}}}"),
            "two files",
        ),
        (
            "c: {executorLabel: echo}".into(),
            "placeholder in `c`, named `x`",
        ),
        (
            "c: {executorLabel: none}".into(),
            "no executor named `none`",
        ),
        (
            "c: {dag: {tasks: {again: {componentRef: {name: c}}}}}".into(),
            "never ends: `c` → `c`",
        ),
    ] {
        assert_refused(
            &v2_tasks("a: {componentRef: {name: c}}", &component),
            &[expected],
        );
    }
    for (from, to, expected) in [
        (
            "tolerationSeconds: '10'",
            "tolerationSeconds: soon",
            "in the Pod of `show-2`",
        ),
        (
            "imagePullPolicy",
            "imagePulPolicy",
            "mean `imagePullPolicy`",
        ),
        ("size: 1Gi", "size: big", "workspace.size"),
        (
            "schemaVersion: 2.1.0",
            "schemaVersion: 3.0.0",
            "schema 3.0.0",
        ),
    ] {
        assert_refused(&KFP2.replace(from, to), &[expected]);
    }
}

#[test]
fn faulty_workflows_are_refused_by_name() {
    let main = |fields: &str| v1("", &format!("{{name: main, {fields}}}"));
    let step = |fields: &str| main(&format!("container: {{image: a}}, {fields}"));
    let x = |value: &str| {
        v1_tasks(&format!(
            "{{name: a, template: echo}}, {{name: b, template: echo, arguments: {{parameters: [{{name: x, value: '{value}'}}]}}}}"
        ))
    };
    for (text, expected) in [
        (
            v1_tasks(
                "{name: a, template: echo, dependencies: [b]}, {name: b, template: echo, depends: a}",
            ),
            "cycle: `a` → `b` → `a`",
        ),
        (
            v1_tasks("{name: a, template: ecko}"),
            "no template named `ecko`; did you mean `echo`?",
        ),
        (
            v1_tasks("{name: a, template: echo}, {name: a, template: echo}"),
            "two tasks",
        ),
        (
            v1_tasks("{name: a, templateRef: {name: b}}"),
            "`templateRef` is not supported",
        ),
        (v1_tasks("{name: a, template: main}"), "never ends"),
        (
            v1_tasks("{name: a, template: echo, when: '1 + 1 == 2'}"),
            "`+ 1 == 2`",
        ),
        (
            v1_tasks("{name: a, template: echo, withParam: 'a,b'}"),
            "type `list`",
        ),
        (v1_tasks(""), "no tasks"),
        (x("{{tasks.c.outputs.parameters.out}}"), "no task named `c`"),
        (
            x("{{tasks.a.outputs.parameters.other}}"),
            "no output parameter named `other`",
        ),
        (x("{{item}}"), "`{{item}}` is not a variable"),
        (x("{{workflow.duration}}"), "`{{workflow.duration}}`"),
        (x("{{=sprig.trim(a)}}"), "the expression"),
        (main("suspend: {}"), "the kind `suspend` is not supported"),
        (main("http: {url: a}"), "`http`"),
        (main("containerSet: {}"), "`containerSet`"),
        (
            main("dag: {tasks: [{name: a, template: echo}]}, timeout: 1m"),
            "`timeout` on a group",
        ),
        (
            main("container: {image: a, comand: [b]}"),
            "templates[1].container.comand: line 12: unknown",
        ),
        (
            main("container: {image: a, volumeMounts: [{name: v, mountPath: /v}]}"),
            "no volume named `v`",
        ),
        (main("resource: {manifest: 'a: ['}"), "resource.manifest"),
        (
            main("resource: {manifest: '{apiVersion: v1, kind: A}', flags: [--all]}"),
            "`--all`",
        ),
        (step("daemon: true"), "`daemon`"),
        (
            step("inputs: {parameters: [{name: y}]}"),
            "does not give the parameter `y`",
        ),
        (
            step("inputs: {artifacts: [{name: a, path: /a, git: {}}]}"),
            "from `git`",
        ),
        (
            step("outputs: {artifacts: [{name: ../a, path: /a}]}"),
            "cannot name a file",
        ),
        (
            step("outputs: {artifacts: [{name: a, path: /a}, {name: a, path: /b}]}"),
            "given twice",
        ),
        (
            v1_tasks("").replace("kind: Workflow", "kind: CronWorkflow"),
            "use a `Workflow`",
        ),
    ] {
        assert_refused(&text, &[expected]);
    }
}

#[test]
fn all_faults_are_reported_together_and_new_fields_only_warn() {
    let text = v1_tasks("{name: a, template: none}, {name: b, template: echo, dependencies: [c]}");
    assert_eq!(Pipeline::parse(&text).unwrap_err().errors().count(), 2);
    let text = v2_tasks("a: {componentRef: {name: text}, colour: red}", "");
    let (_, warnings) = Pipeline::parse(&text).unwrap();
    assert_has(warnings.iter().next().unwrap(), "root.dag.tasks.a.colour");
}

#[test]
fn a_file_means_the_same_however_it_is_sent() {
    let documents = proa_api::document::parse(KFP2).unwrap();
    let [spec, platform] = [0, 1].map(|index| documents[index].to_value());
    let wrapped = json!({"pipeline_spec": spec, "platform_spec": platform}).to_string();
    let snake = [
        ("componentRef", "component_ref"),
        ("pvcMount", "pvc_mount"),
        ("mountPath", "mount_path"),
    ]
    .iter()
    .fold(wrapped.clone(), |text, (from, to)| text.replace(from, to));
    let pods = |text: &str| Vec::from_iter(load(text).samples().into_iter().map(|it| it.pod));
    assert_eq!(pods(KFP2).len(), 4);
    for text in [
        wrapped,
        snake,
        format!("\u{feff}{}", KFP2.replace('\n', "\r\n")),
    ] {
        assert_eq!(pods(&text), pods(KFP2));
    }
    assert_eq!(pods(&yaml(KFP1).to_string()), pods(KFP1));
    for (text, expected) in [
        (KFP1, true),
        ("pipelineInfo: {}", true),
        ("kind: Job", false),
    ] {
        assert_eq!(
            is_pipeline(&proa_api::document::parse(text).unwrap()),
            expected
        );
    }
}

#[test]
fn arguments_take_their_declared_types() {
    let two = load(&v2(
        "{dag: {tasks: {a: {componentRef: {name: text}}}}, inputDefinitions: {parameters: {
          n: {parameterType: NUMBER_INTEGER}, on: {parameterType: BOOLEAN, defaultValue: true},
          grid: {parameterType: STRUCT, isOptional: true}, rate: {parameterType: NUMBER_DOUBLE, defaultValue: 1},
          mode: {parameterType: STRING, defaultValue: a, literals: [a, '007']}}}}",
        "",
    ));
    let one = load(KFP1);
    let maps = format!(r#"{{"a": [{}1]}}"#, "{},".repeat(250_000));
    let braces = json!({"a": "\"{".repeat(250_000)});
    for (pipeline, name, text, expected) in [
        (&two, "n", "20", Ok(json!(20))),
        (&two, "n", "2.5", Err("not of type `int`")),
        (&two, "rate", "nan", Err("not of type `float`")),
        (&two, "on", "False", Ok(json!(false))),
        (
            &two,
            "grid",
            r#"{"depth": [5.0, 50]}"#,
            Ok(json!({"depth": [5, 50]})),
        ),
        (&two, "grid", &maps, Err("over 250,000 maps")),
        (&two, "grid", &braces.to_string(), Ok(braces.clone())),
        (&two, "mode", "007", Ok(json!("007"))),
        (&two, "mode", "b", Err("not a permitted value")),
        (&two, "rat", "1", Err("did you mean `rate`?")),
        (&one, "count", "007", Ok(json!("007"))),
        (&one, "count", "many", Err("not of type `int`")),
        (&one, "verbose", "true", Ok(json!("True"))),
    ] {
        match (pipeline.argument(name, text), expected) {
            (Err(problem), Err(part)) => assert_has(problem, part),
            (found, expected) => assert_eq!(found.ok(), expected.ok(), "{name}={text}"),
        }
    }
    let check = |given: Value| two.check_arguments(&serde_json::from_value(given).unwrap());
    assert!(check(json!({"n": 2.0, "grid": null})).is_empty());
    assert_has(check(json!({})), "`n` (int) has no default");
    // A trial's values arrive as text.
    assert!(check(json!({"n": "2"})).is_empty());
    assert_has(check(json!({"n": "two"})), "not of type `int`");
}

#[test]
fn shared_settings_cannot_fill_memory() {
    let spec = format!("schedulerName: {}", "a".repeat(4 << 20));
    let step =
        |at| format!("{{name: t{at}, resource: {{manifest: '{{apiVersion: v1, kind: A}}'}}}}");
    let steps = Vec::from_iter((0..100).map(step)).join(", ");
    assert_refused(&v1(&spec, &steps), &["spec.schedulerName", "256 MiB"]);
}

#[test]
fn a_value_that_is_named_very_often_cannot_fill_memory() {
    let large = "a".repeat(100_000);
    let often = |item: &str| {
        let numbered = (0..3000).map(|at| item.replace('#', &at.to_string()));
        Vec::from_iter(numbered).join(", ")
    };
    let spec = format!("arguments: {{parameters: [{{name: x, value: {large}}}]}}");
    let uses = often("'{{workflow.parameters.x}}'");
    let task = |field: String| format!("dag: {{tasks: [{{name: t, template: echo, {field}}}]}}");
    let arguments = |item| task(format!("arguments: {{parameters: [{}]}}", often(item)));
    for main in [
        format!("container: {{image: i, command: [{uses}]}}"),
        format!(r#"resource: {{manifest: "{{apiVersion: v1, kind: A, a: [{uses}]}}"}}"#),
        task(format!("withItems: [{uses}]")),
        arguments("{name: a#, value: '{{workflow.parameters.x}}'}"),
        arguments("{name: a#, value: '#{{workflow.parameters.x}}'}"),
    ] {
        let text = v1(&spec, &format!("{{name: main, {main}}}"));
        let ending = play(start(&text), writes("")).ending;
        assert_has(format!("{ending:?}"), "256 MiB");
    }

    let uses = often("'{{workflow.annotations.x}}'");
    let text = v1(
        "",
        &format!("{{name: main, container: {{image: i, command: [{uses}]}}}}"),
    );
    let text = text.replace(
        "generateName: test-",
        &format!("annotations: {{x: {large}}}"),
    );
    assert_refused(&text, &["metadata.annotations.x", "256 MiB"]);
}
