//! What happens when no node fits: PostFilter.

use super::Unplaced;
use super::filters::Search;
use crate::ExtensionPoint::PostFilter;
use crate::{
    AttemptState, Cluster, Code, NodeInfo, PodInfo, PostFiltered, Reasons, Status, Waiters,
};

/// Why one node was turned down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NodeRejection {
    /// The node's index in [`Cluster::nodes`].
    pub node: usize,
    /// The plugin that rejected it.
    pub plugin: &'static str,
    /// Whether evicting Pods might help.
    pub code: Code,
}

/// An attempt in which no node fits, for a PostFilter plugin to look for a way out of.
pub struct Impasse<'s, 'a> {
    search: &'s mut Search<'a>,
    random: u64,
}

impl<'a> Impasse<'_, 'a> {
    /// The cluster as it is.
    pub fn cluster(&self) -> &'a Cluster {
        self.search.cluster
    }

    /// What the earlier steps stored.
    pub fn state(&self) -> &AttemptState {
        &self.search.state
    }

    /// Why each node was turned down, but for those that PreFilter left out.
    pub fn rejections(&self) -> &[NodeRejection] {
        &self.search.rejections
    }

    /// The nodes that may fit once Pods have left them.
    pub fn hopeful_nodes(&self) -> Vec<&'a NodeInfo> {
        let hopeful = self
            .rejections()
            .iter()
            .filter(|rejection| rejection.code == Code::Unschedulable);
        hopeful
            .map(|rejection| &self.cluster().nodes()[rejection.node])
            .collect()
    }

    /// Runs the filters on a copy of a node, from which Pods were [supposed gone](NodeInfo::suppose_gone).
    pub fn fits(&mut self, node: &NodeInfo, reasons: &mut Reasons) -> bool {
        matches!(self.search.check(node, reasons), Ok(None))
    }

    /// Whether the Pod's whole gang is being planned.
    pub fn is_in_gang(&self) -> bool {
        self.search.manner.is_in_gang
    }

    /// Whether the room that is kept for `nominee` is closed to the Pod.
    pub fn yields_to(&self, nominee: &PodInfo) -> bool {
        self.search.yields_to(nominee)
    }

    /// A number that differs between attempts, and follows the seed.
    pub fn random(&self) -> u64 {
        self.random
    }
}

impl Search<'_> {
    pub(super) fn post_filter(&mut self, random: u64, waiters: Option<&mut Waiters>) -> Unplaced {
        let reasons = self
            .objection
            .clone()
            .unwrap_or_else(|| self.reasons.summary());
        let mut unplaced = Unplaced {
            plugins: self.objectors.clone(),
            ..Unplaced::default()
        };
        for rejection in &self.rejections {
            if !unplaced.plugins.contains(&rejection.plugin) {
                unplaced.plugins.push(rejection.plugin);
            }
        }
        let remarks = waiters.map(|waiters| self.seek_room(random, waiters, &mut unplaced));
        let message = format!(
            "0/{} nodes are available: {reasons}. {}",
            self.cluster.nodes().len(),
            remarks.unwrap_or_default()
        );
        unplaced.status = Status::new(Code::Unschedulable, message.trim_end().to_owned());
        unplaced
    }

    /// Gives what the plugins have to say.
    fn seek_room(&mut self, random: u64, waiters: &mut Waiters, unplaced: &mut Unplaced) -> String {
        let (profile, pod, manner) = (self.profile, self.pod, self.manner);
        let started = profile
            .timer(PostFilter)
            .start(manner.is_measured && !profile.at(PostFilter).is_empty());
        let (mut remarks, mut code) = (Vec::new(), Code::Unschedulable);
        for enabled in profile.at(PostFilter) {
            let ask = || {
                enabled.plugin.post_filter(
                    pod,
                    &mut Impasse {
                        search: self,
                        random,
                    },
                    waiters,
                )
            };
            let answer = enabled.timer.time(
                manner.is_sampled,
                |answer: &PostFiltered| answer.status.code(),
                ask,
            );
            let status = answer.status.checked(enabled.name, PostFilter);
            unplaced.sought_room = true;
            unplaced.room = answer.room.map(Box::new).or(unplaced.room.take());
            unplaced.retry_within(answer.retry_after);
            code = status.code();
            let is_final = !matches!(code, Code::Unschedulable | Code::Pending);
            if is_final {
                remarks.clear();
            }
            remarks.extend(Some(status.message().to_owned()).filter(|remark| !remark.is_empty()));
            if is_final {
                break;
            }
        }
        profile.timer(PostFilter).stop(started, code);
        remarks.join(", ")
    }
}
