//! Every mistake is named, with its place and its remedy.

use serde_json::json;

use crate::support::*;

fn cases() -> Vec<(&'static str, Spec)> {
    let on_cube = |name| Spec::new(name, &cube(2));
    let network = |name, graph, operations| {
        Spec::new(name, &[]).with(
            "nasConfig",
            json!({"graphConfig": graph, "operations": operations}),
        )
    };
    let operation = |mut parameter: serde_json::Value| {
        parameter["name"] = "size".into();
        json!({"operationType": "convolution", "parameters": [parameter]})
    };
    let hyperband = |axes: &[_], name| {
        Spec::new("hyperband", axes).settings(&[("resource_name", name), ("r_l", "9")])
    };
    let conditional = [list(2), when(int(1, 3), "p0", &["1"]), int(1, 3)];
    let pbt = [
        ("suggestion_trial_dir", "/a/../b"),
        ("n_population", "4"),
        ("truncation_threshold", "2"),
        ("resample_probability", "-1"),
    ];
    let ranges = [
        double(0.1, 0.01),
        range(
            "double",
            json!({"min": "-1", "max": "1", "distribution": "logUniform"}),
        ),
        range("int", json!({"min": "0,5", "max": "2.5", "step": "0"})),
        range("categorical", json!({"min": "1"})),
        range("double", json!({"min": "0", "list": ["1"]})),
        range("double", json!({"min": "0", "max": "1", "step": "1e-20"})),
        range("double", json!({"min": "-1e308", "max": "1e308"})),
        range("unknown", json!({})),
    ];
    let conditions = [
        when(list(2), "p1", &["0"]),
        double(0.0, 1.0),
        when(list(2), "p1", &["0"]),
        when(list(2), "p0", &["7"]),
        when(list(2), "p0", &[]),
    ];
    let points = json!([{"q": "1"}, {"p2": "9"}, {"p0": "0", "p1": "2"}, {"p0": "0", "p2": "1"}, {"p0": "0", "p2": "1"}]);
    vec![
        ("no algorithm", on_cube("")),
        ("an unknown algorithm", on_cube("annealing")),
        ("a misspelt algorithm", on_cube("cma-es")),
        ("no parameters", Spec::new("random", &[])),
        (
            "ranges, and a setting too",
            Spec::new("tpe", &ranges).settings(&[("gamma", "1")]),
        ),
        ("conditions", Spec::new("random", &conditions)),
        (
            "initial points",
            Spec::new("random", &conditional).with("initialPoints", points),
        ),
        (
            "any algorithm's settings",
            on_cube("auto").settings(&[
                ("random_state", "-1"),
                ("random_state", "1"),
                ("depth", "1"),
            ]),
        ),
        (
            "tpe",
            on_cube("tpe").settings(&[
                ("prior_weight", "0"),
                ("n_EI_candidates", "0"),
                ("randomstate", "1"),
            ]),
        ),
        (
            "multivariate-tpe",
            on_cube("multivariate-tpe").settings(&[("n_startup_trials", "x"), ("gamma", "0.2")]),
        ),
        ("a continuous grid", Spec::new("grid", &cube(1))),
        ("a huge grid", Spec::new("grid", &vec![int(0, 999); 7])),
        (
            "bayesianoptimization",
            Spec::new("bayesianoptimization", &cube(101)).settings(&[
                ("base_estimator", "RF"),
                ("acq_func", "EIps"),
                ("acq_optimizer", "adam"),
            ]),
        ),
        (
            "cmaes",
            Spec::new("cmaes", &[int(1, 3), list(3)])
                .settings(&[("sigma", "inf"), ("restart_strategy", "always")]),
        ),
        (
            "what cmaes does not suit",
            Spec::new("cmaes", &conditional).two_objectives(),
        ),
        (
            "hyperband without settings",
            on_cube("hyperband").settings(&[("eta", "1")]),
        ),
        ("an unknown resource", hyperband(&cube(2), "epochs")),
        ("only a resource", hyperband(&cube(1), "p0")),
        ("a conditional resource", hyperband(&conditional, "p1")),
        (
            "too few trials for a bracket",
            hyperband(&cube(2), "p0").with("maxTrialCount", 12),
        ),
        ("pbt without settings", on_cube("pbt")),
        ("pbt", on_cube("pbt").settings(&pbt)),
        ("a network for tpe", Spec::network("tpe", 2)),
        (
            "parameters for enas",
            on_cube("enas").with("initialPoints", json!([{"p0": "0"}])),
        ),
        ("an empty network", network("enas", json!({}), json!([]))),
        (
            "the operations of enas",
            network(
                "enas",
                json!({"numLayers": 65, "inputSizes": [1], "outputSizes": [1]}),
                json!([
                    operation(double(0.0, 1.0)),
                    operation(int(0, 1000)),
                    operation(when(list(2), "x", &[])),
                    {}
                ]),
            ),
        ),
        (
            "the controller of enas",
            Spec::network("enas", 2).settings(&[
                ("controller_hidden_size", "64"),
                ("controller_log_every_steps", "1"),
                ("controller_skip_target", "None"),
            ]),
        ),
        (
            "darts",
            network(
                "darts",
                json!({"numLayers": 0}),
                json!([operation(int(1, 3))]),
            )
            .settings(&[("num_epochs", "0"), ("w_lr", "-1"), ("num_node", "2")]),
        ),
    ]
}

#[test]
fn every_mistake_is_named() {
    let mut text = String::new();
    for (case, spec) in cases() {
        let (_, problems) = spec.try_search(0);
        assert!(!problems.is_empty(), "{case}");
        text += &format!("# {case}\n");
        text.extend(
            problems
                .errors()
                .map(|problem| format!("error: {problem}\n")),
        );
        text.extend(
            problems
                .warnings()
                .map(|problem| format!("warning: {problem}\n")),
        );
    }
    let expected = include_str!("refusals.txt");
    for (found, expected) in text.lines().zip(expected.lines()) {
        assert_eq!(found, expected);
    }
    assert_eq!(text.lines().count(), expected.lines().count(), "{text}");
}
