//! Decides where an InferenceService's traffic goes, and how many replicas each revision has.
//!
//! Invariants:
//! - The traffic of all components moves at once, and only when every revision whose share grows
//!   has the replicas for it.
//! - Replicas are taken away only on the word of every gateway.

use std::collections::BTreeMap;

use proa_api::serving::InferenceServiceStatus;

use super::revision::{Policy, Revision, Role};
use crate::facts::Facts;

/// Revisions with their percentages.
pub type Shares = Vec<(String, u32)>;

pub struct Plan {
    pub traffic: BTreeMap<Role, Shares>,
    /// The traffic is what the spec asks for.
    pub is_current: bool,
    /// For every revision that stays.
    pub replicas: BTreeMap<String, u32>,
    pub policies: BTreeMap<String, Policy>,
}

pub fn plan(wanted: &[Revision], status: &InferenceServiceStatus, facts: &Facts) -> Plan {
    let mut policies: BTreeMap<String, Policy> = (facts.deployments.iter())
        .filter_map(|(name, known)| Some((name.clone(), known.policy.clone()?)))
        .collect();
    policies.extend(
        wanted
            .iter()
            .map(|revision| (revision.name.clone(), revision.policy.clone())),
    );

    let (mut now, mut next, mut needed) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for role in Role::ALL {
        let before = status
            .components
            .get(role.name())
            .cloned()
            .unwrap_or_default();
        let shares = before
            .traffic
            .into_iter()
            .map(|share| (share.revision_name, share.percent));
        let serving: Shares = shares
            .filter(|(name, _)| policies.contains_key(name))
            .collect();
        let rolled_out =
            Some(before.latest_rolledout_revision).filter(|name| policies.contains_key(name));
        let asked = split(wanted, role, rolled_out);
        let capacity: u32 = serving.iter().map(|(name, _)| facts.ready(name)).sum();
        for (name, percent) in &asked {
            let policy = &policies[name];
            let its_part = (capacity * percent).div_ceil(100).min(policy.max);
            let count = match serving.iter().find(|(known, _)| known == name) {
                Some((_, had)) if had >= percent => 0,
                Some(_) => its_part,
                // Even one that may scale to zero must first show that it loads.
                None => its_part.max(policy.min).max(1),
            };
            needed.insert(name.clone(), count);
        }
        now.insert(role, serving);
        next.insert(role, asked);
    }

    let is_current = needed
        .iter()
        .all(|(name, count)| facts.ready(name) >= *count);
    let traffic = if is_current { next } else { now };
    let staying = traffic
        .values()
        .flatten()
        .map(|(name, _)| name)
        .chain(needed.keys());
    let replicas = staying.map(|name| {
        let floor = needed.get(name).copied().unwrap_or_default();
        (
            name.clone(),
            replicas(name, &policies[name], facts).max(floor),
        )
    });
    Plan {
        replicas: replicas.collect(),
        traffic,
        is_current,
        policies,
    }
}

/// What the spec asks for. The latest revision comes first.
fn split(wanted: &[Revision], role: Role, rolled_out: Option<String>) -> Shares {
    let mut revisions = wanted.iter().filter(|revision| revision.role == role);
    let Some(latest) = revisions.next() else {
        return Shares::new();
    };
    let mut others: Shares = revisions
        .map(|canary| {
            (
                canary.name.clone(),
                canary.canary.unwrap_or_default().min(100),
            )
        })
        .collect();
    if let Some(percent) = latest
        .component
        .canary_traffic_percent
        .filter(|percent| *percent < 100)
        && let Some(old) = rolled_out.filter(|old| *old != latest.name)
    {
        others = vec![(old, 100 - percent)];
    }
    let rest = 100u32.saturating_sub(others.iter().map(|(_, percent)| percent).sum());
    [(latest.name.clone(), rest)]
        .into_iter()
        .chain(others)
        .collect()
}

fn replicas(name: &str, policy: &Policy, facts: &Facts) -> u32 {
    let current = facts
        .deployments
        .get(name)
        .map_or(0, |known| known.replicas);
    let count = if policy.utilization.is_some() {
        current.max(1)
    } else if policy.pool.scaling.is_some() {
        let demands: Vec<_> = facts
            .gateway_reports()
            .map(|report| report?.demand.get(name))
            .collect();
        let asked = demands
            .iter()
            .flatten()
            .map(|demand| demand.replicas)
            .sum::<f64>()
            .ceil() as u32;
        let is_settled = !demands.is_empty()
            && demands
                .iter()
                .all(|demand| demand.is_some_and(|demand| demand.is_settled));
        if is_settled {
            asked
        } else {
            asked.max(current)
        }
    } else {
        policy.min.max(1)
    };
    count.min(policy.max).max(policy.min)
}

#[cfg(test)]
mod tests {
    use proa_api::serving::gateway::{Demand, Report};
    use proa_api::serving::{ComponentStatus, InferenceService, RevisionTraffic};
    use serde_json::{Value, json};

