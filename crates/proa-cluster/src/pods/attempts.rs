//! Decides which stored attempts count.
//!
//! Invariant: once its Pod is over or unknown, an attempt counts only if it was seen to end
//! well. So one that was killed while proa was away, and never said so, does not.

use std::collections::HashMap;

use proa_records::Attempt;

use super::Member;
use super::facts::Primary;

/// How an attempt's samples came.
#[derive(Clone, Copy)]
pub enum Channel {
    /// From the launcher, which counts its own starts.
    Launcher,
    Log,
    Grpc,
}

const LAUNCHER: &str = "launcher";
const GRPC: &str = "grpc";

pub fn name(pod_uid: &str, channel: Channel, number: u32) -> String {
    let channel = match channel {
        Channel::Launcher => LAUNCHER,
        Channel::Log => "log",
        Channel::Grpc => GRPC,
    };
    format!("{pod_uid}/{channel}/{number}")
}

fn parse(attempt: &Attempt) -> Option<(&str, &str, u32)> {
    let (pod, rest) = attempt.name.split_once('/')?;
    let (channel, number) = rest.split_once('/')?;
    Some((pod, channel, number.parse().ok()?))
}

/// The ends to record, as names and whether they failed. `is_final` when the trial is ending.
pub fn ends<'a>(
    attempts: &'a [Attempt],
    pods: &HashMap<String, Member>,
    is_final: bool,
) -> Vec<(&'a str, bool)> {
    let mut starts = HashMap::new();
    for (pod, _, number) in attempts
        .iter()
        .filter_map(parse)
        .filter(|(_, channel, _)| *channel == LAUNCHER)
    {
        starts
            .entry(pod)
            .and_modify(|last: &mut u32| *last = number.max(*last))
            .or_insert(number);
    }
    let failed = |attempt: &Attempt| {
        let (pod, channel, number) = parse(attempt)?;
        let Some(Member { facts, .. }) = pods.get(pod) else {
            return (is_final && !attempt.ended).then_some(true);
        };
        let last = if channel == LAUNCHER {
            starts[pod]
        } else {
            facts.attempt
        };
        let is_being_killed = is_final && facts.is_stopping && !facts.is_quiet();
        if facts.has_failed || number < last || is_being_killed {
            Some(true)
        } else if attempt.ended {
            None
        } else if channel == GRPC {
            (facts.primary == Primary::Succeeded || facts.is_over).then_some(false)
        } else {
            // A part of the output could give a wrong best value.
            (is_final && facts.is_quiet()).then_some(true)
        }
    };
    let open = attempts.iter().filter(|attempt| !attempt.failed);
    open.filter_map(|attempt| Some((attempt.name.as_str(), failed(attempt)?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::super::facts::Facts;
    use super::*;

    #[test]
    fn an_attempt_counts_only_if_it_ended_well_or_still_runs() {
        let running = Facts {
            primary: Primary::Running,
            ..Facts::default()
        };
        let succeeded = Facts {
            primary: Primary::Succeeded,
            ..Facts::default()
        };
        let restarted = Facts {
            attempt: 1,
            ..succeeded.clone()
        };
        let evicted = running.gone();
        for (case, pod, stored, expected) in [
            (
                "complete",
                Some(&succeeded),
                &[("p/launcher/0", true)][..],
                &[][..],
            ),
            (
                "still runs at the deadline",
                Some(&running),
                &[("p/launcher/0", false)],
                &[],
            ),
            (
                "incomplete",
                Some(&succeeded),
                &[("p/log/0", false)],
                &[("p/log/0", true)],
            ),
            (
                "pushed",
                Some(&succeeded),
                &[("p/grpc/0", false)],
                &[("p/grpc/0", false)],
            ),
            (
                "evicted",
                Some(&evicted),
                &[("p/grpc/0", false), ("p/launcher/0", true)],
                &[("p/grpc/0", true), ("p/launcher/0", true)],
            ),
            (
                "vanished unseen",
                None,
                &[("p/grpc/0", false), ("q/launcher/0", true)],
                &[("p/grpc/0", true)],
            ),
            (
                "pushed before a restart",
                Some(&restarted),
                &[("p/grpc/0", false), ("p/grpc/1", true)],
                &[("p/grpc/0", true)],
            ),
            (
                "killed before a restart",
                Some(&restarted),
                &[("p/launcher/0", false), ("p/launcher/1", true)],
                &[("p/launcher/0", true)],
            ),
            (
                "the launcher missed a start",
                Some(&restarted),
                &[("p/launcher/0", true)],
                &[],
            ),
        ] {
            let attempts: Vec<_> = stored
                .iter()
                .map(|(name, ended)| Attempt {
                    name: (*name).into(),
                    ended: *ended,
                    failed: false,
                })
                .collect();
            let pods = pod
                .map(|facts| ("p".to_owned(), Member::new(facts.clone())))
                .into_iter()
                .collect();
            assert_eq!(ends(&attempts, &pods, true), expected, "{case}");
        }
    }
}
