//! This machine as the place of the registry.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use futures::future::BoxFuture;
use http::{HeaderMap, StatusCode};
use proa_artifacts::{Key, Store};
use proa_node::Settings;
use proa_registry::{Policy, Right, Site};
use serde_json::Value;

use super::{serving, site};
use crate::home::Home;

pub struct Machine {
    pub home: Home,
    /// What `proa server` was given, in place of the file that the settings name.
    pub environments: Option<PathBuf>,
    pub files: Arc<site::Machine>,
    pub network: Arc<serving::Machine>,
}

pub fn policy(home: &Home, environments: Option<&Path>) -> Result<Policy, String> {
    let settings = Settings::of_home(home.path()).map_err(|error| error.to_string())?;
    Policy::load(settings.serving(), home.path(), environments)
}

impl Site for Machine {
    fn policy(&self) -> Result<Policy, String> {
        policy(&self.home, self.environments.as_deref())
    }

    fn store(&self) -> &Store {
        proa_pipelines::Site::store(&*self.files)
    }

    fn root(&self, namespace: &str) -> Key {
        proa_pipelines::Site::root(&*self.files, namespace)
    }

    fn locate(&self, _: &str, uri: &str) -> Option<Key> {
        self.store()
            .key_of(uri.strip_prefix("file://").unwrap_or(uri))
    }

    fn address(&self, service: &Value) -> Option<SocketAddr> {
        proa_serving::Site::address(&*self.network, service)
    }

    /// The listeners have already asked for the token.
    fn permit<'a>(
        &'a self,
        _: &'a HeaderMap,
        _: &'a str,
        _: Right,
    ) -> BoxFuture<'a, Result<(), (StatusCode, String)>> {
        Box::pin(std::future::ready(Ok(())))
    }
}
