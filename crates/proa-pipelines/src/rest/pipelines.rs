//! Stored pipelines and their versions: reading, changing and deleting them.

use axum::Json;
use axum::body::Body;
use proa_api::document;
use proa_records::history::{Entry, Shelf};
use serde_json::{Value, json};

use super::call::{
    Answer, Call, Dialect, Fields, Outcome, done, invalid, lean, not_found, reference,
};
use super::listing::Listing;
use super::uploads;
use crate::Right;

pub async fn list(call: Call) -> Answer {
    let namespace = call.namespace(None, Right::Read).await?;
    let keys = call.either(
        &["id", "name", "description", "created_at"][..],
        &[
            "pipeline_id",
            "name",
            "display_name",
            "description",
            "created_at",
            "namespace",
        ],
    );
    let mut listing = Listing::new(&call, keys)?;
    for entry in call.entries(Shelf::Pipeline, &namespace, "").await? {
        listing.offer(pipeline_view(&call, &entry).await?);
    }
    listing.answer("pipelines")
}

pub async fn get(call: Call) -> Answer {
    Ok(Json(
        pipeline_view(&call, &pipeline(&call, Right::Read).await?).await?,
    ))
}

pub async fn get_by_name(call: Call) -> Answer {
    let namespace = call.namespace(None, Right::Read).await?;
    let name = call.required("name")?;
    let entry = call
        .entry_named(Shelf::Pipeline, &namespace, "", name)
        .await?;
    Ok(Json(pipeline_view(&call, &entry).await?))
}

/// Runs that were made from it keep their own copy.
pub async fn delete(call: Call) -> Answer {
    let entry = pipeline(&call, Right::Write).await?;
    if call
        .argument("cascade")
        .is_some_and(|word| word.eq_ignore_ascii_case("false"))
        && call.cx.history.current_version(&entry).await?.is_some()
    {
        return Err(invalid(
            "the pipeline has versions; delete them first, or set `cascade`",
        ));
    }
    call.cx.history.remove_entry(entry.id).await?;
    done()
}

/// Of a pipeline or a version, the display name, the description and the tags can change.
pub async fn update(call: Call, body: Body) -> Answer {
    let mut entry = match call.argument("version") {
        Some(_) => version(&call, Right::Write).await?,
        None => pipeline(&call, Right::Write).await?,
    };
    let known = [
        "display_name",
        "description",
        "tags",
        "pipeline_id",
        "pipeline_version_id",
    ];
    let fields = Fields::read(body, &known).await?;
    uploads::describe(&mut entry, &fields)?;
    call.cx.history.update_entry(entry.clone()).await?;
    Ok(Json(match entry.shelf {
        Shelf::Version => version_view(&call, &entry),
        _ => pipeline_view(&call, &entry).await?,
    }))
}

pub async fn list_versions(call: Call) -> Answer {
    let id = call
        .scope("id", "PIPELINE")
        .ok_or_else(|| invalid("name the pipeline in `resource_key`"))?;
    let Entry { id, namespace, .. } = call.entry(Shelf::Pipeline, id, Right::Read).await?;
    let keys = call.either(
        &["id", "name", "description", "created_at"][..],
        &[
            "pipeline_version_id",
            "pipeline_id",
            "name",
            "display_name",
            "description",
            "created_at",
        ],
    );
    let mut listing = Listing::new(&call, keys)?;
    for entry in call.entries(Shelf::Version, &namespace, &id).await? {
        listing.offer(version_view(&call, &entry));
    }
    listing.answer(call.either("versions", "pipeline_versions"))
}

pub async fn get_version(call: Call) -> Answer {
    let entry = version(&call, Right::Read).await?;
    let mut view = version_view(&call, &entry);
    if call.dialect == Dialect::V2 {
        view["pipeline_spec"] = spec(&call, &entry.digest).await;
    }
    Ok(Json(view))
}

pub async fn delete_version(call: Call) -> Answer {
    let entry = version(&call, Right::Write).await?;
    call.cx.history.remove_entry(entry.id).await?;
    done()
}

pub async fn template(call: Call) -> Answer {
    let entry = match call.argument("version") {
        Some(_) => version(&call, Right::Read).await?,
        None => current(&call, &pipeline(&call, Right::Read).await?).await?,
    };
    let text = call.cx.library.text(&entry.digest).await.map_err(invalid)?;
    Ok(Json(json!({"template": text})))
}

pub async fn choose_version(call: Call) -> Answer {
    let mut entry = pipeline(&call, Right::Write).await?;
    entry.default_version = Some(version(&call, Right::Read).await?.id);
    call.cx.history.update_entry(entry).await?;
    done()
}

pub async fn current(call: &Call, pipeline: &Entry) -> Outcome<Entry> {
    let version = call.cx.history.current_version(pipeline).await?;
    version.ok_or_else(|| {
        invalid(format!(
            "the pipeline `{}` has no version; upload one",
            pipeline.name
        ))
    })
}

/// A pipeline's text as the JSON that the clients send, or null if the records have lost it.
pub async fn spec(call: &Call, digest: &str) -> Value {
    let text = call.cx.library.text(digest).await.unwrap_or_default();
    let read = move || match document::parse(&text).as_deref() {
        Ok([only]) => only.to_value(),
        Ok([first, second, ..]) => {
            json!({"pipeline_spec": first.to_value(), "platform_spec": second.to_value()})
        }
        _ => Value::Null,
    };
    tokio::task::spawn_blocking(read).await.unwrap_or_default()
}

async fn pipeline(call: &Call, right: Right) -> Outcome<Entry> {
    call.entry(Shelf::Pipeline, call.required("id")?, right)
        .await
}

async fn version(call: &Call, right: Right) -> Outcome<Entry> {
    let entry = call
        .entry(Shelf::Version, call.required("version")?, right)
        .await?;
    match call
        .argument("id")
        .is_none_or(|pipeline| pipeline == entry.parent)
    {
        true => Ok(entry),
        false => Err(not_found("version", &entry.id)),
    }
}

pub async fn pipeline_view(call: &Call, entry: &Entry) -> Outcome<Value> {
    let mut view = common(call, entry, "pipeline_id");
    if call.dialect == Dialect::V2 {
        view["namespace"] = json!(entry.namespace);
    } else if let Some(version) = call.cx.history.current_version(entry).await? {
        view["default_version"] = version_view(call, &version);
        view["parameters"] = view["default_version"]["parameters"].clone();
    }
    Ok(lean(view))
}

pub fn version_view(call: &Call, entry: &Entry) -> Value {
    let mut view = common(call, entry, "pipeline_version_id");
    view["code_source_url"] = json!(entry.code_source_url);
    if call.dialect == Dialect::V2 {
        view["pipeline_id"] = json!(entry.parent);
    } else {
        let parameter = |(name, default): &(String, Option<String>)| {
            lean(json!({"name": name, "value": default}))
        };
        view["parameters"] = entry.parameters.iter().map(parameter).collect();
        view["resource_references"] = json!([reference("PIPELINE", &entry.parent, "OWNER")]);
    }
    lean(view)
}

fn common(call: &Call, entry: &Entry, id: &str) -> Value {
    json!({
        call.either("id", id): entry.id,
        "name": entry.name,
        "display_name": call.either(None, Some(&entry.display_name)),
        "tags": Some(&entry.tags).filter(|tags| !tags.is_empty()),
        "description": entry.description,
        "created_at": entry.created,
    })
}
