//! `proa retry`.

use std::path::PathBuf;

use clap::Args;
use kube::ResourceExt;
use kube::api::PostParams;
use proa_api::pipelines::{Run, RunPhase, RunSpec};
use proa_api::{Severity, keys};
use proa_control::is_status;
use proa_dag::Pipeline;
use tokio::signal::unix::{SignalKind, signal};

use super::ui::Links;
use super::{apply, run};
use crate::cli::{Start, Target};
use crate::client::{Engine, again_if_cut};
use crate::exit::bad_input;
use crate::manifests::Manifests;
use crate::objects::{self, Object};
use crate::pipelines::{Reader, Settings, select};
use crate::place::Place;

/// Their paths go into the Run.
const MOST_RERUN: usize = 1000;

#[derive(Args)]
pub struct Retry {
    /// The run, then perhaps a corrected pipeline's file
    #[arg(required = true, num_args = 1..=3, value_names = ["RUN", "FILE"])]
    words: Vec<String>,
    /// The same as FILE
    #[arg(short, long, value_name = "FILE")]
    filename: Option<PathBuf>,
    /// Run this step again although it succeeded, and so all that follows it
    #[arg(long, value_name = "STEP")]
    rerun: Vec<String>,
    #[command(flatten)]
    start: Start,
    #[command(flatten)]
    settings: Settings,
}

impl Retry {
    pub async fn run(mut self, place: &Place) -> anyhow::Result<()> {
        let has_kind = self.words.len() > 1 && objects::kind(&self.words[0]).is_ok();
        let files = self.words.split_off(1 + usize::from(has_kind));
        let files: Vec<PathBuf> = files
            .into_iter()
            .map(Into::into)
            .chain(self.filename.take())
            .collect();
        let engine = Engine::start(place).await?;
        let words = std::mem::take(&mut self.words);
        let mut object = Target { words }.find(&engine, place).await?;
        if object.kind.kind != "Run" {
            let message = format!("{} is not a pipeline's run", object.title());
            return Err(bad_input(message, "start it anew with `proa run`"));
        }
        let old: Run = object.typed()?;
        if !old.phase().is_final() {
            let message = format!("{} has not ended", object.title());
            return Err(bad_input(message, "wait for it, or use `proa cancel`"));
        }
        let mut spec = self
            .revised(&engine, &object, old.spec.clone(), &files, place)
            .await?;
        if spec == old.spec && self.rerun.is_empty() && old.phase() == RunPhase::Succeeded {
            let message = format!("{} succeeded", object.title());
            return Err(bad_input(
                message,
                "give a corrected file, a parameter or `--rerun STEP`, or use `proa run`",
            ));
        }
        spec.rerun = self.paths_to_rerun(&engine, &object).await?;
        spec.retries += 1;
        object.stored.data["spec"] = serde_json::to_value(&spec)?;
        if self.start.fit {
            object
                .stored
                .annotations_mut()
                .insert(keys::FIT.into(), "true".into());
        }

        let interrupts = signal(SignalKind::interrupt())?;
        let object = submit(&engine, object).await?;
        note!("{} started again", object.arguments());
        Links::new(&engine).tell(&object).await;
        run::attend(&engine, &[object], &self.start, interrupts).await
    }

    async fn paths_to_rerun(&self, engine: &Engine, run: &Object) -> anyhow::Result<Vec<String>> {
        let (mut reader, mut paths) = (Reader::new(engine, run), Vec::new());
        for word in &self.rerun {
            reader.refresh().await?;
            paths.extend(
                select(&reader.steps, word)?
                    .iter()
                    .map(|step| step.path.clone()),
            );
        }
        if paths.len() > MOST_RERUN {
            let message = format!(
                "`--rerun` names {} steps, and the most is {MOST_RERUN}",
                paths.len()
            );
            return Err(bad_input(
                message,
                "name a step before them, or use `proa run`",
            ));
        }
        Ok(paths)
    }

    async fn revised(
        &self,
        engine: &Engine,
        run: &Object,
        mut spec: RunSpec,
        files: &[PathBuf],
        place: &Place,
    ) -> anyhow::Result<RunSpec> {
        let manifests = Manifests::checked(files, place, self.start.fit, Severity::Error).await?;
        manifests.report()?;
        match (manifests.pipelines.as_slice(), files.len()) {
            ([], 0) if self.settings == Settings::default() => {}
            ([], 0) => {
                let (pipeline, _) = Pipeline::parse(&Reader::new(engine, run).pipeline().await?)?;
                self.settings
                    .revise(&run.title(), &pipeline, &mut spec, place)?;
            }
            ([file], 1) => {
                let pipeline = file.sound().expect("it has been reported as sound");
                self.settings
                    .revise(&file.file, pipeline, &mut spec, place)?;
                spec.pipeline = Some(file.text.clone());
            }
            _ => {
                let help = "name the run, then one compiled pipeline";
                return Err(bad_input("a retry takes one pipeline's file", help));
            }
        }
        Ok(spec)
    }
}

async fn submit(engine: &Engine, object: Object) -> anyhow::Result<Object> {
    let (api, name) = (object.api(engine), object.stored.name_any());
    let replace = || async {
        let mut wanted = object.stored.clone();
        if engine.is_local() {
            let caller = apply::stage_caller(engine).await?;
            wanted.annotations_mut().insert(keys::CALLER.into(), caller);
        }
        api.replace(&name, &PostParams::default(), &wanted).await
    };
    let retries = |object: &Object| object.stored.data["spec"]["retries"].as_u64();
    match again_if_cut(replace).await {
        // An engine may have died between its commit and its answer.
        Err(conflict) if is_status(&conflict, 409) => (object.read_again(engine).await?)
            .filter(|now| retries(now) == retries(&object))
            .ok_or_else(|| conflict.into()),
        stored => Ok(Object {
            kind: object.kind,
            stored: stored?,
        }),
    }
}
