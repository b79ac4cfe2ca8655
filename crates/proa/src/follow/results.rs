//! What an Experiment found, as a table.

use proa_api::katib::{Experiment, ExperimentStatus};
use proa_tuning::export::{Row, Table};

use crate::output::{self, brief, plain, spread};

pub const LEADERS: usize = 5;
const MOST_OF_FRONT: usize = 20;

/// How many trials there are of each outcome, in words.
pub fn counts(status: &ExperimentStatus) -> String {
    let counts = [
        (status.trials_succeeded, "succeeded"),
        (status.trials_early_stopped, "stopped early"),
        (status.trials_running, "running"),
        (status.trials_pending, "pending"),
        (status.trials_failed, "failed"),
        (status.trial_metrics_unavailable, "without a metric"),
        (status.trials_killed, "killed"),
    ];
    output::tally(
        &counts.map(|(count, what)| (u64::from(count), what)),
        "no trials",
    )
}

/// Headings, then the best of `chosen` by the first objective.
pub fn rows<'a>(table: &Table, chosen: impl Iterator<Item = &'a Row>) -> Vec<Vec<String>> {
    let mut chosen: Vec<_> = chosen.collect();
    chosen.sort_by(|a, b| a.rank().total_cmp(&b.rank()));
    let (metrics, parameters): (Vec<_>, _) = (table.metrics().collect(), table.parameters());
    let headings = ["TRIAL"]
        .iter()
        .chain(&metrics)
        .chain(&parameters)
        .map(|name| name.to_string())
        .collect();
    let line = |row: &&Row| {
        let values = (metrics.iter().map(|name| row.metrics.get(*name)))
            .chain(parameters.iter().map(|name| row.parameters.get(*name)));
        [row.trial.clone()]
            .into_iter()
            .chain(values.map(|value| brief(value.map_or("-", String::as_str))))
            .collect()
    };
    // A long front is thinned out, so that both of its ends show.
    let shown = spread(&chosen, MOST_OF_FRONT);
    [headings].into_iter().chain(shown.map(line)).collect()
}

/// `leaders` holds the best trials or, with several objectives, all that have a result.
pub fn print(experiment: &Experiment, leaders: Vec<Row>) -> std::io::Result<()> {
    let (Some(best), objective) = (experiment.best(), &experiment.spec.objective) else {
        return Ok(());
    };
    let table = Table::new(
        experiment.spec.clone(),
        leaders.into_iter().map(Into::into).collect(),
    );
    let is_sole = objective.additional_objectives.is_empty();
    let shown = || table.all().filter(|row| is_sole || table.is_optimal(row));
    output::table("", &rows(&table, shown()))?;
    if !is_sole {
        return outln!(
            "\nthe Pareto front has {} of the {} results",
            shown().count(),
            table.rows.len()
        );
    }
    let metric = &objective.objective_metric_name;
    let result = plain(&format!(
        "{metric}={}",
        objective
            .value(&best.observation, metric)
            .unwrap_or_default()
    ));
    outln!(
        "\nbest {result} with {}",
        output::assignments(&best.parameter_assignments, str::to_owned)
    )
}
