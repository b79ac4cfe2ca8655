//! Turns a pool's load into the replicas that it needs. The clock is an argument.
//!
//! Invariants:
//! - Demand is above zero while a request is present or the window holds one, and zero after that.
//! - A burst raises demand within seconds, and that demand is held for a window, so that replicas
//!   do not come and go with every wave.
//! - Memory grows with the window, not with the requests.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use proa_api::serving::gateway::{Demand, Load, Scaling};

const SLICE: Duration = Duration::from_millis(250);
const LONGEST_WINDOW: Duration = Duration::from_secs(3600);
const PANIC_WINDOW: Duration = Duration::from_secs(2);
/// A burst is this many times the window's mean.
const PANIC_RATIO: f64 = 2.0;
/// Demand is rounded to thousandths, so that an error in the last digit costs no replica.
const STEPS_PER_REPLICA: f64 = 1000.0;

#[derive(Clone, Copy, Default)]
struct Slice {
    /// Summed over the requests that were present.
    time: Duration,
    arrivals: u32,
}

pub struct Autoscaler {
    scaling: Scaling,
    watched_since: Instant,
    present: u32,
    last_request: Option<Instant>,
    /// Newest first.
    past: VecDeque<Slice>,
    current: Slice,
    current_start: Instant,
    counted_until: Instant,
    /// The highest load of the latest burst, and when that burst was last seen.
    burst: Option<(f64, Instant)>,
}

impl Autoscaler {
    pub fn new(scaling: Scaling, present: u32, now: Instant) -> Self {
        Self {
            scaling,
            watched_since: now,
            present,
            last_request: None,
            past: VecDeque::new(),
            current: Slice::default(),
            current_start: now,
            counted_until: now,
            burst: None,
        }
    }

    pub fn configure(&mut self, scaling: Scaling, now: Instant) {
        self.advance(now);
        if scaling.metric != self.scaling.metric {
            self.burst = None;
        }
        // What a shorter window forgot is not known to have been idle.
        let forgotten = now.checked_sub(self.window()).unwrap_or(self.watched_since);
        self.watched_since = self.watched_since.max(forgotten);
        self.scaling = scaling;
    }

    pub fn arrive(&mut self, now: Instant) {
        self.advance(now);
        self.present += 1;
        self.current.arrivals += 1;
    }

    pub fn leave(&mut self, now: Instant) {
        self.advance(now);
        self.present -= 1;
        self.last_request = Some(now);
    }

    /// Zero once the pool has been watched for a whole window.
    pub fn settles_in(&self, now: Instant) -> Duration {
        self.window().saturating_sub(now - self.watched_since)
    }

    pub fn demand(&mut self, now: Instant) -> Demand {
        self.advance(now);
        let is_settled = self.settles_in(now).is_zero();
        let window = self.window();
        if self.present == 0 && self.last_request.is_none_or(|last| now - last >= window) {
            self.burst = None;
            let replicas = 0.0;
            return Demand {
                replicas,
                is_settled,
            };
        }
        let steady = self.mean(window);
        let recent = self.mean(PANIC_WINDOW.min(window));
        self.burst = self.burst.filter(|(_, seen)| now - *seen < window);
        let mut held = self.burst.map_or(0.0, |(load, _)| load);
        // Small waves leave the time alone, or they would keep one great burst's replicas for ever.
        if recent >= PANIC_RATIO * steady && recent * PANIC_RATIO >= held {
            held = held.max(recent);
            self.burst = Some((held, now));
        }
        let target = self.scaling.target.max(1.0 / STEPS_PER_REPLICA);
        let steps = (steady.max(held) / target * STEPS_PER_REPLICA).round();
        Demand {
            replicas: steps.max(1.0) / STEPS_PER_REPLICA,
            is_settled,
        }
    }

    fn window(&self) -> Duration {
        let window = Duration::from_secs(self.scaling.window_seconds.into());
        window.clamp(Duration::from_secs(1), LONGEST_WINDOW)
    }

    /// Over as much of `window` as has been watched.
    fn mean(&self, window: Duration) -> f64 {
        let mut span = self.counted_until - self.current_start;
        let mut time = self.current.time;
        let mut arrivals = f64::from(self.current.arrivals);
        for slice in self.past.iter().take(slices_in(window)) {
            span += SLICE;
            time += slice.time;
            arrivals += f64::from(slice.arrivals);
        }
        let load = match self.scaling.metric {
            Load::Concurrency => time.as_secs_f64(),
            Load::Rps => arrivals,
        };
        // One request in the first millisecond is not a thousand a second.
        load / span.as_secs_f64().max(1.0)
    }

