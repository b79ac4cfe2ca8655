//! The points that an Experiment asks to try first.

use std::collections::{BTreeMap, HashSet};

use proa_api::{FieldPath, Problems, choices};

use crate::history::History;
use crate::space::{INACTIVE, Point, key};
use crate::{Rng, Space};

pub const MOST_INITIAL_POINTS: usize = 1000;
/// Completions of a partial point before one that was tried is taken.
const DRAWS: usize = 256;

#[derive(Debug, Default)]
pub(crate) struct InitialPoints {
    /// These have no coordinate where the value is left to the algorithm.
    points: Vec<Point>,
    keys: HashSet<Box<[u64]>>,
}

impl InitialPoints {
    pub fn read(
        given: &[BTreeMap<String, String>],
        space: &Space,
        problems: &mut Problems,
    ) -> Self {
        let at = FieldPath::of("spec.initialPoints");
        let mut this = Self::default();
        if given.len() > MOST_INITIAL_POINTS {
            let message = format!("there are {} points", given.len());
            problems.error(at, message, format!("list at most {MOST_INITIAL_POINTS}"));
            return this;
        }
        for (index, values) in given.iter().enumerate() {
            let Some(point) = read_point(values, space, &at.index(index), problems) else {
                continue;
            };
            let is_whole =
                (0..point.len()).all(|axis| point[axis].is_nan() != space.is_active(axis, &point));
            if !is_whole || this.keys.insert(key(&point)) {
                this.points.push(point);
            } else {
                problems.warn(
                    at.index(index),
                    "the point is listed twice, and is tried once",
                    "remove the repeat",
                );
            }
        }
        this
    }

    /// The first point that no trial holds, and its number. `suggested` fills its gaps.
    pub fn next(
        &self,
        suggested: &[f64],
        space: &Space,
        history: &History,
        rng: &mut Rng,
    ) -> Option<(u32, Point)> {
        let (number, given) = (0..)
            .zip(&self.points)
            .find(|(number, _)| !history.has_served(*number))?;
        if self.keys.contains(&key(given)) {
            return Some((number, given.clone()));
        }
        let fill =
            |(given, suggested): (&f64, &f64)| if given.is_nan() { *suggested } else { *given };
        let filled: Point = given.iter().zip(suggested).map(fill).collect();
        let first = space.complete(&filled, rng);
        let others = (0..DRAWS).map(|_| space.complete(given, rng));
        let is_free = |point: &Point| !history.has_tried(point) && !self.keys.contains(&key(point));
        let free = [first.clone()].into_iter().chain(others).find(is_free);
        Some((number, free.unwrap_or(first)))
    }
}

fn read_point(
    values: &BTreeMap<String, String>,
    space: &Space,
    at: &FieldPath,
    problems: &mut Problems,
) -> Option<Point> {
    let mut point = vec![INACTIVE; space.names.len()];
    let mut is_sound = true;
    for (name, text) in values {
        let (message, help) = match space.names.iter().position(|known| known == name) {
            None => (
                format!("`{name}` is not a parameter that is searched"),
                choices(name, space.names.iter().map(|known| &**known)),
            ),
            Some(axis) => match space.dimensions[axis].find(text) {
                Ok(coordinate) => {
                    point[axis] = coordinate;
                    continue;
                }
                Err(help) => (format!("`{text}` is not a value of `{name}`"), help),
            },
        };
        problems.error(at.child(name), message, help);
        is_sound = false;
    }
    if !is_sound {
        return None;
    }
    for (axis, condition) in space.conditions.iter().enumerate() {
        if let Some(condition) = condition
            && !point[axis].is_nan()
            && !space.is_active(axis, &point)
        {
            let (name, parent) = (&space.names[axis], &space.names[condition.axis]);
            problems.error(
                at.child(name),
                format!("the `when` of `{name}` does not hold at this point"),
                format!("remove it, or give `{parent}` a value that its `when` lists"),
            );
        }
    }
    Some(point.into())
}
