//! Parallel coordinates and scatter plots of trials, as SVG.

use std::collections::HashSet;
use std::fmt::Write;

use maud::{Markup, html};
use proa_api::katib::{Distribution, Parameter, finite};
use proa_tuning::export::Row;
use serde_json::json;

use super::charts::{bounds, wants_log};
use super::parts::{cut, number};
use super::selection::Column;
use crate::output::{brief, spread};

const SHADES: usize = 5;
const MOST_TICKS: usize = 8;

pub struct Axis<'a> {
    pub column: Column<'a>,
    scale: Scale<'a>,
}

enum Scale<'a> {
    Range {
        low: f64,
        high: f64,
        is_log: bool,
        is_whole: bool,
    },
    List(&'a [String]),
}

impl<'a> Axis<'a> {
    pub fn of_parameter(parameter: &'a Parameter) -> Self {
        let space = &parameter.feasible_space;
        let is_log = matches!(
            space.distribution,
            Some(Distribution::LogUniform | Distribution::LogNormal)
        );
        let is_whole = parameter.parameter_type == Some(proa_api::katib::ParameterType::Int);
        let scale = match finite(&space.min).zip(finite(&space.max)) {
            Some((low, high)) => Scale::Range {
                low,
                high,
                is_log,
                is_whole,
            },
            None => Scale::List(&space.list),
        };
        Self {
            column: Column::Parameter(&parameter.name),
            scale,
        }
    }

    pub fn of_metric(name: &'a str, rows: &[&Row]) -> Self {
        let column = Column::Metric(name);
        let (low, high) = bounds(rows.iter().filter_map(|row| column.number(row)));
        Self {
            column,
            scale: Scale::Range {
                low,
                high,
                is_log: wants_log(low, high),
                is_whole: false,
            },
        }
    }

    /// From 0 to 1.
    fn place(&self, row: &Row) -> Option<f64> {
        match self.scale {
            Scale::Range { .. } => Some(self.unit(self.column.number(row)?)),
            Scale::List(list) => {
                let text = self.column.text(row)?;
                Some((list.iter().position(|one| one == text)? as f64 + 0.5) / list.len() as f64)
            }
        }
    }

    fn unit(&self, value: f64) -> f64 {
        let Scale::Range {
            low, high, is_log, ..
        } = self.scale
        else {
            return 0.5;
        };
        // Halved, so that no difference overflows.
        let [value, low, high] =
            [value, low, high].map(|at| if is_log { at.ln() } else { at / 2.0 });
        Some((value - low) / (high - low))
            .filter(|unit| unit.is_finite())
            .map_or(0.5, |unit| unit.clamp(0.0, 1.0))
    }

    /// Round values, each with its place.
    fn ticks(&self) -> Vec<(f64, String)> {
        let values: Vec<f64> = match self.scale {
            Scale::List(list) => {
                let all: Vec<_> = list
                    .iter()
                    .enumerate()
                    .map(|(at, text)| ((at as f64 + 0.5) / list.len() as f64, cut(text, 12)))
                    .collect();
                return spread(&all, MOST_TICKS).cloned().collect();
            }
            Scale::Range {
                low,
                high,
                is_log: true,
                ..
            } if high / low >= 100.0 => {
                let powers =
                    (low.log10() - 1e-9).ceil() as i32..=(high.log10() + 1e-9).floor() as i32;
                powers
                    .clone()
                    .step_by(powers.count().div_ceil(5).max(1))
                    .map(|power| 10f64.powi(power))
                    .collect()
            }
            Scale::Range {
                low,
                high,
                is_log: false,
                is_whole,
            } if high > low => {
                let rough = high / 5.0 - low / 5.0;
                let steps =
                    [1.0, 2.0, 5.0, 10.0].map(|factor| factor * 10f64.powf(rough.log10().floor()));
                let step = steps
                    .into_iter()
                    .find(|step| *step >= rough)
                    .unwrap_or(rough)
                    .max(if is_whole { 1.0 } else { 0.0 });
                (0..6)
                    .map(|at| ((low / step - 1e-9).ceil() + f64::from(at)) * step)
                    .filter(|value| *value <= high + step * 1e-9)
                    .collect()
            }
            Scale::Range { low, high, .. } => vec![low, high],
        };
        let labels: HashSet<_> = values.iter().map(|value| number(*value)).collect();
        let spell = |value: f64| {
            if labels.len() == values.len() {
                number(value)
            } else {
                brief(&format!("{value:.10}"))
            }
        };
        values
            .iter()
            .map(|value| (self.unit(*value), spell(*value)))
            .collect()
    }

    /// What `brush.js` needs to turn a stretch of the axis into a filter.
    fn describe(&self) -> String {
        let key = self.column.key();
        match self.scale {
            Scale::Range {
                low, high, is_log, ..
            } => json!({"key": key, "low": low, "high": high, "log": is_log}),
            Scale::List(list) => json!({"key": key, "list": list}),
        }
        .to_string()
    }
}

/// A trial as it is drawn: the better it is, the lower its shade.
pub struct Mark<'a> {
    pub row: &'a Row,
    /// Absent if the filters leave it out.
    shade: Option<usize>,
}

