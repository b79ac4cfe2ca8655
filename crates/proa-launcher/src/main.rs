//! Runs inside a Pod on a cluster: it sends a trial's metrics to proa, or moves the files of a
//! pipeline's step or a model. Internal to proa.
//!
//! Guarantees:
//! - A trial's workload never waits for proa.
//! - `run` and `step` exit with the workload's code, except that they claim no success while
//!   metrics or outputs are undelivered.
//! - It needs no particular user, no library, and no writable place but `PROA_STATE`.

mod events;
mod feed;
mod file;
mod output;
mod process;
mod report;
mod scrapes;
mod settings;
mod spool;
mod step;
mod store;

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::mpsc::sync_channel;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use proa_shim::collect::{Grammar, Source};
use proa_shim::events::EventFolder;
use proa_shim::scrape::Scraper;

use events::Events;
use feed::{Feed, Nothing};
use file::MetricsFile;
use output::Output;
use report::Reporter;
use scrapes::Scrapes;
use settings::Settings;
use spool::Spool;
use store::Store;

const USAGE: &str = "usage: proa-launcher install DIR [FILE] | run -- COMMAND... | follow | step -- COMMAND... | fetch | send";
/// `EX_TEMPFAIL`: the workload succeeded, but proa lacks some of its metrics.
const UNDELIVERED: u8 = 75;
/// The launcher's own failure, as `env` and `timeout` report theirs.
const BROKEN: u8 = 125;
const MOST_EVENTS: usize = 16;

/// What the main thread waits for.
enum Event {
    /// The workload has ended, with this code.
    Exited(u8),
    /// The Pod is being stopped.
    Terminating,
    /// Everything has been delivered, or never will be.
    Reported(Result<()>),
}

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let result = match arguments.as_slice() {
        [verb, folder] if verb == "install" => install(Path::new(folder), None),
        [verb, folder, file] if verb == "install" => {
            install(Path::new(folder), Some(Path::new(file)))
        }
        [verb, dashes, program, rest @ ..] if verb == "run" && dashes == "--" => run(program, rest),
        [verb] if verb == "follow" => follow(),
        [verb, dashes, program, rest @ ..] if verb == "step" && dashes == "--" => {
            step::run(program, rest)
        }
        [verb] if verb == "fetch" => step::transfer(Store::fetch),
        [verb] if verb == "send" => step::transfer(Store::send),
        _ => Err(anyhow::anyhow!(USAGE)),
    };
    ExitCode::from(result.unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        BROKEN
    }))
}

/// One write, so that the line is not torn by the workload's. A closed stderr is no failure.
fn say(message: impl Display) {
    let _ = io::stderr().write_all(format!("proa-launcher: {message}\n").as_bytes());
}

/// Copies a program, or else itself. Can be repeated while an earlier copy runs.
fn install(folder: &Path, program: Option<&Path>) -> Result<u8> {
    let name = program
        .and_then(Path::file_name)
        .unwrap_or("proa-launcher".as_ref());
    let copy = || -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        let source = program.map_or_else(std::env::current_exe, |path| Ok(path.into()))?;
        io::copy(&mut File::open(source)?, &mut draft)?;
        let executable = Permissions::from_mode(0o755);
        draft.as_file().set_permissions(executable)?;
        draft.persist(folder.join(name))?;
        Ok(())
    };
    copy().with_context(|| format!("cannot copy {} into {}", name.display(), folder.display()))?;
    Ok(0)
}

fn run(program: &OsString, arguments: &[OsString]) -> Result<u8> {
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
fn follow() -> Result<u8> {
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
