//! Claims and snapshots: each is a folder, named by its UID.
//!
//! Invariants:
//! - A folder appears whole, and is on the disk, before its object is ready.
//! - No folder goes while a Pod or a copy holds its name, nor before the Pods are known.
//! - No path is ever taken from an object.

mod volume;
mod worker;

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::api::ObjectMeta;
use kube::{Client, ResourceExt};
use proa_api::snapshot::VolumeSnapshot;
use proa_control::{Change, Workers, retrying};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, timeout_at};

use crate::folders::{create_private_folder, discard, folder_of, names_in};
use crate::{Error, Shared, blocking, pods};
use volume::{Kind, Name, Volume};

pub struct Claims {
    folder: PathBuf,
    usage: watch::Sender<Usage>,
    /// Rings when any claim or snapshot changes.
    changes: watch::Sender<()>,
    /// Each receiver stands for work that an idle engine would cut short.
    work: watch::Sender<()>,
}

#[derive(Default)]
struct Usage {
    holders: HashMap<Name, usize>,
    are_pods_known: bool,
}

/// Keeps a claim's or a snapshot's folder until it is dropped.
pub struct Hold {
    usage: watch::Sender<Usage>,
    name: Name,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.usage.send_if_modified(|usage| {
            let count = usage.holders.entry(self.name.clone()).or_insert(1);
            *count -= 1;
            *count == 0 && usage.holders.remove(&self.name).is_some()
        });
    }
}

enum Lookup {
    Ready {
        folder: PathBuf,
        size: Option<String>,
    },
    Filling,
    Unusable(String),
}

impl Claims {
    pub fn open(home: &Path) -> Result<Claims, Error> {
        let folder = home.join("volumes");
        create_private_folder(&folder).map_err(Error::file(&folder))?;
        Ok(Claims {
            folder,
            usage: watch::Sender::default(),
            changes: watch::Sender::default(),
            work: watch::Sender::default(),
        })
    }

    pub fn is_busy(&self) -> bool {
        self.work.receiver_count() > 0
    }

    /// Holds every claim that `pod` names.
    pub fn hold_for(&self, pod: &Pod) -> Vec<Hold> {
        pods::volumes(pod)
            .iter()
            .filter_map(|volume| volume.persistent_volume_claim.as_ref())
            .map(|claim| self.hold(claim_of(pod, &claim.claim_name)))
            .collect()
    }

    /// Every Pod that outlived the last engine has taken its holds.
    pub fn pods_are_known(&self) {
        self.usage.send_modify(|usage| usage.are_pods_known = true);
    }

    /// The folder of a claim that `pod` holds. One that is being filled is awaited, and one that
    /// is missing or cannot be filled only for `patience`.
    pub async fn mount(
        &self,
        client: &Client,
        pod: &Pod,
        claim: &str,
        patience: Duration,
        say: impl Fn(String),
    ) -> Result<PathBuf, String> {
        let (name, deadline) = (claim_of(pod, claim), Instant::now() + patience);
        let mut changes = self.changes.subscribe();
        loop {
            // The sender lives as long as `self`.
            match self.look_up(client, &name, &pod.metadata).await {
                Lookup::Ready { folder, .. } => return Ok(folder),
                Lookup::Filling => {
                    say(format!("{name} is being filled"));
                    let _ = changes.changed().await;
                }
                Lookup::Unusable(message) => {
                    say(message.clone());
                    let _ = (timeout_at(deadline, changes.changed()).await).or(Err(message))?;
                }
            }
        }
    }

    fn hold(&self, name: Name) -> Hold {
        self.usage.send_if_modified(|usage| {
            *usage.holders.entry(name.clone()).or_default() += 1;
            false
        });
        Hold {
            usage: self.usage.clone(),
            name,
        }
    }

    /// What is being deleted still serves a `user` that came before the deletion.
    async fn look_up(&self, client: &Client, name: &Name, user: &ObjectMeta) -> Lookup {
        let Some(volume) = retrying("read a volume", || name.fetch(client)).await else {
            let namespace = &name.namespace;
            return Lookup::Unusable(format!(
                "{name} is not in namespace `{namespace}`; create it, or correct the name"
            ));
        };
        let folder = self.folder_of(&volume);
        let is_there = volume.is_ready && folder.is_dir();
        let is_late = volume.meta.deletion_timestamp < user.creation_timestamp;
        Lookup::Unusable(match volume.error {
            _ if volume.is_terminating() && (is_late || !is_there) => {
                format!("{name} is being deleted; create it again once it is gone")
            }
            _ if is_there => {
                let size = volume.size;
                return Lookup::Ready { folder, size };
            }
            _ if volume.is_ready => format!(
                "{name} has lost its folder {}; delete it and create it again",
                folder.display()
            ),
            Some(error) => format!("{name} has no data: {error}"),
            None => return Lookup::Filling,
        })
    }

