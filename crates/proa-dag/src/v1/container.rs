//! Reads a `container` or a `script` template, with the workflow's settings for every Pod.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{Span, civil};
use serde_json::{Value, json};

use super::Workflow;
use super::interface::{self, named};
use super::render::{Container, Files, Parameter};
use super::resource::only_at;
use super::variables::Variables;
use crate::Caching;
use crate::model::{Leaf, Work};
use crate::read::Node;
use crate::step::kube::{self, MAIN, Slot};
use crate::template::{Part, Shape, Template, escape};
use crate::value::{digest, items, mentions};

/// Fields of a Pod's spec that the workflow may set, and a template in its place.
const POD_FIELDS: [&str; 7] = [
    "nodeSelector",
    "affinity",
    "tolerations",
    "securityContext",
    "hostAliases",
    "schedulerName",
    "automountServiceAccountToken",
];
/// What the script of a Python step does with the word after it.
const SAVES_THE_SOURCE: &str = "printf \"%s\" \"$0\" > \"$program_path\"";
const KFP: &str = "pipelines.kubeflow.org/";

/// Each field of the Pod's spec, with the place that it comes from.
type Spec<'a> = BTreeMap<&'a str, (Value, Node<'a>)>;

pub(super) fn workflow_pod_fields() -> Vec<&'static str> {
    let own = ["imagePullSecrets", "dnsConfig", "dnsPolicy", "hostNetwork"];
    [&POD_FIELDS[..], &own].concat()
}

pub(super) fn template_pod_fields() -> Vec<&'static str> {
    let own = ["serviceAccountName", "priorityClassName"];
    [&POD_FIELDS[..], &own].concat()
}

pub(super) fn read<'a>(
    template: &Node<'a>,
    kind: &str,
    mut variables: Variables<'_>,
    workflow: &Workflow<'a>,
) -> Leaf {
    let files = files(template, &variables);
    variables.has_paths = true;
    let node = template.get(kind);
    let mut main = container(&node, if kind == "script" { "source" } else { "" });
    main["name"] = MAIN.into();
    let source = node.get("source");
    let script =
        (kind == "script").then(|| source.required("write the script").unwrap_or_default());
    let patches = [
        workflow.spec.get("podSpecPatch"),
        template.get("podSpecPatch"),
    ];
    let patches: Vec<Node<'_>> = patches.into_iter().filter_map(Node::given).collect();
    let mut spec = settings(template, workflow);
    spec.extend(helpers(template, &main).map(|list| ("initContainers", list)));
    spec.insert("containers", (json!([main]), node.clone()));
    let (volumes, is_lasting) = volumes(template, workflow, &spec, !patches.is_empty());
    spec.insert("volumes", (volumes, template.get("volumes")));
    let metadata = metadata(template, workflow);

    let mut shape =
        Shape::map((spec.iter()).map(|(key, (it, at))| (*key, variables.shape(at, it))));
    mark_words(&mut shape);
    let patch = |node: &Node<'_>| {
        let (mut shape, _) = variables.document(node)?;
        mark_words(&mut shape);
        Some(shape)
    };
    let mut container = Container {
        metadata: variables.shape(&template.get("metadata"), &metadata),
        spec: shape,
        patches: patches.iter().filter_map(patch).collect(),
        script: script
            .as_ref()
            .map(|text| variables.template(&source, text)),
        files,
        wants_stdout: false,
    };
    let mut shape = container.spec.clone();
    let others = container.holes_beside_spec();
    let claim_names: &[&str] = &["volumes", "*", "persistentVolumeClaim", "claimName"];
    let claims = only_at(&mut shape, &[claim_names], &others);
    let holes = others.into_iter().chain(shape.holes()).cloned().collect();
    container.spec = shape;

    let mut pod: Value = spec.into_iter().map(|(key, (it, _))| (key, it)).collect();
    pod["patches"] = patches.iter().map(|it| it.value.clone()).collect();
    let reads_own_pod = mentions(&pod, "fieldRef");
    let may_mount = ["persistentVolumeClaim", "hostPath"].map(|it| mentions(&pod["patches"], it));
    let caching = caching(template, &metadata, is_lasting || may_mount.contains(&true));
    let mut take = |key: &str| pod["containers"][0][key].take();
    let (image, env) = (take("image"), json!([take("env"), take("envFrom")]));
    let inputs = template.get("inputs").get("artifacts").spelled();
    let command = json!([take("command"), take("args"), script, inputs]);
    Leaf {
        work: Work::V1(container),
        digests: vec![
            ("the image", digest(&image)),
            ("the command", digest(&command)),
            ("the variables", digest(&env)),
            ("the Pod's settings", digest(&json!([pod, metadata]))),
            ("the outputs", digest(&template.get("outputs").spelled())),
        ],
        holes,
        reads_own_pod,
        claims,
        retry: None,
        caching,
        document: node.source.index,
        field: node.at.clone(),
    }
}

