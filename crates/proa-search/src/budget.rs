//! How many trials a search gets when nobody says.

use proa_api::katib::{Algorithm, Parameter};
use proa_api::{FieldPath, Problems};

use crate::Space;

const DEFAULT_TRIALS: u64 = 30;

/// None for no limit.
pub fn default_trials(
    algorithm: &Algorithm,
    parameters: &[Parameter],
    has_time_limit: bool,
) -> Option<i32> {
    let size = Space::new(parameters, &FieldPath::root(), &mut Problems::new())
        .and_then(|space| space.size());
    let trials = match (&*algorithm.algorithm_name, size) {
        // Its brackets are its budget.
        ("hyperband", _) => return None,
        _ if has_time_limit => return None,
        ("grid", Some(size)) => size,
        (name, Some(size)) if size < DEFAULT_TRIALS && name != "pbt" => size,
        _ => DEFAULT_TRIALS,
    };
    Some(trials.try_into().unwrap_or(i32::MAX))
}
