//! Guards input artifacts where steps read them in place.
//!
//! Kubeflow gives each step a copy, so a step may well move or edit its input. That is no
//! failure of its own, but no later step may take what is left for the original.

use std::collections::HashSet;

use proa_artifacts::{Entry, Key};
use proa_dag::{PodStep, Task};

use super::outputs;
use crate::run::Scope;

pub struct Before(Vec<(Key, Vec<Entry>)>);

impl Before {
    pub async fn of(scope: &Scope, task: &Task, step: &PodStep) -> Result<Self, String> {
        let mut inputs = Vec::new();
        if step.has_fixed_paths || !scope.cx.site.reads_in_place() {
            return Ok(Self(inputs));
        }
        for key in outputs::keys(scope, &task.inputs) {
            if let Some(culprit) = scope.spoiled.borrow().get(key.as_str()) {
                return Err(format!(
                    "its input {} was changed by `{culprit}`; on one machine steps share an \
                     artifact's files, so have that step work on a copy",
                    scope.store().uri(&key)
                ));
            }
            if let Ok(Some(files)) = scope.store().list(&key).await {
                inputs.push((key, files));
            }
        }
        Ok(Self(inputs))
    }

    /// The inputs of which a file has changed or gone. New files, such as an index, do no harm.
    pub async fn spoiled(self, scope: &Scope) -> Vec<String> {
        let mut spoiled = Vec::new();
        for (key, before) in self.0 {
            let now = scope.store().list(&key).await.unwrap_or_default();
            let now: HashSet<Entry> = now.into_iter().flatten().collect();
            if !before.iter().all(|file| now.contains(file)) {
                spoiled.push(key.to_string());
            }
        }
        spoiled
    }
}
