//! What a Job's Pods amount to. Each Pod is counted once, when it ends, and
//! stays counted if it is deleted afterwards.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::JobStatus;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::reasons::{self, Failure};

/// The part of a Pod that its Job cares about.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    /// The number at the end of its name.
    pub serial: u32,
    pub uid: String,
    pub index: Option<u32>,
    /// Failed attempts that were, or will be, followed by a restart.
    pub restarts: u32,
    /// Why the Job asked it to stop. One that was preempted counts as released.
    pub stop: Option<String>,
    pub end: Option<Result<(), Failure>>,
    /// No earlier than its end.
    pub seen_at: Timestamp,
}

impl Summary {
    pub fn of(pod: &Pod, now: Timestamp) -> Option<Summary> {
        let name = pod.metadata.name.as_deref()?;
        let status = pod.status.as_ref();
        let containers = || {
            status
                .into_iter()
                .flat_map(|s| s.container_statuses.iter().flatten())
        };
        let finished = crate::pods::ended_at(pod);
        let text = |field: Option<&String>| field.cloned().unwrap_or_default();
        let was_preempted = proa_api::scheduling::was_preempted(pod);
        Some(Summary {
            serial: name.rsplit('-').next()?.parse().ok()?,
            uid: pod.uid()?,
            index: pod
                .annotations()
                .get(reasons::COMPLETION_INDEX)
                .and_then(|index| index.parse().ok()),
            restarts: containers()
                .map(|container| container.restart_count.unsigned_abs())
                .sum(),
            stop: (pod.annotations().get(reasons::STOP).cloned())
                .or(was_preempted.then(|| reasons::RELEASED.into())),
            end: status.and_then(|status| match status.phase.as_deref()? {
                // A command may answer SIGTERM with a clean exit, and half its work done.
                "Succeeded" if !was_preempted => Some(Ok(())),
                "Succeeded" | "Failed" => Some(Err(Failure {
                    reason: text(status.reason.as_ref()),
                    message: text(status.message.as_ref()),
                })),
                _ => None,
            }),
            seen_at: finished.map_or(now, |finished| now.min(crate::time::after(finished, 1))),
        })
    }

    pub fn deleted(mut self) -> Summary {
        self.end
            .get_or_insert_with(|| Err(Failure::new(reasons::DELETED, "the Pod was deleted")));
        self
    }
}

#[derive(Debug, Default)]
pub struct Tally {
    pub active: BTreeMap<u32, Summary>,
    ended: HashSet<u32>,
    pub next_serial: u32,
    pub succeeded: u32,
    pub failed: u32,
    pub completed: Indexes,
    /// Failed Pods and restarts that count against `backoffLimit`, those of active Pods aside.
    faults: u32,
    /// Failures since the last success, and the time of the latest.
    pub streak: Option<(u32, Timestamp)>,
    pub last_failure: Option<String>,
    pub permanent: Option<Failure>,
}

impl Tally {
    pub fn knows(&self, serial: u32) -> bool {
        self.active.contains_key(&serial) || self.ended.contains(&serial)
    }

    pub fn faults(&self) -> u32 {
        self.faults + self.active.values().map(|pod| pod.restarts).sum::<u32>()
    }

    pub fn observe(&mut self, pod: Summary) {
        self.next_serial = self.next_serial.max(pod.serial.saturating_add(1));
        if self.ended.contains(&pod.serial) {
            return;
        }
        let Some(end) = pod.end.clone() else {
            self.active.insert(pod.serial, pod);
            return;
        };
        self.active.remove(&pod.serial);
        self.ended.insert(pod.serial);
        match (end, pod.stop.as_deref()) {
            (Ok(()), _) => {
                self.succeeded +=
                    u32::from(pod.index.is_none_or(|index| self.completed.insert(index)));
                self.streak = None;
            }
            (Err(_), Some(reasons::RELEASED)) => {}
            (Err(_), Some(_)) => {
                self.failed += 1;
                self.faults += pod.restarts;
            }
            (Err(failure), None) => {
                self.failed += 1;
                self.faults += 1 + pod.restarts;
                self.streak = Some((self.streak.map_or(1, |(count, _)| count + 1), pod.seen_at));
                self.last_failure = Some(failure.message.clone());
                if reasons::is_permanent(&failure.reason) {
                    self.permanent.get_or_insert(failure);
                }
            }
        }
    }

    /// Counts the active Pods that a full list did not name as deleted.
    pub fn keep_only(&mut self, listed: &HashSet<String>) {
        let gone: Vec<Summary> = self
            .active
            .values()
            .filter(|pod| !listed.contains(&pod.uid))
            .cloned()
            .collect();
        gone.into_iter().for_each(|pod| self.observe(pod.deleted()));
    }

    /// Adds what the stored status knows of Pods that no longer exist.
    pub fn resume(&mut self, status: &JobStatus) {
        let count = |count: Option<i32>| count.unwrap_or(0).unsigned_abs();
        self.completed
            .read(status.completed_indexes.as_deref().unwrap_or_default());
        self.succeeded = self
            .succeeded
            .max(count(status.succeeded))
            .max(self.completed.count());
        self.faults += count(status.failed).saturating_sub(self.failed);
        self.failed = self.failed.max(count(status.failed));
        self.next_serial = self
            .next_serial
            .max(self.succeeded.saturating_add(self.failed));
    }
}

/// A set of completion indexes. Those that finish in order take no room.
#[derive(Debug, Default)]
pub struct Indexes {
    all_below: u32,
    others: BTreeSet<u32>,
}

impl Indexes {
    /// As many as a Job may have completions.
    pub const MAX: u32 = 100_000;

    fn insert(&mut self, index: u32) -> bool {
        let is_new = index >= self.all_below && self.others.insert(index);
        while self.others.remove(&self.all_below) {
            self.all_below += 1;
        }
        is_new
    }

    fn count(&self) -> u32 {
        self.all_below + self.others.len() as u32
    }

    pub fn missing(&self, below: u32) -> impl Iterator<Item = u32> {
        (self.all_below..below).filter(|index| !self.others.contains(index))
    }

    fn read(&mut self, text: &str) {
        for range in text.split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            if let (Ok(first), Ok(last)) = (first.parse::<u32>(), last.parse::<u32>()) {
                for index in first..=last.min(Self::MAX) {
                    self.insert(index);
                }
            }
        }
    }

    /// Kubernetes' form: `0-2,5`.
    pub fn text(&self) -> Option<String> {
        let mut ranges: Vec<(u32, u32)> = self
            .all_below
            .checked_sub(1)
            .map(|last| (0, last))
            .into_iter()
            .collect();
        for &index in &self.others {
            match ranges.last_mut() {
                Some((_, last)) if *last + 1 == index => *last = index,
                _ => ranges.push((index, index)),
            }
        }
        let range = |&(first, last): &(u32, u32)| match last - first {
            0 => first.to_string(),
            1 => format!("{first},{last}"),
            _ => format!("{first}-{last}"),
        };
        Some(ranges.iter().map(range).collect::<Vec<_>>().join(",")).filter(|text| !text.is_empty())
    }
}
