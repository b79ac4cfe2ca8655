//! A pipeline as a drawing. Only the drawing is reduced: a run keeps every edge.
//!
//! An edge joins two tasks of one group. Groups are opened while the drawing stays small enough,
//! and a component inside itself is one node.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::rc::Rc;

use crate::Pipeline;
use crate::model::{Call, Group, Work};
use crate::step::resource::CLAIM;
use crate::template::Hole;

/// No further group is opened past this many nodes, or this deep.
const MOST_NODES: usize = 5_000;
const MOST_DEPTH: usize = 32;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    /// In a stable topological order, each group before its tasks.
    pub nodes: Vec<Node>,
    pub edges: Vec<Edge>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// The task's path, with no iteration's index.
    pub id: String,
    pub label: String,
    pub kind: NodeKind,
    pub parent: Option<String>,
    /// A condition, or a loop's items.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeKind {
    Step,
    /// Makes, copies or deletes a volume.
    Volume,
    Resource,
    Import,
    Group,
    Loop,
    Branch,
    /// Calls a group that it is inside.
    Recursion,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Edge {
    pub from: String,
    pub to: String,
    pub kind: EdgeKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EdgeKind {
    /// A parameter or an artifact passes.
    Data,
    /// Only a claim's name passes, or the two tasks mount the same claim.
    Volume,
    Order,
}

impl Pipeline {
    /// The transitive reduction, or else every edge.
    pub fn graph(&self, all_edges: bool) -> Graph {
        let mut drawing = Drawing {
            pipeline: self,
            all_edges,
            graph: Graph::default(),
            open: Vec::new(),
            claims: HashMap::new(),
        };
        drawing.group(self.main, None);
        drawing.graph
    }
}

struct Drawing<'a> {
    pipeline: &'a Pipeline,
    all_edges: bool,
    graph: Graph,
    /// The components around the one being drawn.
    open: Vec<usize>,
    claims: HashMap<usize, Rc<BTreeSet<String>>>,
}

impl<'a> Drawing<'a> {
    /// Draws a group's tasks, and gives the last ones.
    fn group(&mut self, component: usize, parent: Option<&str>) -> Vec<String> {
        let Some(group) = self.pipeline.components[component].group() else {
            return Vec::new();
        };
        self.open.push(component);
        // The nodes that stand for each task: itself, or the last tasks of an inline group.
        let mut ends = vec![Vec::new(); group.calls.len()];
        let needs = match self.all_edges {
            true => group.calls.iter().map(|call| call.needs.clone()).collect(),
            false => reduce(group),
        };
        let mounts: Vec<_> = group.calls.iter().map(|call| self.uses(call, 0)).collect();
        for &task in &group.order {
            let call = &group.calls[task];
            if call.is_inline {
                ends[task] = self.group(call.component, parent);
                continue;
            }
            let id = parent.map_or(call.name.clone(), |it| format!("{it}/{}", call.name));
            let kinds = edge_kinds(call, &mounts[task]);
            for &need in &needs[task] {
                let is_shared = |(hole, is_claim): (&&Hole, &bool)| {
                    *is_claim && mounts[need].get(hole) == Some(&true)
                };
                let kind = match kinds.get(&need) {
                    Some(kind) => *kind,
                    None if mounts[task].iter().any(is_shared) => EdgeKind::Volume,
                    None => EdgeKind::Order,
                };
                self.graph
                    .edges
                    .extend(ends[need].iter().map(|from: &String| Edge {
                        from: from.clone(),
                        to: id.clone(),
                        kind,
                    }));
            }
            self.node(call, &id, parent);
            ends[task] = vec![id];
        }
        self.open.pop();
        let last = group
            .order
            .iter()
            .filter(|it| group.calls[**it].dependants.is_empty());
        last.flat_map(|task| std::mem::take(&mut ends[*task]))
            .collect()
    }

