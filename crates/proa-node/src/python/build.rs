//! Builds one environment, with uv where the caller has it, else with venv and pip.

use std::ffi::OsStr;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::Interpreter;
use crate::folders::{create_private_folder, remove_tree};
use crate::{Caller, blocking};

const READY: &str = "proa-ready";
const BUILD_LIMIT: Duration = Duration::from_secs(3600);
const LOCK_RETRY: Duration = Duration::from_millis(100);
const SHOWN_LINES: u64 = 15;
const SHOWN_BYTES: usize = 3000;

/// `addsitedir` also follows the caller's own `.pth` files, which editable installs use.
const INHERIT: &str = "
import os, sys, sysconfig
with open(os.path.join(sysconfig.get_path('purelib'), 'proa-caller.pth'), 'w') as out:
    for site in sys.argv[1:]:
        print('import site; site.addsitedir(%a)' % site, file=out)
";

pub fn is_ready(folder: &Path) -> bool {
    folder.join(READY).exists()
}

pub struct Build {
    pub folder: PathBuf,
    pub interpreter: Arc<Interpreter>,
    pub packages: Vec<String>,
    pub bare: Vec<String>,
    pub sources: Vec<String>,
    pub caller: Caller,
}

impl Build {
    pub async fn run(self) -> Result<(), String> {
        let log = self.folder.with_extension("log");
        let cause = match timeout(BUILD_LIMIT, self.locked(&log)).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it took over an hour".into(),
        };
        let output = crate::pods::read_tail(&log, SHOWN_LINES).unwrap_or_default();
        let packages = [&self.packages[..], &self.bare].concat().join(" ");
        Err(format!(
            "could not install {packages}: {cause}. {} ends with:\n{}",
            log.display(),
            end_of(&output)
        ))
    }

    async fn locked(&self, log: &Path) -> io::Result<()> {
        create_private_folder(self.folder.parent().unwrap_or(&self.folder))?;
        let lock = File::options()
            .read(true)
            .append(true)
            .create(true)
            .open(self.folder.with_extension("lock"))?;
        while let Err(refusal) = lock.try_lock() {
            match refusal {
                TryLockError::WouldBlock => tokio::time::sleep(LOCK_RETRY).await,
                TryLockError::Error(error) => return Err(error),
            }
        }
        if is_ready(&self.folder) {
            return Ok(());
        }
        let folder = self.folder.clone();
        blocking(move || remove_tree(&folder)).await?;
        create_private_folder(&self.folder)?;
        self.install(&Tools {
            build: self,
            lock,
            log: File::create(log)?,
        })
        .await?;
        let folder = self.folder.clone();
        blocking(move || {
            // The mark must not reach the disk before the packages do.
            #[cfg(target_os = "linux")]
            nix::unistd::syncfs(File::open(&folder)?)?;
            fs::write(folder.join(READY), "")
        })
        .await
    }

    async fn install(&self, tools: &Tools<'_>) -> io::Result<()> {
        let python = self.folder.join("bin/python");
        let here = self.folder.as_os_str();
        tools
            .run(
                self.interpreter.executable.as_ref(),
                &["-m", "venv", "--without-pip"],
                &[here],
            )
            .await?;
        // A container may call Python by a name that the caller's has not.
        if !self.folder.join("bin/python3").exists() {
            std::os::unix::fs::symlink("python", self.folder.join("bin/python3"))?;
        }
        tools
            .run(&python, &["-c", INHERIT], &self.interpreter.sites)
            .await?;
        for (options, packages) in [
            (vec![], &self.packages),
            (vec!["--no-deps".into()], &self.bare),
        ] {
            if !packages.is_empty() {
                let wanted = [&options[..], &self.sources, &["--".into()], packages].concat();
                self.add(tools, &wanted).await?;
            }
        }
        Ok(())
    }

    async fn add(&self, tools: &Tools<'_>, wanted: &[String]) -> io::Result<()> {
        let python = self.folder.join("bin/python");
        if let Some(uv) = proa_shim::find_program(
            "uv".as_ref(),
            self.caller.variable("PATH"),
            &self.caller.folder,
        ) {
            // Under PYTHONDONTWRITEBYTECODE every step would otherwise compile them again.
            let install = [
                "pip",
                "install",
                "--compile-bytecode",
                "--python",
                "bin/python",
            ];
            return tools.run(&uv, &install, wanted).await;
        }
        if tools
            .run(
                &python,
                &["-c"],
                &["import importlib.util as u; exit(not u.find_spec('pip'))"],
            )
            .await
            .is_err()
        {
            tools.run(&python, &["-m"], &["ensurepip"]).await?;
        }
        let pip = [
            "-m",
            "pip",
            "install",
            "--no-user",
            "--no-input",
            "--disable-pip-version-check",
        ];
        tools.run(&python, &pip, wanted).await
    }
}

struct Tools<'a> {
    build: &'a Build,
    lock: File,
    log: File,
}

impl Tools<'_> {
    async fn run(
        &self,
        program: &Path,
        options: &[&str],
        operands: &[impl AsRef<OsStr>],
    ) -> io::Result<()> {
        let mut command = command(program.as_ref(), &self.build.caller);
        command
            .args(options)
            .args(operands)
            .current_dir(&self.build.folder)
            .process_group(0);
        // With the lock as its input, an installer that outlives the engine keeps the next one out.
        command
            .stdin(self.lock.try_clone()?)
            .stdout(self.log.try_clone()?)
            .stderr(self.log.try_clone()?);
        let status = Group(command.spawn()?).0.wait().await?;
        match status.success() {
            true => Ok(()),
            false => Err(io::Error::other(format!("the installer failed ({status})"))),
        }
    }
}

/// Takes the compilers of an abandoned build along with their installer.
struct Group(Child);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id() {
            let _ = killpg(Pid::from_raw(leader.cast_signed()), Signal::SIGKILL);
        }
    }
}

pub fn command(program: &OsStr, caller: &Caller) -> Command {
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(caller.env.iter().map(|(name, value)| (&name.0, &value.0)))
        .kill_on_drop(true);
    // These would send packages somewhere else.
    for name in [
        "PIP_TARGET",
        "PIP_PREFIX",
        "PIP_ROOT",
        "PIP_PYTHON",
        "UV_SYSTEM_PYTHON",
    ] {
        command.env_remove(name);
    }
    command
}

pub fn end_of(output: &[u8]) -> String {
    String::from_utf8_lossy(&output[output.len().saturating_sub(SHOWN_BYTES)..])
        .trim()
        .to_owned()
}
