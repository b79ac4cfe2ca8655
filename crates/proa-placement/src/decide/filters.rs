//! Finds the nodes that fit: PreFilter and Filter.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::{Manner, NodeRejection};
use crate::ExtensionPoint::{Filter, PreFilter};
use crate::profile::Enabled;
use crate::{
    AttemptState, Cluster, Code, NodeInfo, PodInfo, PreFiltered, Profile, Reasons, Status,
};

/// One attempt's working state.
pub(super) struct Search<'a> {
    pub profile: &'a Profile,
    pub cluster: &'a Cluster,
    pub pod: &'a PodInfo,
    pub manner: Manner,
    pub state: AttemptState,
    /// The filters that have not skipped, each with the nodes that it has ended.
    pub filters: Vec<(&'a Enabled, u64)>,
    /// How often the filters were begun. With their failures, that gives each one's calls.
    passes: u64,
    pub reasons: Reasons,
    pub rejections: Vec<NodeRejection>,
    /// The plugins that rejected the Pod at PreFilter, or left out nodes there.
    pub objectors: Vec<&'static str>,
    /// Why PreFilter rejected it.
    pub objection: Option<String>,
}

impl Drop for Search<'_> {
    fn drop(&mut self) {
        let mut calls = self.passes;
        for (enabled, failures) in &self.filters {
            enabled.count(self.manner.is_measured, calls);
            calls -= failures;
        }
    }
}

impl<'a> Search<'a> {
    pub fn new(
        profile: &'a Profile,
        cluster: &'a Cluster,
        pod: &'a PodInfo,
        manner: Manner,
    ) -> Self {
        Self {
            profile,
            cluster,
            pod,
            manner,
            state: AttemptState::default(),
            filters: profile
                .at(Filter)
                .iter()
                .map(|enabled| (enabled, 0))
                .collect(),
            passes: 0,
            reasons: Reasons::default(),
            rejections: Vec::new(),
            objectors: Vec::new(),
            objection: None,
        }
    }

