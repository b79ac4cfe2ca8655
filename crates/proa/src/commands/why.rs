//! `proa why`.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Pod;
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use proa_api::keys;
use proa_control::{error_text, is_status};
use proa_scheduler::Why;

use crate::cli::Target;
use crate::client::{Engine, again_if_cut};
use crate::follow::{ask_scheduler, has_phase, pod_selector, unplaced_reason, waiting_reason};
use crate::output::{self, plain};
use crate::place::{Host, Place};

/// On a cluster, each takes a listing of all Pods and Nodes.
const MOST_EXPLAINED: usize = 3;
const MOST_HOLDERS: usize = 10;

pub async fn run(place: &Place, target: &Target) -> anyhow::Result<()> {
    let engine = match &place.host {
        // A scheduler may be all that a cluster has of proa, or it may have nothing.
        Host::Cluster(cluster) => Engine {
            kube: cluster.client()?,
            host: place.host.clone(),
        },
        Host::Machine(_) => Engine::start(place).await?,
    };
    let object = target.find_work(&engine, place).await?;
    let of_run = || {
        ListParams::default().labels(&format!(
            "{}={}",
            keys::RUN_UID_LABEL,
            object.stored.uid().unwrap_or_default()
        ))
    };
    let selector = pod_selector(&object).unwrap_or_else(of_run);
    let api = Api::<Pod>::namespaced(engine.kube.clone(), object.namespace());
    let mut pods = again_if_cut(|| api.list(&selector)).await?.items;
    pods.retain(|pod| {
        has_phase(pod, "Pending")
            && pod
                .spec
                .as_ref()
                .is_some_and(|spec| spec.node_name.is_none())
    });
    if pods.is_empty() {
        return Ok(match waiting_reason(&engine, &object).await? {
            Some(reason) => outln!("{} waits, but not for a node: {reason}", object.title()),
            None => outln!("nothing of {} waits for a node", object.title()),
        }?);
    }
    pods.sort_by_key(Pod::creation_timestamp);
    let mut alike = BTreeMap::<_, Vec<&Pod>>::new();
    for pod in &pods {
        alike.entry(unplaced_reason(pod)).or_default().push(pod);
    }
    // Those that have only just come have no reason yet.
    if alike.len() > 1 {
        alike.remove(&None);
    }
    for (index, pods) in alike.values().enumerate() {
        if index > 0 {
            outln!()?;
        }
        let others = match pods.len() {
            1 => String::new(),
            count => format!(" and {} more", count - 1),
        };
        let reason = unplaced_reason(pods[0]).unwrap_or("no scheduler has said why yet");
        outln!("pod/{}{others}: {}", pods[0].name_any(), plain(reason))?;
        if index < MOST_EXPLAINED {
            explain(&engine, pods[0]).await?;
        }
    }
    Ok(())
}

async fn explain(engine: &Engine, pod: &Pod) -> anyhow::Result<()> {
    let why = match engine.is_local() {
        true => ask_scheduler(engine, pod).await?,
        false => match Why::on_cluster(&engine.kube, pod).await {
            Err(error) if is_status(&error, 403) => {
                note!(
                    "to say more, proa must read the whole cluster: {}",
                    plain(&error_text(&error))
                );
                None
            }
            why => why?,
        },
    };
    why.map_or(Ok(()), |why| {
        show(&why, &pod.namespace().unwrap_or_default())
    })
}

fn show(why: &Why, namespace: &str) -> anyhow::Result<()> {
    let (found, needed) = (&why.explanation, why.members_needed);
    if let Some(node) = &why.chosen_node {
        return Ok(outln!("\nIt is being bound to {}.", plain(node))?);
    }
    if why.members_waiting < needed {
        outln!(
            "\nIts gang needs {needed} Pods at once, and {} exist.",
            why.members_waiting
        )?;
    } else if let Some(fitting) = found.members_that_fit {
        outln!(
            "\nIts gang needs {needed} Pods at once. {fitting} would fit, and this is about the next."
        )?;
    } else if found.refusals.is_empty() {
        outln!(
            "\nNo filter of the profile `{}` turns it down now.",
            plain(&why.profile)
        )?;
    }
    let refusals = found.refusals.iter().map(|refusal| {
        let more = match refusal.count - refusal.nodes.len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        [
            refusal.plugin.clone(),
            refusal.reason.clone(),
            refusal.nodes.join(", ") + &more,
        ]
    });
    table(["PLUGIN", "REASON", "NODES"], refusals)?;
    let Some(node) = &found.nearest_node else {
        return Ok(());
    };
    let holdings = found.holdings.iter().take(MOST_HOLDERS).map(|held| {
        let elsewhere = if held.namespace == namespace {
            String::new()
        } else {
            format!(" -n {}", held.namespace)
        };
        let kept = if held.is_reserved {
            " (kept for it)"
        } else {
            ""
        };
        [
            held.resource.clone(),
            held.amount.clone(),
            format!("{}{elsewhere}{kept}", held.holder),
        ]
    });
    table([&format!("ON {node}"), "AMOUNT", "HELD BY"], holdings)?;
    if found.holdings.len() > MOST_HOLDERS {
        outln!("  and {} more", found.holdings.len() - MOST_HOLDERS)?;
    }
    outln!(
        "\nTo fit on {}: {}.",
        plain(node),
        plain(&found.changes.join("; "))
    )?;
    if let Some(node) = &why.kept_node {
        outln!("Room that comes free on {} is kept for it.", plain(node))?;
    }
    Ok(())
}

/// Nothing, if it has no rows.
fn table(heading: [&str; 3], rows: impl Iterator<Item = [String; 3]>) -> std::io::Result<()> {
    let rows: Vec<_> = std::iter::once(heading.map(String::from))
        .chain(rows)
        .map(Vec::from)
        .collect();
    if rows.len() > 1 {
        outln!()?;
        output::table("  ", &rows)?;
    }
    Ok(())
}
