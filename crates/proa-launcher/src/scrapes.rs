//! Samples from a Prometheus page. A thread of their own keeps looking while proa is away.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use proa_shim::collect::Notes;
use proa_shim::scrape::Scraper;

use crate::feed::{Chunk, Feed};
use crate::spool::Spool;

pub struct Scrapes {
    spool: Arc<Spool>,
    /// Dropping the sender ends the thread.
    scraping: Option<(Sender<()>, JoinHandle<()>)>,
}

impl Scrapes {
    pub fn start(mut scraper: Scraper, interval: Duration, spool: Spool) -> Scrapes {
        let (spool, (stop, stopped)) = (Arc::new(spool), channel());
        let shared = spool.clone();
        let thread = thread::spawn(move || {
            let mut samples = Vec::new();
            while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                scraper.scrape(&mut samples);
                shared.append(&mut samples);
            }
            shared.add_notes(scraper.notes());
        });
        Scrapes {
            spool,
            scraping: Some((stop, thread)),
        }
    }
}

impl Feed for Scrapes {
    fn next(&mut self) -> io::Result<Chunk> {
        self.spool.next()
    }

    fn close(&mut self) {
        if let Some((stop, thread)) = self.scraping.take() {
            drop(stop);
            thread.join().expect("scraping does not panic");
        }
    }

    fn notes(&self) -> Notes {
        self.spool.notes()
    }
}
