//! Digests of files and folders, remembered for as long as a file is surely unchanged.

use std::collections::{HashMap, HashSet};
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sha2::{Digest, Sha256};

use super::mentions::{Language, Mentions};
use crate::{digest, lock};

/// A larger file, or the files of a larger folder, count by size and times.
const MAX_READ: u64 = 16 << 20;
pub const MAX_FILES: usize = 20_000;
const MAX_REMEMBERED: usize = 2 * MAX_FILES;
const MAX_REMEMBERED_SCRIPTS: usize = 2_000;
/// Running a program changes these, and nothing that it computes.
const UNCOUNTED: [&str; 3] = ["__pycache__", ".git", ".ipynb_checkpoints"];

/// The device and inode, the size, and the times of modification and change.
type Stamp = (u64, u64, u64, [i64; 4]);

/// No later change can leave the same stamp, since this waits out the file system's clock tick.
fn settled_stamp(file: &Metadata) -> Stamp {
    let tick = Duration::from_millis(if file.ctime_nsec() == 0 { 2000 } else { 15 });
    let changed = Duration::new(file.ctime().max(0).unsigned_abs(), file.ctime_nsec() as u32);
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    let left = (changed + tick).saturating_sub(now.unwrap_or_default());
    if left <= tick {
        std::thread::sleep(left);
    }
    let times = [
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec(),
    ];
    (file.dev(), file.ino(), file.len(), times)
}

#[derive(Default)]
pub struct Digests {
    contents: Mutex<HashMap<Stamp, String>>,
    scripts: Mutex<HashMap<(Stamp, Language), Arc<Mentions>>>,
}

impl Digests {
    /// By size and times alone.
    pub fn outline(file: &Metadata) -> String {
        digest(&settled_stamp(file))
    }

    pub fn file(&self, path: &Path, file: &Metadata) -> String {
        let stamp = settled_stamp(file);
        if let Some(known) = lock(&self.contents).get(&stamp) {
            return known.clone();
        }
        let Some(bytes) = read(path, file) else {
            return digest(&stamp);
        };
        let content = digest(&(hex::encode(Sha256::digest(bytes)), file.mode() & 0o100));
        remember(&self.contents, MAX_REMEMBERED, stamp, content)
    }

    pub fn mentions(
        &self,
        path: &Path,
        file: &Metadata,
        language: Language,
    ) -> Result<Arc<Mentions>, String> {
        let key = (settled_stamp(file), language);
        if let Some(known) = lock(&self.scripts).get(&key) {
            return Ok(known.clone());
        }
        let bytes = read(path, file)
            .ok_or_else(|| format!("the script {} is unreadable or over 16 MiB", path.display()))?;
        let mentions = Arc::new(Mentions::of(&String::from_utf8_lossy(&bytes), language));
        Ok(remember(
            &self.scripts,
            MAX_REMEMBERED_SCRIPTS,
            key,
            mentions,
        ))
    }

    /// Follows links. Gives `None` once it has met more entries than `budget`, which it lowers.
    pub fn folder(
        &self,
        top: &Path,
        is_left_out: impl Fn(&Path) -> bool,
        budget: &mut usize,
    ) -> Option<String> {
        let (mut pending, mut seen) = (vec![top.to_owned()], HashSet::new());
        let mut found: Vec<(PathBuf, Option<Metadata>)> = Vec::new();
        while let Some(folder) = pending.pop() {
            let entries = fs::read_dir(&folder).into_iter().flatten().flatten();
            let mut paths: Vec<PathBuf> = (entries.take(*budget + 1))
                .filter(|entry| !UNCOUNTED.iter().any(|name| entry.file_name() == *name))
                .map(|entry| entry.path())
                .collect();
            *budget = budget.checked_sub(paths.len() + 1)?;
            paths.sort();
            for path in paths {
                let real = path
                    .is_symlink()
                    .then(|| path.canonicalize().ok())
                    .flatten();
                if is_left_out(real.as_deref().unwrap_or(&path)) {
                    continue;
                }
                let entry = path.metadata().ok();
                if (entry.iter()).any(|one| one.is_dir() && seen.insert((one.dev(), one.ino()))) {
                    pending.push(path.clone());
                }
                found.push((path, entry.filter(Metadata::is_file)));
            }
        }
        let sizes = found
            .iter()
            .filter_map(|(_, file)| Some(file.as_ref()?.len()));
        let is_small = sizes.fold(0, u64::saturating_add) <= MAX_READ;
        let digests = found.iter().map(|(path, file)| {
            let content = file.as_ref().map(|file| match is_small {
                true => self.file(path, file),
                false => Digests::outline(file),
            });
            (path.as_os_str(), content)
        });
        Some(digest(&digests.collect::<Vec<_>>()))
    }
}

fn read(path: &Path, file: &Metadata) -> Option<Vec<u8>> {
    (file.len() <= MAX_READ).then(|| fs::read(path).ok())?
}

fn remember<K: Eq + std::hash::Hash, V: Clone>(
    memory: &Mutex<HashMap<K, V>>,
    most: usize,
    key: K,
    value: V,
) -> V {
    let mut memory = lock(memory);
    if memory.len() >= most {
        memory.clear();
    }
    memory.insert(key, value.clone());
    value
}
