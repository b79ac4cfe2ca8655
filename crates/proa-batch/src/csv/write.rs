//! Writes the source's columns and the results as CSV.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;

use proa_api::spreadsheet::inert;
use proa_predict::listed;
use serde_json::Value;

use super::Survey;
use super::layout::Layout;
use crate::Error;
use crate::table::{Column, Kind, Row, Rows, Table};

pub fn write(
    file: &File,
    sink: &Path,
    appends: bool,
    table: &Table,
    result: &Column,
    results: Rows,
) -> Result<(), Error> {
    let columns = || table.columns.iter().chain([result]);
    let names: Vec<String> = columns().map(|column| inert(column.name.clone())).collect();
    let source = table.survey();
    let old = appends.then(|| copy(sink, &names, file)).transpose()?;
    let separator = match (&old, sink.extension()) {
        (Some(old), _) => old.separator(),
        (_, Some(extension)) if extension.eq_ignore_ascii_case("tsv") => b'\t',
        _ if source.is_some_and(|source| source.separator() == b';') => b';',
        _ => b',',
    };
    // One file has one decimal mark.
    let has_commas = old
        .as_ref()
        .or(source)
        .is_some_and(|model| model.has_decimal_commas && separator != b',');
    let had_commas = source.is_some_and(|source| source.has_decimal_commas);
    let spell = |cell: String, column: &Column| match column.kind {
        Kind::Text => inert(cell),
        _ if column.is_list => cell,
        _ if has_commas => cell.replace('.', ","),
        _ if had_commas && appends => cell.replace(',', "."),
        _ => cell,
    };
    let mut writer = csv::WriterBuilder::new()
        .delimiter(separator)
        .buffer_capacity(1 << 16)
        .from_writer(file);
    if !appends {
        writer.write_record(&names)?;
    }
    let places: Vec<usize> = (0..table.columns.len()).collect();
    for (row, values) in table.rows(&places, 0..table.count, &|_| true)?.zip(results) {
        let cells = row?.into_iter().chain([joined(result, values?)]);
        writer.write_record(
            cells
                .zip(columns())
                .map(|(cell, column)| spell(cell.unwrap_or_default(), column)),
        )?;
    }
    Ok(writer.flush()?)
}

/// Copies the rows that the sink has, and tells how they are written.
fn copy(sink: &Path, names: &[String], mut file: &File) -> Result<Survey, Error> {
    let layout = Layout::of(sink)?;
    if layout.names != names {
        let (old, new) = (listed(&layout.names), listed(names));
        return Err(Error::input(format!(
            "its columns are {old}, and the rows to append have {new}"
        )));
    }
    let mut old = File::open(sink)?;
    let (mut first, mut last) = ([0], [0]);
    old.read_exact_at(&mut first, 0)?;
    if first[0] >= 0xfe {
        return Err(Error::input("rows cannot be appended to UTF-16 text")
            .with_help("save the file as CSV in UTF-8"));
    }
    let length = std::io::copy(&mut old, &mut file)?;
    old.read_exact_at(&mut last, length - 1)?;
    if last != *b"\n" {
        file.write_all(b"\n")?;
    }
    Survey::of(sink)
}

/// A row's values as one cell. A list is written as JSON.
fn joined(column: &Column, mut values: Row) -> Option<String> {
    if !column.is_list {
        return values.pop().flatten();
    }
    let item = |value: Option<String>| match (value, column.kind) {
        (None, _) => "null".to_owned(),
        (Some(text), Kind::Text) => Value::from(text).to_string(),
        (Some(number), _) => number.replace("inf", "Infinity"),
    };
    Some(format!(
        "[{}]",
        values.into_iter().map(item).collect::<Vec<_>>().join(", ")
    ))
}
