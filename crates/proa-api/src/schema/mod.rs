//! Holds a manifest to the schema of its kind.
//!
//! Typed deserialisers drop misspelt fields and stop at the first wrong type, so this
//! pass comes first. Afterwards the value always deserialises: what was refused is
//! removed, and later checks can report the rest.

mod shape;
mod walk;

use std::sync::LazyLock;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{
    ConfigMap, Event, Namespace, Node, PersistentVolumeClaim, Pod, Secret, Service,
};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use schemars::JsonSchema;
use serde_json::{Map, Value};

use self::shape::Shapes;
use self::walk::Walk;
use crate::document::Document;
use crate::{FieldPath, Problems, katib, pipelines, pytorch, scheduling, serving, snapshot};

pub struct Schema {
    shapes: Shapes,
    json: fn() -> Value,
    /// Mends what a known client sends wrongly.
    mend: fn(&mut Value),
}

impl Schema {
    pub fn of(api_version: &str, kind: &str) -> Option<&'static Schema> {
        macro_rules! schema {
            ($kind:ty) => {
                schema!($kind, |_| ())
            };
            ($kind:ty, $mend:expr) => {{
                static SCHEMA: LazyLock<Schema> = LazyLock::new(|| Schema::new::<$kind>($mend));
                &*SCHEMA
            }};
        }
        Some(match (api_version, kind) {
            ("v1", "ConfigMap") => schema!(ConfigMap),
            ("v1", "Event") => schema!(Event),
            ("v1", "Namespace") => schema!(Namespace),
            ("v1", "Node") => schema!(Node),
            ("v1", "PersistentVolumeClaim") => schema!(PersistentVolumeClaim),
            ("v1", "Pod") => schema!(Pod),
            ("v1", "Secret") => schema!(Secret),
            ("v1", "Service") => schema!(Service),
            ("apps/v1", "Deployment") => schema!(Deployment),
            ("batch/v1", "Job") => schema!(Job),
            ("policy/v1", "PodDisruptionBudget") => schema!(PodDisruptionBudget),
            ("scheduling.k8s.io/v1", "PriorityClass") => schema!(PriorityClass),
            (scheduling::API_VERSION, "PodGroup") => {
                schema!(Whole<scheduling::PodGroupSpec, scheduling::PodGroupStatus>)
            }
            (serving::KSERVE_API_VERSION, "InferenceService") => {
                schema!(Whole<serving::InferenceServiceSpec, serving::InferenceServiceStatus>)
            }
            (pipelines::API_VERSION, "ModelEndpoint") => {
                schema!(Whole<serving::ModelEndpointSpec, serving::ModelEndpointStatus>)
            }
            (pipelines::API_VERSION, "PredictionJob") => {
                schema!(Whole<serving::PredictionJobSpec, serving::PredictionJobStatus>)
            }
            (pipelines::API_VERSION, "ModelTask") => {
                schema!(Whole<serving::ModelTaskSpec, serving::ModelTaskStatus>)
            }
            (katib::API_VERSION, "Experiment") => {
                schema!(Whole<katib::ExperimentSpec, katib::ExperimentStatus>, katib::mend_lists)
            }
            (katib::API_VERSION, "Suggestion") => {
                schema!(Whole<katib::SuggestionSpec, katib::SuggestionStatus>)
            }
            (katib::API_VERSION, "Trial") => schema!(Whole<katib::TrialSpec, katib::TrialStatus>),
            (pytorch::API_VERSION, "PyTorchJob") => {
                schema!(Whole<pytorch::PyTorchJobSpec, pytorch::PyTorchJobStatus>)
            }
            (pipelines::API_VERSION, "Run") => {
                schema!(Whole<pipelines::RunSpec, pipelines::RunStatus>)
            }
            (pipelines::API_VERSION, "Schedule") => {
                schema!(Whole<pipelines::ScheduleSpec, pipelines::ScheduleStatus>)
            }
            (pipelines::API_VERSION, "TaskRun") => {
                schema!(Whole<pipelines::TaskRunSpec, pipelines::TaskRunStatus>)
            }
            (snapshot::API_VERSION, "VolumeSnapshot") => {
                schema!(Whole<snapshot::VolumeSnapshotSpec, snapshot::VolumeSnapshotStatus>)
            }
            _ => return None,
        })
    }

    /// For a file or a request that is no Kubernetes object.
    pub fn of_type<K: JsonSchema>() -> Self {
        Self::new::<K>(|_| ())
    }

    fn new<K: JsonSchema>(mend: fn(&mut Value)) -> Self {
        Self {
            shapes: Shapes::of(&json_schema::<K>()),
            json: json_schema::<K>,
            mend,
        }
    }

    /// JSON Schema 2020-12, with its definitions under `$defs`. It is made anew for each call.
    pub fn json(&self) -> Value {
        (self.json)()
    }

    /// Refuses unknown fields and wrong types, and reads `3` as `"3"` where a string belongs.
    pub fn conform(&self, value: &mut Value) -> Problems {
        self.conform_with(value, Reading::default())
    }

    /// As [`Schema::conform`], but unknown fields are only warned about.
    pub fn conform_leniently(&self, value: &mut Value) -> Problems {
        self.conform_with(
            value,
            Reading {
                lenient: true,
                ..Reading::default()
            },
        )
    }

    pub fn conform_with(&self, value: &mut Value, reading: Reading<'_>) -> Problems {
        (self.mend)(value);
        let mut walk = Walk {
            definitions: &self.shapes.definitions,
            reading,
            problems: Problems::new(),
        };
        if !walk.value(value, &self.shapes.root) {
            *value = Map::new().into();
        }
        walk.problems
    }
}

