use futures::future::join_all;
use kube::ResourceExt;
use kube::api::{Patch, PostParams};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn creation_fills_metadata_and_refuses_a_taken_name() {
    let subject = Subject::start().await;
    let maps = subject.api("ConfigMap");
    let made = create(&maps, named("a")).await;
    assert!(
        made.uid().is_some()
            && made.resource_version().is_some()
            && made.creation_timestamp().is_some()
    );
    assert_eq!(maps.get("a").await.unwrap(), made);
    assert_eq!(
        refusal(try_create(&maps, named("a")).await).reason,
        "AlreadyExists"
    );

    let generated = create(&maps, json!({"metadata": {"generateName": "x".repeat(70)}})).await;
    assert_eq!(generated.name_any().len(), 63);

    let dry_run = PostParams {
        dry_run: true,
        ..Default::default()
    };
    maps.create(&dry_run, &object(named("b"))).await.unwrap();
    assert_eq!(refusal(maps.get("b").await).reason, "NotFound");
}

#[tokio::test]
async fn invalid_objects_are_refused_with_their_field() {
    let subject = Subject::start().await;
    let mut restarting = job("j");
    restarting["spec"]["template"]["spec"]["restartPolicy"] = "Always".into();
    for (kind, body, field) in [
        ("ConfigMap", named("Not_A_Name"), "metadata.name"),
        ("ConfigMap", json!({"metadata": {}}), "metadata.name"),
        (
            "ConfigMap",
            labelled("a", json!({"k": "not valid"})),
            "metadata.labels",
        ),
        (
            "ConfigMap",
            json!({"metadata": {"name": "a"}, "data": {"../x": ""}}),
            "data",
        ),
        ("Pod", named("empty"), "spec.containers"),
        ("Job", restarting, "spec.template.spec.restartPolicy"),
    ] {
        let status = refusal(try_create(&subject.api(kind), body).await);
        assert_eq!(status.code, 422, "{field}");
        assert!(
            status
                .details
                .unwrap()
                .causes
                .iter()
                .any(|cause| cause.field.starts_with(field)),
            "{field}"
        );
    }
}

#[tokio::test]
async fn unknown_fields_warn_unless_strict_and_wrong_types_never_pass() {
    let subject = Subject::start().await;
    let misspelt = json!({"metadata": {"name": "a"}, "dta": {}});
    let strict = subject
        .send("POST", "configmaps?fieldValidation=Strict", JSON, &misspelt)
        .await;
    assert!(
        strict.code == 400 && strict.text.contains("dta"),
        "{strict:?}"
    );
    let warned = subject.send("POST", "configmaps", JSON, &misspelt).await;
    assert!(
        warned.code == 201 && warned.warnings[0].contains("dta"),
        "{warned:?}"
    );

    let wrong = json!({"metadata": {"name": "b"}, "data": ["x"]});
    assert_eq!(
        subject
            .send("POST", "configmaps?fieldValidation=Ignore", JSON, wrong)
            .await
            .code,
        400
    );
    let pods = subject.api("Pod");
    create(&pods, pod("p")).await;
    let patch = Patch::Merge(json!({"status": {"startTime": "soon"}}));
    assert_eq!(
        refusal(pods.patch_status("p", &Default::default(), &patch).await).code,
        422
    );
}

#[tokio::test]
async fn updates_conflict_when_stale_and_are_free_when_empty() {
    let subject = Subject::start().await;
    let maps = subject.api("ConfigMap");
    let mut first = create(&maps, named("a")).await;
    assert_eq!(
        maps.replace("a", &Default::default(), &first)
            .await
            .unwrap(),
        first
    );

    first.data["data"] = json!({"k": "v"});
    let second = maps
        .replace("a", &Default::default(), &first)
        .await
        .unwrap();
    assert_ne!(second.resource_version(), first.resource_version());
    assert_eq!(
        refusal(maps.replace("a", &Default::default(), &first).await).reason,
        "Conflict"
    );
    let stale = json!({"metadata": {"resourceVersion": first.resource_version()}, "data": null});
    assert_eq!(refusal(merge(&maps, "a", stale).await).code, 409);
    assert!(
        merge(
            &maps,
            "a",
            json!({"metadata": {"uid": "another"}, "data": null})
        )
        .await
        .is_err()
    );
    assert_eq!(
        merge(&maps, "a", json!({"data": {"k": "v"}}))
            .await
            .unwrap(),
        second
    );
}

#[tokio::test]
async fn patches_at_once_all_take_effect() {
    let subject = Subject::start().await;
    let maps = subject.api("ConfigMap");
    create(&maps, named("a")).await;
    let patches = (0..20).map(|n| merge(&maps, "a", json!({"data": {format!("k{n}"): "v"}})));
    assert!(join_all(patches).await.iter().all(Result::is_ok));
    assert_eq!(
        maps.get("a").await.unwrap().data["data"]
            .as_object()
            .unwrap()
            .len(),
        20
    );
}

