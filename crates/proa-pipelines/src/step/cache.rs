//! Decides whether an earlier result may stand for a step, and says why not.
//!
//! Invariants:
//! - A key covers all that the result is known to depend on. Where that cannot be known, there
//!   is no key.
//! - A result is stored only if its key is the same after the step as before it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;
use kube::core::{PartialObjectMeta, Request};
use proa_api::json::{items, references, visit};
use proa_api::keys;
use proa_api::metadata::is_dns_name;
use proa_control::{error_text, is_status, retrying};
use proa_dag::{Action, Caching, Task};
use proa_records::history::{Cached, Step, digest};
use serde_json::{Value, json};
use tokio::sync::{OwnedMutexGuard, watch};

use super::progress::Progress;
use super::{attempt, outputs};
use crate::names::StepNames;
use crate::run::Scope;
use crate::{answered, patiently};

pub type Parts = BTreeMap<String, String>;

/// Volumes whose content is known, or that start empty.
const SETTLED_VOLUMES: [&str; 6] = [
    "name",
    "emptyDir",
    "ephemeral",
    "configMap",
    "secret",
    "projected",
];
const MOST_CHANGES_NAMED: usize = 3;
const MOST_FILES_NAMED: usize = 20;

pub enum Verdict {
    Hit(Box<Cached>),
    /// With a lookup, the result may be stored.
    Miss {
        reason: String,
        lookup: Option<Lookup>,
    },
}

pub struct Lookup {
    /// The step has a result on record, perhaps under another key.
    pub has_forerunner: bool,
    /// Keeps the same step of other trials waiting.
    pub working: Option<OwnedMutexGuard<()>>,
    key: String,
    step: String,
    parts: Parts,
}

impl Verdict {
    pub fn never(reason: impl Into<String>) -> Self {
        Self::Miss {
            reason: reason.into(),
            lookup: None,
        }
    }

    pub fn key(&self) -> Option<String> {
        match self {
            Self::Hit(cached) => Some(cached.key.clone()),
            Self::Miss { lookup, .. } => lookup.as_ref().map(|lookup| lookup.key.clone()),
        }
    }

    /// The digests of the host's files and folders that the key covers, by path.
    pub fn host_files(&self) -> Parts {
        let parts = match self {
            Self::Hit(cached) => Some(&cached.parts),
            Self::Miss { lookup, .. } => lookup.as_ref().map(|lookup| &lookup.parts),
        };
        parts.map(files_among).unwrap_or_default()
    }

    /// A step that an earlier engine began goes on as it began, whatever has changed since.
    pub fn for_step(self, progress: &Progress<'_>) -> Self {
        if !progress.is_adopted {
            return self;
        }
        let is_same = self.key() == progress.task_run.spec.cache_key;
        match self {
            miss @ Self::Miss { .. } if is_same => miss,
            _ => Self::never("the step was under way when proa restarted"),
        }
    }
}

fn files_among(parts: &Parts) -> Parts {
    let file = |(name, digest): (&String, &String)| {
        let path = name
            .strip_prefix("the file `")
            .or(name.strip_prefix("the folder `"))?;
        Some((path.strip_suffix('`')?.into(), digest.clone()))
    };
    parts
        .iter()
        .filter_map(file)
        .take(MOST_FILES_NAMED)
        .collect()
}

/// On one machine, what a step would depend on that named `uri`, an importer's, in its command.
pub async fn imported(scope: &Scope, uri: &str) -> Result<Parts, String> {
    if uri.contains("://") {
        return Ok(Parts::new());
    }
    let caller = scope.run.annotations().get_key_value(keys::CALLER);
    let reader = json!({"name": "main", "image": "proastub/import:1", "command": [":", uri.replace('$', "$$")]});
    let pod = json!({"metadata": {"annotations": BTreeMap::from_iter(caller)}, "spec": {"containers": [reader]}});
    Ok(files_among(&scope.cx.site.surroundings(&pod).await?))
}

