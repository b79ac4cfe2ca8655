//! Finds every problem in an InferenceService, ModelEndpoint or PredictionJob that has passed its
//! schema. `proa check`, local admission and the webhook share it.

use std::collections::BTreeMap;

use proa_api::json::items;
use proa_api::metadata::{self, is_dns_label};
use proa_api::serving::{
    Component, InferenceService, InferenceServiceSpec, LONGEST_NAME, MOST_REPLICAS, Model,
    ModelEndpointSpec, PredictionJobSpec, ResultType, ScaleMetric, TableFormat,
};
use proa_api::{FieldPath, Problems, choices};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::{format_names, format_of, needs_python, on_claim, shorthands};
use crate::service::{self, Role, annotations};
use crate::{Site, job};

pub const KINDS: [&str; 3] = ["InferenceService", "ModelEndpoint", "PredictionJob"];

const MOST_DESTINATIONS: usize = 20;
const FOREIGN: [&str; 3] = ["serving.kserve.io/", "knative.dev/", "modelmesh"];

fn spec<T: for<'de> Deserialize<'de> + Default>(object: &Value) -> T {
    T::deserialize(&object["spec"]).unwrap_or_default()
}

pub fn check(object: &Value) -> Problems {
    let mut found = Checker::default();
    let name = object["metadata"]["name"].as_str().unwrap_or("a");
    if name.len() > LONGEST_NAME
        || !is_dns_label(name)
        || !name.starts_with(|first: char| first.is_ascii_lowercase())
    {
        let help = format!(
            "start with a letter, and use at most {LONGEST_NAME} lower-case letters, digits and `-`"
        );
        found.0.error(
            FieldPath::of("metadata.name"),
            format!("`{name}` cannot name a Service"),
            help,
        );
    }
    let at = FieldPath::of("spec");
    match object["kind"].as_str() {
        Some("InferenceService") => {
            let written =
                BTreeMap::deserialize(&object["metadata"]["annotations"]).unwrap_or_default();
            found.annotations(&written, &FieldPath::of("metadata.annotations"));
            found.service(&spec(object), &at);
        }
        Some("ModelEndpoint") => found.endpoint(&spec(object), &at),
        _ => found.job(&spec(object), &at),
    }
    found.0
}

/// A PredictionJob's spec is fixed.
pub fn check_edit(old: &Value, new: &Value) -> Problems {
    let mut problems = Problems::new();
    if new["kind"] == "PredictionJob" && spec::<PredictionJobSpec>(old) != spec(new) {
        problems.error(
            FieldPath::of("spec"),
            "a PredictionJob cannot be changed",
            "start a new one",
        );
    }
    problems
}

pub fn at_site(object: &Value, site: &dyn Site) -> Problems {
    const HELP: &str = "docs/serving.md lists the places that proa reads";
    let mut problems = check(object);
    let namespace = object["metadata"]["namespace"].as_str().unwrap_or_default();
    match object["kind"].as_str() {
        _ if problems.has_errors() => {}
        Some("InferenceService") => {
            let mut service = InferenceService::new("", spec(object));
            service.metadata = Deserialize::deserialize(&object["metadata"]).unwrap_or_default();
            for revision in service::revisions(&service, true) {
                let at = FieldPath::of("spec").child(if revision.canary.is_some() {
                    "canary"
                } else {
                    revision.role.name()
                });
                if let Err(message) = service::pod(site, &service, &revision, "") {
                    problems.error(at.clone(), message, HELP);
                }
                let policy = revision.policy;
                if policy.utilization.is_some()
                    && policy.min < policy.max
                    && !site.has_autoscalers()
                {
                    let message =
                        "only a cluster scales by CPU or memory, so here it stays at `minReplicas`";
                    problems.warn(
                        at.child("scaleMetric"),
                        message,
                        "use `concurrency` or `rps`",
                    );
                }
            }
        }
        Some("PredictionJob") => {
            if let Err(message) = job::pod(site, namespace, "", &spec(object), job::Stage::Shards) {
                problems.error(FieldPath::of("spec"), message, HELP);
            }
        }
        _ => {}
    }
    problems
}

#[derive(Default)]
struct Checker(Problems);

impl Checker {
    fn within(&mut self, at: FieldPath, value: Option<u32>, least: u32, most: u32) {
        if let Some(value) = value.filter(|value| !(least..=most).contains(value)) {
            self.0.error(
                at,
                format!("{value} is out of range"),
                format!("use from {least} to {most}"),
            );
        }
    }

