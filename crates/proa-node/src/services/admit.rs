//! Gives a Service its addresses, which it keeps for life.

use proa_api::json::items;
use proa_api::{FieldPath, Problems, keys};
use serde_json::{Value, json};

use super::port_number;
use crate::pods::ADDRESS;
use crate::ports::Ports;

/// Given the value of [`keys::DIRECT`].
pub fn is_direct(annotation: Option<&str>) -> bool {
    annotation.is_some_and(|value| value.eq_ignore_ascii_case("true"))
}

pub async fn admit(free: &Ports, service: &mut Value, old: Option<&Value>) -> Problems {
    let mut problems = crate::refusals(service, &FieldPath::root());
    if problems.has_errors() || !service["spec"].is_object() {
        return problems;
    }
    // Its Pods may be listening already.
    let is_direct = is_direct(service["metadata"]["annotations"][keys::DIRECT].as_str());
    let spec = &mut service["spec"];
    (spec["clusterIP"], spec["clusterIPs"]) = (ADDRESS.into(), json!([ADDRESS]));
    let had = Vec::from_iter(items(&old.unwrap_or(&Value::Null)["spec"]["ports"]));
    let mut used: Vec<u16> = items(&spec["ports"])
        .flat_map(|port| port_number(&port["nodePort"]))
        .collect();
    let ports = spec.get_mut("ports").and_then(Value::as_array_mut);
    for (index, port) in ports
        .into_iter()
        .flatten()
        .enumerate()
        .filter(|(_, port)| port.is_object())
    {
        let at = FieldPath::of("spec.ports").index(index).child("nodePort");
        if let Some(number) = port_number(&port["nodePort"]) {
            let is_own = had.iter().any(|old| old["nodePort"] == number);
            if !is_own && !is_direct && !free.is_free(number).await {
                let help = "leave it out, and proa picks a free one";
                problems.error(at, format!("port {number} is in use, or reserved"), help);
            }
            continue;
        }
        let kept = ["name", "port"].into_iter().find_map(|field| {
            let same = had.iter().find(|old| old[field] == port[field])?;
            port_number(&same["nodePort"]).filter(|number| !used.contains(number))
        });
        let number = match kept {
            Some(number) => Ok(number),
            None => free.take().await,
        };
        match number {
            Ok(number) => {
                port["nodePort"] = number.into();
                used.push(number);
            }
            Err(message) => problems.error(at, message, "delete Services or Deployments"),
        }
    }
    problems
}
