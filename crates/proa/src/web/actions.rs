//! What pages do. An action runs proa's own command, so it has that command's checks and words.
//!
//! Invariant: a field becomes one argument, never a flag of its own and never a shell's text.

use std::process::{Output, Stdio};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use axum::body::{Body, to_bytes};
use axum::response::{Html, IntoResponse, Response};
use kube::api::{Patch, PatchParams};
use maud::{Markup, html};
use proa_api::document::MOST_BYTES;
use proa_api::json::text_of;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::time::timeout;

use super::layout::{Page, reason};
use super::parts::cut;
use super::visit::{Fields, Visit};
use crate::place::Host;
use crate::{home, objects};

/// After this, the work goes on unwatched, and the page shows how it ends.
const PATIENCE: Duration = Duration::from_secs(30);
/// After this, the command is ended.
const LONGEST: Duration = Duration::from_secs(3600);
const MOST_SHOWN: usize = 20_000;

pub fn form(visit: &Visit, verb: &str, fields: &[(&str, &str)], content: Markup) -> Markup {
    asking_form(visit, verb, fields, None, content)
}

fn asking_form(
    visit: &Visit,
    verb: &str,
    fields: &[(&str, &str)],
    question: Option<&str>,
    content: Markup,
) -> Markup {
    // An update keeps a form as it is, so its id says what it is for.
    let id = fields
        .iter()
        .fold(verb.to_owned(), |id, (_, value)| format!("{id}-{value}"));
    html! { form id=(id) method="post" action=(visit.url(&format!("/actions/{verb}"))) data-confirm=[question] {
        @for (name, value) in fields { input type="hidden" name=(name) value=(value); }
        (content)
    } }
}

pub fn button(visit: &Visit, verb: &str, fields: &[(&str, &str)], label: &str) -> Markup {
    form(visit, verb, fields, html! { button { (label) } })
}

pub fn confirmed_button(
    visit: &Visit,
    verb: &str,
    fields: &[(&str, &str)],
    label: &str,
    question: &str,
) -> Markup {
    asking_form(
        visit,
        verb,
        fields,
        Some(question),
        html! { button.risky { (label) } },
    )
}

/// `next` is the page to go to afterwards, if any.
pub fn delete_button(visit: &Visit, kind: &str, namespace: &str, name: &str, next: &str) -> Markup {
    let question =
        format!("Delete the {kind} {name}, with all that it has made? This cannot be undone.");
    confirmed_button(
        visit,
        "delete",
        &[
            ("kind", kind),
            ("namespace", namespace),
            ("name", name),
            ("next", next),
        ],
        "Delete",
        &question,
    )
}

pub async fn submit_page(visit: &Visit) -> Page {
    let folder = visit
        .site
        .caller()
        .await
        .ok()
        .filter(|_| visit.engine().is_local())
        .map(|caller| caller.folder);
    let content = html! { .stack {
        label { "An Experiment, a compiled pipeline, a Job or an InferenceService" input #chooser type="file" accept=".yaml,.yml,.json"; }
        input #file type="hidden" name="file";
        textarea #text name="text" rows="16" required spellcheck="false" aria-label="The file's text" placeholder="Or paste its text here" {}
        label { "A pipeline's parameters, one on each line" textarea name="parameters" rows="2" spellcheck="false" placeholder="epochs=10" {} }
        .actions {
            button.primary { "Run" }
            button formaction=(visit.url("/actions/check")) { "Only check" }
            @if let Some(folder) = folder {
                input type="hidden" name="folder" value=(folder.display());
                span.muted { "It runs in " code { (folder.display()) } }
            }
        }
        output #verdict {}
    } };
    let body = html! { section.card.narrow { (form(visit, "run", &[], content)) } };
    Page {
        is_still: true,
        ..Page::new("", "Submit a file", body)
    }
}

#[derive(Default)]
struct Outcome {
    has_failed: bool,
    said: String,
    /// The page to go to.
    next: String,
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
    let (object, there) = (
        format!("{}/{}", field("kind"), field("name")),
        vec![format!("--env={environment}")],
    );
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
        Some((said, output)) if ["retry", "traffic"].contains(&verb) && output.status.success() => {
            Outcome {
                said: Some(said)
                    .filter(|said| !said.is_empty())
                    .unwrap_or("Done.".into()),
                ..Outcome::default()
            }
        }
        Some((said, output)) => Outcome {
            has_failed: !output.status.success(),
            said: said + &String::from_utf8_lossy(&output.stdout),
            ..Outcome::default()
        },
        None if verb == "predict" => {
            bail!("the model gave no answer in {} seconds", PATIENCE.as_secs())
        }
        None => Outcome {
            said: "This takes a while, and goes on. The page shows how it ends.".into(),
            ..Outcome::default()
        },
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
    let (said, output) =
        ended.context("it took too long; the lists show whether it has started")?;
    if verb == "check" || !output.status.success() {
        return Ok(Outcome {
            has_failed: !output.status.success(),
            said: said + &String::from_utf8_lossy(&output.stdout),
            ..Outcome::default()
        });
    }
    let started: Value = serde_json::from_slice(&output.stdout)?;
    let first = started["items"].get(0).unwrap_or(&started);
    let [kind, namespace, name] = [
        &first["kind"],
        &first["metadata"]["namespace"],
        &first["metadata"]["name"],
    ]
    .map(text_of);
    Ok(Outcome {
        has_failed: false,
        said,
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
    Ok(Outcome {
        said: format!("The budget is now {total} trials."),
        ..Outcome::default()
    })
}

/// What the command said, and its output. None if it outlasts [`PATIENCE`].
/// `file` has a name and a text, and comes last among the operands.
async fn proa(
    visit: &Visit,
    words: &str,
    flags: &[String],
    operands: &[String],
    file: Option<(&str, &str)>,
) -> anyhow::Result<Option<(String, Output)>> {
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
    let mut output =
        output??.with_context(|| format!("cannot run proa in {}", caller.folder.display()))?;
    let tidy = |bytes: &[u8]| {
        let text = console::strip_ansi_codes(&String::from_utf8_lossy(bytes)).replace(&within, "");
        text.split_inclusive('\n')
            .filter(|line| !line.starts_with(crate::commands::ui::LINK))
            .collect::<String>()
    };
    output.stdout = tidy(&output.stdout).into();
    Ok(Some((tidy(&output.stderr), output)))
}
