//! Decides from learning curves which trials to stop early.
//!
//! Invariants:
//! - A value that is not finite counts as a step, and is left out of every comparison.
//!   A trial that has no other is the worst.
//! - Memory grows with the logarithm of a curve's length, and not with the number of trials.

use std::collections::BTreeMap;

use proa_api::katib::{Algorithm, Objective, Strategy};
use proa_api::{FieldPath, Problems, choices};

use crate::settings::Settings;

const RULES: [&str; 2] = ["medianstop", "asha"];
/// Of the trials that have ended, the newest so many are compared with.
pub const MOST_PEERS: usize = 1000;

#[derive(Debug)]
pub struct Stopper {
    rule: Rule,
    first_step: u64,
    least_peers: usize,
    /// A trial stands by its latest value, not by its best.
    takes_latest: bool,
    running: BTreeMap<u32, Curve>,
    ended: BTreeMap<u32, Curve>,
}

#[derive(Clone, Copy, Debug)]
enum Rule {
    /// Stops a trial that is worse than the median of the succeeded ones' averages so far.
    Median,
    /// At each rung, lets one trial in `eta` go on.
    Halving { eta: f64 },
}

#[derive(Debug, Default)]
struct Curve {
    steps: u64,
    standing: Option<f64>,
    /// Of the finite losses.
    mean: Option<f64>,
    finite: u64,
    /// What is compared at each marked step so far, and the last such step.
    marks: Vec<Option<f64>>,
    marked_step: u64,
    judged_marks: usize,
    has_succeeded: bool,
}

#[derive(Debug, PartialEq)]
pub struct Verdict {
    pub step: u64,
    /// What the trial was compared with, in words.
    pub reason: String,
}

impl Stopper {
    pub fn new(rule: &Algorithm, objective: &Objective, problems: &mut Problems) -> Option<Self> {
        let (name, at) = (
            &*rule.algorithm_name.to_ascii_lowercase(),
            FieldPath::of("spec.earlyStopping"),
        );
        if !RULES.contains(&name) {
            problems.error(
                at.child("algorithmName"),
                format!("`{name}` is not a stopping rule"),
                choices(name, RULES),
            );
            return None;
        }
        if rule.service.is_some() {
            problems.error(
                at.child("service"),
                "a stopping rule cannot be a service",
                "remove it",
            );
        }
        if !objective.additional_objectives.is_empty() {
            problems.error(
                at.clone(),
                "a stopping rule judges one objective, and there are several",
                "remove it, or `additionalObjectives`",
            );
        }
        let mut settings = Settings::new(
            name,
            at.child("algorithmSettings"),
            &rule.algorithm_settings,
            problems,
        );
        let (rule, first_step, least_peers) = match name {
            "medianstop" => (Rule::Median, 4, 3),
            _ => (
                Rule::Halving {
                    eta: settings.number("eta", 1.1..=1e9).unwrap_or(3.0),
                },
                1,
                1,
            ),
        };
        let stopper = Self {
            rule,
            first_step: settings
                .whole("start_step", 1..=1_000_000_000)
                .unwrap_or(first_step) as u64,
            least_peers: settings
                .whole("min_trials_required", 1..=MOST_PEERS)
                .unwrap_or(least_peers),
            takes_latest: objective.strategy(&objective.objective_metric_name) == Strategy::Latest,
            running: BTreeMap::new(),
            ended: BTreeMap::new(),
        };
        settings.finish();
        Some(stopper)
    }

