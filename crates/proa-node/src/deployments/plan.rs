//! Decides which of a Deployment's Pods to start and to delete. It reads no clock.
//!
//! Invariants of a rolling update:
//! - The Pods that are not leaving never exceed the replicas by more than the surge.
//! - No available Pod goes while that would leave too few.

use std::cmp::Reverse;

use jiff::Timestamp;
use serde_json::Value;

/// As many Pods as the Node holds.
pub const MOST_REPLICAS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Goal {
    pub replicas: usize,
    pub surge: usize,
    pub unavailable: usize,
    pub recreates: bool,
    pub is_paused: bool,
}

impl Goal {
    pub fn of(spec: &Value) -> Goal {
        let bounded = |number: u64| number.min(MOST_REPLICAS as u64) as usize;
        let replicas = bounded(spec["replicas"].as_u64().unwrap_or(1));
        let share = |field: &str, rounding: u64| {
            let value = &spec["strategy"]["rollingUpdate"][field];
            let percent =
                (value.as_str()).and_then(|text| text.strip_suffix('%')?.parse::<u32>().ok());
            let of_replicas =
                percent.map(|percent| (u64::from(percent) * replicas as u64 + rounding) / 100);
            bounded(value.as_u64().or(of_replicas).unwrap_or(0))
        };
        let recreates = spec["strategy"]["type"] == "Recreate";
        let surge = share("maxSurge", 99);
        Goal {
            replicas,
            surge,
            // Rounding must not leave a rollout with no way to begin.
            unavailable: share("maxUnavailable", 0).max(usize::from(surge == 0 && !recreates)),
            recreates,
            is_paused: spec["paused"] == true,
        }
    }

    pub fn least_available(&self) -> usize {
        self.replicas.saturating_sub(self.unavailable)
    }
}

/// The live stages are in the order in which Pods are given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Failed,
    Leaving,
    Unscheduled,
    Unready,
    /// For less than `minReadySeconds`.
    Ready,
    Available,
}

#[derive(Clone, Copy, Debug)]
pub struct Replica {
    /// It was made from the present template.
    pub is_current: bool,
    pub stage: Stage,
    pub created: Timestamp,
}

impl Replica {
    pub fn is_live(&self) -> bool {
        self.stage > Stage::Leaving
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub create: usize,
    /// Places in the list of Pods.
    pub delete: Vec<usize>,
}

pub fn plan(goal: &Goal, pods: &[Replica]) -> Plan {
    let sorted = |wanted: &dyn Fn(&Replica) -> bool| {
        let mut places: Vec<usize> = (0..pods.len()).filter(|at| wanted(&pods[*at])).collect();
        places.sort_by_key(|at| (pods[*at].stage, Reverse(pods[*at].created)));
        places
    };
    let available = |places: &[usize]| {
        let stages = places.iter().map(|at| pods[*at].stage);
        stages.filter(|stage| *stage == Stage::Available).count()
    };
    let mut delete = sorted(&|pod| pod.stage == Stage::Failed);
    if let Some(last) = delete.iter().position(|at| pods[*at].is_current) {
        // It stays, to show why it failed.
        delete.remove(last);
    }
    let is_wanted = |pod: &Replica| pod.is_current || goal.is_paused;
    let mut new = sorted(&|pod| pod.is_live() && is_wanted(pod));
    let old = sorted(&|pod| pod.is_live() && !is_wanted(pod));
    delete.extend(new.drain(..new.len().saturating_sub(goal.replicas)));
    let missing = goal.replicas - new.len();
    if goal.recreates {
        let must_wait = (pods.iter()).any(|pod| !is_wanted(pod) && pod.stage != Stage::Failed);
        delete.extend(old);
        return Plan {
            create: if must_wait { 0 } else { missing },
            delete,
        };
    }
    // An old Pod that is not available may yet be, so it counts as one that is.
    let spare = (old.len() + available(&new)).saturating_sub(goal.least_available());
    delete.extend(old.iter().take(spare));
    let room = (goal.replicas + goal.surge).saturating_sub(old.len() + new.len());
    Plan {
        create: missing.min(room),
        delete,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A letter for each Pod, oldest first: the initial of its stage, with `n` for unready and
    /// `s` for unscheduled. A capital is current.
    fn pods(letters: &str) -> Vec<Replica> {
        let replica = |(letter, second): (char, i64)| Replica {
            is_current: letter.is_uppercase(),
            stage: match letter.to_ascii_lowercase() {
                'f' => Stage::Failed,
                'l' => Stage::Leaving,
                's' => Stage::Unscheduled,
                'n' => Stage::Unready,
                'r' => Stage::Ready,
                _ => Stage::Available,
            },
            created: Timestamp::from_second(second).unwrap(),
        };
        letters.chars().zip(0..).map(replica).collect()
    }

    #[test]
    fn each_state_has_its_next_step() {
        let rolling = |replicas: u32, surge: Value, unavailable: Value| {
            let bounds = json!({"maxSurge": surge, "maxUnavailable": unavailable});
            json!({"replicas": replicas, "strategy": {"rollingUpdate": bounds}})
        };
        let usual = |replicas| rolling(replicas, json!("25%"), json!("25%"));
        let recreate = json!({"replicas": 2, "strategy": {"type": "Recreate"}});
        let mut paused = usual(2);
        paused["paused"] = true.into();
        for (case, spec, letters, create, delete) in [
            ("starts", usual(3), "", 3, vec![]),
            ("rests", usual(2), "AN", 0, vec![]),
            (
                "takes the unready, then the newest",
                usual(1),
                "NAASA",
                0,
                vec![3, 0, 4, 2],
            ),
            ("goes to zero", usual(0), "aA", 0, vec![1, 0]),
            ("replaces what leaves", usual(1), "L", 1, vec![]),
            ("keeps the last failure", usual(1), "FFf", 1, vec![2, 0]),
            ("surges first", usual(2), "aa", 1, vec![]),
            ("waits for availability", usual(2), "aaR", 0, vec![]),
            ("then gives up one", usual(2), "aaA", 0, vec![1]),
            ("uses both bounds", usual(4), "aaaa", 1, vec![3]),
            ("drops a broken rollout", usual(1), "an", 0, vec![1]),
            (
                "keeps the old while the new fails",
                usual(1),
                "aF",
                1,
                vec![],
            ),
            (
                "makes room without a surge",
                rolling(2, json!(0), json!("1%")),
                "aa",
                0,
                vec![1],
            ),
            ("recreates", recreate.clone(), "aa", 0, vec![1, 0]),
            ("waits for the old to end", recreate.clone(), "l", 0, vec![]),
            ("then starts all", recreate, "", 2, vec![]),
            ("stands still when paused", paused, "aa", 0, vec![]),
        ] {
            assert_eq!(
                plan(&Goal::of(&spec), &pods(letters)),
                Plan { create, delete },
                "{case}"
            );
        }
    }
}
