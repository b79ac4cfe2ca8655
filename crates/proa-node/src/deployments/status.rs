//! A Deployment's status. It follows from the Pods and the last status, so a restart changes none of it.

use jiff::Timestamp;
use proa_api::json::items;
use serde_json::{Value, json};

use super::plan::{Goal, Replica, Stage};
use crate::reasons::Failure;
use crate::time::{after, stamp};

const COMPLETE: &str = "NewReplicaSetAvailable";
const UNDER_WAY: &str = "ReplicaSetUpdated";
const OVERDUE: &str = "ProgressDeadlineExceeded";

pub struct Facts<'a> {
    pub goal: &'a Goal,
    pub generation: Option<i64>,
    /// The digest of the template.
    pub revision: &'a str,
    pub deadline_seconds: i64,
    pub pods: &'a [Replica],
    /// Why the last attempt at a Pod failed.
    pub failure: Option<&'a Failure>,
}

/// The status, and when time alone will change it.
pub fn status(facts: &Facts, old: &Value, now: Timestamp) -> (Value, Option<Timestamp>) {
    let Facts { goal, revision, .. } = *facts;
    let count = |test: fn(&Replica) -> bool| facts.pods.iter().filter(|pod| test(pod)).count();
    let live = count(Replica::is_live);
    let updated = count(|pod| pod.is_live() && pod.is_current);
    let ready = count(|pod| pod.stage >= Stage::Ready);
    let available = count(|pod| pod.stage == Stage::Available);
    let had = |field: &str| old[field].as_u64().unwrap_or(0) as usize;
    let previous = |kind: &str| {
        items(&old["conditions"])
            .find(|one| one["type"] == kind)
            .unwrap_or(&Value::Null)
    };
    let condition = |kind: &str, status: &str, reason: &str, message: &str| {
        let before = previous(kind);
        let time = |field: &str, is_kept: bool| {
            if is_kept {
                before[field].clone()
            } else {
                stamp(now).into()
            }
        };
        let is_same = before["reason"] == reason && before["message"] == message;
        json!({
            "type": kind, "status": status, "reason": reason, "message": message,
            "lastUpdateTime": time("lastUpdateTime", is_same),
            "lastTransitionTime": time("lastTransitionTime", before["status"] == status),
        })
    };

    let before = previous("Progressing");
    let is_same_rollout = (before["message"].as_str()).is_some_and(|text| text.contains(revision));
    let has_advanced = !is_same_rollout
        || ready > had("readyReplicas")
        || available > had("availableReplicas")
        || live - updated < had("replicas").saturating_sub(had("updatedReplicas"));
    let last_advance = before["lastUpdateTime"].as_str().filter(|_| !has_advanced);
    let last_advance = last_advance
        .and_then(|time| time.parse().ok())
        .unwrap_or(now);
    // The stored time was rounded down.
    let deadline = after(last_advance, facts.deadline_seconds + 1);
    let is_complete = [live, updated, available] == [goal.replicas; 3];
    let progressing = |status, reason, words: &str| {
        condition(
            "Progressing",
            status,
            reason,
            &format!("revision {revision} {words}"),
        )
    };
    let progress = if goal.is_paused {
        condition(
            "Progressing",
            "Unknown",
            "DeploymentPaused",
            "the Deployment is paused",
        )
    } else if is_complete || (is_same_rollout && before["reason"] == COMPLETE) {
        progressing("True", COMPLETE, "has rolled out")
    } else if !has_advanced && (before["reason"] == OVERDUE || deadline <= now) {
        progressing("False", OVERDUE, "has made no progress within its deadline")
    } else {
        let mut under_way = progressing("True", UNDER_WAY, "is rolling out");
        under_way["lastUpdateTime"] = stamp(last_advance).into();
        under_way
    };
    let due = (progress["reason"] == UNDER_WAY).then_some(deadline);

    let availability = match available >= goal.least_available() {
        true => condition(
            "Available",
            "True",
            "MinimumReplicasAvailable",
            "enough replicas are available",
        ),
        false => condition(
            "Available",
            "False",
            "MinimumReplicasUnavailable",
            "too few replicas are available",
        ),
    };
    let mut conditions = vec![availability, progress];
    if let Some(Failure { reason, message }) = facts.failure {
        conditions.push(condition("ReplicaFailure", "True", reason, message));
    }
    let mut status = json!({"observedGeneration": facts.generation, "conditions": conditions});
    for (field, count) in [
        ("replicas", live),
        ("updatedReplicas", updated),
        ("readyReplicas", ready),
        ("availableReplicas", available),
        (
            "unavailableReplicas",
            goal.replicas.saturating_sub(available),
        ),
    ] {
        if count > 0 {
            status[field] = count.into();
        }
    }
    (status, due)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_progress_puts_the_deadline_off() {
        let goal = &Goal::of(&json!({"replicas": 2}));
        let mut old = Value::Null;
        for (second, revision, stages, reason) in [
            (0, "1a", [Stage::Unready; 2], UNDER_WAY),
            (8, "1a", [Stage::Unready, Stage::Available], UNDER_WAY),
            (16, "1a", [Stage::Unready, Stage::Available], UNDER_WAY),
            (19, "1a", [Stage::Unready, Stage::Available], OVERDUE),
            (20, "1a", [Stage::Unready, Stage::Available], OVERDUE),
            (21, "1a", [Stage::Available; 2], COMPLETE),
            (99, "1a", [Stage::Unready; 2], COMPLETE),
            (100, "2b", [Stage::Unready; 2], UNDER_WAY),
        ] {
            let now = Timestamp::from_second(second).unwrap();
            let pods = &stages.map(|stage| Replica {
                is_current: true,
                stage,
                created: now,
            });
            let facts = Facts {
                goal,
                generation: Some(1),
                revision,
                deadline_seconds: 10,
                pods,
                failure: None,
            };
            old = status(&facts, &old, now).0;
            assert_eq!(old["conditions"][1]["reason"], reason, "at {second}");
            assert_eq!(status(&facts, &old, now).0, old, "it settles at {second}");
        }
    }
}
