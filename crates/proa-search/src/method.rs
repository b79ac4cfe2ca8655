//! The algorithms by name, and which Experiments each of them suits.

use proa_api::katib::ExperimentSpec;
use proa_api::{FieldPath, Problems, choices};

use self::Feature::{Architecture, Conditions, Parameters, SeveralObjectives};
use crate::Space;
use crate::bayes::Bayes;
use crate::cmaes::Cmaes;
use crate::hyperband::Hyperband;
use crate::nas::{Darts, Enas};
use crate::pbt::Pbt;
use crate::sampler::Sampler;
use crate::settings::Settings;
use crate::tpe::Tpe;

/// What an Experiment may have, but not every algorithm takes.
#[derive(Clone, Copy, PartialEq)]
enum Feature {
    Parameters,
    Conditions,
    SeveralObjectives,
    Architecture,
}

const ANY_PARAMETERS: &[Feature] = &[Parameters, Conditions, SeveralObjectives];

/// What each algorithm takes. Messages list them in this order.
const FEATURES: [(&str, &[Feature]); 12] = [
    ("auto", ANY_PARAMETERS),
    ("random", ANY_PARAMETERS),
    ("grid", ANY_PARAMETERS),
    ("sobol", ANY_PARAMETERS),
    ("tpe", ANY_PARAMETERS),
    ("multivariate-tpe", ANY_PARAMETERS),
    ("bayesianoptimization", ANY_PARAMETERS),
    ("cmaes", &[Parameters]),
    ("hyperband", &[Parameters, Conditions]),
    ("pbt", &[Parameters]),
    ("darts", &[Architecture]),
    ("enas", &[Architecture]),
];

pub const ALGORITHMS: [&str; FEATURES.len()] = {
    let (mut names, mut index) = ([""; FEATURES.len()], 0);
    while index < names.len() {
        names[index] = FEATURES[index].0;
        index += 1;
    }
    names
};

fn algorithms_for(feature: Feature) -> Vec<&'static str> {
    FEATURES
        .iter()
        .filter(|(_, features)| features.contains(&feature))
        .map(|(name, _)| *name)
        .collect()
}

/// The names that trials are assigned. Nothing is validated.
pub fn assigned_names(spec: &ExperimentSpec) -> Vec<String> {
    match &*spec.algorithm.algorithm_name.to_ascii_lowercase() {
        "darts" => Darts::NAMES.map(String::from).into(),
        "enas" => Enas::NAMES.map(String::from).into(),
        _ => spec.parameters.iter().map(|one| one.name.clone()).collect(),
    }
}

/// An algorithm and the space that it searches. They are sound if no error was reported.
pub(crate) struct Method {
    pub sampler: Sampler,
    pub space: Space,
    pub seed: Option<u64>,
}

impl Method {
    pub fn read(spec: &ExperimentSpec, problems: &mut Problems) -> Option<Self> {
        let name = &*spec.algorithm.algorithm_name.to_ascii_lowercase();
        let space = match spec.nas_config.is_some() || algorithms_for(Architecture).contains(&name)
        {
            true => None,
            false => Space::new(
                &spec.parameters,
                &FieldPath::of("spec.parameters"),
                problems,
            ),
        };
        if !ALGORITHMS.contains(&name) {
            let message = match name {
                "" => "no algorithm is named".into(),
                _ => format!("`{name}` is not an algorithm"),
            };
            problems.error(
                FieldPath::of("spec.algorithm.algorithmName"),
                message,
                choices(name, ALGORITHMS),
            );
            return None;
        }
        check_fit(name, spec, problems);
        let at = FieldPath::of("spec.algorithm.algorithmSettings");
        let mut settings = Settings::new(name, at, &spec.algorithm.algorithm_settings, problems);
        let found = sampler(name, spec, space, &mut settings);
        let seed = match name {
            "darts" => None,
            _ => settings.read("random_state", "a whole number from 0", |_| true),
        };
        settings.finish();
        found.map(|(sampler, space)| Self {
            sampler,
            space,
            seed,
        })
    }
}