fn json_schema<K: JsonSchema>() -> Value {
    let settings = schemars::generate::SchemaSettings::draft2020_12().with_transform(
        schemars::transform::RecursiveTransform(|schema: &mut schemars::Schema| {
            // Kubernetes' descriptions would triple its size.
            schema.remove("description");
        }),
    );
    settings
        .into_generator()
        .into_root_schema_for::<K>()
        .to_value()
}

/// A custom resource with the fields that every object has.
#[derive(JsonSchema)]
#[schemars(rename_all = "camelCase")]
#[expect(dead_code, reason = "only its schema is used")]
struct Whole<Spec, Status> {
    api_version: String,
    kind: String,
    metadata: kube_core::ObjectMeta,
    spec: Spec,
    status: Option<Status>,
}

/// Where a value came from, and how strictly to read it.
#[derive(Default)]
pub struct Reading<'a> {
    /// The value's place in its manifest.
    pub at: FieldPath,
    /// Gives back the spelling of bare numbers.
    pub source: Option<&'a Document>,
    /// Strings that start a placeholder pass for any type.
    pub is_template: bool,
    /// Unknown fields are warnings.
    pub lenient: bool,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::document;

    fn read(api_version: &str, kind: &str, text: &str) -> (Value, Vec<String>) {
        let source = document::parse(text).unwrap().remove(0);
        let mut value = source.to_value();
        let reading = Reading {
            source: Some(&source),
            ..Reading::default()
        };
        let problems = Schema::of(api_version, kind)
            .unwrap()
            .conform_with(&mut value, reading);
        (value, problems.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn values_take_the_type_of_their_field() {
        let (pod, problems) = read(
            "v1",
            "Pod",
            "spec: {activeDeadlineSeconds: '5', hostPID: no, containers: [{name: c,
               args: [1e-4, 0.10, 007, True, null], resources: {limits: {cpu: 0.5}}}]}",
        );
        assert_eq!(problems, [""; 0]);
        let container = json!({
            "name": "c",
            "args": ["1e-4", "0.10", "007", "True", "null"],
            "resources": {"limits": {"cpu": "0.5"}},
        });
        assert_eq!(
            pod["spec"],
            json!({"activeDeadlineSeconds": 5, "hostPID": false, "containers": [container]})
        );
    }

    #[test]
    fn every_mistake_is_reported_and_the_rest_deserialises() {
        let (pod, problems) = read(
            "v1",
            "Pod",
            "spec: {priority: 1e12, containers: [{name: c, comand: [x], args: x, resources: {limits: {memory: 4GB}}}]}",
        );
        assert_eq!(
            problems,
            [
                "spec.containers[0].args: expected a list, found `x`; write `[a, b]`, or one `- item` a line",
                "spec.containers[0].comand: unknown field; did you mean `command`?",
                "spec.containers[0].resources.limits.memory: `4GB` is not a quantity; \
                 write a number with an optional suffix, such as `2`, `500m` or `4Gi`",
                "spec.priority: 1000000000000.0 is out of range; keep it from -2147483648 to 2147483647",
            ]
        );
        serde_json::from_value::<Pod>(pod).unwrap();
    }

    #[test]
    fn a_negative_count_is_named_and_the_rest_deserialises() {
        let (schedule, problems) = read(
            pipelines::API_VERSION,
            "Schedule",
            "spec: {intervalSeconds: -5}",
        );
        assert_eq!(
            problems,
            ["spec.intervalSeconds: -5 is out of range; keep it from 0 to 2147483647"]
        );
        serde_json::from_value::<pipelines::ScheduleSpec>(schedule["spec"].clone()).unwrap();
    }

    #[test]
    fn a_list_sent_as_the_distribution_is_the_list() {
        let (experiment, problems) = read(
            katib::API_VERSION,
            "Experiment",
            "spec: {objective: {type: Maximize}, parameters: [{feasibleSpace: {distribution: [16, 32]}}]}",
        );
        assert_eq!(problems, [""; 0]);
        assert_eq!(experiment["spec"]["objective"]["type"], "maximize");
        assert_eq!(
            experiment["spec"]["parameters"][0]["feasibleSpace"],
            json!({"list": ["16", "32"]})
        );
    }
}
