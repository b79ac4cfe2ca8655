//! Moves a step's files to and from the artifact store, by way of proa, which has its keys.
//!
//! Invariant: while proa or the store is away, a transfer waits. It fails only on a refusal, or
//! on a fault of this container's own files.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use proa_shim::files::{EMPTY_FOLDER, Plan, URL_VARIABLE, copy_custom_paths, fill_once};
use ureq::http::{Response, StatusCode};
use ureq::{Agent, Body};

use crate::{client, say};

/// A shorter wait needs no explanation.
const QUIET: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
/// The kubelet tells a Pod's address a little after it has started.
const ADDRESS_LAG: Duration = Duration::from_secs(60);
/// A connection to a Pod that has vanished never ends, so a request has a time limit, which
/// grows with its size and with each attempt.
const PATIENCE: Duration = Duration::from_secs(60);
const BYTES_A_SECOND: u64 = 4 << 20;
const MOST_ANSWER_BYTES: u64 = 256 << 20;

pub struct Store {
    agent: Agent,
    url: String,
}

enum Trouble {
    Passing(String),
    Lasting(anyhow::Error),
}

type Attempt<T> = Result<T, Trouble>;

impl Store {
    pub fn from_environment() -> Result<Self> {
        Ok(Self {
            url: std::env::var(URL_VARIABLE)
                .with_context(|| format!("{URL_VARIABLE} is not set"))?,
            agent: client::agent(None),
        })
    }

    pub fn plan(&self) -> Result<Plan> {
        Ok(serde_json::from_slice(&self.ask("plan", "")?)?)
    }

    pub fn fetch(&self, plan: &Plan) -> Result<()> {
        for folder in &plan.folders {
            fs::create_dir_all(folder).with_context(|| format!("cannot make {folder}"))?;
        }
        for input in &plan.inputs {
            let listed: Option<Vec<(String, u64)>> =
                serde_json::from_slice(&self.ask("list", &input.key)?)?;
            let Some(files) = listed else { continue };
            let fill = |to: &Path| self.fetch_tree(&input.key, &files, to);
            let filled = match input.is_shared {
                true => Ok(fill_once(input.path.as_ref(), |to| {
                    fill(to).map_err(io::Error::other)
                })?),
                false => fill(input.path.as_ref()),
            };
            filled.with_context(|| format!("cannot fetch the input at {}", input.path))?;
        }
        Ok(())
    }

    pub fn send(&self, plan: &Plan) -> Result<()> {
        if let Some(path) = &plan.executor_output {
            copy_custom_paths(path.as_ref(), Path::to_owned)?;
        }
        for output in &plan.outputs {
            let top = Path::new(&output.path);
            // The attempt's own folder is no artifact, and need not exist if it is empty.
            let is_unused = plan.executor_output.is_some() && is_empty(top);
            if top.exists() && !is_unused {
                (self.send_tree(&output.key, top))
                    .with_context(|| format!("cannot store the output at {}", output.path))?;
            }
        }
        Ok(())
    }

    fn fetch_tree(&self, key: &str, files: &[(String, u64)], top: &Path) -> Result<()> {
        if files.is_empty() {
            fs::create_dir_all(top)?;
        }
        for (name, size) in files {
            let (key, to) = match name.as_str() {
                "" => (key.to_owned(), top.to_owned()),
                _ if name.split('/').any(|part| matches!(part, "" | "..")) => {
                    bail!("`{name}` would leave its folder")
                }
                _ => (format!("{key}/{name}"), top.join(name)),
            };
            to.parent().map_or(Ok(()), fs::create_dir_all)?;
            if !to.ends_with(EMPTY_FOLDER) {
                self.persist(*size, |limit| self.fetch_file(&key, &to, limit))?;
            }
        }
        Ok(())
    }

