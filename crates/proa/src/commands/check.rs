//! `proa check`. A file may be meant for a cluster, so what only this machine lacks is a warning.

use std::path::PathBuf;

use proa_api::Severity;
use proa_node::check_settings;

use crate::exit::{self, Exit};
use crate::manifests::{Manifests, show_problems};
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
        match check_settings(&path)
            .map(|settings| proa_registry::check_settings(settings.serving()))
        {
            Ok(problems) if problems.is_empty() => {
                outln!("{}: the settings are valid", path.display())?
            }
            Ok(problems) => {
                for problem in problems.iter() {
                    output::problem(&format!("{}: {}", path.display(), problem.field), problem);
                }
                verdict = Err(Exit::Refused);
            }
            Err(error) => {
                exit::show_settings(&error);
                verdict = Err(Exit::Refused);
            }
        }
    }
    if files.is_empty() {
        return Ok(verdict?);
    }
    let mut manifests = Manifests::checked(&files, place, false, Severity::Warning).await?;
    for (file, document) in std::mem::take(&mut manifests.environments) {
        match proa_registry::read_environments(&document) {
            Ok(names) => {
                for name in names {
                    outln!("{file}: environment {} is valid", output::plain(&name))?;
                }
            }
            Err(problems) => {
                show_problems(&file, &document, &problems);
                verdict = Err(Exit::Refused);
            }
        }
    }
    for (file, document) in std::mem::take(&mut manifests.schedulers) {
        let problems = proa_scheduler::Configuration::check(&document);
        show_problems(&file, &document, &problems);
        match problems.has_errors() {
            true => verdict = Err(Exit::Refused),
            false => outln!("{file}: the scheduler's configuration is valid")?,
        }
    }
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
