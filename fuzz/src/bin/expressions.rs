//! A condition, placeholder or query of a pipeline, and the output of a step that it reads.
#![no_main]

use serde_json::{Value, json};

/// Runs `step` after `first`, in a task with these fields.
fn v1(fields: Value, mut step: Value) -> Value {
    let mut task = json!({"name": "second", "template": "step", "depends": "first",
        "arguments": {"parameters": [{"name": "x", "value": "{{tasks.first.outputs.parameters.x}}"}]}});
    for (name, value) in fields.as_object().into_iter().flatten() {
        task[name] = value.clone();
    }
    step["name"] = "step".into();
    step["inputs"] = json!({"parameters": [{"name": "x"}]});
    json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow", "metadata": {"name": "p"},
        "spec": {"entrypoint": "main", "templates": [
            {"name": "main", "dag": {"tasks": [{"name": "first", "template": "first"}, task]}},
            {"name": "first", "container": {"image": "i", "command": ["c"]},
                "outputs": {"parameters": [{"name": "x", "valueFrom": {"path": "/x"}}]}},
            step]}})
}

fn v2(condition: &str, word: &str, value: &str) -> Value {
    let x = json!({"parameters": {"x": {"parameterType": "STRING"}}});
    json!({"pipelineInfo": {"name": "p"},
        "deploymentSpec": {"executors": {"e": {"container": {"image": "i", "command": ["c", word]}}}},
        "components": {"c": {"executorLabel": "e", "inputDefinitions": x, "outputDefinitions": {
            "parameters": x["parameters"],
            "artifacts": {"y": {"artifactType": {"schemaTitle": "system.Artifact"}}}}}},
        "root": {"dag": {"tasks": {"t": {"componentRef": {"name": "c"},
            "triggerPolicy": {"condition": condition},
            "inputs": {"parameters": {"x": {"runtimeValue": {"constant": value}}}}}}}}})
}

libfuzzer_sys::fuzz_target!(|input: &str| {
    let [place, text, output] = proa_fuzz::parts(input);
    let container = |word| json!({"container": {"image": "i", "command": ["c", word]}});
    let resource = |condition, path| {
        let manifest = "{apiVersion: v1, kind: K, metadata: {name: n}, a: [{b: 1}, {b: é}]}";
        json!({"resource": {"action": "create", "manifest": manifest, "successCondition": condition},
            "outputs": {"parameters": [{"name": "x", "valueFrom": {"jsonPath": path}}]}})
    };
    let pipeline = match place {
        "when" => v1(json!({"when": text}), container("")),
        "depends" => v1(json!({"depends": text}), container("")),
        "loop" => v1(json!({"withParam": text}), container("")),
        "v1" => v1(json!({}), container(text)),
        "clause" => v1(json!({}), resource(text, "{}")),
        "path" => v1(json!({}), resource("a", text)),
        "cel" => v2(text, "", output),
        "v2" => v2("true", text, output),
        _ => return,
    };
    proa_fuzz::run_pipeline(&pipeline.to_string(), output);
});
