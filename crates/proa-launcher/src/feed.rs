//! Where the reporter gets its samples, a batch at a time.

use std::io;

use jiff::Timestamp;
use proa_shim::collect::{MOST_BATCH_BYTES, Notes, Sample};

/// JSON spells a byte in up to six, and a batch holds up to two of these.
const MOST_BYTES: usize = MOST_BATCH_BYTES / 16;
/// A sample's time and punctuation.
const OVERHEAD: usize = 48;

/// A sample as it is sent.
pub type Entry = (Timestamp, String, String);

/// Cuts a value that no batch could hold.
pub fn entry(mut sample: Sample) -> Entry {
    let end = sample.value.floor_char_boundary(MOST_BYTES);
    sample.value.truncate(end);
    (sample.time, sample.name, sample.value)
}

/// Consecutive samples that fit in one batch.
pub struct Chunk {
    /// The position of the first among all of the feed's.
    pub first: u64,
    pub entries: Vec<Entry>,
    bytes: usize,
}

impl Chunk {
    pub fn at(first: u64) -> Chunk {
        Chunk {
            first,
            entries: Vec::new(),
            bytes: 0,
        }
    }

    pub fn push(&mut self, entry: Entry) {
        self.bytes += OVERHEAD + entry.1.len() + entry.2.len();
        self.entries.push(entry);
    }

    /// A chunk that is not full holds all that its feed had.
    pub fn is_full(&self) -> bool {
        self.bytes >= MOST_BYTES
    }

    pub fn end(&self) -> u64 {
        self.first + self.entries.len() as u64
    }
}

pub trait Feed: Send {
    fn next(&mut self) -> io::Result<Chunk>;

    /// The workload has ended, and what it wrote can all be read.
    fn close(&mut self) {}

    /// What was printed besides the wanted metrics. Asked after the last chunk.
    fn notes(&self) -> Notes;
}

/// For a workload that reports by itself, of which only the end is sent.
pub struct Nothing;

impl Feed for Nothing {
    fn next(&mut self) -> io::Result<Chunk> {
        Ok(Chunk::at(0))
    }

    fn notes(&self) -> Notes {
        Notes::default()
    }
}
