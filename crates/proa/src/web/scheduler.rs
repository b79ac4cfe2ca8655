//! The queue, the nodes and the plugins.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::DynamicObject;
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use maud::{Markup, html};
use proa_api::keys;
use proa_api::resources::{self, Amounts};

use super::Visit;
use super::layout::Page;
use super::mirror::Mirror;
use super::parts::{PAGE, badge, bar, card, cut, empty, number, or_why, paged, stat, table, took};
use super::work::elsewhere;
use crate::commands::plugins;
use crate::objects::machine::Machine;
use crate::{follow, objects};

const RESOURCES: [(&str, &str); 3] = [("cpu", "CPUs"), ("memory", "Memory"), (keys::GPU, "GPUs")];
/// Each takes a question to the scheduler.
const MOST_EXPLAINED: usize = 5;

/// A Pod that has not ended.
pub struct Tenant {
    namespace: String,
    name: String,
    /// The page of what it works for.
    path: String,
    node: Option<String>,
    requests: Amounts,
    priority: i32,
    created: Option<Timestamp>,
    /// Only of one that has not started.
    waiting: Option<Box<Pod>>,
}

fn tenant(pod: &Pod) -> Option<Tenant> {
    let (spec, namespace) = (pod.spec.as_ref()?, pod.namespace()?);
    let owners = [
        (keys::TRIAL_LABEL, "trials"),
        (keys::RUN_LABEL, "runs"),
        (keys::MODEL_LABEL, "models"),
    ];
    let owner = owners.iter().find_map(|(label, kind)| {
        Some(format!("/{kind}/{namespace}/{}", pod.labels().get(*label)?))
    });
    let waits = spec.node_name.is_none() || follow::why_pending(pod).is_some();
    Some(Tenant {
        path: owner.unwrap_or_else(|| format!("/pods/{namespace}/{}", pod.name_any())),
        name: pod.name_any(),
        node: spec.node_name.clone(),
        requests: resources::pod_requests(spec),
        priority: spec.priority.unwrap_or(0),
        created: pod.creation_timestamp().map(|time| time.0),
        waiting: waits.then(|| {
            Box::new(Pod {
                spec: None,
                ..pod.clone()
            })
        }),
        namespace,
    })
}

fn state(machine: &Machine) -> &'static str {
    match machine.is_ready {
        true if machine.is_cordoned => "Cordoned",
        true => "Ready",
        false => "Not ready",
    }
}

async fn tenants(visit: &Visit) -> anyhow::Result<Vec<Arc<Tenant>>> {
    let start = async {
        let client = visit.engine().kube.clone();
        let pods = match visit.widest("pod").await?.namespace() {
            Some(namespace) => Api::namespaced(client, namespace),
            None => Api::all(client),
        };
        Mirror::start(
            pods,
            watcher::Config::default().fields("status.phase!=Succeeded,status.phase!=Failed"),
            tenant,
        )
        .await
    };
    Ok(visit.site.pods.get(String::new(), start).await?.all())
}

/// Each node, with what its Pods have requested.
async fn machines(visit: &Visit) -> anyhow::Result<Vec<(Arc<Machine>, Amounts)>> {
    let nodes = objects::api(visit.engine(), objects::kind("node")?, None);
    let summarise = |node: &DynamicObject| Some(Machine::of(node));
    let start = Mirror::start(nodes, watcher::Config::default(), summarise);
    let mirror = visit.site.nodes.get(String::new(), start).await?;
    let mut used = HashMap::<String, Amounts>::new();
    for tenant in tenants(visit).await? {
        if let Some(node) = &tenant.node {
            add(used.entry(node.clone()).or_default(), &tenant.requests);
        }
    }
    let mut all: Vec<_> = mirror
        .all()
        .into_iter()
        .map(|node| (node.clone(), used.remove(&node.name).unwrap_or_default()))
        .collect();
    all.sort_by(|(a, _), (b, _)| a.name.cmp(&b.name));
    Ok(all)
}

fn add(sum: &mut Amounts, more: &Amounts) {
    for (name, amount) in more {
        let total = sum.entry(name.clone()).or_default();
        *total = total.saturating_add(*amount);
    }
}

