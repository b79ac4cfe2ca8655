//! The state directory, and the lock that gives it one engine.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;

pub const VARIABLE: &str = "PROA_HOME";
const SOCKET: &str = "engine.sock";
/// What `sockaddr_un` holds on every supported platform.
const MOST_SOCKET_PATH: usize = 100;

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    pub fn locate() -> anyhow::Result<Self> {
        let named = std::env::var_os(VARIABLE)
            .filter(|path| !path.is_empty())
            .map(PathBuf::from);
        let path = named.or_else(|| Some(dirs::data_local_dir()?.join("proa")));
        Ok(Self(std::path::absolute(
            path.context("there is no home folder; set PROA_HOME")?,
        )?))
    }

    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Whoever can reach the socket can start programs, so only the owner may enter.
    pub fn create(&self) -> anyhow::Result<()> {
        fs::create_dir_all(&self.0)
            .and_then(|()| fs::set_permissions(&self.0, Permissions::from_mode(0o700)))
            .with_context(|| {
                format!(
                    "cannot use {} as the state directory; set PROA_HOME to a folder of your own",
                    self.0.display()
                )
            })
    }

    /// The engine's lock, unless another process holds it. It lasts as long as the file is open.
    pub fn try_lock(&self) -> anyhow::Result<Option<File>> {
        let path = self.0.join("engine.lock");
        let locked = File::options()
            .create(true)
            .append(true)
            .open(&path)
            .and_then(|file| match file.try_lock() {
                Ok(()) => Ok(Some(file)),
                Err(TryLockError::WouldBlock) => Ok(None),
                Err(TryLockError::Error(error)) => Err(error),
            });
        locked.with_context(|| format!("cannot lock {}", path.display()))
    }

    /// A path to the engine's socket that is short enough. It is good while the file stays open.
    pub fn socket(&self) -> io::Result<(PathBuf, Option<File>)> {
        let path = self.0.join(SOCKET);
        if path.as_os_str().len() <= MOST_SOCKET_PATH || !cfg!(target_os = "linux") {
            return Ok((path, None));
        }
        let folder = File::open(&self.0)?;
        Ok((
            format!("/proc/self/fd/{}/{SOCKET}", folder.as_raw_fd()).into(),
            Some(folder),
        ))
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("engine.log")
    }

    /// Exists while SDKs or kubectl may call, so that the engine does not exit when idle.
    pub fn keep_up_marker(&self) -> PathBuf {
        self.0.join("keep-up")
    }

    /// Exists from `proa stop` to the next start, so that waiting commands do not undo the stop.
    pub fn stopped_marker(&self) -> PathBuf {
        self.0.join("stopped")
    }
}
