//! The one graph that both formats are lowered into.
//!
//! Invariants, once a file has loaded without error:
//! - Every index names a component, or a task of the same group.
//! - A group has no cycle, and a task waits for every task whose outputs it reads.
//! - A component reaches itself only through a condition or a loop.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use proa_api::FieldPath;
use serde_json::Value;

use crate::condition::Expr;
use crate::read::Node;
use crate::step::resource::Resource;
use crate::template::{Hole, Shape, Template};
use crate::value::shorten;
use crate::{Caching, Kind, Retry, v1, v2};

const MOST_TASKS: usize = 20_000;

pub(crate) struct Component {
    pub name: String,
    pub inputs: Interface,
    pub outputs: Interface,
    pub body: Body,
}

pub(crate) enum Body {
    Group(Group),
    Leaf(Box<Leaf>),
}

impl Component {
    pub fn group(&self) -> Option<&Group> {
        match &self.body {
            Body::Group(group) => Some(group),
            Body::Leaf(_) => None,
        }
    }

    pub fn leaf(&self) -> Option<&Leaf> {
        match &self.body {
            Body::Group(_) => None,
            Body::Leaf(leaf) => Some(leaf),
        }
    }
}

#[derive(Clone, Default)]
pub(crate) struct Interface {
    pub parameters: BTreeMap<String, Port>,
    pub artifacts: BTreeMap<String, ArtifactPort>,
}

#[derive(Clone, Default)]
pub(crate) struct Port {
    /// None where the declared type cannot be relied on.
    pub kind: Option<Kind>,
    pub default: Option<Shape>,
    pub is_optional: bool,
    pub literals: Vec<Value>,
}

#[derive(Clone, Default)]
pub(crate) struct ArtifactPort {
    pub title: String,
    pub version: String,
    pub is_list: bool,
    pub is_optional: bool,
}

pub(crate) struct Leaf {
    pub work: Work,
    /// Digests of the parts of its definition, under their names in a message.
    pub digests: Vec<(&'static str, String)>,
    /// Every hole in its definition.
    pub holes: BTreeSet<Hole>,
    /// It can learn its Pod's name or labels, which differ in every run.
    pub reads_own_pod: bool,
    /// The inputs that only name a claim.
    pub claims: BTreeSet<String>,
    pub retry: Option<Retry>,
    pub caching: Caching,
    pub document: usize,
    pub field: FieldPath,
}

impl Leaf {
    /// One that is never cached, for the reason given.
    pub fn uncached(work: Work, node: &Node<'_>, why: &str) -> Self {
        Self {
            work,
            digests: Vec::new(),
            holes: BTreeSet::new(),
            reads_own_pod: false,
            claims: BTreeSet::new(),
            retry: None,
            caching: Caching::Off(why.into()),
            document: node.source.index,
            field: node.at.clone(),
        }
    }
}

pub(crate) enum Work {
    V1(v1::Container),
    V2(v2::Container),
    Importer(v2::Importer),
    CreateClaim,
    Ready(v2::Ready),
    Resource(Resource),
}

#[derive(Default)]
pub(crate) struct Group {
    pub calls: Vec<Call>,
    /// Indexes of `calls`, each after those that it needs.
    pub order: Vec<usize>,
    pub parallelism: Option<usize>,
    /// Each takes the first of its sources that has a value.
    pub parameters: Vec<(String, Vec<Shape>)>,
    /// Each takes those of its sources that have a value.
    pub artifacts: Vec<(String, Vec<ArtifactSource>)>,
}

/// A task: one use of a component.
#[derive(Default)]
pub(crate) struct Call {
    pub name: String,
    pub label: String,
    pub component: usize,
    /// Its tasks count as the enclosing group's own: v1's entrypoint.
    pub is_inline: bool,
    pub needs: Vec<usize>,
    pub dependants: Vec<usize>,
    /// Whether anything reads its outputs.
    pub is_read: bool,
    pub trigger: Trigger,
    /// Its failure stops nothing.
    pub may_fail: bool,
    pub arguments: Vec<Argument>,
    pub artifacts: Vec<(String, ArtifactSource)>,
    /// With its text.
    pub condition: Option<(Expr, String)>,
    pub repeat: Option<Repeat>,
    pub retry: Option<Retry>,
    pub is_uncached: bool,
    pub cache_key: Option<String>,
}

#[derive(Default)]
pub(crate) enum Trigger {
    #[default]
    Succeeded,
    Completed,
    /// Cleans up after this task.
    Exit(usize),
    Depends(Expr),
}

pub(crate) struct Argument {
    pub name: String,
    pub shape: Shape,
    /// Fields to take from the value, one within another.
    pub selector: Vec<String>,
    /// Replaces `shape` once an attempt's files are known.
    pub late: Option<Shape>,
    pub uses_item: bool,
    pub uses_arguments: bool,
}

impl Argument {
    pub fn new(name: impl Into<String>, shape: Shape) -> Self {
        let holes = shape.holes();
        Self {
            name: name.into(),
            selector: Vec::new(),
            late: None,
            uses_item: holes.iter().any(|hole| matches!(hole, Hole::Item(_))),
            uses_arguments: holes.iter().any(|hole| matches!(hole, Hole::Argument(_))),
            shape,
        }
    }
}

#[derive(Clone)]
pub(crate) enum ArtifactSource {
    Input(String),
    Output(usize, String),
    Item,
    /// A file with this text.
    Raw(Template),
}

pub(crate) struct Repeat {
    pub items: Items,
    pub parallelism: Option<usize>,
    /// What the items are, for a drawing.
    pub detail: String,
}

pub(crate) enum Items {
    /// A list, or its JSON text.
    List(Shape),
    Artifacts(ArtifactSource),
    /// A map of `start`, and `count` or `end`.
    Sequence(Shape),
}

impl Hole {
    /// The task that it reads.
    pub(crate) fn task(&self) -> Option<usize> {
        match self {
            Self::Output(task, _) | Self::FinalStatus(task) | Self::Status(task) => Some(*task),
            _ => None,
        }
    }
}

impl ArtifactSource {
    pub fn tasks(&self) -> Vec<usize> {
        match self {
            Self::Output(task, _) => vec![*task],
            Self::Raw(template) => template.holes().filter_map(Hole::task).collect(),
            Self::Input(_) | Self::Item => Vec::new(),
        }
    }
}

impl Call {
    /// The holes of its condition and its items.
    pub fn control_holes(&self) -> Vec<&Hole> {
        let mut holes: Vec<_> = (self.condition.iter().flat_map(|(it, _)| it.holes())).collect();
        if let Some(Items::List(shape) | Items::Sequence(shape)) =
            self.repeat.as_ref().map(|repeat| &repeat.items)
        {
            holes.extend(shape.holes());
        }
        holes
    }

