//! An Experiment's parameters as a space that can be searched.
//!
//! Invariant: a point is [`INACTIVE`] on exactly the axes whose conditions fail, so equal
//! trials have equal points.

use std::collections::{HashMap, HashSet};

use proa_api::katib::{NameValue, Parameter};
use proa_api::{FieldPath, Problems};

use crate::Rng;
use crate::condition::Condition;
use crate::dimension::{Dimension, Range};
use crate::numbering::Numbering;
use crate::parameter::dimension;

const MOST_PARAMETERS: usize = 1000;
pub(crate) const INACTIVE: f64 = f64::NAN;

/// One coordinate for each dimension.
pub(crate) type Point = Box<[f64]>;

#[derive(Clone, Debug)]
pub struct Space {
    pub(crate) names: Vec<String>,
    pub(crate) dimensions: Vec<Dimension>,
    pub(crate) conditions: Vec<Option<Condition>>,
    numbering: Option<Numbering>,
}

impl Space {
    /// `at` is the place of the list of parameters.
    pub fn new(parameters: &[Parameter], at: &FieldPath, problems: &mut Problems) -> Option<Self> {
        if !(1..=MOST_PARAMETERS).contains(&parameters.len()) {
            let help = format!(
                "list from 1 to {MOST_PARAMETERS}, each with `name`, `parameterType` and `feasibleSpace`"
            );
            problems.error(
                at.clone(),
                format!("there are {} parameters", parameters.len()),
                help,
            );
            return None;
        }
        let mut found = Problems::new();
        let mut names = HashSet::new();
        let (mut dimensions, mut conditions) = (Vec::new(), Vec::new());
        for (axis, parameter) in parameters.iter().enumerate() {
            let (at, name) = (at.index(axis), &parameter.name);
            if name.is_empty() {
                found.error(at.child("name"), "the parameter has no name", "give it one");
            } else if !names.insert(name) {
                found.error(
                    at.child("name"),
                    format!("`{name}` is declared twice"),
                    "rename or remove one",
                );
            }
            dimensions.push(dimension(parameter, &at, &mut found));
            conditions.push(Condition::read(
                parameters,
                &dimensions,
                axis,
                &at.child("when"),
                &mut found,
            ));
        }
        let is_sound = !found.has_errors();
        problems.extend(found);
        let dimensions: Vec<_> = dimensions.into_iter().collect::<Option<_>>()?;
        is_sound.then(|| Self {
            names: parameters.iter().map(|one| one.name.clone()).collect(),
            numbering: Numbering::new(&dimensions, &conditions),
            dimensions,
            conditions,
        })
    }

    /// A space of nameless choices, with this many on each axis.
    pub(crate) fn of_choices(counts: impl IntoIterator<Item = usize>) -> Self {
        let choice = |count| Dimension::Choice(vec![String::new(); count]);
        let dimensions: Vec<_> = counts.into_iter().map(choice).collect();
        let conditions = vec![None; dimensions.len()];
        Self {
            names: vec![String::new(); dimensions.len()],
            numbering: Numbering::new(&dimensions, &conditions),
            dimensions,
            conditions,
        }
    }

    /// How many points there are, unless they are too many to count.
    pub fn size(&self) -> Option<u64> {
        self.numbering.as_ref().map(|numbering| numbering.size)
    }

    /// The axes that have more than one value.
    pub(crate) fn free_axes(&self) -> impl Iterator<Item = usize> {
        (0..self.dimensions.len()).filter(|axis| self.dimensions[*axis].count() != Some(1))
    }

    /// The ranges that have more than one value.
    pub(crate) fn free_ranges(&self) -> impl Iterator<Item = &Range> {
        self.dimensions.iter().filter_map(Dimension::movable)
    }

    /// Point number `number` of [`Self::size`].
    pub(crate) fn nth(&self, number: u64) -> Point {
        let numbering = self.numbering.as_ref().expect("the space has a size");
        numbering.nth(&self.dimensions, number)
    }

    /// Whether the condition on `axis` holds, given the coordinates before it.
    pub(crate) fn is_active(&self, axis: usize, point: &[f64]) -> bool {
        self.conditions[axis].as_ref().is_none_or(|condition| {
            let coordinate = point[condition.axis];
            let is_fixed = self.dimensions[condition.axis].count() == Some(1);
            !coordinate.is_nan() && (is_fixed || condition.positions.contains(&(coordinate as u64)))
        })
    }

    /// The point that has `coordinate(axis, dimension)` on every active axis.
    pub(crate) fn build(&self, mut coordinate: impl FnMut(usize, &Dimension) -> f64) -> Point {
        let mut point = Vec::with_capacity(self.dimensions.len());
        for (axis, dimension) in self.dimensions.iter().enumerate() {
            point.push(match self.is_active(axis, &point) {
                true => coordinate(axis, dimension),
                false => INACTIVE,
            });
        }
        point.into()
    }

    /// A point from the declared distributions.
    pub(crate) fn draw(&self, rng: &mut Rng) -> Point {
        self.build(|_, dimension| dimension.draw(rng))
    }

    /// The point with these coordinates, and draws on the active axes that have none.
    pub(crate) fn complete(&self, partial: &[f64], rng: &mut Rng) -> Point {
        self.build(|axis, dimension| match partial[axis] {
            missing if missing.is_nan() => dimension.draw(rng),
            coordinate => coordinate,
        })
    }

    /// The values on the active axes, and the first value of each other one.
    pub(crate) fn assignments(&self, point: &[f64]) -> (Vec<NameValue>, Vec<NameValue>) {
        let (mut active, mut inactive) = (Vec::new(), Vec::new());
        for ((name, dimension), at) in self.names.iter().zip(&self.dimensions).zip(point) {
            let (list, at) = match at.is_nan() {
                true => (&mut inactive, dimension.nth(0)),
                false => (&mut active, *at),
            };
            list.push(NameValue {
                name: name.clone(),
                value: dimension.format(at),
            });
        }
        (active, inactive)
    }

    /// Like [`Self::point`], with no coordinate where a value is missing or out of range.
    pub(crate) fn partial_point(&self, assignments: &[NameValue]) -> Point {
        let values: HashMap<_, _> = assignments
            .iter()
            .map(|one| (&one.name, &one.value))
            .collect();
        self.build(|axis, dimension| {
            let text = values.get(&self.names[axis]);
            text.and_then(|text| dimension.parse(text))
                .unwrap_or(INACTIVE)
        })
    }

    pub(crate) fn point(&self, assignments: &[NameValue]) -> Option<Point> {
        let point = self.partial_point(assignments);
        let is_missing = |axis: usize| point[axis].is_nan() && self.is_active(axis, &point);
        (!(0..point.len()).any(is_missing)).then_some(point)
    }
}

/// What equal points share, and no others.
pub(crate) fn key(point: &[f64]) -> Box<[u64]> {
    let bits = |at: &f64| if at.is_nan() { u64::MAX } else { at.to_bits() };
    point.iter().map(bits).collect()
}
