//! Works out a task's inputs from its group's inputs and its siblings' outputs.

use std::collections::BTreeMap;
use std::sync::Arc;

use proa_api::pipelines::Artifact;
use serde_json::{Value, json};

use super::scope::{End, Scope};
use super::{Caller, Failure, Run};
use crate::model::{Argument, ArtifactSource, Call, Component, Port};
use crate::step::raw_artifact;
use crate::template::{Fill, Hole};
use crate::value::{self, Bag, Copies, Found, Gap};

/// A gap is kept, not reported: a false condition or a default may make it harmless.
pub(super) type Arguments = BTreeMap<String, Found>;

pub(super) enum Item {
    Value(Arc<Value>),
    Artifact(Arc<[Artifact]>),
}

pub(super) struct Resolver<'a> {
    run: &'a Run,
    scope: &'a Scope,
    call: &'a Call,
    path: &'a str,
    item: Option<&'a Item>,
    main_failure: Option<Arc<Failure>>,
}

impl<'a> Resolver<'a> {
    pub fn new(
        run: &'a Run,
        scope: &'a Scope,
        call: &'a Call,
        path: &'a str,
        item: Option<&'a Item>,
    ) -> Self {
        Self {
            run,
            scope,
            call,
            path,
            item,
            main_failure: scope.main_failure(call),
        }
    }

    /// The outputs of a group whose tasks have all ended. One whose producer did not run is left out.
    pub fn outputs(run: &Run, scope: &Scope) -> Result<Bag, String> {
        let nobody = Call::default();
        let resolver = Resolver::new(run, scope, &nobody, &scope.inherited.prefix, None);
        let (group, mut outputs) = (scope.group(run), Bag::default());
        for (name, shapes) in &group.parameters {
            let mut values = shapes
                .iter()
                .map(|it| it.share(&|hole| resolver.fill(hole)));
            if let Some(value) = values.find(|it| !matches!(it, Err(Gap::Absent(_)))) {
                outputs.parameters.insert(name.clone(), value?);
            }
        }
        for (name, sources) in &group.artifacts {
            let lists: Vec<_> = (sources.iter().flat_map(|it| resolver.artifacts(it))).collect();
            if !lists.is_empty() {
                outputs
                    .artifacts
                    .insert(name.clone(), lists.concat().into());
            }
        }
        Ok(outputs)
    }

    pub fn fill(&self, hole: &Hole) -> Found {
        match (hole, self.item) {
            (Hole::Input(name), _) => self.scope.inputs.parameter(name),
            (Hole::Output(task, name), _) => {
                self.output(*task, name, |outputs| outputs.parameters.get(name))
            }
            (Hole::FinalStatus(task), _) => Ok(Arc::new(self.final_status(*task))),
            (Hole::Status(task), _) => Ok(Arc::new(json!(match self.scope.ended(*task) {
                End::Succeeded(_) => "Succeeded",
                End::Skipped => "Skipped",
                End::Omitted { .. } => "Omitted",
                End::Failed(_) | End::Cancelled => "Failed",
            }))),
            (Hole::Item(keys), Some(Item::Value(item))) => select(item.clone(), keys),
            _ => {
                let caller = Caller {
                    path: self.path,
                    label: &self.call.label,
                    is_cleanup: self.scope.inherited.is_cleanup || self.call.is_exit(),
                    main_failure: self.main_failure.as_deref(),
                };
                self.run.fill(hole, caller)
            }
        }
    }

    pub fn fill_with(&self, hole: &Hole, arguments: &Arguments) -> Found {
        match hole {
            Hole::Argument(name) if let Some(found) = arguments.get(name) => found.clone(),
            _ => self.fill(hole),
        }
    }

    fn output<T: Clone + 'a>(
        &self,
        task: usize,
        name: &str,
        pick: impl Fn(&'a Bag) -> Option<&'a T>,
    ) -> Result<T, Gap> {
        let producer = &self.scope.group(self.run).calls[task].name;
        match self.scope.ended(task) {
            End::Succeeded(outputs) => (pick(outputs).cloned())
                .ok_or_else(|| Gap::Absent(format!("`{producer}` gave no `{name}`"))),
            end => Err(Gap::Absent(format!("`{producer}` {}", end.story()))),
        }
    }

    fn final_status(&self, task: usize) -> Value {
        // The codes are gRPC's UNKNOWN and CANCELLED.
        let (state, error) = match self.scope.ended(task) {
            End::Succeeded(_) => ("SUCCEEDED", json!({})),
            End::Skipped | End::Omitted { .. } => ("SKIPPED", json!({})),
            End::Failed(failure) => ("FAILED", json!({"code": 2, "message": failure.to_string()})),
            End::Cancelled => ("CANCELLED", json!({"code": 1, "message": "cancelled"})),
        };
        json!({
            "state": state,
            "error": error,
            "pipelineJobResourceName": self.run.facts.name,
            "pipelineTaskName": self.scope.group(self.run).calls[task].name,
        })
    }

    pub fn artifacts(&self, source: &ArtifactSource) -> Result<Arc<[Artifact]>, Gap> {
        match (source, self.item) {
            (ArtifactSource::Input(name), _) => (self.scope.inputs.artifacts.get(name).cloned())
                .ok_or_else(|| Gap::Absent(format!("`{name}` has no value"))),
            (ArtifactSource::Output(task, name), _) => {
                self.output(*task, name, |outputs| outputs.artifacts.get(name))
            }
            (ArtifactSource::Item, Some(Item::Artifact(item))) => Ok(item.clone()),
            (ArtifactSource::Item, _) => Err(Gap::Absent("there is no item".into())),
            (ArtifactSource::Raw(template), _) => {
                Ok([raw_artifact(template.render(&|hole| self.fill(hole))?)].into())
            }
        }
    }

