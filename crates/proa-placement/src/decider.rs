//! Chooses a node for one Pod: PreFilter to Score.
//!
//! Invariants:
//! - The number of allocations does not depend on the number of nodes.
//! - Counters are touched once a plugin and step, never once a node.
//! - The same seed and inputs give the same choices.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::ExtensionPoint::{Filter, PostFilter, PreFilter, PreScore, Score};
use crate::profile::Enabled;
use crate::{
    Attempt, AttemptState, Cluster, Code, MAX_SCORE, NodeInfo, NodeRejection, PodInfo, Profile,
    Reasons, Status, Waiters,
};

/// Why an attempt chose no node.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unplaced {
    /// Unschedulable with Kubernetes' `0/N nodes are available` message, or an error.
    pub status: Status,
    /// Where a PostFilter plugin is making room.
    pub nominated_node: Option<Arc<str>>,
}

impl From<Status> for Unplaced {
    fn from(status: Status) -> Self {
        Self {
            status,
            nominated_node: None,
        }
    }
}

/// Makes decisions, and keeps what passes from one to the next.
#[derive(Debug)]
pub struct Decider {
    random: u64,
    /// Where the next search starts, so that sampling reaches every node.
    next_node: usize,
}

impl Decider {
    /// `seed` settles ties between nodes.
    pub fn new(seed: u64) -> Self {
        Self {
            random: seed,
            next_node: 0,
        }
    }

    /// Chooses a node. It charges nothing: that is [`Cluster::add_pod`].
    pub fn decide(
        &mut self,
        profile: &Profile,
        cluster: &Cluster,
        pod: &Arc<PodInfo>,
        waiters: &mut Waiters,
    ) -> Result<Attempt, Unplaced> {
        if cluster.nodes().is_empty() {
            return Err(
                Status::new(Code::Unschedulable, "no nodes available to schedule pods").into(),
            );
        }
        let mut search = Search::new(profile, cluster, pod);
        let feasible = match search.pre_filter()? {
            Candidates::None(message) => return Err(search.post_filter(&message, waiters)),
            Candidates::All => search.filter(None, &mut self.next_node)?,
            Candidates::Only(places) => search.filter(Some(&places), &mut self.next_node)?,
        };
        let chosen = match *feasible {
            [] => return Err(search.post_filter(&search.reasons.summary(), waiters)),
            [only] => only,
            _ => feasible[self.best(&search.score(&feasible)?)],
        };
        Ok(Attempt {
            pod: Arc::clone(pod),
            node: Arc::clone(chosen.name()),
            state: search.state,
        })
    }

    /// The index of the highest total, chosen evenly among equals.
    fn best(&mut self, totals: &[i64]) -> usize {
        let highest = totals.iter().max();
        let tied = || (0..totals.len()).filter(|index| Some(&totals[*index]) == highest);
        let choice = self.next_random() % tied().count().max(1) as u64;
        tied().nth(choice as usize).unwrap_or(0)
    }

    /// SplitMix64.
    fn next_random(&mut self) -> u64 {
        self.random = self.random.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.random ^ (self.random >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }
}

enum Candidates {
    All,
    /// Indexes of nodes.
    Only(Vec<usize>),
    /// The Pod is rejected, with this message.
    None(String),
}

/// One attempt's working state.
struct Search<'a> {
    profile: &'a Profile,
    cluster: &'a Cluster,
    pod: &'a PodInfo,
    state: AttemptState,
    /// The filters that have not skipped, each with its calls so far.
    filters: Vec<(&'a Enabled, u64)>,
    reasons: Reasons,
    rejections: Vec<NodeRejection>,
}

impl<'a> Search<'a> {
    fn new(profile: &'a Profile, cluster: &'a Cluster, pod: &'a PodInfo) -> Self {
        Self {
            profile,
            cluster,
            pod,
            state: AttemptState::default(),
            filters: profile
                .at(Filter)
                .iter()
                .map(|enabled| (enabled, 0))
                .collect(),
            reasons: Reasons::default(),
            rejections: Vec::new(),
        }
    }

    fn pre_filter(&mut self) -> Result<Candidates, Status> {
        let mut rejection = None;
        let (mut names, mut narrowers): (Option<BTreeSet<String>>, _) = (None, BTreeSet::new());
        let unsatisfied = |plugins: &BTreeSet<&str>| {
            format!(
                "node(s) didn't satisfy plugin(s) [{}]",
                Vec::from_iter(plugins.iter().copied()).join(" ")
            )
        };
        for enabled in self.profile.at(PreFilter) {
            let answer = enabled
                .plugin
                .pre_filter(&mut self.state, self.pod, self.cluster);
            if answer.status.code() == Code::Skip {
                self.filters
                    .retain(|(filter, _)| filter.name != enabled.name);
                continue;
            }
            enabled.evaluations.inc();
            match answer.status.code() {
                Code::Success => {}
                Code::Unschedulable => rejection = Some(answer.status.message().into()),
                code if code.is_rejection() => {
                    return Ok(Candidates::None(answer.status.message().into()));
                }
                _ => return Err(answer.status.into_error(enabled.name, PreFilter)),
            }
            if let Some(mut only) = answer.only_nodes {
                only.retain(|name| names.as_ref().is_none_or(|names| names.contains(name)));
                narrowers.insert(enabled.name);
                if only.is_empty() {
                    return Ok(Candidates::None(unsatisfied(&narrowers)));
                }
                names = Some(only);
            }
        }
        Ok(match (rejection, names) {
            (Some(message), _) => Candidates::None(message),
            (None, None) => Candidates::All,
            (None, Some(names)) => {
                let places: Vec<usize> = names
                    .iter()
                    .filter_map(|name| self.cluster.place_of(name))
                    .collect();
                let excluded = self.cluster.nodes().len() - places.len();
                if excluded > 0 {
                    self.reasons
                        .add_times(&unsatisfied(&narrowers), "", excluded);
                }
                Candidates::Only(places)
            }
        })
    }

