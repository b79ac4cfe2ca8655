//! What pages remember between two looks, for as long as somebody keeps looking.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Context;
use futures::StreamExt;
use kube::api::ListParams;
use kube::runtime::watcher;
use kube::{Api, Resource, ResourceExt};
use proa_control::{Change, changes};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};

const LIFE: Duration = Duration::from_secs(60);
const LISTING_PATIENCE: Duration = Duration::from_secs(60);
const PAGE: u32 = 2000;

pub struct Recent<V> {
    most: usize,
    entries: Mutex<HashMap<String, (Instant, Arc<V>)>>,
}

impl<V: Send + Sync> Recent<V> {
    pub fn of(most: usize) -> Self {
        Self {
            most,
            entries: Mutex::default(),
        }
    }

    /// What is kept under `key`, or else what `make` gives.
    pub async fn get(
        &'static self,
        key: String,
        make: impl Future<Output = anyhow::Result<V>>,
    ) -> anyhow::Result<Arc<V>> {
        if let Some((used, value)) = self.lock().get_mut(&key) {
            *used = Instant::now();
            return Ok(value.clone());
        }
        let (value, mut entries) = (Arc::new(make.await?), self.lock());
        let oldest = entries
            .iter()
            .min_by_key(|(_, (used, _))| *used)
            .map(|(key, _)| key.clone());
        if let Some(oldest) = oldest.filter(|_| entries.len() >= self.most) {
            entries.remove(&oldest);
        }
        entries.insert(key.clone(), (Instant::now(), value.clone()));
        tokio::spawn(self.expire(key));
        Ok(value)
    }

    async fn expire(&self, key: String) {
        loop {
            let Some(end) = self.lock().get(&key).map(|(used, _)| *used + LIFE) else {
                return;
            };
            if end <= Instant::now() {
                self.lock().remove(&key);
            }
            sleep_until(end).await;
        }
    }

    fn lock(&self) -> std::sync::MutexGuard<'_, HashMap<String, (Instant, Arc<V>)>> {
        self.entries.lock().expect("no holder panics")
    }
}

/// A summary of each object that a watch shows. The watch ends when this is dropped.
pub struct Mirror<T>(watch::Receiver<Option<BTreeMap<String, Arc<T>>>>);

impl<T: Send + Sync + 'static> Mirror<T> {
    pub async fn start<K>(
        api: Api<K>,
        config: watcher::Config,
        summarise: impl Fn(&K) -> Option<T> + Send + 'static,
    ) -> anyhow::Result<Self>
    where
        K: Resource + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
    {
        // A watch would only try again, where the page must say what is wrong.
        api.list_metadata(&ListParams::default().limit(1)).await?;
        let (sender, mut receiver) = watch::channel(None::<BTreeMap<_, _>>);
        tokio::spawn(async move {
            let mut changes =
                pin!(changes(api, config.page_size(PAGE)).take_until(sender.closed()));
            let mut listed = BTreeMap::new();
            while let Some(change) = changes.next().await {
                match change {
                    Change::Relisting => listed.clear(),
                    Change::Listed(object) => put(&mut listed, &*object, summarise(&object)),
                    Change::Synced => drop(sender.send_replace(Some(std::mem::take(&mut listed)))),
                    Change::Applied(object) => {
                        let summary = summarise(&object);
                        sender
                            .send_modify(|all| put(all.get_or_insert_default(), &*object, summary));
                    }
                    Change::Deleted(object) => {
                        sender.send_modify(|all| put(all.get_or_insert_default(), &*object, None))
                    }
                }
            }
        });
        timeout(LISTING_PATIENCE, receiver.wait_for(Option::is_some))
            .await
            .context("the API server gave no list in a minute")??;
        Ok(Self(receiver))
    }

    pub fn all(&self) -> Vec<Arc<T>> {
        self.0
            .borrow()
            .iter()
            .flat_map(BTreeMap::values)
            .cloned()
            .collect()
    }
}

/// Keeps an object's summary under its UID, or forgets the object if it has none.
fn put<T>(all: &mut BTreeMap<String, Arc<T>>, object: &impl Resource, summary: Option<T>) {
    let uid = object.uid().unwrap_or_default();
    match summary {
        Some(summary) => all.insert(uid, Arc::new(summary)),
        None => all.remove(&uid),
    };
}
