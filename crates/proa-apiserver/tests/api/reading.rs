use kube::api::{ListParams, WatchParams};
use kube::{Discovery, ResourceExt};
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn discovery_lists_the_kinds_and_openapi_offers_validation() {
    let subject = Subject::start().await;
    assert_eq!(subject.client.apiserver_version().await.unwrap().major, "1");
    let discovery = Discovery::new(subject.client.clone()).run().await.unwrap();
    let index = subject.send("GET", "/openapi/v3", JSON, "").await.json();
    // A cluster serves these only if its storage, or an operator, does.
    let is_expected =
        |kind| !["VolumeSnapshot", "PyTorchJob"].contains(&kind) || subject.is_embedded();
    for kind in proa_apiserver::kinds().filter(|kind| is_expected(kind.kind)) {
        let mut served = discovery
            .get(kind.group)
            .unwrap()
            .versioned_resources(kind.version)
            .into_iter();
        let (resource, _) = served.find(|(found, _)| found.kind == kind.kind).unwrap();
        assert_eq!(
            (resource.plural.as_str(), resource.api_version),
            (kind.plural, kind.api_version())
        );

        let base = format!(
            "{}/{}",
            if kind.group.is_empty() { "api" } else { "apis" },
            kind.api_version()
        );
        let url = index["paths"][&base]["serverRelativeURL"].as_str().unwrap();
        let document = subject.send("GET", url, JSON, "").await.json();
        let mut patches = document["paths"]
            .as_object()
            .unwrap()
            .values()
            .map(|path| &path["patch"]);
        let patch = patches
            .find(|patch| patch["x-kubernetes-group-version-kind"]["kind"] == kind.kind)
            .unwrap();
        assert!(
            patch["parameters"]
                .as_array()
                .unwrap()
                .iter()
                .any(|one| one["name"] == "fieldValidation")
        );
    }
}

#[tokio::test]
async fn lists_select_by_label_and_field() {
    let subject = Subject::start().await;
    let pods = subject.api("Pod");
    for (name, labels) in [
        ("c", json!({"x": "1", "y": "2"})),
        ("a", json!({"x": "1"})),
        ("b", json!({"y": "1"})),
    ] {
        let mut body = pod(name);
        body["metadata"]["labels"] = labels;
        create(&pods, body).await;
    }
    bind(&subject, "b").await;
    set_status(&pods, "c", json!({"phase": "Failed"})).await;
    merge(&pods, "a", labelled("a", json!({"z": "3"})))
        .await
        .unwrap();
    for (labels, fields, expected) in [
        ("", "", "a b c"),
        ("x=1", "", "a c"),
        ("y=1", "", "b"),
        ("z=3,x=1", "", "a"),
        ("y in (1,2),!x", "", "b"),
        ("", "metadata.name=b", "b"),
        ("", "spec.nodeName=", "a c"),
        ("x=1", "status.phase!=Failed", "a"),
    ] {
        let params = ListParams::default().labels(labels).fields(fields);
        assert_eq!(
            names(&pods, &params).await.join(" "),
            expected,
            "{labels} {fields}"
        );
    }
    assert_eq!(
        refusal(
            pods.list(&ListParams::default().fields("spec.priority=1"))
                .await
        )
        .code,
        400
    );
    let metadata = pods.list_metadata(&Default::default()).await.unwrap();
    assert_eq!(metadata.items[0].labels()["z"], "3");
}

#[tokio::test]
async fn pages_show_the_moment_of_the_first() {
    let subject = Subject::start().await;
    let maps = subject.api("ConfigMap");
    let mut expected = Vec::new();
    for name in ["a", "b", "c", "d", "f", "g"] {
        expected.push(
            create(&maps, labelled(name, json!({"in": "yes"})))
                .await
                .metadata,
        );
    }
    let params = ListParams::default().labels("in=yes").limit(2);
    let mut page = maps.list(&params).await.unwrap();
    let revision = page.metadata.resource_version.clone();
    maps.delete("c", &Default::default()).await.unwrap();
    merge(&maps, "d", json!({"data": {"k": "v"}}))
        .await
        .unwrap();
    create(&maps, labelled("e", json!({"in": "yes"}))).await;
    merge(&maps, "g", labelled("g", json!({"in": "no"})))
        .await
        .unwrap();

    let mut listed = Vec::new();
    loop {
        assert!(page.items.len() <= 2 && page.metadata.resource_version == revision);
        listed.extend(page.items.into_iter().map(|item| item.metadata));
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => {
                page = maps
                    .list(&params.clone().continue_token(&token))
                    .await
                    .unwrap()
            }
            None => break,
        }
    }
    assert_eq!(listed, expected);
}

