//! The little that is kept of a trial's Pod.

use std::net::IpAddr;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use kube::ResourceExt;
use proa_api::keys;
use proa_shim::collect::{Plan, Source};

use crate::webhook::Delivery;

/// Reasons for a container to wait that say only that it is on its way.
const ORDINARY_WAITS: [&str; 3] = ["ContainerCreating", "PodInitializing", "CrashLoopBackOff"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub uid: String,
    pub name: String,
    pub created: Timestamp,
    /// Only a primary Pod has one.
    pub plan: Option<(Plan, Delivery)>,
    /// Its own addresses, while it runs. `None` if it is still to get them.
    pub addresses: Option<Vec<IpAddr>>,
    /// The number of the primary container's run that is under way, comes next or was the last.
    pub attempt: u32,
    pub primary: Primary,
    /// A Custom collector has not exited.
    pub is_collecting: bool,
    /// It was told to go while the primary container had not exited.
    pub is_stopping: bool,
    /// None of its samples count.
    pub has_failed: bool,
    /// Nothing runs in it any more.
    pub is_over: bool,
    pub is_pending: bool,
    /// Why it cannot start.
    pub trouble: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Primary {
    #[default]
    Waiting,
    Running,
    Succeeded,
    Failed,
}

impl Facts {
    /// `container` names the primary one, and `before` is what was known of this Pod.
    pub fn of(pod: &Pod, container: &str, before: Option<&Facts>) -> Self {
        let (no_spec, no_status) = Default::default();
        let spec = pod.spec.as_ref().unwrap_or(&no_spec);
        let status: &PodStatus = pod.status.as_ref().unwrap_or(&no_status);
        let phase = status.phase.as_deref().unwrap_or("Pending");
        let is_over = ["Succeeded", "Failed"].contains(&phase);
        let is_on_host_network = spec.host_network == Some(true);
        let has_command = spec.containers.iter().any(|found| {
            found.name == container && found.command.iter().flatten().next().is_some()
        });
        let plan = pod
            .annotations()
            .get(keys::COLLECT)
            .and_then(|plan| serde_json::from_str::<Plan>(plan).ok());

        let named = |name: &str| {
            status
                .container_statuses
                .iter()
                .flatten()
                .find(|found| found.name == name)
        };
        let exit_of = |name: &str| named(name)?.state.as_ref()?.terminated.as_ref();
        let restarts_it = spec.restart_policy.as_deref() != Some("Never") && !is_over;
        let (attempt, primary) =
            named(container).map_or_else(Default::default, |found| run_of(found, restarts_it));
        let has_exited = matches!(primary, Primary::Succeeded | Primary::Failed);

        let grace =
            SignedDuration::from_secs(pod.metadata.deletion_grace_period_seconds.unwrap_or(0));
        let deleted = pod
            .metadata
            .deletion_timestamp
            .as_ref()
            .and_then(|due| due.0.checked_sub(grace).ok());
        let is_stopping =
            deleted.is_some() && (!has_exited || before.is_some_and(|before| before.is_stopping));
        // A program may answer SIGTERM by exiting with 0. Times are whole seconds.
        let finished = exit_of(container).and_then(|exit| exit.finished_at.as_ref());
        let was_killed = deleted.zip(finished).is_some_and(|(deleted, finished)| {
            finished.0 > deleted || is_stopping && finished.0 == deleted
        });
        let is_disrupted = status
            .conditions
            .iter()
            .flatten()
            .any(|found| found.type_ == "DisruptionTarget" && found.status == "True");
        // Clearing a finished job away may kill other containers, which is no failure of this one.
        let is_cleared_away = deleted.is_some() && primary == Primary::Succeeded && !is_disrupted;

        let addresses: Vec<IpAddr> = status
            .pod_ips
            .iter()
            .flatten()
            .filter_map(|found| found.ip.parse().ok())
            .collect();
        Self {
            uid: pod.uid().unwrap_or_default(),
            name: pod.name_any(),
            created: pod
                .creation_timestamp()
                .map(|time| time.0)
                .unwrap_or_default(),
            is_collecting: !is_over
                && matches!(&plan, Some(Plan { source: Source::Custom { collector }, .. }) if exit_of(collector).is_none()),
            plan: plan.map(|plan| {
                let delivery = Delivery::of(&plan.source, has_command, is_on_host_network);
                (plan, delivery)
            }),
            // The address of a Pod that has ended may be another's by now.
            addresses: match is_over || is_on_host_network {
                true => Some(Vec::new()),
                false => Some(addresses).filter(|addresses| !addresses.is_empty()),
            },
            attempt,
            primary,
            is_stopping,
            has_failed: primary == Primary::Failed
                || was_killed
                || phase == "Failed" && !is_cleared_away,
            is_over,
            is_pending: phase == "Pending",
            trouble: trouble(status)
                .filter(|_| !is_over && deleted.is_none())
                .map(|why| format!("Pod {} {why}", pod.name_any())),
        }
    }

    /// What is left to say of a Pod that is no longer there.
    pub fn gone(&self) -> Self {
        Self {
            addresses: Some(Vec::new()),
            has_failed: self.has_failed || !self.is_over && self.primary != Primary::Succeeded,
            is_collecting: false,
            is_over: true,
            is_pending: false,
            trouble: None,
            ..self.clone()
        }
    }

    pub fn is_at(&self, peer: IpAddr) -> bool {
        self.addresses
            .iter()
            .flatten()
            .any(|address| *address == peer)
    }

    /// Whether it will send nothing more that counts.
    pub fn is_quiet(&self) -> bool {
        let has_sidecar = matches!(self.plan, Some((_, Delivery::Sidecar)));
        self.has_failed
            || self.is_over
            || self.primary == Primary::Succeeded && !has_sidecar && !self.is_collecting
    }
}

/// The kubelet counts a restart only once it has happened, and says so later still.
fn run_of(container: &ContainerStatus, restarts_it: bool) -> (u32, Primary) {
    let count = container.restart_count.unsigned_abs();
    let has_run = container
        .last_state
        .as_ref()
        .is_some_and(|last| last.terminated.is_some());
    let state = container.state.clone().unwrap_or_default();
    match state.terminated {
        Some(exit) if exit.exit_code == 0 => (count, Primary::Succeeded),
        Some(_) if restarts_it => (count + 1, Primary::Waiting),
        Some(_) => (count, Primary::Failed),
        None if state.running.is_some() => (count, Primary::Running),
        None => (count + u32::from(has_run), Primary::Waiting),
    }
}

fn trouble(status: &PodStatus) -> Option<String> {
    let words = |reason: &Option<String>, message: &Option<String>| {
        format!(
            "{}: {}",
            reason.as_deref().unwrap_or_default(),
            message.as_deref().unwrap_or_default()
        )
    };
    let mut conditions = status.conditions.iter().flatten();
    if let Some(found) =
        conditions.find(|found| found.type_ == "PodScheduled" && found.status == "False")
    {
        return Some(format!(
            "cannot be scheduled: {}",
            words(&found.reason, &found.message)
        ));
    }
    let containers = [&status.init_container_statuses, &status.container_statuses];
    containers
        .into_iter()
        .flatten()
        .flatten()
        .find_map(|container| {
            let waiting = container.state.as_ref()?.waiting.as_ref()?;
            let why = words(&waiting.reason, &waiting.message);
            (!ORDINARY_WAITS.contains(&waiting.reason.as_deref()?)).then(|| {
                format!(
                    "cannot start `{}` from image {}: {why}",
                    container.name, container.image
                )
            })
        })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn facts(
        policy: &str,
        phase: &str,
        state: Value,
        deleted: Option<u32>,
        before: Option<&Facts>,
    ) -> Facts {
        let main = json!({"name": "main", "image": "i:1", "imageID": "", "ready": false, "restartCount": 0, "state": state});
        let pod = json!({
            "metadata": {"name": "p", "deletionTimestamp": deleted.map(|second| time(second + 30)), "deletionGracePeriodSeconds": 30},
            "spec": {"restartPolicy": policy, "containers": []},
            "status": {"phase": phase, "podIPs": [{"ip": "10.0.0.9"}], "containerStatuses": [main]},
        });
        Facts::of(&serde_json::from_value(pod).unwrap(), "main", before)
    }

    fn time(second: u32) -> String {
        Timestamp::from_second(second.into()).unwrap().to_string()
    }

    fn exit(code: i32, second: u32) -> Value {
        json!({"terminated": {"exitCode": code, "finishedAt": time(second)}})
    }

    #[test]
    fn only_a_run_that_ended_by_itself_and_well_counts() {
        let stopping = facts("Never", "Running", json!({"running": {}}), Some(5), None);
        assert!(!stopping.has_failed && stopping.gone().has_failed);
        for (case, phase, state, deleted, before, has_failed) in [
            ("succeeded", "Succeeded", exit(0, 5), None, None, false),
            (
                "failed beside a collector",
                "Running",
                exit(1, 5),
                None,
                None,
                true,
            ),
            (
                "another container failed",
                "Failed",
                exit(0, 5),
                None,
                None,
                true,
            ),
            ("cleared away", "Failed", exit(0, 5), Some(5), None, false),
            (
                "exited well on SIGTERM",
                "Succeeded",
                exit(0, 6),
                Some(5),
                None,
                true,
            ),
            (
                "the same, within a second",
                "Succeeded",
                exit(0, 5),
                Some(5),
                Some(&stopping),
                true,
            ),
            (
                "its exit was told late",
                "Succeeded",
                exit(0, 4),
                Some(5),
                Some(&stopping),
                false,
            ),
        ] {
            assert_eq!(
                facts("Never", phase, state, deleted, before).has_failed,
                has_failed,
                "{case}"
            );
        }
    }

    #[test]
    fn a_restart_is_the_next_attempt() {
        let found = facts("OnFailure", "Running", exit(1, 5), None, None);
        assert_eq!((found.attempt, found.has_failed), (1, false));
    }

    #[test]
    fn a_pod_that_ended_has_no_address() {
        let peer = "10.0.0.9".parse().unwrap();
        assert!(facts("Never", "Running", json!({"running": {}}), None, None).is_at(peer));
        assert!(!facts("Never", "Succeeded", exit(0, 5), None, None).is_at(peer));
    }

    #[test]
    fn only_an_unusual_wait_is_trouble() {
        let trouble = |reason| {
            facts(
                "Never",
                "Pending",
                json!({"waiting": {"reason": reason, "message": "no"}}),
                None,
                None,
            )
            .trouble
        };
        assert_eq!(trouble("ContainerCreating"), None);
        assert_eq!(
            trouble("ErrImagePull").unwrap(),
            "Pod p cannot start `main` from image i:1: ErrImagePull: no"
        );
    }
}
