//! Starts one container: a process group of its own, with output to its log.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use nix::unistd::{AccessFlags, Pid, access};

use crate::{Container, StartError, Workload, log_path, processes, view};

/// Where `program` leads from `directory`, given the value of `PATH`. A program
/// named by its path is found even if it may not be executed.
pub fn find_program(program: &OsStr, path: Option<&OsStr>, directory: &Path) -> Option<PathBuf> {
    if program.as_bytes().contains(&b'/') {
        return Some(directory.join(program)).filter(|file| file.exists());
    }
    std::env::split_paths(path.unwrap_or("/usr/local/bin:/usr/bin:/bin".as_ref()))
        .map(|folder| directory.join(folder).join(program))
        .find(|file| is_executable(file))
}

pub fn is_executable(file: &Path) -> bool {
    access(file, AccessFlags::X_OK).is_ok() && file.is_file()
}

pub(crate) fn open_log(path: &Path) -> io::Result<File> {
    File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(path)
}

pub(crate) fn start(
    workload: &Workload,
    container: &Container,
    attempt: u32,
) -> Result<Pid, StartError> {
    let folder = workload.folder.as_path();
    if let Some(old) = attempt.checked_sub(2) {
        // A log that stays only takes room.
        let _ = std::fs::remove_file(log_path(folder, &container.name, old));
    }
    if let Some(file) = container.discard.as_ref().filter(|_| attempt > 0) {
        // The last attempt may not have made it.
        let _ = std::fs::remove_file(file.as_path());
    }
    let (stdout, stderr) = open_log(&log_path(folder, &container.name, attempt))
        .and_then(|log| Ok((log.try_clone()?, log)))
        .map_err(|error| failure("cannot create its log", error))?;
    spawn(workload, container, stdout.into(), stderr.into())
}

pub(crate) fn spawn(
    workload: &Workload,
    container: &Container,
    stdout: Stdio,
    stderr: Stdio,
) -> Result<Pid, StartError> {
    let Some((program, arguments)) = container.argv.split_first() else {
        return Err(StartError::Invalid("it has no command".into()));
    };
    let mut command = match container.has_view() {
        // A whole path lets the standard library use `posix_spawn`.
        false => Command::new(locate(container)?),
        true => Command::new(&program.0),
    };
    command
        .arg0(&program.0)
        .args(arguments.iter().map(|argument| &argument.0))
        .env_clear()
        .envs(
            container
                .env
                .iter()
                .map(|(name, value)| (&name.0, &value.0)),
        )
        .env(processes::MARKER, &workload.id)
        .stdout(stdout)
        .stderr(stderr)
        .process_group(0);
    let spawned = match container.has_view() {
        false => command.current_dir(container.directory.as_path()).spawn(),
        true => spawn_in_view(command, container, workload.folder.as_path().join("view"))?,
    };
    let child = spawned.map_err(|error| {
        let hint = match error.raw_os_error() {
            Some(libc::ENOENT) => " (the interpreter on its first line is missing)",
            Some(libc::EACCES) => " (try `chmod +x`, or name its interpreter)",
            Some(libc::ENOEXEC) => " (give it a `#!` line, or name its interpreter)",
            _ => "",
        };
        failure(
            &format!("cannot run `{}`{hint}", program.0.display()),
            error,
        )
    })?;
    Ok(Pid::from_raw(child.id().cast_signed()))
}

fn spawn_in_view(
    mut command: Command,
    container: &Container,
    scratch: PathBuf,
) -> Result<io::Result<std::process::Child>, StartError> {
    // The standard library passes only an error number back from the child.
    let (mut explanation, mut explain) =
        io::pipe().map_err(|error| failure("cannot make a pipe", error))?;
    let container = container.clone();
    let prepare = move || {
        let entered = view::enter(&container, &scratch)
            .map_err(|error| failure("cannot set up its mounts", error))
            .and_then(|()| locate(&container));
        match entered {
            Ok(_) => std::env::set_current_dir(container.directory.as_path()),
            Err(error) => explain
                .write_all(&crate::line(&error))
                .and(Err(io::ErrorKind::Other.into())),
        }
    };
    // SAFETY: a shim has one thread, so its child may allocate and use any library call.
    let spawned = unsafe { command.pre_exec(prepare) }.spawn();
    drop(command);
    let mut text = Vec::new();
    if spawned.is_err()
        && explanation.read_to_end(&mut text).is_ok()
        && let Ok(error) = serde_json::from_slice(&text)
    {
        return Err(error);
    }
    Ok(spawned)
}

/// The container's program, as this process sees the files.
pub fn locate(container: &Container) -> Result<PathBuf, StartError> {
    let directory = container.directory.as_path();
    if !directory.is_dir() {
        return Err(StartError::Invalid(format!(
            "its working folder {} does not exist; create it, mount a volume there, or change `workingDir`",
            directory.display()
        )));
    }
    let path = container
        .env
        .iter()
        .rfind(|(name, _)| name.0 == "PATH")
        .map(|(_, value)| value.0.as_os_str());
    let program = &container.argv[0].0;
    find_program(program, path, directory)
        .ok_or_else(|| StartError::MissingProgram(program.display().to_string()))
}

fn failure(action: &str, error: io::Error) -> StartError {
    use io::ErrorKind::{ExecutableFileBusy, OutOfMemory, QuotaExceeded, StorageFull, WouldBlock};
    let message = format!("{action}: {error}");
    match error.kind() {
        WouldBlock | OutOfMemory | StorageFull | QuotaExceeded | ExecutableFileBusy => {
            StartError::Exhausted(message)
        }
        _ => StartError::Invalid(message),
    }
}
