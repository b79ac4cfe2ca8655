//! A Pod's status, from its shim's state. A short Pod writes only its last one.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Container, Pod};
use kube::Client;
use proa_api::resources::is_sidecar;
use proa_control::{patch_own_status, retrying};
use proa_shim::{ContainerState, End, Exit, Outcome, Phase, StartError, State};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::object::containers;
use super::prepare::Waiting;
use crate::reasons::{self, Failure};
use crate::time::stamp;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const PAUSE: Duration = Duration::from_millis(250);
pub const ADDRESS: &str = "127.0.0.1";

pub struct Ending {
    /// `None` if nothing ran.
    pub state: Option<State>,
    pub failure: Option<Failure>,
}

impl Ending {
    pub fn unstarted(failure: Failure) -> Ending {
        Ending {
            state: None,
            failure: Some(failure),
        }
    }
}

pub fn has_started(pod: &Pod) -> bool {
    let lists = pod
        .status
        .iter()
        .flat_map(|status| [&status.init_container_statuses, &status.container_statuses]);
    let mut states = lists
        .flatten()
        .flatten()
        .filter_map(|container| container.state.as_ref());
    states.any(|state| state.running.is_some() || state.terminated.is_some())
}

/// When the Pod last became ready, if it is.
pub fn ready_since(pod: &Pod) -> Option<Timestamp> {
    let (is_ready, since) = readiness(pod)?;
    is_ready.then_some(since)
}

fn readiness(pod: &Pod) -> Option<(bool, Timestamp)> {
    let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
    let ready = conditions.find(|condition| condition.type_ == "Ready")?;
    let since = ready.last_transition_time.as_ref().map(|time| time.0);
    Some((ready.status == "True", since.unwrap_or_default()))
}

/// What keeps a running Pod from being ready.
fn unreadiness(pod: &Pod, state: &State) -> Option<String> {
    if let Some(reason) = &state.stopped {
        return Some(stopped(reason).message);
    }
    let mut lasting = (containers(pod).zip(&state.containers))
        .filter(|((spec, is_init), _)| !is_init || is_sidecar(spec));
    let (_, container) = lasting.find(|(_, container)| !container.is_ready())?;
    let complaint = match &container.phase {
        Phase::BackingOff(exit) | Phase::Ended(exit) => Some(cause(exit)),
        _ => (container.health.as_ref()).and_then(|health| health.complaint.clone()),
    };
    let complaint = complaint
        .map(|text| format!(": {text}"))
        .unwrap_or_default();
    Some(format!(
        "container `{}` is not ready{complaint}",
        container.name
    ))
}

fn cause(exit: &Exit) -> String {
    (exit.complaint.clone()).unwrap_or_else(|| format!("it {}", exit.end))
}

pub fn lost() -> Failure {
    Failure::new(
        reasons::LOST,
        "the Pod was lost: the machine restarted, or its supervising process was killed",
    )
}

pub fn stopped(reason: &str) -> Failure {
    let message = match reason {
        reasons::DEADLINE_EXCEEDED => "the Pod was stopped at its deadline",
        reasons::DELETED => "the Pod was deleted",
        "Terminated" => "the Pod's supervising process was told to stop",
        _ => "the Pod was stopped by its Job",
    };
    Failure::new(reason, message)
}

/// Why a Pod that ran to its end failed, if it did.
pub fn failure(pod: &Pod, state: &State) -> Option<Failure> {
    if state.outcome == Some(Outcome::Succeeded) {
        return None;
    }
    if let Some(reason) = &state.stopped {
        return Some(stopped(reason));
    }
    let failures = containers(pod)
        .zip(&state.containers)
        .filter_map(|((spec, _), container)| match &container.phase {
            Phase::Ended(exit)
                if exit.is_failure() && (!is_sidecar(spec) || exit.end.is_permanent()) =>
            {
                Some((spec, exit))
            }
            _ => None,
        });
    // Later failures may only follow from the first.
    let Some((container, exit)) =
        failures.min_by_key(|(_, exit)| (!exit.end.is_permanent(), exit.finished))
    else {
        return Some(Failure::new(
            "Error",
            "the Pod ended before all its containers had run",
        ));
    };
    let mut message = format!("container `{}` {}", container.name, exit.end);
    if let Some(complaint) = &exit.complaint {
        message += &format!(", after {complaint}");
    }
    Some(match &exit.end {
        End::NotStarted(StartError::MissingProgram(_)) => {
            let help =
                reasons::missing_program_help(container.image.as_deref().unwrap_or_default());
            Failure::new(reasons::MISSING_PROGRAM, format!("{message}; {help}"))
        }
        End::NotStarted(StartError::Invalid(_)) => Failure::new(reasons::START_ERROR, message),
        _ => Failure::new("Error", message),
    })
}

/// Writes statuses, at a bounded rate and only when they differ.
pub struct Reporter<'a> {
    client: &'a Client,
    pod: Arc<Pod>,
    due: Instant,
    written: Value,
    /// What the condition `Ready` says, and since when. It starts as the last engine left it.
    readiness: Option<(bool, Timestamp)>,
}

