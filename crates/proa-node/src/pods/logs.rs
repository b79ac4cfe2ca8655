//! A container's output, as the `log` subresource serves it.
//!
//! A file gives no portable notice of growth, so following looks again ten
//! times a second, and only while somebody listens.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt};
use proa_api::choices;
use proa_shim::{ContainerState, Journal, Phase, log_path, resume_log};

use super::object::{containers, is_finished};
use crate::{Shared, blocking};

const CHUNK: u64 = 64 << 10;
const PAUSE: Duration = Duration::from_millis(100);
/// Every so many pauses the API is asked too: a Pod can end without its journal saying so.
const PAUSES_PER_LOOKUP: u32 = 5;

pub struct LogQuery {
    pub follow: bool,
    pub previous: bool,
    pub tail_lines: Option<u64>,
    pub limit_bytes: Option<u64>,
}

pub async fn logs(
    shared: &Shared,
    pod: &Pod,
    container: &str,
    query: LogQuery,
) -> Result<BoxStream<'static, io::Result<Bytes>>, String> {
    let name = pod.name_any();
    let names = || containers(pod).map(|(container, _)| container.name.as_str());
    let container = match (
        container,
        pod.spec.as_ref().map(|spec| spec.containers.as_slice()),
    ) {
        ("", Some([only])) => only.name.as_str(),
        _ if names().any(|name| name == container) => container,
        ("", _) => {
            return Err(format!(
                "Pod `{name}` has several containers; {}",
                choices("", names())
            ));
        }
        _ => {
            return Err(format!(
                "Pod `{name}` has no container `{container}`; {}",
                choices(container, names())
            ));
        }
    };
    let folder = shared.pods.folder_of(pod);
    let attempt = match state_of(&folder, container) {
        // The attempt that waits for its restart is both the latest and the previous one.
        Some(state) if matches!(state.phase, Phase::BackingOff(_)) => state.attempt,
        state => {
            let latest = state.map_or(0, |state| state.attempt);
            latest.checked_sub(query.previous.into()).ok_or_else(|| {
                format!("container `{container}` of Pod `{name}` has no earlier attempt")
            })?
        }
    };
    let path = log_path(&folder, container, attempt);
    let follow = query.follow && !query.previous && !is_finished(pod);
    if !follow && !is_finished(pod) && !path.exists() {
        return Err(format!(
            "container `{container}` of Pod `{name}` is waiting to start"
        ));
    }
    let place = path.clone();
    let (file, (offset, length)) = blocking(move || {
        let file = open(&place)?;
        let span = file
            .as_ref()
            .map_or(Ok((0, 0)), |file| span(file, query.tail_lines));
        span.map(|span| (file, span))
    })
    .await
    .map_err(|error| format!("{}: {error}", path.display()))?;
    let limit = query.limit_bytes.unwrap_or(u64::MAX);
    let reader = Reader {
        path,
        file,
        offset,
        left: if follow {
            limit
        } else {
            limit.min(length - offset)
        },
        live: follow.then(|| Live {
            pods: Api::namespaced(
                shared.config.client.clone(),
                &pod.namespace().unwrap_or_default(),
            ),
            name,
            uid: pod.uid(),
            folder,
            container: container.into(),
            attempt,
            pauses: 0,
        }),
    };
    Ok(stream::try_unfold(reader, Reader::next).boxed())
}

/// The last `lines` lines of a file, within its last 64 KiB.
pub fn read_tail(path: &Path, lines: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let (start, end) = span(&file, Some(lines))?;
    read_at(&file, start.max(end.saturating_sub(CHUNK)), CHUNK)
}

fn state_of(folder: &Path, container: &str) -> Option<ContainerState> {
    Journal::peek(folder)?
        .containers
        .into_iter()
        .find(|state| state.name == container)
}

/// Where the last `lines` lines start, and where the file ends.
fn span(file: &File, lines: Option<u64>) -> io::Result<(u64, u64)> {
    let length = file.metadata()?.len();
    let first = resume_log(file, 0)?.min(length);
    let mut left = match lines {
        None => return Ok((first, length)),
        Some(0) => return Ok((length, length)),
        Some(lines) => lines,
    };
    // A line end in the last byte starts no line.
    let mut end = length.saturating_sub(1);
    while end > first {
        let start = end.saturating_sub(CHUNK).max(first);
        let mut chunk = vec![0; (end - start) as usize];
        file.read_exact_at(&mut chunk, start)?;
        for (index, _) in chunk
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, byte)| **byte == b'\n')
        {
            left -= 1;
            if left == 0 {
                return Ok((start + index as u64 + 1, length));
            }
        }
        end = start;
    }
    Ok((first, length))
}

/// None for a log that does not exist, yet or any more.
fn open(path: &Path) -> io::Result<Option<File>> {
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        file => file.map(Some),
    }
}

fn read_at(mut file: &File, offset: u64, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(offset))?;
    file.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}

struct Reader {
    path: PathBuf,
    /// Held open, since a step's Pod is deleted as soon as it ends.
    file: Option<File>,
    offset: u64,
    left: u64,
    /// While more may come.
    live: Option<Live>,
}

struct Live {
    pods: Api<Pod>,
    name: String,
    uid: Option<String>,
    folder: PathBuf,
    container: String,
    attempt: u32,
    pauses: u32,
}

impl Reader {
    async fn next(mut self) -> io::Result<Option<(Bytes, Reader)>> {
        while self.left > 0 {
            let (path, offset, most) = (self.path.clone(), self.offset, self.left.min(CHUNK));
            let held = self.file.take();
            let bytes;
            (self.file, self.offset, bytes) = blocking(move || {
                let file = held.map_or_else(|| open(&path), |file| Ok(Some(file)))?;
                let Some(file) = file else {
                    return Ok((None, offset, Vec::new()));
                };
                let offset = resume_log(&file, offset)?;
                let bytes = read_at(&file, offset, most)?;
                io::Result::Ok((Some(file), offset, bytes))
            })
            .await?;
            if !bytes.is_empty() {
                self.offset += bytes.len() as u64;
                self.left -= bytes.len() as u64;
                return Ok(Some((bytes.into(), self)));
            }
            let Some(live) = &mut self.live else { break };
            // After the end there is one more pass, for what was written last.
            if live.has_ended().await {
                self.live = None;
            } else {
                tokio::time::sleep(PAUSE).await;
            }
        }
        Ok(None)
    }
}

impl Live {
    async fn has_ended(&mut self) -> bool {
        let is_past = |state: ContainerState| {
            state.attempt > self.attempt
                || matches!(state.phase, Phase::Ended(_) | Phase::BackingOff(_))
        };
        if state_of(&self.folder, &self.container).is_some_and(is_past) {
            return true;
        }
        self.pauses += 1;
        self.pauses.is_multiple_of(PAUSES_PER_LOOKUP)
            && self
                .pods
                .get_opt(&self.name)
                .await
                .is_ok_and(|pod| pod.is_none_or(|pod| pod.uid() != self.uid || is_finished(&pod)))
    }
}
