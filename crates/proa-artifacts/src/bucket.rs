//! A store that is a bucket of an S3-compatible service.
//!
//! Invariant: only the configured service is contacted, with the configured keys. No metadata
//! address is asked for others.

use std::io;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path;
use object_store::{
    ClientOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig, WriteMultipart,
};
use tokio::sync::Semaphore;

use crate::{Entry, Error, Key, MOST_FILES};

/// S3 takes 10,000 parts, so one file can have 160 GiB.
const PART_BYTES: usize = 16 << 20;
/// Each upload holds up to three parts in memory.
const UPLOADS_AT_ONCE: usize = 6;
/// Logs and parameters do not wait behind models.
const SMALL_BYTES: usize = 1 << 20;
const SILENCE: Duration = Duration::from_secs(120);

pub struct S3Settings {
    pub bucket: String,
    pub region: String,
    /// Absent for Amazon's own.
    pub endpoint: Option<String>,
    pub access_key_id: String,
    pub secret_access_key: String,
}

pub struct Bucket {
    name: String,
    service: AmazonS3,
    uploads: Semaphore,
}

impl Bucket {
    pub fn new(settings: S3Settings) -> Result<Self, Error> {
        let is_plain = settings
            .endpoint
            .as_ref()
            .is_some_and(|url| url.starts_with("http://"));
        // A large file takes as long as it takes, so long as it moves.
        let options = ClientOptions::new()
            .with_timeout_disabled()
            .with_read_timeout(SILENCE);
        let options = options
            .with_allow_http(is_plain)
            .with_no_system_certificates(is_plain);
        let retries = RetryConfig {
            max_retries: 3,
            ..RetryConfig::default()
        };
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(&settings.bucket)
            .with_region(settings.region)
            .with_access_key_id(settings.access_key_id)
            .with_secret_access_key(settings.secret_access_key)
            .with_client_options(options)
            .with_retry(retries);
        if let Some(endpoint) = settings.endpoint {
            builder = builder.with_endpoint(endpoint);
        }
        let service = builder.build().map_err(|cause| Error::Io {
            action: "use",
            uri: format!("s3://{}", settings.bucket),
            cause: io::Error::other(cause),
        })?;
        Ok(Self {
            name: settings.bucket,
            service,
            uploads: Semaphore::new(UPLOADS_AT_ONCE),
        })
    }

    pub async fn put(&self, key: &Key, bytes: Bytes) -> Result<(), Error> {
        let put = self.service.put(&path(key)?, bytes.into()).await;
        put.map(drop).map_err(self.error("write", key))
    }

    pub async fn write(
        &self,
        key: &Key,
        mut stream: BoxStream<'_, io::Result<Bytes>>,
    ) -> Result<u64, Error> {
        let broken = |cause| Error::Io {
            action: "write",
            uri: self.uri(key),
            cause,
        };
        let (mut head, mut turn) = (BytesMut::new(), None);
        while head.len() < PART_BYTES {
            if head.len() > SMALL_BYTES && turn.is_none() {
                turn = self.uploads.acquire().await.ok();
            }
            let Some(chunk) = stream.try_next().await.map_err(broken)? else {
                let size = head.len() as u64;
                return self.put(key, head.freeze()).await.map(|()| size);
            };
            head.extend_from_slice(&chunk);
        }
        let upload = self.service.put_multipart(&path(key)?).await;
        let mut parts = WriteMultipart::new_with_chunk_size(
            upload.map_err(self.error("write", key))?,
            PART_BYTES,
        );
        let (mut size, mut next) = (0, Some(head.freeze()));
        let sent = async {
            while let Some(chunk) = next.take() {
                size += chunk.len() as u64;
                parts
                    .wait_for_capacity(2)
                    .await
                    .map_err(self.error("write", key))?;
                parts.put(chunk);
                next = stream.try_next().await.map_err(broken)?;
            }
            Ok(())
        };
        match sent.await {
            Ok(()) => parts
                .finish()
                .await
                .map(|_| size)
                .map_err(self.error("write", key)),
            Err(error) => {
                // Parts that stay are the bucket's life-cycle rules' to remove.
                let _ = parts.abort().await;
                Err(error)
            }
        }
    }

