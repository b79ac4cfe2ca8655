//! The columns of pipelines' kinds, and of the volumes that their steps share.

use serde_json::Value;

use super::{AGE, Column, NAME, computed, count, duration, field, joined, phase, scalar, wide};
use crate::object::Json;

pub(crate) const RUN: &[Column] = &[
    NAME,
    field("Pipeline", "status.pipelineName"),
    computed("Status", |run| {
        // A retry is pending until the controller has taken it up.
        let [asked, seen] = ["spec.retries", "status.retries"].map(|path| count(run, path));
        phase(if asked == seen { run } else { &Value::Null })
    }),
    computed("Steps", |run| {
        let [succeeded, running, failed, cancelled] =
            ["succeeded", "running", "failed", "cancelled"]
                .map(|name| count(run.at("status.steps"), name));
        format!("{succeeded}/{}", succeeded + running + failed + cancelled)
    }),
    computed("Duration", duration),
    AGE,
    wide(computed("Cached", |run| {
        count(run, "status.steps.cached").to_string()
    })),
    wide(field("Message", "status.message")),
];

pub(crate) const TASK_RUN: &[Column] = &[
    NAME,
    field("Step", "spec.path"),
    computed("Status", |task| match task.at("status.cached").as_bool() {
        Some(true) => "Cached".into(),
        _ => phase(task),
    }),
    computed("Attempts", |task| {
        count(task, "status.attempts").to_string()
    }),
    computed("Duration", duration),
    AGE,
    wide(field("Run", "spec.run")),
    wide(field("Cache", "status.cache")),
    wide(field("Message", "status.message")),
];

pub(crate) const SCHEDULE: &[Column] = &[
    NAME,
    computed("Schedule", |schedule| {
        match schedule.at("spec.intervalSeconds").as_u64() {
            Some(seconds) => format!("every {seconds}s"),
            None => scalar(schedule.at("spec.cron")),
        }
    }),
    field("Zone", "status.timeZone"),
    computed("Suspend", |schedule| {
        (*schedule.at("spec.suspend") == true).to_string()
    }),
    computed("Runs", |schedule| {
        count(schedule, "status.runs").to_string()
    }),
    computed("Next", |schedule| {
        scalar(&schedule.at("status.nextTimes")[0])
    }),
    AGE,
    wide(field("Last", "status.lastRun")),
    wide(field("Message", "status.message")),
];

const FOLDER: Column = wide(computed("Folder", |object| {
    scalar(&object.at("metadata.annotations")[proa_api::keys::FOLDER])
}));

pub(crate) const CLAIM: &[Column] = &[
    NAME,
    computed("Status", |claim| match claim.is_terminating() {
        true => "Terminating".into(),
        false => phase(claim),
    }),
    field("Capacity", "status.capacity.storage"),
    computed("Access Modes", |claim| {
        joined(claim.at("status.accessModes"), |mode| {
            let initials = mode.text().replace("ReadOnlyMany", "ROX");
            let initials = initials.replace("Many", "X");
            initials.replace(char::is_lowercase, "")
        })
    }),
    AGE,
    FOLDER,
];

pub(crate) const SNAPSHOT: &[Column] = &[
    NAME,
    field("ReadyToUse", "status.readyToUse"),
    field("SourcePVC", "spec.source.persistentVolumeClaimName"),
    field("RestoreSize", "status.restoreSize"),
    AGE,
    FOLDER,
    wide(field("Error", "status.error.message")),
];

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_retried_run_is_pending_and_modes_are_brief() {
        let mut run =
            json!({"status": {"phase": "Failed", "steps": {"succeeded": 2, "failed": 1}}});
        assert_eq!([RUN[2].text(&run), RUN[3].text(&run)], ["Failed", "2/3"]);
        run["spec"]["retries"] = 1.into();
        assert_eq!(RUN[2].text(&run), "Pending");
        let modes = ["ReadWriteOnce", "ReadWriteMany", "ReadOnlyMany"];
        let claim = json!({"status": {"accessModes": modes}});
        assert_eq!(CLAIM[3].text(&claim), "RWO,RWX,ROX");
    }
}
