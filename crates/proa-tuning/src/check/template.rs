//! A trial template: its source, its placeholders and how its outcome is told.

use std::collections::{BTreeSet, HashSet};
use std::sync::LazyLock;

use proa_api::katib::pipeline::is_pipeline;
use proa_api::katib::{ExperimentSpec, TrialParameter, TrialTemplate};
use proa_api::{FieldPath, Problems, choices};
use regex::Regex;

use super::StoredTemplate;
use crate::condition;
use crate::template::{PLACEHOLDER, Reference, Template, visit};

const MOST_PARAMETERS: usize = 2000;
/// The container in which a pipeline's step runs.
pub const STEP_CONTAINER: &str = "main";

static MISSPELT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)\$?\{\s*trial_?param[^\s}]*\}?").expect("a fixed pattern"));

fn at() -> FieldPath {
    FieldPath::of("spec.trialTemplate")
}

/// Where problems inside the template's job are reported.
pub fn job_path(template: &TrialTemplate) -> FieldPath {
    at().child(if template.trial_spec.is_some() {
        "trialSpec"
    } else {
        "configMap"
    })
}

/// Stores the defaults, and gives the template if it can be read.
pub fn check(
    spec: &mut ExperimentSpec,
    stored: &StoredTemplate,
    problems: &mut Problems,
) -> Option<Template> {
    if spec.trial_template.is_none() {
        problems.error(
            at(),
            "there is no template",
            "add `trialTemplate`, with the job that each trial runs",
        );
    }
    let template = load(spec, stored, problems);
    let settings = spec.trial_template.as_mut()?;
    let types = template.as_ref().map(Template::kind);
    let kind = types.map(|(_, kind)| kind);
    let conditions = [
        &mut settings.success_condition,
        &mut settings.failure_condition,
    ];
    outcome(
        conditions,
        &mut settings.primary_container_name,
        types,
        &at(),
        problems,
    );
    if settings.primary_pod_labels.is_empty() {
        let labels = kind
            .and_then(conventions)
            .map_or(&[][..], |(_, labels)| labels);
        settings.primary_pod_labels.extend(
            labels
                .iter()
                .map(|(key, value)| (key.to_string(), value.to_string())),
        );
    }
    template
}

/// Reads the template from its one source, and checks its placeholders.
pub fn load(
    spec: &ExperimentSpec,
    stored: &StoredTemplate,
    problems: &mut Problems,
) -> Option<Template> {
    let settings = spec.trial_template.as_ref()?;
    if settings.trial_parameters.len() > MOST_PARAMETERS {
        problems.error(
            at().child("trialParameters"),
            format!("there are more than {MOST_PARAMETERS}"),
            "declare fewer",
        );
        return None;
    }
    let mut template = read(settings, stored, problems);
    references(spec, settings, template.as_ref(), problems);
    placeholders(template.as_mut()?, settings, problems);
    for field in ["name", "namespace"] {
        if template.as_ref()?.tree["metadata"].get(field).is_some() {
            let at = job_path(settings).child("metadata").child(field);
            problems.error(at, format!("a job takes its trial's {field}"), "remove it");
        }
    }
    template
}

