//! An Experiment: how its search went, what mattered, and its trials.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use kube::ResourceExt;
use maud::{Markup, html};
use proa_api::katib::Experiment;
use proa_tuning::export::{Row, Table};
use tokio::time::timeout;

use super::charts::{Chart, Line, Shape};
use super::forms::{button, delete_button, form};
use super::layout::Page;
use super::parts::{
    alert, badge, bar, card, card_with, cut, empty, or_why, paged, stat, tone, took, value,
};
use super::plots::{self, Axis};
use super::selection::{Column, select};
use super::work::Work;
use super::{Visit, curves, trials};
use crate::output::spread;

const MOST_MARKS: usize = 300;
/// Of parameters, and of metrics.
const MOST_COLUMNS: usize = 24;
const MOST_CURVES: usize = 8;
/// A slower answer comes with the next update, and does not hold up the page.
const IMPORTANCE_PATIENCE: Duration = Duration::from_millis(100);

pub type Importance = Shared<BoxFuture<'static, Option<Vec<(String, f64)>>>>;

pub async fn page(visit: &Visit, namespace: &str, name: &str) -> anyhow::Result<Page> {
    let (object, experiment, table) = trials::read(visit, namespace, name).await?;
    let (work, table) = (Work::of(&object), Arc::new(table));
    let chosen = select(&table, &visit.query);
    let mut ranked: Vec<&Row> = table.all().filter(|row| row.losses.is_some()).collect();
    ranked.sort_by(|a, b| a.rank().total_cmp(&b.rank()));
    let view = View {
        visit,
        namespace,
        experiment: &experiment,
        table: &table,
        chosen,
        ranked,
    };

    let first_failure = table.rows.iter().find(|row| tone(row.state) == "bad");
    let body = html! {
        @if matches!(work.state, "Failed" | "Waiting") { (alert(tone(work.state), &work.message)) }
        @if let Some(row) = first_failure {
            p.alert.bad { (work.failures.max(1)) " of the trials gave no result. The first, " a href=(view.link(row)) { (row.trial) } ", says: " (cut(&row.message, 300)) }
        }
        (view.summary(&work))
        @if view.ranked.is_empty() {
            section.card { (empty("No results to plot yet.", html! { "The charts appear when a trial has reported " code { (experiment.spec.objective.objective_metric_name) } "." })) }
        } @else {
            (view.plots(view.importance().await))
        }
        @if !table.rows.is_empty() {
            (card_with("Learning curves", html! { span.muted { "Running trials, and the top of the table" } }, or_why(view.curves().await)))
            (view.trials())
        }
    };
    let target = [
        ("kind", "experiment"),
        ("namespace", namespace),
        ("name", name),
    ];
    let actions = html! {
        @if (!work.is_over() || experiment.is_resumable()) && experiment.spec.max_trial_count.is_some() {
            (form(visit, "extend", &target, html! {
                input #more type="number" name="more" value="10" min="1" required aria-label="Trials to add";
                button { "Add trials" }
            }))
        }
        @if !work.is_over() { (button(visit, "cancel", &target, "Cancel")) }
        (delete_button(visit, "experiment", namespace, name, "/experiments"))
    };
    Ok(Page {
        badge: badge(work.state),
        actions,
        ..Page::new("/experiments", name, body)
    })
}

struct View<'a> {
    visit: &'a Visit,
    namespace: &'a str,
    experiment: &'a Experiment,
    table: &'a Arc<Table>,
    /// Those that pass the filters, in the table's order.
    chosen: Vec<&'a Row>,
    /// All that have a result, best first.
    ranked: Vec<&'a Row>,
}

