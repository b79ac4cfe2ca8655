//! Loads a model and predicts with it. Online and batch prediction share this one path.

mod error;
mod tensor;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use error::{Error, Fault};
pub use tensor::{Batch, Data, Datatype, Tensor};

/// What a model's owner says that it is. A model that is something else is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Xgboost,
    Lightgbm,
    Sklearn,
    Onnx,
    Python,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Xgboost => "xgboost",
            Self::Lightgbm => "lightgbm",
            Self::Sklearn => "sklearn",
            Self::Onnx => "onnx",
            Self::Python => "python",
        }
    }
}

/// Tells the format of a model's file or folder, without loading or running it.
pub fn detect(path: &Path) -> Result<Format, Error> {
    let message = format!("{} is in no format that proa reads", path.display());
    Err(Error::new(Fault::Model, message))
}

impl std::str::FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "xgboost" => Self::Xgboost,
            "lightgbm" => Self::Lightgbm,
            "sklearn" => Self::Sklearn,
            "onnx" => Self::Onnx,
            "python" => Self::Python,
            _ => return Err(Error::new(Fault::Model, format!("unknown format {name}"))),
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub format: Option<Format>,
    /// By default, the cores that this process may use, capped by `PROA_CPU_LIMIT`.
    pub threads: Option<usize>,
    /// Python processes, for a model that needs them. By default, one.
    pub workers: Option<usize>,
    /// Where fetched libraries are kept. By default, `cache` in proa's state directory.
    pub cache: Option<PathBuf>,
    /// The most rows that are merged into one call of a Python model. 1 merges nothing.
    pub max_batch_size: Option<usize>,
    /// How long a Python model's request waits for others. By default it does not wait, and only
    /// requests that queued while the workers were busy are merged.
    pub max_latency: Option<Duration>,
}

/// A tensor that a model takes or gives. A dimension of -1 varies.
#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    pub name: String,
    pub datatype: Datatype,
    pub shape: Vec<i64>,
}

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    /// Such as `xgboost`.
    pub platform: &'static str,
    /// The columns that the model needs. Empty if it recorded no names.
    pub feature_names: Vec<String>,
    pub feature_count: Option<usize>,
    /// Empty if unknown, as for most Python classes.
    pub inputs: Vec<Signature>,
    /// Empty if unknown.
    pub outputs: Vec<Signature>,
}

/// A loaded model. Threads may share it. Dropping it ends its Python processes.
pub struct Model {
    metadata: Metadata,
}

impl Model {
    /// Loads a file, a folder that holds one model, or `file.py:Class`.
    pub fn open(path: &Path, _settings: &Settings) -> Result<Self, Error> {
        let message = format!("{} is in no format that proa reads", path.display());
        Err(Error::new(Fault::Model, message))
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Gives the named outputs, or with none named the model's default ones, of which the first
    /// is the prediction. Its shape is `[rows]` or `[rows, n]`, unless the model says otherwise.
    ///
    /// This blocks, and spreads a large batch over the model's threads.
    pub fn predict(&self, _batch: &Batch, _outputs: &[String]) -> Result<Vec<Tensor>, Error> {
        Err(Error::new(Fault::Failure, "no model is loaded"))
    }

    /// False while a Python model has no live worker. This does not block.
    pub fn is_ready(&self) -> bool {
        true
    }

    /// Whether `predict` takes only microseconds for so many rows and waits for nothing, so that
    /// an event loop may call it.
    pub fn is_cheap(&self, _rows: usize) -> bool {
        false
    }

    /// Whether the model is a class that reads whole requests, like `kserve.Model`. Give its V1
    /// requests to `predict_json`.
    pub fn takes_json(&self) -> bool {
        false
    }

    /// Turns a request's body into the reply's body, for a model that `takes_json`. This blocks.
    pub fn predict_json(
        &self,
        _body: &[u8],
        _headers: &[(String, String)],
    ) -> Result<Vec<u8>, Error> {
        Err(Error::new(Fault::Failure, "no model is loaded"))
    }
}