impl<'a> Reporter<'a> {
    pub fn new(client: &'a Client, pod: Arc<Pod>) -> Reporter<'a> {
        Reporter {
            client,
            readiness: readiness(&pod),
            pod,
            due: Instant::now() + FIRST_PAUSE,
            written: Value::Null,
        }
    }

    /// When the next status short of the last may be written.
    pub fn due(&self) -> Instant {
        self.due
    }

    /// Traffic follows a server's readiness, so a change of that is written at once.
    pub fn notice(&mut self, state: &State) {
        let was_ready = self.readiness.is_some_and(|(is_ready, _)| is_ready);
        if super::runs_for_ever(&self.pod) && was_ready != unreadiness(&self.pod, state).is_none() {
            self.due = Instant::now();
        }
    }

    fn add_readiness(&mut self, status: &mut Value, obstacle: Option<String>) {
        let Some(conditions) = status.get_mut("conditions").and_then(Value::as_array_mut) else {
            return;
        };
        let is_ready = obstacle.is_none();
        self.readiness
            .take_if(|(was_ready, _)| *was_ready != is_ready);
        let (_, since) = *self.readiness.get_or_insert((is_ready, Timestamp::now()));
        for kind in ["ContainersReady", "Ready"] {
            let mut condition = condition(kind, is_ready);
            condition["lastTransitionTime"] = stamp(since).into();
            if let Some(message) = obstacle.as_deref().filter(|text| !text.is_empty()) {
                condition["reason"] = "ContainersNotReady".into();
                condition["message"] = message.into();
            }
            conditions.push(condition);
        }
    }

    pub async fn waiting(&mut self, waiting: &Waiting) {
        self.write(render(&self.pod, None, waiting, false)).await;
    }

    pub async fn running(&mut self, state: &State) {
        let mut status = render(&self.pod, Some(state), &Waiting::INITIALIZING, false);
        self.add_readiness(&mut status, unreadiness(&self.pod, state));
        self.write(status).await;
    }

    pub async fn finish(&mut self, latest: &Pod, ending: &Ending) {
        let mut status = render(latest, ending.state.as_ref(), &Waiting::NEVER_STARTED, true);
        self.add_readiness(&mut status, Some(String::new()));
        status["phase"] = if ending.failure.is_some() {
            "Failed"
        } else {
            "Succeeded"
        }
        .into();
        if let Some(Failure { reason, message }) = &ending.failure {
            status["reason"] = reason.as_str().into();
            status["message"] = message.as_str().into();
        }
        self.write(status).await;
    }

    async fn write(&mut self, status: Value) {
        if status != self.written {
            retrying("write a Pod's status", || {
                patch_own_status(self.client, &*self.pod, &status)
            })
            .await;
            (self.written, self.due) = (status, Instant::now() + PAUSE);
        }
    }
}

fn render(pod: &Pod, state: Option<&State>, waiting: &Waiting, over: bool) -> Value {
    let (mut init, mut main) = (Vec::new(), Vec::new());
    let mut initialized = false;
    for (index, (spec, is_init)) in containers(pod).enumerate() {
        let known = state.and_then(|state| state.containers.get(index));
        let phase = known.map_or(&Phase::Waiting, |known| &known.phase);
        initialized |= !is_init && *phase != Phase::Waiting;
        if is_init { &mut init } else { &mut main }
            .push(container_status(spec, known, waiting, over));
    }
    let mut status = json!({"phase": if initialized { "Running" } else { "Pending" }});
    status["containerStatuses"] = main.into();
    if !init.is_empty() {
        status["initContainerStatuses"] = init.into();
    }
    if let Some(state) = state {
        status["conditions"] = json!([
            condition("PodScheduled", true),
            condition("Initialized", initialized)
        ]);
        status["startTime"] = stamp(state.started).into();
        status["hostIP"] = ADDRESS.into();
        status["podIP"] = ADDRESS.into();
    }
    status
}

fn condition(kind: &str, holds: bool) -> Value {
    let status = if holds { "True" } else { "False" };
    json!({"type": kind, "status": status, "reason": null, "message": null})
}

fn container_status(
    spec: &Container,
    known: Option<&ContainerState>,
    waiting: &Waiting,
    over: bool,
) -> Value {
    let phase = known.map_or(&Phase::Waiting, |known| &known.phase);
    let running = matches!(phase, Phase::Running(_)) && !over;
    let health = known.and_then(|known| known.health.as_ref());
    let mut last = known.and_then(|known| known.previous.as_ref());
    let state = match phase {
        Phase::Waiting => {
            json!({"waiting": {"reason": waiting.reason, "message": waiting.message}})
        }
        Phase::Running(since) if running => json!({"running": {"startedAt": stamp(*since)}}),
        Phase::Running(since) => {
            json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown", "startedAt": stamp(*since)}})
        }
        Phase::BackingOff(exit) if !over => {
            last = Some(exit);
            json!({"waiting": {"reason": "CrashLoopBackOff", "message": format!("it will restart, because {}", cause(exit))}})
        }
        Phase::BackingOff(exit) | Phase::Ended(exit) => terminated(exit),
    };
    let mut status = json!({
        "name": spec.name,
        "image": spec.image.as_deref().unwrap_or_default(),
        "imageID": "",
        "ready": running && known.is_some_and(ContainerState::is_ready),
        "started": running && health.is_none_or(|health| health.started),
        "restartCount": known.map_or(0, |known| known.attempt),
    });
    status["state"] = state;
    if let Some(last) = last {
        status["lastState"] = terminated(last);
    }
    status
}

fn terminated(exit: &Exit) -> Value {
    let mut state = json!({"exitCode": exit.end.code(), "startedAt": stamp(exit.started), "finishedAt": stamp(exit.finished)});
    state["reason"] = match &exit.end {
        End::Code(0) => "Completed",
        End::NotStarted(_) => reasons::START_ERROR,
        _ if exit.dismissed => "Stopped",
        _ => "Error",
    }
    .into();
    match &exit.end {
        End::Code(_) => {}
        End::Signal(signal) => state["signal"] = (*signal).into(),
        End::NotStarted(error) => state["message"] = error.to_string().into(),
    }
    if let Some(complaint) = &exit.complaint {
        state["message"] = complaint.as_str().into();
    }
    Value::from_iter([("terminated", state)])
}
