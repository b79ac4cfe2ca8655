//! Writes the source's columns and the results as Parquet.
//!
//! Columns that are Parquet already are copied without being decoded, so they keep their types.

use std::fs::File;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use parquet::basic::{Compression, LogicalType, Repetition, Type as Physical};
use parquet::column::writer::{ColumnCloseResult, ColumnWriter, ColumnWriterImpl};
use parquet::data_type::DataType;
use parquet::file::properties::WriterProperties;
use parquet::file::reader::FileReader;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor, Type, TypePtr};
use proa_predict::listed;

use super::Reader;
use crate::Error;
use crate::table::{self, Column, Kind, Row, Rows, Table};

/// The size of a row group that is made from CSV.
const GROUP_CELLS: usize = 1 << 20;
const GROUP_BYTES: usize = 32 << 20;
const BLOCK_ROWS: usize = 8192;

type Group<'a, 'f> = SerializedRowGroupWriter<'a, &'f File>;

pub fn write(
    file: &File,
    sink: &Path,
    appends: bool,
    table: &Table,
    result: &Column,
    mut results: Rows,
) -> Result<(), Error> {
    let source = match &table.reader {
        table::Reader::Parquet(reader) => Some(reader),
        table::Reader::Csv(_) => None,
    };
    let mut fields = match source {
        Some(source) => source.fields().to_vec(),
        None => table.columns.iter().map(field).collect::<Result<_, _>>()?,
    };
    fields.push(field(result)?);
    let mut names = std::collections::HashSet::new();
    if let Some(twice) = fields.iter().find(|field| !names.insert(field.name())) {
        let message = format!("it cannot have two columns called `{}`", twice.name());
        return Err(Error::input(message).with_help("rename one in the source"));
    }
    let mut schema = Arc::new(
        Type::group_type_builder("schema")
            .with_fields(fields)
            .build()?,
    );
    let old = appends.then(|| Reader::open(sink)).transpose()?;
    if let Some(old) = &old {
        let copied = source.map_or(0, |source| source.schema().num_columns());
        check_alike(old.schema(), &SchemaDescriptor::new(schema), copied)?;
        schema = old.schema().root_schema_ptr();
    }
    // Arrow's copy of the schema would lack the result.
    let notes = old
        .as_ref()
        .or(source)
        .and_then(|from| from.inner.metadata().file_metadata().key_value_metadata());
    let notes = notes.map(|notes| {
        notes
            .iter()
            .filter(|note| note.key != "ARROW:schema")
            .cloned()
            .collect()
    });
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_key_value_metadata(notes)
        // Copied columns come without one, and a file has it for all columns or for none.
        .set_statistics_enabled(parquet::file::properties::EnabledStatistics::Chunk)
        .set_offset_index_disabled(true);
    let mut writer = SerializedFileWriter::new(file, schema, properties.build().into())?;
    if let Some(old) = &old {
        for index in 0..old.inner.num_row_groups() {
            let mut group = writer.next_row_group()?;
            copy(old, index, &mut group)?;
            group.close()?;
        }
    }

    if let Some(source) = source {
        for (index, size) in source.sizes().enumerate() {
            let mut group = writer.next_row_group()?;
            copy(source, index, &mut group)?;
            fill(&mut group, results.by_ref().take(size))?;
            group.close()?;
        }
    } else {
        let places: Vec<usize> = (0..table.columns.len()).collect();
        let mut all = table.rows(&places, 0..table.count, &|_| false)?;
        while let Some(mut rows) = next_group(&mut all)? {
            let mut group = writer.next_row_group()?;
            for place in &places {
                fill(
                    &mut group,
                    rows.iter_mut().map(|row| Ok([row[*place].take()])),
                )?;
            }
            fill(&mut group, results.by_ref().take(rows.len()))?;
            group.close()?;
        }
    }
    writer.close()?;
    Ok(())
}

fn next_group(all: &mut Rows) -> Result<Option<Vec<Row>>, Error> {
    let (mut rows, mut cells, mut bytes) = (Vec::new(), 0, 0);
    while cells < GROUP_CELLS
        && bytes < GROUP_BYTES
        && let Some(row) = all.next().transpose()?
    {
        cells += row.len();
        bytes += row.iter().flatten().map(String::len).sum::<usize>();
        rows.push(row);
    }
    Ok((!rows.is_empty()).then_some(rows))
}

fn field(column: &Column) -> Result<TypePtr, Error> {
    let physical = match column.kind {
        Kind::Bool => Physical::BOOLEAN,
        Kind::Integer => Physical::INT32,
        Kind::Long => Physical::INT64,
        Kind::Float => Physical::FLOAT,
        Kind::Double => Physical::DOUBLE,
        Kind::Text => Physical::BYTE_ARRAY,
    };
    let name = if column.is_list {
        "element"
    } else {
        &column.name
    };
    let mut field = Type::primitive_type_builder(name, physical)
        .with_logical_type((column.kind == Kind::Text).then_some(LogicalType::String))
        .with_repetition(Repetition::OPTIONAL)
        .build()?;
    if column.is_list {
        let levels = [
            ("list", Repetition::REPEATED, None),
            (&column.name, Repetition::OPTIONAL, Some(LogicalType::List)),
        ];
        for (name, repetition, logical) in levels {
            let group = Type::group_type_builder(name)
                .with_repetition(repetition)
                .with_logical_type(logical);
            field = group.with_fields(vec![field.into()]).build()?;
        }
    }
    Ok(field.into())
}

