//! `proa backup` and `proa restore`: the state directory as one tar file.
//!
//! The databases are copied as they were at one instant, which is what a killed engine leaves.
//! The files follow, and are never older than the records that name them.

mod restore;
mod write;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use proa_artifacts::{Key, Store};
use proa_records::history::History;
use serde::{Deserialize, Serialize};

pub use restore::restore;
pub use write::backup;

const FORMAT: u32 = 1;
const MANIFEST: &str = "backup.json";
/// Without the last, the state directory counts as empty.
const DATABASES: [&str; 4] = ["series.db", "pipelines.db", "registry.db", "objects.db"];

/// It comes last in the file, and so shows that the file is whole.
#[derive(Serialize, Deserialize)]
struct Manifest {
    format: u32,
    /// The state directory as it was named, and with its links resolved. The records hold both.
    home: PathBuf,
    real_home: PathBuf,
    /// The stamps of the artifacts that were as their steps had left them.
    intact: BTreeSet<String>,
}

/// Of each artifact in the state directory `real_home`: its stamp in `history`, and its stamp now.
async fn stamps(history: &History, real_home: &Path) -> anyhow::Result<Vec<(String, String)>> {
    let (disk, mut found) = (Store::disk(), Vec::new());
    for (key, recorded) in history.stamps().await? {
        if Path::new("/").join(&key).starts_with(real_home)
            && let Ok(Some(now)) = disk.stamp(&Key::new(&key)?).await
        {
            found.push((recorded, now));
        }
    }
    Ok(found)
}
