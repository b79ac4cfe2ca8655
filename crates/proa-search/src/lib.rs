//! Chooses the values that trials try. Internal to proa.
//!
//! Invariants:
//! - No clock, I/O or hidden randomness: a suggestion depends only on the seed, its
//!   index and the trials that the search was told of.
//! - No point is repeated while untried ones remain, running trials included.
//! - The cost of a suggestion is bounded, however long the history.

mod dimension;
mod history;
mod method;
mod parzen;
mod search;
mod shuffle;
mod space;
mod tpe;

pub use method::{ALGORITHMS, Method};
pub use search::Search;
pub use space::Space;

type Rng = rand_chacha::ChaCha8Rng;
