//! Where a cluster's artifacts are, and which namespace may reach which.

use std::path::Path;

use anyhow::Context;
use proa_artifacts::{Key, S3Settings, Store};

/// Where steps see proa's own volume.
const SEEN_AT: &str = "/proa";

#[derive(Clone, Debug, clap::Args)]
pub struct StorageOptions {
    /// Keep artifacts in this bucket, with the keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
    #[arg(long)]
    s3_bucket: Option<String>,
    #[arg(long, requires = "s3_bucket")]
    s3_endpoint: Option<String>,
    #[arg(long, default_value = "us-east-1")]
    s3_region: String,
    /// The bucket's folder that holds a folder for each namespace
    #[arg(long, default_value = "proa")]
    s3_prefix: String,
    /// A folder of the bucket that every namespace may read
    #[arg(long, requires = "s3_bucket")]
    s3_shared: Vec<String>,
}

pub struct Storage {
    pub store: Store,
    top: Key,
    shared: Vec<Key>,
}

impl Storage {
    pub fn open(options: &StorageOptions, data: &Path) -> anyhow::Result<Self> {
        let key = |text: &String| Key::new(text.trim_matches('/'));
        let Some(bucket) = &options.s3_bucket else {
            return Ok(Self {
                store: Store::folder(data.into(), SEEN_AT),
                top: Key::new("artifacts")?,
                shared: Vec::new(),
            });
        };
        let secret = |name| {
            let value =
                std::env::var(name).with_context(|| format!("the bucket's Secret lacks {name}"))?;
            // A Secret made from a file ends in a line feed.
            anyhow::Ok(value.trim().to_owned())
        };
        let settings = S3Settings {
            bucket: bucket.clone(),
            region: options.s3_region.clone(),
            endpoint: options.s3_endpoint.clone(),
            access_key_id: secret("AWS_ACCESS_KEY_ID")?,
            secret_access_key: secret("AWS_SECRET_ACCESS_KEY")?,
        };
        Ok(Self {
            store: Store::s3(settings)?,
            top: key(&options.s3_prefix)?,
            shared: options
                .s3_shared
                .iter()
                .map(key)
                .collect::<Result<_, _>>()?,
        })
    }

    pub fn root(&self, namespace: &str) -> Key {
        self.top
            .join(namespace)
            .expect("a namespace is a DNS label")
    }

    pub fn may_write(&self, namespace: &str, key: &Key) -> bool {
        key.is_within(&self.root(namespace))
    }

    /// The place of `uri`, if `namespace` may read it.
    pub fn locate(&self, namespace: &str, uri: &str) -> Option<Key> {
        self.store
            .key_of(uri)
            .filter(|key| self.is_open_to(namespace, key))
    }

    pub fn is_open_to(&self, namespace: &str, key: &Key) -> bool {
        self.may_write(namespace, key) || self.shared.iter().any(|folder| key.is_within(folder))
    }
}
