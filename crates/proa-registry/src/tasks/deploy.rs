//! Deploys a version, and gives it a share of the model's requests.

use std::cmp::Reverse;
use std::time::Duration;

use proa_api::serving::Deploy;
use proa_records::catalogue::Entry;
use serde_json::json;
use tokio::time::timeout;

use super::Work;
use crate::failure::{Failure, Result};
use crate::policy::{Environment, Policy};
use crate::records::{Endpoint, Outcome, Rule, Scope, Traffic, Version};
use crate::settings::Variable;
use crate::{Context, rollout, traffic};

const LOOK_PERIOD: Duration = Duration::from_millis(250);

pub(super) async fn run(work: &mut Work, wish: &Deploy) -> Result<String> {
    let (scope, version) = work.version().await?;
    let policy = work.cx.policy()?;
    let environment = policy.environment(wish.environment.as_deref())?;
    let mut endpoint = begin(work, wish, &scope, &version, &policy, environment).await?;
    while endpoint.pending.is_some() {
        if work.is_cancelled() {
            rollout::cancel(&work.cx, &endpoint);
        }
        endpoint = match timeout(LOOK_PERIOD, work.cx.settled(endpoint.id)).await {
            Ok(settled) => settled?,
            Err(_) => work.cx.find(endpoint.id).await?,
        };
        work.tell(&endpoint.message).await;
    }
    let running = endpoint
        .running
        .as_ref()
        .filter(|_| endpoint.outcome == Outcome::Running);
    let running = running.ok_or_else(|| Failure::refused(&endpoint.message))?;
    let mut remarks = make_room(work, &scope, &endpoint, &policy, None).await?;
    work.status.url = match wish.traffic.unwrap_or(100) {
        0 => format!("{}:predict", running.url),
        percent => {
            let share = (version.number, percent);
            let (url, main) = shift(work, &scope, environment, share, wish.replace_canary).await?;
            remarks += &lost_variables(&work.cx, &scope, &endpoint, main).await?;
            remarks += &make_room(work, &scope, &endpoint, &policy, main).await?;
            url + "/v1/predict"
        }
    };
    Ok(format!(
        "{} answers at {}{remarks}",
        work.status.version, work.status.url
    ))
}

/// A remark on the variables of the version that had the traffic, which may change the answers.
async fn lost_variables(
    cx: &Context,
    scope: &Scope,
    new: &Endpoint,
    main: Option<u32>,
) -> Result<String> {
    let Some(version) = main else {
        return Ok(String::new());
    };
    let name = Endpoint::name(version, &new.environment);
    let old = cx.child::<Endpoint>(scope.model.id, &name).await?;
    let is_kept = |name: &String| new.settings.env_vars.iter().any(|kept| kept.name == *name);
    let lost = old
        .iter()
        .flat_map(|old| &old.settings.env_vars)
        .map(|one| &one.name);
    let lost = Vec::from_iter(lost.filter(|name| !is_kept(name)).map(String::as_str)).join(", ");
    Ok(match lost.is_empty() {
        true => lost,
        false => format!("; it lacks {lost} of version {version}, which `variables` can set"),
    })
}