#[tokio::test]
async fn json_and_strategic_patches_apply_whole_or_not_at_all() {
    let subject = Subject::start().await;
    let pods = subject.api("Pod");
    create(&pods, pod("p")).await;
    let strategic =
        Patch::Strategic(json!({"spec": {"containers": [{"name": "main", "image": "new"}]}}));
    let patched = pods
        .patch("p", &Default::default(), &strategic)
        .await
        .unwrap();
    let container = &patched.data["spec"]["containers"][0];
    assert_eq!(
        (
            &container["image"],
            &container["resources"]["limits"]["cpu"]
        ),
        (&json!("new"), &json!("1"))
    );

    let header = ("content-type", "application/json-patch+json");
    let add = json!({"op": "add", "path": "/metadata/labels", "value": {"a": "b"}});
    let test = json!({"op": "test", "path": "/metadata/name", "value": "other"});
    assert_eq!(
        subject
            .send("PATCH", "pods/p", header, json!([add, test]))
            .await
            .code,
        422
    );
    assert!(pods.get("p").await.unwrap().labels().is_empty());
    assert_eq!(
        subject
            .send("PATCH", "pods/p", header, json!([add]))
            .await
            .json()["metadata"]["labels"]["a"],
        "b"
    );
}

#[tokio::test]
async fn status_and_spec_are_written_apart_and_only_spec_counts_as_a_generation() {
    let subject = Subject::start().await;
    let suggestions = subject.api("Suggestion");
    let time = json!({"startTime": "2026-01-01T00:00:00Z"});
    let mut body = suggestion("t");
    body["status"] = time.clone();
    let made = create(&suggestions, body).await;
    assert!(made.data["status"].is_null());

    let both = json!({"spec": {"requests": 2}, "status": time});
    let after = suggestions
        .patch_status("t", &Default::default(), &Patch::Merge(both))
        .await
        .unwrap();
    assert_eq!(
        (after.metadata.generation, after.data),
        (Some(1), json!({"spec": {"requests": 1}, "status": time}))
    );
    let labelled = merge(&suggestions, "t", labelled("t", json!({"a": "b"})))
        .await
        .unwrap();
    assert_eq!(labelled.metadata.generation, Some(1));
    let after = merge(
        &suggestions,
        "t",
        json!({"spec": {"requests": 2}, "status": null}),
    )
    .await
    .unwrap();
    assert_eq!(
        (after.metadata.generation, &after.data["status"]),
        (Some(2), &time)
    );
}

#[tokio::test]
async fn pods_get_defaults_bind_once_and_keep_their_spec() {
    let subject = Subject::start().await;
    let pods = subject.api("Pod");
    create(&pods, pod("p")).await;
    let mut plain = object(pod("plain"));
    plain.data["spec"]["schedulerName"].take();
    let dry_run = PostParams {
        dry_run: true,
        ..Default::default()
    };
    let made = pods.create(&dry_run, &plain).await.unwrap().data;
    assert_eq!(made["status"]["phase"], "Pending");
    assert_eq!(made["spec"]["schedulerName"], "default-scheduler");
    assert_eq!(made["spec"]["terminationGracePeriodSeconds"], 30);
    assert_eq!(
        made["spec"]["containers"][0]["resources"]["requests"],
        json!({"cpu": "1"})
    );

    assert_eq!(bind(&subject, "p").await.code, 201);
    assert_eq!(bind(&subject, "p").await.code, 409);
    let bound = pods.get("p").await.unwrap().data;
    assert_eq!(bound["spec"]["nodeName"], "node");
    let condition = &bound["status"]["conditions"][0];
    assert!(condition["type"] == "PodScheduled" && condition["status"] == "True");

    for (spec, allowed) in [
        (json!({"nodeName": "other"}), false),
        (
            json!({"containers": [{"name": "main", "image": "image", "command": ["x"]}]}),
            false,
        ),
        (json!({"activeDeadlineSeconds": 9}), true),
        (json!({"activeDeadlineSeconds": 10}), false),
    ] {
        assert_eq!(
            merge(&pods, "p", json!({"spec": spec})).await.is_ok(),
            allowed,
            "{spec}"
        );
    }
}

#[tokio::test]
async fn jobs_get_a_selector_and_keep_their_template() {
    let subject = Subject::start().await;
    let jobs = subject.api("Job");
    let made = create(&jobs, job("j")).await;
    let (spec, uid) = (&made.data["spec"], made.uid());
    for (field, value) in [("backoffLimit", 6), ("completions", 1), ("parallelism", 1)] {
        assert_eq!(spec[field], value);
    }
    assert_eq!(spec["completionMode"], "NonIndexed");
    assert_eq!(
        spec["selector"],
        json!({"matchLabels": {"batch.kubernetes.io/controller-uid": uid}})
    );
    let labels = json!({
        "batch.kubernetes.io/controller-uid": uid, "controller-uid": uid,
        "batch.kubernetes.io/job-name": "j", "job-name": "j",
    });
    assert_eq!(spec["template"]["metadata"]["labels"], labels);

    for (spec, allowed) in [
        (json!({"parallelism": 3, "suspend": false}), true),
        (json!({"completions": 3}), false),
        (
            json!({"template": {"spec": {"restartPolicy": "OnFailure"}}}),
            false,
        ),
    ] {
        assert_eq!(
            merge(&jobs, "j", json!({"spec": spec})).await.is_ok(),
            allowed,
            "{spec}"
        );
    }
}

#[tokio::test]
async fn secrets_encode_string_data_and_can_be_immutable() {
    let subject = Subject::start().await;
    let secrets = subject.api("Secret");
    let made = create(
        &secrets,
        json!({"metadata": {"name": "s"}, "immutable": true, "stringData": {"k": "hi"}}),
    )
    .await;
    assert_eq!(
        made.data,
        json!({"type": "Opaque", "immutable": true, "data": {"k": "aGk="}})
    );
    assert_eq!(
        refusal(merge(&secrets, "s", json!({"stringData": {"k": "no"}})).await).code,
        422
    );
}
