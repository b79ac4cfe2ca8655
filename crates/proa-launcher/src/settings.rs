//! What proa's webhook tells the launcher, through variables.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use proa_shim::collect::{Plan, REPORT_PATH};
use ureq::http::Uri;

const PATIENCE_VARIABLE: &str = "PROA_PATIENCE_SECONDS";
const DEFAULT_PATIENCE: Duration = Duration::from_secs(3600);

pub struct Settings {
    pub plan: Plan,
    pub url: Uri,
    pub namespace: String,
    pub pod: String,
    pub pod_uid: String,
    /// A folder that outlives a restart of the container.
    pub state: PathBuf,
    /// How long a successful workload's metrics wait for a proa that takes none.
    pub patience: Duration,
}

impl Settings {
    pub fn from_environment() -> Result<Settings> {
        let base = required("PROA_REPORT_URL")?;
        ensure!(
            base.starts_with("http://"),
            "PROA_REPORT_URL is not of the form http://HOST:PORT"
        );
        let patience = match std::env::var_os(PATIENCE_VARIABLE) {
            None => DEFAULT_PATIENCE,
            Some(text) => (text.to_string_lossy().parse::<u32>())
                .map(|seconds| Duration::from_secs(seconds.into()))
                .with_context(|| format!("{PATIENCE_VARIABLE} is not a whole number"))?,
        };
        Ok(Settings {
            plan: serde_json::from_str(&required("PROA_COLLECT")?)
                .context("PROA_COLLECT is not a plan")?,
            url: format!("{}{REPORT_PATH}", base.trim_end_matches('/'))
                .parse()
                .context("PROA_REPORT_URL is not a URL")?,
            namespace: required("PROA_POD_NAMESPACE")?,
            pod: required("PROA_POD_NAME")?,
            pod_uid: required("PROA_POD_UID")?,
            state: required("PROA_STATE")?.into(),
            patience,
        })
    }

    /// Notes this start of the container, and gives the number of earlier ones.
    pub fn count_start(&self) -> Result<u32> {
        // A byte for each start: a write that cannot be left half done.
        let count = || -> io::Result<u64> {
            fs::create_dir_all(&self.state)?;
            let path = self.state.join("starts");
            let mut starts = File::options().create(true).append(true).open(path)?;
            let earlier = starts.metadata()?.len();
            starts.write_all(b".")?;
            Ok(earlier)
        };
        let earlier = count()
            .with_context(|| format!("cannot write in PROA_STATE ({})", self.state.display()))?;
        Ok(earlier.try_into()?)
    }
}

fn required(name: &str) -> Result<String> {
    std::env::var(name).with_context(|| format!("{name}, which proa sets on a trial's Pod"))
}