fn read(
    settings: &TrialTemplate,
    stored: &StoredTemplate,
    problems: &mut Problems,
) -> Option<Template> {
    let source = match (&settings.trial_spec, &settings.config_map) {
        (Some(tree), None) => return Some(Template::inline(tree.clone())),
        (None, Some(source)) => source,
        _ => {
            problems.error(
                at(),
                "a template needs exactly one source",
                "give either `trialSpec` or `configMap`",
            );
            return None;
        }
    };
    let at = at().child("configMap");
    let (namespace, name, key) = (
        &source.config_map_namespace,
        &source.config_map_name,
        &source.template_path,
    );
    let fields = [
        ("configMapName", name),
        ("configMapNamespace", namespace),
        ("templatePath", key),
    ];
    if let Some((field, _)) = fields.into_iter().find(|(_, text)| text.is_empty()) {
        problems.error(
            at.child(field),
            "this is missing",
            "give `configMapName`, `configMapNamespace` and `templatePath`",
        );
        return None;
    }
    match stored {
        StoredTemplate::Found(data) => match data.get(key) {
            Some(text) => return Template::parse(text, &at, problems),
            None => problems.error(
                at.child("templatePath"),
                format!("the ConfigMap has no key `{key}`"),
                choices(key, data.keys().map(String::as_str)),
            ),
        },
        StoredTemplate::Missing => {
            let message = format!("there is no ConfigMap `{name}` in namespace `{namespace}`");
            problems.error(
                at.child("configMapName"),
                message,
                "apply it first, or name its file too",
            );
        }
        StoredTemplate::Unknown => {
            let message = format!("the template in ConfigMap `{namespace}/{name}` was not checked");
            problems.warn(
                at.child("configMapName"),
                message,
                "name the ConfigMap's file too",
            );
        }
    }
    None
}

fn references(
    spec: &ExperimentSpec,
    settings: &TrialTemplate,
    template: Option<&Template>,
    problems: &mut Problems,
) {
    let assigned = match spec.algorithm.service {
        Some(_) => spec.parameters.iter().map(|one| one.name.clone()).collect(),
        None => proa_search::assigned_names(spec),
    };
    let parameters = || assigned.iter().map(String::as_str);
    let (mut names, mut references) = (HashSet::new(), HashSet::new());
    for (
        index,
        TrialParameter {
            name, reference, ..
        },
    ) in settings.trial_parameters.iter().enumerate()
    {
        let at = at().child("trialParameters").index(index);
        if name.is_empty() || name.contains(['{', '}']) {
            problems.error(
                at.child("name"),
                format!("`{name}` cannot name a placeholder"),
                "give a name without braces",
            );
        } else if !names.insert(name) {
            problems.error(
                at.child("name"),
                format!("`{name}` is declared twice"),
                "rename or remove one",
            );
        }
        let (message, help) = match Reference::parse(reference) {
            _ if !references.insert(reference.as_str()) => ("is referred to twice", "use one placeholder in both places".into()),
            // A service that searches architectures makes up its own names.
            Some(Reference::Parameter(_)) if assigned.is_empty() && spec.nas_config.is_some() => continue,
            Some(Reference::Parameter(wanted)) if !parameters().any(|name| name == wanted) => {
                let message = if spec.nas_config.is_some() { "is not assigned by this algorithm" } else { "is not one of `spec.parameters`" };
                (message, choices(wanted, parameters()))
            }
            Some(Reference::Metadata(map, key)) if template.is_some_and(|found| !found.tree["metadata"][map][key].is_string()) => {
                ("is not in the template", format!("add `{key}` to the job's `metadata.{map}`"))
            }
            None => (
                "is not a field of the trial",
                "use `Name`, `Namespace`, `Kind`, `APIVersion`, `Labels[key]` or `Annotations[key]`".into(),
            ),
            Some(_) => continue,
        };
        problems.error(
            at.child("reference"),
            format!("`{reference}` {message}"),
            help,
        );
    }
    for (index, name) in spec
        .parameters
        .iter()
        .map(|one| one.name.as_str())
        .enumerate()
        .filter(|(_, name)| !name.is_empty() && !references.contains(name))
    {
        problems.warn(
            FieldPath::of("spec.parameters").index(index).child("name"),
            format!("`{name}` is searched, but no trial is given its value"),
            "refer to it in `trialParameters`, or remove it",
        );
    }
}

