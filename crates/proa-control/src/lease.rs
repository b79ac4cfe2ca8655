//! The Lease that keeps two proas from acting at once.
//!
//! Invariants:
//! - [`Leadership::client`] sends a request only while the Lease is surely held. While it
//!   cannot be renewed, requests wait and nothing ends.
//! - Expiry is measured on this process's clock, never against another's.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::PostParams;
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

const RETRY: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct LeaseTerms {
    pub namespace: String,
    pub name: String,
    /// How long the Lease must stand unchanged before another may take it.
    pub duration: Duration,
    /// How long its holder relies on a renewal.
    pub trust: Duration,
    /// How often it is renewed.
    pub renewal: Duration,
}

pub struct Leadership {
    client: Client,
    identity: String,
    terms: LeaseTerms,
    held_until: watch::Sender<Option<Instant>>,
}

/// A version of the Lease, and when it was first seen.
type Sighting = (Option<String>, Instant);

impl Leadership {
    pub fn new(client: Client, identity: String, terms: LeaseTerms) -> Self {
        Self {
            client,
            identity,
            terms,
            held_until: watch::Sender::new(None),
        }
    }

    /// Takes the Lease and keeps it. Ends only when another has taken it, with that one's name.
    pub async fn hold(&self) -> String {
        let mut sighting = (None, Instant::now());
        loop {
            let began = Instant::now();
            let pause = match timeout(self.terms.renewal, self.claim(&mut sighting)).await {
                Ok(Ok(None)) => {
                    self.held_until.send_replace(Some(began + self.terms.trust));
                    self.terms.renewal
                }
                Ok(Ok(Some(holder))) if self.held_until.borrow().is_some() => return holder,
                Ok(Ok(Some(_))) => RETRY,
                Ok(Err(error)) => {
                    tracing::warn!("could not write the Lease, trying again: {error}");
                    2 * RETRY
                }
                Err(_) => RETRY,
            };
            sleep(pause).await;
        }
    }

    fn leases(&self) -> Api<Lease> {
        Api::namespaced(self.client.clone(), &self.terms.namespace)
    }

    /// Gives the holder, if that is another.
    async fn claim(&self, sighting: &mut Sighting) -> kube::Result<Option<String>> {
        let leases = self.leases();
        let name = &self.terms.name;
        let mut lease = leases.get_opt(name).await?.unwrap_or_default();
        if sighting.0 != lease.metadata.resource_version {
            *sighting = (lease.metadata.resource_version.clone(), Instant::now());
        }
        let had_it = self.held_until.borrow().is_some() && lease.metadata.name.is_some();
        let spec = lease.spec.get_or_insert_default();
        // Another has led meanwhile, even if it has gone since, and what this one knows is stale.
        if had_it && spec.holder_identity.as_ref() != Some(&self.identity) {
            return Ok(Some(
                spec.holder_identity.take().unwrap_or("another".into()),
            ));
        }
        if let Some(holder) = rival(spec, &self.identity, sighting.1.elapsed()) {
            return Ok(Some(holder.into()));
        }
        let now = MicroTime(jiff::Timestamp::now());
        if spec.holder_identity.replace(self.identity.clone()).as_ref() != Some(&self.identity) {
            spec.acquire_time = Some(now.clone());
            spec.lease_transitions = Some(
                spec.lease_transitions
                    .map_or(0, |count| count.saturating_add(1)),
            );
        }
        spec.renew_time = Some(now);
        spec.lease_duration_seconds = Some(self.terms.duration.as_secs_f64().ceil() as i32);
        match lease.metadata.name.replace(name.clone()) {
            Some(_) => leases.replace(name, &PostParams::default(), &lease).await?,
            None => leases.create(&PostParams::default(), &lease).await?,
        };
        Ok(None)
    }

    pub async fn held(&self) {
        held(self.held_until.subscribe()).await;
    }

    /// A client whose requests wait until the Lease is held.
    pub fn client(&self) -> Client {
        let (client, held_until) = (self.client.clone(), self.held_until.subscribe());
        let service = tower::service_fn(move |request| {
            let (client, held_until) = (client.clone(), held_until.clone());
            async move {
                held(held_until).await;
                client.send(request).await
            }
        });
        Client::new(service, self.client.default_namespace())
    }

    /// Lets the next Pod start at once. If that fails, it waits for the Lease to expire.
    pub async fn release(&self) {
        self.held_until.send_replace(None);
        let leases = self.leases();
        let name = &self.terms.name;
        let release = async {
            let mut lease = leases.get(name).await?;
            let holder = lease.spec.get_or_insert_default().holder_identity.take();
            if holder.as_ref() == Some(&self.identity) {
                leases.replace(name, &PostParams::default(), &lease).await?;
            }
            Ok::<_, kube::Error>(())
        };
        if !matches!(timeout(self.terms.renewal, release).await, Ok(Ok(()))) {
            tracing::warn!(
                "could not release the Lease; it expires in {} s",
                self.terms.duration.as_secs()
            );
        }
    }
}

async fn held(mut held_until: watch::Receiver<Option<Instant>>) {
    let is_held = |until: &Option<Instant>| until.is_some_and(|until| Instant::now() < until);
    if held_until.wait_for(is_held).await.is_err() {
        std::future::pending().await
    }
}

/// Another's claim that still stands.
fn rival<'a>(lease: &'a LeaseSpec, identity: &str, unchanged_for: Duration) -> Option<&'a str> {
    let holder = lease.holder_identity.as_deref()?;
    let duration = Duration::from_secs(lease.lease_duration_seconds?.try_into().ok()?);
    (!["", identity].contains(&holder) && unchanged_for < duration).then_some(holder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_living_holder_is_waited_for() {
        for (case, holder, seconds, expected) in [
            ("released", None, 0, None),
            ("the same Pod, restarted", Some("us"), 0, None),
            ("renewed lately", Some("them"), 14, Some("them")),
            ("expired", Some("them"), 15, None),
        ] {
            let lease = LeaseSpec {
                holder_identity: holder.map(String::from),
                lease_duration_seconds: Some(15),
                ..LeaseSpec::default()
            };
            assert_eq!(
                rival(&lease, "us", Duration::from_secs(seconds)),
                expected,
                "{case}"
            );
        }
    }
}
