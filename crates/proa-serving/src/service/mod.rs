//! The InferenceService controller.

mod plan;
mod revision;
mod standing;
mod template;

use std::collections::HashMap;

use kube::ResourceExt;
use proa_api::keys;
use proa_api::serving::gateway::{Route, Table};
use proa_api::serving::{InferenceService, InferenceServiceStatus};
use proa_control::{Created, retrying, set_status};
use serde_json::{Value, json};

use crate::Context;
use crate::children::{Child, Children, Setback, deployment_spec};
use crate::endpoint::Open;
use crate::facts::{Facts, Trouble, written};
use crate::gateway::{self, Door, Gateway};
use crate::index::View;
use crate::status::{Explainer, holds, part, rest};
use plan::Plan;
pub use revision::{Policy, Revision, Role, annotations, revisions};
use standing::Standing;
pub use template::pod;

struct Worker<'a> {
    cx: &'a Context,
    view: View,
    /// As last written.
    status: InferenceServiceStatus,
    /// For each revision, the digest of its autoscaler as last written; empty if it has none.
    autoscalers: HashMap<String, String>,
    explainer: Explainer,
    key: (String, String),
    uid: String,
}

pub async fn work(cx: &Context, mut view: View) {
    let object = view.latest().0;
    let mut worker = Worker {
        cx,
        view,
        status: part(&object, "status").unwrap_or_default(),
        autoscalers: HashMap::new(),
        explainer: Explainer::default(),
        key: (object.namespace().unwrap_or_default(), object.name_any()),
        uid: object.uid().unwrap_or_default(),
    };
    loop {
        let pause = worker.pass().await.err().map(|setback| setback.pause());
        rest(&mut worker.view, pause).await;
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        self.publish(None);
    }
}

