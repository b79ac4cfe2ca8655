//! Makes, lists and removes the folders that the node owns.

use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

/// A UID names files, and an annotation can hold anything.
pub fn is_uid(text: &str) -> bool {
    (1..=64).contains(&text.len())
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// The folder in `top` of the object with `uid`.
pub fn folder_of(top: &Path, uid: Option<&str>) -> PathBuf {
    top.join(uid.filter(|uid| is_uid(uid)).unwrap_or("invalid-uid"))
}

/// The names of a folder's entries, or none if it cannot be read.
pub fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
}

/// As [`remove_tree`], where a failure only costs room.
pub fn discard(folder: &Path) {
    if let Err(error) = remove_tree(folder) {
        tracing::warn!("could not remove {}: {error}", folder.display());
    }
}

/// Removes a folder, if it exists, even where a workload made parts of it read-only.
pub fn remove_tree(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            let mut pending = vec![folder.to_owned()];
            while let Some(inner) = pending.pop() {
                fs::set_permissions(&inner, fs::Permissions::from_mode(0o700))?;
                let entries = fs::read_dir(&inner)?.flatten();
                pending.extend(
                    entries
                        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                        .map(|entry| entry.path()),
                );
            }
            fs::remove_dir_all(folder)
        }
        other => other,
    }
}
