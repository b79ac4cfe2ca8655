use std::sync::{Arc, Mutex};
use std::time::Duration;

use proa_placement::ExtensionPoint::*;
use proa_placement::plugins::{Binder, PrioritySort, VolumeChoice};
use proa_placement::*;
use prometheus_client::registry::Registry;
use serde_json::{Value, json};

pub fn node(name: &str, more: Value) -> Value {
    let allocatable = json!({"cpu": "4", "memory": "8Gi", "pods": "10"});
    json!({
        "metadata": {"name": name, "labels": more["labels"]},
        "spec": more["spec"],
        "status": {"allocatable": more.get("allocatable").unwrap_or(&allocatable)},
    })
}

pub fn plain_nodes(count: usize) -> Vec<Value> {
    (0..count)
        .map(|index| node(&format!("n{index}"), json!({})))
        .collect()
}

pub fn pod(uid: &str, spec: Value) -> Arc<PodInfo> {
    PodInfo::new(&serde_json::from_value(json!({"metadata": {"uid": uid}, "spec": spec})).unwrap())
        .into()
}

pub fn asking(requests: Value) -> Value {
    json!({"containers": [{"name": "main", "resources": {"requests": requests}}]})
}

struct Unbound;

impl Binder for Unbound {
    fn bind<'a>(&'a self, _: &'a Attempt) -> StatusFuture<'a> {
        unreachable!("these tests bind through probes")
    }

    fn bind_volumes<'a>(
        &'a self,
        _: &'a Attempt,
        _: &'a [VolumeChoice],
        _: Duration,
    ) -> StatusFuture<'a> {
        unreachable!("these tests have no volumes")
    }
}

/// kube-scheduler's plugins, but for those that act at PostFilter and Bind.
pub fn defaults() -> ProfileBuilder {
    let catalog = Catalog::default().with_built_in(Arc::new(Unbound));
    let mut builder = Profile::builder("test");
    for (name, weight) in Catalog::DEFAULTS {
        let plugin = catalog.make(name, &json!({})).unwrap().unwrap();
        for point in plugin
            .extension_points()
            .iter()
            .filter(|point| !matches!(point, PostFilter | Bind))
        {
            builder = builder.plugin_at(*point, Arc::clone(&plugin), *weight);
        }
    }
    builder
}

/// A profile with a cluster to decide on.
pub struct Bench {
    pub profile: Profile,
    pub cluster: Cluster,
    pub waiters: Waiters,
    decider: Decider,
    registry: Registry,
}

impl Bench {
    pub fn with_defaults(nodes: Vec<Value>) -> Self {
        Self::new(defaults(), nodes)
    }

    pub fn with_probes(probes: impl IntoIterator<Item = Probe>, nodes: usize) -> Self {
        let builder = Profile::builder("test").plugin(PrioritySort);
        let enable = |builder: ProfileBuilder, probe: Probe| {
            let weight = probe.weight;
            builder.weighted(probe, weight)
        };
        Self::new(probes.into_iter().fold(builder, enable), plain_nodes(nodes))
    }

    pub fn new(builder: ProfileBuilder, nodes: Vec<Value>) -> Self {
        let mut registry = Registry::default();
        let last_binder = Log::default().probe("LastBinder", &[(Bind, Code::Skip)]);
        let profile = builder
            .plugin(last_binder)
            .build(&PluginMetrics::register(&mut registry))
            .unwrap();
        let mut cluster = Cluster::default();
        for node in nodes {
            cluster.set_node(&serde_json::from_value(node).unwrap());
        }
        Self {
            profile,
            cluster,
            waiters: Waiters::default(),
            decider: Decider::new(1),
            registry,
        }
    }

    pub fn decide(&mut self, pod: &Arc<PodInfo>) -> Result<Attempt, Unplaced> {
        self.decider
            .decide(&self.profile, &self.cluster, pod, &mut self.waiters)
    }

    /// The chosen node, or the message.
    pub fn outcome(&mut self, spec: Value) -> String {
        match self.decide(&pod("uid", spec)) {
            Ok(attempt) => attempt.node.to_string(),
            Err(unplaced) => unplaced.status.message().into(),
        }
    }

    /// Every series, as `Point Plugin count`, sorted.
    pub fn evaluations(&self) -> Vec<String> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).unwrap();
        let series = text.lines().filter_map(|line| {
            let rest = line.strip_prefix("scheduler_plugin_evaluation_total{plugin=\"")?;
            let (plugin, rest) = rest.split_once("\",extension_point=\"")?;
            let (point, count) = rest.split_once("\",profile=\"test\"} ")?;
            Some(format!("{point} {plugin} {count}"))
        });
        let mut series: Vec<String> = series.collect();
        series.sort();
        series
    }
}

