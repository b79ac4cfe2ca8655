//! KServe's V1 protocol: `instances` in, `predictions` out.

use std::collections::HashMap;
use std::fmt;
use std::sync::LazyLock;

use proa_predict::{Batch, Data, Tensor};
use regex::bytes::Regex;
use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::cells::{Cells, Written, parse};
use crate::reply::{Refusal, Reply, json_reply};
use crate::served::{MOST_COLUMNS, Served};

const MOST_SHOWN_NAMES: usize = 8;

#[derive(Deserialize)]
struct Request<T> {
    /// KServe's LightGBM server calls them `inputs`.
    #[serde(alias = "inputs")]
    instances: T,
}

pub fn read(served: &Served, body: &[u8]) -> Result<Batch, Refusal> {
    batch(served, body).map_err(|refusal| with_form(served, refusal))
}

/// Shows what a request to this model looks like.
fn with_form(served: &Served, Refusal(status, message): Refusal) -> Refusal {
    let names = &served.model.metadata().feature_names;
    let row = match names.len() {
        0 => "VALUE, …".into(),
        1..=MOST_SHOWN_NAMES => names.join(", "),
        _ => names[..MOST_SHOWN_NAMES].join(", ") + ", …",
    };
    Refusal(
        status,
        format!(r#"{message}; the form is {{"instances": [[{row}], …]}}"#),
    )
}

fn batch(served: &Served, body: &[u8]) -> Result<Batch, Refusal> {
    static OBJECTS: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?-u)"(instances|inputs)"\s*:\s*\[\s*\{"#).expect("the pattern is valid")
    });
    if !OBJECTS.is_match(body) {
        let cells = parse::<Request<Cells>>(body)?.instances;
        if !cells.is_mixed || cells.shape().len() != 2 {
            return matrix(cells);
        }
    }
    // Objects, and lists that mix text and numbers, are read column by column.
    let table = parse::<Request<Table>>(body)?.instances;
    let is_flat = !served.model.metadata().feature_names.is_empty();
    let tensor = |(name, cells): (String, Cells)| {
        let shape = [vec![table.rows], cells.shape()].concat();
        let data = with_infinity(cells);
        // As in KServe, an instance may hold a list of rows for each column.
        match is_flat {
            true => Tensor::column(name, data),
            false => Tensor::new(name, shape, data),
        }
    };
    let columns: Vec<_> = table.columns.into_iter().map(tensor).collect();
    match columns.first().is_some_and(|first| !first.data.is_empty()) {
        true => Ok(Batch::Columns(columns)),
        false => Err(empty()),
    }
}

fn empty() -> Refusal {
    Refusal::bad("instances: it must be a list of rows, with at least one value")
}

fn matrix(cells: Cells) -> Result<Batch, Refusal> {
    let shape = cells.shape();
    if shape.is_empty() || cells.data.is_empty() {
        return Err(empty());
    }
    Ok(Batch::Matrix(Tensor::new(
        "input-0",
        shape,
        with_infinity(cells),
    )))
}

/// Infinity was quoted to get it through the parser.
fn with_infinity(cells: Cells) -> Data {
    let numbers = || {
        (0..cells.data.len())
            .map(|at| cells.data.number(at))
            .collect()
    };
    let numbers: Option<Vec<f64>> = cells.is_mixed.then(numbers).flatten();
    let numbers = numbers.filter(|numbers| numbers.iter().any(|one| one.is_infinite()));
    numbers.map_or(cells.data, Data::F64)
}

pub fn answer(served: &Served, (batch, ()): (Batch, ())) -> Result<Reply, Refusal> {
    #[derive(Serialize)]
    struct Body<'a> {
        predictions: Option<Written<'a>>,
    }
    let outputs = served.model.predict(&batch, &[]).map_err(|error| {
        let refusal = Refusal::about("instances", error);
        match (&batch, served.model.metadata().feature_count) {
            (Batch::Matrix(rows), Some(count)) if rows.width() != count => {
                with_form(served, refusal)
            }
            _ => refusal,
        }
    })?;
    let predictions = outputs.first().map(|first| Written {
        data: &first.data,
        shape: &first.shape,
        start: 0,
    });
    let body = serde_json::to_vec(&Body { predictions });
    Ok(json_reply(body.expect("a tensor is plain data")))
}

/// Columns that came as lists have no names.
#[derive(Default)]
struct Table {
    columns: Vec<(String, Cells)>,
    places: HashMap<String, usize>,
    /// For each column, the rows that have it.
    filled: Vec<usize>,
    rows: usize,
}

impl Table {
    fn check_row<E: de::Error>(&self) -> Result<(), E> {
        match self.filled.iter().position(|filled| *filled == self.rows) {
            Some(at) => Err(de::Error::custom(format!(
                "column `{}` is absent; send null for a missing value",
                self.columns[at].0
            ))),
            None => Ok(()),
        }
    }

    fn cells<E: de::Error>(&mut self, at: usize, name: &str) -> Result<&mut Cells, E> {
        if at == self.columns.len() && self.rows == 0 && at < MOST_COLUMNS {
            self.columns.push((name.to_owned(), Cells::default()));
            self.filled.push(0);
        }
        match self.filled.get_mut(at) {
            Some(filled) if *filled == self.rows => *filled += 1,
            Some(_) => return Err(E::custom(format!("column `{name}` is given twice"))),
            None if self.rows == 0 => return Err(E::custom("it has over 100,000 columns")),
            None => {
                return Err(E::custom(format!(
                    "the first instance lacks column `{name}`"
                )));
            }
        }
        Ok(&mut self.columns[at].1)
    }
}

impl<'de> Deserialize<'de> for Table {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(Self::default())
    }
}

impl<'de> Visitor<'de> for Table {
    type Value = Self;

    fn expecting(&self, to: &mut fmt::Formatter) -> fmt::Result {
        to.write_str("a list of rows")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut rows: A) -> Result<Self, A::Error> {
        while rows.next_element_seed(Row(&mut self))?.is_some() {
            self.rows += 1;
        }
        Ok(self)
    }
}

struct Row<'a>(&'a mut Table);

impl<'de> DeserializeSeed<'de> for Row<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Row<'_> {
    type Value = ();

    fn expecting(&self, to: &mut fmt::Formatter) -> fmt::Result {
        to.write_str("an object of columns, like the first instance")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut values: A) -> Result<(), A::Error> {
        let table = self.0;
        if !table.places.is_empty() {
            return Err(de::Error::custom(
                "it is a list, and the first instance is an object",
            ));
        }
        for at in 0.. {
            if values.next_element_seed(Cell(table, at))?.is_none() {
                break;
            }
        }
        table.check_row()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut values: A) -> Result<(), A::Error> {
        let table = self.0;
        while let Some(name) = values.next_key::<String>()? {
            let next = table.columns.len();
            let at = *table.places.entry(name.clone()).or_insert(next);
            values.next_value_seed(table.cells(at, &name)?.seed())?;
        }
        table.check_row()
    }
}

struct Cell<'a>(&'a mut Table, usize);

impl<'de> DeserializeSeed<'de> for Cell<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<(), D::Error> {
        self.0.cells(self.1, "")?.seed().deserialize(from)
    }
}
