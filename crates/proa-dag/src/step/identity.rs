//! What defines a step's result.
//!
//! The definition is digested with its placeholders unfilled, and their values apart, so that a
//! miss can name the one thing that changed.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Attempt, Task, leaf_of};
use crate::template::{Hole, Late};
use crate::value::digest;

impl Task {
    /// Digests, under readable names, of all that defines the result. Two runs give the same
    /// unless the step uses the run's identity or its own.
    pub fn identity(&self) -> BTreeMap<String, String> {
        let component = self.component();
        if let Some(key) = &self.cache_key {
            return BTreeMap::from([
                ("the cache key".into(), digest(&json!(key))),
                ("the component".into(), digest(&json!(component.name))),
            ]);
        }
        let leaf = leaf_of(component);
        let mut parts: BTreeMap<String, String> = (leaf.digests.iter())
            .map(|(name, digest)| ((*name).into(), digest.clone()))
            .collect();
        for (name, value) in &self.bound.parameters {
            parts.insert(format!("the parameter `{name}`"), digest(value));
        }
        for (name, list) in &self.bound.artifacts {
            parts.insert(format!("the artifact `{name}`"), digest(&json!(**list)));
        }
        let mut facts = Vec::new();
        let mut is_unique = leaf.reads_own_pod;
        let late = self.late.iter().flat_map(|(_, shape)| shape.holes());
        for hole in leaf.holes.iter().chain(late) {
            let value = || self.fill(hole, &Attempt::default()).unwrap_or_default();
            match hole {
                Hole::Global(name) => {
                    parts.insert(format!("the run's parameter `{name}`"), digest(&value()));
                }
                Hole::Fact(_) => facts.push((*value()).clone()),
                Hole::Late(Late::PodName) => is_unique = true,
                _ => {}
            }
        }
        if is_unique {
            facts.push(json!([self.run.facts.uid, self.path]));
        }
        if !facts.is_empty() {
            let name = "what it reads of its own run".into();
            parts.insert(name, digest(&Value::from(facts)));
        }
        parts
    }
}
