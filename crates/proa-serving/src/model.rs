//! Gives a container its model, for a replica and for a job's shard alike.

use proa_api::json::text_of;
use proa_api::metadata::is_dns_name;
use proa_api::serving::{Component, Model, literal};
use serde_json::{Value, json};

use crate::site::{MODELS_FOLDER, Program, Site, add_volume, push};

/// What proa's own server runs, and whether that needs Python.
const FORMATS: [(&str, bool); 6] = [
    ("xgboost", false),
    ("lightgbm", false),
    ("onnx", false),
    ("sklearn", true),
    ("python", true),
    ("mlflow", true),
];
pub const CONTAINER: &str = "kserve-container";

pub fn format_names() -> [&'static str; FORMATS.len()] {
    FORMATS.map(|(name, _)| name)
}

/// None if proa's server does not run the format.
pub fn needs_python(format: &str) -> Option<bool> {
    let known = FORMATS.iter().find(|(name, _)| *name == format);
    known.map(|(_, needs_python)| *needs_python)
}

/// KServe's fields that stand for a `model` of the format that they name.
pub fn shorthands(component: &Component) -> [(&'static str, &Option<Model>); 4] {
    [
        ("sklearn", &component.sklearn),
        ("xgboost", &component.xgboost),
        ("lightgbm", &component.lightgbm),
        ("onnx", &component.onnx),
    ]
}

pub fn format_of(model: &Model) -> Option<String> {
    (model.model_format.as_ref()).map(|format| format.name.to_ascii_lowercase())
}

/// The claim and the path in it, if `uri` is `pvc://CLAIM/PATH`.
pub fn on_claim(uri: &str) -> Result<Option<(&str, &str)>, String> {
    let Some(rest) = uri.strip_prefix("pvc://") else {
        return Ok(None);
    };
    let (claim, path) = rest.split_once('/').unwrap_or((rest, ""));
    match is_dns_name(claim) && !path.split('/').any(|part| part == "..") {
        true => Ok(Some((claim, path.trim_matches('/')))),
        false => Err(format!("`{uri}` is not of the form `pvc://CLAIM/PATH`")),
    }
}

/// Mounts a claim, once however often it is asked for, and gives the place of `path` in it.
pub fn mount_claim(pod: &mut Value, claim: &str, path: &str, is_written: bool) -> String {
    let folder = format!("/mnt/claims/{claim}");
    let mounts = pod["spec"]["containers"][0].get_mut("volumeMounts");
    let mut mounts = mounts.and_then(Value::as_array_mut).into_iter().flatten();
    match mounts.find(|mount| mount["mountPath"] == folder) {
        Some(mount) if is_written => mount["readOnly"] = false.into(),
        Some(_) => {}
        None => add_volume(
            pod,
            &format!("claim-{}", crate::digest(&claim)),
            json!({"persistentVolumeClaim": {"claimName": claim}}),
            json!({"mountPath": folder, "readOnly": !is_written}),
        ),
    }
    format!("{folder}/{path}")
}

/// Puts the model where a user's own program looks for it.
pub fn mount(site: &dyn Site, pod: &mut Value, namespace: &str, uri: &str) -> Result<(), String> {
    let Some((claim, path)) = on_claim(uri)? else {
        return site.supply_model(pod, namespace, uri, true).map(drop);
    };
    let source = json!({"persistentVolumeClaim": {"claimName": claim}});
    let mount = json!({"mountPath": MODELS_FOLDER, "subPath": path, "readOnly": true});
    add_volume(pod, "model", source, mount);
    Ok(())
}

/// Makes `pod`'s one container run proa with `arguments`, then the model's format and path.
pub fn run(
    site: &dyn Site,
    pod: &mut Value,
    namespace: &str,
    model: &Model,
    arguments: Vec<String>,
    path_flag: &str,
) -> Result<(), String> {
    let mut container = json!({"name": CONTAINER, "args": arguments});
    let fields = serde_json::to_value(model).expect("a model is plain data");
    for field in ["image", "resources", "env", "envFrom", "volumeMounts"] {
        if let Some(value) = fields.get(field) {
            container[field] = value.clone();
        }
    }
    // On one machine a limit is not enforced, so the process could not find it out.
    if let Some(limit) = fields.pointer("/resources/limits/cpu") {
        push(
            &mut container["env"],
            json!({"name": "PROA_CPU_LIMIT", "value": text_of(limit)}),
        );
    }
    pod["spec"]["containers"] = json!([container]);

    let format = format_of(model);
    let needs_python = format.as_deref().and_then(needs_python) == Some(true);
    let uri = model.storage_uri.as_deref().unwrap_or_default();
    let path = match on_claim(uri)? {
        Some((claim, path)) => mount_claim(pod, claim, path, false),
        None => site.supply_model(pod, namespace, uri, false)?,
    };
    let arguments = &mut pod["spec"]["containers"][0]["args"];
    // An MLflow folder may hold any format.
    if let Some(format) = format.filter(|name| name != "mlflow") {
        push(arguments, format!("--format={format}").into());
    }
    let path = if path.starts_with('-') {
        format!("./{path}")
    } else {
        path
    };
    push(arguments, format!("{path_flag}{}", literal(&path)).into());
    site.run_proa(pod, Program::Model { needs_python });
    Ok(())
}
