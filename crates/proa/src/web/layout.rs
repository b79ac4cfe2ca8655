//! What surrounds every page, and the pages that say why there is none.

use axum::response::{Html, IntoResponse, Response};
use base64::Engine as _;
use http::{StatusCode, header};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

use super::Visit;
use super::parts::empty;
use crate::exit::Exit;
use crate::place::Host;

const SECTIONS: [(&str, &str); 6] = [
    ("/", "Home"),
    ("/experiments", "Experiments"),
    ("/runs", "Runs"),
    ("/schedules", "Schedules"),
    ("/models", "Models"),
    ("/scheduler", "Scheduler"),
];

#[derive(Default)]
pub struct Page {
    pub title: String,
    /// The path of its entry in the menu.
    pub section: &'static str,
    /// The pages above it, each with its path.
    pub trail: Vec<(String, String)>,
    /// Beside the title, and opposite it.
    pub badge: Markup,
    pub actions: Markup,
    pub body: Markup,
    /// It is a form, which no update may disturb.
    pub is_still: bool,
}

impl Page {
    pub fn new(section: &'static str, title: impl Into<String>, body: Markup) -> Self {
        Self {
            title: title.into(),
            section,
            body,
            ..Self::default()
        }
    }

    pub fn show(self, visit: &Visit) -> Html<String> {
        let asset = |name: &str| visit.url(&format!("/assets/{name}"));
        let section = SECTIONS
            .iter()
            .find(|(path, _)| *path == self.section && *path != visit.path);
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · proa" }
                    link rel="icon" href=(asset("icon.svg"));
                    link rel="stylesheet" href=(asset("vendor/uplot.css"));
                    link rel="stylesheet" href=(asset("app.css"));
                    script src=(asset("theme.js")) {}
                    script type="module" src=(asset("app.js")) {}
                }
                body {
                    a.skip href="#main" { "Skip to the content" }
                    header.top {
                        a.brand href=(visit.url("/")) { img src=(asset("icon.svg")) alt="" width="22" height="22"; "proa" }
                        nav aria-label="Sections" {
                            @for (path, name) in SECTIONS {
                                a href=(visit.url(path)) aria-current=[(path == self.section).then_some("page")] { (name) }
                            }
                        }
                        .tools {
                            @if let Host::Cluster(cluster) = &visit.engine().host { span.chip title="The cluster" { (cluster.name) } }
                            a.button href=(visit.url("/submit")) { "Submit a file" }
                            button #theme type="button" aria-label="Switch between light and dark" title="Light or dark" { "◐" }
                        }
                    }
                    p #paused role="status" hidden { "Updates wait while text is selected." }
                    p #offline role="status" hidden { "proa does not answer. This page goes on when " code { "proa ui" } " has started it again." }
                    main #main data-live[!self.is_still] {
                        .heading {
                            div {
                                @if let Some((path, name)) = section {
                                    nav.trail aria-label="Pages above this one" {
                                        a href=(visit.url(path)) { (name) }
                                        @for (name, path) in &self.trail { " / " a href=(visit.url(path)) { (name) } }
                                    }
                                }
                                h1 { span { (self.title) } (self.badge) }
                            }
                            .actions { (self.actions) }
                        }
                        output #said {}
                        (self.body)
                    }
                    dialog #confirm aria-labelledby="question" {
                        form method="dialog" {
                            p #question {}
                            .actions { button value="" autofocus { "Keep it" } button.danger value="yes" {} }
                        }
                    }
                }
            }
        };
        Html(page.into_string())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("There is no such page.")]
struct Missing;

pub fn missing() -> anyhow::Error {
    Missing.into()
}

/// What went wrong, in the words of whoever refused.
pub fn reason(error: &anyhow::Error) -> String {
    match (error.downcast_ref(), error.downcast_ref()) {
        (Some(kube::Error::Api(status)), _) => status.message.clone(),
        (_, Some(Exit::BadInput { message, help })) if !help.is_empty() => {
            format!("{message}; {help}")
        }
        _ => error.root_cause().to_string(),
    }
}

pub fn failure(visit: &Visit, error: &anyhow::Error) -> Response {
    let code = match error.downcast_ref() {
        Some(kube::Error::Api(status)) => {
            StatusCode::from_u16(status.code).unwrap_or(StatusCode::BAD_GATEWAY)
        }
        _ if error.is::<Missing>() || error.is::<Exit>() => StatusCode::NOT_FOUND,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    let body = html! { section.card { (empty(&reason(error), html! { a href=(visit.url("/")) { "Back to the home page" } })) } };
    let title = match code {
        StatusCode::NOT_FOUND => "Not found",
        StatusCode::FORBIDDEN => "Not allowed",
        _ => "Not available",
    };
    (code, Page::new("", title, body).show(visit)).into_response()
}

/// The answer to a link without the token. A browser that has been given that goes on by itself.
pub fn locked() -> Response {
    const SCRIPT: &str = r"const prefix = localStorage.getItem('prefix');
        const path = prefix + location.pathname.replace(/^\/t\/\w+/, '');
        if (prefix && path !== location.pathname) location.replace(path + location.search);";
    const STYLE: &str = "html { color-scheme: light dark; font: 1.1rem/1.6 system-ui; margin: 20vh 1rem; text-align: center }";
    let [script, style] = [SCRIPT, STYLE]
        .map(|text| base64::engine::general_purpose::STANDARD.encode(Sha256::digest(text)));
    let policy = format!(
        "default-src 'none'; script-src 'sha256-{script}'; style-src 'sha256-{style}'; img-src data:; frame-ancestors 'none'"
    );
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head { meta charset="utf-8"; title { "proa" } link rel="icon" href="data:,"; style { (PreEscaped(STYLE)) } script { (PreEscaped(SCRIPT)) } }
            body { h1 { "A token is needed" } p { "Run " code { "proa ui" } ". After that, this link works in that browser." } }
        }
    };
    (
        StatusCode::UNAUTHORIZED,
        [(header::CONTENT_SECURITY_POLICY, policy)],
        Html(page.into_string()),
    )
        .into_response()
}
