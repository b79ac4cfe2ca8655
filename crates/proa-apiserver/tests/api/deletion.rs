use futures::future::join_all;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, Preconditions};
use serde_json::{Value, json};

use crate::support::*;

fn held(mut object: Value) -> Value {
    object["metadata"]["finalizers"] = json!(["example.com/hold"]);
    object
}

async fn release(api: &Objects, name: &str) {
    merge(api, name, json!({"metadata": {"finalizers": null}}))
        .await
        .unwrap();
}

async fn becomes_terminating(api: &Objects, name: &str) {
    let is_marked = async || {
        api.get(name)
            .await
            .unwrap()
            .metadata
            .deletion_timestamp
            .is_some()
    };
    eventually(&format!("{name} is marked"), is_marked).await;
}

#[tokio::test]
async fn preconditions_dry_runs_and_finalizers_keep_an_object() {
    let subject = Subject::start().await;
    let maps = subject.api("ConfigMap");
    let made = create(&maps, held(named("a"))).await;
    let other = Preconditions {
        uid: Some("other".into()),
        resource_version: None,
    };
    assert_eq!(
        refusal(
            maps.delete("a", &DeleteParams::default().preconditions(other))
                .await
        )
        .code,
        409
    );
    maps.delete("a", &DeleteParams::default().dry_run())
        .await
        .unwrap();
    assert_eq!(maps.get("a").await.unwrap(), made);

    let marked = maps
        .delete("a", &Default::default())
        .await
        .unwrap()
        .unwrap_left();
    assert!(marked.metadata.deletion_timestamp.is_some());
    let more = json!({"metadata": {"finalizers": ["example.com/hold", "example.com/more"]}});
    assert_eq!(refusal(merge(&maps, "a", more).await).code, 422);
    release(&maps, "a").await;
    assert_eq!(
        refusal(maps.delete("a", &Default::default()).await).code,
        404
    );
}

#[tokio::test]
async fn only_a_bound_unfinished_pod_gets_a_grace_period() {
    let subject = Subject::start().await;
    let pods = subject.api("Pod");
    for name in ["unbound", "finished", "running"] {
        create(&pods, pod(name)).await;
    }
    bind(&subject, "finished").await;
    bind(&subject, "running").await;
    set_status(&pods, "finished", json!({"phase": "Succeeded"})).await;
    pods.delete_collection(&Default::default(), &Default::default())
        .await
        .unwrap();
    assert_eq!(names(&pods, &Default::default()).await, ["running"]);

    for (asked, expected) in [(60, 30), (5, 5)] {
        let marked = pods
            .delete("running", &DeleteParams::default().grace_period(asked))
            .await
            .unwrap();
        assert_eq!(
            marked.unwrap_left().metadata.deletion_grace_period_seconds,
            Some(expected)
        );
    }
    pods.delete("running", &DeleteParams::default().grace_period(0))
        .await
        .unwrap();
    assert!(pods.get_opt("running").await.unwrap().is_none());
}

#[tokio::test]
async fn background_deletion_reaches_every_descendant_without_another_owner() {
    let subject = Subject::start().await;
    let maps = subject.api("ConfigMap");
    let (root, other) = (
        create(&maps, named("root")).await,
        create(&maps, named("other")).await,
    );
    create(&maps, owned(named("shared"), &[&root, &other])).await;
    join_all((0..120).map(async |n| {
        let child = create(&maps, owned(named(&format!("child-{n}")), &[&root])).await;
        create(&maps, owned(named(&format!("grandchild-{n}")), &[&child])).await;
    }))
    .await;
    maps.delete("root", &DeleteParams::background())
        .await
        .unwrap();
    create(&maps, owned(named("late"), &[&root])).await;
    eventually("only two remain", async || {
        names(&maps, &Default::default()).await == ["other", "shared"]
    })
    .await;
    eventually("one owner remains", async || {
        maps.get("shared").await.unwrap().owner_references().len() == 1
    })
    .await;
}

