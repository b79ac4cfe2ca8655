//! The revisions that an InferenceService asks for.
//!
//! A revision is named by what its Pods are. How it is scaled and routed is its policy, which
//! changes with no new Pods.

use std::collections::BTreeMap;

use kube::ResourceExt;
use proa_api::json::text_of;
use proa_api::serving::gateway::{Load, PayloadLogger, Pool, Scaling};
use proa_api::serving::{Component, InferenceService, LogMode, Model, ModelFormat, ScaleMetric};
use proa_api::{keys, quantity};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::digest;
use crate::model::shorthands;

pub use proa_api::serving::annotations;

const WINDOW_SECONDS: u32 = 60;
const TIMEOUT_SECONDS: u32 = 300;
/// KServe's default for an HPA.
const UTILIZATION: f64 = 80.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Role {
    Predictor,
    Transformer,
}

impl Role {
    pub const ALL: [Self; 2] = [Self::Predictor, Self::Transformer];

    pub fn name(self) -> &'static str {
        match self {
            Self::Predictor => "predictor",
            Self::Transformer => "transformer",
        }
    }
}

/// It is kept on the revision's Deployment, for when the spec has moved on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    pub min: u32,
    pub max: u32,
    /// An HPA scales it, by a resource's percentage.
    pub utilization: Option<(String, u32)>,
    pub pool: Pool,
}

#[derive(Clone)]
pub struct Revision {
    pub name: String,
    pub role: Role,
    /// The share of one that `spec.canary` lists.
    pub canary: Option<u32>,
    pub component: Component,
    pub policy: Policy,
}

/// The predictor comes first.
pub fn revisions(service: &InferenceService, has_autoscalers: bool) -> Vec<Revision> {
    let spec = &service.spec;
    let canaries = (spec.canary.iter()).map(|canary| {
        (
            Role::Predictor,
            Some(canary.traffic_percent),
            &canary.predictor,
        )
    });
    let transformer = spec
        .transformer
        .iter()
        .map(|component| (Role::Transformer, None, component));
    let all = [(Role::Predictor, None, &spec.predictor)]
        .into_iter()
        .chain(canaries)
        .chain(transformer);
    let mut revisions: Vec<Revision> = Vec::new();
    for (role, canary, component) in all {
        let name = name(service, role, component);
        // Equal predictors are one revision, with both shares.
        if let Some(same) = revisions.iter_mut().find(|known| known.name == name) {
            same.canary = same
                .canary
                .zip(canary)
                .map(|(one, other)| one.saturating_add(other));
            continue;
        }
        revisions.push(Revision {
            policy: policy(service, role, component, &name, has_autoscalers),
            name,
            role,
            canary,
            component: component.clone(),
        });
    }
    revisions
}

/// What passes from the InferenceService and its component to their Pods.
pub fn pod_metadata(service: &InferenceService, component: &Component) -> Value {
    let passes = |(key, _): &(&String, &String)| {
        !key.starts_with("kubectl.kubernetes.io/")
            && *key != keys::CALLER
            && !annotations::APPLIED.contains(&key.as_str())
    };
    let labels: BTreeMap<_, _> = service.labels().iter().chain(&component.labels).collect();
    let annotations = service.annotations().iter().chain(&component.annotations);
    json!({"labels": labels, "annotations": annotations.filter(passes).collect::<BTreeMap<_, _>>()})
}

/// The server has the same default, and must be told only of a longer one.
pub fn longer_timeout(component: &Component) -> Option<u32> {
    component
        .timeout
        .filter(|seconds| *seconds > TIMEOUT_SECONDS)
}

fn name(service: &InferenceService, role: Role, component: &Component) -> String {
    let pods = Component {
        min_replicas: None,
        max_replicas: None,
        scale_metric: None,
        scale_target: None,
        container_concurrency: 0,
        timeout: longer_timeout(component),
        canary_traffic_percent: None,
        logger: None,
        name: None,
        labels: BTreeMap::new(),
        annotations: BTreeMap::new(),
        ..component.clone()
    };
    let hash = digest(&(pods, pod_metadata(service, component)));
    format!("{}-{}-{}", service.name_any(), role.name(), &hash[..7])
}

/// A component's own annotation comes before its InferenceService's.
fn annotation<'a>(
    service: &'a InferenceService,
    component: &'a Component,
    key: &str,
) -> Option<&'a str> {
    let own = component.annotations.get(key);
    own.or(service.annotations().get(key)).map(String::as_str)
}

