//! Delete, of one object or of all that a selector matches.

use std::sync::Arc;

use axum::response::Response;
use http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::view::LIST_END;
use super::{Call, list, respond, warn};
use crate::kinds::{JOB, Kind, NAMESPACE, POD};
use crate::object::Json;
use crate::status::{Failure, Result, status};
use crate::store::{Deleted, Deletion, Propagation, Stored};

const OPTIONS: &[&str] = &[
    "dryRun",
    "gracePeriodSeconds",
    "orphanDependents",
    "propagationPolicy",
];
/// Objects of a collection in one commit.
const BATCH: usize = 64;
/// The answer to deleting a collection lists the deleted objects up to this size.
const MOST_REPORTED_BYTES: usize = 4 << 20;

const ORPHANED_PODS: &str =
    "the Job's Pods are kept; set propagationPolicy=Background to delete them too";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct DeleteOptions {
    #[serde(rename = "apiVersion")]
    _api_version: Option<String>,
    #[serde(rename = "kind")]
    _kind: Option<String>,
    dry_run: Option<Vec<DryRun>>,
    grace_period_seconds: Option<i64>,
    orphan_dependents: Option<bool>,
    preconditions: Value,
    propagation_policy: Option<Propagation>,
}

#[derive(Deserialize)]
enum DryRun {
    All,
}

struct Request {
    deletion: Deletion,
    preconditions: Value,
    dry_run: bool,
}

impl Request {
    /// Options come in the body, the query or both.
    fn of(call: &Call) -> Result<Self> {
        let query = &call.options;
        let mut json = if call.body.is_empty() {
            json!({})
        } else {
            call.json_body()?
        };
        json.set_if_absent(
            "gracePeriodSeconds",
            query.number::<i64>("gracePeriodSeconds")?,
        );
        json.set_if_absent(
            "propagationPolicy",
            Some(query.text("propagationPolicy")).filter(|text| !text.is_empty()),
        );
        if !query.text("orphanDependents").is_empty() {
            json.set_if_absent("orphanDependents", query.flag("orphanDependents")?);
        }
        let options = DeleteOptions::deserialize(json).map_err(|error| {
            Failure::bad_request(format!("cannot read the options of the deletion: {error}"))
        })?;
        let legacy = (options.orphan_dependents).map(|orphan| {
            if orphan {
                Propagation::Orphan
            } else {
                Propagation::Background
            }
        });
        Ok(Self {
            deletion: Deletion {
                propagation: options.propagation_policy.or(legacy),
                grace_seconds: options.grace_period_seconds,
            },
            preconditions: options.preconditions,
            dry_run: query.dry_run()? || options.dry_run.is_some_and(|modes| !modes.is_empty()),
        })
    }

    /// Kubernetes keeps a Job's Pods unless it is told otherwise, and warns of that.
    fn warning(&self, kind: &Kind) -> Option<String> {
        (*kind == JOB && self.deletion.propagation.is_none()).then(|| ORPHANED_PODS.into())
    }
}

fn deletion_of(stored: &Stored, mut deletion: Deletion) -> Deletion {
    if *stored.kind == JOB && !stored.object.is_terminating() {
        deletion.propagation.get_or_insert(Propagation::Orphan);
    }
    deletion
}

pub(super) async fn delete(call: Call) -> Result<Response> {
    call.options.allow(OPTIONS)?;
    let request = Request::of(&call)?;
    let (target, kind) = (call.target.clone(), call.target.kind);
    let warning = request.warning(kind);
    let change = call.store.write(request.dry_run, move |transaction| {
        let old = target.find(transaction)?;
        target.check_preconditions(&request.preconditions, &old.object)?;
        let (uid, deletion) = (
            old.object.uid().to_owned(),
            deletion_of(&old, request.deletion),
        );
        Ok((transaction.delete(old, deletion)?, uid))
    });
    match change.await? {
        (Deleted::Gone(_), uid) if *kind != POD => {
            let details = json!({"name": call.target.name, "group": kind.group, "kind": kind.plural, "uid": uid});
            Ok(warn(
                respond(
                    StatusCode::OK,
                    status("Success", StatusCode::OK, details).to_string(),
                ),
                warning,
            ))
        }
        (Deleted::Gone(record) | Deleted::Marked(record), _) => {
            call.reply(StatusCode::OK, &record, warning)
        }
    }
}

pub(super) async fn delete_collection(call: Call) -> Result<Response> {
    call.options.allow(
        &[
            OPTIONS,
            &["fieldSelector", "labelSelector", "timeoutSeconds"],
        ]
        .concat(),
    )?;
    let (request, scope) = (Request::of(&call)?, list::scope(&call)?);
    let kind = scope.kind;
    if *kind == NAMESPACE {
        return Err(Failure::wrong_method(
            &http::Method::DELETE,
            "all namespaces at once",
        ));
    }
    if !crate::object::is_blank(&request.preconditions) {
        return Err(Failure::bad_request(
            "preconditions are for one object; leave them out, or delete it by name",
        ));
    }
    let (mut cursor, mut reported, mut bytes) = (None, Vec::new(), 0);
    let revision = loop {
        let page = call.store.page(&scope, cursor, BATCH).await?;
        let (keys, scope): (Vec<String>, _) = (
            page.records
                .iter()
                .map(|record| record.key.clone())
                .collect(),
            Arc::clone(&scope),
        );
        let change = call.store.write(request.dry_run, move |transaction| {
            for key in keys {
                if let Some(old) = transaction
                    .get(&key)?
                    .filter(|old| scope.holds(&old.record))
                {
                    let deletion = deletion_of(&old, request.deletion);
                    transaction.delete(old, deletion)?;
                }
            }
            Ok(())
        });
        change.await?;
        for record in &page.records {
            bytes += record.json.len();
            if bytes <= MOST_REPORTED_BYTES {
                reported.push(call.view.item(kind, record)?);
            }
        }
        cursor = page.next;
        if cursor.is_none() {
            break page.revision;
        }
    };
    let start = call
        .view
        .list_start(kind, json!({"resourceVersion": revision.to_string()}));
    let list = [start.as_bytes(), &reported.join(&b','), LIST_END].concat();
    Ok(warn(respond(StatusCode::OK, list), request.warning(kind)))
}
