//! Tries a template out: the job of a first trial, as its Pods will be.

use std::sync::LazyLock;

use kube::ResourceExt;
use proa_api::json::items;
use proa_api::katib::{CollectorKind, Experiment, NameValue, Parameter, Trial, finite};
use proa_api::metadata::is_on;
use proa_api::schema::{Reading, Schema};
use proa_api::{FieldPath, Problems, keys, pytorch};
use proa_search::Proposal;
use regex::Regex;
use serde_json::{Value, json};

use super::template::{STEP_CONTAINER, job_path};
use crate::experiment::new_trial;
use crate::instrument::{command_words, instrument, metrics_folder};
use crate::template::Template;

type CheckJob<'a> = &'a dyn Fn(&Value, &FieldPath) -> Problems;

pub fn check_first(
    experiment: &Experiment,
    template: &Template,
    checkpoints: Option<&str>,
    check_job: CheckJob<'_>,
    problems: &mut Problems,
) {
    let Some(settings) = &experiment.spec.trial_template else {
        return;
    };
    // Each parameter's first value, so that the verdict does not depend on a seed.
    let first = |parameter: &Parameter| {
        let space = &parameter.feasible_space;
        let least = Some(&space.min).filter(|min| finite(min).is_some());
        NameValue {
            name: parameter.name.clone(),
            value: space
                .list
                .first()
                .or(least)
                .map_or("1", String::as_str)
                .into(),
        }
    };
    let assignments = experiment.spec.parameters.iter().map(first).collect();
    let mut owner = experiment.clone();
    owner.metadata.name = Some("example".into());
    owner.metadata.uid = Some(String::new());
    owner
        .metadata
        .namespace
        .get_or_insert_with(|| "default".into());
    let proposal = Proposal {
        assignments,
        ..Proposal::default()
    };
    let trial = new_trial(&owner, template, "example".into(), proposal, checkpoints);
    let mut found = Problems::new();
    check(
        &trial,
        &job_path(settings),
        &FieldPath::of("spec.metricsCollectorSpec"),
        check_job,
        &mut found,
    );
    problems.extend_new(found);
}

/// `at` is the place of the job, and `collector_at` that of the collector's settings.
pub fn check(
    trial: &Trial,
    at: &FieldPath,
    collector_at: &FieldPath,
    check_job: CheckJob<'_>,
    problems: &mut Problems,
) {
    let mut job = Value::Object(trial.spec.run_spec.clone());
    let Some((api_version, kind)) = job["apiVersion"].as_str().zip(job["kind"].as_str()) else {
        return problems.error(
            at.clone(),
            "the job needs `apiVersion` and `kind`",
            "write `batch/v1` and `Job`",
        );
    };
    for path in ["metadata", "spec.template.metadata"] {
        let metadata = path.split('.').fold(&job, |parent, key| &parent[key]);
        if metadata["annotations"].get(keys::SHELL).is_some() {
            let at = at.join(path).child("annotations").child(keys::SHELL);
            problems.error(
                at,
                "this has no effect on a job",
                "move it to the Experiment's own `metadata`",
            );
        }
    }
    let is_batch_job = (api_version, kind) == ("batch/v1", "Job");
    let is_pytorch_job = (api_version, kind) == (pytorch::API_VERSION, "PyTorchJob");
    if let Some(schema) = Schema::of(api_version, kind) {
        problems.extend(schema.conform_with(
            &mut job,
            Reading {
                at: at.clone(),
                ..Reading::default()
            },
        ));
        problems.extend(proa_api::metadata::check(
            &job["metadata"],
            &at.child("metadata"),
        ));
        for (key, value) in trial.annotations() {
            if job["metadata"]["annotations"].get(key).is_none() {
                job["metadata"]["annotations"][key] = value.as_str().into();
            }
        }
    }
    if is_pytorch_job {
        check_replicas(trial, &job, at, problems);
    }
    if trial.runs_pipeline() {
        check_pipeline(trial, at, collector_at, problems);
    }
    if !is_batch_job {
        return problems.extend(check_job(&job, at));
    }
    check_batch_job(trial, job, at, collector_at, check_job, problems);
}

