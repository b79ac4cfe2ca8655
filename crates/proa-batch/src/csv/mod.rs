//! CSV, as people and spreadsheets save it.

mod layout;
mod survey;
mod write;

pub use survey::{Survey, is_missing};
pub use write::write;
