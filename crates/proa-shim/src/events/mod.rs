//! Reads the scalars of a folder of TensorBoard event files, as they grow.
//!
//! Guarantees:
//! - After [`EventFolder::close`], the samples and their order depend only on the files.
//! - Memory does not depend on the size of a file.

mod record;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use walkdir::WalkDir;

use crate::collect::{Notes, Sample};
use record::Frame;

const MOST_ENTRIES: usize = 100_000;
const BATCH_SAMPLES: usize = 10_000;
const MOST_NOTED: usize = 20;
/// A file's time comes from a clock that lags by up to a tick.
const CLOCK_TICK: Duration = Duration::from_millis(20);

pub struct EventFolder {
    root: PathBuf,
    /// The same folder as the workload sees it, which a metric's name may end in.
    seen_as: PathBuf,
    /// Older files are those of another trial, or of an attempt that failed.
    since: SystemTime,
    /// How far each file has been read.
    offsets: BTreeMap<PathBuf, u64>,
    wanted: Vec<Wanted>,
    other_tags: BTreeSet<String>,
    troubles: BTreeSet<String>,
}

#[derive(Default)]
struct Wanted {
    name: String,
    /// The folders where a tag of just this name was found.
    folders: BTreeSet<PathBuf>,
    /// The longer tags that start with it.
    longer: BTreeSet<String>,
    /// The one of those that stands in for it.
    stand_in: Option<String>,
}

impl EventFolder {
    /// `started` is when the workload began.
    pub fn new(root: &Path, seen_as: &Path, metrics: &[String], started: SystemTime) -> Self {
        let wanted = |name: &String| Wanted {
            name: name.clone(),
            ..Wanted::default()
        };
        Self {
            root: root.into(),
            seen_as: seen_as.into(),
            since: started - CLOCK_TICK,
            offsets: BTreeMap::new(),
            wanted: metrics.iter().map(wanted).collect(),
            other_tags: BTreeSet::new(),
            troubles: BTreeSet::new(),
        }
    }

    /// Appends the next samples. Says whether they are all that there are for now.
    pub fn read(&mut self, out: &mut Vec<Sample>) -> bool {
        let full = out.len() + BATCH_SAMPLES;
        for (path, length) in self.files() {
            if let Err(error) = self.read_file(&path, length, full, out) {
                self.note_trouble(&path, &format!("cannot be read: {error}"));
            }
            if out.len() >= full {
                return false;
            }
        }
        true
    }

    /// The workload has ended. Reading starts again, now that it is known which tags there are.
    pub fn close(&mut self) {
        while !self.read(&mut Vec::new()) {}
        for wanted in &mut self.wanted {
            let is_clear = wanted.folders.is_empty() && wanted.longer.len() == 1;
            wanted.stand_in = wanted.longer.first().filter(|_| is_clear).cloned();
        }
        self.offsets.clear();
        self.troubles.clear();
    }

    pub fn notes(&self) -> Notes {
        let mut warnings: Vec<String> = self.troubles.iter().cloned().collect();
        for Wanted {
            name,
            folders,
            stand_in,
            ..
        } in &self.wanted
        {
            if let Some(tag) = stand_in {
                warnings.push(format!(
                    "`{name}` was read from `{tag}`, the only tag that starts so; only a whole name is read while the trial runs"
                ));
            } else if let Some(last) = folders.last().filter(|_| folders.len() > 1) {
                let folder = last.file_name().unwrap_or_default().display();
                warnings.push(format!("`{name}` mixes the values of several folders; name one, as in `{folder}/{name}`"));
            }
        }
        let longer = self.wanted.iter().flat_map(|wanted| &wanted.longer);
        let others: BTreeSet<_> = longer.chain(&self.other_tags).cloned().collect();
        Notes {
            other_names: others.into_iter().collect(),
            warnings,
            ..Notes::default()
        }
    }

