//! One Pod, from its creation to its last status.
//!
//! Whatever happened before, the journal says what to do: start, adopt, finish
//! or fail as lost. The order at the end is resources, metrics, outputs, claims, status, clean-up.

use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::DeleteParams;
use kube::{Resource, ResourceExt};
use proa_api::keys;
use proa_control::retrying;
use proa_shim::files::Plan;
use proa_shim::{Found, Journal, Sight, State, Stop, Workload, is_out_of_files};
use tokio::sync::watch;

use super::metrics::{self, Progress};
use super::object::{self, awaits_deletion, is_finished};
use super::prepare::{self, Waiting};
use super::shim::Shim;
use super::status::{self, Ending, Reporter};
use super::{Latest, files, volumes};
use crate::claims::Hold;
use crate::folders::{create_private_folder, discard};
use crate::machine::Misfit;
use crate::python::warm::Ticket;
use crate::reasons::{self, Failure};
use crate::time::{after, pause_until, sleep_until};
use crate::{Shared, await_files, blocking};

/// While a shim is between two engines, or the spawner is behind.
const RETRY: Duration = Duration::from_millis(20);
const MAX_SPAWNS: u32 = 3;

pub async fn run(shared: Arc<Shared>, holds: Vec<Hold>, latest: watch::Receiver<Latest>) {
    let pod = latest.borrow().pod.clone();
    let mut worker = Worker {
        shared: &shared,
        uid: pod.uid().unwrap_or_default(),
        folder: shared.pods.folder_of(&pod),
        reporter: Reporter::new(&shared.config.client, pod.clone()),
        pod,
        latest,
    };
    if !is_finished(&worker.pod) {
        worker.live(holds).await;
    } else {
        drop(holds);
    }
    worker.see_off().await;
}

struct Worker<'a> {
    shared: &'a Shared,
    /// As first seen: what a worker reads from it cannot change.
    pod: Arc<Pod>,
    latest: watch::Receiver<Latest>,
    uid: String,
    folder: PathBuf,
    reporter: Reporter<'a>,
}

