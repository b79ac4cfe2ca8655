//! Names that derive from an Experiment's UID and a trial's index.
//!
//! A decision repeated after a crash names the same Trial, so it cannot start a second one.

use kube::ResourceExt;
use proa_api::katib::Experiment;
use sha2::{Digest, Sha256};

/// `<experiment>-<three letters>`; the index follows in five or more digits, so names sort
/// in order of creation. The letters tell apart Experiments that had the same name.
#[derive(Clone, Debug)]
pub struct TrialNames(String);

impl TrialNames {
    pub fn of(experiment: &Experiment) -> Self {
        // Without vowels they spell no words.
        const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz";
        let bytes = default_seed(experiment).to_le_bytes();
        let letters: String = bytes[..3]
            .iter()
            .map(|byte| char::from(LETTERS[usize::from(*byte) % LETTERS.len()]))
            .collect();
        Self(format!("{}-{letters}", experiment.name_any()))
    }

    pub fn name(&self, index: u32) -> String {
        format!("{}{index:05}", self.0)
    }

    /// A name for something else that the Experiment makes.
    pub fn sibling(&self, what: &str) -> String {
        format!("{}-{what}", self.0)
    }

    pub fn index(&self, name: &str) -> Option<u32> {
        name.strip_prefix(&self.0)?.parse().ok()
    }
}

/// The seed of an Experiment that names none: the same after every restart.
pub fn default_seed(experiment: &Experiment) -> u64 {
    let digest = Sha256::digest(experiment.uid().unwrap_or_default());
    u64::from_le_bytes(*digest.first_chunk().expect("a digest has 32 bytes"))
}
