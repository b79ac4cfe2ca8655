//! `proa run` and `proa watch`.

use std::path::PathBuf;
use std::pin::pin;

use kube::ResourceExt;
use kube::api::{ListParams, PostParams};
use proa_api::json::references;
use proa_api::keys;
use proa_api::metadata::is_label_value;
use proa_control::is_status;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::apply::{self, is_work};
use super::cancel::cancel;
use super::ui::Links;
use crate::cli::{Format, Start, Target};
use crate::client::{Engine, again_if_cut};
use crate::exit::{Exit, bad_input};
use crate::follow::{ending, follow};
use crate::manifests::Manifest;
use crate::objects::{self, Object, SERVICES, WANTED_NAME};
use crate::output;
use crate::pipelines::Settings;
use crate::place::Place;

/// Marks an object as this command's, for when the engine dies before it answers.
const SUBMISSION: &str = "cli.proa.dev/submission";
/// The longest name of an Experiment, and short enough for the other kinds.
const MOST_NAME_LENGTH: usize = 40;

pub async fn files(
    place: &Place,
    files: &[PathBuf],
    settings: &Settings,
    start: &Start,
) -> anyhow::Result<()> {
    let manifests = apply::prepare(place, files, settings, start.fit).await?;
    if !manifests.iter().any(is_work) {
        return Err(bad_input(
            "the files hold nothing that runs",
            "name a pipeline, Experiment, InferenceService, Job or Pod too, or use `proa apply`",
        ));
    }
    run(&Engine::start(place).await?, &manifests, start).await
}

/// Starts manifests that have been checked.
pub async fn run(engine: &Engine, manifests: &[Manifest], start: &Start) -> anyhow::Result<()> {
    let (work, support): (Vec<_>, Vec<_>) =
        manifests.iter().partition(|manifest| is_work(manifest));
    for manifest in &support {
        require_unused(engine, manifest).await?;
    }
    for manifest in support {
        apply::apply(engine, manifest, false).await?;
    }
    // If the server refuses one, none may have started.
    for manifest in work.iter().skip(1) {
        submit(engine, manifest, start.fit, true).await?;
    }
    let interrupts = signal(SignalKind::interrupt())?;
    let (mut started, mut links) = (Vec::new(), Links::new(engine));
    for manifest in work {
        let object = submit(engine, manifest, start.fit, false).await?;
        note!("{} started", object.arguments());
        links.tell(&object).await;
        started.push(object);
    }
    attend(engine, &started, start, interrupts).await
}

/// Follows work that this command has started, and cancels it on an interrupt.
pub async fn attend(
    engine: &Engine,
    started: &[Object],
    start: &Start,
    mut interrupts: Signal,
) -> anyhow::Result<()> {
    if start.detach {
        return match start.output {
            Some(format) => print(started, format),
            None => Ok(started
                .iter()
                .try_for_each(|object| outln!("{}", object.title()))?),
        };
    }
    let mut following = pin!(follow_all(engine, started, start.output));
    tokio::select! {
        result = &mut following => return result,
        _ = interrupts.recv() => {}
    }
    let (services, ending): (Vec<_>, Vec<_>) =
        (started.iter()).partition(|object| SERVICES.contains(&object.kind.kind));
    for service in &services {
        note!(
            "\n{0} goes on starting; `proa delete {0}` stops it",
            service.arguments()
        );
    }
    if !ending.is_empty() {
        note!("\ncancelling; press Ctrl-C again to leave without waiting");
    }
    for object in ending {
        cancel(engine, object).await?;
    }
    if !services.is_empty() {
        return Err(Exit::Failed.into());
    }
    tokio::select! {
        result = following => result,
        _ = interrupts.recv() => Err(Exit::Failed.into()),
    }
}

pub async fn watch(place: &Place, target: &Target, format: Option<Format>) -> anyhow::Result<()> {
    let engine = Engine::start(place).await?;
    follow_all(&engine, &[target.find_work(&engine, place).await?], format).await
}

