//! Where a model's version came from.

use std::collections::BTreeMap;

use maud::{Markup, html};
use serde_json::Value;

use super::Visit;
use super::parts::{cut, facts, value};
use crate::commands::model::lineage::lineage_of;

fn chips(values: &BTreeMap<String, String>) -> Markup {
    html! { @for (name, text) in values { " " span.chip { (cut(name, 60)) " " b { (value(text)) } } } }
}

/// A name comes from a manifest, so it goes into a link only if it can be an object's.
fn link(
    visit: &Visit,
    (kind, namespace, name): (&str, &str, &str),
    step: &str,
    text: &str,
) -> Markup {
    html! {
        @if proa_api::metadata::is_dns_name(name) { a href=(visit.link(&format!("/{kind}/{namespace}/{name}"), [("step", step)])) { (cut(text, 80)) } }
        @else { (cut(text, 80)) }
    }
}

/// In a word or two.
pub fn brief(visit: &Visit, namespace: &str, version: &Value) -> Markup {
    let source = version["properties"]["source"].as_str();
    let image = version["custom_predictor"]["image"].as_str();
    let code =
        |text: Option<&str>| html! { @if let Some(text) = text { code { (cut(text, 200)) } } };
    match lineage_of(version).runs.first() {
        Some(run) => {
            html! { "Run " (link(visit, ("runs", namespace, &run.name), &run.step, &run.name)) }
        }
        None if source.or(image).is_some() => {
            facts([("File", code(source)), ("Image", code(image))])
        }
        None => html! { span.muted { "Merlin's API" } },
    }
}

/// Nothing for a version that no pipeline registered.
pub fn whole(visit: &Visit, namespace: &str, version: &Value) -> Markup {
    let lineage = lineage_of(version);
    let to =
        |kind, name: &str, step: &str, text: &str| link(visit, (kind, namespace, name), step, text);
    let runs = lineage.runs.iter().map(|run| ("Run", html! {
        (to("runs", &run.name, "", &run.name)) (chips(&run.parameters))
        @if !run.step.is_empty() { div { (if run.is_chosen { "Chosen by " } else { "Made by " }) (to("runs", &run.name, &run.step, &run.step)) (chips(&run.step_parameters)) } }
    }));
    let trials = lineage.trials.iter().map(|trial| ("Trial", html! {
        (to("trials", &trial.name, "", &trial.name))
        @if !trial.experiment.is_empty() { " of " (to("experiments", &trial.experiment, "", &trial.experiment)) }
        div { (chips(&trial.parameters)) " reached" (chips(&trial.metrics)) }
    }));
    let data = lineage.data.iter().map(|one| ("Data", html! {
        code title=(one.version) { (cut(&one.uri, 200)) } " in " (to("runs", &one.run, &one.step, &one.step))
    }));
    html! { @if !lineage.runs.is_empty() { h3 { "Version " (version["id"]) } (facts(runs.chain(trials).chain(data))) } }
}
