//! One pool's replicas, and the requests that have or want one.
//!
//! Invariants:
//! - A request gets the least loaded replica, and no replica has more than `concurrency`.
//! - Requests wait only while no replica is free, and are served in order of arrival. One that is
//!   tried again keeps its place.
//! - Every request is counted from its [`Visit`]'s start to its end, however it ends.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::HeaderValue;
use http::uri::PathAndQuery;
use parking_lot::Mutex;
use proa_api::serving::gateway::{self as table, Report};
use tokio::sync::{Notify, oneshot};

use crate::logger::Destination;
use crate::metrics::Series;
use crate::replica::Replica;
use crate::scale::Autoscaler;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// A failing address is avoided for this long, doubled at each failure in a row.
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);
/// How long a pool's series outlast it, so that their last values are scraped.
const AFTERLIFE: Duration = Duration::from_secs(300);
const BUSY_REPORTS: Duration = Duration::from_secs(1);
/// nginx's status for a client that left before its answer.
const ABANDONED: u16 = 499;

pub struct Pool {
    pub name: String,
    pub series: Series,
    /// Has the gateway report at once.
    news: Arc<Notify>,
    state: Mutex<State>,
}

/// What the table says of a pool, in the forms that requests need.
#[derive(Default)]
pub struct Settings {
    pub component: String,
    pub header: Option<HeaderValue>,
    pub predict_path: Option<PathAndQuery>,
    pub timeout: Duration,
    pub logger: Option<Arc<Destination>>,
}

#[derive(Default)]
struct State {
    settings: Arc<Settings>,
    concurrency: u32,
    slots: Vec<Slot>,
    is_controller_away: bool,
    /// Where the search for a replica starts, so that equally loaded ones take turns.
    cursor: usize,
    next_ticket: u64,
    queue: BTreeMap<u64, oneshot::Sender<Arc<Replica>>>,
    visits: u32,
    scaler: Option<Autoscaler>,
    was_reported_idle: bool,
    retired: Option<Instant>,
}

struct Slot {
    replica: Arc<Replica>,
    role: Role,
    load: u32,
    is_avoided: bool,
    last_pause: Duration,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Listed,
    Fallback,
    /// Kept while it has requests, since its address may come back to the table.
    Unlisted,
}

pub enum NoLease {
    QueueFull,
    /// The pool has left the table.
    Retired,
}

impl Pool {
    pub fn new(name: &str, news: Arc<Notify>) -> Self {
        Self {
            name: name.to_owned(),
            series: Series::default(),
            news,
            state: Mutex::default(),
        }
    }

    pub fn configure(&self, table: &table::Table, pool: &table::Pool, now: Instant) {
        let mut state = self.state.lock();
        state.retired = None;
        state.concurrency = pool.concurrency;
        state.settings = Arc::new(Settings {
            component: pool.component.clone(),
            header: pool.name.parse().ok(),
            predict_path: pool
                .predict_path
                .parse()
                .ok()
                .filter(|_| pool.predict_path.starts_with('/')),
            timeout: match pool.timeout_seconds {
                0 => DEFAULT_TIMEOUT,
                seconds => Duration::from_secs(seconds.into()),
            },
            logger: Destination::of(table, pool).map(Arc::new),
        });
        state.scaler = match (state.scaler.take(), pool.scaling.clone()) {
            (_, None) => None,
            (None, Some(scaling)) => Some(Autoscaler::new(scaling, state.visits, now)),
            (Some(mut scaler), Some(scaling)) => {
                scaler.configure(scaling, now);
                Some(scaler)
            }
        };
        state.list(&pool.addresses, pool.fallback.as_ref());
        state.serve_queue();
    }

    /// Sends the waiting requests back to be routed again. The others finish.
    pub fn retire(&self, now: Instant) {
        let mut state = self.state.lock();
        state.retired.get_or_insert(now);
        state.scaler = None;
        state.queue.clear();
        state.list(&[], None);
    }

    pub fn set_controller_away(&self, is_away: bool) {
        let mut state = self.state.lock();
        state.is_controller_away = is_away;
        state.serve_queue();
    }

