//! Claims that are bound, and those that wait for their first Pod.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::{claim, frees_claims, is_about_storage, uses};
use crate::ExtensionPoint::{self, Filter, PreBind, PreFilter, PreScore, Reserve, Score};
use crate::plugins::{Binder, unresolvable};
use crate::storage::{Capacity, Claim, StorageClass, Volume};
use crate::{
    Attempt, AttemptState, Cluster, ClusterEvent, Code, NodeInfo, Plugin, PodInfo, PreFiltered,
    Reasons, Status, StatusFuture, Waiters,
};

const NO_VOLUME: &str = "node(s) didn't find available persistent volumes to bind";
const NO_SPACE: &str = "node(s) did not have enough free storage";

/// What becomes of a claim that waited for its Pod.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct VolumeChoice {
    /// The claim's name, in the Pod's namespace.
    pub claim: String,
    /// The claim's UID.
    pub claim_uid: String,
    /// The name and `resourceVersion` of its volume. Without them, one is to be provisioned.
    pub volume: Option<(String, String)>,
}

/// By Pod, the node and the choices that are not in the API server yet.
type Assumed = HashMap<Arc<str>, (Arc<str>, Vec<VolumeChoice>)>;

/// Keeps a Pod to the nodes that reach its bound volumes, and for each `WaitForFirstConsumer` claim
/// finds a volume there or has one provisioned. Clones share what they have chosen.
#[derive(Clone)]
pub struct VolumeBinding {
    binder: Arc<dyn Binder>,
    timeout: Duration,
    assumed: Arc<Mutex<Assumed>>,
}

/// A volume for each waiting claim, or None to have one made.
type Chosen = Vec<Option<Arc<Volume>>>;

struct Prepared {
    /// None for one that does not exist.
    bound: Vec<Option<Arc<Volume>>>,
    /// The smallest first.
    waiting: Vec<Waiting>,
    /// By name, the fitting nodes' volumes for the waiting claims.
    found: Mutex<HashMap<Arc<str>, Chosen>>,
}

struct Waiting {
    claim: Arc<Claim>,
    class: Arc<StorageClass>,
    /// Where a volume is being made for it.
    node: Option<String>,
    /// The smallest first.
    volumes: Vec<Arc<Volume>>,
    /// If its driver tells where there is space.
    capacities: Option<Vec<Arc<Capacity>>>,
}

impl Prepared {
    fn choose(&self, node: &NodeInfo) -> Result<Chosen, &'static str> {
        let mut chosen = Chosen::new();
        for Waiting {
            claim,
            class,
            node: selected,
            volumes,
            capacities,
        } in &self.waiting
        {
            let is_free = |volume: &Volume| {
                !chosen
                    .iter()
                    .flatten()
                    .any(|taken| taken.name == volume.name)
            };
            let volume = volumes
                .iter()
                .find(|volume| volume.is_reached_from(node) && is_free(volume));
            let has_space = |all: &Vec<Arc<Capacity>>| {
                all.iter()
                    .any(|one| one.bytes >= claim.shape.bytes && one.nodes.matches(node.labels()))
            };
            if selected
                .as_ref()
                .is_some_and(|name| **name != **node.name())
                || (volume.is_none() && !class.provisions_for(node))
            {
                return Err(NO_VOLUME);
            } else if volume.is_none() && !capacities.as_ref().is_none_or(has_space) {
                return Err(NO_SPACE);
            }
            chosen.push(volume.cloned());
        }
        Ok(chosen)
    }
}

impl VolumeBinding {
    /// It waits ten minutes for a Pod's claims to be bound.
    pub fn new(binder: Arc<dyn Binder>) -> Self {
        Self {
            binder,
            timeout: Duration::from_secs(600),
            assumed: Arc::default(),
        }
    }

