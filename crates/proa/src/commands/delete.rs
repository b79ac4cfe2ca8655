//! `proa delete`. It returns once the objects, and so their processes, have gone.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use kube::api::{DeleteParams, ListParams};

use crate::client::{Engine, again_if_cut};
use crate::exit::bad_input;
use crate::manifests::Manifests;
use crate::objects::{self, Object};
use crate::place::Place;

#[derive(Args)]
pub struct Delete {
    /// `KIND NAME…`, `KIND/NAME…`, or names of Runs, Experiments, Trials, Jobs or Pods
    #[arg(
        value_name = "NAME",
        required_unless_present = "filename",
        conflicts_with = "filename"
    )]
    words: Vec<String>,
    /// Delete what this file describes
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,
    /// Delete the objects of KIND that have these labels
    #[arg(short = 'l', long, conflicts_with_all = ["filename", "all"], value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,
    /// Delete every object of KIND in the namespace
    #[arg(long, conflicts_with = "filename")]
    all: bool,
}

impl Delete {
    pub async fn run(self, place: &Place) -> anyhow::Result<()> {
        let engine = Engine::start(place).await?;
        delete(&engine, &self.find(&engine, place).await?).await
    }

    /// Everything is found before anything is deleted.
    async fn find(&self, engine: &Engine, place: &Place) -> anyhow::Result<Vec<Object>> {
        let mut found = Vec::new();
        let manifests = Manifests::read(&self.filename, place);
        manifests.report()?;
        if let Some(pipeline) = manifests.pipelines.first() {
            return Err(bad_input(
                format!("{} is a pipeline, which may have many runs", pipeline.file),
                "name the run; `proa get runs` lists them",
            ));
        }
        for manifest in &manifests.all {
            found.push(
                objects::find(
                    engine,
                    Some(manifest.kind),
                    manifest.name(),
                    manifest.namespace(),
                )
                .await?,
            );
        }
        let Some((first, names)) = self.words.split_first() else {
            return Ok(found);
        };
        match (
            objects::kind(first),
            names,
            self.all || self.selector.is_some(),
        ) {
            (kind, [], true) => {
                let kind = kind?;
                let params = ListParams {
                    label_selector: self.selector.clone(),
                    ..ListParams::default()
                };
                let keep = |mut stored: kube::api::DynamicObject| {
                    stored.data.take();
                    found.push(Object { kind, stored });
                    Ok(())
                };
                objects::list(
                    &objects::api(engine, kind, Some(place.namespace())),
                    params,
                    keep,
                )
                .await?;
            }
            (_, _, true) => {
                return Err(bad_input(
                    "`--all` and `-l` take a kind and no names",
                    "remove the names, or the flag",
                ));
            }
            (Ok(kind), [], false) => {
                return Err(bad_input(
                    format!("no {} is named", kind.kind),
                    "add names, `-l` or `--all`",
                ));
            }
            (Ok(kind), names, false) => {
                for name in names {
                    found.push(objects::find(engine, Some(kind), name, place.namespace()).await?);
                }
            }
            (Err(_), _, false) => {
                for word in &self.words {
                    found.push(objects::find_by_word(engine, word, place.namespace()).await?);
                }
            }
        }
        Ok(found)
    }
}

pub async fn delete(engine: &Engine, doomed: &[Object]) -> anyhow::Result<()> {
    for object in doomed {
        let api = object.api(engine);
        let delete = || {
            proa_control::delete(
                &engine.kube,
                api.resource_url(),
                &object.stored.metadata,
                DeleteParams::foreground(),
            )
        };
        again_if_cut(delete).await?;
    }
    let pause = Duration::from_millis(if engine.is_local() { 20 } else { 250 });
    for object in doomed {
        while object.read_again(engine).await?.is_some() {
            tokio::time::sleep(pause).await;
        }
        outln!("{} deleted", object.title())?;
    }
    Ok(())
}
