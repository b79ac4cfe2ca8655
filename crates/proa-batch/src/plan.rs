//! What a job's shards and its driver agree on.

use std::path::{Path, PathBuf};

use proa_api::serving::{self, ResultType, SaveMode, TableFormat};
use serde::Deserialize;

use crate::Error;
use crate::table::Kind;

pub struct Plan {
    pub source: Location,
    pub sink: Location,
    pub features: Vec<String>,
    pub result_column: String,
    /// Of each number or label, if the job asks for a type.
    pub result_kind: Option<Kind>,
    pub is_list: Option<bool>,
    pub save_mode: SaveMode,
    pub shards: usize,
    id: String,
}

pub struct Location {
    pub path: PathBuf,
    format: TableFormat,
}

impl Location {
    fn new(uri: &str, format: Option<TableFormat>) -> Result<Self, Error> {
        let format = format.or(TableFormat::of_file(uri)).ok_or_else(|| {
            Error::input(format!(
                "{uri}: its name does not say whether it is CSV or Parquet"
            ))
            .with_help("end the name in `.csv` or `.parquet`, or set `format`")
        })?;
        Ok(Self {
            path: uri.into(),
            format,
        })
    }

    pub fn is_parquet(&self) -> bool {
        self.format == TableFormat::Parquet
    }

    pub fn folder(&self) -> &Path {
        let parent = self
            .path
            .parent()
            .filter(|parent| !parent.as_os_str().is_empty());
        parent.unwrap_or(Path::new("."))
    }
}

impl Plan {
    pub fn parse(text: &str) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct Written {
            source: serving::Source,
            sink: serving::Sink,
            shards: usize,
            id: String,
        }
        let Written {
            source,
            sink,
            shards,
            id,
        } = serde_json::from_str(text).map_err(|error| Error::input(format!("--plan: {error}")))?;
        let kind = |asked| match asked {
            ResultType::Double => Some(Kind::Double),
            ResultType::Float => Some(Kind::Float),
            ResultType::Integer => Some(Kind::Integer),
            ResultType::Long => Some(Kind::Long),
            ResultType::String => Some(Kind::Text),
            ResultType::Array => None,
        };
        Ok(Self {
            source: Location::new(&source.uri, source.format)?,
            sink: Location::new(&sink.uri, sink.format)?,
            features: source.features,
            result_column: sink.result_column.unwrap_or_else(|| "prediction".into()),
            result_kind: sink
                .result_type
                .and_then(kind)
                .or(sink.item_type.and_then(kind)),
            is_list: sink.result_type.map(|asked| asked == ResultType::Array),
            save_mode: sink.save_mode.unwrap_or(SaveMode::ErrorIfExists),
            shards,
            id,
        })
    }

    /// How the names of this job's working files start. They lie beside the sink, so that one
    /// can become it by a rename.
    pub fn prefix(&self) -> String {
        format!(".proa-{}.", self.id)
    }

    pub fn working_file(&self, name: impl std::fmt::Display) -> PathBuf {
        self.sink.folder().join(format!("{}{name}", self.prefix()))
    }

    /// Whether the sink is to be written, as the save mode has it.
    pub fn is_wanted(&self) -> Result<bool, Error> {
        let path = &self.sink.path;
        match self.save_mode {
            _ if path.is_dir() => {
                Err(Error::input("it is a folder, and the sink is one file").of(path))
            }
            _ if !path.exists() => Ok(true),
            SaveMode::Overwrite | SaveMode::Append => Ok(true),
            SaveMode::Ignore => Ok(false),
            SaveMode::ErrorIfExists => Err(Error::input("it exists already")
                .with_help("name another file, or replace it with `--save-mode overwrite`, a step's `save_mode=\"overwrite\"` or a manifest's `saveMode: Overwrite`")
                .of(path)),
        }
    }
}
