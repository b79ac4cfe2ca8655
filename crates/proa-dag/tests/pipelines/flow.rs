//! What runs, in what order, and how a run ends.

use std::collections::VecDeque;
use std::time::Duration;

use proa_dag::*;
use serde_json::{Value, json};

use crate::harness::*;

const AFTER_ANY: &str = "triggerPolicy: {strategy: ALL_UPSTREAM_TASKS_COMPLETED}";

fn from(task: &str) -> String {
    format!(
        "inputs: {{parameters: {{x: {{taskOutputParameter: {{producerTask: {task}, outputParameterKey: out}}}}}}}}"
    )
}

/// A group that takes `x`, and gives the `out` of its task `last`.
fn group(name: &str, tasks: &str) -> String {
    format!(
        "{name}: {{inputDefinitions: {{parameters: {{x: {{parameterType: NUMBER_INTEGER, isOptional: true}}}}}},
        outputDefinitions: {{parameters: {{out: {{parameterType: LIST}}}}}},
        dag: {{tasks: {{{tasks}}}, outputs: {{parameters: {{out: {{valueFromParameter: {{producerSubtask: last, outputParameterKey: out}}}}}}}}}}}}"
    )
}

const PASS: &str =
    "componentRef: {name: number}, inputs: {parameters: {x: {componentInputParameter: x}}}";

fn over(items: &str, body: &str) -> String {
    format!(
        "componentRef: {{name: {body}}}, parameterIterator: {{itemInput: x, items: {{raw: '{items}'}}}}"
    )
}

fn handled(body: &str) -> String {
    let tasks = format!(
        "exit-handler-1: {{componentRef: {{name: body}}, dependentTasks: [first]}}, first: {{componentRef: {{name: text}}}},
        exit: {{componentRef: {{name: report}}, dependentTasks: [exit-handler-1], {AFTER_ANY},
          inputs: {{parameters: {{x: {{taskFinalStatus: {{producerTask: exit-handler-1}}}}}}}}}}"
    );
    let report = "report: {executorLabel: echo, inputDefinitions: {parameters: {x: {parameterType: TASK_FINAL_STATUS}}}}";
    v2_tasks(
        &tasks,
        &format!(
            "{report}, body: {{dag: {{tasks: {{{body}: {{componentRef: {{name: text}}}}}}}}}}"
        ),
    )
}

#[test]
fn an_exit_task_runs_and_leaves_the_ending_alone() {
    for (body, state, ending) in [
        ("good", "SUCCEEDED", Outcome::Succeeded(Default::default())),
        (
            "bad",
            "FAILED",
            Outcome::Failed("`exit-handler-1/bad` failed: exit 1".into()),
        ),
        ("stop", "CANCELLED", Outcome::Cancelled),
    ] {
        let story = play(start(&handled(body)), echo);
        assert_eq!(
            (&story.x("exit")["state"], &story.ending),
            (&json!(state), &ending)
        );
        assert!(story.x("exit")["error"].is_object());
        assert!(story.tasks["exit"].is_cleanup && !story.tasks["first"].is_cleanup);
    }
    let story = play(start(&handled("good")), |_| Outcome::Cancelled);
    assert_eq!(
        (story.ran().as_str(), story.ending),
        ("first", Outcome::Cancelled)
    );
    assert_eq!(
        story.settled["exit"],
        "Skipped: `exit-handler-1` did not run"
    );
}

#[test]
fn on_exit_sees_the_workflows_status() {
    for (name, status) in [("good", "Succeeded"), ("bad", "Failed"), ("stop", "Failed")] {
        let templates = format!(
            "{{name: main, dag: {{tasks: [{{name: {name}, template: echo}}, {{name: exit, template: echo}}]}}}},
            {{name: exit, container: {{image: a, args: ['{{{{workflow.status}}}}']}}}}"
        );
        let story = play(start(&v1("onExit: exit", &templates)), echo);
        assert_eq!(main_of(&story.tasks["exit.onExit"])["args"][0], status);
        assert_eq!(
            matches!(story.ending, Outcome::Succeeded(_)),
            name == "good"
        );
    }
}