    fn fetch_file(&self, key: &str, to: &Path, limit: Duration) -> Attempt<()> {
        let mut body = self.get("file", key, limit)?.into_reader();
        // A bucket keeps no modes, and an artifact may be a program.
        let file = File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o755)
            .open(to);
        let (mut file, mut buffer) = (file.map_err(lasting)?, vec![0; 256 << 10]);
        loop {
            match body.read(&mut buffer).map_err(passing)? {
                0 => return Ok(()),
                count => file.write_all(&buffer[..count]).map_err(lasting)?,
            }
        }
    }

    /// Links are followed, but for those that lead nowhere or back up.
    fn send_tree(&self, key: &str, top: &Path) -> Result<()> {
        let mut pending: Vec<(String, PathBuf, Vec<PathBuf>)> =
            vec![(key.into(), top.into(), Vec::new())];
        while let Some((key, path, mut above)) = pending.pop() {
            let metadata = match path.metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound || path.is_symlink() => continue,
                metadata => metadata?,
            };
            if metadata.is_file() {
                self.persist(metadata.len(), |limit| {
                    self.put(&key, File::open(&path).map_err(lasting)?, limit)
                })?;
            } else if metadata.is_dir() {
                let real = path.canonicalize()?;
                if above.iter().any(|folder| folder.starts_with(&real)) {
                    continue;
                }
                above.push(real);
                if is_empty(&path) {
                    self.persist(0, |limit| {
                        self.put(&format!("{key}/{EMPTY_FOLDER}"), "", limit)
                    })?;
                }
                for entry in fs::read_dir(&path)? {
                    let entry = entry?;
                    let name = entry.file_name().into_string();
                    let name = name.map_err(|name| {
                        anyhow!("the name `{}` is not UTF-8 text", name.display())
                    })?;
                    pending.push((format!("{key}/{name}"), entry.path(), above.clone()));
                }
            }
        }
        Ok(())
    }

    fn ask(&self, route: &str, key: &str) -> Result<Vec<u8>> {
        self.persist(0, |limit| {
            let mut body = self.get(route, key, limit)?;
            (body.with_config().limit(MOST_ANSWER_BYTES).read_to_vec()).map_err(passing)
        })
    }

    fn get(&self, route: &str, key: &str, limit: Duration) -> Attempt<Body> {
        let request = self
            .agent
            .get(format!("{}/{route}", self.url))
            .query("key", key);
        accepted(request.config().timeout_global(Some(limit)).build().call())
    }

    fn put(&self, key: &str, content: impl ureq::AsSendBody, limit: Duration) -> Attempt<()> {
        // Without it, a refusal would look like a broken connection.
        let request = self
            .agent
            .put(format!("{}/file", self.url))
            .header("expect", "100-continue");
        let request = request
            .query("key", key)
            .config()
            .timeout_global(Some(limit))
            .build();
        accepted(request.send(content)).map(drop)
    }

    fn persist<T>(&self, bytes: u64, mut attempt: impl FnMut(Duration) -> Attempt<T>) -> Result<T> {
        let (began, mut has_explained) = (Instant::now(), false);
        let mut limit = PATIENCE + Duration::from_secs(bytes / BYTES_A_SECOND);
        let mut pause = Duration::from_millis(50);
        loop {
            let tried = Instant::now();
            let trouble = match attempt(limit) {
                Ok(value) => return Ok(value),
                Err(Trouble::Passing(trouble)) => trouble,
                Err(Trouble::Lasting(error))
                    if error.is::<Stranger>() && began.elapsed() < ADDRESS_LAG =>
                {
                    error.to_string()
                }
                Err(Trouble::Lasting(error)) => return Err(error),
            };
            if began.elapsed() >= QUIET && !std::mem::replace(&mut has_explained, true) {
                say(format_args!(
                    "waiting for proa to move the step's files ({trouble})"
                ));
            }
            limit *= if tried.elapsed() >= limit { 2 } else { 1 };
            thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }
}

/// proa does not know this Pod by its address.
#[derive(Debug)]
struct Stranger(String);

impl std::fmt::Display for Stranger {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

fn accepted(answer: Result<Response<Body>, ureq::Error>) -> Attempt<Body> {
    let (head, mut body) = answer.map_err(passing)?.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    let text = body
        .with_config()
        .limit(4096)
        .read_to_string()
        .unwrap_or_default();
    Err(match head.status {
        StatusCode::UNAUTHORIZED => Trouble::Lasting(anyhow!(Stranger(text))),
        // A proa that is starting has no such route yet.
        status if status.is_server_error() || status == StatusCode::NOT_FOUND => {
            passing(format!("{status} {text}"))
        }
        _ => Trouble::Lasting(anyhow!(text)),
    })
}

fn passing(cause: impl ToString) -> Trouble {
    Trouble::Passing(cause.to_string())
}

fn lasting(cause: io::Error) -> Trouble {
    Trouble::Lasting(cause.into())
}

fn is_empty(folder: &Path) -> bool {
    fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none())
}