/// The endpoint, with this task's deployment pending or over. Other changes are waited out.
async fn begin(
    work: &mut Work,
    wish: &Deploy,
    scope: &Scope,
    version: &Version,
    policy: &Policy,
    environment: &Environment,
) -> Result<Entry<Endpoint>> {
    let cx = work.cx.clone();
    loop {
        let lock = cx.lock(scope.model.id).await;
        let mut endpoints = cx.children::<Endpoint>(scope.model.id).await?;
        endpoints.retain(|one| one.environment == environment.name);
        if let Some(own) = endpoints
            .extract_if(.., |one| one.task.as_ref() == Some(&work.uid))
            .next()
        {
            return Ok(own);
        }
        work.unless_cancelled()?;
        if let Some(other) = endpoints.iter().find(|one| one.pending.is_some()) {
            drop(lock);
            work.tell(&format!("version {} is being deployed", other.version))
                .await;
            let _ = timeout(LOOK_PERIOD, cx.settled::<Endpoint>(other.id)).await;
            continue;
        }
        let resources = json!({"cpu_request": wish.cpu, "memory_request": wish.memory, "min_replica": wish.min_replicas, "max_replica": wish.max_replicas});
        // Without any, a version that was deployed before keeps its own.
        let variables = (!wish.variables.is_empty()).then(|| Variable::all(&wish.variables));
        let request =
            serde_json::from_value(json!({"resource_request": resources, "env_vars": variables}))
                .expect("these are a wish's fields");
        let caller = work.caller().map(Into::into);
        let mut endpoint =
            rollout::propose(&cx, scope, version, policy, environment, request, caller).await?;
        require_room(&cx, wish, scope, &endpoint, policy).await?;
        endpoint.task = Some(work.uid.clone());
        return rollout::begin(&cx, endpoint).await;
    }
}

/// Refuses a deployment for which a version would have to go that is to keep its traffic.
async fn require_room(
    cx: &Context,
    wish: &Deploy,
    scope: &Scope,
    new: &Endpoint,
    policy: &Policy,
) -> Result<()> {
    let room = Room::beside(cx, scope, new, policy).await?;
    if room.fits(&[]) {
        return Ok(());
    }
    let rule = (room.traffic.as_ref()).and_then(|traffic| traffic.rule.clone());
    let rule = rule.unwrap_or_default();
    let main = main_version(&rule, new.version);
    let others = rule.weights.iter().map(|(version, _)| *version);
    let canaries: Vec<u32> = others.filter(|other| Some(*other) != main).collect();
    let percent = wish.traffic.unwrap_or(100);
    let would_fit = percent > 0 && room.fits(&canaries);
    if would_fit && (wish.replace_canary || percent == 100) {
        return Ok(());
    }
    let refused = rollout::require_room(cx, scope, new, policy).await;
    refused.map_err(|mut failure| {
        if would_fit {
            failure.message += "; to take the place of the earlier canary, give the step `replace_canary=True`, or a ModelTask `replaceCanary: true`";
        }
        failure
    })
}

/// The other versions in the environment of a new one.
struct Room {
    others: Vec<Entry<Endpoint>>,
    traffic: Option<Entry<Traffic>>,
    /// How many must go for the new one to fit `max_deployed_versions`.
    excess: usize,
}

impl Room {
    async fn beside(cx: &Context, scope: &Scope, new: &Endpoint, policy: &Policy) -> Result<Self> {
        let mut others = cx.children::<Endpoint>(scope.model.id).await?;
        others.retain(|one| {
            one.is_active() && one.environment == new.environment && one.version != new.version
        });
        let most = policy.server.max_deployed_versions as usize;
        Ok(Self {
            excess: (others.len() + 1).saturating_sub(most),
            traffic: cx.child(scope.model.id, &new.environment).await?,
            others,
        })
    }

    /// The versions of `leaving` count as having no traffic.
    fn may_go(&self, one: &Endpoint, leaving: &[u32]) -> bool {
        let has_traffic = (self.traffic.as_ref()).is_some_and(|traffic| traffic.uses(one.version));
        one.pending.is_none() && (!has_traffic || leaving.contains(&one.version))
    }

    fn fits(&self, leaving: &[u32]) -> bool {
        let idle = self.others.iter().filter(|one| self.may_go(one, leaving));
        idle.count() >= self.excess
    }

    /// The oldest versions that must go, with `spared` as the last choice. Empty if too few may.
    fn surplus(mut self, spared: Option<u32>) -> Vec<Entry<Endpoint>> {
        let count = if self.fits(&[]) { self.excess } else { 0 };
        let mut idle = std::mem::take(&mut self.others);
        idle.retain(|one| self.may_go(one, &[]));
        idle.sort_by_key(|one| (Some(one.version) == spared, one.version));
        idle.truncate(count);
        idle
    }
}

