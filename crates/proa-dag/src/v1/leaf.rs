//! Tells the kinds of template apart, and reads what all steps have.

use std::time::Duration;

use super::variables::Variables;
use super::{Workflow, container, group, interface, resource};
use crate::model::{Body, Component, Group};
use crate::read::Node;
use crate::{Fault, Retry};

const KINDS: [&str; 5] = ["container", "script", "resource", "dag", "steps"];
const REFUSED_KINDS: [&str; 5] = ["suspend", "http", "data", "containerSet", "plugin"];
const OF_STEPS: [&str; 3] = ["retryStrategy", "activeDeadlineSeconds", "timeout"];
const OF_PODS: [&str; 4] = ["volumes", "sidecars", "initContainers", "podSpecPatch"];
const IDLE: [&str; 5] = [
    "metrics",
    "executor",
    "progress",
    "memoize",
    "archiveLocation",
];

/// A template as a component. A group's tasks are read later, when every component is known.
pub(super) fn component(name: String, template: &Node<'_>, workflow: &Workflow<'_>) -> Component {
    let mut component = Component {
        name,
        inputs: interface::inputs(template, workflow),
        outputs: interface::outputs(template),
        body: Body::Group(Group::default()),
    };
    let Some(kind @ ("container" | "script" | "resource")) = kind(template) else {
        return component;
    };
    let shared = ["volumes", "podMetadata", "podSpecPatch", "retryStrategy"];
    let mut shared = shared.into_iter().chain(container::workflow_pod_fields());
    if shared.any(|key| workflow.spec.get(key).copy().is_none()) {
        return component;
    }
    let mut variables = Variables::new(workflow);
    variables.own = Some(&component);
    let mut leaf = match kind {
        "resource" => resource::read(template, &variables),
        _ => resource::deletion(template, &variables)
            .unwrap_or_else(|| container::read(template, kind, variables, workflow)),
    };
    let strategy = template.get("retryStrategy").given();
    leaf.retry = (strategy.or(workflow.spec.get("retryStrategy").given())).map(|it| retry(&it));
    component.body = Body::Leaf(leaf.into());
    component
}

/// Which of `KINDS` the template is. Refuses the fields that such a template cannot have.
fn kind(template: &Node<'_>) -> Option<&'static str> {
    let common = [
        "name",
        "inputs",
        "outputs",
        "metadata",
        "parallelism",
        "failFast",
    ];
    let of_pods = [&OF_PODS[..], &container::template_pod_fields()[..]].concat();
    let refused = ["daemon", "synchronization"];
    template.only(
        &[
            &common[..],
            &KINDS,
            &REFUSED_KINDS,
            &OF_STEPS,
            &of_pods,
            &IDLE,
            &refused,
        ]
        .concat(),
    );
    let given = |keys: &[&'static str]| {
        Vec::from_iter(
            keys.iter()
                .filter_map(|key| Some((*key, template.get(key).given()?))),
        )
    };
    for (_, field) in given(&IDLE) {
        field.warn("this has no effect", "remove it");
    }
    group::check_fail_fast(template);
    if template.get("daemon").flag() {
        (template.get("daemon")).unsupported("a `daemon`", "run it as a sidecar of its client");
    }
    (template.get("synchronization")).unsupported("`synchronization`", "use `parallelism`");
    let help = "use a `container`, `script`, `resource`, `dag` or `steps` template";
    if let Some((key, field)) = given(&REFUSED_KINDS).first() {
        field.unsupported(&format!("a template of the kind `{key}`"), help);
        return None;
    }
    let [(kind, _)] = given(&KINDS)[..] else {
        template.error("a template is of exactly one kind", help);
        return None;
    };
    if ["dag", "steps"].contains(&kind) {
        for (key, field) in given(&[&OF_STEPS[..], &of_pods].concat()) {
            field.unsupported(
                &format!("`{key}` on a group"),
                "set it on each of its steps",
            );
        }
    } else if kind == "resource" {
        for (_, field) in given(&of_pods) {
            field.warn("the step has no Pod, so this has no effect", "remove it");
        }
    }
    Some(kind)
}

/// The sooner of a template's `timeout` and its deadline.
pub(super) fn deadline(template: &Node<'_>) -> Option<Duration> {
    let limits = ["timeout", "activeDeadlineSeconds"].map(|key| template.get(key).duration());
    limits
        .into_iter()
        .flatten()
        .filter(|it| !it.is_zero())
        .min()
}

fn retry(strategy: &Node<'_>) -> Retry {
    strategy.only(&["limit", "retryPolicy", "backoff", "expression", "affinity"]);
    (strategy.get("expression")).unsupported("`expression`", "use `retryPolicy` and `limit`");
    if let Some(affinity) = strategy.get("affinity").given() {
        affinity.warn("a retry may run on the same node", "remove it");
    }
    let backoff = strategy.get("backoff");
    backoff.only(&["duration", "factor", "maxDuration", "cap"]);
    let only = strategy.get("retryPolicy").choice(&[
        ("Always", None),
        ("OnFailure", Some(Fault::Failure)),
        ("OnError", Some(Fault::Error)),
        ("OnTransientError", Some(Fault::Error)),
    ]);
    Retry {
        limit: strategy.get("limit").count().unwrap_or(u32::MAX),
        only: only.unwrap_or(Some(Fault::Failure)),
        first_pause: backoff.get("duration").duration().unwrap_or_default(),
        factor: (backoff.get("factor").factor().filter(|it| *it > 0.0)).unwrap_or(1.0),
        longest_pause: backoff.get("cap").duration(),
        longest_total: backoff.get("maxDuration").duration(),
    }
}
