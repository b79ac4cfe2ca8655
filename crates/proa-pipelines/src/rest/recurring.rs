//! Recurring runs, which the first dialect calls jobs. Each is a Schedule.

use axum::Json;
use axum::body::Body;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use proa_api::pipelines::{Schedule, ScheduleSpec};
use proa_records::history::Entry;
use serde_json::{Value, json};

use super::call::{
    Answer, Call, Dialect, Fields, Outcome, done, invalid, lean, not_found, unknown_action,
};
use super::listing::Listing;
use super::{runs, submission};
use crate::{Right, labels};

const FIELDS: [&str; 5] = [
    "trigger",
    "max_concurrency",
    "no_catchup",
    "mode",
    "enabled",
];

pub async fn create(call: Call, body: Body) -> Answer {
    let fields = Fields::read(body, &[&submission::FIELDS[..], &FIELDS].concat()).await?;
    let submitted = submission::read(&call, &fields).await?;
    let (mut metadata, run) = (submitted.metadata, submitted.spec);
    if submitted.follows_versions
        && let Some(own) = &mut metadata.labels
    {
        own.remove(labels::VERSION);
    }
    let is_enabled = match fields.text("mode")? {
        Some("ENABLE" | "ENABLED") => true,
        Some("DISABLE" | "DISABLED") => false,
        None | Some("MODE_UNSPECIFIED" | "UNKNOWN_MODE") => fields.switch("enabled")?,
        Some(other) => {
            return Err(invalid(format!(
                "`{other}` is not a mode; use `ENABLE` or `DISABLE`"
            )));
        }
    };
    let cron = fields
        .text("trigger.cron_schedule.cron")?
        .map(str::to_owned);
    let trigger = if cron.is_some() {
        "trigger.cron_schedule"
    } else {
        "trigger.periodic_schedule"
    };
    let spec = ScheduleSpec {
        cron,
        interval_seconds: fields.count("trigger.periodic_schedule.interval_second")?,
        time_zone: None,
        start_time: time(&fields, &format!("{trigger}.start_time"))?,
        end_time: time(&fields, &format!("{trigger}.end_time"))?,
        max_concurrency: fields.count("max_concurrency")?,
        no_catchup: fields.switch("no_catchup")?,
        suspend: !is_enabled,
        run,
        run_labels: metadata.labels.clone().unwrap_or_default(),
    };
    let wanted = Schedule {
        metadata,
        spec,
        status: None,
    };
    let schedules = api(&call, &wanted.namespace().unwrap_or_default());
    detail(
        &call,
        schedules.create(&PostParams::default(), &wanted).await?,
    )
    .await
}

pub async fn get(call: Call) -> Answer {
    detail(&call, named(&call, Right::Read).await?).await
}

pub async fn list(call: Call) -> Answer {
    let keys = call.either(
        &[
            "id",
            "name",
            "description",
            "created_at",
            "updated_at",
            "status",
            "enabled",
        ][..],
        &[
            "recurring_run_id",
            "display_name",
            "description",
            "created_at",
            "updated_at",
            "status",
            "experiment_id",
            "namespace",
        ],
    );
    let mut listing = Listing::new(&call, keys)?;
    let (namespace, params) = runs::scope(&call).await?;
    for schedule in api(&call, &namespace).list(&params).await? {
        listing.offer(view(&call, &schedule));
    }
    listing.answer(call.either("jobs", "recurringRuns"))
}

/// Its runs stay.
pub async fn delete(call: Call) -> Answer {
    let policy = call.argument("propagation_policy");
    if let Some(policy @ ("FOREGROUND" | "BACKGROUND")) = policy {
        return Err(invalid(format!(
            "`{policy}` is not supported: runs outlive their schedule; use `ORPHAN`"
        )));
    }
    let schedule = named(&call, Right::Write).await?;
    let schedules = api(&call, &schedule.namespace().unwrap_or_default());
    let params = DeleteParams::background();
    proa_control::delete(
        &call.cx.client,
        schedules.resource_url(),
        &schedule.metadata,
        params,
    )
    .await?;
    done()
}

