//! Reads a `dag`: its tasks, what they pass to each other, and its outputs.

use std::collections::BTreeMap;

use super::interface::ANY_ARTIFACT;
use super::placeholder::Names;
use super::task::{fixed, one_of, readable, repeat, retry, selector};
use crate::Kind;
use crate::condition::{Dialect, Expr};
use crate::model::{self, Argument, ArtifactPort, ArtifactSource, Call, Component, Group};
use crate::model::{Port, Trigger, Work};
use crate::read::Node;
use crate::template::{Hole, Shape};
use crate::value;

pub(super) struct Reader<'a> {
    pub components: &'a [Component],
    pub indexes: &'a BTreeMap<&'a str, usize>,
    /// For each component, the parameters of its Kubernetes settings. They are read as arguments.
    pub hoisted: &'a [Vec<(String, Node<'a>)>],
    pub has_workspace: bool,
}

struct Sibling<'a> {
    index: usize,
    /// None if the task names no component.
    callee: Option<(usize, &'a Component)>,
    is_loop: bool,
}

struct Tasks<'a> {
    reader: &'a Reader<'a>,
    own: &'a Component,
    siblings: BTreeMap<&'a str, Sibling<'a>>,
}

impl Reader<'_> {
    pub fn group(&self, dag: &Node<'_>, own: usize) -> Group {
        let entries = dag.only(&["tasks", "outputs"]).get("tasks").entries();
        let siblings = entries.iter().enumerate().map(|(index, (name, task))| {
            let reference = task.get("componentRef").sole("name");
            let callee = (reference.required("name one of the file's components"))
                .and_then(|name| reference.find("component", &name, self.indexes));
            let sibling = Sibling {
                index,
                callee: callee.map(|index| (*index, &self.components[*index])),
                is_loop: task.get("parameterIterator").exists()
                    || task.get("artifactIterator").exists(),
            };
            (*name, sibling)
        });
        let tasks = Tasks {
            reader: self,
            own: &self.components[own],
            siblings: siblings.collect(),
        };
        let mut group = Group {
            calls: (entries.iter().map(|(name, task)| tasks.call(name, task))).collect(),
            ..Group::default()
        };
        tasks.outputs(&dag.get("outputs"), &mut group);
        group.link(&Vec::from_iter(entries.iter().map(|(_, it)| it.clone())));
        group
    }
}

