//! Writes down where a model came from, as a step registers it.

use std::collections::{BTreeMap, VecDeque};

use kube::ResourceExt;
use proa_api::json::text_of;
use proa_api::katib::Trial;
use proa_api::lineage::{DataOrigin, Lineage, RunOrigin, TrialOrigin};
use proa_api::pipelines::{Artifact, Run, TaskPhase};
use proa_api::{choices, keys, metadata};
use proa_control::{error_text, retrying};
use proa_records::history::Step;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::run::{Scope, trial_of};
use crate::{answered, shortened};

/// `run://RUN/STEP/OUTPUT`, for a pipeline whose steps cannot pass a URI on.
const REFERENCE: &str = "run://";
const MOST_RUNS: usize = 10;
const MOST_TRIALS: usize = 20;
const MOST_DATA: usize = 50;
const MOST_VALUES: usize = 50;
const MOST_VALUE_BYTES: usize = 200;
const PAGE: u32 = 200;
/// Kinds of artifact that tell about data, and are none.
const REPORTS: [&str; 5] = [
    Artifact::METRICS,
    "system.ClassificationMetrics",
    "system.SlicedClassificationMetrics",
    "system.HTML",
    "system.Markdown",
];

/// Completes the `register` of a ModelTask that the step at `path` makes.
pub async fn add_to(register: &mut Value, scope: &Scope, path: &str) -> Result<(), String> {
    let (mut run, mut uri) = ((*scope.run).clone(), text_of(&register["storageUri"]));
    if let Some(reference) = uri.strip_prefix(REFERENCE) {
        (run, uri) = resolve(scope, reference).await?;
        register["storageUri"] = uri.as_str().into();
    }
    let mut tracer = Tracer {
        scope,
        model: uri,
        lineage: Lineage::default(),
        pending: VecDeque::new(),
    };
    tracer.visit(&run, Some(path)).await?;
    while let Some(run) = tracer
        .pending
        .pop_front()
        .filter(|_| tracer.lineage.runs.len() < MOST_RUNS)
    {
        tracer.visit(&run, None).await?;
    }
    register["lineage"] = json!(tracer.lineage);
    Ok(())
}

async fn resolve(scope: &Scope, reference: &str) -> Result<(Run, String), String> {
    let parts = reference
        .split_once('/')
        .and_then(|(run, rest)| Some((run, rest.rsplit_once('/')?)));
    let (name, (path, output)) = parts.ok_or(format!(
        "write `{REFERENCE}RUN/STEP/OUTPUT`, not `{REFERENCE}{reference}`"
    ))?;
    let run = find::<Run>(scope, name)
        .await?
        .ok_or(format!("there is no run `{name}`"))?;
    let mut paths = Vec::new();
    let is_meant = |step: &Step| {
        paths.push(step.summary.path.clone());
        format!("/{}", step.summary.path).ends_with(&format!("/{path}"))
    };
    let step = match &succeeded(scope, &run, is_meant).await[..] {
        [only] => only.clone(),
        [] => {
            return Err(format!(
                "no step `{path}` of the run `{name}` has succeeded; {}",
                choices(path, paths.iter().map(String::as_str))
            ));
        }
        [first, ..] => {
            return Err(format!(
                "`{path}` means several steps; give a whole path, such as `{}`",
                first.summary.path
            ));
        }
    };
    let artifacts = &step.detail.outputs.artifacts;
    // kfp 1.8 puts the step's name before its outputs'.
    let prefixed = format!("{}-{output}", path.rsplit('/').next().unwrap_or(path));
    let found = artifacts
        .get(output)
        .or(artifacts.get(&prefixed))
        .and_then(|all| all.first());
    let found = found.ok_or_else(|| {
        format!(
            "the step `{path}` has no artifact `{output}`; {}",
            choices(output, artifacts.keys().map(String::as_str))
        )
    })?;
    Ok((run, found.uri.clone()))
}

struct Tracer<'a> {
    scope: &'a Scope,
    model: String,
    lineage: Lineage,
    /// The runs of best trials.
    pending: VecDeque<Run>,
}

