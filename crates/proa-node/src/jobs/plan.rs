//! Decides a Job's next step. A Job ends only when none of its Pods is active.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::JobSpec;

use super::tally::Tally;
use crate::reasons::{self, Failure};
use crate::time::after;

const DEFAULT_BACKOFF_LIMIT: i32 = 6;
const MAX_BACKOFF_SECONDS: i64 = 360;
/// The Node has room for no more.
const MAX_ACTIVE: u32 = 1000;

/// Pods that were created and not yet seen: the completion index of each serial.
pub type Unseen = BTreeMap<u32, Option<u32>>;

#[derive(Debug, PartialEq)]
pub enum Step {
    /// One Pod, with this completion index.
    Start(Option<u32>),
    /// The Pods with these serials, for this reason.
    Stop(Vec<u32>, String),
    Wait(Option<Timestamp>),
    Finish(Result<(), Failure>),
}

pub fn backoff_limit(spec: &JobSpec) -> u32 {
    spec.backoff_limit
        .unwrap_or(DEFAULT_BACKOFF_LIMIT)
        .max(0)
        .unsigned_abs()
}

pub fn next_step(
    spec: &JobSpec,
    tally: &Tally,
    unseen: &Unseen,
    started: Timestamp,
    now: Timestamp,
) -> Step {
    let count = |count: i32| count.max(0).unsigned_abs();
    let active = (tally.active.len() + unseen.len()) as u32;
    let running = || {
        tally
            .active
            .values()
            .rev()
            .filter(|pod| pod.stop.is_none())
            .map(|pod| pod.serial)
    };
    let parallelism = spec.parallelism.map_or(1, count).min(MAX_ACTIVE);
    // Without `completions`, the first success means that the work queue is empty.
    let left = match spec.completions {
        Some(completions) => count(completions).saturating_sub(tally.succeeded),
        None if tally.succeeded > 0 => 0,
        None => u32::MAX,
    };
    let suspended = spec.suspend == Some(true);
    // Suspension holds a deadline back, but one second is how a Job is cancelled.
    let deadline = spec
        .active_deadline_seconds
        .filter(|&seconds| !suspended || seconds == 1)
        .map(|s| after(started, s));
    let is_late = deadline.is_some_and(|deadline| deadline <= now) && (left > 0 || active > 0);

    if let Some(failure) = failure(spec, tally, is_late) {
        return match running().collect::<Vec<_>>() {
            _ if active == 0 => Step::Finish(Err(failure)),
            pods if pods.is_empty() => Step::Wait(None),
            pods => Step::Stop(pods, failure.reason),
        };
    }
    if left == 0 && active == 0 {
        return Step::Finish(Ok(()));
    }
    let allowed = if suspended { 0 } else { parallelism };
    let excess = running().count().saturating_sub(allowed as usize);
    if excess > 0 {
        return Step::Stop(running().take(excess).collect(), reasons::RELEASED.into());
    }
    if active >= allowed.min(left) {
        return Step::Wait(deadline);
    }
    let retry = tally
        .streak
        // A failure in the future means that the clock was set back, by an unknown amount.
        .filter(|(_, at)| *at <= after(now, 1))
        .map(|(failures, at)| after(at, MAX_BACKOFF_SECONDS.min(1 << (failures - 1).min(16))));
    if let Some(retry) = retry.filter(|retry| *retry > now) {
        return Step::Wait(Some(deadline.map_or(retry, |deadline| deadline.min(retry))));
    }
    if spec.completion_mode.as_deref() != Some("Indexed") {
        return Step::Start(None);
    }
    let taken: HashSet<_> = tally
        .active
        .values()
        .map(|pod| pod.index)
        .chain(unseen.values().copied())
        .collect();
    let mut free = tally
        .completed
        .missing(spec.completions.map_or(0, count))
        .map(Some);
    free.find(|index| !taken.contains(index))
        .map_or(Step::Wait(deadline), Step::Start)
}

