//! The way to proa's own routes on a cluster: the API server's proxy, with a token of the caller.

use futures::FutureExt;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, Response, request};
use k8s_openapi::api::authentication::v1::{TokenRequest, TokenRequestSpec};
use k8s_openapi::api::core::v1::{ConfigMap, ServiceAccount};
use kube::api::PostParams;
use kube::client::ConfigExt;
use kube::{Api, Client};
use serde::Deserialize;
use tokio::sync::{Mutex, OnceCell};
use tokio::time::Instant;
use tower::{Layer, ServiceExt, service_fn};

use crate::is_status;

/// The API server's proxy drops `Authorization`.
const TOKEN_HEADER: &str = "proa-token";
const REGISTRY_PATHS: [&str; 3] = ["/v1/", "/api/2.0/", "/proa/v1/copies/"];

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Nothing,
    Read,
    Write,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreachable {
    #[error("the cluster has no ConfigMap kube-public/proa")]
    NotInstalled,
    #[error(
        "steps, kept logs, curves and models need a token, and this context has only a certificate"
    )]
    NoToken,
    #[error(transparent)]
    Kube(#[from] kube::Error),
}

pub struct Installation {
    config: kube::Config,
    published: OnceCell<Published>,
    /// A follower asks every second, and need not mint a token each time.
    minted: Mutex<Vec<(Need, Instant, String)>>,
}

/// What the chart says of itself.
#[derive(Deserialize)]
struct Published {
    namespace: String,
    service: String,
    port: String,
    /// The registry has a port of its own, since users may send more than GET to it.
    #[serde(rename = "registryPort")]
    registry_port: Option<String>,
    /// A ServiceAccount that may read trials, runs and models.
    viewer: String,
    /// One that may deploy models, if they are served.
    writer: Option<String>,
}

impl Installation {
    pub fn new(config: kube::Config) -> Self {
        Self {
            config,
            published: OnceCell::new(),
            minted: Mutex::default(),
        }
    }

    /// The start of a request for `path`. `client` has the same configuration.
    pub async fn request(
        &self,
        client: &Client,
        path: &str,
        need: Need,
    ) -> Result<request::Builder, Unreachable> {
        let read = || async {
            let public = Api::<ConfigMap>::namespaced(client.clone(), "kube-public");
            let found = public.get_opt("proa").await?;
            let published =
                found.and_then(|found| serde_json::from_value(serde_json::json!(found.data?)).ok());
            published.ok_or(Unreachable::NotInstalled)
        };
        let published: &Published = self.published.get_or_try_init(read).await?;
        let Published {
            namespace,
            service,
            port,
            registry_port,
            ..
        } = published;
        let is_for_registry = REGISTRY_PATHS.iter().any(|start| path.starts_with(start));
        let port = registry_port
            .as_ref()
            .filter(|_| is_for_registry)
            .unwrap_or(port);
        let request = Request::get(format!(
            "/api/v1/namespaces/{namespace}/services/https:{service}:{port}/proxy{path}"
        ));
        if need == Need::Nothing {
            return Ok(request);
        }
        let token = match self.own_token().await? {
            Some(token) => token,
            None => self.borrowed_token(client, published, need).await?,
        };
        let mut token = HeaderValue::try_from(token).map_err(|_| Unreachable::NoToken)?;
        token.set_sensitive(true);
        Ok(request.header(TOKEN_HEADER, token))
    }

    async fn own_token(&self) -> kube::Result<Option<String>> {
        let Some(authentication) = self.config.auth_layer()? else {
            return Ok(None);
        };
        // kube runs credential plugins, and shows the result only as a request's header.
        let read = service_fn(|request: Request<String>| {
            let header = request.headers().get(AUTHORIZATION).cloned();
            std::future::ready(Ok::<_, tower::BoxError>(Response::new(header)))
        });
        // Boxed, since the compiler cannot otherwise prove it `Send`.
        let answer = authentication
            .layer(read)
            .oneshot(Request::new(String::new()))
            .boxed()
            .await;
        let header = answer.map_err(kube::Error::Service)?.into_body();
        Ok(header.and_then(|header| Some(header.to_str().ok()?.strip_prefix("Bearer ")?.into())))
    }

    /// One who has only a certificate borrows an account's token, if allowed to.
    async fn borrowed_token(
        &self,
        client: &Client,
        published: &Published,
        need: Need,
    ) -> Result<String, Unreachable> {
        let mut minted = self.minted.lock().await;
        minted.retain(|(_, at, _)| at.elapsed().as_secs() < 300);
        if let Some((.., token)) = minted.iter().find(|(known, ..)| *known == need) {
            return Ok(token.clone());
        }
        let account = match (need, &published.writer) {
            (Need::Write, Some(writer)) => writer,
            _ => &published.viewer,
        };
        // Ten minutes is the least that Kubernetes allows.
        let spec = TokenRequestSpec {
            expiration_seconds: Some(600),
            ..TokenRequestSpec::default()
        };
        let request = TokenRequest {
            spec,
            ..TokenRequest::default()
        };
        let accounts = Api::<ServiceAccount>::namespaced(client.clone(), &published.namespace);
        let token = match accounts
            .create_token_request(account, &PostParams::default(), &request)
            .await
        {
            Ok(answer) => answer.status.ok_or(Unreachable::NoToken)?.token,
            Err(error) if is_status(&error, 403) => return Err(Unreachable::NoToken),
            Err(error) => return Err(error.into()),
        };
        minted.push((need, Instant::now(), token.clone()));
        Ok(token)
    }
}
