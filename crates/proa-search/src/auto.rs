//! Chooses a method by the space, the budget and the history.

use crate::evidence::Evidence;
use crate::gp::{Acquisition, Chart, Hunt, Process};
use crate::space::Point;
use crate::tpe::Tpe;
use crate::turn::{Pick, Turn};
use crate::{Rng, bayes, sobol};

/// Beyond these a Gaussian process is slow, and no longer sees all that is known.
const MOST_AXES: usize = 24;
const MOST_RESULTS: usize = 250;

enum Plan {
    /// One point leaves nothing to model.
    Only,
    /// The budget ends before a model could be fitted.
    Spread,
    Process {
        startup: usize,
    },
    WideTpe,
    LateTpe,
}

fn plan(turn: Turn<'_>) -> Plan {
    let axes = turn.space.free_axes().count();
    let budget = turn
        .budget
        .max_trials
        .map_or(usize::MAX, |most| most as usize);
    let startup = (2 * axes + 2).clamp(6, 16).min(budget / 3).max(3);
    let is_cold = turn.history.learned().nth(startup - 1).is_none();
    if axes == 0 {
        Plan::Only
    } else if is_cold && budget <= startup.max(turn.budget.parallel as usize) {
        Plan::Spread
    } else if axes > MOST_AXES {
        Plan::WideTpe
    } else if turn.history.scored() > MOST_RESULTS {
        Plan::LateTpe
    } else {
        Plan::Process { startup }
    }
}

pub(crate) fn pick(turn: Turn<'_>, index: u32, rng: &mut Rng) -> Pick {
    Pick::new(match plan(turn) {
        Plan::Process { startup } if turn.history.scored() >= startup => improve(turn, index, rng),
        Plan::Only | Plan::Spread | Plan::Process { .. } => sobol::propose(turn, index),
        Plan::WideTpe | Plan::LateTpe => Tpe::JOINT.propose(turn, index, rng),
    })
}

/// It is stored in a status, so it holds nothing that changes with each trial.
pub(crate) fn explain(turn: Turn<'_>) -> String {
    match plan(turn) {
        Plan::Only => "The only point, since no parameter has a second value".into(),
        Plan::Spread => {
            "A Sobol sequence, since every trial starts before there are results to learn from"
                .into()
        }
        Plan::Process { startup } => format!(
            "A Gaussian process and TPE in turns, after {startup} results from a Sobol sequence, since that needs the fewest trials for up to {MOST_AXES} parameters"
        ),
        Plan::WideTpe => {
            format!("Multivariate TPE, since there are more than {MOST_AXES} parameters")
        }
        Plan::LateTpe => {
            format!("Multivariate TPE, since there are more than {MOST_RESULTS} results")
        }
    }
}

/// Searches the whole space and the best trial's surroundings in turn. Every third trial is
/// TPE's, which goes by ranks alone and so leads on where the process has a wrong picture.
fn improve(turn: Turn<'_>, index: u32, rng: &mut Rng) -> Option<Point> {
    let is_local = match index % 3 {
        0 => return Tpe::JOINT.propose(turn, index, rng),
        phase => phase == 1,
    };
    let chart = Chart::new(turn.space);
    let evidence = Evidence::gather(turn.history, bayes::LIMITS, rng);
    let observations = chart.observations(&evidence);
    let mut process = Process::fit(&observations);
    let radius = is_local.then(|| {
        let leader = &observations[process.leader].place;
        let mut distances: Vec<_> = observations
            .iter()
            .map(|one| process.distance(&one.place, leader))
            .collect();
        distances.sort_by(f64::total_cmp);
        (distances[(chart.axes.len() + 2).min(distances.len() - 1)] / chart.axes.len() as f64)
            .sqrt()
    });
    for point in &evidence.running {
        process.add_running(chart.place(point));
    }
    let acquisition = Acquisition::ExpectedImprovement;
    Hunt {
        turn,
        chart: &chart,
        process: &process,
        observations: &observations,
        acquisition,
        radius,
        climbs: true,
    }
    .best(rng)
}
