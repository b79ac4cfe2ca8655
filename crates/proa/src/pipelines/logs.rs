//! Steps' logs: from the store once an attempt is over, and from its Pod until then.

use std::collections::{HashSet, VecDeque};
use std::io::{self, Write};

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use proa_api::pipelines::TaskPhase;
use proa_control::is_status;
use proa_records::history::{Step, Summary};

use super::reader::is_meant;
use super::{Reader, select};
use crate::client::Engine;
use crate::follow::ending;
use crate::follow::logs::{End, Reading, copy_pod, pause};
use crate::objects::Object;
use crate::output::plain;

pub const MAIN: &str = "main";

/// With no `word`, every step's log in turn.
pub async fn logs(
    engine: &Engine,
    run: &Object,
    word: Option<&str>,
    reading: &Reading,
) -> anyhow::Result<()> {
    let mut reader = Reader::new(engine, run);
    let mut printer = Printer {
        pods: Api::namespaced(engine.kube.clone(), run.namespace()),
        reading,
        shown: HashSet::new(),
        has_headings: true,
    };
    let mut is_first = true;
    loop {
        let now = run.read_again(engine).await?;
        let is_last = !reading.follow || now.is_none_or(|now| ending(&now).is_some());
        let changed = reader.refresh().await?;
        let exact = word.filter(|word| reader.steps.iter().any(|step| step.path == *word));
        let is_wanted = |step: &&Summary| match (exact, word) {
            (Some(path), _) => step.path == path,
            (_, word) => word.is_none_or(|word| is_meant(step, word)),
        };
        if let Some(word) = word.filter(|_| is_last) {
            printer.has_headings &= select(&reader.steps, word)?.len() > 1 || !is_first;
        }
        printer.has_headings &= exact.is_none();
        let wanted = changed
            .iter()
            .map(|&place| &reader.steps[place])
            .filter(is_wanted);
        for summary in wanted.filter(|step| step.status.attempts > 0 || step.status.cached) {
            printer.step(&reader, &summary.path).await?;
        }
        let is_over =
            |step: &Summary| Some(step.path.as_str()) == exact && step.status.phase.is_final();
        if is_last || reader.steps.iter().any(is_over) {
            return Ok(());
        }
        is_first = false;
        pause(engine).await;
    }
}

/// The end of the last attempt's log, safe to show on a terminal.
pub async fn last_lines(reader: &Reader<'_>, step: &Summary) -> anyhow::Result<Vec<String>> {
    let mut end = End::default();
    let count = reader.step(&step.path).await?.step.detail.logs.len();
    if let Some(last) = count.checked_sub(1) {
        reader.copy_log(&step.path, last, &mut end).await?;
    }
    Ok(end.lines())
}

struct Printer<'a> {
    pods: Api<Pod>,
    reading: &'a Reading,
    /// By path, attempt and container.
    shown: HashSet<(String, u32, String)>,
    has_headings: bool,
}

impl Printer<'_> {
    async fn step(&mut self, reader: &Reader<'_>, path: &str) -> anyhow::Result<()> {
        let step = reader.step(path).await?.step;
        self.kept(reader, &step).await?;
        let status = &step.summary.status;
        if let Some(started) = &step.summary.started
            && self
                .shown
                .insert((path.into(), status.attempts, String::new()))
        {
            let title = format!("{}/{}", started.kind.to_lowercase(), started.name);
            let command = if started.kind == "ModelTask" {
                "describe"
            } else {
                "logs"
            };
            note!(
                "{} has no log of its own; see `proa {command} {title}`",
                plain(path)
            );
        }
        let Some(pod) = status
            .pod
            .as_ref()
            .filter(|_| status.phase == TaskPhase::Running)
        else {
            return Ok(());
        };
        let container = self.reading.container.as_deref().unwrap_or(MAIN);
        let key = (path.to_owned(), status.attempts, container.to_owned());
        if self.shown.contains(&key) {
            return Ok(());
        }
        let params = self.reading.params(container);
        let mut out = self.headed(&step, &key);
        match copy_pod(&self.pods, pod, params, &mut out).await? {
            Ok(_) => drop(self.shown.insert(key)),
            // It has just ended.
            Err(error) if is_status(&error, 404) => {
                self.kept(reader, &reader.step(path).await?.step).await?
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    async fn kept(&mut self, reader: &Reader<'_>, step: &Step) -> anyhow::Result<()> {
        let path = &step.summary.path;
        for (index, log) in step.detail.logs.iter().enumerate() {
            let (attempt, container) = origin(log);
            let key = (path.clone(), attempt, container.to_owned());
            let is_other = |wanted: &String| wanted != container;
            if self.reading.container.as_ref().is_some_and(is_other)
                || !self.shown.insert(key.clone())
            {
                continue;
            }
            let mut out = self.headed(step, &key);
            match self.reading.tail {
                None => reader.copy_log(path, index, &mut out).await?,
                Some(lines) => {
                    let mut tail = Tail {
                        lines: VecDeque::new(),
                        most: lines as usize,
                    };
                    reader.copy_log(path, index, &mut tail).await?;
                    tail.lines.iter().try_for_each(|line| out.write_all(line))?;
                }
            }
        }
        Ok(())
    }

    fn headed(&self, step: &Step, (path, attempt, container): &(String, u32, String)) -> Headed {
        let mut title = plain(path);
        if step.summary.status.attempts > 1 {
            title += &format!(", attempt {attempt}");
        }
        if container != MAIN && self.reading.container.is_none() {
            title += &format!(", container {container}");
        }
        let has_company = step.detail.logs.len() > 1 && self.reading.container.is_none();
        let is_needed = self.has_headings || has_company || step.summary.status.attempts > 1;
        Headed {
            heading: is_needed.then(|| format!("==> {title} <==\n")),
            owes_line_end: false,
            is_one_of_many: is_needed,
        }
    }
}

/// A log's key ends in `-ATTEMPT.log` or `-ATTEMPT.CONTAINER.log`.
fn origin(key: &str) -> (u32, &str) {
    let name = key
        .rsplit('/')
        .next()
        .unwrap_or(key)
        .trim_end_matches(".log");
    let (stem, container) = name.split_once('.').unwrap_or((name, MAIN));
    let attempt = stem.rsplit('-').next().and_then(|last| last.parse().ok());
    (attempt.unwrap_or(1), container)
}

/// Standard output, with a heading before the first byte.
struct Headed {
    heading: Option<String>,
    owes_line_end: bool,
    is_one_of_many: bool,
}

impl Write for Headed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(last) = bytes.last() {
            let heading = self.heading.take().unwrap_or_default();
            io::stdout().write_all(heading.as_bytes())?;
            io::stdout().write_all(bytes)?;
            self.owes_line_end = self.is_one_of_many && *last != b'\n';
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

impl Drop for Headed {
    fn drop(&mut self) {
        let _ = io::stdout().write_all(if self.owes_line_end { b"\n" } else { b"" });
    }
}

/// The last so many lines of what is written to it.
struct Tail {
    lines: VecDeque<Vec<u8>>,
    most: usize,
}

impl Write for Tail {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for part in bytes.split_inclusive(|byte| *byte == b'\n') {
            match self.lines.back_mut().filter(|line| !line.ends_with(b"\n")) {
                Some(line) => line.extend_from_slice(part),
                None => self.lines.push_back(part.into()),
            }
            self.lines
                .drain(..self.lines.len().saturating_sub(self.most));
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