impl Worker<'_> {
    async fn live(&mut self, holds: Vec<Hold>) {
        let (shared, pod, latest) = (self.shared, self.pod.clone(), self.latest.clone());
        let (progress, followed) = watch::channel(Progress::default());
        let supervise = async {
            let ending = self.supervise(&progress).await;
            shared.pods.ledger.release(&self.uid);
            let abandoned = latest.borrow().gone;
            progress.send_replace(Progress {
                state: ending.state.clone(),
                over: true,
                abandoned,
            });
            ending
        };
        let (mut ending, ()) = tokio::join!(supervise, metrics::follow(shared, &pod, followed));
        let sight = ending
            .state
            .as_ref()
            .and_then(|state| state.memo.sight.clone());
        let has_files = volumes::has_files(&pod) || sight.iter().any(|own| !own.mounts.is_empty());
        if let Some(sight) = sight {
            let is_wanted = ending.failure.is_none() && !self.latest.borrow().gone;
            let stored = self.store_files(sight, is_wanted).await;
            ending.failure = ending.failure.or(stored.err());
        }
        drop(holds);
        if has_files {
            let folder = self.folder.join(volumes::PROJECTED);
            blocking(move || discard(&folder)).await;
        }
        let Latest { pod, gone } = self.latest.borrow().clone();
        if !gone && !is_finished(&pod) {
            self.reporter.finish(&pod, &ending).await;
        }
        if has_files {
            let folder = self.folder.join(volumes::SCRATCH);
            blocking(move || discard(&folder)).await;
        }
    }

    async fn store_files(&self, sight: Sight, with_outputs: bool) -> Result<(), Failure> {
        let has_outputs = |plan: &Plan| !plan.outputs.is_empty() || plan.executor_output.is_some();
        let plan = files::plan(&self.pod)?.filter(|plan| with_outputs && has_outputs(plan));
        if plan.is_none() && sight.kept_layers.is_empty() {
            return Ok(());
        }
        let scratch = self.folder.join(volumes::SCRATCH);
        blocking(move || {
            let stored = plan.map_or(Ok(()), |plan| files::store_outputs(&plan, &sight, &scratch));
            stored.and(files::return_new_files(&sight))
        })
        .await
    }

    /// Confirms a deletion, and stays until the watch has shown the end, so
    /// that an older event cannot bring the Pod back to life.
    async fn see_off(&mut self) {
        loop {
            let Latest { pod, gone } = self.latest.borrow_and_update().clone();
            let released = pod
                .annotations()
                .get(reasons::STOP)
                .is_some_and(|reason| reason == reasons::RELEASED);
            if gone {
                return;
            } else if awaits_deletion(&pod)
                || (released && pod.metadata.deletion_timestamp.is_none())
            {
                let pods = Pod::url_path(&(), pod.metadata.namespace.as_deref());
                let now = DeleteParams::default().grace_period(0);
                retrying("delete a Pod", || {
                    proa_control::delete(
                        &self.shared.config.client,
                        &pods,
                        &pod.metadata,
                        now.clone(),
                    )
                })
                .await;
            } else if is_finished(&pod) {
                return;
            }
            if self.latest.changed().await.is_err() {
                return;
            }
        }
    }

    async fn supervise(&mut self, progress: &watch::Sender<Progress>) -> Ending {
        if let Err(failure) = self.await_binding().await {
            return Ending::unstarted(failure);
        }
        let unusable = |error: io::Error| {
            Failure::new(
                "NodeError",
                format!("proa could not supervise the Pod: {error}"),
            )
        };
        let (mut workload, mut ticket) = (None, None);
        let mut spawns = 0;
        loop {
            let shim = match create_private_folder(&self.folder)
                .and_then(|()| Journal::open(&self.folder))
            {
                // Its shim may be alive, so failing the Pod could run its work twice.
                Err(error) if is_out_of_files(&error) => {
                    await_files(&error).await;
                    None
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return self.without_journal(unusable(error)).await;
                }
                Err(error) => return Ending::unstarted(unusable(error)),
                Ok(Found::Finished(state)) => return self.ending(state),
                Ok(Found::Lost(state)) => {
                    let survivors = state.clone();
                    blocking(move || proa_shim::kill_survivors(&survivors)).await;
                    return Ending {
                        state: Some(state),
                        failure: Some(status::lost()),
                    };
                }
                Ok(Found::Held) => Shim::attach(&self.folder).ok(),
                // A power cut took the journal, and the Pod must not run twice.
                Ok(Found::Unstarted(_)) if status::has_started(&self.pod) => {
                    return self.without_journal(status::lost()).await;
                }
                Ok(Found::Unstarted(journal)) => {
                    let workload = match &workload {
                        Some(workload) => workload,
                        None => match self.prepare().await {
                            Ok((prepared, warm)) => {
                                ticket = warm;
                                workload.insert(prepared)
                            }
                            Err(failure) => return Ending::unstarted(failure),
                        },
                    };
                    let runtime = &self.shared.pods;
                    if let Some(refused) = ticket.take_if(|_| spawns > 0) {
                        runtime.servers.retire(refused);
                    }
                    let spawned = match &ticket {
                        Some(ticket) => Shim::fork(ticket, journal),
                        None => Shim::spawn(&runtime.spawner, journal),
                    };
                    match spawned {
                        Err(error) if is_out_of_files(&error) => {
                            await_files(&error).await;
                            None
                        }
                        Err(_) if ticket.is_some() => {
                            spawns += 1;
                            None
                        }
                        Err(error) if error.kind() == io::ErrorKind::WouldBlock => None,
                        Err(error) => return Ending::unstarted(unusable(error)),
                        Ok(_) if spawns == MAX_SPAWNS => {
                            let cause = "its shim ended before it began; the disk may be full, or processes may have run out";
                            return Ending::unstarted(unusable(io::Error::other(cause)));
                        }
                        Ok(mut shim) => {
                            spawns += 1;
                            shim.send(workload).await;
                            Some(shim)
                        }
                    }
                }
            };
            if let Some(shim) = shim
                && let Some(state) = self.attend(shim, progress).await
            {
                return self.ending(state);
            }
            tokio::time::sleep(RETRY).await;
        }
    }

    /// The shim is gone, and so is its record of the processes, which may still run.
    async fn without_journal(&self, failure: Failure) -> Ending {
        let uid = self.uid.clone();
        blocking(move || proa_shim::kill_marked(&uid)).await;
        Ending::unstarted(failure)
    }

    fn ending(&self, state: State) -> Ending {
        Ending {
            failure: status::failure(&self.pod, &state),
            state: Some(state),
        }
    }

    /// Fails a Pod that is stopped, or turns out never to fit, while it waits for the scheduler.
    async fn await_binding(&mut self) -> Result<(), Failure> {
        let mut machines = self.shared.machine.subscribe();
        loop {
            let latest = self.latest.borrow_and_update().clone();
            let is_bound =
                latest.pod.spec.as_ref().is_none_or(|spec| {
                    spec.node_name.as_ref().is_some_and(|name| !name.is_empty())
                });
            if is_bound {
                return Ok(());
            }
            self.check_fit(&latest.pod)?;
            tokio::select! {
                biased;
                stop = stop_asked(latest, None) => return Err(status::stopped(&stop.reason)),
                Ok(()) = self.latest.changed() => {}
                Ok(()) = machines.changed() => {}
            }
        }
    }

    fn check_fit(&self, pod: &Pod) -> Result<(), Failure> {
        let misfits = pod
            .spec
            .as_ref()
            .map(|spec| self.shared.machine().misfits(spec))
            .unwrap_or_default();
        match misfits.first() {
            Some(misfit) => Err(Failure::new(
                keys::NEVER_FITS,
                format!("{}; {}", misfit.message(), Misfit::HELP),
            )),
            None => Ok(()),
        }
    }

    async fn prepare(&mut self) -> Result<(Workload, Option<Ticket>), Failure> {
        let (shared, folder, uid) = (self.shared, self.folder.clone(), self.uid.clone());
        let pod = self.latest.borrow().pod.clone();
        self.check_fit(&pod)?;
        let (waiting, mut reasons) = watch::channel(Waiting::CREATING);
        let mut prepared = pin!(async {
            let requests = object::requests(&pod);
            let gpus = shared
                .pods
                .ledger
                .take(&uid, requests, &shared.machine())
                .await?;
            prepare::workload(shared, &pod, &folder, gpus, &waiting).await
        });
        let mut unreported = true;
        loop {
            let latest = self.latest.borrow_and_update().clone();
            tokio::select! {
                biased;
                stop = stop_asked(latest, None) => return Err(status::stopped(&stop.reason)),
                workload = &mut prepared => return workload,
                Ok(()) = self.latest.changed() => {}
                Ok(()) = reasons.changed() => unreported = true,
                () = pause_until(unreported.then_some(self.reporter.due())) => {
                    let waiting = reasons.borrow_and_update().clone();
                    self.reporter.waiting(&waiting).await;
                    unreported = false;
                }
            }
        }
    }

    /// Relays between a shim and the API until the final state, or until the socket closes.
    async fn attend(
        &mut self,
        mut shim: Shim,
        progress: &watch::Sender<Progress>,
    ) -> Option<State> {
        let mut state: Option<State> = None;
        let mut unreported = false;
        let mut sent: Option<Stop> = None;
        let attached = Timestamp::now();
        loop {
            let latest = self.latest.borrow_and_update().clone();
            let started = state.as_ref().map_or(attached, |state| state.started);
            let asked = async {
                let stop = stop_asked(latest, Some(started)).await;
                if sent.as_ref().is_some_and(|sent| sent.grace <= stop.grace) {
                    std::future::pending::<()>().await;
                }
                stop
            };
            tokio::select! {
                next = shim.next() => match next? {
                    last if last.outcome.is_some() => return Some(last),
                    next => {
                        progress.send_modify(|progress| progress.state = Some(next.clone()));
                        self.reporter.notice(&next);
                        (state, unreported) = (Some(next), true);
                    }
                },
                stop = asked => shim.send(sent.insert(stop)).await,
                Ok(()) = self.latest.changed() => {}
                () = pause_until(unreported.then_some(self.reporter.due())) => {
                    let Latest { pod, gone } = self.latest.borrow().clone();
                    if let Some(state) = state.as_ref().filter(|_| !gone && !is_finished(&pod)) {
                        self.reporter.running(state).await;
                    }
                    unreported = false;
                }
            }
        }
    }
}

/// Resolves when this version of the Pod calls for a stop.
async fn stop_asked(Latest { pod, gone }: Latest, started: Option<Timestamp>) -> Stop {
    let stop = |reason: &str| {
        let shortened = pod
            .metadata
            .deletion_grace_period_seconds
            .map(|seconds| Duration::from_secs(seconds.max(0).unsigned_abs()));
        Stop {
            reason: reason.into(),
            grace: shortened.unwrap_or_else(|| object::grace(&pod)),
        }
    };
    if let Some(reason) = pod.annotations().get(reasons::STOP) {
        return stop(reason);
    }
    if gone || pod.metadata.deletion_timestamp.is_some() || is_finished(&pod) {
        return stop(reasons::DELETED);
    }
    let deadline = pod
        .spec
        .as_ref()
        .and_then(|spec| spec.active_deadline_seconds)
        .and_then(|seconds| match started {
            Some(started) => Some(after(started, seconds)),
            // Waiting does not use up a deadline, but one second is how a Pod is cancelled.
            None => (seconds == 1).then(|| after(Timestamp::now(), 1)),
        });
    sleep_until(deadline).await;
    stop(reasons::DEADLINE_EXCEEDED)
}