    /// Sets how long it waits.
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// What becomes of the waiting claims on the attempt's node.
    pub(crate) fn choices(attempt: &Attempt) -> Vec<VolumeChoice> {
        let Some(prepared) = attempt.state.get::<Prepared>() else {
            return Vec::new();
        };
        let found = prepared.found.lock().expect("no holder panics");
        let choice = |(waiting, volume): (&Waiting, &Option<Arc<Volume>>)| VolumeChoice {
            claim: waiting.claim.name.clone(),
            claim_uid: waiting.claim.uid.clone(),
            volume: volume
                .as_ref()
                .map(|volume| (volume.name.clone(), volume.resource_version.clone())),
        };
        let volumes = found.get(&attempt.node).into_iter().flatten();
        prepared.waiting.iter().zip(volumes).map(choice).collect()
    }

    fn assumed(&self) -> MutexGuard<'_, Assumed> {
        self.assumed.lock().expect("no holder panics")
    }

    fn waiting(&self, claim: &Arc<Claim>, class: &Arc<StorageClass>, cluster: &Cluster) -> Waiting {
        let (objects, assumed) = (&cluster.objects, self.assumed());
        let choices = || {
            assumed
                .values()
                .chain(&cluster.drafted)
                .flat_map(|(node, choices)| choices.iter().map(move |choice| (node, choice)))
        };
        let own = choices().find(|(_, choice)| choice.claim_uid == claim.uid);
        let is_named = |choice: &VolumeChoice, volume: &Volume| {
            choice
                .volume
                .as_ref()
                .is_some_and(|(name, _)| *name == volume.name)
        };
        let node = claim.selected_node.clone().or(own
            .filter(|(_, choice)| choice.volume.is_none())
            .map(|(node, _)| node.to_string()));
        let mut volumes: Vec<_> = objects
            .volumes
            .all()
            .filter(|volume| node.is_none() && volume.suits(claim))
            .cloned()
            .collect();
        match own {
            Some((_, choice)) => volumes.retain(|volume| is_named(choice, volume)),
            None if volumes.iter().any(|volume| volume.is_kept_for(claim)) => {
                volumes.retain(|volume| volume.is_kept_for(claim))
            }
            None => volumes.retain(|volume| !choices().any(|(_, choice)| is_named(choice, volume))),
        }
        volumes.sort_by_key(|volume| volume.shape.bytes);
        let capacities = (objects.drivers.get("", &class.provisioner) == Some(&true)).then(|| {
            objects
                .capacities
                .all()
                .filter(|one| one.class == claim.shape.class)
                .cloned()
                .collect()
        });
        Waiting {
            claim: Arc::clone(claim),
            class: Arc::clone(class),
            node,
            volumes,
            capacities,
        }
    }
}

/// Kubernetes' message, if the claim cannot be used.
fn fault(pod: &PodInfo, claim: &Claim, is_ephemeral: bool) -> Option<String> {
    let (name, namespace) = (&claim.name, &pod.namespace);
    if claim.is_lost {
        Some(format!(
            "persistentvolumeclaim \"{name}\" bound to non-existent persistentvolume \"{}\"",
            claim.volume
        ))
    } else if claim.is_deleted {
        Some(format!("persistentvolumeclaim \"{name}\" is being deleted"))
    } else {
        let is_foreign = is_ephemeral && !claim.owner_uids.iter().any(|uid| **uid == *pod.uid);
        is_foreign.then(|| {
            format!(
                "PVC {namespace}/{name} was not created for pod {namespace}/{} (pod is not owner)",
                pod.name
            )
        })
    }
}

