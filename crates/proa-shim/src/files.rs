//! Which files a pipeline's step takes from the artifact store, and which it leaves there.
//!
//! The local node and the launcher each carry a plan out. Every `path` is as the container
//! sees it, and may be a file or a folder. Every `key` is a place in the store.

mod copy;

use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub use copy::{copy_custom_paths, copy_tree, fill_once};

/// On a cluster: where a step's launcher reaches proa.
pub const URL_VARIABLE: &str = "PROA_FILES_URL";
/// On a cluster: the file that stands for an empty folder, which a bucket cannot hold.
pub const EMPTY_FOLDER: &str = ".proa-empty-folder";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Plan {
    pub container: String,
    /// In place before the command starts.
    pub inputs: Vec<Input>,
    /// Made before the command starts.
    pub folders: Vec<String>,
    /// Stored once the command has succeeded. One that is absent is passed over.
    pub outputs: Vec<Transfer>,
    /// The path of kfp's executor output. Before the outputs are stored, each `custom_path`
    /// that it names is copied to the folder that holds this file, under its output's name.
    pub executor_output: Option<String>,
    /// The step writes to fixed paths, so on one machine it needs its own `/tmp`.
    pub has_fixed_paths: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Transfer {
    pub key: String,
    pub path: String,
}

/// An input that the store lacks is passed over, as an artifact may be only metadata.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Input {
    pub key: String,
    pub path: String,
    /// Steps share the path, on a volume: it is filled once, and appears whole or not at all.
    #[serde(default)]
    pub is_shared: bool,
}

/// Adds the path to an error.
pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