/// A bounded sample of `ranked`, worst first so that the best lie on top.
pub fn marks<'a>(ranked: &[&'a Row], chosen: &[&Row], most: usize) -> Vec<Mark<'a>> {
    let chosen: HashSet<&str> = chosen.iter().map(|row| &*row.trial).collect();
    let mark = |(place, row): (usize, &&'a Row)| Mark {
        row,
        shade: chosen
            .contains(&*row.trial)
            .then(|| place * SHADES / ranked.len()),
    };
    let (inside, outside): (Vec<_>, Vec<_>) = ranked
        .iter()
        .enumerate()
        .rev()
        .map(mark)
        .partition(|mark| mark.shade.is_some());
    spread(&outside, most / 3)
        .chain(spread(&inside, most))
        .map(|mark| Mark { ..*mark })
        .collect()
}

fn class(shade: Option<usize>) -> String {
    shade.map_or("out".into(), |shade| format!("shade{shade}"))
}

pub fn legend() -> Markup {
    html! { span.legend { "worse" span.shades {} "better" } }
}

pub fn parallel(axes: &[Axis<'_>], marks: &[Mark<'_>]) -> Markup {
    const TOP: f64 = 36.0;
    const HEIGHT: f64 = 250.0;
    let width = (130.0 * axes.len() as f64).max(1100.0);
    let x =
        |at: usize| (70.0 + (width - 140.0) * at as f64 / (axes.len() - 1).max(1) as f64).round();
    // A parameter that a trial lacks lies below its axis.
    let y = |unit: Option<f64>| (TOP + HEIGHT * (1.0 - unit.unwrap_or(-0.07))).round();
    let line = |row| {
        axes.iter()
            .enumerate()
            .map(|(at, axis)| format!("{},{}", x(at), y(axis.place(row))))
            .collect::<Vec<_>>()
            .join(" ")
    };
    html! {
        .scroll { svg.parallel viewBox={ "0 0 " (width) " 320" } role="img" aria-label="Each trial as a line through its values" {
            @for mark in marks { polyline.(class(mark.shade)) points=(line(mark.row)) { title { (mark.row.trial) } } }
            @for (at, axis) in axes.iter().enumerate() {
                g.axis transform={ "translate(" (x(at)) ")" } {
                    line y1=(TOP) y2=(TOP + HEIGHT) {}
                    text.title y="18" { (cut(axis.column.name(), 20)) }
                    @for (unit, label) in axis.ticks() { text.tick x="-7" y=(y(Some(unit)) + 4.0) { (label) } }
                    @if marks.iter().any(|mark| axis.place(mark.row).is_none()) { text.tick x="-7" y=(y(None) + 6.0) { "unset" } }
                    rect.brush x="-18" y=(TOP) width="36" height=(HEIGHT) data-axis=(axis.describe()) {}
                }
            }
        } }
    }
}

/// The trials of `front` are joined, and link to their pages.
pub fn scatter(
    across: &Axis<'_>,
    up: &Axis<'_>,
    marks: &[Mark<'_>],
    front: &[(&Row, String)],
) -> Markup {
    let (width, height) = if front.is_empty() {
        (340.0, 200.0)
    } else {
        (520.0, 290.0)
    };
    let x = |unit: f64| (58.0 + (width - 80.0) * unit).round();
    let y = |unit: f64| (height - 42.0 - (height - 62.0) * unit).round();
    let at = |row| Some((x(across.place(row)?), y(up.place(row)?)));
    let dots = |shade| {
        let places = marks
            .iter()
            .filter(|mark| mark.shade == shade)
            .filter_map(|mark| at(mark.row));
        places.fold(String::new(), |mut path, (x, y)| {
            let _ = write!(path, "M{x} {y}h0");
            path
        })
    };
    let front: Vec<_> = front
        .iter()
        .filter_map(|(row, link)| Some((row, link, at(row)?)))
        .collect();
    let (across_name, up_name) = (across.column.name(), up.column.name());
    html! {
        svg.scatter viewBox={ "0 0 " (width) " " (height) } role="group" aria-label={ (up_name) " against " (across_name) } {
            @for (unit, label) in up.ticks() { line.grid x1="50" x2=(width - 14.0) y1=(y(unit)) y2=(y(unit)) {} text.tick x="45" y=(y(unit) + 4.0) { (label) } }
            @for (unit, label) in across.ticks() { text.under x=(x(unit)) y=(height - 22.0) { (label) } }
            text.title x=(x(0.5)) y=(height - 4.0) { (cut(across_name, 40)) }
            text.corner x="4" y="9" { (cut(up_name, 40)) }
            @for shade in [None].into_iter().chain((0..SHADES).rev().map(Some)) { path.dots.(class(shade)) d=(dots(shade)) {} }
            polyline.front points=(front.iter().map(|(.., (x, y))| format!("{x},{y} ")).collect::<String>()) {}
            @for (row, link, (x, y)) in &front { a href=(link) { circle cx=(x) cy=(y) r="5" { title { (row.trial) } } } }
        }
    }
}
