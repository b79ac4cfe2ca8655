//! A Pod's node selector and node affinity, read once so that matching parses nothing of the Pod.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{
    NodeAffinity, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PodSpec,
};
use proa_api::labels::Test;

use crate::{Labels, NodeInfo};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Affinity {
    selector: Labels,
    required: Option<Terms>,
    preferred: Box<[(i64, Term)]>,
}

impl Affinity {
    pub fn of_pod(spec: &PodSpec) -> Self {
        let affinity = spec
            .affinity
            .as_ref()
            .and_then(|all| all.node_affinity.as_ref());
        Self {
            selector: Labels::new(spec.node_selector.as_ref()),
            ..Self::new(affinity)
        }
    }

    pub fn new(affinity: Option<&NodeAffinity>) -> Self {
        let required = affinity.and_then(|one| {
            one.required_during_scheduling_ignored_during_execution
                .as_ref()
        });
        let preferred = affinity.and_then(|one| {
            one.preferred_during_scheduling_ignored_during_execution
                .as_ref()
        });
        Self {
            selector: Labels::default(),
            required: required.map(Terms::new),
            preferred: (preferred.into_iter().flatten())
                .map(|one| (one.weight.max(0).into(), Term::new(&one.preference)))
                .collect(),
        }
    }

    pub fn has_requirements(&self) -> bool {
        self.required.is_some() || self.selector.iter().next().is_some()
    }

    pub fn has_preferences(&self) -> bool {
        !self.preferred.is_empty()
    }

    pub fn allows(&self, node: &NodeInfo) -> bool {
        self.selector
            .iter()
            .all(|(key, value)| node.labels().get(key) == Some(value))
            && self
                .required
                .as_ref()
                .is_none_or(|terms| terms.match_any(node))
    }

    pub fn preference(&self, node: &NodeInfo) -> i64 {
        self.preferred
            .iter()
            .filter(|(_, term)| term.matches(node))
            .map(|(weight, _)| weight)
            .sum()
    }

    pub fn describe(&self) -> String {
        let labels = self
            .selector
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        let terms = (self.required.iter()).map(|Terms(terms)| {
            format!(
                "[{}]",
                terms
                    .iter()
                    .map(Term::describe)
                    .collect::<Vec<_>>()
                    .join(" or ")
            )
        });
        labels.chain(terms).collect::<Vec<_>>().join(" and ")
    }

    /// The only nodes that can match, where every term lists nodes by name.
    pub fn named_nodes(&self) -> Option<BTreeSet<String>> {
        let Terms(terms) = self
            .required
            .as_ref()
            .filter(|Terms(terms)| !terms.is_empty())?;
        let names: Option<Vec<_>> = terms.iter().map(Term::named_nodes).collect();
        Some(names?.into_iter().flatten().collect())
    }
}

/// One of these must match. An empty list matches no node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Terms(Box<[Term]>);

impl Terms {
    pub fn new(selector: &NodeSelector) -> Self {
        Self(selector.node_selector_terms.iter().map(Term::new).collect())
    }

    pub fn match_any(&self, node: &NodeInfo) -> bool {
        self.0.iter().any(|term| term.matches(node))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    labels: Box<[(String, Option<Test>)]>,
    name: Box<[Option<Test>]>,
}

impl Term {
    fn new(term: &NodeSelectorTerm) -> Self {
        let on_name =
            |one: &NodeSelectorRequirement| parse(one).filter(|_| one.key == "metadata.name");
        Self {
            labels: term
                .match_expressions
                .iter()
                .flatten()
                .map(|one| (one.key.clone(), parse(one)))
                .collect(),
            name: term.match_fields.iter().flatten().map(on_name).collect(),
        }
    }

    fn matches(&self, node: &NodeInfo) -> bool {
        !(self.labels.is_empty() && self.name.is_empty())
            && self
                .labels
                .iter()
                .all(|(key, test)| passes(test, node.labels().get(key)))
            && self.name.iter().all(|test| passes(test, Some(node.name())))
    }

    fn describe(&self) -> String {
        let labels = self.labels.iter().map(|(key, test)| describe(test, key));
        let name = self.name.iter().map(|test| describe(test, "metadata.name"));
        labels.chain(name).collect::<Vec<_>>().join(" and ")
    }

    fn named_nodes(&self) -> Option<BTreeSet<String>> {
        let lists = self.name.iter().filter_map(|test| match test {
            Some(Test::In(names)) => Some(names.iter().cloned().collect::<BTreeSet<_>>()),
            _ => None,
        });
        lists.reduce(|left, right| &left & &right)
    }
}

/// None where Kubernetes cannot parse it, which makes its term match nothing.
fn parse(requirement: &NodeSelectorRequirement) -> Option<Test> {
    match (
        requirement.operator.as_str(),
        requirement.values.as_deref().unwrap_or_default(),
    ) {
        ("In", values @ [_, ..]) => Some(Test::In(values.to_vec())),
        ("NotIn", values @ [_, ..]) => Some(Test::NotIn(values.to_vec())),
        ("Exists", []) => Some(Test::Exists),
        ("DoesNotExist", []) => Some(Test::Absent),
        ("Gt", [bound]) => bound.parse().ok().map(Test::Above),
        ("Lt", [bound]) => bound.parse().ok().map(Test::Below),
        _ => None,
    }
}

fn passes(test: &Option<Test>, value: Option<&str>) -> bool {
    test.as_ref().is_some_and(|test| test.passes(value))
}

fn describe(test: &Option<Test>, key: &str) -> String {
    match test {
        Some(Test::In(values)) => format!("{key} in ({})", values.join(",")),
        Some(Test::NotIn(values)) => format!("{key} notin ({})", values.join(",")),
        Some(Test::Exists) => key.into(),
        Some(Test::Absent) => format!("!{key}"),
        Some(Test::Above(bound)) => format!("{key}>{bound}"),
        Some(Test::Below(bound)) => format!("{key}<{bound}"),
        None => format!("an unreadable requirement on {key}"),
    }
}
