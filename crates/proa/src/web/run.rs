//! A pipeline's run: its graph, its timeline, and one step in full.

use jiff::Timestamp;
use kube::ResourceExt;
use maud::{Markup, html};
use proa_api::json::text_of;
use proa_api::keys;
use proa_api::pipelines::{Run, TaskPhase};
use proa_dag::{Graph, Pipeline};
use proa_records::history::Summary;
use tokio::sync::Mutex;

use super::forms::{button, delete_button};
use super::layout::Page;
use super::parts::{
    alert, badge, card, card_with, cut, empty, facts, or_why, paged, stat, table, tone, took, when,
};
use super::work::Work;
use super::{Visit, graph, step};
use crate::objects::Object;
use crate::pipelines::Reader;

/// In percent. Objects keep whole seconds, so a short step seems to take none.
const LEAST_BAR: f64 = 2.0;

/// What is remembered of one epoch of a run.
pub struct Known {
    reader: Mutex<Reader<'static>>,
    /// Reduced, and with every edge.
    graphs: [Graph; 2],
}

async fn learn(visit: &Visit, object: &Object) -> anyhow::Result<Known> {
    let mut reader = Reader::new(visit.engine(), object);
    let text = reader.pipeline().await?;
    let draw = move || {
        Pipeline::parse(&text).map(|(pipeline, _)| [false, true].map(|all| pipeline.graph(all)))
    };
    let (graphs, _) = tokio::try_join!(
        async { anyhow::Ok(tokio::task::spawn_blocking(draw).await??) },
        reader.refresh()
    )?;
    Ok(Known {
        reader: reader.into(),
        graphs,
    })
}

pub fn state(step: &Summary) -> String {
    if step.status.cached {
        "Cached".into()
    } else {
        format!("{:?}", step.status.phase)
    }
}

pub fn times(step: &Summary) -> [Option<Timestamp>; 2] {
    [&step.status.start_time, &step.status.completion_time]
        .map(|time| time.as_ref().map(|time| time.0))
}

