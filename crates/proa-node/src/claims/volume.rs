//! A claim or a snapshot, as the one controller of both sees it.

use std::fmt;

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::ObjectMeta;
use kube::{Api, Client, Resource};
use proa_api::keys;
use proa_api::snapshot::VolumeSnapshot;
use serde_json::{Value, json};

/// The type of the condition that says why a claim has no data.
const UNFILLED: &str = "Unfilled";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Claim,
    Snapshot,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Name {
    pub kind: Kind,
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Claim => write!(f, "the claim `{}`", self.name),
            Kind::Snapshot => write!(f, "the snapshot `{}`", self.name),
        }
    }
}

impl Name {
    pub fn collection(&self) -> String {
        match self.kind {
            Kind::Claim => PersistentVolumeClaim::url_path(&(), Some(&self.namespace)),
            Kind::Snapshot => VolumeSnapshot::url_path(&(), Some(&self.namespace)),
        }
    }

    pub async fn fetch(&self, client: &Client) -> kube::Result<Option<Volume>> {
        // The name becomes part of a URL.
        if !proa_api::metadata::is_dns_name(&self.name) {
            return Ok(None);
        }
        let (client, namespace, name) = (client.clone(), &self.namespace, &self.name);
        Ok(match self.kind {
            Kind::Claim => {
                let claims = Api::<PersistentVolumeClaim>::namespaced(client, namespace);
                claims.get_opt(name).await?.as_ref().map(Volume::from)
            }
            Kind::Snapshot => {
                let snapshots = Api::<VolumeSnapshot>::namespaced(client, namespace);
                snapshots.get_opt(name).await?.as_ref().map(Volume::from)
            }
        })
    }
}

#[derive(Clone)]
pub struct Volume {
    pub name: Name,
    pub meta: ObjectMeta,
    /// What it is copied from.
    pub source: Option<Name>,
    pub is_ready: bool,
    /// Why it is not ready.
    pub error: Option<String>,
    /// As its status has it.
    pub size: Option<String>,
    /// A snapshot asks for none: it has its claim's.
    pub asked_size: Option<String>,
    pub modes: Option<Vec<String>>,
    /// The object no longer exists.
    pub gone: bool,
}

impl Volume {
    fn new(kind: Kind, meta: &ObjectMeta, source: Option<(Kind, &String)>) -> Volume {
        let name = |(kind, name): (Kind, &String)| Name {
            kind,
            namespace: meta.namespace.clone().unwrap_or_default(),
            name: name.clone(),
        };
        Volume {
            name: name((kind, &meta.name.clone().unwrap_or_default())),
            meta: meta.clone(),
            source: source.map(name),
            is_ready: false,
            error: None,
            size: None,
            asked_size: None,
            modes: None,
            gone: false,
        }
    }

    pub fn uid(&self) -> &str {
        self.meta.uid.as_deref().unwrap_or_default()
    }

    pub fn is_terminating(&self) -> bool {
        self.meta.deletion_timestamp.is_some()
    }

    pub fn shown_folder(&self) -> Option<&str> {
        Some(self.meta.annotations.as_ref()?.get(keys::FOLDER)?)
    }

    /// Its finalizers without the node's, if it has that one.
    pub fn other_finalizers(&self) -> Option<Vec<&String>> {
        let own = match self.name.kind {
            Kind::Claim => keys::CLAIM_FINALIZER,
            Kind::Snapshot => keys::SNAPSHOT_FINALIZER,
        };
        let all = self.meta.finalizers.as_ref()?;
        let others: Vec<_> = all.iter().filter(|name| *name != own).collect();
        (others.len() < all.len()).then_some(others)
    }

    pub fn ready_status(&self, size: Option<&str>) -> Value {
        match self.name.kind {
            Kind::Claim => {
                json!({"phase": "Bound", "accessModes": self.modes, "capacity": {"storage": size}})
            }
            Kind::Snapshot => {
                json!({"readyToUse": true, "restoreSize": size, "creationTime": proa_control::now()})
            }
        }
    }

    pub fn unready_status(&self, error: Option<&str>) -> Value {
        let now = proa_control::now();
        match (self.name.kind, error) {
            (Kind::Claim, None) => json!({"phase": "Pending"}),
            (Kind::Claim, Some(message)) => json!({"phase": "Pending", "conditions": [
                {"type": UNFILLED, "status": "True", "message": message, "lastTransitionTime": now}
            ]}),
            (Kind::Snapshot, None) => json!({"readyToUse": false}),
            (Kind::Snapshot, Some(message)) => {
                json!({"readyToUse": false, "error": {"message": message, "time": now}})
            }
        }
    }
}

impl From<&PersistentVolumeClaim> for Volume {
    fn from(claim: &PersistentVolumeClaim) -> Volume {
        let spec = claim.spec.clone().unwrap_or_default();
        let status = claim.status.clone().unwrap_or_default();
        let source = spec.data_source.as_ref().map(|source| match &*source.kind {
            "VolumeSnapshot" => (Kind::Snapshot, &source.name),
            _ => (Kind::Claim, &source.name),
        });
        let mut conditions = status.conditions.into_iter().flatten();
        let requests = spec.resources.and_then(|resources| resources.requests);
        let [size, asked_size] =
            [status.capacity, requests].map(|amounts| Some(amounts?.remove("storage")?.0));
        Volume {
            is_ready: status.phase.as_deref() == Some("Bound"),
            error: conditions.find_map(|one| one.message.filter(|_| one.type_ == UNFILLED)),
            size,
            asked_size,
            modes: spec.access_modes,
            ..Volume::new(Kind::Claim, &claim.metadata, source)
        }
    }
}

impl From<&VolumeSnapshot> for Volume {
    fn from(snapshot: &VolumeSnapshot) -> Volume {
        let status = snapshot.status.clone().unwrap_or_default();
        let claim = snapshot.spec.source.persistent_volume_claim_name.as_ref();
        let source = claim.map(|name| (Kind::Claim, name));
        Volume {
            is_ready: status.ready_to_use == Some(true),
            error: status.error.and_then(|error| error.message),
            size: status.restore_size.map(|size| size.0),
            ..Volume::new(Kind::Snapshot, &snapshot.metadata, source)
        }
    }
}
