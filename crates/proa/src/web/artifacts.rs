//! What a step's artifacts hold: metrics, matrices, curves, tables, Markdown and HTML.
//!
//! Invariant: an artifact's HTML is shown only in a frame that can run no script and reach no
//! other site, since its address holds the token.

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures::AsyncReadExt;
use http::{HeaderMap, header};
use maud::{Markup, PreEscaped, html};
use proa_api::json::{items, text_of};
use proa_api::katib::finite;
use proa_api::pipelines::Artifact;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde_json::Value;

use super::Visit;
use super::charts::{Chart, Line, Shape};
use super::layout::missing;
use super::parts::{cut, facts, number, value};
use crate::output::spread;
use crate::pipelines::Reader;

const PREVIEW_BYTES: u64 = 64 << 10;
/// Of a kfp 1.8 step's list of things to show, which holds them too.
const LISTING_BYTES: u64 = 16 << 20;
const MOST_ROWS: usize = 10;
const MOST_COLUMNS: usize = 30;
const MOST_CLASSES: usize = 40;
const MOST_PARTS: usize = 10;
const V1_LISTING: &str = "mlpipeline-ui-metadata";
const FRAME_POLICY: &str = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; font-src data:; frame-ancestors 'self'";

pub async fn preview(
    visit: &Visit,
    reader: &Reader<'_>,
    name: &str,
    artifact: &Artifact,
) -> anyhow::Result<Markup> {
    let (uri, metadata) = (&*artifact.uri, Value::Object(artifact.metadata.clone()));
    let link = |field: (&'static str, &str)| {
        visit.link(&format!("{}/file", visit.path), [("uri", uri), field])
    };
    let plain = artifact
        .metadata
        .iter()
        .filter(|(key, value)| !value.is_array() && !value.is_object() && *key != "display_name");
    let slices = items(&metadata["evaluationSlices"]).take(MOST_PARTS);
    // A file outside proa's store has only its metadata to show.
    let files = reader.files(uri).await.ok().flatten().unwrap_or_default();
    let content = match &files[..] {
        [only] if only.path.is_empty() && name == V1_LISTING => {
            let listing: Value =
                serde_json::from_slice(&start_of(reader, uri, LISTING_BYTES).await?)?;
            let parts = items(&listing["outputs"]).take(MOST_PARTS).enumerate();
            html! { @for (at, part) in parts { (v1_part(part, &link(("part", &at.to_string())))) } }
        }
        [only] if only.path.is_empty() => match &*artifact.schema_title {
            "system.HTML" => frame(&link(("path", ""))),
            kind => text(
                kind,
                &start_of(reader, uri, PREVIEW_BYTES).await?,
                only.bytes > PREVIEW_BYTES,
            ),
        },
        _ => html! {},
    };
    Ok(html! {
        @if plain.clone().next().is_some() { (facts(plain.take(50).map(|(key, one)| (cut(key, 80), value(&text_of(one)))))) }
        (classification(&metadata))
        @for slice in slices { p { b { (cut(&text_of(&slice["slice"]), 80)) } } (classification(&slice["sliceClassificationMetrics"])) }
        (content)
        @for file in files.iter().take(MOST_PARTS) {
            p.file { a href=(link(("path", &file.path))) download { "↓ " (cut(if file.path.is_empty() { name } else { &file.path }, 80)) } " " span.muted { (size(file.bytes)) } }
        }
        @if files.len() > MOST_PARTS { p.muted { "and " (files.len() - MOST_PARTS) " more, which " code { "proa fetch" } " copies" } }
    })
}

fn size(bytes: u64) -> String {
    let power = bytes.max(1).ilog(1024).min(3);
    format!(
        "{} {}",
        number(bytes as f64 / f64::from(1 << (10 * power))),
        ["bytes", "KiB", "MiB", "GiB"][power as usize]
    )
}

async fn start_of(reader: &Reader<'_>, uri: &str, most: u64) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    Box::pin(reader.open_file(uri, "").await?)
        .take(most)
        .read_to_end(&mut bytes)
        .await?;
    Ok(bytes)
}

