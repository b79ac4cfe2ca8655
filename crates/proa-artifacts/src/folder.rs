//! A store that is a folder. A call on a whole file makes one hop to a blocking thread.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;
use tempfile::NamedTempFile;
use tokio::io::{AsyncWriteExt, BufWriter};
use tokio_util::io::ReaderStream;

use crate::tree::{self, Listing};
use crate::{Entry, Error, Key};

const CHUNK_BYTES: usize = 256 << 10;
const MOST_REMEMBERED_FOLDERS: usize = 1024;

pub struct Folder {
    root: PathBuf,
    /// Folders whose own names are on the disk, with all above them.
    reachable: Mutex<HashSet<PathBuf>>,
}

/// An [`Error`] that does not yet know its place.
enum Fault {
    TooLarge(usize),
    NotAFile,
    TooManyFiles,
    Io(io::Error),
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause)
    }
}

impl Folder {
    pub fn new(root: PathBuf) -> Self {
        Self {
            root,
            reachable: Mutex::default(),
        }
    }

    pub async fn put(&self, key: &Key, bytes: Bytes) -> Result<(), Error> {
        self.blocking("write", key, move |path| {
            let mut partial = begin(path)?;
            partial.write_all(&bytes)?;
            finish(partial, path)
        })
        .await
    }

    pub async fn write(
        &self,
        key: &Key,
        mut stream: BoxStream<'_, io::Result<Bytes>>,
    ) -> Result<u64, Error> {
        let partial = self.blocking("write", key, begin).await?;
        let fill = async {
            let file = tokio::fs::File::from_std(partial.as_file().try_clone()?);
            let (mut writer, mut size) = (BufWriter::with_capacity(CHUNK_BYTES, file), 0);
            while let Some(chunk) = stream.next().await.transpose()? {
                writer.write_all(&chunk).await?;
                size += chunk.len() as u64;
            }
            writer.flush().await?;
            Ok(size)
        };
        let size = (fill.await).map_err(|fault| self.error("write", key, fault))?;
        self.blocking("write", key, |path| finish(partial, path))
            .await?;
        Ok(size)
    }

    pub async fn read(&self, key: &Key, most: usize) -> Result<Option<Bytes>, Error> {
        self.blocking("read", key, move |path| {
            let Some((file, size)) = open(path)? else {
                return Ok(None);
            };
            if size > most as u64 {
                return Err(Fault::TooLarge(most));
            }
            let mut bytes = Vec::with_capacity(size as usize + 1);
            // It may still be growing.
            let mut limited = file.take((most as u64).saturating_add(1));
            if limited.read_to_end(&mut bytes)? > most {
                return Err(Fault::TooLarge(most));
            }
            Ok(Some(bytes.into()))
        })
        .await
    }

