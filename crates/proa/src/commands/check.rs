//! `proa check`. A file may be meant for a cluster, so what only this machine lacks is a warning.

use std::path::PathBuf;

use proa_api::Severity;
use proa_node::check_settings;

use crate::exit::{self, Exit};
use crate::manifests::Manifests;
use crate::output;
use crate::place::Place;

pub async fn run(place: &Place, files: &[PathBuf]) -> anyhow::Result<()> {
    let is_settings = |path: &PathBuf| {
        path.extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
    };
    let (settings, files): (Vec<_>, Vec<_>) = files.iter().cloned().partition(is_settings);
    let mut verdict = Ok(());
    for path in settings {
        match check_settings(&path) {
            Ok(()) => outln!("{}: the settings are valid", path.display())?,
            Err(error) => {
                exit::show_settings(&error);
                verdict = Err(Exit::Refused);
            }
        }
    }
    if files.is_empty() {
        return Ok(verdict?);
    }
    let manifests = Manifests::checked(&files, place, false, Severity::Warning).await?;
    verdict = manifests.report().and(verdict);
    for manifest in manifests
        .all
        .iter()
        .filter(|manifest| !manifest.problems.has_errors())
    {
        outln!(
            "{}: {} {} is valid",
            manifest.file(),
            manifest.kind.kind,
            manifest.name()
        )?;
    }
    for file in &manifests.pipelines {
        if let Some(pipeline) = file.sound() {
            outln!(
                "{}: pipeline {} is valid",
                file.file,
                output::plain(pipeline.name())
            )?;
        }
    }
    Ok(verdict?)
}
