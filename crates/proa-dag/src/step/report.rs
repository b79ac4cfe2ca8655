//! Reads kfp's executor output, in which Python writes `NaN` and `Infinity` as JSON cannot.

use serde_json::{Map, Value};

use crate::value::check_maps;

const NOT_FINITE: [&str; 3] = ["NaN", "Infinity", "-Infinity"];

/// In an artifact's metadata such a number becomes its word, as text. In a parameter it is refused.
pub fn read(bytes: &[u8]) -> Result<Value, String> {
    if bytes.trim_ascii().is_empty() {
        return Ok(Value::Null);
    }
    check_maps(bytes).map_err(|why| format!("its executor output cannot be read: {why}"))?;
    if let Ok(report) = serde_json::from_slice(bytes) {
        return Ok(report);
    }
    let report = parse(&replace_not_finite(bytes, |word| format!("\"{word}\"")))?;
    // A second reading tells those numbers from text that says the same.
    let without = parse(&replace_not_finite(bytes, |_| "null".into()))?;
    let mut values = parameters(&report).into_iter().flatten();
    match values
        .find(|(name, value)| parameters(&without).and_then(|it| it.get(*name)) != Some(value))
    {
        Some((name, _)) => Err(format!(
            "its output `{name}` cannot be read: a parameter cannot hold NaN or Infinity; return a finite number, or log it as a metric"
        )),
        None => Ok(report),
    }
}

pub fn parameters(report: &Value) -> Option<&Map<String, Value>> {
    (report
        .get("parameterValues")
        .or(report.get("parameter_values")))?
    .as_object()
}

fn parse(bytes: &[u8]) -> Result<Value, String> {
    serde_json::from_slice(bytes).map_err(|error| {
        // serde_json tells of half a surrogate pair only in these words.
        let advice = match error.to_string().contains("hex escape") {
            true => "some text in it is not valid Unicode, so pass that as an artifact",
            false => "check what the step writes to that file",
        };
        format!("its executor output is not JSON: {error}; {advice}")
    })
}

/// Leaves strings as they are.
fn replace_not_finite(mut rest: &[u8], with: impl Fn(&str) -> String) -> Vec<u8> {
    let (mut out, mut is_quoted) = (Vec::with_capacity(rest.len()), false);
    while let Some(&byte) = rest.first() {
        let starts = |word: &&str| !is_quoted && rest.starts_with(word.as_bytes());
        if let Some(word) = NOT_FINITE.into_iter().find(starts) {
            out.extend(with(word).bytes());
            rest = &rest[word.len()..];
            continue;
        }
        is_quoted ^= byte == b'"';
        let (taken, after) = rest.split_at(rest.len().min(if byte == b'\\' { 2 } else { 1 }));
        out.extend(taken);
        rest = after;
    }
    out
}