    /// The tasks whose outputs it reads.
    fn producers(&self) -> Vec<usize> {
        let holes = self.arguments.iter().flat_map(|it| it.shape.holes());
        (holes.chain(self.control_holes()).filter_map(Hole::task))
            .chain(self.artifacts.iter().flat_map(|(_, from)| from.tasks()))
            .collect()
    }
}

impl Group {
    /// Completes the edges and the order. `nodes` holds the place of each task.
    pub fn link(&mut self, nodes: &[Node<'_>]) {
        if let Some(node) = nodes.get(MOST_TASKS) {
            let message = format!("the group has more than {MOST_TASKS} tasks");
            return node.error(message, "use a loop, or split it into nested pipelines");
        }
        let shapes = self.parameters.iter().flat_map(|(_, shapes)| shapes);
        let sources = self.artifacts.iter().flat_map(|(_, sources)| sources);
        let mut read: Vec<usize> = (shapes.flat_map(Shape::holes).filter_map(Hole::task))
            .chain(sources.flat_map(ArtifactSource::tasks))
            .collect();
        for task in 0..self.calls.len() {
            let call = &mut self.calls[task];
            let producers = call.producers();
            call.needs.extend(&producers);
            call.needs.sort_unstable();
            call.needs.dedup();
            read.extend(producers);
            for need in call.needs.clone() {
                self.calls[need].dependants.push(task);
            }
        }
        for task in read {
            self.calls[task].is_read = true;
        }
        let needs: Vec<&[usize]> = self.calls.iter().map(|call| &call.needs[..]).collect();
        match sort(&needs) {
            Ok(order) => self.order = order,
            Err(cycle) => nodes[cycle[0]].error(
                format!(
                    "these tasks wait for each other in a cycle: {}",
                    spell(&cycle, |task| &self.calls[task].name)
                ),
                "remove one of the dependencies",
            ),
        }
    }
}

/// Refuses a component that always contains itself. `nodes` holds the place of each.
pub(crate) fn check_recursion(components: &[Component], nodes: &[Node<'_>]) {
    // A task that names no component still has the default index.
    if nodes
        .first()
        .is_some_and(|it| it.source.problems.borrow().has_errors())
    {
        return;
    }
    let certain = |call: &&Call| {
        let is_plain = matches!(call.trigger, Trigger::Succeeded | Trigger::Completed);
        is_plain && call.condition.is_none() && call.repeat.is_none()
    };
    let callees: Vec<Vec<usize>> = (components.iter())
        .map(|component| {
            let calls = component.group().into_iter().flat_map(|it| &it.calls);
            calls.filter(certain).map(|call| call.component).collect()
        })
        .collect();
    if let Err(cycle) = sort(&callees.iter().map(Vec::as_slice).collect::<Vec<_>>()) {
        nodes[cycle[0]].error(
            format!(
                "this cycle of calls never ends: {}",
                spell(&cycle, |index| &components[index].name)
            ),
            "put a condition on one of the calls",
        );
    }
}

fn spell<'a>(cycle: &[usize], name: impl Fn(usize) -> &'a String) -> String {
    const MOST_NAMED: usize = 20;
    let mut names: Vec<_> = (cycle.iter().take(MOST_NAMED))
        .map(|index| format!("`{}`", shorten(name(*index))))
        .collect();
    if cycle.len() > MOST_NAMED {
        names.push("…".into());
    }
    format!("{} → {}", names.join(" → "), names[0])
}

/// Each index after those that it needs, or else one cycle.
fn sort(needs: &[&[usize]]) -> Result<Vec<usize>, Vec<usize>> {
    let mut waiting: Vec<usize> = needs.iter().map(|needs| needs.len()).collect();
    let mut dependants = vec![Vec::new(); needs.len()];
    for (index, needs) in needs.iter().enumerate() {
        needs.iter().for_each(|need| dependants[*need].push(index));
    }
    let mut free: VecDeque<usize> = (0..needs.len()).filter(|it| waiting[*it] == 0).collect();
    let mut order = Vec::with_capacity(needs.len());
    while let Some(index) = free.pop_front() {
        order.push(index);
        for &dependant in &dependants[index] {
            waiting[dependant] -= 1;
            if waiting[dependant] == 0 {
                free.push_back(dependant);
            }
        }
    }
    let Some(mut index) = waiting.iter().position(|count| *count > 0) else {
        return Ok(order);
    };
    let (mut trail, mut seen_at) = (Vec::new(), vec![None; needs.len()]);
    loop {
        if let Some(start) = seen_at[index] {
            return Err(trail.split_off(start));
        }
        seen_at[index] = Some(trail.len());
        trail.push(index);
        index = *(needs[index].iter().find(|need| waiting[**need] > 0))
            .expect("what still waits needs something that still waits");
    }
}

/// Refuses a task's name that would make paths ambiguous.
pub(crate) fn check_task_name(node: &Node<'_>, name: &str) {
    let is_odd = |letter: char| letter.is_control() || "/[]".contains(letter);
    if name.is_empty() || name.len() > 256 || name.starts_with('.') || name.contains(is_odd) {
        node.error(
            format!("`{}` cannot name a task", shorten(name)),
            "use 1 to 256 bytes, with no slash, no square bracket and no dot at the start",
        );
    }
}

/// Refuses a call that leaves out an input which has no default.
pub(crate) fn check_required(node: &Node<'_>, call: &Call, callee: &Component) {
    let given: BTreeSet<&String> = call.arguments.iter().map(|it| &it.name).collect();
    let parameters = (callee.inputs.parameters.iter())
        .filter(|(name, port)| !port.is_optional && port.default.is_none() && !given.contains(name))
        .map(|(name, _)| ("parameter", name));
    let given: BTreeSet<&String> = call.artifacts.iter().map(|(name, _)| name).collect();
    let artifacts = (callee.inputs.artifacts.iter())
        .filter(|(name, port)| !port.is_optional && !given.contains(name))
        .map(|(name, _)| ("artifact", name));
    // The first few say enough, and a large file could have millions.
    for (what, name) in parameters.chain(artifacts).take(20) {
        node.error(
            format!(
                "the task `{}` does not give the {what} `{name}`, which `{}` requires",
                call.name, callee.name
            ),
            "pass it, or give it a default",
        );
    }
}
