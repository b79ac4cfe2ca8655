//! Sends a trial's metrics to proa, from around its workload or from beside it.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use proa_shim::collect::{Grammar, Source};
use proa_shim::events::EventFolder;
use proa_shim::scrape::Scraper;

use crate::events::Events;
use crate::feed::{Feed, Nothing};
use crate::file::MetricsFile;
use crate::output::Output;
use crate::report::Reporter;
use crate::scrapes::Scrapes;
use crate::settings::Settings;
use crate::spool::Spool;
use crate::{Event, MOST_EVENTS, process, say};

/// `EX_TEMPFAIL`: the workload succeeded, but proa lacks some of its metrics.
const UNDELIVERED: u8 = 75;

pub fn run(program: &OsString, arguments: &[OsString]) -> Result<u8> {
    let signals = process::hold_signals()?;
    let settings = Settings::from_environment()?;
    let restarts = settings.count_start()?;
    let metrics = &settings.plan.metrics;
    let mut command = process::command(program, arguments);
    let mut output = None;
    // A program that appends would report its failed run again. It may have made no file.
    if let Source::File { path, .. } = &settings.plan.source
        && restarts > 0
        && std::env::var_os("PROA_FILE_IS_SCRATCH").is_some()
    {
        let _ = std::fs::remove_file(path);
    }
    let feed = match (outside_feed(&settings)?, grammar(&settings)?) {
        (Some(feed), _) => feed,
        (None, Some(grammar)) => {
            let spool = Arc::new(Spool::create(&settings.state)?);
            output = Some(Output::capture(&mut command, &grammar, metrics, &spool)?);
            Box::new(spool)
        }
        (None, None) => Box::new(Nothing),
    };

    let (events, inbox) = sync_channel(MOST_EVENTS);
    let reporter = Reporter::start(&settings, restarts, feed, events.clone());
    process::start(command, signals, events);

    let (mut is_terminating, mut reported) = (false, None);
    let code = loop {
        match inbox.recv()? {
            Event::Exited(code) => break code,
            Event::Terminating => is_terminating = true,
            Event::Reported(result) => reported = Some(result),
        }
    };
    if let Some(output) = output {
        output.drain();
    }
    let is_hurried = code != 0 || is_terminating;
    let reported = reported.unwrap_or_else(|| reporter.finish(code != 0, is_hurried, &inbox));
    Ok(exit_code(code, reported))
}

/// For a sidecar, SIGTERM is the ordinary end: the workload's container has exited.
pub fn follow() -> Result<u8> {
    let signals = process::hold_signals()?;
    let settings = Settings::from_environment()?;
    let Some(feed) = outside_feed(&settings)? else {
        bail!("`follow` reads a file, a folder or a page, and PROA_COLLECT names none");
    };

    let (events, inbox) = sync_channel(MOST_EVENTS);
    // A restarted sidecar reads the same file again, so all its starts are one attempt.
    let reporter = Reporter::start(&settings, 0, feed, events);
    while !process::is_termination(signals.wait()?) {}
    Ok(exit_code(0, reporter.finish(false, false, &inbox)))
}

/// The feed of a source that can be read from beside the workload.
fn outside_feed(settings: &Settings) -> Result<Option<Box<dyn Feed>>> {
    let (plan, metrics) = (&settings.plan, &settings.plan.metrics);
    Ok(Some(match (&plan.source, grammar(settings)?) {
        (Source::File { path, .. }, Some(grammar)) => {
            Box::new(MetricsFile::new(path.into(), grammar, metrics))
        }
        (Source::Events { path }, _) => {
            let path = Path::new(path);
            Box::new(Events::new(EventFolder::new(
                path,
                path,
                metrics,
                SystemTime::now(),
            )))
        }
        (Source::Scrape(endpoint), _) => {
            let (scraper, spool) = (
                Scraper::new(endpoint.clone(), metrics),
                Spool::create(&settings.state)?,
            );
            Box::new(Scrapes::start(scraper, plan.interval(), spool))
        }
        _ => return Ok(None),
    }))
}

fn grammar(settings: &Settings) -> Result<Option<Grammar>> {
    Grammar::of(&settings.plan.source)
        .map_err(anyhow::Error::msg)
        .context("PROA_COLLECT has an unusable filter")
}

fn exit_code(workload: u8, reported: Result<()>) -> u8 {
    let Err(error) = reported else {
        return workload;
    };
    say(format_args!("metrics were not delivered: {error:#}"));
    if workload == 0 { UNDELIVERED } else { workload }
}
