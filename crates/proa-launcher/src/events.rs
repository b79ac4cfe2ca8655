//! Samples from a folder of event files, which is read from its start once the workload has ended.

use std::collections::VecDeque;
use std::io;

use proa_shim::collect::{Notes, Sample};
use proa_shim::events::EventFolder;

use crate::feed::{Chunk, Feed, entry};

pub struct Events {
    folder: EventFolder,
    ready: VecDeque<Sample>,
    taken: u64,
}

impl Events {
    pub fn new(folder: EventFolder) -> Events {
        Events {
            folder,
            ready: VecDeque::new(),
            taken: 0,
        }
    }
}

impl Feed for Events {
    fn next(&mut self) -> io::Result<Chunk> {
        let mut chunk = Chunk::at(self.taken);
        while !chunk.is_full() {
            if self.ready.is_empty() {
                let mut samples = Vec::new();
                self.folder.read(&mut samples);
                self.ready = samples.into();
            }
            let Some(sample) = self.ready.pop_front() else {
                break;
            };
            chunk.push(entry(sample));
        }
        self.taken = chunk.end();
        Ok(chunk)
    }

    fn close(&mut self) {
        self.folder.close();
        self.ready.clear();
        self.taken = 0;
    }

    fn notes(&self) -> Notes {
        self.folder.notes()
    }
}
