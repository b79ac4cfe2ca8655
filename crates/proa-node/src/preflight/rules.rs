//! What Kubernetes itself refuses in a Job or a Pod.

use std::collections::HashSet;

use proa_api::{Problems, choices, keys, metadata, quantity};

use super::At;
use crate::admit::amount;
use crate::jobs::Indexes;
use crate::pods::{check_field, check_resource, is_inner_path, is_mount_path};

/// A Job's name becomes a label of its Pods.
const MAX_JOB_NAME: usize = 63;

pub fn job(object: &At, spec: &At, problems: &mut Problems) {
    let name = object.get("metadata").get("name");
    if name.text().len() > MAX_JOB_NAME {
        problems.error(
            name.path,
            format!("a Job's name has at most {MAX_JOB_NAME} characters"),
            "shorten it",
        );
    }
    for field in [
        "parallelism",
        "completions",
        "backoffLimit",
        "ttlSecondsAfterFinished",
        "activeDeadlineSeconds",
    ] {
        at_least(&spec.get(field), 0, problems);
    }
    one_of(
        &spec.get("completionMode"),
        &["NonIndexed", "Indexed"],
        problems,
    );
    if spec.get("completionMode").text() == "Indexed" {
        let completions = spec.get("completions");
        if !completions.is_set() {
            problems.error(
                completions.path,
                "an Indexed Job needs `completions`",
                "set it to the number of indexes",
            );
        }
        let parallelism = spec.get("parallelism");
        if parallelism.value.as_i64() > Some(Indexes::MAX.into()) {
            problems.error(
                parallelism.path,
                format!("an Indexed Job runs at most {} Pods at once", Indexes::MAX),
                "lower it",
            );
        }
    }
    let template = spec.get("template");
    problems.extend(metadata::check(
        template.get("metadata").value,
        &template.get("metadata").path,
    ));
    let policy = template.get("spec").get("restartPolicy");
    if template.get("spec").is_set() && ["", "Always"].contains(&policy.text()) {
        problems.error(
            policy.path,
            "a Job's Pods must be able to end",
            "set `restartPolicy` to `Never` or `OnFailure`",
        );
    }
}

pub fn pod(spec: &At, problems: &mut Problems) {
    if spec.get("containers").items().is_empty() {
        problems.error(
            spec.get("containers").path,
            "there is no container",
            "add one, with `name`, `image` and `command`",
        );
    }
    one_of(
        &spec.get("restartPolicy"),
        &["Never", "OnFailure", "Always"],
        problems,
    );
    at_least(&spec.get("activeDeadlineSeconds"), 1, problems);
    resources(&spec.get("resources"), problems);
    quantities(&spec.get("overhead"), problems);
    let volumes = spec.get("volumes").items();
    let volume_names = names(&volumes, "volume", problems);
    volumes.iter().for_each(|one| volume(one, problems));
    names(&spec.containers(), "container", problems);
    spec.containers()
        .iter()
        .for_each(|one| container(one, &volume_names, problems));
    for init in spec.get("initContainers").items() {
        one_of(&init.get("restartPolicy"), &["Always"], problems);
        let probes = super::network::PROBES.map(|field| init.get(field));
        let is_sidecar = init.get("restartPolicy").is_set();
        for probe in probes
            .into_iter()
            .filter(|probe| probe.is_set() && !is_sidecar)
        {
            problems.error(
                probe.path,
                "of init containers, only a sidecar has probes",
                "remove it",
            );
        }
    }
    for policy in spec
        .get("containers")
        .items()
        .iter()
        .map(|main| main.get("restartPolicy"))
        .filter(At::is_set)
    {
        problems.error(
            policy.path,
            "only an init container has a policy of its own",
            "set it on the Pod",
        );
    }
}

