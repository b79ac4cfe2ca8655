//! Samples from a metrics file, which is its own spool.
//!
//! Programs rewrite such files, so one that shrinks is read from its start, and so is every
//! file once the workload has ended. The later reading replaces the earlier in proa's records.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use jiff::Timestamp;
use proa_shim::collect::{Collector, Grammar, Notes, Sample};

use crate::feed::{Chunk, Feed, entry};

const READ_BYTES: u64 = 64 << 10;

pub struct MetricsFile {
    path: PathBuf,
    grammar: Grammar,
    metrics: Vec<String>,
    is_closed: bool,
    reading: Reading,
}

/// One pass over the file.
struct Reading {
    collector: Collector,
    offset: u64,
    /// Read, and not yet taken.
    ready: VecDeque<Sample>,
    taken: u64,
}

impl Reading {
    fn new(grammar: &Grammar, metrics: &[String]) -> Reading {
        Reading {
            collector: Collector::new(grammar.clone(), metrics),
            offset: 0,
            ready: VecDeque::new(),
            taken: 0,
        }
    }
}

impl MetricsFile {
    pub fn new(path: PathBuf, grammar: Grammar, metrics: &[String]) -> MetricsFile {
        MetricsFile {
            reading: Reading::new(&grammar, metrics),
            path,
            grammar,
            metrics: metrics.to_vec(),
            is_closed: false,
        }
    }

    fn start_again(&mut self) {
        self.reading = Reading::new(&self.grammar, &self.metrics);
    }

    /// The file and its length, if a regular file is there.
    fn open(&self) -> io::Result<Option<(File, u64)>> {
        // Opening a pipe that the workload has put there must not block.
        let mut options = File::options();
        options.read(true).custom_flags(nix::libc::O_NONBLOCK);
        let file = match options.open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other?,
        };
        let metadata = file.metadata()?;
        Ok(metadata.is_file().then_some((file, metadata.len())))
    }

    /// Reads until a sample is ready or the file ends. An error loses nothing.
    fn read(&mut self) -> io::Result<()> {
        let Some((file, length)) = self.open()? else {
            return Ok(());
        };
        if length < self.reading.offset {
            self.start_again();
        }
        let reading = &mut self.reading;
        let (mut buffer, mut samples) = (Vec::new(), Vec::new());
        while samples.is_empty() && reading.offset < length {
            buffer.resize(READ_BYTES.min(length - reading.offset) as usize, 0);
            file.read_exact_at(&mut buffer, reading.offset)?;
            reading.offset += buffer.len() as u64;
            (reading.collector).feed(&buffer, Timestamp::now(), &mut samples);
        }
        if self.is_closed && reading.offset == length {
            reading.collector.finish(Timestamp::now(), &mut samples);
        }
        reading.ready.extend(samples);
        Ok(())
    }
}

impl Feed for MetricsFile {
    fn next(&mut self) -> io::Result<Chunk> {
        let mut chunk = Chunk::at(self.reading.taken);
        while !chunk.is_full() {
            if self.reading.ready.is_empty()
                // Until the end, the workload may still be setting the file up.
                && let (Err(error), true) = (self.read(), self.is_closed)
            {
                let message = format!("cannot read {}: {error}", self.path.display());
                return Err(io::Error::new(error.kind(), message));
            }
            if self.reading.taken != chunk.end() {
                chunk = Chunk::at(self.reading.taken);
            }
            let Some(sample) = self.reading.ready.pop_front() else {
                break;
            };
            chunk.push(entry(sample));
            self.reading.taken += 1;
        }
        Ok(chunk)
    }

    fn close(&mut self) {
        self.is_closed = true;
        self.start_again();
    }

    fn notes(&self) -> Notes {
        self.reading.collector.notes()
    }
}
