//! Admits Experiments and Trials: the checks of `proa check`, then the submitter's rights.
//!
//! Invariants:
//! - proa reads a ConfigMap only for a submitter who may.
//! - The kind of job that the submitter may create is pinned in an annotation that nobody
//!   else can set, change or remove. No trial runs another.

use std::net::IpAddr;

use kube::api::GroupVersionKind;
use proa_api::katib::{self, ConfigMapSource};
use proa_api::keys::ADMITTED_KIND;
use proa_api::schema::Schema;
use proa_api::{FieldPath, Problems, keys, metadata};
use proa_tuning::{
    Checker, StoredTemplate, admit_edit, job_kind, makes_claim, read_template, stored_template,
    unfilled_job,
};
use serde_json::Value;

use super::{
    Refusal, Request, TuningWebhooks, Verdict, conform, forbidden, is_control_plane,
    remove_annotation, require_pods, verdict,
};
use crate::access::right;
use crate::kinds::{pin, unpin};

const OWN_KINDS: [&str; 3] = ["Experiment", "Trial", "Suggestion"];

impl TuningWebhooks {
    pub(super) async fn admit_work(&self, request: &Request, peer: IpAddr) -> Verdict {
        let (mut object, mut problems) = (request.object.clone(), Problems::new());
        let kind = request.object["kind"].as_str().unwrap_or_default();
        let Some(schema) =
            Schema::of(katib::API_VERSION, kind).filter(|_| object["metadata"].is_object())
        else {
            return Err(Refusal::Forbidden(
                "this webhook admits only Experiments and Trials".into(),
            ));
        };
        problems.extend(conform(schema, &mut object, request));
        remove_annotation(&mut object, ADMITTED_KIND);
        if !request.old_object.is_null() {
            return self.admit_edited(request, object, problems).await;
        }
        if kind == "Suggestion" {
            problems.error(
                FieldPath::of("kind"),
                "a Suggestion is made by its Experiment",
                "create an Experiment",
            );
            return verdict(object, problems);
        }
        let source = stored_template(&object);
        let stored = match &source {
            Some(source) => {
                self.check_reader(request, source).await?;
                read_template(&self.client, source).await?
            }
            None => StoredTemplate::Missing,
        };
        let checking = tokio::task::spawn_blocking(move || (check(&mut object, stored), object));
        let ((job, mut found), mut object) = checking.await.expect("a check does not panic");
        if source.is_some() && !found.is_empty() && !is_control_plane(&self.client, peer).await? {
            found = unquoted(found);
        }
        problems.extend_new(found);
        self.check_collector(&object, &mut problems);
        let Some(job) = job.filter(|_| !problems.has_errors()) else {
            return Err(Refusal::Invalid(problems));
        };
        if !self.check_creator(request, &job).await? {
            let message = format!(
                "the cluster has no kind {} in {}",
                job.kind,
                job.api_version()
            );
            problems.warn(
                FieldPath::root(),
                message,
                "trials wait until its CRD is installed",
            );
        }
        if makes_claim(&object) {
            let claims = GroupVersionKind::gvk("", "v1", "PersistentVolumeClaim");
            self.check_creator(request, &claims).await?;
        }
        object["metadata"]["annotations"][ADMITTED_KIND] = pin(&job).into();
        verdict(object, problems)
    }

    async fn admit_edited(
        &self,
        request: &Request,
        mut object: Value,
        mut problems: Problems,
    ) -> Verdict {
        let old = &request.old_object;
        let admitted = old["metadata"]["annotations"][ADMITTED_KIND].as_str();
        problems.extend(metadata::check(
            &object["metadata"],
            &FieldPath::of("metadata"),
        ));
        if let Some(admitted) = admitted {
            object["metadata"]["annotations"][ADMITTED_KIND] = admitted.into();
        }
        problems.extend_new(admit_edit(
            old["kind"].as_str().unwrap_or_default(),
            old,
            &mut object,
        ));
        // A larger budget starts more jobs, so it needs the rights that starting did.
        if old["spec"] != object["spec"] && !problems.has_errors() {
            if let Some(source) = stored_template(&object) {
                self.check_reader(request, &source).await?;
            }
            if let Some(job) = admitted.and_then(unpin) {
                self.check_creator(request, &job).await?;
            }
        }
        verdict(object, problems)
    }

    async fn check_reader(
        &self,
        request: &Request,
        source: &ConfigMapSource,
    ) -> Result<(), Refusal> {
        let (namespace, name) = (&source.config_map_namespace, &source.config_map_name);
        let needed = right("get", "", "configmaps", namespace, name);
        if request.may(&self.client, needed).await? {
            return Ok(());
        }
        Err(forbidden(
            request,
            format!(
                "get ConfigMap `{name}` in namespace `{namespace}`; ask for that right, or write the template as `trialSpec`"
            ),
        ))
    }

    /// Says whether the cluster has the kind.
    async fn check_creator(
        &self,
        request: &Request,
        job: &GroupVersionKind,
    ) -> Result<bool, Refusal> {
        if katib::pipeline::is_pipeline(&job.api_version(), &job.kind) {
            require_pods(&self.client, request).await?;
        }
        let resource = self.kinds.discover(job).await?;
        // Whatever an unknown kind turns out to be, it is in its group.
        let plural = resource.as_ref().map_or("*", |resource| &resource.plural);
        let namespace = &request.namespace;
        let needed = right("create", &job.group, plural, namespace, "");
        if request.may(&self.client, needed).await? {
            return Ok(resource.is_some());
        }
        let (kind, api_version) = (&job.kind, job.api_version());
        Err(match resource {
            Some(_) => forbidden(
                request,
                format!(
                    "create {plural} of {api_version} in namespace `{namespace}`, so proa will not either; ask for that right"
                ),
            ),
            None => Refusal::Forbidden(format!(
                "the cluster has no namespaced kind {kind} in {api_version}, so your right to create one cannot be checked; install its CRD first"
            )),
        })
    }