fn spell(resource: &str, amount: f64) -> String {
    match resource {
        "cpu" => number(amount / 1000.0),
        "memory" => format!("{} GiB", number(amount / f64::from(1 << 30))),
        _ => amount.to_string(),
    }
}

/// In words, and as a bar.
fn usage(resource: &str, used: &Amounts, whole: &Amounts) -> (String, Markup) {
    let [used, whole] =
        [used, whole].map(|amounts| amounts.get(resource).copied().unwrap_or(0) as f64);
    let words = if whole > 0.0 {
        format!("{} of {}", spell(resource, used), spell(resource, whole))
    } else {
        "None".into()
    };
    let bar = bar(&[("first", used)], whole, &words);
    (words, bar)
}

pub async fn totals(visit: &Visit) -> anyhow::Result<Markup> {
    let (mut used, mut whole) = (Amounts::new(), Amounts::new());
    for (node, requested) in machines(visit).await? {
        add(&mut used, &requested);
        add(&mut whole, &node.allocatable);
    }
    Ok(html! { .stats { @for (resource, name) in RESOURCES {
        @let (words, bar) = usage(resource, &used, &whole);
        (stat(&format!("{name} requested"), words, bar))
    } } })
}

/// The first `most` Pods that wait, each with its reason.
pub async fn queue(visit: &Visit, most: usize) -> anyhow::Result<Markup> {
    let mut all = tenants(visit).await?;
    all.retain(|tenant| tenant.waiting.is_some());
    all.sort_by_key(|tenant| {
        (
            -i64::from(tenant.priority),
            tenant.created,
            tenant.name.clone(),
        )
    });
    let mut rows = Vec::new();
    for (place, tenant) in all.iter().take(most).enumerate() {
        let pod = tenant.waiting.as_deref().expect("the others were left out");
        let remedy = if place < MOST_EXPLAINED {
            follow::remedy(visit.engine(), pod).await
        } else {
            None
        };
        let asked = RESOURCES.iter().filter_map(|(resource, name)| {
            Some(format!(
                "{name} {}",
                spell(resource, *tenant.requests.get(*resource)? as f64)
            ))
        });
        rows.push(html! { tr {
            td { a href=(visit.url(&tenant.path)) { (tenant.name) } (elsewhere(visit, &tenant.namespace)) }
            td.prose { (cut(follow::why_pending(pod).unwrap_or("It has only just come."), 400)) @if let Some(remedy) = remedy { div.muted { (remedy) } } }
            td { @for part in asked { div { (part) } } }
            td { (tenant.priority) }
            td { (took(tenant.created, None)) }
        } });
    }
    Ok(html! {
        @if rows.is_empty() { (empty("No Pod is waiting.", html! {})) }
        @else { (table(&["Pod", "Why", "Asks for", "Priority", "Waited"], html! { @for row in rows { (row) } })) }
        @if all.len() > most { p.muted { "and " (all.len() - most) " more" } }
    })
}

async fn nodes(visit: &Visit) -> anyhow::Result<Markup> {
    let all = machines(visit).await?;
    let (shown, pages) = paged(visit, &all);
    let rows = html! { @for (node, used) in shown { tr {
        td { (node.name) }
        td { (badge(state(node))) }
        @for (resource, _) in RESOURCES { @let (words, bar) = usage(resource, used, &node.allocatable); td.wide { (bar) small.muted { (words) } } }
    } } };
    Ok(html! { (table(&["Node", "State", "CPUs", "Memory", "GPUs"], rows)) (pages) })
}

async fn evaluations(visit: &Visit) -> anyhow::Result<Markup> {
    let rows = plugins::of_scheduler(visit.engine()).await?;
    let rows = html! { @for row in rows { tr.muted[row.last().is_some_and(|used| used == "never")] { @for cell in &row { td { (cell) } } } } };
    Ok(table(&plugins::HEADINGS, rows))
}

pub async fn page(visit: &Visit) -> anyhow::Result<Page> {
    let body = html! {
        (card("Queue", or_why(queue(visit, PAGE).await)))
        (card("Nodes", or_why(nodes(visit).await)))
        (card("Evaluations by plugin", or_why(evaluations(visit).await)))
    };
    Ok(Page::new("/scheduler", "Scheduler", body))
}