/// It comes once `new` is up, so that a failed deployment costs no version to roll back to.
/// Gives a remark.
async fn make_room(
    work: &Work,
    scope: &Scope,
    new: &Endpoint,
    policy: &Policy,
    spared: Option<u32>,
) -> Result<String> {
    let (_lock, mut remark) = (work.cx.lock(scope.model.id).await, String::new());
    let room = Room::beside(&work.cx, scope, new, policy).await?;
    for mut idle in room.surplus(spared) {
        rollout::undeploy(&work.cx, scope, &mut idle).await?;
        remark += &format!("; version {} was undeployed", idle.version);
    }
    Ok(remark)
}

/// Once the rule is in force, gives the model's URL and the version that had the most traffic.
async fn shift(
    work: &Work,
    scope: &Scope,
    environment: &Environment,
    (version, percent): (u32, u32),
    replaces_canary: bool,
) -> Result<(String, Option<u32>)> {
    let cx = &work.cx;
    let (id, main) = loop {
        let lock = cx.lock(scope.model.id).await;
        let before = cx
            .child::<Traffic>(scope.model.id, &environment.name)
            .await?;
        if let Some(pending) = before.as_ref().filter(|before| before.pending.is_some()) {
            drop(lock);
            cx.settled::<Traffic>(pending.id).await?;
            continue;
        }
        let mut before = before
            .and_then(|before| before.body.rule)
            .unwrap_or_default();
        let main = main_version(&before, version);
        if replaces_canary {
            before.weights.retain(|(other, _)| Some(*other) == main);
        }
        let rule = with_share(before, version, percent);
        break (traffic::begin(cx, scope, environment, rule).await?, main);
    };
    let traffic = cx.settled::<Traffic>(id).await?.body;
    match traffic.message.as_str() {
        "" => Ok((traffic.url, main)),
        message => Err(Failure::refused(format!(
            "the traffic rule did not come into force: {message}"
        ))),
    }
}

/// Of the versions besides `new`, the oldest of those with the most traffic.
fn main_version(rule: &Rule, new: u32) -> Option<u32> {
    let others = rule.weights.iter().filter(|(version, _)| *version != new);
    let main = others.max_by_key(|(version, weight)| (*weight, Reverse(*version)));
    main.map(|(version, _)| *version)
}

/// The other versions share the rest as they did before. With no other, `version` gets it all.
fn with_share(mut rule: Rule, version: u32, percent: u32) -> Rule {
    rule.mirror.take_if(|mirror| *mirror == version);
    rule.weights.retain(|(other, _)| *other != version);
    let (mut shared, mut left) = (
        rule.weights.iter().map(|(_, weight)| weight).sum::<u32>(),
        100 - percent,
    );
    for (_, weight) in &mut rule.weights {
        let share = (left * *weight).checked_div(shared).unwrap_or(0);
        (shared, left, *weight) = (shared - *weight, left - share, share);
    }
    rule.weights.retain(|(_, weight)| *weight > 0);
    rule.weights.push((version, percent + left));
    rule
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_others_share_the_rest() {
        for (before, percent, after) in [
            (vec![], 10, vec![(3, 100)]),
            (vec![(1, 100)], 100, vec![(3, 100)]),
            (vec![(1, 100)], 10, vec![(1, 90), (3, 10)]),
            (vec![(1, 90), (3, 10)], 10, vec![(1, 90), (3, 10)]),
            (vec![(1, 67), (2, 33)], 50, vec![(1, 33), (2, 17), (3, 50)]),
        ] {
            let rule = Rule {
                weights: before,
                mirror: None,
            };
            assert_eq!(with_share(rule, 3, percent).weights, after);
        }
    }
}
