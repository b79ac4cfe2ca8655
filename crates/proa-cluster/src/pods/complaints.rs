//! Faults that Kubernetes tells only in Events: a Pod that cannot be made, or cannot mount a volume.

use std::pin::pin;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Event;
use kube::runtime::watcher;
use kube::{Api, ResourceExt};
use proa_control::{Change, changes};

use super::{Pods, State};

/// The reasons that the Job and StatefulSet controllers, and Kubeflow's, give.
const CANNOT_CREATE: [&str; 2] = ["FailedCreate", "FailedCreatePod"];
const CANNOT_START: [&str; 3] = [
    "FailedMount",
    "FailedAttachVolume",
    "FailedCreatePodSandBox",
];

pub struct Complaint {
    at: Timestamp,
    /// The UID of the Pod that it is about, if that exists.
    pod: Option<String>,
    text: String,
}

impl State {
    /// The last complaint, unless the Pods show that its cause has passed.
    pub fn standing_complaint(&self) -> Option<&str> {
        let Complaint { at, pod, text } = self.complaint.as_ref()?;
        let stands = match pod {
            Some(uid) => self
                .pods
                .get(uid)
                .is_some_and(|member| member.facts.is_pending),
            None => self.pods.values().all(|member| member.facts.created < *at),
        };
        stands.then_some(text)
    }
}

impl Pods {
    pub(super) async fn follow_complaints(&self) {
        let warnings = watcher::Config::default().fields("type=Warning");
        let mut events = pin!(changes(Api::<Event>::all(self.client.clone()), warnings));
        while let Some(change) = events.next().await {
            if let Change::Listed(event) | Change::Applied(event) = change {
                self.see_event(&event).await;
            }
        }
    }

    async fn see_event(&self, event: &Event) -> Option<()> {
        let (complaint, name) = (complaint(event)?, event.involved_object.name.as_deref()?);
        let namespace = event.namespace()?;
        // What a job makes is named after it, as it is after its Trial.
        let prefixes = name.rmatch_indices('-').map(|(end, _)| &name[..end]);
        for name in [name].into_iter().chain(prefixes) {
            if let Some(trial) = self.unfinished.get(&namespace, name).await {
                let since = trial.creation_timestamp()?.0;
                self.family(&trial).state.send_modify(|state| {
                    if complaint.at >= state.complaint.as_ref().map_or(since, |last| last.at) {
                        state.complaint = Some(complaint);
                    }
                });
                break;
            }
        }
        Some(())
    }
}

fn complaint(event: &Event) -> Option<Complaint> {
    let (about, reason) = (&event.involved_object, event.reason.as_deref()?);
    let (pod, what) = match about.kind.as_deref()? {
        "Pod" if CANNOT_START.contains(&reason) => (Some(about.uid.clone()?), "cannot start"),
        _ if CANNOT_CREATE.contains(&reason) => (None, "cannot create its Pod"),
        _ => return None,
    };
    let repeated = event
        .series
        .as_ref()
        .and_then(|series| series.last_observed_time.as_ref());
    let at = repeated
        .map(|time| time.0)
        .or(event.last_timestamp.as_ref().map(|time| time.0));
    Some(Complaint {
        // A Pod's own time is whole seconds.
        at: Timestamp::from_second(at.or(Some(event.creation_timestamp()?.0))?.as_second()).ok()?,
        pod,
        text: format!(
            "{} {} {what}: {}",
            about.kind.as_deref()?,
            about.name.as_deref()?,
            event.message.as_deref()?
        ),
    })
}
