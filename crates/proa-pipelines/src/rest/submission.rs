//! What a run and a recurring run have in common, on the way in and on the way out.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::api::ObjectMeta;
use proa_api::json::text_of;
use proa_api::pipelines::RunSpec;
use proa_dag::Pipeline;
use proa_records::history::{Entry, Shelf};
use serde_json::{Value, json};

use super::call::{Call, Dialect, Fields, Outcome, invalid, lean, not_found, reference};
use super::{experiments, pipelines};
use crate::{Right, labels, names};

pub const FIELDS: [&str; 12] = [
    "name",
    "display_name",
    "description",
    "namespace",
    "experiment_id",
    "resource_references",
    "pipeline_spec",
    "pipeline_version_id",
    "pipeline_version_reference",
    "runtime_config",
    "service_account",
    "created_at",
];
/// How the first client passes a pipeline root.
const ROOT_PARAMETER: &str = "pipeline-root";

pub struct Submission {
    pub metadata: ObjectMeta,
    pub spec: RunSpec,
    /// Only a pipeline was named, so its version is whichever is current.
    pub follows_versions: bool,
}

pub async fn read(call: &Call, fields: &Fields) -> Outcome<Submission> {
    let experiment = experiment(call, fields).await?;
    let name = fields.text("display_name")?.or(fields.text("name")?);
    let name = name.ok_or_else(|| invalid("a run needs a name"))?;
    let mut own = BTreeMap::from([(labels::EXPERIMENT.to_owned(), experiment.id)]);
    let inline = match call.dialect {
        Dialect::V2 => fields.0.get("pipeline_spec").map(Value::to_string),
        Dialect::V1 => {
            let given = |field: &str| {
                fields.0["pipeline_spec"][field]
                    .as_str()
                    .filter(|text| !text.is_empty())
            };
            (given("workflow_manifest").or(given("pipeline_manifest"))).map(str::to_owned)
        }
    };
    let mut follows_versions = false;
    let loaded = match inline {
        Some(text) => {
            let loaded = call.cx.library.read(text.clone()).await.map_err(invalid)?;
            call.cx.history.store_blob(text).await?;
            loaded
        }
        None => {
            let version;
            (version, follows_versions) = stored(call, fields, &experiment.namespace).await?;
            own.extend([
                (labels::PIPELINE.into(), version.parent),
                (labels::VERSION.into(), version.id),
            ]);
            call.cx
                .library
                .pipeline(&version.digest)
                .await
                .map_err(invalid)?
        }
    };
    let mut spec = RunSpec {
        pipeline_digest: loaded.digest,
        display_name: Some(crate::shortened(name, 1024)),
        service_account_name: fields.text("service_account")?.map(str::to_owned),
        ..RunSpec::default()
    };
    parameters(call, fields, &loaded.pipeline, &mut spec)?;
    spec.large_parameters = call.cx.library.shrink(&mut spec.parameters, false).await?;

    let mut annotations = BTreeMap::from([(
        labels::CREATED_ANNOTATION.to_owned(),
        Timestamp::now().to_string(),
    )]);
    annotations.extend(
        fields
            .text("description")?
            .map(|text| (labels::DESCRIPTION_ANNOTATION.into(), text.into())),
    );
    let stem = names::word(loaded.pipeline.name(), 34, "pipeline");
    let metadata = ObjectMeta {
        generate_name: Some(stem + "-"),
        namespace: Some(experiment.namespace),
        labels: Some(own),
        annotations: Some(annotations),
        ..ObjectMeta::default()
    };
    Ok(Submission {
        metadata,
        spec,
        follows_versions,
    })
}

async fn experiment(call: &Call, fields: &Fields) -> Outcome<Entry> {
    let id = fields
        .text("experiment_id")?
        .or(fields.reference("EXPERIMENT"))
        .or(call.argument("experiment_id"));
    let namespace = fields
        .text("namespace")?
        .or(fields.reference("NAMESPACE"))
        .or(call.argument("namespace"));
    let entry = match id {
        Some(id) => call.entry(Shelf::Experiment, id, Right::Write).await?,
        None => {
            experiments::default_in(call, &call.namespace(namespace, Right::Write).await?).await?
        }
    };
    match namespace.filter(|given| *given != entry.namespace) {
        Some(given) => Err(invalid(format!(
            "the experiment is in namespace `{}`, not `{given}`",
            entry.namespace
        ))),
        None if entry.is_archived => Err(invalid(format!(
            "the experiment `{}` is archived; unarchive it",
            entry.name
        ))),
        None => Ok(entry),
    }
}

/// The version that is meant, and whether it was left to the pipeline.
async fn stored(call: &Call, fields: &Fields, namespace: &str) -> Outcome<(Entry, bool)> {
    let named = |field| fields.text(&format!("pipeline_version_reference.{field}"));
    let id = (named("pipeline_id")?.or(fields.text("pipeline_spec.pipeline_id")?))
        .or(fields.reference("PIPELINE"));
    let pipeline = match (id, named("pipeline_name")?) {
        (Some(id), _) => Some(call.entry(Shelf::Pipeline, id, Right::Read).await?),
        (None, Some(name)) => Some(
            call.entry_named(Shelf::Pipeline, namespace, "", name)
                .await?,
        ),
        (None, None) => None,
    };
    let id = named("pipeline_version_id")?.or(fields.text("pipeline_version_id")?);
    let version = match (
        id.or(fields.reference("PIPELINE_VERSION")),
        named("pipeline_version_name")?,
        &pipeline,
    ) {
        (Some(id), ..) => call.entry(Shelf::Version, id, Right::Read).await?,
        (None, Some(name), Some(of)) => {
            call.entry_named(Shelf::Version, &of.namespace, &of.id, name)
                .await?
        }
        (None, None, Some(of)) => {
            return Ok((
                pipelines::current(call, of).await?,
                of.namespace == namespace,
            ));
        }
        (None, _, None) => return Err(invalid("give `pipeline_spec`, or name a stored pipeline")),
    };
    match pipeline.is_none_or(|pipeline| pipeline.id == version.parent) {
        true => Ok((version, false)),
        false => Err(not_found("version", &version.id)),
    }
}

