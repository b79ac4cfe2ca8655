//! Walks and removes the trees that steps leave, whatever links and permissions they hold.

use std::fs::{self, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use crate::{Entry, MOST_FILES};

/// What the name of a file starts with while it is being written.
pub const PARTIAL: &str = ".proa-partial-";

pub enum Listing {
    Absent,
    Files(Vec<Entry>),
    TooMany,
}

pub fn is_absence(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

/// Follows links, except one back to a folder that holds it. Passes over what is no file.
pub fn list(top: &Path) -> io::Result<Listing> {
    let metadata = match fs::metadata(top) {
        Err(error) if is_absence(&error) => return Ok(Listing::Absent),
        other => other?,
    };
    let (mut files, mut folders) = (Vec::new(), 0);
    let mut pending = vec![(String::new(), metadata, 0)];
    let mut ancestors = Vec::new();
    while let Some((path, metadata, depth)) = pending.pop() {
        ancestors.truncate(depth);
        let identity = (metadata.dev(), metadata.ino());
        if metadata.is_file() {
            files.push(entry(path, &metadata));
        } else if metadata.is_dir() && !ancestors.contains(&identity) {
            ancestors.push(identity);
            folders += 1;
            for child in fs::read_dir(top.join(&path))? {
                let child = child?;
                let name = child.file_name().into_string().map_err(|name| {
                    io::Error::other(format!("the name {name:?} is not UTF-8; rename the file"))
                })?;
                let metadata = match fs::metadata(child.path()) {
                    Err(error) if is_absence(&error) || child.path().is_symlink() => continue,
                    other => other?,
                };
                if !name.starts_with(PARTIAL) {
                    let slash = if path.is_empty() { "" } else { "/" };
                    pending.push((format!("{path}{slash}{name}"), metadata, depth + 1));
                }
                if files.len().max(folders).max(pending.len()) > MOST_FILES {
                    return Ok(Listing::TooMany);
                }
            }
        }
    }
    if files.len() > MOST_FILES {
        return Ok(Listing::TooMany);
    }
    files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    Ok(Listing::Files(files))
}

fn entry(path: String, metadata: &Metadata) -> Entry {
    // A program can set the time of modification back, but not the time of change.
    let times = [
        metadata.mtime(),
        metadata.mtime_nsec(),
        metadata.ctime(),
        metadata.ctime_nsec(),
    ];
    Entry {
        path,
        bytes: metadata.len(),
        is_executable: metadata.mode() & 0o100 != 0,
        version: format!("{times:?}"),
    }
}

/// Removes a link, never what it points to.
pub fn remove(path: &Path) -> io::Result<()> {
    let removed = fs::symlink_metadata(path).and_then(|metadata| {
        if !metadata.is_dir() {
            return fs::remove_file(path);
        }
        fs::remove_dir_all(path).or_else(|_| {
            unlock(path)?;
            fs::remove_dir_all(path)
        })
    });
    match removed {
        Err(error) if is_absence(&error) => Ok(()),
        other => other,
    }
}

/// Tools such as Go's leave read-only folders, whose files cannot be removed.
fn unlock(top: &Path) -> io::Result<()> {
    let mut pending = vec![top.to_owned()];
    while let Some(folder) = pending.pop() {
        fs::set_permissions(&folder, Permissions::from_mode(0o700))?;
        for child in fs::read_dir(&folder)? {
            let child = child?;
            if child.file_type()?.is_dir() {
                pending.push(child.path());
            }
        }
    }
    Ok(())
}