/// Checks the requirements in each metadata, and says whether there are any.
pub fn packages(metadata: &[At], problems: &mut Problems) -> bool {
    let mut any = false;
    for annotation in metadata
        .iter()
        .map(|metadata| metadata.get("annotations").get(keys::PIP))
    {
        match crate::python::requirements(annotation.text()) {
            Ok(packages) => any |= !packages.is_empty(),
            Err(message) => problems.error(
                annotation.path,
                message,
                "list requirements only, such as `numpy>=2 scipy`",
            ),
        }
    }
    any
}

fn container(container: &At, volumes: &[&str], problems: &mut Problems) {
    if container.get("image").text().trim().is_empty() {
        problems.error(
            container.get("image").path,
            "a container needs an image",
            "name one; on one machine it is not pulled",
        );
    }
    resources(&container.get("resources"), problems);
    for variable in container.get("env").items() {
        let name = variable.get("name");
        if name.text().is_empty()
            || name
                .text()
                .contains(|c: char| c == '=' || c.is_control() || !c.is_ascii())
        {
            problems.error(
                name.path.clone(),
                format!("`{}` cannot name a variable", name.text()),
                "use printable ASCII without `=`",
            );
        }
        let from = variable.get("valueFrom");
        if from.is_set() && (from.entries().len() != 1 || !variable.get("value").text().is_empty())
        {
            problems.error(
                from.path.clone(),
                "a variable has exactly one source",
                "give `value`, or one field of `valueFrom`",
            );
        }
        selectors(&from, false, problems);
    }
    for from in container.get("envFrom").items() {
        if from.get("configMapRef").is_set() == from.get("secretRef").is_set() {
            problems.error(
                from.path,
                "it needs exactly one source",
                "give `configMapRef` or `secretRef`",
            );
        }
    }
    let mut paths = HashSet::new();
    for mount in container.get("volumeMounts").items() {
        let (name, path) = (mount.get("name"), mount.get("mountPath"));
        if volumes.binary_search(&name.text()).is_err() {
            let help = if volumes.is_empty() {
                "declare it in `volumes`".into()
            } else {
                choices(name.text(), volumes.iter().copied())
            };
            problems.error(
                name.path.clone(),
                format!("the Pod has no volume `{}`", name.text()),
                help,
            );
        }
        if !is_mount_path(path.text()) {
            problems.error(
                path.path.clone(),
                format!("nothing can be mounted at `{}`", path.text()),
                "give a path below `/`, without `..`",
            );
        } else if !paths.insert(path.text().trim_matches('/')) {
            problems.error(
                path.path.clone(),
                format!("`{}` is mounted twice", path.text()),
                "give each mount its own path",
            );
        }
        let (plain, expression) = (mount.get("subPath"), mount.get("subPathExpr"));
        if !plain.text().is_empty() && !expression.text().is_empty() {
            problems.error(
                expression.path.clone(),
                "`subPath` is set too",
                "keep one of them",
            );
        }
        inner_path(&plain, problems);
        inner_path(&expression, problems);
    }
}

fn volume(volume: &At, problems: &mut Problems) {
    let mut kinds = volume.entries();
    kinds.retain(|(key, _)| *key != "name");
    if let [(first, _), (_, second), ..] = kinds.as_slice() {
        problems.error(
            second.path.clone(),
            format!("the volume is a `{first}` already"),
            "give each volume one source",
        );
    }
    let host = volume.get("hostPath");
    if host.is_set() && host.get("path").text().is_empty() {
        problems.error(
            host.get("path").path,
            "a `hostPath` needs a path",
            "name a folder or a file",
        );
    }
    let types = [
        "Directory",
        "DirectoryOrCreate",
        "File",
        "FileOrCreate",
        "Socket",
        "CharDevice",
        "BlockDevice",
    ];
    one_of(&host.get("type"), &types, problems);
    for source in [
        vec![volume.clone()],
        volume.get("projected").get("sources").items(),
    ]
    .concat()
    {
        for item in ["configMap", "secret", "downwardAPI"]
            .into_iter()
            .flat_map(|kind| source.get(kind).get("items").items())
        {
            inner_path(&item.get("path"), problems);
            selectors(&item, true, problems);
        }
    }
}

