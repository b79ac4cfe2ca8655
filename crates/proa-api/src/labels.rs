//! What selectors and node affinity ask of a label.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
}

impl Test {
    pub fn passes(&self, value: Option<&str>) -> bool {
        let is_in = |values: &[String]| values.iter().any(|one| Some(one.as_str()) == value);
        let number = || value?.parse::<i64>().ok();
        match self {
            Self::In(values) => is_in(values),
            Self::NotIn(values) => !is_in(values),
            Self::Exists => value.is_some(),
            Self::Absent => value.is_none(),
            Self::Above(bound) => number().is_some_and(|number| number > *bound),
            Self::Below(bound) => number().is_some_and(|number| number < *bound),
        }
    }

    /// The one value that passes, if there is only one.
    pub fn only_value(&self) -> Option<&str> {
        match self {
            Self::In(values) if values.len() == 1 => Some(&values[0]),
            _ => None,
        }
    }
}