    fn annotations(&mut self, written: &BTreeMap<String, String>, at: &FieldPath) {
        for (key, value) in written {
            let help = match key.as_str() {
                annotations::MODE if annotations::is_standard(value).is_none() => {
                    "write `Standard` or `Knative`"
                }
                annotations::WINDOW if annotations::window_seconds(value).is_none() => {
                    "write a duration from `1s` to `1h`"
                }
                annotations::TARGET | annotations::GATEWAY_SHARE
                    if annotations::positive(value).is_none() =>
                {
                    "write a number above zero"
                }
                key if !annotations::APPLIED.contains(&key)
                    && FOREIGN.iter().any(|system| key.contains(system)) =>
                {
                    let help = "set replicas and targets in the component's own fields";
                    self.0
                        .warn(at.child(key), "proa does not apply this annotation", help);
                    continue;
                }
                _ => continue,
            };
            self.0
                .error(at.child(key), format!("`{value}` is not valid here"), help);
        }
    }

    fn service(&mut self, spec: &InferenceServiceSpec, at: &FieldPath) {
        self.component(&spec.predictor, Role::Predictor, &at.child("predictor"));
        if let Some(transformer) = &spec.transformer {
            self.component(transformer, Role::Transformer, &at.child("transformer"));
        }
        if spec.explainer.is_some() {
            let help = "serve the explainer as an InferenceService of its own";
            self.0
                .error(at.child("explainer"), "explainers are not supported", help);
        }
        if spec.canary.len() > MOST_DESTINATIONS {
            return self.0.error(
                at.child("canary"),
                "there are too many",
                format!("keep at most {MOST_DESTINATIONS}"),
            );
        }
        for (index, canary) in spec.canary.iter().enumerate() {
            let at = at.child("canary").index(index);
            self.component(&canary.predictor, Role::Predictor, &at.child("predictor"));
            if canary
                .predictor
                .canary_traffic_percent
                .or(spec.predictor.canary_traffic_percent)
                .is_some()
            {
                self.0.error(
                    at,
                    "`canary` and `canaryTrafficPercent` exclude each other",
                    "keep one of them",
                );
            }
        }
        let total: u64 = spec
            .canary
            .iter()
            .map(|canary| u64::from(canary.traffic_percent))
            .sum();
        if total > 100 {
            self.0.error(
                at.child("canary"),
                format!("the canaries take {total}% of the traffic"),
                "give them at most 100",
            );
        }
    }

    fn component(&mut self, component: &Component, role: Role, at: &FieldPath) {
        self.program(component, role, at);
        self.scaling(component, at);
        self.annotations(&component.annotations, &at.child("annotations"));
        self.0.extend(metadata::check(
            &json!({"labels": component.labels, "annotations": component.annotations}),
            at,
        ));
        self.within(
            at.child("canaryTrafficPercent"),
            component.canary_traffic_percent,
            0,
            100,
        );
        self.within(at.child("timeout"), component.timeout, 1, 86_400);
        if let Some(logger) = &component.logger {
            let url = logger
                .url
                .as_deref()
                .and_then(|url| url.parse::<axum::http::Uri>().ok());
            if !url.is_some_and(|url| matches!(url.scheme_str(), Some("http" | "https"))) {
                self.0.error(
                    at.join("logger.url"),
                    "the logger needs an HTTP address",
                    "write one such as `http://sink.logs`",
                );
            }
        }
        if let Some(batcher) = &component.batcher {
            self.within(
                at.join("batcher.maxBatchSize"),
                batcher.max_batch_size,
                1,
                100_000,
            );
            self.within(
                at.join("batcher.maxLatency"),
                batcher.max_latency,
                0,
                60_000,
            );
            if !component.containers.is_empty() {
                let help =
                    "batch in the container, or serve a Python class with the format `python`";
                self.0
                    .error(at.child("batcher"), "only proa's own server batches", help);
            }
        }
    }

