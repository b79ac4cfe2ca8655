//! Samples that cannot be read again, kept on disk until the reporter takes them.
//!
//! Guarantees:
//! - Memory does not depend on how many samples wait.
//! - The file is emptied whenever the reporter has caught up.
//! - A failed write never reaches the workload; the reporter learns of it.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use proa_shim::collect::{Notes, Sample};

use crate::feed::{Chunk, Feed, entry};

pub struct Spool(Mutex<State>);

struct State {
    /// One entry a line, as JSON.
    file: File,
    written: u64,
    read: u64,
    /// How many samples have been taken.
    taken: u64,
    notes: Notes,
    failure: Option<io::Error>,
}

impl Spool {
    /// The file has no name: a container that is killed has failed, and its samples do not count.
    pub fn create(folder: &Path) -> anyhow::Result<Spool> {
        let file = tempfile::tempfile_in(folder)
            .with_context(|| format!("cannot write in PROA_STATE ({})", folder.display()))?;
        Ok(Spool(Mutex::new(State {
            file,
            written: 0,
            read: 0,
            taken: 0,
            notes: Notes::default(),
            failure: None,
        })))
    }

    pub fn append(&self, samples: &mut Vec<Sample>) {
        if samples.is_empty() {
            return;
        }
        let mut lines = Vec::new();
        for sample in samples.drain(..) {
            serde_json::to_writer(&mut lines, &entry(sample)).expect("a time and text are JSON");
            lines.push(b'\n');
        }
        let mut state = self.state();
        if state.failure.is_none() {
            match state.file.write_all_at(&lines, state.written) {
                Ok(()) => state.written += lines.len() as u64,
                Err(error) => state.failure = Some(error),
            }
        }
    }

    pub fn add_notes(&self, more: Notes) {
        let notes = &mut self.state().notes;
        for (known, more) in [
            (&mut notes.other_names, more.other_names),
            (&mut notes.near_misses, more.near_misses),
            (&mut notes.warnings, more.warnings),
        ] {
            for text in more {
                if !known.contains(&text) {
                    known.push(text);
                }
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Feed for Arc<Spool> {
    fn next(&mut self) -> io::Result<Chunk> {
        let state = &mut *self.state();
        if let Some(error) = &state.failure {
            let message = format!("cannot keep samples in PROA_STATE: {error}");
            return Err(io::Error::new(error.kind(), message));
        }
        let mut chunk = Chunk::at(state.taken);
        if state.written == 0 {
            return Ok(chunk);
        }
        let mut lines = BufReader::new(&state.file);
        lines.seek(SeekFrom::Start(state.read))?;
        let mut line = Vec::new();
        while state.read < state.written && !chunk.is_full() {
            line.clear();
            state.read += lines.read_until(b'\n', &mut line)? as u64;
            chunk.push(serde_json::from_slice(&line)?);
        }
        state.taken = chunk.end();
        if state.read == state.written {
            state.file.set_len(0)?;
            (state.read, state.written) = (0, 0);
        }
        Ok(chunk)
    }

    fn notes(&self) -> Notes {
        self.state().notes.clone()
    }
}
