//! `proa doctor`: whether this machine, or a cluster, can run work. It starts and changes nothing.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, ensure};
use indicatif::HumanBytes;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Api, ResourceExt};
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access};
use proa_api::{keys, resources};
use proa_node::{Caller, Site};
use tokio::process::Command;
use tokio::time::timeout;

use crate::client::Engine;
use crate::exit::Exit;
use crate::home::Home;
use crate::objects::{self, machine::Machine};
use crate::output;
use crate::place::{Host, Place};
use crate::protocol;

const PATIENCE: Duration = Duration::from_secs(30);
/// One Python environment with a deep-learning library takes more.
const LITTLE_ROOM: u64 = 5 << 30;
/// Isolated, so that modules in the working folder do not shadow the standard ones.
const ASK_PYTHON: [&str; 3] = [
    "-I",
    "-c",
    "import importlib.util as u, platform, shutil, sys
print(platform.python_version(), 'at', sys.executable)
print(bool(u.find_spec('venv') and (shutil.which('uv') or u.find_spec('pip') or u.find_spec('ensurepip'))))",
];

enum Finding {
    Fine(String),
    /// Some work cannot run, and this is the remedy.
    Limited(String, &'static str),
}

use Finding::{Fine, Limited};

#[derive(Default)]
struct Report {
    has_failed: bool,
}

impl Report {
    /// Gives whether work can run as far as `topic` goes.
    async fn add(
        &mut self,
        topic: &str,
        check: impl Future<Output = anyhow::Result<Finding>>,
    ) -> anyhow::Result<bool> {
        let found = timeout(PATIENCE, check)
            .await
            .context("it does not answer")
            .flatten();
        let (verdict, words, help) = match &found {
            Ok(Fine(words)) => ("ok", words.clone(), ""),
            Ok(Limited(words, help)) => ("warning", words.clone(), *help),
            Err(error) => match error.downcast_ref() {
                Some(Exit::BadInput { message, help }) => ("error", message.clone(), help.as_str()),
                _ => ("error", format!("{error:#}"), ""),
            },
        };
        let indent = format!("\n{:20}", "");
        outln!(
            "{verdict:9}{topic:11}{}",
            output::plain_lines(&words)
                .trim_end()
                .replace('\n', &indent)
        )?;
        if !help.is_empty() {
            outln!("{:20}help: {help}", "")?;
        }
        self.has_failed |= found.is_err();
        Ok(found.is_ok())
    }
}

pub async fn run(place: &Place) -> anyhow::Result<()> {
    let mut report = Report::default();
    match &place.host {
        Host::Machine(home) => {
            report.add("Python", python()).await?;
            report.add("Mounts", async { Ok(mounts()) }).await?;
            report.add("Machine", async { machine(home) }).await?;
            report.add("Disk", async { disk(home) }).await?;
            report.add("Engine", engine(home)).await?;
        }
        Host::Cluster(cluster) => {
            let reach = async {
                let version = cluster.connect().await?.apiserver_version().await?;
                Ok(Fine(format!(
                    "Kubernetes {} at {}",
                    version.git_version,
                    cluster.url()
                )))
            };
            if report.add("Cluster", reach).await? {
                let engine = Engine::start(place).await?;
                report.add("proa", controller(&engine)).await?;
                report.add("Nodes", nodes(&engine)).await?;
                report.add("Storage", storage(&engine)).await?;
            }
        }
    }
    ensure!(!report.has_failed, Exit::Failed);
    Ok(())
}

async fn python() -> anyhow::Result<Finding> {
    const INSTALL: &str = "install Python 3 for kfp's components, packages and pickled models";
    let output = match Command::new("python3")
        .args(ASK_PYTHON)
        .kill_on_drop(true)
        .output()
        .await
    {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Ok(Limited("there is no `python3` on PATH".into(), INSTALL));
        }
        output => output.context("cannot run `python3`")?,
    };
    let [said, complaint] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    Ok(match said.lines().rev().collect::<Vec<_>>()[..] {
        ["True", python, ..] => Fine(python.into()),
        ["False", python, ..] => Limited(
            format!("{python} cannot install packages"),
            "install its `venv` and `pip`; on Debian, `apt install python3-venv`",
        ),
        _ => Limited(
            format!("`python3` does not work: {}", complaint.trim()),
            INSTALL,
        ),
    })
}

