//! Deploys a version to an environment, and takes it away again.

use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use proa_api::keys;
use proa_api::serving::{InferenceService, InferenceServiceStatus, LONGEST_NAME, is_ready};
use proa_records::catalogue::Entry;
use serde::Deserialize;
use serde_json::Value;

use crate::failure::{Failure, Result};
use crate::place::{Place, Standing};
use crate::policy::{Environment, Policy};
use crate::records::{Endpoint, Outcome, Rollout, Running, Scope, Traffic, Version, new_id, now};
use crate::render::{self, COMPONENTS, Deployable, budget_name, secret_name};
use crate::wish::Wish;
use crate::{Change, Context, copies};

/// `base`, or where another environment has that, a name with this one's. They may share a cluster.
pub fn free_name(base: String, environment: &str, taken: &[&String]) -> String {
    let word = |letter: char| {
        if letter.is_ascii_alphanumeric() {
            letter.to_ascii_lowercase()
        } else {
            '-'
        }
    };
    let own = base
        .chars()
        .chain(['-'])
        .chain(environment.chars().map(word))
        .take(LONGEST_NAME - 3);
    let own = own.collect::<String>().trim_end_matches('-').to_owned();
    let numbered = (2..).map(|count| format!("{own}-{count}"));
    let mut names = [base, own.clone()].into_iter().chain(numbered);
    names
        .find(|name| !taken.contains(&name))
        .expect("the names never end")
}

fn title(scope: &Scope, endpoint: &Endpoint) -> String {
    format!(
        "`{}:{}` in `{}`",
        scope.model.name, endpoint.version, endpoint.environment
    )
}

fn refuse_if_pending(scope: &Scope, endpoint: &Endpoint) -> Result<()> {
    match endpoint.pending {
        Some(_) => Err(Failure::refused(format!(
            "a deployment of {} is pending; wait for it, or cancel it with `proa model rollback {}:{}`",
            title(scope, endpoint),
            scope.model.name,
            endpoint.version
        ))),
        None => Ok(()),
    }
}

/// The endpoint as it would be stored, pending, if the wish can be met. Its ID is 0 if it is new.
pub async fn propose(
    cx: &Context,
    scope: &Scope,
    version: &Version,
    policy: &Policy,
    environment: &Environment,
    wish: Wish,
    caller: Option<String>,
) -> Result<Entry<Endpoint>> {
    let name = Endpoint::name(version.number, &environment.name);
    let (mut own, mut others): (Vec<_>, Vec<_>) = (cx.children::<Endpoint>(scope.model.id).await?)
        .into_iter()
        .partition(|one| one.name == name);
    others.retain(|other| other.is_active());
    let before = own.pop();
    if let Some(before) = &before {
        refuse_if_pending(scope, before)?;
    }

    // What only ever failed is no base for the next try.
    let worked = before
        .as_ref()
        .filter(|before| before.running.is_some() || before.outcome == Outcome::Terminated);
    let settings = wish.settle(
        worked.map(|before| &before.settings),
        environment,
        &policy.server,
    )?;
    copies::require_files(cx, scope, version).await?;
    cx.secret_data(&scope.project, settings.secret_uses().collect())
        .await?;

    let running = before.as_ref().filter(|before| before.running.is_some());
    let is_running = running.is_some();
    if running.is_some_and(|before| before.settings.deployment_mode != settings.deployment_mode) {
        return Err(Failure::refused(
            "the `deployment_mode` of a running endpoint cannot change; undeploy it first",
        ));
    }

    let mut endpoint = before.unwrap_or_else(|| Entry {
        id: 0,
        parent: scope.model.id,
        name,
        body: Endpoint {
            uuid: new_id().to_string(),
            version: version.number,
            environment: environment.name.clone(),
            service: String::new(),
            outcome: Outcome::Terminated,
            settings: settings.clone(),
            running: None,
            pending: None,
            revision: 0,
            task: None,
            message: String::new(),
            history: Vec::new(),
            created_at: now(),
            updated_at: now(),
        },
    });
    if !is_running {
        let taken: Vec<&String> = others.iter().map(|other| &other.service).collect();
        endpoint.service = free_name(
            format!("{}-{}", scope.model.name, version.number),
            &environment.name,
            &taken,
        );
    }
    endpoint.revision += 1;
    endpoint.task = None;
    endpoint.message.clear();
    endpoint.pending = Some(Rollout { settings, caller });
    Ok(endpoint)
}