/// An artifact's file to save, or for a frame to show.
pub async fn file(
    visit: &Visit,
    namespace: &str,
    name: &str,
    headers: &HeaderMap,
) -> anyhow::Result<Response> {
    let reader = Reader::new(visit.engine(), &visit.find("run", namespace, name).await?);
    let (uri, path) = (visit.query.get("uri"), visit.query.get("path"));
    let body = match visit.query.get("part").parse::<usize>() {
        Ok(at) => {
            let listing: Value =
                serde_json::from_slice(&start_of(&reader, uri, LISTING_BYTES).await?)?;
            Body::from(
                listing["outputs"][at]["source"]
                    .as_str()
                    .ok_or_else(missing)?
                    .to_owned(),
            )
        }
        Err(_) => Body::from_stream(futures::stream::try_unfold(
            Box::pin(reader.open_file(uri, path).await?),
            |mut file| async {
                let mut chunk = vec![0; 64 << 10];
                let length = file.read(&mut chunk).await?;
                chunk.truncate(length);
                std::io::Result::Ok((length > 0).then_some((chunk, file)))
            },
        )),
    };
    let last = if path.is_empty() { uri } else { path }
        .rsplit('/')
        .next()
        .unwrap_or_default();
    let saved = format!(
        "attachment; filename=\"{}\"",
        last.replace(
            |c: char| !c.is_ascii_alphanumeric() && !".-".contains(c),
            "_"
        )
    );
    let (kind, disposition) = match headers
        .get("sec-fetch-dest")
        .is_some_and(|place| place == "iframe")
    {
        true => ("text/html; charset=utf-8", "inline"),
        false => ("application/octet-stream", &*saved),
    };
    let head = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_DISPOSITION, disposition),
        (header::CONTENT_SECURITY_POLICY, FRAME_POLICY),
    ];
    Ok((head, body).into_response())
}

fn frame(link: &str) -> Markup {
    html! { iframe sandbox="" src=(link) title="The step's report" {} }
}

fn text(kind: &str, bytes: &[u8], is_cut: bool) -> Markup {
    let text = String::from_utf8_lossy(bytes);
    let text = text.trim_start_matches('\u{feff}');
    let whole_lines = text
        .rsplit_once('\n')
        .filter(|_| is_cut)
        .map_or(text, |(lines, _)| lines);
    let as_table = || {
        let rows = |separator| records(whole_lines, separator, MOST_ROWS + 2);
        let is_table = |rows: &Vec<Vec<String>>| {
            rows.len() > 1 && rows[0].len() > 1 && rows.iter().all(|row| row.len() == rows[0].len())
        };
        [b',', b'\t', b';']
            .into_iter()
            .map(rows)
            .find(is_table)
            .filter(|_| !text.starts_with(['{', '[']))
    };
    match kind {
        _ if bytes.contains(&0) || text.trim().is_empty() || kind == "system.Model" => html! {},
        "system.Markdown" => markdown(text),
        _ => as_table().map_or_else(
            || html! { pre.source tabindex="0" { (cut(text, 1500)) } },
            |rows| table(&rows[0], &rows[1..]),
        ),
    }
}

fn records(text: &str, separator: u8, most: usize) -> Vec<Vec<String>> {
    let reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(separator)
        .from_reader(text.as_bytes());
    reader
        .into_records()
        .flatten()
        .take(most)
        .map(|record| record.iter().map(str::to_owned).collect())
        .collect()
}

fn table(headings: &[String], rows: &[Vec<String>]) -> Markup {
    html! {
        .scroll { table.compact {
            thead { tr { @for heading in headings.iter().take(MOST_COLUMNS) { th scope="col" { (cut(heading, 40)) } } } }
            tbody { @for row in rows.iter().take(MOST_ROWS) { tr { @for cell in row.iter().take(MOST_COLUMNS) { td { (value(cell)) } } } } }
        } }
        @if rows.len() > MOST_ROWS { p.muted { "The first " (MOST_ROWS) " rows." } }
    }
}

/// HTML in it stays text, an image is its description, and only links to the web are links.
fn markdown(text: &str) -> Markup {
    let mut is_in_link = false;
    let events = Parser::new_ext(text, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH)
        .filter_map(|event| match event {
            Event::Html(markup) | Event::InlineHtml(markup) => Some(Event::Text(markup)),
            Event::Start(Tag::Image { .. }) | Event::End(TagEnd::Image) => None,
            Event::Start(Tag::Link { ref dest_url, .. }) => {
                is_in_link = ["https://", "http://"]
                    .iter()
                    .any(|scheme| dest_url.starts_with(scheme));
                is_in_link.then_some(event)
            }
            Event::End(TagEnd::Link) => is_in_link.then_some(event),
            // Alignment would be an inline style, which the page's policy forbids.
            Event::Start(Tag::Table(columns)) => Some(Event::Start(Tag::Table(
                vec![pulldown_cmark::Alignment::None; columns.len()],
            ))),
            other => Some(other),
        });
    let mut markup = String::new();
    pulldown_cmark::html::push_html(&mut markup, events);
    html! { .markdown { (PreEscaped(markup)) } }
}

