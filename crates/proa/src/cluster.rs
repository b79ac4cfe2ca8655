//! A cluster that a kubeconfig's context names, and the way to proa's own routes there.

use anyhow::Context;
use http::request;
use k8s_openapi::api::core::v1::Pod;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, ResourceExt};
use proa_api::{choices, katib};
use proa_control::{Installation, Need, Unreachable, is_status};

use crate::exit::bad_input;

const INSTALL: &str =
    "install it with `helm install proa deploy/helm/proa`, as docs/kubernetes.md shows";

pub struct Cluster {
    pub name: String,
    kubeconfig: Kubeconfig,
    config: kube::Config,
    installation: Installation,
}

#[expect(
    deprecated,
    reason = "the other provider needs a C toolchain with cmake"
)]
pub fn install_tls_provider() {
    // It fails only if there already is one.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

impl Cluster {
    pub async fn named(name: String) -> anyhow::Result<Self> {
        // The parser's message may quote the file, and with it a credential.
        let kubeconfig = Kubeconfig::read().map_err(|_| {
            bad_input(
                "there is no readable kubeconfig",
                "set KUBECONFIG, or check it with `kubectl config view`",
            )
        })?;
        let names: Vec<&str> = kubeconfig
            .contexts
            .iter()
            .map(|context| context.name.as_str())
            .collect();
        if !names.contains(&name.as_str()) {
            return Err(bad_input(
                format!("the kubeconfig has no context `{name}`"),
                choices(&name, names),
            ));
        }
        let options = KubeConfigOptions {
            context: Some(name.clone()),
            ..KubeConfigOptions::default()
        };
        let config = kube::Config::from_custom_kubeconfig(kubeconfig.clone(), &options).await;
        let config = config.with_context(|| format!("cannot use the context `{name}`"))?;
        Ok(Self {
            name,
            kubeconfig,
            installation: Installation::new(config.clone()),
            config,
        })
    }

    pub fn namespace(&self) -> &str {
        &self.config.default_namespace
    }

    pub fn client(&self) -> kube::Result<Client> {
        Client::try_from(self.config.clone())
    }

    /// A client, once the cluster has been seen to serve Experiments.
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let client = self.client()?;
        match client.list_api_group_resources(katib::API_VERSION).await {
            Ok(_) => Ok(client),
            Err(error) if is_status(&error, 404) => Err(bad_input(
                format!("proa is not installed in `{}`", self.name),
                INSTALL,
            )),
            Err(error @ kube::Error::Api(_)) => Err(error.into()),
            Err(error) => {
                let error = anyhow::Error::from(error);
                anyhow::bail!(
                    "cannot reach `{}` at {}: {}",
                    self.name,
                    self.config.cluster_url,
                    error.root_cause()
                )
            }
        }
    }

    /// The kubeconfig, cut down to this context.
    pub fn own_kubeconfig(&self) -> Kubeconfig {
        let mut own = self.kubeconfig.clone();
        own.contexts.retain(|context| context.name == self.name);
        let context = own
            .contexts
            .first()
            .and_then(|named| named.context.clone())
            .unwrap_or_default();
        own.clusters
            .retain(|cluster| cluster.name == context.cluster);
        own.auth_infos
            .retain(|user| Some(&user.name) == context.user.as_ref());
        own.current_context = Some(self.name.clone());
        own
    }

    pub fn url(&self) -> String {
        self.config
            .cluster_url
            .to_string()
            .trim_end_matches('/')
            .to_owned()
    }

    /// A request for one of proa's own routes, through the API server's proxy.
    pub async fn request(
        &self,
        client: &Client,
        path: &str,
        need: Need,
    ) -> anyhow::Result<request::Builder> {
        let request = self.installation.request(client, path, need).await;
        request.map_err(|error| match error {
            Unreachable::NotInstalled => bad_input(error.to_string(), INSTALL),
            Unreachable::NoToken => bad_input(error.to_string(), "use a context with a token"),
            Unreachable::Kube(error) => error.into(),
        })
    }
}

/// What a Pod serves at /metrics, through the API server's proxy.
pub async fn pod_metrics(client: &Client, pod: &Pod, port: i32) -> anyhow::Result<String> {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    let path = format!("/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy/metrics");
    let request = http::Request::get(path).body(Vec::new())?;
    Ok(client.request_text(request).await?)
}
