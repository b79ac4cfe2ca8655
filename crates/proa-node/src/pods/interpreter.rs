//! Gives a container the Python that it needs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;
use proa_api::keys;
use proa_shim::{OsText, find_program};
use regex::{Captures, Regex};

use crate::callers::Origin;
use crate::python::{self, Environments, component, preamble};
use crate::reasons::{self, Failure};

pub type Env = BTreeMap<OsText, OsText>;

const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";

/// Takes an SDK's preamble off `argv`. If the container asks for packages, gives their
/// environment, which then starts `PATH` and supplies an interpreter that starts `argv`.
pub async fn provide(
    environments: &Environments,
    origin: &Origin,
    (pod, spec): (&Pod, &Container),
    argv: &mut Vec<OsText>,
    env: &mut Env,
    say: impl Fn(String),
) -> Result<Option<PathBuf>, Failure> {
    let failed = |message| Failure::new(reasons::ENVIRONMENT_FAILED, message);
    let mut wanted = preamble::take(argv).map_err(failed)?;
    let annotation = pod.annotations().get(keys::PIP).map_or("", String::as_str);
    let image = origin.images.get(spec.image.as_deref().unwrap_or_default());
    (wanted.packages).extend(python::requirements(annotation).map_err(failed)?);
    wanted.packages.extend_from_slice(&image.pip);
    let interpreter = (argv[0].0.to_str())
        .filter(|program| python::is_interpreter(program))
        .map(str::to_owned);
    if component::needs_kfp(argv) {
        let callers = environments.callers(origin, interpreter.as_deref()).await;
        component::settle_kfp(
            &mut wanted,
            argv,
            callers.map_err(failed)?.version_of("kfp"),
        );
    }
    if wanted.packages.is_empty() && wanted.bare.is_empty() {
        alias_python(environments.folder(), argv, env, &origin.caller.folder);
        return Ok(None);
    }
    let all = [&wanted.packages[..], &wanted.bare].concat();
    say(format!("installing {}", all.join(" ")));
    let request = python::Request {
        interpreter: interpreter.clone(),
        packages: wanted.packages.into_iter().collect(),
        bare: wanted.bare,
        sources: wanted.sources.iter().map(|one| expand(one, env)).collect(),
    };
    let environment = environments.ensure(origin, request).await.map_err(failed)?;
    if interpreter.is_some() {
        argv[0] = (&environment.join("bin/python")).into();
    }
    let path = env.entry("PATH".into()).or_insert(DEFAULT_PATH.into());
    path.0 = OsString::from_iter([environment.join("bin").as_os_str(), ":".as_ref(), &path.0]);
    env.insert("VIRTUAL_ENV".into(), (&environment).into());
    Ok(Some(environment))
}

/// The SDKs leave an index's address unquoted, so that a variable can hold its password.
fn expand(source: &str, env: &Env) -> String {
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$(?:\{([^}]+)\}|([[:word:]]+))").expect("a fixed pattern"));
    let value = |found: &Captures| {
        let (_, [name]) = found.extract();
        let value = env.get(&name.into());
        value.map_or(String::new(), |value| value.0.to_string_lossy().into())
    };
    VARIABLE.replace_all(source, value).into()
}

/// Images have `python`, and many machines only `python3`. A link would not do: through one,
/// Python misses its virtual environment.
fn alias_python(folder: &Path, argv: &[OsText], env: &mut Env, directory: &Path) {
    let says_python = |word: &OsText| word.0.to_str().is_some_and(|text| text.contains("python"));
    let path = env.get(&"PATH".into()).map(|path| &*path.0);
    let has = |name: &str| find_program(name.as_ref(), path, directory).is_some();
    if !argv.iter().any(says_python) || has("python") || !has("python3") {
        return;
    }
    let aliases = folder.join(".aliases");
    let made = proa_shim::files::fill_once(&aliases.join("python"), |file| {
        let mut file = (fs::File::options().write(true).create_new(true))
            .mode(0o700)
            .open(file)?;
        std::io::Write::write_all(&mut file, b"#!/bin/sh\nexec python3 \"$@\"\n")?;
        file.sync_all()
    });
    // Without it the container fails by itself, and names the program.
    if made.is_ok() {
        let path = env.entry("PATH".into()).or_insert(DEFAULT_PATH.into());
        path.0 = OsString::from_iter([&*path.0, ":".as_ref(), aliases.as_os_str()]);
    }
}
