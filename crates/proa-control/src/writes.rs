//! Writes that can be repeated after a crash, and retried after an outage.
//!
//! None of them parses the object that comes back unless the caller needs it.

use std::fmt::Display;
use std::time::Duration;

use json_patch::jsonptr::PointerBuf;
use json_patch::{AddOperation, PatchOperation, TestOperation};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{DeleteParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions};
use kube::core::{PartialObjectMeta, Request};
use kube::{Client, Resource};
use proa_api::keys;
use serde::Serialize;
use serde_json::{Map, Value, json};

/// The present, to the second, as objects store it.
pub fn now() -> Time {
    let second = jiff::Timestamp::now().as_second();
    Time(jiff::Timestamp::from_second(second).expect("the present is a valid time"))
}

/// Repeats `attempt` until it succeeds, with growing pauses of at most ten seconds.
pub async fn retrying<T, E: Display, Attempt>(what: &str, mut attempt: impl FnMut() -> Attempt) -> T
where
    Attempt: Future<Output = Result<T, E>>,
{
    let mut pause = Duration::from_millis(20);
    loop {
        match attempt().await {
            Ok(value) => return value,
            Err(error) => tracing::warn!("could not {what}, trying again: {error}"),
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_secs(10));
    }
}

pub fn is_status(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// Whether the server would refuse the same request again.
pub fn is_refusal(error: &kube::Error) -> bool {
    [400, 403, 404, 405, 413, 415, 422]
        .iter()
        .any(|code| is_status(error, *code))
}

/// An error as a user should read it.
pub fn error_text(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}

/// Metadata for a child that `parent` controls, with the annotations of proa that pass down.
pub fn child_meta<K: Resource<DynamicType = ()>>(parent: &K, name: String) -> ObjectMeta {
    let passes_down = |key: &str| key.starts_with(keys::PREFIX) && key != keys::CANCEL;
    let annotations = parent
        .meta()
        .annotations
        .iter()
        .flatten()
        .filter(|(key, _)| passes_down(key));
    let mut owner = parent
        .controller_owner_ref(&())
        .expect("a stored object has a name and a UID");
    owner.block_owner_deletion = Some(true);
    ObjectMeta {
        name: Some(name),
        namespace: parent.meta().namespace.clone(),
        annotations: Some(
            annotations
                .map(|(key, value)| (key.clone(), value.clone()))
                .collect(),
        ),
        owner_references: Some(vec![owner]),
        ..ObjectMeta::default()
    }
}

/// The UID of the object that controls this one.
pub fn controller_uid(metadata: &ObjectMeta) -> Option<&str> {
    let mut owners = metadata.owner_references.iter().flatten();
    owners
        .find(|owner| owner.controller == Some(true))
        .map(|owner| owner.uid.as_str())
}

#[derive(Debug, PartialEq, Eq)]
pub enum Created {
    New,
    /// An earlier attempt had made it.
    Already,
    /// Another owner's object has the name.
    Taken,
}

/// Creates `child` under `collection` (see [`Resource::url_path`]), unless its owner has already.
pub async fn create_child<K: Resource + Serialize>(
    client: &Client,
    collection: &str,
    child: &K,
) -> kube::Result<Created> {
    let request = Request::new(collection);
    let body = serde_json::to_vec(child).map_err(kube::Error::SerdeError)?;
    let create = request
        .create(&PostParams::default(), body)
        .map_err(kube::Error::BuildRequest)?;
    match client.request_text(create).await {
        Ok(_) => Ok(Created::New),
        Err(conflict) if is_status(&conflict, 409) => {
            let name = child.meta().name.as_deref().unwrap_or_default();
            match get_metadata(client, &request, name).await {
                Ok(found) if controller_uid(&found) == controller_uid(child.meta()) => {
                    Ok(Created::Already)
                }
                Ok(_) => Ok(Created::Taken),
                // It went in between, so the next attempt will succeed.
                Err(error) if is_status(&error, 404) => Err(conflict),
                Err(error) => Err(error),
            }
        }
        Err(error) => Err(error),
    }
}

async fn get_metadata(
    client: &Client,
    collection: &Request,
    name: &str,
) -> kube::Result<ObjectMeta> {
    let get = collection.get(name, &Default::default());
    let found: PartialObjectMeta = client
        .request(get.map_err(kube::Error::BuildRequest)?)
        .await?;
    Ok(found.metadata)
}

/// Merges `status` into the status of this very object. Says whether it still exists.
///
/// For a custom kind Kubernetes ignores the UID in such a patch: use [`set_status`].
pub async fn patch_status<K: Resource<DynamicType = ()>>(
    client: &Client,
    object: &K,
    status: &impl Serialize,
) -> kube::Result<bool> {
    let patch = json!({"metadata": {"uid": object.meta().uid}, "status": status});
    write_status(client, object, Patch::Merge(patch)).await
}

/// As [`patch_status`], for a built-in kind, and it keeps the conditions that others have set.
pub async fn patch_own_status<K: Resource<DynamicType = ()>>(
    client: &Client,
    object: &K,
    status: &impl Serialize,
) -> kube::Result<bool> {
    let patch = json!({"metadata": {"uid": object.meta().uid}, "status": status});
    write_status(client, object, Patch::Strategic(patch)).await
}

/// Replaces the status of this very object. Says whether it still exists.
pub async fn set_status<K: Resource<DynamicType = ()>>(
    client: &Client,
    object: &K,
    status: &impl Serialize,
) -> kube::Result<bool> {
    let operations = vec![
        PatchOperation::Test(TestOperation {
            path: PointerBuf::from_tokens(["metadata", "uid"]),
            value: json!(object.meta().uid),
        }),
        PatchOperation::Add(AddOperation {
            path: PointerBuf::from_tokens(["status"]),
            value: json!(status),
        }),
    ];
    write_status(client, object, Patch::Json(json_patch::Patch(operations))).await
}

async fn write_status<K: Resource<DynamicType = ()>>(
    client: &Client,
    object: &K,
    patch: Patch<Value>,
) -> kube::Result<bool> {
    let meta = object.meta();
    let name = meta.name.as_deref().unwrap_or_default();
    let request = Request::new(K::url_path(&(), meta.namespace.as_deref()));
    let write = request
        .patch_subresource("status", name, &PatchParams::default(), &patch)
        .map_err(kube::Error::BuildRequest)?;
    match client.request_text(write).await {
        // Another UID is refused as a faulty status is.
        Err(invalid) if is_status(&invalid, 422) => {
            match get_metadata(client, &request, name).await {
                Ok(found) if found.uid == meta.uid => Err(invalid),
                found => still_there(found).map(|_| false),
            }
        }
        reply => still_there(reply),
    }
}

/// Deletes this very object from `collection`. Says whether it still existed.
pub async fn delete(
    client: &Client,
    collection: &str,
    meta: &ObjectMeta,
    params: DeleteParams,
) -> kube::Result<bool> {
    let params = params.preconditions(Preconditions {
        uid: meta.uid.clone(),
        resource_version: None,
    });
    let request = Request::new(collection)
        .delete(meta.name.as_deref().unwrap_or_default(), &params)
        .map_err(kube::Error::BuildRequest)?;
    still_there(client.request_text(request).await)
}

/// The only precondition sent is the UID, so a conflict means that the name has a new object.
fn still_there<T>(reply: kube::Result<T>) -> kube::Result<bool> {
    match reply {
        Ok(_) => Ok(true),
        Err(error) if is_status(&error, 404) || is_status(&error, 409) => Ok(false),
        Err(error) => Err(error),
    }
}

/// `new` as a merge patch that also clears what only `old` has.
pub fn replacing(old: &Value, new: Value) -> Value {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            let mut patch: Map<String, Value> =
                old.keys().map(|key| (key.clone(), Value::Null)).collect();
            for (key, value) in new {
                let value = replacing(old.get(&key).unwrap_or(&Value::Null), value);
                patch.insert(key, value);
            }
            patch.into()
        }
        (_, new) => new,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_clears_what_went() {
        let patch = replacing(
            &json!({"a": 1, "b": {"c": 2, "d": 3}}),
            json!({"b": {"d": 4}, "e": 5}),
        );
        assert_eq!(patch, json!({"a": null, "b": {"c": null, "d": 4}, "e": 5}));
    }
}
