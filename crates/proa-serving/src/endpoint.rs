//! The ModelEndpoint controller: a gateway in front of InferenceServices' gateways.

use std::net::SocketAddr;

use kube::ResourceExt;
use proa_api::serving::gateway::{Pool, Route, Table};
use proa_api::serving::{ModelEndpoint, ModelEndpointSpec, ModelEndpointStatus};
use proa_control::{retrying, set_status};
use serde_json::{Value, json};

use crate::Context;
use crate::children::{Children, Setback};
use crate::facts::Facts;
use crate::gateway::{self, Gateway};
use crate::index::View;
use crate::status::{Explainer, condition, holds, part, rest};

/// An InferenceService that can answer.
#[derive(Clone, PartialEq)]
pub struct Open {
    pub uid: String,
    pub address: SocketAddr,
    pub gateways: u32,
    pub timeout_seconds: u32,
    pub pull_secrets: Vec<Value>,
}

/// For a destination that has gone, whose requests wait in case it comes back.
const WAIT_SECONDS: u32 = 30;

fn services(rule: &ModelEndpointSpec) -> impl Iterator<Item = &String> {
    (rule.destinations.iter().map(|to| &to.service)).chain(&rule.mirror)
}

pub async fn work(cx: &Context, mut view: View) {
    let mut open = cx.open.subscribe();
    let mut status: ModelEndpointStatus = part(&view.latest().0, "status").unwrap_or_default();
    let mut explainer = Explainer::default();
    loop {
        let (object, facts) = view.latest();
        open.mark_unchanged();
        let endpoint = ModelEndpoint {
            metadata: object.metadata.clone(),
            spec: part(&object, "spec").unwrap_or_default(),
            status: None,
        };
        let mut next = status.clone();
        let outcome = pass(cx, &endpoint, &facts, &mut next, &mut explainer).await;
        if let Err(Setback::Refused(message)) = &outcome {
            next.observed_generation = endpoint.metadata.generation.unwrap_or_default();
            next.conditions = vec![condition(
                &status.conditions,
                "Ready",
                Some(false),
                "Refused",
                message,
            )];
        }
        if next != status {
            retrying("write a ModelEndpoint's status", || {
                set_status(&cx.client, &endpoint, &next)
            })
            .await;
            status = next;
        }
        let pause = outcome.as_ref().err().map(Setback::pause);
        if let Ok(Some(table)) = outcome {
            (view.family.table).send_if_modified(|old| old.replace(table.clone()) != Some(table));
        }
        tokio::select! {
            () = rest(&mut view, pause) => {}
            _ = open.changed() => {}
        }
    }
}

async fn pass(
    cx: &Context,
    endpoint: &ModelEndpoint,
    facts: &Facts,
    status: &mut ModelEndpointStatus,
    explainer: &mut Explainer,
) -> Result<Option<Table>, Setback> {
    let (name, children) = (endpoint.name_any(), Children::of(&cx.client, endpoint));
    let open = |service: &String| {
        let key = (children.namespace.clone(), service.clone());
        cx.open.borrow().get(&key).cloned()
    };
    let generation = endpoint.metadata.generation.unwrap_or_default();
    let was_ready = holds(&status.conditions, "Ready") && status.observed_generation == generation;
    let closed = services(&endpoint.spec).find(|service| open(service).is_none());
    if closed.is_none() {
        status.active = Some(endpoint.spec.clone());
    }
    let rule = status.active.clone().unwrap_or_default();

    let router = format!("{name}-router");
    let behind: Vec<Open> = services(&rule).filter_map(open).collect();
    let gateway = Gateway {
        name: router.clone(),
        services: vec![router.clone()],
        labels: json!({}),
        replicas: behind.iter().map(|open| open.gateways).max().unwrap_or(1),
        share: (0, 0),
        pull_secrets: behind
            .first()
            .map(|open| open.pull_secrets.clone())
            .unwrap_or_default(),
    };
    // A controller that has just started knows of no service yet, and must not act on that.
    if behind.len() == services(&rule).count() || !facts.deployments.contains_key(&router) {
        let Some(doors) = gateway.keep(&*cx.site, &children, facts).await? else {
            return Ok(None);
        };
        status.url = Some(doors[0].url.clone());
    }

    let mut pools: Vec<Pool> = services(&rule)
        .map(|service| pool(service, open(service)))
        .collect();
    pools.sort_by(|one, other| one.name.cmp(&other.name));
    pools.dedup();
    let shares = rule
        .destinations
        .iter()
        .map(|to| (to.service.clone(), to.weight));
    let table = gateway::seal(Table {
        namespace: children.namespace.clone(),
        name,
        entry: Route {
            shares: shares.collect(),
            mirror: rule.mirror.clone(),
        },
        pools,
        ..Table::default()
    });

    let is_settled =
        gateway::is_routed(facts, &table) && gateway::is_drained(facts, &table, |_| true);
    let (ready, reason, message) = match closed {
        Some(service) => {
            let message = format!("the InferenceService `{service}` is missing or not ready");
            (Some(false), "DestinationNotReady", message)
        }
        None if is_settled || (was_ready && gateway::is_up(facts)) => {
            (Some(true), "", String::new())
        }
        None => match explainer.trouble(&children, facts, &router).await {
            Some(trouble) => (
                trouble.is_lasting.then_some(false),
                "GatewayNotReady",
                trouble.message,
            ),
            None => (
                None,
                "RollingOut",
                "the gateway is taking up the rule".into(),
            ),
        },
    };
    status.observed_generation = generation;
    status.conditions = vec![condition(
        &status.conditions,
        "Ready",
        ready,
        reason,
        &message,
    )];
    Ok(Some(table))
}

fn pool(service: &str, open: Option<Open>) -> Pool {
    Pool {
        name: service.into(),
        component: "predictor".into(),
        predict_path: format!("/v1/models/{service}:predict"),
        // The inner gateway's own message should come first.
        timeout_seconds: (open.as_ref())
            .map_or(WAIT_SECONDS, |open| open.timeout_seconds.saturating_add(1)),
        addresses: open.iter().map(|open| open.address.to_string()).collect(),
        ..Pool::default()
    }
}