#[test]
fn a_failure_holds_back_only_what_needs_it() {
    let text = |name: &str| {
        let input = from(name);
        let tasks = format!(
            "{name}: {{componentRef: {{name: text}}}}, other: {{componentRef: {{name: text}}}},
            next: {{componentRef: {{name: text}}, {input}}}, anyway: {{componentRef: {{name: kind}}, {input}, {AFTER_ANY}}}"
        );
        v2_tasks(
            &tasks,
            "kind: {executorLabel: echo, inputDefinitions: {parameters: {x: {parameterType: STRING, defaultValue: spare}}}}",
        )
    };
    let story = play(start(&text("bad")), echo);
    assert_eq!(
        (story.ran().as_str(), story.x("anyway")),
        ("anyway bad other", &json!("spare"))
    );
    assert_eq!(story.settled["next"], "Skipped: `bad` failed");
    assert_eq!(story.ending, Outcome::Failed("`bad` failed: exit 1".into()));
    assert_eq!(play(start(&text("stop")), echo).ran(), "other stop");
}

#[test]
fn loops_collect_in_order_and_nest() {
    let unless_two = r#"triggerPolicy: {condition: "int(inputs.parameter_values['x']) != 2"}"#;
    let components = [
        group("inner", &format!("last: {{{PASS}, {unless_two}}}")),
        group(
            "outer",
            &format!("last: {{{}}}", over("[1, 2, 3]", "inner")),
        ),
    ];
    for (items, expected) in [("[7, 8]", json!([[1, 3], [1, 3]])), ("[]", json!([]))] {
        let tasks = format!(
            "loop: {{{}}}, sum: {{componentRef: {{name: list}}, {}}}",
            over(items, "outer"),
            from("loop")
        );
        let story = play(start(&v2_tasks(&tasks, &components.join(", "))), echo);
        assert_eq!(story.x("sum"), &expected);
        if items != "[]" {
            assert_eq!(story.x("loop[1]/last[2]/last"), 3);
            assert_eq!(
                story.settled["loop[0]/last[1]/last"],
                "Skipped: its condition is false: int(x) != 2"
            );
        }
    }
}

#[test]
fn one_of_takes_the_branch_that_ran() {
    for (side, expected) in [("heads", 1), ("tails", 2)] {
        let branch = |name: &str, x: u8| {
            format!(
                r#"{name}: {{componentRef: {{name: body}}, triggerPolicy: {{condition: "inputs.parameter_values['side'] == '{name}'"}},
            inputs: {{parameters: {{side: {{runtimeValue: {{constant: {side}}}}}, x: {{runtimeValue: {{constant: {x}}}}}}}}}}}"#
            )
        };
        let root = format!(
            "dag: {{tasks: {{{}, {}}}, outputs: {{parameters: {{out: {{valueFromOneof: {{parameterSelectors: [
            {{producerSubtask: heads, outputParameterKey: out}}, {{producerSubtask: tails, outputParameterKey: out}}]}}}}}}}}}}",
            branch("heads", 1),
            branch("tails", 2)
        );
        let story = play(
            start(&v2(&root, &group("body", &format!("last: {{{PASS}}}")))),
            echo,
        );
        assert_eq!(
            (story.ran(), story.ending),
            (format!("{side}/last"), gives(json!(expected)))
        );
    }
}

