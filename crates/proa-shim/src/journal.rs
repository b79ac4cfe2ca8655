//! The one file that says whether a workload has run.
//!
//! Invariants:
//! - Its lock is held without a gap from before a shim exists until that shim
//!   is gone, since the descriptor itself travels to the shim.
//! - A shim appends a state before it runs anything. So whoever holds the lock
//!   of an empty journal knows that nothing has run and that nothing will.
//! - A record counts once its line end is written.

use std::fs::{File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::State;

const NAME: &str = "journal";
/// The last record lies within this many bytes of the end.
const TAIL: u64 = 4 << 20;

/// An empty journal, locked: the right to start its workload.
pub struct Journal(pub(crate) File);

pub enum Found {
    Unstarted(Journal),
    /// A shim is alive, or on its way.
    Held,
    Finished(State),
    /// It started, and its shim is gone without having seen the end.
    Lost(State),
}

impl Journal {
    /// Creates the journal if `folder`, which must exist, has none.
    pub fn open(folder: &Path) -> io::Result<Found> {
        let mut file = File::options()
            .read(true)
            .append(true)
            .create(true)
            .mode(0o600)
            .open(folder.join(NAME))?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(Found::Held),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        if file.metadata()?.len() == 0 {
            return Ok(Found::Unstarted(Journal(file)));
        }
        Ok(match last_state(&mut file)? {
            Some(state) if state.outcome.is_some() => Found::Finished(state),
            Some(state) => Found::Lost(state),
            None => {
                file.set_len(0)?;
                Found::Unstarted(Journal(file))
            }
        })
    }

    /// The latest state, without the lock.
    pub fn peek(folder: &Path) -> Option<State> {
        last_state(&mut File::open(folder.join(NAME)).ok()?).ok()?
    }
}

fn last_state(file: &mut File) -> io::Result<Option<State>> {
    file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(TAIL)))?;
    let mut tail = Vec::new();
    file.read_to_end(&mut tail)?;
    let mut lines = tail.rsplit(|&byte| byte == b'\n').skip(1).peekable();
    if lines.peek().is_none() {
        return Ok(None);
    }
    match lines.find_map(|line| serde_json::from_slice(line).ok()) {
        Some(state) => Ok(Some(state)),
        None => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "the journal is damaged",
        )),
    }
}

/// Standard output and error of one attempt. The last two attempts are kept.
pub fn log_path(folder: &Path, container: &str, attempt: u32) -> PathBuf {
    folder.join(format!("{container}.{attempt}.log"))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::{Outcome, line};

    #[test]
    fn the_lock_and_the_last_whole_record_decide() {
        let folder = tempfile::tempdir().unwrap();
        let open = || Journal::open(folder.path()).unwrap();
        let append = |bytes: &[u8]| {
            File::options()
                .append(true)
                .open(folder.path().join(NAME))
                .unwrap()
                .write_all(bytes)
                .unwrap()
        };
        let mut state = State {
            started: jiff::Timestamp::UNIX_EPOCH,
            memo: Default::default(),
            containers: Vec::new(),
            stopped: None,
            outcome: None,
            trace: Default::default(),
        };

        let first = open();
        assert!(matches!(
            (&first, open()),
            (Found::Unstarted(_), Found::Held)
        ));
        drop(first);
        append(&line(&state)[..20]);
        assert!(matches!(open(), Found::Unstarted(_)));
        append(&line(&state));
        state.outcome = Some(Outcome::Succeeded);
        append(&line(&state)[..20]);
        assert!(matches!(open(), Found::Lost(_)));
        append(&line(&state)[20..]);
        assert!(matches!(open(), Found::Finished(found) if found == state));
    }
}