/// The calls that probes have received.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub fn probe(&self, name: &'static str, answers: &[(ExtensionPoint, Code)]) -> Probe {
        let (points, codes) = answers.iter().copied().unzip();
        Probe {
            name,
            points,
            codes,
            log: self.clone(),
            only_nodes: None,
            scores: Vec::new(),
            weight: 1,
        }
    }

    pub fn take(&self) -> String {
        std::mem::take(&mut *self.0.lock().unwrap()).join(" ")
    }
}

/// A plugin that logs its calls and gives set answers.
pub struct Probe {
    name: &'static str,
    points: Vec<ExtensionPoint>,
    codes: Vec<Code>,
    log: Log,
    pub only_nodes: Option<&'static [&'static str]>,
    /// By the number in a node's name.
    pub scores: Vec<i64>,
    pub weight: u32,
}

impl Probe {
    fn note(&self, call: impl std::fmt::Display) {
        self.log
            .0
            .lock()
            .unwrap()
            .push(format!("{}.{call}", self.name));
    }

    fn answer(&self, point: ExtensionPoint) -> Status {
        self.note(format_args!("{point:?}"));
        let code = self.codes[self
            .points
            .iter()
            .position(|known| *known == point)
            .unwrap()];
        Status::new(
            code,
            if code == Code::Success {
                String::new()
            } else {
                format!("{} says no", self.name)
            },
        )
    }
}

/// What a probe's PreFilter leaves for later steps.
pub struct Prepared(pub &'static str);

impl Plugin for Probe {
    fn name(&self) -> &'static str {
        self.name
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &self.points
    }

    fn pre_enqueue(&self, _: &PodInfo) -> Status {
        self.answer(PreEnqueue)
    }

    fn pre_filter(&self, state: &mut AttemptState, _: &PodInfo, _: &Cluster) -> PreFiltered {
        assert!(
            state
                .get::<Prepared>()
                .is_none_or(|earlier| earlier.0 != self.name),
            "state outlived its attempt"
        );
        state.insert(Prepared(self.name));
        let only_nodes = self
            .only_nodes
            .map(|names| names.iter().map(|name| name.to_string()).collect());
        let mut answer = PreFiltered::from(self.answer(PreFilter));
        answer.only_nodes = only_nodes;
        answer
    }

    fn filter(&self, _: &AttemptState, _: &PodInfo, _: &NodeInfo, reasons: &mut Reasons) -> Code {
        let status = self.answer(Filter);
        if !status.is_success() {
            reasons.add(status.message());
        }
        status.code()
    }

    fn post_filter(
        &self,
        _: &PodInfo,
        impasse: &mut Impasse<'_, '_>,
        _: &mut Waiters,
    ) -> PostFiltered {
        let mut answer = PostFiltered::from(self.answer(PostFilter));
        let helped = impasse
            .hopeful_nodes()
            .into_iter()
            .find(|_| answer.status.is_success());
        answer.room = helped.map(|node| Room::on(node.name()));
        answer
    }

    fn pre_score(&self, _: &mut AttemptState, _: &PodInfo, _: &[&NodeInfo], _: &Cluster) -> Status {
        self.answer(PreScore)
    }

    fn score(
        &self,
        _: &AttemptState,
        _: &PodInfo,
        node: &NodeInfo,
        _: &Cluster,
    ) -> Result<i64, String> {
        let status = self.answer(Score);
        let score = self
            .scores
            .get(node.name()[1..].parse::<usize>().unwrap())
            .copied()
            .unwrap_or(0);
        if status.is_success() {
            Ok(score)
        } else {
            Err(status.message().into())
        }
    }

    fn reserve(&self, _: &mut Attempt) -> Status {
        self.answer(Reserve)
    }

    fn unreserve(&self, _: &Attempt, _: &mut Waiters) {
        self.note("Unreserve");
    }

    fn permit(&self, _: &Attempt, _: &mut Waiters) -> PermitVerdict {
        match self.answer(Permit) {
            status if status.is_success() => PermitVerdict::Allow,
            status if status.code() == Code::Wait => PermitVerdict::Wait(Duration::MAX),
            status => PermitVerdict::Fail(status),
        }
    }

    fn pre_bind<'a>(&'a self, _: &'a Attempt) -> StatusFuture<'a> {
        Box::pin(async { self.answer(PreBind) })
    }

    fn bind<'a>(&'a self, _: &'a Attempt) -> StatusFuture<'a> {
        Box::pin(async { self.answer(Bind) })
    }

    fn post_bind(&self, _: &Attempt) {
        self.answer(PostBind);
    }
}
