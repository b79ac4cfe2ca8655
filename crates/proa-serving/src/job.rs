//! The PredictionJob controller: an Indexed Job of shards, then a Job that commits their parts.
//!
//! A job that fails or is cancelled gets its final status first. Then its shards are stopped, and
//! a third Job removes their parts.

use kube::ResourceExt;
use proa_api::serving::{JobPhase, PredictionJob, PredictionJobSpec, PredictionJobStatus, literal};
use proa_api::{keys, metadata};
use proa_control::{now, retrying, set_status};
use serde_json::{Value, json};

use crate::children::{Child, Children, Setback};
use crate::facts::Facts;
use crate::index::View;
use crate::site::{Program, Site, push};
use crate::status::{Explainer, part, rest};
use crate::{Context, model};

/// As in Merlin.
const RETRIES: u32 = 3;
const DISCARD_SECONDS: u32 = 300;

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Shards,
    Driver,
    Discard,
}

impl Stage {
    fn name(self, job: &PredictionJob) -> String {
        let suffix = match self {
            Self::Shards => "shards",
            Self::Driver => "driver",
            Self::Discard => "discard",
        };
        format!("{}-{suffix}", job.name_any())
    }
}

pub async fn work(cx: &Context, mut view: View) {
    let mut status: PredictionJobStatus = part(&view.latest().0, "status").unwrap_or_default();
    let mut explainer = Explainer::default();
    loop {
        let (object, facts) = view.latest();
        let job = PredictionJob {
            metadata: object.metadata.clone(),
            spec: part(&object, "spec").unwrap_or_default(),
            status: None,
        };
        let children = Children::of(&cx.client, &job);
        let mut pause = None;
        if !status.phase.is_some_and(JobPhase::is_final) {
            let mut next = status.clone();
            next.start_time.get_or_insert_with(now);
            match advance(cx, &job, &children, &facts, &mut explainer).await {
                Ok((phase, message)) => (next.phase, next.message) = (Some(phase), message),
                Err(Setback::Refused(message)) => {
                    (next.phase, next.message) = (Some(JobPhase::Failed), message)
                }
                Err(outage) => pause = Some(outage.pause()),
            }
            if let Some(shards) = facts.jobs.get(&Stage::Shards.name(&job)) {
                next.finished_shards = shards.succeeded;
            }
            next.completion_time = next.phase.is_some_and(JobPhase::is_final).then(now);
            if next != status {
                retrying("write a PredictionJob's status", || {
                    set_status(&cx.client, &job, &next)
                })
                .await;
                status = next;
            }
        }
        match status.phase {
            Some(JobPhase::Succeeded) => return,
            Some(JobPhase::Failed | JobPhase::Cancelled) => {
                match clear_up(cx, &job, &children, &facts).await {
                    Ok(true) | Err(Setback::Refused(_)) => return,
                    Ok(false) => {}
                    Err(outage) => pause = Some(outage.pause()),
                }
            }
            _ => {}
        }
        rest(&mut view, pause).await;
    }
}

async fn advance(
    cx: &Context,
    job: &PredictionJob,
    children: &Children<'_>,
    facts: &Facts,
    explainer: &mut Explainer,
) -> Result<(JobPhase, String), Setback> {
    let found = |stage: Stage| facts.jobs.get(&stage.name(job));
    let has_parts = found(Stage::Driver).is_some()
        || found(Stage::Shards).is_some_and(|shards| shards.is_complete);
    let stage = if has_parts {
        Stage::Driver
    } else {
        Stage::Shards
    };
    // A commit is short, and could not be taken back.
    if !has_parts && metadata::is_on(&job.metadata, keys::CANCEL) {
        return Ok((JobPhase::Cancelled, String::new()));
    }
    let name = stage.name(job);
    let started = has_parts || facts.pods_of(&name).any(|pod| pod.is_running);
    let Some(known) = found(stage) else {
        start(cx, job, children, stage).await?;
        let phase = if started {
            JobPhase::Running
        } else {
            JobPhase::Pending
        };
        return Ok((phase, String::new()));
    };
    if known.is_complete {
        return Ok((JobPhase::Succeeded, String::new()));
    }
    let trouble = explainer.trouble(children, facts, &name).await;
    Ok(match (trouble, &known.failure) {
        (Some(trouble), failure) if trouble.is_lasting || failure.is_some() => {
            (JobPhase::Failed, trouble.message)
        }
        (None, Some(failure)) => (JobPhase::Failed, failure.clone()),
        _ if started || known.succeeded > 0 => (JobPhase::Running, String::new()),
        (trouble, _) => (JobPhase::Pending, trouble.unwrap_or_default().message),
    })
}

