//! `proa clean`: removes old work, but for what is still in use.

mod plan;

use clap::Args;
use indicatif::HumanBytes;
use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::ListParams;
use proa_api::json::{items, text_of};
use proa_api::{katib, keys};
use serde_json::Value;

use super::delete::delete;
use super::model::api::Api;
use super::model::lineage::lineage_of;
use crate::follow::ending;
use crate::objects::{self, Object};
use crate::output;
use crate::pipelines::Reader;
use crate::place::Place;
use plan::{Item, Plan};

const KINDS: [&str; 7] = [
    "Experiment",
    "Run",
    "Trial",
    "ModelTask",
    "PredictionJob",
    "Job",
    "Pod",
];

#[derive(Args)]
pub struct Clean {
    /// What ended this long ago or more, such as `30d` or `12h`
    #[arg(long, value_name = "TIME", value_parser = age)]
    older_than: SignedDuration,
    /// Also remove the runs that hold the cache's newest results
    #[arg(long)]
    cache: bool,
    /// Also remove models' versions, but for those that are deployed, and each model's newest, back to one that has not failed
    #[arg(long)]
    versions: bool,
    /// Remove it. Without this, it is only shown
    #[arg(short, long)]
    yes: bool,
}

fn age(text: &str) -> Result<SignedDuration, &'static str> {
    katib::duration(text)
        .filter(|age| !age.is_negative())
        .ok_or("write a time with its unit, such as `30d` or `12h`")
}

impl Clean {
    pub async fn run(self, place: &Place) -> anyhow::Result<()> {
        let api = Api::start(place).await?;
        let cutoff = Timestamp::now()
            .checked_sub(self.older_than)
            .unwrap_or(Timestamp::MIN);
        let mut plan = survey(&api, cutoff).await?;
        let versions = self.weigh_models(&api, cutoff, &mut plan).await?;
        self.weigh_runs(&api, &mut plan).await?;
        let (doomed, spared) = plan.settle();

        let row = |item: &Item| {
            vec![
                item.object.title(),
                item.ended
                    .map_or(String::new(), |time| time.strftime("%F %R").to_string()),
                size(item.footprint.bytes),
            ]
        };
        let mut rows: Vec<_> = doomed.iter().map(row).collect();
        rows.extend(
            versions
                .iter()
                .map(|(title, _)| vec![format!("model {title}")]),
        );
        output::section(
            "Kept",
            spared
                .iter()
                .map(|(item, why)| vec![item.object.title(), why.clone()])
                .collect(),
        )?;
        if rows.is_empty() {
            note!("Nothing to remove in the namespace `{}`.", api.namespace);
            return Ok(());
        }
        output::section("To remove", rows)?;
        outln!()?;
        if !self.yes {
            let bytes = HumanBytes(doomed.iter().map(|item| item.footprint.bytes).sum());
            note!("Nothing was removed. `--yes` removes these, with {bytes} of runs' files.");
            return Ok(());
        }
        let mut objects = Vec::new();
        for item in doomed {
            // It may have been retried or resumed meanwhile.
            let version = item.object.stored.resource_version();
            let now = item.object.read_again(&api.engine).await?;
            if now.is_some_and(|now| now.stored.resource_version() == version) {
                objects.push(item.object);
            }
        }
        delete(&api.engine, &objects).await?;
        for (title, path) in versions {
            match api.delete(&path).await {
                Ok(_) => outln!("{} deleted", output::plain(&title))?,
                // A batch job may be using it.
                Err(error) => note!("{} was kept: {error}", output::plain(&title)),
            }
        }
        Ok(())
    }