fn failure(spec: &JobSpec, tally: &Tally, is_late: bool) -> Option<Failure> {
    let with_cause = |reason, text: &str| match &tally.last_failure {
        Some(cause) => Failure::new(reason, format!("{text}: {cause}")),
        None => Failure::new(reason, text),
    };
    if tally.permanent.is_some() {
        tally.permanent.clone()
    } else if tally.faults() > backoff_limit(spec) {
        Some(with_cause(
            reasons::BACKOFF_LIMIT_EXCEEDED,
            "Job has reached the specified backoff limit",
        ))
    } else {
        is_late.then(|| {
            with_cause(
                reasons::DEADLINE_EXCEEDED,
                "Job was active longer than specified deadline",
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::batch::v1::JobStatus;

    use super::super::tally::Summary;
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    /// One letter for each Pod: active, succeeded, failed, released.
    fn tally(pods: &str, indexed: bool) -> Tally {
        let mut tally = Tally::default();
        for (serial, letter) in (0..).zip(pods.chars()) {
            let end = match letter {
                'a' => None,
                's' => Some(Ok(())),
                _ => Some(Err(Failure::new("", "it broke"))),
            };
            let stop = (letter == 'r').then(|| reasons::RELEASED.into());
            tally.observe(Summary {
                serial,
                index: indexed.then_some(serial),
                end,
                stop,
                seen_at: at(100),
                ..Summary::default()
            });
        }
        tally
    }

    #[test]
    fn a_job_keeps_to_its_spec() {
        let job = |completions, parallelism| JobSpec {
            completions,
            parallelism: Some(parallelism),
            backoff_limit: Some(3),
            ..JobSpec::default()
        };
        let indexed = JobSpec {
            completion_mode: Some("Indexed".into()),
            ..job(Some(9), 2)
        };
        let late = JobSpec {
            active_deadline_seconds: Some(5),
            ..job(Some(1), 1)
        };
        let suspended = JobSpec {
            suspend: Some(true),
            ..late.clone()
        };
        let stop = |pods: &[u32], reason: &str| Step::Stop(pods.into(), reason.into());
        let spent = Failure::new(
            "BackoffLimitExceeded",
            "Job has reached the specified backoff limit: it broke",
        );
        for (case, spec, pods, expected) in [
            ("fills a slot", job(Some(3), 2), "a", Step::Start(None)),
            (
                "starts no more than are left",
                job(Some(3), 2),
                "ssa",
                Step::Wait(None),
            ),
            ("completes", job(Some(2), 2), "sfs", Step::Finish(Ok(()))),
            (
                "has nothing to do",
                job(Some(0), 1),
                "",
                Step::Finish(Ok(())),
            ),
            ("drains a work queue", job(None, 3), "sa", Step::Wait(None)),
            (
                "doubles its delay",
                job(None, 1),
                "fff",
                Step::Wait(Some(at(104))),
            ),
            (
                "forgets the delay on success",
                job(Some(2), 1),
                "fffs",
                Step::Start(None),
            ),
            (
                "stops the others first",
                job(Some(9), 2),
                "ffffa",
                stop(&[4], "BackoffLimitExceeded"),
            ),
            ("gives up", job(None, 1), "ffff", Step::Finish(Err(spent))),
            (
                "released Pods are free",
                job(None, 1),
                "rrrrr",
                Step::Start(None),
            ),
            (
                "sheds the newest",
                job(Some(9), 1),
                "aaa",
                stop(&[2, 1], "Released"),
            ),
            ("retries an index", indexed, "sfsa", Step::Start(Some(1))),
            ("is late", late.clone(), "a", stop(&[0], "DeadlineExceeded")),
            (
                "finished before anyone looked",
                late,
                "s",
                Step::Finish(Ok(())),
            ),
            (
                "has no deadline while suspended",
                suspended,
                "r",
                Step::Wait(None),
            ),
        ] {
            let tally = tally(pods, spec.completion_mode.is_some());
            assert_eq!(
                next_step(&spec, &tally, &Unseen::new(), at(0), at(101)),
                expected,
                "{case}"
            );
        }
    }

    #[test]
    fn the_status_remembers_deleted_pods() {
        let mut tally = tally("sf", true);
        let indexes = Some("1-2,4,6,7".into());
        tally.resume(&JobStatus {
            succeeded: Some(5),
            failed: Some(2),
            completed_indexes: indexes,
            ..JobStatus::default()
        });
        assert_eq!(
            (tally.succeeded, tally.faults(), tally.next_serial),
            (6, 2, 8)
        );
        assert_eq!(tally.completed.text().unwrap(), "0-2,4,6,7");
    }
}
