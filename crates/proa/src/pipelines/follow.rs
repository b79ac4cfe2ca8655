//! Follows a Run: a live tree on a terminal, and a line for each finished step in a pipe.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::pin::pin;
use std::time::Duration;

use console::{Alignment, Term, measure_text_width, pad_str, truncate_str};
use futures::StreamExt;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use proa_api::pipelines::{Run, RunPhase, RunStatus, TaskPhase};
use proa_records::history::Summary;

use super::tree::{self, Line};
use super::{Reader, counts, describe, logs};
use crate::client::Engine;
use crate::commands::ui::Links;
use crate::follow::{ending, pulse, require_watch, unless_closed, versions};
use crate::objects::{Object, is_not_found};
use crate::output::{self, plain};

const MOST_LINKS: usize = 5;
const INQUIRY_PERIOD: Duration = Duration::from_secs(2);

/// Gives the final object with all its outputs, and whether it succeeded.
pub async fn follow(engine: &Engine, run: &Object, prints: bool) -> anyhow::Result<(Object, bool)> {
    require_watch(engine, &run.api(engine)).await?;
    let period = Duration::from_millis(if engine.is_local() { 200 } else { 1000 });
    let mut pulse = pulse(period);
    let (mut versions, mut reader) = (pin!(versions(engine, run)), Reader::new(engine, run));
    let mut screen = Screen::new();
    let pods = Api::namespaced(engine.kube.clone(), run.namespace());
    let mut inquiry = tokio::time::interval(INQUIRY_PERIOD);
    let mut last = loop {
        tokio::select! {
            Some(version) = versions.next() => {
                let version = version?;
                screen.tell_notices(&version.typed()?);
                if ending(&version).is_some() {
                    break version;
                }
            }
            _ = pulse.tick() => screen.refresh(engine, &mut reader).await?,
            _ = inquiry.tick(), if engine.is_local() => screen.tell_remedy(engine, &pods, &reader.steps).await,
        }
    };
    screen.refresh(engine, &mut reader).await?;
    screen.close(&reader.steps);

    let status = last.typed::<Run>()?.status.unwrap_or_default();
    if !status.large_outputs.is_empty() {
        let values = reader.outputs().await?.flattened();
        let shown = &mut last.stored.data["status"];
        shown["outputs"] = serde_json::json!(values);
        shown
            .as_object_mut()
            .map(|fields| fields.remove("largeOutputs"));
    }
    tell_end(&last, &status, &reader).await;
    if prints {
        let outputs = last.stored.data["status"]["outputs"].as_object();
        let rows = describe::parameter_rows(outputs.into_iter().flatten());
        unless_closed(output::table("", &rows))?;
    }
    let started = reader
        .steps
        .iter()
        .filter(|step| step.status.phase == TaskPhase::Succeeded)
        .filter_map(|step| step.started.as_ref());
    let models: BTreeSet<_> = started
        .filter_map(|work| Some((&work.namespace, work.model.as_ref()?)))
        .collect();
    let mut links = Links::new(engine);
    for (namespace, model) in models.into_iter().take(MOST_LINKS) {
        links.tell_model(namespace, model).await;
    }
    Ok((last, status.phase == RunPhase::Succeeded))
}

async fn tell_end(run: &Object, status: &RunStatus, reader: &Reader<'_>) {
    let (title, steps) = (run.title(), counts(&status.steps));
    let has_failed = |step: &&Summary| step.status.phase == TaskPhase::Failed;
    let is_blamed = |step: &&Summary| status.message.starts_with(&format!("`{}`", step.path));
    let mut failed = reader.steps.iter().filter(has_failed);
    if let Some(step) = failed.clone().find(is_blamed).or_else(|| failed.next())
        && let Ok(lines @ [_, ..]) = logs::last_lines(reader, step).await.as_deref()
    {
        note!(
            "\nthe end of the log of {}:\n  {}\n",
            plain(&step.path),
            lines.join("\n  ")
        );
    }
    match status.phase {
        RunPhase::Succeeded => return note!("{title} succeeded: {steps}"),
        RunPhase::Cancelled => note!("{title} was cancelled: {steps}"),
        _ => note!("{title} failed: {}", plain(&status.message)),
    }
    note!(
        "`proa retry {}` goes on from here; if you recompile the pipeline, add its file",
        run.arguments()
    );
}

struct Screen {
    bar: ProgressBar,
    notices: usize,
    /// What a pipe was last told about each step that waits.
    said: HashMap<usize, String>,
    /// The remedies that were told.
    remedies: HashSet<String>,
    /// That the steps cannot be read has been told.
    is_in_trouble: bool,
}

