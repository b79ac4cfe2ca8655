//! What happens to an object before it is stored: the work of webhooks on a cluster.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use proa_api::{FieldPath, Problems, Severity, keys, metadata};
use proa_apiserver::{Admitted, ApiServer, Hooks, LogRequest, Review};
use proa_node::{Node, preflight, refusals};
use proa_pipelines::Pipelines;
use proa_serving::Serving;
use proa_tuning::{Checker, StoredTemplate, Tuning, admit_edit, read_template, stored_template};
use serde_json::Value;

use crate::manifests::check_job;
use crate::objects::{WORK, has_caller};

const RESUBMIT: &str = "mend that, and submit the work again";

/// The router needs its hooks before the controllers, which need the router, can exist.
#[derive(Clone, Default)]
pub struct Admission(Arc<OnceLock<Reviewers>>);

struct Reviewers {
    node: Node,
    tuning: Tuning,
    pipelines: Pipelines,
    serving: Serving,
    client: kube::Client,
}

impl Admission {
    pub fn connect(
        &self,
        node: Node,
        tuning: Tuning,
        pipelines: Pipelines,
        serving: Serving,
        client: kube::Client,
    ) {
        self.0.get_or_init(|| Reviewers {
            node,
            tuning,
            pipelines,
            serving,
            client,
        });
    }