/// What kfp 2's `ClassificationMetrics` logs.
fn classification(metrics: &Value) -> Markup {
    let matrix = &metrics["confusionMatrix"];
    let classes: Vec<_> = items(&matrix["annotationSpecs"])
        .map(|class| text_of(&class["displayName"]))
        .collect();
    let count = |actual: usize, predicted: usize| {
        matrix["rows"][actual]["row"][predicted]
            .as_f64()
            .unwrap_or(0.0)
    };
    let points = items(&metrics["confidenceMetrics"]).filter_map(|point| {
        point["falsePositiveRate"]
            .as_f64()
            .zip(point["recall"].as_f64())
    });
    html! { (confusion(&classes, count)) (roc(points.collect())) }
}

fn confusion(classes: &[String], count: impl Fn(usize, usize) -> f64) -> Markup {
    let shown = classes.len().min(MOST_CLASSES);
    let most = (0..shown * shown)
        .map(|at| count(at / shown, at % shown))
        .fold(1e-9, f64::max);
    html! { @if shown > 0 {
        .scroll { table.matrix {
            caption { "Confusion matrix: true classes down, predicted across" @if shown < classes.len() { " (the first " (shown) ")" } }
            thead { tr { td {} @for class in &classes[..shown] { th scope="col" { (cut(class, 14)) } } } }
            tbody { @for (actual, class) in classes[..shown].iter().enumerate() { tr {
                th scope="row" { (cut(class, 14)) }
                @for predicted in 0..shown { @let count = count(actual, predicted); td class={ "heat" ((4.0 * count / most).ceil().max(0.0)) } { (value(&count.to_string())) } }
            } } }
        } }
    } }
}

fn roc(mut points: Vec<(f64, f64)>) -> Markup {
    points.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
    let area: f64 = points
        .windows(2)
        .map(|pair| (pair[1].0 - pair[0].0) * pair[0].1.midpoint(pair[1].1))
        .sum();
    // A chart takes one value for each place, and the curve rises straight up in places.
    let apart = spread(&points, 300)
        .zip(0..)
        .map(|((x, y), at)| (x + f64::from(at) * 1e-9, *y));
    let lines = vec![
        Line {
            name: "chance".into(),
            shape: Shape::Guide,
            points: vec![(0.0, 0.0), (1.0, 1.0)],
        },
        Line {
            name: "ROC".into(),
            shape: Shape::Line,
            points: apart.collect(),
        },
    ];
    html! { @if points.len() > 1 { p.muted { "ROC curve, with an area of " (format!("{area:.3}")) } (Chart::new("false positive rate", "true positive rate", lines).show()) } }
}

/// One entry of a kfp 1.8 step's `mlpipeline-ui-metadata`.
fn v1_part(part: &Value, link: &str) -> Markup {
    let kind = part["type"].as_str().unwrap_or_default();
    let source = part["source"].as_str().unwrap_or_default();
    let texts = |list: &Value| items(list).map(text_of).collect::<Vec<_>>();
    let rows = |most| records(source, b',', most);
    let column = |name: &str| items(&part["schema"]).position(|one| one["name"] == name);
    match kind {
        _ if part["storage"] != "inline" => {
            html! { p.muted { "A " (cut(kind, 30)) " is at " code { (cut(source, 200)) } ". Only inline ones are shown." } }
        }
        "markdown" => markdown(&cut(source, PREVIEW_BYTES as usize)),
        "web-app" => frame(link),
        "table" => table(&texts(&part["header"]), &rows(MOST_ROWS + 1)),
        "confusion_matrix" => {
            let (classes, rows) = (texts(&part["labels"]), rows(100_000));
            let counts: std::collections::HashMap<_, _> = rows
                .iter()
                .filter_map(|row| Some(((row.first()?, row.get(1)?), finite(row.get(2)?)?)))
                .collect();
            confusion(&classes, |actual, predicted| {
                counts
                    .get(&(&classes[actual], &classes[predicted]))
                    .copied()
                    .unwrap_or(0.0)
            })
        }
        "roc" => {
            let at = |row: &Vec<String>, name| finite(row.get(column(name)?)?);
            roc(rows(usize::MAX)
                .iter()
                .filter_map(|row| at(row, "fpr").zip(at(row, "tpr")))
                .collect())
        }
        _ => html! { p.muted { "A " (cut(kind, 30)) " cannot be shown here." } },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn markdown_brings_no_markup_of_its_own() {
        let shown = markdown("<script>a</script>\n\n*b* <b onclick=c> [d](javascript:e) ![f](http://g/h.png) [i](https://j)\n\n|k|\n|-:|\n|l|").0;
        for absent in ["<script", "<b ", "javascript", "<img", "style="] {
            assert!(!shown.contains(absent), "{absent} in {shown}");
        }
        for present in [
            "&lt;script&gt;",
            "<em>b</em>",
            r#"<a href="https://j">i</a>"#,
            "<td>l</td>",
        ] {
            assert!(shown.contains(present), "{present} not in {shown}");
        }
    }
}
