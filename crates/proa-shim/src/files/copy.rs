//! Copies files and folders for a plan. Every copy can be repeated after a crash.

use std::collections::BTreeMap;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Deserialize;

use super::at;

const MOST_EXECUTOR_OUTPUT_BYTES: u64 = 64 << 20;

/// Copies a file, or merges a folder, with modes and files' times, and makes the folders above
/// `to`. A link at `from` is followed, and links below it stay links. Pipes and devices are
/// passed over, as is what vanishes meanwhile.
pub fn copy_tree(from: &Path, to: &Path) -> io::Result<()> {
    let from = from.canonicalize().map_err(at(from))?;
    let above = to.parent().unwrap_or(to);
    fs::create_dir_all(above).map_err(at(above))?;
    if to.canonicalize().is_ok_and(|to| to == from) {
        return Ok(());
    }
    if above.canonicalize()?.starts_with(&from) {
        let error = io::Error::other("a folder cannot be copied into itself");
        return Err(at(&from)(error));
    }
    let mut pending = vec![(from, to.to_owned())];
    while let Some((from, to)) = pending.pop() {
        let mut copy = || {
            let metadata = from.symlink_metadata()?;
            if metadata.is_dir() {
                for entry in fs::read_dir(&from)? {
                    let entry = entry?;
                    pending.push((entry.path(), to.join(entry.file_name())));
                }
            }
            copy_entry(&from, &to, &metadata)
        };
        match copy() {
            Err(error) if error.kind() == ErrorKind::NotFound && !from.exists() => {}
            result => result.map_err(at(&from))?,
        }
    }
    Ok(())
}

fn copy_entry(from: &Path, to: &Path, metadata: &Metadata) -> io::Result<()> {
    match to.symlink_metadata() {
        Ok(old) if old.is_dir() && metadata.is_dir() => return Ok(()),
        Ok(old) if old.is_dir() => fs::remove_dir(to)?,
        // It may be read-only, or a link to somewhere else.
        Ok(_) => fs::remove_file(to)?,
        Err(_) => {}
    }
    let mode = metadata.permissions().mode() & 0o777;
    if metadata.is_dir() {
        fs::create_dir(to)?;
        // Its files are still to be written.
        fs::set_permissions(to, Permissions::from_mode(mode | 0o700))?;
    } else if metadata.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else if metadata.is_file() {
        let (mut source, mut copy) = (File::open(from)?, File::create_new(to)?);
        copy.set_permissions(Permissions::from_mode(mode))?;
        io::copy(&mut source, &mut copy)?;
        copy.set_modified(metadata.modified()?)?;
    }
    Ok(())
}

/// Makes `to` appear whole, unless it exists or another process gets there first. `fill` makes
/// a file or a folder at the path that it is given, which lies beside `to`.
pub fn fill_once(to: &Path, fill: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    if to.exists() {
        return Ok(());
    }
    // Containers that share a volume may have the same process number.
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    let partial = to.with_file_name(format!(
        ".proa-partial-{}-{:?}-{}",
        std::process::id(),
        std::thread::current().id(),
        now.unwrap_or_default().as_nanos()
    ));
    let above = to.parent().unwrap_or(to);
    fs::create_dir_all(above).map_err(at(above))?;
    let result = fill(&partial).and_then(|()| match to.exists() {
        true => Ok(()),
        false => fs::rename(&partial, to).map_err(at(to)),
    });
    // After a rename there is nothing to remove.
    let _ = fs::remove_file(&partial).or_else(|_| fs::remove_dir_all(&partial));
    result.or_else(|error| if to.exists() { Ok(()) } else { Err(error) })
}

#[derive(Deserialize)]
struct ExecutorOutput {
    artifacts: BTreeMap<String, ArtifactList>,
}

#[derive(Deserialize)]
struct ArtifactList {
    #[serde(default)]
    artifacts: Vec<Artifact>,
}

#[derive(Deserialize)]
struct Artifact {
    #[serde(alias = "customPath")]
    custom_path: Option<String>,
}