fn parameters(
    call: &Call,
    fields: &Fields,
    pipeline: &Pipeline,
    spec: &mut RunSpec,
) -> Outcome<()> {
    let config = call.either("pipeline_spec.runtime_config", "runtime_config");
    spec.pipeline_root = fields
        .text(&format!("{config}.pipeline_root"))?
        .map(str::to_owned);
    let mut texts = Vec::new();
    match (fields.at(&format!("{config}.parameters")), call.dialect) {
        (Value::Null, _) => {}
        (Value::Object(given), Dialect::V2) => spec.parameters.extend(given.clone()),
        // Each is `{"string_value": …}` or the like.
        (Value::Object(given), Dialect::V1) => texts.extend(given.iter().map(|(name, value)| {
            (
                name.as_str(),
                value
                    .as_object()
                    .and_then(|one| one.values().next())
                    .unwrap_or(value),
            )
        })),
        _ => return Err(invalid(format!("`{config}.parameters` must be an object"))),
    }
    if call.dialect == Dialect::V1 {
        let listed = fields
            .at("pipeline_spec.parameters")
            .as_array()
            .into_iter()
            .flatten();
        texts.extend(listed.map(|one| (one["name"].as_str().unwrap_or_default(), &one["value"])));
    }
    for (name, value) in texts {
        let text = if value.is_null() {
            String::new()
        } else {
            text_of(value)
        };
        if name == ROOT_PARAMETER && !pipeline.parameters().iter().any(|own| own.name == name) {
            spec.pipeline_root = Some(text);
        } else {
            spec.parameters.insert(
                name.into(),
                pipeline.argument(name, &text).map_err(invalid)?,
            );
        }
    }
    Ok(())
}

/// Large parameters are left out of lists, and the pipeline's text too.
pub fn view(
    call: &Call,
    metadata: &ObjectMeta,
    own: &BTreeMap<String, String>,
    spec: &RunSpec,
    id: &str,
) -> Value {
    let label = |key: &str| own.get(key);
    let annotation = |key: &str| metadata.annotations.as_ref()?.get(key);
    let precise =
        annotation(labels::CREATED_ANNOTATION).and_then(|text| text.parse::<Timestamp>().ok());
    let mut view = json!({
        call.either("id", id): metadata.uid,
        call.either("name", "display_name"): spec.display_name.as_ref().or(metadata.name.as_ref()),
        "description": annotation(labels::DESCRIPTION_ANNOTATION),
        "service_account": spec.service_account_name,
        "created_at": precise.or(metadata.creation_timestamp.as_ref().map(|time| time.0)),
    });
    if call.dialect == Dialect::V2 {
        view["namespace"] = json!(metadata.namespace);
        view["experiment_id"] = json!(label(labels::EXPERIMENT));
        view["runtime_config"] =
            lean(json!({"parameters": spec.parameters, "pipeline_root": spec.pipeline_root}));
        view["pipeline_version_reference"] = json!(label(labels::PIPELINE).map(|id| lean(
            json!({"pipeline_id": id, "pipeline_version_id": label(labels::VERSION)})
        )));
        return view;
    }
    let references = [
        ("EXPERIMENT", label(labels::EXPERIMENT), "OWNER"),
        ("PIPELINE_VERSION", label(labels::VERSION), "CREATOR"),
        ("JOB", label(labels::SCHEDULE_UID), "CREATOR"),
        ("NAMESPACE", metadata.namespace.as_ref(), "OWNER"),
    ];
    let references = references
        .into_iter()
        .filter_map(|(kind, id, role)| Some(reference(kind, id?, role)));
    view["resource_references"] = references.collect();
    let parameters = spec
        .parameters
        .iter()
        .map(|(name, value)| json!({"name": name, "value": text_of(value)}));
    view["pipeline_spec"] = lean(
        json!({"pipeline_id": label(labels::PIPELINE), "parameters": parameters.collect::<Value>()}),
    );
    view
}

/// `spec` with its large parameters spelt out.
pub async fn whole(call: &Call, spec: &RunSpec) -> RunSpec {
    let parameters = call.cx.library.arguments(spec).await;
    RunSpec {
        parameters: parameters.unwrap_or_else(|_| spec.parameters.clone()),
        ..spec.clone()
    }
}

/// Adds the pipeline to the view of one object, and gives it.
pub async fn add_pipeline(call: &Call, view: &mut Value, spec: &RunSpec) -> Value {
    let pipeline = pipelines::spec(call, &spec.pipeline_digest).await;
    match call.dialect {
        Dialect::V1 => view["pipeline_spec"]["workflow_manifest"] = pipeline.to_string().into(),
        Dialect::V2 if view["pipeline_version_reference"].is_null() => {
            view["pipeline_spec"] = pipeline.clone()
        }
        Dialect::V2 => {}
    }
    pipeline
}
