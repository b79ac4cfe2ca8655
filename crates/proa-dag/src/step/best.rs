//! What a tuning step passes on.

use std::collections::BTreeMap;

use proa_api::pipelines::Values;
use serde_json::Value;

use super::Task;

/// The best trial of a search.
pub struct Best {
    pub trial: String,
    /// Of the objective.
    pub value: f64,
    /// The searched parameters that it was given.
    pub assignments: BTreeMap<String, Value>,
    /// If it is a pipeline: all that it was given, and its outputs.
    pub arguments: BTreeMap<String, Value>,
    pub outputs: Values,
}

impl Task {
    /// Each output that a tuning step declares, in its type.
    pub fn outputs_of(&self, best: &Best) -> Result<Values, String> {
        let (declared, mut outputs) = (&self.component().outputs, Values::default());
        let lacks = |name| format!("the best trial, `{}`, has no output `{name}`", best.trial);
        for (name, port) in &declared.parameters {
            let value = match name.as_str() {
                "best_trial" => best.trial.as_str().into(),
                "best_value" => best.value.into(),
                "best_parameters" => best.assignments.clone().into_iter().collect(),
                _ => [&best.outputs.parameters, &best.arguments]
                    .into_iter()
                    .find_map(|values| values.get(name_in_trial(name)).cloned())
                    .ok_or_else(|| lacks(name))?,
            };
            let value = match port.kind {
                Some(kind) => std::sync::Arc::unwrap_or_clone(kind.convert(value.into())?),
                None => value,
            };
            outputs.parameters.insert(name.clone(), value);
        }
        for name in declared.artifacts.keys() {
            let artifacts = best
                .outputs
                .artifacts
                .get(name_in_trial(name))
                .ok_or_else(|| lacks(name))?;
            outputs.artifacts.insert(name.clone(), artifacts.clone());
        }
        Ok(outputs)
    }
}

/// kfp lets no component declare an output of the name that it gives to a function's result.
fn name_in_trial(output: &str) -> &str {
    match output {
        "best_output" => "Output",
        other => other,
    }
}
