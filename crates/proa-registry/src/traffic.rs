//! Shares a model's requests among its versions in an environment.

use proa_api::serving::{InferenceService, ModelEndpoint, ModelEndpointStatus};
use proa_records::catalogue::Entry;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::failure::{Failure, Result};
use crate::place::{Place, Standing};
use crate::policy::Environment;
use crate::records::{Endpoint, Rule, Scope, Traffic, now, remember};
use crate::rollout::free_name;
use crate::{Change, Context};

fn refuse_if_pending(traffic: &Traffic) -> Result<()> {
    match traffic.pending {
        Some(_) => Err(Failure::refused(
            "a change of this model's traffic is pending; wait until it ends",
        )),
        None => Ok(()),
    }
}

/// The name of a version's InferenceService, if that runs.
async fn service(cx: &Context, scope: &Scope, environment: &str, version: u32) -> Result<String> {
    let endpoint = cx
        .child::<Endpoint>(scope.model.id, &Endpoint::name(version, environment))
        .await?;
    let running = endpoint.filter(|endpoint| endpoint.running.is_some());
    running
        .map(|endpoint| endpoint.body.service)
        .ok_or_else(|| {
            Failure::refused(format!(
                "`{}:{version}` is not running in `{environment}`; deploy it first",
                scope.model.name
            ))
        })
}

/// Stores the rule as pending, and gives the record's number.
pub async fn begin(
    cx: &Context,
    scope: &Scope,
    environment: &Environment,
    rule: Rule,
) -> Result<i64> {
    let total: u64 = rule
        .weights
        .iter()
        .map(|(_, weight)| u64::from(*weight))
        .sum();
    if total != 100 {
        return Err(Failure::refused(format!(
            "the weights total {total}, and must total 100"
        )));
    }
    let place = Place::new(cx, scope, environment).await?;
    let versions: Vec<u32> = rule.versions().collect();
    for (index, version) in versions.iter().enumerate() {
        let name = service(cx, scope, &environment.name, *version).await?;
        if place.get::<InferenceService>(&name).await?.is_none() {
            return Err(Failure::refused(format!(
                "the InferenceService `{name}` was deleted; deploy version {version} again"
            )));
        }
        if versions[..index].contains(version) {
            return Err(Failure::refused(format!(
                "version {version} is in the rule twice"
            )));
        }
    }
    let fresh = Traffic {
        object_name: String::new(),
        rule: None,
        pending: None,
        url: String::new(),
        message: String::new(),
        history: Vec::new(),
        created_at: now(),
    };
    let mut traffic = cx.add(scope.model.id, &environment.name, fresh).await?;
    if traffic.pending.as_ref() == Some(&rule) {
        return Ok(traffic.id);
    }
    refuse_if_pending(&traffic)?;
    if traffic.rule.is_none() {
        let others = cx.children::<Traffic>(scope.model.id).await?;
        let active = others
            .iter()
            .filter(|other| other.rule.is_some() || other.pending.is_some());
        let taken: Vec<&String> = active.map(|other| &other.object_name).collect();
        traffic.object_name = free_name(scope.model.name.clone(), &environment.name, &taken);
    }
    traffic.pending = Some(rule);
    cx.save(&traffic).await?;
    cx.begin(Change::Traffic(traffic.id));
    Ok(traffic.id)
}

/// Brings a pending rule into force, or else the one before it back. It may be repeated.
pub async fn carry_out(cx: &Context, id: i64) -> Result<()> {
    let mut traffic = cx.find::<Traffic>(id).await?;
    let Some(rule) = traffic.pending.clone() else {
        return Ok(());
    };
    let scope = cx.scope(traffic.parent).await?;
    let attempt = async {
        let (policy, name) = (cx.policy()?, &traffic.object_name);
        let place = Place::new(cx, &scope, policy.environment(Some(&traffic.name))?).await?;
        put(&place, name, &rule).await?;
        let outcome = place
            .wait::<ModelEndpoint, _, _>(name, judge, |_| async { Ok(()) })
            .await;
        match (&outcome, &traffic.rule) {
            (Ok(_), _) => {}
            (Err(_), Some(before)) => put(&place, name, before).await?,
            (Err(_), None) => place.delete::<ModelEndpoint>(name).await?,
        }
        outcome
    };
    let outcome = attempt.await;

    let _lock = cx.lock(scope.model.id).await;
    traffic.pending = None;
    match outcome {
        Ok(url) => {
            if traffic.history.last().is_none_or(|(_, last)| *last != rule) {
                remember(&mut traffic.history, (now(), rule.clone()));
            }
            (traffic.rule, traffic.url, traffic.message) = (Some(rule), url, String::new());
        }
        Err(failure) => traffic.message = failure.message,
    }
    cx.save(&traffic).await
}

async fn put(place: &Place<'_>, name: &str, rule: &Rule) -> Result<()> {
    let service = |version| service(place.cx, place.scope, &place.environment.name, version);
    let mut destinations = Vec::new();
    for (version, weight) in &rule.weights {
        destinations.push(json!({"service": service(*version).await?, "weight": weight}));
    }
    let mut spec = json!({"destinations": destinations});
    if let Some(version) = rule.mirror {
        spec["mirror"] = service(version).await?.into();
    }
    place
        .put::<ModelEndpoint>(&json!({"metadata": {"name": name}, "spec": spec}))
        .await
}

fn judge(status: &Value) -> Standing<String> {
    let status = ModelEndpointStatus::deserialize(status).unwrap_or_default();
    let ready = status.conditions.into_iter().next().unwrap_or_default();
    match (ready.status.as_str(), status.url) {
        ("True", Some(url)) => Standing::Done(url),
        ("False", _) if ready.reason != "DestinationNotReady" => Standing::Failed(ready.message),
        _ => Standing::Waiting(ready.message),
    }
}

pub async fn stop(cx: &Context, scope: &Scope, traffic: &mut Entry<Traffic>) -> Result<()> {
    refuse_if_pending(traffic)?;
    if traffic.rule.take().is_some()
        && let Ok(environment) = cx.policy()?.environment(Some(&traffic.name))
    {
        let place = Place::new(cx, scope, environment).await?;
        place.delete::<ModelEndpoint>(&traffic.object_name).await?;
    }
    cx.save(traffic).await
}