impl View<'_> {
    fn link(&self, row: &Row) -> String {
        self.visit
            .url(&format!("/trials/{}/{}", self.namespace, row.trial))
    }

    fn metric(&self) -> &str {
        &self.experiment.spec.objective.objective_metric_name
    }

    fn summary(&self, work: &Work) -> Markup {
        let spec = &self.experiment.spec;
        let status = self.experiment.status.clone().unwrap_or_default();
        let best = self.experiment.best().and_then(|best| {
            self.table
                .rows
                .iter()
                .find(|row| row.trial == best.best_trial_name)
        });
        let result = best
            .and_then(|row| row.metrics.get(self.metric()))
            .map_or(html! { "None yet" }, |text| value(text));
        let values = html! { @if let Some(row) = best {
            a href=(self.link(row)) { (curves::short(&row.trial)) }
            @for (name, text) in row.parameters.iter().take(6) { " " span.chip { (cut(name, 30)) " " b { (value(text)) } } }
        } };
        let total = spec
            .max_trial_count
            .map(|total| format!(" of {total}"))
            .unwrap_or_default();
        let rule = spec
            .early_stopping
            .as_ref()
            .map(|rule| format!(" with {}", rule.algorithm_name))
            .unwrap_or_default();
        let direction = if spec.objective.maximizes() {
            "Highest"
        } else {
            "Lowest"
        };
        html! { .stats {
            (stat(&format!("{direction} {}", cut(self.metric(), 40)), result, values))
            (stat("Trials", format!("{}{total}", status.trials_finished()), work.progress()))
            (stat("Algorithm", cut(&format!("{}{rule}", spec.algorithm.algorithm_name), 50), &status.algorithm_choice))
            (stat("Time", took(work.started, work.ended), if work.is_over() { &work.message } else { &spec.max_duration }))
        } }
    }

    fn plots(&self, importance: Markup) -> Markup {
        let spec = &self.experiment.spec;
        let marks = plots::marks(&self.ranked, &self.chosen, MOST_MARKS);
        let parameters = || {
            spec.parameters
                .iter()
                .take(MOST_COLUMNS)
                .map(Axis::of_parameter)
        };
        let objectives = || {
            spec.objective
                .objectives()
                .map(|(name, _)| Axis::of_metric(name, &self.ranked))
        };
        let (axes, objective): (Vec<_>, _) = (
            parameters().chain(objectives()).collect(),
            Axis::of_metric(self.metric(), &self.ranked),
        );
        let front: Vec<&Row> = self
            .ranked
            .iter()
            .copied()
            .filter(|row| self.table.is_optimal(row))
            .collect();
        let linked: Vec<_> = spread(&front, MOST_MARKS / 3)
            .map(|row| (*row, self.link(row)))
            .collect();
        let sample = html! { @if self.ranked.len() > MOST_MARKS { span.muted { "An even sample of " (self.ranked.len()) } } (plots::legend()) };
        html! {
            .columns.uneven { (card("Best so far", self.best_so_far())) (card("Importance", importance)) }
            @if !spec.parameters.is_empty() {
                (card_with("Parallel coordinates", html! { span.muted { "Drag along an axis to filter" } (sample) }, html! { (plots::parallel(&axes, &marks)) (self.filters("brushed")) }))
            }
            .columns {
                @if !spec.parameters.is_empty() {
                    (card("Each parameter", html! { .multiples { @for axis in parameters() { (plots::scatter(&axis, &objective, &marks, &[])) } } }))
                }
                @if !spec.objective.additional_objectives.is_empty() {
                    (card_with("Pareto front", html! { span.muted { (front.len()) " trials that no other beats in every objective" } }, html! {
                        .multiples.large { @for other in objectives().skip(1) { (plots::scatter(&objective, &other, &marks, &linked)) } }
                    }))
                }
            }
        }
    }

    fn best_so_far(&self) -> Markup {
        let mut rows = self.ranked.clone();
        rows.sort_by_key(|row| (row.ended, row.trial.len(), &row.trial));
        let second = |row: &Row| row.ended.map_or(0.0, |time| time.as_second() as f64);
        // Objects keep whole seconds, which cannot tell the trials of a quick search apart.
        let is_long = second(rows[rows.len() - 1]) - second(rows[0]) > 2.0 * rows.len() as f64;
        let objective = &self.experiment.spec.objective;
        let point = |(place, row): (u32, &&Row)| {
            (
                if is_long {
                    second(row) + f64::from(place) * 1e-6
                } else {
                    place.into()
                },
                objective.as_loss(row.rank()),
            )
        };
        let points: Vec<_> = (1..).zip(&rows).map(point).collect();
        let mut records = vec![points[0]];
        for point in &points {
            if records
                .last()
                .is_some_and(|last| objective.as_loss(point.1) < objective.as_loss(last.1))
            {
                records.push(*point);
            }
        }
        let (last, best) = (points[points.len() - 1].0, records[records.len() - 1]);
        records.extend((last > best.0).then_some((last, best.1)));
        let line = |name: &str, shape, points: &[_]| Line {
            name: name.into(),
            shape,
            points: spread(points, MOST_MARKS).copied().collect(),
        };
        let lines = vec![
            line("trial", Shape::Dots, &points),
            line("best", Shape::Steps, &records),
        ];
        let chart = Chart::new(
            if is_long { "time" } else { "results" },
            self.metric(),
            lines,
        );
        Chart {
            time: is_long,
            ..chart
        }
        .with_fitting_scale()
        .show()
    }

    async fn importance(&self) -> Markup {
        // While results keep coming, it is worked out again at each further fifth.
        let count = self.ranked.len();
        let stage = if self.experiment.final_condition().is_some() {
            count as i64
        } else {
            -((count as f64).log(1.2) as i64)
        };
        let table = self.table.clone();
        let start = async {
            Ok(tokio::task::spawn_blocking(move || table.importance(0))
                .map(|found| found.ok()?)
                .boxed()
                .shared())
        };
        let key = format!("{}/{stage}", self.experiment.uid().unwrap_or_default());
        let Ok(shares) = self.visit.site.importance.get(key, start).await else {
            return html! {};
        };
        match timeout(IMPORTANCE_PATIENCE, (*shares).clone()).await {
            Err(_) => html! { div data-pending { (empty("Working it out…", html! {})) } },
            Ok(None) => empty(
                "Too early to tell.",
                html! { "It takes more results that differ." },
            ),
            Ok(Some(shares)) => html! { .shares { @for (name, share) in shares.iter().take(10) {
                @let percent = format!("{:.0}%", share * 100.0);
                span { (cut(name, 24)) } (bar(&[("first", *share)], 1.0, &percent)) span.muted { (percent) }
            } } p.muted { "Each parameter's share in how much " (cut(self.metric(), 40)) " varies." } },
        }
    }

    async fn curves(&self) -> anyhow::Result<Markup> {
        let running = self
            .chosen
            .iter()
            .filter(|row| row.state == "Running")
            .take(MOST_CURVES / 2);
        let rows: Vec<&Row> = running
            .chain(self.chosen.iter().filter(|row| row.losses.is_some()))
            .take(MOST_CURVES)
            .copied()
            .collect();
        curves::charts(
            self.visit,
            self.namespace,
            &rows,
            &self.table.metrics().take(4).collect::<Vec<_>>(),
        )
        .await
    }

    /// The filters in force, each a link that removes it.
    fn filters(&self, id: &str) -> Markup {
        let visit = self.visit;
        let without = |filter| {
            visit.link(
                &visit.path,
                visit
                    .fields()
                    .filter(|field| *field != ("where", filter) && field.0 != "page"),
            )
        };
        html! { .filters id=(id) { @for filter in visit.query.all("where") {
            a.chip href=(without(filter)) data-stay title="Remove this filter" { (cut(filter.trim_start_matches("parameters.").trim_start_matches("metrics."), 60)) " ×" }
        } } }
    }

    fn trials(&self) -> Markup {
        let visit = self.visit;
        let mut columns = Column::all(self.table);
        columns.drain((2 * MOST_COLUMNS).min(columns.len() - 1)..columns.len() - 1);
        let (rows, pages) = paged(visit, &self.chosen);
        let export = |format| {
            visit.link(
                &format!("{}/export", visit.path),
                visit.fields().chain([("format", format)]),
            )
        };
        let aside = html! {
            form #filter role="search" data-stay data-adds {
                input #where type="search" name="where" placeholder={ "Filter: " (cut(self.metric(), 20)) "<0.5, state=Failed, any text" } aria-label="Add a filter";
            }
            form #compare action=(visit.url(&format!("{}/compare", visit.path))) { button { "Compare chosen" } }
            a.button href=(export("csv")) download { "CSV" }
            a.button href=(export("json")) download { "JSON" }
        };
        let heading = |column: &Column<'_>| {
            let order = (visit.query.get("sort") == column.key()).then(|| {
                if visit.query.get("order") == "descending" {
                    "descending"
                } else {
                    "ascending"
                }
            });
            let next = if order == Some("ascending") {
                "descending"
            } else {
                ""
            };
            let name = match column {
                Column::Trial => "Trial",
                Column::State => "State",
                Column::Time => "Time",
                other => other.name(),
            };
            html! { th scope="col" aria-sort=[order] { a id={ "sort-" (column.key()) } href=(visit.with(&[("sort", &column.key()), ("order", next)])) data-stay { (cut(name, 30)) } } }
        };
        let cell = |column: &Column<'_>, row: &Row| {
            html! { td { @match column {
                Column::Trial => {
                    input type="checkbox" form="compare" name="trial" value=(row.trial) aria-label={ "Choose " (row.trial) };
                    a href=(self.link(row)) { (row.trial) }
                    @if self.table.is_optimal(row) { " " span.star title="No other trial is better" { "★" } }
                }
                Column::State => span title=(cut(&row.message, 200)) { (badge(row.state)) },
                Column::Time => (took(row.started, row.ended)),
                other => (value(other.text(row).unwrap_or_default())),
            } } }
        };
        card_with(
            "Trials",
            aside,
            html! {
                (self.filters("filters"))
                .scroll { table {
                    thead { tr { @for column in &columns { (heading(column)) } } }
                    tbody { @for row in rows { tr id=(row.trial) { @for column in &columns { (cell(column, row)) } } } }
                } }
                @if rows.is_empty() { (empty("No trial passes these filters.", html! {})) }
                (pages)
            },
        )
    }
}
