//! What pages do. An action runs proa's own command, so it has that command's checks and words.
//!
//! Invariant: a field becomes one argument, never a flag of its own and never a shell's text.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use axum::body::{Body, to_bytes};
use axum::response::{Html, IntoResponse, Response};
use kube::api::{Patch, PatchParams};
use maud::html;
use proa_api::document::MOST_BYTES;
use proa_api::json::text_of;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::time::timeout;

use super::layout::reason;
use super::parts::cut;
use super::visit::{Fields, Visit};
use crate::place::Host;
use crate::{home, objects};

/// After this, the work goes on unwatched, and the page shows how it ends.
const PATIENCE: Duration = Duration::from_secs(30);
/// After this, the command is ended.
const LONGEST: Duration = Duration::from_secs(3600);
const MOST_SHOWN: usize = 20_000;

#[derive(Default)]
struct Outcome {
    has_failed: bool,
    said: String,
    /// The page to go to.
    next: String,
}

impl Outcome {
    fn success(said: impl Into<String>) -> Self {
        Self {
            said: said.into(),
            ..Self::default()
        }
    }
}

/// A command that has ended. Its text has no colours, links or temporary paths.
struct Ended {
    has_failed: bool,
    stderr: String,
    stdout: String,
}

impl From<Ended> for Outcome {
    fn from(ended: Ended) -> Self {
        Self {
            has_failed: ended.has_failed,
            said: ended.stderr + &ended.stdout,
            next: String::new(),
        }
    }
}

/// A refusal is an answer to show, and no failure of the request.
pub async fn take(visit: &Visit, verb: &str, body: Body) -> Response {
    let outcome = async {
        // A form spells a byte in up to three.
        let bytes = to_bytes(body, 3 * MOST_BYTES)
            .await
            .ok()
            .with_context(|| format!("a file may have {} MiB", MOST_BYTES >> 20))?;
        act(visit, verb, &Fields::parse(&bytes)).await
    };
    let Outcome {
        has_failed,
        said,
        next,
    } = outcome.await.unwrap_or_else(|error| Outcome {
        has_failed: true,
        said: reason(&error),
        ..Outcome::default()
    });
    let next = Some(visit.url(&next)).filter(|_| !has_failed && next.starts_with('/'));
    Html(html! { pre.alert.(if has_failed { "bad" } else { "good" }) data-next=[next] { (cut(said.trim_end(), MOST_SHOWN)) } }.into_string()).into_response()
}

async fn act(visit: &Visit, verb: &str, fields: &Fields) -> anyhow::Result<Outcome> {
    let field = |name| fields.get(name);
    let flags = |names: &[&str]| -> Vec<String> {
        let given = names.iter().filter(|name| !fields.get(name).is_empty());
        given
            .map(|name| format!("--{name}={}", fields.get(name).trim()))
            .collect()
    };
    let (version, environment) = field("to")
        .split_once(':')
        .unwrap_or((field("version"), field("environment")));
    let model = [field("name"), version]
        .join(":")
        .trim_end_matches(':')
        .to_owned();
    let object = format!("{}/{}", field("kind"), field("name"));
    let there = vec![format!("--env={environment}")];
    let resources = [
        there.clone(),
        flags(&["cpu", "memory", "min-replicas", "max-replicas", "gpu"]),
    ]
    .concat();
    if ["delete", "delete-model", "undeploy"].contains(&verb) {
        ensure!(field("confirmed") == "yes", "this needs to be confirmed");
    }
    let (command, flags, operands) = match verb {
        "check" | "run" => return submit(visit, verb, fields).await,
        "extend" => return extend(visit, fields).await,
        "cancel" => ("cancel", vec![], vec![object]),
        "retry" => ("retry --detach", vec![], vec![object]),
        "delete" => ("delete", vec![], vec![object]),
        "deploy" => ("model deploy", resources, vec![model]),
        "cost" => ("model deploy --dry-run", resources, vec![model]),
        "rollback" => ("model rollback", there, vec![model]),
        "undeploy" => ("model undeploy", there, vec![model]),
        "delete-model" => ("model delete", vec![], vec![model]),
        "predict" => ("model predict", there, vec![model]),
        "traffic" => {
            let weights = fields.0.iter().filter(|(_, weight)| weight != "0");
            let weights = weights.filter_map(|(name, weight)| {
                Some(format!("{}={weight}", name.strip_prefix("weight.")?))
            });
            (
                "model traffic",
                [there, flags(&["mirror"])].concat(),
                [model].into_iter().chain(weights).collect(),
            )
        }
        _ => bail!("there is no such action"),
    };
    let flags = [flags, vec![format!("--namespace={}", field("namespace"))]].concat();
    let file = (verb == "predict").then(|| ("request.json", field("text")));
    let mut outcome = match proa(visit, command, &flags, &operands, file).await? {
        // Their output is for scripts: a name or a URL.
        Some(ended) if ["retry", "traffic"].contains(&verb) && !ended.has_failed => {
            match &*ended.stderr {
                "" => Outcome::success("Done."),
                said => Outcome::success(said),
            }
        }
        Some(ended) => ended.into(),
        None if verb == "predict" => {
            bail!("the model gave no answer in {} seconds", PATIENCE.as_secs())
        }
        None => Outcome::success("This takes a while, and goes on. The page shows how it ends."),
    };
    outcome.next = field("next").into();
    Ok(outcome)
}

