//! What a Pod's result depends on besides its spec, since on one machine the image says nothing.
//!
//! Invariants:
//! - Whatever the command names, or a script that it names does, is covered or gives an error.
//! - An unchanged file is read once, and the work for one Pod is bounded.
//!
//! The objects that a Pod reads are the controller's to cover. A path that a program computes
//! from nothing that it is given cannot be seen.

mod digests;
mod imports;
mod mentions;
mod paths;
mod scan;
mod variables;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;
use proa_api::keys;
use proa_shim::{Mount, OsText};
use tokio::sync::watch;

pub use digests::Digests;
use mentions::{Mentions, python_option};
use paths::Outlook;
use scan::Scan;

use crate::callers::Origin;
use crate::pods::{self, Env, Sources, Variables, Waiting};
use crate::python::{component, is_interpreter};
use crate::reasons::Failure;
use crate::{Caller, Shared, blocking, digest};

pub async fn of(shared: &Arc<Shared>, pod: &Pod) -> Result<BTreeMap<String, String>, String> {
    let caller = pod.annotations().get(keys::CALLER).map(String::as_str);
    let origin = (shared.callers.origin(caller)).map_err(|error| error.to_string())?;
    let folder = digest(&origin.caller.folder.as_os_str());
    let mut found = BTreeMap::from([("the working folder".to_owned(), folder)]);
    let waiting = watch::Sender::new(Waiting::CREATING);
    let namespace = pod.metadata.namespace.as_deref().unwrap_or("default");
    let mut sources = Sources::new(&shared.config.client, namespace, &waiting).impatient();
    let text = |failure: Failure| failure.message;
    for (spec, _) in pods::containers(pod).collect::<Vec<_>>() {
        let scan = begin(shared, &origin, (pod, spec), &mut sources).await;
        for (name, content) in finish(shared, &origin, scan.map_err(text)?).await? {
            let known = found.entry(name).or_default();
            *known = digest(&(&*known, content));
        }
    }
    Ok(found)
}

/// The paths that an argument or a variable may name, with `*` for what is computed.
pub fn paths_in(value: &str) -> impl Iterator<Item = String> + use<> {
    Mentions::of(value, mentions::Language::Value)
        .paths
        .into_iter()
}

/// Sees the container as it would be started.
async fn begin(
    shared: &Shared,
    origin: &Origin,
    (pod, spec): (&Pod, &Container),
    sources: &mut Sources<'_>,
) -> Result<Scan, Failure> {
    let (caller, home) = (&origin.caller, &shared.config.home);
    let image = origin.images.get(spec.image.as_deref().unwrap_or_default());
    let mut variables = Variables::declared(pod, spec, sources, &shared.machine()).await?;
    let text = |bytes| OsText(OsString::from_vec(bytes));
    let words = pods::command(origin, spec, &mut variables)?;
    let mut argv: Vec<OsText> = words.into_iter().map(text).collect();
    let mut mentions = Mentions::default();
    let mut env: Env = caller.env.iter().cloned().collect();
    let has_source = |name: &str| {
        let mut declared = spec.env.iter().flatten();
        let from = declared
            .rfind(|one| one.name == name)
            .and_then(|one| one.value_from.as_ref());
        from.is_some_and(|from| from.field_ref.is_some())
    };
    let declared = variables.values.keys().cloned().collect();
    // A Pod's own name is no part of its surroundings.
    for (name, value) in variables
        .values
        .into_iter()
        .filter(|(name, _)| !has_source(name))
    {
        if !matches!(&*name, "PATH" | "PYTHONPATH" | "LD_LIBRARY_PATH") {
            mentions.value(&String::from_utf8_lossy(&value));
        }
        env.insert((&name).into(), text(value));
    }
    let python = &shared.pods.python;
    let environment =
        pods::provide_python(python, origin, (pod, spec), &mut argv, &mut env, drop).await?;
    read_command(&argv, &mut mentions);
    let mounts = spec.volume_mounts.iter().flatten();
    let outlook = Outlook {
        home: home.canonicalize().unwrap_or_else(|_| home.clone()),
        working: caller.folder.clone(),
        directory: (caller.folder).join(spec.working_dir.as_deref().unwrap_or_default()),
        env,
        declared,
        volumes: mounts
            .map(|one| Path::new("/").join(&one.mount_path))
            .collect(),
        mounts: (image.mounts.iter())
            .map(|(target, source)| Mount {
                source: source.clone(),
                target: target.into(),
                read_only: false,
            })
            .collect(),
    };
    let mut scan = Scan::new(outlook, mentions);
    (scan.found).insert("the image's settings in proa.toml".into(), digest(image));
    // An environment's name covers the content of the wheels and folders that it was made from.
    if let Some(folder) = environment {
        let name = "the requested Python packages".into();
        scan.found.insert(name, digest(&folder.as_os_str()));
    }
    Ok(scan)
}

fn read_command(argv: &[OsText], mentions: &mut Mentions) {
    let mut arguments = argv;
    if let Some((source, rest)) = component::parts(argv) {
        mentions.names.insert("python3".into());
        mentions.python(&source.0.to_string_lossy());
        arguments = rest;
    }
    let runs_python = argv[0].0.to_str().is_some_and(is_interpreter);
    if runs_python {
        // An environment's interpreter lies in the state directory, and is first on PATH.
        mentions
            .names
            .extend((argv[0].as_path().file_name()).map(|name| name.display().to_string()));
    }
    let words = Vec::from_iter(arguments.iter().map(|word| word.0.to_string_lossy()));
    mentions.invocations(words.iter().map(|word| &**word));
    let mut before = "";
    for word in &words {
        match before {
            "--function_to_execute" => {}
            _ if runs_python && python_option(before, 'c') == Some("") => mentions.python(word),
            _ => mentions.value(word),
        }
        before = word;
    }
}

async fn finish(
    shared: &Arc<Shared>,
    origin: &Origin,
    mut scan: Scan,
) -> Result<BTreeMap<String, String>, String> {
    loop {
        let own = shared.clone();
        scan = blocking(move || scan.run(&own.digests).map(|()| scan)).await?;
        let pythons: Vec<PathBuf> = std::mem::take(&mut scan.new_pythons);
        if pythons.is_empty() {
            return Ok(scan.found);
        }
        let caller = asker(origin, &scan.outlook);
        for program in pythons {
            let interpreters = &shared.pods.python.interpreters;
            scan.add_python(&*interpreters.get(&program, &caller, origin.id).await?);
        }
    }
}

/// The caller, with those of the container's variables that change what a Python finds.
fn asker(origin: &Origin, outlook: &Outlook) -> Caller {
    let mut caller = origin.caller.clone();
    for (name, value) in &outlook.env {
        let name_text = name.0.to_string_lossy();
        if name_text.starts_with("PYTHON") && caller.variable(&name_text) != Some(&value.0) {
            caller.env.push((name.clone(), value.clone()));
        }
    }
    caller.folder = (outlook.real(&outlook.directory)).map_or(caller.folder, |_| {
        pods::on_host(&outlook.mounts, &outlook.directory)
    });
    caller
}
