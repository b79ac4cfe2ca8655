//! Names and marks the object that an attempt makes, so that the attempt finds it again.

use kube::{Resource, ResourceExt};
use proa_api::json::text_of;
use proa_dag::ResourceStep;
use proa_records::history::{Started, digest};
use serde_json::{Value, json};

use super::{started, tuning};
use crate::names::{StepNames, word};
use crate::step::{Setback, Work};

/// Annotation: the step and attempt that made an object.
const MADE_BY: &str = "pipelines.proa.dev/made-by";
/// With its suffix, a generated name is a DNS label, as Kubernetes' are.
const MOST_PREFIX_BYTES: usize = 55;
const MOST_EXPERIMENT_PREFIX_BYTES: usize = 32;

impl Work<'_> {
    /// The step's object. One that it may create is given its name, its mark and its owner.
    pub(super) fn marked(&self, step: &ResourceStep) -> Result<Value, Setback> {
        let mut object = step.object.clone();
        let is_map = |value: &Value| value.is_object() || value.is_null();
        let meta = &object["metadata"];
        if !object.is_object() || !is_map(meta) || !is_map(&meta["annotations"]) {
            return Err(Setback::Fatal(
                "the manifest is not a Kubernetes object".into(),
            ));
        }
        if !step.verb.may_create() {
            return Ok(object);
        }
        let (run, is_experiment) = (&self.scope.run, object["kind"] == "Experiment");
        if step.is_ready_made && is_experiment {
            tuning::inherit(&mut object, run, self.task);
        }
        if step.is_shorthand {
            tuning::complete_budget(&mut object["spec"]);
        }
        let (meta, mark) = (&mut object["metadata"], self.mark());
        if step.is_ready_made {
            let name = format!("{}-{}", text_of(&meta["generateName"]), run.name_any());
            meta["generateName"] =
                (word(&name, MOST_EXPERIMENT_PREFIX_BYTES - 1, "step") + "-").into();
        }
        if let Some(prefix) = meta["generateName"].as_str()
            && meta["name"].as_str().is_none_or(str::is_empty)
        {
            let most = match is_experiment {
                true => MOST_EXPERIMENT_PREFIX_BYTES,
                false => MOST_PREFIX_BYTES,
            };
            let prefix = &prefix[..prefix.floor_char_boundary(most)];
            meta["name"] = generated_name(prefix, &mark).into();
        }
        meta["annotations"][MADE_BY] = mark.into();
        if step.is_owned {
            meta["ownerReferences"] = json!([run.owner_ref(&())]);
        }
        Ok(object)
    }

    pub(super) fn has_made(&self, object: &Value) -> bool {
        object["metadata"]["annotations"][MADE_BY] == self.mark()
    }

    /// `object` as work that this attempt has started, if it is that.
    pub(super) fn started(&self, object: &Value) -> Option<Started> {
        started::of(object).filter(|_| self.has_made(object))
    }

    fn mark(&self) -> String {
        mark(&self.names, self.progress.step.summary.status.attempts)
    }
}

pub fn mark(names: &StepNames, attempt: u32) -> String {
    format!("{}/{attempt}", names.task_run)
}

pub fn generated_name(prefix: &str, mark: &str) -> String {
    let hash = digest(mark);
    format!("{prefix}{}", &hash[hash.len() - 8..])
}
