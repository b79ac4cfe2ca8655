//! Hands each Pod's changes to the step that waits for it. Nothing else is kept.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::Pod;
use proa_control::{Change, controller_uid};
use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Seen {
    /// As last seen, even if it has gone since.
    pub pod: Option<Arc<Pod>>,
    /// Rises whenever the Pod went, or may have gone unseen.
    pub doubts: u64,
}

/// By the UID of the TaskRun, which has one Pod at a time.
#[derive(Default)]
pub struct PodIndex(Mutex<HashMap<String, Awaited>>);

struct Awaited {
    namespace: String,
    name: String,
    seen: watch::Sender<Seen>,
}

pub struct Subscription<'a> {
    index: &'a PodIndex,
    owner: String,
    pub seen: watch::Receiver<Seen>,
}

impl PodIndex {
    pub fn subscribe(&self, owner: &str, namespace: &str, name: &str) -> Subscription<'_> {
        let (sender, seen) = watch::channel(Seen::default());
        let awaited = Awaited {
            namespace: namespace.into(),
            name: name.into(),
            seen: sender,
        };
        self.lock().insert(owner.into(), awaited);
        Subscription {
            index: self,
            owner: owner.into(),
            seen,
        }
    }

    pub async fn follow(&self, mut changes: BoxStream<'static, Change<Pod>>) {
        while let Some(change) = changes.next().await {
            match &change {
                Change::Relisting => {}
                Change::Synced => (self.lock().values())
                    .for_each(|awaited| awaited.seen.send_modify(|seen| seen.doubts += 1)),
                Change::Listed(pod) | Change::Applied(pod) => self.see(pod, false),
                Change::Deleted(pod) => self.see(pod, true),
            }
        }
    }

    fn see(&self, pod: &Arc<Pod>, is_gone: bool) {
        let (all, meta) = (self.lock(), &pod.metadata);
        // Anyone can name an owner, from any namespace.
        if let Some(awaited) = controller_uid(meta).and_then(|owner| all.get(owner))
            && meta.name.as_ref() == Some(&awaited.name)
            && meta.namespace.as_ref() == Some(&awaited.namespace)
        {
            awaited.seen.send_modify(|seen| {
                seen.pod = Some(pod.clone());
                seen.doubts += u64::from(is_gone);
            });
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<String, Awaited>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Subscription<'_> {
    fn drop(&mut self) {
        let mut all = self.index.lock();
        let is_own = |awaited: &Awaited| awaited.seen.subscribe().same_channel(&self.seen);
        if all.get(&self.owner).is_some_and(is_own) {
            all.remove(&self.owner);
        }
    }
}
