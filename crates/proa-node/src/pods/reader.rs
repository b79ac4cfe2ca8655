//! Reads one attempt's samples from their source, a bounded batch at a time.

use std::fs::File;
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use jiff::Timestamp;
use proa_shim::collect::{Collector, Grammar, Notes, Sample};
use proa_shim::events::EventFolder;
use proa_shim::is_out_of_files;
use proa_shim::scrape::Scraper;

use crate::{await_files, blocking};

/// Less than this is parsed sooner than it is handed to another thread.
const INLINE_BYTES: u64 = 16 << 10;
const CHUNK_BYTES: u64 = 64 << 10;
const BATCH_BYTES: u64 = 8 << 20;
const BATCH_SAMPLES: usize = 10_000;

pub enum Reader {
    Text(Text),
    Events(EventFolder),
    Page(Scraper),
}

impl Reader {
    /// Begins a round of [`Self::next`]. Says whether that gives the samples from the first again.
    pub async fn look(mut self, is_final: bool) -> (Self, bool) {
        let starts_again = match &mut self {
            Self::Text(text) => text.look(is_final),
            Self::Events(_) => is_final,
            Self::Page(_) => false,
        };
        match self {
            Self::Events(mut folder) if is_final => {
                blocking(move || {
                    folder.close();
                    (Self::Events(folder), starts_again)
                })
                .await
            }
            _ => (self, starts_again),
        }
    }

    /// The next samples, and whether they end the round.
    pub async fn next(mut self, is_final: bool) -> (Self, Vec<Sample>, bool) {
        let is_quick =
            matches!(&self, Self::Text(text) if text.length - text.offset <= INLINE_BYTES);
        let read = move || {
            let mut samples = Vec::new();
            let is_last = match &mut self {
                Self::Text(text) => text.read(is_final, &mut samples),
                Self::Events(folder) => Ok(folder.read(&mut samples)),
                // By now the port may be another trial's.
                Self::Page(_) if is_final => Ok(true),
                Self::Page(scraper) => {
                    scraper.scrape(&mut samples);
                    Ok(true)
                }
            };
            (self, samples, is_last)
        };
        let (reader, samples, is_last) = if is_quick {
            read()
        } else {
            blocking(read).await
        };
        if let Err(error) = &is_last {
            await_files(error).await;
        }
        (reader, samples, is_last.unwrap_or(false))
    }

    pub fn notes(&self) -> Notes {
        match self {
            Self::Text(text) => text.collector.notes(),
            Self::Events(folder) => folder.notes(),
            Self::Page(scraper) => scraper.notes(),
        }
    }
}

/// A log or a metrics file.
pub struct Text {
    path: PathBuf,
    /// Programs rewrite a metrics file, so what was read of it may be stale in the end.
    may_be_rewritten: bool,
    grammar: Grammar,
    metrics: Vec<String>,
    collector: Collector,
    offset: u64,
    length: u64,
    last_time: Timestamp,
}

impl Text {
    pub fn new(
        path: PathBuf,
        may_be_rewritten: bool,
        grammar: Grammar,
        metrics: &[String],
    ) -> Self {
        Self {
            path,
            may_be_rewritten,
            collector: Collector::new(grammar.clone(), metrics),
            grammar,
            metrics: metrics.to_vec(),
            offset: 0,
            length: 0,
            last_time: Timestamp::MIN,
        }
    }

    /// The latest value is the one with the greatest time, so times must not follow a clock back.
    fn now(&mut self) -> Timestamp {
        self.last_time = self.last_time.max(Timestamp::now());
        self.last_time
    }

    fn look(&mut self, is_final: bool) -> bool {
        let file = self.path.metadata().ok().filter(|file| file.is_file());
        self.length = file.map_or(0, |file| file.len());
        let starts_again = self.offset > self.length || is_final && self.may_be_rewritten;
        if starts_again {
            (self.offset, self.collector) =
                (0, Collector::new(self.grammar.clone(), &self.metrics));
        }
        starts_again
    }

    /// What cannot be read is skipped, so that the Pod can end. Only a lack of descriptors,
    /// which passes, is an error.
    fn read(&mut self, is_final: bool, samples: &mut Vec<Sample>) -> io::Result<bool> {
        if self.offset < self.length
            && let Err(error) = self.read_to(self.length.min(self.offset + BATCH_BYTES), samples)
        {
            if is_out_of_files(&error) {
                return Err(error);
            }
            tracing::warn!(
                "could not read metrics from {}: {error}",
                self.path.display()
            );
            self.offset = self.length;
        }
        let is_last = self.offset >= self.length;
        if is_last && is_final {
            let now = self.now();
            self.collector.finish(now, samples);
        }
        Ok(is_last)
    }

    fn read_to(&mut self, end: u64, samples: &mut Vec<Sample>) -> io::Result<()> {
        // This never blocks, even if the workload has just put a pipe there.
        let file = File::options()
            .read(true)
            .custom_flags(nix::libc::O_NONBLOCK)
            .open(&self.path)?;
        let mut buffer = vec![0; CHUNK_BYTES.min(end - self.offset) as usize];
        while self.offset < end && samples.len() < BATCH_SAMPLES {
            let chunk = &mut buffer[..CHUNK_BYTES.min(end - self.offset) as usize];
            file.read_exact_at(chunk, self.offset)?;
            let now = self.now();
            self.collector.feed(chunk, now, samples);
            self.offset += chunk.len() as u64;
        }
        Ok(())
    }
}