/// `wait` is told what this waits for.
pub async fn consult(
    scope: &Scope,
    task: &Task,
    names: &StepNames,
    identity: Parts,
    wait: &watch::Sender<&'static str>,
) -> Verdict {
    let most_age = match &task.caching {
        Caching::Off(reason) => return Verdict::never(reason),
        Caching::On { most_age } => *most_age,
    };
    let mut lookup = match lookup(scope, task, names, identity).await {
        Ok(lookup) => lookup,
        Err(reason) => return Verdict::never(reason),
    };
    // Trials start together, and each would otherwise do the work that they share.
    if scope.trial.is_some() && !scope.run.spec.no_cache {
        wait.send_replace("another trial is running this step");
        lookup.working = Some(scope.cx.results.lock(lookup.key.clone()).await);
    }
    let read = || (scope.cx.history).nearest_cached(lookup.key.clone(), lookup.step.clone());
    let nearest = match scope.run.spec.no_cache || scope.run.spec.rerun.contains(&task.path) {
        true => Err("it was asked to run in any case".into()),
        false => (retrying("read the cache", read).await).ok_or("it has not run before".into()),
    };
    lookup.has_forerunner = nearest.is_ok();
    let reason = match nearest {
        Err(reason) => reason,
        Ok(other) if other.key != lookup.key => changes(&other.parts, &lookup.parts),
        Ok(cached) if most_age.is_some_and(|most| age(&cached) > most) => {
            "the cached result is too old".into()
        }
        Ok(cached)
            if !outputs::hold(
                scope,
                cached.stamps.keys().chain(&cached.logs).map(String::as_str),
            )
            .await =>
        {
            "the run that had its result was deleted".into()
        }
        Ok(cached) => match outputs::altered(scope, &cached.stamps).await {
            Some(fate) => format!("the cached output {fate}"),
            None => return Verdict::Hit(Box::new(cached)),
        },
    };
    Verdict::Miss {
        reason,
        lookup: Some(lookup),
    }
}

/// What to store for a step that has succeeded.
pub async fn entry(
    scope: &Scope,
    task: &Task,
    names: &StepNames,
    before: Lookup,
    step: &mut Step,
) -> Option<Cached> {
    let unstored = match lookup(scope, task, names, task.identity()).await {
        Ok(after) if after.key == before.key => {
            return Some(Cached {
                key: before.key,
                step: before.step,
                parts: before.parts,
                run_name: scope.run.name_any(),
                made: Timestamp::now(),
                outputs: step.detail.outputs.clone(),
                stamps: step.detail.stamps.clone(),
                logs: step.detail.logs.clone(),
            });
        }
        Ok(after) => format!("{} while it ran", changes(&before.parts, &after.parts)),
        Err(reason) => reason,
    };
    step.summary.status.cache += &format!("; not stored, as {unstored}");
    None
}

/// An error says why the step has no key.
async fn lookup(
    scope: &Scope,
    task: &Task,
    names: &StepNames,
    mut parts: Parts,
) -> Result<Lookup, String> {
    // No attempt has this folder, so the step's own outputs never count as what it reads.
    let nowhere = (scope.folder.join(&names.folder(0))).map_err(|error| error.to_string())?;
    let Action::Pod(step) = task.action(&attempt(scope, names, 1, &nowhere))? else {
        return Err("only containers are cached".into());
    };
    let mut pod = step.pod;
    if let Some(reason) = unsettled(&pod) {
        return Err(reason);
    }
    if !parts.contains_key("the cache key") {
        // A script that comes as a file may name the host's files too.
        let main = &mut pod["spec"]["containers"][0];
        let texts = step
            .given
            .iter()
            .filter_map(|(_, bytes)| str::from_utf8(bytes).ok());
        let words = items(&main["args"]).cloned();
        main["args"] = words.chain(texts.map(Value::from)).collect();
        super::pod::adopt(&mut pod, &scope.run.metadata);
        parts.extend(scope.cx.site.surroundings(&pod).await?);
        parts.extend(contents(scope, task).await?);
        parts.extend(objects(scope, &pod).await?);
    }
    let pipeline = (&scope.namespace, &scope.account, scope.pipeline.name());
    Ok(Lookup {
        has_forerunner: false,
        working: None,
        key: digest(&json!((pipeline, &parts)).to_string()),
        step: digest(&json!((pipeline, &task.path)).to_string()),
        parts,
    })
}

/// Why a Pod's effects or inputs reach beyond what a key can hold.
fn unsettled(pod: &Value) -> Option<String> {
    for volume in items(&pod["spec"]["volumes"]) {
        if let Some(claim) = volume["persistentVolumeClaim"]["claimName"].as_str() {
            return Some(format!("it mounts the claim `{claim}`"));
        }
        let mut fields = volume.as_object().into_iter().flat_map(|all| all.keys());
        if let Some(kind) = fields.find(|field| !SETTLED_VOLUMES.contains(&field.as_str())) {
            return Some(format!("it mounts a `{kind}` volume"));
        }
    }
    let mut reads_itself = false;
    visit(&pod["spec"], &mut |field, value| {
        reads_itself |= field == "fieldRef" && value["fieldPath"] != "metadata.namespace";
    });
    reads_itself.then(|| "it reads a field of its own Pod".into())
}

