//! Reads what the records have about a Run, here or on a cluster.

use std::collections::HashMap;
use std::io::Write;

use futures::io::AllowStdIo;
use kube::ResourceExt;
use proa_api::choices;
use proa_api::pipelines::Values;
use proa_pipelines::routes::{Ask, File, Footprint, PAGE, Traced, run_path};
use proa_records::history::{Step, Summary};
use serde::de::DeserializeOwned;

use crate::client::Engine;
use crate::exit::bad_input;
use crate::objects::Object;

pub struct Reader<'a> {
    engine: &'a Engine,
    base: String,
    /// In the order in which they were first seen.
    pub steps: Vec<Summary>,
    places: HashMap<String, usize>,
    position: i64,
}

impl<'a> Reader<'a> {
    pub fn new(engine: &'a Engine, run: &Object) -> Self {
        Self {
            engine,
            base: run_path(run.namespace(), &run.stored.name_any()),
            steps: Vec::new(),
            places: HashMap::new(),
            position: 0,
        }
    }

    /// Brings `steps` up to date, and gives the places of those that changed.
    pub async fn refresh(&mut self) -> anyhow::Result<Vec<usize>> {
        let mut changed = Vec::new();
        loop {
            let ask = Ask {
                after: self.position,
                ..Ask::default()
            };
            let page: Vec<(i64, Summary)> = self.json("summaries", &ask).await?;
            let is_last = page.len() < PAGE as usize;
            for (position, summary) in page {
                let place = *self
                    .places
                    .entry(summary.path.clone())
                    .or_insert(self.steps.len());
                match self.steps.get_mut(place) {
                    Some(known) => *known = summary,
                    None => self.steps.push(summary),
                }
                self.position = position;
                changed.push(place);
            }
            if is_last {
                return Ok(changed);
            }
        }
    }

    /// Some steps in full, from after a position. None are left when it gives none.
    pub async fn page(&self, after: i64) -> anyhow::Result<Vec<(i64, Step)>> {
        let ask = Ask {
            after,
            ..Ask::default()
        };
        self.json("steps", &ask).await
    }

    pub async fn step(&self, path: &str) -> anyhow::Result<Traced> {
        self.json("step", &about(path, "")).await
    }

    pub async fn outputs(&self) -> anyhow::Result<Values> {
        self.json("outputs", &Ask::default()).await
    }

    pub async fn footprint(&self) -> anyhow::Result<Footprint> {
        self.json("footprint", &Ask::default()).await
    }

    pub async fn pipeline(&self) -> anyhow::Result<String> {
        Ok(String::from_utf8(
            self.bytes("pipeline", &Ask::default()).await?,
        )?)
    }

    /// None if the artifact has no file.
    pub async fn files(&self, uri: &str) -> anyhow::Result<Option<Vec<File>>> {
        self.json("files", &about("", uri)).await
    }

    pub async fn copy_file(&self, uri: &str, path: &str, out: impl Write) -> anyhow::Result<()> {
        self.copy("file", &about(path, uri), out).await
    }

    pub async fn open_file(
        &self,
        uri: &str,
        path: &str,
    ) -> anyhow::Result<impl futures::AsyncBufRead + use<>> {
        self.engine
            .open(&self.url("file", &about(path, uri))?)
            .await
    }

    pub async fn copy_log(&self, path: &str, index: usize, out: impl Write) -> anyhow::Result<()> {
        let ask = Ask {
            index,
            ..about(path, "")
        };
        self.copy("log", &ask, out).await
    }

    async fn copy(&self, route: &str, ask: &Ask, out: impl Write) -> anyhow::Result<()> {
        let answer = self.engine.open(&self.url(route, ask)?).await?;
        futures::io::copy_buf(answer, &mut AllowStdIo::new(out)).await?;
        Ok(())
    }

    async fn json<T: DeserializeOwned>(&self, route: &str, ask: &Ask) -> anyhow::Result<T> {
        Ok(serde_json::from_slice(&self.bytes(route, ask).await?)?)
    }

    async fn bytes(&self, route: &str, ask: &Ask) -> anyhow::Result<Vec<u8>> {
        self.engine.fetch(&self.url(route, ask)?).await
    }

    fn url(&self, route: &str, ask: &Ask) -> anyhow::Result<String> {
        let query = serde_urlencoded::to_string(ask)?;
        Ok(format!("{}/{route}?{query}", self.base))
    }
}

fn about(path: &str, uri: &str) -> Ask {
    Ask {
        path: path.into(),
        uri: uri.into(),
        ..Ask::default()
    }
}

/// Whether `word` is the step's path, its name, or a group or loop that holds it.
pub fn is_meant(step: &Summary, word: &str) -> bool {
    let path = format!("/{}/", step.path);
    step.name == word || path.contains(&format!("/{word}/")) || path.contains(&format!("/{word}["))
}

/// The steps that `word` means: the one with that very path, if there is one.
pub fn select<'a>(steps: &'a [Summary], word: &str) -> anyhow::Result<Vec<&'a Summary>> {
    if let Some(exact) = steps.iter().find(|step| step.path == word) {
        return Ok(vec![exact]);
    }
    let meant: Vec<&Summary> = steps.iter().filter(|step| is_meant(step, word)).collect();
    if meant.is_empty() {
        let help = match steps {
            [] => "wait for a step to begin".into(),
            _ => choices(word, steps.iter().map(|step| step.path.as_str())),
        };
        return Err(bad_input(format!("no step `{word}` has begun"), help));
    }
    Ok(meant)
}
