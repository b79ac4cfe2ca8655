//! Each step's Pod, as far as it is known before a run.

use std::sync::Arc;

use proa_api::FieldPath;
use serde_json::{Value, json};

use super::{Action, Attempt, Task, TaskId, kube};
use crate::execution::{Inherited, Run, RunFacts};
use crate::model::{Call, Leaf, Work};
use crate::template::Hole;
use crate::value::{Bag, mentions};
use crate::{Kind, Pipeline};

/// Stands for what is known only at run time.
pub(crate) const UNKNOWN: &str = "${unknown}";

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub document: usize,
    pub field: FieldPath,
    pub step: String,
    /// Valid. In its images, commands and variables, `${unknown}` stands for a later value.
    pub pod: Value,
}

impl Pipeline {
    /// Each Pod template once. One that cannot be drawn up before a run is left out.
    pub fn samples(&self) -> Vec<Sample> {
        let drafts = self.drafts().into_iter();
        drafts
            .filter_map(|(leaf, step, mut pod)| {
                kube::check_rendered(&mut pod).ok()?;
                Some(Sample {
                    document: leaf.document,
                    field: leaf.field.clone(),
                    step,
                    pod,
                })
            })
            .collect()
    }

    /// The Pod of each leaf that a task uses, with that task's name. It has not been checked.
    pub(crate) fn drafts(&self) -> Vec<(&Leaf, String, Value)> {
        let names = self.parameters().iter().map(|it| &it.name);
        let claims = self.claims().iter();
        let run = Arc::new(Run {
            pipeline: Arc::new(self.clone()),
            facts: RunFacts {
                name: UNKNOWN.into(),
                namespace: UNKNOWN.into(),
                uid: UNKNOWN.into(),
                root: UNKNOWN.into(),
                claims: (claims.map(|(name, _)| (name.clone(), UNKNOWN.into()))).collect(),
                ..RunFacts::default()
            },
            arguments: unknown(names),
        });
        let attempt = Attempt {
            number: 0,
            pod_name: UNKNOWN.into(),
            task_uid: UNKNOWN.into(),
            folder: UNKNOWN.into(),
        };
        self.first_calls()
            .filter_map(|call| {
                let leaf = self.components[call.component].leaf()?;
                if !matches!(leaf.work, Work::V1(_) | Work::V2(_)) {
                    return None;
                }
                let (inputs, path) = (self.unknown_inputs(call, leaf), call.name.clone());
                let task = Task::new(TaskId(0), &run, call, path, inputs, Inherited::default());
                let Ok(Action::Pod(step)) = task.draft(&attempt) else {
                    return None;
                };
                Some((leaf, call.name.clone(), without_unknowns(step.pod)))
            })
            .collect()
    }

    /// The first task that uses each component.
    pub(crate) fn first_calls(&self) -> impl Iterator<Item = &Call> {
        let mut is_seen = vec![false; self.components.len()];
        let groups = self.components.iter().filter_map(|it| it.group());
        (groups.flat_map(|group| &group.calls))
            .filter(move |call| !std::mem::replace(&mut is_seen[call.component], true))
    }

    fn unknown_inputs(&self, call: &Call, leaf: &Leaf) -> Bag {
        let declared = &self.components[call.component].inputs;
        let used = leaf.holes.iter().filter_map(|hole| match hole {
            Hole::Input(name) => Some(name),
            _ => None,
        });
        let parameters = declared.parameters.iter();
        let plain = parameters.filter(|(_, port)| port.kind != Some(Kind::TaskConfig));
        let given = call.arguments.iter().map(|it| &it.name);
        let mut inputs = unknown(plain.map(|(name, _)| name).chain(given).chain(used));
        for (name, port) in &declared.artifacts {
            let artifact = port.artifact(name, UNKNOWN.into());
            inputs.artifacts.insert(name.clone(), [artifact].into());
        }
        inputs
    }
}

fn unknown<'a>(names: impl Iterator<Item = &'a String>) -> Bag {
    let value = Arc::new(Value::from(UNKNOWN));
    Bag {
        parameters: names.map(|name| (name.clone(), value.clone())).collect(),
        ..Bag::default()
    }
}

/// Drops each setting that holds an unknown. A volume becomes an empty one, to keep its mounts.
fn without_unknowns(mut pod: Value) -> Value {
    fn list(value: &mut Value) -> impl Iterator<Item = &mut Value> {
        value.as_array_mut().into_iter().flatten()
    }
    for volume in list(&mut pod["spec"]["volumes"]).filter(|it| mentions(it, UNKNOWN)) {
        *volume = json!({"name": volume["name"], "emptyDir": {}});
    }
    for key in kube::CONTAINER_LISTS {
        for container in list(&mut pod["spec"][key]).filter_map(Value::as_object_mut) {
            for (key, field) in container {
                match key.as_str() {
                    "name" | "image" | "command" | "args" => {}
                    "env" => list(field)
                        .filter(|it| mentions(&it["valueFrom"], UNKNOWN))
                        .for_each(|it| *it = json!({"name": it["name"], "value": UNKNOWN})),
                    _ => {
                        let mounts = list(field).filter_map(Value::as_object_mut);
                        for mount in mounts.filter(|_| key == "volumeMounts") {
                            mount.retain(|key, it| key != "subPath" || !mentions(it, UNKNOWN));
                        }
                        prune(field);
                    }
                }
            }
        }
    }
    prune(&mut pod["metadata"]);
    for (key, field) in pod["spec"].as_object_mut().into_iter().flatten() {
        if !kube::CONTAINER_LISTS.contains(&key.as_str()) {
            prune(field);
        }
    }
    pod
}

fn prune(value: &mut Value) {
    match value {
        Value::String(text) if text.contains(UNKNOWN) => *value = Value::Null,
        Value::Array(items) => items.retain(|item| !mentions(item, UNKNOWN)),
        Value::Object(fields) => fields.retain(|key, field| {
            prune(field);
            !key.contains(UNKNOWN)
        }),
        _ => {}
    }
}
