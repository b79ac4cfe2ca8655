//! What happens to an object before it is stored: the work of webhooks on a cluster.

use std::collections::HashSet;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use proa_api::{FieldPath, Problems, Severity, keys, metadata};
use proa_apiserver::{Admitted, ApiServer, Hooks, LogRequest, Review};
use proa_node::{Node, preflight, refusals};
use proa_tuning::{Checker, StoredTemplate, Tuning, admit_edit, read_template, stored_template};
use serde_json::Value;

use crate::manifests::check_job;
use crate::objects::WORK;

/// The router needs its hooks before the controllers, which need the router, can exist.
#[derive(Clone, Default)]
pub struct Admission(Arc<OnceLock<Reviewers>>);

struct Reviewers {
    node: Node,
    tuning: Tuning,
    client: kube::Client,
}

impl Admission {
    pub fn connect(&self, node: Node, tuning: Tuning, client: kube::Client) {
        self.0.get_or_init(|| Reviewers {
            node,
            tuning,
            client,
        });
    }

    pub fn hooks(&self) -> Hooks {
        let (for_objects, for_logs) = (self.clone(), self.clone());
        Hooks {
            admit: Some(Arc::new(move |review| {
                let this = for_objects.clone();
                Box::pin(async move { this.reviewers().admit(review).await })
            })),
            logs: Some(Arc::new(move |request| {
                let this = for_logs.clone();
                let LogRequest {
                    pod,
                    container,
                    follow,
                    previous,
                    tail_lines,
                    limit_bytes,
                } = request;
                Box::pin(async move {
                    this.reviewers()
                        .node
                        .logs(&pod, &container, follow, previous, tail_lines, limit_bytes)
                        .await
                })
            })),
        }
    }

    fn reviewers(&self) -> &Reviewers {
        self.0
            .get()
            .expect("nothing calls the API before the engine is wired")
    }
}

impl Reviewers {
    async fn admit(&self, review: Review) -> Admitted {
        let Review {
            kind,
            mut object,
            old,
            dry_run,
            in_process,
        } = review;
        let mut problems = Problems::new();
        if !in_process {
            problems = metadata::check(&object["metadata"], &FieldPath::of("metadata"));
            match &old {
                Some(old) => problems.extend(edit(kind, old, &mut object)),
                None => problems.extend(self.create(kind, &mut object, dry_run).await),
            }
        } else if old.is_none() && kind == "Job" {
            // A tuned value, or an edited ConfigMap, can make a job that its template's check never saw.
            problems = refusals(&object, &FieldPath::root());
        }
        if kind == "Pod" && old.is_none() && !problems.has_errors() {
            problems.extend(self.tuning.admit_pod(&mut object).await);
            self.node.admit_pod(&mut object);
        }
        Admitted { object, problems }
    }

    async fn create(&self, kind: &str, object: &mut Value, dry_run: bool) -> Problems {
        let stored = match stored_template(object) {
            Some(source) => read_template(&self.client, &source)
                .await
                .unwrap_or(StoredTemplate::Unknown),
            None => StoredTemplate::Missing,
        };
        // A command has checked its own site. For others, what is missing may yet be supplied.
        let is_checked =
            !WORK.contains(&kind) || object["metadata"]["annotations"][keys::CALLER].is_string();
        let site = if is_checked {
            None
        } else {
            self.node.default_site().await.ok()
        };
        let mut problems = {
            let job = |job: &Value, at: &FieldPath| {
                check_job(job, at, Severity::Warning, |job, at| {
                    let mut problems = refusals(job, at);
                    problems.extend_new(preflight(job, at, site.as_ref()).into_warnings());
                    problems
                })
            };
            let checker = Checker {
                source: None,
                stored,
                job: &job,
            };
            match kind {
                "Experiment" => checker.experiment(object),
                "Trial" => checker.trial(object),
                "Job" | "Pod" => job(object, &FieldPath::root()),
                _ => Problems::new(),
            }
        };
        if kind == "Suggestion" {
            problems.error(
                FieldPath::of("kind"),
                "a Suggestion is made by its Experiment",
                "create an Experiment",
            );
        }
        if WORK.contains(&kind)
            && !dry_run
            && !problems.has_errors()
            && let Err(error) = self.node.adopt_caller(object).await
        {
            problems.error(
                FieldPath::root(),
                error.to_string(),
                "mend that, and submit the work again",
            );
        }
        problems
    }
}

fn edit(kind: &str, old: &Value, new: &mut Value) -> Problems {
    if let Some(caller) = old["metadata"]["annotations"].get(keys::CALLER) {
        new["metadata"]["annotations"][keys::CALLER] = caller.clone();
    }
    admit_edit(kind, old, new)
}

/// Removes the stored environment of work that was deleted, or whose creation was refused.
pub async fn sweep_callers(node: Node, server: ApiServer) {
    const PERIOD: Duration = Duration::from_secs(3);
    // An environment is stored just before its object, so one miss proves nothing.
    let mut missed = HashSet::new();
    loop {
        let missed_before = std::mem::take(&mut missed);
        for uid in node.callers() {
            match server.has_uid(&uid).await {
                Ok(false) if missed_before.contains(&uid) => node.forget_caller(&uid),
                Ok(false) => missed.extend([uid]),
                _ => {}
            }
        }
        tokio::time::sleep(PERIOD).await;
    }
}
