//! Kubeflow's experiments: folders for runs, and nothing to do with tuning.

use axum::Json;
use axum::body::Body;
use proa_records::history::{Entry, Shelf};
use serde_json::{Value, json};

use super::call::{Answer, Call, Fields, Outcome, done, invalid, lean, reference, unknown_action};
use super::entries::new_entry;
use super::listing::Listing;
use super::{recurring, runs};
use crate::Right;

const DEFAULT: &str = "Default";
const FIELDS: &[&str] = &[
    "name",
    "display_name",
    "description",
    "namespace",
    "resource_references",
    "storage_state",
    "id",
    "experiment_id",
    "created_at",
    "last_run_created_at",
];

/// The experiment of runs that name none.
pub async fn default_in(call: &Call, namespace: &str) -> Outcome<Entry> {
    let fresh = new_entry(Shelf::Experiment, namespace, DEFAULT);
    call.cx.history.add_entries(vec![fresh.clone()]).await?;
    let all = call.entries(Shelf::Experiment, namespace, "").await?;
    let found = all.into_iter().find(|entry| entry.name == DEFAULT);
    Ok(found.unwrap_or(fresh))
}

pub async fn create(call: Call, body: Body) -> Answer {
    let fields = Fields::read(body, FIELDS).await?;
    let namespace = fields.text("namespace")?.or(fields.reference("NAMESPACE"));
    let namespace = call.namespace(namespace, Right::Write).await?;
    let name = fields.text("display_name")?.or(fields.text("name")?);
    let name = name.ok_or_else(|| invalid("an experiment needs a name"))?;
    let entry = Entry {
        description: fields.text("description")?.unwrap_or_default().into(),
        is_archived: fields
            .text("storage_state")?
            .is_some_and(|state| state.ends_with("ARCHIVED")),
        ..new_entry(Shelf::Experiment, &namespace, name)
    };
    call.add_entries(vec![entry.clone()]).await?;
    Ok(Json(view(&call, &entry)))
}

pub async fn list(call: Call) -> Answer {
    let namespace = call.namespace(None, Right::Read).await?;
    let keys = call.either(
        &["id", "name", "description", "created_at", "storage_state"][..],
        &[
            "experiment_id",
            "display_name",
            "description",
            "created_at",
            "storage_state",
            "namespace",
        ],
    );
    let mut listing = Listing::new(&call, keys)?;
    for entry in call.entries(Shelf::Experiment, &namespace, "").await? {
        listing.offer(view(&call, &entry));
    }
    listing.answer("experiments")
}

pub async fn get(call: Call) -> Answer {
    Ok(Json(view(&call, &named(&call, Right::Read).await?)))
}

/// Its runs and recurring runs stay.
pub async fn delete(call: Call) -> Answer {
    let entry = named(&call, Right::Write).await?;
    call.cx.history.remove_entry(entry.id).await?;
    done()
}

/// Archiving takes its runs along and disables its recurring runs. Unarchiving does not.
pub async fn act(call: Call) -> Answer {
    let mut entry = named(&call, Right::Write).await?;
    entry.is_archived = match call.required("action")? {
        "archive" => true,
        "unarchive" => false,
        other => return Err(unknown_action(other, &["archive", "unarchive"])),
    };
    if entry.is_archived {
        recurring::disable_all(&call, &entry).await?;
        runs::archive_all(&call, &entry).await?;
    }
    call.cx.history.update_entry(entry).await?;
    done()
}

pub fn storage_state(call: &Call, is_archived: bool) -> String {
    let state = if is_archived { "ARCHIVED" } else { "AVAILABLE" };
    format!("{}{state}", call.either("STORAGESTATE_", ""))
}

async fn named(call: &Call, right: Right) -> Outcome<Entry> {
    call.entry(Shelf::Experiment, call.required("id")?, right)
        .await
}

fn view(call: &Call, entry: &Entry) -> Value {
    let owner = json!([reference("NAMESPACE", &entry.namespace, "OWNER")]);
    lean(json!({
        call.either("id", "experiment_id"): entry.id,
        call.either("name", "display_name"): entry.name,
        call.either("resource_references", "namespace"): call.either(owner, json!(entry.namespace)),
        "description": entry.description,
        "created_at": entry.created,
        "storage_state": storage_state(call, entry.is_archived),
    }))
}
