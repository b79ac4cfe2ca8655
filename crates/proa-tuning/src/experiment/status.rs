//! An Experiment's status, whose size does not grow with its history.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use proa_api::katib::{ExperimentStatus, Phase};

use super::ledger::Ledger;
use super::plan::Ending;
use crate::names::TrialNames;

/// Counts are exact; each list of names keeps this many of the newest.
const MOST_NAMES: usize = 1000;

/// What a status says beyond the ledger.
#[derive(Default)]
pub struct Remarks<'a> {
    pub ending: Option<&'a Ending>,
    /// Why no trial can be made just now.
    pub trouble: Option<&'a str>,
    /// How many results of a warm start the algorithm has.
    pub learned: usize,
    pub choice: Option<String>,
}

/// The status that follows `old`.
pub fn next(
    old: &ExperimentStatus,
    ledger: &Ledger,
    names: &TrialNames,
    remarks: Remarks<'_>,
    now: &Time,
) -> ExperimentStatus {
    let Remarks {
        ending,
        trouble,
        learned,
        choice,
    } = remarks;
    let mut conditions = old.conditions.clone();
    if !conditions.holds("Created") {
        let message = match learned {
            0 => "The Experiment is created".into(),
            count => format!("The Experiment is created, and starts from {count} earlier results"),
        };
        conditions.set("Created", true, "ExperimentCreated", &message, now);
    }
    match ending {
        Some(ending) => {
            conditions.set(
                "Running",
                false,
                "ExperimentRunning",
                "The Experiment has ended",
                now,
            );
            let kind = if ending.is_success() {
                "Succeeded"
            } else {
                "Failed"
            };
            conditions.remove("Succeeded");
            conditions.remove("Failed");
            conditions.set(kind, true, ending.reason(), &ending.message(), now);
        }
        None => {
            if conditions.holds("Succeeded") {
                conditions.remove("Succeeded");
                conditions.set(
                    "Restarting",
                    true,
                    "ExperimentRestarting",
                    "The budget was raised",
                    now,
                );
            }
            let message = trouble.map_or("The Experiment is running".into(), |why| {
                Ending::Broken(why.into()).message()
            });
            conditions.set("Running", true, "ExperimentRunning", &message, now);
        }
    }
    let list = |phase| {
        let mut newest: Vec<String> = ledger
            .indexes(phase)
            .rev()
            .take(MOST_NAMES)
            .map(|index| names.name(index))
            .collect();
        newest.reverse();
        newest
    };
    ExperimentStatus {
        start_time: old.start_time.clone(),
        idle_seconds: old.idle_seconds,
        completion_time: ending.map(|_| now.clone()),
        last_reconcile_time: old.last_reconcile_time.clone(),
        conditions,
        current_optimal_trial: Some(ledger.best().cloned().unwrap_or_default()),
        trials: ledger.total(),
        trials_pending: ledger.count(Phase::Pending),
        trials_running: ledger.count(Phase::Running),
        trials_succeeded: ledger.count(Phase::Succeeded),
        trials_failed: ledger.count(Phase::Failed),
        trials_killed: ledger.count(Phase::Killed),
        trials_early_stopped: ledger.count(Phase::EarlyStopped),
        trial_metrics_unavailable: ledger.count(Phase::MetricsUnavailable),
        pending_trial_list: list(Phase::Pending),
        running_trial_list: list(Phase::Running),
        succeeded_trial_list: list(Phase::Succeeded),
        failed_trial_list: list(Phase::Failed),
        killed_trial_list: list(Phase::Killed),
        early_stopped_trial_list: list(Phase::EarlyStopped),
        metrics_unavailable_trial_list: list(Phase::MetricsUnavailable),
        pareto_trial_list: ledger
            .front()
            .take(MOST_NAMES)
            .map(|index| names.name(index))
            .collect(),
        algorithm_choice: choice.unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use proa_api::katib::{Experiment, Trial};
    use serde_json::json;

    use super::*;

    fn trial(condition: &str, loss: &str) -> Trial {
        serde_json::from_value(json!({
            "metadata": {"name": loss},
            "spec": {"objective": {"type": "minimize", "objectiveMetricName": "loss"}},
            "status": {
                "conditions": [{"type": condition, "status": "True"}],
                "observation": {"metrics": [{"name": "loss", "min": loss, "max": loss, "latest": loss}]},
            },
        }))
        .unwrap()
    }

    #[test]
    fn counts_are_exact_and_lists_are_bounded() {
        let mut ledger = Ledger::default();
        ledger.record(0, &trial("Succeeded", "text"));
        ledger.record(1, &trial("Failed", "-9"));
        for index in 2..14_641 {
            ledger.record(
                index,
                &trial("Succeeded", &(i64::from(index) - 70).abs().to_string()),
            );
        }
        assert!(
            !ledger.record(5, &trial("Running", "")),
            "late news is not news"
        );
        let names = TrialNames::of(&Experiment::new("e", Default::default()));
        let status = next(
            &ExperimentStatus::default(),
            &ledger,
            &names,
            Remarks::default(),
            &proa_control::now(),
        );
        assert_eq!(
            (status.trials, status.trials_succeeded, status.trials_failed),
            (14_641, 14_640, 1)
        );
        assert_eq!(status.succeeded_trial_list.len(), MOST_NAMES);
        assert_eq!(
            status.succeeded_trial_list.last(),
            Some(&names.name(14_640))
        );
        assert_eq!(status.current_optimal_trial.unwrap().best_trial_name, "0");
    }
}
