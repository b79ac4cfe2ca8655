//! The claims that a step mounts.

use kube::core::{PartialObjectMeta, Request};
use proa_api::json::items;
use proa_api::metadata;
use proa_control::{error_text, is_status};
use serde_json::Value;

use crate::answered;
use crate::run::Scope;

pub fn mounted_by(pod: &Value) -> impl Iterator<Item = &str> {
    let volumes = items(&pod["spec"]["volumes"]);
    volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
}

/// The claim's UID, or why it cannot be mounted. Kubernetes would leave its Pod pending for ever.
pub async fn find(scope: &Scope, claim: &str) -> Result<String, String> {
    let namespace = &scope.namespace;
    let help = match scope.epoch() {
        0 => "create it first",
        _ => "create it, or, if this run made it, retry once more to make and fill it anew",
    };
    let missing = || format!("there is no claim `{claim}` in namespace `{namespace}`; {help}");
    if !metadata::is_dns_name(claim) {
        return Err(missing());
    }
    let claims = Request::new(format!(
        "/api/v1/namespaces/{namespace}/persistentvolumeclaims"
    ));
    let read = || async {
        let request = claims.get(claim, &Default::default());
        let request = request.map_err(kube::Error::BuildRequest)?;
        scope.cx.client.request::<PartialObjectMeta>(request).await
    };
    match answered("read a claim", read).await {
        Ok(found) if found.metadata.deletion_timestamp.is_none() => {
            Ok(found.metadata.uid.unwrap_or_default())
        }
        Ok(_) => Err(format!("the claim `{claim}` is being deleted")),
        Err(error) if is_status(&error, 404) => Err(missing()),
        Err(error) => Err(error_text(&error)),
    }
}
