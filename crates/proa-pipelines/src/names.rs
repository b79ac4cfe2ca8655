//! Names that derive from a Run's UID, so that a step repeated after a crash finds its objects.

use kube::ResourceExt;
use kube::api::ListParams;
use proa_api::keys;
use proa_api::pipelines::Run;
use sha2::{Digest, Sha256};

/// With them, a Pod's name is a DNS label up to its ten-thousandth attempt.
const MOST_RUN_CHARS: usize = 22;
const MOST_STEP_CHARS: usize = 22;
/// About 56 bits: a million steps are very unlikely to collide.
const SUFFIX_CHARS: usize = 12;

pub struct StepNames {
    pub task_run: String,
    /// What placeholders call the task's UUID.
    pub uid: String,
    /// Starts the names of its folders and logs, in the run's folder.
    stem: String,
}

impl StepNames {
    pub fn of(run: &Run, path: &str) -> Self {
        let seed = format!("{}\0{}\0{path}", uid(run), run.spec.retries);
        let hash: [u8; 32] = Sha256::digest(seed).into();
        let step = path.rsplit('/').next().unwrap_or(path);
        let stem = format!(
            "{}-{}",
            word(step, MOST_STEP_CHARS, "step"),
            letters(&hash[16..16 + SUFFIX_CHARS])
        );
        let uid = uuid::Builder::from_random_bytes(*hash.first_chunk().expect("32 bytes"));
        Self {
            task_run: format!("{}-{stem}", word(&run.name_any(), MOST_RUN_CHARS, "run")),
            uid: uid.into_uuid().to_string(),
            stem,
        }
    }

    /// Attempts count from 1.
    pub fn pod(&self, attempt: u32) -> String {
        format!("{}-{attempt}", self.task_run)
    }

    pub fn folder(&self, attempt: u32) -> String {
        format!("{}-{attempt}", self.stem)
    }
}

/// The name of what a run has one of, such as its folder.
pub fn unique(run: &Run) -> String {
    format!(
        "{}-{}",
        run.name_any(),
        letters(&Sha256::digest(uid(run))[..8])
    )
}

/// Selects a run's TaskRuns and Pods.
pub fn children(name: &str, uid: &str) -> ListParams {
    let labels = format!("{}={name},{}={uid}", keys::RUN_LABEL, keys::RUN_UID_LABEL);
    ListParams::default().labels(&labels)
}

/// `text` as part of a DNS label, or `otherwise` if nothing of it is left.
pub fn word(text: &str, most: usize, otherwise: &str) -> String {
    let parts = text.split(|c: char| !c.is_ascii_alphanumeric());
    let mut word = (parts.filter(|part| !part.is_empty()))
        .collect::<Vec<_>>()
        .join("-")
        .to_ascii_lowercase();
    word.truncate(most);
    match word.trim_end_matches('-') {
        "" => otherwise.into(),
        word => word.into(),
    }
}

fn uid(run: &Run) -> &str {
    run.metadata.uid.as_deref().unwrap_or_default()
}

/// Without vowels they spell no words.
fn letters(bytes: &[u8]) -> String {
    const LETTERS: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";
    let letter = |byte: &u8| char::from(LETTERS[usize::from(*byte) % LETTERS.len()]);
    bytes.iter().map(letter).collect()
}

#[cfg(test)]
mod tests {
    use proa_api::metadata::is_dns_label;

    use super::*;

    #[test]
    fn every_step_has_a_valid_name_of_its_own() {
        let mut run = Run::new(&"a.b".repeat(21), Default::default());
        run.metadata.uid = Some("1".into());
        let long = "x".repeat(300);
        let paths = ["train", "a/train", "loop[1]/train", "Größe 1", "…", &long];
        let mut names: Vec<String> = Vec::new();
        for retries in [0, 1] {
            run.spec.retries = retries;
            names.extend(paths.map(|path| StepNames::of(&run, path).pod(9999)));
        }
        assert!(names.iter().all(|name| is_dns_label(name)), "{names:?}");
        names.sort();
        names.dedup();
        assert_eq!(names.len(), 2 * paths.len());
    }
}
