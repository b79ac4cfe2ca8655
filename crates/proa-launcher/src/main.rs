//! Runs inside a Pod on a cluster: it sends a trial's metrics to proa, or moves the files of a
//! pipeline's step or a model. Internal to proa.
//!
//! Guarantees:
//! - A trial's workload never waits for proa.
//! - `run` and `step` exit with the workload's code, except that they claim no success while
//!   metrics or outputs are undelivered.
//! - It needs no particular user, no library, and no writable place but `PROA_STATE`.

mod client;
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
mod trial;

use std::ffi::OsString;
use std::fmt::Display;
use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, Result};

use store::Store;

const USAGE: &str = "usage: proa-launcher install DIR [FILE] | run -- COMMAND... | follow | step -- COMMAND... | fetch | send";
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
        [verb, dashes, program, rest @ ..] if verb == "run" && dashes == "--" => {
            trial::run(program, rest)
        }
        [verb] if verb == "follow" => trial::follow(),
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