    pub fn hooks(&self) -> Hooks {
        let (for_objects, for_logs) = (self.clone(), self.clone());
        Hooks {
            admit: Some(Arc::new(move |review| {
                let this = for_objects.clone();
                Box::pin(async move {
                    let admitted = this.reviewers().admit(review).await;
                    admitted.map_err(|cause| format!("{cause}; {RESUBMIT}"))
                })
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
    /// An error is no fault of the object.
    async fn admit(&self, review: Review) -> anyhow::Result<Admitted> {
        let Review {
            kind,
            mut object,
            old,
            dry_run,
            in_process,
        } = review;
        let mut problems = Problems::new();
        if matches!(kind, "Run" | "Schedule") || (kind == "TaskRun" && !in_process) {
            if in_process && old.is_none() {
                self.inherit_caller(&mut object).await;
            }
            problems = self
                .pipeline_object(kind, &mut object, old.as_ref(), dry_run)
                .await?;
        } else if kind == "ModelTask" {
            problems = metadata::check(&object["metadata"], &FieldPath::of("metadata"));
            problems.extend(proa_api::serving::check_task(&object, old.as_ref()));
            match &old {
                Some(old) => keep_caller(old, &mut object),
                None if dry_run => {}
                None => self.adopt_caller(&mut object, &mut problems).await?,
            }
        } else if proa_serving::KINDS.contains(&kind) {
            // The registry names the ModelTask that it acts for.
            if in_process
                && old
                    .as_ref()
                    .is_none_or(|old| caller_of(old) != caller_of(&object))
            {
                self.inherit_caller(&mut object).await;
            }
            problems = self
                .serving_object(&mut object, old.as_ref(), dry_run)
                .await?;
        } else if !in_process {
            problems = metadata::check(&object["metadata"], &FieldPath::of("metadata"));
            match &old {
                Some(old) => {
                    keep_caller(old, &mut object);
                    problems.extend(admit_edit(kind, old, &mut object));
                }
                None => problems.extend(self.create(kind, &mut object, dry_run).await?),
            }
        } else if old.is_none() && (matches!(kind, "Job" | "PyTorchJob") || is_step(&object)) {
            // A value, or an edited ConfigMap, can make a job that its template's check never saw.
            problems = refusals(&object, &FieldPath::root());
        }
        if kind == "Deployment" && old.as_ref().is_none_or(|old| old["spec"] != object["spec"]) {
            problems.extend_new(refusals(&object, &FieldPath::root()));
        }
        // A later deployment may come from another folder and fail, and this one must still start.
        if kind == "Deployment" && in_process && is_of_registry(&object) {
            match &old {
                Some(old) => keep_caller(old, &mut object),
                None => {
                    self.inherit_caller(&mut object).await;
                    self.adopt_caller(&mut object, &mut problems).await?;
                }
            }
        }
        if kind == "Service" && !problems.has_errors() {
            problems.extend(self.node.admit_service(&mut object, old.as_ref()).await);
        }
        if kind == "Pod" && old.is_none() && !problems.has_errors() {
            problems.extend(self.tuning.admit_pod(&mut object).await);
            problems.extend(self.node.admit_pod(&mut object).await);
            super::priority::resolve(&self.client, &mut object).await;
        }
        Ok(Admitted { object, problems })
    }

    async fn create(
        &self,
        kind: &str,
        object: &mut Value,
        dry_run: bool,
    ) -> anyhow::Result<Problems> {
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
            let plain = |job: &Value, at: &FieldPath| {
                let mut problems = refusals(job, at);
                problems.extend_new(preflight(job, at, site.as_ref()).into_warnings());
                problems
            };
            let job = |job: &Value, at: &FieldPath| {
                check_job(job, at, Some(Severity::Warning), plain, &step_refusals)
            };
            let checker = Checker {
                source: None,
                stored,
                job: &job,
            };
            match kind {
                "Experiment" => checker.experiment(object),
                "Trial" => checker.trial(object),
                "Job" | "PyTorchJob" | "Pod" => job(object, &FieldPath::root()),
                "PersistentVolumeClaim" => refusals(object, &FieldPath::root()),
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
        if has_caller(kind) && !dry_run {
            self.adopt_caller(object, &mut problems).await?;
        }
        Ok(problems)
    }

    /// proa's own writes too, since its REST API and its schedules write for others.
    async fn pipeline_object(
        &self,
        kind: &str,
        object: &mut Value,
        old: Option<&Value>,
        dry_run: bool,
    ) -> anyhow::Result<Problems> {
        let mut problems = metadata::check(&object["metadata"], &FieldPath::of("metadata"));
        problems.extend(
            self.pipelines
                .admit(object, old, dry_run, &step_refusals)
                .await?,
        );
        if !has_caller(kind) || dry_run {
            return Ok(problems);
        }
        let adopts = match (old, caller_of(object)) {
            (None, _) => true,
            // That is refused, and the command then stages its caller with this engine.
            (_, Some(staged)) if self.node.has_forgotten(staged) => true,
            // A retry takes a corrected environment. From another folder it needs a corrected file too.
            (Some(old), Some(staged)) if old["spec"]["retries"] != object["spec"]["retries"] => {
                caller_of(old).is_some_and(|stored| {
                    stored != staged
                        && (old["spec"]["pipelineDigest"] != object["spec"]["pipelineDigest"]
                            || self.node.have_same_folder(stored, staged))
                })
            }
            _ => false,
        };
        match old {
            Some(old) if !adopts => keep_caller(old, object),
            _ => self.adopt_caller(object, &mut problems).await?,
        }
        Ok(problems)
    }

    /// proa's own writes too, since the registry writes for others.
    async fn serving_object(
        &self,
        object: &mut Value,
        old: Option<&Value>,
        dry_run: bool,
    ) -> anyhow::Result<Problems> {
        let mut problems = metadata::check(&object["metadata"], &FieldPath::of("metadata"));
        let annotations = |object: &Value| object["metadata"]["annotations"].clone();
        if old.is_none_or(|old| {
            old["spec"] != object["spec"] || annotations(old) != annotations(object)
        }) {
            problems.extend(self.serving.admit(object));
        }
        problems.extend(
            old.into_iter()
                .flat_map(|old| proa_serving::check_edit(old, object)),
        );
        // A redeployment takes the folder and environment of the command that asks for it.
        let is_staged = caller_of(object).is_some_and(proa_node::is_staged);
        match old {
            Some(old) if !is_staged || dry_run => keep_caller(old, object),
            _ if dry_run => {}
            _ => self.adopt_caller(object, &mut problems).await?,
        }
        Ok(problems)
    }

    /// A child gets a copy of its parent's folder and environment.
    async fn inherit_caller(&self, object: &mut Value) {
        if let Some(uid) = caller_of(object).filter(|id| !proa_node::is_staged(id))
            && let Ok(staged) = self.node.restage(uid).await
        {
            object["metadata"]["annotations"][keys::CALLER] = staged.into();
        }
    }

    async fn adopt_caller(
        &self,
        object: &mut Value,
        problems: &mut Problems,
    ) -> anyhow::Result<()> {
        if problems.has_errors() {
            return Ok(());
        }
        match self.node.adopt_caller(object).await {
            Ok(()) => {}
            Err(error @ proa_node::Error::File { .. }) => return Err(error.into()),
            Err(error @ proa_node::Error::UnknownCaller) => {
                problems.error(FieldPath::root(), error.to_string(), "run it again");
            }
            Err(error) => problems.error(FieldPath::root(), error.to_string(), RESUBMIT),
        }
        Ok(())
    }
}

fn is_of_registry(deployment: &Value) -> bool {
    deployment["spec"]["template"]["metadata"]["annotations"][keys::DEPLOYMENT].is_string()
}

fn step_refusals(pod: &Value) -> Problems {
    refusals(pod, &FieldPath::root())
}

fn is_step(object: &Value) -> bool {
    object["kind"] == "Pod" && object["metadata"]["labels"][keys::RUN_LABEL].is_string()
}

fn caller_of(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][keys::CALLER].as_str()
}

fn keep_caller(old: &Value, new: &mut Value) {
    if let Some(caller) = old["metadata"]["annotations"].get(keys::CALLER) {
        new["metadata"]["annotations"][keys::CALLER] = caller.clone();
    }
}

/// Removes the stored environment of work that was deleted, or whose creation was refused.
pub async fn sweep_callers(node: Node, server: ApiServer) {
    const PERIOD: Duration = Duration::from_secs(3);
    loop {
        for uid in server.absent(node.callers()).await.unwrap_or_default() {
            node.forget_caller(&uid);
        }
        tokio::time::sleep(PERIOD).await;
    }
}