    pub async fn open(
        &self,
        key: &Key,
    ) -> Result<Option<BoxStream<'static, io::Result<Bytes>>>, Error> {
        let file = self.blocking("read", key, open).await?;
        Ok(file.map(|(file, size)| {
            let capacity = size.clamp(1 << 10, CHUNK_BYTES as u64) as usize;
            ReaderStream::with_capacity(tokio::fs::File::from_std(file), capacity).boxed()
        }))
    }

    pub async fn list(&self, key: &Key) -> Result<Option<Vec<Entry>>, Error> {
        self.blocking("list", key, list).await
    }

    pub async fn seal(self: &Arc<Self>, key: &Key) -> Result<Option<Vec<Entry>>, Error> {
        let folder = Arc::clone(self);
        self.blocking("flush", key, move |path| {
            let entries = list(path)?;
            if let Some(entries) = entries.as_ref().filter(|all| !all.is_empty()) {
                flush_tree(path, entries)?;
                folder.flush_way_to(path)?;
            }
            Ok(entries)
        })
        .await
    }

    pub async fn remove(&self, key: &Key) -> Result<(), Error> {
        self.reachable().clear();
        self.blocking("remove", key, |path| Ok(tree::remove(path)?))
            .await
    }

    fn flush_way_to(&self, path: &Path) -> io::Result<()> {
        let mut new = Vec::new();
        for folder in path.ancestors().skip(1) {
            flush(folder)?;
            if folder == self.root || self.reachable().contains(folder) {
                break;
            }
            new.push(folder.to_owned());
        }
        let mut reachable = self.reachable();
        if reachable.len() > MOST_REMEMBERED_FOLDERS {
            reachable.clear();
        }
        reachable.extend(new);
        Ok(())
    }

    fn reachable(&self) -> MutexGuard<'_, HashSet<PathBuf>> {
        (self.reachable.lock()).unwrap_or_else(PoisonError::into_inner)
    }

    async fn blocking<T: Send + 'static>(
        &self,
        action: &'static str,
        key: &Key,
        work: impl FnOnce(&Path) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Error> {
        let path = self.root.join(key.as_str());
        let result = tokio::task::spawn_blocking(move || work(&path)).await;
        result
            .unwrap_or_else(|ended| Err(io::Error::other(ended).into()))
            .map_err(|fault| self.error(action, key, fault))
    }

    fn error(&self, action: &'static str, key: &Key, fault: Fault) -> Error {
        let uri = self.root.join(key.as_str()).display().to_string();
        match fault {
            Fault::TooLarge(most) => Error::TooLarge { uri, most },
            Fault::NotAFile => Error::NotAFile { uri },
            Fault::TooManyFiles => Error::TooManyFiles { uri },
            Fault::Io(cause) => Error::Io { action, uri, cause },
        }
    }
}

fn begin(path: &Path) -> Result<NamedTempFile, Fault> {
    let folder = path.parent().ok_or(Fault::NotAFile)?;
    let create = || {
        tempfile::Builder::new()
            .prefix(tree::PARTIAL)
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder)
    };
    Ok(create().or_else(|_| fs::create_dir_all(folder).and_then(|()| create()))?)
}

fn finish(partial: NamedTempFile, path: &Path) -> Result<(), Fault> {
    partial.persist(path).map_err(io::Error::from)?;
    Ok(())
}

/// The file and its size. Opening a pipe would wait for a writer, were it not for the flag.
fn open(path: &Path) -> Result<Option<(File, u64)>, Fault> {
    let mut options = File::options();
    options.read(true).custom_flags(nix::libc::O_NONBLOCK);
    let file = match options.open(path) {
        Err(error) if tree::is_absence(&error) => return Ok(None),
        Err(_) if path.exists() && !path.is_file() => return Err(Fault::NotAFile),
        other => other?,
    };
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(Fault::NotAFile);
    }
    Ok(Some((file, metadata.len())))
}

fn list(path: &Path) -> Result<Option<Vec<Entry>>, Fault> {
    match tree::list(path)? {
        Listing::Absent => Ok(None),
        Listing::Files(entries) => Ok(Some(entries)),
        Listing::TooMany => Err(Fault::TooManyFiles),
    }
}

fn flush_tree(top: &Path, entries: &[Entry]) -> io::Result<()> {
    // Past this many, one flush of the whole file system is quicker.
    #[cfg(target_os = "linux")]
    if entries.len() > 256 {
        return Ok(nix::unistd::syncfs(File::open(top)?)?);
    }
    let places: BTreeSet<&Path> = (entries.iter())
        .flat_map(|entry| Path::new(&entry.path).ancestors())
        .collect();
    // The files come before their folders. Collecting drops the slash after an empty path.
    (places.into_iter().rev())
        .try_for_each(|place| flush(&top.join(place).components().collect::<PathBuf>()))
}

/// What cannot be flushed is someone else's, such as an imported file on a read-only disk.
fn flush(path: &Path) -> io::Result<()> {
    use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem, Unsupported};
    match File::open(path).and_then(|file| file.sync_all()) {
        Err(error)
            if matches!(
                error.kind(),
                InvalidInput | PermissionDenied | ReadOnlyFilesystem | Unsupported
            ) =>
        {
            Ok(())
        }
        other => other,
    }
}
