//! Models: their versions, where those run, and how traffic is shared among them.

use std::collections::BTreeSet;

use maud::{Markup, html};
use proa_api::json::{items, text_of};
use serde_json::Value;

use super::forms::{button, confirmed_button, form};
use super::layout::Page;
use super::parts::{alert, badge, bar, card, card_with, empty, or_why, paged, table, when};
use super::work::elsewhere;
use super::{Visit, lineage, load};
use crate::commands::model::api::{Api, Found, is_running};
use crate::commands::model::lineage::serving_versions;

pub fn api(visit: &Visit, namespace: &str) -> Api {
    Api {
        engine: visit.engine().clone(),
        namespace: namespace.into(),
    }
}

fn created(record: &Value) -> Markup {
    when(
        record["created_at"]
            .as_str()
            .and_then(|time| time.parse().ok()),
    )
}

fn serving(model: &Value) -> impl Iterator<Item = &Value> {
    items(&model["endpoints"]).filter(|one| one["status"] == "serving")
}

/// Each version that a traffic rule names, with its percentage.
fn weights(traffic: &Value) -> Vec<(u64, f64)> {
    let weight = |to: &Value| {
        to["version_endpoint"]["version_id"]
            .as_u64()
            .zip(to["weight"].as_f64())
    };
    items(&traffic["rule"]["destinations"])
        .filter_map(weight)
        .collect()
}

fn split(traffic: &Value) -> Markup {
    const COLOURS: [&str; 4] = ["first", "second", "third", "fourth"];
    let weights = weights(traffic);
    let colour = |version: u64| COLOURS[(version as usize + 3) % COLOURS.len()];
    let shares: Vec<_> = weights
        .iter()
        .map(|(version, weight)| (colour(*version), *weight))
        .collect();
    html! {
        (bar(&shares, 100.0, "The traffic split"))
        small.key { @for (version, weight) in &weights { span.dot.(colour(*version)) { "version " (version) ": " (weight) "%" } } }
    }
}

pub async fn list(visit: &Visit) -> anyhow::Result<Page> {
    let (site, mut all) = (visit.site, Vec::new());
    let projects = match site.shows_all {
        true => api(visit, &site.namespace).get("/v1/projects").await?,
        false => serde_json::json!([{"name": site.namespace}]),
    };
    let namespaces: Vec<_> = items(&projects)
        .map(|project| text_of(&project["name"]))
        .collect();
    for namespace in &namespaces {
        all.extend(
            api(visit, namespace)
                .models()
                .await?
                .into_iter()
                .map(|model| (namespace, model)),
        );
    }
    let (shown, pages) = paged(visit, &all);
    let rows = html! { @for (namespace, model) in shown { @let name = text_of(&model["name"]); tr {
        td { a href=(visit.url(&format!("/models/{namespace}/{name}"))) { (name) } (elsewhere(visit, namespace)) }
        td { @for traffic in serving(model) { div { (text_of(&traffic["environment_name"])) " " code { (text_of(&traffic["url"])) } } } }
        td.wide { @for traffic in serving(model) { (split(traffic)) } @if serving(model).next().is_none() { span.muted { "No traffic rule" } } }
        td { (created(model)) }
    } } };
    let body = html! { section.card {
        @if shown.is_empty() { (empty("No models yet.", html! { "Add one with " code { "proa model register model.json --name iris" } })) }
        @else { (table(&["Name", "Endpoint", "Traffic", "Created"], rows)) (pages) }
    } };
    Ok(Page::new("/models", "Models", body))
}

pub async fn page(visit: &Visit, namespace: &str, name: &str) -> anyhow::Result<Page> {
    let found = api(visit, namespace).find(name).await?;
    let endpoints = found
        .versions
        .iter()
        .flat_map(|version| items(&version["endpoints"]));
    let places: BTreeSet<_> = endpoints
        .filter(|one| one["status"] != "terminated")
        .map(|one| text_of(&one["environment_name"]))
        .collect();
    let model = Model {
        visit,
        namespace,
        name,
        found: &found,
    };
    let mut sections = Vec::new();
    for place in &places {
        sections.push(model.environment(place).await);
    }
    let traced = html! { @for version in serving_versions(&found) { (lineage::whole(visit, namespace, version)) } };
    let body = html! {
        @for section in sections { (section) }
        @if places.is_empty() { section.card { (empty("No version is deployed.", html! { a href=(model.deploy_link("", "")) { "Deploy one" } " to get an endpoint." })) } }
        @else { (card("Try a prediction", model.prediction_form(&places))) }
        @if !traced.0.is_empty() { (card("Lineage", traced)) }
        (card("Versions", model.versions()))
    };
    let actions = html! {
        a.button.primary href=(model.deploy_link("", "")) { "Deploy" }
        (confirmed_button(visit, "delete-model", &[("namespace", namespace), ("name", name), ("next", "/models")], "Delete", &format!("Delete the model {name}, with all its versions and files?")))
    };
    Ok(Page {
        actions,
        badge: elsewhere(visit, namespace),
        ..Page::new("/models", name, body)
    })
}

struct Model<'a> {
    visit: &'a Visit,
    namespace: &'a str,
    name: &'a str,
    found: &'a Found,
}

