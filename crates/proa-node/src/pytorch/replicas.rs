//! The Pods of a PyTorchJob, with the variables that Kubeflow's training operator sets.

use k8s_openapi::api::core::v1::{Pod, PodSpec};
use kube::ResourceExt;
use proa_api::pytorch::{self, ROLES};
use proa_api::resources::{self, Amounts};
use proa_api::{json::items, keys};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::machine::Machine;
use crate::objects::PyTorchJob;
use crate::pods::{self, ADDRESS};
use crate::{admit, reasons};

pub const MOST_REPLICAS: u32 = 256;
/// The container that trains.
pub const CONTAINER: &str = "pytorch";
/// A Job's, where the operator would restart for ever.
const DEFAULT_RESTARTS: i64 = 6;

/// How many Pods a replica's spec asks for.
pub fn count(replica: &Value) -> u32 {
    let asked = replica["replicas"]
        .as_i64()
        .unwrap_or(replica.is_object().into());
    asked.clamp(0, MOST_REPLICAS.into()) as u32
}

/// Why Pods with these specs, each so many times, can never run here at once.
pub fn misfit<'a>(
    specs: impl IntoIterator<Item = (&'a PodSpec, u32)>,
    machine: &Machine,
) -> Option<String> {
    let mut total = Amounts::new();
    for (spec, count) in specs {
        for (name, amount) in resources::pod_requests(spec) {
            let sum = total.entry(name).or_default();
            *sum = sum.saturating_add(amount.saturating_mul(count.into()));
        }
    }
    let (name, asked) = total
        .into_iter()
        .find(|(name, asked)| *asked > machine.has(name))?;
    let [asked, has] = [asked, machine.has(&name)].map(|amount| resources::format(&name, amount));
    Some(format!(
        "the replicas together ask for {asked} of {name}, and this machine has {has}"
    ))
}

/// Every replica's role and index, in the order of their ranks.
pub fn places(job: &PyTorchJob) -> Vec<(&'static str, u32)> {
    let of_role =
        |role| (0..count(&job.spec["pytorchReplicaSpecs"][role])).map(move |index| (role, index));
    ROLES.into_iter().flat_map(of_role).collect()
}

pub fn name(job: &PyTorchJob, (role, index): (&str, u32)) -> String {
    format!("{}-{}-{index}", job.name_any(), role.to_lowercase())
}

/// Every Pod, in the order of their ranks. Rank 0 listens on `port`.
pub fn pods(job: &PyTorchJob, port: u16, machine: &Machine) -> serde_json::Result<Vec<Pod>> {
    let places = places(job);
    let mut share = machine.clone();
    share
        .capacity
        .values_mut()
        .for_each(|amount| *amount /= places.len().max(1) as i64);
    let build = |shrinks| -> serde_json::Result<Vec<Pod>> {
        let one = |(rank, place): (usize, &(&str, u32))| {
            let mut template = job.spec["pytorchReplicaSpecs"][place.0]["template"].clone();
            admit::adjust(&mut template["spec"], &share, shrinks);
            pod(
                job,
                template,
                *place,
                variables(job, rank, places.len(), port),
            )
        };
        places.iter().enumerate().map(one).collect()
    };
    let whole = build(false)?;
    let may_shrink = proa_api::metadata::is_on(&job.metadata, keys::FIT);
    match may_shrink
        && misfit(
            whole.iter().flat_map(|pod| &pod.spec).map(|spec| (spec, 1)),
            machine,
        )
        .is_some()
    {
        true => build(true),
        false => Ok(whole),
    }
}

fn pod(
    job: &PyTorchJob,
    mut template: Value,
    place @ (role, index): (&str, u32),
    ours: Vec<Value>,
) -> serde_json::Result<Pod> {
    let containers = template["spec"]["containers"]
        .as_array_mut()
        .into_iter()
        .flatten();
    for container in containers.filter(|container| container.is_object()) {
        // They go first, so that the container's own variables can refer to them.
        let own = container["env"].take();
        let others =
            items(&own).filter(|own| ours.iter().all(|variable| variable["name"] != own["name"]));
        container["env"] = ours.iter().chain(others).cloned().collect();
    }
    let policy = job.spec["pytorchReplicaSpecs"][role]["restartPolicy"]
        .as_str()
        .filter(|policy| !policy.is_empty());
    template["spec"]["restartPolicy"] = policy.unwrap_or("OnFailure").into();
    let mut pod = Pod::deserialize(template)?;
    pod.metadata = pods::from_template(job, name(job, place), pod.metadata);
    let name = job.name_any();
    let labels = pytorch::labels(&name, role, index).chain([(keys::POD_GROUP_LABEL, name.clone())]);
    pod.labels_mut()
        .extend(labels.map(|(key, value)| (key.into(), value)));
    let restarts = job.spec["runPolicy"]["backoffLimit"]
        .as_i64()
        .unwrap_or(DEFAULT_RESTARTS);
    pod.annotations_mut()
        .insert(reasons::RESTART_LIMIT.into(), restarts.to_string());
    Ok(pod)
}

/// Those with `PET_` are torchrun's options.
fn variables(job: &PyTorchJob, rank: usize, nodes: usize, port: u16) -> Vec<Value> {
    let per_node = job.spec["nprocPerNode"]
        .as_str()
        .filter(|text| !text.is_empty())
        .unwrap_or("auto");
    let world = nodes.saturating_mul(per_node.parse().unwrap_or(1));
    let all = [
        ("MASTER_ADDR", ADDRESS.to_owned()),
        ("MASTER_PORT", port.to_string()),
        ("WORLD_SIZE", world.to_string()),
        ("RANK", rank.to_string()),
        ("PET_MASTER_ADDR", ADDRESS.into()),
        ("PET_MASTER_PORT", port.to_string()),
        ("PET_NNODES", nodes.to_string()),
        ("PET_NODE_RANK", rank.to_string()),
        ("PET_NPROC_PER_NODE", per_node.into()),
    ];
    all.map(|(name, value)| json!({"name": name, "value": value}))
        .into()
}
