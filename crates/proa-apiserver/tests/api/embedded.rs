//! What only the embedded server does: hooks, limits, restarts and its own refusals.

use std::sync::{Arc, Mutex};

use futures::{StreamExt, stream};
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, WatchParams};
use proa_api::{FieldPath, Problems};
use proa_apiserver::{Admitted, ApiServer, Hooks, LogRequest, Review};
use prometheus_client::registry::Registry;
use serde_json::json;

use crate::support::*;

#[tokio::test]
async fn the_hook_sees_main_writes_and_can_change_warn_refuse_or_fail() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&seen);
    let admit = move |mut review: Review| {
        assert_eq!(review.object["spec"]["terminationGracePeriodSeconds"], 30);
        assert!(review.object["metadata"]["uid"].is_string());
        log.lock()
            .unwrap()
            .push((review.kind, review.old.is_some(), review.in_process));
        let mut problems = Problems::new();
        problems.warn(FieldPath::of("spec"), "a \"quote\"\nand a line", "look");
        if review.object["metadata"]["name"] == "bad" {
            problems.error(FieldPath::of("spec.a"), "first", "fix a");
            problems.error(FieldPath::of("spec.b"), "second", "fix b");
        }
        review.object["metadata"]["labels"]["admitted"] = "yes".into();
        Box::pin(async {
            if review.object["metadata"]["name"] == "unlucky" {
                return Err("the disk is full".into());
            }
            Ok(Admitted {
                object: review.object,
                problems,
            })
        }) as _
    };
    let folder = tempfile::tempdir().unwrap();
    let server = open(&folder);
    let hooks = Hooks {
        admit: Some(Arc::new(admit)),
        logs: None,
    };
    let mut subject = Subject::of(&server, hooks.clone());

    let reply = subject.send("POST", "pods", JSON, pod("p")).await;
    assert_eq!(reply.json()["metadata"]["labels"]["admitted"], "yes");
    assert_eq!(
        reply.warnings,
        [r#"299 - "spec: a \"quote\" and a line; look""#]
    );
    let causes = refusal(try_create(&subject.api("Pod"), pod("bad")).await)
        .details
        .unwrap()
        .causes;
    let causes: Vec<_> = causes
        .iter()
        .map(|cause| format!("{}: {}", cause.field, cause.message))
        .collect();
    assert_eq!(causes, ["spec.a: first; fix a", "spec.b: second; fix b"]);
    let fault = refusal(try_create(&subject.api("Pod"), pod("unlucky")).await);
    assert_eq!((fault.code, &*fault.message), (500, "the disk is full"));

    subject.client = proa_apiserver::outside_client(server.router(hooks.clone()));
    merge(&subject.api("Pod"), "p", labelled("p", json!({"a": "a"})))
        .await
        .unwrap();
    subject.client = proa_apiserver::client(server.router(hooks));
    bind(&subject, "p").await;
    set_status(&subject.api("Pod"), "p", json!({"phase": "Running"})).await;
    merge(&subject.api("Pod"), "p", labelled("p", json!({"a": "b"})))
        .await
        .unwrap();
    assert_eq!(
        *seen.lock().unwrap(),
        [
            ("Pod", false, false),
            ("Pod", false, false),
            ("Pod", false, false),
            ("Pod", true, false),
            ("Pod", true, true)
        ]
    );
}

#[tokio::test]
async fn a_uid_is_absent_only_once_its_creation_has_failed() {
    let folder = tempfile::tempdir().unwrap();
    let server = open(&folder);
    let (asked, seen) = (server.clone(), Arc::new(Mutex::new(Vec::new())));
    let uids = Arc::clone(&seen);
    let admit = move |Review { object, .. }| {
        let (asked, uid) = (
            asked.clone(),
            object["metadata"]["uid"].as_str().unwrap().to_owned(),
        );
        uids.lock().unwrap().push(uid.clone());
        Box::pin(async move {
            assert!(asked.absent(vec![uid]).await.unwrap().is_empty());
            if object["metadata"]["name"] == "refused" {
                return Err("the disk is full".into());
            }
            let problems = Problems::new();
            Ok(Admitted { object, problems })
        }) as _
    };
    let hooks = Hooks {
        admit: Some(Arc::new(admit)),
        logs: None,
    };
    let pods = Subject::of(&server, hooks).api("Pod");

    create(&pods, pod("p")).await;
    assert_eq!(refusal(try_create(&pods, pod("p")).await).code, 409);
    assert_eq!(refusal(try_create(&pods, pod("refused")).await).code, 500);

    let uids = seen.lock().unwrap().clone();
    let mut failed = uids[1..].to_vec();
    failed.sort();
    assert_eq!(server.absent(uids).await.unwrap(), failed);
}

