//! What is refused in Deployments, Services, ports and probes.

use proa_api::{Problems, choices, keys, metadata};

use super::At;
use super::rules::{at_least, one_of};
use crate::deployments::MOST_REPLICAS;
use crate::pods::{ADDRESS, is_header, is_local_host};
use crate::services::is_direct;

pub const PROBES: [&str; 3] = ["startupProbe", "readinessProbe", "livenessProbe"];
const HANDLERS: [&str; 4] = ["exec", "grpc", "httpGet", "tcpSocket"];

pub fn deployment(spec: &At, is_local: bool, problems: &mut Problems) {
    let (template, selector) = (spec.get("template"), spec.get("selector"));
    let (own, pod) = (template.get("metadata"), template.get("spec"));
    at_least(&spec.get("replicas"), 0, problems);
    one_of(
        &spec.get("strategy").get("type"),
        &["RollingUpdate", "Recreate"],
        problems,
    );
    one_of(&pod.get("restartPolicy"), &["Always"], problems);
    problems.extend(metadata::check(own.value, &own.path));
    let wanted = selector.get("matchLabels").entries();
    let differs = |(key, label): &(&str, At)| own.value["labels"][key] != *label.value;
    if selector.entries().is_empty() || wanted.iter().any(differs) {
        let help = "give `matchLabels`, and the same labels in `template.metadata.labels`";
        problems.error(
            selector.path,
            "it does not select the template's labels",
            help,
        );
    }
    if !is_local {
        return;
    }
    if spec.value["replicas"].as_u64() > Some(MOST_REPLICAS as u64) {
        let message = format!("one machine holds at most {MOST_REPLICAS} Pods");
        problems.error(spec.get("replicas").path, message, "lower it");
    }
    let ports = pod
        .containers()
        .into_iter()
        .flat_map(|one| one.get("ports").items());
    for port in ports {
        only_tcp(&port, problems);
        if port.value["hostPort"].as_i64() > Some(0) {
            let help = "each replica gets a free port; for a fixed one, set a Service's `nodePort`";
            problems.error(
                port.get("hostPort").path,
                "`hostPort` needs a cluster",
                help,
            );
        }
    }
}

/// What one machine cannot do for a Service.
pub fn service(service: &At, problems: &mut Problems) {
    let spec = service.get("spec");
    let (kind, address) = (spec.get("type"), spec.get("clusterIP"));
    let instead = format!("the Service is at {ADDRESS}, on each port's `nodePort`");
    match kind.text() {
        "ExternalName" => {
            return problems.error(
                kind.path,
                "`ExternalName` needs a cluster",
                "use the name itself",
            );
        }
        "LoadBalancer" => problems.warn(kind.path, "one machine has no load balancer", &instead),
        _ => {}
    }
    match address.text() {
        "" | ADDRESS => {}
        "None" => problems.error(
            address.path,
            "a headless Service needs a cluster",
            "remove `clusterIP`",
        ),
        _ => problems.warn(
            address.path,
            "`clusterIP` has no effect on one machine",
            &instead,
        ),
    }
    let annotation = service.value["metadata"]["annotations"][keys::DIRECT].as_str();
    if spec.get("selector").entries().is_empty() && !is_direct(annotation) {
        let message = "a Service without a selector needs a cluster";
        problems.error(
            spec.get("selector").path,
            message,
            "name the labels of its Pods",
        );
    }
    let mut seen = std::collections::HashSet::new();
    for port in spec.get("ports").items() {
        only_tcp(&port, problems);
        let outer = port.get("nodePort");
        if let Some(number) = outer.value.as_i64().filter(|number| *number != 0) {
            port_number(&outer, problems);
            if !seen.insert(number) {
                problems.error(outer.path, "another port has this number", "change one");
            }
        }
    }
}

pub fn container(container: &At, is_local: bool, problems: &mut Problems) {
    let ports = container.get("ports").items();
    ports
        .iter()
        .for_each(|port| port_number(&port.get("containerPort"), problems));
    let names = ports.iter().filter_map(|port| port.value["name"].as_str());
    let names: Vec<&str> = names.collect();
    for field in PROBES {
        let probe = container.get(field);
        if probe.is_set() {
            check_probe(field, &probe, &names, is_local, problems);
        }
    }
}

/// `names` are those of the container's ports.
fn check_probe(field: &str, probe: &At, names: &[&str], is_local: bool, problems: &mut Problems) {
    if HANDLERS
        .iter()
        .filter(|name| probe.get(name).is_set())
        .count()
        != 1
    {
        problems.error(
            probe.path.clone(),
            "a probe has exactly one action",
            "give `httpGet`, `tcpSocket` or `exec`",
        );
    }
    for count in [
        "failureThreshold",
        "initialDelaySeconds",
        "periodSeconds",
        "successThreshold",
        "timeoutSeconds",
    ] {
        at_least(&probe.get(count), 0, problems);
    }
    let successes = probe.get("successThreshold");
    if field != "readinessProbe" && successes.value.as_i64() > Some(1) {
        problems.error(
            successes.path,
            "only a readiness probe can need more than 1",
            "remove it",
        );
    }
    let (exec, http) = (probe.get("exec"), probe.get("httpGet"));
    if exec.is_set() && exec.get("command").items().is_empty() {
        problems.error(exec.get("command").path, "there is no command", "add one");
    }
    for header in http.get("httpHeaders").items() {
        if !is_header(header.get("name").text(), header.get("value").text()) {
            let help = "name it with letters, digits and `-`, and keep its value on one line";
            problems.error(header.path, "this is not a valid header", help);
        }
    }
    one_of(&http.get("scheme"), &["HTTP", "HTTPS"], problems);
    if is_local && http.get("scheme").text() == "HTTPS" {
        problems.error(
            http.get("scheme").path,
            "a probe over `HTTPS` needs a cluster",
            "use `tcpSocket` or `exec`",
        );
    }
    for action in [http, probe.get("tcpSocket")] {
        let (port, host) = (action.get("port"), action.get("host"));
        port_number(&port, problems);
        let name = port.text();
        if name.starts_with(char::is_alphabetic) && !names.contains(&name) {
            let help = match names {
                [_, ..] => choices(name, names.iter().copied()),
                [] => "name it in `ports`, or write its number".into(),
            };
            problems.error(
                port.path,
                format!("the container has no port `{name}`"),
                help,
            );
        }
        if is_local && !is_local_host(host.text()) {
            problems.error(
                host.path,
                "a probe of another host needs a cluster",
                "remove `host`",
            );
        }
    }
}

fn port_number(port: &At, problems: &mut Problems) {
    if let Some(number) = port
        .value
        .as_i64()
        .filter(|number| !(1..=65535).contains(number))
    {
        problems.error(
            port.path.clone(),
            format!("{number} is not a port"),
            "use 1 to 65535",
        );
    }
}

fn only_tcp(port: &At, problems: &mut Problems) {
    let protocol = port.get("protocol");
    if let name @ ("UDP" | "SCTP") = protocol.text() {
        problems.error(
            protocol.path,
            format!("`{name}` needs a cluster"),
            "use `TCP`",
        );
    }
}
