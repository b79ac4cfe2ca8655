//! Which trials a visit asks for, and in what order.
//!
//! A filter is `NAME=A|B`, `NAME<5` or the like, or else text to look for. Brushing writes filters.

use std::cmp::Ordering;

use proa_api::katib::finite;
use proa_tuning::export::{Row, Table};

use super::visit::Fields;

const MOST_FILTERS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Column<'a> {
    Trial,
    State,
    Time,
    Metric(&'a str),
    Parameter(&'a str),
}

impl<'a> Column<'a> {
    pub fn all(table: &'a Table) -> Vec<Self> {
        let values = table
            .metrics()
            .map(Self::Metric)
            .chain(table.parameters().into_iter().map(Self::Parameter));
        [Self::Trial, Self::State]
            .into_iter()
            .chain(values)
            .chain([Self::Time])
            .collect()
    }

    pub fn name(self) -> &'a str {
        match self {
            Self::Trial => "trial",
            Self::State => "state",
            Self::Time => "time",
            Self::Metric(name) | Self::Parameter(name) => name,
        }
    }

    /// A metric and a parameter may have the same name, but not the same key.
    pub fn key(self) -> String {
        match self {
            Self::Metric(name) => format!("metrics.{name}"),
            Self::Parameter(name) => format!("parameters.{name}"),
            other => other.name().into(),
        }
    }

    pub fn text(self, row: &Row) -> Option<&str> {
        match self {
            Self::Trial => Some(&row.trial),
            Self::State => Some(row.state),
            Self::Time => None,
            Self::Metric(name) => row.metrics.get(name).map(String::as_str),
            Self::Parameter(name) => row.parameters.get(name).map(String::as_str),
        }
    }

    pub fn number(self, row: &Row) -> Option<f64> {
        match self {
            Self::Time => Some((row.ended?.as_second() - row.started?.as_second()) as f64),
            _ => finite(self.text(row)?),
        }
    }
}

enum Filter<'a> {
    OneOf(Column<'a>, &'a str),
    /// The orderings of a value against the bound that pass.
    Bound(Column<'a>, f64, &'static [Ordering]),
    Text(String),
}

impl<'a> Filter<'a> {
    fn parse(text: &'a str, columns: &[Column<'a>]) -> Self {
        use Ordering::{Equal, Greater, Less};
        const SIGNS: [(&str, &[Ordering]); 4] = [
            ("<=", &[Less, Equal]),
            (">=", &[Greater, Equal]),
            ("<", &[Less]),
            (">", &[Greater]),
        ];
        let about = |column: &Column<'a>| {
            let rest = text
                .strip_prefix(&column.key())
                .or_else(|| text.strip_prefix(column.name()))?
                .trim_start();
            let bound = |(sign, passing): &(&str, &'static [Ordering])| {
                Some(Self::Bound(
                    *column,
                    finite(rest.strip_prefix(sign)?)?,
                    passing,
                ))
            };
            SIGNS
                .iter()
                .find_map(bound)
                .or_else(|| Some(Self::OneOf(*column, rest.strip_prefix('=')?)))
        };
        columns
            .iter()
            .find_map(about)
            .unwrap_or_else(|| Self::Text(text.to_lowercase()))
    }

    fn admits(&self, row: &Row) -> bool {
        match self {
            Self::OneOf(column, list) => column.text(row).is_some_and(|text| {
                let is_it = |one: &str| {
                    one.trim().eq_ignore_ascii_case(text)
                        || finite(one).is_some_and(|one| Some(one) == finite(text))
                };
                is_it(list) || list.split('|').any(is_it)
            }),
            Self::Bound(column, bound, passing) => column
                .number(row)
                .and_then(|value| value.partial_cmp(bound))
                .is_some_and(|order| passing.contains(&order)),
            Self::Text(word) => {
                let texts = [&row.trial, &row.message]
                    .into_iter()
                    .chain(row.parameters.values());
                texts
                    .map(String::as_str)
                    .chain([row.state])
                    .any(|text| text.to_lowercase().contains(word))
            }
        }
    }
}

/// The rows that pass the filters, best first unless `sort` names a column.
pub fn select<'a>(table: &'a Table, query: &Fields) -> Vec<&'a Row> {
    let columns = Column::all(table);
    let filters: Vec<_> = query
        .all("where")
        .take(MOST_FILTERS)
        .map(|text| Filter::parse(text.trim(), &columns))
        .collect();
    let mut rows: Vec<&Row> = table
        .all()
        .filter(|row| filters.iter().all(|filter| filter.admits(row)))
        .collect();
    let Some(column) = columns
        .iter()
        .find(|column| column.key() == query.get("sort"))
    else {
        rows.sort_by(|a, b| a.rank().total_cmp(&b.rank()));
        return rows;
    };
    let is_descending = query.get("order") == "descending";
    let mut keyed: Vec<_> = rows
        .into_iter()
        .map(|row| (column.number(row), column.text(row), row))
        .collect();
    keyed.sort_by(|(a, a_text, _), (b, b_text, _)| {
        let order = a
            .unwrap_or(0.0)
            .total_cmp(&b.unwrap_or(0.0))
            .then(a_text.cmp(b_text));
        // In either direction numbers come first, then text, then rows with no value.
        let kind = |number: &Option<f64>, text: &Option<&str>| {
            (number.is_none(), number.is_none() && text.is_none())
        };
        kind(a, a_text)
            .cmp(&kind(b, b_text))
            .then(if is_descending {
                order.reverse()
            } else {
                order
            })
    });
    keyed.into_iter().map(|(.., row)| row).collect()
}
