//! Kubeflow's `[[…]]` words in the parameters of a scheduled run.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::ResourceExt;
use proa_api::pipelines::Run;
use serde_json::Value;

use crate::labels;

/// The parts of Go's layouts, longest first, and what `strftime` calls them.
const LAYOUT: [(&str, &str); 13] = [
    ("January", "%B"),
    ("Monday", "%A"),
    ("Z07:00", "Z"),
    ("2006", "%Y"),
    ("Jan", "%b"),
    ("Mon", "%a"),
    ("MST", "UTC"),
    ("01", "%m"),
    ("02", "%d"),
    ("15", "%H"),
    ("04", "%M"),
    ("05", "%S"),
    ("06", "%y"),
];

/// A run that no schedule started gets its parameters as they are.
pub fn expand(run: &Run, arguments: &mut BTreeMap<String, Value>) {
    let Some(scheduled) = &run.spec.scheduled_time else {
        return;
    };
    let created = run.creation_timestamp().map_or(scheduled.0, |time| time.0);
    let meaning = |word: &str| match word.split_once('.').unwrap_or((word, "20060102150405")) {
        ("ScheduledTime", layout) => Some(formatted(scheduled.0, layout)),
        ("CurrentTime", layout) => Some(formatted(created, layout)),
        _ if word == "Index" => run.labels().get(labels::INDEX).cloned(),
        _ if word == "RunUUID" => run.uid(),
        _ => None,
    };
    for value in arguments.values_mut() {
        if let Value::String(text) = value {
            *text = replaced(text, meaning);
        }
    }
}

fn replaced(text: &str, meaning: impl Fn(&str) -> Option<String>) -> String {
    let expand = |part: &str| {
        let (before, word) = part.strip_suffix("]]")?.rsplit_once("[[")?;
        Some(before.to_owned() + &meaning(word)?)
    };
    (text
        .split_inclusive("]]")
        .map(|part| expand(part).unwrap_or_else(|| part.into())))
    .collect()
}

fn formatted(time: Timestamp, mut layout: &str) -> String {
    let mut text = String::new();
    while let Some(first) = layout.chars().next() {
        let known = LAYOUT.iter().find(|(part, _)| layout.starts_with(part));
        match known {
            Some((_, format)) => text += &time.strftime(format).to_string(),
            None => text.push(first),
        }
        layout = &layout[known.map_or(first.len_utf8(), |(part, _)| part.len())..];
    }
    text
}

#[cfg(test)]
mod tests {
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

    use super::*;

    #[test]
    fn known_words_are_replaced_and_the_rest_stays() {
        let mut run = Run::new("nightly", Default::default());
        run.spec.scheduled_time = Some(Time("2026-03-04T05:06:07Z".parse().unwrap()));
        run.metadata.uid = Some("id".into());
        run.labels_mut().insert(labels::INDEX.into(), "3".into());
        for (written, expected) in [
            ("[[ScheduledTime]]", "20260304050607"),
            ("day=[[ScheduledTime.2006-01-02]]%d", "day=2026-03-04%d"),
            ("[[Index]]/[[RunUUID]]", "3/id"),
            ("[[1, 2], [3]] [[Other]] [[", "[[1, 2], [3]] [[Other]] [["),
        ] {
            let mut arguments = BTreeMap::from([("x".into(), written.into())]);
            expand(&run, &mut arguments);
            assert_eq!(arguments["x"], expected);
        }
    }
}
