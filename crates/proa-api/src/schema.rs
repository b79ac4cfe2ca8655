//! Holds a manifest to the schema of its kind.
//!
//! Typed deserialisers drop misspelt fields and stop at the first wrong type, so this
//! pass comes first. Afterwards the value always deserialises: what was refused is
//! removed, and later checks can report the rest.

use std::sync::LazyLock;

use base64::Engine;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{
    ConfigMap, Event, Namespace, Node, PersistentVolumeClaim, Pod, Secret, Service,
};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::scheduling::v1::PriorityClass;
use schemars::JsonSchema;
use serde_json::{Map, Value};

use crate::document::{Document, bare_value};
use crate::problem::Segment;
use crate::{
    FieldPath, Problems, Severity, choices, katib, pipelines, pytorch, quantity, scheduling,
    serving, snapshot,
};

pub struct Schema {
    json: Value,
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
        let settings = schemars::generate::SchemaSettings::draft2020_12().with_transform(
            schemars::transform::RecursiveTransform(|schema: &mut schemars::Schema| {
                // Kubernetes' descriptions would triple the memory that a schema holds.
                schema.remove("description");
            }),
        );
        let json = settings
            .into_generator()
            .into_root_schema_for::<K>()
            .to_value();
        Self { json, mend }
    }

    /// JSON Schema 2020-12, with its definitions under `$defs`.
    pub fn json(&self) -> &Value {
        &self.json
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
            definitions: &self.json["$defs"],
            reading,
            problems: Problems::new(),
        };
        if !walk.value(value, &self.json) {
            *value = Map::new().into();
        }
        walk.problems
    }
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

struct Walk<'a> {
    definitions: &'a Value,
    reading: Reading<'a>,
    problems: Problems,
}

impl<'a> Walk<'a> {
    /// Whether the value may stay.
    fn value(&mut self, value: &mut Value, schema: &'a Value) -> bool {
        if self.reading.is_template && value.as_str().is_some_and(|text| text.contains("${")) {
            return true;
        }
        let (schema, name) = self.resolve(schema);
        if name.ends_with(".Quantity") {
            return self.text(value)
                && self.check(value, quantity::HELP, |text| {
                    quantity::units(text).map(drop)
                });
        }
        if name.ends_with(".IntOrString") {
            return value.is_string() || self.integer(value, schema);
        }
        // An optional field's type is a list that ends in "null".
        match schema["type"]
            .as_str()
            .or_else(|| schema["type"][0].as_str())
        {
            Some("object") => self.object(value, schema),
            Some("array") => self.array(value, &schema["items"]),
            Some("string") => self.text(value) && self.word(value, schema),
            Some("integer") => self.integer(value, schema),
            Some("number") => {
                retype(value).is_number()
                    || self.wrong(value, "a number", "write one such as `0.95`")
            }
            Some("boolean") => self.boolean(value),
            _ => true,
        }
    }

    fn resolve(&self, schema: &'a Value) -> (&'a Value, &'a str) {
        let schema = schema["anyOf"].get(0).unwrap_or(schema);
        match schema["$ref"]
            .as_str()
            .and_then(|path| path.strip_prefix("#/$defs/"))
        {
            Some(name) => (&self.definitions[name], name),
            None => (schema, ""),
        }
    }

    fn within(&mut self, segment: Segment, visit: impl FnOnce(&mut Self) -> bool) -> bool {
        self.reading.at.0.push(segment);
        let stays = visit(self);
        self.reading.at.0.pop();
        stays
    }

    fn object(&mut self, value: &mut Value, schema: &'a Value) -> bool {
        let Value::Object(fields) = value else {
            return self.wrong(
                value,
                "a map",
                "write `key: value` lines under it, indented",
            );
        };
        let others = &schema["additionalProperties"];
        let known = schema["properties"].as_object();
        fields.retain(|key, value| {
            let field = known.and_then(|known| known.get(key));
            self.within(Segment::Key(key.clone()), |walk| match (field, known) {
                (None, Some(known)) => walk.unknown(key, known),
                (None, None) if !others.is_object() => true,
                _ if value.is_null() => false,
                _ => walk.value(value, field.unwrap_or(others)),
            })
        });
        true
    }

    fn unknown(&mut self, key: &str, known: &Map<String, Value>) -> bool {
        let severity = if self.reading.lenient {
            Severity::Warning
        } else {
            Severity::Error
        };
        // Advice is costly, and a file may have a million fields.
        if self.problems.has_room(severity) {
            let help = choices(key, known.keys().map(String::as_str));
            self.problems
                .add(severity, self.reading.at.clone(), "unknown field", help);
        }
        true
    }