impl Screen {
    fn new() -> Self {
        let style = ProgressStyle::with_template("{msg}").expect("a fixed template");
        let bar = ProgressBar::no_length().with_style(style);
        Self {
            bar: bar.with_finish(ProgressFinish::AndClear),
            notices: 0,
            said: HashMap::new(),
            remedies: HashSet::new(),
            is_in_trouble: false,
        }
    }

    fn say(&self, line: &str) {
        self.bar.suspend(|| note!("{line}"));
    }

    fn tell_notices(&mut self, run: &Run) {
        let notices = run.status.iter().flat_map(|status| &status.notices);
        for notice in notices.skip(self.notices) {
            self.say(&format!("note: {}", plain(notice)));
            self.notices += 1;
        }
    }

    /// For the first step that waits for room.
    async fn tell_remedy(&mut self, engine: &Engine, pods: &Api<Pod>, steps: &[Summary]) {
        let waits = |step: &&Summary| {
            step.status.phase == TaskPhase::Pending
                && step.status.message.contains("nodes are available")
        };
        if let Some(step) = steps.iter().find(waits)
            && let Some(name) = &step.status.pod
            && let Ok(pod) = pods.get(name).await
            && let Some(remedy) = crate::follow::remedy(engine, &pod).await
            && self.remedies.insert(remedy.clone())
        {
            self.say(&plain(&format!(
                "note: `{}` waits for room. {remedy}",
                step.path
            )));
        }
    }

    async fn refresh(&mut self, engine: &Engine, reader: &mut Reader<'_>) -> anyhow::Result<()> {
        let changed = match reader.refresh().await {
            Ok(changed) => changed,
            // The watch will tell of that.
            Err(error) if is_not_found(&error) => {
                return Ok(());
            }
            Err(error) if engine.is_local() => return Err(error),
            // The run goes on without its follower, and its object still tells the end.
            Err(error) => {
                let trouble = format!("the steps cannot be shown: {}", error.root_cause());
                if !std::mem::replace(&mut self.is_in_trouble, true) {
                    self.say(&plain(&trouble));
                }
                return Ok(());
            }
        };
        self.is_in_trouble = false;
        if self.bar.is_hidden() {
            self.print(&reader.steps, &changed);
        } else {
            self.draw(&reader.steps);
        }
        Ok(())
    }

    fn print(&mut self, steps: &[Summary], changed: &[usize]) {
        let (now, mut text) = (Timestamp::now(), Vec::new());
        for &place in changed {
            let (status, line) = (&steps[place].status, tree::line(&steps[place], now, false));
            let is_news = match status.phase {
                TaskPhase::Pending if status.message.is_empty() => false,
                TaskPhase::Pending | TaskPhase::Running => {
                    self.said.insert(place, line.remark.clone()).as_ref() != Some(&line.remark)
                }
                _ => true,
            };
            if is_news {
                let parts = [line.label(true), line.time, line.remark];
                let parts: Vec<String> =
                    parts.into_iter().filter(|part| !part.is_empty()).collect();
                text.push(parts.join("  "));
            }
        }
        if !text.is_empty() {
            note!("{}", text.join("\n"));
        }
    }

    fn draw(&self, steps: &[Summary]) {
        let (height, width) = Term::stderr().size();
        let room = usize::from(height).saturating_sub(3).max(1);
        let mut lines = tree::lines(steps, Timestamp::now(), false);
        // What is over and went well gives way first, from the top.
        let mut surplus = lines.len().saturating_sub(room);
        let hidden = surplus;
        lines.retain(|line| {
            let gives_way =
                surplus > 0 && matches!(line.phase, TaskPhase::Succeeded | TaskPhase::Skipped);
            surplus -= usize::from(gives_way);
            !gives_way
        });
        lines.truncate(room);
        let rows = aligned(&lines).into_iter();
        let rows = rows
            .map(|row| truncate_str(&row, usize::from(width).saturating_sub(1), "…").into_owned());
        let heading = (hidden > 0).then(|| format!("  … {hidden} more"));
        self.bar.set_message(
            heading
                .into_iter()
                .chain(rows)
                .collect::<Vec<_>>()
                .join("\n"),
        );
    }

    fn close(self, steps: &[Summary]) {
        if !self.bar.is_hidden() && !steps.is_empty() {
            self.bar.finish_and_clear();
            note!(
                "{}",
                aligned(&tree::lines(steps, Timestamp::now(), false)).join("\n")
            );
        }
    }
}

fn aligned(lines: &[Line]) -> Vec<String> {
    let labels: Vec<String> = lines.iter().map(|line| line.label(true)).collect();
    let width = labels.iter().map(|label| measure_text_width(label)).max();
    let row = |(label, line): (&String, &Line)| {
        let label = pad_str(label, width.unwrap_or(0), Alignment::Left, None);
        format!("{label}  {:>6}  {}", line.time, line.remark)
            .trim_end()
            .to_owned()
    };
    labels.iter().zip(lines).map(row).collect()
}
