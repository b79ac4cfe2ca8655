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
    let name = algorithm.algorithm_name.to_ascii_lowercase();
    let trials = match (&*name, size) {
        // Its brackets are its budget.
        ("hyperband", _) => return None,
        _ if has_time_limit => return None,
        ("grid", Some(size)) => size,
        (name, Some(size)) if size < DEFAULT_TRIALS && name != "pbt" => size,
        _ => DEFAULT_TRIALS,
    };
    Some(trials.try_into().unwrap_or(i32::MAX))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_default_follows_the_algorithm_in_any_case() {
        for (name, values, expected) in [
            ("tpe", 50, Some(30)),
            ("tpe", 5, Some(5)),
            ("Grid", 50, Some(50)),
            ("PBT", 5, Some(30)),
            ("Hyperband", 50, None),
        ] {
            let algorithm = Algorithm {
                algorithm_name: name.into(),
                ..Algorithm::default()
            };
            let space = json!({"min": "1", "max": values.to_string()});
            let parameter = json!({"name": "x", "parameterType": "int", "feasibleSpace": space});
            let parameters = [serde_json::from_value(parameter).unwrap()];
            assert_eq!(
                default_trials(&algorithm, &parameters, false),
                expected,
                "{name}"
            );
        }
    }
}