#[tokio::test]
async fn foreground_deletion_waits_for_descendants() {
    let subject = Subject::start().await;
    let maps = subject.api("ConfigMap");
    let root = create(&maps, named("root")).await;
    let child = create(&maps, owned(named("child"), &[&root])).await;
    create(&maps, held(owned(named("grandchild"), &[&child]))).await;
    maps.delete("root", &DeleteParams::foreground())
        .await
        .unwrap();
    becomes_terminating(&maps, "grandchild").await;
    assert_eq!(
        names(&maps, &Default::default()).await,
        ["child", "grandchild", "root"]
    );

    create(&maps, owned(named("late"), &[&root])).await;
    release(&maps, "grandchild").await;
    gone(&maps, "root").await;
    gone(&maps, "late").await;
    assert!(names(&maps, &Default::default()).await.is_empty());
}

#[tokio::test]
async fn owners_in_a_circle_do_not_wait_for_ever() {
    let subject = Subject::start().await;
    let maps = subject.api("ConfigMap");
    let a = create(&maps, named("a")).await;
    let b = create(&maps, owned(named("b"), &[&a])).await;
    merge(&maps, "a", owned(named("a"), &[&b])).await.unwrap();
    maps.delete("a", &DeleteParams::foreground()).await.unwrap();
    gone(&maps, "a").await;
    gone(&maps, "b").await;
}

#[tokio::test]
async fn orphans_stay_and_a_job_orphans_by_default() {
    let subject = Subject::start().await;
    let maps = subject.api("ConfigMap");
    for (kind, body, params) in [
        ("Secret", named("owner"), DeleteParams::orphan()),
        ("Job", job("owner"), DeleteParams::default()),
    ] {
        let owners = subject.api(kind);
        let owner = create(&owners, body).await;
        let child = create(&maps, owned(named(&kind.to_lowercase()), &[&owner])).await;
        // Kubernetes' collector orphans only the children that it has seen, and sees them in order.
        let mut ghost = owner.clone();
        ghost.metadata.uid = Some("00000000-0000-0000-0000-000000000000".into());
        create(&maps, owned(named("later"), &[&ghost])).await;
        gone(&maps, "later").await;
        owners.delete("owner", &params).await.unwrap();
        gone(&owners, "owner").await;
        assert_eq!(
            maps.get(&child.name_any())
                .await
                .unwrap()
                .owner_references(),
            []
        );
    }
}

#[tokio::test]
async fn a_collection_is_deleted_by_selector() {
    let subject = Subject::start().await;
    let maps = subject.api("ConfigMap");
    join_all((0..150).map(|n| {
        create(
            &maps,
            labelled(&format!("m{n}"), json!({"keep": (n == 70).to_string()})),
        )
    }))
    .await;
    let deleted = maps
        .delete_collection(
            &Default::default(),
            &ListParams::default().labels("keep=false"),
        )
        .await;
    assert_eq!(deleted.unwrap().unwrap_left().items.len(), 149);
    assert_eq!(names(&maps, &Default::default()).await, ["m70"]);
}

#[tokio::test]
async fn a_namespace_goes_after_what_it_holds() {
    let subject = Subject::start().await;
    let (maps, pods, namespaces) = (
        subject.api("ConfigMap"),
        subject.api("Pod"),
        subject.api("Namespace"),
    );
    create(&maps, held(named("held"))).await;
    join_all((0..20).map(|n| create(&pods, pod(&format!("p{n}"))))).await;
    namespaces
        .delete(&subject.namespace, &Default::default())
        .await
        .unwrap();
    becomes_terminating(&maps, "held").await;
    eventually("the pods are gone", async || {
        names(&pods, &Default::default()).await.is_empty()
    })
    .await;
    assert_eq!(refusal(try_create(&maps, named("late")).await).code, 403);
    assert_eq!(
        namespaces.get(&subject.namespace).await.unwrap().data["status"]["phase"],
        "Terminating"
    );

    release(&maps, "held").await;
    gone(&namespaces, &subject.namespace).await;
    let dry_run = DeleteParams::default().dry_run();
    assert_eq!(
        refusal(namespaces.delete("default", &dry_run).await).code,
        403
    );
}
