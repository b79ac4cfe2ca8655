//! A run's graph as data for `graph.js`. A loop's iterations are folded into one node for each task.

use std::collections::HashMap;

use maud::{Markup, html};
use proa_api::pipelines::StepCounts;
use proa_dag::{Graph, NodeKind};
use proa_records::history::Summary;
use serde_json::json;

use super::parts::{cut, tone, took};
use super::run::{state, times};
use crate::pipelines::overall;

/// `loop[3]/train` is `loop/train`.
fn folded(path: &str) -> String {
    let task = |part| {
        str::strip_suffix(part, ']')
            .and_then(|rest| rest.rsplit_once('['))
            .map_or(part, |(task, _)| task)
    };
    path.split('/').map(task).collect::<Vec<_>>().join("/")
}

/// Whether a step belongs to a node, or to one inside it.
pub fn is_within(path: &str, node: &str) -> bool {
    folded(path)
        .strip_prefix(node)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// `chosen` is the path of the step that the page shows.
pub fn show(graph: &Graph, steps: &[Summary], chosen: &str) -> Markup {
    let places: HashMap<&str, usize> = graph
        .nodes
        .iter()
        .enumerate()
        .map(|(at, node)| (&*node.id, at))
        .collect();
    // The deepest node that is drawn stands for what lies inside it.
    let node_of = |path: &str| {
        let id = folded(path);
        let ends = id.match_indices('/').map(|(at, _)| at).chain([id.len()]);
        ends.rev().find_map(|end| places.get(&id[..end]).copied())
    };
    let mut members = vec![Vec::new(); graph.nodes.len()];
    for step in steps {
        node_of(&step.path)
            .into_iter()
            .for_each(|at| members[at].push(step));
    }
    let describe = |steps: &Vec<&Summary>| match steps[..] {
        [] => json!(null),
        [only] => {
            let (state, [start, end]) = (state(only), times(only));
            let has_time = start.is_some() && !only.status.cached;
            let time = if has_time {
                format!(" · {}", took(start, end))
            } else {
                String::new()
            };
            json!([tone(&state), format!("{state}{time}")])
        }
        _ => {
            let mut counts = StepCounts::default();
            steps.iter().for_each(|step| counts.add(&step.status));
            let words = match counts.failed {
                0 => format!("{} of {} done", counts.succeeded, steps.len()),
                failed => format!("{failed} of {} failed", steps.len()),
            };
            json!([tone(&format!("{:?}", overall(&counts))), words])
        }
    };
    let nodes = graph.nodes.iter().map(|node| {
        let detail = Some(&node.detail).filter(|_| matches!(node.kind, NodeKind::Loop | NodeKind::Branch));
        json!({"id": node.id, "label": cut(&node.label, 60), "kind": format!("{:?}", node.kind).to_lowercase(), "parent": node.parent.as_deref().and_then(|id| places.get(id)), "detail": detail.map(|text| cut(text, 120))})
    });
    let edges = graph.edges.iter().filter_map(|edge| {
        Some(json!([
            places.get(&*edge.from)?,
            places.get(&*edge.to)?,
            format!("{:?}", edge.kind).to_lowercase()
        ]))
    });
    let data = json!({
        "nodes": nodes.collect::<Vec<_>>(),
        "edges": edges.collect::<Vec<_>>(),
        "states": members.iter().map(describe).collect::<Vec<_>>(),
        "chosen": node_of(chosen),
    });
    html! {
        #drawing.graph data-widget="graph" data-json=(data) {}
        .key { span.data { "data" } span.volume { "volume" } span.order { "order only" } }
    }
}