impl Worker<'_> {
    /// A refusal holds up the new spec alone: what already serves is still routed and scaled.
    async fn pass(&mut self) -> Result<(), Setback> {
        let (object, facts) = self.view.latest();
        let spec = part(&object, "spec");
        let mut refusal = spec.as_ref().err().cloned();
        let service = InferenceService {
            metadata: object.metadata.clone(),
            spec: spec.unwrap_or_default(),
            status: None,
        };
        let children = Children::of(&self.cx.client, &service);
        let wanted = revisions(&service, self.cx.site.has_autoscalers());
        let gateway = self.gateway(&service, &wanted[0]);
        let doors = match gateway.keep(&*self.cx.site, &children, &facts).await {
            Ok(None) => return Ok(()),
            Ok(Some(doors)) => doors,
            Err(Setback::Refused(message)) => {
                self.write(
                    &service,
                    standing::refused(&service, &self.status, &message),
                )
                .await;
                return Err(Setback::Refused(message));
            }
            Err(outage) => return Err(outage),
        };

        let plan = plan::plan(&wanted, &self.status, &facts);
        if refusal.is_none() {
            for revision in &wanted {
                let kept = self.keep(&service, revision, &children, &facts, &plan, &doors);
                match kept.await {
                    Err(Setback::Refused(message)) => refusal = Some(message),
                    other => other?,
                }
            }
        }
        let table = self.table(&plan, &facts);
        let standing = Standing {
            service: &service,
            wanted: &wanted,
            plan: &plan,
            facts: &facts,
            doors: &doors,
            is_routed: gateway::is_routed(&facts, &table),
            trouble: self
                .trouble(&children, &facts, &wanted, &gateway.name)
                .await,
        };
        let mut status = standing.status(&self.status);
        if let Some(message) = &refusal {
            standing::refuse(&mut status, &self.status, message);
        }
        // First, so that a new controller never takes traffic back to a revision that has gone.
        self.write(&service, status).await;
        (self.view.family.table)
            .send_if_modified(|old| old.replace(table.clone()).as_ref() != Some(&table));
        self.publish(
            holds(&self.status.conditions, standing::INGRESS_READY).then(|| Open {
                uid: self.uid.clone(),
                address: doors[0].address,
                gateways: gateway.replicas,
                timeout_seconds: table
                    .pools
                    .iter()
                    .map(|pool| pool.timeout_seconds)
                    .max()
                    .unwrap_or_default(),
                pull_secrets: gateway.pull_secrets,
            }),
        );

        self.scale_and_retire(&children, &facts, &plan, &table)
            .await?;
        refusal.map_or(Ok(()), |message| Err(Setback::Refused(message)))
    }

    fn gateway(&self, service: &InferenceService, predictor: &Revision) -> Gateway {
        let name = &self.key.1;
        // Several gateways could not hold a replica to its limit between them.
        let is_shared = predictor.policy.min > 1 && predictor.policy.pool.concurrency == 0;
        Gateway {
            name: format!("{name}-gateway"),
            services: vec![name.clone(), format!("{name}-predictor")],
            labels: json!({keys::SERVICE_LABEL: name}),
            replicas: if is_shared {
                self.cx.site.most_gateways()
            } else {
                1
            },
            share: predictor.gateway_share(service),
            pull_secrets: predictor.component.image_pull_secrets.clone(),
        }
    }

    async fn keep(
        &mut self,
        service: &InferenceService,
        revision: &Revision,
        children: &Children<'_>,
        facts: &Facts,
        plan: &Plan,
        doors: &[Door],
    ) -> Result<(), Setback> {
        let (site, name) = (&*self.cx.site, &revision.name);
        let pod = pod(site, service, revision, &doors[1].address.to_string())
            .map_err(Setback::Refused)?;
        let labels =
            json!({keys::SERVICE_LABEL: self.key.1, keys::COMPONENT_LABEL: revision.role.name()});
        let policy = json!(revision.policy).to_string();
        let metadata = json!({"labels": labels, "annotations": {keys::POOL: policy}});
        let port = pod["spec"]["containers"][0]["ports"][0]["name"].clone();
        let spec = deployment_spec(children.selector(name), pod);
        let deployment = children.draft(Child::Deployment, name, &metadata, spec);
        children
            .keep_deployment(facts, deployment, plan.replicas[name])
            .await?;

        let ports = json!([{"name": "http", "port": 80, "targetPort": port}]);
        let spec = json!({"selector": children.selector(name), "ports": ports});
        let metadata = json!({"labels": labels});
        children
            .keep_service(facts, children.draft(Child::Service, name, &metadata, spec))
            .await?;

        if site.has_autoscalers() {
            self.keep_autoscaler(revision, children, &metadata).await?;
        }
        Ok(())
    }

    /// Autoscalers are not watched, so what was last written is remembered here.
    async fn keep_autoscaler(
        &mut self,
        revision: &Revision,
        children: &Children<'_>,
        metadata: &Value,
    ) -> Result<(), Setback> {
        let name = &revision.name;
        let draft = |spec| children.draft(Child::Autoscaler, name, metadata, spec);
        let autoscaler = revision.autoscaler().map(draft);
        let digest = autoscaler.as_ref().map_or("", written).to_owned();
        if self.autoscalers.get(name) == Some(&digest) {
            return Ok(());
        }
        match &autoscaler {
            None => children.delete(Child::Autoscaler, name).await?,
            Some(child) => {
                if children.create(Child::Autoscaler, child).await? != Created::New {
                    children.rewrite(Child::Autoscaler, child, "/spec").await?;
                }
            }
        }
        self.autoscalers.insert(name.clone(), digest);
        Ok(())
    }

    fn table(&self, plan: &Plan, facts: &Facts) -> Table {
        let route = |role| Route {
            shares: plan.traffic.get(&role).cloned().unwrap_or_default(),
            mirror: None,
        };
        let pools = plan.traffic.values().flatten().map(|(name, _)| {
            let mut pool = plan.policies[name].pool.clone();
            let service: Option<&Value> = facts.services.get(name).map(|known| &known.object);
            pool.fallback = (service.and_then(|service| self.cx.site.address(service)))
                .map(|address| address.to_string());
            pool.addresses = facts.addresses(name);
            pool
        });
        let transformer = route(Role::Transformer);
        gateway::seal(Table {
            namespace: self.key.0.clone(),
            name: self.key.1.clone(),
            entry: if transformer.shares.is_empty() {
                route(Role::Predictor)
            } else {
                transformer
            },
            predictor: route(Role::Predictor),
            pools: pools.collect(),
            ..Table::default()
        })
    }

    /// The worst trouble of a Deployment that has no ready Pod, or else of any.
    async fn trouble(
        &mut self,
        children: &Children<'_>,
        facts: &Facts,
        wanted: &[Revision],
        gateway: &str,
    ) -> Option<(String, Trouble)> {
        let names = wanted
            .iter()
            .map(|revision| revision.name.as_str())
            .chain([gateway]);
        let name = names.max_by_key(|name| {
            let trouble = facts.trouble(name).map(|(_, trouble)| trouble.is_lasting);
            let complains = facts
                .deployments
                .get(*name)
                .is_some_and(|known| known.complaint.is_some());
            (trouble, complains, facts.ready(name) == 0)
        })?;
        Some((
            name.into(),
            self.explainer.trouble(children, facts, name).await?,
        ))
    }

    async fn scale_and_retire(
        &mut self,
        children: &Children<'_>,
        facts: &Facts,
        plan: &Plan,
        table: &Table,
    ) -> Result<(), Setback> {
        for (name, known) in facts
            .deployments
            .iter()
            .filter(|(_, known)| known.policy.is_some())
        {
            match plan.replicas.get(name) {
                Some(count) if *count == known.replicas => {}
                Some(count) => {
                    children
                        .patch_spec(Child::Deployment, name, json!({"replicas": count}))
                        .await?
                }
                None if gateway::is_drained(facts, table, |pool| pool == name) => {
                    if self.cx.site.has_autoscalers() {
                        children.delete(Child::Autoscaler, name).await?;
                    }
                    children.delete(Child::Service, name).await?;
                    children.delete(Child::Deployment, name).await?;
                    self.autoscalers.remove(name);
                }
                None => {}
            }
        }
        Ok(())
    }

    async fn write(&mut self, service: &InferenceService, status: InferenceServiceStatus) {
        if status != self.status {
            let write = || set_status(&self.cx.client, service, &status);
            retrying("write an InferenceService's status", write).await;
            self.status = status;
        }
    }

    fn publish(&self, open: Option<Open>) {
        self.cx.open.send_if_modified(|all| match open {
            Some(open) => all.insert(self.key.clone(), open.clone()) != Some(open),
            // A new object may have taken the name.
            None => {
                all.get(&self.key)
                    .is_some_and(|known| known.uid == self.uid)
                    && all.remove(&self.key).is_some()
            }
        });
    }
}
