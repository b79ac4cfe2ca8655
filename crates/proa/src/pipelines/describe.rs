//! `proa describe` for a Run, one of its steps, and a Schedule.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use kube::ResourceExt;
use proa_api::json::text_of;
use proa_api::keys;
use proa_api::pipelines::{Run, Schedule, Values};
use proa_pipelines::routes::Traced;
use proa_records::history::{Mention, Step};
use serde_json::Value;

use super::{Reader, counts, logs, select, tree};
use crate::client::Engine;
use crate::exit::bad_input;
use crate::objects::{self, Object};
use crate::output::{self, fact, section, time};

type Rows = Vec<Vec<String>>;

const MOST_VALUE_WIDTH: usize = 2000;
const MOST_ROWS: usize = 50;
/// Metrics are looked for in the first steps only.
const MOST_PAGES: usize = 20;

pub async fn describe_run(engine: &Engine, object: &Object, mut facts: Rows) -> anyhow::Result<()> {
    let run: Run = object.typed()?;
    let (spec, status) = (&run.spec, run.status.clone().unwrap_or_default());
    facts.extend([
        fact(
            "Display name",
            spec.display_name.clone().unwrap_or_default(),
        ),
        fact("Pipeline", status.pipeline_name),
        fact("Phase", format!("{:?}", run.phase())),
        fact("Message", status.message),
        fact(
            "Retries",
            Some(spec.retries)
                .filter(|count| *count > 0)
                .map_or(String::new(), |count| count.to_string()),
        ),
        fact("Started", time(status.start_time.as_ref())),
        fact("Ended", time(status.completion_time.as_ref())),
        fact("Steps", counts(&status.steps)),
    ]);
    facts.extend(
        status
            .notices
            .into_iter()
            .map(|notice| fact("Note", notice)),
    );
    output::facts(facts)?;
    section(
        "Parameters",
        with_digests(&spec.parameters, &spec.large_parameters),
    )?;

    let mut reader = Reader::new(engine, object);
    reader.refresh().await?;
    let lines = tree::lines(&reader.steps, Timestamp::now(), true).into_iter();
    section(
        "Tree",
        lines
            .map(|line| vec![line.label(false), line.time, line.remark])
            .collect(),
    )?;
    let mut volumes = Vec::new();
    for claim in status.claims {
        let place = claim_place(engine, &run, &claim).await?;
        volumes.push(vec![claim, place]);
    }
    section("Volumes", volumes)?;
    // Whoever may not read logs may not read these either.
    section("Metrics", metrics(&reader).await.unwrap_or_default())?;
    section(
        "Outputs",
        with_digests(&status.outputs, &status.large_outputs),
    )
}

pub async fn describe_step(engine: &Engine, run: &Object, word: &str) -> anyhow::Result<()> {
    let mut reader = Reader::new(engine, run);
    reader.refresh().await?;
    let path = match select(&reader.steps, word)?.as_slice() {
        [only] => &only.path,
        several => {
            return Err(bad_input(
                format!("`{word}` means {} steps", several.len()),
                format!("give a whole path, such as `{}`", several[0].path),
            ));
        }
    };
    let Traced { step, lineage } = reader.step(path).await?;
    let Step { summary, detail } = &step;
    let status = &summary.status;
    let cache = match (status.cached, status.cache.as_str()) {
        (_, "") => String::new(),
        (true, source) => format!("hit, {source}"),
        (false, reason) => format!("miss: {reason}"),
    };
    let facts = vec![
        fact("Step", &summary.path),
        fact("Name", &summary.name),
        fact("Run", run.stored.name_any()),
        fact("TaskRun", summary.task_run.clone().unwrap_or_default()),
        fact("Phase", format!("{:?}", status.phase)),
        fact("Message", &status.message),
        fact("Attempts", status.attempts.to_string()),
        fact("Started", time(status.start_time.as_ref())),
        fact("Ended", time(status.completion_time.as_ref())),
        fact("Cache", cache),
        fact(
            "Work",
            summary
                .started
                .iter()
                .map(|work| format!("{}/{}", work.kind.to_lowercase(), work.name))
                .collect::<String>(),
        ),
        fact(
            "Claims",
            detail.claims.keys().cloned().collect::<Vec<_>>().join(", "),
        ),
    ];
    output::facts(facts)?;
    section("Inputs", value_rows(&detail.inputs, &lineage, true))?;
    section("Outputs", value_rows(&detail.outputs, &lineage, false))?;
    let log = logs::last_lines(&reader, summary).await?;
    section(
        "End of the log",
        log.into_iter().map(|line| vec![line]).collect(),
    )
}

