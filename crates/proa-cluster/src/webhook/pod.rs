//! Admits Pods: those that descend from a Trial get their collector, and no other can pose as one.
//!
//! Descent is proved by owners' UIDs. A label only decides whether an outage blocks the Pod.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::{DynamicObject, ObjectMeta};
use proa_api::katib::{self, Trial};
use proa_api::metadata::{is_dns_label, is_dns_name};
use proa_api::{FieldPath, Problems, keys};
use proa_control::is_status;
use proa_tuning::{instrument, job_kind};
use serde::Deserialize;
use serde_json::Value;

use super::{Refusal, Request, TuningWebhooks, Verdict, remove_annotation, verdict};

/// The most objects read for one Pod.
const MOST_ANCESTORS: usize = 8;

impl TuningWebhooks {
    pub(super) async fn admit_pod(&self, request: &Request) -> Verdict {
        let mut pod = request.object.clone();
        if !request.old_object.is_null() {
            return verdict(pod, check_edit(&request.old_object, &request.object));
        }
        let is_labelled = pod["metadata"]["labels"].get(keys::TRIAL_LABEL).is_some();
        // What follows indexes into the Pod, which only a Pod's shape makes safe.
        let typed = Pod::deserialize(&pod)
            .ok()
            .filter(|typed| typed.spec.is_some() && is_dns_label(&request.namespace));
        let Some(Pod { metadata, .. }) = typed.filter(|_| pod["metadata"].is_object()) else {
            return match is_labelled {
                true => Err(Refusal::Forbidden("proa cannot read this Pod".into())),
                false => Ok((pod, Problems::new())),
            };
        };
        remove_annotation(&mut pod, keys::COLLECT);
        let trial = match is_labelled {
            true => self.trial_above(&request.namespace, metadata).await?,
            // Nothing may stand in the way of a Pod that is most likely unrelated.
            false if self.unfinished.any_in(&request.namespace).await => self
                .trial_above(&request.namespace, metadata)
                .await
                .unwrap_or_default(),
            false => None,
        };
        let mut problems = Problems::new();
        match trial {
            Some(trial) => {
                problems = instrument(&mut pod, &trial);
                problems.extend(self.launcher.add_to(&mut pod));
            }
            None if is_labelled => problems.error(
                FieldPath::of("metadata.labels").child(keys::TRIAL_LABEL),
                "no Trial is among the Pod's owners",
                "only the Pods of a Trial may have this label",
            ),
            None => {}
        }
        verdict(pod, problems)
    }

    async fn trial_above(
        &self,
        namespace: &str,
        pod: ObjectMeta,
    ) -> Result<Option<Arc<Trial>>, Refusal> {
        let mut owners = pod.owner_references.unwrap_or_default();
        let mut unreadable = None;
        for _ in 0..MOST_ANCESTORS {
            owners.sort_by_key(|owner| owner.controller == Some(true));
            let Some(owner) = owners.pop().filter(|owner| is_dns_name(&owner.name)) else {
                break;
            };
            let is_it = |found: &ObjectMeta| found.uid.as_ref() == Some(&owner.uid);
            if owner.api_version == katib::API_VERSION && owner.kind == "Trial" {
                let trial = match self.unfinished.get(namespace, &owner.name).await {
                    None => Api::<Trial>::namespaced(self.client.clone(), namespace)
                        .get_opt(&owner.name)
                        .await?
                        .map(Arc::new),
                    known => known,
                };
                return Ok(trial.filter(|trial| is_it(&trial.metadata)));
            }
            let Some(kind) = job_kind(&owner.api_version, &owner.kind) else {
                continue;
            };
            let Some(resource) = self.kinds.resource(&kind).await? else {
                continue;
            };
            let api =
                Api::<DynamicObject>::namespaced_with(self.client.clone(), namespace, &resource);
            match api.get_metadata_opt(&owner.name).await {
                Ok(Some(found)) if is_it(&found.metadata) => {
                    owners.extend(found.metadata.owner_references.into_iter().flatten())
                }
                Ok(_) => {}
                Err(error) if is_status(&error, 403) => unreadable = Some(resource),
                Err(error) => return Err(error.into()),
            }
        }
        unreadable.map_or(Ok(None), |resource| {
            Err(Refusal::Forbidden(format!(
                "proa cannot trace the Pod to its Trial; add `{{group: \"{}\", resource: {}}}` to the chart's value `tuning.extraOwnerKinds`",
                resource.group, resource.plural
            )))
        })
    }
}

/// The label and the plan are trusted because only this webhook gives them.
fn check_edit(old: &Value, new: &Value) -> Problems {
    let mut problems = Problems::new();
    for (map, key) in [
        ("labels", keys::TRIAL_LABEL),
        ("annotations", keys::COLLECT),
    ] {
        if old["metadata"][map][key] != new["metadata"][map][key] {
            problems.error(
                FieldPath::of("metadata").child(map).child(key),
                "proa sets this when the Pod is made",
                "leave it as it is",
            );
        }
    }
    problems
}
