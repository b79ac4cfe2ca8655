//! A cluster that a kubeconfig's context names, and the way to proa's own routes there.

use anyhow::Context;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, Response};
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use kube::api::PostParams;
use kube::client::ConfigExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client};
use proa_api::{choices, katib};
use proa_control::is_status;
use serde::Deserialize;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};

use crate::exit::bad_input;

/// The API server's proxy drops `Authorization`.
const TOKEN_HEADER: &str = "proa-token";
const INSTALL: &str =
    "install it with `helm install proa deploy/helm/proa`, as docs/kubernetes.md shows";

pub struct Cluster {
    pub name: String,
    kubeconfig: Kubeconfig,
    config: kube::Config,
    /// A follower asks every second, and need not mint a token each time.
    installation: OnceCell<Installation>,
    minted: Mutex<Option<(Instant, String)>>,
}

/// What the chart publishes about an installation.
#[derive(Deserialize)]
struct Installation {
    namespace: String,
    service: String,
    port: String,
    /// A ServiceAccount that may read trials and runs.
    viewer: String,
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
            config,
            installation: OnceCell::new(),
            minted: Mutex::default(),
        })
    }

    pub fn namespace(&self) -> &str {
        &self.config.default_namespace
    }

    /// A client, once the cluster has been seen to serve Experiments.
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let client = Client::try_from(self.config.clone())?;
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
        needs_token: bool,
    ) -> anyhow::Result<Request<Vec<u8>>> {
        let installation = self
            .installation
            .get_or_try_init(async || {
                let published = Api::<ConfigMap>::namespaced(client.clone(), "kube-public")
                    .get_opt("proa")
                    .await?;
                let installation = published
                    .and_then(|found| serde_json::from_value(serde_json::json!(found.data?)).ok());
                installation.ok_or_else(|| {
                    bad_input("the cluster has no ConfigMap kube-public/proa", INSTALL)
                })
            })
            .await?;
        let Installation {
            namespace,
            service,
            port,
            ..
        } = installation;
        let mut request = Request::get(format!(
            "/api/v1/namespaces/{namespace}/services/https:{service}:{port}/proxy{path}"
        ));
        if needs_token {
            let mut token = HeaderValue::try_from(self.token(client, installation).await?)?;
            token.set_sensitive(true);
            request = request.header(TOKEN_HEADER, token);
        }
        Ok(request.body(Vec::new())?)
    }

    /// The user's own token. One who has only a certificate borrows the viewer's, if allowed to.
    async fn token(&self, client: &Client, installation: &Installation) -> anyhow::Result<String> {
        if let Some(authentication) = self.config.auth_layer()? {
            // kube runs credential plugins, and shows the result only as a request's header.
            let read = service_fn(|request: Request<String>| {
                std::future::ready(Ok::<_, tower::BoxError>(Response::new(
                    request.headers().get(AUTHORIZATION).cloned(),
                )))
            });
            let header = authentication
                .layer(read)
                .oneshot(Request::new(String::new()))
                .await
                .map_err(anyhow::Error::from_boxed)?
                .into_body();
            if let Some(token) = header
                .as_ref()
                .and_then(|header| header.to_str().ok()?.strip_prefix("Bearer "))
            {
                return Ok(token.into());
            }
        }
        let mut minted = self.minted.lock().await;
        if let Some((_, token)) = minted
            .as_ref()
            .filter(|(at, _)| at.elapsed().as_secs() < 300)
        {
            return Ok(token.clone());
        }
        // Ten minutes is the least that Kubernetes allows.
        let spec = TokenRequestSpec {
            expiration_seconds: Some(600),
            ..TokenRequestSpec::default()
        };
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), &installation.namespace);
        let request = TokenRequest {
            spec,
            ..TokenRequest::default()
        };
        match accounts
            .create_token_request(&installation.viewer, &PostParams::default(), &request)
            .await
        {
            Ok(answer) => {
                let token = answer.status.context("the API server gave no token")?.token;
                Ok(minted.insert((Instant::now(), token)).1.clone())
            }
            Err(error) if is_status(&error, 403) => Err(bad_input(
                "steps, kept logs and curves need a token, and this context has only a certificate",
                "use a context with a token",
            )),
            Err(error) => Err(error.into()),
        }
    }
}
