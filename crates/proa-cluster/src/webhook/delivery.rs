//! Adds to an instrumented Pod whatever carries its metrics to proa.

use std::path::Path;

use proa_api::json::items;
use proa_api::{FieldPath, Problems, keys};
use proa_shim::collect::{Plan, Source};
use serde_json::{Value, json};

use crate::launcher::{FOLDER, IN_POD, Launcher, VOLUME, non_root_user, prepend};

/// How a Pod's samples reach proa.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    /// The launcher runs the primary container's command.
    Wrapped,
    /// There is no command to wrap, so a sidecar follows the file, folder or page.
    Sidecar,
    /// proa reads the container's log.
    Log,
    /// The Pod reports over gRPC.
    Itself,
}

impl Delivery {
    /// A Pod on the host's network has no address of its own to be known by.
    pub fn of(source: &Source, has_command: bool, is_on_host_network: bool) -> Self {
        match source {
            Source::Push | Source::Custom { .. } => Self::Itself,
            Source::StdOut { .. } if is_on_host_network || !has_command => Self::Log,
            _ if !has_command => Self::Sidecar,
            _ => Self::Wrapped,
        }
    }
}

/// Whether the metrics file goes with the Pod, so that the launcher may remove it.
fn is_in_empty_dir(source: &Source, container: &Value, spec: &Value) -> bool {
    let Source::File { path, .. } = source else {
        return false;
    };
    let folder = |mount: &&Value| mount["mountPath"].as_str().unwrap_or_default().to_owned();
    let holders = items(&container["volumeMounts"])
        .filter(|mount| Path::new(path).starts_with(folder(mount)));
    holders.max_by_key(folder).is_some_and(|mount| {
        items(&spec["volumes"])
            .any(|volume| volume["name"] == mount["name"] && volume["emptyDir"].is_object())
    })
}

impl Launcher {
    /// Leaves alone a Pod that has no plan.
    pub fn add_to(&self, pod: &mut Value) -> Problems {
        let mut problems = Problems::new();
        let plan = pod["metadata"]["annotations"][keys::COLLECT].as_str();
        let Some(plan) = plan.and_then(|plan| serde_json::from_str::<Plan>(plan).ok()) else {
            return problems;
        };
        let spec = &mut pod["spec"];
        let Some(index) =
            items(&spec["containers"]).position(|found| found["name"] == plan.container)
        else {
            return problems;
        };
        let primary = spec["containers"][index].clone();
        let is_on_host_network = spec["hostNetwork"] == true;
        let user = non_root_user(&primary, spec);
        let mount = json!({"name": VOLUME, "mountPath": FOLDER});
        let has_command = items(&primary["command"]).next().is_some();
        let helper = match Delivery::of(&plan.source, has_command, is_on_host_network) {
            Delivery::Log => return problems,
            _ if is_on_host_network => {
                problems.error(
                    FieldPath::of("spec.hostNetwork"),
                    "proa knows a report's sender by its address, and this Pod would share its Node's",
                    "use the `StdOut` collector, or remove `hostNetwork`",
                );
                return problems;
            }
            Delivery::Itself => {
                // Katib's collectors tell that training has ended by watching its processes.
                if matches!(plan.source, Source::Custom { .. }) && spec["hostPID"] != true {
                    spec["shareProcessNamespace"] = true.into();
                }
                return problems;
            }
            Delivery::Wrapped => {
                let scratch = json!({"name": "PROA_FILE_IS_SCRATCH", "value": "true"});
                let scratch = is_in_empty_dir(&plan.source, &primary, spec).then_some(scratch);
                let container = &mut spec["containers"][index];
                prepend(
                    &mut container["command"],
                    [IN_POD, "run", "--"].map(Value::from),
                );
                container["env"] = items(&primary["env"])
                    .cloned()
                    .chain(self.variables())
                    .chain(scratch)
                    .collect();
                prepend(&mut container["volumeMounts"], [mount.clone()]);
                self.container(&["install", FOLDER], user, vec![mount])
            }
            Delivery::Sidecar => {
                let holds_file = |found: &&Value| {
                    let paths = plan.source.path().zip(found["mountPath"].as_str());
                    paths.is_some_and(|(path, folder)| Path::new(path).starts_with(folder))
                };
                let mounts = items(&primary["volumeMounts"])
                    .filter(holds_file)
                    .cloned()
                    .chain([mount]);
                let mut sidecar = self.container(&["follow"], user, mounts.collect());
                sidecar["restartPolicy"] = "Always".into();
                // A mount's `subPathExpr` may name the primary container's variables.
                let expands =
                    items(&sidecar["volumeMounts"]).any(|found| found["subPathExpr"].is_string());
                sidecar["env"] = items(&primary["env"])
                    .filter(|_| expands)
                    .cloned()
                    .chain(self.variables())
                    .collect();
                sidecar
            }
        };
        prepend(&mut spec["initContainers"], [helper]);
        prepend(
            &mut spec["volumes"],
            [json!({"name": VOLUME, "emptyDir": {}})],
        );
        problems
    }

