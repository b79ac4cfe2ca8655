//! Seeded searches for an order that changes a run, and for a file that panics.

use std::hash::{DefaultHasher, Hash, Hasher};

use proa_dag::*;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use crate::harness::*;

/// Three levels of groups, with loops, conditions, limits and an exit handler.
fn workflow(rng: &mut ChaCha8Rng) -> String {
    let mut templates = Vec::new();
    for (name, callee) in [("main", "middle"), ("middle", "inner"), ("inner", "echo")] {
        let (mut tasks, callees) = (Vec::new(), [callee, "echo"]);
        for at in 0..rng.random_range(1..5) {
            let mut task = json!({"name": format!("t{at}"), "template": callees.choose(rng)});
            if at > 0 && rng.random_bool(0.7) {
                let need = format!("t{}", rng.random_range(0..at));
                let out = format!("{{{{tasks.{need}.outputs.parameters.out}}}}");
                match rng.random_range(0..4) {
                    0 => task["dependencies"] = json!([need]),
                    1 => task["depends"] = json!(format!("{need}.Failed || {need}.Skipped")),
                    2 => task["when"] = json!(format!("'{out}' != '1'")),
                    _ => task["arguments"] = json!({"parameters": [{"name": "x", "value": out}]}),
                }
            }
            if rng.random_bool(0.3) {
                task["withSequence"] = json!({"count": rng.random_range(0..4)});
            }
            task["continueOn"] = json!({"failed": rng.random_bool(0.2)});
            tasks.push(task);
        }
        let out = json!({"parameter": "{{tasks.t0.outputs.parameters.out}}"});
        templates.push(
            json!({
                "name": name,
                "parallelism": rng.random_range(0..3),
                "dag": {"tasks": tasks},
                "outputs": {"parameters": [{"name": "out", "valueFrom": out}]},
            })
            .to_string(),
        );
    }
    v1("onExit: inner", &templates.join(", "))
}

fn hash(path: &str) -> u32 {
    let mut hasher = DefaultHasher::new();
    path.hash(&mut hasher);
    hasher.finish() as u32
}

#[test]
fn any_order_of_finishes_gives_the_same_run() {
    let work = |task: &Task| match hash(&task.path) {
        hash if hash % 11 == 0 => (Outcome::Failed("no".into()), 0),
        hash => (gives(json!((hash % 3).to_string())), hash % 5),
    };
    for seed in 0..150 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let text = workflow(&mut rng);
        let mut summary = || {
            let story = play_in_order(start(&text), work, |count| rng.random_range(0..count));
            let tasks = story
                .tasks
                .into_values()
                .map(|it| (it.identity(), it.path, it.inputs, it.epoch));
            (Vec::from_iter(tasks), story.settled, story.ending)
        };
        assert_eq!(summary(), summary(), "seed {seed}");
    }
}

#[test]
fn a_cancel_at_any_moment_ends_the_run_after_its_clean_up() {
    for seed in 0..150 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let text = workflow(&mut rng);
        let left = std::cell::Cell::new(rng.random_range(0..6));
        let work = |task: &Task| match left.replace(left.get() - i32::from(!task.is_cleanup)) {
            ..=0 if !task.is_cleanup => (Outcome::Cancelled, 0),
            _ => (gives(json!("0")), 0),
        };
        let story = play_in_order(start(&text), work, |count| rng.random_range(0..count));
        let mut paths = story.tasks.keys().chain(story.settled.keys());
        assert!(paths.any(|path| path.starts_with("inner/")), "seed {seed}");
        assert!(
            left.get() >= 0 || !matches!(story.ending, Outcome::Succeeded(_)),
            "seed {seed}"
        );
    }
}

/// Every value, and its place as a JSON pointer.
fn places(value: &Value, at: String, found: &mut Vec<(String, Value)>) {
    let mut visit =
        |key: &str, child| places(child, format!("{at}/{}", key.replace('/', "~1")), found);
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, it)| visit(key, it)),
        Value::Array(items) => {
            (items.iter().enumerate()).for_each(|(at, it)| visit(&at.to_string(), it))
        }
        _ => {}
    }
    found.push((at, value.clone()));
}

#[test]
fn a_damaged_file_is_refused_or_runs_to_an_end() {
    let documents = proa_api::document::parse(KFP2).unwrap();
    let two =
        json!({"pipeline_spec": documents[0].to_value(), "platform_spec": documents[1].to_value()});
    let junk = json!([null, 0, -1, 1e300, true, "", "é{{", "{{$}}", "{{item}}", "{{pod.name}}", [], [[]], [null], {}, {"a": 1}]);
    let mut rng = ChaCha8Rng::seed_from_u64(1);
    for original in [yaml(KFP1), two, yaml(&workflow(&mut rng))] {
        let (mut all, mut accepted) = (Vec::new(), 0);
        places(&original, String::new(), &mut all);
        for _ in 0..200 {
            let mut file = original.clone();
            for _ in 0..rng.random_range(1..3) {
                let replacement = match rng.random_bool(0.5) {
                    true => &all.choose(&mut rng).unwrap().1,
                    false => junk.as_array().unwrap().choose(&mut rng).unwrap(),
                };
                if let Some(place) = file.pointer_mut(&all.choose(&mut rng).unwrap().0) {
                    *place = replacement.clone();
                }
            }
            let Ok((pipeline, _)) = Pipeline::parse(&file.to_string()) else {
                continue;
            };
            assert!(!pipeline.graph(false).nodes.is_empty());
            assert!(pipeline.samples().iter().all(|it| it.pod["kind"] == "Pod"));
            let facts = facts(&pipeline, "run");
            if let Ok(execution) = Execution::new(pipeline.into(), Default::default(), facts) {
                play(execution, writes("heads"));
                accepted += 1;
            }
        }
        assert!(accepted > 5, "{accepted}");
    }
}
