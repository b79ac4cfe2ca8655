//! The graph that people see.

use proa_dag::*;

use crate::harness::*;

fn edges(graph: &Graph) -> Vec<String> {
    let spell = |edge: &Edge| format!("{} {} {:?}", edge.from, edge.to, edge.kind);
    graph.edges.iter().map(spell).collect()
}

#[test]
fn a_chain_on_a_volume_draws_five_of_its_nine_edges() {
    let claim =
        "arguments: {parameters: [{name: claim, value: '{{tasks.s0.outputs.parameters.name}}'}]}";
    let step = |at: usize| {
        format!(
            "{{name: s{at}, template: step, dependencies: [s0, s{}], {claim}}}",
            at - 1
        )
    };
    let steps = Vec::from_iter((1..=5).rev().map(step)).join(", ");
    let pipeline = load(&v1("", &format!(
        "{{name: main, dag: {{tasks: [{steps}, {{name: s0, template: make}}]}}}},
        {{name: make, resource: {{manifest: '{{apiVersion: v1, kind: PersistentVolumeClaim}}'}},
          outputs: {{parameters: [{{name: name, valueFrom: {{jsonPath: '{{.metadata.name}}'}}}}]}}}},
        {{name: step, inputs: {{parameters: [{{name: claim}}]}}, container: {{image: a, volumeMounts: [{{name: v, mountPath: /v}}]}},
          volumes: [{{name: v, persistentVolumeClaim: {{claimName: '{{{{inputs.parameters.claim}}}}'}}}}]}}"
    )));
    let graph = pipeline.graph(false);
    assert_eq!(
        edges(&graph),
        Vec::from_iter((0..5).map(|at| format!("s{at} s{} Volume", at + 1)))
    );
    assert_eq!(
        (graph.nodes[0].id.as_str(), graph.nodes[0].kind),
        ("s0", NodeKind::Volume)
    );
    assert_eq!(pipeline.graph(true).edges.len(), 9);
}

#[test]
fn edges_and_nodes_have_kinds() {
    let expected = [
        "createpvc show-2 Volume",
        "importer train Data",
        "show-2 deletepvc Volume",
    ];
    assert_eq!(edges(&load(KFP2).graph(false)), expected);
    let graph = load(KFP1).graph(false);
    assert_eq!(edges(&graph).last().unwrap(), "exit-handler-1 report Order");
    let branch = graph
        .nodes
        .iter()
        .position(|it| it.kind == NodeKind::Branch)
        .unwrap();
    let [branch, repeat, step] = &graph.nodes[branch..branch + 3] else {
        panic!("a range of three");
    };
    assert_eq!(branch.detail, r#""{write-side}" == "heads""#);
    assert_eq!(
        (repeat.kind, repeat.parent.as_ref()),
        (NodeKind::Loop, Some(&branch.id))
    );
    assert_eq!(step.id, "exit-handler-1/condition-2/for-loop-4/read");
}

#[test]
fn recursion_is_folded_and_size_is_bounded() {
    let graph = load(&v1_tasks("{name: again, template: main, when: 'false'}")).graph(false);
    assert_eq!(
        Vec::from_iter(graph.nodes.iter().map(|it| it.kind)),
        [NodeKind::Recursion]
    );
    let level = |at: usize| {
        let name = if at == 0 {
            "main".into()
        } else {
            format!("t{at}")
        };
        let next = if at == 59 {
            "echo".into()
        } else {
            format!("t{}", at + 1)
        };
        format!(
            "{{name: {name}, dag: {{tasks: [{{name: a, template: {next}}}, {{name: b, template: {next}}}]}}}}"
        )
    };
    let doubling = load(&v1("", &Vec::from_iter((0..60).map(level)).join(", ")));
    assert!((4_000..6_000).contains(&doubling.graph(false).nodes.len()));
}
