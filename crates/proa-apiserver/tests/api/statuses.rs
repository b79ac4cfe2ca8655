//! Clients decide by a refusal's code and reason whether to retry, read again or give up.

use serde_json::{Value, json};

use crate::support::*;

const MERGE: (&str, &str) = ("content-type", "application/merge-patch+json");
const OPERATIONS: (&str, &str) = ("content-type", "application/json-patch+json");
const STRATEGIC: (&str, &str) = ("content-type", "application/strategic-merge-patch+json");

#[tokio::test]
async fn refusals_have_the_code_and_reason_of_kubernetes() {
    let subject = Subject::start().await;
    create(&subject.api("ConfigMap"), named("a")).await;
    create(&subject.api("Pod"), pod("p")).await;
    create(&subject.api("Suggestion"), suggestion("s")).await;
    let namespace = &subject.namespace;
    let custom = &format!("/apis/kubeflow.org/v1beta1/namespaces/{namespace}/suggestions/s");
    let custom_status = &format!("{custom}/status");
    let meta = |field: &str, value: &str| json!({"metadata": {"name": "a", field: value}});
    let other_uid =
        json!({"metadata": {"uid": "other"}, "status": {"startTime": "2026-01-01T00:00:00Z"}});
    let stale = json!({"metadata": {"resourceVersion": "1"}, "status": {"suggestionCount": 1}});
    let test_uid = json!([{"op": "test", "path": "/metadata/uid", "value": "other"}]);
    let remove = json!([{"op": "remove", "path": "/data/absent"}]);
    let old_version = json!({"preconditions": {"resourceVersion": "1"}});
    let (map, none) = ("configmaps/a", Value::Null);

    #[rustfmt::skip]
    let cases = [
        ("POST", "configmaps", JSON, named("a"), "409 AlreadyExists"),
        ("POST", "configmaps", JSON, meta("namespace", "other"), "400 BadRequest"),
        ("PUT", map, JSON, named("b"), "400 BadRequest"),
        ("PUT", "configmaps/b", JSON, named("b"), "404 NotFound"),
        ("PUT", map, JSON, meta("resourceVersion", "1"), "409 Conflict"),
        ("PUT", map, JSON, meta("uid", "other"), "409 Conflict"),
        ("PUT", custom, JSON, suggestion("s"), "422 Invalid"),
        ("PATCH", "configmaps/b", MERGE, json!({}), "404 NotFound"),
        ("PATCH", map, MERGE, named("b"), "400 BadRequest"),
        ("PATCH", map, MERGE, meta("resourceVersion", "1"), "409 Conflict"),
        ("PATCH", map, MERGE, meta("uid", "other"), "422 Invalid"),
        ("PATCH", "pods/p/status", MERGE, other_uid.clone(), "422 Invalid"),
        ("PATCH", custom, MERGE, other_uid.clone(), "422 Invalid"),
        ("PATCH", custom_status, MERGE, other_uid, "200 "),
        ("PATCH", custom_status, OPERATIONS, test_uid, "422 Invalid"),
        ("PATCH", custom_status, MERGE, stale, "409 Conflict"),
        ("PATCH", map, MERGE, labelled("a", json!({"k": "not valid"})), "422 Invalid"),
        ("PATCH", map, OPERATIONS, remove, "422 Invalid"),
        ("PATCH", map, OPERATIONS, json!({}), "400 BadRequest"),
        ("PATCH", custom, STRATEGIC, json!({}), "415 UnsupportedMediaType"),
        ("DELETE", map, JSON, old_version, "409 Conflict"),
        ("DELETE", "configmaps/b", JSON, json!({}), "404 NotFound"),
        ("GET", "configmaps?labelSelector=a%20in%20b", JSON, none.clone(), "400 BadRequest"),
        ("GET", "configmaps?fieldSelector=data.k%3Dv", JSON, none.clone(), "400 BadRequest"),
        ("GET", "configmaps?limit=1&continue=x", JSON, none, "400 BadRequest"),
    ];
    let mut differences = Vec::new();
    for (method, path, header, body, expected) in cases {
        let reply = subject.send(method, path, header, &body).await;
        let found = format!(
            "{} {}",
            reply.code,
            reply.json()["reason"].as_str().unwrap_or("")
        );
        if found != expected {
            differences.push(format!(
                "{method} {path} {body}: not {expected}, but {}",
                reply.text
            ));
        }
    }
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
