//! What a Pod asks for, by Kubernetes' arithmetic.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Container, PodSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use crate::quantity;

/// Amounts by resource name: thousandths of a core for `cpu`, whole units for the rest.
pub type Amounts = BTreeMap<String, i64>;

/// Reads a resource list. Admission refuses bad quantities, so here they count as zero.
pub fn amounts(list: &BTreeMap<String, Quantity>) -> Amounts {
    list.iter()
        .map(|(name, Quantity(text))| {
            let read = if name == "cpu" {
                quantity::milli
            } else {
                quantity::units
            };
            (name.clone(), read(text).unwrap_or(0).max(0))
        })
        .collect()
}

/// An amount as a user would write it.
pub fn format(name: &str, amount: i64) -> String {
    match name {
        "cpu" => quantity::format_milli(amount),
        "memory" | "ephemeral-storage" => quantity::format_bytes(amount),
        _ => amount.to_string(),
    }
}

/// A container's requests, where limits fill the absent ones.
pub fn container_requests(container: &Container) -> Amounts {
    let lists = container
        .resources
        .iter()
        .flat_map(|all| [&all.limits, &all.requests]);
    lists.flatten().flat_map(amounts).collect()
}

/// An init container that runs for the Pod's whole life.
pub fn is_sidecar(init_container: &Container) -> bool {
    init_container.restart_policy.as_deref() == Some("Always")
}

/// The most that the Pod needs at any one time.
pub fn pod_requests(spec: &PodSpec) -> Amounts {
    pod_requests_with(spec, container_requests)
}

/// As [`pod_requests`], with the caller's idea of what one container asks for.
pub fn pod_requests_with(spec: &PodSpec, asks: impl Fn(&Container) -> Amounts) -> Amounts {
    let mut running = Amounts::new();
    let mut starting = Amounts::new();
    for container in spec.init_containers.iter().flatten() {
        if is_sidecar(container) {
            merge(&mut running, asks(container), i64::saturating_add);
        } else {
            let mut step = running.clone();
            merge(&mut step, asks(container), i64::saturating_add);
            merge(&mut starting, step, i64::max);
        }
    }
    for container in &spec.containers {
        merge(&mut running, asks(container), i64::saturating_add);
    }
    merge(&mut running, starting, i64::max);
    let whole_pod = spec
        .resources
        .as_ref()
        .and_then(|all| all.requests.as_ref());
    running.extend(
        whole_pod
            .map(amounts)
            .into_iter()
            .flatten()
            .filter(|(name, _)| {
                name == "cpu" || name == "memory" || name.starts_with("hugepages-")
            }),
    );
    let overhead = spec.overhead.as_ref().map(amounts).unwrap_or_default();
    merge(&mut running, overhead, i64::saturating_add);
    running
}

fn merge(total: &mut Amounts, more: Amounts, combine: fn(i64, i64) -> i64) {
    for (name, amount) in more {
        let entry = total.entry(name).or_default();
        *entry = combine(*entry, amount);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn asking(cpu: &str) -> Value {
        json!({"name": "c", "resources": {"requests": {"cpu": cpu}}})
    }

    #[test]
    fn a_pod_asks_for_its_peak() {
        let mut sidecar = asking("1");
        sidecar["restartPolicy"] = json!("Always");
        let limited = json!({"name": "c", "resources": {"limits": {"cpu": "3"}}});
        for (case, spec, milli_cpu) in [
            (
                "containers add up",
                json!({"containers": [asking("1"), asking("500m")]}),
                1500,
            ),
            (
                "limits fill requests",
                json!({"containers": [limited]}),
                3000,
            ),
            (
                "an init container runs beside earlier sidecars only",
                json!({"initContainers": [sidecar, asking("4"), sidecar], "containers": [asking("1")]}),
                5000,
            ),
            (
                "overhead is added",
                json!({"containers": [asking("900m")], "overhead": {"cpu": "250m"}}),
                1150,
            ),
            (
                "the Pod's own request wins",
                json!({"containers": [asking("1")], "resources": {"requests": {"cpu": "2"}}}),
                2000,
            ),
        ] {
            let spec = serde_json::from_value(spec).unwrap();
            assert_eq!(pod_requests(&spec)["cpu"], milli_cpu, "{case}");
        }
    }
}
