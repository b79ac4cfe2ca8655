//! Watches, per-object workers, repeatable writes, the Lease, and the way to proa's routes on a
//! cluster. Internal to proa.
//!
//! Watches, workers and writes know no particular kind, and not where their API server runs.

mod installation;
mod lease;
mod locks;
mod pages;
mod watches;
mod workers;
mod writes;

pub use installation::{Installation, Need, Unreachable};
pub use lease::{Leadership, LeaseTerms};
pub use locks::Locks;
pub use pages::Pages;
pub use watches::{Census, Change, Watches, changes};
pub use workers::Workers;
pub use writes::{
    Created, child_meta, controller_uid, create_child, delete, error_text, is_refusal, is_status,
    now, patch_own_status, patch_status, replacing, retrying, set_status,
};