    pub fn is_forgettable(&self, now: Instant) -> bool {
        let state = self.state.lock();
        state.visits == 0 && state.retired.is_some_and(|since| now - since >= AFTERLIFE)
    }

    /// Adds this pool's part, and says how soon it needs the next report, if at all.
    pub fn report(&self, report: &mut Report, now: Instant) -> Option<Duration> {
        let state = &mut *self.state.lock();
        if state.retired.is_some() && state.visits > 0 {
            report.draining.push(self.name.clone());
        }
        let scaler = state.scaler.as_mut()?;
        let demand = scaler.demand(now);
        report.demand.insert(self.name.clone(), demand);
        state.was_reported_idle = demand.replicas == 0.0;
        match state.was_reported_idle {
            true => Some(scaler.settles_in(now)).filter(|time| !time.is_zero()),
            false => Some(BUSY_REPORTS),
        }
    }

    pub fn gauges(&self) -> Gauges {
        let state = self.state.lock();
        Gauges {
            settings: state.settings.clone(),
            in_flight: state.slots.iter().map(|slot| slot.load).sum(),
            waiting: state.queue.len() as u32,
            replicas: state.listed().count() as u32,
        }
    }

    pub fn visit(self: &Arc<Self>, arrival: Instant) -> Visit {
        let mut state = self.state.lock();
        state.visits += 1;
        state.next_ticket += 1;
        if let Some(scaler) = &mut state.scaler {
            scaler.arrive(Instant::now());
        }
        if std::mem::take(&mut state.was_reported_idle) {
            self.news.notify_one();
        }
        Visit {
            pool: self.clone(),
            settings: state.settings.clone(),
            arrival,
            ticket: state.next_ticket,
            status: Some(ABANDONED),
        }
    }
}

pub struct Gauges {
    pub settings: Arc<Settings>,
    pub in_flight: u32,
    pub waiting: u32,
    pub replicas: u32,
}

impl State {
    fn listed(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().filter(|slot| slot.role == Role::Listed)
    }

    fn slot(&mut self, replica: &Arc<Replica>) -> Option<&mut Slot> {
        (self.slots.iter_mut()).find(|slot| Arc::ptr_eq(&slot.replica, replica))
    }

    fn list(&mut self, addresses: &[String], fallback: Option<&String>) {
        (self.slots.iter_mut()).for_each(|slot| slot.role = Role::Unlisted);
        let listed = addresses.iter().map(|address| (address, Role::Listed));
        let fallback = fallback.map(|address| (address, Role::Fallback));
        for (address, role) in fallback.into_iter().chain(listed) {
            match (self.slots.iter_mut()).find(|slot| slot.replica.address == *address) {
                Some(slot) => slot.role = role,
                None => self.slots.push(Slot {
                    replica: Arc::new(Replica::new(address)),
                    role,
                    load: 0,
                    is_avoided: false,
                    last_pause: Duration::ZERO,
                }),
            }
        }
        self.drop_unlisted();
    }

    fn drop_unlisted(&mut self) {
        (self.slots).retain(|slot| slot.role != Role::Unlisted || slot.load > 0);
    }

    fn take_replica(&mut self) -> Option<Arc<Replica>> {
        let falls_back = self.is_controller_away && self.listed().all(|slot| slot.is_avoided);
        let (role, replicas_behind) = match falls_back {
            true => (Role::Fallback, self.listed().count().max(1) as u32),
            false => (Role::Listed, 1),
        };
        let limit = match self.concurrency {
            0 => u32::MAX,
            each => each.saturating_mul(replicas_behind),
        };
        let count = self.slots.len();
        let indexes = (0..count).map(|step| (self.cursor + step) % count);
        let free = indexes.filter(|&index| {
            let slot = &self.slots[index];
            slot.role == role && !slot.is_avoided && slot.load < limit
        });
        let index = free.min_by_key(|&index| self.slots[index].load)?;
        self.cursor = index + 1;
        self.slots[index].load += 1;
        Some(self.slots[index].replica.clone())
    }

    fn serve_queue(&mut self) {
        while !self.queue.is_empty()
            && let Some(replica) = self.take_replica()
            && let Some((_, waiter)) = self.queue.pop_first()
        {
            // A `Place` leaves the queue before it drops its receiver, so this arrives.
            let _ = waiter.send(replica);
        }
    }

