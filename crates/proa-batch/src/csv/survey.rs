//! Learns a CSV file's column kinds from all its rows, so that every shard reads them alike.

use std::path::Path;

use super::layout::Layout;
use crate::Error;
use crate::table::{Column, Kind, Rows};

/// What pandas, R, databases and spreadsheets write where there is no number.
const MISSING: [&str; 8] = ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none"];

pub struct Survey {
    layout: Layout,
    kinds: Vec<Kind>,
    /// For each column that cannot be read as numbers without a guess, a cell and its fault.
    doubts: Vec<Option<String>>,
    pub has_decimal_commas: bool,
    pub count: usize,
}

/// The sorts of cell that a column has shown.
#[derive(Clone, Default)]
struct Seen {
    text: bool,
    truth: bool,
    whole: bool,
    /// Such as `1e5`.
    unmarked: bool,
    point: Mark,
    comma: Mark,
    /// The first cell such as `1.234,5`. Its column stays text.
    grouped: Option<String>,
}

#[derive(Clone, Default)]
struct Mark {
    /// The first cell that has it.
    example: Option<String>,
    /// Whether it stood where it cannot be marking thousands.
    is_decimal: bool,
}

impl Mark {
    fn note(&mut self, cell: &str, (before, after): (&str, &str)) {
        self.example.get_or_insert_with(|| cell.into());
        self.is_decimal |= after.len() != 3 || !(1..=3).contains(&before.len()) || before == "0";
    }
}

impl Seen {
    fn note(&mut self, cell: &str) {
        let digits = cell.strip_prefix(['-', '+']).unwrap_or(cell);
        if self.text || is_missing(cell) {
            return;
        }
        if digits.bytes().all(|byte| byte.is_ascii_digit()) {
            // A postcode would lose its first zero, a telephone number its plus, and a long id
            // its last digits.
            let is_code = digits.len() > 1 && digits.starts_with('0')
                || digits.len() > 6 && cell.starts_with('+')
                || cell.parse::<i64>().is_err();
            self.text = is_code;
            self.whole |= !is_code;
        } else if cell.parse::<f64>().is_ok() {
            match digits.split_once('.') {
                Some(halves) => self.point.note(cell, halves),
                None => self.unmarked = true,
            }
        } else if ["true", "false"]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(cell))
        {
            self.truth = true;
        } else if let Some(halves) = digits.split_once(',')
            && cell.replace(',', ".").parse::<f64>().is_ok()
        {
            self.comma.note(cell, halves);
        } else if is_grouped(digits) {
            self.grouped.get_or_insert_with(|| cell.into());
        } else {
            self.text = true;
        }
    }

    /// A cell whose mark may be for thousands, given which marks are decimal in this file.
    fn doubt(&self, has_commas: bool, has_points: bool) -> Option<String> {
        let (comma, point) = (&self.comma, &self.point);
        if let Some(cell) = &self.grouped {
            // Given the column as text, a model would blame its first decimal comma.
            let is_at_fault = comma.example.is_some() && !self.text;
            return is_at_fault.then(|| format!("`{cell}`, which has a mark for thousands"));
        }
        let is_comma_clear =
            point.example.is_none() && (comma.is_decimal || (has_commas && !has_points));
        let is_point_clear = point.is_decimal || has_points || !has_commas;
        let doubted = (comma.example.as_ref().filter(|_| !is_comma_clear))
            .or(point.example.as_ref().filter(|_| !is_point_clear));
        let cell = doubted.filter(|_| !self.text)?;
        Some(format!(
            "`{cell}`, whose mark may be decimal or for thousands"
        ))
    }

    fn is_text(&self) -> bool {
        self.text || self.grouped.is_some()
    }

    fn kind(&self) -> Kind {
        let has_fractions =
            self.unmarked || self.point.example.is_some() || self.comma.example.is_some();
        match self {
            _ if self.is_text() || (self.truth && (self.whole || has_fractions)) => Kind::Text,
            Self { truth: true, .. } => Kind::Bool,
            Self { whole: true, .. } if !has_fractions => Kind::Long,
            _ => Kind::Double,
        }
    }
}

/// Whether points part its thousands, before a decimal comma if it has one.
fn is_grouped(digits: &str) -> bool {
    let (whole, fraction) = digits.split_once(',').unwrap_or((digits, ""));
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let is_group = |group: &str| group.len() == 3 && is_digits(group);
    whole.split_once('.').is_some_and(|(first, rest)| {
        is_digits(first) && rest.split('.').all(is_group) && is_digits(fraction)
    })
}

