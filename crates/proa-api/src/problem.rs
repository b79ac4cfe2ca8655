//! Mistakes in a manifest, each with its field and its remedy.

use std::fmt;

/// The place of a value in a manifest, such as `spec.parameters[0].name`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct FieldPath(pub(crate) Vec<Segment>);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Segment {
    Key(String),
    Index(usize),
}

impl FieldPath {
    pub fn root() -> Self {
        Self::default()
    }

    /// A path of plain field names, such as `spec.objective`.
    pub fn of(dotted: &str) -> Self {
        Self::root().join(dotted)
    }

    /// Appends one key, which may hold dots.
    pub fn child(&self, key: &str) -> Self {
        self.with([Segment::Key(key.into())])
    }

    /// Appends several field names, separated by dots.
    pub fn join(&self, dotted: &str) -> Self {
        self.with(dotted.split('.').map(|key| Segment::Key(key.into())))
    }

    pub fn index(&self, index: usize) -> Self {
        self.with([Segment::Index(index)])
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    pub fn starts_with(&self, prefix: &Self) -> bool {
        self.0.starts_with(&prefix.0)
    }

    /// The same place, where what lay under `from` has moved to `to`.
    pub fn moved(&self, from: &Self, to: &Self) -> Self {
        match self.0.strip_prefix(from.0.as_slice()) {
            Some(rest) => to.with(rest.iter().cloned()),
            None => self.clone(),
        }
    }

    fn with(&self, more: impl IntoIterator<Item = Segment>) -> Self {
        Self(self.0.iter().cloned().chain(more).collect())
    }
}

impl fmt::Display for FieldPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, segment) in self.0.iter().enumerate() {
            match segment {
                Segment::Index(index) => write!(f, "[{index}]")?,
                Segment::Key(key) if key.contains(['.', '/', ' ']) => write!(f, "[{key}]")?,
                Segment::Key(key) if position == 0 => f.write_str(key)?,
                Segment::Key(key) => write!(f, ".{key}")?,
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub severity: Severity,
    pub field: FieldPath,
    pub message: String,
    /// What to do about it.
    pub help: String,
}

/// One line: field, message and help.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.field.is_root() {
            write!(f, "{}: ", self.field)?;
        }
        write!(f, "{}; {}", self.message, self.help)
    }
}

/// Everything found in one manifest, up to a limit that keeps a report readable.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Problems(Vec<Problem>);

/// Of each severity, so that warnings cannot crowd out an error.
const MOST_PROBLEMS: usize = 100;

impl Problems {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn error(&mut self, field: FieldPath, message: impl Into<String>, help: impl Into<String>) {
        self.add(Severity::Error, field, message, help);
    }

    pub fn warn(&mut self, field: FieldPath, message: impl Into<String>, help: impl Into<String>) {
        self.add(Severity::Warning, field, message, help);
    }

    pub fn add(
        &mut self,
        severity: Severity,
        field: FieldPath,
        message: impl Into<String>,
        help: impl Into<String>,
    ) {
        self.push(Problem {
            severity,
            field,
            message: message.into(),
            help: help.into(),
        });
    }

    pub(crate) fn has_room(&self, severity: Severity) -> bool {
        self.of(severity).count() < MOST_PROBLEMS
    }

    pub fn push(&mut self, problem: Problem) {
        if self.has_room(problem.severity) && !self.0.contains(&problem) {
            self.0.push(problem);
        }
    }

    /// Adds the findings of a later pass, less those about fields that are already refused.
    pub fn extend_new(&mut self, later: Problems) {
        let refused: Vec<FieldPath> = self.errors().map(|known| known.field.clone()).collect();
        let is_new = |problem: &Problem| !refused.iter().any(|at| problem.field.starts_with(at));
        self.extend(later.into_iter().filter(is_new));
    }

    /// The same findings, none of which refuses the manifest.
    pub fn into_warnings(self) -> Problems {
        self.into_iter()
            .map(|problem| Problem {
                severity: Severity::Warning,
                ..problem
            })
            .collect()
    }

    pub fn errors(&self) -> impl Iterator<Item = &Problem> {
        self.of(Severity::Error)
    }

    pub fn warnings(&self) -> impl Iterator<Item = &Problem> {
        self.of(Severity::Warning)
    }

    pub fn has_errors(&self) -> bool {
        self.errors().next().is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter()
    }

    fn of(&self, severity: Severity) -> impl Iterator<Item = &Problem> {
        self.0.iter().filter(move |p| p.severity == severity)
    }
}

/// The errors, on one line.
impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let errors: Vec<String> = self.errors().map(Problem::to_string).collect();
        f.write_str(&errors.join(". "))
    }
}

impl std::error::Error for Problems {}

impl Extend<Problem> for Problems {
    fn extend<I: IntoIterator<Item = Problem>>(&mut self, problems: I) {
        problems.into_iter().for_each(|problem| self.push(problem));
    }
}

impl FromIterator<Problem> for Problems {
    fn from_iter<I: IntoIterator<Item = Problem>>(problems: I) -> Self {
        let mut all = Self::new();
        all.extend(problems);
        all
    }
}

impl IntoIterator for Problems {
    type Item = Problem;
    type IntoIter = std::vec::IntoIter<Problem>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

/// The candidate that `word` is most likely a misspelling of.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // A distance costs the product of two lengths, and a file may choose all the words.
    const LONGEST: usize = 100;
    const MOST_COMPARED: usize = 1000;
    let word: String = word.to_lowercase().chars().take(LONGEST).collect();
    candidates
        .into_iter()
        .filter(|candidate| candidate.len() <= LONGEST)
        .take(MOST_COMPARED)
        .map(|candidate| {
            (
                strsim::osa_distance(&word, &candidate.to_lowercase()),
                candidate,
            )
        })
        .filter(|(distance, candidate)| *distance <= (candidate.len() / 3).max(1))
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// Help for a `word` that is none of `candidates`: the likely one, or else the list.
pub fn choices<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_LISTED: usize = 16;
    let candidates: Vec<&str> = candidates.into_iter().collect();
    if let Some(likely) = nearest(word, candidates.iter().copied()) {
        return format!("did you mean `{likely}`?");
    }
    let listed = candidates[..candidates.len().min(MOST_LISTED)].join("`, `");
    match candidates.len() {
        0 => "remove it".into(),
        1 => format!("use `{listed}`"),
        2..=MOST_LISTED => format!("use one of `{listed}`"),
        _ => format!("use one of `{listed}`, …"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn advice_passes_over_what_is_costly_to_compare() {
        let long = "a".repeat(101);
        assert_eq!(nearest("rat", [&long, "rate"]), Some("rate"));
        assert_eq!(nearest(&long, [&*long]), None);
        assert_eq!(
            nearest("rat", ["other"; 1000].into_iter().chain(["rate"])),
            None
        );
    }
}