fn mounts() -> Finding {
    if proa_shim::views_work() {
        return Fine("containers get mount namespaces".into());
    }
    Limited(
        "this system refuses mount namespaces".into(),
        "mount paths are rewritten in arguments and variables, so pass each path that way",
    )
}

fn spell(amount_of: impl Fn(&str) -> i64) -> String {
    let cpu = resources::format("cpu", amount_of("cpu"));
    let memory = HumanBytes(amount_of("memory").unsigned_abs());
    let gpus = amount_of(keys::GPU);
    format!("CPUs: {cpu}, memory: {memory}, GPUs: {gpus}")
}

fn machine(home: &Home) -> anyhow::Result<Finding> {
    let site = Site::new(home.path(), &Caller::current()?, false)?;
    Ok(Fine(spell(|name| site.has(name))))
}

fn disk(home: &Home) -> anyhow::Result<Finding> {
    let path = home.path();
    let nearest = path
        .ancestors()
        .find(|folder| folder.exists())
        .unwrap_or(path);
    ensure!(
        nearest.is_dir() && access(nearest, AccessFlags::W_OK | AccessFlags::X_OK).is_ok(),
        "cannot write in {}; set PROA_HOME to a folder of your own",
        nearest.display()
    );
    let volume = statvfs(nearest)?;
    let free =
        u64::try_from(u128::from(volume.blocks_available()) * u128::from(volume.fragment_size()))?;
    let words = format!("{} free for {}", HumanBytes(free), path.display());
    Ok(match free {
        LITTLE_ROOM.. => Fine(words),
        _ => Limited(
            words,
            "remove old work with `proa delete`, or set PROA_HOME to a larger disk",
        ),
    })
}

async fn engine(home: &Home) -> anyhow::Result<Finding> {
    let Some((_, hello)) = Engine::running(home.clone()).await else {
        return Ok(Fine("not running; a command starts it".into()));
    };
    let words = format!("proa {} runs as process {}", hello.version, hello.pid);
    if hello.protocol == protocol::VERSION && hello.version == env!("CARGO_PKG_VERSION") {
        return Ok(Fine(words));
    }
    Ok(Limited(
        words,
        "run `proa stop`, so that this version takes over",
    ))
}

async fn controller(engine: &Engine) -> anyhow::Result<Finding> {
    engine.fetch("/metrics").await?;
    Ok(Fine("it answers through the API server".into()))
}

/// Most users may not list what belongs to the whole cluster, and their work runs all the same.
fn unseen(error: kube::Error) -> anyhow::Result<Finding> {
    ensure!(proa_control::is_status(&error, 403), error);
    Ok(Limited(
        "you may not list them".into(),
        "an administrator can run this check",
    ))
}

async fn nodes(engine: &Engine) -> anyhow::Result<Finding> {
    let nodes = objects::api(engine, objects::kind("Node")?, None);
    let all: Vec<_> = match nodes.list(&Default::default()).await {
        Ok(all) => all.iter().map(Machine::of).collect(),
        Err(error) => return unseen(error),
    };
    let ready: Vec<_> = all.iter().filter(|node| node.is_ready).collect();
    ensure!(!ready.is_empty(), "none of the {} is ready", all.len());
    let room = spell(|name| {
        let amounts = ready.iter().filter_map(|node| node.allocatable.get(name));
        amounts.copied().fold(0, i64::saturating_add)
    });
    Ok(Fine(format!(
        "{} of {} ready. {room}",
        ready.len(),
        all.len()
    )))
}

async fn storage(engine: &Engine) -> anyhow::Result<Finding> {
    let all = match Api::<StorageClass>::all(engine.kube.clone())
        .list(&Default::default())
        .await
    {
        Ok(all) => all.items,
        Err(error) => return unseen(error),
    };
    let is_default = |class: &&StorageClass| {
        class
            .annotations()
            .get("storageclass.kubernetes.io/is-default-class")
            .is_some_and(|value| value == "true")
    };
    Ok(match all.iter().find(is_default) {
        Some(class) => Fine(format!("the default class is {}", class.name_any())),
        None => Limited(
            "there is no default StorageClass".into(),
            "name a class in each pipeline's volume",
        ),
    })
}