impl Tracer<'_> {
    /// Notes the step that wrote the model and those before it. Where none did, it notes those
    /// before `last`, or else all.
    async fn visit(&mut self, run: &Run, last: Option<&str>) -> Result<(), String> {
        let scope = self.scope;
        let writes_it = |step: &Step| {
            step.detail
                .outputs
                .artifacts
                .values()
                .flatten()
                .any(|one| one.uri == self.model)
        };
        let maker = succeeded(scope, run, writes_it).await.into_iter().next();
        let pipeline = scope
            .cx
            .library
            .pipeline(&run.spec.pipeline_digest)
            .await?
            .pipeline;
        let upstream = maker
            .as_ref()
            .map(|step| &*step.summary.path)
            .or(last)
            .map(|path| pipeline.upstream(path));
        let arguments = scope.cx.library.arguments(&run.spec).await?;
        let defaults = pipeline
            .parameters()
            .iter()
            .filter_map(|one| Some((&one.name, one.default.as_ref()?)));
        self.lineage.runs.push(RunOrigin {
            name: run.name_any(),
            uid: run.uid().unwrap_or_default(),
            pipeline: shortened(pipeline.name(), MOST_VALUE_BYTES),
            parameters: texts(defaults.chain(&arguments)),
            step: maker.iter().map(|step| step.summary.path.clone()).collect(),
            is_chosen: maker.iter().any(|step| step.summary.started.is_some()),
            step_parameters: texts(
                maker
                    .iter()
                    .filter(|step| step.summary.started.is_none())
                    .flat_map(|step| &step.detail.inputs.parameters),
            ),
        });
        if let Some(trial) = trial_of(&scope.cx, run).await? {
            self.note_trial(&trial);
        }
        let mut searches = Vec::new();
        succeeded(scope, run, |step| {
            if upstream
                .as_ref()
                .is_none_or(|upstream| upstream.has(&step.summary.path))
            {
                self.note_data(run, step);
                searches.extend(
                    step.summary
                        .started
                        .as_ref()
                        .and_then(|started| started.best_trial.clone()),
                );
            }
            false
        })
        .await;
        for name in searches.iter().take(MOST_TRIALS) {
            if let Some(trial) = find::<Trial>(scope, name).await? {
                self.note_trial(&trial);
                if trial.runs_pipeline() {
                    self.pending.extend(find::<Run>(scope, name).await?);
                }
            }
        }
        Ok(())
    }

    fn note_trial(&mut self, trial: &Trial) {
        let (name, trials) = (trial.name_any(), &mut self.lineage.trials);
        if trials.len() < MOST_TRIALS && trials.iter().all(|known| known.name != name) {
            let pair =
                |name: &str, value: &str| (name.to_owned(), shortened(value, MOST_VALUE_BYTES));
            let metrics = trial
                .spec
                .objective
                .metric_names()
                .filter_map(|name| Some(pair(name, trial.value(name)?)));
            trials.push(TrialOrigin {
                experiment: trial
                    .labels()
                    .get(keys::EXPERIMENT_LABEL)
                    .cloned()
                    .unwrap_or_default(),
                parameters: trial
                    .spec
                    .parameter_assignments
                    .iter()
                    .map(|one| pair(&one.name, &one.value))
                    .take(MOST_VALUES)
                    .collect(),
                metrics: metrics.take(MOST_VALUES).collect(),
                name,
            });
        }
    }

    fn note_data(&mut self, run: &Run, Step { summary, detail }: &Step) {
        let stamp = |uri: &str| {
            detail
                .stamps
                .get(self.scope.cx.site.locate(run, uri)?.as_str())
                .cloned()
        };
        let artifacts = [&detail.inputs, &detail.outputs]
            .into_iter()
            .flat_map(|values| values.artifacts.values().flatten());
        let artifacts = artifacts
            .filter(|one| {
                one.uri != self.model
                    && one.schema_title != "system.Model"
                    && !REPORTS.contains(&&*one.schema_title)
            })
            .map(|one| (one.uri.clone(), stamp(&one.uri).unwrap_or_default()));
        let mounted = detail.claims.keys().filter(|_| !detail.makes_claim);
        let claims = mounted.map(|claim| (format!("pvc://{claim}"), String::new()));
        for (uri, version) in detail
            .files
            .clone()
            .into_iter()
            .chain(artifacts)
            .chain(claims)
        {
            let data = &mut self.lineage.data;
            if data.len() < MOST_DATA && data.iter().all(|known| known.uri != uri) {
                data.push(DataOrigin {
                    uri,
                    version,
                    step: summary.path.clone(),
                    run: run.name_any(),
                });
            }
        }
    }
}

/// The steps of `run` that have succeeded and that `keep` wants, in the order of their ends.
async fn succeeded(scope: &Scope, run: &Run, mut keep: impl FnMut(&Step) -> bool) -> Vec<Step> {
    let (mut kept, mut after) = (Vec::new(), 0);
    loop {
        let read = || {
            scope
                .cx
                .history
                .steps(run.uid().unwrap_or_default(), run.spec.retries, after, PAGE)
        };
        let page = retrying("read a run's steps", read).await;
        let Some((last, _)) = page.last() else {
            return kept;
        };
        after = *last;
        let steps = page.into_iter().map(|(_, step)| step);
        kept.extend(
            steps.filter(|step| step.summary.status.phase == TaskPhase::Succeeded && keep(step)),
        );
    }
}

async fn find<K>(scope: &Scope, name: &str) -> Result<Option<K>, String>
where
    K: kube::Resource<DynamicType = (), Scope = kube::core::NamespaceResourceScope>
        + Clone
        + DeserializeOwned
        + std::fmt::Debug,
{
    if !metadata::is_dns_name(name) {
        return Ok(None);
    }
    let api = scope.api::<K>();
    answered("trace a model", || api.get_opt(name))
        .await
        .map_err(|error| error_text(&error))
}

fn texts<'a>(values: impl Iterator<Item = (&'a String, &'a Value)>) -> BTreeMap<String, String> {
    let all =
        values.map(|(name, value)| (name.clone(), shortened(&text_of(value), MOST_VALUE_BYTES)));
    all.collect::<BTreeMap<_, _>>()
        .into_iter()
        .take(MOST_VALUES)
        .collect()
}