/// A container held to its schema, without the one field that Argo adds to it.
fn container(node: &Node<'_>, own: &str) -> Value {
    node.get("image")
        .required("name an image, such as `python:3.11`");
    let fields = node.entries().into_iter().filter(|(key, _)| *key != own);
    let fields = fields.map(|(key, field)| (key, field.spelled()));
    let mut container = kube::conform(node, fields.collect(), Slot::Container);
    if let Some(Value::Array(words)) = container.get_mut("command") {
        let saves = |word: &Value| {
            word.as_str()
                .is_some_and(|it| it.contains(SAVES_THE_SOURCE))
        };
        let at = words.iter().position(saves);
        if let Some(Value::String(source)) = at.and_then(|at| words.get_mut(at + 1)) {
            *source = escape(source);
        }
    }
    container
}

/// Init containers, and then sidecars as Kubernetes has them.
fn helpers<'a>(template: &Node<'a>, main: &Value) -> Option<(Value, Node<'a>)> {
    let (mut list, mut place) = (Vec::new(), None);
    for key in ["initContainers", "sidecars"] {
        for (name, node) in named(&template.get(key)) {
            if name == MAIN || list.iter().any(|it: &Value| it["name"] == name) {
                node.error(
                    format!("two containers are named `{name}`"),
                    "rename this one",
                );
            }
            let mut helper = container(&node, "mirrorVolumeMounts");
            if key == "sidecars" {
                helper["restartPolicy"] = "Always".into();
            }
            let is_mirrored = node.get("mirrorVolumeMounts").flag();
            for mount in items(&main["volumeMounts"]).iter().filter(|_| is_mirrored) {
                let own = items(&helper["volumeMounts"]);
                if own.iter().all(|it| it["mountPath"] != mount["mountPath"]) {
                    kube::push(&mut helper["volumeMounts"], mount.clone());
                }
            }
            list.push(helper);
            place = Some(template.get(key));
        }
    }
    Some((list.into(), place?))
}

fn settings<'a>(template: &Node<'a>, workflow: &Workflow<'a>) -> Spec<'a> {
    let shared = workflow_pod_fields()
        .into_iter()
        .map(|key| (key, workflow.spec.get(key)));
    let priority = (
        "priorityClassName",
        workflow.spec.get("podPriorityClassName"),
    );
    let own = template_pod_fields()
        .into_iter()
        .map(|key| (key, template.get(key)));
    let mut spec: Spec<'a> = (shared.chain([priority]).chain(own))
        .filter(|(_, node)| node.exists() && *node.value != json!({}) && *node.value != json!([]))
        .map(|(key, node)| {
            (
                key,
                (kube::conform(&node, node.spelled(), Slot::Spec(key)), node),
            )
        })
        .collect();
    let field = template.get("activeDeadlineSeconds");
    let seconds = match mentions(field.value, "{{") {
        true => {
            (template.get("timeout"))
                .unsupported("`timeout` beside a variable deadline", "keep one");
            Some(field.value.clone())
        }
        false => super::leaf::deadline(template).map(|it| json!(it.as_secs().max(1))),
    };
    spec.extend(seconds.map(|seconds| ("activeDeadlineSeconds", (seconds, field))));
    spec
}

/// The volumes that the Pod may mount, and whether it mounts one that outlasts it.
fn volumes(
    template: &Node<'_>,
    workflow: &Workflow<'_>,
    spec: &Spec<'_>,
    is_patched: bool,
) -> (Value, bool) {
    let mut mounted = BTreeMap::new();
    for (list, node) in kube::CONTAINER_LISTS.iter().filter_map(|key| spec.get(key)) {
        mounted.extend(
            items(list)
                .iter()
                .flat_map(kube::mounted)
                .map(|name| (name, node)),
        );
    }
    let is_open = is_patched || mounted.keys().any(|name| name.contains("{{"));
    let (mut kept, mut known) = (Vec::new(), BTreeSet::new());
    for node in [template.get("volumes"), workflow.spec.get("volumes")] {
        for volume in items(&kube::conform(&node, node.spelled(), Slot::Spec("volumes"))) {
            let name = volume["name"].as_str().unwrap_or_default();
            if known.insert(name.to_owned()) && (is_open || mounted.contains_key(name)) {
                kept.push(volume.clone());
            }
        }
    }
    let is_open = is_open || known.iter().any(|name| name.contains("{{"));
    for (name, node) in mounted.iter().filter(|_| !is_open) {
        if !known.contains(*name) && !workflow.claims.contains(*name) {
            node.unknown(
                "volume",
                name,
                known.iter().chain(&workflow.claims).map(|it| &**it),
            );
        }
    }
    let has_claim = mounted.keys().any(|name| workflow.claims.contains(*name));
    let is_lasting = has_claim || kept.iter().any(kube::is_lasting);
    (kept.into(), is_lasting)
}

