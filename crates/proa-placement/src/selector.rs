//! Label selectors, read once.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use proa_api::labels::Test;

use crate::Labels;

/// The default selects nothing, as an absent selector does.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Selector(Option<Vec<(String, Test)>>);

impl Selector {
    pub const EVERYTHING: Self = Self(Some(Vec::new()));

    pub fn new(selector: Option<&LabelSelector>) -> Self {
        let Some(selector) = selector else {
            return Self::default();
        };
        let expressions = selector.match_expressions.iter().flatten().map(|one| {
            let values = one.values.clone().unwrap_or_default();
            let test = match one.operator.as_str() {
                "In" => Test::In(values),
                "NotIn" => Test::NotIn(values),
                "Exists" => Test::Exists,
                "DoesNotExist" => Test::Absent,
                _ => return None,
            };
            Some((one.key.clone(), test))
        });
        let labels = selector.match_labels.iter().flatten();
        Self(expressions.collect())
            .and_equal(labels.map(|(key, value)| (key.as_str(), value.as_str())))
    }

    /// Also asks for these labels.
    pub fn and_equal<'a>(mut self, labels: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let tests = labels.map(|(key, value)| (key.into(), Test::In(vec![value.into()])));
        if let Some(own) = &mut self.0 {
            own.extend(tests);
        }
        self
    }

    pub fn and(mut self, other: &Self) -> Self {
        if let Some((own, more)) = self.0.as_mut().zip(other.0.as_ref()) {
            own.extend_from_slice(more);
        }
        self
    }

    pub fn selects_everything(&self) -> bool {
        self.0.as_ref().is_some_and(Vec::is_empty)
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        let passes = |(key, test): &(String, Test)| test.passes(labels.get(key));
        self.0
            .as_ref()
            .is_some_and(|tests| tests.iter().all(passes))
    }
}