    fn node(&mut self, call: &Call, id: &str, parent: Option<&str>) {
        let callee = &self.pipeline.components[call.component];
        let kind = match callee.leaf().map(|leaf| &leaf.work) {
            _ if self.open.contains(&call.component) => NodeKind::Recursion,
            _ if call.repeat.is_some() => NodeKind::Loop,
            None if call.condition.is_some() => NodeKind::Branch,
            None => NodeKind::Group,
            Some(Work::V1(_) | Work::V2(_)) => NodeKind::Step,
            Some(Work::Importer(_)) => NodeKind::Import,
            Some(Work::CreateClaim) => NodeKind::Volume,
            Some(Work::Resource(it)) if [CLAIM, "VolumeSnapshot"].contains(&&*it.kind) => {
                NodeKind::Volume
            }
            Some(Work::Resource(_) | Work::Ready(_)) => NodeKind::Resource,
        };
        let items = call.repeat.iter().map(|it| it.detail.as_str());
        let details = items.chain(call.condition.iter().map(|(_, text)| text.as_str()));
        self.graph.nodes.push(Node {
            id: id.into(),
            label: call.label.clone(),
            kind,
            parent: parent.map(Into::into),
            detail: Vec::from_iter(details).join(" if "),
        });
        let tasks = callee.group().map_or(0, |group| group.calls.len());
        let fits = self.graph.nodes.len() + tasks <= MOST_NODES && self.open.len() < MOST_DEPTH;
        if fits && kind != NodeKind::Recursion {
            self.group(call.component, Some(id));
        }
    }

    /// Each hole that a task reads, and whether it only ever names a claim.
    fn uses(&mut self, call: &'a Call, depth: usize) -> BTreeMap<&'a Hole, bool> {
        let claims = self.claims(call.component, depth);
        let mut uses = BTreeMap::new();
        for argument in &call.arguments {
            for hole in argument.shape.holes() {
                *uses.entry(hole).or_insert(true) &= claims.contains(&argument.name);
            }
        }
        uses.extend(call.control_holes().into_iter().map(|hole| (hole, false)));
        uses
    }

    /// The inputs of a component that only ever name a claim.
    fn claims(&mut self, component: usize, depth: usize) -> Rc<BTreeSet<String>> {
        if let Some(known) = self.claims.get(&component) {
            return known.clone();
        }
        // A recursion finds this, and so counts its inputs as data.
        self.claims.insert(component, Rc::default());
        let own = &self.pipeline.components[component];
        let mut inputs = BTreeMap::new();
        for call in own
            .group()
            .filter(|_| depth < MOST_DEPTH)
            .map_or(&[][..], |it| &it.calls)
        {
            for (hole, is_claim) in self.uses(call, depth + 1) {
                if let Hole::Input(name) = hole {
                    *inputs.entry(name).or_insert(true) &= is_claim;
                }
            }
        }
        let inner = inputs.into_iter().filter(|it| it.1).map(|it| it.0);
        let claims = inner.chain(own.leaf().into_iter().flat_map(|leaf| &leaf.claims));
        let claims = Rc::new(claims.cloned().collect::<BTreeSet<_>>());
        self.claims.insert(component, claims.clone());
        claims
    }
}

/// What passes to a task from each of its producers.
fn edge_kinds(call: &Call, uses: &BTreeMap<&Hole, bool>) -> BTreeMap<usize, EdgeKind> {
    let producers = |of_claims: bool| {
        let holes = uses
            .iter()
            .filter(move |(_, is_claim)| **is_claim == of_claims);
        holes.filter_map(|(hole, _)| hole.task())
    };
    let artifacts = call.artifacts.iter().flat_map(|(_, source)| source.tasks());
    let mut kinds: BTreeMap<_, _> = producers(true).map(|it| (it, EdgeKind::Volume)).collect();
    kinds.extend((producers(false).chain(artifacts)).map(|it| (it, EdgeKind::Data)));
    kinds
}

/// For each task, the needs that no other need of it leads back to.
fn reduce(group: &Group) -> Vec<Vec<usize>> {
    let count = group.calls.len();
    let mut rank = vec![0; count];
    (group.order.iter().enumerate()).for_each(|(at, task)| rank[*task] = at);
    // Each task's ancestors, as bits by rank.
    let mut ancestors: Vec<Vec<u64>> = vec![Vec::new(); count];
    let mut kept = vec![Vec::new(); count];
    for &task in &group.order {
        let mut own = vec![0; rank[task] / 64 + 1];
        let mut needs = group.calls[task].needs.clone();
        needs.sort_by_key(|need| std::cmp::Reverse(rank[*need]));
        for need in needs {
            let (word, bit) = (rank[need] / 64, 1 << (rank[need] % 64));
            if own[word] & bit == 0 {
                kept[task].push(need);
                own.iter_mut()
                    .zip(&ancestors[need])
                    .for_each(|(own, its)| *own |= its);
                own[word] |= bit;
            }
        }
        kept[task].sort_unstable();
        ancestors[task] = own;
    }
    kept
}
