//! Hands each of a search's questions to its algorithm.

use proa_api::katib::NameValue;

use crate::bayes::Bayes;
use crate::cmaes::Cmaes;
use crate::history::Stage;
use crate::hyperband::Hyperband;
use crate::nas::{Darts, Enas};
use crate::pbt::Pbt;
use crate::space::Point;
use crate::tpe::Tpe;
use crate::turn::{Pick, Turn};
use crate::{Rng, Space, auto, sobol};

#[derive(Debug)]
pub(crate) enum Sampler {
    Auto,
    Random,
    Grid,
    Sobol,
    Tpe(Tpe),
    Bayes(Bayes),
    Cmaes(Cmaes),
    Hyperband(Hyperband),
    Pbt(Pbt),
    Darts(Darts),
    Enas(Enas),
}

impl Sampler {
    /// `None` while the next suggestion depends on running trials.
    pub fn pick(&mut self, turn: Turn<'_>, index: u32, rng: &mut Rng) -> Option<Pick> {
        let mut pick = match self {
            Self::Grid => return Some(Pick::new(None)),
            Self::Random | Self::Darts(_) => Pick::new(None),
            Self::Auto => auto::pick(turn, index, rng),
            Self::Sobol => Pick::new(sobol::propose(turn, index)),
            Self::Tpe(tpe) => Pick::new(tpe.propose(turn, index, rng)),
            Self::Bayes(bayes) => bayes.pick(turn, index, rng),
            Self::Cmaes(cmaes) => cmaes.pick(turn, rng),
            Self::Hyperband(hyperband) => hyperband.pick(turn, rng)?,
            Self::Pbt(pbt) => pbt.pick(turn, index, rng)?,
            Self::Enas(enas) => Pick::new(enas.propose(turn, rng)),
        };
        pick.point = pick.point.or_else(|| turn.draw(rng));
        Some(pick)
    }

    pub fn is_done(&self, turn: Turn<'_>) -> bool {
        match self {
            Self::Grid => turn.is_exhausted(),
            Self::Hyperband(hyperband) => hyperband.is_done(turn),
            Self::Pbt(_) => false,
            _ => turn.is_exhausted() && turn.budget.max_trials.is_none(),
        }
    }

    pub fn fits_a_model(&self) -> bool {
        matches!(
            self,
            Self::Auto | Self::Tpe(_) | Self::Bayes(_) | Self::Cmaes(_) | Self::Enas(_)
        )
    }

    /// The labels that hold the numbers of a trial's [`Stage`].
    pub fn stage_labels(&self) -> &'static [&'static str] {
        match self {
            Self::Bayes(_) => &["proa.dev/acquisition"],
            Self::Cmaes(_) => &["proa.dev/restart", "proa.dev/generation"],
            Self::Hyperband(_) => &["proa.dev/bracket", "proa.dev/rung"],
            Self::Pbt(_) => &[
                "pbt.suggestion.katib.kubeflow.org/generation",
                "proa.dev/member",
            ],
            _ => &[],
        }
    }

    /// Drops whatever was worked out from the trials of `stage`, which have changed.
    pub fn revise(&mut self, stage: Option<Stage>) {
        if let (Self::Cmaes(cmaes), Some(stage)) = (self, stage) {
            cmaes.revise(stage);
        }
    }

    /// What a trial at `point` is assigned, and the inactive parameters.
    pub fn assignments(
        &self,
        space: &Space,
        point: &[f64],
        stage: Option<Stage>,
    ) -> (Vec<NameValue>, Vec<NameValue>) {
        match (self, stage) {
            (Self::Darts(darts), _) => (darts.assignments(), Vec::new()),
            (Self::Enas(enas), _) => (enas.assignments(point), Vec::new()),
            (Self::Hyperband(hyperband), Some(stage)) => {
                let (mut active, inactive) = space.assignments(point);
                hyperband.add_resource(&mut active, point, stage);
                (active, inactive)
            }
            _ => space.assignments(point),
        }
    }

    /// The point that has these assignments.
    pub fn point(&self, space: &Space, assignments: &[NameValue]) -> Option<Point> {
        match self {
            Self::Darts(_) => Some(space.nth(0)),
            Self::Enas(enas) => enas.point(assignments),
            _ => space.point(assignments),
        }
    }

    pub fn choice(&self, turn: Turn<'_>) -> Option<String> {
        matches!(self, Self::Auto).then(|| auto::explain(turn))
    }

    pub fn checkpoint_folder(&self) -> Option<&str> {
        match self {
            Self::Pbt(pbt) => Some(&pbt.folder),
            _ => None,
        }
    }
}