fn selectors(source: &At, in_volume: bool, problems: &mut Problems) {
    let (field, resource) = (
        source.get("fieldRef").get("fieldPath"),
        source.get("resourceFieldRef").get("resource"),
    );
    for (result, at) in [
        (check_field(field.text(), in_volume), field),
        (check_resource(resource.text()), resource),
    ] {
        if let (true, Err((message, help))) = (at.is_set(), result) {
            problems.error(at.path, message, help);
        }
    }
}

fn resources(resources: &At, problems: &mut Problems) {
    let (requests, limits) = (resources.get("requests"), resources.get("limits"));
    quantities(&requests, problems);
    quantities(&limits, problems);
    for (name, request) in requests.entries() {
        let Ok(asked) = amount(name, request.value) else {
            continue;
        };
        let format = |amount| proa_api::resources::format(name, amount);
        match amount(name, limits.get(name).value) {
            Ok(limit) if asked > limit => {
                problems.error(
                    request.path,
                    format!(
                        "the request {} is above the limit {}",
                        format(asked),
                        format(limit)
                    ),
                    "lower it, or raise the limit",
                );
            }
            limit if name.contains('/') && limit != Ok(asked) => {
                problems.error(
                    request.path,
                    format!("`{name}` cannot be shared, so its request must equal its limit"),
                    "give it under `limits` alone",
                );
            }
            _ => {}
        }
    }
}

fn quantities(list: &At, problems: &mut Problems) {
    const STANDARD: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
    for (name, entry) in list.entries() {
        let is_device = name.contains('/');
        match amount(name, entry.value) {
            _ if !is_device && !STANDARD.contains(&name) && !name.starts_with("hugepages-") => {
                let help = if name.starts_with("gpu") {
                    format!("write `{}`", keys::GPU)
                } else {
                    choices(name, STANDARD)
                };
                problems.error(entry.path, format!("`{name}` is not a resource"), help);
            }
            Err(error) => problems.error(entry.path, error.to_string(), quantity::HELP),
            Ok(..0) => problems.error(entry.path, "an amount cannot be negative", quantity::HELP),
            Ok(_)
                if is_device && amount("cpu", entry.value).is_ok_and(|milli| milli % 1000 != 0) =>
            {
                problems.error(
                    entry.path,
                    format!("`{name}` comes in whole units"),
                    "write a whole number",
                );
            }
            Ok(_) => {}
        }
    }
}

/// Checks the `name` of each item, and gives them all, sorted.
fn names<'a>(items: &[At<'a>], what: &str, problems: &mut Problems) -> Vec<&'a str> {
    let mut names = std::collections::BTreeSet::new();
    for name in items.iter().map(|item| item.get("name")) {
        let text = name.text();
        if !names.insert(text) && !text.is_empty() {
            problems.error(
                name.path,
                format!("another {what} is named `{text}`"),
                "give each its own name",
            );
        } else if !metadata::is_dns_label(text) {
            problems.error(
                name.path,
                format!("`{text}` cannot name a {what}"),
                "use 1 to 63 lower-case letters, digits and `-`",
            );
        }
    }
    names.into_iter().collect()
}

fn inner_path(path: &At, problems: &mut Problems) {
    if !is_inner_path(path.text()) {
        problems.error(
            path.path.clone(),
            format!("`{}` leaves the volume", path.text()),
            "give a relative path without `..`",
        );
    }
}

pub fn one_of(field: &At, allowed: &[&str], problems: &mut Problems) {
    let text = field.text();
    if !text.is_empty() && !allowed.contains(&text) {
        problems.error(
            field.path.clone(),
            format!("`{text}` is not allowed here"),
            choices(text, allowed.iter().copied()),
        );
    }
}

pub fn at_least(field: &At, least: i64, problems: &mut Problems) {
    if let Some(number) = field.value.as_i64().filter(|number| *number < least) {
        problems.error(
            field.path.clone(),
            format!("{number} is below {least}"),
            "raise it, or leave it out",
        );
    }
}
