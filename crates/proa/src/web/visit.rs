//! One request for a page: what it asks for, and links that start from it.

use http::request::Parts;
use kube::Api;
use kube::api::{DynamicObject, ListParams};
use proa_api::metadata::{is_dns_label, is_dns_name};
use proa_control::is_status;
use proa_registry::Prefix;

use super::{ROOT, Site, layout};
use crate::client::Engine;
use crate::objects::{self, Object};

/// A query, or the fields of a form.
#[derive(Clone, Default)]
pub struct Fields(pub Vec<(String, String)>);

impl Fields {
    pub fn parse(bytes: &[u8]) -> Self {
        Self(serde_urlencoded::from_bytes(bytes).unwrap_or_default())
    }

    /// Empty if absent.
    pub fn get(&self, name: &str) -> &str {
        self.0
            .iter()
            .find(|(key, _)| key == name)
            .map_or("", |(_, value)| value)
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0
            .iter()
            .filter(move |(key, value)| key == name && !value.is_empty())
            .map(|(_, value)| &**value)
    }
}

pub struct Visit {
    pub(super) site: &'static Site,
    base: String,
    /// Below [`ROOT`].
    pub path: String,
    pub query: Fields,
}

impl Visit {
    pub(super) fn new(site: &'static Site, head: &Parts) -> Self {
        let prefix = head.extensions.get().map_or("", |Prefix(prefix)| prefix);
        Self {
            site,
            base: format!("{prefix}{ROOT}"),
            path: head
                .uri
                .path()
                .strip_prefix(ROOT)
                .unwrap_or_default()
                .into(),
            query: Fields::parse(head.uri.query().unwrap_or_default().as_bytes()),
        }
    }

    pub fn engine(&self) -> &'static Engine {
        &self.site.engine
    }

    pub fn url(&self, path: &str) -> String {
        format!("{}{path}", self.base)
    }

    /// Fields with no value are left out.
    pub fn link<'a>(
        &self,
        path: &str,
        query: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> String {
        let query: Vec<_> = query
            .into_iter()
            .filter(|(_, value)| !value.is_empty())
            .collect();
        let query = serde_urlencoded::to_string(query).expect("pairs of text make a query");
        format!(
            "{}{}{query}",
            self.url(path),
            if query.is_empty() { "" } else { "?" }
        )
    }

    /// This page with some fields replaced, from the top of its table unless they say otherwise.
    pub fn with(&self, changes: &[(&str, &str)]) -> String {
        let is_kept = |(key, _): &(&str, &str)| {
            *key != "page" && changes.iter().all(|(changed, _)| changed != key)
        };
        self.link(
            &self.path,
            self.fields().filter(is_kept).chain(changes.iter().copied()),
        )
    }

    pub fn fields(&self) -> impl Iterator<Item = (&str, &str)> {
        self.query.0.iter().map(|(key, value)| (&**key, &**value))
    }

    pub async fn find(&self, kind: &str, namespace: &str, name: &str) -> anyhow::Result<Object> {
        if !is_dns_label(namespace) || !is_dns_name(name) {
            return Err(layout::missing());
        }
        let kind = objects::kind(kind)?;
        let stored = objects::api(self.engine(), kind, Some(namespace))
            .get(name)
            .await?;
        Ok(Object { kind, stored })
    }

    /// Objects of every namespace, or of one where that is all that the caller may list.
    pub async fn widest(&self, kind: &str) -> anyhow::Result<Api<DynamicObject>> {
        let (site, kind) = (self.site, objects::kind(kind)?);
        let all = objects::api(&site.engine, kind, None);
        if site.shows_all
            && (site.engine.is_local()
                || !all
                    .list_metadata(&ListParams::default().limit(1))
                    .await
                    .is_err_and(|error| is_status(&error, 403)))
        {
            return Ok(all);
        }
        Ok(objects::api(&site.engine, kind, Some(&site.namespace)))
    }
}
