//! Turns one of a Pod's containers into what a shim starts.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::sync::Once;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, Pod};
use kube::ResourceExt;
use proa_api::keys;
use proa_api::resources::{container_requests, is_sidecar};
use proa_shim::collect::{Plan, Source};
use proa_shim::{Action, Memo, Mount, OsText, Role};
use tokio::sync::watch;

use super::files::{self, Ground, Places};
use super::interpreter::{self, Env};
use super::object::containers;
use super::prepare::Waiting;
use super::sources::Sources;
use super::variables::{self, Variables, localize};
use super::volumes::{self, Volumes};
use super::{metrics, probes, rewrite};
use crate::callers::Origin;
use crate::machine::Machine;
use crate::python::{self, component, warm};
use crate::reasons::{self, Failure};
use crate::{Shared, blocking};

/// How long a custom collector may go on after the training has succeeded.
const COLLECTOR_PATIENCE: Duration = Duration::from_secs(300);
const GPUS: &str = "CUDA_VISIBLE_DEVICES";

pub struct Builder<'a> {
    pub shared: &'a Shared,
    pub pod: &'a Pod,
    pub folder: &'a Path,
    pub origin: &'a Origin,
    pub plan: Option<&'a Plan>,
    pub files: Option<proa_shim::files::Plan>,
    pub machine: &'a Machine,
    pub waiting: &'a watch::Sender<Waiting>,
    pub sources: Sources<'a>,
    pub volumes: Volumes,
    pub memo: Memo,
    pub gpus_taken: usize,
}

