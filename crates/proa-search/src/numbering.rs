//! Numbers the points of a finite space without listing them.
//!
//! Conditions make the axes a forest. An axis *spans* every setting of itself and of the
//! axes that depend on it, and points that differ only on inactive axes are one.

use std::collections::BTreeMap;

use crate::condition::Condition;
use crate::dimension::Dimension;
use crate::space::{INACTIVE, Point};

#[derive(Clone, Debug)]
pub(crate) struct Numbering {
    pub size: u64,
    roots: Vec<usize>,
    spans: Vec<u64>,
    /// For each axis, the positions that make other axes active.
    branches: Vec<BTreeMap<u64, Vec<usize>>>,
}

impl Numbering {
    /// `None` if the points are too many to count.
    pub fn new(dimensions: &[Dimension], conditions: &[Option<Condition>]) -> Option<Self> {
        let mut this = Self {
            size: 0,
            roots: Vec::new(),
            spans: vec![0; dimensions.len()],
            branches: vec![BTreeMap::new(); dimensions.len()],
        };
        for (axis, condition) in conditions.iter().enumerate() {
            let Some(condition) = condition else {
                this.roots.push(axis);
                continue;
            };
            for position in &condition.positions {
                this.branches[condition.axis]
                    .entry(*position)
                    .or_default()
                    .push(axis);
            }
        }
        for (axis, dimension) in dimensions.iter().enumerate().rev() {
            let mut branches = this.branches[axis].values();
            this.spans[axis] = branches.try_fold(dimension.count()?, |span, axes| {
                span.checked_add(this.span(axes)? - 1)
            })?;
        }
        this.size = this.span(&this.roots)?;
        Some(this)
    }

    /// Point number `number` of [`Self::size`].
    pub fn nth(&self, dimensions: &[Dimension], number: u64) -> Point {
        let mut point = vec![INACTIVE; dimensions.len()];
        let mut pending = vec![(&self.roots[..], number)];
        while let Some((axes, mut number)) = pending.pop() {
            for &axis in axes {
                let (position, dependents, rest) = self.locate(axis, number % self.spans[axis]);
                number /= self.spans[axis];
                point[axis] = dimensions[axis].nth(position);
                pending.push((dependents, rest));
            }
        }
        point.into()
    }

    /// The position on `axis` of its setting `number`, the axes that this makes active, and
    /// the number of their setting.
    fn locate(&self, axis: usize, mut number: u64) -> (u64, &[usize], u64) {
        for (&position, axes) in &self.branches[axis] {
            let span = self.span(axes).expect("a part is no larger than the whole");
            match number.checked_sub(position) {
                None => break,
                Some(rest) if rest < span => return (position, axes, rest),
                Some(_) => number -= span - 1,
            }
        }
        (number, &[], 0)
    }

    fn span(&self, axes: &[usize]) -> Option<u64> {
        axes.iter()
            .try_fold(1u64, |span, axis| span.checked_mul(self.spans[*axis]))
    }
}
