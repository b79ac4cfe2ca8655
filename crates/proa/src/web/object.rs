//! A Trial, and any other object that has no page of its own.

use kube::ResourceExt;
use maud::{Markup, html};
use proa_api::json::items;
use proa_api::katib::Trial;
use proa_api::keys;
use proa_tuning::export::Row;

use super::forms::{button, delete_button};
use super::layout::{Page, missing};
use super::parts::{self, alert, badge, card, cut, facts, or_why, table, tone, took, value, when};
use super::work::Work;
use super::{Visit, curves};
use crate::cli::Format;
use crate::follow::logs::{self, End, Reading};
use crate::objects::{Object, SERVICES};
use crate::{follow, output};

const KINDS: [&str; 8] = [
    "trials",
    "jobs",
    "pods",
    "predictionjobs",
    "modeltasks",
    "inferenceservices",
    "modelendpoints",
    "schedules",
];
const MOST_YAML: usize = 100_000;

pub async fn page(visit: &Visit, kind: &str, namespace: &str, name: &str) -> anyhow::Result<Page> {
    if !KINDS.contains(&kind) {
        return Err(missing());
    }
    let object = visit.find(kind, namespace, name).await?;
    let (work, kind) = (Work::of(&object), &object.kind.kind.to_lowercase());
    let can_end = !SERVICES.contains(&object.kind.kind) && kind != "schedule";
    let waiting = match can_end && !work.is_over() {
        true => follow::waiting_reason(visit.engine(), &object)
            .await?
            .unwrap_or_default(),
        false => String::new(),
    };
    let mut page = match object.kind.kind {
        "Trial" => trial(visit, &object).await?,
        _ => other(visit, &object, &work, can_end).await?,
    };
    page.body = html! { (alert("wait", &waiting)) (page.body) };
    let above = page.trail.last().map_or("/", |(_, path)| path);
    page.actions = html! {
        @if can_end && !work.is_over() { (button(visit, "cancel", &[("kind", kind), ("namespace", namespace), ("name", name)], "Cancel")) }
        (delete_button(visit, kind, namespace, name, above))
    };
    Ok(page)
}

async fn trial(visit: &Visit, object: &Object) -> anyhow::Result<Page> {
    let trial: Trial = object.typed()?;
    let (row, namespace) = (Row::of(&trial), trial.namespace().unwrap_or_default());
    let names: Vec<&str> = trial
        .spec
        .objective
        .metric_names()
        .take(12)
        .map(String::as_str)
        .collect();
    let metrics = html! {
        @match trial.observation() {
            Some(observation) => (table(&["Metric", "Lowest", "Highest", "Latest"], html! {
                @for metric in &observation.metrics { tr { td { (metric.name) } @for text in [&metric.min, &metric.max, &metric.latest] { td { (value(text)) } } } }
            })),
            None => p.muted { "It has no result." },
        }
        (facts([("Started", when(row.started)), ("Time", html! { (took(row.started, row.ended)) })]))
    };
    let parameters = trial
        .spec
        .parameter_assignments
        .iter()
        .map(|one| (&one.name, cut(&one.value, 2000)));
    let is_telling = !matches!(row.state, "Succeeded" | "Running" | "Created")
        || row.message.contains(proa_tuning::WARNING);
    let body = html! {
        @if is_telling { (alert(tone(row.state), &row.message)) }
        .columns { (card("Parameters", facts(parameters))) (card("Metrics", metrics)) }
        (card("Curves", or_why(curves::charts(visit, &namespace, &[&row], &names).await)))
        (card("Log", or_why(log(visit, object).await)))
        @if trial.runs_pipeline() { (card("Pipeline", html! { a href=(visit.url(&format!("/runs/{namespace}/{}", row.trial))) { "The steps of its run" } })) }
        @else { (card("Job", yaml(&trial.spec.run_spec)?)) }
    };
    let experiment = trial.labels().get(keys::EXPERIMENT_LABEL);
    let trail = experiment
        .map(|name| (name.clone(), format!("/experiments/{namespace}/{name}")))
        .into_iter()
        .collect();
    Ok(Page {
        trail,
        badge: badge(row.state),
        ..Page::new("/experiments", &row.trial, body)
    })
}

async fn other(visit: &Visit, object: &Object, work: &Work, can_end: bool) -> anyhow::Result<Page> {
    let status = &object.stored.data["status"];
    let ready = items(&status["conditions"])
        .find(|one| one["type"] == "Ready")
        .filter(|_| !can_end);
    let state = ready.map_or(if can_end { work.state } else { "" }, |ready| {
        if ready["status"] == "True" {
            "Ready"
        } else {
            "Not ready"
        }
    });
    let message = ready.map_or(&*work.message, |ready| {
        ready["message"].as_str().unwrap_or_default()
    });
    let about = [
        ("Kind", html! { (work.kind) }),
        ("Namespace", html! { (work.namespace) }),
        ("Created", when(work.started)),
        (
            "URL",
            html! { @if let Some(url) = status["url"].as_str() { code { (url) } } },
        ),
    ];
    let body = html! {
        @if tone(state) == "bad" { (alert("bad", message)) }
        (card("About", facts(about)))
        @if matches!(work.kind, "Job" | "Pod") { (card("Log", or_why(log(visit, object).await))) }
        (card("Manifest", yaml(&object.stored.data)?))
    };
    let section = if work.kind == "Schedule" {
        "/schedules"
    } else {
        "/"
    };
    Ok(Page {
        badge: html! { @if !state.is_empty() { (badge(state)) } },
        ..Page::new(section, &work.name, body)
    })
}

async fn log(visit: &Visit, object: &Object) -> anyhow::Result<Markup> {
    let mut end = End::default();
    logs::copy(
        visit.engine(),
        object,
        &Reading::last(parts::LOG_LINES),
        &mut end,
    )
    .await?;
    Ok(parts::log(end.bytes()))
}

fn yaml(value: &impl serde::Serialize) -> anyhow::Result<Markup> {
    Ok(
        html! { pre.source tabindex="0" { (cut(&output::render(value, Format::Yaml)?, MOST_YAML)) } },
    )
}