impl<'a> Tasks<'a> {
    fn sibling(&self, node: &Node<'_>) -> Option<&Sibling<'a>> {
        let name = node.required("name a task of the same group")?;
        node.find("task", &name, &self.siblings)
    }

    /// The hole for a sibling's output parameter, and its type if that is known.
    fn output(&self, node: &Node<'_>, producer: &str) -> Option<(Hole, Option<Kind>)> {
        let key = node
            .only(&[producer, "outputParameterKey"])
            .get("outputParameterKey");
        let sibling = self.sibling(&node.get(producer))?;
        let name = key.required("name an output of the producer")?;
        let port = key.find(
            "output parameter",
            &name,
            &sibling.callee?.1.outputs.parameters,
        )?;
        let kind = sibling.is_loop.then_some(Kind::List).or(port.kind);
        Some((Hole::Output(sibling.index, name), kind))
    }

    fn output_artifact(
        &self,
        node: &Node<'_>,
        producer: &str,
    ) -> Option<(ArtifactSource, &ArtifactPort)> {
        let key = node
            .only(&[producer, "outputArtifactKey"])
            .get("outputArtifactKey");
        let sibling = self.sibling(&node.get(producer))?;
        let name = key.required("name an output of the producer")?;
        let port = key.find(
            "output artifact",
            &name,
            &sibling.callee?.1.outputs.artifacts,
        )?;
        Some((ArtifactSource::Output(sibling.index, name), port))
    }

    fn call(&self, name: &str, task: &Node<'_>) -> Call {
        model::check_task_name(task, name);
        task.mostly(&[
            "taskInfo",
            "inputs",
            "dependentTasks",
            "cachingOptions",
            "componentRef",
            "triggerPolicy",
            "artifactIterator",
            "parameterIterator",
            "retryPolicy",
            "iteratorPolicy",
        ]);
        let (info, caching) = (task.get("taskInfo"), task.get("cachingOptions"));
        caching.only(&["enableCache", "cacheKey"]);
        let needs = task.get("dependentTasks").items();
        let mut call = Call {
            name: name.into(),
            label: (info.mostly(&["name", "taskName"]).get("name").word()).unwrap_or(name.into()),
            needs: (needs.iter().filter_map(|it| Some(self.sibling(it)?.index))).collect(),
            retry: task.get("retryPolicy").given().map(|it| retry(&it)),
            is_uncached: !caching.get("enableCache").flag(),
            cache_key: caching.get("cacheKey").word(),
            ..Call::default()
        };
        let Some((index, callee)) = self.siblings[name].callee else {
            return call;
        };
        call.component = index;
        let inputs = task.get("inputs");
        let given = inputs.only(&["parameters", "artifacts"]).get("parameters");
        let given: BTreeMap<&str, Node<'_>> = given.entries().into_iter().collect();
        let argument = |node: &Node<'_>, name: &str| {
            let source = node.find("input of the task", name, &given)?;
            if value::mentions(source.get("runtimeValue").value, "{{$.inputs.parameters") {
                let message = format!("`{name}` is itself made from other inputs");
                node.error(message, "name those inputs here");
            }
            Some(Hole::Argument(name.into()))
        };
        let names = Names {
            parameter: &argument,
            step: callee.leaf().map(|_| callee),
            has_workspace: self.reader.has_workspace,
        };
        let hoisted = (self.reader.hoisted[index].iter()).take_while(|it| it.1.copy().is_some());
        let hoisted = hoisted.map(|(name, node)| (name.as_str(), node));
        for (name, node) in given
            .iter()
            .map(|(name, node)| (*name, node))
            .chain(hoisted)
        {
            let port = callee.inputs.parameters.get(name);
            let argument = self.argument(name, node, port, &names);
            (call.arguments).push(argument.unwrap_or(Argument::new(name, Shape::fixed(()))));
        }
        for (name, node) in inputs.get("artifacts").entries() {
            let source = self.artifact(&node, callee.inputs.artifacts.get(name));
            (call.artifacts).push((name.into(), source.unwrap_or(ArtifactSource::Item)));
        }
        repeat(
            task,
            &mut call,
            &given,
            &Names {
                step: None,
                ..names
            },
        );
        self.trigger(&task.get("triggerPolicy"), &needs, &mut call);
        model::check_required(&inputs, &call, callee);
        check_placeholders(&inputs, &call, callee);
        if let Some(Work::Ready(ready)) = callee.leaf().map(|leaf| &leaf.work) {
            ready.check(&inputs);
        }
        call
    }

    fn argument(
        &self,
        name: &str,
        node: &Node<'_>,
        port: Option<&Port>,
        names: &Names<'_>,
    ) -> Option<Argument> {
        let sources = [
            "runtimeValue",
            "componentInputParameter",
            "taskOutputParameter",
            "taskFinalStatus",
        ];
        // A claim's mount has the older spelling of its source among its other fields.
        if !node.get("mountPath").exists() {
            node.only(&[&sources[..], &["parameterExpressionSelector"]].concat());
        }
        let source = one_of(node, &sources)?;
        let field = node.get(source);
        let selector = selector(&node.get("parameterExpressionSelector"));
        let port = port.filter(|_| selector.is_empty());
        let (hole, found) = match source {
            "runtimeValue" => {
                let argument = fixed(name, &field, port, names);
                return Some(Argument {
                    selector,
                    ..argument
                });
            }
            "componentInputParameter" => {
                let name = field.text()?;
                let known = &self.own.inputs.parameters;
                if let Some((_, key)) = name.rsplit_once("-subvar-")
                    && !known.contains_key(&*name)
                {
                    field.error(
                        format!("there is no input named `{name}`: kfp compiles a field of a loop's item wrongly inside a string"),
                        format!("pass `item.{key}` directly, and build the text in the component"),
                    );
                    return None;
                }
                let input = field.find("input of the group", &name, known)?;
                (Hole::Input(name), input.kind)
            }
            "taskOutputParameter" => self.output(&field, "producerTask")?,
            _ => {
                let producer = self.sibling(&field.sole("producerTask"))?;
                (Hole::FinalStatus(producer.index), Some(Kind::FinalStatus))
            }
        };
        match (found, port.and_then(|port| port.kind)) {
            (Some(Kind::Integer), Some(Kind::Double)) => {}
            (Some(Kind::FinalStatus), Some(Kind::Struct)) => {}
            (Some(found), Some(wanted)) if found != wanted => field.error(
                format!("this is of type `{found}`, but `{name}` is declared `{wanted}`"),
                "make the two types agree",
            ),
            _ => {}
        }
        let argument = Argument::new(name, Shape::Whole(hole));
        Some(Argument {
            selector,
            ..argument
        })
    }