pub async fn act(call: Call) -> Answer {
    let schedule = named(&call, Right::Write).await?;
    match call.required("action")? {
        "enable" => suspend(&call, &schedule, false).await?,
        "disable" => suspend(&call, &schedule, true).await?,
        other => return Err(unknown_action(other, &["enable", "disable"])),
    }
    done()
}

pub async fn disable_all(call: &Call, experiment: &Entry) -> Outcome<()> {
    for schedule in api(call, &experiment.namespace)
        .list(&runs::of_experiment(experiment))
        .await?
    {
        suspend(call, &schedule, true).await?;
    }
    Ok(())
}

async fn suspend(call: &Call, schedule: &Schedule, is_on: bool) -> Outcome<()> {
    let patch = Patch::Merge(json!({"spec": {"suspend": is_on.then_some(true)}}));
    let schedules = api(call, &schedule.namespace().unwrap_or_default());
    schedules
        .patch(&schedule.name_any(), &PatchParams::default(), &patch)
        .await?;
    Ok(())
}

/// Python writes a time without its zone unless it is told one.
fn time(fields: &Fields, path: &str) -> Outcome<Option<Time>> {
    let read = |text: &str| {
        let in_utc = |_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?);
        let time = text.parse().or_else(in_utc);
        time.map(Time).map_err(|_| {
            invalid(format!(
                "`{path}`: `{text}` is not a time such as 2030-01-31T12:00:00Z"
            ))
        })
    };
    fields.text(path)?.map(read).transpose()
}

async fn named(call: &Call, right: Right) -> Outcome<Schedule> {
    let id = call.required("id")?;
    let all = Api::<Schedule>::all(call.cx.client.clone())
        .list(&ListParams::default())
        .await?;
    let found = all
        .into_iter()
        .find(|schedule| schedule.metadata.uid.as_deref() == Some(id));
    let schedule = found.ok_or_else(|| not_found("recurring run", id))?;
    call.permit(&schedule.namespace().unwrap_or_default(), right)
        .await?;
    Ok(schedule)
}

async fn detail(call: &Call, mut schedule: Schedule) -> Answer {
    schedule.spec.run = submission::whole(call, &schedule.spec.run).await;
    let mut view = view(call, &schedule);
    submission::add_pipeline(call, &mut view, &schedule.spec.run).await;
    Ok(Json(view))
}

fn view(call: &Call, schedule: &Schedule) -> Value {
    let (spec, status) = (&schedule.spec, schedule.status.as_ref());
    let mut view = submission::view(
        call,
        &schedule.metadata,
        &spec.run_labels,
        &spec.run,
        "recurring_run_id",
    );
    let rule = lean(json!({
        "cron": spec.cron,
        "interval_second": spec.interval_seconds.map(|seconds| seconds.to_string()),
        "start_time": spec.start_time,
        "end_time": spec.end_time,
    }));
    let settled = status.and_then(|status| status.settled_time.as_ref());
    let message = status
        .map(|status| &status.message)
        .filter(|message| !message.is_empty());
    view["trigger"] =
        json!({if spec.cron.is_some() { "cron_schedule" } else { "periodic_schedule" }: rule});
    view["max_concurrency"] = spec.max_concurrency.unwrap_or(1).to_string().into();
    view["no_catchup"] = spec.no_catchup.into();
    view["updated_at"] = settled.map_or(view["created_at"].clone(), |time| json!(time));
    view["error"] =
        json!(message.map(|text| call.either(json!(text), json!({"code": 2, "message": text}))));
    let (state, mode) = match spec.suspend {
        true => call.either(("Disabled", "DISABLED"), ("DISABLED", "DISABLE")),
        false => call.either(("Enabled", "ENABLED"), ("ENABLED", "ENABLE")),
    };
    (view["status"], view["mode"]) = (state.into(), mode.into());
    if call.dialect == Dialect::V1 {
        view["enabled"] = (!spec.suspend).into();
    }
    lean(view)
}

fn api(call: &Call, namespace: &str) -> Api<Schedule> {
    Api::namespaced(call.cx.client.clone(), namespace)
}
