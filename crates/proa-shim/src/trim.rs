//! Bounds the log of a container that runs for ever.
//!
//! The start of the file becomes a hole, so writers lose nothing and readers keep their place.
//! Where the file system has no holes, the file is emptied instead.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

const KEPT: u64 = 16 << 20;
const BLOCK: u64 = 512;
/// A multiple of any file system's block, so that no zeros are left after the hole.
const ALIGNMENT: u64 = 1 << 20;

pub(crate) fn trim(log: &Path) -> io::Result<()> {
    let size = log.metadata()?;
    if size.len().min(size.blocks() * BLOCK) < 2 * KEPT {
        return Ok(());
    }
    let file = File::options().write(true).open(log)?;
    let dropped = (size.len() - KEPT) / ALIGNMENT * ALIGNMENT;
    punch(&file, dropped).or_else(|_| file.set_len(0))
}

#[cfg(target_os = "linux")]
fn punch(file: &File, length: u64) -> io::Result<()> {
    use nix::fcntl::{FallocateFlags, fallocate};
    let hole = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
    Ok(fallocate(file, hole, 0, length.cast_signed())?)
}

#[cfg(not(target_os = "linux"))]
fn punch(_: &File, _: u64) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Where a reader that had come to `offset` goes on, if the log was trimmed meanwhile.
pub fn resume_log(file: &File, offset: u64) -> io::Result<u64> {
    if file.metadata()?.len() < offset {
        return Ok(0);
    }
    #[cfg(target_os = "linux")]
    if let Ok(data) = nix::unistd::lseek(file, offset.cast_signed(), nix::unistd::Whence::SeekData)
    {
        return Ok(data.cast_unsigned());
    }
    Ok(offset)
}
