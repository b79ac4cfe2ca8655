//! The UIDs of objects that are being created. Admission may store things under a UID long before
//! a slow disk has its object.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

#[derive(Clone, Default)]
pub(super) struct Arrivals(Arc<Mutex<HashSet<String>>>);

/// Its UID counts as arriving until it is dropped.
pub(crate) struct Arrival {
    among: Arrivals,
    uid: String,
}

impl Arrivals {
    pub fn add(&self, uid: &str) -> Arrival {
        self.uids().insert(uid.into());
        Arrival {
            among: self.clone(),
            uid: uid.into(),
        }
    }

    pub fn has(&self, uid: &str) -> bool {
        self.uids().contains(uid)
    }

    fn uids(&self) -> MutexGuard<'_, HashSet<String>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        self.among.uids().remove(&self.uid);
    }
}
