//! What plugins answer.

use std::borrow::Cow;

/// The kind of an answer. The numbers are Kubernetes'.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Code {
    /// Go on.
    #[default]
    Success = 0,
    /// Something broke. The Pod is tried again after a backoff.
    Error = 1,
    /// The Pod does not fit, but evicting others might help.
    Unschedulable = 2,
    /// The Pod does not fit, and evicting others cannot help.
    UnschedulableAndUnresolvable = 3,
    /// The Pod waits at Permit. Plugins ask for this with
    /// [`PermitVerdict::Wait`](crate::PermitVerdict::Wait).
    Wait = 4,
    /// The plugin has nothing to do for this Pod. Valid at PreFilter, PreScore and Bind.
    Skip = 5,
    /// A rejection that is expected to pass, so the next attempt needs no backoff.
    Pending = 6,
}

impl Code {
    /// Whether the Pod was turned down, as opposed to accepted or met with an error.
    pub fn is_rejection(self) -> bool {
        matches!(
            self,
            Self::Unschedulable | Self::UnschedulableAndUnresolvable | Self::Pending
        )
    }
}

/// A code, with a message for the Pod's owner.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    code: Code,
    message: Cow<'static, str>,
}

impl Status {
    /// Go on.
    pub const SUCCESS: Self = Self {
        code: Code::Success,
        message: Cow::Borrowed(""),
    };
    /// Leave this plugin out.
    pub const SKIP: Self = Self {
        code: Code::Skip,
        message: Cow::Borrowed(""),
    };

    /// A literal message allocates nothing.
    pub fn new(code: Code, message: impl Into<Cow<'static, str>>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }

    /// The kind of answer.
    pub fn code(&self) -> Code {
        self.code
    }

    /// Empty on success.
    pub fn message(&self) -> &str {
        &self.message
    }

    /// Whether the code is [`Code::Success`].
    pub fn is_success(&self) -> bool {
        self.code == Code::Success
    }

    /// An error that names where this answer came from.
    pub(crate) fn into_error(self, plugin: &str, point: crate::ExtensionPoint) -> Self {
        let what = match self.code {
            Code::Error => "failed".into(),
            code => format!("answered {code:?}, which is not allowed there"),
        };
        let detail = if self.message.is_empty() { "" } else { ": " };
        Self::new(
            Code::Error,
            format!("{point:?} plugin {plugin} {what}{detail}{}", self.message),
        )
    }

    /// Success and rejections as they are; anything else as an error.
    pub(crate) fn checked(self, plugin: &str, point: crate::ExtensionPoint) -> Self {
        if self.is_success() || self.code.is_rejection() {
            self
        } else {
            self.into_error(plugin, point)
        }
    }
}

/// Counts why nodes were turned down. Only a reason's first use allocates.
#[derive(Debug, Default)]
pub struct Reasons {
    counts: Vec<(String, usize)>,
    latest: Option<usize>,
}

impl Reasons {
    /// Counts a reason against the node being filtered, which may have several.
    pub fn add(&mut self, reason: &str) {
        self.add_joined(reason, "");
    }

    /// Counts the reason made of `start` and `end`, such as `Insufficient ` and a resource.
    pub fn add_joined(&mut self, start: &str, end: &str) {
        self.add_times(start, end, 1);
    }

    /// Counts `reason`, and returns [`Code::UnschedulableAndUnresolvable`].
    pub fn unresolvable(&mut self, reason: &str) -> Code {
        self.add(reason);
        Code::UnschedulableAndUnresolvable
    }

    /// Counts `reason`, and returns [`Code::Unschedulable`].
    pub fn unschedulable(&mut self, reason: &str) -> Code {
        self.add(reason);
        Code::Unschedulable
    }

    /// For a filter whose PreFilter was disabled.
    pub(crate) fn unprepared(&mut self) -> Code {
        self.add("it needs its PreFilter");
        Code::Error
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &str> {
        self.counts.iter().map(|(reason, _)| reason.as_str())
    }

    pub(crate) fn add_times(&mut self, start: &str, end: &str, times: usize) {
        let known = self
            .counts
            .iter()
            .position(|(reason, _)| reason.strip_prefix(start) == Some(end));
        let index = known.unwrap_or_else(|| {
            self.counts.push((format!("{start}{end}"), 0));
            self.counts.len() - 1
        });
        self.counts[index].1 += times;
        self.latest = Some(index);
    }

    #[inline]
    pub(crate) fn forget_latest(&mut self) {
        self.latest = None;
    }

    /// The reason added last, unless it was forgotten.
    pub(crate) fn latest(&self) -> &str {
        self.latest.map_or("", |index| &self.counts[index].0)
    }

    /// Sorted as text, as Kubernetes does: `10 …` comes before `2 …`.
    pub(crate) fn summary(&self) -> String {
        let mut lines: Vec<String> = self
            .counts
            .iter()
            .map(|(reason, count)| format!("{count} {reason}"))
            .collect();
        lines.sort();
        lines.join(", ")
    }
}