    fn artifact(&self, node: &Node<'_>, wanted: Option<&ArtifactPort>) -> Option<ArtifactSource> {
        let sources = ["componentInputArtifact", "taskOutputArtifact"];
        let field = node.get(one_of(node.only(&sources), &sources)?);
        let (source, found) = match node.get(sources[0]).exists() {
            true => {
                let name = field.text()?;
                let port = field.find(
                    "input artifact of the group",
                    &name,
                    &self.own.inputs.artifacts,
                )?;
                (ArtifactSource::Input(name), port)
            }
            false => self.output_artifact(&field, "producerTask")?,
        };
        if let Some(wanted) = wanted.filter(|it| it.title != found.title)
            && ![&wanted.title, &found.title].contains(&&ANY_ARTIFACT.into())
        {
            field.error(
                format!(
                    "this is a `{}`, but a `{}` is declared",
                    found.title, wanted.title
                ),
                "make the two types agree, or declare one as `Artifact`",
            );
        }
        Some(source)
    }

    fn trigger(&self, policy: &Node<'_>, needs: &[Node<'_>], call: &mut Call) {
        let condition = policy.only(&["condition", "strategy"]).get("condition");
        if let Some(text) = condition.word() {
            let lookup = |name: &str| {
                let is_given = call.arguments.iter().any(|it| it.name == name);
                is_given.then(|| Hole::Argument(name.into()))
            };
            match Expr::parse(&text, Dialect::Cel(&lookup)) {
                Ok(expr) => call.condition = Some((expr, readable(&text))),
                Err(why) => condition.error(
                    format!("the condition cannot be used: {why}"),
                    "compare the task's inputs with constants, using `int`, `double`, `!`, `&&` and `||`",
                ),
            }
        }
        let is_lenient = policy.get("strategy").choice(&[
            ("ALL_UPSTREAM_TASKS_SUCCEEDED", false),
            ("ALL_UPSTREAM_TASKS_COMPLETED", true),
            ("TRIGGER_STRATEGY_UNSPECIFIED", false),
        ]);
        if is_lenient == Some(true) {
            // Only the name of its body tells an exit task from one that ignores failures.
            let body = (needs.iter().filter_map(|need| need.value.as_str()))
                .filter(|name| name.starts_with("exit-handler-"))
                .filter_map(|name| self.siblings.get(name))
                .find(|it| it.callee.is_some_and(|(_, it)| it.group().is_some()));
            call.trigger = body.map_or(Trigger::Completed, |body| Trigger::Exit(body.index));
        }
    }

    fn outputs(&self, outputs: &Node<'_>, group: &mut Group) {
        outputs.only(&["parameters", "artifacts"]);
        for (name, node) in outputs.get("parameters").entries() {
            let sources = ["valueFromParameter", "valueFromOneof"];
            let selectors = match one_of(node.only(&sources), &sources).map(|it| (it, node.get(it)))
            {
                Some(("valueFromParameter", one)) => vec![one],
                Some((_, any)) => any.sole("parameterSelectors").items(),
                None => Vec::new(),
            };
            let holes = selectors
                .iter()
                .filter_map(|it| self.output(it, "producerSubtask"));
            let shapes = holes.map(|(hole, _)| Shape::Whole(hole)).collect();
            group.parameters.push((name.into(), shapes));
        }
        for (name, node) in outputs.get("artifacts").entries() {
            let selectors = node.sole("artifactSelectors").items();
            let sources = (selectors.iter())
                .filter_map(|it| Some(self.output_artifact(it, "producerSubtask")?.0));
            group.artifacts.push((name.into(), sources.collect()));
        }
    }
}

/// An executor may name inputs that its component does not declare, if each task gives them.
fn check_placeholders(inputs: &Node<'_>, call: &Call, callee: &Component) {
    let declared = callee.inputs.parameters.keys();
    let known = || (declared.clone()).chain(call.arguments.iter().map(|it| &it.name));
    for hole in callee.leaf().into_iter().flat_map(|leaf| &leaf.holes) {
        if let Hole::Input(name) = hole
            && !callee.inputs.parameters.contains_key(name)
            && !known().any(|known| known == name)
        {
            let what = format!("input, for a placeholder in `{}`,", callee.name);
            inputs.unknown(&what, name, known().map(String::as_str));
        }
    }
}
