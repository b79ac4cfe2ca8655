//! How much each parameter matters: its total effect on a Gaussian process of the results.

use proa_api::katib::{ExperimentSpec, NameValue};
use proa_api::{FieldPath, Problems};
use rand::SeedableRng;

use crate::evidence::bounded;
use crate::gp::{Chart, Observation, Process};
use crate::space::Point;
use crate::{Rng, Space};

const LEAST_RESULTS: usize = 5;
const MOST_RESULTS: usize = 200;
/// Of more parameters than this, only those with the largest effects on their own are modelled.
const MOST_AXES: usize = 32;
/// How many values are read to tell which those are.
const MOST_VALUES: usize = 200_000;
const DRAWS: usize = 512;

/// Each parameter's share of the variation in the loss, largest first. The shares add up to 1.
///
/// `results` has the assignments and the loss of each finished trial. `None` if they are too
/// few, or if nothing varies.
pub fn importance(
    spec: &ExperimentSpec,
    results: &[(Vec<NameValue>, f64)],
) -> Option<Vec<(String, f64)>> {
    let space = Space::new(&spec.parameters, &FieldPath::root(), &mut Problems::new())?;
    let finite: Vec<_> = results
        .iter()
        .filter(|(_, loss)| loss.is_finite())
        .collect();
    let read = |(assignments, loss): &&(Vec<NameValue>, f64)| {
        (space.partial_point(assignments), bounded(*loss))
    };
    let results: Vec<_> = evenly(&finite, (MOST_VALUES / space.names.len()).min(2000))
        .map(read)
        .collect();
    if results.len() < LEAST_RESULTS {
        return None;
    }
    let chart = Chart {
        space: &space,
        axes: likeliest_axes(&space, &results),
    };
    let observations: Vec<_> = evenly(&results, MOST_RESULTS)
        .map(|(point, loss)| Observation {
            point,
            place: chart.place(point),
            loss: *loss,
        })
        .collect();
    if chart.axes.is_empty()
        || observations
            .iter()
            .all(|one| one.loss == observations[0].loss)
    {
        return None;
    }
    let effects = total_effects(&chart, &Process::fit(&observations));
    let total: f64 = effects.iter().sum();
    let mut shares: Vec<_> = space
        .names
        .iter()
        .cloned()
        .zip(effects.iter().map(|effect| effect / total))
        .collect();
    shares.sort_by(|a, b| b.1.total_cmp(&a.1));
    total.is_normal().then_some(shares)
}

/// At most `most` items, from first to last.
fn evenly<T>(items: &[T], most: usize) -> impl Iterator<Item = &T> {
    let count = items.len().min(most);
    (0..count).map(move |n| &items[n * items.len() / count])
}

/// The axes on which the trials differ. If those are too many, the ones along which the mean
/// rank of the loss changes most.
fn likeliest_axes(space: &Space, results: &[(Point, f64)]) -> Vec<usize> {
    const BINS: usize = 4;
    let mut ranked: Vec<_> = results.iter().collect();
    ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
    let effect = |axis: usize| {
        let ranks = ranked
            .iter()
            .enumerate()
            .map(|(rank, (point, _))| (point[axis], rank as f64 - ranked.len() as f64 / 2.0));
        let mut ranks: Vec<_> = ranks.filter(|(at, _)| !at.is_nan()).collect();
        ranks.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut bins = [(0.0, 1.0); BINS];
        let mut seen = 0;
        for equals in ranks.chunk_by(|a, b| a.0 == b.0) {
            let (sum, count) = &mut bins[(seen + equals.len() / 2) * BINS / ranks.len()];
            *sum += equals.iter().map(|(_, rank)| rank).sum::<f64>();
            *count += equals.len() as f64;
            seen += equals.len();
        }
        let effect: f64 = bins.iter().map(|(sum, count)| sum * sum / count).sum();
        (ranks.first()?.0 != ranks.last()?.0).then_some((effect, axis))
    };
    let mut effects: Vec<_> = space.free_axes().filter_map(effect).collect();
    effects.sort_by(|a, b| b.0.total_cmp(&a.0));
    effects
        .into_iter()
        .take(MOST_AXES)
        .map(|(_, axis)| axis)
        .collect()
}

/// For each axis, the squared change in the prediction when it alone is drawn again.
fn total_effects(chart: &Chart<'_>, process: &Process) -> Vec<f64> {
    let space = chart.space;
    let mut rng = Rng::seed_from_u64(0);
    let mut effects = vec![0.0; space.names.len()];
    // Inactive axes hold values too, for when a change of their parent makes them active.
    let mut draw = || -> Vec<f64> {
        space
            .dimensions
            .iter()
            .map(|one| one.draw(&mut rng))
            .collect()
    };
    let predict = |values: &[f64]| process.mean(&chart.place(&space.build(|axis, _| values[axis])));
    for _ in 0..DRAWS.min(8 * DRAWS / chart.axes.len()) {
        let (mut values, others) = (draw(), draw());
        let before = predict(&values);
        for axis in chart.axes.iter().copied() {
            let kept = std::mem::replace(&mut values[axis], others[axis]);
            let change = predict(&values) - before;
            effects[axis] += change * change;
            values[axis] = kept;
        }
    }
    effects
}
