//! What a Pod's status means for its step.

use k8s_openapi::api::core::v1::{ContainerStatus, Pod, PodStatus};
use proa_api::keys;
use proa_api::scheduling::{was_preempted, was_rejected};
use proa_dag::Fault;

use super::Setback;

/// Reasons for which another Pod would fail, or wait, in the same way.
const PERMANENT: [&str; 7] = [
    keys::NEVER_FITS,
    "MissingProgram",
    "StartError",
    "EnvironmentFailed",
    "CreateContainerConfigError",
    "InvalidImageName",
    "ErrImageNeverPull",
];
/// Kubernetes would wait for ever with these.
const HOPELESS: [&str; 2] = ["InvalidImageName", "ErrImageNeverPull"];
const UNREMARKABLE: [&str; 2] = ["ContainerCreating", "PodInitializing"];

#[derive(Debug, PartialEq)]
pub(super) enum Standing {
    /// With the reason, if it is worth telling.
    Waiting(String),
    Running,
    Succeeded,
    Ended(Setback),
}

pub(super) fn standing(pod: &Pod, main: &str) -> Standing {
    let Some(status) = &pod.status else {
        return Standing::Waiting(String::new());
    };
    let phase = status.phase.as_deref().unwrap_or_default();
    let is_going = pod.metadata.deletion_timestamp.is_some();
    match phase {
        _ if was_rejected(pod) => Standing::Ended(Setback::Displaced(described(
            status.reason.as_deref().unwrap_or_default(),
            status.message.as_deref(),
        ))),
        // A command may answer SIGTERM with a clean exit, and half its work done.
        "Succeeded" | "Failed" if is_going => Standing::Ended(deleted(Some(pod))),
        "Succeeded" => Standing::Succeeded,
        "Failed" => Standing::Ended(failure(status, main)),
        "Running" => Standing::Running,
        // A site may run the main container among the init containers.
        _ if started(pod).contains(&main) => Standing::Running,
        _ => waiting(status),
    }
}

/// `pod` is as it was last seen.
pub(super) fn deleted(pod: Option<&Pod>) -> Setback {
    match pod.is_some_and(was_preempted) {
        true => Setback::Displaced("it made way for a Pod of higher priority".into()),
        false => Setback::Fault(Fault::Error, "its Pod was deleted".into()),
    }
}

/// The containers that have begun, in the order in which they began.
pub(super) fn started(pod: &Pod) -> Vec<&str> {
    let has_begun = |container: &&ContainerStatus| {
        let state = container.state.as_ref();
        container.restart_count > 0
            || state.is_some_and(|state| state.running.is_some() || state.terminated.is_some())
    };
    let all = pod.status.iter().flat_map(containers);
    (all.filter(has_begun)
        .map(|container| container.name.as_str()))
    .collect()
}

fn containers(status: &PodStatus) -> impl Iterator<Item = &ContainerStatus> {
    let init = status.init_container_statuses.iter().flatten();
    init.chain(status.container_statuses.iter().flatten())
}

fn waiting(status: &PodStatus) -> Standing {
    let waits =
        containers(status).filter_map(|container| container.state.as_ref()?.waiting.as_ref());
    for wait in waits {
        let reason = wait.reason.as_deref().unwrap_or_default();
        let text = described(reason, wait.message.as_deref());
        if HOPELESS.contains(&reason) {
            return Standing::Ended(Setback::Fatal(text));
        } else if !UNREMARKABLE.contains(&reason) {
            return Standing::Waiting(text);
        }
    }
    let mut conditions = status.conditions.iter().flatten();
    let unplaced = conditions.find(|is| is.type_ == "PodScheduled" && is.status == "False");
    Standing::Waiting(
        unplaced
            .and_then(|is| is.message.clone())
            .unwrap_or_default(),
    )
}

fn failure(status: &PodStatus, main: &str) -> Setback {
    let message = status.message.as_deref();
    match status.reason.as_deref().unwrap_or_default() {
        "" | "Error" => {}
        reason if PERMANENT.contains(&reason) => {
            return Setback::Fatal(message.unwrap_or(reason).into());
        }
        "DeadlineExceeded" => {
            return Setback::Fault(Fault::Failure, "it ran past its time limit".into());
        }
        reason => return Setback::Fault(Fault::Error, described(reason, message)),
    }
    let ends = containers(status).filter_map(|container| {
        let end = container.state.as_ref()?.terminated.as_ref()?;
        (end.exit_code != 0).then_some((container.name.as_str(), end))
    });
    // A sidecar is stopped after the container that failed.
    let Some((name, end)) = ends.min_by_key(|(name, end)| (*name != main, end.exit_code == 143))
    else {
        return Setback::Fault(Fault::Error, message.unwrap_or("its Pod failed").into());
    };
    let who = if name == main {
        "it".into()
    } else {
        format!("the container `{name}`")
    };
    let text = match end.reason.as_deref().unwrap_or_default() {
        "OOMKilled" => format!("{who} ran out of memory"),
        "" | "Error" => format!("{who} exited with code {}", end.exit_code),
        reason => described(reason, end.message.as_deref()),
    };
    Setback::Fault(Fault::Failure, text)
}

fn described(reason: &str, message: Option<&str>) -> String {
    match message.filter(|message| !message.is_empty()) {
        Some(message) => format!("{reason}: {message}"),
        None => reason.into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn container(name: &str, state: Value) -> Value {
        json!({"name": name, "image": "", "imageID": "", "ready": false, "restartCount": 0, "state": state})
    }

    #[test]
    fn a_status_says_whether_another_attempt_may_help() {
        let exit = |name, code: i32, reason: &str| {
            container(
                name,
                json!({"terminated": {"exitCode": code, "reason": reason}}),
            )
        };
        let wait = |reason: &str| container("main", json!({"waiting": {"reason": reason}}));
        let failed = |text: &str| Standing::Ended(Setback::Fault(Fault::Failure, text.into()));
        let fatal = |text: &str| Standing::Ended(Setback::Fatal(text.into()));
        for (status, expected) in [
            (
                json!({"phase": "Failed", "initContainerStatuses": [exit("proxy", 143, "Error")], "containerStatuses": [exit("main", 3, "Error")]}),
                failed("it exited with code 3"),
            ),
            (
                json!({"phase": "Failed", "initContainerStatuses": [exit("proxy", 143, "Error"), exit("fetch", 137, "OOMKilled")]}),
                failed("the container `fetch` ran out of memory"),
            ),
            (
                json!({"phase": "Failed", "reason": "Evicted", "message": "no disk"}),
                Standing::Ended(Setback::Fault(Fault::Error, "Evicted: no disk".into())),
            ),
            (
                json!({"phase": "Failed", "reason": "OutOfcpu", "message": "no room"}),
                Standing::Ended(Setback::Displaced("OutOfcpu: no room".into())),
            ),
            (
                json!({"phase": "Failed", "reason": "NeverFits", "message": "9 GPUs"}),
                fatal("9 GPUs"),
            ),
            (
                json!({"phase": "Pending", "containerStatuses": [wait("InvalidImageName")]}),
                fatal("InvalidImageName"),
            ),
            (
                json!({"phase": "Pending", "containerStatuses": [wait("ImagePullBackOff")]}),
                Standing::Waiting("ImagePullBackOff".into()),
            ),
        ] {
            let pod = serde_json::from_value(json!({"metadata": {}, "status": status})).unwrap();
            assert_eq!(standing(&pod, "main"), expected);
        }
    }
}