impl Model<'_> {
    fn deploy_link(&self, version: &str, environment: &str) -> String {
        self.visit.link(
            &format!("/models/{}/{}/deploy", self.namespace, self.name),
            [("version", version), ("environment", environment)],
        )
    }

    fn target<'a>(&'a self, environment: &'a str, version: &'a str) -> [(&'a str, &'a str); 4] {
        [
            ("namespace", self.namespace),
            ("name", self.name),
            ("environment", environment),
            ("version", version),
        ]
    }

    async fn environment(&self, place: &str) -> Markup {
        let visit = self.visit;
        let endpoints: Vec<&Value> = self
            .found
            .endpoints(place)
            .filter(|one| one["status"] != "terminated")
            .take(20)
            .collect();
        let running: Vec<&Value> = endpoints
            .iter()
            .copied()
            .filter(|one| is_running(one))
            .collect();
        let traffic = serving(&self.found.model).find(|one| one["environment_name"] == place);
        let weights = traffic.map(weights).unwrap_or_default();
        let mirror = traffic.and_then(|traffic| traffic["rule"]["mirror"]["version_id"].as_u64());
        let rows = html! { @for endpoint in &endpoints {
            @let (version, asked) = (text_of(&endpoint["version_id"]), &endpoint["resource_request"]);
            tr id={ (place) "-" (version) } {
                td { "Version " (version) @if endpoint["version_id"].as_u64() == mirror { " " span.chip { "mirror" } } }
                td { (badge(&text_of(&endpoint["status"]))) }
                td { code { (text_of(&endpoint["url"])) } }
                td { (text_of(&asked["min_replica"])) "–" (text_of(&asked["max_replica"])) " × " (text_of(&asked["cpu_request"])) ", " (text_of(&asked["memory_request"])) }
                td { .actions {
                    a.button href=(self.deploy_link(&version, place)) { "Change" }
                    (button(visit, "rollback", &self.target(place, &version), "Roll back settings"))
                    (confirmed_button(visit, "undeploy", &self.target(place, &version), "Undeploy", &format!("Take version {version} out of {place}?")))
                } }
            }
        } };
        // A field is drawn afresh only when the rule changes, so that no update undoes what is typed.
        let state =
            format!("{weights:?}{}", running.len()).replace(|c: char| !c.is_ascii_digit(), "_");
        let shift = html! { .shift {
            (form(visit, "traffic", &[self.target(place, "").as_slice(), &[("mirror", &*mirror.map(|version| version.to_string()).unwrap_or_default())]].concat(), html! {
                @for version in running.iter().rev().filter_map(|one| one["version_id"].as_u64()).filter(|version| Some(*version) != mirror) {
                    @let weight = weights.iter().find(|(known, _)| *known == version).map_or(if running.len() == 1 { 100.0 } else { 0.0 }, |(_, weight)| *weight);
                    label { "Version " (version) input id={ "weight-" (place) "-" (version) (state) } type="number" name={ "weight." (version) } value=(weight) min="0" max="100" required; "%" }
                }
                button { "Shift traffic" }
            }))
            @if traffic.is_some() { (button(visit, "rollback", &self.target(place, ""), "Roll back traffic")) }
        } };
        card_with(
            &format!("In {place}"),
            html! { @if let Some(traffic) = traffic { code { (text_of(&traffic["url"])) } } },
            html! {
                @for endpoint in &endpoints { (alert(if endpoint["status"] == "pending" { "wait" } else { "bad" }, endpoint["message"].as_str().unwrap_or_default())) }
                (table(&["Endpoint", "State", "URL", "Replicas", ""], rows))
                @if !running.is_empty() {
                    h3 { "Traffic" }
                    @match traffic { Some(traffic) => (split(traffic)), None => p.muted { "There is no rule yet. One gives the model a URL that outlasts its versions." } }
                    (shift)
                    h3 { "Requests" }
                    (or_why(load::show(visit, self.namespace, &running).await))
                }
            },
        )
    }

    fn prediction_form(&self, places: &BTreeSet<String>) -> Markup {
        form(
            self.visit,
            "predict",
            &self.target("", "")[..2],
            html! { .stack {
                textarea #request name="text" rows="3" required spellcheck="false" aria-label="The request, as JSON" placeholder=r#"{"instances": [[5.1, 3.5, 1.4, 0.2]]}"# {}
                .actions {
                    select #to name="to" aria-label="Where to send it" { @for place in places {
                        option value={ ":" (place) } { (place) }
                        @for version in self.found.endpoints(place).filter(|one| is_running(one)).map(|one| text_of(&one["version_id"])) {
                            option value={ (version) ":" (place) } { (place) ", version " (version) }
                        }
                    } }
                    button.primary { "Predict" }
                }
                output #prediction {}
            } },
        )
    }

    fn versions(&self) -> Markup {
        let (shown, pages) = paged(self.visit, &self.found.versions);
        let rows = html! { @for version in shown { tr {
            td { (text_of(&version["id"])) }
            td { (text_of(&version["format"])) }
            td.prose { (lineage::brief(self.visit, self.namespace, version)) }
            td.prose { @for (key, value) in version["labels"].as_object().into_iter().flatten().take(10) { span.chip { (key) " " b { (text_of(value)) } } " " } }
            td { (created(version)) }
            td { .actions { a.button href=(self.deploy_link(&text_of(&version["id"]), "")) { "Deploy" } } }
        } } };
        html! { (table(&["Version", "Format", "Came from", "Labels", "Registered", ""], rows)) (pages) }
    }
}
