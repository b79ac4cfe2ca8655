//! A step that is ready, and what each attempt at it must do.

pub mod best;
mod identity;
pub mod kube;
pub mod pod;
pub mod query;
mod report;
pub mod resource;
pub mod retry;
pub mod sample;

use std::sync::Arc;
use std::time::Duration;

use proa_api::pipelines::{Artifact, Values};
use serde_json::{Map, Value};

use crate::execution::{Caller, Failure, Inherited, Run};
use crate::model::{ArtifactPort, Call, Component, Leaf, Work};
use crate::template::{Hole, Late, Shape};
use crate::value::{Bag, Found};
use crate::{PodStep, ResourceStep, Retry, v2};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TaskId(pub(crate) u64);

#[derive(Clone, Debug)]
pub struct Task {
    pub id: TaskId,
    /// Unique in the run, and the same on every replay, as in `for-loop-2[3]/train`.
    pub path: String,
    /// For display.
    pub name: String,
    /// The declared ones that have a value, with defaults applied.
    pub inputs: Values,
    /// An exit task or `onExit`, or inside one.
    pub is_cleanup: bool,
    /// The highest epoch given to `finish` for anything upstream.
    pub epoch: u32,
    pub retry: Retry,
    pub caching: Caching,
    /// The pipeline turns caching off for it, which goes for its trials too.
    pub shuns_cache: bool,
    pub(crate) run: Arc<Run>,
    component: usize,
    /// Every argument, declared or not.
    pub(crate) bound: Bag,
    /// Arguments that name an attempt's files.
    pub(crate) late: Vec<(String, Shape)>,
    cache_key: Option<String>,
    main_failure: Option<Arc<Failure>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caching {
    /// With the reason.
    Off(String),
    On {
        most_age: Option<Duration>,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Attempt {
    /// From 0.
    pub number: u32,
    pub pod_name: String,
    pub task_uid: String,
    /// The URI of a fresh folder in the store.
    pub folder: String,
}

#[derive(Clone, Debug)]
pub enum Action {
    Pod(PodStep),
    Resource(ResourceStep),
    /// Nothing to do: these are the outputs.
    Import(Values),
}

impl Attempt {
    pub(crate) fn uri(&self, name: &str) -> String {
        format!("{}/{name}", self.folder.trim_end_matches('/'))
    }
}

impl Task {
    pub(crate) fn new(
        id: TaskId,
        run: &Arc<Run>,
        call: &Call,
        path: String,
        bound: Bag,
        inherited: Inherited,
    ) -> Self {
        let component = &run.pipeline.components[call.component];
        let parameters = (bound.parameters.iter())
            .filter(|(name, it)| component.inputs.parameters.contains_key(*name) && !it.is_null())
            .map(|(name, value)| (name.clone(), (**value).clone()));
        let artifacts = (bound.artifacts.iter())
            .filter(|(_, list)| list.iter().all(|it| raw_text(it).is_none()))
            .map(|(name, list)| (name.clone(), list.to_vec()));
        let leaf = leaf_of(component);
        let mut task = Self {
            id,
            path,
            name: call.label.clone(),
            inputs: Values {
                parameters: parameters.collect(),
                artifacts: artifacts.collect(),
            },
            is_cleanup: inherited.is_cleanup,
            epoch: inherited.epoch,
            retry: leaf.retry.clone().or(inherited.retry).unwrap_or_default(),
            caching: leaf.caching.clone(),
            shuns_cache: call.is_uncached,
            run: run.clone(),
            component: call.component,
            bound,
            late: (call.arguments.iter())
                .filter_map(|it| Some((it.name.clone(), it.late.clone()?)))
                .collect(),
            cache_key: call.cache_key.clone(),
            main_failure: inherited.main_failure,
        };
        let objection = match &leaf.work {
            _ if matches!(leaf.caching, Caching::Off(_)) => None,
            _ if call.is_uncached => Some(kube::CACHING_IS_OFF),
            _ if task.is_cleanup => Some("an exit task always runs"),
            Work::V2(container) if container.uses_workspace(&task) => Some(kube::MOUNTS_A_VOLUME),
            _ => None,
        };
        if let Some(why) = objection {
            task.caching = Caching::Off(why.into());
        }
        task
    }

    /// What to do for one attempt, or why it cannot be done.
    pub fn action(&self, attempt: &Attempt) -> Result<Action, String> {
        let mut action = self.draft(attempt)?;
        if let Action::Pod(step) = &mut action {
            kube::check_rendered(&mut step.pod)?;
        }
        Ok(action)
    }

    fn draft(&self, attempt: &Attempt) -> Result<Action, String> {
        match &leaf_of(self.component()).work {
            Work::V1(container) => container.render(self, attempt).map(Action::Pod),
            Work::V2(container) => container.render(self, attempt).map(Action::Pod),
            Work::Importer(importer) => importer.render(self, attempt).map(Action::Import),
            Work::CreateClaim => v2::create_claim(self, attempt).map(Action::Resource),
            Work::Ready(ready) => ready.render(self, attempt).map(Action::Resource),
            Work::Resource(resource) => resource.render(self, attempt).map(Action::Resource),
        }
    }

    pub(crate) fn component(&self) -> &Component {
        &self.run.pipeline.components[self.component]
    }

    /// Fills the holes that both formats have.
    pub(crate) fn fill(&self, hole: &Hole, attempt: &Attempt) -> Found {
        match hole {
            Hole::Input(name) | Hole::Argument(name) => self.bound.parameter(name),
            Hole::Late(Late::PodName) => Ok(Arc::new(attempt.pod_name.as_str().into())),
            Hole::Late(Late::Retries) => Ok(Arc::new(attempt.number.into())),
            _ => {
                let caller = Caller {
                    path: &self.path,
                    label: &self.name,
                    is_cleanup: self.is_cleanup,
                    main_failure: self.main_failure.as_deref(),
                };
                self.run.fill(hole, caller)
            }
        }
    }
}

fn leaf_of(component: &Component) -> &Leaf {
    component.leaf().expect("only a leaf becomes a task")
}

impl ArtifactPort {
    pub(crate) fn artifact(&self, name: &str, uri: String) -> Artifact {
        Artifact {
            name: name.into(),
            uri,
            schema_title: self.title.clone(),
            schema_version: self.version.clone(),
            metadata: Map::new(),
        }
    }
}

/// Text that travels as an artifact until a step needs it as a file. It has no URI.
pub(crate) fn raw_artifact(text: String) -> Artifact {
    Artifact {
        metadata: Map::from_iter([("raw".into(), Value::from(text))]),
        ..Artifact::default()
    }
}

pub(crate) fn raw_text(artifact: &Artifact) -> Option<&str> {
    let text = artifact.metadata.get("raw")?.as_str();
    text.filter(|_| artifact.uri.is_empty())
}
