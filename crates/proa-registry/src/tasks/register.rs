//! Copies a model from the store into the registry. The version appears once its files are whole.

use futures::StreamExt;
use proa_api::serving::Register;
use proa_artifacts::{Entry, Key, Store};
use proa_predict::{Format, detect};
use proa_records::catalogue::TOP;
use serde_json::json;

use super::Work;
use crate::copies::MODEL;
use crate::failure::{Failure, Result};
use crate::records::{Model, Project, Version, now};
use crate::versions;

/// A format is told by the starts of the files nearest to the top.
const MOST_SAMPLES: usize = 256;
const SAMPLE_BYTES: usize = 64 << 10;

pub(super) async fn run(work: &mut Work, wish: &Register) -> Result<String> {
    let (cx, name) = (work.cx.clone(), work.task.spec.model.clone());
    let id = work.uid.replace('-', "");
    let project = cx
        .add(TOP, &work.namespace, Project { created_at: now() })
        .await?;
    let known = match cx.child::<Model>(project.id, &name).await? {
        Some(model) => cx.children::<Version>(model.id).await?,
        None => Vec::new(),
    };
    let version = match known.into_iter().find(|version| version.run_id == id) {
        Some(version) => versions::add_run(&cx, &version).await.map(|()| version)?,
        None => {
            let folder = cx.folder(&work.namespace, &id)?;
            let copied = copy(work, wish, &folder.join(MODEL)?).await;
            if copied.is_err() {
                cx.store().remove(&folder).await?;
            }
            let (format, file) = copied?;
            let kind = if format == "python" { "pyfunc" } else { format };
            let model = versions::add_model(&cx, &project, &name, kind).await?;
            let version = Version {
                run_id: id,
                format: Some(format.into()),
                file,
                labels: wish.labels.clone(),
                properties: json!({"source": wish.storage_uri}),
                packages: wish.packages.clone(),
                lineage: wish.lineage.clone(),
                ..Version::default()
            };
            let _lock = cx.lock(model.id).await;
            versions::add(&cx, &mut cx.scope(model.id).await?, version).await?
        }
    };
    work.status.version = format!("{name}:{}", version.number);
    Ok(format!("registered as {}", work.status.version))
}

/// Gives the model's format, and the name of its file if it is only one.
async fn copy(
    work: &Work,
    wish: &Register,
    folder: &Key,
) -> Result<(&'static str, Option<String>)> {
    let (store, uri) = (work.cx.store(), &wish.storage_uri);
    let source = work.cx.site.locate(&work.namespace, uri).ok_or_else(|| {
        Failure::refused(format!("`{uri}` lies outside proa's store; have a step write the model to an output, and register that"))
    })?;
    let mut files = store.list(&source).await?.unwrap_or_default();
    files.retain(|file| {
        !file
            .path
            .split('/')
            .any(|part| part.starts_with('.') || part == "__pycache__")
    });
    let only = match &files[..] {
        [] => {
            return Err(Failure::refused(format!(
                "there is no file at {uri}; the step must write the model to that very path"
            )));
        }
        [Entry { path, .. }] if path.is_empty() => {
            source.as_str().rsplit('/').next().map(str::to_owned)
        }
        _ => None,
    };
    files.sort_by_key(|file| file.path.matches('/').count());
    let places = files.iter().map(|file| match &only {
        Some(name) => Ok((source.clone(), name.as_str())),
        None => Ok((source.join(&file.path)?, file.path.as_str())),
    });
    let places: Vec<(Key, &str)> = places.collect::<Result<_>>()?;
    let format = format_of(store, &places, only.as_deref(), wish).await?;
    for (from, name) in &places {
        work.unless_cancelled()?;
        let bytes = store.open(from).await?;
        let bytes = bytes
            .ok_or_else(|| Failure::refused(format!("{} has been deleted", store.uri(from))))?;
        store.write(&folder.join(name)?, bytes).await?;
    }
    store.seal(folder).await?;
    Ok((format, only))
}

/// The store may be a bucket, so the starts of the files are looked at in a folder.
async fn format_of(
    store: &Store,
    files: &[(Key, &str)],
    only: Option<&str>,
    wish: &Register,
) -> Result<&'static str> {
    let unwritten =
        |error: std::io::Error| Failure::internal(format!("cannot look at the model: {error}"));
    let samples = tempfile::tempdir().map_err(unwritten)?;
    let sampled = Store::folder(samples.path().into(), "/");
    for (key, name) in files.iter().take(MOST_SAMPLES) {
        let (mut start, mut chunks) = (Vec::new(), store.open(key).await?);
        while start.len() < SAMPLE_BYTES
            && let Some(chunks) = &mut chunks
            && let Some(chunk) = chunks.next().await
        {
            start.extend(chunk.map_err(unwritten)?);
        }
        sampled.put(&Key::new(name)?, start.into()).await?;
    }
    let path = only.map_or(samples.path().into(), |name| samples.path().join(name));
    detect(&path, wish.format.as_deref()).map(Format::name).map_err(|error| {
        let message = error.to_string().replace(&*path.to_string_lossy(), &wish.storage_uri);
        Failure::refused(format!("{message}; give its `format`, or write it with its usual extension into the output as a folder"))
    })
}
