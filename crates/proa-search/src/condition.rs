//! Parameters that are searched only where an earlier one has certain values.

use std::collections::BTreeSet;

use proa_api::katib::Parameter;
use proa_api::{FieldPath, Problems, choices};

use crate::dimension::Dimension;

#[derive(Clone, Debug)]
pub(crate) struct Condition {
    /// An earlier axis, whose values can be counted.
    pub axis: usize,
    /// Positions among its values.
    pub positions: BTreeSet<u64>,
}

impl Condition {
    /// The condition of the parameter on `axis`. `dimensions` lacks those that were refused.
    pub fn read(
        parameters: &[Parameter],
        dimensions: &[Option<Dimension>],
        axis: usize,
        at: &FieldPath,
        problems: &mut Problems,
    ) -> Option<Self> {
        let when = parameters[axis].when.as_ref()?;
        let name = &when.parameter;
        let earlier = || parameters[..axis].iter().map(|one| &*one.name);
        let Some(parent) = earlier().position(|found| found == name) else {
            let help = match parameters[axis + 1..].iter().any(|one| one.name == *name) {
                true => format!("move `{name}` above this parameter"),
                false => choices(name, earlier()),
            };
            let message = format!("`{name}` is not an earlier parameter");
            problems.error(at.child("parameter"), message, help);
            return None;
        };
        let dimension = dimensions[parent].as_ref()?;
        let Some(count) = dimension.count() else {
            let message = format!("`{name}` is continuous, so it never takes a given value");
            problems.error(
                at.child("parameter"),
                message,
                "give it a `step`, or a `list`",
            );
            return None;
        };
        if when.values.is_empty() {
            let help = format!("list the values of `{name}` under which this parameter matters");
            problems.error(at.child("values"), "the condition never holds", help);
        }
        let mut positions = BTreeSet::new();
        for (index, text) in when.values.iter().enumerate() {
            match dimension.find(text) {
                Ok(_) if count == 1 => _ = positions.insert(0),
                Ok(coordinate) => _ = positions.insert(coordinate as u64),
                Err(help) => {
                    let message = format!("`{text}` is not a value of `{name}`");
                    problems.error(at.child("values").index(index), message, help);
                }
            }
        }
        Some(Self {
            axis: parent,
            positions,
        })
    }
}
