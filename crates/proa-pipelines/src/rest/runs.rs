//! Runs: every Run of a namespace is one, however it was submitted.

use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use proa_api::pipelines::{Artifact, Run, RunPhase};
use proa_api::{keys, metadata};
use proa_control::Pages;
use proa_records::history::{Entry, RunRecord, Shelf};
use serde_json::{Value, json};

use super::call::{
    Answer, Call, Fields, Outcome, Refusal, done, invalid, not_found, unknown_action,
};
use super::listing::Listing;
use super::{run_views, submission};
use crate::{Right, labels, library, package};

/// An artifact goes back as text in one answer.
const MOST_ARTIFACT_BYTES: u64 = 32 << 20;

pub async fn create(call: Call, body: Body) -> Answer {
    let fields = Fields::read(body, &submission::FIELDS).await?;
    let submission::Submission { metadata, spec, .. } = submission::read(&call, &fields).await?;
    let wanted = Run {
        metadata,
        spec,
        status: None,
    };
    let namespace = wanted.namespace().unwrap_or_default();
    let run = api(&call, &namespace)
        .create(&PostParams::default(), &wanted)
        .await?;
    // The caller may ask for it by ID before its worker has begun.
    let record = RunRecord {
        uid: run.uid().unwrap_or_default(),
        namespace,
        name: run.name_any(),
        folder: None,
        owns_folder: false,
    };
    call.cx
        .history
        .note_run(record, library::digests(&run.spec))
        .await?;
    Ok(Json(run_views::detail(&call, run).await?))
}

pub async fn get(call: Call) -> Answer {
    Ok(Json(
        run_views::detail(&call, named(&call, Right::Read).await?).await?,
    ))
}

pub async fn list(call: Call) -> Answer {
    let keys = call.either(
        &[
            "id",
            "name",
            "description",
            "created_at",
            "scheduled_at",
            "finished_at",
            "status",
            "storage_state",
        ][..],
        &[
            "run_id",
            "display_name",
            "description",
            "created_at",
            "scheduled_at",
            "finished_at",
            "state",
            "storage_state",
            "experiment_id",
            "recurring_run_id",
            "namespace",
        ],
    );
    let mut listing = Listing::new(&call, keys)?;
    let (namespace, params) = scope(&call).await?;
    each(&api(&call, &namespace), params, |run| {
        listing.offer(run_views::summary(&call, &run))
    })
    .await?;
    listing.answer("runs")
}

/// The namespace and the labels that a list of runs or recurring runs is limited to.
pub async fn scope(call: &Call) -> Outcome<(String, ListParams)> {
    if let Some(id) = call.scope("experiment_id", "EXPERIMENT") {
        let experiment = call.entry(Shelf::Experiment, id, Right::Read).await?;
        return Ok((experiment.namespace.clone(), of_experiment(&experiment)));
    }
    let mut params = ListParams::default();
    for (kind, label) in [
        ("JOB", labels::SCHEDULE_UID),
        ("PIPELINE", labels::PIPELINE),
        ("PIPELINE_VERSION", labels::VERSION),
    ] {
        match call.scope("", kind) {
            Some(id) if metadata::is_label_value(id) => {
                params = params.labels(&format!("{label}={id}"))
            }
            Some(id) => return Err(invalid(format!("`{id}` is not an ID"))),
            None => {}
        }
    }
    Ok((call.namespace(None, Right::Read).await?, params))
}

pub fn of_experiment(experiment: &Entry) -> ListParams {
    ListParams::default().labels(&format!("{}={}", labels::EXPERIMENT, experiment.id))
}

/// Its steps are stopped, and its artifacts go with it.
pub async fn delete(call: Call) -> Answer {
    let run = named(&call, Right::Write).await?;
    let runs = api(&call, &run.namespace().unwrap_or_default());
    proa_control::delete(
        &call.cx.client,
        runs.resource_url(),
        &run.metadata,
        DeleteParams::background(),
    )
    .await?;
    done()
}

pub async fn act(call: Call) -> Answer {
    let run = named(&call, Right::Write).await?;
    let patch = match (call.required("action")?, run.phase()) {
        ("archive", _) => archived(Some("true")),
        ("unarchive", _) => archived(None),
        ("terminate", phase) if phase.is_final() => return done(),
        ("terminate", _) => json!({"metadata": {"annotations": {keys::CANCEL: "true"}}}),
        ("retry", RunPhase::Failed | RunPhase::Cancelled) => {
            json!({"spec": {"retries": run.spec.retries.saturating_add(1), "rerun": null}})
        }
        ("retry", _) => {
            return Err(invalid(
                "only a run that failed or was terminated can be retried",
            ));
        }
        (other, _) => {
            return Err(unknown_action(
                other,
                &["archive", "unarchive", "terminate", "retry"],
            ));
        }
    };
    change(
        &call,
        &run.namespace().unwrap_or_default(),
        &run.name_any(),
        &patch,
    )
    .await?;
    done()
}

