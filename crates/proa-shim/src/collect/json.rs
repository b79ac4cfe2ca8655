//! JSON lines. Numbers keep their spelling; a line that is no object is skipped.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde_json::value::RawValue;

pub fn scan(line: &[u8], mut found: impl FnMut(&[u8], &[u8], Option<Timestamp>)) {
    let line = quote_non_finite(line);
    let Ok(mut fields) = serde_json::from_slice::<BTreeMap<String, &RawValue>>(&line) else {
        return;
    };
    let time = fields
        .remove("timestamp")
        .and_then(scalar)
        .and_then(|text| time(&text));
    for (name, value) in fields {
        if let Some(value) = scalar(value) {
            found(name.as_bytes(), value.as_bytes(), time);
        }
    }
}

fn scalar(value: &RawValue) -> Option<String> {
    match value.get().as_bytes() {
        [b'-' | b'0'..=b'9', ..] => Some(value.get().to_owned()),
        [b'"', ..] => {
            let text: String = serde_json::from_str(value.get()).ok()?;
            Some(text.trim().to_owned()).filter(|text| !text.is_empty())
        }
        _ => None,
    }
}

fn time(text: &str) -> Option<Timestamp> {
    match text.parse::<f64>() {
        Ok(seconds) => {
            Timestamp::from_duration(SignedDuration::try_from_secs_f64(seconds).ok()?).ok()
        }
        Err(_) => text.parse().ok(),
    }
}

/// Python's `json` writes `NaN` and `Infinity` bare, which JSON does not allow.
fn quote_non_finite(mut line: &[u8]) -> Vec<u8> {
    const WORDS: [&[u8]; 3] = [b"NaN", b"Infinity", b"-Infinity"];
    let mut out = Vec::with_capacity(line.len());
    let mut in_string = false;
    while let Some(&byte) = line.first() {
        let word = match byte {
            b'N' | b'I' | b'-' if !in_string => {
                WORDS.into_iter().find(|word| line.starts_with(word))
            }
            _ => None,
        };
        let length = match word {
            Some(word) => {
                out.extend([b"\"", word, b"\""].concat());
                word.len()
            }
            None => {
                in_string ^= byte == b'"';
                let length = if byte == b'\\' { line.len().min(2) } else { 1 };
                out.extend_from_slice(&line[..length]);
                length
            }
        };
        line = &line[length..];
    }
    out
}
