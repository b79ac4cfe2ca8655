//! Events, which `kubectl describe pod` shows. One that cannot be written is dropped.

use std::sync::Arc;

use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::core::Request;
use kube::{Client, Resource};
use proa_control::is_status;
use proa_placement::{PodInfo, Profile};
use serde_json::json;

const LONGEST_NOTE: usize = 1024;

pub(crate) struct PodEvent {
    pod: Arc<PodInfo>,
    profile: Arc<Profile>,
    time: jiff::Timestamp,
    /// Its type, reason and action.
    sort: [&'static str; 3],
    note: String,
}

impl PodEvent {
    pub const SCHEDULED: [&str; 3] = ["Normal", "Scheduled", "Binding"];
    pub const FAILED: [&str; 3] = ["Warning", "FailedScheduling", "Scheduling"];
    pub const PREEMPTED: [&str; 3] = ["Normal", "Preempted", "Preempting"];

    pub fn new(
        pod: &Arc<PodInfo>,
        profile: &Arc<Profile>,
        sort: [&'static str; 3],
        mut note: String,
    ) -> Self {
        note.truncate(note.floor_char_boundary(LONGEST_NOTE));
        Self {
            pod: Arc::clone(pod),
            profile: Arc::clone(profile),
            time: jiff::Timestamp::now(),
            sort,
            note,
        }
    }

    pub async fn send(self, client: &Client, instance: &str) {
        let (pod, [kind, reason, action]) = (&self.pod, self.sort);
        let stem = pod.name[..pod.name.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let event = json!({
            "metadata": {"name": format!("{stem}.{:x}", self.time.as_nanosecond())},
            "regarding": {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid},
            "eventTime": MicroTime(self.time),
            "reportingController": self.profile.name(),
            "reportingInstance": instance,
            "type": kind,
            "reason": reason,
            "action": action,
            "note": self.note,
        });
        let request = Request::new(Event::url_path(&(), Some(&pod.namespace)))
            .create(&Default::default(), event.to_string().into());
        let sent = async {
            client
                .request_text(request.map_err(kube::Error::BuildRequest)?)
                .await
        };
        if let Err(error) = sent.await
            && !is_status(&error, 404)
        {
            tracing::warn!(
                "could not write an Event about Pod {}/{}: {error}",
                pod.namespace,
                pod.name
            );
        }
    }
}
