//! Watches the three kinds and their children, and keeps a worker for each object.
//!
//! Invariant: no worker starts before every kind of child has been listed.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use futures::StreamExt;
use futures::stream::select_all;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher;
use kube::{Api, Client, ResourceExt};
use proa_api::keys;
use proa_api::serving::gateway::Table;
use proa_api::serving::{InferenceService, ModelEndpoint, PredictionJob};
use proa_control::{Change, Workers, changes};
use tokio::sync::watch;

use crate::children::Child;
use crate::facts::{self, Facts};
use crate::{Context, endpoint, job, service};

/// An object's children, and what its gateways are told.
#[derive(Default)]
pub struct Family {
    pub facts: watch::Sender<Facts>,
    pub table: watch::Sender<Option<Table>>,
}

#[derive(Default)]
pub struct Index {
    /// By the owner's UID.
    families: Mutex<HashMap<String, Arc<Family>>>,
    /// From the UID of a gateway's Pod to its owner's.
    gateways: watch::Sender<HashMap<String, String>>,
}

/// What a worker reads.
pub struct View {
    object: watch::Receiver<Arc<DynamicObject>>,
    facts: watch::Receiver<Facts>,
    pub family: Arc<Family>,
}

impl View {
    pub fn latest(&mut self) -> (Arc<DynamicObject>, Facts) {
        let object = self.object.borrow_and_update().clone();
        (object, self.facts.borrow_and_update().clone())
    }

