//! Tables, objects, problems and the log as they are printed.

use std::io::{self, Write};

use console::{Alignment, measure_text_width, pad_str, style};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use proa_api::json::text_of;
use proa_api::katib::NameValue;
use proa_api::spreadsheet::inert;
use proa_api::{Problem, Severity};
use serde::Serialize;
use serde_json::Value;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::cli::Format;

pub fn log_to_stderr() {
    let levels = Targets::new()
        .with_default(LevelFilter::INFO)
        // It repeats, at every try, what `proa_control::changes` says once.
        .with_target("kube_runtime::watcher", LevelFilter::OFF);
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        // Reporting that the log cannot be written, as on a full disk, would panic.
        .log_internal_errors(false)
        .finish()
        .with(levels)
        .init();
}

/// Text from users or their programs, on one line and unable to steer the terminal.
pub fn plain(text: &str) -> String {
    console::strip_ansi_codes(text).replace(char::is_control, " ")
}

/// As [`plain`], for a message that ends in lines of a log.
pub fn plain_lines(text: &str) -> String {
    text.lines().map(plain).collect::<Vec<_>>().join("\n")
}

/// A line of a log as a terminal would have left it: of a progress bar, only its last state.
pub fn last_state(line: &str) -> &str {
    line.rsplit('\r')
        .find(|part| !part.is_empty())
        .unwrap_or_default()
}

/// Aligned columns, each line starting with `indent`.
pub fn table(indent: &str, rows: &[Vec<String>]) -> io::Result<()> {
    let mut widths = vec![0; rows.iter().map(Vec::len).max().unwrap_or(0)];
    for (column, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
        widths[column] = widths[column].max(measure_text_width(&plain(cell)));
    }
    let mut out = io::BufWriter::new(io::stdout().lock());
    for row in rows {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, width)| pad_str(&plain(cell), *width, Alignment::Left, None).into_owned());
        writeln!(
            out,
            "{indent}{}",
            cells.collect::<Vec<_>>().join("   ").trim_end()
        )?;
    }
    out.flush()
}

/// A table under a title. Nothing, if it has no rows.
pub fn section(title: &str, rows: Vec<Vec<String>>) -> anyhow::Result<()> {
    if !rows.is_empty() {
        outln!("\n{title}:")?;
        table("  ", &rows)?;
    }
    Ok(())
}

/// A table of [`fact`]s, less those that have no value.
pub fn facts(mut facts: Vec<Vec<String>>) -> io::Result<()> {
    facts.retain(|fact| !fact[1].is_empty());
    table("", &facts)
}

pub fn fact(name: &str, value: impl Into<String>) -> Vec<String> {
    vec![format!("{name}:"), value.into()]
}

pub fn time(time: Option<&Time>) -> String {
    time.map_or(String::new(), |Time(time)| time.to_string())
}

/// A field of a record as text, which is empty if the field is absent.
pub fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        value => text_of(value),
    }
}

/// `3 succeeded, 1 failed`, or `none` if every count is zero.
pub fn tally(counts: &[(u64, &str)], none: &str) -> String {
    let told: Vec<String> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, what)| format!("{count} {what}"))
        .collect();
    if told.is_empty() {
        none.into()
    } else {
        told.join(", ")
    }
}

/// Ends with a line feed.
pub fn render(object: &impl Serialize, format: Format) -> anyhow::Result<String> {
    Ok(match format {
        Format::Json => serde_json::to_string_pretty(object)? + "\n",
        Format::Yaml => serde_saphyr::to_string(object)?,
    })
}

pub fn object(object: &impl Serialize, format: Format) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(render(object, format)?.as_bytes())?)
}

pub fn list(items: impl IntoIterator<Item = impl Serialize>, format: Format) -> anyhow::Result<()> {
    let mut list = List::new(format);
    items.into_iter().try_for_each(|item| list.push(&item))?;
    list.end()
}

/// Prints a `List` one item at a time, so that its length costs no memory.
pub struct List {
    format: Format,
    is_empty: bool,
}

impl List {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            is_empty: true,
        }
    }

    pub fn push(&mut self, item: &impl Serialize) -> anyhow::Result<()> {
        let (lead, indent) = match (self.format, std::mem::take(&mut self.is_empty)) {
            (Format::Json, true) => (
                "{\n  \"apiVersion\": \"v1\",\n  \"kind\": \"List\",\n  \"items\": [\n    ",
                "\n    ",
            ),
            (Format::Json, false) => (",\n    ", "\n    "),
            (Format::Yaml, true) => ("apiVersion: v1\nkind: List\nitems:\n- ", "\n  "),
            (Format::Yaml, false) => ("\n- ", "\n  "),
        };
        let text = render(item, self.format)?;
        Ok(write!(
            io::stdout(),
            "{lead}{}",
            text.strip_suffix('\n')
                .unwrap_or(&text)
                .replace('\n', indent)
        )?)
    }

    pub fn end(self) -> anyhow::Result<()> {
        match self.format {
            _ if self.is_empty => object(
                &serde_json::json!({"apiVersion": "v1", "kind": "List", "items": []}),
                self.format,
            ),
            Format::Json => Ok(outln!("\n  ]\n}}")?),
            Format::Yaml => Ok(outln!()?),
        }
    }
}

/// `place` says where the problem is, such as a file, line and field.
pub fn problem(place: &str, problem: &Problem) {
    let (label, indent) = match problem.severity {
        Severity::Error => (style("error").red(), " "),
        Severity::Warning => (style("warning").yellow(), "   "),
    };
    let message = plain(&format!("{place}: {}", problem.message));
    note!(
        "{}: {message}\n{indent}help: {}",
        label.for_stderr().bold(),
        plain(&problem.help)
    );
}

/// A file's problems, each with its line, in the order of the lines.
pub fn problems_by_line<'a>(file: &str, found: impl Iterator<Item = (usize, &'a Problem)>) {
    let mut found: Vec<_> = found.collect();
    found.sort_by_key(|(line, _)| *line);
    for (line, one) in found {
        let place = format!("{file}:{line}: {}", one.field);
        problem(place.trim_end_matches(": "), one);
    }
}

/// `a=1 b=2`, with each value passed through `spell`.
pub fn assignments(assignments: &[NameValue], spell: fn(&str) -> String) -> String {
    let pairs: Vec<String> = assignments
        .iter()
        .map(|NameValue { name, value }| format!("{name}={}", spell(value)))
        .collect();
    plain(&pairs.join(" "))
}

/// A long decimal to six significant digits; anything else as it is.
pub fn brief(value: &str) -> String {
    let number = proa_api::katib::finite(value).filter(|_| value.len() > 10 && value.contains('.'));
    let rounded = number.and_then(|number| format!("{number:.5e}").parse::<f64>().ok());
    rounded.map_or_else(|| value.to_owned(), |number| format!("{number:?}"))
}

/// At most `most` of the items, evenly spread, with the first and the last.
pub fn spread<T>(items: &[T], most: usize) -> impl Iterator<Item = &T> + Clone {
    let count = items.len().min(most);
    (0..count).map(move |place| &items[place * (items.len() - 1) / (count - 1).max(1)])
}

pub fn csv(rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>) -> anyhow::Result<()> {
    Ok(io::stdout().write_all(&csv_bytes(rows)?)?)
}

pub fn csv_bytes(
    rows: impl IntoIterator<Item = impl IntoIterator<Item = String>>,
) -> anyhow::Result<Vec<u8>> {
    let mut csv = csv::Writer::from_writer(Vec::new());
    for row in rows {
        csv.write_record(row.into_iter().map(inert))?;
    }
    Ok(csv.into_inner()?)
}