pub fn is_missing(cell: &str) -> bool {
    cell.len() <= 4 && MISSING.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

impl Survey {
    pub fn of(path: &Path) -> Result<Self, Error> {
        let layout = Layout::of(path)?;
        let (mut records, width) = (layout.records(path)?, layout.names.len());
        let (mut seen, mut count) = (vec![Seen::default(); width], 0);
        while records.advance()? {
            let record = &records.record;
            if record.len() < width
                || record
                    .iter()
                    .skip(width)
                    .any(|cell| !cell.trim().is_empty())
            {
                let (line, cells) = (records.line(), record.len());
                return Err(Error::input(format!(
                    "line {line} has {cells} cells, and the header has {width}"
                )));
            }
            seen.iter_mut()
                .zip(record)
                .for_each(|(seen, cell)| seen.note(cell.trim()));
            count += 1;
        }
        if records.empty_rows > 0 {
            tracing::info!(
                "{}: {} empty rows are left out",
                path.display(),
                records.empty_rows
            );
        }
        let numbers = || seen.iter().filter(|one| !one.is_text());
        let has_points = numbers().any(|one| one.point.is_decimal);
        // Where cells are parted by semicolons, that is usually because of the commas.
        let has_commas = numbers().any(|one| {
            one.comma.is_decimal || (one.comma.example.is_some() && layout.separator == b';')
        });
        let doubts: Vec<_> = seen
            .iter()
            .map(|one| one.doubt(has_commas, has_points))
            .collect();
        let kind = |(one, doubt): (&Seen, &Option<String>)| {
            if doubt.is_some() {
                Kind::Text
            } else {
                one.kind()
            }
        };
        Ok(Self {
            kinds: seen.iter().zip(&doubts).map(kind).collect(),
            doubts,
            has_decimal_commas: has_commas && !has_points,
            layout,
            count,
        })
    }

    pub fn separator(&self) -> u8 {
        self.layout.separator
    }

    /// Refuses a column that holds numbers which could be read in two ways.
    pub fn check_clear(&self, place: usize) -> Result<(), Error> {
        self.doubts[place].as_ref().map_or(Ok(()), |doubt| {
            let message = format!("column `{}` has {doubt}", self.layout.names[place]);
            Err(Error::input(message)
                .with_help("save the numbers with one decimal mark, and none for thousands"))
        })
    }

    pub fn columns(&self) -> Vec<Column> {
        let column = |(name, kind): (&String, &Kind)| Column {
            name: name.clone(),
            kind: *kind,
            is_list: false,
        };
        self.layout
            .names
            .iter()
            .zip(&self.kinds)
            .map(column)
            .collect()
    }

    pub fn rows<'a>(
        &'a self,
        path: &Path,
        places: &'a [usize],
        first: usize,
        is_verbatim: &'a dyn Fn(usize) -> bool,
    ) -> Result<Rows<'a>, Error> {
        let mut records = self.layout.records(path)?;
        for _ in 0..first {
            records.advance()?;
        }
        Ok(Box::new(std::iter::from_fn(move || {
            let is_found = records.advance();
            let cell = |place: &usize| {
                let kind = if is_verbatim(*place) {
                    Kind::Text
                } else {
                    self.kinds[*place]
                };
                spelt(records.record.get(*place)?, kind)
            };
            is_found
                .map(|is_found| is_found.then(|| places.iter().map(cell).collect()))
                .transpose()
        })))
    }
}

fn spelt(cell: &str, kind: Kind) -> Option<String> {
    let trimmed = cell.trim();
    match kind {
        // Among labels, `NA` may be Namibia.
        Kind::Text => (!cell.is_empty()).then(|| cell.to_owned()),
        _ if is_missing(trimmed) => None,
        Kind::Bool => Some(trimmed.to_ascii_lowercase()),
        _ => Some(trimmed.replace(',', ".")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_for_thousands_is_blamed_among_decimal_commas() {
        let blamed = Some("`1.234,5`, which has a mark for thousands");
        for (cells, kind, doubt) in [
            (["0,25", "1.234,5", "3"], Kind::Text, blamed),
            (["1.234,5", "0,25", "3"], Kind::Text, blamed),
            (["0,25", "1234,5", "3"], Kind::Double, None),
            (["0,25", "1.234,5", "n.d."], Kind::Text, None),
            (["1.234,5", "2.345,6", "3"], Kind::Text, None),
        ] {
            let mut seen = Seen::default();
            cells.into_iter().for_each(|cell| seen.note(cell));
            assert_eq!(seen.kind(), kind, "{cells:?}");
            assert_eq!(seen.doubt(true, false).as_deref(), doubt, "{cells:?}");
        }
    }
}