/// Refuses a proposed endpoint that would be one too many.
pub async fn require_room(
    cx: &Context,
    scope: &Scope,
    proposed: &Endpoint,
    policy: &Policy,
) -> Result<()> {
    let mut others = cx.children::<Endpoint>(scope.model.id).await?;
    others.retain(|other| other.is_active() && other.environment == proposed.environment);
    if proposed.running.is_some() || others.len() < policy.server.max_deployed_versions as usize {
        return Ok(());
    }
    let versions: Vec<String> = others
        .iter()
        .map(|other| other.version.to_string())
        .collect();
    Err(Failure::refused(format!(
        "versions {} of `{}` are in `{}`, which is all that `max_deployed_versions` allows; undeploy one first, after moving its traffic if it has any, or raise that setting",
        versions.join(", "),
        scope.model.name,
        proposed.environment
    )))
}

pub async fn begin(cx: &Context, mut endpoint: Entry<Endpoint>) -> Result<Entry<Endpoint>> {
    match endpoint.id {
        0 => {
            endpoint = cx
                .add(endpoint.parent, &endpoint.name, endpoint.body)
                .await?
        }
        _ => cx.save(&endpoint).await?,
    }
    cx.begin(Change::Endpoint(endpoint.id));
    Ok(endpoint)
}

/// Has a pending deployment end as one that failed.
pub fn cancel(cx: &Context, endpoint: &Entry<Endpoint>) {
    if endpoint.pending.is_some() {
        cx.cancelled
            .send_modify(|all| all.extend([(endpoint.id, endpoint.revision)]));
    }
}

/// Makes a pending deployment, and stores how it ended. It may be repeated.
///
/// Nothing else changes an endpoint while it is pending.
pub async fn carry_out(cx: &Context, id: i64) -> Result<()> {
    let mut endpoint = cx.find::<Endpoint>(id).await?;
    let Some(rollout) = endpoint.pending.clone() else {
        return Ok(());
    };
    let scope = cx.scope(endpoint.parent).await?;
    let attempt = async {
        let policy = cx.policy()?;
        let place =
            Place::new(cx, &scope, policy.environment(Some(&endpoint.environment))?).await?;
        place.prepare().await?;
        let mut outcome = deploy(&place, &policy, &endpoint, &rollout).await;
        if let Err(failure) = &mut outcome
            && let Err(left) = undo(&place, &endpoint).await
            && left.message != failure.message
        {
            failure.message += &format!("\nIt could not be undone: {left}");
        }
        outcome
    };
    let outcome = attempt.await;

    let _lock = cx.lock(scope.model.id).await;
    endpoint.pending = None;
    cx.cancelled
        .send_modify(|all| all.retain(|(other, _)| *other != id));
    match outcome {
        Ok(running) => {
            endpoint.running = Some(running);
            endpoint.conclude(Outcome::Running, rollout.settings, String::new());
        }
        Err(failure) => endpoint.conclude(Outcome::Failed, rollout.settings, failure.message),
    }
    cx.save(&endpoint).await
}

async fn deploy(
    place: &Place<'_>,
    policy: &Policy,
    endpoint: &Entry<Endpoint>,
    rollout: &Rollout,
) -> Result<Running> {
    let (cx, service, revision) = (place.cx, &endpoint.service, endpoint.revision);
    let version = cx.version(place.scope, endpoint.version).await?;
    let folder = place.supply(&version, &endpoint.uuid).await?;
    let object = Deployable {
        scope: place.scope,
        version: &version,
        settings: &rollout.settings,
        environment: place.environment,
        server: &policy.server,
        service,
        revision,
        folder: folder.as_deref(),
    }
    .inference_service()?;

    let secrets = cx
        .secret_data(
            &place.scope.project,
            rollout.settings.secret_uses().collect(),
        )
        .await?;
    let deployment = |object: &Value| object["metadata"]["annotations"][keys::DEPLOYMENT].clone();
    let stored = place.get::<InferenceService>(service).await?;
    if stored.as_ref().map(deployment) != Some(deployment(&object)) {
        place
            .put_secret(&secret_name(service, revision), secrets)
            .await?;
        place
            .put::<InferenceService>(&place.for_caller(&object, rollout.caller.as_deref()))
            .await?;
    }
    let id = endpoint.id;
    let tell = |message| async move {
        let mut endpoint = cx.find::<Endpoint>(id).await?;
        endpoint.message = message;
        cx.save(&endpoint).await
    };
    let mut cancelled = cx.cancelled.subscribe();
    let is_cancelled = async {
        drop(
            cancelled
                .wait_for(|all| all.contains(&(id, revision)))
                .await,
        )
    };
    let url = tokio::select! {
        url = place.wait::<InferenceService, _, _>(service, judge, tell) => url?,
        () = is_cancelled => return Err(Failure::refused("it was cancelled")),
    };

    for component in COMPONENTS {
        match render::budget(service, component, &rollout.settings, place.environment) {
            Some(budget) => place.put::<PodDisruptionBudget>(&budget).await?,
            None => {
                place
                    .delete::<PodDisruptionBudget>(&budget_name(service, component))
                    .await?
            }
        }
    }
    if let Some(before) = &endpoint.running {
        place
            .delete::<Secret>(&secret_name(service, before.revision))
            .await?;
    }
    Ok(Running {
        revision,
        url: format!("{url}/v1/models/{service}"),
        object,
    })
}

