//! Parquet, one row group at a time.

mod read;
mod write;

pub use read::Reader;
pub use write::write;
