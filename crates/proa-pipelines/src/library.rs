//! Pipelines and large values, by digest.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use proa_api::Problems;
use proa_api::pipelines::RunSpec;
use proa_control::retrying;
use proa_dag::Pipeline;
use proa_records::history::{History, digest};
use serde_json::Value;

/// Enough for a run to find what its admission has just read.
const MOST_REMEMBERED: usize = 4;
/// As JSON, in an object: each value, and all of one map together.
const MOST_VALUE_BYTES: usize = 8 << 10;
const MOST_MAP_BYTES: usize = 32 << 10;
const MOST_OBJECT_DEPTH: usize = 16;
/// Of any value. JSON is read to a depth of 128, with what surrounds the value.
pub const MOST_DEPTH: usize = 64;

#[derive(Clone)]
pub struct Loaded {
    pub digest: String,
    pub pipeline: Arc<Pipeline>,
    pub warnings: Problems,
}

pub struct Library {
    history: History,
    recent: Mutex<VecDeque<Loaded>>,
}

impl Library {
    pub fn new(history: History) -> Self {
        Self {
            history,
            recent: Mutex::default(),
        }
    }

    /// Reads `text`, and stores nothing.
    pub async fn read(&self, text: String) -> Result<Loaded, Problems> {
        let digest = digest(&text);
        if let Some(loaded) = self.remembered(&digest) {
            return Ok(loaded);
        }
        let parsed = tokio::task::spawn_blocking(move || Pipeline::parse(&text)).await;
        let (pipeline, warnings) = parsed.map_err(|error| {
            let mut problems = Problems::new();
            let message = format!("the pipeline could not be read: {error}");
            problems.error(Default::default(), message, "report this fault of proa");
            problems
        })??;
        let loaded = Loaded {
            digest,
            pipeline: Arc::new(pipeline),
            warnings,
        };
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        recent.truncate(MOST_REMEMBERED - 1);
        recent.push_front(loaded.clone());
        Ok(loaded)
    }

    pub async fn pipeline(&self, digest: &str) -> Result<Loaded, String> {
        let text = self.text(digest).await?;
        self.read(text).await.map_err(|errors| errors.to_string())
    }

    pub async fn text(&self, digest: &str) -> Result<String, String> {
        let text = retrying("read the records", || self.history.blob(digest.into())).await;
        text.ok_or_else(|| format!("proa's records have nothing with the digest `{digest}`"))
    }

    pub async fn arguments(&self, spec: &RunSpec) -> Result<BTreeMap<String, Value>, String> {
        self.whole(&spec.parameters, &spec.large_parameters).await
    }

    /// The reverse of [`Self::shrink`]. A value that is spelt out replaces a stored one.
    pub async fn whole(
        &self,
        small: &BTreeMap<String, Value>,
        large: &BTreeMap<String, String>,
    ) -> Result<BTreeMap<String, Value>, String> {
        let mut all = small.clone();
        for (name, digest) in large.iter().filter(|(name, _)| !small.contains_key(*name)) {
            let value = serde_json::from_str(&self.text(digest).await?)
                .map_err(|_| format!("`{digest}` is not the digest of a value"))?;
            all.insert(name.clone(), value);
        }
        Ok(all)
    }

    /// Takes out the values that are too large for an object, and gives their digests.
    pub async fn shrink(
        &self,
        values: &mut BTreeMap<String, Value>,
        dry_run: bool,
    ) -> Result<BTreeMap<String, String>, proa_records::Error> {
        let (mut large, mut room) = (BTreeMap::new(), MOST_MAP_BYTES);
        for (name, value) in values.iter() {
            let text = value.to_string();
            let is_short = text.len() <= digest("").len();
            if depth(value) <= MOST_OBJECT_DEPTH
                && (is_short || text.len() <= room.min(MOST_VALUE_BYTES))
            {
                room = room.saturating_sub(text.len());
            } else if dry_run {
                large.insert(name.clone(), digest(&text));
            } else {
                large.insert(name.clone(), self.history.store_blob(text).await?);
            }
        }
        values.retain(|name, _| !large.contains_key(name));
        Ok(large)
    }

    fn remembered(&self, digest: &str) -> Option<Loaded> {
        let recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        recent.iter().find(|known| known.digest == digest).cloned()
    }
}

/// The blobs that `spec` names.
pub fn digests(spec: &RunSpec) -> Vec<String> {
    let large = spec.large_parameters.values();
    large.chain([&spec.pipeline_digest]).cloned().collect()
}

pub fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