/// The first `copied` columns must be the same. Cells for the others can take any plain type.
fn check_alike(old: &SchemaDescriptor, new: &SchemaDescriptor, copied: usize) -> Result<(), Error> {
    let names = |schema: &SchemaDescriptor| -> Vec<String> {
        schema
            .columns()
            .iter()
            .map(|one| one.path().string())
            .collect()
    };
    if names(old) != names(new) {
        let (old, new) = (listed(names(old)), listed(names(new)));
        return Err(Error::input(format!(
            "its columns are {old}, and the rows to append have {new}"
        )));
    }
    for (place, (old, new)) in old.columns().iter().zip(new.columns()).enumerate() {
        let is_plain = matches!(old.logical_type_ref(), None | Some(LogicalType::String));
        let has_same_levels = (old.max_def_level(), old.max_rep_level())
            == (new.max_def_level(), new.max_rep_level());
        if !has_same_levels || (old.self_type() != new.self_type() && (place < copied || !is_plain))
        {
            return Err(Error::input(format!(
                "column `{}` has another type than in the rows to append",
                old.path().string()
            )));
        }
    }
    Ok(())
}

fn copy(from: &Reader, index: usize, group: &mut Group) -> Result<(), Error> {
    let found = from.inner.metadata().row_group(index);
    for chunk in found.columns() {
        let closed = ColumnCloseResult {
            bytes_written: chunk.compressed_size() as u64,
            rows_written: found.num_rows() as u64,
            metadata: chunk.clone(),
            bloom_filter: None,
            column_index: None,
            offset_index: None,
        };
        group.append_column(&from.file, closed)?;
    }
    Ok(())
}

/// Writes the group's next column, from each row's values.
fn fill<R: AsRef<[Option<String>]>>(
    group: &mut Group,
    rows: impl Iterator<Item = Result<R, Error>>,
) -> Result<(), Error> {
    fn parsed<T: FromStr>(text: &str) -> Option<T> {
        text.parse().ok()
    }
    let mut column = group
        .next_column()?
        .expect("the schema has a field for each column");
    match column.untyped() {
        ColumnWriter::BoolColumnWriter(writer) => encode(writer, rows, parsed),
        ColumnWriter::Int32ColumnWriter(writer) => encode(writer, rows, parsed),
        ColumnWriter::Int64ColumnWriter(writer) => encode(writer, rows, parsed),
        ColumnWriter::FloatColumnWriter(writer) => encode(writer, rows, parsed),
        ColumnWriter::DoubleColumnWriter(writer) => encode(writer, rows, parsed),
        ColumnWriter::ByteArrayColumnWriter(writer) => {
            encode(writer, rows, |text| Some(text.into()))
        }
        ColumnWriter::Int96ColumnWriter(writer) => encode(writer, rows, |_| None),
        ColumnWriter::FixedLenByteArrayColumnWriter(writer) => encode(writer, rows, |_| None),
    }?;
    Ok(column.close()?)
}

fn encode<T: DataType, R: AsRef<[Option<String>]>>(
    writer: &mut ColumnWriterImpl<T>,
    rows: impl Iterator<Item = Result<R, Error>>,
    parse: fn(&str) -> Option<T::T>,
) -> Result<(), Error> {
    let column = writer.get_descriptor().clone();
    let (present, is_list) = (column.max_def_level(), column.max_rep_level() > 0);
    let mut rows = rows.peekable();
    while rows.peek().is_some() {
        let (mut values, mut definitions, mut repetitions) = (Vec::new(), Vec::new(), Vec::new());
        for row in rows.by_ref().take(BLOCK_ROWS) {
            let row = row?;
            if row.as_ref().is_empty() {
                definitions.push(present - 2);
                repetitions.push(0);
            }
            for (place, cell) in row.as_ref().iter().enumerate() {
                if let Some(text) = cell {
                    values.push(parse(text).ok_or_else(|| misfit(&column, text))?);
                }
                definitions.push(present - i16::from(cell.is_none()));
                repetitions.push(i16::from(place > 0));
            }
        }
        writer.write_batch(&values, Some(&definitions), is_list.then_some(&repetitions))?;
    }
    Ok(())
}

fn misfit(column: &ColumnDescriptor, text: &str) -> Error {
    let (name, physical) = (column.path().string(), column.physical_type());
    Error::input(format!(
        "its column `{name}` is {physical}, which cannot hold `{text:.60}`"
    ))
}