    /// Adds a step to the curve of trial `index`.
    pub fn report(&mut self, index: u32, loss: Option<f64>) {
        let curve = self.running.entry(index).or_default();
        curve.steps += 1;
        if let Some(loss) = loss.filter(|loss| loss.is_finite()) {
            let best = curve.standing.filter(|_| !self.takes_latest);
            curve.standing = Some(best.map_or(loss, |best| best.min(loss)));
            curve.finite += 1;
            let (mean, count) = (curve.mean.unwrap_or(loss), curve.finite as f64);
            curve.mean = Some(mean + (loss / count - mean / count));
        }
        let (next_mark, mark) = match self.rule {
            // Every step at first, and later one in each hundredth of the way.
            Rule::Median => (curve.marked_step + 1 + curve.marked_step / 100, curve.mean),
            Rule::Halving { eta } => (
                (curve.marked_step as f64 * eta).ceil() as u64,
                curve.standing,
            ),
        };
        if curve.steps >= next_mark.max(self.first_step) {
            curve.marked_step = curve.steps;
            curve.marks.push(mark);
        }
    }

    /// Keeps a whole curve to compare others with.
    pub fn finish(&mut self, index: u32, has_succeeded: bool) {
        if let Some(curve) = self.running.remove(&index) {
            self.ended.insert(
                index,
                Curve {
                    has_succeeded,
                    ..curve
                },
            );
        }
        if self.ended.len() > MOST_PEERS {
            self.ended.pop_first();
        }
    }

    pub fn forget(&mut self, index: u32) {
        self.running.remove(&index);
        self.ended.remove(&index);
    }

    /// Takes it that a trial which is beyond a rung was judged there.
    pub fn resume(&mut self, index: u32) {
        if let Some(curve) = self
            .running
            .get_mut(&index)
            .filter(|curve| curve.steps > curve.marked_step)
        {
            curve.judged_marks = curve.marks.len();
        }
    }

    /// Whether to stop a running trial now. Halving judges it once at each rung.
    pub fn judge(&mut self, index: u32) -> Option<Verdict> {
        let curve = self.running.get_mut(&index)?;
        let mark = curve.marks.len().checked_sub(1)?;
        let is_new_mark = std::mem::replace(&mut curve.judged_marks, mark + 1) <= mark;
        let curve = &self.running[&index];
        match self.rule {
            Rule::Median => self.judge_by_median(curve, mark),
            Rule::Halving { eta } if is_new_mark => self.judge_by_rank(curve, mark, eta),
            Rule::Halving { .. } => None,
        }
    }

    fn judge_by_median(&self, curve: &Curve, mark: usize) -> Option<Verdict> {
        let peers = self.ended.values().filter(|peer| peer.has_succeeded);
        let mut means: Vec<f64> = peers
            .filter_map(|peer| *peer.marks.get(mark).unwrap_or(&peer.mean))
            .collect();
        means.sort_by(f64::total_cmp);
        let count = Some(means.len()).filter(|count| *count >= self.least_peers)?;
        let median = means[count / 2].midpoint(means[(count - 1) / 2]);
        (curve.standing.unwrap_or(f64::INFINITY) > median).then(|| Verdict {
            step: curve.steps,
            reason: format!("it was worse than the median of {count} that succeeded"),
        })
    }

