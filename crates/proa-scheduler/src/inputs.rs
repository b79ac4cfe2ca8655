//! What the scheduler watches.

use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::runtime::watcher;
use kube::{Api, Client};
use proa_control::{Change, Pages, changes, is_status, retrying};
use proa_placement::ObjectKind;

use crate::Site;

const UNFINISHED: &str = "status.phase!=Succeeded,status.phase!=Failed";
/// How often to look for PodGroups on a cluster that does not have their CRD.
const LOOK_AGAIN: Duration = Duration::from_secs(10);

/// The kinds that placement reads, each with its API version and its plural.
const KINDS: &[(ObjectKind, &str, &str)] = &[
    (ObjectKind::Namespace, "v1", "namespaces"),
    (
        ObjectKind::PodGroup,
        "scheduling.x-k8s.io/v1alpha1",
        "podgroups",
    ),
    (
        ObjectKind::PodDisruptionBudget,
        "policy/v1",
        "poddisruptionbudgets",
    ),
    (ObjectKind::Service, "v1", "services"),
    (
        ObjectKind::ReplicationController,
        "v1",
        "replicationcontrollers",
    ),
    (ObjectKind::ReplicaSet, "apps/v1", "replicasets"),
    (ObjectKind::StatefulSet, "apps/v1", "statefulsets"),
    (
        ObjectKind::PersistentVolumeClaim,
        "v1",
        "persistentvolumeclaims",
    ),
    (ObjectKind::PersistentVolume, "v1", "persistentvolumes"),
    (
        ObjectKind::StorageClass,
        "storage.k8s.io/v1",
        "storageclasses",
    ),
    (ObjectKind::CSINode, "storage.k8s.io/v1", "csinodes"),
    (ObjectKind::CSIDriver, "storage.k8s.io/v1", "csidrivers"),
    (
        ObjectKind::CSIStorageCapacity,
        "storage.k8s.io/v1",
        "csistoragecapacities",
    ),
];

pub(crate) enum Input {
    Pod(Change<Pod>),
    Node(Change<Node>),
    Object(ObjectKind, Change<DynamicObject>),
}

pub(crate) type Inputs = BoxStream<'static, Input>;

/// The kinds besides Pods and Nodes.
pub(crate) fn kinds(site: Site) -> impl Iterator<Item = (ObjectKind, ApiResource)> {
    use ObjectKind::{Namespace, PodDisruptionBudget, PodGroup};
    let watched = KINDS.iter().filter(move |(kind, ..)| {
        site == Site::Cluster || matches!(kind, Namespace | PodGroup | PodDisruptionBudget)
    });
    watched.map(|&(kind, api_version, plural)| {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let resource = ApiResource {
            group: group.into(),
            version: version.into(),
            api_version: api_version.into(),
            kind: format!("{kind:?}"),
            plural: plural.into(),
        };
        (kind, resource)
    })
}

pub(crate) fn watch(
    client: &Client,
    site: Site,
    pods: impl Stream<Item = Change<Pod>> + Send + 'static,
    nodes: impl Stream<Item = Change<Node>> + Send + 'static,
) -> Inputs {
    let objects = kinds(site).map(|(kind, resource)| {
        let api = Api::all_with(client.clone(), &resource);
        let changes = match (kind, site) {
            (ObjectKind::PodGroup, Site::Cluster) => once_served(api).boxed(),
            _ => changes(api, watcher::Config::default()).boxed(),
        };
        changes
            .map(move |change| Input::Object(kind, change))
            .boxed()
    });
    stream::select_all(
        objects.chain([pods.map(Input::Pod).boxed(), nodes.map(Input::Node).boxed()]),
    )
    .boxed()
}

pub(crate) fn watch_cluster(client: &Client) -> Inputs {
    let pods = changes(
        Api::all(client.clone()),
        watcher::Config::default().fields(UNFINISHED),
    );
    watch(
        client,
        Site::Cluster,
        pods,
        changes(Api::all(client.clone()), watcher::Config::default()),
    )
}

/// None are listed until the kind exists, and the scheduler may read it.
fn once_served(api: Api<DynamicObject>) -> impl Stream<Item = Change<DynamicObject>> {
    let look = stream::unfold((api.clone(), true), async |(api, is_first)| {
        if !is_first {
            tokio::time::sleep(LOOK_AGAIN).await;
        }
        let list = || async {
            match api.list(&ListParams::default().limit(1)).await {
                Err(error) if is_absent(&error) => Ok(Some(error)),
                listed => listed.map(|_| None),
            }
        };
        let error = retrying("list PodGroups", list).await?;
        if is_first {
            tracing::info!(
                "gangs wait until PodGroups can be listed: {}",
                proa_control::error_text(&error).trim()
            );
        }
        Some((Change::Synced, (api, false)))
    });
    look.chain(changes(api, watcher::Config::default()))
}

fn is_absent(error: &kube::Error) -> bool {
    is_status(error, 404) || is_status(error, 403)
}

/// The cluster as it is now.
pub(crate) async fn list(client: &Client, mut take: impl FnMut(Input)) -> kube::Result<()> {
    let every = ListParams::default();
    each(Api::all(client.clone()), &every, |change| {
        take(Input::Node(change))
    })
    .await?;
    each(
        Api::all(client.clone()),
        &every.clone().fields(UNFINISHED),
        |change| take(Input::Pod(change)),
    )
    .await?;
    for (kind, resource) in kinds(Site::Cluster) {
        match each(Api::all_with(client.clone(), &resource), &every, |change| {
            take(Input::Object(kind, change))
        })
        .await
        {
            Err(error) if is_status(&error, 404) => take(Input::Object(kind, Change::Synced)),
            listed => listed?,
        }
    }
    Ok(())
}

async fn each<K>(
    api: Api<K>,
    params: &ListParams,
    mut take: impl FnMut(Change<K>),
) -> kube::Result<()>
where
    K: Clone + std::fmt::Debug + serde::de::DeserializeOwned,
{
    let mut pages = Pages::new(&api, params.clone());
    while let Some(page) = pages.next_page().await? {
        for object in page {
            take(Change::Listed(Arc::new(object)));
        }
    }
    take(Change::Synced);
    Ok(())
}
