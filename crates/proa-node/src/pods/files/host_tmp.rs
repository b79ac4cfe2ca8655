//! What a step with a `/tmp` of its own still sees of the host's.

use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use proa_shim::OsText;
use proa_shim::files::Plan;

use super::places::{Ground, TMP, cover};
use super::transfers;
use crate::surroundings::paths_in;

/// Variables that list folders without which a program does not start.
const FOLDER_LISTS: [&str; 6] = [
    "PATH",
    "PYTHONPATH",
    "LD_LIBRARY_PATH",
    "HOME",
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
];

fn is_below_tmp(path: &Path) -> bool {
    path.parent().is_some_and(|above| above.starts_with(TMP))
}

/// The folders below the host's `/tmp` that the step's programs come from.
pub fn needed(ground: &Ground) -> Vec<OsText> {
    let variable = |name: &str| ground.env.get(&name.into()).map(|value| &*value.0);
    let lists = FOLDER_LISTS.into_iter().filter_map(variable);
    let pythons = ["python3", "python"].into_iter().filter_map(|name| {
        let program = proa_shim::find_program(name.as_ref(), variable("PATH"), ground.directory)?;
        Some(program.canonicalize().ok()?.parent()?.to_owned())
    });
    let mut folders: Vec<PathBuf> = (lists.flat_map(std::env::split_paths).chain(pythons))
        .chain([ground.directory.to_owned()])
        .map(|folder| match folder.parent() {
            // The programs of a virtual environment need its `lib`.
            Some(prefix)
                if folder.file_name() == Some(OsStr::new("bin")) && is_below_tmp(prefix) =>
            {
                prefix.to_owned()
            }
            _ => folder,
        })
        .filter(|folder| is_below_tmp(folder) && folder.is_dir())
        .filter(|folder| cover(&ground.mounts, folder).is_none_or(|own| own.target.0 == TMP))
        .collect();
    folders.sort();
    folders.dedup_by(|inner, outer| inner.starts_with(outer));
    folders.iter().map(OsText::from).collect()
}

/// For each path in `/tmp` that the step names and does not declare, the nearest folder that the
/// host has below `/tmp`, or else the host's file itself.
pub fn named(plan: &Plan, ground: &Ground, kept: &[OsText]) -> Vec<PathBuf> {
    let declared = Vec::from_iter(transfers(plan).map(|(_, path)| ground.directory.join(path)));
    let holds_declared = |path: &Path| declared.iter().any(|one| one.starts_with(path));
    let place = |mention: String| {
        let path = fixed_part(&mention);
        if !is_below_tmp(&path)
            || declared.iter().any(|one| path.starts_with(one))
            || (holds_declared(&path) && !path.is_dir())
            || kept.iter().any(|one| path.starts_with(one.as_path()))
            || cover(&ground.mounts, &path).is_some()
        {
            return None;
        }
        let mut above = path.ancestors().take_while(|one| is_below_tmp(one));
        let found = (above.find(|one| one.is_dir())).or(path.exists().then_some(&*path))?;
        // A layer, which keeps a declared path private, would lie where a link leads.
        let is_direct = || found.canonicalize().is_ok_and(|real| real == found);
        (!holds_declared(found) || is_direct()).then(|| found.to_owned())
    };
    let variables = (ground.declared.iter()).filter_map(|name| ground.env.get(&name.into()));
    let mut places: Vec<PathBuf> = (ground.argv.iter().chain(variables))
        .map(|text| text.0.to_string_lossy())
        .filter(|text| text.contains("/tmp/"))
        .flat_map(|text| paths_in(&text))
        .filter_map(place)
        .collect();
    places.sort();
    places.dedup_by(|inner, outer| inner.starts_with(outer));
    places
}

/// A path up to its first part that is computed, or that leads back.
fn fixed_part(mention: &str) -> PathBuf {
    let is_fixed = |part: &Component| {
        *part != Component::ParentDir && !part.as_os_str().to_string_lossy().contains(['*', '$'])
    };
    Path::new(mention)
        .components()
        .take_while(is_fixed)
        .collect()
}