    /// `shared` holds those that a loop has already worked out for all of its items.
    pub fn arguments(&self, shared: Option<&Arguments>) -> Arguments {
        let (mut all, copies) = (Arguments::new(), Copies::default());
        let those = |uses| (self.call.arguments.iter()).filter(move |it| it.uses_arguments == uses);
        for argument in those(false).chain(those(true)) {
            let Argument { name, shape, .. } = argument;
            let known = shared.filter(|_| !argument.uses_item);
            let found = known
                .and_then(|it| it.get(name).cloned())
                .unwrap_or_else(|| {
                    copies.check()?;
                    let value = shape.share(&|hole| self.fill_with(hole, &all))?;
                    let value = select(value, &argument.selector)?;
                    // What is shared costs nothing, and weighing it would slow each iteration.
                    if Arc::strong_count(&value) == 1 {
                        copies.count(&value)?;
                    }
                    Ok(value)
                });
            all.insert(name.clone(), found);
        }
        all
    }

    /// None if the task's condition is false. Undeclared arguments are kept, for placeholders.
    pub fn inputs(&self, shared: Option<&Arguments>) -> Result<Option<Bag>, String> {
        let mut arguments = self.arguments(shared);
        if let Some((condition, _)) = &self.call.condition {
            let holds = condition.holds(&|hole| self.fill_with(hole, &arguments));
            let explain = |gap| format!("its condition has no answer: {}", String::from(gap));
            if !holds.map_err(explain)? {
                return Ok(None);
            }
        }
        let callee = &self.run.pipeline.components[self.call.component];
        let mut inputs = declared(callee, &mut arguments, &|hole| self.fill(hole))?;
        for (name, found) in arguments {
            match found {
                Ok(value) => drop(inputs.parameters.insert(name, value)),
                Err(Gap::Absent(_)) => {}
                Err(Gap::Wrong(why)) => return Err(unusable(&name, &why)),
            }
        }
        if callee.leaf().is_some() {
            // A step gets a copy of each.
            let copies = Copies::default();
            (inputs.parameters.values()).try_for_each(|value| copies.count(value))?;
        }
        for (name, source) in &self.call.artifacts {
            let Some(port) = callee.inputs.artifacts.get(name) else {
                continue;
            };
            match self.artifacts(source) {
                Ok(list) if list.len() > 1 && !port.is_list && callee.leaf().is_some() => {
                    let why = format!("it takes one artifact, and a loop gave {}", list.len());
                    return Err(unusable(name, &why));
                }
                Ok(list) => drop(inputs.artifacts.insert(name.clone(), list)),
                Err(Gap::Absent(_)) if port.is_optional => {}
                Err(gap) => return Err(unusable(name, &String::from(gap))),
            }
        }
        Ok(Some(inputs))
    }
}

fn unusable(name: &str, why: &str) -> String {
    format!("its input `{name}` cannot be used: {why}")
}

fn select(value: Arc<Value>, keys: &[String]) -> Found {
    (keys.iter()).try_fold(value, |value, key| value::field(&value, key).map(Arc::new))
}

/// Takes each declared parameter out of `arguments`, with its default and its type.
fn declared(callee: &Component, arguments: &mut Arguments, fill: Fill<'_>) -> Result<Bag, String> {
    let mut inputs = Bag::default();
    for (name, port) in &callee.inputs.parameters {
        let found =
            (arguments.remove(name)).unwrap_or_else(|| Err(Gap::Absent("it was not given".into())));
        let value = take(port, found, callee.group().is_some(), fill);
        (inputs.parameters).insert(name.clone(), value.map_err(|why| unusable(name, &why))?);
    }
    Ok(inputs)
}

fn take(port: &Port, found: Found, is_group: bool, fill: Fill<'_>) -> Result<Arc<Value>, String> {
    let value = match (found, &port.default) {
        (Ok(value), _) if !value.is_null() => value,
        (Err(Gap::Wrong(why)), _) => return Err(why),
        (_, Some(default)) => default.share(fill)?,
        (_, None) if port.is_optional => return Ok(Arc::default()),
        // The compiler does not mark as optional what it threads through a group.
        (Ok(null), None) if is_group => return Ok(null),
        (Ok(_), None) => return Err("it is required, and its value is None".into()),
        (Err(gap), None) => return Err(gap.into()),
    };
    let value = match port.kind {
        Some(kind) => kind.convert(value)?,
        None => value,
    };
    match port.forbids(&value) {
        Some((message, help)) => Err(format!("{message}; {help}")),
        None => Ok(value),
    }
}

/// The inputs of the whole run, from arguments that have been checked.
pub(super) fn arguments(run: &Run, given: &BTreeMap<String, Value>) -> Result<Bag, String> {
    let mut arguments = Arguments::new();
    for (name, value) in given {
        let value = (run.pipeline.accept(name, value)).map_err(|problem| problem.to_string())?;
        arguments.insert(name.clone(), Ok(value.into()));
    }
    let main = &run.pipeline.components[run.pipeline.main];
    let mut inputs = declared(main, &mut arguments, &|hole| {
        run.fill(hole, Caller::default())
    })?;
    for (name, port) in &main.inputs.artifacts {
        if let Some(Value::String(uri)) = given.get(name) {
            let artifact = port.artifact(name, uri.clone());
            inputs.artifacts.insert(name.clone(), [artifact].into());
        }
    }
    Ok(inputs)
}
