//! The launcher's container, which the Pods of trials, steps and models all get.

use proa_api::json::items;
use serde_json::{Value, json};

const IN_IMAGE: &str = "/usr/local/bin/proa-launcher";
/// Where the Pod's containers see the launcher's volume.
pub const FOLDER: &str = "/.proa";
pub const VOLUME: &str = "proa-launcher";
pub const IN_POD: &str = "/.proa/proa-launcher";
pub const NON_ROOT_USER: i64 = 65532;

#[derive(Clone)]
pub struct Launcher {
    pub image: String,
    pub pull_policy: String,
    pub report_url: String,
}

impl Launcher {
    /// It passes the restricted Pod Security level, and keeps a Guaranteed Pod so.
    pub fn container(&self, arguments: &[&str], user: i64, mounts: Vec<Value>) -> Value {
        let resources = json!({"cpu": "100m", "memory": "64Mi"});
        json!({
            "name": "proa-launcher",
            "image": self.image,
            "imagePullPolicy": self.pull_policy,
            "command": [IN_IMAGE],
            "args": arguments,
            "volumeMounts": mounts,
            "resources": {"requests": resources, "limits": resources},
            "securityContext": {
                "runAsNonRoot": true,
                "runAsUser": user,
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        })
    }
}

/// The user that a container is told to run as.
pub fn own_user(container: &Value, spec: &Value) -> Option<i64> {
    [container, spec]
        .into_iter()
        .find_map(|holder| holder["securityContext"]["runAsUser"].as_i64())
}

/// The user that the launcher runs as beside a container: that one's own, unless it is root.
pub fn non_root_user(container: &Value, spec: &Value) -> i64 {
    let own = own_user(container, spec).filter(|user| *user != 0);
    own.unwrap_or(NON_ROOT_USER)
}

pub fn prepend(list: &mut Value, first: impl IntoIterator<Item = Value>) {
    *list = first.into_iter().chain(items(list).cloned()).collect();
}