    use super::*;
    use crate::facts::{Deployment, Pod};
    use crate::service::revisions;

    fn wanted(name: &str, mut predictor: Value) -> Vec<Revision> {
        predictor["xgboost"] = json!({"storageUri": name});
        let spec = serde_json::from_value(json!({"predictor": predictor})).unwrap();
        let mut all = revisions(&InferenceService::new("m", spec), false);
        all[0].name = name.into();
        all
    }

    fn serving(shares: &[(&str, u32)]) -> InferenceServiceStatus {
        let traffic = shares.iter().map(|(name, percent)| RevisionTraffic {
            revision_name: (*name).into(),
            percent: *percent,
            latest_revision: false,
        });
        let predictor = ComponentStatus {
            traffic: traffic.collect(),
            latest_rolledout_revision: "old".into(),
            ..ComponentStatus::default()
        };
        InferenceServiceStatus {
            components: [("predictor".into(), predictor)].into(),
            ..InferenceServiceStatus::default()
        }
    }

    /// Deployments whose Pods are all ready.
    fn running(counts: &[(&str, u32)]) -> Facts {
        let mut facts = Facts::default();
        for (name, replicas) in counts {
            let policy = wanted(name, json!({"minReplicas": 0, "maxReplicas": 9}))
                .remove(0)
                .policy;
            let deployment = Deployment {
                replicas: *replicas,
                policy: Some(policy),
                ..Deployment::default()
            };
            facts.deployments.insert((*name).into(), deployment);
            for index in 0..*replicas {
                let pod = Pod {
                    parent: (*name).into(),
                    is_ready: true,
                    ..Pod::default()
                };
                facts.pods.insert(format!("{name}-{index}"), pod);
            }
        }
        facts
    }

    #[test]
    fn traffic_moves_only_to_enough_ready_replicas() {
        type Counts = &'static [(&'static str, u32)];
        const OLD: Counts = &[("old", 100)];
        const CANARY: Counts = &[("new", 10), ("old", 90)];
        let cases: [(&str, u32, Counts, Counts, Counts, u32); 6] = [
            (
                "starts at the current scale",
                100,
                OLD,
                &[("old", 3)],
                OLD,
                3,
            ),
            (
                "waits for all of it",
                100,
                OLD,
                &[("old", 3), ("new", 2)],
                OLD,
                3,
            ),
            (
                "then moves",
                100,
                OLD,
                &[("old", 3), ("new", 3)],
                &[("new", 100)],
                3,
            ),
            (
                "a canary needs its part",
                10,
                OLD,
                &[("old", 3), ("new", 1)],
                CANARY,
                1,
            ),
            (
                "a promotion waits too",
                100,
                CANARY,
                &[("old", 3), ("new", 1)],
                CANARY,
                4,
            ),
            (
                "from zero it proves itself",
                100,
                OLD,
                &[("old", 0)],
                OLD,
                1,
            ),
        ];
        for (case, percent, before, counts, after, new_replicas) in cases {
            let spec = json!({"minReplicas": 0, "maxReplicas": 9, "canaryTrafficPercent": percent});
            let plan = plan(&wanted("new", spec), &serving(before), &running(counts));
            let after: Shares = after
                .iter()
                .map(|(name, share)| ((*name).into(), *share))
                .collect();
            assert_eq!(plan.traffic[&Role::Predictor], after, "{case}");
            assert_eq!(plan.replicas["new"], new_replicas, "{case}");
            assert_eq!(
                plan.replicas.contains_key("old"),
                after.iter().any(|(name, _)| name == "old"),
                "{case}"
            );
        }
    }

    #[test]
    fn replicas_follow_the_gateways() {
        for (case, demands, expected) in [
            ("no gateway", vec![], 2),
            ("idle", vec![Some((0.0, true))], 0),
            ("idle, but only just started", vec![Some((0.0, false))], 2),
            ("one has not reported", vec![Some((0.0, true)), None], 2),
            (
                "demands add up",
                vec![Some((1.5, true)), Some((1.2, false))],
                3,
            ),
            ("the ceiling holds", vec![Some((1e12, true))], 9),
        ] {
            let mut facts = running(&[("old", 2)]);
            for (index, demand) in demands.into_iter().enumerate() {
                let pod = Pod {
                    name: format!("gateway-{index}"),
                    is_gateway: true,
                    is_ready: true,
                    is_running: true,
                    ..Pod::default()
                };
                facts.reports.extend(demand.map(|(replicas, is_settled)| {
                    let demand = [(
                        "old".into(),
                        Demand {
                            replicas,
                            is_settled,
                        },
                    )]
                    .into();
                    (
                        pod.name.clone(),
                        Report {
                            demand,
                            ..Report::default()
                        },
                    )
                }));
                facts.pods.insert(pod.name.clone(), pod);
            }
            let spec = json!({"minReplicas": 0, "maxReplicas": 9});
            let plan = plan(&wanted("old", spec), &serving(&[("old", 100)]), &facts);
            assert_eq!(plan.replicas["old"], expected, "{case}");
        }
    }
}