    fn advance(&mut self, now: Instant) {
        let now = now.max(self.counted_until);
        while now >= self.current_start + SLICE {
            self.current_start += SLICE;
            self.current.time += (self.current_start - self.counted_until) * self.present;
            self.counted_until = self.current_start;
            self.past.push_front(std::mem::take(&mut self.current));
            self.past.truncate(slices_in(self.window()));
        }
        self.current.time += (now - self.counted_until) * self.present;
        self.counted_until = now;
    }
}

fn slices_in(window: Duration) -> usize {
    (window.as_millis() / SLICE.as_millis()) as usize
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Trace {
        scaler: Autoscaler,
        now: Instant,
    }

    impl Trace {
        fn new(metric: Load, target: f64) -> Self {
            let now = Instant::now();
            let scaling = Scaling {
                metric,
                target,
                window_seconds: 60,
            };
            let scaler = Autoscaler::new(scaling, 0, now);
            Self { scaler, now }
        }

        /// Clients that each send ten requests a second, one after another. Gives each second's demand.
        fn load(&mut self, clients: u32, seconds: u32) -> Vec<f64> {
            let second = |_| {
                for _ in 0..10 {
                    (0..clients).for_each(|_| self.scaler.arrive(self.now));
                    self.now += Duration::from_millis(100);
                    (0..clients).for_each(|_| self.scaler.leave(self.now));
                }
                self.scaler.demand(self.now).replicas
            };
            (0..seconds).map(second).collect()
        }
    }

    #[test]
    fn steady_load_asks_for_load_over_target() {
        for (metric, target, clients, expected) in [
            (Load::Concurrency, 1.0, 1, 1.0),
            (Load::Concurrency, 2.0, 7, 3.5),
            (Load::Concurrency, 0.5, 3, 6.0),
            (Load::Rps, 20.0, 8, 4.0),
        ] {
            let demands = Trace::new(metric, target).load(clients, 130);
            assert_eq!(demands, [expected; 130], "{metric:?} {target}");
        }
    }

    #[test]
    fn a_burst_counts_at_once_and_is_held_for_a_window() {
        let mut trace = Trace::new(Load::Concurrency, 1.0);
        trace.load(1, 100);
        assert_eq!(trace.load(20, 2)[1], 20.0);
        let after = trace.load(1, 70);
        assert_eq!(after[..55], [20.0; 55]);
        assert_eq!(after[69], 1.0);
    }

    #[test]
    fn waves_do_not_make_demand_flap() {
        let mut trace = Trace::new(Load::Concurrency, 1.0);
        trace.load(0, 60);
        trace.load(10, 3);
        for _ in 0..10 {
            assert_eq!(trace.load(0, 20), [10.0; 20]);
            assert_eq!(trace.load(10, 3), [10.0; 3]);
        }
    }

    #[test]
    fn small_waves_do_not_keep_a_great_burst() {
        let mut trace = Trace::new(Load::Concurrency, 1.0);
        trace.load(0, 60);
        trace.load(50, 3);
        for _ in 0..6 {
            trace.load(0, 20);
            trace.load(2, 3);
        }
        assert_eq!(trace.load(0, 1), [2.0]);
    }

    #[test]
    fn demand_is_zero_exactly_a_window_after_the_last_request() {
        for metric in [Load::Concurrency, Load::Rps] {
            let mut trace = Trace::new(metric, 1000.0);
            trace.scaler.arrive(trace.now);
            assert!(trace.scaler.demand(trace.now).replicas > 0.0);
            assert!(trace.load(0, 200).iter().all(|it| *it > 0.0), "it waits");
            trace.scaler.leave(trace.now);
            assert!(trace.load(0, 59).iter().all(|it| *it > 0.0));
            assert_eq!(trace.load(0, 1), [0.0]);
        }
    }

    #[test]
    fn a_pool_settles_after_a_window_and_again_after_a_longer_one() {
        let mut trace = Trace::new(Load::Concurrency, 1.0);
        trace.load(0, 59);
        assert!(!trace.scaler.demand(trace.now).is_settled);
        trace.load(0, 100);
        assert!(trace.scaler.demand(trace.now).is_settled);
        let longer = Scaling {
            window_seconds: 90,
            ..trace.scaler.scaling.clone()
        };
        trace.scaler.configure(longer, trace.now);
        assert_eq!(trace.scaler.settles_in(trace.now).as_secs(), 30);
    }
}