    /// Each event file below the root with its length, in the order of their names.
    fn files(&mut self) -> Vec<(PathBuf, u64)> {
        let mut entries = WalkDir::new(&self.root)
            .sort_by_file_name()
            .into_iter()
            .flatten();
        let describe = |entry: walkdir::DirEntry| {
            entry
                .file_name()
                .to_str()
                .filter(|name| name.contains("tfevents"))?;
            let about = entry.metadata().ok().filter(|about| about.is_file())?;
            // Unlike the time of its last write, this is new for a file that was copied in.
            let changed = Duration::new(about.ctime().unsigned_abs(), about.ctime_nsec() as u32);
            (SystemTime::UNIX_EPOCH + changed >= self.since)
                .then(|| (entry.into_path(), about.len()))
        };
        let files = entries
            .by_ref()
            .take(MOST_ENTRIES)
            .filter_map(describe)
            .collect();
        if entries.next().is_some() {
            self.troubles.insert(format!(
                "only the first {MOST_ENTRIES} files of the folder were searched"
            ));
        }
        files
    }

    fn read_file(
        &mut self,
        path: &Path,
        length: u64,
        full: usize,
        out: &mut Vec<Sample>,
    ) -> io::Result<()> {
        let mut offset = self.offsets.get(path).copied().unwrap_or(0);
        if offset >= length {
            return Ok(());
        }
        // The workload may just have put a pipe there.
        let mut file = File::options()
            .read(true)
            .custom_flags(libc::O_NONBLOCK)
            .open(path)?;
        file.seek(SeekFrom::Start(offset))?;
        let mut file = BufReader::new(file);
        let seen = self.seen(path);
        let folder = seen.parent().unwrap_or(&seen);
        while offset < length && out.len() < full {
            offset += match record::read(&mut file, length - offset)? {
                Frame::Whole(size, event) => {
                    for (tag, value) in event.scalars() {
                        let sample = |name| Sample {
                            name,
                            value: value.clone(),
                            time: event.time(),
                        };
                        out.extend(self.names_of(folder, tag).into_iter().map(sample));
                    }
                    size
                }
                Frame::Damaged(size) => {
                    self.note_trouble(path, "has a damaged record, or one of over 100,000 values");
                    size
                }
                Frame::Lost => {
                    self.note_trouble(path, &format!("is no event file from byte {offset} on"));
                    u64::MAX - offset
                }
                Frame::Partial => break,
            };
            match self.offsets.get_mut(path) {
                Some(known) => *known = offset,
                None => _ = self.offsets.insert(path.into(), offset),
            }
        }
        Ok(())
    }

    /// The wanted metrics that `tag` gives a value, in a file of `folder`.
    fn names_of(&mut self, folder: &Path, tag: &str) -> Vec<String> {
        let mut names = Vec::new();
        for wanted in &mut self.wanted {
            let name = &wanted.name;
            // A tag may hold slashes too, so each of them may be where the folder ends.
            let cuts = name.match_indices('/').map(|(at, _)| name.split_at(at + 1));
            let in_folder = cuts.filter(|(before, _)| folder.ends_with(before));
            let readings: Vec<&str> = in_folder.map(|(_, after)| after).chain([&**name]).collect();
            if readings.contains(&tag) {
                remember(&mut wanted.folders, folder);
            } else if readings.iter().any(|start| tag.starts_with(start)) {
                remember(&mut wanted.longer, tag);
                if wanted.stand_in.as_deref() != Some(tag) {
                    continue;
                }
            } else {
                continue;
            }
            names.push(name.clone());
        }
        if names.is_empty() && tag.len() <= 200 {
            remember(&mut self.other_tags, tag);
        }
        names
    }

    fn seen(&self, path: &Path) -> PathBuf {
        self.seen_as
            .join(path.strip_prefix(&self.root).unwrap_or(path))
    }

    fn note_trouble(&mut self, path: &Path, what: &str) {
        let trouble = format!("{} {what}", self.seen(path).display());
        remember(&mut self.troubles, &*trouble);
    }
}

