//! An environment's `k8s_config`. No message here quotes it, nor a key that may be a stray value.

use kube::config::{AuthInfo, Cluster, Kubeconfig};
use proa_api::{FieldPath, Problems};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

const CLUSTER: [&str; 8] = [
    "server",
    "certificate-authority",
    "certificate-authority-data",
    "insecure-skip-tls-verify",
    "tls-server-name",
    "proxy-url",
    "disable-compression",
    "extensions",
];
const USER: [&str; 12] = [
    "token",
    "tokenFile",
    "client-certificate",
    "client-certificate-data",
    "client-key",
    "client-key-data",
    "exec",
    "username",
    "password",
    "as",
    "as-groups",
    "extensions",
];

/// A kubeconfig of one context.
pub fn kubeconfig(written: &Value, at: &FieldPath) -> Result<Kubeconfig, Problems> {
    let mut problems = Problems::new();
    if fields(written, &["name", "cluster", "user"], at, &mut problems).is_none() {
        return Err(problems);
    }
    let mut cluster = part::<Cluster>(
        &written["cluster"],
        &CLUSTER,
        &at.child("cluster"),
        &mut problems,
    );
    let user = part::<AuthInfo>(&written["user"], &USER, &at.child("user"), &mut problems);
    match cluster["server"].as_str() {
        // As client-go reads it.
        Some(host) if !host.contains("://") => cluster["server"] = format!("https://{host}").into(),
        None if !cluster.is_null() => problems.error(
            at.join("cluster.server"),
            "it is missing",
            "give the API server's address",
        ),
        _ => {}
    }
    if cluster["server"]
        .as_str()
        .is_some_and(|server| server.parse::<axum::http::Uri>().is_err())
    {
        problems.error(
            at.join("cluster.server"),
            "this is no address",
            "write one such as `https://10.0.0.1:6443`",
        );
    }
    let whole = json!({
        "current-context": "only",
        "contexts": [{"name": "only", "context": {"cluster": "only", "user": "only"}}],
        "clusters": [{"name": "only", "cluster": cluster}],
        "users": [{"name": "only", "user": user}],
    });
    let read = serde_json::from_value(whole).ok();
    read.filter(|_| !problems.has_errors()).ok_or(problems)
}

fn fields<'a>(
    written: &'a Value,
    known: &[&str],
    at: &FieldPath,
    problems: &mut Problems,
) -> Option<&'a Map<String, Value>> {
    let help = format!("write a map, with keys among `{}`", known.join("`, `"));
    let fields = written.as_object();
    match fields {
        None if written.is_null() => problems.error(at.clone(), "it is missing", help),
        None => problems.error(at.clone(), "this is not a map", help),
        Some(fields) if fields.keys().any(|key| !known.contains(&key.as_str())) => {
            problems.error(at.clone(), "one of its keys is unknown", help)
        }
        Some(_) => {}
    }
    fields
}

/// Tries each key alone, since the reader's own message would quote the value.
fn part<T: DeserializeOwned>(
    written: &Value,
    known: &[&str],
    at: &FieldPath,
    problems: &mut Problems,
) -> Value {
    let Some(fields) = fields(written, known, at, problems) else {
        return Value::Null;
    };
    for key in known.iter().filter(|key| fields.contains_key(**key)) {
        if serde_json::from_value::<T>(json!({*key: fields[*key]})).is_err() {
            problems.error(
                at.child(key),
                "the value has the wrong form",
                "write it as a kubeconfig has it, with text in quotes",
            );
        }
    }
    written.clone()
}

impl super::Environment {
    /// None if it is where proa runs.
    pub fn kubeconfig(&self) -> Option<Kubeconfig> {
        let read = kubeconfig(self.k8s_config.as_ref()?, &FieldPath::root());
        Some(read.expect("the file was checked"))
    }
}
