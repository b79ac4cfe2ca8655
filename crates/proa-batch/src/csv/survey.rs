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
    pub count: usize,
}

/// The sorts of cell that a column has shown.
#[derive(Clone, Default)]
struct Seen {
    text: bool,
    truth: bool,
    whole: bool,
    point: bool,
    comma: bool,
    /// A comma that cannot be marking thousands.
    decimal_comma: bool,
}

impl Seen {
    fn note(&mut self, cell: &str, separator: u8) {
        let digits = cell.strip_prefix(['-', '+']).unwrap_or(cell);
        if self.text || is_missing(cell) {
        } else if digits.bytes().all(|byte| byte.is_ascii_digit()) {
            // A postcode would lose its first zero, and a long id its last digits.
            let is_code =
                digits.len() > 1 && digits.starts_with('0') || cell.parse::<i64>().is_err();
            *(if is_code {
                &mut self.text
            } else {
                &mut self.whole
            }) = true;
        } else if cell.parse::<f64>().is_ok() {
            self.point = true;
        } else if ["true", "false"]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(cell))
        {
            self.truth = true;
        } else if let Some((before, after)) = digits.split_once(',')
            && cell.replace(',', ".").parse::<f64>().is_ok()
        {
            self.comma = true;
            self.decimal_comma |= separator == b';' || after.len() != 3 || before == "0";
        } else {
            self.text = true;
        }
    }

    fn kind(&self) -> Kind {
        let has_numbers = self.whole || self.point || self.comma;
        let is_unclear = self.comma && (self.point || !self.decimal_comma);
        match self {
            _ if self.text || is_unclear || (self.truth && has_numbers) => Kind::Text,
            Self { truth: true, .. } => Kind::Bool,
            Self {
                whole: true,
                point: false,
                comma: false,
                ..
            } => Kind::Long,
            _ => Kind::Double,
        }
    }
}

fn is_missing(cell: &str) -> bool {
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
                .for_each(|(seen, cell)| seen.note(cell.trim(), layout.separator));
            count += 1;
        }
        if records.empty_rows > 0 {
            tracing::info!(
                "{}: {} empty rows are left out",
                path.display(),
                records.empty_rows
            );
        }
        Ok(Self {
            kinds: seen.iter().map(Seen::kind).collect(),
            layout,
            count,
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
    ) -> Result<Rows<'a>, Error> {
        let mut records = self.layout.records(path)?;
        for _ in 0..first {
            records.advance()?;
        }
        Ok(Box::new(std::iter::from_fn(move || {
            let is_found = records.advance();
            let cell = |place: &usize| spelt(records.record.get(*place)?, self.kinds[*place]);
            is_found
                .map(|is_found| is_found.then(|| places.iter().map(cell).collect()))
                .transpose()
        })))
    }
}

fn spelt(cell: &str, kind: Kind) -> Option<String> {
    let cell = cell.trim();
    match kind {
        // Among labels, `NA` may be Namibia.
        Kind::Text => (!cell.is_empty()).then(|| cell.to_owned()),
        _ if is_missing(cell) => None,
        Kind::Bool => Some(cell.to_ascii_lowercase()),
        _ => Some(cell.replace(',', ".")),
    }
}
