//! Reading an Experiment's or a Trial's relatives from the API server.

use std::fmt::Debug;

use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ListParams, ObjectMeta};
use kube::{Api, Client, Resource, ResourceExt};
use proa_api::katib::ConfigMapSource;
use proa_api::keys;
use proa_control::{controller_uid, error_text, is_status};
use serde::de::DeserializeOwned;

use crate::StoredTemplate;

/// The objects of kind `K` in the namespace of `object`.
pub fn beside<K>(client: &Client, object: &impl Resource) -> Api<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
{
    Api::namespaced(client.clone(), &object.namespace().unwrap_or_default())
}

pub fn is_child(child: &ObjectMeta, parent: &impl Resource) -> bool {
    controller_uid(child) == parent.meta().uid.as_deref()
}

/// Selects the Trials of every Experiment that has had this name.
pub fn of_experiment(name: &str) -> ListParams {
    ListParams::default().labels(&format!("{}={name}", keys::EXPERIMENT_LABEL))
}

/// The stored object, unless it has gone or a namesake has replaced it.
pub async fn read_again<K>(client: &Client, seen: &K) -> kube::Result<Option<K>>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
    K: Clone + Debug + DeserializeOwned,
{
    let found = beside::<K>(client, seen).get_opt(&seen.name_any()).await?;
    Ok(found.filter(|found| found.meta().uid == seen.meta().uid))
}

/// Reads the template that `source` names.
pub async fn read_template(
    client: &Client,
    source: &ConfigMapSource,
) -> kube::Result<StoredTemplate> {
    let config_maps = Api::<ConfigMap>::namespaced(client.clone(), &source.config_map_namespace);
    Ok(match config_maps.get_opt(&source.config_map_name).await? {
        Some(config_map) => StoredTemplate::Found(config_map.data.unwrap_or_default()),
        None => StoredTemplate::Missing,
    })
}

/// Whether a refused object may be accepted later: a right, a quota or a kind may yet come.
pub fn may_pass(error: &kube::Error) -> bool {
    let says = |words| error_text(error).contains(words);
    is_status(error, 404)
        || is_status(error, 403) && (says("exceeded quota") || says("cannot create resource"))
}
