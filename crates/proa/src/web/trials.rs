//! An Experiment's trials as a table, which a watch keeps up to date.

use axum::response::{IntoResponse, Response};
use http::header;
use kube::api::ObjectMeta;
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use proa_api::katib::{Experiment, NameValue, Objective, Trial, TrialSpec, TrialStatus};
use proa_api::keys;
use proa_control::controller_uid;
use proa_tuning::export::{Row, Table};
use serde::Deserialize;

use super::Visit;
use super::mirror::Mirror;
use super::selection::select;
use crate::objects::Object;
use crate::output;

/// A Trial without its job, which is most of it.
#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = Trial)]
struct LeanTrial {
    metadata: ObjectMeta,
    spec: LeanSpec,
    status: Option<TrialStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LeanSpec {
    objective: Objective,
    parameter_assignments: Vec<NameValue>,
}

pub async fn read(
    visit: &Visit,
    namespace: &str,
    name: &str,
) -> anyhow::Result<(Object, Experiment, Table)> {
    let object = visit.find("experiment", namespace, name).await?;
    let (experiment, uid): (Experiment, _) =
        (object.typed()?, object.stored.uid().unwrap_or_default());
    let key = uid.clone();
    let config = watcher::Config::default().labels(&format!("{}={name}", keys::EXPERIMENT_LABEL));
    let row = move |lean: &LeanTrial| {
        let LeanSpec {
            objective,
            parameter_assignments,
        } = lean.spec.clone();
        let metadata = ObjectMeta {
            name: lean.metadata.name.clone(),
            ..ObjectMeta::default()
        };
        let spec = TrialSpec {
            objective,
            parameter_assignments,
            ..TrialSpec::default()
        };
        (controller_uid(&lean.metadata) == Some(&uid)).then(|| {
            Row::of(&Trial {
                metadata,
                spec,
                status: lean.status.clone(),
            })
        })
    };
    let trials = Api::namespaced(visit.engine().kube.clone(), namespace);
    let rows = visit
        .site
        .trials
        .get(key, Mirror::start(trials, config, row))
        .await?
        .all();
    let table = Table::new(experiment.spec.clone(), rows);
    Ok((object, experiment, table))
}

pub async fn export(visit: &Visit, namespace: &str, name: &str) -> anyhow::Result<Response> {
    let (.., table) = read(visit, namespace, name).await?;
    let rows = select(&table, &visit.query);
    let (extension, kind, bytes) = match visit.query.get("format") {
        "json" => {
            let items: Vec<_> = rows.iter().map(|row| table.item(row)).collect();
            (
                "json",
                "application/json",
                serde_json::to_vec_pretty(&serde_json::json!({"items": items}))?,
            )
        }
        _ => (
            "csv",
            "text/csv; charset=utf-8",
            output::csv_bytes(table.cells(rows))?,
        ),
    };
    let disposition = format!("attachment; filename=\"{name}.{extension}\"");
    Ok((
        [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_DISPOSITION, &disposition),
        ],
        bytes,
    )
        .into_response())
}