pub async fn archive_all(call: &Call, experiment: &Entry) -> Outcome<()> {
    let mut names = Vec::new();
    each(
        &api(call, &experiment.namespace),
        of_experiment(experiment),
        |run| names.push(run.name_any()),
    )
    .await?;
    for name in names {
        change(call, &experiment.namespace, &name, &archived(Some("true"))).await?;
    }
    Ok(())
}

pub async fn read_artifact(call: Call) -> Answer {
    let run = named(&call, Right::ReadLogs).await?;
    let (name, store) = (call.required("artifact")?, call.cx.site.store());
    let artifact = find_artifact(&call, &run, call.required("node")?, name).await?;
    let key =
        (call.cx.site.locate(&run, &artifact.uri)).ok_or_else(|| not_found("artifact", name))?;
    let unavailable =
        |error: proa_artifacts::Error| Refusal(StatusCode::SERVICE_UNAVAILABLE, error.to_string());
    let entries = store
        .list(&key)
        .await
        .map_err(unavailable)?
        .ok_or_else(|| not_found("artifact", name))?;
    // Each member of an archive has a header.
    if entries.iter().map(|entry| entry.bytes + 512).sum::<u64>() > MOST_ARTIFACT_BYTES {
        return Err(invalid(format!(
            "the artifact is over {} MiB; use `proa fetch`",
            MOST_ARTIFACT_BYTES >> 20
        )));
    }
    let mut files = Vec::new();
    for entry in entries {
        let (member, key) = match entry.path.as_str() {
            "" => ("data".to_owned(), key.clone()),
            path => (format!("data/{path}"), key.join(path).map_err(unavailable)?),
        };
        let content = store
            .read(&key, entry.bytes as usize)
            .await
            .map_err(unavailable)?;
        files.push((member, content.unwrap_or_default()));
    }
    let archive = tokio::task::spawn_blocking(move || package::pack(&files)).await;
    Ok(Json(
        json!({"data": STANDARD.encode(archive.map_err(invalid)?.map_err(invalid)?)}),
    ))
}

async fn find_artifact(call: &Call, run: &Run, node: &str, name: &str) -> Outcome<Artifact> {
    let mut after = 0;
    loop {
        let page = call
            .cx
            .history
            .steps(
                run.uid().unwrap_or_default(),
                run.spec.retries,
                after,
                run_views::STEPS_AT_ONCE,
            )
            .await?;
        after = page.last().ok_or_else(|| not_found("node", node))?.0;
        if let Some((_, step)) = page
            .iter()
            .find(|(_, step)| run_views::node_id(&step.summary) == node)
        {
            let found = step
                .detail
                .outputs
                .artifacts
                .get(name)
                .and_then(|all| all.first());
            return found.cloned().ok_or_else(|| not_found("artifact", name));
        }
    }
}

fn archived(value: Option<&str>) -> Value {
    json!({"metadata": {"labels": {labels::ARCHIVED: value}}})
}

async fn change(call: &Call, namespace: &str, name: &str, patch: &Value) -> Outcome<()> {
    api(call, namespace)
        .patch(name, &PatchParams::default(), &Patch::Merge(patch))
        .await?;
    Ok(())
}

async fn named(call: &Call, right: Right) -> Outcome<Run> {
    let id = call.required("id")?;
    let record = call
        .cx
        .history
        .run(id.into())
        .await?
        .ok_or_else(|| not_found("run", id))?;
    call.permit(&record.namespace, right).await?;
    let run = api(call, &record.namespace).get_opt(&record.name).await?;
    (run.filter(|run| run.uid() == Some(record.uid))).ok_or_else(|| not_found("run", id))
}

async fn each(runs: &Api<Run>, params: ListParams, mut see: impl FnMut(Run)) -> Outcome<()> {
    let mut pages = Pages::new(runs, params);
    while let Some(page) = pages.next_page().await? {
        page.into_iter().for_each(&mut see);
    }
    Ok(())
}

fn api(call: &Call, namespace: &str) -> Api<Run> {
    Api::namespaced(call.cx.client.clone(), namespace)
}
