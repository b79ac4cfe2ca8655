//! The documents from which clients learn what is served.

use serde_json::{Value, json};

use crate::kinds::{Kind, NAMESPACE, Subresource, kinds};
use crate::object::Json;

pub(super) const GIT_VERSION: &str = concat!("v1.34.0+proa-", env!("CARGO_PKG_VERSION"));

pub(super) fn version() -> Value {
    json!({
        "major": "1",
        "minor": "34",
        "gitVersion": GIT_VERSION,
        "gitCommit": "",
        "gitTreeState": "",
        "buildDate": "",
        "goVersion": "",
        "compiler": "rustc",
        "platform": format!("{}/{}", std::env::consts::OS, std::env::consts::ARCH),
    })
}

pub(super) fn core_versions() -> Value {
    json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []})
}

pub(super) fn groups() -> Value {
    let mut names: Vec<&str> = kinds()
        .map(|kind| kind.group)
        .filter(|name| !name.is_empty())
        .collect();
    names.sort_unstable();
    names.dedup();
    json!({"apiVersion": "v1", "kind": "APIGroupList", "groups": names.into_iter().filter_map(group).collect::<Value>()})
}

pub(super) fn group(name: &str) -> Option<Value> {
    let mut versions = Vec::new();
    for kind in kinds().filter(|kind| kind.group == name) {
        let version = json!({"groupVersion": kind.api_version(), "version": kind.version});
        if !versions.contains(&version) {
            versions.push(version);
        }
    }
    Some(
        json!({"apiVersion": "v1", "kind": "APIGroup", "name": name, "preferredVersion": versions.first()?, "versions": versions}),
    )
}

pub(super) fn kinds_in(group: &str, version: &str) -> Vec<&'static Kind> {
    kinds()
        .filter(|kind| kind.group == group && kind.version == version)
        .collect()
}

pub(super) fn resources(group: &str, version: &str) -> Option<Value> {
    let kinds = kinds_in(group, version);
    Some(json!({
        "apiVersion": "v1",
        "kind": "APIResourceList",
        "groupVersion": kinds.first()?.api_version(),
        "resources": kinds.iter().flat_map(|kind| entries(kind)).collect::<Value>(),
    }))
}

fn entries(kind: &'static Kind) -> impl Iterator<Item = Value> {
    let entry = |name: String, body: &str, verbs: &[&str]| json!({"name": name, "singularName": "", "namespaced": kind.namespaced, "kind": body, "verbs": verbs});
    let mut verbs = vec![
        "create",
        "delete",
        "deletecollection",
        "get",
        "list",
        "patch",
        "update",
        "watch",
    ];
    verbs.retain(|verb| *verb != "deletecollection" || *kind != NAMESPACE);
    let mut main = entry(kind.plural.into(), kind.kind, &verbs);
    main.set("singularName", kind.kind.to_lowercase());
    main.set("shortNames", kind.short_names);
    main.set("categories", kind.categories);
    let subresources = kind.subresources.iter().map(move |subresource| {
        let name = format!("{}/{}", kind.plural, subresource.name());
        match subresource {
            Subresource::Status => entry(name, kind.kind, &["get", "patch", "update"]),
            Subresource::Scale => {
                let mut scale = entry(name, "Scale", &["get", "patch", "update"]);
                scale.set("group", "autoscaling");
                scale.set("version", "v1");
                scale
            }
            Subresource::Log => entry(name, kind.kind, &["get"]),
            Subresource::Binding => entry(name, "Binding", &["create"]),
        }
    });
    [main].into_iter().chain(subresources)
}
