//! Reads a Parquet file's rows.

use std::fs::File;
use std::path::Path;

use parquet::basic::{ConvertedType, LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::record::reader::TreeBuilder;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use serde_json::Value;

use crate::Error;
use crate::table::{Column, Kind, Rows};

pub struct Reader {
    pub(super) file: File,
    pub(super) inner: SerializedFileReader<File>,
}

impl Reader {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let file = File::open(path)?;
        let inner = SerializedFileReader::new(file.try_clone()?)
            .map_err(|error| Error::input(format!("it is not a whole Parquet file ({error})")))?;
        Ok(Self { file, inner })
    }

    pub(super) fn schema(&self) -> &SchemaDescriptor {
        self.inner.metadata().file_metadata().schema_descr()
    }

    pub(super) fn fields(&self) -> &[TypePtr] {
        self.schema().root_schema().get_fields()
    }

    /// The rows in each row group.
    pub(super) fn sizes(&self) -> impl Iterator<Item = usize> {
        self.inner
            .metadata()
            .row_groups()
            .iter()
            .map(|group| group.num_rows().max(0) as usize)
    }

    pub fn count(&self) -> usize {
        self.sizes().fold(0, usize::saturating_add)
    }

    pub fn columns(&self) -> Vec<Column> {
        let column = |field: &TypePtr| {
            let is_list =
                field.is_group() || field.get_basic_info().repetition() == Repetition::REPEATED;
            Column {
                name: field.name().to_owned(),
                kind: if is_list { Kind::Text } else { kind(field) },
                is_list,
            }
        };
        self.fields().iter().map(column).collect()
    }

    pub fn rows<'a>(&'a self, places: &'a [usize], first: usize) -> Result<Rows<'a>, Error> {
        let fields = places
            .iter()
            .map(|place| self.fields()[*place].clone())
            .collect();
        let root = Type::group_type_builder("schema")
            .with_fields(fields)
            .build()?;
        let schema = std::sync::Arc::new(SchemaDescriptor::new(root.into()));
        let mut to_skip = first;
        let groups = self.sizes().enumerate().filter_map(move |(group, size)| {
            let skipped = to_skip.min(size);
            to_skip -= skipped;
            (skipped < size).then_some((group, skipped))
        });
        let rows = groups.flat_map(move |(group, skipped)| -> Rows<'a> {
            let reader = self.inner.get_row_group(group);
            let rows = match reader
                .and_then(|reader| TreeBuilder::new().as_iter(schema.clone(), &*reader))
            {
                Ok(rows) => rows,
                Err(error) => return Box::new(std::iter::once(Err(error.into()))),
            };
            Box::new(rows.skip(skipped).map(|row| {
                let cells = row?.into_columns().into_iter().zip(places.iter());
                Ok(cells
                    .map(|((_, value), place)| cell(value, &self.fields()[*place]))
                    .collect())
            }))
        });
        Ok(Box::new(rows))
    }
}

fn kind(field: &Type) -> Kind {
    use ConvertedType::{DATE, DECIMAL, TIME_MILLIS};
    let info = field.get_basic_info();
    match (
        field.get_physical_type(),
        info.converted_type(),
        info.logical_type_ref(),
    ) {
        (_, DECIMAL, _) | (Physical::DOUBLE, ..) => Kind::Double,
        (Physical::FLOAT, ..) | (.., Some(LogicalType::Float16)) => Kind::Float,
        (Physical::BOOLEAN, ..) => Kind::Bool,
        (_, DATE | TIME_MILLIS, _)
        | (.., Some(LogicalType::Timestamp(_) | LogicalType::Time(_))) => Kind::Text,
        (Physical::INT32, ..) => Kind::Integer,
        (
            Physical::INT64,
            ConvertedType::NONE | ConvertedType::INT_64 | ConvertedType::UINT_64,
            _,
        ) => Kind::Long,
        _ => Kind::Text,
    }
}

fn cell(value: Field, field: &Type) -> Option<String> {
    use Field::{Long, TimestampMicros, TimestampMillis};
    // The reader gives some moments as bare numbers, and calls all the others UTC.
    if let Some(LogicalType::Timestamp(moment)) = field.get_basic_info().logical_type_ref()
        && let Long(count) | TimestampMillis(count) | TimestampMicros(count) = value
    {
        let unit = match moment.unit {
            TimeUnit::MILLIS => 1_000_000,
            TimeUnit::MICROS => 1_000,
            TimeUnit::NANOS => 1,
        };
        // The last day of 9999, which stands for "never", is past what a `Timestamp` holds.
        let nanoseconds = i128::from(count) * unit;
        let since = jiff::SignedDuration::new(
            (nanoseconds / 1_000_000_000) as i64,
            (nanoseconds % 1_000_000_000) as i32,
        );
        let time = jiff::civil::date(1970, 1, 1)
            .at(0, 0, 0, 0)
            .checked_add(since);
        let zone = if moment.is_adjusted_to_u_t_c { "Z" } else { "" };
        return Some(time.map_or(count.to_string(), |time| {
            format!("{}{zone}", time.strftime("%F %T%.f"))
        }));
    }
    if let (Some(LogicalType::Uuid), Field::Bytes(bytes)) =
        (field.get_basic_info().logical_type_ref(), &value)
    {
        return uuid::Uuid::from_slice(bytes.data())
            .ok()
            .map(|id| id.to_string());
    }
    match json(value) {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    }
}

fn json(value: Field) -> Value {
    // What JSON has no number for stays text.
    let number = |text: String| text.parse().map_or(Value::String(text), Value::Number);
    match value {
        Field::Null => Value::Null,
        Field::Float(value) if value.is_nan() => Value::Null,
        Field::Double(value) if value.is_nan() => Value::Null,
        Field::Bool(truth) => truth.into(),
        Field::Float(value) => number(format!("{value:?}")),
        Field::Double(value) if value.is_finite() => value.into(),
        Field::Long(value) => value.into(),
        Field::Str(text) => text.into(),
        Field::Bytes(bytes) => bytes
            .as_utf8()
            .map_or_else(|_| bytes.data().into(), Value::from),
        Field::Decimal(_) => value.to_string().trim_end_matches('.').into(),
        Field::Group(row) => row
            .into_columns()
            .into_iter()
            .map(|(name, value)| (name, json(value)))
            .collect(),
        Field::ListInternal(list) => list.elements().iter().cloned().map(json).collect(),
        Field::MapInternal(map) => {
            let pair = |(key, value): (Field, Field)| Value::from([json(key), json(value)]);
            map.entries().iter().cloned().map(pair).collect()
        }
        other => number(other.to_string()),
    }
}
