//! Copies a Pod's logs into the store, since they would go with it.

use std::io;

use bytes::Bytes;
use futures::{AsyncBufReadExt, StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::LogParams;
use proa_artifacts::Key;

use crate::run::Scope;

/// Says whether there was anything to copy. With `follow`, it returns when the container ends.
///
/// A log is never worth failing a step for, so faults are only reported.
pub async fn copy(scope: &Scope, pod: &str, container: &str, to: &Key, follow: bool) -> bool {
    let params = LogParams {
        container: Some(container.into()),
        follow,
        ..LogParams::default()
    };
    let pods = Api::<Pod>::namespaced(scope.cx.client.clone(), &scope.namespace);
    // A container that never started has no log.
    let Ok(reader) = pods.log_stream(pod, &params).await else {
        return false;
    };
    // What came before a broken connection is still worth keeping.
    let chunks = stream::unfold(Box::pin(reader), async |mut reader| {
        let chunk = Bytes::copy_from_slice(reader.fill_buf().await.ok()?);
        reader.consume_unpin(chunk.len());
        (!chunk.is_empty()).then_some((io::Result::Ok(chunk), reader))
    });
    let (Some(first), rest) = chunks.boxed().into_future().await else {
        return false;
    };
    let whole = stream::iter([first]).chain(rest).boxed();
    let written = scope.cx.site.store().write(to, whole).await;
    written
        .inspect_err(|error| tracing::warn!("could not keep the log of {pod}: {error}"))
        .is_ok()
}

/// A container that printed nothing has no log, and gives an empty file.
pub async fn duplicate(scope: &Scope, log: &Key, to: &Key) -> Result<u64, proa_artifacts::Error> {
    let store = scope.cx.site.store();
    let content = store.open(log).await?;
    (store.write(to, content.unwrap_or_else(|| stream::empty().boxed()))).await
}
