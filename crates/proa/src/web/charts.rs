//! Line charts, which `chart.js` draws.

use maud::{Markup, html};
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Chart {
    /// The names of the axes.
    pub x: String,
    pub y: String,
    /// `x` is in seconds since 1970.
    pub time: bool,
    pub log: bool,
    pub series: Vec<Line>,
}

#[derive(Serialize)]
pub struct Line {
    pub name: String,
    pub shape: Shape,
    /// In ascending order of `x`, of which no two are equal.
    pub points: Vec<(f64, f64)>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Shape {
    Line,
    Steps,
    Dots,
    Guide,
}

/// Whether values span so many orders of magnitude that a linear scale would hide most of them.
pub fn wants_log(low: f64, high: f64) -> bool {
    low > 1e-20 && high < 1e20 && high / low > 300.0
}

pub fn bounds(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::INFINITY, f64::NEG_INFINITY), |(low, high), value| {
        (low.min(value), high.max(value))
    })
}

impl Chart {
    pub fn new(x: &str, y: &str, series: Vec<Line>) -> Self {
        Self {
            x: x.into(),
            y: y.into(),
            series,
            ..Self::default()
        }
    }

    pub fn with_fitting_scale(self) -> Self {
        let (low, high) = bounds(
            self.series
                .iter()
                .flat_map(|line| &line.points)
                .map(|(_, y)| *y),
        );
        Self {
            log: wants_log(low, high),
            ..self
        }
    }

    pub fn show(&self) -> Markup {
        let data = serde_json::to_string(self).expect("numbers and text are JSON");
        html! { .chart data-widget="chart" data-json=(data) role="img" aria-label={ (self.y) " by " (self.x) } {} }
    }
}
