//! What runs, what waits, what has failed, and how full the machines are.

use std::cmp::Reverse;

use maud::html;

use super::layout::Page;
use super::parts::{badge, card, card_with, cut, empty, or_why, table, took, when};
use super::{Visit, scheduler, work};

const MOST: usize = 10;

pub async fn page(visit: &Visit) -> anyhow::Result<Page> {
    let lists = futures::future::join_all(
        ["experiment", "run", "predictionjob", "job"].map(|kind| work::all(visit, kind)),
    )
    .await;
    // A cluster may lack a kind, or close it to the caller.
    let (found, refused): (Vec<_>, Vec<_>) = lists.into_iter().partition(Result::is_ok);
    if let Some(Err(error)) = refused.into_iter().next().filter(|_| found.is_empty()) {
        return Err(error);
    }
    let (mut over, mut live): (Vec<_>, Vec<_>) = found
        .into_iter()
        .flatten()
        .flatten()
        .partition(|work| work.is_over());
    live.sort_by_key(|work| Reverse(work.started));
    over.sort_by_key(|work| Reverse(work.ended));
    let failed: Vec<_> = over
        .iter()
        .filter(|work| work.state == "Failed")
        .take(MOST / 2)
        .collect();
    let finished: Vec<_> = over
        .iter()
        .filter(|work| work.state != "Failed")
        .take(MOST / 2)
        .collect();
    let held = live
        .iter()
        .filter(|work| work.state == "Waiting")
        .take(MOST);
    let queue = scheduler::queue(visit, MOST).await;

    let running = html! {
        @if live.is_empty() {
            (empty("Nothing is running.", html! { "Start with " code { "proa example" } ", or " a href=(visit.url("/submit")) { "submit a file" } "." }))
        } @else {
            (table(&["Name", "Kind", "Progress", "Result", "Time"], html! {
                @for work in live.iter().take(MOST) {
                    tr { td { (work.link(visit)) } td.muted { (work.kind) } td.wide { (work.progress()) } td { @if work.kind == "Experiment" { (cut(&work.headline, 40)) } } td { (took(work.started, None)) } }
                }
            }))
        }
    };
    let waiting = html! {
        @for work in held { p { (work.link(visit)) ": " (cut(&work.message, 300)) } }
        (or_why(queue))
    };
    let failures = html! {
        @if failed.is_empty() { (empty("Nothing has failed.", html! {})) }
        ul.lines { @for work in failed {
            li { .split { span { (work.link(visit)) " " span.muted { (work.kind) } } span.muted { (when(work.ended)) } } p.reason { (cut(&work.message, 240)) } }
        } }
    };
    let recent = html! {
        @if finished.is_empty() { (empty("Nothing has finished yet.", html! {})) }
        ul.lines { @for work in finished {
            li {
                .split { span { (work.link(visit)) " " (badge(work.state)) } span.muted { (when(work.ended)) } }
                p.reason { (work.kind) @for part in [&work.headline, &work.counts].into_iter().filter(|part| !part.is_empty()) { " · " (cut(part, 80)) } }
            }
        } }
    };
    let body = html! {
        (or_why(scheduler::totals(visit).await))
        (card_with("Running", html! { @if live.len() > MOST { span.muted { "and " (live.len() - MOST) " more" } } }, running))
        (card_with("Waiting", html! { a href=(visit.url("/scheduler")) { "The whole queue" } }, waiting))
        .columns { (card("Failed lately", failures)) (card("Finished lately", recent)) }
    };
    Ok(Page::new("/", "Home", body))
}
