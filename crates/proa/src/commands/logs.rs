//! `proa logs`, and the end of a log for other commands to show.

use std::collections::HashSet;
use std::io::{self, Write};
use std::time::Duration;

use clap::Args;
use futures::AsyncBufReadExt;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, LogParams};
use kube::{Api, ResourceExt};
use proa_api::katib::{Experiment, Trial};
use proa_control::is_status;

use crate::cli::Target;
use crate::client::{Engine, again_if_cut, is_cut};
use crate::exit::bad_input;
use crate::follow::{ending, pod_selector};
use crate::objects::{self, Object};
use crate::place::Place;
use crate::{output, pipelines};

/// How much of a failing log is shown.
const LAST_LINES: usize = 20;
const MOST_LINE_LENGTH: usize = 400;

#[derive(Args)]
pub struct Logs {
    #[command(flatten)]
    target: Target,
    /// Of a Run: a step's path or name [default: every step]
    #[arg(short, long)]
    step: Option<String>,
    #[command(flatten)]
    reading: Reading,
}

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

impl Logs {
    pub async fn run(mut self, place: &Place) -> anyhow::Result<()> {
        let engine = Engine::start(place).await?;
        if let [first, _] = self.target.words.as_slice()
            && objects::kind(first).is_err()
            && self.step.is_none()
        {
            self.step = self.target.words.pop();
        }
        let found = self.target.find(&engine, place).await?;
        if let Some((run, step)) =
            pipelines::run_and_step(&engine, &found, self.step.as_deref()).await?
        {
            return pipelines::logs(&engine, &run, step.as_deref(), &self.reading).await;
        }
        let mut object = found.into_work()?;
        if object.kind.kind == "Experiment" {
            let experiment: Experiment = object.typed()?;
            let status = experiment.status.clone().unwrap_or_default();
            let others = [
                status.running_trial_list,
                status.failed_trial_list,
                status.metrics_unavailable_trial_list,
                status.pending_trial_list,
            ];
            let name = experiment
                .best()
                .map(|best| &best.best_trial_name)
                .or_else(|| others.iter().find_map(|names| names.first()));
            let name = name.ok_or_else(|| {
                bad_input(
                    "the Experiment has no trial to show",
                    "`proa get trials` lists them",
                )
            })?;
            object = objects::find(
                &engine,
                Some(objects::kind("trial")?),
                name,
                place.namespace(),
            )
            .await?;
            note!("{}", object.title());
        }
        copy(&engine, &object, &self.reading, &mut io::stdout()).await
    }
}

/// The last lines that the work printed, safe to show on a terminal.
pub async fn last_lines(engine: &Engine, object: &Object) -> anyhow::Result<Vec<String>> {
    let mut end = End::default();
    copy(
        engine,
        object,
        &Reading {
            tail: Some(LAST_LINES as u32),
            ..Reading::default()
        },
        &mut end,
    )
    .await?;
    Ok(end.lines())
}

impl End {
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn lines(&self) -> Vec<String> {
        let text = String::from_utf8_lossy(&self.0);
        // Of a progress bar, only its last state.
        let shown = |line: &str| {
            output::plain(
                line.rsplit('\r')
                    .find(|part| !part.is_empty())
                    .unwrap_or_default(),
            )
        };
        let lines: Vec<String> = text
            .lines()
            .map(|line| console::truncate_str(&shown(line), MOST_LINE_LENGTH, "…").into_owned())
            .collect();
        lines[lines.len().saturating_sub(LAST_LINES)..].to_vec()
    }
}

/// Keeps the end of what is written to it: one line may be gigabytes long.
#[derive(Default)]
pub struct End(Vec<u8>);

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
    let api = Api::<Pod>::namespaced(
        engine.kube.clone(),
        &object.stored.namespace().unwrap_or_default(),
    );
    let selector = pod_selector(object).unwrap_or_default();
    let (mut shown, mut has_printed) = (HashSet::new(), false);
    loop {
        let has_ended = object
            .read_again(engine)
            .await?
            .is_none_or(|now| ending(&now).is_some());
        let pods = again_if_cut(|| pods(engine, &api, trial.as_ref(), &selector)).await?;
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
                let params = LogParams {
                    container: Some(name.clone()),
                    follow: reading.follow,
                    tail_lines: reading.tail.map(i64::from),
                    ..LogParams::default()
                };
                match copy_pod(&api, &pod.name_any(), params, out).await? {
                    Ok(()) => has_printed = true,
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
        tokio::time::sleep(Duration::from_millis(if engine.is_local() {
            100
        } else {
            1000
        }))
        .await;
    }
    let was_retained = |trial: &Trial| trial.spec.retain_run && trial.observation().is_some();
    if shown.is_empty() && trial.as_ref().is_some_and(was_retained) {
        note!("the trial's Pods were retained with their logs, and have since been deleted");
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

/// If the engine restarts, goes on from the same byte; or, after `--tail`, from the end.
pub async fn copy_pod(
    api: &Api<Pod>,
    name: &str,
    mut params: LogParams,
    out: &mut impl Write,
) -> io::Result<kube::Result<()>> {
    let mut written = 0;
    loop {
        let mut to_skip = if params.tail_lines.is_some() {
            0
        } else {
            written
        };
        let mut stream = match api.log_stream(name, &params).await {
            Ok(stream) => Box::pin(stream),
            Err(error) if is_cut(&error) => continue,
            Err(error) => return Ok(Err(error)),
        };
        let cause = loop {
            let chunk = match stream.fill_buf().await {
                Ok([]) => return Ok(Ok(())),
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
