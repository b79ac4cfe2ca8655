//! A trial's outcome, read from its job by GJSON paths.

use gjson::Kind;
use proa_api::katib::TrialSpec;

const MOST_BYTES: usize = 1000;
/// Each may double what the path yields.
const MOST_COMMAS: usize = 6;
const MODIFIERS: [&str; 6] = ["this", "reverse", "ugly", "valid", "flatten", "join"];

/// How a job ended, in its own words.
#[derive(Debug, PartialEq)]
pub struct JobEnd {
    pub succeeded: bool,
    pub reason: String,
    pub message: String,
}

/// Failure is tested first. `job` is the whole object, as JSON.
pub fn judge(job: &str, trial: &TrialSpec) -> Option<JobEnd> {
    let (failure, success) = (&trial.failure_condition, &trial.success_condition);
    holds(job, failure, false).or_else(|| holds(job, success, true)).or_else(|| {
        has_stopped(job).then(|| JobEnd {
            succeeded: false,
            reason: "NoConditionHolds".into(),
            message: format!("it has ended, and neither `{success}` nor `{failure}` yields an object or a list"),
        })
    })
}

fn holds(job: &str, path: &str, succeeded: bool) -> Option<JobEnd> {
    let found = gjson::get(job, path);
    let items = found.array();
    let first = match found.kind() {
        Kind::Object => &found,
        Kind::Array => items.first()?,
        _ => return None,
    };
    let text = |field| first.get(field).str().to_owned();
    Some(JobEnd {
        succeeded,
        reason: text("reason"),
        message: text("message"),
    })
}

/// Whether a Job, a Pod or a Run will never change again, so that waiting for a condition is useless.
fn has_stopped(job: &str) -> bool {
    let text = |path| gjson::get(job, path).str().to_owned();
    match (text("apiVersion").as_str(), text("kind").as_str()) {
        ("batch/v1", "Job") => ["Complete", "Failed"]
            .iter()
            .any(|kind| holds(job, &of_type(kind), false).is_some()),
        ("v1", "Pod") => ["Succeeded", "Failed"].contains(&text("status.phase").as_str()),
        ("proa.dev/v1", "Run") => {
            ["Succeeded", "Failed", "Cancelled"].contains(&text("status.phase").as_str())
        }
        _ => false,
    }
}

/// The path for an object whose `status.phase` is `phase`.
pub fn of_phase(phase: &str) -> String {
    format!(r#"status.[@this].#(phase=="{phase}")#"#)
}

/// The path for a standard condition of type `kind`.
pub fn of_type(kind: &str) -> String {
    format!(r#"status.conditions.#(type=="{kind}")#|#(status=="True")#"#)
}

/// GJSON reports no mistakes: a bad path never holds, and its trial would wait forever.
pub fn check(path: &str) -> Result<(), String> {
    if path.len() > MOST_BYTES {
        return Err(format!("the condition is longer than {MOST_BYTES} bytes"));
    }
    let (mut open, mut in_text, mut previous) = (Vec::new(), false, '.');
    let mut commas = 0;
    let mut characters = path.char_indices();
    while let Some((at, character)) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            '"' => in_text = !in_text,
            _ if in_text => {}
            ',' if commas == MOST_COMMAS => {
                return Err(format!(
                    "the condition has over {MOST_COMMAS} commas outside quotes"
                ));
            }
            ',' => commas += 1,
            '(' => open.push(')'),
            '[' => open.push(']'),
            '{' => open.push('}'),
            ')' | ']' | '}' if open.pop() != Some(character) => {
                return Err(format!("`{character}` closes nothing"));
            }
            '\'' if "=<>% ".contains(previous) => return Err("text needs double quotes".into()),
            '=' | '<' | '>' if open.is_empty() => {
                return Err("a comparison must stand inside `#(…)#`".into());
            }
            '@' if ".|[{,(".contains(previous) => {
                let name = path[at + 1..]
                    .split(|c: char| !c.is_ascii_alphanumeric())
                    .next()
                    .unwrap_or_default();
                if !MODIFIERS.contains(&name) {
                    return Err(format!("the modifier `@{name}` is not supported"));
                }
            }
            _ => {}
        }
        previous = character;
    }
    match open.last() {
        _ if in_text => Err("a quote is not closed".into()),
        Some(closer) => Err(format!("a `{closer}` is missing")),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_cannot_multiply_its_job() {
        assert!(
            check(&["[@this,@this]"; 30].join("."))
                .unwrap_err()
                .contains("commas")
        );
    }

    #[test]
    fn a_path_holds_for_an_object_or_a_filled_list() {
        let condition = |kind, status| json!({"type": kind, "status": status, "reason": format!("Why{kind}"), "message": "m"});
        let standard = (of_type("Complete"), of_type("Failed"));
        let argo = (
            r#"status.[@this].#(phase=="Succeeded")#"#.into(),
            r#"status.[@this].#(phase=="Failed")#"#.into(),
        );
        let scalar = ("status.done".to_owned(), "status.error".to_owned());
        for (case, (success, failure), status, expected) in [
            ("no status", &standard, json!(null), None),
            (
                "false condition",
                &standard,
                json!({"conditions": [condition("Complete", "False")]}),
                None,
            ),
            (
                "complete",
                &standard,
                json!({"conditions": [condition("Complete", "True")]}),
                Some((true, "WhyComplete", "m")),
            ),
            (
                "failure comes first",
                &standard,
                json!({"conditions": [condition("Complete", "True"), condition("Failed", "True")]}),
                Some((false, "WhyFailed", "m")),
            ),
            (
                "a phase that runs",
                &argo,
                json!({"phase": "Running"}),
                None,
            ),
            (
                "a phase that failed",
                &argo,
                json!({"phase": "Failed", "message": "oom"}),
                Some((false, "", "oom")),
            ),
            ("scalars never hold", &scalar, json!({"done": true}), None),
            (
                "an object holds",
                &scalar,
                json!({"error": {"reason": "Disk"}}),
                Some((false, "Disk", "")),
            ),
        ] {
            assert_eq!((check(success), check(failure)), (Ok(()), Ok(())));
            let trial = TrialSpec {
                success_condition: success.clone(),
                failure_condition: failure.clone(),
                ..TrialSpec::default()
            };
            let end = judge(
                &json!({"kind": "Any", "status": status}).to_string(),
                &trial,
            );
            assert_eq!(
                end.as_ref()
                    .map(|end| (end.succeeded, &*end.reason, &*end.message)),
                expected,
                "{case}"
            );
        }
    }

    #[test]
    fn paths_that_could_never_hold_are_refused() {
        for (path, expected) in [
            (r#"status.conditions.#(type=="Complete""#, "`)` is missing"),
            (r#"status.conditions.#(type=="Complete)#"#, "quote"),
            ("status.conditions.#(type=='Complete')#", "double quotes"),
            ("status.phase == Succeeded", "comparison"),
            ("status.@keys", "`@keys`"),
            ("status]", "closes nothing"),
        ] {
            assert!(check(path).unwrap_err().contains(expected), "{path}");
        }
    }
}