    fn release(&mut self, replica: &Arc<Replica>, has_answered: bool) {
        if let Some(slot) = self.slot(replica) {
            slot.load -= 1;
            if has_answered {
                slot.last_pause = Duration::ZERO;
            }
            if slot.role == Role::Unlisted {
                self.drop_unlisted();
            }
        }
        self.serve_queue();
    }
}

/// A request's stay in a pool.
pub struct Visit {
    pub pool: Arc<Pool>,
    pub settings: Arc<Settings>,
    arrival: Instant,
    ticket: u64,
    /// What the request is counted as. None, if another pool will count it.
    pub status: Option<u16>,
}

impl Visit {
    pub fn deadline(&self) -> tokio::time::Instant {
        (self.arrival + self.settings.timeout).into()
    }

    /// Waits for a replica, unless `most_waiting` requests already do.
    pub async fn lease(&self, most_waiting: usize) -> Result<Lease, NoLease> {
        let lease = |replica| Lease {
            pool: self.pool.clone(),
            replica,
            has_answered: false,
        };
        let mut place = {
            let mut state = self.pool.state.lock();
            if state.retired.is_some() {
                return Err(NoLease::Retired);
            }
            if let Some(replica) = state.take_replica() {
                return Ok(lease(replica));
            }
            if state.queue.len() >= most_waiting {
                return Err(NoLease::QueueFull);
            }
            if state.queue.is_empty() && state.listed().next().is_none() {
                self.pool.news.notify_one();
            }
            let (sender, turn) = oneshot::channel();
            state.queue.insert(self.ticket, sender);
            Place { visit: self, turn }
        };
        let turn = (&mut place.turn).await;
        turn.map(lease).map_err(|_| NoLease::Retired)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let now = Instant::now();
        if let Some(status) = self.status {
            self.pool.series.count(status, now - self.arrival);
        }
        let mut state = self.pool.state.lock();
        state.visits -= 1;
        if let Some(scaler) = &mut state.scaler {
            scaler.leave(now);
        }
        if state.visits == 0 && state.retired.is_some() {
            self.pool.news.notify_one();
        }
    }
}

/// A place in the queue. A request that gives up passes on the replica that it was just given.
struct Place<'a> {
    visit: &'a Visit,
    turn: oneshot::Receiver<Arc<Replica>>,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut state = self.visit.pool.state.lock();
        state.queue.remove(&self.visit.ticket);
        if let Ok(replica) = self.turn.try_recv() {
            state.release(&replica, false);
        }
    }
}

/// One of a replica's `concurrency` places.
pub struct Lease {
    pool: Arc<Pool>,
    pub replica: Arc<Replica>,
    pub has_answered: bool,
}

impl Lease {
    pub fn is_unlisted(&self) -> bool {
        let mut state = self.pool.state.lock();
        (state.slot(&self.replica)).is_none_or(|slot| slot.role == Role::Unlisted)
    }

    /// Whether a second try would go elsewhere: to another replica, or to this pool's successor.
    pub fn has_alternative(&self) -> bool {
        let state = self.pool.state.lock();
        let is_other = |slot: &Slot| !slot.is_avoided && !Arc::ptr_eq(&slot.replica, &self.replica);
        state.retired.is_some() || state.listed().any(is_other)
    }

    /// Keeps requests from this replica for a moment.
    pub fn fail(self) {
        self.replica.forget_connections();
        let pause = match self.pool.state.lock().slot(&self.replica) {
            Some(slot) if !slot.is_avoided => {
                slot.is_avoided = true;
                slot.last_pause = (slot.last_pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
                slot.last_pause
            }
            _ => return,
        };
        let (pool, replica) = (self.pool.clone(), self.replica.clone());
        tokio::spawn(async move {
            tokio::time::sleep(pause).await;
            let mut state = pool.state.lock();
            if let Some(slot) = state.slot(&replica) {
                slot.is_avoided = false;
            }
            state.serve_queue();
        });
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        (self.pool.state.lock()).release(&self.replica, self.has_answered);
    }
}