/// Copies each `custom_path` in kfp's executor output beside that file, under its output's name.
/// `locate` says where this process sees a path of the container. A file that is absent or
/// malformed is the controller's to judge.
pub fn copy_custom_paths(
    executor_output: &Path,
    locate: impl Fn(&Path) -> PathBuf,
) -> io::Result<()> {
    let is_readable = |file: Metadata| file.is_file() && file.len() <= MOST_EXECUTOR_OUTPUT_BYTES;
    if !executor_output.metadata().is_ok_and(is_readable) {
        return Ok(());
    }
    let json = fs::read(executor_output).map_err(at(executor_output))?;
    let Ok(output) = serde_json::from_slice::<ExecutorOutput>(&json) else {
        return Ok(());
    };
    for (name, list) in output.artifacts {
        let paths = list.artifacts.into_iter().filter_map(|one| one.custom_path);
        for path in paths.filter(|path| !path.is_empty()) {
            let copied = match Path::new(&name).file_name() {
                Some(plain) if plain == name.as_str() => copy_tree(
                    &locate(path.as_ref()),
                    &executor_output.with_file_name(plain),
                ),
                _ => Err(io::Error::other("its name cannot be a file's")),
            };
            copied.map_err(|error| {
                let message = format!("the output `{name}`, whose custom path is {path}: {error}");
                io::Error::new(error.kind(), message)
            })?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_tree_is_copied_repeatably_with_its_links_and_modes() {
        let root = tempfile::tempdir().unwrap();
        let (from, to) = (root.path().join("from"), root.path().join("deep/to"));
        fs::create_dir_all(from.join("sub")).unwrap();
        fs::write(from.join("sub/run"), "text").unwrap();
        fs::set_permissions(from.join("sub/run"), Permissions::from_mode(0o500)).unwrap();
        symlink("..", from.join("sub/up")).unwrap();
        nix::unistd::mkfifo(&from.join("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();
        for _ in 0..2 {
            copy_tree(&from, &to).unwrap();
        }
        assert_eq!(fs::read(to.join("sub/up/sub/run")).unwrap(), b"text");
        let mode = to.join("sub/run").metadata().unwrap().permissions().mode();
        assert_eq!(mode & 0o777, 0o500);
        assert!(to.join("sub/up").is_symlink() && !to.join("pipe").exists());
        assert!(copy_tree(&from, &from.join("sub/inner")).is_err());
    }

    #[test]
    fn a_shared_path_is_filled_once_and_whole() {
        let root = tempfile::tempdir().unwrap();
        let to = root.path().join("to");
        let half = |path: &Path| fs::write(path, "half").and(Err(ErrorKind::StorageFull.into()));
        assert!(fill_once(&to, half).is_err());
        assert_eq!(root.path().read_dir().unwrap().count(), 0);
        for text in ["first", "second"] {
            fill_once(&to, |path| fs::write(path, text)).unwrap();
        }
        assert_eq!(fs::read(&to).unwrap(), b"first");
    }

    #[test]
    fn custom_paths_land_beside_the_executor_output() {
        let root = tempfile::tempdir().unwrap();
        let file = root.path().join("task/executor_output.json");
        fs::create_dir(root.path().join("task")).unwrap();
        fs::write(root.path().join("weights"), "1").unwrap();
        let copy = |name: &str, path: &str| {
            let output = json!({"artifacts": {name: {"artifacts": [{"custom_path": path}]}}});
            fs::write(&file, output.to_string()).unwrap();
            copy_custom_paths(&file, |path| root.path().join(path))
        };
        copy("model", "weights").unwrap();
        assert_eq!(fs::read(root.path().join("task/model")).unwrap(), b"1");
        assert!(copy("../escaped", "weights").is_err() && !root.path().join("escaped").exists());
        let missing = copy("model", "nothing").unwrap_err().to_string();
        assert!(missing.contains("`model`, whose custom path is nothing"));
    }
}
