//! Finds ONNX Runtime: in proa's image, or in a wheel that is fetched once.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::{Error, Fault};

/// scripts/build-root puts the same in the image.
const VERSION: &str = "1.32.0";
const IN_IMAGE: &str = "/usr/local/lib/proa/libonnxruntime.so";

pub fn find() -> Result<PathBuf, Error> {
    if Path::new(IN_IMAGE).exists() {
        return Ok(IN_IMAGE.into());
    }
    let home = std::env::var_os("PROA_HOME").filter(|home| !home.is_empty());
    let home = home
        .map(PathBuf::from)
        .or_else(|| Some(dirs::data_local_dir()?.join("proa")));
    let cache = home
        .ok_or_else(|| failed("there is no home folder"))?
        .join("cache");
    let library = cache.join(match cfg!(target_os = "macos") {
        true => format!("libonnxruntime.{VERSION}.dylib"),
        false => format!("libonnxruntime.so.{VERSION}"),
    });
    if !library.exists() {
        tracing::info!("fetching ONNX Runtime {VERSION}, which happens once");
        fetch(&cache, &library).map_err(failed)?;
    }
    Ok(library)
}

fn failed(why: impl std::fmt::Display) -> Error {
    Error::new(Fault::Failure, format!("cannot fetch ONNX Runtime: {why}")).with_help(format!(
        "check that `python3 -m pip download onnxruntime=={VERSION}` works"
    ))
}

fn fetch(cache: &Path, library: &Path) -> std::io::Result<()> {
    fs::create_dir_all(cache)?;
    let folder = tempfile::tempdir_in(cache)?;
    let mut installer =
        installer().ok_or(std::io::Error::other("neither pip nor uv is on PATH"))?;
    // The library is the same in the wheels for every Python.
    let flags = [
        "--quiet",
        "--no-deps",
        "--only-binary=:all:",
        "--python-version=3.12",
    ];
    installer
        .args(["pip", "install"])
        .args(flags)
        .arg("--target")
        .arg(folder.path());
    let ended = installer.arg(format!("onnxruntime=={VERSION}")).output()?;
    if !ended.status.success() {
        return Err(std::io::Error::other(
            String::from_utf8_lossy(&ended.stderr).trim(),
        ));
    }
    let name = library.file_name().expect("the library has a name");
    fs::rename(folder.path().join("onnxruntime/capi").join(name), library)
}

/// A virtual environment may lack pip, while a Python further along PATH has it.
fn installer() -> Option<Command> {
    let has_pip = |python: &PathBuf| {
        let mut asking = Command::new(python);
        let asking = asking.args(["-c", "import pip"]).stderr(Stdio::null());
        asking.status().is_ok_and(|status| status.success())
    };
    let Some(python) = which::which_all("python3").ok()?.find(has_pip) else {
        return which::which("uv").ok().map(Command::new);
    };
    let mut command = Command::new(python);
    command.arg("-m");
    Some(command)
}