/// Reads the settings even where there is no space, so that all mistakes show at once.
fn sampler(
    name: &str,
    spec: &ExperimentSpec,
    space: Option<Space>,
    settings: &mut Settings<'_>,
) -> Option<(Sampler, Space)> {
    let sampler = match name {
        "auto" => Sampler::Auto,
        "random" => Sampler::Random,
        "sobol" => Sampler::Sobol,
        "grid" => {
            check_grid(space.as_ref()?, settings.problems);
            Sampler::Grid
        }
        "tpe" => Sampler::Tpe(Tpe::read_independent(settings)),
        "multivariate-tpe" => Sampler::Tpe(Tpe::read_joint(settings)),
        "bayesianoptimization" => Sampler::Bayes(Bayes::read(settings, space.as_ref())),
        "cmaes" => Sampler::Cmaes(Cmaes::read(settings, space.as_ref())),
        "pbt" => Sampler::Pbt(Pbt::read(settings)?),
        "hyperband" => {
            let (hyperband, space) = Hyperband::read(settings, spec, space.is_some())?;
            return Some((Sampler::Hyperband(hyperband), space));
        }
        "darts" => {
            let darts = Darts::read(settings, spec.nas_config.as_ref())?;
            return Some((Sampler::Darts(darts), Space::of_choices([1])));
        }
        "enas" => {
            let enas = Enas::read(settings, spec.nas_config.as_ref())?;
            let space = enas.space();
            return Some((Sampler::Enas(enas), space));
        }
        _ => unreachable!("the name is one of ALGORITHMS"),
    };
    Some((sampler, space?))
}

fn check_fit(name: &str, spec: &ExperimentSpec, problems: &mut Problems) {
    let at = FieldPath::of("spec");
    let mut need = |feature: Feature, at: FieldPath, what: &str| {
        let suited = algorithms_for(feature);
        if !suited.contains(&name) {
            let help = format!("remove it, or use one of `{}`", suited.join("`, `"));
            problems.error(at, format!("`{name}` does not take {what}"), help);
        }
    };
    if spec.nas_config.is_some() {
        need(Architecture, at.child("nasConfig"), "a `nasConfig`");
    }
    if !spec.parameters.is_empty() {
        need(Parameters, at.child("parameters"), "`parameters`");
    }
    if !spec.initial_points.is_empty() {
        need(Parameters, at.child("initialPoints"), "initial points");
    }
    if !spec.objective.additional_objectives.is_empty() {
        need(
            SeveralObjectives,
            at.join("objective.additionalObjectives"),
            "several objectives",
        );
    }
    if let Some(axis) = spec.parameters.iter().position(|one| one.when.is_some()) {
        need(
            Conditions,
            at.child("parameters").index(axis).child("when"),
            "conditional parameters",
        );
    }
    if algorithms_for(Architecture).contains(&name) && spec.nas_config.is_none() {
        let message = format!("`{name}` needs a `nasConfig`");
        problems.error(
            at.child("nasConfig"),
            message,
            "add one, with `graphConfig` and `operations`",
        );
    }
}

fn check_grid(space: &Space, problems: &mut Problems) {
    let at = FieldPath::of("spec.parameters");
    let axes = 0..space.dimensions.len();
    let continuous: Vec<_> = axes
        .filter(|axis| space.dimensions[*axis].count().is_none())
        .collect();
    if continuous.is_empty() && space.size().is_none() {
        problems.error(
            at.clone(),
            "the grid has more than 2^64 points",
            "use larger steps, or `random`",
        );
    }
    for axis in continuous {
        problems.error(
            at.index(axis).join("feasibleSpace.step"),
            "`grid` needs a step for a `double`",
            "add `step`, or use another algorithm",
        );
    }
}
