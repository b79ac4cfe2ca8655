//! Only Linux has mount namespaces.

use std::io;
use std::path::Path;

use crate::Container;

pub fn views_work() -> bool {
    false
}

pub(crate) fn enter(_: &Container, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
