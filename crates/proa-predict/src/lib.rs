//! Loads a model and predicts with it. Online and batch prediction share this one path.
//!
//! Invariants:
//! - Columns with names meet a model's features by name, never by position.
//! - A row's answer does not depend on the rows, or the requests, beside it.

mod columns;
mod error;
mod locate;
mod onnx;
mod python;
mod tensor;
mod trees;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::Duration;

pub use error::{Error, Fault, listed};
pub use locate::{Format, detect};
pub use tensor::{Batch, Data, Datatype, Tensor};

const PREDICT: &str = "predict";
const PREDICT_PROBA: &str = "predict_proba";

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// What a `kserve.Model` is told that it is called.
    pub name: String,
    pub format: Option<Format>,
    /// Python processes, for a model that needs them. By default, one.
    pub workers: Option<usize>,
    /// The most rows that are merged into one call of a Python model. 1 merges nothing.
    pub max_batch_size: Option<usize>,
    /// How long a Python model's request waits for others. By default it does not wait, and only
    /// requests that queued while the workers were busy are merged.
    pub max_latency: Option<Duration>,
    /// How long one call of a Python model may take before its process is replaced.
    pub timeout: Option<Duration>,
}

/// The cores that this process may use: those of its cgroup and affinity, and at most
/// `PROA_CPU_LIMIT`, a Pod's limit such as `500m`, which one machine does not enforce.
pub fn threads() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let limit = std::env::var("PROA_CPU_LIMIT").unwrap_or_default();
    let (number, unit) = limit
        .strip_suffix('m')
        .map_or((&*limit, 1.0), |milli| (milli, 1e3));
    match number.parse::<f64>() {
        Ok(limit) if limit > 0.0 => cores.min((limit / unit).ceil() as usize),
        _ => cores,
    }
}

/// A tensor that a model takes or gives. A dimension of -1 varies.
#[derive(Clone, Debug, PartialEq)]
pub struct Signature {
    pub name: String,
    pub datatype: Datatype,
    pub shape: Vec<i64>,
}

/// The features that are known to be text, by position, each with the labels that are known.
pub type Labels = HashMap<usize, HashSet<String>>;

#[derive(Clone, Debug, Default)]
pub struct Metadata {
    /// Such as `xgboost`.
    pub platform: &'static str,
    /// The columns that the model needs. Empty if it recorded no names.
    pub feature_names: Vec<String>,
    pub feature_count: Option<usize>,
    pub labels: Labels,
    /// Empty if unknown, as for most Python classes.
    pub inputs: Vec<Signature>,
    /// Empty if unknown.
    pub outputs: Vec<Signature>,
}

/// A loaded model. Threads may share it. Dropping it ends its Python processes.
pub struct Model {
    metadata: Metadata,
    /// The outputs of a request that names none.
    defaults: Vec<String>,
    backend: Backend,
}

enum Backend {
    Trees(Box<trees::Trees>),
    Onnx(onnx::Onnx),
    Python(python::Python),
}

impl Model {
    /// Loads a file, a folder that holds one model, or `file.py:Class`.
    pub fn open(path: &Path, settings: &Settings) -> Result<Self, Error> {
        let found = locate::find(path, settings.format)?;
        let opened = match found.format {
            Format::Xgboost | Format::Lightgbm => trees::open(&found.path, found.format),
            Format::Onnx => onnx::open(&found.path),
            Format::Sklearn | Format::Python => python::open(&found, settings),
        };
        let (backend, metadata) = opened.map_err(|error| error.of(&found.path))?;
        let mut model = Self {
            defaults: Vec::new(),
            metadata,
            backend,
        };
        model.defaults = model.default_outputs(found.format)?;
        let has_workers = model.runs_in_python();
        if settings.workers.is_some() && !has_workers {
            tracing::warn!("--workers has no effect: this model does not run in Python");
        }
        let asks_merging = settings.max_batch_size.is_some() || settings.max_latency.is_some();
        if asks_merging && (!has_workers || model.takes_json()) {
            tracing::warn!(
                "--max-batch-size and --max-latency have no effect: this model's requests are not merged"
            );
        }
        Ok(model)
    }

