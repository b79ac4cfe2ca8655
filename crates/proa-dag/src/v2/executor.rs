//! Reads an executor: a container, an importer, or an image that stands for a claim or a ready component.

use std::cell::RefCell;
use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::container::{Container, Passthrough};
use super::placeholder::{Names, Word};
use super::{Context, WORKSPACE_PATH, ready, settings, stubs};
use crate::Caching;
use crate::model::{Component, Leaf, Work};
use crate::read::Node;
use crate::step::kube;
use crate::template::{Hole, Shape, Template, escape};
use crate::value::{digest, items, mentions};

/// What the script of a lightweight Python component does with the word after it.
const SAVES_THE_SOURCE: &str = "printf \"%s\" \"$0\" > \"$program_path";

/// `hoisted` takes the parameters of the executor's Kubernetes settings.
pub(super) fn read<'a>(
    node: &Node<'a>,
    component: &Component,
    context: &Context<'a>,
    hoisted: &mut Vec<(String, Node<'a>)>,
) -> Option<Leaf> {
    let field = node.get("executorLabel");
    let label = field.required("give the component an `executorLabel` or a `dag`")?;
    let executor = field.find("executor", &label, &context.executors)?;
    for kind in ["resolver", "customJob"] {
        (executor.get(kind)).unsupported(&format!("a `{kind}`"), "use a container");
    }
    executor.only(&["container", "importer", "resolver", "customJob"]);
    let inputs = RefCell::new(BTreeSet::new());
    // Each task that uses the component is checked against these.
    let parameter = |_: &Node<'_>, name: &str| {
        inputs.borrow_mut().insert(Hole::Input(name.into()));
        Some(Hole::Input(name.into()))
    };
    let names = Names {
        parameter: &parameter,
        step: Some(component),
        has_workspace: context.has_workspace,
    };
    let (container, platform) = (executor.get("container"), context.platform.get(&*label));
    (platform.into_iter().chain([executor])).try_for_each(Node::copy)?;
    let mut leaf = match container.get("image").value.as_str() {
        _ if executor.get("importer").exists() => {
            let names = Names {
                step: None,
                ..names
            };
            stubs::importer(&executor.get("importer"), component, &names)
        }
        Some("argostub/createpvc") => stubs::creator(&container),
        Some("argostub/deletepvc") => stubs::deleter(&container, &names),
        Some(image) if let Some(name) = image.strip_prefix(ready::IMAGES) => {
            ready::read(&container, name)?
        }
        _ if !container.exists() => {
            executor.error("the executor does nothing", "give it a `container`");
            return None;
        }
        _ => {
            let platform = platform.map(|node| settings::read(node, hoisted));
            pod_leaf(node, &container, platform.unwrap_or_default(), &names)
        }
    };
    if let Some(platform) = platform.filter(|_| !matches!(leaf.work, Work::V2(_))) {
        platform.warn(
            "the step has no Pod, so these settings have no effect",
            "remove them",
        );
    }
    leaf.holes.extend(inputs.into_inner());
    let mounts = hoisted
        .iter()
        .filter(|(name, _)| name.starts_with("pvcMount"));
    leaf.claims.extend(mounts.map(|(name, _)| name.clone()));
    Some(leaf)
}

fn pod_leaf(component: &Node<'_>, node: &Node<'_>, platform: Value, names: &Names<'_>) -> Leaf {
    node.only(&["image", "command", "args", "env", "resources"]);
    let text = |node: &Node<'_>| names.template(node, &node.text().unwrap_or_default());
    let image = node.get("image");
    image.required("name an image, such as `python:3.11`");
    let env = node.get("env").items().into_iter().map(|variable| {
        let name = variable.only(&["name", "value"]).get("name");
        let name = name.required("name the variable").unwrap_or_default();
        Shape::map([
            ("name", Shape::fixed(name)),
            ("value", Shape::Word(text(&variable.get("value")))),
        ])
    });
    let container = Container {
        image: text(&image),
        command: words(&node.get("command"), names),
        args: words(&node.get("args"), names),
        env: Shape::List(env.collect()),
        resources: resources(&node.get("resources"), names),
        passthroughs: passthroughs(&component.get("taskConfigPassthroughs")),
        names_workspace: mentions(node.value, WORKSPACE_PATH)
            || mentions(node.value, "$.workspace_path"),
        platform,
    };
    let templates = (container.resources.iter()).flat_map(|(_, name, amount)| [name, amount]);
    let holes = (container.command.iter().chain(&container.args))
        .flat_map(Word::holes)
        .chain(
            templates
                .chain([&container.image])
                .flat_map(Template::holes),
        )
        .chain(container.env.holes());
    let platform = &container.platform;
    let pod = json!([
        node.get("resources").value,
        platform,
        component.get("taskConfigPassthroughs").value,
    ]);
    let command = json!([node.get("command").spelled(), node.get("args").spelled()]);
    Leaf {
        digests: vec![
            ("the image", digest(image.value)),
            ("the command", digest(&command)),
            ("the variables", digest(&node.get("env").spelled())),
            ("the Pod's settings", digest(&pod)),
            (
                "the outputs",
                digest(component.get("outputDefinitions").value),
            ),
        ],
        holes: holes.cloned().collect(),
        reads_own_pod: !items(&platform["fieldPathAsEnv"]).is_empty(),
        claims: BTreeSet::new(),
        retry: None,
        caching: match items(&platform["pvcMount"]) {
            [] => Caching::On { most_age: None },
            _ => Caching::Off(kube::MOUNTS_A_VOLUME.into()),
        },
        document: node.source.index,
        field: node.at.clone(),
        work: Work::V2(container),
    }
}

