//! Fills a trial template.
//!
//! Invariant: values are data. They go into parsed strings, in one pass, so no value can
//! change the job's structure or be taken for a placeholder.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use proa_api::document::{self, bare_value};
use proa_api::katib::{NameValue, TrialParameter};
use proa_api::schema::{Reading, Schema};
use proa_api::{FieldPath, Problems, pipelines};
use regex::{Captures, Regex};
use serde_json::{Map, Value};

pub static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{trialParameters\.([^{}]*)\}").expect("a fixed pattern"));

/// `--flag="${…}"`, whose quotes Katib's shell would strip.
static QUOTED_FLAG: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^(-[^= ]+=)(?:"(\$\{[^{}]*\})"|'(\$\{[^{}]*\})')$"#).expect("a fixed pattern")
});

#[derive(Clone, Debug)]
pub struct Template {
    pub tree: Value,
    /// Unquoted placeholders in a kind with no known schema: their values are typed as YAML would.
    untyped: HashSet<FieldPath>,
    /// The text of a Run's pipeline. It stays out of the tree, so that no value goes into YAML.
    pipeline: Option<Value>,
}

/// What a trial parameter refers to.
#[derive(Debug, PartialEq)]
pub enum Reference<'a> {
    Parameter(&'a str),
    Name,
    Namespace,
    Kind,
    ApiVersion,
    /// `labels` or `annotations`, and a key.
    Metadata(&'static str, &'a str),
}

impl<'a> Reference<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let Some(field) = text.strip_prefix("${trialSpec.") else {
            return Some(Self::Parameter(text));
        };
        match field.strip_suffix('}')? {
            "Name" => Some(Self::Name),
            "Namespace" => Some(Self::Namespace),
            "Kind" => Some(Self::Kind),
            "APIVersion" => Some(Self::ApiVersion),
            field => match field.strip_suffix(']')?.split_once('[')? {
                ("Labels", key) => Some(Self::Metadata("labels", key)),
                ("Annotations", key) => Some(Self::Metadata("annotations", key)),
                _ => None,
            },
        }
    }
}

/// The trial that a template is filled for.
pub struct Filling<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub assignments: &'a [NameValue],
    /// The command will be joined into `sh -c`, which strips quotes itself.
    pub uses_shell: bool,
}

impl Template {
    pub fn inline(tree: Map<String, Value>) -> Self {
        let mut template = Self {
            tree: tree.into(),
            untyped: HashSet::new(),
            pipeline: None,
        };
        template.set_pipeline_aside();
        template
    }

    fn set_pipeline_aside(&mut self) {
        if self.kind() == (pipelines::API_VERSION, "Run") {
            let spec = self.tree.get_mut("spec").and_then(Value::as_object_mut);
            self.pipeline = spec.and_then(|spec| spec.remove("pipeline"));
        }
    }

    /// Reads the YAML of a ConfigMap. `at` is where its problems are reported.
    pub fn parse(text: &str, at: &FieldPath, problems: &mut Problems) -> Option<Self> {
        // Braces are syntax inside `[…]`, so placeholders are hidden from the parser.
        let hidden = PLACEHOLDER.replace_all(text, "$$\u{e000}trialParameters.$1\u{e001}");
        let source = match document::parse(&hidden) {
            Ok(mut documents) if documents.len() == 1 => documents.remove(0),
            Ok(documents) => {
                problems.error(
                    at.clone(),
                    format!("the template holds {} objects", documents.len()),
                    "give it one job",
                );
                return None;
            }
            Err(error) => {
                problems.error(
                    at.clone(),
                    format!("line {} of the template: {}", error.line, error.message),
                    error.help,
                );
                return None;
            }
        };
        let mut template = Self {
            tree: source.to_value(),
            untyped: HashSet::new(),
            pipeline: None,
        };
        let schema = template.schema();
        visit(
            &mut template.tree,
            &FieldPath::root(),
            "",
            &mut |value, at, key| {
                let text = value.as_str().unwrap_or_default();
                let is_alone = source.bare(at).is_some()
                    && text.starts_with("$\u{e000}")
                    && text.ends_with('\u{e001}');
                if is_alone && schema.is_none() && !is_command_text(key) {
                    template.untyped.insert(at.clone());
                }
                *value = text
                    .replace('\u{e000}', "{")
                    .replace('\u{e001}', "}")
                    .into();
            },
        );
        if let Some(schema) = schema {
            let reading = Reading {
                source: Some(&source),
                is_template: true,
                ..Reading::default()
            };
            for mut problem in schema.conform_with(&mut template.tree, reading) {
                problem.field = problem.field.moved(&FieldPath::root(), at);
                problems.push(problem);
            }
        }
        template.set_pipeline_aside();
        Some(template)
    }

    /// `apiVersion` and `kind`.
    pub fn kind(&self) -> (&str, &str) {
        let text = |field| self.tree[field].as_str().unwrap_or_default();
        (text("apiVersion"), text("kind"))
    }

