//! This machine as a place for pipelines. A URI is a path, and the store is the file system.

use std::collections::BTreeMap;

use anyhow::Context;
use futures::future::BoxFuture;
use http::HeaderMap;
use kube::ResourceExt;
use proa_api::keys;
use proa_api::pipelines::Run;
use proa_artifacts::{Key, Store};
use proa_node::Node;
use proa_pipelines::{Denied, Right, Site};
use proa_shim::files::Plan;
use serde_json::Value;

use crate::home::Home;
use crate::objects::has_caller;

pub struct Machine {
    store: Store,
    artifacts: Key,
    node: Node,
    outside: kube::Client,
}

impl Machine {
    pub fn new(home: &Home, node: Node, outside: kube::Client) -> anyhow::Result<Self> {
        let store = Store::disk();
        let artifacts = home.path().canonicalize()?.join("artifacts");
        let artifacts = (artifacts.to_str().and_then(|path| store.key_of(path)))
            .context("the state directory's path is not UTF-8 text; set PROA_HOME to another")?;
        Ok(Self {
            store,
            artifacts,
            node,
            outside,
        })
    }
}

impl Site for Machine {
    fn store(&self) -> &Store {
        &self.store
    }

    fn root(&self, namespace: &str) -> Key {
        (self.artifacts.join(namespace)).expect("a namespace is a DNS label")
    }

    fn locate(&self, _: &Run, uri: &str) -> Option<Key> {
        self.store
            .key_of(uri.strip_prefix("file://").unwrap_or(uri))
    }

    fn reads_in_place(&self) -> bool {
        true
    }

    fn may_write(&self, _: &str, _: &Key) -> bool {
        true
    }

    fn equip<'a>(
        &'a self,
        pod: &'a mut Value,
        plan: Plan,
        _: Key,
    ) -> BoxFuture<'a, Result<(), String>> {
        // The account would only be warned about, in every step.
        if let Some(spec) = pod["spec"].as_object_mut() {
            spec.remove("serviceAccountName");
        }
        pod["metadata"]["annotations"][keys::FILES] = self.node.plan_annotation(plan, pod).into();
        Box::pin(std::future::ready(Ok(())))
    }

    fn surroundings<'a>(
        &'a self,
        pod: &'a Value,
    ) -> BoxFuture<'a, Result<BTreeMap<String, String>, String>> {
        Box::pin(self.node.surroundings(pod))
    }

    fn account<'a>(&'a self, _: &'a str, _: Option<&'a str>) -> BoxFuture<'a, Option<String>> {
        Box::pin(std::future::ready(None))
    }

    fn acting_for<'a>(
        &'a self,
        run: &'a Run,
        _: Option<&'a str>,
        object: &'a mut Value,
    ) -> BoxFuture<'a, Result<kube::Client, String>> {
        Box::pin(async move {
            if let Some(caller) = run.annotations().get(keys::CALLER)
                && object["kind"].as_str().is_some_and(has_caller)
            {
                let staged = self
                    .node
                    .restage(caller)
                    .await
                    .map_err(|error| error.to_string())?;
                object["metadata"]["annotations"][keys::CALLER] = staged.into();
            }
            Ok(self.outside.clone())
        })
    }

    /// The listeners have already asked for the token.
    fn permit<'a>(
        &'a self,
        _: &'a HeaderMap,
        _: &'a str,
        _: Right,
    ) -> BoxFuture<'a, Result<(), Denied>> {
        Box::pin(std::future::ready(Ok(())))
    }
}