    /// The plan comes by reference, as Kubernetes would expand a `$(…)` in a value.
    fn variables(&self) -> [Value; 6] {
        let field = |name, path: &str| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
        [
            field(
                "PROA_COLLECT",
                &format!("metadata.annotations['{}']", keys::COLLECT),
            ),
            field("PROA_POD_NAMESPACE", "metadata.namespace"),
            field("PROA_POD_NAME", "metadata.name"),
            field("PROA_POD_UID", "metadata.uid"),
            json!({"name": "PROA_REPORT_URL", "value": self.report_url}),
            json!({"name": "PROA_STATE", "value": FOLDER}),
        ]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admitted(source: Value, command: Value, host_network: bool) -> (Value, Problems) {
        let plan =
            json!({"trialUid": "u", "container": "main", "metrics": ["loss"], "source": source});
        let mounts =
            json!([{"name": "data", "mountPath": "/data"}, {"name": "metrics", "mountPath": "/m"}]);
        let mut pod = json!({
            "metadata": {"annotations": {keys::COLLECT: plan.to_string()}},
            "spec": {"hostNetwork": host_network, "containers": [{"name": "main", "command": command, "volumeMounts": mounts}]},
        });
        let launcher = Launcher {
            image: "proa:1".into(),
            pull_policy: "Never".into(),
            report_url: "http://10.0.0.1:8080".into(),
        };
        let problems = launcher.add_to(&mut pod);
        (pod["spec"].take(), problems)
    }

    #[test]
    fn each_source_gets_its_way_to_proa() {
        let stdout = || json!({"kind": "StdOut", "filters": []});
        let file = || json!({"kind": "File", "path": "/m/log", "format": "Text", "filters": []});

        let (wrapped, _) = admitted(stdout(), json!(["train"]), false);
        assert_eq!(
            wrapped["containers"][0]["command"],
            json!([IN_POD, "run", "--", "train"])
        );
        assert_eq!(
            wrapped["initContainers"][0]["args"],
            json!(["install", FOLDER])
        );

        let (followed, _) = admitted(file(), Value::Null, false);
        let sidecar = &followed["initContainers"][0];
        assert_eq!(sidecar["restartPolicy"], "Always");
        let mounts: Vec<_> = items(&sidecar["volumeMounts"])
            .map(|mount| &mount["name"])
            .collect();
        assert_eq!(mounts, ["metrics", VOLUME]);

        for (command, host_network) in [(Value::Null, false), (json!(["train"]), true)] {
            let (logged, problems) = admitted(stdout(), command, host_network);
            assert!(logged["initContainers"].is_null() && problems.is_empty());
        }
        assert!(admitted(file(), json!(["train"]), true).1.has_errors());
    }
}
