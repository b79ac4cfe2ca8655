//! Finds a CSV file's separator and header, and reads the rows under it.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use csv::{Reader, ReaderBuilder, StringRecord};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::Error;

const SEPARATORS: [u8; 4] = *b",;\t|";
const SAMPLE_ROWS: usize = 50;
/// A quote that is never closed would otherwise make one row of the whole file.
const ROW_BYTES: u64 = 64 << 20;
/// A column takes far more memory than its separator.
const ROW_CELLS: usize = 1_000_000;
/// A row that is put after the file. Only an open quote can swallow it.
const END: &str = "\0end";

pub struct Layout {
    pub separator: u8,
    pub names: Vec<String>,
    /// The rows, other than empty ones, above the header.
    titles: usize,
}

impl Layout {
    pub fn of(path: &Path) -> Result<Self, Error> {
        let (separator, width, sample) = find_separator(path)?;
        let titles = sample
            .iter()
            .take_while(|record| is_title(record, width))
            .count();
        let header = sample
            .get(titles)
            .ok_or_else(|| Error::input("it has no header"))?;
        let mut names: Vec<String> = header.iter().map(|name| name.trim().to_owned()).collect();
        while names.pop_if(|name| name.is_empty()).is_some() {}
        let named = || names.iter().filter(|name| !name.is_empty());
        let is_number = |name: &String| name.replace(',', ".").parse::<f64>().is_ok();
        // pandas calls columns that have no names 0, 1, 2 and so on.
        let counts_up = named()
            .enumerate()
            .all(|(place, name)| *name == place.to_string());
        if named().all(is_number) && !counts_up {
            return Err(
                Error::input("its first row holds numbers, not the columns' names")
                    .with_help("add a header"),
            );
        }
        Ok(Self {
            separator,
            names,
            titles,
        })
    }

    /// Reads from the first row under the header.
    pub fn records(&self, path: &Path) -> Result<Records, Error> {
        let mut records = Records::open(path, self.separator)?;
        for _ in 0..=self.titles {
            records.advance()?;
        }
        Ok(records)
    }
}

/// The separator that parts most of the first rows alike, with their usual width and those rows.
fn find_separator(path: &Path) -> Result<(u8, usize, Vec<StringRecord>), Error> {
    let mut best: Option<(_, u8, Vec<StringRecord>)> = None;
    for separator in SEPARATORS {
        let (mut records, mut sample) = (Records::open(path, separator)?, Vec::new());
        while sample.len() < SAMPLE_ROWS && records.reader.position().byte() < ROW_BYTES {
            match records.advance() {
                Ok(true) => sample.push(records.record.clone()),
                Err(error) if best.is_none() && sample.is_empty() => return Err(error),
                _ => break,
            }
        }
        let mut widths = BTreeMap::<usize, usize>::new();
        for record in &sample {
            *widths.entry(record.len()).or_default() += 1;
        }
        let (width, count) = widths
            .into_iter()
            .max_by_key(|(_, count)| *count)
            .unwrap_or_default();
        let score = (width > 1, count, width);
        if best
            .as_ref()
            .is_none_or(|(other, ..)| score.0 && score > *other)
        {
            best = Some((score, separator, sample));
        }
    }
    let ((.., width), separator, sample) = best.unwrap_or_default();
    Ok((separator, width, sample))
}

/// A title is much narrower than the table, or a first cell that a spreadsheet has padded.
fn is_title(record: &StringRecord, width: usize) -> bool {
    let filled = record
        .iter()
        .skip(1)
        .filter(|cell| !cell.trim().is_empty())
        .count();
    width > 1 && (filled == 0 || record.len() * 2 <= width)
}

pub struct Records {
    reader: Reader<std::io::Take<Box<dyn Read>>>,
    pub record: StringRecord,
    pub empty_rows: usize,
}

impl Records {
    fn open(path: &Path, separator: u8) -> Result<Self, Error> {
        let text = DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(File::open(path)?);
        let text: Box<dyn Read> = Box::new(text.chain(&b"\n"[..]).chain(END.as_bytes()));
        let mut builder = ReaderBuilder::new();
        builder
            .delimiter(separator)
            .has_headers(false)
            .flexible(true)
            .buffer_capacity(1 << 16);
        Ok(Self {
            reader: builder.from_reader(text.take(0)),
            record: StringRecord::new(),
            empty_rows: 0,
        })
    }

    /// Moves to the next row that is not empty.
    pub fn advance(&mut self) -> Result<bool, Error> {
        loop {
            self.reader.get_mut().set_limit(ROW_BYTES);
            let is_found = self.reader.read_record(&mut self.record)?;
            if self.reader.get_ref().limit() == 0 {
                let message = format!("line {} starts a row of more than 64 MiB", self.line());
                return Err(
                    Error::input(message).with_help("look there for a quote that is not closed")
                );
            }
            if self.record.len() > ROW_CELLS {
                let message = format!("line {} has more than {ROW_CELLS} cells", self.line());
                return Err(Error::input(message).with_help("end each row with a line break"));
            }
            if !is_found || self.record.as_slice() == END {
                return Ok(false);
            }
            if self.record.as_slice().ends_with(END) {
                return Err(Error::input(format!(
                    "line {} has a quote that is never closed",
                    self.line()
                )));
            }
            if self.record.iter().any(|cell| !cell.trim().is_empty()) {
                return Ok(true);
            }
            self.empty_rows += 1;
        }
    }

    pub fn line(&self) -> u64 {
        self.record.position().map_or(1, csv::Position::line)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_of_too_many_cells_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "a,".repeat(ROW_CELLS)).unwrap();
        let error = Layout::of(file.path()).err().unwrap();
        assert!(error.to_string().contains("line 1 has more"), "{error}");
    }
}
