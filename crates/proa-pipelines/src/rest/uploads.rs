//! New pipelines and versions. A faulty file is refused here, and not when it is first run.

use axum::Json;
use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use multer::{Constraints, Multipart, SizeLimit};
use proa_api::document::MOST_BYTES;
use proa_api::json::text_of;
use proa_records::history::{Entry, Shelf};
use serde_json::{Map, Value};

use super::call::{Answer, Call, Fields, Outcome, bounded, invalid};
use super::entries::new_entry;
use super::pipelines::{pipeline_view, version_view};
use crate::{Right, package};

const MOST_UPLOAD_BYTES: u64 = 32 << 20;
const FIELD: &str = "uploadfile";

pub async fn pipeline(call: Call, body: Body) -> Answer {
    let namespace = call.namespace(None, Right::Write).await?;
    let (file, text) = receive(&call, body).await?;
    let fields = query_fields(&call);
    let mut pipeline = named(Shelf::Pipeline, &namespace, &fields, Some(&file))?;
    let version = version_of(&call, &pipeline, &fields, Some(&file), text).await?;
    pipeline.description.clone_from(&version.description);
    call.add_entries(vec![pipeline.clone(), version]).await?;
    Ok(Json(pipeline_view(&call, &pipeline).await?))
}

pub async fn version(call: Call, body: Body) -> Answer {
    let pipeline = call
        .entry(Shelf::Pipeline, call.required("pipelineid")?, Right::Write)
        .await?;
    let (file, text) = receive(&call, body).await?;
    let version = version_of(&call, &pipeline, &query_fields(&call), Some(&file), text).await?;
    add_version(&call, pipeline, version).await
}

pub async fn empty_pipeline(call: Call, body: Body) -> Answer {
    let fields = Fields::read(
        body,
        &["name", "display_name", "description", "namespace", "tags"],
    )
    .await?;
    let namespace = call
        .namespace(fields.text("namespace")?, Right::Write)
        .await?;
    let pipeline = named(Shelf::Pipeline, &namespace, &fields, None)?;
    call.add_entries(vec![pipeline.clone()]).await?;
    Ok(Json(pipeline_view(&call, &pipeline).await?))
}

/// `package_url` is not among the fields: proa fetches nothing on a caller's word.
pub async fn inline_version(call: Call, body: Body) -> Answer {
    let pipeline = call
        .entry(Shelf::Pipeline, call.required("id")?, Right::Write)
        .await?;
    let known = [
        "pipeline_spec",
        "name",
        "display_name",
        "description",
        "code_source_url",
        "tags",
        "pipeline_id",
    ];
    let fields = Fields::read(body, &known).await?;
    let text = fields
        .0
        .get("pipeline_spec")
        .ok_or_else(|| invalid("`pipeline_spec` is required"))?;
    let version = version_of(&call, &pipeline, &fields, None, text.to_string()).await?;
    add_version(&call, pipeline, version).await
}

/// Copies in what `fields` say of an entry.
pub fn describe(entry: &mut Entry, fields: &Fields) -> Outcome<()> {
    let texts = [
        ("display_name", &mut entry.display_name),
        ("description", &mut entry.description),
        ("code_source_url", &mut entry.code_source_url),
    ];
    for (field, text) in texts {
        if let Some(given) = fields.text(field)? {
            *text = given.into();
        }
    }
    if let Some(tags) = fields.0.get("tags") {
        entry.tags = serde_json::from_str(bounded("tags", &text_of(tags))?)
            .map_err(|_| invalid("`tags` must be a JSON object of texts"))?;
    }
    Ok(())
}

/// As in Kubeflow, the newest version becomes the default.
async fn add_version(call: &Call, mut pipeline: Entry, version: Entry) -> Answer {
    call.add_entries(vec![version.clone()]).await?;
    if pipeline.default_version.take().is_some() {
        call.cx.history.update_entry(pipeline).await?;
    }
    Ok(Json(version_view(call, &version)))
}

fn named(shelf: Shelf, namespace: &str, fields: &Fields, file: Option<&str>) -> Outcome<Entry> {
    let name = (fields
        .text("name")?
        .or(fields.text("display_name")?)
        .or(file))
    .filter(|name| !name.is_empty());
    let mut entry = new_entry(
        shelf,
        namespace,
        name.ok_or_else(|| invalid("`name` is required"))?,
    );
    describe(&mut entry, fields)?;
    Ok(entry)
}

async fn version_of(
    call: &Call,
    pipeline: &Entry,
    fields: &Fields,
    file: Option<&str>,
    text: String,
) -> Outcome<Entry> {
    let mut version = named(Shelf::Version, &pipeline.namespace, fields, file)?;
    let loaded = call.cx.library.read(text.clone()).await.map_err(invalid)?;
    let parameters = loaded.pipeline.parameters().iter();
    version.parameters = parameters
        .map(|one| (one.name.clone(), one.default.as_ref().map(text_of)))
        .collect();
    if version.description.is_empty() {
        version.description = loaded.pipeline.description().into();
    }
    version.parent.clone_from(&pipeline.id);
    version.digest = call.cx.history.store_blob(text).await?;
    Ok(version)
}

fn query_fields(call: &Call) -> Fields {
    let names = [
        "name",
        "display_name",
        "description",
        "code_source_url",
        "tags",
    ]
    .into_iter();
    let given = names.filter_map(|name| Some((name.to_owned(), Value::from(call.argument(name)?))));
    Fields(given.collect::<Map<_, _>>().into())
}

/// The uploaded file's name, and the pipeline's text.
async fn receive(call: &Call, body: Body) -> Outcome<(String, String)> {
    let broken = |error| {
        invalid(format!(
            "the upload cannot be read: {error}; send `{FIELD}` as multipart/form-data"
        ))
    };
    let kind = call
        .headers
        .get(CONTENT_TYPE)
        .and_then(|kind| kind.to_str().ok());
    let boundary = multer::parse_boundary(kind.unwrap_or_default()).map_err(broken)?;
    let limits = Constraints::new().size_limit(SizeLimit::new().whole_stream(MOST_UPLOAD_BYTES));
    let mut form = Multipart::with_constraints(
        body.into_data_stream(),
        boundary,
        limits.allowed_fields(vec![FIELD]),
    );
    let field = form.next_field().await.map_err(broken)?;
    let field = field.ok_or_else(|| invalid(format!("the upload has no `{FIELD}`")))?;
    let name = bounded("the file's name", field.file_name().unwrap_or_default())?.to_owned();
    let bytes = field.bytes().await.map_err(broken)?;
    let read = move || match package::is_archive(&bytes) {
        true => package::unpack(&bytes),
        false if bytes.len() > MOST_BYTES => {
            Err(format!("the file is over {} MiB", MOST_BYTES >> 20))
        }
        false => String::from_utf8(bytes.into()).map_err(|_| "the file is not UTF-8 text".into()),
    };
    let text = tokio::task::spawn_blocking(read).await.map_err(invalid)?;
    Ok((name, text.map_err(invalid)?))
}