pub async fn page(visit: &Visit, namespace: &str, name: &str) -> anyhow::Result<Page> {
    let object = visit.find("run", namespace, name).await?;
    let (run, work): (Run, _) = (object.typed()?, Work::of(&object));
    let key = format!("{}/{}", run.uid().unwrap_or_default(), run.spec.retries);
    let known = visit.site.runs.get(key, learn(visit, &object)).await?;
    let mut reader = known.reader.lock().await;
    reader.refresh().await?;
    let (steps, status) = (&reader.steps, run.status.clone().unwrap_or_default());

    let node = visit.query.get("node");
    let listed: Vec<&Summary> = steps
        .iter()
        .filter(|step| node.is_empty() || graph::is_within(&step.path, node))
        .collect();
    // What needs attention is shown without being asked for.
    let with_phase = |phase| {
        listed
            .iter()
            .find(|step| step.status.phase == phase && step.task_run.is_some())
            .copied()
    };
    let telling = || {
        with_phase(TaskPhase::Failed)
            .or_else(|| with_phase(TaskPhase::Running))
            .or_else(|| {
                listed
                    .iter()
                    .rfind(|step| step.status.phase == TaskPhase::Succeeded)
                    .copied()
            })
    };
    let shown = steps
        .iter()
        .find(|step| step.path == visit.query.get("step"))
        .or_else(telling)
        .or(listed.first().copied());
    let detail = match shown {
        Some(shown) => or_why(step::panel(visit, &reader, namespace, &shown.path).await),
        None => empty(
            if node.is_empty() {
                "No step has begun."
            } else {
                "This step has not begun."
            },
            html! {},
        ),
    };
    let has_all_edges = visit.query.get("edges") == "all";
    let switch = html! { a.switch #edges role="switch" aria-checked=(has_all_edges) href=(visit.with(&[("edges", if has_all_edges { "" } else { "all" })])) data-stay { "All edges" } };
    let drawing = graph::show(
        &known.graphs[usize::from(has_all_edges)],
        steps,
        shown.map_or(node, |step| &step.path),
    );
    let narrowed = html! { @if !node.is_empty() {
        a.chip href=(visit.with(&[("node", "")])) data-stay title="Show every step" { (cut(node, 60)) " ×" }
    } };
    let values = |all: &std::collections::BTreeMap<String, _>| {
        facts(
            all.iter()
                .take(100)
                .map(|(name, value)| (cut(name, 80), cut(&text_of(value), 500))),
        )
    };

    let body = html! {
        @if work.state == "Failed" { (alert("bad", &work.message)) }
        @for notice in &status.notices { (alert("wait", notice)) }
        .stats {
            (stat("Pipeline", cut(&work.headline, 60), run.spec.display_name.clone().unwrap_or_default()))
            (stat("Steps", steps.len(), work.progress()))
            (stat("Time", took(status.start_time.as_ref().map(|time| time.0), work.ended), html! { "Started " (when(work.started)) @if run.spec.retries > 0 { ", retry " (run.spec.retries) } }))
        }
        .columns.beside {
            (card_with("Graph", switch, drawing))
            section.card #step { (detail) }
            (card_with("Timeline", narrowed, timeline(visit, steps, &listed)))
        }
        .columns {
            @if !run.spec.parameters.is_empty() { (card("Parameters", values(&run.spec.parameters))) }
            @if !status.outputs.is_empty() { (card("Outputs", values(&status.outputs))) }
        }
    };
    let target = [("kind", "run"), ("namespace", namespace), ("name", name)];
    let actions = html! {
        @if !work.is_over() { (button(visit, "cancel", &target, "Cancel")) }
        @else if work.state != "Succeeded" { (button(visit, "retry", &target, "Retry")) }
        (delete_button(visit, "run", namespace, name, "/runs"))
    };
    Ok(Page {
        badge: badge(work.state),
        trail: trail(&run, namespace),
        actions,
        ..Page::new("/runs", name, body)
    })
}

/// A run that is a trial stands below its Experiment and its Trial.
fn trail(run: &Run, namespace: &str) -> Vec<(String, String)> {
    let above = [
        (keys::EXPERIMENT_LABEL, "experiments"),
        (keys::TRIAL_LABEL, "trials"),
    ]
    .into_iter();
    let step = |(label, plural)| {
        run.labels()
            .get(label)
            .map(|name| (name.clone(), format!("/{plural}/{namespace}/{name}")))
    };
    above.filter_map(step).collect()
}

fn timeline(visit: &Visit, all: &[Summary], listed: &[&Summary]) -> Markup {
    let span = |step: &Summary| {
        let [start, end] = times(step);
        Some((
            start?.as_second(),
            end.unwrap_or_else(Timestamp::now).as_second(),
        ))
    };
    let (first, last) = all
        .iter()
        .filter_map(span)
        .fold((i64::MAX, i64::MIN), |(first, last), (start, end)| {
            (first.min(start), last.max(end))
        });
    let percent =
        |seconds: i64| (100.0 - LEAST_BAR) * seconds as f64 / (last - first).max(1) as f64;
    let mut listed = listed.to_vec();
    listed.sort_by_key(|step| span(step).map_or(i64::MAX, |(start, _)| start));
    let (shown, pages) = paged(visit, &listed);
    let page = visit.query.get("page");
    let rows = html! { @for step in shown { @let [start, end] = times(step); tr {
        td { a href=(visit.with(&[("step", &step.path), ("page", page)])) data-stay data-reveals="step" { (cut(&step.path, 70)) } }
        td { (badge(&state(step))) }
        td.full { @if let Some((start, end)) = span(step) {
            svg.bar.span aria-hidden="true" { rect.(tone(&state(step))) x=(format!("{:.2}%", percent(start - first))) width=(format!("{:.2}%", percent(end - start) + LEAST_BAR)) height="100%" rx="3" {} }
        } }
        td { (took(start, end)) }
    } } };
    html! { @if shown.is_empty() { (empty("No step has begun.", html! {})) } @else { (table(&["Step", "State", "When", "Time"], rows)) (pages) } }
}
