//! A bar on a terminal; plain lines in a pipe.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub struct Progress {
    bar: ProgressBar,
    best: String,
    failures: usize,
    waiting: Option<String>,
    /// The last reason that a pipe was told, which is not worth repeating.
    said: Option<String>,
}

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template(
            "{spinner} {bar:24.cyan/blue} {prefix} {elapsed}  {wide_msg}",
        )
        .expect("a fixed template");
        let bar = ProgressBar::no_length()
            .with_style(style)
            .with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(120));
        }
        Self {
            bar,
            best: String::new(),
            failures: 0,
            waiting: None,
            said: None,
        }
    }

    /// A line that stays, on a terminal too.
    pub fn say(&self, line: &str) {
        self.bar.suspend(|| note!("{line}"));
    }

    /// A line that the bar makes needless.
    pub fn log(&self, line: &str) {
        if self.bar.is_hidden() {
            note!("{line}");
        }
    }

    pub fn count(&self, finished: usize, total: Option<i32>) {
        self.bar.set_position(finished as u64);
        total
            .into_iter()
            .for_each(|total| self.bar.set_length(total.unsigned_abs().into()));
        self.bar.set_prefix(fraction(finished, total));
    }

    pub fn best(&mut self, best: String) {
        self.best = best;
        self.show();
    }

    pub fn failures(&mut self, count: usize) {
        self.failures = count;
        self.show();
    }

    pub fn waiting(&mut self, reason: Option<String>) {
        if let Some(reason) = reason.as_ref().filter(|_| reason != self.said) {
            self.log(&format!("waiting: {reason}"));
            self.said = Some(reason.clone());
        }
        self.waiting = reason;
        self.show();
    }

    fn show(&self) {
        let failures = if self.failures > 0 {
            format!("{} failed  ", self.failures)
        } else {
            String::new()
        };
        let waiting = self
            .waiting
            .as_ref()
            .map_or(String::new(), |reason| format!("  waiting: {reason}"));
        self.bar.set_message(
            format!("{failures}{}{waiting}", self.best)
                .trim_start()
                .to_owned(),
        );
    }
}

/// `3/20`, or `3` where there is no limit.
pub fn fraction(finished: usize, total: Option<i32>) -> String {
    total.map_or(finished.to_string(), |total| format!("{finished}/{total}"))
}
