//! Turns what a workload prints into metric samples.
//!
//! Guarantees:
//! - The samples do not depend on how the bytes were split into chunks.
//! - Memory does not depend on the length of the output, or of a line.
//! - There is no clock and no I/O here: bytes and time are arguments.

mod batch;
mod filter;
mod json;
mod lines;
mod notes;
mod pairs;
mod plan;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use jiff::Timestamp;
use regex::bytes::Regex;

pub use batch::{Batch, BatchEnd, MOST_BATCH_BYTES, REPORT_PATH};
pub use filter::check_filter;
use lines::{Lines, Piece};
use notes::Notebook;
pub use plan::{Endpoint, FileFormat, Notes, Plan, Sample, Source};

/// A text line is read in windows of this size. A longer JSON line is skipped.
const WINDOW: usize = 1 << 20;
/// Windows share this much on each side of a cut, so no shorter match is torn.
const OVERLAP: usize = 16 << 10;

/// How to read a source. Compiling filters is slow and cloning is cheap.
#[derive(Clone, Debug)]
pub struct Grammar(Syntax);

#[derive(Clone, Debug)]
enum Syntax {
    Pairs,
    Filters(Arc<[Regex]>),
    Json,
}

impl Grammar {
    /// `None` for sources that are not text.
    pub fn of(source: &Source) -> Result<Option<Grammar>, String> {
        let syntax = match source {
            Source::Events { .. } | Source::Scrape(_) | Source::Custom { .. } | Source::Push => {
                return Ok(None);
            }
            Source::File {
                format: FileFormat::Json,
                ..
            } => Syntax::Json,
            Source::StdOut { filters } | Source::File { filters, .. } => match filters.as_slice() {
                [] => Syntax::Pairs,
                _ => Syntax::Filters(
                    filters
                        .iter()
                        .map(|f| filter::compile(f))
                        .collect::<Result<_, _>>()?,
                ),
            },
        };
        Ok(Some(Grammar(syntax)))
    }
}

/// Reads one stream from its start.
pub struct Collector {
    lines: Lines,
    reader: Reader,
}

impl Collector {
    pub fn new(grammar: Grammar, metrics: &[String]) -> Collector {
        let scanners = match &grammar.0 {
            Syntax::Filters(filters) => filters.len(),
            Syntax::Pairs | Syntax::Json => 1,
        };
        Collector {
            lines: Lines::default(),
            reader: Reader {
                syntax: grammar.0,
                wanted: metrics.to_vec(),
                notes: Notebook::new(metrics),
                resume: vec![0; scanners],
                printed_time: None,
            },
        }
    }

    /// Appends the samples of every line that `bytes` completes. A line that
    /// carries no time of its own gets `now`.
    pub fn feed(&mut self, bytes: &[u8], now: Timestamp, out: &mut Vec<Sample>) {
        self.lines
            .feed(bytes, |piece| self.reader.read(piece, now, out));
    }

    /// Reads a last line that has no line end.
    pub fn finish(&mut self, now: Timestamp, out: &mut Vec<Sample>) {
        self.feed(b"\n", now, out);
    }

    /// Up to 20 names that had a value and were not asked for, and text such as `loss: 0.5`
    /// that names a wanted metric which has no value yet.
    pub fn notes(&self) -> Notes {
        Notes {
            other_names: self.reader.notes.seen().to_vec(),
            near_misses: self.reader.notes.near_misses(),
            warnings: Vec::new(),
        }
    }
}

struct Reader {
    syntax: Syntax,
    wanted: Vec<String>,
    notes: Notebook,
    /// Where each scanner goes on in the next window of the same line.
    resume: Vec<usize>,
    printed_time: Option<Timestamp>,
}

impl Reader {
    fn read(&mut self, piece: Piece<'_>, now: Timestamp, out: &mut Vec<Sample>) {
        let mut text = piece.text;
        if piece.first {
            if piece.last {
                text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
            }
            self.resume.fill(0);
            self.printed_time = leading_time(text);
        }
        let end = if piece.last {
            text.len()
        } else {
            text.len() - OVERLAP
        };
        let dropped = text.len().saturating_sub(2 * OVERLAP);
        let (wanted, notes) = (&self.wanted, &mut self.notes);
        let mut found = |name: &[u8], value: &[u8], time: Option<Timestamp>| match wanted
            .iter()
            .position(|w| w.as_bytes() == name)
        {
            Some(index) => {
                notes.saw_value(index);
                out.push(Sample {
                    name: wanted[index].clone(),
                    value: String::from_utf8_lossy(value).into_owned(),
                    time: time.unwrap_or(now),
                });
            }
            None => notes.saw(name),
        };
        let time = self.printed_time;
        match &self.syntax {
            Syntax::Pairs => {
                pairs::scan(text, self.resume[0]..end, wanted, |name, value| {
                    found(name, value, time)
                });
                self.resume[0] = OVERLAP;
            }
            Syntax::Filters(filters) => {
                for (regex, resume) in filters.iter().zip(&mut self.resume) {
                    let next = filter::scan(regex, text, *resume..end, |name, value| {
                        found(name, value, time)
                    });
                    *resume = next.saturating_sub(dropped);
                }
            }
            Syntax::Json if piece.first && piece.last => json::scan(text, found),
            Syntax::Json => {}
        }
        self.notes.look_for_near_misses(text);
    }
}

fn leading_time(line: &[u8]) -> Option<Timestamp> {
    if line.get(4) != Some(&b'-') || !matches!(line.get(10), Some(b'T' | b't')) {
        return None;
    }
    let word = line.split(|&byte| byte == b' ').next()?;
    str::from_utf8(word).ok()?.parse().ok()
}
