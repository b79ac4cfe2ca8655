//! The unfinished Trials by name, for their Pods and for the metrics service.

use std::collections::HashMap;
use std::sync::Arc;

use kube::ResourceExt;
use proa_api::katib::Trial;
use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Unfinished(watch::Sender<Index>);

#[derive(Default)]
struct Index {
    by_name: HashMap<String, Vec<Arc<Trial>>>,
    is_complete: bool,
}

impl Unfinished {
    /// The Trials of this name, in any namespace. Waits until all have been listed.
    pub async fn named(&self, name: &str) -> Vec<Arc<Trial>> {
        self.read(|index| index.by_name.get(name).cloned().unwrap_or_default())
            .await
    }

    pub async fn get(&self, namespace: &str, name: &str) -> Option<Arc<Trial>> {
        self.read(|index| {
            index
                .by_name
                .get(name)?
                .iter()
                .find(|trial| is_in(trial, namespace))
                .cloned()
        })
        .await
    }

    pub async fn any_in(&self, namespace: &str) -> bool {
        self.read(|index| {
            index
                .by_name
                .values()
                .flatten()
                .any(|trial| is_in(trial, namespace))
        })
        .await
    }

    async fn read<T>(&self, look: impl FnOnce(&Index) -> T) -> T {
        let mut index = self.0.subscribe();
        let index = index
            .wait_for(|index| index.is_complete)
            .await
            .expect("the sender is borrowed");
        look(&index)
    }

    pub(super) fn insert(&self, trial: Arc<Trial>) {
        self.0.send_modify(|index| {
            let namesakes = index.by_name.entry(trial.name_any()).or_default();
            namesakes.retain(|other| other.metadata.namespace != trial.metadata.namespace);
            namesakes.push(trial);
        });
    }

    pub(super) fn remove(&self, trial: &Trial) {
        self.0.send_modify(|index| {
            if let Some((name, mut namesakes)) = index.by_name.remove_entry(&trial.name_any()) {
                namesakes.retain(|other| other.metadata.uid != trial.metadata.uid);
                if !namesakes.is_empty() {
                    index.by_name.insert(name, namesakes);
                }
            }
        });
    }

    pub(super) fn clear(&self) {
        self.0.send_replace(Index::default());
    }

    pub(super) fn mark_complete(&self) {
        self.0.send_modify(|index| index.is_complete = true);
    }
}

fn is_in(trial: &Trial, namespace: &str) -> bool {
    trial.metadata.namespace.as_deref() == Some(namespace)
}
