//! ENAS: each layer takes one operation, and may also read from each earlier layer.
//!
//! A point holds, layer by layer, the operation's number and then one bit for each earlier layer.

use proa_api::katib::{NameValue, NasConfig, Operation, ParameterType};
use proa_api::{FieldPath, Problems};

use super::policy::{Controller, Policy};
use super::{config, text};
use crate::dimension::Dimension;
use crate::settings::Settings;
use crate::space::Point;
use crate::turn::Turn;
use crate::{Rng, Space};

const MOST_LAYERS: usize = 64;
const MOST_VARIANTS: u64 = 1000;
const DRAWS: usize = 32;

#[derive(Debug)]
pub(crate) struct Enas {
    controller: Controller,
    layers: usize,
    /// The entries of `nn_config` that every trial shares.
    graph: [(&'static str, String); 3],
    variants: Variants,
}

/// Every operation, with every setting of its parameters.
#[derive(Debug, Default)]
struct Variants {
    /// As `nn_config` has them.
    descriptions: Vec<String>,
    /// For each, the numbers of its type and of its values. Variants that share one learn
    /// from each other's results.
    traits: Vec<Vec<usize>>,
    trait_count: usize,
}

impl Enas {
    pub const NAMES: [&str; 2] = ["architecture", "nn_config"];

    pub fn read(settings: &mut Settings<'_>, config: Option<&NasConfig>) -> Option<Self> {
        let controller = Controller::read(settings);
        let config = config?;
        let mut variants = Variants::default();
        config::each_operation(
            config,
            settings.problems,
            |operation, at, space, problems| {
                variants.add(
                    operation,
                    at,
                    &space.unwrap_or_else(|| Space::of_choices([])),
                    problems,
                );
            },
        );
        let graph = &config.graph_config;
        for (field, sizes) in [
            ("inputSizes", &graph.input_sizes),
            ("outputSizes", &graph.output_sizes),
        ] {
            if sizes.is_empty() {
                let at = FieldPath::of("spec.nasConfig.graphConfig").child(field);
                settings.problems.error(
                    at,
                    format!("`enas` needs `{field}`"),
                    "list the size of each dimension",
                );
            }
        }
        let layers = config::layers(config, MOST_LAYERS, settings.problems)?;
        let graph = [
            ("num_layers", layers.to_string()),
            ("input_sizes", text::list(&graph.input_sizes)),
            ("output_sizes", text::list(&graph.output_sizes)),
        ];
        (!variants.traits.is_empty()).then_some(Self {
            controller,
            layers,
            graph,
            variants,
        })
    }

    pub fn space(&self) -> Space {
        let layer = |earlier| {
            [self.variants.traits.len()]
                .into_iter()
                .chain(std::iter::repeat_n(2, earlier))
        };
        Space::of_choices((0..self.layers).flat_map(layer))
    }

    /// `None` when only unwanted points come up.
    pub fn propose(&self, turn: Turn<'_>, rng: &mut Rng) -> Option<Point> {
        let mut policy = Policy::new(
            &self.controller,
            &self.variants.traits,
            self.variants.trait_count,
            self.layers,
        );
        policy.train(turn.history, rng);
        (0..DRAWS)
            .map(|_| policy.draw(rng))
            .find(|point| turn.is_wanted(point))
    }

    pub fn assignments(&self, point: &[f64]) -> Vec<NameValue> {
        let mut embedding = Vec::new();
        for layer in split(point) {
            let entry = (
                layer[0].to_string(),
                &self.variants.descriptions[layer[0] as usize],
            );
            if !embedding.contains(&entry) {
                embedding.push(entry);
            }
        }
        let config = self
            .graph
            .iter()
            .cloned()
            .chain([("embedding", text::object(embedding))]);
        let values = [
            text::list(split(point).map(text::list)),
            text::object(config),
        ];
        Self::NAMES
            .iter()
            .zip(values)
            .map(|(name, value)| NameValue {
                name: name.to_string(),
                value,
            })
            .collect()
    }

    pub fn point(&self, assignments: &[NameValue]) -> Option<Point> {
        let architecture = assignments.iter().find(|one| one.name == Self::NAMES[0])?;
        let layers: Vec<Vec<usize>> = serde_json::from_str(&architecture.value).ok()?;
        let is_sound = |(earlier, layer): (usize, &Vec<usize>)| {
            layer.len() == earlier + 1
                && layer[0] < self.variants.traits.len()
                && layer[1..].iter().all(|bit| *bit < 2)
        };
        let is_sound = layers.len() == self.layers && layers.iter().enumerate().all(is_sound);
        is_sound.then(|| {
            layers
                .iter()
                .flatten()
                .map(|number| *number as f64)
                .collect()
        })
    }
}

/// The coordinates of each layer.
pub(super) fn split(mut point: &[f64]) -> impl Iterator<Item = &[f64]> {
    (1..).map_while(move |length| point.split_off(..length))
}

impl Variants {
    fn add(
        &mut self,
        operation: &Operation,
        at: &FieldPath,
        space: &Space,
        problems: &mut Problems,
    ) {
        if let Some(axis) = space
            .dimensions
            .iter()
            .position(|one| one.count().is_none())
        {
            return problems.error(
                at.index(axis).join("feasibleSpace.step"),
                "`enas` needs a step for a `double`",
                "add `step`",
            );
        }
        let Some(size) = space
            .size()
            .filter(|size| *size <= MOST_VARIANTS - self.traits.len() as u64)
        else {
            let message = format!("the operations have more than {MOST_VARIANTS} settings in all");
            return problems.error(
                at.clone(),
                message,
                "list fewer values, or use larger steps",
            );
        };
        let kind = self.trait_count;
        self.trait_count += 1;
        for number in 0..size {
            // The last parameter changes fastest, which gives Katib's numbers.
            let (mut stride, mut first_trait) = (size, kind + 1);
            let (mut traits, mut values) = (vec![kind], Vec::new());
            for (parameter, dimension) in operation.parameters.iter().zip(&space.dimensions) {
                let count = dimension.count().expect("every axis was counted");
                stride /= count;
                let position = number / stride % count;
                if count > 1 {
                    traits.push(first_trait + position as usize);
                    first_trait += count as usize;
                }
                let value = dimension.format(dimension.nth(position));
                let is_double = parameter.parameter_type == Some(ParameterType::Double);
                values.push((
                    &parameter.name,
                    match dimension {
                        Dimension::Choice(_) => text::string(&value),
                        Dimension::Range(_) if is_double && !value.contains(['.', 'e']) => {
                            value + ".0"
                        }
                        Dimension::Range(_) => value,
                    },
                ));
            }
            self.trait_count = first_trait;
            self.descriptions.push(text::object([
                ("opt_id", self.traits.len().to_string()),
                ("opt_type", text::string(&operation.operation_type)),
                ("opt_params", text::object(values)),
            ]));
            self.traits.push(traits);
        }
    }
}
