//! Copies a Pod's logs into the store, since they would go with it.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::{AsyncBufReadExt, StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use proa_artifacts::Key;
use proa_control::{error_text, is_refusal};
use proa_dag::PodStep;

use crate::run::Scope;

/// A kubelet that has gone must not hold a finished step up for long.
const ATTEMPTS: u32 = 5;
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Kept {
    /// There was something, and at least its start is in the store.
    pub is_stored: bool,
    /// Why it may not be whole.
    pub fault: Option<String>,
    may_pass: bool,
}

/// The log of a container that has ended.
pub async fn keep(scope: &Scope, pod: &str, container: &str, to: &Key) -> Kept {
    let mut kept = copy(scope, pod, container, to, false).await;
    for pause in 1..ATTEMPTS {
        if kept.may_pass {
            tokio::time::sleep(PAUSE * pause).await;
            let again = copy(scope, pod, container, to, false).await;
            kept = Kept {
                is_stored: kept.is_stored || again.is_stored,
                ..again
            };
        }
    }
    if let Some(fault) = &kept.fault {
        tracing::warn!("could not keep the whole log of {pod}: {fault}");
    }
    kept
}

/// With `follow`, it returns when the container ends.
pub async fn copy(scope: &Scope, pod: &str, container: &str, to: &Key, follow: bool) -> Kept {
    let failed = |fault: String, may_pass| Kept {
        is_stored: false,
        fault: Some(fault),
        may_pass,
    };
    let params = LogParams {
        container: Some(container.into()),
        follow,
        ..LogParams::default()
    };
    let pods = scope.api::<Pod>();
    let reader = match pods.log_stream(pod, &params).await {
        Ok(reader) => reader,
        Err(error) => return failed(error_text(&error), !is_refusal(&error)),
    };
    // What came before a broken connection is still worth keeping.
    let mut broken = None;
    let chunks = stream::unfold(
        (Box::pin(reader), &mut broken),
        async |(mut reader, broken)| {
            let chunk = reader
                .fill_buf()
                .await
                .map_err(|error| *broken = Some(error.to_string()));
            let chunk = Bytes::copy_from_slice(chunk.ok()?);
            reader.consume_unpin(chunk.len());
            (!chunk.is_empty()).then_some((io::Result::Ok(chunk), (reader, broken)))
        },
    );
    let written = match chunks.boxed().into_future().await {
        (None, _) => None,
        (Some(first), rest) => Some(
            scope
                .store()
                .write(to, stream::iter([first]).chain(rest).boxed())
                .await,
        ),
    };
    match written {
        Some(Err(error)) => failed(error.to_string(), error.is_temporary()),
        written => Kept {
            is_stored: written.is_some(),
            may_pass: broken.is_some(),
            fault: broken,
        },
    }
}

/// A container that printed nothing has no log, and gives an empty file.
pub async fn duplicate(scope: &Scope, log: &Key, to: &Key) -> Result<u64, proa_artifacts::Error> {
    let store = scope.store();
    let content = store.open(log).await?;
    (store.write(to, content.unwrap_or_else(|| stream::empty().boxed()))).await
}

/// Beside the attempt's folder, where no output can have its name.
pub fn key(folder: &Key, step: &PodStep, container: &str) -> Result<Key, proa_artifacts::Error> {
    match container == step.container {
        true => Key::new(&format!("{folder}.log")),
        false => Key::new(&format!("{folder}.{container}.log")),
    }
}

/// Of a step's logs, the last that [`key`] made for its main container.
pub fn main_log(logs: &[String]) -> Option<Key> {
    let is_main = |key: &&String| {
        key.rsplit('/')
            .next()
            .is_some_and(|name| name.matches('.').count() == 1)
    };
    Key::new(logs.iter().rfind(is_main)?).ok()
}
