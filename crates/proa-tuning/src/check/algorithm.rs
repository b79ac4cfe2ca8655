//! What chooses an Experiment's trials, and what stops them.

use std::path::Path;

use kube::ResourceExt;
use proa_api::katib::{AlgorithmService, Experiment, ExperimentSpec};
use proa_api::metadata::{is_dns_label, is_dns_name};
use proa_api::{FieldPath, Problems, keys};
use proa_search::{Search, Space, Stopper};

use crate::instrument::metrics_folder;

/// Gives the search, if it is sound and one of proa's own.
pub fn check(experiment: &Experiment, problems: &mut Problems) -> Option<Search> {
    let spec = &experiment.spec;
    if let Some(rule) = &spec.early_stopping {
        Stopper::new(rule, &spec.objective, problems);
    }
    let search = match &spec.algorithm.service {
        Some(service) => {
            check_service(service, spec, problems);
            None
        }
        None => Some(Search::new(spec, 0, problems)?),
    };
    if let Some(earlier) = &spec.warm_start {
        let at = FieldPath::of("spec.warmStart");
        if !is_dns_name(&earlier.experiment_name) {
            problems.error(
                at.child("experimentName"),
                "this names no Experiment",
                "name an earlier one of the same namespace",
            );
        } else if !search.as_ref().is_some_and(Search::can_learn) {
            let message = format!(
                "`{}` does not learn from another Experiment's results",
                spec.algorithm.algorithm_name
            );
            problems.error(at, message, "remove it, or use one of `auto`, `tpe`, `multivariate-tpe`, `bayesianoptimization`, `cmaes`, `enas`");
        }
    }
    check_checkpoints(
        experiment,
        search.as_ref().and_then(Search::checkpoint_folder),
        problems,
    );
    search
}

fn check_service(service: &AlgorithmService, spec: &ExperimentSpec, problems: &mut Problems) {
    let at = FieldPath::of("spec");
    if !is_dns_label(&service.name) {
        problems.error(
            at.join("algorithm.service.name"),
            "this names no Service",
            "name one in the Experiment's namespace",
        );
    }
    if service
        .port
        .is_some_and(|port| !(1..=65535).contains(&port))
    {
        problems.error(
            at.join("algorithm.service.port"),
            "this is not a port",
            "use 1 to 65535",
        );
    }
    if spec.nas_config.is_none() {
        Space::new(&spec.parameters, &at.child("parameters"), problems);
    } else if !spec.parameters.is_empty() {
        problems.error(
            at.child("nasConfig"),
            "there are `parameters` too",
            "keep one of the two",
        );
    }
    let conditional = spec.parameters.iter().position(|one| one.when.is_some());
    let beyond_the_protocol = [
        conditional.map(|axis| at.child("parameters").index(axis).child("when")),
        spec.initial_points
            .first()
            .map(|_| at.child("initialPoints")),
        spec.objective
            .additional_objectives
            .first()
            .map(|_| at.join("objective.additionalObjectives")),
    ];
    for field in beyond_the_protocol.into_iter().flatten() {
        problems.error(
            field,
            "Katib's protocol cannot tell a service of this",
            "remove it, or use one of proa's algorithms",
        );
    }
}

fn check_checkpoints(experiment: &Experiment, folder: Option<&str>, problems: &mut Problems) {
    let at = FieldPath::of("metadata.annotations").child(keys::CHECKPOINT_CLAIM);
    match (experiment.annotations().get(keys::CHECKPOINT_CLAIM), folder) {
        (Some(_), None) => problems.error(at, "only `pbt` keeps checkpoints", "remove it"),
        (Some(claim), _) if !is_dns_name(claim) => problems.error(
            at,
            "this names no claim",
            "name one in the Experiment's namespace",
        ),
        _ => {}
    }
    let metrics = metrics_folder(&experiment.spec.metrics_collector_spec);
    if folder.is_some_and(|folder| metrics == Some(Path::new(folder))) {
        problems.error(
            FieldPath::of("spec.metricsCollectorSpec.source.fileSystemPath.path"),
            "this is in `suggestion_trial_dir`, so a trial would report its parent's metrics too",
            "give the metrics another folder",
        );
    }
}
