//! Turns a Pod into a workload for a shim. Every step can be repeated.

use std::collections::BTreeMap;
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
use proa_shim::{Memo, Mount, OsText, Restart, Role, Workload};
use tokio::sync::watch;

use super::sources::Sources;
use super::variables::{Variables, localize};
use super::volumes::{self, Volumes};
use super::{metrics, rewrite};
use crate::callers::Origin;
use crate::machine::Machine;
use crate::reasons::{self, Failure};
use crate::{Error, Shared, python};

const DEFAULT_GRACE_SECONDS: i64 = 30;
/// How long a custom collector may go on after the training has succeeded.
const COLLECTOR_PATIENCE: Duration = Duration::from_secs(300);

/// Why a container has not started.
#[derive(Clone)]
pub struct Waiting {
    pub reason: &'static str,
    pub message: String,
}

impl Waiting {
    pub const CREATING: Waiting = Waiting {
        reason: "ContainerCreating",
        message: String::new(),
    };
    pub const INITIALIZING: Waiting = Waiting {
        reason: "PodInitializing",
        message: String::new(),
    };
    pub const NEVER_STARTED: Waiting = Waiting {
        reason: "NotStarted",
        message: String::new(),
    };
}

/// In the order of a shim's list, each with whether it is an init container.
pub fn containers(pod: &Pod) -> impl Iterator<Item = (&Container, bool)> {
    pod.spec.iter().flat_map(|spec| {
        let init = spec
            .init_containers
            .iter()
            .flatten()
            .map(|container| (container, true));
        init.chain(spec.containers.iter().map(|container| (container, false)))
    })
}

pub fn grace(pod: &Pod) -> Duration {
    let seconds = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.termination_grace_period_seconds);
    Duration::from_secs(
        seconds
            .unwrap_or(DEFAULT_GRACE_SECONDS)
            .max(0)
            .unsigned_abs(),
    )
}

pub async fn workload(
    shared: &Shared,
    pod: &Pod,
    folder: &Path,
    gpus: Vec<String>,
    waiting: &watch::Sender<Waiting>,
) -> Result<Workload, Failure> {
    let origin = shared.callers.origin(pod.annotations().get(keys::CALLER).map(String::as_str)).map_err(|error| match error {
        Error::UnknownCaller => Failure::config("the folder and environment of the work that made this Pod are gone; submit it again"),
        other => Failure::config(other.to_string()),
    })?;
    let plan = metrics::plan(pod)?;
    if let Some(plan) = &plan {
        shared
            .pods
            .metrics
            .grammar(&plan.source)
            .map_err(Failure::config)?;
    }
    let machine = shared.machine();
    let mut sources = Sources::new(
        &shared.config.client,
        pod.metadata.namespace.as_deref().unwrap_or_default(),
        waiting,
    );
    let volumes =
        Volumes::create(pod, folder, &origin.caller.folder, &mut sources, &machine).await?;
    let mut builder = Builder {
        shared,
        pod,
        folder,
        origin: &origin,
        plan: plan.as_ref(),
        machine: &machine,
        waiting,
        sources,
        volumes,
        memo: Memo {
            gpus,
            metrics_file: None,
        },
        gpus_taken: 0,
    };
    let mut prepared = Vec::new();
    for (container, is_init) in containers(pod).collect::<Vec<_>>() {
        let named = |failure: Failure| Failure {
            message: format!("container `{}`: {}", container.name, failure.message),
            ..failure
        };
        prepared.push(builder.container(container, is_init).await.map_err(named)?);
    }
    Ok(Workload {
        id: pod.uid().unwrap_or_default(),
        folder: folder.into(),
        containers: prepared,
        restart: match pod
            .spec
            .as_ref()
            .and_then(|spec| spec.restart_policy.as_deref())
        {
            Some("Never") => Restart::Never,
            Some("OnFailure") => Restart::OnFailure,
            _ => Restart::Always,
        },
        restart_limit: pod
            .annotations()
            .get(reasons::RESTART_LIMIT)
            .and_then(|limit| limit.parse().ok()),
        grace: grace(pod),
        memo: builder.memo,
    })
}

struct Builder<'a> {
    shared: &'a Shared,
    pod: &'a Pod,
    folder: &'a Path,
    origin: &'a Origin,
    plan: Option<&'a Plan>,
    machine: &'a Machine,
    waiting: &'a watch::Sender<Waiting>,
    sources: Sources<'a>,
    volumes: Volumes,
    memo: Memo,
    gpus_taken: usize,
}

