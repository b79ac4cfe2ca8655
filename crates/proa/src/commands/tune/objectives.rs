//! `--minimize` and `--maximize`, in the order in which they were typed.

use clap::{Arg, ArgAction, ArgGroup, ArgMatches, Args, Command, FromArgMatches};
use proa_api::katib::{AdditionalObjective, Direction, Objective};

const FLAGS: [(&str, Direction, &str); 2] = [
    (
        "minimize",
        Direction::Minimize,
        "Seek the lowest value of this metric",
    ),
    (
        "maximize",
        Direction::Maximize,
        "Seek the highest value of this metric. Several of either flag give a Pareto front",
    ),
];

pub struct Objectives(pub Objective);

impl FromArgMatches for Objectives {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut typed = Vec::new();
        for (flag, direction, _) in FLAGS {
            let metrics = matches.get_many::<String>(flag).into_iter().flatten();
            let objectives = metrics.map(|metric| AdditionalObjective {
                r#type: Some(direction),
                objective_metric_name: metric.clone(),
            });
            typed.extend(
                matches
                    .indices_of(flag)
                    .into_iter()
                    .flatten()
                    .zip(objectives),
            );
        }
        typed.sort_by_key(|(place, _)| *place);
        let mut all = typed.into_iter().map(|(_, objective)| objective);
        let first = all.next().unwrap_or_default();
        Ok(Self(Objective {
            r#type: first.r#type,
            objective_metric_name: first.objective_metric_name,
            additional_objectives: all.collect(),
            ..Objective::default()
        }))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl Args for Objectives {
    fn augment_args(command: Command) -> Command {
        let flag = |(name, _, help)| {
            Arg::new(name)
                .long(name)
                .value_name("METRIC")
                .action(ArgAction::Append)
                .group("objective")
                .help(help)
        };
        command
            .group(ArgGroup::new("objective").required(true).multiple(true))
            .args(FLAGS.map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}