fn metadata(template: &Node<'_>, workflow: &Workflow<'_>) -> Value {
    let mut merged = json!({});
    for node in [workflow.spec.get("podMetadata"), template.get("metadata")] {
        if node.only(&["labels", "annotations"]).value.is_object() {
            kube::merge(
                &mut merged,
                kube::conform(&node, node.spelled(), Slot::Metadata),
            );
        }
    }
    // These repeat the step's source and arguments for upstream's pages, and can outgrow a Pod.
    if let Some(Value::Object(annotations)) = merged.get_mut("annotations") {
        for name in ["component_spec", "component_ref", "arguments.parameters"] {
            annotations.remove(&format!("{KFP}{name}"));
        }
    }
    merged
}

fn caching(template: &Node<'_>, metadata: &Value, mounts_a_volume: bool) -> Caching {
    let key = format!("{KFP}max_cache_staleness");
    let most_age = metadata["annotations"][&key].as_str().and_then(|text| {
        let span = text.parse::<Span>().ok();
        let age = span.and_then(|it| {
            it.to_duration(civil::date(2001, 1, 1))
                .ok()?
                .try_into()
                .ok()
        });
        if age.is_none() {
            let field = template.get("metadata").get("annotations").get(&key);
            field.error(
                format!("`{text}` is not a duration"),
                "write one such as `P30D`",
            );
        }
        age
    });
    let switch = metadata["labels"][format!("{KFP}enable_caching")].as_str();
    if !switch.is_some_and(|it| it.eq_ignore_ascii_case("true")) {
        Caching::Off(kube::CACHING_IS_OFF.into())
    } else if most_age == Some(std::time::Duration::ZERO) {
        Caching::Off("its `max_cache_staleness` is zero".into())
    } else if mounts_a_volume {
        Caching::Off(kube::MOUNTS_A_VOLUME.into())
    } else {
        Caching::On { most_age }
    }
}

/// Marks the text in a Pod's spec that Kubernetes will expand.
fn mark_words(spec: &mut Shape) {
    for list in kube::CONTAINER_LISTS {
        for path in [
            &["command", "*"][..],
            &["args", "*"],
            &["env", "*", "value"],
        ] {
            spec.at(&[&[list, "*"], path].concat(), &mut |shape| match shape {
                Shape::Text(template) => *shape = Shape::Word(std::mem::take(template)),
                Shape::Bare(hole) => *shape = Shape::Word(Template(vec![Part::Hole(hole.clone())])),
                _ => {}
            });
        }
    }
}

fn files(template: &Node<'_>, variables: &Variables<'_>) -> Files {
    let path = |node: Node<'_>| {
        let text = node.required("give the file's path in the container");
        variables.template(&node, &text.unwrap_or_default())
    };
    let text = |node: Node<'_>| Some(variables.template(&node, &interface::text(&node)?));
    let mut files = Files::default();
    for (name, node) in named(&template.get("inputs").get("artifacts")) {
        let raw = (node.get("raw").given()).map(|raw| text(raw.get("data")).unwrap_or_default());
        files.inputs.insert(name, (path(node.get("path")), raw));
    }
    let outputs = template.get("outputs");
    for (name, node) in named(&outputs.get("artifacts")) {
        files.artifacts.insert(name, path(node.get("path")));
    }
    for (name, node) in named(&outputs.get("parameters")) {
        let from = node.get("valueFrom");
        let default = interface::text(&from.only(&["path", "default"]).get("default"));
        let parameter = match text(node.get("value")).filter(|_| !from.exists()) {
            Some(value) => Parameter::Text(value),
            None => Parameter::File(path(from.get("path")), default),
        };
        files.parameters.insert(name, parameter);
    }
    files
}