    fn filter(
        &mut self,
        only: Option<&[usize]>,
        next_node: &mut usize,
    ) -> Result<Vec<&'a NodeInfo>, Status> {
        let feasible = self.find_feasible(only, next_node);
        for (enabled, calls) in &self.filters {
            enabled.evaluations.inc_by(*calls);
        }
        feasible
    }

    fn find_feasible(
        &mut self,
        only: Option<&[usize]>,
        next_node: &mut usize,
    ) -> Result<Vec<&'a NodeInfo>, Status> {
        let nodes = self.cluster.nodes();
        let nominated = self
            .pod
            .nominated_node
            .as_deref()
            .and_then(|name| self.cluster.place_of(name));
        if let Some(place) = nominated.filter(|place| only.is_none_or(|only| only.contains(place)))
        {
            // If it fails, the search below meets it again, and gives its reasons then.
            let reasons = std::mem::take(&mut self.reasons);
            if self.run_filters(place)?.is_none() {
                return Ok(vec![&nodes[place]]);
            }
            self.reasons = reasons;
        }
        let count = only.map_or(nodes.len(), <[usize]>::len);
        let enough = self.profile.enough_nodes(count).min(count);
        let start = *next_node % count.max(1);
        let mut feasible = Vec::with_capacity(enough);
        for index in (start..count).chain(0..start) {
            let place = only.map_or(index, |only| only[index]);
            match self.run_filters(place)? {
                None => feasible.push(&nodes[place]),
                Some(rejection) => {
                    self.rejections.reserve(count - self.rejections.len());
                    self.rejections.push(rejection);
                }
            }
            if feasible.len() == enough {
                break;
            }
        }
        *next_node = (*next_node + feasible.len() + self.rejections.len()) % nodes.len();
        Ok(feasible)
    }

    fn run_filters(&mut self, place: usize) -> Result<Option<NodeRejection>, Status> {
        let node = &self.cluster.nodes()[place];
        self.reasons.take_latest();
        for (enabled, calls) in &mut self.filters {
            *calls += 1;
            match enabled
                .plugin
                .filter(&self.state, self.pod, node, &mut self.reasons)
            {
                Code::Success => {}
                code if code.is_rejection() => {
                    return Ok(Some(NodeRejection {
                        node: place,
                        plugin: enabled.name,
                        code,
                    }));
                }
                code => {
                    return Err(Status::new(code, self.reasons.take_latest().to_owned())
                        .into_error(enabled.name, Filter));
                }
            }
        }
        Ok(None)
    }

    fn post_filter(&mut self, reasons: &str, waiters: &mut Waiters) -> Unplaced {
        let (mut remarks, mut nominated_node) = (Vec::new(), None);
        for enabled in self.profile.at(PostFilter) {
            let answer = enabled.plugin.post_filter(
                &mut self.state,
                self.pod,
                self.cluster,
                &self.rejections,
                waiters,
            );
            let status = answer.status.checked(enabled.name, PostFilter);
            nominated_node = answer.nominated_node.or(nominated_node);
            let is_final = !matches!(status.code(), Code::Unschedulable | Code::Pending);
            if is_final {
                remarks.clear();
            }
            remarks.extend(Some(status.message().to_owned()).filter(|remark| !remark.is_empty()));
            if is_final {
                break;
            }
        }
        let message = format!(
            "0/{} nodes are available: {reasons}. {}",
            self.cluster.nodes().len(),
            remarks.join(", ")
        );
        Unplaced {
            status: Status::new(Code::Unschedulable, message.trim_end().to_owned()),
            nominated_node,
        }
    }

    /// Each node's weighted sum.
    fn score(&mut self, nodes: &[&NodeInfo]) -> Result<Vec<i64>, Status> {
        let mut skipped = Vec::new();
        for enabled in self.profile.at(PreScore) {
            let status = enabled.plugin.pre_score(&mut self.state, self.pod, nodes);
            if status.code() == Code::Skip {
                skipped.push(enabled.name);
                continue;
            }
            enabled.evaluations.inc();
            if !status.is_success() {
                return Err(status.into_error(enabled.name, PreScore));
            }
        }
        let (mut totals, mut scores) = (vec![0; nodes.len()], vec![0; nodes.len()]);
        for enabled in self
            .profile
            .at(Score)
            .iter()
            .filter(|enabled| !skipped.contains(&enabled.name))
        {
            self.score_with(enabled, nodes, &mut scores)
                .map_err(|message| {
                    Status::new(Code::Error, message).into_error(enabled.name, Score)
                })?;
            for (total, score) in totals.iter_mut().zip(&scores) {
                *total += score * enabled.weight;
            }
        }
        Ok(totals)
    }

    fn score_with(
        &self,
        enabled: &Enabled,
        nodes: &[&NodeInfo],
        scores: &mut [i64],
    ) -> Result<(), String> {
        let mut calls = 0;
        let scored = nodes
            .iter()
            .zip(&mut *scores)
            .try_for_each(|(node, score)| {
                calls += 1;
                enabled
                    .plugin
                    .score(&self.state, self.pod, node)
                    .map(|value| *score = value)
            });
        enabled.evaluations.inc_by(calls);
        scored?;
        enabled.plugin.normalize_scores(&self.state, nodes, scores);
        match scores.iter().find(|score| !(0..=MAX_SCORE).contains(score)) {
            Some(score) => Err(format!("the score {score} is outside 0 to {MAX_SCORE}")),
            None => Ok(()),
        }
    }
}
