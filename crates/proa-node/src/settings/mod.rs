//! `proa.toml`: the machine's size, and what stands in for an image.

mod file;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use proa_shim::OsText;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use file::read;

const FILE: &str = "proa.toml";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub(crate) node: NodeSettings,
    pub(crate) images: Images,
    serving: Value,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct NodeSettings {
    pub milli_cpu: Option<i64>,
    pub memory: Option<i64>,
    pub gpus: Option<Vec<String>>,
    pub default_milli_cpu: Option<i64>,
}

/// One map for each file, the nearest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Images(Vec<BTreeMap<String, Image>>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Image {
    pub pip: Vec<String>,
    /// From the path in the container to the path on the host.
    pub mounts: BTreeMap<String, OsText>,
    pub entrypoint: Vec<String>,
}

impl Images {
    /// The settings of `image`; empty ones if it has none.
    pub fn get(&self, image: &str) -> &Image {
        static NONE: Image = Image {
            pip: Vec::new(),
            mounts: BTreeMap::new(),
            entrypoint: Vec::new(),
        };
        let whole = short_name(image);
        let tagged = whole.split('@').next().unwrap_or(whole);
        // A colon before a slash belongs to the registry's port.
        let bare = tagged
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .map_or(tagged, |(name, _)| name);
        let mut found = self
            .0
            .iter()
            .flat_map(|file| [whole, tagged, bare].map(|name| file.get(name)));
        found.find_map(|image| image).unwrap_or(&NONE)
    }
}

fn short_name(image: &str) -> &str {
    let name = image.strip_prefix("docker.io/").unwrap_or(image);
    name.strip_prefix("library/").unwrap_or(name)
}

/// Every mistake that was found, one to a line.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub struct SettingsError(Vec<String>);

impl fmt::Display for SettingsError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("\n"))
    }
}

impl Settings {
    /// The state directory's file, overlaid by the nearest one at or above `folder`.
    pub fn load(home: &Path, folder: &Path) -> Result<Settings, SettingsError> {
        let own = home.join(FILE);
        let nearest = folder
            .ancestors()
            .map(|folder| folder.join(FILE))
            .find(|file| file.is_file());
        let Some(nearest) =
            nearest.filter(|file| file.canonicalize().ok() != own.canonicalize().ok())
        else {
            return Settings::of_home(home);
        };
        match (Settings::of_home(home), read(&nearest, Some(&own))) {
            (Ok(base), Ok(mut overlay)) => {
                overlay.images.0.extend(base.images.0);
                Ok(Settings {
                    images: overlay.images,
                    ..base
                })
            }
            (base, overlay) => Err(SettingsError(
                [base.err(), overlay.err()]
                    .into_iter()
                    .flatten()
                    .flat_map(|e| e.0)
                    .collect(),
            )),
        }
    }

    /// The table `[serving]` as it was written, or null. Its reader checks it.
    pub fn serving(&self) -> Value {
        self.serving.clone()
    }

    /// The state directory's file alone.
    pub fn of_home(home: &Path) -> Result<Settings, SettingsError> {
        let file = home.join(FILE);
        if file.exists() {
            read(&file, None)
        } else {
            Ok(Settings::default())
        }
    }
}

/// Checks one file by itself, so `[node]` and `[serving]` are allowed wherever the file lies.
pub fn check_settings(path: &Path) -> Result<Settings, SettingsError> {
    read(path, None)
}
