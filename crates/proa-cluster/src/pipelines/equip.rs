//! Adds to a step's Pod whatever moves its files, so that users' images need nothing.

use std::collections::BTreeSet;
use std::path::Path;

use proa_api::json::items;
use proa_shim::files::{Plan, URL_VARIABLE};
use serde_json::{Value, json};

use crate::launcher::{
    FOLDER, IN_POD, Launcher, NON_ROOT_USER, VOLUME, non_root_user, own_user, prepend,
};
use crate::transfer;

/// Folders that hold nothing but a step's files.
const RESERVED: [&str; 3] = ["/tmp/inputs", "/tmp/outputs", "/argo/staging"];

/// `in_store` is any path at which a step sees the store.
pub fn add_launcher(
    pod: &mut Value,
    plan: &Plan,
    launcher: &Launcher,
    in_store: &str,
) -> Result<(), String> {
    let text = |field: &str| pod["metadata"][field].as_str().unwrap_or_default();
    let url = launcher.report_url.clone() + &transfer::path(text("namespace"), text("name"));
    let variable = json!({"name": URL_VARIABLE, "value": url});
    let spec = &mut pod["spec"];
    let index = items(&spec["containers"]).position(|found| found["name"] == plan.container);
    let index = index.ok_or("the step has no main container")?;
    let mut main = spec["containers"][index].clone();
    let has_command = items(&main["command"]).next().is_some();

    let folders = scratch_folders(plan, &main, in_store, has_command)?;
    for (number, folder) in folders.into_iter().enumerate() {
        let name = format!("proa-files-{number}");
        prepend(
            &mut spec["volumes"],
            [json!({"name": name, "emptyDir": {}})],
        );
        prepend(
            &mut main["volumeMounts"],
            [json!({"name": name, "mountPath": folder})],
        );
    }
    if has_command {
        wrap(spec, index, main, launcher, variable);
    } else {
        flank(spec, index, main, launcher, variable);
    }
    Ok(())
}

/// Has the launcher run the command of `main`, which is the container at `index`.
fn wrap(spec: &mut Value, index: usize, mut main: Value, launcher: &Launcher, variable: Value) {
    let user = non_root_user(&main, spec);
    let mount = json!({"name": VOLUME, "mountPath": FOLDER});
    prepend(
        &mut main["command"],
        [IN_POD, "step", "--"].map(Value::from),
    );
    prepend(&mut main["volumeMounts"], [mount.clone()]);
    main["env"] = items(&main["env"]).cloned().chain([variable]).collect();
    spec["containers"][index] = main;
    prepend(
        &mut spec["initContainers"],
        [launcher.container(&["install", FOLDER], user, vec![mount])],
    );
    prepend(
        &mut spec["volumes"],
        [json!({"name": VOLUME, "emptyDir": {}})],
    );
}

/// The image's entrypoint cannot be wrapped, so it runs between two containers of the launcher.
fn flank(spec: &mut Value, index: usize, main: Value, launcher: &Launcher, variable: Value) {
    // They must be able to read what it wrote, and it is root unless told otherwise.
    let is_confined = [&main, &*spec]
        .iter()
        .any(|holder| holder["securityContext"]["runAsNonRoot"] == true);
    let user = own_user(&main, spec).unwrap_or(if is_confined { NON_ROOT_USER } else { 0 });
    let half = |verb: &str| {
        let mut half = launcher.container(
            &[verb],
            user,
            items(&main["volumeMounts"]).cloned().collect(),
        );
        half["name"] = format!("proa-{verb}").into();
        half["env"] = items(&main["env"])
            .cloned()
            .chain([variable.clone()])
            .collect();
        if user == 0 {
            half["securityContext"] = json!({"runAsUser": 0, "allowPrivilegeEscalation": false});
        }
        // Copying takes what the step itself may take.
        half["resources"] = json!({});
        half
    };
    let (fetch, send) = (half("fetch"), half("send"));
    spec["initContainers"] = items(&spec["initContainers"])
        .cloned()
        .chain([fetch, main])
        .collect();
    spec["containers"][index] = send;
}

