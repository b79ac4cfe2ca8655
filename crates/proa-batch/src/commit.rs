//! Turns the source and the shards' results into the sink.
//!
//! The new sink is written beside the old, a mark is left, and the one is renamed over the other.
//! A driver that is run again and finds the mark without the new file knows that this was done, so
//! rows are never appended twice.

use std::fs::{self, File};
use std::io::ErrorKind;

use proa_api::serving::SaveMode;

use crate::plan::Plan;
use crate::table::Table;
use crate::{Error, csv, parquet, part};

const DRAFT: &str = "sink";
const MARK: &str = "written";

pub fn run(plan: &Plan) -> Result<(), Error> {
    replace(plan).map_err(|error| error.of(&plan.sink.path))?;
    clear_up(plan)
}

fn replace(plan: &Plan) -> Result<(), Error> {
    let (sink, draft, mark) = (
        &plan.sink.path,
        plan.working_file(DRAFT),
        plan.working_file(MARK),
    );
    // Two jobs that append to one file take turns. NFS cannot lock a folder, and goes without.
    let folder = File::open(plan.sink.folder())?;
    if let Err(error) = folder.lock() {
        tracing::debug!("the sink's folder is not locked: {error}");
    }
    let is_cleared =
        sink.exists() && !(0..plan.shards).any(|index| plan.working_file(index).exists());
    if is_cleared || (mark.exists() && !draft.exists()) || !plan.is_wanted()? {
        return Ok(());
    }

    let table = Table::open(&plan.source)?;
    let mut results = Vec::new();
    for index in 0..plan.shards {
        let (head, _) = part::open(plan, index)?;
        table.check_unchanged_since(head.source)?;
        results.extend(head.result);
    }
    let result = part::agreed(plan, results)?;
    let old = sink.metadata().ok();
    let appends =
        plan.save_mode == SaveMode::Append && old.as_ref().is_some_and(|old| old.len() > 0);
    let file = File::create(&draft)?;
    let write = if plan.sink.is_parquet() {
        parquet::write
    } else {
        csv::write
    };
    write(&file, sink, appends, &table, &result, part::all(plan))?;
    table.check_unchanged_since(table.stamp)?;
    if let Some(old) = old {
        file.set_permissions(old.permissions())?;
    }
    file.sync_all()?;
    File::create(&mark)?;
    fs::rename(&draft, sink)?;
    folder.sync_all()?;
    tracing::info!("wrote {} rows to {}", table.count, sink.display());
    Ok(())
}

pub fn clear_up(plan: &Plan) -> Result<(), Error> {
    let (prefix, mark) = (plan.prefix(), plan.working_file(MARK));
    let mut files = match fs::read_dir(plan.sink.folder()) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => (entries?.filter_map(Result::ok))
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix))
            .map(|entry| entry.path())
            .collect::<Vec<_>>(),
    };
    files.sort_by_key(|file| *file == mark);
    Ok(files.iter().try_for_each(fs::remove_file)?)
}