/// A `Job` is checked as it will be once its Pod is instrumented.
fn check_batch_job(
    trial: &Trial,
    mut job: Value,
    at: &FieldPath,
    collector_at: &FieldPath,
    check_job: CheckJob<'_>,
    problems: &mut Problems,
) {
    let at_pod = at.join("spec.template");
    let at_containers = at_pod.join("spec.containers");
    let is_indexed = job["spec"]["completionMode"] == "Indexed";
    let pod = &mut job["spec"]["template"];
    problems.extend(proa_api::metadata::check(
        &pod["metadata"],
        &at_pod.child("metadata"),
    ));
    check_primary_labels(trial, pod, is_indexed, &at_pod, problems);
    for (index, container) in items(&pod["spec"]["containers"]).enumerate() {
        if container["name"] == trial.spec.primary_container_name.as_str() {
            check_event_folder(trial, pod, container, &at_containers.index(index), problems);
            check_command(
                container,
                is_on(&trial.metadata, keys::SHELL),
                &at_containers.index(index),
                problems,
            );
        }
    }
    let own_containers = items(&pod["spec"]["containers"]).count();
    if own_containers > 0 && !trial.spec.primary_container_name.is_empty() {
        for (key, value) in &trial.spec.primary_pod_labels {
            pod["metadata"]["labels"][key] = json!(value);
        }
        instrument_at(pod, trial, &at_pod, problems);
    }
    let (added, written) = (
        at_containers.index(own_containers),
        collector_at.join("collector.customCollector"),
    );
    let found = check_job(&job, at).into_iter().map(|mut problem| {
        problem.field = problem.field.moved(&added, &written);
        problem
    });
    problems.extend_new(found.collect());
}

/// `at` is the place of the Pod's template.
fn instrument_at(pod: &mut Value, trial: &Trial, at: &FieldPath, problems: &mut Problems) {
    for mut problem in instrument(pod, trial) {
        problem.field = problem.field.moved(&FieldPath::root(), at);
        problems.push(problem);
    }
}

/// A pipeline's metrics are read from what its steps leave, since a cached step has no Pod.
fn check_pipeline(
    trial: &Trial,
    at: &FieldPath,
    collector_at: &FieldPath,
    problems: &mut Problems,
) {
    if !matches!(
        trial.spec.metrics_collector.collector.kind,
        None | Some(CollectorKind::StdOut)
    ) {
        problems.error(
            collector_at.join("collector.kind"),
            "a pipeline's metrics come from its steps' logs, their Metrics and its outputs",
            "use `StdOut`, or leave the collector out",
        );
    }
    let primary = &trial.spec.primary_container_name;
    if primary != STEP_CONTAINER {
        problems.error(
            at.clone(),
            format!("a step's container is `{STEP_CONTAINER}`, not the `primaryContainerName`, `{primary}`"),
            "leave that field out; `primaryPodLabels` picks the steps",
        );
    }
    for (key, what) in [
        (keys::CHECKPOINTS, "`pbt`"),
        (keys::SHELL, "`proa.dev/shell`"),
    ] {
        if trial.annotations().contains_key(key) {
            problems.error(
                at.clone(),
                format!("{what} does not apply to a pipeline"),
                "use a `Job` as the template",
            );
        }
    }
}

