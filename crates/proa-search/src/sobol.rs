//! A scrambled Sobol sequence, which covers a space more evenly than random draws.

use sobol_burley::{NUM_DIMENSIONS, sample};

use crate::shuffle::mix;
use crate::space::Point;
use crate::turn::Turn;

/// The length of one sequence. Further trials and axes take differently scrambled ones.
const LENGTH: u32 = 1 << 16;

/// Point number `index` of the sequence, unless it has been tried.
pub(crate) fn propose(turn: Turn<'_>, index: u32) -> Option<Point> {
    let point = turn.space.build(|axis, dimension| {
        let axis = axis as u32;
        let block = u64::from(index / LENGTH) << 32 | u64::from(axis / NUM_DIMENSIONS);
        let seed = mix(turn.seed ^ mix(block)) as u32;
        dimension.quantile(sample(index % LENGTH, axis % NUM_DIMENSIONS, seed).into())
    });
    turn.is_wanted(&point).then_some(point)
}