    fn array(&mut self, value: &mut Value, schema: &'a Value) -> bool {
        let Value::Array(items) = value else {
            return self.wrong(value, "a list", "write `[a, b]`, or one `- item` a line");
        };
        let mut all_stay = true;
        for (index, item) in items.iter_mut().enumerate() {
            all_stay &= self.within(Segment::Index(index), |walk| walk.value(item, schema));
        }
        // Dropping one item would shift the indexes in later messages.
        all_stay
    }

    fn text(&mut self, value: &mut Value) -> bool {
        let spelling = || {
            self.reading
                .source?
                .bare(&self.reading.at)
                .filter(|text| !["", "~"].contains(text))
        };
        match value {
            Value::String(_) => {}
            Value::Number(_) | Value::Bool(_) => {
                *value = spelling()
                    .map_or_else(|| value.to_string(), str::to_owned)
                    .into()
            }
            _ => match spelling() {
                Some(text) => *value = text.into(),
                None => return self.wrong(value, "text", "put it in quotes"),
            },
        }
        true
    }

    /// Strings with a format, or from a fixed set in any letter case.
    fn word(&mut self, value: &mut Value, schema: &Value) -> bool {
        if let Some(words) = schema["enum"].as_array() {
            let words = words.iter().filter_map(Value::as_str);
            let text = value.as_str().unwrap_or_default();
            let Some(word) = words.clone().find(|word| word.eq_ignore_ascii_case(text)) else {
                // Go clients send an unset choice as "".
                return !text.is_empty()
                    && self.refuse(
                        format!("`{text}` is not a valid choice"),
                        choices(text, words),
                    );
            };
            *value = word.into();
        }
        match schema["format"].as_str() {
            Some("date-time") => self.check(
                value,
                "write a time such as `2026-01-31T12:00:00Z`",
                |text| text.parse::<jiff::Timestamp>().map(drop),
            ),
            Some("byte") => self.check(
                value,
                "encode it with `base64 -w0`, or use `stringData`",
                |text| {
                    // The text may be a secret, so the decoder's message, which quotes it, is left out.
                    let decoded = base64::engine::general_purpose::STANDARD.decode(text);
                    decoded.map(drop).map_err(|_| "this is not base64")
                },
            ),
            _ => true,
        }
    }

    fn check<E: ToString>(
        &mut self,
        value: &Value,
        help: &str,
        test: impl Fn(&str) -> Result<(), E>,
    ) -> bool {
        match test(value.as_str().unwrap_or_default()) {
            Ok(()) => true,
            Err(error) => self.refuse(error.to_string(), help),
        }
    }

    fn integer(&mut self, value: &mut Value, schema: &Value) -> bool {
        let whole = retype(value)
            .as_f64()
            .filter(|number| number.fract() == 0.0);
        let Some(number) = value.as_i64().or(whole.map(|number| number as i64)) else {
            return self.wrong(value, "a whole number", "write one such as `3`");
        };
        let (least, most) = match schema["format"].as_str() {
            Some("int64") => (i64::MIN + 1, i64::MAX - 1),
            Some("uint32") => (0, u32::MAX.into()),
            Some("uint64") => (0, i32::MAX.into()),
            _ => (i32::MIN.into(), i32::MAX.into()),
        };
        if !(least..=most).contains(&number) {
            return self.refuse(
                format!("{value} is out of range"),
                format!("keep it from {least} to {most}"),
            );
        }
        *value = number.into();
        true
    }

    fn boolean(&mut self, value: &mut Value) -> bool {
        match value.as_str().map(str::to_ascii_lowercase).as_deref() {
            Some("true" | "yes" | "on") => *value = true.into(),
            Some("false" | "no" | "off") => *value = false.into(),
            _ => {}
        }
        value.is_boolean() || self.wrong(value, "a switch", "write `true` or `false`")
    }

    fn wrong(&mut self, value: &Value, expected: &str, help: &str) -> bool {
        let found = match value {
            Value::Null => "nothing".into(),
            Value::Array(_) => "a list".into(),
            Value::Object(_) => "a map".into(),
            Value::String(text) if text.len() > 40 => "text".into(),
            Value::String(text) => format!("`{text}`"),
            scalar => format!("`{scalar}`"),
        };
        self.refuse(format!("expected {expected}, found {found}"), help)
    }

    fn refuse(&mut self, message: String, help: impl Into<String>) -> bool {
        self.problems.error(self.reading.at.clone(), message, help);
        false
    }
}

/// Reads a quoted number as the number.
fn retype(value: &mut Value) -> &Value {
    if let Some(number @ Value::Number(_)) = value.as_str().map(|text| bare_value(text.trim())) {
        *value = number;
    }
    value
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
