//! Adds models and versions to the records, and removes versions that nothing uses.

use std::collections::BTreeMap;

use proa_records::catalogue::Entry;

use crate::failure::{Failure, Result};
use crate::records::{Endpoint, Job, Model, Project, Run, Scope, Version, now};
use crate::{Context, jobs};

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

/// Refuses while an endpoint or a job uses one of the versions.
pub async fn require_unused(
    cx: &Context,
    scope: &Scope,
    is_meant: impl Fn(u32) -> bool,
) -> Result<(Vec<Entry<Endpoint>>, Vec<Entry<Job>>)> {
    let (id, name) = (scope.model.id, &scope.model.name);
    let (mut endpoints, mut all_jobs) = (
        cx.children::<Endpoint>(id).await?,
        cx.children::<Job>(id).await?,
    );
    endpoints.retain(|one| is_meant(one.version));
    all_jobs.retain(|one| is_meant(one.version));
    if let Some(active) = endpoints.iter().find(|one| one.is_active()) {
        return Err(Failure::refused(format!(
            "`{name}:{}` is deployed in `{}`; undeploy it first",
            active.version, active.environment
        )));
    }
    for job in &mut all_jobs {
        jobs::refresh(cx, scope, job).await?;
        if !job.status.is_final() {
            return Err(Failure::refused(format!(
                "`{name}:{}` is used by the job `{}`; wait for it, or stop it",
                job.version,
                jobs::name(scope, job)
            )));
        }
    }
    Ok((endpoints, all_jobs))
}

/// Removes versions with their files, endpoints and jobs. The model's lock is held.
pub async fn remove(cx: &Context, scope: &Scope, versions: Vec<Entry<Version>>) -> Result<()> {
    let (endpoints, ended) = require_unused(cx, scope, |number| {
        versions.iter().any(|one| one.number == number)
    })
    .await?;
    for job in &ended {
        jobs::forget(cx, scope, job).await?;
    }
    for endpoint in endpoints {
        cx.remove(endpoint.id).await?;
    }
    for version in versions {
        cx.store()
            .remove(&cx.folder(&scope.project.name, &version.run_id)?)
            .await?;
        cx.remove(version.id).await?;
    }
    Ok(())
}