    fn program(&mut self, component: &Component, role: Role, at: &FieldPath) {
        let foreign = [
            ("tensorflow", &component.tensorflow),
            ("pytorch", &component.pytorch),
            ("triton", &component.triton),
            ("huggingface", &component.huggingface),
            ("pmml", &component.pmml),
            ("paddle", &component.paddle),
        ];
        let mut count = usize::from(!component.containers.is_empty());
        for (name, _) in foreign.into_iter().filter(|(_, given)| given.is_some()) {
            count += 1;
            let help = "export the model to ONNX, or give its server's image under `containers`";
            self.0.error(
                at.child(name),
                format!("proa has no server for `{name}`"),
                help,
            );
        }
        let models = [("model", &component.model)].into_iter();
        for (name, model) in models.chain(shorthands(component)) {
            let Some(model) = model else { continue };
            count += 1;
            self.model(model, (name != "model").then_some(name), &at.child(name));
            if role == Role::Transformer {
                self.0.error(
                    at.child(name),
                    "a transformer has no model",
                    "give it `containers`",
                );
            }
        }
        if count != 1 {
            let message = format!("the {} has {count} programs", role.name());
            self.0.error(
                at.clone(),
                message,
                "give exactly one of `model`, a shorthand such as `xgboost`, and `containers`",
            );
        }
        for (index, container) in component.containers.iter().enumerate() {
            let at = at.child("containers").index(index);
            if container["image"].as_str().is_none_or(str::is_empty) {
                self.0.error(
                    at.child("image"),
                    "the container has no image",
                    "name one; on one machine it is not pulled",
                );
            }
            if items(&container["ports"]).any(|port| {
                !port["containerPort"]
                    .as_u64()
                    .is_some_and(|port| (1..=65535).contains(&port))
            }) {
                self.0.error(
                    at.child("ports"),
                    "a port needs its `containerPort`",
                    "use from 1 to 65535",
                );
            }
        }
    }

    fn scaling(&mut self, component: &Component, at: &FieldPath) {
        self.within(
            at.child("minReplicas"),
            component.min_replicas,
            0,
            MOST_REPLICAS,
        );
        self.within(
            at.child("maxReplicas"),
            component.max_replicas,
            0,
            MOST_REPLICAS,
        );
        let min = component.min_replicas.unwrap_or(1);
        match component.max_replicas.filter(|max| *max > 0) {
            Some(max) if max < min => self.0.error(
                at.child("maxReplicas"),
                format!("{max} is below `minReplicas` ({min})"),
                "raise it",
            ),
            None if min > 0 && component.scale_target.is_some() => self.0.warn(
                at.child("scaleTarget"),
                "without `maxReplicas` there is no room to scale",
                "set `maxReplicas`",
            ),
            _ => {}
        }
        let is_by_use = matches!(
            component.scale_metric,
            Some(ScaleMetric::Cpu | ScaleMetric::Memory)
        );
        if is_by_use && min == 0 {
            let help = "use at least 1, or scale by `concurrency` or `rps`";
            self.0.error(
                at.child("minReplicas"),
                "CPU and memory cannot wake a model from zero",
                help,
            );
        }
        if let Some(target) = component
            .scale_target
            .filter(|target| *target < 0.01 || (is_by_use && *target > 100.0))
        {
            let help = if is_by_use {
                "use a percentage of the request, up to 100"
            } else {
                "use 0.01 or more"
            };
            self.0.error(
                at.child("scaleTarget"),
                format!("{target} is out of range"),
                help,
            );
        }
    }

    fn model(&mut self, model: &Model, shorthand: Option<&str>, at: &FieldPath) {
        let format = shorthand.map(str::to_owned).or_else(|| format_of(model));
        match (&format, format.as_deref().and_then(needs_python)) {
            (None, _) => self.0.error(
                at.child("modelFormat"),
                "the model has no format",
                choices("", format_names()),
            ),
            (Some(name), None) => {
                let help = choices(name, format_names());
                self.0.error(
                    at.join("modelFormat.name"),
                    format!("proa has no server for `{name}`"),
                    help,
                )
            }
            (_, Some(false)) if model.image.is_some() => self.0.warn(
                at.child("image"),
                "this format runs in proa's own image",
                "remove it, or use `containers`",
            ),
            _ => {}
        }
        let version = model
            .model_format
            .as_ref()
            .and_then(|format| format.version.as_ref());
        for (field, given) in [
            ("runtime", model.runtime.as_ref()),
            ("runtimeVersion", model.runtime_version.as_ref()),
            ("modelFormat.version", version),
        ] {
            if given.is_some() {
                self.0.warn(
                    at.join(field),
                    "proa's own server runs the model",
                    "remove it, or use `containers` for another server",
                );
            }
        }
        const PROTOCOLS: [&str; 3] = ["v1", "v2", "grpc-v2"];
        if let Some(asked) = model
            .protocol_version
            .as_ref()
            .filter(|asked| !PROTOCOLS.contains(&&*asked.to_lowercase()))
        {
            self.0.error(
                at.child("protocolVersion"),
                format!("`{asked}` is not served"),
                choices(asked, PROTOCOLS),
            );
        }
        self.uri(
            model.storage_uri.as_deref().unwrap_or_default(),
            at.child("storageUri"),
        );
    }