    /// Spares the runs whose files a service or the cache uses.
    async fn weigh_runs(&self, api: &Api, plan: &mut Plan) -> anyhow::Result<()> {
        let mut served = Vec::new();
        each(api, "InferenceService", ListParams::default(), |service| {
            served.push((service.stored.data["spec"].to_string(), service.title()))
        })
        .await?;
        for run in plan.runs_at_risk() {
            let footprint = Reader::new(&api.engine, &run).footprint().await?;
            let reads_it = |(spec, _): &&(String, String)| {
                footprint
                    .folder
                    .as_ref()
                    .is_some_and(|folder| spec.contains(&format!("{folder}/")))
            };
            if let Some((_, service)) = served.iter().find(reads_it) {
                plan.spare(
                    "Run",
                    &run.stored.name_any(),
                    format!("{service} serves its files"),
                );
            } else if footprint.is_cached && !self.cache {
                plan.spare(
                    "Run",
                    &run.stored.name_any(),
                    "the cache has its results; `--cache` removes it too".into(),
                );
            }
            plan.measure(&run, footprint);
        }
        Ok(())
    }

    /// Spares what deployed versions came from. Gives the versions to remove, with their paths.
    async fn weigh_models(
        &self,
        api: &Api,
        cutoff: Timestamp,
        plan: &mut Plan,
    ) -> anyhow::Result<Vec<(String, String)>> {
        let mut old = Vec::new();
        if !api.exists().await? {
            return Ok(old);
        }
        for model in api.models().await? {
            let found = api.with_versions(model).await?;
            let has_failed = |version: &&Value| {
                items(&version["endpoints"]).any(|one| one["status"] == "failed")
            };
            let newest_sound = found.versions.iter().take_while(has_failed).count();
            for (index, version) in found.versions.iter().enumerate() {
                let title = found.title(version);
                let is_active = |endpoint: &Value| {
                    !matches!(endpoint["status"].as_str(), Some("terminated" | "failed"))
                };
                if items(&version["endpoints"]).any(is_active) {
                    let lineage = lineage_of(version);
                    let why = format!("the deployed {title} came from it");
                    for run in &lineage.runs {
                        plan.spare("Run", &run.name, why.clone());
                    }
                    for trial in &lineage.trials {
                        plan.spare("Experiment", &trial.experiment, why.clone());
                    }
                } else if self.versions
                    && index > newest_sound
                    && text_of(&version["created_at"])
                        .parse()
                        .is_ok_and(|time: Timestamp| time <= cutoff)
                {
                    old.push((
                        title,
                        format!("{}/versions/{}", found.path(), version["id"]),
                    ));
                }
            }
        }
        Ok(old)
    }
}

async fn survey(api: &Api, cutoff: Timestamp) -> anyhow::Result<Plan> {
    let (mut plan, mut sources) = (Plan::new(cutoff), Vec::new());
    for kind in KINDS {
        // An Experiment's trials, and their Jobs and Pods, may be many, and go with it.
        let own = match kind {
            "Trial" | "Job" | "Pod" => {
                ListParams::default().labels(&format!("!{}", keys::EXPERIMENT_LABEL))
            }
            _ => ListParams::default(),
        };
        each(api, kind, own, |object| {
            let source = object.stored.data["spec"]["warmStart"]["experimentName"].as_str();
            if let Some(source) = source.filter(|_| ending(&object).is_none()) {
                sources.push((source.to_owned(), object.title()));
            }
            plan.add(object);
        })
        .await?;
    }
    for (source, user) in sources {
        plan.spare(
            "Experiment",
            &source,
            format!("{user} starts from its results"),
        );
    }
    Ok(plan)
}

fn size(bytes: u64) -> String {
    if bytes == 0 {
        String::new()
    } else {
        HumanBytes(bytes).to_string()
    }
}

/// A cluster may lack a kind.
async fn each(
    api: &Api,
    kind: &str,
    params: ListParams,
    mut take: impl FnMut(Object),
) -> anyhow::Result<()> {
    let kind = objects::kind(kind)?;
    let all = objects::api(&api.engine, kind, Some(&api.namespace));
    let listed = objects::list(&all, params, |stored| {
        take(Object { kind, stored });
        Ok(())
    });
    match listed.await {
        Err(error) if objects::is_not_found(&error) => Ok(()),
        listed => listed,
    }
}
