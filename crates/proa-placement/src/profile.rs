//! A named set of plugins, and the steps before and after the choice of a node.

use std::sync::Arc;
use std::time::Instant;

use prometheus_client::metrics::counter::Counter;

use crate::ExtensionPoint::{
    self, Bind, Filter, Permit, PostBind, PreBind, PreEnqueue, QueueSort, Reserve,
};
use crate::plugins::{
    NodeAffinity, NodeName, NodeResourcesFit, NodeUnschedulable, PrioritySort, SchedulingGates,
    TaintToleration,
};
use crate::{
    Arrival, Attempt, Code, EvaluationMetrics, NodeInfo, Plugin, PodInfo, QueueKey, Status,
    Verdict, Waiters,
};

const POINTS: usize = PostBind as usize + 1;

/// Why a profile cannot be built.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProfileError {
    /// A plugin is enabled where it does nothing.
    #[error("plugin {0} does not implement {1:?}; enable it elsewhere")]
    NotImplemented(&'static str, ExtensionPoint),
    /// A plugin is enabled twice at one point.
    #[error("plugin {0} is enabled twice at {1:?}; remove one")]
    Repeated(&'static str, ExtensionPoint),
    /// The queue has no single order.
    #[error("{0} QueueSort plugins are enabled; enable exactly one")]
    QueueSort(usize),
    /// Nothing would bind Pods.
    #[error("no Bind plugin is enabled; enable one")]
    NoBinder,
    /// The percentage is over 100.
    #[error("percentageOfNodesToScore is {0}; use 0 to 100")]
    Percentage(u8),
}

/// Collects a [`Profile`]. At each point, plugins run in the order of their enabling.
#[must_use]
pub struct ProfileBuilder {
    name: String,
    percentage: u8,
    enabled: Vec<(ExtensionPoint, Arc<dyn Plugin>, u32)>,
}

impl ProfileBuilder {
    /// Enables the plugins of [`plugins`](crate::plugins), in Kubernetes' order and with its weights.
    pub fn default_plugins(self) -> Self {
        self.plugin(SchedulingGates)
            .plugin(PrioritySort)
            .plugin(NodeUnschedulable)
            .plugin(NodeName)
            .weighted(TaintToleration, 3)
            .weighted(NodeAffinity, 2)
            .plugin(NodeResourcesFit)
    }

    /// Enables a plugin at every point that it implements.
    pub fn plugin(self, plugin: impl Plugin) -> Self {
        self.weighted(plugin, 1)
    }

    /// As [`plugin`](Self::plugin), with a weight for its scores. Zero means one.
    pub fn weighted(self, plugin: impl Plugin, weight: u32) -> Self {
        let plugin: Arc<dyn Plugin> = Arc::new(plugin);
        let points = plugin.extension_points().iter();
        points.fold(self, |builder, point| {
            builder.plugin_at(*point, Arc::clone(&plugin), weight)
        })
    }

    /// Enables a plugin at one point. The weight matters only at Score.
    pub fn plugin_at(
        mut self,
        point: ExtensionPoint,
        plugin: Arc<dyn Plugin>,
        weight: u32,
    ) -> Self {
        self.enabled.push((point, plugin, weight));
        self
    }

    /// Ends a search once this share of the nodes fits, but never before 100 do.
    /// Zero, the default, lowers the share from 50% to 5% as the cluster grows.
    pub fn percentage_of_nodes_to_score(mut self, percentage: u8) -> Self {
        self.percentage = percentage;
        self
    }

    /// Checks the profile, and starts each of its series in `metrics` at zero.
    pub fn build(self, metrics: &EvaluationMetrics) -> Result<Profile, ProfileError> {
        self.check()?;
        let mut points: [Vec<Enabled>; POINTS] = Default::default();
        for (point, plugin, weight) in self.enabled {
            points[point as usize].push(Enabled {
                name: plugin.name(),
                evaluations: metrics.counter(plugin.name(), point, &self.name),
                weight: weight.max(1).into(),
                plugin,
            });
        }
        Ok(Profile {
            name: self.name,
            percentage: self.percentage,
            points,
        })
    }

    fn check(&self) -> Result<(), ProfileError> {
        for (index, (point, plugin, _)) in self.enabled.iter().enumerate() {
            if !plugin.extension_points().contains(point) {
                return Err(ProfileError::NotImplemented(plugin.name(), *point));
            }
            if self.enabled[..index]
                .iter()
                .any(|(at, earlier, _)| at == point && earlier.name() == plugin.name())
            {
                return Err(ProfileError::Repeated(plugin.name(), *point));
            }
        }
        let count = |wanted| {
            self.enabled
                .iter()
                .filter(|(point, ..)| *point == wanted)
                .count()
        };
        match (count(QueueSort), count(Bind), self.percentage) {
            (1, 1.., ..=100) => Ok(()),
            (1, 1.., percentage) => Err(ProfileError::Percentage(percentage)),
            (1, 0, _) => Err(ProfileError::NoBinder),
            (sorters, ..) => Err(ProfileError::QueueSort(sorters)),
        }
    }
}

pub(crate) struct Enabled {
    pub name: &'static str,
    pub plugin: Arc<dyn Plugin>,
    pub weight: i64,
    pub evaluations: Counter,
}

/// The plugins that place the Pods of one `schedulerName`.
pub struct Profile {
    name: String,
    percentage: u8,
    points: [Vec<Enabled>; POINTS],
}

impl Profile {
    /// Starts a profile with no plugins.
    pub fn builder(scheduler_name: impl Into<String>) -> ProfileBuilder {
        ProfileBuilder {
            name: scheduler_name.into(),
            percentage: 0,
            enabled: Vec::new(),
        }
    }

    /// The `schedulerName` that it serves.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Success if the Pod may be queued, and otherwise the first refusal.
    pub fn pre_enqueue(&self, pod: &PodInfo) -> Status {
        let mut answers = self
            .at(PreEnqueue)
            .iter()
            .map(|enabled| enabled.plugin.pre_enqueue(pod));
        answers
            .find(|status| !status.is_success())
            .unwrap_or_default()
    }

    /// The Pod's place in the queue.
    pub fn queue_key(&self, pod: &PodInfo, arrival: Arrival) -> QueueKey {
        self.at(QueueSort)[0].plugin.queue_sort(pod, arrival)
    }

    /// Whether an attempt is sure not to choose `node` as it is now.
    pub fn rules_out(&self, pod: &PodInfo, node: &NodeInfo) -> bool {
        // Room is what most waiting Pods lack, and it is checked late.
        self.at(Filter)
            .iter()
            .rev()
            .any(|enabled| enabled.plugin.rules_out(pod, node))
    }

    /// Runs Reserve and Permit. The attempt comes back from
    /// [`Waiters::next_decided`]: at once, unless a plugin holds it.
    pub fn reserve(&self, mut attempt: Attempt, waiters: &mut Waiters, now: Instant) {
        for enabled in self.at(Reserve) {
            let status = enabled
                .plugin
                .reserve(&mut attempt)
                .checked(enabled.name, Reserve);
            if !status.is_success() {
                return waiters.decide(attempt, status);
            }
        }
        let mut holds = Vec::new();
        for enabled in self.at(Permit) {
            match enabled.plugin.permit(&attempt, waiters) {
                Verdict::Allow => {}
                Verdict::Wait(timeout) => holds.push((enabled.name, timeout)),
                Verdict::Fail(status) if status.code().is_rejection() => {
                    return waiters.decide(attempt, status);
                }
                Verdict::Fail(status) => {
                    return waiters.decide(attempt, status.into_error(enabled.name, Permit));
                }
            }
        }
        waiters.hold(attempt, holds, now);
    }

    /// Runs every Unreserve, last plugin first.
    pub fn unreserve(&self, attempt: &Attempt, waiters: &mut Waiters) {
        for enabled in self.at(Reserve).iter().rev() {
            enabled.plugin.unreserve(attempt, waiters);
        }
    }

    /// Runs PreBind, Bind and, on success, PostBind.
    pub async fn bind(&self, attempt: &Attempt) -> Status {
        for enabled in self.at(PreBind) {
            let status = enabled
                .plugin
                .pre_bind(attempt)
                .await
                .checked(enabled.name, PreBind);
            if !status.is_success() {
                return status;
            }
        }
        for enabled in self.at(Bind) {
            let status = enabled.plugin.bind(attempt).await;
            if status.is_success() {
                self.at(PostBind)
                    .iter()
                    .for_each(|enabled| enabled.plugin.post_bind(attempt));
            }
            if status.code() != Code::Skip {
                return status.checked(enabled.name, Bind);
            }
        }
        Status::new(Code::Error, "every Bind plugin skipped the Pod")
    }

    pub(crate) fn at(&self, point: ExtensionPoint) -> &[Enabled] {
        &self.points[point as usize]
    }

    /// How many fitting nodes end a search among `nodes`.
    pub(crate) fn enough_nodes(&self, nodes: usize) -> usize {
        const FEWEST: usize = 100;
        if self.at(ExtensionPoint::Score).is_empty() {
            return 1;
        }
        let percentage = match self.percentage {
            0 => 50_usize.saturating_sub(nodes / 125).max(5),
            percentage => percentage.into(),
        };
        (nodes * percentage / 100).max(FEWEST)
    }
}
