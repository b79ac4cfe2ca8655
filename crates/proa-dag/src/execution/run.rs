//! What is the same throughout one run.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Failure;
use crate::Pipeline;
use crate::template::{Fact, Hole};
use crate::value::{Bag, Found, Gap, digest};

#[derive(Clone, Debug, Default)]
pub struct RunFacts {
    pub name: String,
    pub display_name: String,
    pub namespace: String,
    pub uid: String,
    pub created: Timestamp,
    pub scheduled: Option<Timestamp>,
    /// The URI under which artifacts are kept.
    pub root: String,
    pub service_account: Option<String>,
    /// From a name in [`Pipeline::claims`] to the real claim.
    pub claims: BTreeMap<String, String>,
}

#[derive(Debug)]
pub(crate) struct Run {
    pub pipeline: Arc<Pipeline>,
    pub facts: RunFacts,
    pub arguments: Bag,
}

/// The task in which a placeholder is written.
#[derive(Clone, Copy, Default)]
pub(crate) struct Caller<'a> {
    pub path: &'a str,
    pub label: &'a str,
    pub is_cleanup: bool,
    /// Why the work that it cleans up after did not succeed.
    pub main_failure: Option<&'a Failure>,
}

impl Run {
    /// Fills the holes that mean the same in any group or step.
    pub fn fill(&self, hole: &Hole, caller: Caller<'_>) -> Found {
        match hole {
            Hole::Global(name) => self.arguments.parameter(name),
            Hole::Fact(fact) => Ok(Arc::new(self.fact(fact, caller).into())),
            _ => Err(Gap::Wrong("a placeholder has no value here".into())),
        }
    }

    fn fact(&self, fact: &Fact, caller: Caller<'_>) -> String {
        let facts = &self.facts;
        match fact {
            Fact::Name => facts.name.clone(),
            Fact::DisplayName if facts.display_name.is_empty() => facts.name.clone(),
            Fact::DisplayName => facts.display_name.clone(),
            Fact::Namespace => facts.namespace.clone(),
            Fact::Uid => facts.uid.clone(),
            Fact::Created(format) => facts.created.strftime(format).to_string(),
            Fact::Scheduled => format!("{:.0}", facts.scheduled.unwrap_or(facts.created)),
            Fact::Root => facts.root.clone(),
            Fact::ServiceAccount => (facts.service_account.clone()).unwrap_or("default".into()),
            Fact::Status if !caller.is_cleanup => "Running".into(),
            Fact::Status if caller.main_failure.is_some() => "Failed".into(),
            Fact::Status => "Succeeded".into(),
            Fact::Failures => (caller.main_failure.iter())
                .map(|it| json!({"displayName": it.path, "message": it.message, "phase": "Failed"}))
                .collect::<Value>()
                .to_string(),
            Fact::TaskName => caller.label.into(),
            // Derived, so that groups have one too, and a replay finds the same.
            Fact::TaskUid => {
                let hex = digest(&json!([facts.uid, caller.path]));
                let parts = [0..8, 8..12, 12..16, 16..20, 20..32];
                parts.map(|part| &hex[part]).join("-")
            }
            Fact::Constant(text) => text.clone(),
        }
    }
}