/// Says whether all is done.
async fn clear_up(
    cx: &Context,
    job: &PredictionJob,
    children: &Children<'_>,
    facts: &Facts,
) -> Result<bool, Setback> {
    // With none in sight, one may still be on its way through the watch.
    if facts.jobs.is_empty() || facts.jobs.contains_key(&Stage::Discard.name(job)) {
        return Ok(!facts.jobs.is_empty());
    }
    let mut is_quiet = true;
    for (name, known) in
        (facts.jobs.iter()).filter(|(_, known)| !known.is_complete && known.failure.is_none())
    {
        is_quiet = false;
        if !known.is_stopping {
            children
                .patch_spec(Child::Job, name, json!({"activeDeadlineSeconds": 1}))
                .await?;
        }
    }
    if is_quiet {
        start(cx, job, children, Stage::Discard).await?;
    }
    Ok(is_quiet)
}

async fn start(
    cx: &Context,
    job: &PredictionJob,
    children: &Children<'_>,
    stage: Stage,
) -> Result<(), Setback> {
    let name = stage.name(job);
    let mut pod = pod(
        &*cx.site,
        &children.namespace,
        &children.uid,
        &job.spec,
        stage,
    )
    .map_err(Setback::Refused)?;
    pod["metadata"]["labels"] = json!(children.selector(&name));
    let shards = job.spec.shards.unwrap_or(1);
    let mut spec = json!({"template": pod, "backoffLimit": RETRIES});
    match stage {
        Stage::Shards => {
            spec["completionMode"] = "Indexed".into();
            (spec["completions"], spec["parallelism"]) = (shards.into(), shards.into());
            spec["backoffLimit"] = RETRIES.saturating_mul(shards).into();
        }
        Stage::Driver => {}
        Stage::Discard => spec["activeDeadlineSeconds"] = DISCARD_SECONDS.into(),
    }
    let child = children.draft(Child::Job, &name, &Value::Null, spec);
    children.create(Child::Job, &child).await.map(drop)
}

pub fn pod(
    site: &dyn Site,
    namespace: &str,
    uid: &str,
    job: &PredictionJobSpec,
    stage: Stage,
) -> Result<Value, String> {
    let mut pod = json!({"spec": {"restartPolicy": "Never", "containers": [{"name": "driver"}]}});
    if let Some(account) = &job.service_account_name {
        pod["spec"]["serviceAccountName"] = account.as_str().into();
    }
    if stage == Stage::Shards {
        model::run(
            site,
            &mut pod,
            namespace,
            &job.model,
            vec!["batch-shard".into()],
            "--model=",
        )?;
    } else {
        let container = &mut pod["spec"]["containers"][0];
        container["args"] = match stage {
            Stage::Discard => json!(["batch-commit", "--discard"]),
            _ => json!(["batch-commit"]),
        };
        if let Some(resources) = job
            .driver_resources
            .as_ref()
            .filter(|_| stage == Stage::Driver)
        {
            container["resources"] = resources.clone();
        }
        site.run_proa(&mut pod, Program::Driver);
    }
    let (mut source, mut sink) = (job.source.clone(), job.sink.clone());
    for (uri, is_written) in [(&mut source.uri, false), (&mut sink.uri, true)] {
        *uri = match model::on_claim(uri)? {
            Some((claim, path)) => model::mount_claim(&mut pod, claim, path, is_written),
            None => site.table_path(uri)?,
        };
    }
    let plan =
        json!({"source": source, "sink": sink, "shards": job.shards.unwrap_or(1), "id": uid});
    let argument = format!("--plan={}", literal(&plan.to_string()));
    push(&mut pod["spec"]["containers"][0]["args"], argument.into());
    Ok(pod)
}