fn judge(status: &Value) -> Standing<String> {
    let status = InferenceServiceStatus::deserialize(status).unwrap_or_default();
    let ready = status
        .conditions
        .iter()
        .find(|condition| condition.r#type == "Ready");
    let message = ready
        .map(|condition| condition.message.clone())
        .unwrap_or_default();
    match (status.model_status.transition_status.as_str(), status.url) {
        ("UpToDate", Some(url)) if is_ready(&status.conditions) => Standing::Done(url),
        ("BlockedByFailedLoad" | "InvalidSpec", _) => Standing::Failed(message),
        _ => Standing::Waiting(message),
    }
}

/// Puts back what ran before, if anything did.
async fn undo(place: &Place<'_>, endpoint: &Endpoint) -> Result<()> {
    let Some(running) = &endpoint.running else {
        return remove(place, endpoint, endpoint.revision).await;
    };
    place.put::<InferenceService>(&running.object).await?;
    place
        .delete::<Secret>(&secret_name(&endpoint.service, endpoint.revision))
        .await
}

async fn remove(place: &Place<'_>, endpoint: &Endpoint, revision: u32) -> Result<()> {
    let service = &endpoint.service;
    place.delete::<InferenceService>(service).await?;
    for component in COMPONENTS {
        place
            .delete::<PodDisruptionBudget>(&budget_name(service, component))
            .await?;
    }
    place
        .delete::<Secret>(&secret_name(service, revision))
        .await?;
    place.withdraw(&endpoint.uuid).await
}

pub async fn undeploy(cx: &Context, scope: &Scope, endpoint: &mut Entry<Endpoint>) -> Result<()> {
    refuse_if_pending(scope, endpoint)?;
    let traffic = cx
        .child::<Traffic>(scope.model.id, &endpoint.environment)
        .await?;
    if traffic.is_some_and(|traffic| traffic.uses(endpoint.version)) {
        return Err(Failure::refused(format!(
            "{} is serving the model's traffic; move or stop that first",
            title(scope, endpoint)
        )));
    }
    if let Some(running) = endpoint.running.take() {
        // An environment that has left the file is out of reach, and must not hold the version.
        if let Ok(environment) = cx.policy()?.environment(Some(&endpoint.environment)) {
            remove(
                &Place::new(cx, scope, environment).await?,
                endpoint,
                running.revision,
            )
            .await?;
        }
    } else if endpoint.outcome == Outcome::Terminated {
        return Ok(());
    }
    let settings = endpoint.settings.clone();
    endpoint.conclude(Outcome::Terminated, settings, String::new());
    cx.save(endpoint).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_environment_gets_a_name_of_its_own() {
        let taken = ["iris-1".to_owned(), "iris-1-eu-west".to_owned()];
        let name = |environment, count: usize| {
            free_name(
                "iris-1".into(),
                environment,
                &taken.iter().take(count).collect::<Vec<_>>(),
            )
        };
        assert_eq!(name("EU West!", 0), "iris-1");
        assert_eq!(name("EU West!", 1), "iris-1-eu-west");
        assert_eq!(name("eu_west", 2), "iris-1-eu-west-2");
        assert!(name(&"x".repeat(90), 1).len() <= LONGEST_NAME);
    }
}
