//! Gives an idle engine's free memory back, which the allocator does only while it is being used.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use tokio::runtime::Handle;
use tokio::time::sleep;

use super::Parts;

const PERIOD: Duration = Duration::from_secs(4);

pub(super) async fn release(parts: Arc<Parts>) {
    loop {
        if parts.is_busy() {
            sleep(PERIOD).await;
            continue;
        }
        if parts.server.rest(PERIOD).await {
            proa_sqlite::shrink_all(collect_heap).await;
        }
        // Only its own thread can collect a heap, and Tokio has no way to address a worker. So each
        // task holds its worker for a moment, and another worker takes the next.
        let tasks = (0..Handle::current().metrics().num_workers()).map(|_| {
            tokio::spawn(async {
                collect_heap();
                std::thread::sleep(Duration::from_millis(1));
            })
        });
        join_all(tasks).await;
        // SAFETY: it has no preconditions. SQLite allocates from the C library.
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        unsafe {
            libc::malloc_trim(0)
        };
    }
}

fn collect_heap() {
    // SAFETY: it has no preconditions, and frees only pages that hold nothing.
    unsafe { mimalloc::sys::mi_collect(true) };
}
