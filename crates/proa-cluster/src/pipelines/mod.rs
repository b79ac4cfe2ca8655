//! A cluster as a place for pipelines.
//!
//! Invariants:
//! - Only proa's Pod has the store's keys. Steps reach it through [`crate::transfer`].
//! - A namespace reaches its own folder of the store, and reads the shared ones.
//! - Resource steps act as the run's service account, never as proa.

mod equip;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::http::{HeaderMap, HeaderValue, Request};
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::{Api, Client, ResourceExt};
use proa_api::json::items;
use proa_api::keys;
use proa_api::pipelines::Run;
use proa_artifacts::{Key, Store};
use proa_control::retrying;
use proa_pipelines::{Denied, Right, Site};
use proa_shim::files::Plan;
use serde_json::Value;

use crate::access;
use crate::launcher::Launcher;
use crate::storage::Storage;

/// What Kubeflow calls the account of steps, and what kfp 1.8 writes into every file.
const RUNNER: &str = "pipeline-runner";

pub struct Cluster {
    /// For reading, and for asking about callers.
    pub client: Client,
    /// Holds its requests back unless this Pod has the Lease.
    pub acting: Client,
    pub storage: Arc<Storage>,
    pub launcher: Launcher,
}

impl Site for Cluster {
    fn store(&self) -> &Store {
        &self.storage.store
    }

    fn root(&self, namespace: &str) -> Key {
        self.storage.root(namespace)
    }

    fn locate(&self, run: &Run, uri: &str) -> Option<Key> {
        self.storage.locate(&run.namespace()?, uri)
    }

    fn reads_in_place(&self) -> bool {
        false
    }

    fn may_write(&self, namespace: &str, key: &Key) -> bool {
        self.storage.may_write(namespace, key)
    }

    fn equip<'a>(
        &'a self,
        pod: &'a mut Value,
        plan: Plan,
        scratch: Key,
    ) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(async move {
            let seen_at = proa_dag::path_of(&self.store().uri(&scratch));
            equip::add_launcher(pod, &plan, &self.launcher, &seen_at)?;
            pod["metadata"]["annotations"][keys::FILES] = scratch.as_str().into();
            let json = serde_json::to_vec(&plan).expect("a plan has only text keys");
            let stored =
                proa_pipelines::patiently(|| self.store().put(&scratch, json.clone().into()));
            stored.await.map_err(|error| error.to_string())
        })
    }

    /// An image is all that a step has around it.
    fn surroundings<'a>(
        &'a self,
        pod: &'a Value,
    ) -> BoxFuture<'a, Result<BTreeMap<String, String>, String>> {
        let mut containers =
            items(&pod["spec"]["containers"]).chain(items(&pod["spec"]["initContainers"]));
        let moving = containers.find_map(moving_image);
        let reason = moving.map(|image| {
            format!("the image `{image}` may change; give it a fixed tag or a digest")
        });
        Box::pin(std::future::ready(reason.map_or(Ok(BTreeMap::new()), Err)))
    }

    fn account<'a>(
        &'a self,
        namespace: &'a str,
        asked: Option<&'a str>,
    ) -> BoxFuture<'a, Option<String>> {
        Box::pin(async move {
            if let Some(own) = asked.filter(|name| *name != RUNNER) {
                return Some(own.into());
            }
            let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), namespace);
            let runner = retrying("read a service account", || {
                accounts.get_metadata_opt(RUNNER)
            })
            .await;
            Some(runner.map_or("default", |_| RUNNER).into())
        })
    }

    fn acting_for<'a>(
        &'a self,
        run: &'a Run,
        account: Option<&'a str>,
        _: &'a mut Value,
    ) -> BoxFuture<'a, Result<Client, String>> {
        Box::pin(async move {
            let (namespace, account) = (
                run.namespace().unwrap_or_default(),
                account.unwrap_or("default"),
            );
            let user =
                HeaderValue::try_from(format!("system:serviceaccount:{namespace}:{account}"));
            let user = (user
                .ok()
                .filter(|_| proa_api::metadata::is_dns_name(account)))
            .ok_or_else(|| format!("`{account}` is not the name of a service account"))?;
            let client = self.acting.clone();
            let service = tower::service_fn(move |mut request: Request<kube::client::Body>| {
                request
                    .headers_mut()
                    .insert("impersonate-user", user.clone());
                let client = client.clone();
                async move { client.send(request).await }
            });
            Ok(Client::new(service, namespace))
        })
    }

    fn permit<'a>(
        &'a self,
        headers: &'a HeaderMap,
        namespace: &'a str,
        right: Right,
    ) -> BoxFuture<'a, Result<(), Denied>> {
        let runs = |verb| (verb, "proa.dev", "runs", "");
        let needs = match right {
            Right::Read => vec![runs("get")],
            Right::ReadLogs => vec![runs("get"), ("get", "", "pods/log", "")],
            Right::Write => {
                let others = [
                    ("create", "proa.dev", "schedules", ""),
                    ("create", "", "pods", ""),
                ];
                [runs("create"), runs("patch"), runs("delete")]
                    .into_iter()
                    .chain(others)
                    .collect()
            }
        };
        Box::pin(async move { access::require(&self.client, headers, namespace, &needs).await })
    }
}

/// By Kubernetes' own rule for when to pull again.
fn moving_image(container: &Value) -> Option<&str> {
    let image = container["image"].as_str()?;
    let tag = image
        .rsplit('/')
        .next()?
        .split_once(':')
        .map(|(_, tag)| tag);
    let moves = matches!(tag, None | Some("latest")) || container["imagePullPolicy"] == "Always";
    (moves && !image.contains('@')).then_some(image)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_fixed_image_allows_caching() {
        for (image, policy, moves) in [
            ("python:3.11", "IfNotPresent", false),
            ("python:3.11", "Always", true),
            ("python", "IfNotPresent", true),
            ("localhost:5000/python", "IfNotPresent", true),
            ("python:latest", "IfNotPresent", true),
            ("python@sha256:1", "Always", false),
        ] {
            let container = json!({"image": image, "imagePullPolicy": policy});
            assert_eq!(
                moving_image(&container).is_some(),
                moves,
                "{image} {policy}"
            );
        }
    }
}
