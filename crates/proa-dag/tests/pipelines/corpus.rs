//! Kubeflow's own test pipelines, from `PROA_CORPUS`.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::PathBuf;

use proa_dag::*;
use serde_json::{Value, json};

use crate::harness::*;

fn files(folder: &str) -> Vec<(String, String)> {
    let folder = std::env::var_os("PROA_CORPUS").map(|it| PathBuf::from(it).join(folder));
    let Some(Ok(entries)) = folder.map(std::fs::read_dir) else {
        let message = "left out: PROA_CORPUS names no folder with Kubeflow's pipelines";
        assert!(std::env::var_os("CI").is_none(), "{message}");
        eprintln!("{message}");
        return Vec::new();
    };
    let read = |path: PathBuf| {
        (
            path.display().to_string(),
            std::fs::read_to_string(path).unwrap(),
        )
    };
    entries.map(|entry| read(entry.unwrap().path())).collect()
}

#[test]
fn invalid_files_are_refused() {
    for (name, text) in files("pipelines-v2/invalid") {
        assert!(Pipeline::parse(&text).is_err(), "{name}");
    }
}

fn made_up(kind: Kind) -> Value {
    match kind {
        Kind::Integer | Kind::Double => json!(2),
        Kind::Boolean => json!(true),
        Kind::List => json!(["a", "b"]),
        Kind::Struct | Kind::FinalStatus | Kind::TaskConfig => json!({}),
        Kind::String | Kind::Artifact => json!("1"),
    }
}

/// Gives each output the first of some texts that suits its type.
fn succeed(task: &Task, texts: &[&str]) -> Outcome {
    let step = match task.action(&attempt()) {
        Ok(Action::Pod(step)) => step,
        _ => return writes("")(task),
    };
    let tries = RefCell::new(BTreeMap::<String, usize>::new());
    loop {
        let file = |name: &str| {
            let text = texts[tries.borrow().get(name).copied().unwrap_or(0)];
            (name != "executor_output.json").then(|| text.into())
        };
        match read(&step, file) {
            Ok(values) => return Outcome::Succeeded(values),
            Err(message) => {
                let name = message.split('`').nth(1).unwrap();
                *tries.borrow_mut().entry(name.into()).or_default() += 1;
            }
        }
    }
}

#[test]
fn valid_files_load_and_can_succeed() {
    let list = r#"[{"a": 1, "b": 2, "aaa": 3, "A_a": "4", "B_b": "5"}]"#;
    let choices = [&["1", "[1]", "{}"][..], &[list, "1", "{}"]];
    for (name, text) in ["pipelines-v2/run", "pipelines-v2/valid", "pipelines-v1"]
        .map(files)
        .concat()
    {
        let (pipeline, warnings) =
            Pipeline::parse(&text).unwrap_or_else(|it| panic!("{name}: {it}"));
        assert!(warnings.is_empty(), "{name}: {warnings:?}");
        assert!(
            is_pipeline(&proa_api::document::parse(&text).unwrap()),
            "{name}"
        );
        assert!(!pipeline.samples().is_empty(), "{name}");
        assert!(pipeline.graph(false).edges.len() <= pipeline.graph(true).edges.len());
        let required = pipeline.parameters().iter().filter(|it| it.is_required);
        let arguments: Value = required.map(|it| (&it.name, made_up(it.kind))).collect();
        let endings = choices.map(|texts| {
            play(start_as("run", &text, arguments.clone()), |it| {
                succeed(it, texts)
            })
            .ending
        });
        assert!(
            endings.iter().any(|it| matches!(it, Outcome::Succeeded(_))),
            "{name}: {endings:?}"
        );
    }
}

#[test]
fn katibs_argo_trial_loads() {
    let mut examples = files("katib");
    let has_corpus = !examples.is_empty();
    examples.retain(|(_, text)| text.contains("kind: Workflow"));
    assert_eq!(!examples.is_empty(), has_corpus);
    for (name, text) in examples {
        let workflow = &yaml(&text)["spec"]["trialTemplate"]["trialSpec"];
        let story = play(start(&workflow.to_string()), writes("3\n"));
        assert_eq!(
            main_of(&story.tasks["model-training"])["command"][3],
            "--epochs=3",
            "{name}"
        );
    }
}