    fn check_collector(&self, object: &Value, problems: &mut Problems) {
        for field in ["metricsCollectorSpec", "metricsCollector"] {
            let kind = object["spec"][field]["collector"]["kind"].as_str();
            if !self.has_db_manager && matches!(kind, Some("Push" | "None" | "Custom")) {
                problems.error(
                    FieldPath::of("spec").child(field).join("collector.kind"),
                    "this collector reports over gRPC, which is switched off",
                    "use `StdOut` or `File`, or set the chart's value `dbManager.enabled`",
                );
            }
        }
    }
}

/// Stores the defaults. Gives the kind of job, or at least one error.
fn check(object: &mut Value, stored: StoredTemplate) -> (Option<GroupVersionKind>, Problems) {
    // The API server makes up the name only after this webhook.
    let metadata = object["metadata"].clone();
    if let (None, Some(prefix)) = (metadata.get("name"), metadata["generateName"].as_str()) {
        object["metadata"]["name"] = format!("{prefix}xxxxx").into();
    }
    let mut problems = metadata::check(&object["metadata"], &FieldPath::of("metadata"));
    let is_trial = object["kind"] == "Trial";
    let (job, at) = match is_trial {
        true => (
            Some(katib::pipeline::as_run(object["spec"]["runSpec"].clone())),
            "spec.runSpec",
        ),
        false => (unfilled_job(object, &stored), "spec.trialTemplate"),
    };
    let checker = Checker {
        source: None,
        stored,
        job: &|job, at| match (job["apiVersion"].as_str(), job["kind"].as_str()) {
            (Some("batch/v1"), Some("Job")) | (Some("v1"), Some("Pod")) => {
                proa_node::preflight(job, at, None)
            }
            (Some(proa_api::pipelines::API_VERSION), Some("Run")) => {
                proa_pipelines::check(job, at, &|pod| {
                    proa_node::preflight(pod, &FieldPath::root(), None)
                })
            }
            _ => Problems::new(),
        },
    };
    problems.extend(if is_trial {
        checker.trial(object)
    } else {
        checker.experiment(object)
    });
    for key in [keys::PIP, keys::FIT]
        .into_iter()
        .filter(|key| metadata["annotations"].get(key).is_some())
    {
        problems.warn(
            FieldPath::of("metadata.annotations").child(key),
            "this has no effect on a cluster",
            "it applies only on one machine",
        );
    }
    object["metadata"] = metadata;
    let kind = fixed_kind(&job.unwrap_or_default());
    if let Err((message, help)) = kind
        && !problems.has_errors()
    {
        problems.error(FieldPath::of(at), message, help);
    }
    (kind.ok(), problems)
}

fn fixed_kind(job: &Value) -> Result<GroupVersionKind, (&'static str, &'static str)> {
    let [api_version, kind] =
        ["apiVersion", "kind"].map(|field| job[field].as_str().unwrap_or_default());
    match job_kind(api_version, kind).filter(|_| metadata::is_dns_label(&kind.to_lowercase())) {
        None => Err((
            "the job's `apiVersion` and `kind` are not plain names",
            "write them out, without placeholders",
        )),
        // proa's own writes skip this webhook, so the inner one would go unchecked.
        Some(found) if found.group == "kubeflow.org" && OWN_KINDS.contains(&kind) => Err((
            "a trial's job cannot be one of Katib's own kinds",
            "use a `Job` of `batch/v1`",
        )),
        Some(found) => Ok(found),
    }
}

/// The same verdict, without a word of the ConfigMap.
fn unquoted(problems: Problems) -> Problems {
    let at = FieldPath::of("spec.trialTemplate.configMap");
    let mut plain = Problems::new();
    for problem in problems {
        let message = "the Experiment or its template has a mistake, which proa tells only to the API server's addresses";
        plain.add(
            problem.severity,
            at.clone(),
            message,
            "run `proa check` on both files",
        );
    }
    plain
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_kind_is_fixed_and_not_katibs() {
        for (api_version, kind, expected) in [
            ("batch/v1", "Job", Some("batch/v1/Job")),
            ("v1", "Pod", Some("v1/Pod")),
            ("batch/v1", "${trialParameters.kind}", None),
            ("${trialParameters.group}/v1", "Job", None),
            ("kubeflow.org/v1beta1", "Experiment", None),
            ("", "", None),
        ] {
            let found = fixed_kind(&json!({"apiVersion": api_version, "kind": kind}));
            assert_eq!(
                found.ok().map(|kind| pin(&kind)).as_deref(),
                expected,
                "{kind}"
            );
        }
    }

    #[test]
    fn a_stranger_is_told_nothing_of_a_config_map() {
        let mut problems = Problems::new();
        problems.error(
            FieldPath::of("spec.trialTemplate.configMap.private"),
            "private",
            "private",
        );
        let plain = unquoted(problems);
        assert!(plain.has_errors() && !plain.to_string().contains("private"));
    }
}