fn words(list: &Node<'_>, names: &Names<'_>) -> Vec<Word> {
    let mut is_source = false;
    let word = |node: &Node<'_>| {
        if !node.exists() {
            node.error("a word of the command is null", "put it in quotes");
        }
        let text = node.text().unwrap_or_default();
        match std::mem::replace(&mut is_source, text.contains(SAVES_THE_SOURCE)) {
            true => Word::Text(Template::fixed(escape(&text))),
            false => names.word(node, &text.into()),
        }
    };
    list.items().iter().map(word).collect()
}

/// Each as its list, its name and its amount.
fn resources(node: &Node<'_>, names: &Names<'_>) -> Vec<(&'static str, Template, Template)> {
    let amounts = [
        ("limits", "cpu", "resourceCpuLimit", "cpuLimit", ""),
        ("requests", "cpu", "resourceCpuRequest", "cpuRequest", ""),
        (
            "limits",
            "memory",
            "resourceMemoryLimit",
            "memoryLimit",
            "G",
        ),
        (
            "requests",
            "memory",
            "resourceMemoryRequest",
            "memoryRequest",
            "G",
        ),
    ];
    let known = amounts.iter().flat_map(|(_, _, new, old, _)| [*new, *old]);
    node.only(&Vec::from_iter(known.chain(["accelerator"])));
    let text = |node: Node<'_>| Some(names.template(&node, &node.word()?));
    let mut found = Vec::new();
    for (list, name, new, old, unit) in amounts {
        let old = || {
            let amount = node.get(old).factor().filter(|amount| *amount > 0.0)?;
            Some(Template::fixed(format!("{amount}{unit}")))
        };
        let amount = text(node.get(new)).or_else(old);
        found.extend(amount.map(|amount| (list, Template::fixed(name), amount)));
    }
    let accelerator = node.get("accelerator");
    accelerator.only(&["resourceType", "resourceCount", "type", "count"]);
    let either = |new, old| text(accelerator.get(new)).or_else(|| text(accelerator.get(old)));
    match (
        either("resourceType", "type"),
        either("resourceCount", "count"),
    ) {
        (None, None) => {}
        (name, count) => found.push((
            "limits",
            name.unwrap_or(Template::fixed(proa_api::keys::GPU)),
            count.unwrap_or(Template::fixed("1")),
        )),
    }
    found
}

fn passthroughs(list: &Node<'_>) -> Vec<Passthrough> {
    let read = |node: &Node<'_>| {
        let fields = node.only(&["field", "applyToTask"]).get("field");
        let fields = fields.choice::<&[&str]>(&[
            ("RESOURCES", &["resources"]),
            ("ENV", &["env"]),
            ("KUBERNETES_AFFINITY", &["affinity"]),
            ("KUBERNETES_TOLERATIONS", &["tolerations"]),
            ("KUBERNETES_NODE_SELECTOR", &["nodeSelector"]),
            ("KUBERNETES_VOLUMES", &["volumes", "volumeMounts"]),
            ("KUBERNETES_RESOURCE_CLAIMS", &["resourceClaims"]),
            ("NONE", &[]),
        ])?;
        let is_applied = node.get("applyToTask").flag();
        Some(Passthrough { fields, is_applied })
    };
    list.items().iter().filter_map(read).collect()
}