fn policy(
    service: &InferenceService,
    role: Role,
    component: &Component,
    name: &str,
    has_autoscalers: bool,
) -> Policy {
    let annotation = |key| annotation(service, component, key);
    let min = component.min_replicas.unwrap_or(1);
    let max = component.max_replicas.unwrap_or_default().max(min).max(1);
    let is_standard =
        annotation(annotations::MODE).and_then(annotations::is_standard) == Some(true);
    let metric = component
        .scale_metric
        .unwrap_or(match is_standard && min > 0 {
            true => ScaleMetric::Cpu,
            false => ScaleMetric::Concurrency,
        });
    let target = (component.scale_target)
        .or_else(|| annotations::positive(annotation(annotations::TARGET)?));
    let by_load = |metric, default: u32| Scaling {
        metric,
        target: target.unwrap_or(default.into()),
        window_seconds: annotation(annotations::WINDOW)
            .and_then(annotations::window_seconds)
            .unwrap_or(WINDOW_SECONDS),
    };
    let by_use = |resource: &str| {
        (
            resource.to_owned(),
            target.unwrap_or(UTILIZATION).ceil() as u32,
        )
    };
    let (scaling, utilization) = match metric {
        ScaleMetric::Concurrency => (
            Some(by_load(
                Load::Concurrency,
                component.container_concurrency.max(1),
            )),
            None,
        ),
        // Knative's default.
        ScaleMetric::Rps => (Some(by_load(Load::Rps, 200)), None),
        ScaleMetric::Cpu => (None, Some(by_use("cpu"))),
        ScaleMetric::Memory => (None, Some(by_use("memory"))),
    };
    let logger = component.logger.as_ref().and_then(|logger| {
        Some(PayloadLogger {
            url: logger.url.clone()?,
            mode: logger.mode.unwrap_or(LogMode::All),
        })
    });
    Policy {
        min,
        max,
        utilization: utilization.filter(|_| has_autoscalers),
        pool: Pool {
            name: name.into(),
            component: role.name().into(),
            predict_path: format!("/v1/models/{}:predict", service.name_any()),
            concurrency: component.container_concurrency,
            timeout_seconds: component.timeout.unwrap_or(TIMEOUT_SECONDS),
            scaling: scaling.filter(|_| min < max),
            logger,
            ..Pool::default()
        },
    }
}

impl Revision {
    /// The model that proa's server runs, with the format that a shorthand implies.
    pub fn model(&self) -> Option<Model> {
        let component = &self.component;
        let short = shorthands(component).into_iter().find_map(|(name, model)| {
            Some(Model {
                model_format: Some(ModelFormat {
                    name: name.into(),
                    version: None,
                }),
                ..model.clone()?
            })
        });
        short.or_else(|| component.model.clone())
    }

    /// The spec of its HPA.
    pub fn autoscaler(&self) -> Option<Value> {
        let (resource, percent) = self.policy.utilization.as_ref()?;
        let target = json!({"type": "Utilization", "averageUtilization": percent});
        Some(json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": self.name},
            "minReplicas": self.policy.min.max(1),
            "maxReplicas": self.policy.max,
            "metrics": [{"type": "Resource", "resource": {"name": resource, "target": target}}],
        }))
    }

    /// The annotation's percentage of a replica's requests for CPU and memory.
    pub fn gateway_share(&self, service: &InferenceService) -> (i64, i64) {
        let percent = annotation(service, &self.component, annotations::GATEWAY_SHARE);
        let percent = percent.and_then(annotations::positive).unwrap_or_default();
        let of_container = self
            .component
            .containers
            .first()
            .map(|first| first["resources"].clone());
        let resources = self
            .model()
            .and_then(|model| model.resources)
            .or(of_container)
            .unwrap_or_default();
        let share = |name: &str, read: fn(&str) -> Result<i64, quantity::Error>| {
            let asked = ["requests", "limits"]
                .iter()
                .find_map(|list| resources[list].get(name));
            let amount = asked
                .and_then(|asked| read(&text_of(asked)).ok())
                .unwrap_or_default();
            (amount as f64 * percent / 100.0) as i64
        };
        (
            share("cpu", quantity::milli),
            share("memory", quantity::units),
        )
    }
}