    fn judge_by_rank(&self, curve: &Curve, rung: usize, eta: f64) -> Option<Verdict> {
        let own = curve.marks[rung];
        let all = self.ended.values().chain(self.running.values());
        let (mut count, mut better) = (usize::from(own.is_none()), 0);
        for loss in all.filter_map(|peer| *peer.marks.get(rung)?) {
            count += 1;
            better += usize::from(own.is_none_or(|own| loss < own));
        }
        let seats = ((count as f64 / eta) as usize).max(1);
        (count > self.least_peers && better >= seats).then(|| Verdict {
            step: curve.marked_step,
            reason: format!("it came {} of the {count} that got so far", better + 1),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const NAN: f64 = f64::NAN;

    /// Runs the curves one after another, and gives the step at which each was stopped.
    fn stops(name: &str, settings: &[(&str, &str)], curves: &[&[f64]]) -> Vec<Option<u64>> {
        let settings: Vec<_> = settings
            .iter()
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();
        let rule =
            serde_json::from_value(json!({"algorithmName": name, "algorithmSettings": settings}))
                .unwrap();
        let mut stopper = Stopper::new(&rule, &Objective::default(), &mut Problems::new()).unwrap();
        let run = |(index, curve): (u32, &&[f64])| {
            let verdict = curve.iter().find_map(|loss| {
                stopper.report(index, Some(*loss));
                stopper.judge(index)
            });
            stopper.finish(index, verdict.is_none());
            verdict.map(|verdict| verdict.step)
        };
        (0..).zip(curves).map(run).collect()
    }

    #[test]
    fn the_median_rule_judges_every_report_from_the_first_step() {
        for (case, peers, candidate, expected) in [
            (
                "a mean would be 34",
                [&[1.0; 3][..], &[2.0; 3], &[99.0; 3]],
                &[3.0; 3][..],
                Some(2),
            ),
            (
                "a mean would be -32",
                [&[1.0; 3], &[2.0; 3], &[-99.0; 3]],
                &[1.0; 3],
                None,
            ),
            (
                "falls behind later",
                [&[4.0, 4.0, 4.0, 0.0, 0.0]; 3],
                &[3.5; 5],
                Some(4),
            ),
            ("its best counts", [&[1.0; 3]; 3], &[0.5, 9.0, 9.0], None),
            (
                "a peer's NaN",
                [&[0.0; 3], &[0.0; 3], &[NAN, 0.0, 0.0]],
                &[-100.0; 3],
                None,
            ),
            (
                "too few peers have a value",
                [&[0.0; 3], &[0.0; 3], &[NAN; 3]],
                &[1.0; 3],
                None,
            ),
            ("its own NaN", [&[0.0; 3]; 3], &[NAN, NAN, 1.0], Some(2)),
            ("shorter peers", [&[1.0]; 3], &[2.0; 3], Some(2)),
            ("equal", [&[0.1; 9]; 3], &[0.1; 9], None),
        ] {
            let found = stops(
                "medianstop",
                &[("start_step", "2")],
                &[&peers[..], &[candidate]].concat(),
            );
            assert_eq!(found, [None, None, None, expected], "{case}");
        }
    }

    #[test]
    fn halving_lets_a_third_go_on_at_each_rung() {
        let early_promise = [4.0, 4.0, 4.0, 4.0, 0.0];
        let curves = [
            &[5.0, 3.0, 1.0, 1.0][..],
            &[6.0; 9],
            &early_promise,
            &[3.0, 2.0, 0.5, 0.5],
            &[7.0; 9],
            &[3.5; 9],
        ];
        assert_eq!(
            stops("asha", &[], &curves),
            [None, Some(1), Some(3), None, Some(1), Some(3)]
        );
        assert_eq!(
            stops(
                "asha",
                &[
                    ("start_step", "2"),
                    ("eta", "2"),
                    ("min_trials_required", "2")
                ],
                &curves[..3]
            ),
            [None, None, Some(2)]
        );
    }

    #[test]
    fn halving_stops_a_diverged_trial_only_where_others_have_values() {
        assert_eq!(
            stops("asha", &[], &[&[NAN, 1.0, 1.0], &[NAN; 9]]),
            [None, Some(3)]
        );
    }

    #[test]
    fn long_curves_and_many_trials_take_little_room() {
        let rule = Algorithm {
            algorithm_name: "medianstop".into(),
            ..Algorithm::default()
        };
        let mut stopper = Stopper::new(&rule, &Objective::default(), &mut Problems::new()).unwrap();
        (0..1_000_000).for_each(|_| stopper.report(5000, Some(f64::MAX)));
        assert!(stopper.running[&5000].marks.len() < 1100);
        assert_eq!(stopper.running[&5000].mean, Some(f64::MAX));
        for index in 0..5000 {
            stopper.report(index, Some(1.0));
            stopper.finish(index, true);
        }
        assert_eq!(stopper.ended.len(), MOST_PEERS);
    }
}
