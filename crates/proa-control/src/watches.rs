//! One watch per kind, shared by every controller that wants it.
//!
//! Invariants:
//! - Subscribers see a kind's changes in order, and miss none without a `Relisting`.
//! - Queues are bounded: a subscriber that stops reading stalls its kind, so a controller
//!   must read all of its receivers all the time, and leave waiting to its workers.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;

use futures::future::{BoxFuture, join_all};
use futures::{Stream, StreamExt};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

const QUEUE: usize = 256;
const PAGE: u32 = 200;

#[derive(Debug)]
pub enum Change<K> {
    /// A full list follows, at the start and whenever changes were missed.
    Relisting,
    Listed(Arc<K>),
    /// The list is complete: whatever it did not name is gone, or [asleep](Watches::with_sleepers).
    Synced,
    Applied(Arc<K>),
    Deleted(Arc<K>),
}

impl<K> Clone for Change<K> {
    fn clone(&self) -> Self {
        match self {
            Self::Relisting => Self::Relisting,
            Self::Listed(object) => Self::Listed(object.clone()),
            Self::Synced => Self::Synced,
            Self::Applied(object) => Self::Applied(object.clone()),
            Self::Deleted(object) => Self::Deleted(object.clone()),
        }
    }
}

/// The changes of what `config` selects. The stream never ends: errors are retried, and one
/// that lasts is logged once.
pub fn changes<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = Change<K>> + Send
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let events = watcher(api, config.page_size(PAGE)).default_backoff();
    let mut logged = String::new();
    events.filter_map(move |event| {
        // `Init` comes before each try at a list, so it is no sign of recovery.
        if !matches!(event, Err(_) | Ok(watcher::Event::Init)) {
            logged.clear();
        }
        std::future::ready(match event {
            Ok(watcher::Event::Init) => Some(Change::Relisting),
            Ok(watcher::Event::InitApply(object)) => Some(Change::Listed(Arc::new(object))),
            Ok(watcher::Event::InitDone) => Some(Change::Synced),
            Ok(watcher::Event::Apply(object)) => Some(Change::Applied(Arc::new(object))),
            Ok(watcher::Event::Delete(object)) => Some(Change::Deleted(Arc::new(object))),
            Err(error) => {
                let why = error.to_string();
                if why != logged {
                    tracing::warn!("a watch was interrupted: {why}");
                    logged = why;
                }
                None
            }
        })
    })
}

type Subscribers<K> = Vec<mpsc::Sender<Change<K>>>;

struct Kind {
    subscribers: Box<dyn Any + Send>,
    run: fn(Client, Box<dyn Any + Send>) -> BoxFuture<'static, ()>,
}

type Absent = dyn Fn(Vec<String>) -> BoxFuture<'static, Vec<String>> + Send + Sync;

/// Tells which of the objects that a list did not name are gone.
#[derive(Clone, Default)]
pub struct Census(Option<Arc<Absent>>);

impl Census {
    pub async fn gone(&self, unlisted_uids: Vec<String>) -> Vec<String> {
        match &self.0 {
            Some(absent) if !unlisted_uids.is_empty() => absent(unlisted_uids).await,
            _ => unlisted_uids,
        }
    }
}

/// Collects subscriptions, then runs the watches behind them.
pub struct Watches {
    client: Client,
    census: Census,
    kinds: HashMap<TypeId, Kind>,
}

impl Watches {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            census: Census::default(),
            kinds: HashMap::new(),
        }
    }

    /// For a client whose lists leave out work that is over. `absent` keeps the UIDs of no object.
    pub fn with_sleepers(
        client: Client,
        absent: impl Fn(Vec<String>) -> BoxFuture<'static, Vec<String>> + Send + Sync + 'static,
    ) -> Self {
        Self {
            census: Census(Some(Arc::new(absent))),
            ..Self::new(client)
        }
    }

    /// For a watch that is not shared.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub fn census(&self) -> Census {
        self.census.clone()
    }

    /// Every change of `K`, in all namespaces.
    pub fn subscribe<K>(&mut self) -> mpsc::Receiver<Change<K>>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    {
        let kind = self.kinds.entry(TypeId::of::<K>()).or_insert_with(|| Kind {
            subscribers: Box::new(Subscribers::<K>::new()),
            run: |client, subscribers| {
                Box::pin(fan_out::<K>(
                    client,
                    *subscribers.downcast().expect("keyed by its type"),
                ))
            },
        });
        let (sender, receiver) = mpsc::channel(QUEUE);
        let subscribers: &mut Subscribers<K> =
            kind.subscribers.downcast_mut().expect("keyed by its type");
        subscribers.push(sender);
        receiver
    }

    /// Runs until it is dropped.
    pub async fn run(self) {
        let watches = self
            .kinds
            .into_values()
            .map(|kind| (kind.run)(self.client.clone(), kind.subscribers));
        join_all(watches).await;
    }
}

async fn fan_out<K>(client: Client, subscribers: Subscribers<K>)
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let mut changes = pin!(changes(Api::<K>::all(client), watcher::Config::default()));
    while let Some(change) = changes.next().await {
        for subscriber in &subscribers {
            // A subscriber that has gone is its owner's to notice.
            let _ = subscriber.send(change.clone()).await;
        }
    }
}
