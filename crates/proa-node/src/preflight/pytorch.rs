//! What is refused in a PyTorchJob.

use proa_api::pytorch::ROLES;
use proa_api::{Problems, choices, metadata};

use super::rules::{at_least, one_of};
use super::{At, Site, check_pod};
use crate::pytorch::{CONTAINER, MOST_REPLICAS, count};

/// A Pod's name adds `-worker-255`, and is a host name.
const MOST_NAME: usize = 52;

pub fn check(job: &At, is_local: bool, site: Option<&Site>, problems: &mut Problems) {
    let (spec, replicas) = (job.get("spec"), job.get("spec").get("pytorchReplicaSpecs"));
    if replicas
        .entries()
        .iter()
        .all(|(_, replica)| count(replica.value) == 0)
    {
        problems.error(
            replicas.path.clone(),
            "there are no replicas",
            "add a `Master`",
        );
    }
    for (role, replica) in replicas.entries() {
        if !ROLES.contains(&role) {
            problems.error(
                replica.path,
                format!("`{role}` is not a role"),
                choices(role, ROLES),
            );
            continue;
        }
        let (template, number) = (replica.get("template"), replica.get("replicas"));
        at_least(&number, 0, problems);
        if role == ROLES[0] && count(replica.value) > 1 {
            problems.error(
                number.path.clone(),
                "there can be one `Master`",
                "make the others Workers",
            );
        }
        let containers = template.get("spec").get("containers");
        if !containers
            .items()
            .iter()
            .any(|container| container.get("name").text() == CONTAINER)
        {
            problems.error(
                containers.path,
                format!("no container is named `{CONTAINER}`"),
                "name the one that trains so",
            );
        }
        let own = template.get("metadata");
        problems.extend(metadata::check(own.value, &own.path));
        check_pod(job, &template, is_local, site, problems);
        if is_local {
            one_of(
                &replica.get("restartPolicy"),
                &["OnFailure", "Never"],
                problems,
            );
            if number.value.as_i64() > Some(MOST_REPLICAS.into()) {
                problems.error(
                    number.path,
                    format!("one machine runs at most {MOST_REPLICAS}"),
                    "lower it",
                );
            }
        }
    }
    if is_local {
        check_policies(job, &spec, problems);
    }
    if let Some(site) = site {
        site.check_gang(job, &replicas, problems);
    }
}

fn check_policies(job: &At, spec: &At, problems: &mut Problems) {
    let (policy, name) = (spec.get("runPolicy"), job.get("metadata").get("name"));
    if name.text().len() > MOST_NAME {
        problems.error(
            name.path,
            format!("a PyTorchJob's name has at most {MOST_NAME} characters"),
            "shorten it",
        );
    }
    at_least(&policy.get("backoffLimit"), 0, problems);
    at_least(&policy.get("activeDeadlineSeconds"), 0, problems);
    for field in [
        spec.get("elasticPolicy"),
        policy.get("suspend"),
        policy.get("managedBy"),
    ] {
        if field.value == true || !field.entries().is_empty() || !field.text().is_empty() {
            problems.error(field.path, "this needs a cluster", "remove it");
        }
    }
    for (name, instead) in [
        (
            "cleanPodPolicy",
            "its Pods are stopped when it ends, and go with it",
        ),
        ("ttlSecondsAfterFinished", "it stays until it is deleted"),
        ("schedulingPolicy", "all replicas are admitted together"),
    ] {
        let field = policy.get(name);
        if field.is_set() && field.text() != "None" {
            problems.warn(
                field.path,
                format!("`{name}` has no effect on one machine"),
                instead,
            );
        }
    }
}