#[tokio::test]
async fn logs_come_from_the_hook() {
    let logs = |request: LogRequest| {
        let text = format!(
            "{} {} {:?}",
            request.container, request.follow, request.tail_lines
        );
        let log = stream::iter([Ok(text.into())]).boxed();
        Box::pin(async move {
            if request.previous {
                Err("no earlier run".into())
            } else {
                Ok(log)
            }
        }) as _
    };
    let folder = tempfile::tempdir().unwrap();
    let subject = Subject::of(
        &open(&folder),
        Hooks {
            admit: None,
            logs: Some(Arc::new(logs)),
        },
    );
    create(&subject.api("Pod"), pod("p")).await;
    for (query, code, text) in [
        (
            "follow=True&tailLines=3&timestamps=false",
            200,
            "main true Some(3)",
        ),
        ("previous=true", 400, "no earlier run"),
        ("container=man", 400, "did you mean `main`"),
        ("sinceSeconds=5", 400, "`sinceSeconds`"),
    ] {
        let reply = subject
            .send("GET", &format!("pods/p/log?{query}"), JSON, "")
            .await;
        assert!(reply.code == code && reply.text.contains(text), "{reply:?}");
    }
}

#[tokio::test]
async fn what_is_outside_the_subset_is_refused_by_name() {
    let subject = Subject::embedded();
    create(&subject.api("Pod"), pod("p")).await;
    let media = |name| ("content-type", name);
    let nested = |depth| format!(r#"{{"x":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    let trial = "/apis/kubeflow.org/v1beta1/namespaces/test/trials/t";
    for (method, path, header, body, code, text) in [
        (
            "GET",
            "/apis/apps/v1/statefulsets",
            JSON,
            String::new(),
            404,
            "/apis/apps/v1/statefulsets",
        ),
        (
            "POST",
            "pods/p/exec",
            JSON,
            String::new(),
            404,
            "pods/p/exec",
        ),
        ("PUT", "pods", JSON, String::new(), 405, "PUT"),
        (
            "GET",
            "pods?watch=1&sendInitialEvents=true",
            JSON,
            String::new(),
            400,
            "sendInitialEvents",
        ),
        (
            "GET",
            "pods?resourceVersionMatch=Exact",
            JSON,
            String::new(),
            400,
            "Exact",
        ),
        (
            "GET",
            "pods?continue=x",
            JSON,
            String::new(),
            400,
            "continue",
        ),
        (
            "GET",
            "pods",
            ("accept", "application/yaml"),
            String::new(),
            406,
            "application/yaml",
        ),
        (
            "POST",
            "pods",
            media("application/vnd.kubernetes.protobuf"),
            "k8s".into(),
            415,
            "protobuf",
        ),
        (
            "PATCH",
            "pods/p",
            media("application/apply-patch+yaml"),
            "{}".into(),
            415,
            "server-side apply",
        ),
        (
            "PATCH",
            trial,
            media("application/strategic-merge-patch+json"),
            "{}".into(),
            415,
            "strategic",
        ),
        (
            "DELETE",
            "pods/p",
            JSON,
            r#"{"propagationPolicy": "Up"}"#.into(),
            400,
            "Up",
        ),
        ("POST", "pods", JSON, "[]".into(), 400, "JSON object"),
        (
            "POST",
            "pods",
            JSON,
            r#"{"kind": "Job"}"#.into(),
            400,
            "Job",
        ),
        (
            "POST",
            "pods",
            JSON,
            r#"{"metadata": 3}"#.into(),
            400,
            "metadata",
        ),
        ("POST", "pods", JSON, nested(110), 400, "100 levels"),
        ("POST", "pods", JSON, nested(100_000), 400, "recursion"),
        ("POST", "pods", JSON, " ".repeat(4 << 20), 413, "3 MiB"),
    ] {
        let reply = subject.send(method, path, header, body).await;
        assert!(
            reply.code == code && reply.json()["message"].as_str().unwrap().contains(text),
            "{reply:?}"
        );
    }
}

#[tokio::test]
async fn namespaces_appear_on_first_use_and_unknown_fields_survive() {
    let subject = Subject::embedded();
    let namespaces = subject.api("Namespace");
    assert_eq!(names(&namespaces, &Default::default()).await, ["default"]);
    create(
        &subject.api("ConfigMap"),
        json!({"metadata": {"name": "a"}, "extra": 1}),
    )
    .await;
    assert_eq!(
        names(&namespaces, &Default::default()).await,
        ["default", "test"]
    );

    let header = ("content-type", "application/merge-patch+json");
    let reply = subject
        .send(
            "PATCH",
            "configmaps/a?fieldValidation=Strict",
            header,
            json!({"data": {"k": "v"}}),
        )
        .await;
    assert_eq!(
        (reply.json()["extra"].as_i64(), reply.warnings.len()),
        (Some(1), 0)
    );
}

#[tokio::test]
async fn a_slow_watcher_expires_without_holding_up_writers_or_other_kinds() {
    let subject = Subject::embedded();
    let (maps, secrets) = (subject.api("ConfigMap"), subject.api("Secret"));
    let from = create(&maps, named("a")).await.resource_version().unwrap();
    let mut slow = Events::watch(&maps, WatchParams::default(), &from).await;
    let mut quiet = Events::watch(&secrets, WatchParams::default(), &from).await;
    create(&secrets, named("s")).await;
    for n in 0..10 {
        merge(
            &maps,
            "a",
            json!({"data": {"k": n.to_string().repeat(900_000)}}),
        )
        .await
        .unwrap();
    }
    slow.expect(&["ERROR 410", "END"]).await;
    quiet.expect(&["ADDED s"]).await;
}

#[tokio::test]
async fn a_watch_times_out_with_a_bookmark() {
    let subject = Subject::embedded();
    let latest = create(&subject.api("Secret"), named("s"))
        .await
        .resource_version()
        .unwrap();
    let mut events =
        Events::watch(&subject.api("Pod"), WatchParams::default().timeout(1), "0").await;
    events.expect(&[&format!("BOOKMARK {latest}"), "END"]).await;
}

#[tokio::test]
async fn after_a_restart_a_watch_resumes_or_expires() {
    let folder = tempfile::tempdir().unwrap();
    let maps = Subject::of(&open(&folder), Hooks::default()).api("ConfigMap");
    let early = create(&maps, named("a")).await;
    let latest = create(&maps, named("b")).await;
    drop(maps);

    let server = open(&folder);
    let maps = Subject::of(&server, Hooks::default()).api("ConfigMap");
    assert_eq!(maps.get("b").await.unwrap(), latest);
    assert!(
        server
            .absent(vec![early.uid().unwrap()])
            .await
            .unwrap()
            .is_empty()
    );
    create(&maps, named("c")).await;
    for (from, expected) in [
        (early.resource_version().unwrap(), "ERROR 410"),
        (latest.resource_version().unwrap(), "ADDED c"),
        ("999999".into(), "ERROR 410"),
    ] {
        Events::watch(&maps, WatchParams::default(), &from)
            .await
            .expect(&[expected])
            .await;
    }
}

#[tokio::test]
async fn a_rest_expires_only_watches_that_are_behind() {
    let folder = tempfile::tempdir().unwrap();
    let server = open(&folder);
    let maps = Subject::of(&server, Hooks::default()).api("ConfigMap");
    let early = create(&maps, named("a")).await;
    let latest = create(&maps, named("b")).await;
    server.rest(std::time::Duration::ZERO).await;
    create(&maps, named("c")).await;
    for (from, expected) in [(early, "ERROR 410"), (latest, "ADDED c")] {
        let from = from.resource_version().unwrap();
        let mut events = Events::watch(&maps, WatchParams::default(), &from).await;
        events.expect(&[expected]).await;
    }
}

#[tokio::test]
async fn a_large_cascade_survives_a_restart_and_is_counted() {
    const CHILDREN: usize = 1000;
    let folder = tempfile::tempdir().unwrap();
    let maps = Subject::of(&open(&folder), Hooks::default()).api("ConfigMap");
    let root = create(&maps, named("root")).await;
    let children = (0..CHILDREN).map(|n| create(&maps, owned(named(&format!("m{n}")), &[&root])));
    stream::iter(children).buffer_unordered(64).count().await;
    maps.delete("root", &DeleteParams::background())
        .await
        .unwrap();
    let left = names(&maps, &ListParams::default()).await.len();
    assert!(
        left > CHILDREN / 2,
        "a request deletes only a few dependents itself"
    );
    drop(maps);

    let mut registry = Registry::default();
    let server = ApiServer::open(&folder.path().join("objects.db"), &mut registry).unwrap();
    assert!(
        server.is_busy()
            && server
                .absent(vec![root.uid().unwrap()])
                .await
                .unwrap()
                .len()
                == 1
    );
    tokio::select! {
        () = server.run() => panic!("`run` never ends"),
        () = eventually("the cascade ends", async || !server.is_busy()) => {}
    }
    let maps = Subject::of(&server, Hooks::default()).api("ConfigMap");
    assert!(names(&maps, &ListParams::default()).await.is_empty());
    let mut metrics = String::new();
    prometheus_client::encoding::text::encode(&mut metrics, &registry).unwrap();
    assert!(metrics.contains(&format!(
        "proa_object_writes_total{{kind=\"ConfigMap\",verb=\"delete\"}} {left}\n"
    )));
}

#[tokio::test]
async fn controllers_list_a_trials_objects_until_all_are_over() {
    let folder = tempfile::tempdir().unwrap();
    let server = open(&folder);
    let subject = Subject::of(&server, Hooks::default());
    let (jobs, pods) = (subject.api("Job"), subject.api("Pod"));
    let watching = proa_apiserver::watching_client(server.router(Hooks::default()));
    let awake = async || {
        let pods = kube::Api::<k8s_openapi::api::core::v1::Pod>::all(watching.clone());
        let listed = pods.list(&ListParams::default()).await.unwrap();
        listed.iter().map(|pod| pod.name_any()).collect::<Vec<_>>()
    };
    let of_trial = |mut object: serde_json::Value, is_retained: bool| {
        let trial = object["metadata"]["name"].clone();
        object["metadata"]["labels"][proa_api::keys::TRIAL_LABEL] = trial;
        if is_retained {
            object["metadata"]["labels"][proa_api::keys::RETAIN_LABEL] = "true".into();
        }
        object
    };
    create(&pods, pod("own")).await;
    for (name, is_retained) in [("kept", true), ("spent", false)] {
        create(&jobs, of_trial(job(name), is_retained)).await;
        create(&pods, of_trial(pod(name), false)).await;
    }
    for name in ["kept", "own", "spent"] {
        set_status(&pods, name, json!({"phase": "Succeeded"})).await;
    }
    assert_eq!(awake().await, ["kept", "own", "spent"]);

    for name in ["kept", "spent"] {
        let complete = json!({"conditions": [{"type": "Complete", "status": "True"}]});
        set_status(&jobs, name, complete).await;
    }
    assert_eq!(awake().await, ["own", "spent"]);
    jobs.delete("spent", &DeleteParams::default())
        .await
        .unwrap();
    assert_eq!(awake().await, ["own"]);
    assert_eq!(names(&pods, &ListParams::default()).await.len(), 3);

    merge(
        &pods,
        "kept",
        json!({"metadata": {"finalizers": ["a.b/c"]}}),
    )
    .await
    .unwrap();
    pods.delete("kept", &DeleteParams::default()).await.unwrap();
    assert_eq!(awake().await, ["kept", "own"]);
}
