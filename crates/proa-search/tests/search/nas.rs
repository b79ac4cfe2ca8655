//! Architecture search.

use proa_search::{Proposal, assigned_names};
use serde_json::{Value, json};

use crate::support::*;

/// As Katib's trial images read a value.
fn parsed(text: &str) -> Value {
    serde_json::from_str(&text.replace('\'', "\"")).unwrap()
}

fn layers(trial: &Proposal) -> Vec<Vec<usize>> {
    serde_json::from_str(values(trial)[0]).unwrap()
}

#[test]
fn darts_gives_katibs_assignments() {
    let sizes = json!([{"name": "filter_size", "parameterType": "categorical", "feasibleSpace": {"list": ["3", "5"]}}]);
    let operations = json!([{"operationType": "dilated_convolution", "parameters": sizes}, {"operationType": "skip_connection"}]);
    let spec = Spec::new("darts", &[])
        .with(
            "nasConfig",
            json!({"graphConfig": {"numLayers": 5}, "operations": operations}),
        )
        .settings(&[("num_nodes", "1"), ("batch_size", "None"), ("own", "x")]);
    let mut search = spec.search(0);
    let trial = ask(&mut search, 0);
    let settings = "{'num_epochs': 50, 'w_lr': 0.025, 'w_lr_min': 0.001, 'w_momentum': 0.9, \
        'w_weight_decay': 0.0003, 'w_grad_clip': 5.0, 'alpha_lr': 0.0003, \
        'alpha_weight_decay': 0.001, 'batch_size': null, 'num_workers': 4, 'init_channels': 16, \
        'print_step': 50, 'num_nodes': '1', 'stem_multiplier': 3, 'own': 'x'}";
    let expected = [
        ("algorithm-settings", settings),
        (
            "search-space",
            "['dilated_convolution_3x3', 'dilated_convolution_5x5', 'skip_connection']",
        ),
        ("num-layers", "5"),
    ];
    assert_eq!(trial.assignments, pairs(&expected));
    assert_eq!(
        assigned_names(&spec.typed()),
        expected.map(|(name, _)| name)
    );
    assert!(search.is_done());
}

#[test]
fn enas_gives_katibs_assignments() {
    let spec = Spec::network("enas", 3);
    assert_eq!(assigned_names(&spec.typed()), ["architecture", "nn_config"]);
    let variant = |id: usize| match id {
        0..6 => {
            json!({"opt_id": id, "opt_type": "convolution", "opt_params": {"filter_size": (["3", "5"][id / 3]), "stride": id % 3 + 1}})
        }
        _ => {
            json!({"opt_id": id, "opt_type": "pooling", "opt_params": {"filter_size": (["3", "5"][id - 6])}})
        }
    };
    for trial in run_with(&mut spec.search(0), 30, 30, |_| scored(0.0)) {
        let layers = layers(&trial);
        assert_eq!(layers.iter().map(Vec::len).collect::<Vec<_>>(), [1, 2, 3]);
        let embedding: Value = layers
            .iter()
            .map(|layer| (layer[0].to_string(), variant(layer[0])))
            .collect();
        let config = json!({"num_layers": 3, "input_sizes": [32, 32, 3], "output_sizes": [10], "embedding": embedding});
        assert_eq!(parsed(values(&trial)[1]), config);
        assert!(!values(&trial)[1].contains('"'));
    }
}

/// How many decisions differ from one ideal network's.
fn mistakes(trial: &Proposal) -> f64 {
    let ideal = [
        &[4][..],
        &[7, 1],
        &[0, 0, 1],
        &[2, 1, 0, 0],
        &[6, 0, 1, 1, 0],
    ]
    .concat();
    layers(trial)
        .concat()
        .iter()
        .zip(ideal)
        .filter(|(a, b)| **a != *b)
        .count() as f64
}

fn trained(settings: &[(&str, &str)], seed: u64) -> Vec<Proposal> {
    let mut search = Spec::network("enas", 5).settings(settings).search(seed);
    run_with(&mut search, 120, 3, |trial| scored(mistakes(trial)))
}

#[test]
fn enas_learns_operations_and_skips() {
    let late_mistakes = |settings| {
        median(5, |seed| {
            trained(settings, seed)[100..]
                .iter()
                .map(mistakes)
                .sum::<f64>()
                / 20.0
        })
    };
    let (learned, untrained) = (
        late_mistakes(&[]),
        late_mistakes(&[("controller_learning_rate", "0")]),
    );
    assert!(learned < 0.6 * untrained, "{learned} against {untrained}");
}

#[test]
fn every_accepted_setting_of_the_controller_has_an_effect() {
    let plain = trained(&[], 0);
    for setting in [
        ("controller_temperature", "None"),
        ("controller_tanh_const", "None"),
        ("controller_entropy_weight", "0.1"),
        ("controller_baseline_decay", "0.5"),
        ("controller_learning_rate", "1"),
        ("controller_skip_target", "1"),
        ("controller_skip_weight", "None"),
        ("controller_train_steps", "5"),
    ] {
        let trials = trained(&[setting], 0);
        assert!(trials != plain && distinct(&trials) == 120, "{setting:?}");
    }
}

#[test]
fn enas_tries_every_network_once() {
    let trials = run_with(&mut Spec::network("enas", 2).search(0), 999, 4, |trial| {
        scored(mistakes(trial))
    });
    assert_eq!((trials.len(), distinct(&trials)), (128, 128));
}
