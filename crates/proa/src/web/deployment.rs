//! The form that deploys a version, within what its environment allows.

use maud::html;
use proa_api::json::{items, text_of};

use super::forms::form;
use super::layout::{Page, missing};
use super::parts::{PAGE, facts};
use super::{Visit, models};
use crate::output::cell;

pub async fn page(visit: &Visit, namespace: &str, name: &str) -> anyhow::Result<Page> {
    let api = models::api(visit, namespace);
    let (found, all) = (api.find(name).await?, api.get("/v1/environments").await?);
    let version = text_of(&found.version(visit.query.get("version").parse().ok())?["id"]);
    let named = items(&all).find(|one| one["name"] == visit.query.get("environment"));
    let environment = named
        .or_else(|| items(&all).find(|one| one["is_default"] == true))
        .ok_or_else(missing)?;
    let place = text_of(&environment["name"]);
    let before = found
        .endpoints(&place)
        .find(|one| text_of(&one["version_id"]) == version && one["status"] != "terminated");
    let asked = before.map_or(&environment["default_resource_request"], |endpoint| {
        &endpoint["resource_request"]
    });
    let gpus = items(&environment["gpus"])
        .flat_map(|gpu| items(&gpu["values"]).map(|count| (cell(&gpu["name"]), cell(count))));
    let gpus: Vec<_> = gpus
        .filter(|(_, count)| !count.eq_ignore_ascii_case("none") && count != "0")
        .collect();
    let [most_cpu, most_memory, most_replicas] =
        ["max_cpu", "max_memory", "max_allowed_replica"].map(|key| cell(&environment[key]));
    let limit = |most: &str| html! { @if !most.is_empty() { small.muted { "At most " (most) } } };
    let versions = found
        .versions
        .iter()
        .map(|one| text_of(&one["id"]))
        .enumerate()
        .filter(|(at, id)| *at < PAGE || *id == version);
    let path = format!("/models/{namespace}/{name}");

    let settings = html! { .stack {
        .fields {
            label { "CPU of a replica" input name="cpu" value=(cell(&asked["cpu_request"])) required; (limit(&most_cpu)) }
            label { "Memory of a replica" input name="memory" value=(cell(&asked["memory_request"])) required; (limit(&most_memory)) }
            label { "Fewest replicas" input type="number" name="min-replicas" value=(cell(&asked["min_replica"])) min="0" max=(most_replicas) required; small.muted { "With 0, it sleeps when idle" } }
            label { "Most replicas" input type="number" name="max-replicas" value=(cell(&asked["max_replica"])) min="1" max=(most_replicas) required; (limit(&most_replicas)) }
            label {
                "GPUs of a replica"
                select name="gpu" disabled[gpus.is_empty()] {
                    option value="None" { "None" }
                    @for (kind, count) in &gpus { option value={ (kind) "=" (count) } selected[asked["gpu_name"] == **kind && asked["gpu_request"] == **count] { (count) " × " (kind) } }
                }
                @if gpus.is_empty() { small.muted { "This environment offers none" } }
            }
        }
        output #cost data-estimate=(visit.url("/actions/cost")) {}
        .actions { button.primary { "Deploy" } }
    } };
    let body = html! { section.card.narrow {
        form.fields data-on-change {
            label { "Version" select name="version" { @for (_, id) in versions { option selected[id == version] { (id) } } } }
            label { "Environment" select name="environment" { @for one in items(&all) { option selected[one == environment] { (cell(&one["name"])) } } } }
        }
        (facts([("Cluster", cell(&environment["cluster"])), ("Region", cell(&environment["region"]))]))
        (form(visit, "deploy", &[("namespace", namespace), ("name", name), ("environment", &place), ("version", &version), ("next", &path)], settings))
    } };
    Ok(Page {
        trail: vec![(name.into(), path)],
        is_still: true,
        ..Page::new("/models", format!("Deploy {name}"), body)
    })
}