#[tokio::test]
async fn a_list_larger_than_a_page_arrives_whole() {
    let subject = Subject::start().await;
    let maps = subject.api("ConfigMap");
    let expected: Vec<String> = (0..7).map(|n| format!("m{n}")).collect();
    for name in &expected {
        create(
            &maps,
            json!({"metadata": {"name": name}, "data": {"k": "x".repeat(800_000)}}),
        )
        .await;
    }
    assert_eq!(names(&maps, &Default::default()).await, expected);
    let mut events = Events::watch(&maps, WatchParams::default(), "0").await;
    let added: Vec<_> = expected
        .iter()
        .map(|name| format!("ADDED {name}"))
        .collect();
    let added: Vec<_> = added.iter().map(String::as_str).collect();
    events.expect_in_any_order(&added).await;
}

#[tokio::test]
async fn a_watch_starts_from_a_version_or_from_what_exists() {
    let subject = Subject::start().await;
    let maps = subject.api("ConfigMap");
    let first = create(&maps, named("a")).await;
    create(&maps, named("b")).await;
    let mut from_version = Events::watch(
        &maps,
        WatchParams::default(),
        &first.resource_version().unwrap(),
    )
    .await;
    let mut from_nothing = Events::watch(&maps, WatchParams::default(), "0").await;
    from_nothing
        .expect_in_any_order(&["ADDED a", "ADDED b"])
        .await;
    merge(&maps, "a", json!({"data": {"k": "v"}}))
        .await
        .unwrap();
    maps.delete("b", &Default::default()).await.unwrap();
    from_version
        .expect(&["ADDED b", "MODIFIED a", "DELETED b"])
        .await;
    from_nothing.expect(&["MODIFIED a", "DELETED b"]).await;
}

#[tokio::test]
async fn a_watch_resumes_where_it_stopped_and_after_expiry_from_a_new_list() {
    let subject = Subject::start().await;
    let suggestions = subject.api("Suggestion");
    create(&suggestions, suggestion("a")).await;
    // A cluster's history of a kind begins with its CRD. The embedded server's has to be filled.
    for n in 0..30 {
        let annotations = json!({"filler": format!("{n:02}").repeat(125_000)});
        merge(
            &suggestions,
            "a",
            json!({"metadata": {"annotations": annotations}}),
        )
        .await
        .unwrap();
    }
    let mut expired = Events::watch(&suggestions, WatchParams::default(), "1").await;
    expired.expect(&["ERROR 410", "END"]).await;

    let listed = suggestions.list(&Default::default()).await.unwrap();
    let from = listed.metadata.resource_version.unwrap();
    let seen = create(&suggestions, suggestion("b")).await;
    let mut events = Events::watch(&suggestions, WatchParams::default(), &from).await;
    events.expect(&["ADDED b"]).await;
    drop(events);

    suggestions.delete("a", &Default::default()).await.unwrap();
    create(&suggestions, suggestion("c")).await;
    let from = seen.resource_version().unwrap();
    let mut resumed = Events::watch(&suggestions, WatchParams::default(), &from).await;
    resumed.expect(&["DELETED a", "ADDED c"]).await;
}

#[tokio::test]
async fn objects_enter_and_leave_a_selected_watch() {
    let subject = Subject::start().await;
    let maps = subject.api("ConfigMap");
    let mut events = Events::watch(&maps, WatchParams::default().labels("in=yes"), "0").await;
    create(&maps, named("a")).await;
    for labels in [
        json!({"in": "yes"}),
        json!({"other": "1"}),
        json!({"in": "no"}),
        json!({"other": "2"}),
    ] {
        merge(&maps, "a", labelled("a", labels)).await.unwrap();
    }
    create(&maps, labelled("b", json!({"in": "yes"}))).await;
    events
        .expect(&["ADDED a", "MODIFIED a", "DELETED a", "ADDED b"])
        .await;
}

#[tokio::test]
async fn tables_serve_gets_lists_and_watches() {
    let subject = Subject::start().await;
    create(&subject.api("Pod"), pod("p")).await;
    let accept = (
        "accept",
        "application/json;as=Table;v=v1;g=meta.k8s.io,application/json",
    );
    for (path, pointer) in [
        ("pods", ""),
        ("pods/p", ""),
        ("pods?watch=true&timeoutSeconds=1", "/object"),
    ] {
        let reply = subject.send("GET", path, accept, "").await.json();
        let table = reply.pointer(pointer).unwrap();
        let (columns, row) = (
            table["columnDefinitions"].as_array().unwrap(),
            &table["rows"][0],
        );
        assert_eq!(
            row["cells"].as_array().unwrap()[..3],
            ["p", "0/1", "Pending"],
            "{path}"
        );
        assert_eq!(row["object"]["metadata"]["name"], "p");
        assert!(
            columns
                .iter()
                .any(|column| column["name"] == "Node" && column["priority"] == 1)
        );
    }
}
