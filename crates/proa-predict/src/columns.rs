//! Matches a batch's columns with a model's features.

use std::collections::HashMap;

use crate::{Batch, Data, Error, Metadata, Tensor, listed};

/// One feature's values: every `step`th element of a tensor, from `first` on.
#[derive(Clone, Copy)]
pub struct Column<'a> {
    pub data: &'a Data,
    first: usize,
    step: usize,
    name: &'a str,
    position: usize,
}

impl Column<'_> {
    pub fn place(&self, row: usize) -> usize {
        self.first + row * self.step
    }

    pub fn number(&self, row: usize) -> Result<f64, Error> {
        let number = self.data.number(self.place(row));
        number.ok_or_else(|| self.fault(row, "is not a number"))
    }

    pub fn fault(&self, row: usize, fault: &str) -> Error {
        let value = self.data.text(self.place(row));
        let value = value.map_or("a missing value".into(), |text| format!("`{text:.60}`"));
        let error = Error::input(match self.name {
            "" => format!("column {}: {value} {fault}", self.position),
            name => format!("column `{name}`: {value} {fault}"),
        });
        error.in_row(row)
    }

    pub fn to_tensor(self, rows: usize) -> Tensor {
        Tensor::column(
            self.name,
            self.data.pick((0..rows).map(|row| self.place(row))),
        )
    }
}

/// The model's features, in its order.
pub fn select<'a>(batch: &'a Batch, model: &'a Metadata) -> Result<Vec<Column<'a>>, Error> {
    let (tensors, names) = (batch.tensors(), &model.feature_names);
    if let Some(other) = tensors.iter().find(|other| other.rows() != batch.rows()) {
        let (name, rows, first) = (&other.name, other.rows(), &tensors[0].name);
        let message = format!(
            "`{name}` has {rows} rows, and `{first}` has {}",
            batch.rows()
        );
        return Err(Error::input(message));
    }
    let is_named = match batch {
        Batch::Matrix(only) => only.width() == 1 && names.contains(&only.name),
        Batch::Columns(all) => !names.is_empty() && all.iter().any(|one| !one.name.is_empty()),
    };
    let tensors = match is_named {
        true => by_name(tensors, model)?,
        false => tensors.iter().collect(),
    };
    let given = tensors
        .iter()
        .fold(0, |sum, one| one.width().saturating_add(sum));
    if let Some(needed) = model.feature_count.filter(|needed| *needed != given) {
        let message = format!("the model takes {needed} values in a row, and got {given}");
        return Err(Error::input(message));
    }
    let places = tensors
        .into_iter()
        .flat_map(|one| (0..one.width()).map(move |at| (one, at)));
    let column = |(position, (tensor, first)): (usize, (&'a Tensor, usize))| Column {
        data: &tensor.data,
        first,
        step: tensor.width(),
        name: match names.get(position) {
            Some(name) => name,
            None if tensor.width() == 1 => &tensor.name,
            None => "",
        },
        position,
    };
    Ok(places.enumerate().map(column).collect())
}

fn by_name<'a>(tensors: &'a [Tensor], model: &Metadata) -> Result<Vec<&'a Tensor>, Error> {
    let mut given = HashMap::new();
    for tensor in tensors {
        if given.insert(tensor.name.clone(), tensor).is_some() {
            return Err(Error::input(format!(
                "column `{}` is given twice",
                tensor.name
            )));
        }
    }
    // LightGBM writes a space in a name as an underscore.
    for tensor in tensors.iter().filter(|one| one.name.contains(' ')) {
        given.entry(tensor.name.replace(' ', "_")).or_insert(tensor);
    }
    let names = model.feature_names.iter();
    let found: Option<Vec<_>> = names.clone().map(|name| given.get(name).copied()).collect();
    found.ok_or_else(|| {
        let absent = listed(names.filter(|name| !given.contains_key(*name)));
        Error::input(format!("the model needs columns that are absent: {absent}"))
    })
}
