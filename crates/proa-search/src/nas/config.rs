//! The parts of a `nasConfig` that both algorithms read.

use proa_api::katib::{NasConfig, Operation};
use proa_api::{FieldPath, Problems};

use crate::Space;

pub(super) fn layers(config: &NasConfig, most: usize, problems: &mut Problems) -> Option<usize> {
    let given = config.graph_config.num_layers;
    let layers = given
        .and_then(|count| usize::try_from(count).ok())
        .filter(|count| (1..=most).contains(count));
    if layers.is_none() {
        let message = given.map_or("the number of layers is missing".into(), |count| {
            format!("there are {count} layers")
        });
        problems.error(
            FieldPath::of("spec.nasConfig.graphConfig.numLayers"),
            message,
            format!("give a whole number from 1 to {most}"),
        );
    }
    layers
}

/// Calls `read` with each sound operation, its place, and its space if it has parameters.
pub(super) fn each_operation(
    config: &NasConfig,
    problems: &mut Problems,
    mut read: impl FnMut(&Operation, &FieldPath, Option<Space>, &mut Problems),
) {
    let at = FieldPath::of("spec.nasConfig.operations");
    if config.operations.is_empty() {
        problems.error(
            at.clone(),
            "there are no operations",
            "list some, each with `operationType` and `parameters`",
        );
    }
    for (index, operation) in config.operations.iter().enumerate() {
        let at = at.index(index);
        if operation.operation_type.is_empty() {
            problems.error(
                at.child("operationType"),
                "the operation has no type",
                "name it, as the trial knows it",
            );
        }
        let list = at.child("parameters");
        if let Some(axis) = operation
            .parameters
            .iter()
            .position(|one| one.when.is_some())
        {
            problems.error(
                list.index(axis).child("when"),
                "an operation's parameter cannot be conditional",
                "remove it, or list the operation twice",
            );
        } else if operation.parameters.is_empty() {
            read(operation, &list, None, problems);
        } else if let Some(space) = Space::new(&operation.parameters, &list, problems) {
            read(operation, &list, Some(space), problems);
        }
    }
}