async fn contents(scope: &Scope, task: &Task) -> Result<Parts, String> {
    let (site, mut parts) = (&scope.cx.site, Parts::new());
    for (name, artifacts) in &task.inputs.artifacts {
        let mut stamps = Vec::new();
        for artifact in artifacts {
            let Some(key) = site.locate(&scope.run, &artifact.uri) else {
                let files = imported(scope, &artifact.uri).await?;
                if files.is_empty() {
                    return Err(format!("its input `{name}` lies outside proa's store"));
                }
                stamps.push(Some(json!(files).to_string()));
                continue;
            };
            let stamp = patiently(|| site.store().stamp(&key)).await;
            stamps.push(stamp.map_err(|error| error.to_string())?);
        }
        let stamps = digest(&json!(stamps).to_string());
        parts.insert(format!("the content of `{name}`"), stamps);
    }
    Ok(parts)
}

/// The versions of the ConfigMaps and Secrets that the Pod reads, and never their content.
async fn objects(scope: &Scope, pod: &Value) -> Result<Parts, String> {
    let mut parts = Parts::new();
    for (kind, name) in references(&pod["spec"]) {
        let unknown = |cause| format!("the {kind} `{name}` cannot be looked at: {cause}");
        if !is_dns_name(&name) {
            return Err(unknown("that is not a valid name".into()));
        }
        let (site, account) = (&scope.cx.site, scope.account.as_deref());
        let client = site
            .acting_for(&scope.run, account, &mut Value::Null)
            .await?;
        let (namespace, plural) = (&scope.namespace, kind.to_lowercase() + "s");
        let all = Request::new(format!("/api/v1/namespaces/{namespace}/{plural}"));
        let read = || async {
            let request = all.get(&name, &Default::default());
            (client.request::<PartialObjectMeta>(request.map_err(kube::Error::BuildRequest)?)).await
        };
        let version = match answered("read what a step mounts", read).await {
            Ok(found) => json!((found.metadata.uid, found.metadata.resource_version)),
            Err(error) if is_status(&error, 404) => Value::Null,
            Err(error) => return Err(unknown(error_text(&error))),
        };
        parts.insert(format!("the {kind} `{name}`"), version.to_string());
    }
    Ok(parts)
}

fn age(cached: &Cached) -> Duration {
    Duration::try_from(Timestamp::now().duration_since(cached.made)).unwrap_or_default()
}

fn changes(old: &Parts, new: &Parts) -> String {
    let names: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let changed = names
        .into_iter()
        .filter(|name| old.get(*name) != new.get(*name));
    let mut changed: Vec<String> = changed.cloned().collect();
    if changed.len() > MOST_CHANGES_NAMED + 1 {
        let more = changed.split_off(MOST_CHANGES_NAMED).len();
        changed.push(format!("{more} more"));
    }
    match changed.split_last() {
        Some((last, [])) => format!("{last} changed"),
        Some((last, rest)) => format!("{} and {last} changed", rest.join(", ")),
        None => "it has not run before".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_miss_names_what_changed() {
        let parts = |names: &str| -> Parts {
            let part = |name: char| (name.to_lowercase().to_string(), name.to_string());
            names.chars().map(part).collect()
        };
        for (old, new, expected) in [
            ("abc", "aBc", "b changed"),
            ("abc", "bcd", "a and d changed"),
            ("abcd", "ABCD", "a, b, c and d changed"),
            ("abcde", "ABCDE", "a, b, c and 2 more changed"),
        ] {
            assert_eq!(changes(&parts(old), &parts(new)), expected);
        }
    }

    #[test]
    fn only_known_volumes_and_fields_allow_a_key() {
        let field = |path| json!({"containers": [{"env": [{"valueFrom": {"fieldRef": {"fieldPath": path}}}]}]});
        let volume = |source: &str| json!({"volumes": [{"name": "v", source: {"claimName": "c"}}]});
        for (spec, expected) in [
            (volume("emptyDir"), None),
            (
                volume("persistentVolumeClaim"),
                Some("it mounts the claim `c`"),
            ),
            (volume("hostPath"), Some("it mounts a `hostPath` volume")),
            (field("metadata.namespace"), None),
            (
                field("metadata.name"),
                Some("it reads a field of its own Pod"),
            ),
        ] {
            assert_eq!(unsettled(&json!({"spec": spec})).as_deref(), expected);
        }
    }
}