/// Where the files need a volume: to be writable by any user, or to pass between containers.
fn scratch_folders(
    plan: &Plan,
    main: &Value,
    in_store: &str,
    has_command: bool,
) -> Result<Vec<String>, String> {
    let store: std::path::PathBuf = Path::new(in_store).components().take(2).collect();
    let mounted: Vec<&str> = items(&main["volumeMounts"])
        .filter_map(|mount| mount["mountPath"].as_str())
        .collect();
    let inputs = plan.inputs.iter().map(|input| &input.path);
    let mut folders = BTreeSet::new();
    for path in inputs
        .chain(plan.outputs.iter().map(|output| &output.path))
        .map(Path::new)
    {
        let mut reserved = RESERVED.iter().map(Path::new).chain([store.as_path()]);
        if mounted.iter().any(|mount| path.starts_with(mount)) {
            continue;
        } else if let Some(folder) = reserved.find(|folder| path.starts_with(folder)) {
            folders.insert(folder);
        } else if !has_command {
            folders.insert(
                path.parent()
                    .filter(|above| above.is_absolute() && above.parent().is_some())
                    .ok_or_else(|| {
                        format!(
                            "`{}` needs a folder of its own, or the container needs a `command`",
                            path.display()
                        )
                    })?,
            );
        }
    }
    let is_outermost = |folder: &&&Path| {
        !folder
            .ancestors()
            .skip(1)
            .any(|above| folders.contains(above))
    };
    Ok(folders
        .iter()
        .filter(is_outermost)
        .map(|folder| folder.display().to_string())
        .collect())
}

#[cfg(test)]
mod tests {
    use proa_shim::files::Transfer;

    use super::*;

    fn equipped(command: Value, outputs: &[&str]) -> Result<Value, String> {
        let mounts = json!([{"name": "data", "mountPath": "/data"}]);
        let main = json!({"name": "main", "command": command, "volumeMounts": mounts});
        let mut pod =
            json!({"metadata": {"name": "a", "namespace": "b"}, "spec": {"containers": [main]}});
        let output = |path: &&str| Transfer {
            key: "k".into(),
            path: path.to_string(),
        };
        let plan = Plan {
            container: "main".into(),
            outputs: outputs.iter().map(output).collect(),
            ..Plan::default()
        };
        let launcher = Launcher {
            image: "proa:1".into(),
            pull_policy: "Never".into(),
            report_url: "http://10.0.0.1:8080".into(),
        };
        add_launcher(&mut pod, &plan, &launcher, "/s3/bucket/key").map(|()| pod["spec"].take())
    }

    fn each(list: &Value, field: &str) -> Vec<Value> {
        items(list).map(|item| item[field].clone()).collect()
    }

    #[test]
    fn a_command_is_wrapped_and_an_entrypoint_is_flanked() {
        let outputs = ["/s3/bucket/run/step", "/data/x", "/out/a/x", "/out/y"];
        let wrapped = equipped(json!(["train"]), &outputs).unwrap();
        assert_eq!(
            wrapped["containers"][0]["command"],
            json!([IN_POD, "step", "--", "train"])
        );
        assert_eq!(
            each(&wrapped["containers"][0]["volumeMounts"], "mountPath"),
            [FOLDER, "/s3", "/data"]
        );

        let flanked = equipped(Value::Null, &outputs).unwrap();
        assert_eq!(
            each(&flanked["initContainers"], "name"),
            ["proa-fetch", "main"]
        );
        assert_eq!(
            each(&flanked["containers"][0]["volumeMounts"], "mountPath"),
            ["/s3", "/out", "/data"]
        );
        assert!(
            equipped(Value::Null, &["/out.txt"])
                .unwrap_err()
                .contains("`/out.txt`")
        );
    }
}
