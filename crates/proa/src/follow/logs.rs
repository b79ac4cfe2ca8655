//! The logs of a Trial, Job or Pod, in full or only their end.

use std::collections::HashSet;
use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use futures::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, LogParams};
use kube::{Api, ResourceExt};
use proa_api::katib::Trial;
use proa_control::is_status;

use super::{ending, pod_selector};
use crate::client::{Engine, again_if_cut, is_cut};
use crate::exit::bad_input;
use crate::objects::Object;
use crate::output;

/// How much of a failing log is shown.
const LAST_LINES: usize = 20;
const MOST_LINE_LENGTH: usize = 400;

#[derive(Args, Default)]
pub struct Reading {
    /// Keep printing until the work ends
    #[arg(short, long)]
    pub follow: bool,
    /// [default: a trial's primary container, or else the first]
    #[arg(short, long)]
    pub container: Option<String>,
    /// Only this many lines from the end
    #[arg(long, value_name = "LINES")]
    pub tail: Option<u32>,
}

impl Reading {
    pub fn last(lines: u32) -> Self {
        Self {
            tail: Some(lines),
            ..Self::default()
        }
    }

    pub fn params(&self, container: &str) -> LogParams {
        LogParams {
            container: Some(container.into()),
            follow: self.follow,
            tail_lines: self.tail.map(i64::from),
            ..LogParams::default()
        }
    }
}

/// The wait between two looks for more to print.
pub async fn pause(engine: &Engine) {
    let millis = if engine.is_local() { 100 } else { 1000 };
    tokio::time::sleep(Duration::from_millis(millis)).await;
}

/// The last lines that the work printed, safe to show on a terminal.
pub async fn last_lines(engine: &Engine, object: &Object) -> anyhow::Result<Vec<String>> {
    let mut end = End::default();
    copy(engine, object, &Reading::last(LAST_LINES as u32), &mut end).await?;
    Ok(end.lines())
}

/// Keeps the end of what is written to it: one line may be gigabytes long.
#[derive(Default)]
pub struct End(Vec<u8>);

impl End {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn lines(&self) -> Vec<String> {
        let text = String::from_utf8_lossy(&self.0);
        let shown = |line: &str| output::plain(output::last_state(line));
        let lines: Vec<String> = text
            .lines()
            .map(|line| console::truncate_str(&shown(line), MOST_LINE_LENGTH, "…").into_owned())
            .collect();
        lines[lines.len().saturating_sub(LAST_LINES)..].to_vec()
    }
}