async fn submit(visit: &Visit, verb: &str, fields: &Fields) -> anyhow::Result<Outcome> {
    let (site, mut flags) = (visit.site, Vec::new());
    flags.extend((!site.shows_all).then(|| format!("--namespace={}", site.namespace)));
    if verb == "run" {
        let (shown, folder) = (fields.get("folder"), site.caller().await?.folder);
        ensure!(
            shown.is_empty() || shown == folder.to_string_lossy(),
            "work now starts in {}; reload this page, or run `proa ui` in {shown}",
            folder.display()
        );
        let parameters = fields
            .get("parameters")
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty());
        flags.extend(
            parameters
                .map(|line| format!("--parameter={line}"))
                .chain(["--detach".into(), "--output=json".into()]),
        );
    }
    let name = std::path::Path::new(fields.get("file"))
        .file_name()
        .and_then(|name| name.to_str())
        .unwrap_or("pasted.yaml");
    let ended = proa(visit, verb, &flags, &[], Some((name, fields.get("text")))).await?;
    let ended = ended.context("it took too long; the lists show whether it has started")?;
    if verb == "check" || ended.has_failed {
        return Ok(ended.into());
    }
    let started: Value = serde_json::from_str(&ended.stdout)?;
    let first = started["items"].get(0).unwrap_or(&started);
    let [kind, namespace, name] = [
        &first["kind"],
        &first["metadata"]["namespace"],
        &first["metadata"]["name"],
    ]
    .map(text_of);
    Ok(Outcome {
        has_failed: false,
        said: ended.stderr,
        next: format!("/{}/{namespace}/{name}", objects::kind(&kind)?.plural),
    })
}

async fn extend(visit: &Visit, fields: &Fields) -> anyhow::Result<Outcome> {
    let object = visit
        .find("experiment", fields.get("namespace"), fields.get("name"))
        .await?;
    let more: u32 = fields
        .get("more")
        .trim()
        .parse()
        .ok()
        .filter(|more| *more > 0)
        .context("give a whole number of trials")?;
    let total = object.stored.data["spec"]["maxTrialCount"]
        .as_u64()
        .context("it has no limit to raise")?
        + u64::from(more);
    let patch = Patch::Merge(json!({"spec": {"maxTrialCount": total}}));
    object
        .api(visit.engine())
        .patch(fields.get("name"), &PatchParams::default(), &patch)
        .await?;
    Ok(Outcome::success(format!(
        "The budget is now {total} trials."
    )))
}

/// Runs a command. None if it outlasts [`PATIENCE`].
/// `file` has a name and a text, and comes last among the operands.
async fn proa(
    visit: &Visit,
    words: &str,
    flags: &[String],
    operands: &[String],
    file: Option<(&str, &str)>,
) -> anyhow::Result<Option<Ended>> {
    let (caller, folder) = (visit.site.caller().await?, tempfile::tempdir()?);
    let mut command = Command::new(std::env::current_exe()?);
    command
        .current_dir(&caller.folder)
        .env_clear()
        .envs(caller.env.iter().map(|(name, value)| (&name.0, &value.0)));
    match &visit.engine().host {
        Host::Machine(home) => command.env(home::VARIABLE, home.path()),
        Host::Cluster(cluster) => command.arg(format!("--context={}", cluster.name)),
    };
    command
        .args(words.split(' '))
        .args(flags)
        .arg("--")
        .args(operands);
    if let Some((name, text)) = file {
        tokio::fs::write(folder.path().join(name), text).await?;
        command.arg(folder.path().join(name));
    }
    let within = format!("{}/", folder.path().display());
    // It goes on whether or not the browser waits.
    let running = tokio::spawn(async move {
        let _folder = folder;
        let command = command.stdin(Stdio::null()).kill_on_drop(true);
        timeout(LONGEST, command.output()).await
    });
    let Ok(output) = timeout(PATIENCE, running).await else {
        return Ok(None);
    };
    let output =
        output??.with_context(|| format!("cannot run proa in {}", caller.folder.display()))?;
    let tidy = |bytes: &[u8]| {
        let text = console::strip_ansi_codes(&String::from_utf8_lossy(bytes)).replace(&within, "");
        text.split_inclusive('\n')
            .filter(|line| !line.starts_with(crate::commands::ui::LINK))
            .collect::<String>()
    };
    Ok(Some(Ended {
        has_failed: !output.status.success(),
        stderr: tidy(&output.stderr),
        stdout: tidy(&output.stdout),
    }))
}
