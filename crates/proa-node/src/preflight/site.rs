//! What one machine, folder and environment cannot do.

use std::path::Path;

use k8s_openapi::api::core::v1::{Affinity, Container, PodSpec};
use proa_api::{FieldPath, Problems, Severity};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::At;
use crate::jobs::Indexes;
use crate::machine::{Machine, Misfit};
use crate::pytorch;
use crate::settings::{Image, Images};
use crate::{Caller, Settings, SettingsError, admit, python, reasons};

/// Where work would run.
#[derive(Clone, Debug)]
pub struct Site {
    machine: Machine,
    images: Images,
    caller: Caller,
    fit: bool,
}

impl Site {
    /// `fit` says that requests will be shrunk to the machine.
    pub fn new(home: &Path, caller: &Caller, fit: bool) -> Result<Site, SettingsError> {
        let Settings { node, images, .. } = Settings::load(home, &caller.folder)?;
        Ok(Site {
            machine: Machine::detect(&node, home),
            images,
            caller: caller.clone(),
            fit,
        })
    }

    /// How much of a resource Pods may ask for in all.
    pub fn has(&self, resource: &str) -> i64 {
        self.machine.has(resource)
    }

    pub(super) fn check(
        &self,
        metadata: &[At],
        spec: &At,
        has_packages: bool,
        problems: &mut Problems,
    ) {
        if !self.fit
            && !metadata
                .iter()
                .any(|metadata| admit::asks_to_fit(metadata.value))
        {
            for misfit in self.machine.misfits(&placement(spec)) {
                problems.error(blamed(spec, &misfit), misfit.message(), Misfit::HELP);
            }
        }
        for container in spec.containers() {
            self.check_hidden_files(spec, &container, problems);
            self.check_container(&container, has_packages, problems);
        }
        let mounting = spec
            .containers()
            .into_iter()
            .map(|c| c.get("volumeMounts"))
            .find(|mounts| !mounts.items().is_empty());
        if let Some(mounts) = mounting.filter(|_| !proa_shim::views_work()) {
            let help =
                "mount paths are rewritten in arguments and variables, so pass each path that way";
            problems.warn(mounts.path, "this system refuses mount namespaces", help);
        }
    }

    /// The replicas of a PyTorchJob run at once or not at all.
    pub(super) fn check_gang(&self, job: &At, replicas: &At, problems: &mut Problems) {
        let spec = |(_, replica): &(&str, At)| {
            (
                placement(&replica.get("template").get("spec")),
                pytorch::count(replica.value),
            )
        };
        let specs: Vec<_> = replicas.entries().iter().map(spec).collect();
        if !self.fit
            && !admit::asks_to_fit(job.get("metadata").value)
            && let Some(why) = pytorch::misfit(
                specs.iter().map(|(spec, count)| (spec, *count)),
                &self.machine,
            )
        {
            problems.error(replicas.path.clone(), why, Misfit::HELP);
        }
    }

    /// What is written to an `emptyDir` goes with the Pod, which nobody expects of their own folder.
    fn check_hidden_files(&self, spec: &At, container: &At, problems: &mut Problems) {
        let volumes = spec.get("volumes").items();
        for mount in container.get("volumeMounts").items() {
            let is_scratch = |volume: &At| {
                volume.get("name").text() == mount.get("name").text()
                    && volume.get("emptyDir").is_set()
            };
            let path = Path::new(mount.get("mountPath").text());
            if !volumes.iter().any(is_scratch) || !path.starts_with(&self.caller.folder) {
                continue;
            }
            let severity = match path.read_dir().map(|mut entries| entries.next()) {
                _ if path == self.caller.folder => Severity::Error,
                Ok(Some(_)) => Severity::Warning,
                _ => continue,
            };
            problems.add(
                severity,
                mount.path,
                format!("an empty volume would hide the files in {}, and what is written there would be lost", path.display()),
                "give the volume, or the metrics file, a folder of its own, such as /var/log/katib",
            );
        }
    }