impl Builder<'_> {
    pub async fn container(
        &mut self,
        spec: &Container,
        is_init: bool,
    ) -> Result<proa_shim::Container, Failure> {
        if !proa_api::metadata::is_dns_label(&spec.name) {
            return Err(Failure::config("the name is not a DNS label"));
        }
        let caller = &self.origin.caller;
        let mut variables =
            Variables::declared(self.pod, spec, &mut self.sources, self.machine).await?;
        let mounts = self.mounts(spec, &mut variables)?;
        let directory = caller
            .folder
            .join(spec.working_dir.as_deref().unwrap_or_default());
        let directory: PathBuf = directory.components().collect();
        // A step's values arrive byte for byte.
        let db_manager = self
            .files
            .is_none()
            .then_some(self.shared.config.db_manager);
        let text = |text: Vec<u8>| {
            OsText(OsString::from_vec(match db_manager {
                Some(address) => localize(text, address),
                None => text,
            }))
        };
        let words = variables::command(self.origin, spec, &mut variables)?;
        let mut container = proa_shim::Container {
            name: spec.name.clone(),
            role: self.role(spec, is_init),
            argv: words.into_iter().map(text).collect(),
            env: Vec::new(),
            directory: (&directory).into(),
            discard: self.note_metrics_file(spec, &mounts),
            mounts,
            layers: Vec::new(),
            keep: vec![(&caller.folder).into()],
            late_env: None,
            probes: probes::of(self.pod, spec, &mut variables)?,
        };
        let declared: Vec<String> = variables.values.keys().cloned().collect();
        let mut env: Env = caller.env.iter().cloned().collect();
        env.insert("HOSTNAME".into(), (&self.pod.name_any()).into());
        env.insert("PWD".into(), (&directory).into());
        env.extend(
            (variables.values.into_iter()).map(|(name, value)| ((&name).into(), text(value))),
        );
        env.entry("PYTHONUNBUFFERED".into()).or_insert("1".into());
        if !self.machine.gpus.is_empty() {
            env.insert(GPUS.into(), (&self.gpus(spec, container.role)).into());
        }
        let say = |message| {
            let reason = "PreparingEnvironment";
            self.waiting.send_replace(Waiting { reason, message });
        };
        let (environments, place) = (&self.shared.pods.python, (self.pod, spec));
        interpreter::provide(
            environments,
            self.origin,
            place,
            &mut container.argv,
            &mut env,
            say,
        )
        .await?;
        self.place_files(&mut container, &mut env, &declared)
            .await?;
        self.settle_mounts(spec, &mut container, &mut env, &declared);

        let folder = self.folder.join(format!("{}.component", spec.name));
        let is_executor = component::save_in(&folder, &mut container.argv)
            .map_err(|error| Failure::config(format!("{}: {error}", folder.display())))?;
        // Wherever a mount lies, the environment and the component's program must be seen.
        container
            .keep
            .extend([environments.folder(), &folder].map(OsText::from));
        if is_executor {
            env.insert(component::VARIABLE.0.into(), component::VARIABLE.1.into());
            let may_fork = cfg!(target_os = "linux") && !container.has_view();
            container.late_env = may_fork.then(|| late_env(&env, &declared));
        }
        container.env = env.into_iter().collect();
        Ok(container)
    }

    async fn place_files(
        &mut self,
        container: &mut proa_shim::Container,
        env: &mut Env,
        declared: &[String],
    ) -> Result<(), Failure> {
        let Some(plan) = self
            .files
            .clone()
            .filter(|plan| plan.container == container.name)
        else {
            return Ok(());
        };
        let ground = Ground {
            scratch: self.folder.join(volumes::SCRATCH),
            home: &self.shared.config.home,
            working: &self.origin.caller.folder,
            directory: container.directory.as_path(),
            mounts: std::mem::take(&mut container.mounts),
            argv: &container.argv,
            env,
            declared,
        };
        let places = Places::arrange(&plan, ground)
            .map_err(|error| Failure::new(reasons::FILES_FAILED, error.to_string()))?;
        if places.has_own_tmp {
            env.entry("TMPDIR".into())
                .and_modify(|folder| *folder = "/tmp".into());
        }
        (container.mounts, container.layers, container.keep) =
            (places.mounts, places.layers, places.keep);
        let sight = self.memo.sight.insert(places.sight).clone();
        match plan.inputs.is_empty() {
            // A few folders cost less than the hop to another thread.
            true => files::place_inputs(&plan, &sight),
            false => blocking(move || files::place_inputs(&plan, &sight)).await,
        }
    }

    /// Drops mounts that change nothing, and rewrites paths where no view can show the rest.
    fn settle_mounts(
        &self,
        spec: &Container,
        container: &mut proa_shim::Container,
        env: &mut Env,
        declared: &[String],
    ) {
        let directory = volumes::on_host(&container.mounts, container.directory.as_path());
        if spec.working_dir.is_some() && directory.starts_with(&self.shared.config.home) {
            // A container runtime would create it too. A failure shows when the container starts.
            let _ = std::fs::create_dir_all(&directory);
        }
        if (container.mounts.iter()).all(|mount| mount.source == mount.target && !mount.read_only) {
            container.mounts.clear();
        }
        if container.mounts.is_empty() || proa_shim::views_work() {
            return;
        }
        static NOTICE: Once = Once::new();
        NOTICE.call_once(|| tracing::warn!("this system refuses mount namespaces, so mount paths are rewritten in arguments and variables"));
        let mounts = std::mem::take(&mut container.mounts);
        if spec.working_dir.is_some() {
            container.directory = (&directory).into();
            env.insert("PWD".into(), (&directory).into());
        }
        let is_declared = |name: &OsText| declared.iter().any(|own| name.0 == **own);
        let values = env.iter_mut().filter(|(name, _)| is_declared(name));
        let probed = container
            .probes
            .iter_mut()
            .flat_map(|probe| match &mut probe.action {
                Action::Exec(argv) => argv.as_mut_slice(),
                Action::Connect { .. } => &mut [],
            });
        let words = container.argv.iter_mut().chain(probed);
        for text in values.map(|(_, value)| value).chain(words) {
            text.0 = OsString::from_vec(rewrite::paths(text.0.as_encoded_bytes(), &mounts));
        }
    }

    fn role(&self, spec: &Container, is_init: bool) -> Role {
        if is_init {
            return if is_sidecar(spec) {
                Role::Sidecar
            } else {
                Role::Init
            };
        }
        let collects = |plan: &&Plan| matches!(&plan.source, Source::Custom { collector } if *collector == spec.name);
        let primary = self
            .plan
            .filter(collects)
            .and_then(|plan| containers(self.pod).position(|(c, _)| c.name == plan.container));
        primary.map_or(Role::Main, |of| Role::Collector {
            of,
            patience: COLLECTOR_PATIENCE,
        })
    }

    fn mounts(&self, spec: &Container, variables: &mut Variables) -> Result<Vec<Mount>, Failure> {
        let mut mounts = self.volumes.mounts(spec, variables)?;
        let image = spec.image.as_deref().unwrap_or_default();
        let mut implied = Vec::new();
        for (target, source) in &self.origin.images.get(image).mounts {
            if !source.as_path().exists() {
                let source = source.as_path().display();
                return Err(Failure::config(format!(
                    "{source} does not exist; correct `mounts` under [images.\"{image}\"] in proa.toml"
                )));
            }
            let target: PathBuf = Path::new(target).components().collect();
            implied.push(Mount {
                source: source.clone(),
                target: (&target).into(),
                read_only: false,
            });
        }
        if self.plan.is_some_and(metrics::is_self_reported) {
            implied.push(volumes::service_account(self.pod, self.folder)?);
            if let Some(address) = self.shared.config.db_manager_alias {
                implied.extend(volumes::hosts(address, self.folder)?);
            }
        }
        // A volume hides what the image has at its path.
        implied.retain(|implied| {
            !mounts
                .iter()
                .any(|own| implied.target.as_path().starts_with(own.target.as_path()))
        });
        mounts.extend(implied);
        Ok(mounts)
    }

    /// Gives the file if it is the Pod's own, which a restart may therefore remove.
    fn note_metrics_file(&mut self, spec: &Container, mounts: &[Mount]) -> Option<OsText> {
        let source = &self.plan.filter(|plan| plan.container == spec.name)?.source;
        let file = volumes::on_host(mounts, Path::new(source.path()?));
        self.memo.metrics_file = Some((&file).into());
        let is_scratch = file
            .strip_prefix(self.folder.join(volumes::SCRATCH))
            .is_ok_and(volumes::is_inner_path);
        (is_scratch && matches!(source, Source::File { .. })).then(|| (&file).into())
    }

    /// Containers that run side by side get different GPUs.
    fn gpus(&mut self, spec: &Container, role: Role) -> String {
        let asked = container_requests(spec)
            .get(keys::GPU)
            .map_or(0, |&count| count as usize);
        let ids: Vec<&str> = self
            .memo
            .gpus
            .iter()
            .skip(self.gpus_taken)
            .take(asked)
            .map(String::as_str)
            .collect();
        self.gpus_taken += if role == Role::Init { 0 } else { ids.len() };
        ids.join(",")
    }
}

/// The variables that differ from step to step, and that Python does not read as it starts.
fn late_env(env: &Env, declared: &[String]) -> Vec<(OsText, OsText)> {
    let own = declared
        .iter()
        .map(String::as_str)
        .filter(|name| warm::may_come_late(name));
    let names = own.chain(["HOSTNAME", GPUS]).chain(python::PASSING);
    let entries = names.filter_map(|name| env.get_key_value(&name.into()));
    entries
        .map(|(name, value)| (name.clone(), value.clone()))
        .collect()
}
