//! Decides when a waiting Pod's status is written: only after a real wait, and only if it would change.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Reporting, State};
use crate::writes::{Notice, PodEvent, Report};

/// Most waits are shorter, and then cost no write.
const PATIENCE: Duration = Duration::from_millis(200);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

impl State {
    /// The next status to write, if one is due.
    pub fn next_report(&mut self, now: Instant) -> Option<Report> {
        while self.reports_due.first().is_some_and(|(due, _)| *due <= now) {
            let (_, uid) = self.reports_due.pop_first()?;
            let pod = self
                .pods
                .get_mut(&uid)
                .expect("a Pod's report is cancelled when it is forgotten");
            pod.reporting = Reporting::Idle;
            // Kubernetes' API server has its own words for a gate.
            let is_known = |notice: &Notice, known: &Notice| {
                known == notice || (known.is_gate() && notice.is_gate())
            };
            let is_news = |notice: &Notice| {
                !pod.published
                    .as_ref()
                    .is_some_and(|known| is_known(notice, known))
            };
            if let Some(notice) = pod.notice.clone().filter(is_news) {
                pod.reporting = Reporting::Sending;
                return Some(Report {
                    pod: Arc::clone(&pod.info),
                    resource_version: pod.resource_version.clone(),
                    is_first: pod.published.is_none(),
                    notice,
                });
            }
        }
        None
    }

    pub fn report_ended(&mut self, report: Report, written: bool) {
        let Some(pod) = self.pods.get_mut(&report.pod.uid) else {
            return;
        };
        pod.reporting = Reporting::Idle;
        if !written || pod.notice.as_ref() != Some(&report.notice) {
            let pause = if written {
                PATIENCE
            } else {
                PAUSE_AFTER_FAILURE
            };
            self.report_at(&report.pod.uid, Instant::now() + pause);
        }
        if written && !report.notice.is_gate() {
            let profile = Arc::clone(&self.profiles[self.pods[&report.pod.uid].profile]);
            self.record_event(&report.pod, &profile, PodEvent::FAILED, || {
                report.notice.message
            });
        }
    }

    /// Records why a Pod waits, or with `None` that it no longer does.
    pub(super) fn set_notice(&mut self, uid: &str, notice: Option<Notice>) {
        let Some(pod) = self.pods.get_mut(uid) else {
            return;
        };
        pod.notice = notice;
        if let Reporting::Due(due) = pod.reporting
            && pod.notice.is_none()
        {
            self.reports_due.remove(&(due, Arc::clone(&pod.info.uid)));
            pod.reporting = Reporting::Idle;
        }
        self.report_at(uid, Instant::now() + PATIENCE);
    }

    fn report_at(&mut self, uid: &str, due: Instant) {
        if let Some(pod) = self
            .pods
            .get_mut(uid)
            .filter(|pod| pod.reporting == Reporting::Idle && pod.notice.is_some())
        {
            pod.reporting = Reporting::Due(due);
            self.reports_due.insert((due, Arc::clone(&pod.info.uid)));
        }
    }
}
