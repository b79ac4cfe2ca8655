//! What can be found wrong with a ModelTask without the records.

use serde::Deserialize;
use serde_json::Value;

use super::{ModelTaskSpec, Register};
use crate::metadata::{is_dns_label, is_label_key, is_label_value};
use crate::{FieldPath, Problems, choices};

pub const MODEL_FORMATS: [&str; 5] = ["xgboost", "lightgbm", "sklearn", "onnx", "python"];

/// `object` conforms to its schema. `old` is what it replaces.
pub fn check_task(object: &Value, old: Option<&Value>) -> Problems {
    let (mut problems, at) = (Problems::new(), FieldPath::of("spec"));
    if old.is_some_and(|old| old["spec"] != object["spec"]) {
        problems.error(
            at.clone(),
            "a ModelTask's spec cannot change",
            "create another",
        );
    }
    let spec = ModelTaskSpec::deserialize(&object["spec"]).unwrap_or_default();
    let asked = [
        spec.register.is_some(),
        spec.deploy.is_some(),
        spec.batch_predict.is_some(),
    ];
    if asked.into_iter().filter(|is_asked| *is_asked).count() != 1 {
        problems.error(
            at.clone(),
            "a task does exactly one thing",
            "give one of `register`, `deploy` and `batchPredict`",
        );
    }
    match model_and_version(&spec.model) {
        Err(message) => problems.error(at.child("model"), message, "write NAME or NAME:VERSION"),
        Ok((name, Some(_))) if spec.register.is_some() => {
            problems.error(
                at.child("model"),
                "a new version gets the next number",
                format!("write `{name}`"),
            );
        }
        Ok(_) => {}
    }
    if let Some(register) = &spec.register {
        check_register(register, &at.child("register"), &mut problems);
    }
    if spec
        .deploy
        .and_then(|deploy| deploy.traffic)
        .is_some_and(|percent| percent > 100)
    {
        problems.error(
            at.join("deploy.traffic"),
            "this is a percentage",
            "give 0 to 100",
        );
    }
    if let Some(batch) = spec.batch_predict {
        for (field, _) in [("source", batch.source), ("sink", batch.sink)]
            .iter()
            .filter(|(_, uri)| uri.is_empty())
        {
            problems.error(
                at.child("batchPredict").child(field),
                "no file is named",
                "write `pvc://CLAIM/PATH`, or on one machine a path",
            );
        }
    }
    problems
}

fn check_register(register: &Register, at: &FieldPath, problems: &mut Problems) {
    if register.storage_uri.is_empty() {
        problems.error(
            at.child("storageUri"),
            "no model is named",
            "give the URI of a step's output",
        );
    }
    if let Some(format) = register
        .format
        .as_deref()
        .filter(|format| !MODEL_FORMATS.contains(&&*format.to_lowercase()))
    {
        problems.error(
            at.child("format"),
            format!("`{format}` is not a format"),
            choices(format, MODEL_FORMATS),
        );
    }
    for (key, value) in register
        .labels
        .iter()
        .filter(|(key, value)| !is_label_key(key) || !is_label_value(value))
    {
        problems.error(
            at.child("labels").child(key),
            format!("`{key}: {value}` is not a label"),
            "use up to 63 letters, digits, `-`, `_` and `.`",
        );
    }
}

/// The model's name, and the version's number if there is one.
pub fn model_and_version(text: &str) -> Result<(&str, Option<u32>), String> {
    let (name, number) = text
        .split_once(':')
        .map_or((text, None), |(name, number)| (name, Some(number)));
    check_model_name(name)?;
    let number = number.map(|number| {
        number
            .parse()
            .map_err(|_| format!("`{number}` is not a version's number"))
    });
    Ok((name, number.transpose()?))
}

pub fn check_model_name(name: &str) -> Result<(), String> {
    match (3..=25).contains(&name.len())
        && is_dns_label(name)
        && name.starts_with(char::is_alphabetic)
    {
        true => Ok(()),
        false => Err(format!(
            "`{name}` cannot name a model; start with a letter, and use 3 to 25 lower-case letters, digits and `-`"
        )),
    }
}