fn placeholders(template: &mut Template, settings: &TrialTemplate, problems: &mut Problems) {
    let declared: BTreeSet<&str> = settings
        .trial_parameters
        .iter()
        .map(|parameter| parameter.name.as_str())
        .collect();
    let mut unused = declared.clone();
    visit(
        &mut template.tree,
        &job_path(settings),
        "",
        &mut |value, at, _| {
            let text = value.as_str().unwrap_or_default();
            for found in PLACEHOLDER.captures_iter(text) {
                unused.remove(&found[1]);
                if !declared.contains(&found[1]) {
                    let help = match proa_api::nearest(&found[1], declared.iter().copied()) {
                        Some(likely) => format!("did you mean `{likely}`?"),
                        None => "declare it in `trialParameters`".into(),
                    };
                    problems.error(at.clone(), format!("`{}` is not declared", &found[0]), help);
                }
            }
            if let Some(found) = MISSPELT.find(&PLACEHOLDER.replace_all(text, "")) {
                let message = format!("`{}` is not a placeholder", found.as_str());
                problems.error(at.clone(), message, "write `${trialParameters.NAME}`");
            }
            if text.contains("${trialSpec.") {
                let help = "declare a trial parameter with it as the `reference`, and use that placeholder here";
                problems.error(
                    at.clone(),
                    "`${trialSpec.…}` works only as a reference",
                    help,
                );
            }
        },
    );
    for (index, TrialParameter { name, .. }) in settings.trial_parameters.iter().enumerate() {
        if !name.is_empty() && unused.contains(name.as_str()) {
            let at = at().child("trialParameters").index(index).child("name");
            problems.error(
                at,
                format!("the template never uses `${{trialParameters.{name}}}`"),
                "use it, or remove it here",
            );
        }
    }
}

type Labels = &'static [(&'static str, &'static str)];

/// The condition type that means success, and the labels of the Pod that trains.
fn conventions(kind: &str) -> Option<(&'static str, Labels)> {
    match kind {
        "Job" => Some(("Complete", &[])),
        "TFJob" | "PyTorchJob" | "XGBoostJob" | "MPIJob" => {
            Some(("Succeeded", &[("training.kubeflow.org/job-role", "master")]))
        }
        "TrainJob" => Some((
            "Complete",
            &[
                ("jobset.sigs.k8s.io/replicatedjob-name", "node"),
                ("batch.kubernetes.io/job-completion-index", "0"),
            ],
        )),
        _ => None,
    }
}

/// Defaults and checks the success and failure conditions. `types` is the job's `apiVersion` and
/// `kind`, if it is known.
pub fn outcome(
    conditions: [&mut String; 2],
    primary_container: &mut String,
    types: Option<(&str, &str)>,
    at: &FieldPath,
    problems: &mut Problems,
) {
    let kind = types.map(|(_, kind)| kind);
    let mut defaults = kind
        .and_then(conventions)
        .map(|(success, _)| [success, "Failed"].map(condition::of_type));
    if types.is_some_and(|(api_version, kind)| is_pipeline(api_version, kind)) {
        defaults = Some(["Succeeded", "Failed"].map(condition::of_phase));
        if primary_container.is_empty() {
            *primary_container = STEP_CONTAINER.into();
        }
    }
    let example = format!(
        "write a GJSON path such as `{}`",
        condition::of_type("Complete")
    );
    for (index, (path, field)) in conditions
        .into_iter()
        .zip(["successCondition", "failureCondition"])
        .enumerate()
    {
        match (path.is_empty(), &defaults, kind) {
            (true, Some(defaults), _) => path.clone_from(&defaults[index]),
            (true, None, Some(kind)) if !kind.is_empty() => {
                problems.error(
                    at.child(field),
                    format!("a `{kind}` has no default for this"),
                    &example,
                );
            }
            _ => {}
        }
        if let Err(message) = condition::check(path) {
            problems.error(at.child(field), message, &example);
        }
    }
    if primary_container.is_empty() {
        problems.error(
            at.child("primaryContainerName"),
            "no container is named",
            "name the one that trains",
        );
    }
}