impl Plugin for VolumeBinding {
    fn name(&self) -> &'static str {
        "VolumeBinding"
    }

    fn extension_points(&self) -> &[ExtensionPoint] {
        &[PreFilter, Filter, PreScore, Score, Reserve, PreBind]
    }

    fn pre_filter(
        &self,
        state: &mut AttemptState,
        pod: &PodInfo,
        cluster: &Cluster,
    ) -> PreFiltered {
        if uses(pod, cluster).is_empty() {
            return Status::SKIP.into();
        }
        let (mut bound, mut waiting, mut has_immediate) =
            (Vec::new(), Vec::<Waiting>::new(), false);
        for used in uses(pod, cluster) {
            let found = claim(pod, used, cluster)
                .and_then(|found| fault(pod, found, used.is_ephemeral).map_or(Ok(found), Err));
            let found = match found {
                Ok(found) => found,
                Err(message) => return unresolvable(message),
            };
            match cluster.objects.classes.get("", &found.shape.class) {
                _ if found.is_bound => {
                    bound.push(cluster.objects.volumes.get("", &found.volume).cloned())
                }
                _ if waiting.iter().any(|known| known.claim.uid == found.uid) => {}
                Some(class) if class.waits_for_consumer && found.volume.is_empty() => {
                    waiting.push(self.waiting(found, class, cluster))
                }
                _ => has_immediate = true,
            }
        }
        if has_immediate {
            return unresolvable("pod has unbound immediate PersistentVolumeClaims".into());
        }
        waiting.sort_by_key(|one| one.claim.shape.bytes);
        state.insert(Prepared {
            bound,
            waiting,
            found: Mutex::default(),
        });
        Status::SUCCESS.into()
    }

    fn filter(
        &self,
        state: &AttemptState,
        _: &PodInfo,
        node: &NodeInfo,
        reasons: &mut Reasons,
    ) -> Code {
        let Some(prepared) = state.get::<Prepared>() else {
            return reasons.unprepared();
        };
        let mut code = match prepared.bound.iter().find(|volume| {
            !volume
                .as_ref()
                .is_some_and(|volume| volume.is_reached_from(node))
        }) {
            Some(None) => reasons.unresolvable(
                "node(s) unavailable due to one or more pvc(s) bound to non-existent pv(s)",
            ),
            Some(Some(_)) => {
                reasons.unresolvable("node(s) didn't match PersistentVolume's node affinity")
            }
            None => Code::Success,
        };
        match prepared.choose(node) {
            Ok(volumes) if volumes.is_empty() => {}
            Ok(volumes) => drop(
                prepared
                    .found
                    .lock()
                    .expect("no holder panics")
                    .insert(Arc::clone(node.name()), volumes),
            ),
            Err(reason) => code = reasons.unresolvable(reason),
        }
        code
    }

    fn remedy(&self, state: &AttemptState, _: &PodInfo, node: &NodeInfo) -> Option<String> {
        Some(match state.get::<Prepared>()?.choose(node) {
            Ok(_) => "use a claim whose volume the node reaches".into(),
            Err(NO_SPACE) => "ask for less storage".into(),
            Err(_) => "add a volume for its claim that the node reaches".into(),
        })
    }

    fn is_helped_by(&self, _: &PodInfo, event: &ClusterEvent<'_>, _: &Cluster) -> bool {
        is_about_storage(event) || frees_claims(event)
    }

    fn pre_score(&self, _: &mut AttemptState, _: &PodInfo, _: &[&NodeInfo], _: &Cluster) -> Status {
        Status::SKIP
    }

    fn reserve(&self, attempt: &mut Attempt) -> Status {
        let choices = Self::choices(attempt);
        if !choices.is_empty() {
            self.assumed().insert(
                Arc::clone(&attempt.pod.uid),
                (Arc::clone(&attempt.node), choices),
            );
        }
        Status::SUCCESS
    }

    fn unreserve(&self, attempt: &Attempt, _: &mut Waiters) {
        self.assumed().remove(&attempt.pod.uid);
    }

    fn pre_bind<'a>(&'a self, attempt: &'a Attempt) -> StatusFuture<'a> {
        Box::pin(async move {
            let Some((_, choices)) = self.assumed().get(&attempt.pod.uid).cloned() else {
                return Status::SUCCESS;
            };
            let status = self
                .binder
                .bind_volumes(attempt, &choices, self.timeout)
                .await;
            self.assumed().remove(&attempt.pod.uid);
            status
        })
    }
}