    pub fn find_feasible(&mut self, next_node: &mut usize) -> Result<Vec<&'a NodeInfo>, Status> {
        let (profile, is_measured) = (self.profile, self.manner.is_measured);
        let started = profile.timer(PreFilter).start(is_measured);
        let only = self.pre_filter();
        let code = match (&only, &self.objection) {
            (Err(_), _) => Code::Error,
            (_, Some(_)) => Code::UnschedulableAndUnresolvable,
            _ => Code::Success,
        };
        profile.timer(PreFilter).stop(started, code);
        let only = only?;
        if self.objection.is_some() {
            return Ok(Vec::new());
        }
        profile.timer(Filter).time(is_measured, outcome, || {
            self.filter(only.as_deref(), next_node)
        })
    }

    /// Gives the indexes of the only nodes that are worth filtering, unless all are.
    pub fn pre_filter(&mut self) -> Result<Option<Vec<usize>>, Status> {
        let (mut names, mut narrowers): (Option<BTreeSet<String>>, _) = (None, BTreeSet::new());
        let unsatisfied = |plugins: &BTreeSet<&str>| {
            format!(
                "node(s) didn't satisfy plugin(s) [{}]",
                Vec::from_iter(plugins.iter().copied()).join(" ")
            )
        };
        for enabled in self.profile.at(PreFilter) {
            let ask = || {
                enabled
                    .plugin
                    .pre_filter(&mut self.state, self.pod, self.cluster)
            };
            let answer = enabled.timer.time(
                self.manner.is_sampled,
                |answer: &PreFiltered| answer.status.code(),
                ask,
            );
            let code = answer.status.code();
            if code == Code::Skip {
                self.filters
                    .retain(|(filter, _)| filter.name != enabled.name);
                continue;
            }
            enabled.count(self.manner.is_measured, 1);
            if code.is_rejection() {
                self.objection = Some(answer.status.message().into());
                self.objectors.push(enabled.name);
            }
            match code {
                Code::Success | Code::Unschedulable => {}
                code if code.is_rejection() => return Ok(None),
                _ => return Err(answer.status.into_error(enabled.name, PreFilter)),
            }
            if let Some(mut only) = answer.only_nodes {
                only.retain(|name| names.as_ref().is_none_or(|names| names.contains(name)));
                narrowers.insert(enabled.name);
                self.objectors.push(enabled.name);
                if only.is_empty() {
                    self.objection = Some(unsatisfied(&narrowers));
                    return Ok(None);
                }
                names = Some(only);
            }
        }
        Ok(names.map(|names| {
            let places: Vec<usize> = names
                .iter()
                .filter_map(|name| self.cluster.place_of(name))
                .collect();
            let excluded = self.cluster.nodes().len() - places.len();
            if excluded > 0 {
                self.reasons
                    .add_times(&unsatisfied(&narrowers), "", excluded);
            }
            places
        }))
    }

    fn filter(
        &mut self,
        only: Option<&[usize]>,
        next_node: &mut usize,
    ) -> Result<Vec<&'a NodeInfo>, Status> {
        let nodes = self.cluster.nodes();
        let nominated = self.cluster.nomination(&self.pod.uid);
        if let Some(node) =
            nominated.filter(|node| only.is_none_or(|only| only.contains(&node.place)))
        {
            // If it fails, the search below meets it again, and gives its reasons then.
            if self.check(node, &mut Reasons::default())?.is_none() {
                return Ok(vec![node]);
            }
        }
        let count = only.map_or(nodes.len(), <[usize]>::len);
        let enough = self.profile.enough_nodes(count).min(count);
        let start = *next_node % count.max(1);
        let (mut feasible, mut reasons) = (
            Vec::with_capacity(enough),
            std::mem::take(&mut self.reasons),
        );
        for index in (start..count).chain(0..start) {
            let node = &nodes[only.map_or(index, |only| only[index])];
            match self.check(node, &mut reasons)? {
                None => feasible.push(node),
                Some(rejection) => {
                    self.rejections.reserve(count - self.rejections.len());
                    self.rejections.push(rejection);
                }
            }
            if feasible.len() == enough {
                break;
            }
        }
        self.reasons = reasons;
        *next_node = (*next_node + feasible.len() + self.rejections.len()) % nodes.len();
        Ok(feasible)
    }

    /// The node with the Pods for which it keeps room from this one.
    pub fn with_nominees<'n>(&self, node: &'n NodeInfo) -> Cow<'n, NodeInfo> {
        let mut node_then = Cow::Borrowed(node);
        for nominee in node
            .nominees()
            .iter()
            .filter(|nominee| self.yields_to(nominee))
        {
            node_then.to_mut().suppose_placed(nominee);
        }
        node_then
    }

    pub fn yields_to(&self, nominee: &PodInfo) -> bool {
        self.cluster.comes_first(nominee, self.pod)
            && !(self.manner.is_in_gang && nominee.is_in_gang_of(self.pod))
    }

    /// A node must pass with its nominees and without, since the Pod may be drawn to one of them.
    #[inline]
    pub fn check(
        &mut self,
        node: &NodeInfo,
        reasons: &mut Reasons,
    ) -> Result<Option<NodeRejection>, Status> {
        if !node.nominees().is_empty()
            && let Cow::Owned(node_then) = self.with_nominees(node)
            && let Some(rejection) = self.run_filters(&node_then, reasons)?
        {
            return Ok(Some(rejection));
        }
        self.run_filters(node, reasons)
    }

    #[inline]
    fn run_filters(
        &mut self,
        node: &NodeInfo,
        reasons: &mut Reasons,
    ) -> Result<Option<NodeRejection>, Status> {
        // Reading the clock for every node would cost more than the filters do.
        let is_timed = self.passes == 0 && self.manner.is_sampled;
        self.passes += 1;
        reasons.forget_latest();
        for (enabled, failures) in &mut self.filters {
            let mut ask = || enabled.plugin.filter(&self.state, self.pod, node, reasons);
            let code = if is_timed {
                enabled.timer.time(true, |code| *code, ask)
            } else {
                ask()
            };
            if code == Code::Success {
                continue;
            }
            *failures += 1;
            return match code.is_rejection() {
                true => Ok(Some(NodeRejection {
                    node: node.place,
                    plugin: enabled.name,
                    code,
                })),
                false => {
                    Err(Status::new(code, reasons.latest().to_owned())
                        .into_error(enabled.name, Filter))
                }
            };
        }
        Ok(None)
    }
}

pub(super) fn outcome<T, E>(result: &Result<T, E>) -> Code {
    if result.is_ok() {
        Code::Success
    } else {
        Code::Error
    }
}
