//! The loop: reads the watches, asks the state what to write, and writes it.

use std::time::Instant;

use futures::StreamExt;
use futures::stream::{FuturesUnordered, poll_fn};
use kube::Client;
use proa_control::Watches;
use prometheus_client::registry::Registry;
use tokio::sync::{mpsc, watch};

use crate::inputs::{self, Inputs};
use crate::state::State;
use crate::why::Question;
use crate::{Configuration, Explainer};

/// Includes those that wait for volumes, or for their turn to be sent.
const MOST_BINDINGS: usize = 1024;
const MOST_EVICTIONS: usize = 16;
/// Few, so that explaining why thousands wait does not delay the writes of those that run.
const MOST_REPORTS: usize = 8;
/// Likewise, and only one while Pods are being bound.
const MOST_EVENTS: usize = 8;
/// Changes read, or Pods tried, before turning to the other.
const BATCH: usize = 64;

pub struct Scheduler {
    pub(crate) client: Client,
    /// For Events, which have a rate of their own.
    pub(crate) recorder: Client,
    pub(crate) identity: String,
    /// Whether every list has arrived.
    pub(crate) is_synced: watch::Sender<bool>,
    inputs: Inputs,
    state: State,
    questions: (Explainer, mpsc::Receiver<Question>),
}

impl Scheduler {
    /// Shares the watches of Pods and Nodes with the process's other controllers.
    pub fn new(
        client: Client,
        configuration: &Configuration,
        watches: &mut Watches,
        registry: &mut Registry,
    ) -> Self {
        let (mut pods, mut nodes) = (watches.subscribe(), watches.subscribe());
        let (pods, nodes) = (
            poll_fn(move |cx| pods.poll_recv(cx)),
            poll_fn(move |cx| nodes.poll_recv(cx)),
        );
        let inputs = inputs::watch(&client, configuration.site, pods, nodes);
        Self::with_inputs(client, configuration, inputs, registry)
    }

    pub(crate) fn with_inputs(
        client: Client,
        configuration: &Configuration,
        inputs: Inputs,
        registry: &mut Registry,
    ) -> Self {
        configuration.binder.connect(client.clone());
        let (ask, asked) = mpsc::channel(BATCH);
        Self {
            recorder: client.clone(),
            client,
            identity: "proa".into(),
            is_synced: watch::Sender::new(false),
            inputs,
            state: State::new(configuration, registry),
            questions: (Explainer(ask), asked),
        }
    }

    pub fn explainer(&self) -> Explainer {
        self.questions.0.clone()
    }

    /// Keeps up with the cluster, and writes nothing.
    pub(crate) async fn follow(&mut self) {
        while let Some(input) = self.inputs.next().await {
            self.state.take(input);
            self.is_synced.send_replace(self.state.is_synced());
        }
    }

    /// Runs until it is dropped.
    pub async fn run(self) {
        let Self {
            client,
            recorder,
            identity,
            is_synced,
            inputs,
            mut state,
            questions: (_explainer, mut questions),
        } = self;
        let mut inputs = inputs.ready_chunks(BATCH);
        let (mut bindings, mut evictions) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut reports, mut events) = (FuturesUnordered::new(), FuturesUnordered::new());
        loop {
            let (permitted, has_more) =
                state.advance(BATCH.min(MOST_BINDINGS.saturating_sub(bindings.len())));
            is_synced.send_replace(state.is_synced());
            bindings.extend(
                permitted
                    .into_iter()
                    .map(async |(profile, attempt)| (profile.bind(&attempt).await, attempt))
                    .map(Box::pin),
            );
            while evictions.len() < MOST_EVICTIONS
                && let Some(eviction) = state.evictions.pop_front()
            {
                evictions.push(eviction.send(&client));
            }
            while reports.len() < MOST_REPORTS
                && let Some(report) = state.next_report(Instant::now())
            {
                reports.push(report.send(&client));
            }
            while events.len() < (if bindings.is_empty() { MOST_EVENTS } else { 1 })
                && let Some(event) = state.events.pop_front()
            {
                events.push(event.send(&recorder, &identity));
            }
            let alarm = state.next_alarm(reports.len() < MOST_REPORTS);
            tokio::select! {
                Some(batch) = inputs.next() => batch.into_iter().for_each(|input| state.take(input)),
                Some((status, attempt)) = bindings.next() => state.attempt_ended(&attempt, status),
                Some((eviction, result)) = evictions.next() => state.eviction_ended(eviction, result),
                Some((report, written)) = reports.next() => state.report_ended(report, written),
                Some(()) = events.next() => {}
                Some((uid, answer)) = questions.recv() => drop(answer.send(state.why(&uid))),
                () = sleep_until(alarm) => {}
                () = tokio::task::yield_now(), if has_more => {}
            }
        }
    }
}

async fn sleep_until(alarm: Option<Instant>) {
    match alarm {
        Some(alarm) => tokio::time::sleep_until(alarm.into()).await,
        None => std::future::pending().await,
    }
}
