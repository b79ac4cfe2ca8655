//! A model's namespace in one environment. Only objects with the model's label are ever changed.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::time::Duration;

use axum::http::{Request, Response, StatusCode, request};
use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use k8s_openapi::api::core::v1::{Namespace, Secret, Service};
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams};
use kube::config::KubeConfigOptions;
use kube::{Api, Client, Config, Resource};
use proa_api::keys;
use proa_control::{Installation, is_status, replacing};
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout_at};

use crate::Context;
use crate::failure::{Failure, Result};
use crate::policy::{Environment, Wait};
use crate::records::Scope;
use crate::rest::MOST_PREDICTION_BYTES;

/// How long a prediction waits for a gateway that is starting, as after a reboot or a restore.
const GATEWAY_PATIENCE: Duration = Duration::from_secs(30);
const GATEWAY_PAUSE: Duration = Duration::from_millis(50);

/// A kind with no parameters of its own.
pub trait Kind: Resource<DynamicType = ()> {}

impl<K: Resource<DynamicType = ()>> Kind for K {}

/// How an object stands that is waited for.
pub enum Standing<T> {
    Done(T),
    Failed(String),
    Waiting(String),
}

pub struct Place<'a> {
    pub cx: &'a Context,
    pub scope: &'a Scope,
    pub environment: &'a Environment,
    pub client: Client,
    /// The proa of another cluster.
    pub remote: Option<Installation>,
}

impl<'a> Place<'a> {
    pub async fn new(
        cx: &'a Context,
        scope: &'a Scope,
        environment: &'a Environment,
    ) -> Result<Self> {
        let (client, remote) = match environment.kubeconfig() {
            None => (cx.client.clone(), None),
            Some(kubeconfig) => {
                // The cause may quote a credential.
                let unusable = || {
                    Failure::refused(format!(
                        "the `k8s_config` of the environment `{}` cannot be used; try its certificates, keys and command with kubectl",
                        environment.name
                    ))
                };
                let config =
                    Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
                let mut config = config.map_err(|_| unusable())?;
                (config.connect_timeout, config.read_timeout) = (
                    Some(Duration::from_secs(10)),
                    Some(Duration::from_secs(400)),
                );
                (
                    Client::try_from(config.clone()).map_err(|_| unusable())?,
                    Some(Installation::new(config)),
                )
            }
        };
        Ok(Self {
            cx,
            scope,
            environment,
            client,
            remote,
        })
    }

    pub fn namespace(&self) -> &str {
        &self.scope.project.name
    }

    fn api<K: Kind>(&self) -> Api<DynamicObject> {
        Api::namespaced_with(
            self.client.clone(),
            self.namespace(),
            &ApiResource::erase::<K>(&()),
        )
    }

    fn is_own(&self, object: &Value) -> bool {
        object["metadata"]["labels"][keys::MODEL_LABEL] == self.scope.model.name.as_str()
    }

    async fn any<K: Kind>(&self, name: &str) -> Result<Option<Value>> {
        Ok(self
            .api::<K>()
            .get_opt(name)
            .await?
            .map(|found| json!(found)))
    }

    pub async fn get<K: Kind>(&self, name: &str) -> Result<Option<Value>> {
        Ok(self
            .any::<K>(name)
            .await?
            .filter(|found| self.is_own(found)))
    }

