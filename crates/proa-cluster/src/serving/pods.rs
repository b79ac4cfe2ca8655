//! What a cluster adds to the Pods of gateways, replicas and jobs.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use proa_api::keys;
use proa_serving::{Entrance, MODELS_FOLDER, Program, Site, add_volume, push};
use proa_shim::files::URL_VARIABLE;
use serde_json::{Value, json};

use crate::launcher::{FOLDER, Launcher, NON_ROOT_USER, VOLUME, non_root_user, prepend};
use crate::storage::Storage;
use crate::transfer;

const IN_IMAGE: &str = "/usr/local/bin/proa";
/// Long enough for every Node to stop sending to a gateway that is going.
const LINGER_SECONDS: u32 = 5;

pub struct Cluster {
    pub storage: Arc<Storage>,
    pub launcher: Launcher,
    /// Where gateways reach proa.
    pub controller: SocketAddr,
    pub python_image: String,
}

pub fn address(service: &Value) -> Option<SocketAddr> {
    let port = service["spec"]["ports"][0]["port"]
        .as_u64()?
        .try_into()
        .ok()?;
    Some(SocketAddr::new(
        service["spec"]["clusterIP"].as_str()?.parse().ok()?,
        port,
    ))
}

impl Cluster {
    /// Runs the launcher before the Pod's own containers, with one of their volumes.
    fn prepare(
        &self,
        pod: &mut Value,
        name: &str,
        arguments: &[&str],
        mount: Value,
        variables: Value,
    ) {
        let user = non_root_user(&pod["spec"]["containers"][0], &pod["spec"]);
        let mut helper = self.launcher.container(arguments, user, vec![mount]);
        (helper["name"], helper["env"]) = (name.into(), variables);
        // A replica that wakes waits for this.
        helper["resources"] = json!({"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": "1", "memory": "128Mi"}});
        prepend(&mut pod["spec"]["initContainers"], [helper]);
    }
}

impl Site for Cluster {
    fn listen_ip(&self) -> IpAddr {
        match self.controller {
            SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        }
    }

    fn address(&self, service: &Value) -> Option<SocketAddr> {
        address(service)
    }

    fn entrance(&self, service: &Value) -> Option<Entrance> {
        let port = service["spec"]["ports"][0]["targetPort"]
            .as_u64()?
            .try_into()
            .ok()?;
        let text = |field| service["metadata"][field].as_str();
        Some(Entrance {
            listen: SocketAddr::new(self.listen_ip(), port),
            url: format!("http://{}.{}.svc", text("name")?, text("namespace")?),
        })
    }

    fn gateway_annotations(&self) -> Value {
        json!({})
    }

    fn most_gateways(&self) -> u32 {
        2
    }

    fn has_autoscalers(&self) -> bool {
        true
    }

    fn run_proa(&self, pod: &mut Value, program: Program) {
        let needs_python = program == Program::Model { needs_python: true };
        let is_unconfined = pod["spec"]["securityContext"].is_null();
        let container = &mut pod["spec"]["containers"][0];
        container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
        container["securityContext"] =
            json!({"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
        if needs_python {
            container["command"] = json!([format!("{FOLDER}/proa")]);
            if container["image"].as_str().is_none_or(str::is_empty) {
                container["image"] = self.python_image.as_str().into();
            }
            let mount = json!({"name": VOLUME, "mountPath": FOLDER});
            add_volume(pod, VOLUME, json!({"emptyDir": {}}), mount.clone());
            self.prepare(
                pod,
                "proa-install",
                &["install", FOLDER, IN_IMAGE],
                mount,
                json!([]),
            );
        } else {
            container["command"] = json!([IN_IMAGE]);
            container["image"] = self.launcher.image.as_str().into();
            container["imagePullPolicy"] = self.launcher.pull_policy.as_str().into();
        }
        if is_unconfined {
            pod["spec"]["securityContext"] = json!({
                "runAsNonRoot": true,
                "runAsUser": NON_ROOT_USER,
                "runAsGroup": NON_ROOT_USER,
                "seccompProfile": {"type": "RuntimeDefault"},
            });
        }
        // A job writes to a claim.
        if pod["spec"]["restartPolicy"] == "Never" {
            pod["spec"]["securityContext"]["fsGroup"] = NON_ROOT_USER.into();
            pod["spec"]["securityContext"]["fsGroupChangePolicy"] = "OnRootMismatch".into();
        }
        pod["spec"]["enableServiceLinks"] = false.into();
        if program == Program::Gateway {
            pod["spec"]["automountServiceAccountToken"] = false.into();
            // A gateway is known by its address, which a mesh's proxy would hide.
            pod["metadata"]["labels"]["sidecar.istio.io/inject"] = "false".into();
            add_volume(
                pod,
                "state",
                json!({"emptyDir": {}}),
                json!({"mountPath": "/state"}),
            );
            for argument in [
                format!("--controller={}", self.controller),
                "--state=/state/table.json".into(),
                format!("--linger-seconds={LINGER_SECONDS}"),
            ] {
                push(&mut pod["spec"]["containers"][0]["args"], argument.into());
            }
        }
    }

    fn supply_model(
        &self,
        pod: &mut Value,
        namespace: &str,
        uri: &str,
        needs_mount: bool,
    ) -> Result<String, String> {
        let (uri, class) = uri
            .rsplit_once(".py:")
            .map_or((uri.into(), String::new()), |(stem, class)| {
                (format!("{stem}.py"), format!(":{class}"))
            });
        let key = self.storage.locate(namespace, &uri).ok_or_else(|| {
            let own = self.storage.store.uri(&self.storage.root(namespace));
            format!("on a cluster a model is on a claim, as `pvc://CLAIM/PATH`, or under {own}; `{uri}` is neither")
        })?;
        let fetched = transfer::model_path(&key);
        let mut mount = json!({"mountPath": MODELS_FOLDER, "readOnly": true});
        if needs_mount {
            mount["subPath"] = fetched[MODELS_FOLDER.len() + 1..].into();
        }
        add_volume(pod, "model", json!({"emptyDir": {}}), mount);
        pod["metadata"]["annotations"][keys::MODEL] = key.as_str().into();
        let variables = json!([
            {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": URL_VARIABLE, "value": self.launcher.report_url.clone() + &transfer::path(namespace, "$(POD_NAME)")},
        ]);
        self.prepare(
            pod,
            "proa-fetch",
            &["fetch"],
            json!({"name": "model", "mountPath": MODELS_FOLDER}),
            variables,
        );
        Ok(if needs_mount {
            MODELS_FOLDER.into()
        } else {
            fetched + &class
        })
    }

    fn table_path(&self, uri: &str) -> Result<String, String> {
        Err(format!(
            "on a cluster a job's files are on a claim; write `{uri}` as `pvc://CLAIM/PATH`"
        ))
    }
}
