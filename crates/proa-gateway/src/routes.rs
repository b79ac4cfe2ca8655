//! The table in force.
//!
//! A request joins a pool under the same lock that tables and reports take. So once a report has
//! seen a table, every request of a pool that has left it shows in `draining`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use proa_api::serving::gateway::{Report, Route, Table};
use tokio::sync::Notify;

use crate::pool::{Pool, Visit};
use crate::rotation::Rotation;

const IDLE_REPORTS: Duration = Duration::from_secs(10);

/// The listener that a request came through.
#[derive(Clone, Copy, PartialEq)]
pub enum Door {
    Entry,
    Predictor,
}

#[derive(Default)]
pub struct Routes {
    state: Mutex<State>,
    /// Something has happened that the controller should hear at once.
    pub news: Arc<Notify>,
    has_table: Notify,
}

#[derive(Default)]
struct State {
    version: Option<String>,
    namespace: String,
    name: String,
    /// With those that have lately left the table.
    pools: BTreeMap<String, Arc<Pool>>,
    /// By [`Door`].
    splits: [Split; 2],
}

#[derive(Default)]
struct Split {
    pools: Vec<Arc<Pool>>,
    rotation: Rotation,
    mirror: Option<Arc<Pool>>,
}

impl Split {
    fn follow(&mut self, route: &Route, find: impl Fn(&String) -> Option<Arc<Pool>>) {
        let shares = route.shares.iter().filter(|(_, share)| *share > 0);
        let shares = shares.filter_map(|(name, share)| Some((find(name)?, *share)));
        let (pools, weights): (Vec<_>, Vec<_>) = shares.unzip();
        // Tables change with every replica. Starting again each time would starve a small share.
        if weights != self.rotation.weights() {
            self.rotation = Rotation::new(weights);
        }
        self.pools = pools;
        self.mirror = route.mirror.as_ref().and_then(find);
    }
}

impl Routes {
    pub fn apply(&self, table: &Table) {
        let now = Instant::now();
        let state = &mut *self.state.lock();
        let is_listed = |name: &String| table.pools.iter().any(|pool| pool.name == *name);
        for pool in state.pools.values().filter(|pool| !is_listed(&pool.name)) {
            pool.retire(now);
        }
        for listed in &table.pools {
            let new = || Arc::new(Pool::new(&listed.name, self.news.clone()));
            let pool = state.pools.entry(listed.name.clone()).or_insert_with(new);
            pool.configure(table, listed, now);
        }
        let find = |name: &String| state.pools.get(name).filter(|_| is_listed(name)).cloned();
        state.splits[Door::Entry as usize].follow(&table.entry, find);
        state.splits[Door::Predictor as usize].follow(&table.predictor, find);
        state.version = Some(table.version.clone());
        state.namespace.clone_from(&table.namespace);
        state.name.clone_from(&table.name);
        self.has_table.notify_one();
    }

    pub async fn first_table(&self) {
        self.has_table.notified().await;
    }

    pub fn set_controller_away(&self, is_away: bool) {
        for pool in self.state.lock().pools.values() {
            pool.set_controller_away(is_away);
        }
    }

    pub fn report(&self) -> Report {
        let now = Instant::now();
        let mut state = self.state.lock();
        state.pools.retain(|_, pool| !pool.is_forgettable(now));
        let mut report = Report {
            seen: state.version.clone(),
            ..Report::default()
        };
        let waits = state.pools.values();
        let waits = waits.filter_map(|pool| pool.report(&mut report, now));
        let wait = waits.fold(IDLE_REPORTS, Duration::min);
        report.wait_millis = wait.as_micros().div_ceil(1000) as u32;
        report
    }

    pub fn is_open(&self, door: Door) -> bool {
        !self.state.lock().splits[door as usize].pools.is_empty()
    }

    /// Joins the pool whose turn it is.
    pub fn visit(&self, door: Door, arrival: Instant) -> Option<Visit> {
        let split = &mut self.state.lock().splits[door as usize];
        Some(split.pools[split.rotation.turn()?].visit(arrival))
    }

    /// Joins the mirror, if there is one and `admit` agrees.
    pub fn visit_mirror<T>(
        &self,
        door: Door,
        admit: impl FnOnce(&Pool) -> Option<T>,
    ) -> Option<(Visit, T)> {
        let state = self.state.lock();
        let pool = state.splits[door as usize].mirror.as_ref()?;
        admit(pool).map(|admission| (pool.visit(Instant::now()), admission))
    }

    /// The namespace, the name and the pools.
    pub fn describe(&self) -> (String, String, Vec<Arc<Pool>>) {
        let state = self.state.lock();
        let pools = state.pools.values().cloned().collect();
        (state.namespace.clone(), state.name.clone(), pools)
    }
}
