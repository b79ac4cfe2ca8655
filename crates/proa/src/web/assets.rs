//! The styles and scripts, which are built into the binary.

use axum::response::{IntoResponse, Response};
use http::{HeaderMap, StatusCode, header};
use sha2::{Digest, Sha256};

macro_rules! files {
    ($($name:literal),*) => {
        [$(($name, include_str!(concat!("assets/", $name)))),*]
    };
}

const FILES: [(&str, &str); 13] = files![
    "actions.js",
    "app.css",
    "app.js",
    "brush.js",
    "chart.js",
    "graph.js",
    "icon.svg",
    "live.js",
    "theme.js",
    "vendor/dagre.js",
    "vendor/idiomorph.js",
    "vendor/uplot.css",
    "vendor/uplot.js"
];

pub fn file(path: &str, headers: &HeaderMap) -> anyhow::Result<Response> {
    let (_, text) = FILES
        .iter()
        .find(|(name, _)| *name == path)
        .ok_or_else(super::layout::missing)?;
    let kind = match path.rsplit('.').next() {
        Some("css") => "text/css",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript",
    };
    let tag = format!("\"{}\"", hex::encode(&Sha256::digest(text)[..8]));
    let is_known = headers
        .get(header::IF_NONE_MATCH)
        .is_some_and(|known| *known == tag);
    let head = [
        (header::CONTENT_TYPE, kind),
        (header::CACHE_CONTROL, "no-cache"),
        (header::ETAG, &tag),
    ];
    Ok(match is_known {
        true => (StatusCode::NOT_MODIFIED, head).into_response(),
        false => (head, *text).into_response(),
    })
}
