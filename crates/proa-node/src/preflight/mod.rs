//! Finds what would go wrong with a Job, a PyTorchJob, a Deployment or a Pod, before anything starts.
//!
//! It needs no engine. Unknown fields and wrong types belong to the schema:
//! here a value of the wrong type counts as absent.

mod fields;
mod network;
mod pytorch;
mod rules;
mod site;

use proa_api::{FieldPath, Problems};
use serde_json::Value;

pub use site::Site;

/// What Kubernetes would refuse in the Job, Deployment or Pod at `at`, and with a `site`
/// also what that machine cannot do. Of a claim or a Service, only the latter.
pub fn preflight(object: &Value, at: &FieldPath, site: Option<&Site>) -> Problems {
    check(object, at, site.is_some(), site)
}

/// As [`preflight`] with no site, and also the fields that no local Pod can have.
pub fn refusals(object: &Value, at: &FieldPath) -> Problems {
    check(object, at, true, None)
}

fn check(object: &Value, at: &FieldPath, is_local: bool, site: Option<&Site>) -> Problems {
    let object = At {
        value: object,
        path: at.clone(),
    };
    let (spec, mut problems) = (object.get("spec"), Problems::new());
    let owner = match object.get("kind").text() {
        "PersistentVolumeClaim" | "Service" if !is_local => return problems,
        "PersistentVolumeClaim" => {
            fields::check_claim(&spec, &mut problems);
            return problems;
        }
        "Service" => {
            network::service(&object, &mut problems);
            fields::check_object("ServiceSpec", &spec, &mut problems);
            return problems;
        }
        "PyTorchJob" => {
            pytorch::check(&object, is_local, site, &mut problems);
            return problems;
        }
        "Deployment" => {
            network::deployment(&spec, is_local, &mut problems);
            Some("DeploymentSpec")
        }
        kind if kind == "Job" || spec.value.get("template").is_some() => {
            rules::job(&object, &spec, &mut problems);
            Some("JobSpec")
        }
        _ => None,
    };
    let pod = owner.map_or_else(|| object.clone(), |_| spec.get("template"));
    check_pod(&object, &pod, is_local, site, &mut problems);
    let mut local = Problems::new();
    if let Some(owner) = owner.filter(|_| is_local) {
        fields::check_object(owner, &spec, &mut local);
        site::check_job(&spec, &mut local);
    }
    problems.extend_new(local);
    problems
}

/// `pod` is `object` itself, or a template in it.
fn check_pod(object: &At, pod: &At, is_local: bool, site: Option<&Site>, problems: &mut Problems) {
    for container in pod.get("spec").containers() {
        network::container(&container, is_local, problems);
    }
    rules::pod(&pod.get("spec"), problems);
    let metadata = [object.get("metadata"), pod.get("metadata")];
    let has_packages = rules::packages(&metadata, problems);
    let mut local = Problems::new();
    if is_local {
        fields::check(&pod.get("spec"), &mut local);
    }
    if let Some(site) = site {
        site.check(&metadata, &pod.get("spec"), has_packages, &mut local);
    }
    problems.extend_new(local);
}

/// A value, which may be absent, with its place.
#[derive(Clone)]
struct At<'a> {
    value: &'a Value,
    path: FieldPath,
}

impl<'a> At<'a> {
    fn get(&self, key: &str) -> At<'a> {
        At {
            value: &self.value[key],
            path: self.path.child(key),
        }
    }

    fn items(&self) -> Vec<At<'a>> {
        let items = self.value.as_array().into_iter().flatten().enumerate();
        items
            .map(|(index, value)| At {
                value,
                path: self.path.index(index),
            })
            .collect()
    }

    fn entries(&self) -> Vec<(&'a str, At<'a>)> {
        let entries = self
            .value
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null());
        entries
            .map(|(key, value)| {
                (
                    key.as_str(),
                    At {
                        value,
                        path: self.path.child(key),
                    },
                )
            })
            .collect()
    }

    fn is_set(&self) -> bool {
        !self.value.is_null()
    }

    /// Empty if absent.
    fn text(&self) -> &'a str {
        self.value.as_str().unwrap_or_default()
    }

    /// Of a Pod's spec: init containers, then the others.
    fn containers(&self) -> Vec<At<'a>> {
        [
            self.get("initContainers").items(),
            self.get("containers").items(),
        ]
        .concat()
    }
}
