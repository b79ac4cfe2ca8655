//! Reports to the controller and takes its tables.
//!
//! A table is in the state file before it is reported as seen, so a restart never goes back to
//! pools that the controller has since deleted.

use std::convert::Infallible;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use futures::FutureExt;
use proa_api::serving::gateway::Table;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::Ask;
use crate::routes::Routes;

/// A controller that is this much later than it was asked to be is away.
const PATIENCE: Duration = Duration::from_secs(3);
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub async fn follow(routes: &Routes, ask: &Ask, file: &Path) -> Infallible {
    // Zero while the controller answers.
    let mut pause = Duration::ZERO;
    loop {
        // The report that follows has all news so far.
        routes.news.notified().now_or_never();
        let mut report = routes.report();
        let (seen, was_away) = (report.seen.clone(), !pause.is_zero());
        if was_away || seen.is_none() {
            report.wait_millis = 0;
        }
        let wait = Duration::from_millis(report.wait_millis.into());
        let asked = Instant::now();
        let answer = tokio::select! {
            biased;
            answer = timeout(wait + PATIENCE, ask(report)) => answer,
            () = routes.news.notified(), if !wait.is_zero() => continue,
        };
        match answer.unwrap_or_else(|_| Err("it does not answer".into())) {
            Ok(table) => {
                if was_away {
                    tracing::info!("the controller is back");
                    routes.set_controller_away(false);
                    pause = Duration::ZERO;
                }
                if seen.as_ref() == Some(&table.version) {
                    // In case the controller does not wait.
                    sleep_until(asked + SHORTEST_PAUSE).await;
                } else {
                    routes.apply(&table);
                    save(table, file).await;
                }
            }
            Err(cause) => {
                if !was_away {
                    tracing::warn!("the controller is away, so the last table stays: {cause}");
                    if seen.is_none() {
                        restore(routes, file);
                    }
                    routes.set_controller_away(true);
                }
                pause = (pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                sleep(pause).await;
            }
        }
    }
}

fn restore(routes: &Routes, file: &Path) {
    match std::fs::read(file).and_then(|text| Ok(serde_json::from_slice(&text)?)) {
        Ok(table) => routes.apply(&table),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) => tracing::warn!("cannot read the table in {}: {error}", file.display()),
    }
}

async fn save(table: Table, file: &Path) {
    let target = file.to_owned();
    let write = move || {
        let target = std::path::absolute(target)?;
        let folder = target.parent().unwrap_or(&target);
        std::fs::create_dir_all(folder)?;
        let mut draft = tempfile::NamedTempFile::new_in(folder)?;
        draft.write_all(&serde_json::to_vec(&table)?)?;
        io::Result::Ok(draft.persist(&target)?)
    };
    if let Ok(Err(error)) = tokio::task::spawn_blocking(write).await {
        tracing::warn!("cannot keep the table in {}: {error}", file.display());
    }
}
