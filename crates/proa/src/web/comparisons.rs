//! Chosen trials, or runs, side by side.

use std::collections::BTreeMap;

use maud::{Markup, html};
use proa_api::json::text_of;
use proa_api::pipelines::Run;
use proa_tuning::export::Row;

use super::layout::{Page, missing};
use super::parts::{badge, card, cut, empty, or_why, took, value};
use super::work::Work;
use super::{Visit, curves};
use crate::pipelines::{self, Reader};

const MOST: usize = 8;
const MOST_ROWS: usize = 100;

/// One of the things that are compared.
struct Side {
    heading: Markup,
    state: &'static str,
    time: String,
    /// Named values, under each of the table's sections.
    sections: Vec<BTreeMap<String, String>>,
}

fn side_by_side(titles: &[&str], sides: &[Side], chosen: usize) -> Markup {
    let section = |at: usize| {
        let names: std::collections::BTreeSet<_> = sides
            .iter()
            .flat_map(|side| side.sections[at].keys())
            .collect();
        html! { @if !names.is_empty() {
            tr.section { th colspan=(sides.len() + 1) scope="colgroup" { (titles[at]) } }
            @for name in names.into_iter().take(MOST_ROWS) {
                @let values: Vec<_> = sides.iter().map(|side| side.sections[at].get(name)).collect();
                tr.differs[values.iter().any(|one| *one != values[0])] {
                    th scope="row" { (cut(name, 60)) }
                    @for text in values { td { (value(text.map_or("", String::as_str))) } }
                }
            }
        } }
    };
    html! { section.card {
        @if sides.is_empty() { (empty("Nothing was chosen.", html! { "Go back, and tick the ones to compare." })) } @else {
            .scroll { table.comparison {
                thead { tr { td {} @for side in sides { th scope="col" { (side.heading) } } } }
                tbody {
                    tr { th scope="row" { "State" } @for side in sides { td { (badge(side.state)) } } }
                    tr { th scope="row" { "Time" } @for side in sides { td { (side.time) } } }
                    @for at in 0..titles.len() { (section(at)) }
                }
            } }
            p.muted { "Rows that differ are marked." @if chosen > MOST { " Only the first " (MOST) " that were chosen are shown." } }
        }
    } }
}

pub async fn trials(visit: &Visit, namespace: &str, name: &str) -> anyhow::Result<Page> {
    let (.., table) = super::trials::read(visit, namespace, name).await?;
    let find = |name| {
        table
            .rows
            .iter()
            .find(|row| row.trial == name)
            .map(AsRef::as_ref)
    };
    let rows: Vec<&Row> = visit
        .query
        .all("trial")
        .take(MOST)
        .filter_map(find)
        .collect();
    let side = |row: &&Row| Side {
        heading: html! { a href=(visit.url(&format!("/trials/{namespace}/{}", row.trial))) { (row.trial) } },
        state: row.state,
        time: took(row.started, row.ended),
        sections: vec![row.metrics.clone(), row.parameters.clone()],
    };
    let sides: Vec<_> = rows.iter().map(side).collect();
    let metrics: Vec<_> = table.metrics().take(12).collect();
    let body = html! {
        (side_by_side(&["Metrics", "Parameters"], &sides, visit.query.all("trial").count()))
        @if !rows.is_empty() { (card("Curves", or_why(curves::charts(visit, namespace, &rows, &metrics).await))) }
    };
    let trail = vec![(name.into(), format!("/experiments/{namespace}/{name}"))];
    Ok(Page {
        trail,
        ..Page::new("/experiments", "Compare trials", body)
    })
}

pub async fn runs(visit: &Visit) -> anyhow::Result<Page> {
    let (mut sides, chosen): (_, Vec<_>) = (Vec::new(), visit.query.all("run").collect());
    for id in chosen.iter().take(MOST) {
        let (namespace, name) = id.split_once('/').ok_or_else(missing)?;
        let object = visit.find("run", namespace, name).await?;
        let (run, work): (Run, _) = (object.typed()?, Work::of(&object));
        let texts = |values: BTreeMap<_, _>| {
            values
                .into_iter()
                .map(|(name, value)| (name, text_of(&value)))
                .collect()
        };
        // Whoever may not read logs may not read these either.
        let metrics = pipelines::metrics(&Reader::new(visit.engine(), &object))
            .await
            .unwrap_or_default();
        let metrics = metrics
            .into_iter()
            .map(|row| (format!("{}: {}", row[0], row[1]), row[2].clone()))
            .collect();
        let about = [
            ("Pipeline".into(), work.headline.clone()),
            ("Steps".into(), work.counts.clone()),
        ]
        .into();
        sides.push(Side {
            heading: work.link(visit),
            state: work.state,
            time: took(work.started, work.ended),
            sections: vec![
                metrics,
                texts(run.spec.parameters),
                texts(run.status.unwrap_or_default().outputs),
                about,
            ],
        });
    }
    Ok(Page::new(
        "/runs",
        "Compare runs",
        side_by_side(
            &["Metrics", "Parameters", "Outputs", "Run"],
            &sides,
            chosen.len(),
        ),
    ))
}