impl Builder<'_> {
    async fn container(
        &mut self,
        spec: &Container,
        is_init: bool,
    ) -> Result<proa_shim::Container, Failure> {
        if !proa_api::metadata::is_dns_label(&spec.name) {
            return Err(Failure::config("the name is not a DNS label"));
        }
        let caller = &self.origin.caller;
        let role = self.role(spec, is_init);
        let mut variables =
            Variables::declared(self.pod, spec, &mut self.sources, self.machine).await?;
        let mut mounts = self.mounts(spec, &mut variables)?;
        let discard = self.note_metrics_file(spec, &mounts);
        let mut directory: PathBuf = caller
            .folder
            .join(spec.working_dir.as_deref().unwrap_or_default())
            .components()
            .collect();
        let on_host = volumes::on_host(&mounts, &directory);
        if on_host.starts_with(self.folder) {
            // A container runtime would create it too. A failure shows when the container starts.
            let _ = std::fs::create_dir_all(&on_host);
        }
        let mut rewritten = Vec::new();
        if !mounts.is_empty() && !proa_shim::views_work() {
            static NOTICE: Once = Once::new();
            NOTICE.call_once(|| tracing::warn!("this system refuses mount namespaces, so mount paths are rewritten in arguments and variables"));
            rewritten = std::mem::take(&mut mounts);
            directory = if spec.working_dir.is_some() {
                on_host
            } else {
                directory
            };
        }
        let finish = |text: Vec<u8>| {
            let text = localize(text, self.shared.config.db_manager);
            OsString::from_vec(if rewritten.is_empty() {
                text
            } else {
                rewrite::paths(&text, &rewritten)
            })
        };

        let mut argv = self
            .command(spec, &mut variables)?
            .into_iter()
            .map(|word| OsText(finish(word)))
            .collect::<Vec<_>>();
        let mut env: BTreeMap<OsText, OsText> = caller.env.iter().cloned().collect();
        env.insert("HOSTNAME".into(), (&self.pod.name_any()).into());
        env.insert("PWD".into(), (&directory).into());
        env.extend(
            variables
                .values
                .into_iter()
                .map(|(name, value)| ((&name).into(), OsText(finish(value)))),
        );
        env.entry("PYTHONUNBUFFERED".into()).or_insert("1".into());
        if !self.machine.gpus.is_empty() {
            env.insert(
                "CUDA_VISIBLE_DEVICES".into(),
                (&self.gpus(spec, role)).into(),
            );
        }
        let mut keep = vec![OsText::from(&caller.folder)];
        if let Some(environment) = self.python(spec, &mut argv).await? {
            let path = env
                .entry("PATH".into())
                .or_insert("/usr/local/bin:/usr/bin:/bin".into());
            path.0 = [environment.join("bin").as_os_str(), ":".as_ref(), &path.0]
                .into_iter()
                .collect();
            env.insert("VIRTUAL_ENV".into(), (&environment).into());
            keep.push((&environment).into());
        }
        let (name, env) = (spec.name.clone(), env.into_iter().collect());
        Ok(proa_shim::Container {
            name,
            role,
            argv,
            env,
            directory: (&directory).into(),
            mounts,
            keep,
            discard,
        })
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

    /// Never empty.
    fn command(
        &self,
        spec: &Container,
        variables: &mut Variables,
    ) -> Result<Vec<Vec<u8>>, Failure> {
        let image = spec.image.as_deref().unwrap_or_default();
        let command = spec.command.as_deref().unwrap_or_default();
        let entrypoint = self
            .origin
            .images
            .get(image)
            .entrypoint
            .iter()
            .filter(|_| command.is_empty());
        let written = command
            .iter()
            .chain(spec.args.iter().flatten())
            .map(|word| variables.expand(word));
        let words: Vec<Vec<u8>> = entrypoint
            .map(|word| Ok(word.clone().into()))
            .chain(written)
            .collect::<Result<_, _>>()?;
        match words.is_empty() {
            true => Err(Failure::new(
                reasons::MISSING_PROGRAM,
                format!(
                    "it has no `command`; {}",
                    reasons::missing_program_help(image)
                ),
            )),
            false => Ok(words),
        }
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
        }
        // A volume hides what the image has at its path.
        implied.retain(|implied| {
            !mounts
                .iter()
                .any(|own| implied.target.as_path().starts_with(own.target.as_path()))
        });
        mounts.extend(implied);
        // Mounting folders onto themselves needs no view.
        if mounts
            .iter()
            .all(|mount| mount.source == mount.target && !mount.read_only)
        {
            mounts.clear();
        }
        Ok(mounts)
    }

    /// Gives the file if it is the Pod's own, which a restart may therefore remove.
    fn note_metrics_file(&mut self, spec: &Container, mounts: &[Mount]) -> Option<OsText> {
        let Source::File { path, .. } =
            &self.plan.filter(|plan| plan.container == spec.name)?.source
        else {
            return None;
        };
        let file = volumes::on_host(mounts, Path::new(path));
        self.memo.metrics_file = Some((&file).into());
        let is_scratch = file
            .strip_prefix(self.folder.join(volumes::SCRATCH))
            .is_ok_and(volumes::is_inner_path);
        is_scratch.then(|| (&file).into())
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

    /// The container's environment, if it asks for packages. An interpreter that starts `argv` becomes that environment's.
    async fn python(
        &self,
        spec: &Container,
        argv: &mut [OsText],
    ) -> Result<Option<PathBuf>, Failure> {
        let failed = |message| Failure::new(reasons::ENVIRONMENT_FAILED, message);
        let mut packages = python::requirements(
            self.pod
                .annotations()
                .get(keys::PIP)
                .map_or("", String::as_str),
        )
        .map_err(failed)?;
        packages.extend_from_slice(
            &self
                .origin
                .images
                .get(spec.image.as_deref().unwrap_or_default())
                .pip,
        );
        let mut sources = Vec::new();
        if let [_shell, _option, word] = argv
            && let Some(mut script) = word.0.to_str().map(str::to_owned)
            && let Some(preamble) = python::preamble::take(&mut script).map_err(failed)?
        {
            packages.extend(preamble.packages);
            (sources, word.0) = (preamble.sources, script.into());
        }
        let program = &mut argv[0];
        if packages.is_empty() {
            return Ok(None);
        }
        self.waiting.send_replace(Waiting {
            reason: "PreparingEnvironment",
            message: format!("installing {}", packages.join(" ")),
        });
        let interpreter = program
            .0
            .to_str()
            .filter(|program| python::is_interpreter(program))
            .map(str::to_owned);
        let request = python::Request {
            interpreter: interpreter.clone(),
            packages: packages.into_iter().collect(),
            sources,
        };
        let environment = self
            .shared
            .pods
            .python
            .ensure(self.origin, request)
            .await
            .map_err(failed)?;
        if interpreter.is_some() {
            *program = (&environment.join("bin/python")).into();
        }
        Ok(Some(environment))
    }
}