    /// Creates the object, or makes its annotations and content these.
    pub async fn put<K: Kind>(&self, object: &Value) -> Result<()> {
        let mut object = object.clone();
        object["metadata"]["labels"][keys::MODEL_LABEL] = self.scope.model.name.as_str().into();
        let name = object["metadata"]["name"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        match self.any::<K>(&name).await? {
            None => self.create::<K>(object).await,
            Some(old) if self.is_own(&old) => {
                for part in ["/spec", "/metadata/annotations"] {
                    if let Some((old, new)) = old.pointer(part).zip(object.pointer_mut(part)) {
                        *new = replacing(old, new.take());
                    }
                }
                self.patch::<K>(&name, object).await
            }
            Some(_) => Err(Failure::refused(format!(
                "a {} named `{name}` is in the namespace `{}` already, and is not this model's; delete it, or rename the model",
                K::kind(&()),
                self.namespace()
            ))),
        }
    }

    async fn create<K: Kind>(&self, mut object: Value) -> Result<()> {
        object["apiVersion"] = K::api_version(&()).into();
        object["kind"] = K::kind(&()).into();
        let object: DynamicObject = serde_json::from_value(object).expect("it has metadata");
        let api = self.api::<K>();
        match api.create(&PostParams::default(), &object).await {
            Ok(_) => Ok(()),
            Err(error) if is_status(&error, 404) => Err(Failure::refused(format!(
                "the environment `{}` does not serve {}s; install proa there, with its component `serving`",
                self.environment.name,
                K::kind(&())
            ))),
            Err(error) => Err(error.into()),
        }
    }

    pub async fn patch<K: Kind>(&self, name: &str, patch: Value) -> Result<()> {
        self.api::<K>()
            .patch(name, &PatchParams::default(), &Patch::Merge(patch))
            .await?;
        Ok(())
    }

    pub async fn delete<K: Kind>(&self, name: &str) -> Result<()> {
        if self.get::<K>(name).await?.is_none() {
            return Ok(());
        }
        match self
            .api::<K>()
            .delete(name, &DeleteParams::background())
            .await
        {
            Err(error) if !is_status(&error, 404) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Makes a Secret of `data`, unless that is empty.
    pub async fn put_secret(&self, name: &str, data: BTreeMap<String, String>) -> Result<()> {
        if data.is_empty() {
            return Ok(());
        }
        let secret = json!({"metadata": {"name": name}, "stringData": data});
        self.put::<Secret>(&secret).await
    }

    /// The object, to run in the folder and environment of a command of this machine.
    pub fn for_caller(&self, object: &Value, caller: Option<&str>) -> Value {
        let mut object = object.clone();
        if let Some(caller) = caller.filter(|_| self.remote.is_none()) {
            object["metadata"]["annotations"][keys::CALLER] = caller.into();
        }
        object
    }

    /// Makes the namespace if need be, and waits until it can be used.
    pub async fn prepare(&self) -> Result<()> {
        let (api, name) = (Api::<Namespace>::all(self.client.clone()), self.namespace());
        let is_usable = || async {
            match api.get_opt(name).await {
                Ok(Some(found)) => Ok(found.metadata.deletion_timestamp.is_none()),
                Ok(None) => {
                    let mut namespace = Namespace::default();
                    namespace.metadata.name = Some(name.into());
                    match api.create(&PostParams::default(), &namespace).await {
                        Err(error) if !is_status(&error, 409) => Err(error),
                        _ => Ok(true),
                    }
                }
                // Credentials for one namespace may not look at it.
                Err(error) if is_status(&error, 403) => Ok(true),
                Err(error) => Err(error),
            }
        };
        let deadline = self.deadline(Wait::Namespace);
        while let Ok(answer) = timeout_at(deadline, is_usable()).await {
            if answer? {
                return Ok(());
            }
            sleep(Duration::from_millis(250)).await;
        }
        Err(self.late(
            Wait::Namespace,
            &format!("the namespace `{name}` cannot be used yet"),
        ))
    }

    fn deadline(&self, wait: Wait) -> Instant {
        let timeout = self.environment.timeout(wait);
        Instant::now() + timeout.expect("the file was checked")
    }

    fn late(&self, wait: Wait, why: &str) -> Failure {
        let Environment { name, .. } = self.environment;
        Failure::refused(format!(
            "`{}` of the environment `{name}` ({}) has passed: {why}",
            wait.key(),
            self.environment.timeout_text(wait)
        ))
    }

    /// Waits for the verdict on an object's present spec, and tells `waits` what holds it up.
    pub async fn wait<K: Kind, T, Told: Future<Output = Result<()>>>(
        &self,
        name: &str,
        judge: impl Fn(&Value) -> Standing<T>,
        waits: impl Fn(String) -> Told,
    ) -> Result<T> {
        let (deadline, mut pause) = (self.deadline(Wait::Deployment), Duration::from_millis(10));
        let longest = Duration::from_millis(if self.remote.is_some() { 1000 } else { 200 });
        let mut why = String::from("no controller has taken it up");
        while Instant::now() < deadline {
            let Ok(answer) = timeout_at(deadline, self.get::<K>(name)).await else {
                break;
            };
            let standing = match answer {
                Ok(None) => Standing::Failed(format!("the {} `{name}` was deleted", K::kind(&()))),
                Ok(Some(found))
                    if found["status"]["observedGeneration"] == found["metadata"]["generation"] =>
                {
                    judge(&found["status"])
                }
                Ok(Some(_)) => Standing::Waiting(why.clone()),
                Err(failure) => Standing::Waiting(failure.message),
            };
            match standing {
                Standing::Done(result) => return Ok(result),
                Standing::Failed(message) => return Err(Failure::refused(message)),
                Standing::Waiting(message) if message != why => {
                    waits(message.clone()).await?;
                    why = message;
                }
                Standing::Waiting(_) => {}
            }
            sleep(pause).await;
            pause = (pause * 5 / 4).min(longest);
        }
        Err(self.late(Wait::Deployment, &why))
    }

    /// Sends a prediction to the Service of a gateway.
    pub async fn ask(&self, service: &str, path: &str, body: Bytes) -> Result<Response<Bytes>> {
        let (client, path) = match self.remote {
            Some(_) => (
                self.client.clone(),
                format!(
                    "/api/v1/namespaces/{}/services/{service}:80/proxy{path}",
                    self.namespace()
                ),
            ),
            None => {
                let address = self.listener(service).await?;
                let mut config = Config::new(
                    format!("http://{address}")
                        .parse()
                        .expect("an address is a URI"),
                );
                (config.default_retry, config.read_timeout) = (false, None);
                (Client::try_from(config)?, path.into())
            }
        };
        exchange(
            &client,
            Request::post(path).header("content-type", "application/json"),
            body,
        )
        .await
    }

    /// A Service's address, once it no longer refuses connections.
    async fn listener(&self, service: &str) -> Result<SocketAddr> {
        let deadline = Instant::now() + GATEWAY_PATIENCE;
        loop {
            let found = self.any::<Service>(service).await?;
            let address = found.and_then(|found| self.cx.site.address(&found));
            let address = address.ok_or_else(|| {
                Failure::missing(format!(
                    "the Service `{service}` is gone; deploy the model again"
                ))
            })?;
            match timeout_at(deadline, TcpStream::connect(address)).await {
                Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused => {}
                Err(_) => {}
                Ok(_) => return Ok(address),
            }
            if Instant::now() >= deadline {
                let message = format!(
                    "the gateway of `{service}` does not answer at {address}; `proa get pods` shows its state"
                );
                return Err(Failure::new(StatusCode::BAD_GATEWAY, message));
            }
            sleep(GATEWAY_PAUSE).await;
        }
    }
}

pub async fn exchange(
    client: &Client,
    request: request::Builder,
    body: Bytes,
) -> Result<Response<Bytes>> {
    let request = request
        .body(body.into())
        .map_err(|error| Failure::internal(error.to_string()))?;
    let (head, body) = client.send(request).await?.into_parts();
    let body = Limited::new(body, MOST_PREDICTION_BYTES).collect().await;
    let body = body.map_err(|error| {
        Failure::new(
            StatusCode::BAD_GATEWAY,
            format!("cannot read the answer: {error}"),
        )
    })?;
    Ok(Response::from_parts(head, body.to_bytes()))
}