    pub fn schema(&self) -> Option<&'static Schema> {
        let (api_version, kind) = self.kind();
        Schema::of(api_version, kind)
    }

    pub fn resolve<'a>(&'a self, reference: &str, trial: &Filling<'a>) -> Option<&'a str> {
        match Reference::parse(reference)? {
            Reference::Parameter(name) => trial
                .assignments
                .iter()
                .find(|assigned| assigned.name == name)
                .map(|assigned| assigned.value.as_str()),
            Reference::Name => Some(trial.name),
            Reference::Namespace => Some(trial.namespace),
            Reference::ApiVersion => Some(self.kind().0),
            Reference::Kind => Some(self.kind().1),
            Reference::Metadata(map, key) => self.tree["metadata"][map][key].as_str(),
        }
    }

    /// The trial's job. A placeholder with no value stays as it is.
    pub fn fill(&self, parameters: &[TrialParameter], trial: &Filling<'_>) -> Value {
        let value_of = |parameter: &TrialParameter| self.resolve(&parameter.reference, trial);
        let values: BTreeMap<&str, &str> = parameters
            .iter()
            .filter_map(|parameter| Some((parameter.name.as_str(), value_of(parameter)?)))
            .collect();
        let expands_variables = matches!(
            self.kind(),
            ("batch/v1", "Job") | ("kubeflow.org/v1", _) | ("argoproj.io/v1alpha1", _)
        );
        let mut job = self.tree.clone();
        visit(&mut job, &FieldPath::root(), "", &mut |value, at, key| {
            let Some(text) = value
                .as_str()
                .filter(|text| text.contains("${trialParameters."))
            else {
                return;
            };
            let text = match key {
                "command" | "args" if !trial.uses_shell => QUOTED_FLAG.replace(text, "$1$2$3"),
                _ => text.into(),
            };
            let filled = PLACEHOLDER.replace_all(&text, |found: &Captures<'_>| {
                match values.get(&found[1]) {
                    // Kubernetes reads `$(…)` here, and `$$` as one `$`.
                    Some(value) if expands_variables && is_command_text(key) => {
                        value.replace('$', "$$")
                    }
                    Some(value) => (*value).to_owned(),
                    None => found[0].to_owned(),
                }
            });
            *value = if self.untyped.contains(at) {
                bare_value(&filled)
            } else {
                filled.into()
            };
        });
        if let Some(job) = job.as_object_mut()
            && let Some(metadata) = job
                .entry("metadata")
                .or_insert_with(|| Map::new().into())
                .as_object_mut()
        {
            metadata.insert("name".into(), trial.name.into());
            metadata.insert("namespace".into(), trial.namespace.into());
        }
        if let Some(text) = &self.pipeline {
            job["spec"]["pipeline"] = text.clone();
        }
        job
    }
}

fn is_command_text(key: &str) -> bool {
    matches!(key, "command" | "args" | "env")
}

/// Calls `each` on every string, with its place and the key that it stands under.
/// A variable's `value` stands under `env`.
pub fn visit(
    value: &mut Value,
    at: &FieldPath,
    key: &str,
    each: &mut impl FnMut(&mut Value, &FieldPath, &str),
) {
    match value {
        Value::String(_) => each(value, at, key),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                visit(item, &at.index(index), key, each);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                visit(
                    field,
                    &at.child(name),
                    if key == "env" && name == "value" {
                        key
                    } else {
                        name
                    },
                    each,
                );
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn fill(text: &str, references: &[&str], value: &str) -> Value {
        let mut problems = Problems::new();
        let template = Template::parse(text, &FieldPath::root(), &mut problems).unwrap();
        assert!(problems.is_empty(), "{problems}");
        let parameter = |(index, reference): (usize, &&str)| TrialParameter {
            name: format!("p{index}"),
            reference: (*reference).into(),
            ..TrialParameter::default()
        };
        let parameters: Vec<_> = references.iter().enumerate().map(parameter).collect();
        let assignments = [NameValue {
            name: "x".into(),
            value: value.into(),
        }];
        template.fill(
            &parameters,
            &Filling {
                name: "t",
                namespace: "n",
                assignments: &assignments,
                uses_shell: false,
            },
        )
    }

    #[test]
    fn a_value_stays_data() {
        let job = fill(
            r#"{apiVersion: batch/v1, kind: Job, spec: {template: {spec: {containers: [{name: c,
                workingDir: ${trialParameters.p0}, args: [--x="${trialParameters.p0}", 1e-4]}]}}}}"#,
            &["x"],
            "a\": [$(B), ${trialParameters.p0}",
        );
        let container = &job["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(container["workingDir"], "a\": [$(B), ${trialParameters.p0}");
        assert_eq!(
            container["args"],
            json!(["--x=a\": [$$(B), $${trialParameters.p0}", "1e-4"])
        );
    }

    #[test]
    fn every_reference_resolves() {
        let references = [
            "x",
            "${trialSpec.Name}",
            "${trialSpec.Namespace}",
            "${trialSpec.Kind}",
            "${trialSpec.APIVersion}",
            "${trialSpec.Labels[a/b]}",
            "${trialSpec.Annotations[c]}",
        ];
        let all: Vec<String> = (0..7)
            .map(|index| format!("${{trialParameters.p{index}}}"))
            .collect();
        let text = format!(
            "apiVersion: g/v1\nkind: K\nmetadata: {{labels: {{a/b: L}}, annotations: {{c: A}}}}\nreplicas: {}\nargs: [{}]",
            all[0],
            all.join(", ")
        );
        let job = fill(&text, &references, "2");
        assert_eq!(job["args"], json!(["2", "t", "n", "K", "g/v1", "L", "A"]));
        assert_eq!(
            (&job["replicas"], &job["metadata"]["name"]),
            (&json!(2), &json!("t"))
        );
    }
}
