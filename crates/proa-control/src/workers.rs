//! A task for each live object, fed the latest that is known about it.
//!
//! A controller reads its watches in one loop and writes what it learns into a worker's
//! state. The worker wakes once for any number of updates, so nothing queues up.

use std::collections::HashMap;
use std::hash::Hash;

use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

pub struct Workers<Key, State> {
    live: HashMap<Key, (watch::Sender<State>, AbortHandle)>,
    tasks: JoinSet<Key>,
}

impl<Key, State> Default for Workers<Key, State> {
    fn default() -> Self {
        Self {
            live: HashMap::new(),
            tasks: JoinSet::new(),
        }
    }
}

impl<Key: Clone + Eq + Hash + Send + 'static, State> Workers<Key, State> {
    /// Starts a worker, in place of any that `key` has.
    pub fn start<Work>(
        &mut self,
        key: Key,
        state: State,
        work: impl FnOnce(watch::Receiver<State>) -> Work,
    ) where
        Work: Future<Output = ()> + Send + 'static,
    {
        self.stop(&key);
        let (sender, receiver) = watch::channel(state);
        let (work, own_key) = (work(receiver), key.clone());
        let task = self.tasks.spawn(async move {
            work.await;
            own_key
        });
        self.live.insert(key, (sender, task));
    }

    /// Changes a worker's state and wakes it. Says whether `key` has a worker.
    pub fn update(&self, key: &Key, change: impl FnOnce(&mut State)) -> bool {
        self.live
            .get(key)
            .map(|(state, _)| state.send_modify(change))
            .is_some()
    }

    pub fn update_all(&self, change: impl Fn(&mut State)) {
        self.live
            .values()
            .for_each(|(state, _)| state.send_modify(&change));
    }

    pub fn stop(&mut self, key: &Key) {
        if let Some((_, task)) = self.live.remove(key) {
            task.abort();
        }
    }

    /// Stops the workers whose key `keep` rejects.
    pub fn retain(&mut self, mut keep: impl FnMut(&Key) -> bool) {
        for (_, (_, task)) in self.live.extract_if(|key, _| !keep(key)) {
            task.abort();
        }
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.live.contains_key(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.live.keys()
    }

    pub fn is_empty(&self) -> bool {
        self.live.is_empty()
    }

    /// Waits until a worker ends by itself, and gives its key and last state. Safe in `select!`.
    ///
    /// A worker's panic goes on in the caller: an object without its worker would wait forever.
    pub async fn ended(&mut self) -> (Key, watch::Sender<State>) {
        loop {
            match self.tasks.join_next_with_id().await {
                None => std::future::pending().await,
                Some(Ok((id, key)))
                    if self.live.get(&key).is_some_and(|(_, task)| task.id() == id) =>
                {
                    let (state, _) = self.live.remove(&key).expect("it was just found");
                    return (key, state);
                }
                Some(Err(error)) if error.is_panic() => {
                    std::panic::resume_unwind(error.into_panic())
                }
                Some(_) => {}
            }
        }
    }
}
