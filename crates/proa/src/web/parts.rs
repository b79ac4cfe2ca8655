//! Small pieces that many pages have.

use jiff::Timestamp;
use maud::{Markup, Render, html};

use super::Visit;
use super::layout::reason;
use crate::output::{brief, last_state};

pub const PAGE: usize = 50;

/// The colour of a phase or status of any kind.
pub fn tone(state: &str) -> &'static str {
    match &*state.to_ascii_lowercase() {
        "succeeded" | "complete" | "serving" | "ready" | "cached" => "good",
        "failed" | "metricsunavailable" | "not ready" => "bad",
        "running" => "busy",
        "pending" | "created" | "waiting" | "earlystopped" => "wait",
        _ => "off",
    }
}

pub fn badge(state: &str) -> Markup {
    let words = match state {
        "EarlyStopped" => "Stopped early",
        "MetricsUnavailable" => "No metric",
        "Created" => "Pending",
        other => other,
    };
    html! { span.badge.(tone(state)) { (words) } }
}

pub fn card(title: &str, content: Markup) -> Markup {
    card_with(title, html! {}, content)
}

/// `aside` stands opposite the title.
pub fn card_with(title: &str, aside: Markup, content: Markup) -> Markup {
    let id = title
        .to_lowercase()
        .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    html! { section.card id=(id) { header { h2 { (title) } .aside { (aside) } } (content) } }
}

/// A part of a page that the caller may lack the right to see.
pub fn or_why(content: anyhow::Result<Markup>) -> Markup {
    content.unwrap_or_else(|error| html! { p.muted { (reason(&error)) } })
}

pub fn empty(what: &str, next: Markup) -> Markup {
    html! { .empty { p { (what) } p.muted { (next) } } }
}

pub fn alert(tone: &str, text: &str) -> Markup {
    html! { @if !text.is_empty() { p.alert.(tone) { (cut(text, 2000)) } } }
}

pub fn stat(name: &str, value: impl Render, detail: impl Render) -> Markup {
    html! { .stat { .name { (name) } .value { (value) } .detail { (detail) } } }
}

pub fn table(headings: &[&str], rows: Markup) -> Markup {
    html! { .scroll { table { thead { tr { @for heading in headings { th scope="col" { (heading) } } } } tbody { (rows) } } } }
}

/// Names with their values. Those that have none are left out.
pub fn facts<N: Render, V: Render>(all: impl IntoIterator<Item = (N, V)>) -> Markup {
    let all = all.into_iter().map(|(name, value)| (name, value.render()));
    html! { dl { @for (name, value) in all.filter(|(_, value)| !value.0.is_empty()) { dt { (name) } dd { (value) } } } }
}

pub fn cut(text: &str, most: usize) -> String {
    match text.char_indices().nth(most) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}

/// A parameter's or a metric's value in a table, with more of it on hover.
pub fn value(text: &str) -> Markup {
    let short = cut(&brief(text), 40);
    html! { span title=[(short != text).then(|| cut(text, 300))] { (short) } }
}

/// Three significant digits.
pub fn number(value: f64) -> String {
    let rounded: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    match rounded == 0.0 || (1e-3..1e6).contains(&rounded.abs()) {
        true => (rounded + 0.0).to_string(),
        false => format!("{rounded:e}"),
    }
}

pub fn span(seconds: i64) -> String {
    match seconds {
        ..1 => "under 1 s".into(),
        1..60 => format!("{seconds} s"),
        60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        3600..86_400 => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
        _ => format!("{} d {} h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// How long something took, or has taken so far.
pub fn took(start: Option<Timestamp>, end: Option<Timestamp>) -> String {
    start.map_or(String::new(), |start| {
        span(end.unwrap_or_else(Timestamp::now).as_second() - start.as_second())
    })
}

pub fn when(time: Option<Timestamp>) -> Markup {
    let Some(time) = time else { return html! {} };
    let seconds = Timestamp::now().as_second() - time.as_second();
    let rough = match seconds.abs() {
        count @ ..60 => format!("{count} s"),
        count @ ..3600 => format!("{} min", count / 60),
        count @ ..172_800 => format!("{} h", count / 3600),
        count => format!("{} days", count / 86_400),
    };
    let text = match seconds {
        ..0 => format!("in {rough}"),
        0..60 => "just now".into(),
        _ => format!("{rough} ago"),
    };
    html! { time datetime=(time) title=(time) { (text) } }
}

/// Shares of a whole, each with its tone.
pub fn bar(parts: &[(&str, f64)], whole: f64, label: &str) -> Markup {
    let percent = |amount: f64| format!("{:.2}%", (100.0 * amount / whole.max(1e-9)).min(100.0));
    let starts = parts.iter().scan(0.0, |sum, (_, amount)| {
        Some(std::mem::replace(sum, *sum + amount))
    });
    html! {
        svg.bar role="img" aria-label=(label) {
            @for ((tone, amount), start) in parts.iter().zip(starts) {
                rect.(tone) x=(percent(start)) width=(percent(*amount)) height="100%" {}
            }
        }
    }
}

/// The page of `items` that the visit asks for, and the links to its neighbours.
pub fn paged<'a, T>(visit: &Visit, items: &'a [T]) -> (&'a [T], Markup) {
    let last = items.len().div_ceil(PAGE).max(1);
    let page = visit.query.get("page").parse().unwrap_or(1).clamp(1, last);
    let (start, end) = ((page - 1) * PAGE, items.len().min(page * PAGE));
    let to = |page: usize| visit.with(&[("page", &page.to_string())]);
    let links = html! {
        @if last > 1 {
            nav.pages aria-label="Pages of the table" {
                span.muted { (start + 1) "–" (end) " of " (items.len()) }
                @if page > 1 { a.button #previous href=(to(page - 1)) data-stay { "Previous" } }
                @if page < last { a.button #next href=(to(page + 1)) data-stay { "Next" } }
            }
        }
    };
    (&items[start..end], links)
}

pub const LOG_LINES: u32 = 500;

/// The end of a log, as a terminal would have left it.
pub fn log(bytes: &[u8]) -> Markup {
    let text = String::from_utf8_lossy(bytes);
    let lines: Vec<_> = text.lines().map(last_state).collect();
    let text = lines[lines.len().saturating_sub(LOG_LINES as usize)..].join("\n");
    html! {
        @if text.trim().is_empty() { p.muted { "It has printed nothing." } }
        @else { pre.log tabindex="0" aria-label="Log" { span { (console::strip_ansi_codes(&text)) } } }
    }
}