pub fn describe_schedule(schedule: &Schedule, mut facts: Rows) -> anyhow::Result<()> {
    let (spec, status) = (&schedule.spec, schedule.status.clone().unwrap_or_default());
    let every = spec
        .interval_seconds
        .map(|seconds| format!("every {seconds} s"));
    let cron =
        (spec.cron.as_ref()).map(|cron| format!("`{cron}`, whose first field is the second"));
    facts.extend([
        fact("Fires", cron.or(every).unwrap_or_default()),
        fact("Time zone", &status.time_zone),
        fact("Suspended", if spec.suspend { "yes" } else { "" }),
        fact("From", time(spec.start_time.as_ref())),
        fact("Until", time(spec.end_time.as_ref())),
        fact("Runs", status.runs.to_string()),
        fact("Last run", status.last_run.unwrap_or_default()),
        fact("Message", status.message),
    ]);
    output::facts(facts)?;
    let zone = TimeZone::get(&status.time_zone).unwrap_or(TimeZone::UTC);
    let local = |time: Timestamp| {
        time.to_zoned(zone.clone())
            .strftime("%a %F %T %Z")
            .to_string()
    };
    section(
        "Next firings",
        status
            .next_times
            .iter()
            .map(|time| vec![local(time.0)])
            .collect(),
    )?;
    section(
        "Parameters",
        with_digests(&spec.run.parameters, &spec.run.large_parameters),
    )
}

pub fn parameter_rows<'a>(values: impl IntoIterator<Item = (&'a String, &'a Value)>) -> Rows {
    (values
        .into_iter()
        .map(|(name, value)| vec![name.clone(), brief(value)]))
    .collect()
}

fn brief(value: &Value) -> String {
    console::truncate_str(&text_of(value), MOST_VALUE_WIDTH, "…").into_owned()
}

fn with_digests(small: &BTreeMap<String, Value>, large: &BTreeMap<String, String>) -> Rows {
    let large = large
        .iter()
        .map(|(name, digest)| vec![name.clone(), format!("(large; {digest})")]);
    parameter_rows(small).into_iter().chain(large).collect()
}

/// An input is shown with the step that made it, and an output with those that read it.
fn value_rows(values: &Values, lineage: &BTreeMap<String, Vec<Mention>>, are_inputs: bool) -> Rows {
    let mut rows = parameter_rows(&values.parameters);
    let indented = |text: String| vec![String::new(), text];
    for (name, artifacts) in &values.artifacts {
        for artifact in artifacts.iter().take(MOST_ROWS) {
            rows.push(vec![
                name.clone(),
                format!("{} {}", artifact.schema_title, artifact.uri)
                    .trim()
                    .into(),
            ]);
            let metadata = artifact.metadata.iter().take(MOST_ROWS);
            rows.extend(metadata.map(|(key, value)| indented(format!("{key}={}", brief(value)))));
            let mentions = lineage.get(&artifact.uri).into_iter().flatten();
            let (verb, most) = if are_inputs {
                ("made", 1)
            } else {
                ("read", MOST_ROWS)
            };
            let others = mentions
                .filter(|other| other.is_output == are_inputs)
                .take(most);
            rows.extend(
                others.map(|other| {
                    indented(format!("{verb} by {} of run/{}", other.path, other.run))
                }),
            );
        }
        let more = artifacts.len().saturating_sub(MOST_ROWS);
        rows.extend((more > 0).then(|| indented(format!("and {more} more"))));
    }
    rows
}

async fn claim_place(engine: &Engine, run: &Run, claim: &str) -> anyhow::Result<String> {
    let kind = objects::kind("persistentvolumeclaim")?;
    if !proa_api::metadata::is_dns_name(claim) {
        return Ok(String::new());
    }
    let found = objects::api(engine, kind, run.metadata.namespace.as_deref())
        .get_opt(claim)
        .await;
    Ok(match found {
        Ok(Some(found)) => match found.annotations().get(keys::FOLDER) {
            Some(folder) => folder.clone(),
            None => text_of(&found.data["status"]["phase"]),
        },
        Ok(None) => "gone".into(),
        Err(_) => String::new(),
    })
}

/// Each with its step, name and value.
pub async fn metrics(reader: &Reader<'_>) -> anyhow::Result<Rows> {
    let (mut rows, mut after) = (Vec::new(), 0);
    for _ in 0..MOST_PAGES {
        let page = reader.page(after).await?;
        let Some((last, _)) = page.last() else { break };
        after = *last;
        for (_, step) in page {
            let metrics = step.detail.outputs.metrics();
            let numbers = metrics.filter(|(_, value)| value.is_number());
            rows.extend(numbers.map(|(name, value)| {
                vec![step.summary.path.clone(), name.clone(), value.to_string()]
            }));
        }
    }
    rows.truncate(MOST_ROWS);
    Ok(rows)
}
