//! Requirements that are wheels or project folders on this machine.

use std::path::{Path, PathBuf};

use crate::surroundings::Digests;

const MAX_FILES: usize = 200_000;

/// Makes a requirement that is a relative path absolute.
pub fn anchored(requirement: &str, folder: &Path) -> String {
    let is_path =
        requirement.starts_with('.') || requirement.contains('/') || requirement.ends_with(".whl");
    match is_path && folder.join(without_extras(requirement)).exists() {
        true => folder.join(requirement).display().to_string(),
        false => requirement.to_owned(),
    }
}

fn without_extras(requirement: &str) -> &str {
    requirement.split('[').next().unwrap_or(requirement)
}

/// The path of an anchored requirement, or of one such as `name @ file:///path`.
pub fn path(requirement: &str) -> Option<PathBuf> {
    let address = requirement.split_once("file://");
    let path = without_extras(address.map_or(requirement, |(_, path)| path));
    path.starts_with('/').then(|| path.into())
}

/// A digest of each path, without what installing it leaves there.
pub fn contents(
    paths: &[PathBuf],
    environments: &Path,
    digests: &Digests,
) -> Result<Vec<String>, String> {
    let home = environments.parent().and_then(|it| it.canonicalize().ok());
    let content = |path: &PathBuf| {
        // The installer reports a path that is absent.
        let (Ok(top), Ok(found)) = (path.canonicalize(), path.metadata()) else {
            return Ok(String::new());
        };
        if !found.is_dir() {
            return Ok(digests.file(&top, &found));
        }
        let build = top.join("build");
        let is_left_out = |path: &Path| {
            path == build
                || Some(path) == home.as_deref()
                || path.extension().is_some_and(|it| it == "egg-info")
                || (path.parent() == Some(&top) && path.join("pyvenv.cfg").exists())
        };
        let mut budget = MAX_FILES;
        digests.folder(&top, is_left_out, &mut budget).ok_or_else(|| {
            format!("{} has over {MAX_FILES} files, too many to check for changes; build a wheel and ask for that", top.display())
        })
    };
    paths.iter().map(content).collect()
}
