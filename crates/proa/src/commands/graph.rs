//! `proa graph`. It needs no engine.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use proa_dag::{EdgeKind, Graph, Node, NodeKind};
use serde_json::{Map, Value, json};

use crate::cli::Format;
use crate::output::{self, plain};
use crate::pipelines::read_pipeline;
use crate::place::Place;

#[derive(Args)]
pub struct Drawing {
    /// A compiled pipeline
    file: PathBuf,
    /// Also draw the dependencies that follow from others
    #[arg(long)]
    all_edges: bool,
    /// [default: a table]
    #[arg(short, long)]
    output: Option<Notation>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Notation {
    Dot,
    Mermaid,
    Json,
}

impl Drawing {
    pub fn run(self, place: &Place) -> anyhow::Result<()> {
        let (_, pipeline) = read_pipeline(&self.file, place)?;
        let graph = pipeline.graph(self.all_edges);
        match self.output {
            None => output::table("", &table(&graph))?,
            Some(Notation::Json) => output::object(&as_json(&graph), Format::Json)?,
            Some(Notation::Dot) => outln!("{}", dot(&graph, pipeline.name())?)?,
            Some(Notation::Mermaid) => outln!("{}", mermaid(&graph)?.trim_end())?,
        }
        Ok(())
    }
}

enum Visit<'a> {
    Leaf(&'a Node),
    Enter(&'a Node),
    Leave,
}

/// The nodes as nested groups, each with its depth.
fn walk(graph: &Graph) -> Vec<(usize, Visit<'_>)> {
    let mut children: HashMap<Option<&str>, Vec<&Node>> = HashMap::new();
    for node in &graph.nodes {
        children
            .entry(node.parent.as_deref())
            .or_default()
            .push(node);
    }
    let mut visits = Vec::new();
    let mut open = vec![children.remove(&None).unwrap_or_default().into_iter()];
    while let Some(siblings) = open.last_mut() {
        let (next, depth) = (siblings.next(), open.len() - 1);
        match next.map(|node| (node, children.remove(&Some(node.id.as_str())))) {
            Some((node, None)) => visits.push((depth, Visit::Leaf(node))),
            Some((node, Some(inside))) => {
                visits.push((depth, Visit::Enter(node)));
                open.push(inside.into_iter());
            }
            None => {
                open.pop();
                visits.extend(depth.checked_sub(1).map(|depth| (depth, Visit::Leave)));
            }
        }
    }
    visits
}

fn word(kind: impl std::fmt::Debug) -> String {
    format!("{kind:?}").to_lowercase()
}

fn caption(node: &Node) -> String {
    match node.detail.as_str() {
        "" => plain(&node.label),
        detail => plain(&format!("{}: {detail}", node.label)),
    }
}

fn numbers(graph: &Graph) -> HashMap<&str, usize> {
    (graph.nodes.iter().map(|node| node.id.as_str()).zip(0..)).collect()
}

fn table(graph: &Graph) -> Vec<Vec<String>> {
    let short = |id: &str| id.rsplit('/').next().unwrap_or(id).to_owned();
    let mut sources: HashMap<&str, Vec<String>> = HashMap::new();
    for edge in &graph.edges {
        let source = format!("{} ({})", short(&edge.from), word(edge.kind));
        sources.entry(&edge.to).or_default().push(source);
    }
    let mut rows = vec![
        ["STEP", "KIND", "AFTER", "DETAIL"]
            .map(String::from)
            .to_vec(),
    ];
    for (depth, visit) in walk(graph) {
        if let Visit::Leaf(node) | Visit::Enter(node) = visit {
            let after = sources
                .remove(node.id.as_str())
                .unwrap_or_default()
                .join(", ");
            let name = "  ".repeat(depth) + &short(&node.id);
            rows.push(vec![name, word(node.kind), after, node.detail.clone()]);
        }
    }
    rows
}

fn as_json(graph: &Graph) -> Value {
    let detail = |node: &Node| {
        let facts = json!({"label": node.label, "kind": word(node.kind), "parent": node.parent, "detail": node.detail});
        (node.id.clone(), facts)
    };
    json!({
        "nodes": graph.nodes.iter().map(|node| &node.id).collect::<Vec<_>>(),
        "edges": graph.edges.iter().map(|edge| [&edge.from, &edge.to]).collect::<Vec<_>>(),
        "edgeKinds": graph.edges.iter().map(|edge| word(edge.kind)).collect::<Vec<_>>(),
        "nodeDetails": graph.nodes.iter().map(detail).collect::<Map<_, _>>(),
    })
}

fn dot(graph: &Graph, name: &str) -> Result<String, std::fmt::Error> {
    let quoted = |text: &str| {
        format!(
            "\"{}\"",
            plain(text).replace('\\', "\\\\").replace('"', "\\\"")
        )
    };
    let labelled = |node: &Node| quoted(&caption(node).replace('&', "&amp;"));
    let mut text = format!(
        "digraph {} {{\n  compound=true\n  node [shape=box, style=rounded]\n",
        quoted(name)
    );
    let (numbers, mut groups) = (numbers(graph), HashMap::new());
    for (depth, visit) in walk(graph) {
        let indent = "  ".repeat(depth + 1);
        match visit {
            Visit::Leaf(node) => {
                let shape = if node.kind == NodeKind::Volume {
                    ", shape=cylinder"
                } else {
                    ""
                };
                writeln!(
                    text,
                    "{indent}{} [label={}{shape}]",
                    quoted(&node.id),
                    labelled(node)
                )?;
            }
            Visit::Enter(node) => {
                let cluster = groups
                    .entry(&node.id)
                    .or_insert(format!("cluster_{}", numbers[node.id.as_str()]));
                writeln!(
                    text,
                    "{indent}subgraph {cluster} {{\n{indent}  label={}",
                    labelled(node)
                )?;
                // An edge can end at a cluster only by way of a node inside it.
                writeln!(
                    text,
                    "{indent}  {} [shape=point, style=invis]",
                    quoted(&node.id)
                )?;
            }
            Visit::Leave => writeln!(text, "{indent}}}")?,
        }
    }
    for edge in &graph.edges {
        let mut style = match edge.kind {
            EdgeKind::Data => "style=solid",
            EdgeKind::Volume => "style=bold, color=steelblue",
            EdgeKind::Order => "style=dashed",
        }
        .to_owned();
        for (end, id) in [("ltail", &edge.from), ("lhead", &edge.to)] {
            style.extend(groups.get(id).map(|cluster| format!(", {end}={cluster}")));
        }
        writeln!(
            text,
            "  {} -> {} [{style}]",
            quoted(&edge.from),
            quoted(&edge.to)
        )?;
    }
    Ok(text + "}")
}

fn mermaid(graph: &Graph) -> Result<String, std::fmt::Error> {
    // Mermaid reads HTML and Markdown in labels, but not in character codes.
    let inert = |c: char| match c.is_alphanumeric() || " -:.,".contains(c) {
        true => c.to_string(),
        false => format!("#{};", u32::from(c)),
    };
    let labelled = |node: &Node| {
        format!(
            "\"{}\"",
            caption(node).chars().map(inert).collect::<String>()
        )
    };
    let (numbers, mut text) = (numbers(graph), String::from("flowchart TD\n"));
    let id = |id: &str| format!("n{}", numbers[id]);
    for (depth, visit) in walk(graph) {
        let line = match visit {
            Visit::Leaf(node) if node.kind == NodeKind::Volume => {
                format!("{}[({})]", id(&node.id), labelled(node))
            }
            Visit::Leaf(node) => format!("{}[{}]", id(&node.id), labelled(node)),
            Visit::Enter(node) => format!("subgraph {} [{}]", id(&node.id), labelled(node)),
            Visit::Leave => "end".into(),
        };
        writeln!(text, "{}{line}", "  ".repeat(depth + 1))?;
    }
    for edge in &graph.edges {
        let arrow = match edge.kind {
            EdgeKind::Data => "-->",
            EdgeKind::Volume => "==>",
            EdgeKind::Order => "-.->",
        };
        writeln!(text, "  {} {arrow} {}", id(&edge.from), id(&edge.to))?;
    }
    Ok(text)
}