    pub async fn read(&self, key: &Key, most: usize) -> Result<Option<Bytes>, Error> {
        let found =
            present(self.service.get(&path(key)?).await).map_err(self.error("read", key))?;
        match found {
            None => Ok(None),
            Some(found) if found.meta.size > most as u64 => Err(Error::TooLarge {
                uri: self.uri(key),
                most,
            }),
            Some(found) => found
                .bytes()
                .await
                .map(Some)
                .map_err(self.error("read", key)),
        }
    }

    pub async fn open(
        &self,
        key: &Key,
    ) -> Result<Option<BoxStream<'static, io::Result<Bytes>>>, Error> {
        let found =
            present(self.service.get(&path(key)?).await).map_err(self.error("read", key))?;
        Ok(found.map(|found| found.into_stream().map_err(io::Error::other).boxed()))
    }

    /// What lies below comes first, since some services answer for a folder as for an empty file.
    pub async fn list(&self, key: &Key) -> Result<Option<Vec<Entry>>, Error> {
        let top = path(key)?;
        let entry = |found: ObjectMeta| Entry {
            path: (found.location.as_ref().get(key.as_str().len() + 1..))
                .unwrap_or_default()
                .into(),
            bytes: found.size,
            is_executable: false,
            version: found
                .e_tag
                .unwrap_or_else(|| found.last_modified.to_rfc3339())
                .replace('"', ""),
        };
        let below = self
            .service
            .list(Some(&top))
            .take(MOST_FILES + 1)
            .map_ok(entry);
        let mut entries: Vec<Entry> = below.try_collect().await.map_err(self.error("list", key))?;
        entries.retain(|entry| !entry.path.is_empty());
        if entries.len() > MOST_FILES {
            return Err(Error::TooManyFiles { uri: self.uri(key) });
        } else if entries.is_empty() {
            let only = present(self.service.head(&top).await).map_err(self.error("list", key))?;
            return Ok(only.map(|only| vec![entry(only)]));
        }
        entries.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(Some(entries))
    }

    pub async fn remove(&self, key: &Key) -> Result<(), Error> {
        let top = path(key)?;
        let below = self.service.list(Some(&top)).map_ok(|found| found.location);
        let mut removed = self.service.delete_stream(below.boxed());
        while let Some(result) = removed.next().await {
            present(result).map_err(self.error("remove", key))?;
        }
        let only = self.service.head(&top).await;
        if present(only).map_err(self.error("remove", key))?.is_some() {
            present(self.service.delete(&top).await).map_err(self.error("remove", key))?;
        }
        Ok(())
    }

    fn uri(&self, key: &Key) -> String {
        format!("s3://{}/{key}", self.name)
    }

    /// Whatever is not a clear refusal may pass, and a week's work should wait for it.
    fn error(&self, action: &'static str, key: &Key) -> impl FnOnce(object_store::Error) -> Error {
        let uri = self.uri(key);
        move |cause| {
            let text = cause.to_string();
            let is_refusal = [
                "400 Bad Request",
                "401 Unauthorized",
                "403 Forbidden",
                "404 Not Found",
            ]
            .iter()
            .any(|status| text.contains(status));
            let kind = match cause {
                object_store::Error::Generic { .. } if !is_refusal => {
                    io::ErrorKind::HostUnreachable
                }
                _ => io::ErrorKind::Other,
            };
            // A service's XML may repeat the request, with its key's ID.
            let brief = text
                .split('<')
                .next()
                .unwrap_or_default()
                .trim_end_matches([':', ' ']);
            let cause = io::Error::new(kind, brief);
            Error::Io { action, uri, cause }
        }
    }
}

fn path(key: &Key) -> Result<Path, Error> {
    Path::parse(key.as_str()).map_err(|_| Error::BadKey(key.to_string()))
}

fn present<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        result => result.map(Some),
    }
}
