//! What an Experiment found, as a table.

use proa_api::katib::Experiment;
use proa_tuning::export::{Row, Table};

use crate::output::{self, brief, plain};

pub const LEADERS: usize = 5;
const MOST_OF_FRONT: usize = 20;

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
    let (count, shown) = (chosen.len(), chosen.len().min(MOST_OF_FRONT));
    let spread = (0..shown).map(|place| &chosen[place * (count - 1) / (shown - 1).max(1)]);
    [headings].into_iter().chain(spread.map(line)).collect()
}

/// `leaders` holds the best trials or, with several objectives, all that have a result.
pub fn print(experiment: &Experiment, leaders: Vec<Row>) -> std::io::Result<()> {
    let (Some(best), objective) = (experiment.best(), &experiment.spec.objective) else {
        return Ok(());
    };
    let (table, is_sole) = (
        Table::new(
            experiment.spec.clone(),
            leaders.into_iter().map(Into::into).collect(),
        ),
        objective.additional_objectives.is_empty(),
    );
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
