//! Services and disruption budgets. A Service's addresses come from the admission hook.

use std::collections::HashSet;

use proa_api::metadata::is_dns_label;
use proa_api::{FieldPath, Problems};
use serde_json::{Value, json};

use super::{NONE, Rules, check_choice};
use crate::object::Json;

pub(crate) const SERVICE: Rules = Rules {
    default,
    check,
    ..NONE
};

pub(crate) const BUDGET: Rules = Rules {
    check: |budget, problems| {
        if !budget.at("spec.minAvailable").is_null() && !budget.at("spec.maxUnavailable").is_null()
        {
            problems.error(
                FieldPath::of("spec.maxUnavailable"),
                "`minAvailable` is set too",
                "keep one of them",
            );
        }
    },
    ..NONE
};

fn default(service: &mut Value) {
    service.set_if_absent("status", json!({"loadBalancer": {}}));
    let spec = service.child("spec");
    spec.set_if_absent("type", "ClusterIP");
    spec.set_if_absent("sessionAffinity", "None");
    let ports = spec.get_mut("ports").and_then(Value::as_array_mut);
    for port in ports.into_iter().flatten() {
        port.set_if_absent("protocol", "TCP");
        if port["targetPort"].is_null() || port["targetPort"] == 0 {
            port.set("targetPort", port["port"].clone());
        }
    }
}

fn check(service: &Value, problems: &mut Problems) {
    let (spec, at) = (&service["spec"], FieldPath::of("spec"));
    if !is_dns_label(service.name()) {
        problems.error(
            FieldPath::of("metadata.name"),
            format!("`{}` cannot name a Service", service.name()),
            "use at most 63 lower-case letters, digits and `-`",
        );
    }
    let types = ["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"];
    check_choice(&spec["type"], at.child("type"), &types, problems);
    let ports = spec["ports"].items();
    if ports.is_empty() && spec["clusterIP"] != "None" && spec["type"] != "ExternalName" {
        problems.error(at.child("ports"), "there is no port", "add one");
    }
    let (mut names, mut numbers) = (HashSet::new(), HashSet::new());
    for (index, port) in ports.iter().enumerate() {
        let at = |field| at.child("ports").index(index).child(field);
        let protocols = ["TCP", "UDP", "SCTP"];
        check_choice(&port["protocol"], at("protocol"), &protocols, problems);
        for field in ["port", "targetPort"] {
            let is_port = (port[field].as_i64()).is_some_and(|port| (1..=65535).contains(&port));
            if !is_port && !is_dns_label(port[field].text()) {
                problems.error(at(field), "this is not a port", "use 1 to 65535");
            }
        }
        let name = port["name"].text();
        if !names.insert(name) || (ports.len() > 1 && name.is_empty()) {
            problems.error(at("name"), "each port needs its own name", "name it");
        }
        if !numbers.insert((&port["port"], &port["protocol"])) {
            problems.error(at("port"), "another port has this number", "change one");
        }
    }
}