/// A new run must not change what the later trials of an earlier one will do.
async fn require_unused(engine: &Engine, manifest: &Manifest) -> anyhow::Result<()> {
    if !manifest.kind.namespaced || manifest.name().is_empty() {
        return Ok(());
    }
    let api = objects::api(engine, manifest.kind, Some(manifest.namespace()));
    let Some(stored) = again_if_cut(|| api.get_opt(manifest.name())).await? else {
        return Ok(());
    };
    let (changed, _) = apply::apply(engine, manifest, true).await?;
    if changed.stored.data == stored.data {
        return Ok(());
    }
    let kind = objects::kind("experiment")?;
    let mention = (manifest.kind.kind, manifest.name().to_owned());
    // On a cluster, other namespaces may be closed to this user.
    let experiments = objects::api(
        engine,
        kind,
        (!engine.is_local()).then(|| manifest.namespace()),
    );
    objects::list(&experiments, ListParams::default(), |stored| {
        let user = Object { kind, stored };
        if ending(&user).is_some()
            || !references(&user.stored.data["spec"]["trialTemplate"]).contains(&mention)
        {
            return Ok(());
        }
        let message = format!(
            "{} would change while {} uses it",
            changed.title(),
            user.title()
        );
        Err(bad_input(
            message,
            "give it another name, or change it for both with `proa apply`",
        ))
    })
    .await
}

/// Creates a new object, under a suffixed name if its own is taken.
async fn submit(
    engine: &Engine,
    manifest: &Manifest,
    fit: bool,
    dry_run: bool,
) -> anyhow::Result<Object> {
    // Its name is part of its URL, so a second run updates it.
    if SERVICES.contains(&manifest.kind.kind) {
        if fit {
            return Err(bad_input(
                "`--fit` does not shrink a service",
                "lower its requests",
            ));
        }
        return Ok(apply::apply(engine, manifest, dry_run).await?.0);
    }
    let mut object = apply::fresh(manifest)?;
    let mark = hex::encode(rand::random::<[u8; 8]>());
    object.annotations_mut().remove(keys::CANCEL);
    object.labels_mut().remove(WANTED_NAME);
    object
        .annotations_mut()
        .insert(SUBMISSION.into(), mark.clone());
    if fit {
        object
            .annotations_mut()
            .insert(keys::FIT.into(), "true".into());
    }
    let base = object.name_any();
    if object.metadata.generate_name.take().is_some() && manifest.name().is_empty() {
        object.metadata.name = Some(suffixed(&base));
    }
    let api = objects::api(engine, manifest.kind, Some(manifest.namespace()));
    let params = PostParams {
        dry_run,
        ..PostParams::default()
    };
    loop {
        let name = object.name_any();
        let stored =
            match again_if_cut(|| apply::create(engine, manifest, object.clone(), &params)).await {
                Err(error) if is_status(&error, 409) => again_if_cut(|| api.get_opt(&name)).await?,
                created => Some(created?),
            };
        match stored.filter(|stored| stored.annotations().get(SUBMISSION) == Some(&mark)) {
            Some(stored) => {
                return Ok(Object {
                    kind: manifest.kind,
                    stored,
                });
            }
            None => {
                object.metadata.name = Some(suffixed(&base));
                if is_label_value(&base) {
                    object.labels_mut().insert(WANTED_NAME.into(), base.clone());
                }
            }
        }
    }
}

fn suffixed(name: &str) -> String {
    let suffix = format!("-{:05x}", rand::random_range(0..1 << 20));
    name[..name.floor_char_boundary(MOST_NAME_LENGTH - suffix.len())]
        .trim_end_matches(['-', '.'])
        .to_owned()
        + &suffix
}

async fn follow_all(
    engine: &Engine,
    objects: &[Object],
    format: Option<Format>,
) -> anyhow::Result<()> {
    let (mut ended, mut all_succeeded) = (Vec::new(), true);
    for object in objects {
        let (last, succeeded) = follow(engine, object, format.is_none()).await?;
        all_succeeded &= succeeded;
        ended.push(last);
    }
    let printed = format.map_or(Ok(()), |format| print(&ended, format));
    if all_succeeded {
        printed
    } else {
        Err(Exit::Failed.into())
    }
}

fn print(objects: &[Object], format: Format) -> anyhow::Result<()> {
    if let [only] = objects {
        return output::object(&only.stored, format);
    }
    output::list(objects.iter().map(|object| &object.stored), format)
}
