//! A Pod's node selector and node affinity, read once so that matching parses nothing of the Pod.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{NodeSelectorRequirement, NodeSelectorTerm, PodSpec};

use crate::{Labels, NodeInfo};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Affinity {
    selector: Labels,
    /// One of these must match. An empty list matches no node.
    required: Option<Box<[Term]>>,
    preferred: Box<[(i64, Term)]>,
}

impl Affinity {
    pub fn new(spec: &PodSpec) -> Self {
        let affinity = spec
            .affinity
            .as_ref()
            .and_then(|all| all.node_affinity.as_ref());
        let required = affinity.and_then(|one| {
            one.required_during_scheduling_ignored_during_execution
                .as_ref()
        });
        let preferred = affinity.and_then(|one| {
            one.preferred_during_scheduling_ignored_during_execution
                .as_ref()
        });
        Self {
            selector: Labels::new(spec.node_selector.as_ref()),
            required: required
                .map(|required| required.node_selector_terms.iter().map(Term::new).collect()),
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
                .is_none_or(|terms| terms.iter().any(|term| term.matches(node)))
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
        let terms = (self.required.iter()).map(|terms| {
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
        let terms = self.required.as_ref().filter(|terms| !terms.is_empty())?;
        let names: Option<Vec<_>> = terms.iter().map(Term::named_nodes).collect();
        Some(names?.into_iter().flatten().collect())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    labels: Box<[(String, Test)]>,
    name: Box<[Test]>,
}

impl Term {
    fn new(term: &NodeSelectorTerm) -> Self {
        let on_name = |one: &NodeSelectorRequirement| {
            if one.key == "metadata.name" {
                Test::new(one)
            } else {
                Test::Invalid
            }
        };
        Self {
            labels: term
                .match_expressions
                .iter()
                .flatten()
                .map(|one| (one.key.clone(), Test::new(one)))
                .collect(),
            name: term.match_fields.iter().flatten().map(on_name).collect(),
        }
    }

    fn matches(&self, node: &NodeInfo) -> bool {
        !(self.labels.is_empty() && self.name.is_empty())
            && self
                .labels
                .iter()
                .all(|(key, test)| test.passes(node.labels().get(key)))
            && self.name.iter().all(|test| test.passes(Some(node.name())))
    }

    fn describe(&self) -> String {
        let labels = self.labels.iter().map(|(key, test)| test.describe(key));
        let name = self.name.iter().map(|test| test.describe("metadata.name"));
        labels.chain(name).collect::<Vec<_>>().join(" and ")
    }

    fn named_nodes(&self) -> Option<BTreeSet<String>> {
        let lists = self.name.iter().filter_map(|test| match test {
            Test::In(names) => Some(names.iter().cloned().collect::<BTreeSet<_>>()),
            _ => None,
        });
        lists.reduce(|left, right| &left & &right)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
    Above(i64),
    Below(i64),
    /// As on Kubernetes, a requirement that cannot be read matches nothing.
    Invalid,
}

impl Test {
    fn new(requirement: &NodeSelectorRequirement) -> Self {
        match (
            requirement.operator.as_str(),
            requirement.values.as_deref().unwrap_or_default(),
        ) {
            ("In", values @ [_, ..]) => Self::In(values.to_vec()),
            ("NotIn", values @ [_, ..]) => Self::NotIn(values.to_vec()),
            ("Exists", []) => Self::Exists,
            ("DoesNotExist", []) => Self::DoesNotExist,
            ("Gt", [bound]) => bound.parse().map_or(Self::Invalid, Self::Above),
            ("Lt", [bound]) => bound.parse().map_or(Self::Invalid, Self::Below),
            _ => Self::Invalid,
        }
    }

    fn describe(&self, key: &str) -> String {
        match self {
            Self::In(values) => format!("{key} in ({})", values.join(",")),
            Self::NotIn(values) => format!("{key} notin ({})", values.join(",")),
            Self::Exists => key.into(),
            Self::DoesNotExist => format!("!{key}"),
            Self::Above(bound) => format!("{key}>{bound}"),
            Self::Below(bound) => format!("{key}<{bound}"),
            Self::Invalid => format!("an unreadable requirement on {key}"),
        }
    }

    fn passes(&self, value: Option<&str>) -> bool {
        let is_in = |values: &[String]| values.iter().any(|one| Some(one.as_str()) == value);
        let number = || value?.parse::<i64>().ok();
        match self {
            Self::In(values) => is_in(values),
            Self::NotIn(values) => !is_in(values),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::Above(bound) => number().is_some_and(|number| number > *bound),
            Self::Below(bound) => number().is_some_and(|number| number < *bound),
            Self::Invalid => false,
        }
    }
}
