//! Places in a store. A key cannot lead out of the folder that it is joined to.

use std::fmt;

use crate::Error;

/// A relative path with no empty, `.` or `..` part.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(String);

impl Key {
    pub fn new(text: &str) -> Result<Self, Error> {
        let is_plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains('\0');
        if text.split('/').all(is_plain) {
            Ok(Self(text.into()))
        } else {
            Err(Error::BadKey(text.into()))
        }
    }

    /// An empty `relative` gives the key itself, as an [`Entry`](crate::Entry)'s path may be.
    pub fn join(&self, relative: &str) -> Result<Self, Error> {
        if relative.is_empty() {
            return Ok(self.clone());
        }
        Self::new(relative).map(|relative| Self(format!("{self}/{relative}")))
    }

    /// Whether this is `folder`, or below it.
    pub fn is_within(&self, folder: &Self) -> bool {
        let rest = self.0.strip_prefix(&folder.0);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
