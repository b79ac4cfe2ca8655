//! Chooses the values that trials try. Internal to proa.
//!
//! Invariants:
//! - No clock, I/O or hidden randomness: a suggestion depends only on the seed, its
//!   index and the trials that the search was told of.
//! - No point is repeated while untried ones remain, running trials included.
//! - The cost of a suggestion is bounded, however long the history.

mod auto;
mod bayes;
mod bell;
mod budget;
mod cmaes;
mod condition;
mod dimension;
mod evidence;
mod gp;
mod history;
mod hyperband;
mod importance;
mod initial;
mod method;
mod nas;
mod numbering;
mod parameter;
mod pareto;
mod parzen;
mod pbt;
mod sampler;
mod search;
mod settings;
mod shuffle;
mod sobol;
mod space;
mod stopping;
mod tpe;
mod turn;
mod weighted;

pub use budget::default_trials;
pub use importance::importance;
pub use initial::MOST_INITIAL_POINTS;
pub use method::{ALGORITHMS, assigned_names};
pub use pareto::ParetoFront;
pub use search::{Asked, Outcome, Proposal, Search};
pub use space::Space;
pub use stopping::{MOST_PEERS, Stopper, Verdict};

type Rng = rand_chacha::ChaCha8Rng;