#[test]
fn limits_bound_what_runs_at_once() {
    let body = group("body", &format!("last: {{{PASS}}}"));
    let limited = format!(
        "loop: {{{}, iteratorPolicy: {{parallelismLimit: 2}}}}",
        over("[1, 2, 3, 4, 5]", "body")
    );
    let main = "{name: main, parallelism: 2, dag: {tasks: [{name: a, template: echo}, {name: b, template: echo, when: 'false'},
        {name: c, template: echo, withSequence: {count: 3}}, {name: d, template: echo}]}}";
    for text in [v2_tasks(&limited, &body), v1("", main)] {
        let story = play(start(&text), echo);
        assert_eq!((story.tasks.len(), story.width), (5, 2));
    }
}

#[test]
fn a_failed_item_stops_no_other_but_a_cancelled_one_does() {
    let tasks = format!(
        "loop: {{{}, iteratorPolicy: {{parallelismLimit: 1}}}}",
        over("[1, 2, 3]", "body")
    );
    let text = v2_tasks(&tasks, &group("body", &format!("last: {{{PASS}}}")));
    let story = play(start(&text), |_| Outcome::Failed("no".into()));
    assert_eq!(
        (story.tasks.len(), story.ending),
        (3, Outcome::Failed("`loop[0]/last` failed: no".into()))
    );
    let story = play(start(&text), |_| Outcome::Cancelled);
    assert_eq!((story.tasks.len(), story.ending), (1, Outcome::Cancelled));
}

#[test]
fn retries_pass_down_to_each_item() {
    let policy = "retryPolicy: {maxRetryCount: 3, backoffDuration: 10s, backoffMaxDuration: 30s}";
    let tasks = format!("loop: {{{}, {policy}}}", over("[1, 2, 3]", "body"));
    let story = play(
        start(&v2_tasks(
            &tasks,
            &group("body", &format!("last: {{{PASS}}}")),
        )),
        echo,
    );
    assert_eq!(story.tasks.len(), 3);
    for task in story.tasks.values() {
        let pauses =
            [1, 2, 3, 4].map(|failed| task.retry.pause(failed, Duration::MAX, Fault::Failure));
        assert_eq!(
            pauses.map(|it| it.map(|it| it.as_secs())),
            [Some(10), Some(20), Some(30), None]
        );
    }
    assert_eq!(
        Retry::default().pause(1, Duration::ZERO, Fault::Error),
        None
    );
}

#[test]
fn epochs_reach_only_what_is_downstream() {
    let tasks = format!(
        "loop: {{{}, iteratorPolicy: {{parallelismLimit: 1}}}}, after: {{componentRef: {{name: body}}, dependentTasks: [loop]}}",
        over("[1, 2]", "body")
    );
    let execution = start(&v2_tasks(
        &tasks,
        &group("body", &format!("last: {{{PASS}}}")),
    ));
    let work = |task: &Task| (echo(task), u32::from(task.path == "loop[0]/last"));
    let story = play_in_order(execution, work, |_| 0);
    assert_eq!(
        ["loop[1]/last", "after/last"].map(|it| story.tasks[it].epoch),
        [0, 1]
    );
}

#[test]
fn depends_and_continue_on_allow_for_failure() {
    for (tasks, ran, succeeds) in [
        (
            "{name: bad, template: echo}, {name: a, template: echo, depends: bad.Failed}",
            "a bad",
            true,
        ),
        (
            "{name: bad, template: echo}, {name: a, template: echo, depends: bad}",
            "bad",
            false,
        ),
        (
            "{name: b, template: echo}, {name: a, template: echo, depends: '!b.Succeeded'}",
            "b",
            true,
        ),
        (
            "{name: bad, template: echo, continueOn: {failed: true}}, {name: a, template: echo, dependencies: [bad]}",
            "a bad",
            true,
        ),
        (
            "{name: b, template: echo, when: a == b}, {name: a, template: echo, dependencies: [b]}",
            "a",
            true,
        ),
    ] {
        let story = play(start(&v1_tasks(tasks)), echo);
        assert_eq!(
            (
                story.ran().as_str(),
                matches!(story.ending, Outcome::Succeeded(_))
            ),
            (ran, succeeds),
            "{tasks}"
        );
    }
}