fn remember<T: Ord + ToOwned<Owned: Ord> + ?Sized>(known: &mut BTreeSet<T::Owned>, new: &T) {
    if known.len() < MOST_NOTED && !known.contains(new) {
        known.insert(new.to_owned());
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::record::framed;
    use super::*;

    /// The values of `metric` in the end, and the warnings.
    fn collect(files: &[(&str, Vec<u8>)], metric: &str) -> (Vec<String>, String) {
        let root = tempfile::tempdir().unwrap();
        for (folder, bytes) in files {
            fs::create_dir_all(root.path().join(folder)).unwrap();
            fs::write(
                root.path().join(folder).join("events.out.tfevents.1"),
                bytes,
            )
            .unwrap();
        }
        let mut folder = EventFolder::new(
            root.path(),
            "/logs".as_ref(),
            &[metric.into()],
            SystemTime::UNIX_EPOCH + CLOCK_TICK,
        );
        folder.close();
        let mut samples = Vec::new();
        assert!(folder.read(&mut samples));
        (
            samples.into_iter().map(|sample| sample.value).collect(),
            folder.notes().warnings.join("; "),
        )
    }

    #[test]
    fn a_metric_names_a_whole_tag_or_the_only_one_that_starts_so() {
        let files = [
            (
                "",
                [
                    framed("acc_top5", 0.9),
                    framed("acc", 0.6),
                    framed("val/loss", 2.0),
                ]
                .concat(),
            ),
            (
                "test",
                [
                    framed("f1_macro", 0.1),
                    framed("f1_micro", 0.2),
                    framed("epoch_loss", 3.0),
                ]
                .concat(),
            ),
            ("train", framed("epoch_loss", 4.0)),
        ];
        for (metric, values, warning) in [
            ("acc", &["0.6"][..], ""),
            ("logs/acc", &["0.6"], ""),
            ("val/loss", &["2.0"], ""),
            ("loss", &[], ""),
            ("train/epoch_loss", &["4.0"], ""),
            ("rain/epoch_loss", &[], ""),
            ("epoch_loss", &["3.0", "4.0"], "as in `train/epoch_loss`"),
            ("acc_top", &["0.9"], "read from `acc_top5`"),
            ("f1", &[], ""),
        ] {
            let (found, warnings) = collect(&files, metric);
            assert_eq!(found, values, "{metric}");
            assert!(
                warnings.contains(warning) && warnings.is_empty() == warning.is_empty(),
                "{metric}: {warnings}"
            );
        }
    }

    #[test]
    fn no_cut_or_changed_byte_gives_a_wrong_value() {
        let whole = [framed("a", 1.0), framed("a", 2.0)].concat();
        for at in 0..whole.len() {
            let in_first = at < whole.len() / 2;
            let (values, warnings) = collect(&[("", whole[..at].to_vec())], "a");
            assert_eq!(
                (values.len(), &*warnings),
                (usize::from(!in_first), ""),
                "cut at {at}"
            );

            let mut changed = whole.clone();
            changed[at] ^= 0x40;
            let (values, warnings) = collect(&[("", changed)], "a");
            let intact = if in_first { "2.0" } else { "1.0" };
            assert!(
                values.iter().all(|value| value == intact) && !warnings.is_empty(),
                "byte {at}"
            );
        }
    }

    #[test]
    fn a_growing_file_gives_each_value_once_and_a_failed_attempts_file_none() {
        let root = tempfile::tempdir().unwrap();
        let (path, stale) = (
            root.path().join("tfevents.2"),
            root.path().join("tfevents.1"),
        );
        fs::write(&stale, framed("a", 0.0)).unwrap();
        std::thread::sleep(2 * CLOCK_TICK);
        let whole = [framed("a", 1.0), framed("a", 2.0)].concat();
        let mut folder =
            EventFolder::new(root.path(), root.path(), &["a".into()], SystemTime::now());
        let mut samples = Vec::new();
        for length in 0..=whole.len() {
            fs::write(&path, &whole[..length]).unwrap();
            folder.read(&mut samples);
        }
        assert_eq!(
            samples
                .iter()
                .map(|sample| &*sample.value)
                .collect::<Vec<_>>(),
            ["1.0", "2.0"]
        );
    }
}