    fn uri(&mut self, uri: &str, at: FieldPath) {
        const HELP: &str = "use a path, `pvc://CLAIM/PATH`, or a place in proa's store";
        match (on_claim(uri), uri.split_once("://")) {
            _ if uri.is_empty() => self.0.error(at, "it is missing", HELP),
            (Err(message), _) => self.0.error(at, message, HELP),
            (_, Some((scheme, _))) if !["pvc", "file", "s3"].contains(&scheme) => {
                self.0
                    .error(at, format!("proa does not read `{scheme}://`"), HELP)
            }
            _ => {}
        }
    }

    fn endpoint(&mut self, spec: &ModelEndpointSpec, at: &FieldPath) {
        let at_list = at.child("destinations");
        if spec.destinations.len() > MOST_DESTINATIONS {
            return self.0.error(
                at_list,
                "there are too many",
                format!("keep at most {MOST_DESTINATIONS}"),
            );
        }
        let total: u64 = spec
            .destinations
            .iter()
            .map(|to| u64::from(to.weight))
            .sum();
        if total != 100 {
            self.0.error(
                at_list.clone(),
                format!("the weights total {total}"),
                "make them total 100",
            );
        }
        for (index, to) in spec.destinations.iter().enumerate() {
            if !is_dns_label(&to.service)
                || spec.destinations[..index]
                    .iter()
                    .any(|other| other.service == to.service)
            {
                let message = format!("`{}` is not a name, or is there twice", to.service);
                self.0.error(
                    at_list.index(index).child("service"),
                    message,
                    "name each InferenceService once",
                );
            }
        }
        if let Some(mirror) = spec.mirror.as_ref().filter(|name| !is_dns_label(name)) {
            self.0.error(
                at.child("mirror"),
                format!("`{mirror}` is not a name"),
                "name an InferenceService",
            );
        }
    }

    fn job(&mut self, spec: &PredictionJobSpec, at: &FieldPath) {
        self.model(&spec.model, None, &at.child("model"));
        self.uri(&spec.source.uri, at.join("source.uri"));
        self.uri(&spec.sink.uri, at.join("sink.uri"));
        for (side, uri, format) in [
            ("source", &spec.source.uri, spec.source.format),
            ("sink", &spec.sink.uri, spec.sink.format),
        ] {
            if !uri.is_empty() && format.or(TableFormat::of_file(uri)).is_none() {
                self.0.error(
                    at.child(side).child("format"),
                    format!("the name `{uri}` does not tell the file's format"),
                    "end the name in `.csv` or `.parquet`, or set `format`",
                );
            }
        }
        self.within(at.child("shards"), spec.shards, 1, MOST_REPLICAS);
        if !spec.source.uri.is_empty() && spec.source.uri == spec.sink.uri {
            self.0.error(
                at.join("sink.uri"),
                "this is the source",
                "write to another file",
            );
        }
        if spec.sink.item_type.is_some_and(|item| {
            item == ResultType::Array || spec.sink.result_type != Some(ResultType::Array)
        }) {
            self.0.error(
                at.join("sink.itemType"),
                "only an `Array` has items, which are not arrays",
                "remove it",
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_mistake_of_a_service_is_named() {
        let predictor = json!({
            "xgboost": {"storageUri": "pvc://a/../b"},
            "minReplicas": 3,
            "maxReplicas": 2,
            "canaryTrafficPercent": 101,
            "logger": {},
        });
        let object = json!({
            "kind": "InferenceService",
            "metadata": {"name": "1st", "annotations": {annotations::WINDOW: "soon"}},
            "spec": {"predictor": predictor, "explainer": {}, "transformer": {"pytorch": {}}},
        });
        let fields: Vec<String> = check(&object)
            .errors()
            .map(|problem| problem.field.to_string())
            .collect();
        for field in [
            "name",
            "window",
            "storageUri",
            "maxReplicas",
            "Percent",
            "url",
            "pytorch",
            "explainer",
        ] {
            assert!(
                fields.iter().any(|found| found.contains(field)),
                "{field} in {fields:?}"
            );
        }
        assert_eq!(fields.len(), 8, "{fields:?}");
    }
}
