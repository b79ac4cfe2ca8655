//! The self-made certificate of the TLS port, kept in a Secret.
//!
//! Invariants:
//! - The webhooks trust a certificate before it is served, and the one before it too.
//! - A webhook configuration that loses its `caBundle`, as in an upgrade, gets it back.

use std::collections::BTreeMap;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use futures::StreamExt;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{Patch, PatchParams, PostParams};
use kube::runtime::watcher;
use kube::{Api, Client};
use proa_control::{changes, retrying};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use serde_json::json;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::NAME;

const DAY: SignedDuration = SignedDuration::from_hours(24);
const LIFE_DAYS: i32 = 365;
const RENEW_DAYS_BEFORE: i32 = 90;
const CHECK_PERIOD: Duration = Duration::from_secs(3600);
/// How long the API servers get to learn a new `caBundle`.
const SPREAD: Duration = Duration::from_secs(10);

const CERTIFICATE: &str = "tls.crt";
const KEY: &str = "tls.key";
const PREVIOUS: &str = "previous.crt";
const EXPIRES: &str = "expires";

type Data = BTreeMap<String, ByteString>;

pub struct Certificates {
    client: Client,
    has_webhooks: bool,
    served: Arc<Served>,
}

#[derive(Debug, Default)]
struct Served(RwLock<Option<Arc<CertifiedKey>>>);

impl ResolvesServerCert for Served {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.0.read().expect("no holder panics").clone()
    }
}

impl Certificates {
    pub fn new(client: Client, has_webhooks: bool) -> Self {
        Self {
            client,
            has_webhooks,
            served: Arc::default(),
        }
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        let config = rustls::ServerConfig::builder_with_provider(provider().into())
            .with_safe_default_protocol_versions()
            .expect("ring has the default versions")
            .with_no_client_auth()
            .with_cert_resolver(self.served.clone());
        Arc::new(config).into()
    }

    /// Refreshes whenever the webhooks change, and as time passes.
    pub async fn keep(self) {
        let mut edits = match self.has_webhooks {
            true => changes(
                self.configurations(),
                watcher::Config::default().fields(&format!("metadata.name={NAME}")),
            )
            .boxed(),
            false => futures::stream::pending().boxed(),
        };
        loop {
            let _ = timeout(CHECK_PERIOD, edits.next()).await;
            self.refresh().await;
        }
    }

    /// Waits until a certificate with time to spare is stored, trusted and served.
    pub async fn refresh(&self) {
        let what = "keep the certificate (`helm upgrade` restores a deleted Secret or webhook)";
        retrying(what, || self.try_refresh()).await;
    }

    async fn try_refresh(&self) -> anyhow::Result<()> {
        let secrets = Api::<Secret>::default_namespaced(self.client.clone());
        let mut secret = secrets.get(NAME).await?;
        let host = format!("{NAME}.{}.svc", self.client.default_namespace());
        let mut data = secret.data.take().unwrap_or_default();
        if let Some(new) = renewed(&data, &host, Timestamp::now())? {
            data = new;
            secret.data = Some(data.clone());
            secrets
                .replace(NAME, &PostParams::default(), &secret)
                .await?;
            tracing::info!("made a new certificate for {host}");
        }
        if self.has_webhooks {
            self.publish(ByteString(
                [field(&data, CERTIFICATE), field(&data, PREVIOUS)].concat(),
            ))
            .await?;
        }
        let key = certified(&data)?;
        let served = self.served.0.read().expect("no holder panics").clone();
        if served.is_some_and(|served| served.cert != key.cert) {
            sleep(SPREAD).await;
        }
        *self.served.0.write().expect("no holder panics") = Some(Arc::new(key));
        Ok(())
    }

    async fn publish(&self, bundle: ByteString) -> kube::Result<()> {
        let webhooks = self
            .configurations()
            .get(NAME)
            .await?
            .webhooks
            .into_iter()
            .flatten();
        let stale: Vec<_> = webhooks
            .filter(|webhook| webhook.client_config.ca_bundle.as_ref() != Some(&bundle))
            .map(|webhook| json!({"name": webhook.name, "clientConfig": {"caBundle": bundle}}))
            .collect();
        if !stale.is_empty() {
            let patch = Patch::Strategic(json!({"webhooks": stale}));
            self.configurations()
                .patch(NAME, &PatchParams::default(), &patch)
                .await?;
        }
        Ok(())
    }

    fn configurations(&self) -> Api<MutatingWebhookConfiguration> {
        Api::all(self.client.clone())
    }
}

#[expect(deprecated, reason = "the other provider needs cmake to build")]
fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn field<'a>(data: &'a Data, key: &str) -> &'a [u8] {
    data.get(key).map_or(&[], |bytes| &bytes.0)
}

fn certified(data: &Data) -> anyhow::Result<CertifiedKey> {
    Ok(CertifiedKey::from_der(
        vec![CertificateDer::from_pem_slice(field(data, CERTIFICATE))?],
        PrivateKeyDer::from_pem_slice(field(data, KEY))?,
        &provider(),
    )?)
}

/// What the Secret should hold instead of `old`, if that is unusable or expires soon.
fn renewed(old: &Data, host: &str, now: Timestamp) -> anyhow::Result<Option<Data>> {
    let is_usable = certified(old).is_ok();
    let expires = String::from_utf8_lossy(field(old, EXPIRES)).parse::<Timestamp>();
    if is_usable && expires.is_ok_and(|expires| now + DAY * RENEW_DAYS_BEFORE < expires) {
        return Ok(None);
    }
    let midnight = |time: Timestamp| {
        let date = time.to_zoned(TimeZone::UTC);
        rcgen::date_time_ymd(
            date.year().into(),
            date.month().unsigned_abs(),
            date.day().unsigned_abs(),
        )
    };
    let expires = now + DAY * LIFE_DAYS;
    let mut params = rcgen::CertificateParams::new([host.to_owned()])?;
    params
        .distinguished_name
        .push(rcgen::DnType::CommonName, NAME);
    // A day's margin on each side is for clocks that differ.
    (params.not_before, params.not_after) = (midnight(now - DAY), midnight(expires + DAY));
    let key = rcgen::KeyPair::generate()?;
    let fields = [
        (CERTIFICATE, params.self_signed(&key)?.pem().into()),
        (KEY, key.serialize_pem().into()),
        (EXPIRES, expires.to_string().into()),
    ];
    let previous = is_usable.then(|| (PREVIOUS, field(old, CERTIFICATE).to_vec()));
    Ok(Some(
        fields
            .into_iter()
            .chain(previous)
            .map(|(name, bytes)| (name.into(), ByteString(bytes)))
            .collect(),
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_is_renewed_before_it_expires() {
        let renew = |old: &Data, days| {
            renewed(old, "proa.proa.svc", Timestamp::UNIX_EPOCH + DAY * days).unwrap()
        };
        let first = renew(&Data::new(), 10).unwrap();
        assert!(certified(&first).is_ok() && !first.contains_key(PREVIOUS));
        assert_eq!(renew(&first, 284), None);

        let second = renew(&first, 285).unwrap();
        assert_eq!(second[PREVIOUS], first[CERTIFICATE]);
        let mut mismatched = second.clone();
        mismatched.insert(KEY.into(), first[KEY].clone());
        assert!(renew(&second, 286).is_none() && renew(&mismatched, 286).is_some());
    }
}
