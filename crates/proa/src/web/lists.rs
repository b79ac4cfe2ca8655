//! The lists of Experiments, Runs and Schedules.

use std::sync::Arc;

use jiff::tz::TimeZone;
use kube::ResourceExt;
use kube::api::ListParams;
use maud::{Markup, html};
use proa_api::pipelines::Schedule;

use super::Visit;
use super::forms::delete_button;
use super::layout::Page;
use super::parts::{badge, cut, empty, paged, table, took, when};
use super::work::{self, Work, elsewhere};
use crate::objects::{self, Object};

pub async fn experiments(visit: &Visit) -> anyhow::Result<Page> {
    let none = empty(
        "No Experiments yet.",
        html! { "Try " code { "proa tune --minimize loss -p x=-5.0..5.0 -- echo loss={x}" } },
    );
    let body = listing(
        visit,
        work::all(visit, "experiment").await?,
        ["Trials", "Best"],
        none,
    );
    Ok(Page::new("/experiments", "Experiments", body))
}

pub async fn runs(visit: &Visit) -> anyhow::Result<Page> {
    let none = empty(
        "No pipeline has run yet.",
        html! { code { "proa example volume-v2" } " writes one to start from." },
    );
    let body = listing(
        visit,
        work::all(visit, "run").await?,
        ["Steps", "Pipeline"],
        none,
    );
    Ok(Page::new("/runs", "Runs", body))
}

fn listing(
    visit: &Visit,
    mut all: Vec<Arc<Work>>,
    [parts, headline]: [&str; 2],
    none: Markup,
) -> Markup {
    let Some(are_runs) = all.first().map(|work| work.kind == "Run") else {
        return html! { section.card { (none) } };
    };
    let word = visit.query.get("find").trim().to_lowercase();
    all.retain(|work| {
        [&work.name, &work.namespace, &work.headline, work.state]
            .iter()
            .any(|text| text.to_lowercase().contains(&word))
    });
    let (shown, pages) = paged(visit, &all);
    html! {
        section.card {
            header {
                form #find role="search" data-stay { input #word type="search" name="find" value=(word) placeholder="Name or state" aria-label="Find by name or state"; }
                @if are_runs { form #compare action=(visit.url("/runs/compare")) { button { "Compare chosen" } } }
            }
            (table(&["Name", "State", parts, headline, "Started", "Time"], html! {
                @for work in shown {
                    @let id = format!("{}/{}", work.namespace, work.name);
                    tr id=(id) {
                        td { @if are_runs { input type="checkbox" form="compare" name="run" value=(id) aria-label={ "Choose " (work.name) }; } (work.link(visit)) }
                        td { (badge(work.state)) }
                        td.wide { (work.progress()) }
                        td { (cut(&work.headline, 50)) }
                        td { (when(work.started)) }
                        td { (took(work.started, work.ended)) }
                    }
                }
            }))
            @if shown.is_empty() { (empty("None matches.", html! {})) }
            (pages)
        }
    }
}

pub async fn schedules(visit: &Visit) -> anyhow::Result<Page> {
    let (kind, mut all) = (objects::kind("schedule")?, Vec::<Schedule>::new());
    objects::list(
        &visit.widest("schedule").await?,
        ListParams::default(),
        |stored| {
            all.push(Object { kind, stored }.typed()?);
            Ok(())
        },
    )
    .await?;
    let (shown, pages) = paged(visit, &all);
    let body = html! {
        section.card {
            @if shown.is_empty() {
                (empty("No schedules yet.", html! { "Apply a " code { "Schedule" } ", or call " code { "create_recurring_run" } " of Kubeflow's client." }))
            } @else {
                (table(&["Name", "Fires", "Next firings", "Runs", "Last run", ""], html! { @for schedule in shown { (schedule_row(visit, schedule)) } }))
                (pages)
            }
        }
    };
    Ok(Page::new("/schedules", "Schedules", body))
}

fn schedule_row(visit: &Visit, schedule: &Schedule) -> Markup {
    let (spec, status) = (&schedule.spec, schedule.status.clone().unwrap_or_default());
    let namespace = schedule.namespace().unwrap_or_default();
    let name = schedule.name_any();
    let zone = TimeZone::get(&status.time_zone).unwrap_or(TimeZone::UTC);
    html! {
        tr {
            td { a href=(visit.url(&format!("/schedules/{namespace}/{name}"))) { (name) } (elsewhere(visit, &namespace)) @if spec.suspend { " " (badge("Suspended")) } }
            td { @if let Some(cron) = &spec.cron { code { (cron) } } @if let Some(seconds) = spec.interval_seconds { "every " (seconds) " s" } }
            td {
                @for time in status.next_times.iter().take(3) {
                    div { (time.0.to_zoned(zone.clone()).strftime("%a %F %T %Z").to_string()) " " span.muted { (when(Some(time.0))) } }
                }
                span.muted { (status.message) }
            }
            td { (status.runs) }
            td { @if let Some(run) = &status.last_run { a href=(visit.url(&format!("/runs/{namespace}/{run}"))) { (run) } } }
            td { .actions { (delete_button(visit, "schedule", &namespace, &name, "")) } }
        }
    }
}
