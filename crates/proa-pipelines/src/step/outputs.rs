//! Reads what a step left in the store, and tells later whether that is still as it was.

use std::collections::BTreeMap;

use proa_api::pipelines::Values;
use proa_artifacts::{Error, Key};
use proa_control::retrying;
use proa_dag::{Fault, PodStep, Reading};

use super::Setback;
use crate::library::{MOST_DEPTH, depth};
use crate::patiently;
use crate::run::Scope;

/// Of each file that holds a parameter, or the executor's output.
const MOST_PARAMETER_BYTES: usize = 16 << 20;

pub(super) async fn read(scope: &Scope, step: &PodStep, folder: &Key) -> Result<Values, Setback> {
    let store = scope.store();
    let failure = |message| Setback::Fault(Fault::Failure, message);
    for (name, uri) in step.required() {
        if let Some(key) = store.key_of(&uri)
            && patiently(|| store.stamp(&key)).await?.is_none()
        {
            return Err(failure(format!(
                "the step did not write its output `{name}`"
            )));
        }
    }
    let mut files = BTreeMap::new();
    loop {
        let names = match step.outputs(&files).map_err(failure)? {
            Reading::Done(values) => return Ok(values),
            Reading::Need(names) => names,
        };
        for name in names {
            let key = folder.join(&name)?;
            let bytes = match patiently(|| store.read(&key, MOST_PARAMETER_BYTES)).await {
                Err(Error::TooLarge { .. }) => {
                    return Err(Setback::Fatal(format!(
                        "the output `{name}` is over {} MiB; pass it as an artifact",
                        MOST_PARAMETER_BYTES >> 20
                    )));
                }
                bytes => bytes?,
            };
            files.insert(name, bytes.map(Vec::from));
        }
    }
}

/// The records could not read back what is nested deeper.
pub(super) fn check_depth(outputs: &Values) -> Result<(), Setback> {
    let metadata = outputs.artifacts.iter().flat_map(|(name, artifacts)| {
        let values = artifacts
            .iter()
            .flat_map(|artifact| artifact.metadata.values());
        values.map(move |value| (name, value))
    });
    match (outputs.parameters.iter().chain(metadata)).find(|(_, value)| depth(value) > MOST_DEPTH) {
        Some((name, _)) => Err(format!(
            "the output `{name}` is nested over {MOST_DEPTH} deep; pass it as an artifact"
        )
        .into()),
        None => Ok(()),
    }
}

/// The places of the artifacts that lie in the store.
pub fn keys(scope: &Scope, values: &Values) -> Vec<Key> {
    let artifacts = values.artifacts.values().flatten();
    let keys = artifacts.filter_map(|artifact| scope.cx.site.locate(&scope.run, &artifact.uri));
    keys.collect()
}

/// Keeps other runs' files for as long as this run exists. Says whether that was in time.
pub async fn hold<'a>(scope: &Scope, keys: impl IntoIterator<Item = &'a str>) -> bool {
    let own = format!("{}/", scope.folder);
    let others = keys.into_iter().filter(|key| !key.starts_with(&own));
    let others: Vec<String> = others.map(str::to_owned).collect();
    let hold = || scope.cx.history.hold(scope.uid.clone(), others.clone());
    others.is_empty() || retrying("keep another run's files", hold).await
}

/// Brings the artifacts in `folder` to the disk, and gives the stamp of each one that has files.
pub(super) async fn seal(
    scope: &Scope,
    keys: &[Key],
    folder: &Key,
) -> Result<BTreeMap<String, String>, Setback> {
    let (site, mut stamps) = (&scope.cx.site, BTreeMap::new());
    for key in keys {
        let stamp = match key.is_within(folder) {
            true => patiently(|| site.store().seal(key)).await?,
            // Others' data may be too large to list, or closed to proa. It then never matches.
            false => (patiently(|| site.store().stamp(key)).await).unwrap_or(Some(String::new())),
        };
        stamps.extend(stamp.map(|stamp| (key.to_string(), stamp)));
    }
    Ok(stamps)
}

/// Says what has become of the first artifact that is no longer as stamped.
pub async fn altered(scope: &Scope, stamps: &BTreeMap<String, String>) -> Option<String> {
    let store = scope.store();
    for (key, stamp) in stamps {
        let found = match Key::new(key) {
            Ok(key) => patiently(|| store.stamp(&key)).await,
            Err(error) => Err(error),
        };
        let name = key.rsplit('/').next().unwrap_or(key);
        match found {
            Ok(Some(found)) if found == *stamp => {}
            Ok(None) => return Some(format!("`{name}` was deleted")),
            _ => return Some(format!("`{name}` was changed")),
        }
    }
    None
}