    fn default_outputs(&self, format: Format) -> Result<Vec<String>, Error> {
        // KServe's scikit-learn server reads the same variable.
        let wanted = std::env::var("PREDICT_PROBA").unwrap_or_default();
        if format == Format::Sklearn && wanted.eq_ignore_ascii_case("true") {
            let names = vec![PREDICT_PROBA.to_owned()];
            let absent =
                |_| Error::model("PREDICT_PROBA is set, and the model has no `predict_proba`");
            return self.check_outputs(&names).map(|()| names).map_err(absent);
        }
        let count = if format == Format::Onnx {
            usize::MAX
        } else {
            1
        };
        let outputs = self.metadata.outputs.iter().take(count);
        Ok(outputs.map(|output| output.name.clone()).collect())
    }

    fn check_outputs(&self, names: &[String]) -> Result<(), Error> {
        // Each mention would cost a prediction and its memory.
        let mut seen = HashSet::new();
        if let Some(name) = names.iter().find(|name| !seen.insert(*name)) {
            return Err(Error::input(format!(
                "outputs: `{name:.60}` is named twice"
            )));
        }
        let known = || self.metadata.outputs.iter().map(|output| &output.name);
        let unknown = names
            .iter()
            .find(|name| known().all(|known| known != *name));
        match unknown {
            Some(name) if known().len() > 0 => Err(Error::input(format!(
                "outputs: the model has no `{name}`; it has {}",
                listed(known())
            ))),
            _ => Ok(()),
        }
    }

    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Gives the named outputs, or with none named the model's default ones, of which the first
    /// is the prediction. Its shape is `[rows]` or `[rows, n]`, unless the model says otherwise.
    ///
    /// This blocks, and spreads a large batch over the model's threads.
    pub fn predict(&self, batch: &Batch, outputs: &[String]) -> Result<Vec<Tensor>, Error> {
        self.check_outputs(outputs)?;
        let outputs = if outputs.is_empty() {
            &self.defaults
        } else {
            outputs
        };
        match &self.backend {
            Backend::Trees(trees) => trees.predict(batch, &self.metadata, outputs),
            Backend::Onnx(onnx) => onnx.predict(batch, &self.metadata, outputs),
            Backend::Python(python) => python.predict(batch, &self.metadata, outputs),
        }
    }

    /// False while a Python model has no live worker. This does not block.
    pub fn is_ready(&self) -> bool {
        !matches!(&self.backend, Backend::Python(python) if !python.is_ready())
    }

    /// Whether `predict` takes only microseconds for so many rows and waits for nothing, so that
    /// an event loop may call it.
    pub fn is_cheap(&self, rows: usize) -> bool {
        matches!(&self.backend, Backend::Trees(trees) if trees.is_cheap(rows))
    }

    pub fn runs_in_python(&self) -> bool {
        matches!(self.backend, Backend::Python(_))
    }

    /// Whether the model is a class that reads whole requests, like `kserve.Model`. Give its V1
    /// requests to `predict_json`.
    pub fn takes_json(&self) -> bool {
        matches!(&self.backend, Backend::Python(python) if python.takes_json)
    }

    /// Turns a request's body into the reply's body, for a model that `takes_json`. This blocks.
    pub fn predict_json(
        &self,
        body: Vec<u8>,
        headers: Vec<(String, String)>,
    ) -> Result<Vec<u8>, Error> {
        match &self.backend {
            Backend::Python(python) => python.predict_json(body, headers),
            _ => Err(Error::input("the model reads rows, not whole requests")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_output_is_given_only_once() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.txt");
        let text =
            "tree\nnum_tree_per_iteration=1\nmax_feature_idx=0\nfeature_names=a\nend of trees";
        std::fs::write(&path, text).unwrap();
        let model = Model::open(&path, &Settings::default()).unwrap();
        let batch = Batch::Matrix(Tensor::column("a", Data::F64(vec![1.0])));
        let predict = |names: [&str; 2]| model.predict(&batch, &names.map(String::from));
        assert!(predict(["predict", "margin"]).is_ok());
        let error = predict(["predict", "predict"]).unwrap_err();
        assert_eq!(error.to_string(), "outputs: `predict` is named twice");
    }
}