/// Some replica of a PyTorchJob must be the one to collect from.
fn check_replicas(trial: &Trial, job: &Value, at: &FieldPath, problems: &mut Problems) {
    let at = at.join("spec.pytorchReplicaSpecs");
    let mut has_primary = false;
    for role in pytorch::ROLES {
        let mut pod = job["spec"]["pytorchReplicaSpecs"][role]["template"].clone();
        if items(&pod["spec"]["containers"]).next().is_none() {
            continue;
        }
        for (key, value) in pytorch::labels(&trial.name_any(), role, 0) {
            pod["metadata"]["labels"][key] = value.into();
        }
        instrument_at(&mut pod, trial, &at.child(role).child("template"), problems);
        let labels = &pod["metadata"]["labels"];
        let mut wanted = trial.spec.primary_pod_labels.iter();
        has_primary |=
            wanted.all(|(key, value)| labels[key] == **value || key == pytorch::INDEX_LABEL);
    }
    if !has_primary {
        problems.error(
            at,
            "no replica has the `primaryPodLabels`, which by default ask for the `Master`",
            "add one, or name a Worker's labels there",
        );
    }
}

/// With no Pod to collect from, every trial would run to its end for nothing.
fn check_primary_labels(
    trial: &Trial,
    pod: &Value,
    is_indexed: bool,
    at: &FieldPath,
    problems: &mut Problems,
) {
    for (key, value) in &trial.spec.primary_pod_labels {
        let is_given = pod["metadata"]["labels"][key] == value.as_str()
            || trial.labels().get(key) == Some(value);
        if !(is_given || is_indexed && key == "batch.kubernetes.io/job-completion-index") {
            let message = format!("no Pod has `{key}: {value}`, which `primaryPodLabels` asks for");
            problems.error(
                at.join("metadata.labels"),
                message,
                "add the label here, or remove it there",
            );
        }
    }
}

/// Trials that write into one folder at the same time would each be given the others' values.
fn check_event_folder(
    trial: &Trial,
    pod: &Value,
    container: &Value,
    at: &FieldPath,
    problems: &mut Problems,
) {
    let collector = &trial.spec.metrics_collector;
    let Some(folder) = metrics_folder(collector)
        .filter(|_| collector.collector.kind == Some(CollectorKind::TensorFlowEvent))
    else {
        return;
    };
    for (index, mount) in items(&container["volumeMounts"]).enumerate() {
        let is_private = |volume: &Value| {
            volume["name"] == mount["name"]
                && (volume["emptyDir"].is_object() || volume["ephemeral"].is_object())
        };
        if mount["mountPath"]
            .as_str()
            .is_some_and(|path| folder.starts_with(path))
            && mount["subPath"].is_null()
            && mount["subPathExpr"].is_null()
            && !items(&pod["spec"]["volumes"]).any(is_private)
        {
            problems.warn(
                at.child("volumeMounts").index(index),
                "trials that run at once share this folder, and would read each other's event files",
                "add `subPathExpr: $(KATIB_TRIAL_NAME)`",
            );
        }
    }
}

/// An operator, a variable, or a flag and its value in one word.
static SHELL_WORD: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r"^(\|\|?|&&|;|[12]?>>?|2>&1|<|(-[\w-]+=)?\$\{?[A-Za-z_]\w*\}?(/\S*)?|--[\w-]+ \S.*)$",
    )
    .expect("a fixed pattern")
});

fn check_command(container: &Value, uses_shell: bool, at: &FieldPath, problems: &mut Problems) {
    let (words, at) = (command_words(container), at.child("command"));
    if uses_shell {
        if container["command"].is_null() {
            problems.error(
                at,
                format!("`{}` needs a `command` to join", keys::SHELL),
                "write out the image's entrypoint",
            );
        }
        return;
    }
    let is_line = words
        .first()
        .filter(|program| program.contains(' ') && !program.starts_with(['/', '.']));
    if let Some(word) = is_line.or_else(|| words.iter().find(|word| SHELL_WORD.is_match(word))) {
        problems.warn(
            at,
            format!(
                "`{word}` seems meant for a shell, but the command runs as its list of arguments"
            ),
            format!(
                "use `sh -c`, or the annotation `{}: \"true\"` to join the words as Katib does",
                keys::SHELL
            ),
        );
    }
}