#[test]
fn steps_run_by_stage_and_fan_in() {
    let main = "{name: main, steps: [
        [{name: a, template: echo, withSequence: {start: 2, end: 1}, arguments: {parameters: [{name: x, value: '{{item}}'}]}}],
        [{name: b, template: echo}],
        [{name: c, template: echo, arguments: {parameters: [{name: x, value: '{{steps.a.outputs.parameters.out}}'}]}}]]}";
    let story = play(start(&v1("", main)), echo);
    assert_eq!((story.width, story.x("c")), (2, &json!(r#"["2","1"]"#)));
}

#[test]
fn unusable_values_fail_the_task_by_name() {
    let source = "{name: a, template: echo}";
    let out = "{{tasks.a.outputs.parameters.out}}";
    for (task, value, expected) in [
        (format!("withParam: '{out}'"), "a,b", "items cannot be read"),
        (
            format!("withSequence: {{count: '{out}'}}"),
            "1000001",
            "the limit is 1000000",
        ),
        (
            format!("when: '{out} > 1'"),
            "many",
            "condition has no answer",
        ),
        (
            format!(
                "withParam: '{out}', arguments: {{parameters: [{{name: x, value: '{{{{item.b}}}}'}}]}}"
            ),
            r#"[{"a": 1}]"#,
            "no field `b`",
        ),
    ] {
        let text = v1_tasks(&format!("{source}, {{name: b, template: echo, {task}}}"));
        let story = play(start(&text), |_| gives(json!(value)));
        assert_has(story.settled.values().next().unwrap(), "Failed: ");
        assert_has(format!("{:?}", story.ending), expected);
    }
}

#[test]
fn recursion_ends_by_its_condition_or_at_the_limit() {
    let again = |name: &str| {
        format!(
            "{{name: {name}, template: main, when: '{{{{tasks.flip.outputs.parameters.out}}}} == tails'}}"
        )
    };
    let once = v1_tasks(&format!("{{name: flip, template: echo}}, {}", again("a")));
    let flip = |task: &Task| {
        gives(json!(if task.path == "a/a/flip" {
            "heads"
        } else {
            "tails"
        }))
    };
    assert_eq!(play(start(&once), flip).ran(), "a/a/flip a/flip flip");
    let branching = v1_tasks(
        "{name: a, template: main, when: 'true'}, {name: b, template: main, when: 'true'}",
    );
    for text in [once, branching] {
        let ending = play(start(&text), |_| gives(json!("tails"))).ending;
        assert_has(format!("{ending:?}"), "nested more than 1000 deep");
    }
}

#[test]
fn a_long_loop_keeps_few_scopes_open() {
    const ITEMS: usize = 100_000;
    let root = format!(
        "{{inputDefinitions: {{parameters: {{all: {{parameterType: LIST}}}}}}, dag: {{tasks: {{
        loop: {{componentRef: {{name: body}}, inputs: {{parameters: {{all: {{componentInputParameter: all}}}}}},
          parameterIterator: {{itemInput: x, items: {{inputParameter: all}}}}}},
        sum: {{componentRef: {{name: list}}, {}}}}}}}}}",
        from("loop")
    );
    let all = Value::from_iter(0..ITEMS);
    let text = v2(&root, &group("body", &format!("last: {{{PASS}}}")));
    let mut execution = start_as("run", &text, json!({"all": all}));
    let (mut running, mut last) = (VecDeque::new(), None);
    while execution.ending().is_none() {
        while running.len() < 8
            && let Some(Event::Ready(task)) = execution.next_event()
        {
            running.push_back(task);
        }
        assert!(execution.open_scopes() <= 9);
        let task = running.pop_front().unwrap();
        execution.finish(task.id, echo(&task), 0);
        last = Some(task);
    }
    assert!(last.unwrap().inputs.parameters["x"] == all);
}
