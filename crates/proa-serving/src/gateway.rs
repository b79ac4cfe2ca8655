//! A gateway's Deployment and Services, and what its reports prove.

use std::net::SocketAddr;

use proa_api::serving::gateway::Table;
use proa_api::{keys, quantity};
use serde_json::{Value, json};

use crate::children::{Child, Children, Setback, deployment_spec};
use crate::digest;
use crate::facts::{Facts, GATEWAY};
use crate::site::{Program, Site, push};

/// The flag and the port of each listener for traffic.
const LISTENERS: [(&str, u16); 2] = [("--listen", 8080), ("--predictor-listen", 8081)];
const ADMIN_PORT: u16 = 8082;
/// Knative's bounds for the requests of its proxy.
const MILLI_CPU: (i64, i64) = (25, 100);
const MEMORY: (i64, i64) = (50 << 20, 200 << 20);

pub struct Gateway {
    pub name: String,
    /// One for each listener.
    pub services: Vec<String>,
    pub labels: Value,
    pub replicas: u32,
    /// The thousandths of a core and the bytes that it would like.
    pub share: (i64, i64),
    pub pull_secrets: Vec<Value>,
}

/// A way into a gateway.
pub struct Door {
    pub address: SocketAddr,
    pub url: String,
}

impl Gateway {
    /// Gives a door for each Service, once they all have addresses.
    pub async fn keep(
        &self,
        site: &dyn Site,
        children: &Children<'_>,
        facts: &Facts,
    ) -> Result<Option<Vec<Door>>, Setback> {
        let selector = children.selector(&self.name);
        let (mut doors, mut arguments) = (Vec::new(), vec![GATEWAY.to_owned()]);
        for (name, (flag, port)) in self.services.iter().zip(LISTENERS) {
            let metadata =
                json!({"labels": self.labels, "annotations": site.gateway_annotations()});
            let ports = json!([{"name": "http", "port": 80, "targetPort": port}]);
            let spec = json!({"selector": selector, "ports": ports});
            let service = children.draft(Child::Service, name, &metadata, spec);
            children.keep_service(facts, service).await?;
            if let Some(known) = facts.services.get(name)
                && let Some((address, entrance)) = site
                    .address(&known.object)
                    .zip(site.entrance(&known.object))
            {
                arguments.push(format!("{flag}={}", entrance.listen));
                doors.push(Door {
                    address,
                    url: entrance.url,
                });
            }
        }
        if doors.len() < self.services.len() {
            return Ok(None);
        }
        let spec = deployment_spec(selector.clone(), self.pod(site, arguments, json!(selector)));
        let metadata = json!({"labels": self.labels, "annotations": {keys::PIP: null}});
        let deployment = children.draft(Child::Deployment, &self.name, &metadata, spec);
        children
            .keep_deployment(facts, deployment, self.replicas)
            .await?;
        if (facts.deployments.get(&self.name)).is_some_and(|known| known.replicas != self.replicas)
        {
            let count = json!({"replicas": self.replicas});
            children
                .patch_spec(Child::Deployment, &self.name, count)
                .await?;
        }
        Ok(Some(doors))
    }

    fn pod(&self, site: &dyn Site, mut arguments: Vec<String>, selector: Value) -> Value {
        arguments.push(format!(
            "--admin-listen={}",
            SocketAddr::new(site.listen_ip(), ADMIN_PORT)
        ));
        arguments.push("--pod-uid=$(POD_UID)".into());
        let requests = json!({
            "cpu": quantity::format_milli(self.share.0.clamp(MILLI_CPU.0, MILLI_CPU.1)),
            "memory": quantity::format_bytes(self.share.1.clamp(MEMORY.0, MEMORY.1)),
        });
        let container = json!({
            "name": GATEWAY,
            "args": arguments,
            "env": [{"name": "POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}],
            "ports": [{"name": "admin", "containerPort": ADMIN_PORT}],
            "readinessProbe": {"httpGet": {"path": "/ready", "port": "admin"}, "periodSeconds": 1, "timeoutSeconds": 5},
            "resources": {"requests": requests},
        });
        let mut pod =
            json!({"metadata": {"labels": self.labels}, "spec": {"containers": [container]}});
        pod["metadata"]["labels"][keys::COMPONENT_LABEL] = GATEWAY.into();
        for secret in &self.pull_secrets {
            push(&mut pod["spec"]["imagePullSecrets"], secret.clone());
        }
        if self.replicas > 1 {
            pod["spec"]["topologySpreadConstraints"] = json!([{
                "maxSkew": 1,
                "topologyKey": "kubernetes.io/hostname",
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": {"matchLabels": selector},
            }]);
        }
        site.run_proa(&mut pod, Program::Gateway);
        pod
    }
}

/// Gives a table its version, whose first part changes only with its routes.
pub fn seal(mut table: Table) -> Table {
    table.version = format!(
        "{}-{}",
        digest(&(&table.entry, &table.predictor)),
        digest(&table)
    );
    table
}

/// Whether a gateway is ready, and all of them follow the routes of `table`.
pub fn is_routed(facts: &Facts, table: &Table) -> bool {
    is_up(facts) && is_followed(facts, table)
}

pub fn is_up(facts: &Facts) -> bool {
    facts
        .pods
        .values()
        .any(|pod| pod.is_gateway && pod.is_ready)
}

fn is_followed(facts: &Facts, table: &Table) -> bool {
    let routes = |version: &str| version.split_once('-').map(|(routes, _)| routes.to_owned());
    (facts.gateway_reports()).all(|report| {
        report.and_then(|report| routes(report.seen.as_ref()?)) == routes(&table.version)
    })
}

/// Whether no gateway uses a pool that `table` lacks: one that `which` picks out.
pub fn is_drained(facts: &Facts, table: &Table, which: impl Fn(&String) -> bool) -> bool {
    let mut reports = facts.gateway_reports().flatten();
    is_followed(facts, table) && !reports.any(|report| report.draining.iter().any(&which))
}
