//! A shard's results: lines of JSON, first a head and then each row's values.

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Error;
use crate::plan::Plan;
use crate::table::{Column, Kind, Row, Rows, Stamp};

#[derive(Serialize, Deserialize)]
pub struct Head {
    pub source: Stamp,
    /// None for a shard that had no rows.
    pub result: Option<Column>,
}

pub struct Writer {
    file: BufWriter<File>,
    draft: PathBuf,
    path: PathBuf,
}

impl Writer {
    pub fn create(plan: &Plan, index: usize) -> Result<Self, Error> {
        std::fs::create_dir_all(plan.sink.folder())?;
        // A shard that was given up for lost may still be writing its own.
        let draft = plan.working_file(format_args!(
            "{index}-{}",
            jiff::Timestamp::now().as_nanosecond()
        ));
        let file = BufWriter::new(File::create_new(&draft)?);
        Ok(Self {
            file,
            draft,
            path: plan.working_file(index),
        })
    }

    pub fn line(&mut self, line: &impl Serialize) -> Result<(), Error> {
        serde_json::to_writer(&mut self.file, line)?;
        Ok(self.file.write_all(b"\n")?)
    }

    pub fn finish(mut self) -> Result<(), Error> {
        self.file.flush()?;
        self.file.get_ref().sync_all()?;
        Ok(std::fs::rename(self.draft, self.path)?)
    }
}

pub fn open(plan: &Plan, index: usize) -> Result<(Head, Rows<'static>), Error> {
    let file = File::open(plan.working_file(index)).map_err(|error| {
        Error::input(format!(
            "the results of shard {index} cannot be read: {error}"
        ))
    })?;
    let mut lines = BufReader::new(file).lines();
    let head = serde_json::from_str(&lines.next().transpose()?.unwrap_or_default())?;
    Ok((
        head,
        Box::new(lines.map(|line| Ok(serde_json::from_str::<Row>(&line?)?))),
    ))
}

/// Every row's values, in order.
pub fn all(plan: &Plan) -> Rows<'_> {
    Box::new((0..plan.shards).flat_map(|index| match open(plan, index) {
        Ok((_, rows)) => rows,
        Err(error) => Box::new(std::iter::once(Err(error))),
    }))
}

/// The result's column, once it is known that the model gave the same each time.
pub fn agreed(plan: &Plan, results: impl IntoIterator<Item = Column>) -> Result<Column, Error> {
    let mut results = results.into_iter();
    let first = results.next().unwrap_or(Column {
        name: plan.result_column.clone(),
        kind: plan.result_kind.unwrap_or(Kind::Double),
        is_list: plan.is_list.unwrap_or(false),
    });
    match results.all(|other| other == first) {
        true => Ok(first),
        false => Err(Error::input("the type of the model's results varies")
            .with_help("set the job's result type")),
    }
}
