//! A named set of plugins, and the steps before and after the choice of a node.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

use prometheus_client::metrics::counter::Counter;

use crate::ExtensionPoint::{
    self, Bind, Filter, Permit, PostBind, PreBind, PreEnqueue, PreFilter, QueueSort, Reserve,
};
use crate::metrics::Timer;
use crate::{
    Arrival, Attempt, Cluster, ClusterEvent, Code, NodeInfo, PermitVerdict, Plugin, PluginMetrics,
    PodInfo, QueueKey, Status, Waiters,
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
#[derive(Clone)]
#[must_use]
pub struct ProfileBuilder {
    name: String,
    percentage: u8,
    enabled: Vec<(ExtensionPoint, Arc<dyn Plugin>, u32)>,
}

impl ProfileBuilder {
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
    pub fn build(self, metrics: &PluginMetrics) -> Result<Profile, ProfileError> {
        self.check()?;
        let mut points: [Vec<Enabled>; POINTS] = Default::default();
        let mut timers: [Timer; POINTS] = Default::default();
        for (point, plugin, weight) in self.enabled {
            timers[point as usize] = metrics.point_timer(point, &self.name);
            points[point as usize].push(Enabled {
                name: plugin.name(),
                evaluations: metrics.counter(plugin.name(), point, &self.name),
                timer: metrics.plugin_timer(point, plugin.name()),
                weight: weight.max(1).into(),
                plugin,
            });
        }
        Ok(Profile {
            name: self.name,
            percentage: self.percentage,
            points,
            timers,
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
    evaluations: Option<Counter>,
    pub timer: Timer,
}

impl Enabled {
    pub fn count(&self, is_measured: bool, calls: u64) {
        if let Some(counter) = self.evaluations.as_ref().filter(|_| is_measured) {
            counter.inc_by(calls);
        }
    }
}

/// The plugins that place the Pods of one `schedulerName`.
pub struct Profile {
    name: String,
    percentage: u8,
    points: [Vec<Enabled>; POINTS],
    timers: [Timer; POINTS],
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

    /// Whether tenants take turns in the queue.
    pub fn takes_turns(&self) -> bool {
        self.at(QueueSort)[0].plugin.takes_turns()
    }

    /// How many more members of the Pod's gang must be placed at once. With 0 or 1 it goes alone.
    pub fn members_needed(&self, pod: &PodInfo, cluster: &Cluster) -> usize {
        self.at(PreFilter)
            .iter()
            .map(|enabled| enabled.plugin.members_needed(pod, cluster))
            .max()
            .unwrap_or(0)
    }

    /// Whether a Pod that `plugins` rejected may fit after `event`.
    pub fn is_helped_by(
        &self,
        pod: &PodInfo,
        plugins: &[&str],
        event: &ClusterEvent<'_>,
        cluster: &Cluster,
    ) -> bool {
        let mut enabled = self.at(PreFilter).iter().chain(self.at(Filter));
        enabled
            .any(|one| plugins.contains(&one.name) && one.plugin.is_helped_by(pod, event, cluster))
    }

    /// Whether any event can help a Pod that `plugins` rejected.
    pub fn heeds_events(&self, plugins: &[&str]) -> bool {
        let mut enabled = self.at(PreFilter).iter().chain(self.at(Filter));
        enabled.any(|one| plugins.contains(&one.name) && one.plugin.heeds_events())
    }

    /// False if an attempt is sure neither to choose `node` nor to make room there.
    pub fn may_fit(&self, pod: &PodInfo, node: &NodeInfo, cluster: &Cluster) -> bool {
        let mut at_best = Cow::Borrowed(node);
        for lesser in node
            .pods()
            .filter(|other| pod.may_preempt && other.priority < pod.priority)
        {
            at_best.to_mut().suppose_gone(lesser);
        }
        let comes_first =
            |other: &&Arc<PodInfo>| cluster.comes_first(other, pod) && !other.is_in_gang_of(pod);
        for nominee in node.nominees().iter().filter(comes_first) {
            at_best.to_mut().suppose_placed(nominee);
        }
        // Room is what most waiting Pods lack, and it is checked late.
        !self
            .at(Filter)
            .iter()
            .rev()
            .any(|enabled| enabled.plugin.rules_out(pod, &at_best))
    }

    /// Runs Reserve and Permit. The attempt comes back from
    /// [`Waiters::next_decided`]: at once, unless a plugin holds it.
    pub fn reserve(&self, mut attempt: Attempt, waiters: &mut Waiters, now: Instant) {
        let status = self.timer(Reserve).time(true, Status::code, || {
            let mut answers = self.at(Reserve).iter().map(|enabled| {
                let status = enabled.timer.time(attempt.is_sampled, Status::code, || {
                    enabled.plugin.reserve(&mut attempt)
                });
                status.checked(enabled.name, Reserve)
            });
            answers
                .find(|status| !status.is_success())
                .unwrap_or_default()
        });
        if !status.is_success() {
            return waiters.decide(attempt, status);
        }
        let (mut holds, started) = (Vec::new(), self.timer(Permit).start(true));
        for enabled in self.at(Permit) {
            match enabled
                .timer
                .time(attempt.is_sampled, PermitVerdict::code, || {
                    enabled.plugin.permit(&attempt, waiters)
                }) {
                PermitVerdict::Allow => {}
                PermitVerdict::Wait(timeout) => holds.push((enabled.name, timeout)),
                PermitVerdict::Fail(status) => {
                    let status = if status.code().is_rejection() {
                        status
                    } else {
                        status.into_error(enabled.name, Permit)
                    };
                    self.timer(Permit).stop(started, status.code());
                    return waiters.decide(attempt, status);
                }
            }
        }
        self.timer(Permit).stop(
            started,
            if holds.is_empty() {
                Code::Success
            } else {
                Code::Wait
            },
        );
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
        let status = self.first_answer(PreBind, attempt, Code::Success).await;
        if let Some(failure) = status {
            return failure;
        }
        let status = self.first_answer(Bind, attempt, Code::Skip).await;
        let status = status.unwrap_or(Status::new(
            Code::Error,
            "every Bind plugin skipped the Pod",
        ));
        if status.is_success() {
            self.timer(PostBind).time(
                true,
                |()| Code::Success,
                || {
                    for enabled in self.at(PostBind) {
                        enabled.timer.time(
                            attempt.is_sampled,
                            |()| Code::Success,
                            || enabled.plugin.post_bind(attempt),
                        );
                    }
                },
            );
        }
        status
    }

    /// The first answer at PreBind or Bind that is not `passing`.
    async fn first_answer(
        &self,
        point: ExtensionPoint,
        attempt: &Attempt,
        passing: Code,
    ) -> Option<Status> {
        let (started, mut found) = (self.timer(point).start(true), None);
        for enabled in self.at(point) {
            let began = enabled.timer.start(attempt.is_sampled);
            let status = if point == Bind {
                enabled.plugin.bind(attempt)
            } else {
                enabled.plugin.pre_bind(attempt)
            }
            .await;
            enabled.timer.stop(began, status.code());
            if status.code() != passing {
                found = Some(status.checked(enabled.name, point));
                break;
            }
        }
        self.timer(point)
            .stop(started, found.as_ref().map_or(passing, Status::code));
        found
    }

    pub(crate) fn timer(&self, point: ExtensionPoint) -> &Timer {
        &self.timers[point as usize]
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