    fn folder_of(&self, volume: &Volume) -> PathBuf {
        folder_of(&self.folder, volume.meta.uid.as_deref())
    }

    /// A name that no object has, so that what a crash leaves there is swept.
    fn spare_folder(&self) -> PathBuf {
        self.folder.join(format!(".spare-{}", uuid::Uuid::new_v4()))
    }

    fn is_settled(&self, volume: &Volume) -> bool {
        if volume.is_terminating() {
            return volume.other_finalizers().is_none();
        }
        volume.is_ready
            && (volume.asked_size.is_none() || volume.asked_size == volume.size)
            && volume.shown_folder() == Some(&self.folder_of(volume).to_string_lossy())
    }
}

fn claim_of(pod: &Pod, name: &str) -> Name {
    Name {
        kind: Kind::Claim,
        namespace: pod.namespace().unwrap_or_default(),
        name: name.into(),
    }
}

struct Controller {
    shared: Arc<Shared>,
    workers: Workers<(Kind, String), Volume>,
    /// The UIDs named so far by each list in progress.
    listed: HashMap<Kind, HashSet<String>>,
    /// The folders from before this engine that no object has accounted for yet.
    strays: HashSet<String>,
    unsynced: HashSet<Kind>,
}

pub fn run(
    shared: Arc<Shared>,
    mut claims: mpsc::Receiver<Change<PersistentVolumeClaim>>,
    mut snapshots: mpsc::Receiver<Change<VolumeSnapshot>>,
) -> impl Future<Output = ()> {
    let starting = shared.claims.work.subscribe();
    let mut controller = Controller {
        strays: names_in(&shared.claims.folder).collect(),
        shared,
        workers: Workers::default(),
        listed: HashMap::new(),
        unsynced: [Kind::Claim, Kind::Snapshot].into(),
    };
    async move {
        let (mut starting, mut sweeps) = (Some(starting), tokio::task::JoinSet::new());
        loop {
            tokio::select! {
                Some(change) = claims.recv() => controller.changed(Kind::Claim, change),
                Some(change) = snapshots.recv() => controller.changed(Kind::Snapshot, change),
                (_, latest) = controller.workers.ended() => {
                    // It may have changed again after the worker's last look.
                    let latest = latest.borrow().clone();
                    if !latest.gone || controller.shared.claims.folder_of(&latest).exists() {
                        controller.observe(latest);
                    }
                }
            }
            if let Some(work) = starting.take_if(|_| controller.unsynced.is_empty()) {
                let folder = controller.shared.claims.folder.clone();
                let strays = std::mem::take(&mut controller.strays);
                sweeps.spawn(blocking(move || {
                    (strays.iter()).for_each(|name| discard(&folder.join(name)));
                    drop(work);
                }));
            }
        }
    }
}

impl Controller {
    fn changed<K>(&mut self, kind: Kind, change: Change<K>)
    where
        for<'a> &'a K: Into<Volume>,
    {
        match change {
            Change::Relisting => _ = self.listed.insert(kind, HashSet::new()),
            Change::Listed(object) | Change::Applied(object) => {
                let volume: Volume = object.as_ref().into();
                if let Some(listed) = self.listed.get_mut(&kind) {
                    listed.insert(volume.uid().into());
                }
                self.strays.remove(volume.uid());
                self.observe(volume);
            }
            Change::Deleted(object) => self.observe(Volume {
                gone: true,
                ..object.as_ref().into()
            }),
            Change::Synced => {
                let listed = self.listed.remove(&kind).unwrap_or_default();
                let is_gone = |(of, uid): &&(Kind, String)| *of == kind && !listed.contains(uid);
                for key in self.workers.keys().filter(is_gone) {
                    self.workers.update(key, |latest| latest.gone = true);
                }
                self.unsynced.remove(&kind);
            }
        }
        self.shared.claims.changes.send_replace(());
    }

    fn observe(&mut self, volume: Volume) {
        let key = (volume.name.kind, volume.uid().to_owned());
        if !self.workers.update(&key, |known| *known = volume.clone())
            && (volume.gone || !self.shared.claims.is_settled(&volume))
        {
            let shared = self.shared.clone();
            (self.workers).start(key, volume, |latest| worker::run(shared, latest));
        }
    }
}
