//! Bayesian optimisation with a Gaussian process, under Katib's settings.

use proa_api::FieldPath;

use crate::evidence::{Evidence, Limits};
use crate::gp::{Acquisition, Chart, Hunt, Process};
use crate::history::Id;
use crate::settings::Settings;
use crate::turn::{Pick, Turn};
use crate::{Rng, Space, sobol, weighted};

/// A fit costs the cube of the number of results.
pub(crate) const LIMITS: Limits = Limits {
    best: 100,
    newest: 100,
    running: 100,
};
const MOST_AXES: usize = 100;
/// A trial's label holds a position in this list.
const HEDGED: [Acquisition; 3] = [
    Acquisition::ExpectedImprovement,
    Acquisition::ChanceOfImprovement,
    Acquisition::LowerBound,
];

#[derive(Debug)]
pub(crate) struct Bayes {
    startup_trials: usize,
    /// A position in [`HEDGED`], or `None` to favour whichever has done best.
    acquisition: Option<usize>,
    climbs: bool,
}

impl Bayes {
    pub fn read(settings: &mut Settings<'_>, space: Option<&Space>) -> Self {
        if let Some(axes) = space
            .map(|space| space.free_axes().count())
            .filter(|axes| *axes > MOST_AXES)
        {
            let message = format!(
                "`bayesianoptimization` takes at most {MOST_AXES} parameters, and there are {axes}"
            );
            settings.problems.error(
                FieldPath::of("spec.parameters"),
                message,
                "use `auto` or `tpe`",
            );
        }
        settings.word("base_estimator", &[("GP", ())], &["RF", "ET", "GBRT"]);
        let acquisitions = [
            ("gp_hedge", None),
            ("EI", Some(0)),
            ("PI", Some(1)),
            ("LCB", Some(2)),
        ];
        let optimizers = [("auto", true), ("lbfgs", true), ("sampling", false)];
        Self {
            startup_trials: settings
                .whole("n_initial_points", 0..=usize::MAX)
                .unwrap_or(10),
            acquisition: settings
                .word("acq_func", &acquisitions, &["EIps", "PIps"])
                .flatten(),
            climbs: settings
                .word("acq_optimizer", &optimizers, &[])
                .unwrap_or(true),
        }
    }

    pub fn pick(&self, turn: Turn<'_>, index: u32, rng: &mut Rng) -> Pick {
        let chart = Chart::new(turn.space);
        if turn.history.scored() < self.startup_trials.max(2) || chart.axes.is_empty() {
            return Pick::new(sobol::propose(turn, index));
        }
        let evidence = Evidence::gather(turn.history, LIMITS, rng);
        let observations = chart.observations(&evidence);
        let mut process = Process::fit(&observations);
        for point in &evidence.running {
            process.add_running(chart.place(point));
        }
        let chosen = self
            .acquisition
            .unwrap_or_else(|| hedge(turn, &evidence, rng));
        let hunt = Hunt {
            turn,
            chart: &chart,
            process: &process,
            observations: &observations,
            acquisition: HEDGED[chosen],
            radius: None,
            climbs: self.climbs,
        };
        Pick {
            stage: self.acquisition.is_none().then_some([chosen as u32, 0]),
            ..Pick::new(hunt.best(rng))
        }
    }
}

/// Draws an acquisition, favouring those whose trials rank well.
fn hedge(turn: Turn<'_>, evidence: &Evidence<'_>, rng: &mut Rng) -> usize {
    const GREED: f64 = 3.0;
    let merit = |chosen: u32| {
        let is_its = |id: Id| turn.history.get(id).stage == Some([chosen, 0]);
        let ranks = evidence
            .scored
            .iter()
            .enumerate()
            .filter(|(_, one)| is_its(one.id));
        // Each starts with one best rank, so that all get tried.
        let (sum, count) = ranks.fold((0, 1), |(sum, count), (rank, _)| (sum + rank, count + 1));
        -GREED * sum as f64 / (count * evidence.scored.len()) as f64
    };
    weighted::draw(
        &weighted::softmax((0..HEDGED.len() as u32).map(merit).collect()),
        rng,
    )
}
