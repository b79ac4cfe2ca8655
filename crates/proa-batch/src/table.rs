//! A CSV or Parquet file, as columns of known kinds and a stream of rows.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::plan::Location;
use crate::{Error, csv, parquet};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Bool,
    Integer,
    Long,
    Float,
    Double,
    Text,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    pub is_list: bool,
}

/// Cells as text, with numbers and truths spelt as Rust parses them. `None` is a missing value.
pub type Row = Vec<Option<String>>;

pub type Rows<'a> = Box<dyn Iterator<Item = Result<Row, Error>> + 'a>;

/// Tells one state of a file from another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp(u64, SystemTime);

impl Stamp {
    pub fn of(path: &Path) -> Result<Self, Error> {
        let found = path
            .metadata()
            .map_err(|error| Error::from(error).of(path))?;
        if !found.is_file() {
            return Err(Error::input("it is not a file").of(path));
        }
        Ok(Self(found.len(), found.modified()?))
    }
}

pub struct Table {
    pub path: PathBuf,
    pub stamp: Stamp,
    pub columns: Vec<Column>,
    pub count: usize,
    pub reader: Reader,
}

pub enum Reader {
    Csv(csv::Survey),
    Parquet(parquet::Reader),
}

impl Table {
    pub fn open(location: &Location) -> Result<Self, Error> {
        let path = location.path.clone();
        let stamp = Stamp::of(&path)?;
        let (columns, count, reader) = if location.is_parquet() {
            let found = parquet::Reader::open(&path).map_err(|error| error.of(&path))?;
            (found.columns(), found.count(), Reader::Parquet(found))
        } else {
            let found = csv::Survey::of(&path).map_err(|error| error.of(&path))?;
            (found.columns(), found.count, Reader::Csv(found))
        };
        Ok(Self {
            path,
            stamp,
            columns,
            count,
            reader,
        })
    }

    /// The rows in `range`, with the cells of the columns at `places`, which are in order.
    /// A CSV column that `is_verbatim` comes as it was written.
    pub fn rows<'a>(
        &'a self,
        places: &'a [usize],
        range: Range<usize>,
        is_verbatim: &'a dyn Fn(usize) -> bool,
    ) -> Result<Rows<'a>, Error> {
        let count = range.len();
        let rows = match &self.reader {
            Reader::Csv(survey) => survey.rows(&self.path, places, range.start, is_verbatim),
            Reader::Parquet(reader) => reader.rows(places, range.start),
        };
        let mut rows = rows.map_err(|error| error.of(&self.path))?;
        let short = || {
            Err(Error::input(
                "it has fewer rows than it had, or than it says",
            ))
        };
        let next = move |_| {
            rows.next()
                .unwrap_or_else(short)
                .map_err(|error| error.of(&self.path))
        };
        Ok(Box::new((0..count).map(next)))
    }

    pub fn survey(&self) -> Option<&csv::Survey> {
        match &self.reader {
            Reader::Csv(survey) => Some(survey),
            Reader::Parquet(_) => None,
        }
    }

    pub fn check_unchanged_since(&self, stamp: Stamp) -> Result<(), Error> {
        if Stamp::of(&self.path)? == stamp {
            return Ok(());
        }
        Err(Error::input("it changed while the job ran")
            .with_help("run the job again")
            .of(&self.path))
    }
}
