//! The pages. They are a client, as the commands are, of the local engine or of a cluster.
//!
//! Invariants:
//! - Users' text reaches a page only through maud's escaping, or as JSON in an attribute.
//! - A page shows a bounded part of history.
//! - A GET changes nothing. Whoever mounts the routes guards them.

mod actions;
mod artifacts;
mod assets;
mod charts;
mod comparisons;
mod curves;
mod deployment;
mod experiment;
mod forms;
mod graph;
mod home;
mod layout;
mod lineage;
mod lists;
mod load;
mod mirror;
mod models;
mod object;
mod parts;
mod plots;
mod run;
mod scheduler;
mod selection;
mod step;
mod trials;
mod visit;
mod work;

use axum::Router;
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::any;
use http::{HeaderValue, Method, header};
use proa_node::{Caller, Node};

use crate::client::Engine;
use crate::objects::Object;
use crate::objects::machine::Machine;
pub use layout::locked;
use mirror::{Mirror, Recent};
use visit::Visit;

pub const ROOT: &str = "/ui";

const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
    connect-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// What all visits share.
struct Site {
    engine: Engine,
    /// Absent on a cluster.
    node: Option<Node>,
    /// The only namespace to show, or else the one for a caller who may not see them all.
    namespace: String,
    shows_all: bool,
    work: Recent<Mirror<work::Work>>,
    pods: Recent<Mirror<scheduler::Tenant>>,
    nodes: Recent<Mirror<Machine>>,
    trials: Recent<Mirror<proa_tuning::export::Row>>,
    importance: Recent<experiment::Importance>,
    curves: Recent<curves::Kept>,
    logs: Recent<maud::Markup>,
    runs: Recent<run::Known>,
    loads: Recent<load::History>,
}

impl Site {
    /// The folder and environment of work that a page starts.
    async fn caller(&self) -> anyhow::Result<Caller> {
        Ok(match &self.node {
            Some(node) => node.default_caller().await?,
            None => Caller::current()?,
        })
    }
}

pub fn routes(engine: Engine, node: Option<Node>, namespace: &str, shows_all: bool) -> Router {
    // It lasts as long as the process, and what it remembers expires by itself.
    let site: &'static Site = Box::leak(Box::new(Site {
        engine,
        node,
        namespace: namespace.into(),
        shows_all,
        work: Recent::of(8),
        pods: Recent::of(1),
        nodes: Recent::of(1),
        trials: Recent::of(8),
        importance: Recent::of(64),
        curves: Recent::of(256),
        logs: Recent::of(32),
        runs: Recent::of(8),
        loads: Recent::of(64),
    }));
    let paths = [ROOT.into(), format!("{ROOT}/"), format!("{ROOT}/{{*rest}}")];
    paths
        .iter()
        .fold(Router::new(), |routes, path| {
            routes.route(path, any(answer))
        })
        .with_state(site)
}

/// The page of a stored object, below [`ROOT`].
pub fn page_of(object: &Object) -> String {
    let name = object.stored.metadata.name.as_deref().unwrap_or_default();
    format!("/{}/{}/{name}", object.kind.plural, object.namespace())
}

async fn answer(State(site): State<&'static Site>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let visit = Visit::new(site, &head);
    let segments: Vec<&str> = visit
        .path
        .split('/')
        .filter(|part| !part.is_empty())
        .collect();
    let answer = match (&head.method, &segments[..]) {
        (&Method::POST, ["actions", verb]) => Ok(actions::take(&visit, verb, body).await),
        (&Method::GET, ["assets", path @ ..]) => assets::file(&path.join("/"), &head.headers),
        (&Method::GET, ["experiments", namespace, name, "export"]) => {
            trials::export(&visit, namespace, name).await
        }
        (&Method::GET, ["runs", namespace, name, "file"]) => {
            artifacts::file(&visit, namespace, name, &head.headers).await
        }
        (&Method::GET, []) if visit.path.is_empty() => {
            Ok(Redirect::to(&visit.url("/")).into_response())
        }
        (&Method::GET, _) => page(&visit, &segments)
            .await
            .map(|page| page.show(&visit).into_response()),
        _ => Err(layout::missing()),
    };
    let mut response = answer.unwrap_or_else(|error| layout::failure(&visit, &error));
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::CACHE_CONTROL, "no-store"),
        // The token is in the address.
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        response
            .headers_mut()
            .entry(name)
            .or_insert(HeaderValue::from_static(value));
    }
    response
}

async fn page(visit: &Visit, segments: &[&str]) -> anyhow::Result<layout::Page> {
    // Each names an object, and goes into a request's path.
    if !segments
        .iter()
        .all(|part| proa_api::metadata::is_dns_name(part))
    {
        return Err(layout::missing());
    }
    match *segments {
        [] => home::page(visit).await,
        ["experiments"] => lists::experiments(visit).await,
        ["experiments", namespace, name] => experiment::page(visit, namespace, name).await,
        ["experiments", namespace, name, "compare"] => {
            comparisons::trials(visit, namespace, name).await
        }
        ["runs"] => lists::runs(visit).await,
        ["runs", "compare"] => comparisons::runs(visit).await,
        ["runs", namespace, name] => run::page(visit, namespace, name).await,
        ["schedules"] => lists::schedules(visit).await,
        ["models"] => models::list(visit).await,
        ["models", namespace, name] => models::page(visit, namespace, name).await,
        ["models", namespace, name, "deploy"] => deployment::page(visit, namespace, name).await,
        ["scheduler"] => scheduler::page(visit).await,
        ["submit"] => Ok(forms::submit_page(visit).await),
        [kind, namespace, name] => object::page(visit, kind, namespace, name).await,
        _ => Err(layout::missing()),
    }
}
