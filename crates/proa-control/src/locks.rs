//! A lock for each key, which exists only while it is held or waited for.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Mutex, PoisonError, Weak};

use tokio::sync::OwnedMutexGuard;

pub struct Locks<Key>(Mutex<HashMap<Key, Weak<tokio::sync::Mutex<()>>>>);

impl<Key> Default for Locks<Key> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Key: Eq + Hash> Locks<Key> {
    pub async fn lock(&self, key: Key) -> OwnedMutexGuard<()> {
        let lock = {
            let mut locks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            locks.retain(|_, lock| lock.strong_count() > 0);
            let lock = locks.get(&key).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(key, std::sync::Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}