impl Write for End {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend_from_slice(bytes);
        self.0.drain(..self.0.len().saturating_sub(1 << 16));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes the log of each of the work's Pods, oldest first.
pub async fn copy(
    engine: &Engine,
    object: &Object,
    reading: &Reading,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let trial: Option<Trial> = (object.kind.kind == "Trial")
        .then(|| object.typed())
        .transpose()?;
    let container = reading.container.as_ref().or(trial
        .as_ref()
        .map(|trial| &trial.spec.primary_container_name));
    let api = Api::<Pod>::namespaced(engine.kube.clone(), object.namespace());
    let selector = pod_selector(object).unwrap_or_default();
    let (mut shown, mut has_printed, mut bytes) = (HashSet::new(), false, 0);
    loop {
        let has_ended = object
            .read_again(engine)
            .await?
            .is_none_or(|now| ending(&now).is_some());
        let mut pods = again_if_cut(|| pods(engine, &api, trial.as_ref(), &selector)).await?;
        if has_ended && trial.is_some() {
            pods.retain(|pod| !proa_tuning::may_lose_its_log(pod));
        }
        // Kubernetes does not wait for a container to start.
        let has_started = |pod: &&Pod| {
            engine.is_local()
                || pod
                    .status
                    .as_ref()
                    .is_some_and(|status| status.phase.as_deref() != Some("Pending"))
        };
        for pod in pods
            .iter()
            .filter(has_started)
            .filter(|pod| shown.insert(pod.uid()))
        {
            let first = || Some(&pod.spec.as_ref()?.containers.first()?.name);
            let main = container.or_else(first).map_or("", String::as_str);
            let containers = match reading.container {
                Some(_) => vec![main.to_owned()],
                None => proa_tuning::telling_containers(pod, main),
            };
            for name in &containers {
                if pods.len() > 1 || containers.len() > 1 || has_printed {
                    writeln!(out, "==> {}/{name} <==", pod.name_any())?;
                }
                match copy_pod(&api, &pod.name_any(), reading.params(name), out).await? {
                    Ok(written) => (has_printed, bytes) = (true, bytes + written),
                    Err(error) if reading.container.is_some() && is_status(&error, 400) => {
                        return Err(error.into());
                    }
                    // It has gone, or never started.
                    Err(error) if is_status(&error, 400) || is_status(&error, 404) => {}
                    Err(error) => return Err(error.into()),
                }
            }
        }
        if has_ended || !reading.follow {
            break;
        }
        pause(engine).await;
    }
    let was_retained = |trial: &Trial| trial.spec.retain_run && trial.observation().is_some();
    if shown.is_empty() && trial.as_ref().is_some_and(was_retained) {
        note!("the trial's Pods were retained with their logs, and have since been deleted");
    }
    // The Pods may have gone, with their logs, between the list and the reading.
    if has_printed && bytes == 0 && trial.is_some() {
        let left = again_if_cut(|| pods(engine, &api, trial.as_ref(), &selector)).await?;
        has_printed = !left.is_empty();
    }
    match trial.filter(|_| !has_printed) {
        Some(trial) => copy_kept(engine, &trial, reading, out).await,
        None => Ok(()),
    }
}

async fn pods(
    engine: &Engine,
    api: &Api<Pod>,
    trial: Option<&Trial>,
    selector: &ListParams,
) -> kube::Result<Vec<Pod>> {
    if let Some(trial) = trial {
        return proa_tuning::primary_pods(&engine.kube, trial).await;
    }
    let mut pods = api.list(selector).await?.items;
    pods.sort_by_key(Pod::creation_timestamp);
    Ok(pods)
}

/// Gives the log's length. If the engine restarts, goes on from the same byte; or, after `--tail`, from the end.
pub async fn copy_pod(
    api: &Api<Pod>,
    name: &str,
    mut params: LogParams,
    out: &mut impl Write,
) -> io::Result<kube::Result<usize>> {
    let mut written = 0;
    loop {
        let mut to_skip = if params.tail_lines.is_some() {
            0
        } else {
            written
        };
        let mut stream = match again_if_cut(|| api.log_stream(name, &params)).await {
            Ok(stream) => Box::pin(stream),
            Err(error) if params.follow && is_cut(&error) => continue,
            Err(error) => return Ok(Err(error)),
        };
        let cause = loop {
            let chunk = match stream.fill_buf().await {
                Ok([]) => return Ok(Ok(written)),
                Ok(chunk) => chunk,
                Err(cause) => break cause,
            };
            let (length, skipped) = (chunk.len(), to_skip.min(chunk.len()));
            out.write_all(&chunk[skipped..])?;
            out.flush()?;
            (to_skip, written) = (to_skip - skipped, written + length - skipped);
            stream.consume_unpin(length);
        };
        if !params.follow {
            return Err(cause);
        }
        params.tail_lines = params
            .tail_lines
            .map(|lines| if written > 0 { 0 } else { lines });
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

async fn copy_kept(
    engine: &Engine,
    trial: &Trial,
    reading: &Reading,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    if !trial.phase().is_finished() && !reading.follow {
        return Ok(());
    }
    let path = proa_tuning::trial_path(&trial.namespace().unwrap_or_default(), &trial.name_any());
    let log = engine.fetch(&format!("{path}/log")).await?;
    if trial.phase().is_finished()
        && reading
            .container
            .as_ref()
            .is_some_and(|name| *name != trial.spec.primary_container_name)
    {
        return Err(bad_input(
            "the trial's Pods have gone, and their logs were kept as one",
            "drop `-c`, or set `retain: true` in the template",
        ));
    }
    let lines = log
        .split_inclusive(|byte| *byte == b'\n')
        .rev()
        .take(reading.tail.map_or(usize::MAX, |lines| lines as usize));
    Ok(out.write_all(&log[log.len() - lines.map(<[u8]>::len).sum::<usize>()..])?)
}
