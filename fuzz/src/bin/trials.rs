//! A trial's condition, its template, and a value to fill in.
#![no_main]
#![allow(dead_code, reason = "the modules are included whole")]

#[path = "../../../crates/proa-tuning/src/condition.rs"]
mod condition;
#[path = "../../../crates/proa-tuning/src/template.rs"]
mod template;

use proa_api::katib::TrialSpec;
use proa_api::{FieldPath, Problems};
use serde_json::{from_value, json};
use template::{Filling, Template};

const JOB: &str = r#"{"apiVersion": "batch/v1", "kind": "Job", "status": {"phase": "é\n", "active": 1.5,
    "conditions": [{"type": "Complete", "status": "True", "reason": "\u00e9"}, [null, true], {}]}}"#;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [path, yaml, value] = proa_fuzz::parts(text);
    if condition::check(path).is_ok() {
        let trial = TrialSpec {
            success_condition: path.into(),
            ..TrialSpec::default()
        };
        condition::judge(JOB, &trial);
    }
    if let Some(template) = Template::parse(yaml, &FieldPath::root(), &mut Problems::default()) {
        let parameters =
            json!([{"name": "a", "reference": "x"}, {"name": "b", "reference": value}]);
        let trial = Filling {
            name: "trial",
            namespace: "default",
            assignments: &[from_value(json!({"name": "x", "value": value})).unwrap()],
            uses_shell: false,
        };
        template.fill(&from_value::<Vec<_>>(parameters).unwrap(), &trial);
    }
});