    pub async fn changed(&mut self) {
        tokio::select! {
            Ok(()) = self.object.changed() => {}
            Ok(()) = self.facts.changed() => {}
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Owner {
    Service,
    Endpoint,
    Job,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Watched {
    Owner(Owner),
    Child(Child),
}

const CHILDREN: [Child; 4] = [Child::Deployment, Child::Service, Child::Job, Child::Pod];

impl Index {
    fn families(&self) -> MutexGuard<'_, HashMap<String, Arc<Family>>> {
        self.families.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn family(&self, uid: &str) -> Arc<Family> {
        self.families().entry(uid.into()).or_default().clone()
    }

    /// The family of a gateway's Pod, once that has been seen.
    pub async fn family_of_gateway(&self, pod_uid: &str) -> Option<Arc<Family>> {
        let mut gateways = self.gateways.subscribe();
        let known = gateways.wait_for(|known| known.contains_key(pod_uid)).await;
        let owner = known.ok()?.get(pod_uid)?.clone();
        self.families().get(&owner).cloned()
    }

    fn record(&self, kind: Child, child: &DynamicObject) {
        let (owner, name) = (owner_of(child), child.name_any());
        self.family(owner).facts.send_modify(|facts| match kind {
            Child::Deployment => drop(facts.deployments.insert(name, facts::Deployment::of(child))),
            Child::Service => drop(facts.services.insert(name, facts::Service::of(child))),
            Child::Job => drop(facts.jobs.insert(name, facts::Job::of(child))),
            Child::Pod => {
                let pod = facts::Pod::of(child);
                if pod.is_gateway {
                    (self.gateways).send_if_modified(|all| {
                        all.insert(pod.uid.clone(), owner.into()).is_none()
                    });
                }
                facts.pods.insert(name, pod);
            }
            Child::Autoscaler => {}
        });
    }

    fn retain(&self, kind: Child, family: &Family, keep: impl Fn(&String) -> bool) {
        family.facts.send_modify(|facts| match kind {
            Child::Deployment => facts.deployments.retain(|name, _| keep(name)),
            Child::Service => facts.services.retain(|name, _| keep(name)),
            Child::Job => facts.jobs.retain(|name, _| keep(name)),
            Child::Pod => {
                for (name, pod) in facts.pods.extract_if(.., |name, _| !keep(name)) {
                    facts.reports.remove(&name);
                    self.gateways.send_modify(|all| drop(all.remove(&pod.uid)));
                }
            }
            Child::Autoscaler => {}
        });
    }

    /// A family goes once it has neither children nor a worker.
    fn prune(&self) {
        (self.families())
            .retain(|_, family| Arc::strong_count(family) > 1 || !family.facts.borrow().is_empty());
    }
}

fn owner_of(child: &DynamicObject) -> &str {
    let label = child.labels().get(keys::SERVING_UID_LABEL);
    label.map_or("", String::as_str)
}

struct Controller {
    cx: Arc<Context>,
    workers: Workers<(Owner, String), Arc<DynamicObject>>,
    /// For each kind that is being listed: the owners' UIDs and children's names seen so far.
    listing: HashMap<Watched, HashSet<(String, String)>>,
}

pub async fn run(cx: Arc<Context>, client: Client) {
    let follow = |what: Watched, resource: ApiResource, config: watcher::Config| {
        let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
        (changes(api, config).map(move |change| (what, change))).boxed()
    };
    let labelled = watcher::Config::default().labels(keys::SERVING_UID_LABEL);
    let mut all = select_all(
        CHILDREN.map(|kind| follow(Watched::Child(kind), kind.resource(), labelled.clone())),
    );
    let mut owners = vec![
        (Owner::Service, ApiResource::erase::<InferenceService>(&())),
        (Owner::Endpoint, ApiResource::erase::<ModelEndpoint>(&())),
        (Owner::Job, ApiResource::erase::<PredictionJob>(&())),
    ];
    let mut controller = Controller {
        cx,
        workers: Workers::default(),
        listing: (CHILDREN.map(|kind| (Watched::Child(kind), HashSet::new()))).into(),
    };
    loop {
        tokio::select! {
            Some((what, change)) = all.next() => controller.take(what, change),
            _ = controller.workers.ended() => {}
        }
        if controller.listing.is_empty() {
            for (kind, resource) in owners.drain(..) {
                all.push(follow(Watched::Owner(kind), resource, Default::default()));
            }
        }
    }
}

impl Controller {
    fn take(&mut self, what: Watched, change: Change<DynamicObject>) {
        let index = &self.cx.index;
        match (what, change) {
            (_, Change::Relisting) => drop(self.listing.insert(what, HashSet::new())),
            (Watched::Child(kind), Change::Listed(child) | Change::Applied(child)) => {
                index.record(kind, &child);
                self.note(what, owner_of(&child).into(), child.name_any());
            }
            (Watched::Child(kind), Change::Deleted(child)) => {
                let name = child.name_any();
                index.retain(kind, &index.family(owner_of(&child)), |known| {
                    *known != name
                });
                index.prune();
            }
            (Watched::Child(kind), Change::Synced) => {
                let seen = self.listing.remove(&what).unwrap_or_default();
                for (uid, family) in index.families().iter() {
                    index.retain(kind, family, |name| {
                        seen.contains(&(uid.clone(), name.clone()))
                    });
                }
                index.prune();
            }
            (Watched::Owner(kind), Change::Listed(object) | Change::Applied(object))
                if object.metadata.deletion_timestamp.is_none() =>
            {
                self.note(what, object.uid().unwrap_or_default(), String::new());
                self.work_on(kind, object);
            }
            (
                Watched::Owner(kind),
                Change::Listed(object) | Change::Applied(object) | Change::Deleted(object),
            ) => self.workers.stop(&(kind, object.uid().unwrap_or_default())),
            (Watched::Owner(kind), Change::Synced) => {
                let seen = self.listing.remove(&what).unwrap_or_default();
                (self.workers).retain(|(of, uid)| {
                    *of != kind || seen.contains(&(uid.clone(), String::new()))
                });
            }
        }
    }

    fn note(&mut self, what: Watched, uid: String, name: String) {
        if let Some(seen) = self.listing.get_mut(&what) {
            seen.insert((uid, name));
        }
    }

    fn work_on(&mut self, kind: Owner, object: Arc<DynamicObject>) {
        let key = (kind, object.uid().unwrap_or_default());
        if self.workers.update(&key, |known| *known = object.clone()) {
            return;
        }
        let (cx, family) = (self.cx.clone(), self.cx.index.family(&key.1));
        self.workers.start(key, object, async move |object| {
            let view = View {
                object,
                facts: family.facts.subscribe(),
                family,
            };
            match kind {
                Owner::Service => service::work(&cx, view).await,
                Owner::Endpoint => endpoint::work(&cx, view).await,
                Owner::Job => job::work(&cx, view).await,
            }
        });
    }
}
