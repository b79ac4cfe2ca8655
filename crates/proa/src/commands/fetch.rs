//! `proa fetch`.
//!
//! Invariant: nothing is written outside the folder, or over a file, whatever a name holds.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use kube::ResourceExt;
use proa_api::json::text_of;
use proa_api::pipelines::{Artifact, TaskPhase, Values};
use proa_records::history::Step;
use proa_shim::files::EMPTY_FOLDER;

use crate::cli::Target;
use crate::client::Engine;
use crate::exit::{Exit, bad_input};
use crate::objects::is_not_found;
use crate::output::plain;
use crate::pipelines::{self, Reader, select};
use crate::place::Place;

#[derive(Args)]
pub struct Fetch {
    #[command(flatten)]
    target: Target,
    /// Only the outputs of this step, by its path or name
    #[arg(short, long)]
    step: Option<String>,
    /// A new or empty folder [default: the run's name]
    #[arg(long, value_name = "FOLDER")]
    to: Option<PathBuf>,
}

impl Fetch {
    pub async fn run(self, place: &Place) -> anyhow::Result<()> {
        let engine = Engine::start(place).await?;
        let object = self.target.find(&engine, place).await?;
        let found = pipelines::run_and_step(&engine, &object, self.step.as_deref()).await?;
        let (run, word) = found.ok_or_else(|| {
            bad_input(
                format!("{} has no outputs", object.title()),
                "name a pipeline's run",
            )
        })?;
        let folder = self.to.unwrap_or_else(|| run.stored.name_any().into());
        if folder.exists() && !fs::read_dir(&folder).is_ok_and(|mut all| all.next().is_none()) {
            let message = format!("{} is in use", folder.display());
            return Err(bad_input(message, "name a new folder with `--to`"));
        }
        let mut reader = Reader::new(&engine, &run);
        if word.is_some() {
            reader.refresh().await?;
        }
        let mut copier = Copier {
            reader: &reader,
            copied: HashMap::new(),
            files: 0,
            has_gaps: false,
        };
        match word
            .map(|word| select(&reader.steps, &word))
            .transpose()?
            .as_deref()
        {
            Some([only]) => {
                copier
                    .step(reader.step(&only.path).await?.step, &folder)
                    .await?
            }
            Some(several) => {
                for summary in several {
                    let step = reader.step(&summary.path).await?.step;
                    copier
                        .step(step, &folder.join(confined(&summary.path)))
                        .await?;
                }
            }
            None => copier.everything(&folder).await?,
        }
        match copier.files {
            0 => note!("{} has no outputs", run.title()),
            1 => outln!("wrote 1 file to {}", folder.display())?,
            count => outln!("wrote {count} files to {}", folder.display())?,
        }
        if copier.has_gaps {
            Err(Exit::Failed.into())
        } else {
            Ok(())
        }
    }
}

struct Copier<'a> {
    reader: &'a Reader<'a>,
    /// Where each artifact's files went, since a pipeline's outputs are its steps' too.
    copied: HashMap<(String, String), PathBuf>,
    files: usize,
    has_gaps: bool,
}

impl Copier<'_> {
    async fn everything(&mut self, folder: &Path) -> anyhow::Result<()> {
        let mut after = 0;
        loop {
            let page = self.reader.page(after).await?;
            let Some((last, _)) = page.last() else { break };
            after = *last;
            for (_, step) in page {
                let own = folder.join("steps").join(confined(&step.summary.path));
                self.step(step, &own).await?;
            }
        }
        let outputs = self.reader.outputs().await?;
        self.values(&outputs, &folder.join("outputs"), &|_| false)
            .await
    }

    /// An importer's output is somebody's data set, and only named.
    async fn step(&mut self, step: Step, folder: &Path) -> anyhow::Result<()> {
        let Step {
            summary,
            mut detail,
        } = step;
        if summary.status.phase != TaskPhase::Succeeded {
            return Ok(());
        }
        if summary.status.pod.is_none() && !summary.status.cached {
            let artifacts = std::mem::take(&mut detail.outputs.artifacts);
            let named = Values {
                artifacts,
                ..Values::default()
            };
            detail.outputs.parameters.extend(named.flattened());
        }
        let had_files = |uri: &str| detail.stamps.keys().any(|key| uri.ends_with(key));
        self.values(&detail.outputs, folder, &had_files).await
    }

    async fn values(
        &mut self,
        values: &Values,
        folder: &Path,
        had_files: &dyn Fn(&str) -> bool,
    ) -> anyhow::Result<()> {
        for (name, value) in &values.parameters {
            // kfp 1.8 gives an output in both forms.
            if !values.artifacts.contains_key(name) {
                self.create(&folder.join(confined(name)), false)?
                    .write_all(text_of(value).as_bytes())?;
            }
        }
        for (name, artifacts) in &values.artifacts {
            for (index, artifact) in artifacts.iter().enumerate() {
                let mut to = folder.join(confined(name));
                to.extend((artifacts.len() > 1).then(|| index.to_string()));
                self.artifact(artifact, to, had_files(&artifact.uri))
                    .await?;
            }
        }
        Ok(())
    }

    async fn artifact(
        &mut self,
        artifact: &Artifact,
        to: PathBuf,
        had_files: bool,
    ) -> anyhow::Result<()> {
        if !artifact.metadata.is_empty() {
            let file = self.create(&to.with_added_extension("metadata.json"), false)?;
            serde_json::to_writer_pretty(file, &artifact.metadata)?;
        }
        let files = match self.reader.files(&artifact.uri).await {
            Ok(None) if had_files => {
                self.has_gaps = true;
                note!("warning: {} has been deleted", plain(&artifact.uri));
                return Ok(());
            }
            Err(error) if is_not_found(&error) => {
                note!(
                    "note: {} lies outside proa's store, and was not fetched",
                    plain(&artifact.uri)
                );
                return Ok(());
            }
            files => files?.unwrap_or_default(),
        };
        for file in files {
            let mut path = to.clone();
            path.extend((!file.path.is_empty()).then(|| confined(&file.path)));
            let key = (artifact.uri.clone(), file.path.clone());
            fs::create_dir_all(path.parent().unwrap_or(&to))?;
            if path.ends_with(EMPTY_FOLDER) {
                continue;
            }
            if self
                .copied
                .get(&key)
                .is_some_and(|first| fs::hard_link(first, &path).is_ok())
            {
                self.files += 1;
                continue;
            }
            let out = self.create(&path, file.is_executable)?;
            (self.reader.copy_file(&artifact.uri, &file.path, out).await)
                .with_context(|| format!("{} is incomplete", path.display()))?;
            self.copied.insert(key, path);
        }
        Ok(())
    }

    fn create(&mut self, path: &Path, is_executable: bool) -> anyhow::Result<File> {
        self.files += 1;
        let mut options = File::options();
        options
            .write(true)
            .create_new(true)
            .mode(if is_executable { 0o777 } else { 0o666 });
        let made = path.parent().map_or(Ok(()), fs::create_dir_all);
        (made.and_then(|()| options.open(path)))
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

/// `name` as a path that stays below the folder to which it is joined.
fn confined(name: &str) -> PathBuf {
    let harmless = |part: &str| match part {
        "" | "." | ".." => format!("_{part}"),
        part => part.replace('\0', "_"),
    };
    name.split('/').map(harmless).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_name_leaves_the_folder() {
        for (name, expected) in [
            ("a/b", "a/b"),
            ("../x", "_../x"),
            ("/etc/x", "_/etc/x"),
            ("", "_"),
        ] {
            assert_eq!(confined(name), Path::new(expected));
        }
    }
}
