//! Chooses the columns that a model gets, and turns their cells into its input.

use std::collections::{HashMap, HashSet};

use proa_predict::{Batch, Data, Metadata, Tensor, listed};

use crate::Error;
use crate::csv::is_missing;
use crate::table::{Kind, Row, Table};

pub struct Features {
    /// The table's columns to read, in the table's order.
    pub places: Vec<usize>,
    chosen: Vec<Feature>,
    is_csv: bool,
}

struct Feature {
    /// As the model knows it.
    name: String,
    kind: Kind,
    /// Its index in `places`.
    at: usize,
    /// If the model reads it as text.
    labels: Option<HashSet<String>>,
}

impl Feature {
    /// What a CSV cell means: the label that it is, or else itself without its padding.
    fn label<'a>(&self, cell: &'a str) -> Option<&'a str> {
        let (labels, trimmed) = (
            self.labels.as_ref().filter(|labels| !labels.is_empty()),
            cell.trim(),
        );
        match labels {
            Some(labels) if labels.contains(cell) => Some(cell),
            Some(labels) if !labels.contains(trimmed) && is_missing(trimmed) => None,
            _ => Some(trimmed).filter(|text| !text.is_empty()),
        }
    }
}

impl Features {
    pub fn choose(table: &Table, asked: &[String], model: &Metadata) -> Result<Self, Error> {
        let columns = &table.columns;
        let mut chosen: Vec<(&str, usize)> = (columns.iter().enumerate())
            .map(|(place, column)| (column.name.as_str(), place))
            // pandas writes its index as a column with no name, or with this one.
            .filter(|(name, _)| !name.is_empty() && !name.starts_with("__index_level_"))
            .collect();
        if !asked.is_empty() {
            chosen = find(&chosen, asked, "it lacks these features")?;
        }
        if !model.feature_names.is_empty() {
            let fault = match asked {
                [] => "it lacks columns that the model needs",
                _ => "the job's features lack columns that the model needs",
            };
            chosen = find(&chosen, &model.feature_names, fault)?;
        }
        if let Some(needed) = model.feature_count.filter(|needed| *needed != chosen.len()) {
            let message = format!(
                "the model takes {needed} features, and would get {} columns",
                chosen.len()
            );
            return Err(
                Error::input(message).with_help("list the job's features, in the model's order")
            );
        }
        if let Some((name, _)) = chosen.iter().find(|(_, place)| columns[*place].is_list) {
            let message =
                format!("column `{name}` holds lists or records, and a feature is one value");
            return Err(Error::input(message).with_help("list the job's features, without it"));
        }
        let mut places: Vec<usize> = chosen.iter().map(|(_, place)| *place).collect();
        places.sort_unstable();
        places.dedup();
        let feature = |(position, (name, place)): (usize, (&str, usize))| {
            let labels = model.labels.get(&position).cloned();
            let mut kind = columns[place].kind;
            match table.survey() {
                Some(_) if labels.is_some() => kind = Kind::Text,
                Some(survey) => survey.check_clear(place)?,
                None => {}
            }
            Ok(Feature {
                name: name.to_owned(),
                kind,
                at: places.partition_point(|other| *other < place),
                labels,
            })
        };
        let chosen = chosen
            .into_iter()
            .enumerate()
            .map(feature)
            .collect::<Result<_, Error>>()?;
        Ok(Self {
            places,
            chosen,
            is_csv: table.survey().is_some(),
        })
    }

    /// The table's columns that the model reads as text, whatever they look like.
    pub fn texts(&self) -> HashSet<usize> {
        let texts = self.chosen.iter().filter(|one| one.labels.is_some());
        texts.map(|one| self.places[one.at]).collect()
    }

    pub fn batch(&self, rows: &[Row]) -> Batch {
        let tensor = |one: &Feature| {
            let cells = rows.iter().map(|row| match row[one.at].as_deref() {
                Some(cell) if self.is_csv && one.kind == Kind::Text => one.label(cell),
                cell => cell,
            });
            Tensor::column(&one.name, data(one.kind, cells))
        };
        Batch::Columns(self.chosen.iter().map(tensor).collect())
    }
}

/// Finds each name as it is written, or else whatever its case, spaces and underscores.
fn find<'a>(
    among: &[(&str, usize)],
    names: &'a [String],
    fault: &str,
) -> Result<Vec<(&'a str, usize)>, Error> {
    let loose = |name: &str| name.trim().to_lowercase().replace(' ', "_");
    let mut alike: HashMap<String, Vec<(&str, usize)>> = HashMap::new();
    for column in among {
        alike.entry(loose(column.0)).or_default().push(*column);
    }
    let (mut found, mut absent) = (Vec::new(), Vec::new());
    for name in names {
        let mut matches = alike.get(&loose(name)).cloned().unwrap_or_default();
        if matches.iter().any(|(other, _)| other == name) {
            matches.retain(|(other, _)| other == name);
        }
        match matches[..] {
            [] => absent.push(name),
            [(_, place)] => found.push((name.as_str(), place)),
            _ => return Err(Error::input(format!("several columns are called `{name}`"))),
        }
    }
    if absent.is_empty() {
        return Ok(found);
    }
    let present = listed(among.iter().map(|(name, _)| name));
    Err(Error::input(format!("{fault}: {}", listed(absent)))
        .with_help(format!("the columns are {present}")))
}

fn data<'a>(kind: Kind, cells: impl Iterator<Item = Option<&'a str>> + Clone) -> Data {
    fn parsed<'a, T: std::str::FromStr>(
        cells: impl Iterator<Item = Option<&'a str>>,
    ) -> impl Iterator<Item = Option<T>> {
        cells.map(|cell| cell?.parse().ok())
    }
    let doubles = || {
        Data::F64(
            parsed(cells.clone())
                .map(|cell| cell.unwrap_or(f64::NAN))
                .collect(),
        )
    };
    match kind {
        Kind::Text => Data::Text(cells.map(|cell| cell.map(str::to_owned)).collect()),
        Kind::Float => Data::F32(parsed(cells).map(|cell| cell.unwrap_or(f32::NAN)).collect()),
        Kind::Double => doubles(),
        // As in pandas, a missing value turns whole numbers and truths into floats.
        Kind::Integer | Kind::Long => parsed(cells.clone())
            .collect::<Option<_>>()
            .map_or_else(doubles, Data::Int),
        Kind::Bool => match parsed(cells.clone()).collect() {
            Some(truths) => Data::Bool(truths),
            None => Data::F64(
                parsed::<bool>(cells)
                    .map(|cell| cell.map_or(f64::NAN, f64::from))
                    .collect(),
            ),
        },
    }
}
