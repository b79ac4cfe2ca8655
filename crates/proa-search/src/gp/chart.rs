//! Turns points into the *places* that a process measures distances between.
//!
//! A place has one number for each modelled axis: a range's position in unit space, or a
//! choice's position in its list. Gaps count up to 1, so any two choices are equally far apart.

use super::Observation;
use crate::Space;
use crate::dimension::Dimension;
use crate::evidence::Evidence;

pub(crate) struct Chart<'a> {
    pub space: &'a Space,
    pub axes: Vec<usize>,
}

impl<'a> Chart<'a> {
    /// A chart of every axis that has more than one value.
    pub fn new(space: &'a Space) -> Self {
        Self {
            space,
            axes: space.free_axes().collect(),
        }
    }

    pub fn place(&self, point: &[f64]) -> Vec<f64> {
        let number = |axis: &usize| match (&self.space.dimensions[*axis], point[*axis]) {
            (Dimension::Range(_), at) if at.is_nan() => 0.5,
            (Dimension::Range(range), at) => range.unit(at),
            (Dimension::Choice(_), at) if at.is_nan() => -1.0,
            (Dimension::Choice(_), at) => at,
        };
        self.axes.iter().map(number).collect()
    }

    /// Best first. A failure counts as the worst result, so that the search moves away.
    pub fn observations<'e>(&self, evidence: &Evidence<'e>) -> Vec<Observation<'e>> {
        let worst = evidence.scored.last().map_or(0.0, |one| one.loss);
        let scored = evidence.scored.iter().map(|one| (one.point, one.loss));
        let all = scored.chain(evidence.failed.iter().map(|point| (*point, worst)));
        all.map(|(point, loss)| Observation {
            point,
            place: self.place(point),
            loss,
        })
        .collect()
    }
}

/// The squared gap between two places on each axis.
pub(super) fn gaps<'a>(one: &'a [f64], other: &'a [f64]) -> impl Iterator<Item = f64> + 'a {
    one.iter()
        .zip(other)
        .map(|(a, b)| (a - b) * (a - b))
        .map(|gap| if gap < 1.0 { gap } else { 1.0 })
}
