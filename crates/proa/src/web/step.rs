//! One step of a run: what went in, what came out, and what it printed.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use maud::{Markup, html};
use proa_api::json::text_of;
use proa_api::pipelines::{TaskPhase, Values};
use proa_pipelines::routes::Traced;
use proa_records::history::{Mention, Started, Step};

use super::parts::{self, alert, badge, cut, facts, or_why, tone, took};
use super::run::{state, times};
use super::{Visit, artifacts};
use crate::follow::logs::{End, Reading, copy_pod};
use crate::pipelines::{MAIN, Reader};

const MOST_VALUES: usize = 30;
const MOST_PREVIEWS: usize = 8;

pub async fn panel(
    visit: &Visit,
    reader: &Reader<'_>,
    namespace: &str,
    path: &str,
) -> anyhow::Result<Markup> {
    let Traced { step, lineage } = reader.step(path).await?;
    let Step { summary, detail } = &step;
    let (status, state, [start, end]) = (&summary.status, state(summary), times(summary));
    let cache = match (status.cached, &*status.cache) {
        (_, "") => String::new(),
        (true, source) => format!("Hit, {source}"),
        (false, reason) => format!("Missed: {reason}"),
    };
    let about = [
        (
            "Path",
            if summary.name == path {
                String::new()
            } else {
                path.into()
            },
        ),
        ("Time", took(start, end)),
        (
            "Attempts",
            if status.attempts > 1 {
                status.attempts.to_string()
            } else {
                String::new()
            },
        ),
        ("Cache", cache),
        (
            "Volumes",
            detail.claims.keys().cloned().collect::<Vec<_>>().join(", "),
        ),
    ];
    let mut previews = Vec::new();
    let outputs: Vec<_> = flat(&detail.outputs).take(MOST_PREVIEWS).collect();
    for (name, artifact) in outputs {
        previews.push((
            name,
            or_why(artifacts::preview(visit, reader, name, artifact).await),
        ));
    }
    let log = html! { @if status.pod.is_some() || !detail.logs.is_empty() { h3 { "Log" } (or_why(log(visit, reader, namespace, &step).await)) } };
    let has_failed = status.phase == TaskPhase::Failed;
    Ok(html! {
        header { h2 { (cut(if summary.name.is_empty() { path } else { &summary.name }, 100)) } (badge(&state)) }
        (alert(tone(&state), &status.message))
        (facts(about))
        @if let Some(started) = &summary.started { (facts(links(visit, started))) }
        @if has_failed { (log) }
        (values(visit, namespace, "Inputs", &detail.inputs, &lineage))
        (values(visit, namespace, "Outputs", &detail.outputs, &lineage))
        @for (name, preview) in previews.iter().filter(|(_, preview)| !preview.0.is_empty()) { h3 { (cut(name, 100)) } (preview) }
        @if !has_failed { (log) }
    })
}

fn links(visit: &Visit, started: &Started) -> [(&'static str, Markup); 3] {
    let link = |plural: &str, name: Option<&String>| {
        html! { @if let Some(name) = name {
            a href=(visit.url(&format!("/{plural}/{}/{name}", started.namespace))) { (name) }
        } }
    };
    let kind = crate::objects::kind(&started.kind).ok();
    [
        (
            "Started",
            kind.map_or_else(
                || html! { (started.name) },
                |kind| link(kind.plural, Some(&started.name)),
            ),
        ),
        ("Best trial", link("trials", started.best_trial.as_ref())),
        ("Model", link("models", started.model.as_ref())),
    ]
}

fn flat(values: &Values) -> impl Iterator<Item = (&String, &proa_api::pipelines::Artifact)> {
    values
        .artifacts
        .iter()
        .flat_map(|(name, list)| list.iter().map(move |artifact| (name, artifact)))
}

/// An input is shown with the step that made it, and an output with those that read it.
fn values(
    visit: &Visit,
    namespace: &str,
    title: &str,
    values: &Values,
    lineage: &BTreeMap<String, Vec<Mention>>,
) -> Markup {
    let are_inputs = title == "Inputs";
    let parameters = values
        .parameters
        .iter()
        .map(|(name, value)| (name, html! { code { (cut(&text_of(value), 500)) } }));
    let artifacts = flat(values).map(|(name, artifact)| {
        let others = lineage.get(&artifact.uri).into_iter().flatten().filter(|other| other.is_output == are_inputs);
        (name, html! {
            span.chip title=(artifact.uri) { (artifact.schema_title.rsplit('.').next().filter(|kind| !kind.is_empty()).unwrap_or("File")) }
            @for other in others.take(if are_inputs { 1 } else { 3 }) {
                " " span.muted { @if are_inputs { "from " } @else { "to " } }
                a href=(visit.link(&format!("/runs/{namespace}/{}", other.run), [("step", &*other.path)])) title={ "In run " (other.run) } { (cut(&other.path, 60)) }
            }
        })
    });
    let all: Vec<_> = parameters.chain(artifacts).take(MOST_VALUES).collect();
    html! { @if !all.is_empty() { h3 { (title) } (facts(all)) } }
}

async fn log(
    visit: &Visit,
    reader: &Reader<'_>,
    namespace: &str,
    step: &Step,
) -> anyhow::Result<Markup> {
    let (mut end, status) = (End::default(), &step.summary.status);
    if let Some(pod) = status
        .pod
        .as_ref()
        .filter(|_| status.phase == TaskPhase::Running)
    {
        let pods = Api::<Pod>::namespaced(visit.engine().kube.clone(), namespace);
        let params = Reading::last(parts::LOG_LINES).params(MAIN);
        // It may not have started, or just have gone.
        let _ = copy_pod(&pods, pod, params, &mut end).await?;
    } else if let Some(last) = step.detail.logs.len().checked_sub(1) {
        // A kept log does not change, and can only be read from its start.
        let read = async {
            reader.copy_log(&step.summary.path, last, &mut end).await?;
            Ok(parts::log(end.bytes()))
        };
        let key = format!("{} {:?}", step.detail.logs[last], status.completion_time);
        return Ok(Markup::clone(&*visit.site.logs.get(key, read).await?));
    }
    Ok(parts::log(end.bytes()))
}