    fn check_container(&self, container: &At, has_packages: bool, problems: &mut Problems) {
        let name = container.get("image").text();
        let image = self.images.get(name);
        for source in image
            .mounts
            .values()
            .map(|source| source.as_path())
            .filter(|source| !source.exists())
        {
            let help = format!("correct `mounts` under [images.\"{name}\"] in proa.toml");
            problems.error(
                container.get("image").path,
                format!("{} does not exist", source.display()),
                help,
            );
        }
        let mounts = container.get("volumeMounts").items();
        let targets = || {
            mounts
                .iter()
                .map(|mount| mount.get("mountPath").text())
                .chain(image.mounts.keys().map(String::as_str))
        };
        // A path above a mount point comes to exist too.
        let is_mounted = |path: &Path| {
            targets()
                .map(|t| Path::new("/").join(t))
                .any(|t| path.starts_with(&t) || t.starts_with(path))
        };

        let written = container.get("workingDir");
        let directory = self.caller.folder.join(written.text());
        if !directory.is_dir() && !is_mounted(&directory) && !is_computed(written.text()) {
            let message = format!("the folder {} is not on this machine", directory.display());
            return problems.error(
                written.path,
                message,
                format!(
                    "remove `workingDir`, or set `mounts` under [images.\"{name}\"] in proa.toml"
                ),
            );
        }
        let variables = container.get("env").items();
        let variable = |name| {
            variables
                .iter()
                .rfind(|variable| variable.get("name").text() == name)
        };
        if let Some(own) =
            variable("CUDA_VISIBLE_DEVICES").filter(|_| !self.machine.gpus.is_empty())
        {
            problems.warn(
                own.path.clone(),
                "proa sets CUDA_VISIBLE_DEVICES to the container's own GPUs",
                "ask for `nvidia.com/gpu` under `limits`",
            );
        }

        let Some((program, at)) = program(container, image) else {
            return problems.error(
                container.get("command").path,
                "there is no command to run",
                reasons::missing_program_help(name),
            );
        };
        let has_packages = has_packages || !image.pip.is_empty();
        if has_packages
            && python::find_interpreter(
                Some(program).filter(|p| python::is_interpreter(p)),
                &self.caller,
            )
            .is_none()
        {
            return problems.error(
                at,
                "Python packages are asked for, and there is no `python3` on PATH",
                "install Python",
            );
        }
        let path = self.caller.variable("PATH");
        let may_appear = if program.contains('/') {
            is_mounted(&directory.join(program))
                || (has_packages && python::is_interpreter(program))
        } else {
            let sets_path =
                variable("PATH").is_some() || !container.get("envFrom").items().is_empty();
            has_packages
                || sets_path
                || std::env::split_paths(path.unwrap_or_default())
                    .any(|folder| is_mounted(&directory.join(folder).join(program)))
        };
        let is_there =
            |name: &str| proa_shim::find_program(name.as_ref(), path, &directory).is_some();
        let is_found = is_there(program) || (program == "python" && is_there("python3"));
        if !may_appear && !is_computed(program) && !is_found {
            problems.error(
                at,
                format!("the program `{program}` was not found"),
                reasons::missing_program_help(name),
            );
        }
    }
}

pub(super) fn check_job(spec: &At, problems: &mut Problems) {
    let completions = spec.get("completions");
    if completions.value.as_i64() > Some(Indexes::MAX.into()) {
        problems.error(
            completions.path,
            format!(
                "a Job on one machine has at most {} completions",
                Indexes::MAX
            ),
            "split it",
        );
    }
}

/// Whether a variable or a trial's parameter decides the word later.
fn is_computed(word: &str) -> bool {
    word.contains("$(") || word.contains("${")
}

/// The first word that the container would run, and the field to blame for it.
fn program<'a>(container: &At<'a>, image: &'a Image) -> Option<(&'a str, FieldPath)> {
    let first = |field| {
        container
            .get(field)
            .items()
            .into_iter()
            .next()
            .map(|word| (word.text(), word.path))
    };
    let entrypoint = || {
        image
            .entrypoint
            .first()
            .map(|word| (word.as_str(), container.get("image").path))
    };
    first("command")
        .or_else(entrypoint)
        .or_else(|| first("args"))
}

fn blamed(spec: &At, misfit: &Misfit) -> FieldPath {
    match misfit {
        Misfit::Placement { field, .. } => spec.path.join(field),
        Misfit::Resource { name, .. } => {
            let owners = [vec![spec.clone()], spec.containers()].concat();
            let asks = owners.iter().filter_map(|owner| {
                ["requests", "limits"]
                    .map(|list| owner.get("resources").get(list).get(name))
                    .into_iter()
                    .find(At::is_set)
            });
            asks.max_by_key(|ask| admit::amount(name, ask.value).ok())
                .map_or_else(|| spec.path.child("overhead"), |ask| ask.path)
        }
    }
}

/// Only the fields that decide whether the Pod fits, so that a mistake elsewhere hides nothing.
fn placement(spec: &At) -> PodSpec {
    fn read<T: DeserializeOwned>(value: &Value) -> Option<T> {
        T::deserialize(value).ok()
    }
    let containers = |list| {
        let container = |item: &At| Container {
            resources: read(&item.value["resources"]),
            restart_policy: read(&item.value["restartPolicy"]),
            ..Container::default()
        };
        spec.get(list).items().iter().map(container).collect()
    };
    PodSpec {
        containers: containers("containers"),
        init_containers: Some(containers("initContainers")),
        resources: read(&spec.value["resources"]),
        overhead: read(&spec.value["overhead"]),
        node_name: read(&spec.value["nodeName"]),
        node_selector: read(&spec.value["nodeSelector"]),
        affinity: Some(Affinity {
            node_affinity: read(&spec.value["affinity"]["nodeAffinity"]),
            ..Affinity::default()
        }),
        ..PodSpec::default()
    }
}
