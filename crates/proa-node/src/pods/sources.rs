//! The ConfigMaps and Secrets that one Pod names. Each is read once, before it starts.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Api, Client};
use proa_api::choices;
use proa_control::retrying;
use tokio::sync::watch;
use tokio::time::Instant;

use super::prepare::Waiting;
use crate::reasons::{self, Failure};

/// A file's objects are applied one by one, and the Pod's may come first.
const PATIENCE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(200);

pub type Data = Arc<BTreeMap<String, Vec<u8>>>;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Source {
    ConfigMap(String),
    Secret(String),
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Source::ConfigMap(name) => write!(f, "ConfigMap `{name}`"),
            Source::Secret(name) => write!(f, "Secret `{name}`"),
        }
    }
}

pub struct Sources<'a> {
    client: &'a Client,
    namespace: &'a str,
    waiting: &'a watch::Sender<Waiting>,
    read: HashMap<Source, Data>,
    patience: Duration,
}

impl<'a> Sources<'a> {
    pub fn new(
        client: &'a Client,
        namespace: &'a str,
        waiting: &'a watch::Sender<Waiting>,
    ) -> Sources<'a> {
        Sources {
            client,
            namespace,
            waiting,
            read: HashMap::new(),
            patience: PATIENCE,
        }
    }

    /// Does not wait for what is missing.
    pub fn impatient(self) -> Self {
        Self {
            patience: Duration::ZERO,
            ..self
        }
    }

    /// Every key. An optional source that is missing has none.
    pub async fn all(&mut self, source: &Source, optional: Option<bool>) -> Result<Data, Failure> {
        if let Some(data) = self.read.get(source) {
            return Ok(data.clone());
        }
        let deadline = Instant::now() + self.patience;
        loop {
            if let Some(data) = retrying("read a Pod's configuration", || self.fetch(source)).await
            {
                return Ok(self.read.entry(source.clone()).or_insert(data).clone());
            }
            if optional == Some(true) {
                return Ok(Data::default());
            }
            let message = format!(
                "{source} is not in namespace `{}`; create it, or mark it `optional`",
                self.namespace
            );
            if Instant::now() >= deadline {
                return Err(Failure::config(message));
            }
            self.waiting.send_replace(Waiting {
                reason: reasons::CONFIG_ERROR,
                message,
            });
            tokio::time::sleep(RETRY).await;
        }
    }

    pub async fn key(
        &mut self,
        source: &Source,
        key: &str,
        optional: Option<bool>,
    ) -> Result<Option<Vec<u8>>, Failure> {
        let data = self.all(source, optional).await?;
        match data.get(key) {
            None if optional != Some(true) => Err(Failure::config(format!(
                "{source} has no key `{key}`; {}",
                choices(key, data.keys().map(String::as_str))
            ))),
            value => Ok(value.cloned()),
        }
    }

    async fn fetch(&self, source: &Source) -> kube::Result<Option<Data>> {
        let (Source::ConfigMap(name) | Source::Secret(name)) = source;
        // The name becomes part of a URL.
        if !proa_api::metadata::is_dns_name(name) {
            return Ok(None);
        }
        let (client, namespace) = (self.client.clone(), self.namespace);
        let found = match source {
            Source::ConfigMap(_) => Api::<ConfigMap>::namespaced(client, namespace)
                .get_opt(name)
                .await?
                .map(|m| (m.data, m.binary_data)),
            Source::Secret(_) => Api::<Secret>::namespaced(client, namespace)
                .get_opt(name)
                .await?
                .map(|s| (s.string_data, s.data)),
        };
        Ok(found.map(|(text, bytes)| {
            let text = text
                .into_iter()
                .flatten()
                .map(|(key, value)| (key, value.into_bytes()));
            Arc::new(
                bytes
                    .into_iter()
                    .flatten()
                    .map(|(key, value)| (key, value.0))
                    .chain(text)
                    .collect(),
            )
        }))
    }
}
