//! What every step of one run shares, and how it is set up. Every part can be repeated.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use kube::api::ListParams;
use kube::core::NamespaceResourceScope;
use kube::{Api, Resource, ResourceExt};
use proa_api::pipelines::Run;
use proa_artifacts::{Key, Store};
use proa_control::retrying;
use proa_dag::{Execution, Format, Pipeline, RunFacts};
use proa_records::history::RunRecord;
use serde_json::json;
use tokio::sync::watch;

use super::Reporter;
use crate::{Context, library, names, schedule, step};

/// Why a run's steps are stopped. Its exit tasks still run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    Cancelled,
    Deadline,
}

pub struct Scope {
    pub cx: Arc<Context>,
    /// As it was when this epoch began.
    pub run: Arc<Run>,
    pub uid: String,
    pub namespace: String,
    pub pipeline: Arc<Pipeline>,
    pub folder: Key,
    pub account: Option<String>,
    /// The records may hold steps of this run.
    pub has_past: bool,
    pub stop: watch::Sender<Option<Stop>>,
    /// Artifacts that a step has changed, by key, with that step's path.
    pub spoiled: watch::Sender<HashMap<String, String>>,
    pub notices: Vec<String>,
    /// If the run is an unfinished Trial's.
    pub trial: Option<Reporter>,
    /// The claims that the run makes for itself, by the pipeline's name for them.
    pub claims: BTreeMap<String, String>,
}

impl Scope {
    pub async fn open(cx: Arc<Context>, run: Arc<Run>) -> Result<(Arc<Self>, Execution), String> {
        let (uid, namespace) = (
            run.uid().unwrap_or_default(),
            run.namespace().unwrap_or_default(),
        );
        let mut record = RunRecord {
            uid: uid.clone(),
            namespace: namespace.clone(),
            name: run.name_any(),
            folder: None,
            owns_folder: false,
        };
        let note = async |record: &RunRecord| {
            let blobs = || library::digests(&run.spec);
            retrying("record a run", || {
                cx.history.note_run(record.clone(), blobs())
            })
            .await
        };
        // A webhook leaves the text in place when it cannot tell that Kubernetes is calling.
        if let Some(text) = &run.spec.pipeline {
            retrying("store a pipeline", || cx.history.store_blob(text.clone())).await;
        }
        let pipeline = match cx.library.pipeline(&run.spec.pipeline_digest).await {
            Ok(loaded) => loaded.pipeline,
            Err(message) => {
                note(&record).await;
                return Err(message);
            }
        };

        let (chosen, notice) = chosen_root(&cx, &run, &pipeline);
        record.owns_folder = chosen.is_none();
        let root = chosen.unwrap_or_else(|| cx.site.root(&namespace));
        let fresh = root.join(&names::unique(&run)).map_err(text)?;
        record.folder = Some(fresh.to_string());
        let known = note(&record).await.and_then(|known| known.folder);
        let folder = known.as_deref().map_or(Ok(fresh), Key::new).map_err(text)?;

        let asked = (run.spec.service_account_name.as_deref()).or(pipeline.service_account());
        let account = cx.site.account(&namespace, asked).await;
        let claims = (pipeline.claims().iter())
            .map(|(name, _)| (name.clone(), format!("{}-{name}", names::unique(&run))))
            .collect::<BTreeMap<_, _>>();
        let facts = RunFacts {
            // kfp 2's pipelines take theirs to be generated, and so never used twice.
            name: match pipeline.format() {
                Format::V1 => run.name_any(),
                Format::V2 => names::unique(&run),
            },
            display_name: (run.spec.display_name.clone()).unwrap_or_else(|| run.name_any()),
            namespace: namespace.clone(),
            uid: uid.clone(),
            created: run
                .creation_timestamp()
                .map(|time| time.0)
                .unwrap_or_default(),
            scheduled: run.spec.scheduled_time.as_ref().map(|time| time.0),
            root: cx.site.store().uri(&root),
            service_account: account.clone(),
            claims: claims.clone(),
        };
        let mut arguments = cx.library.arguments(&run.spec).await?;
        schedule::expand(&run, &mut arguments);
        let execution = Execution::new(pipeline.clone(), arguments, facts).map_err(text)?;
        let scope = Self {
            trial: Reporter::of(&cx, &run, &pipeline).await?,
            cx,
            run,
            uid,
            namespace,
            pipeline,
            folder,
            account,
            has_past: known.is_some(),
            stop: watch::Sender::new(None),
            spoiled: watch::Sender::default(),
            notices: Vec::from_iter(notice),
            claims,
        };
        scope.make_claims().await?;
        Ok((Arc::new(scope), execution))
    }

    pub fn epoch(&self) -> u32 {
        self.run.spec.retries
    }

    pub fn store(&self) -> &Store {
        self.cx.site.store()
    }

    /// Objects of the run's namespace, with proa's own rights.
    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.cx.client.clone(), &self.namespace)
    }

    /// Selects the run's TaskRuns and Pods.
    pub fn children(&self) -> ListParams {
        names::children(&self.run.name_any(), &self.uid)
    }

    /// They go with the Run, so that a retry finds what earlier steps wrote.
    async fn make_claims(&self) -> Result<(), String> {
        for (name, spec) in self.pipeline.claims() {
            let claim = json!({
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "metadata": {"name": self.claims[name], "ownerReferences": [self.run.owner_ref(&())]},
                "spec": spec,
            });
            (step::ensure_claim(self, claim).await)
                .map_err(|message| format!("cannot make the claim `{name}`: {message}"))?;
        }
        Ok(())
    }
}

/// The root that the run or its pipeline asks for, or else a notice if that cannot be used.
fn chosen_root(cx: &Context, run: &Run, pipeline: &Pipeline) -> (Option<Key>, Option<String>) {
    let (site, namespace) = (&cx.site, run.namespace().unwrap_or_default());
    let asked = run.spec.pipeline_root.as_deref().or(pipeline.root());
    let Some(root) = asked.filter(|root| !root.is_empty()) else {
        return (None, None);
    };
    let key = (site.locate(run, root)).filter(|key| site.may_write(&namespace, key));
    let notice = key.is_none().then(|| {
        let own = site.store().uri(&site.root(&namespace));
        format!("the pipeline root `{root}` is outside proa's store, so artifacts go to {own}")
    });
    (key, notice)
}

fn text(error: impl ToString) -> String {
    error.to_string()
}
