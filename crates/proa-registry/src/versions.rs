//! Adds models and versions to the records.

use std::collections::BTreeMap;

use proa_records::catalogue::Entry;

use crate::Context;
use crate::failure::Result;
use crate::records::{Model, Project, Run, Scope, Version, now};

/// Gives the one that has the name, which may be older.
pub async fn add_model(
    cx: &Context,
    project: &Entry<Project>,
    name: &str,
    kind: &str,
) -> Result<Entry<Model>> {
    let model = Model {
        kind: kind.into(),
        last_version: 0,
        created_at: now(),
    };
    cx.add(project.id, name, model).await
}

/// Gives `version` the next number. The model's lock is held.
pub async fn add(cx: &Context, scope: &mut Scope, mut version: Version) -> Result<Entry<Version>> {
    scope.model.last_version += 1;
    cx.save(&scope.model).await?;
    (version.number, version.created_at) = (scope.model.last_version, now());
    let version = cx
        .add(scope.model.id, &version.number.to_string(), version)
        .await?;
    add_run(cx, &version).await?;
    Ok(version)
}

/// It may be repeated.
pub async fn add_run(cx: &Context, version: &Entry<Version>) -> Result<()> {
    let run = Run {
        status: "RUNNING".into(),
        start_time: version.created_at.as_millisecond(),
        end_time: None,
        params: BTreeMap::new(),
        tags: BTreeMap::new(),
        metrics: BTreeMap::new(),
    };
    cx.add(version.id, &version.run_id, run).await.map(drop)
}
