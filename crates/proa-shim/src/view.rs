//! Shows a container the host's files with its mounts on top. A view, not a sandbox.
//!
//! The host's tree is bound under a scratch folder in a private mount
//! namespace, and becomes the root once it is complete. Where a mount point
//! is missing, the nearest folder above it is rebuilt: a tmpfs with the host's
//! entries bound in. A new file there would vanish, so it is read-only. A layer
//! is rebuilt in the same way, but on a folder of the Pod's, and stays writable.
//!
//! The host gains an empty mount point only inside a volume, a kept folder or
//! a folder such as `/tmp`, all of which must stay writable.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use nix::fcntl::{OFlag, open};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::stat::Mode;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{chdir, getegid, geteuid, pivot_root};

use crate::files::at;
use crate::workload::MOUNT_POINT;
use crate::{Container, Layer};

/// Each entry of a rebuilt folder costs a mount.
const MAX_ENTRIES: usize = 4096;
const NONE: Option<&CStr> = None;

/// Whether this machine lets this user have a view. The first call forks once.
pub fn views_work() -> bool {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    *ANSWER.get_or_init(|| {
        let identity = Identity::current();
        let probe = move || {
            // Some systems grant the namespace and then refuse every mount in it.
            let worked = identity.unshare().and_then(|()| {
                mount(
                    Some(c"tmpfs"),
                    c"/dev",
                    Some(c"tmpfs"),
                    MsFlags::empty(),
                    NONE,
                )?;
                pivot_root(c"/dev", c"/dev")
            });
            // SAFETY: this is the forked child, which has nothing to clean up.
            unsafe { libc::_exit(i32::from(worked.is_err())) }
        };
        // SAFETY: the probe only makes system calls, and exits before anything is executed.
        let status = unsafe { Command::new("/").pre_exec(probe).status() };
        status.is_ok_and(|status| status.success())
    })
}

/// The maps that keep the user's own ids, prepared so that using them allocates nothing.
struct Identity {
    user: String,
    group: String,
}

impl Identity {
    fn current() -> Identity {
        Identity {
            user: format!("{0} {0} 1", geteuid()),
            group: format!("{0} {0} 1", getegid()),
        }
    }

    fn unshare(&self) -> nix::Result<()> {
        // A user namespace would cost root its access to other users' files.
        if unshare(CloneFlags::CLONE_NEWNS).is_err() {
            unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
            for (file, text) in [
                (c"/proc/self/setgroups", "deny"),
                (c"/proc/self/uid_map", &self.user),
                (c"/proc/self/gid_map", &self.group),
            ] {
                nix::unistd::write(open(file, OFlag::O_WRONLY, Mode::empty())?, text.as_bytes())?;
            }
        }
        mount(NONE, c"/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)
    }
}

struct Bind {
    source: PathBuf,
    read_only: bool,
}

/// By target. Paths sort with each folder before what it holds.
type Binds = BTreeMap<PathBuf, Bind>;

type Layers<'a> = BTreeMap<&'a Path, &'a Layer>;

/// Moves this process, which must have one thread, into the container's view.
pub(crate) fn enter(container: &Container, scratch: &Path) -> io::Result<()> {
    let kept: Vec<PathBuf> = container
        .keep
        .iter()
        .filter_map(|path| path.as_path().canonicalize().ok())
        .collect();
    let binds = binds(container, &kept);
    let layers: Layers = (container.layers.iter())
        .map(|layer| (layer.target.as_path(), layer))
        .collect();
    let rebuilt = folders_to_rebuild(&binds, &layers, &kept);

    fs::create_dir_all(scratch)?;
    Identity::current().unshare()?;
    tmpfs(scratch)?;
    // Otherwise binding a folder above the scratch folder would copy the view into itself.
    mount(NONE, scratch, NONE, MsFlags::MS_UNBINDABLE, NONE)?;
    let root = scratch.join("root");
    let inside = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    fs::create_dir(&root)?;
    if !rebuilt.contains_key(Path::new("/")) {
        bind(Path::new("/"), &root)?;
    }
    // A layer may lie in a kept folder, and a mount in a layer, so both go from the top down.
    for path in binds.keys().chain(rebuilt.keys()).collect::<BTreeSet<_>>() {
        let point = inside(path);
        if let Some(Bind { source, .. }) = binds.get(path) {
            make_mount_point(&point, source.is_dir())
                .and_then(|()| bind(source, &point))
                .map_err(at(path))?;
        }
        if let Some(replaced) = rebuilt.get(path) {
            rebuild(path, &point, replaced, layers.get(path.as_path()).copied())
                .map_err(at(path))?;
        }
    }
    let vanishing = rebuilt
        .keys()
        .filter(|folder| !layers.contains_key(folder.as_path()));
    for path in vanishing.chain(
        binds
            .iter()
            .filter(|(_, bind)| bind.read_only)
            .map(|(target, _)| target),
    ) {
        make_read_only(&inside(path)).map_err(at(path))?;
    }
    // pivot_root(2) describes this way to do without a folder for the old root.
    chdir(&root)?;
    pivot_root(".", ".")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    Ok(chdir("/")?)
}

fn binds(container: &Container, kept: &[PathBuf]) -> Binds {
    let declared: BTreeMap<&Path, _> = container
        .mounts
        .iter()
        .map(|m| (m.target.as_path(), m))
        .collect();
    let mut binds = Binds::new();
    for (target, mount) in &declared {
        // Below another mount, the host's links mean nothing.
        let outermost = target
            .ancestors()
            .filter(|path| declared.contains_key(path))
            .last()
            .unwrap_or(target);
        let mut path = follow_links(outermost);
        path.extend(target.strip_prefix(outermost).into_iter().flatten());
        binds.insert(
            path,
            Bind {
                source: mount.source.as_path().to_owned(),
                read_only: mount.read_only,
            },
        );
    }
    for folder in kept {
        let cover = folder
            .ancestors()
            .find_map(|above| Some((above, binds.get(above)?)));
        if cover.is_some_and(|(above, bind)| above != folder && above != bind.source) {
            binds.insert(
                folder.clone(),
                Bind {
                    source: folder.clone(),
                    read_only: false,
                },
            );
        }
    }
    binds
}

/// Resolves the part of `path` that exists: `/var/run` is usually `/run`.
fn follow_links(path: &Path) -> PathBuf {
    let resolved = path.ancestors().find_map(|existing| {
        let mut real = existing.canonicalize().ok()?;
        real.extend(path.strip_prefix(existing).ok()?);
        Some(real)
    });
    resolved.unwrap_or_else(|| path.to_owned())
}

/// Each folder to rebuild, with the entries that make way for a mount point.
fn folders_to_rebuild(
    binds: &Binds,
    layers: &Layers,
    kept: &[PathBuf],
) -> BTreeMap<PathBuf, BTreeSet<PathBuf>> {
    let hidden = |layer: &Layer| {
        layer
            .hidden
            .iter()
            .map(|path| path.as_path().to_owned())
            .collect()
    };
    let mut rebuilt: BTreeMap<PathBuf, BTreeSet<PathBuf>> = (layers.iter())
        .map(|(target, layer)| (target.to_path_buf(), hidden(layer)))
        .collect();
    for (target, Bind { source, .. }) in binds {
        let in_volume = target
            .ancestors()
            .skip(1)
            .any(|above| binds.contains_key(above));
        let fits = || {
            target
                .metadata()
                .is_ok_and(|found| found.is_dir() == source.is_dir())
        };
        if in_volume || fits() {
            continue;
        }
        let mut steps = target.ancestors().zip(target.ancestors().skip(1));
        let Some((entry, folder)) = steps.find(|(_, folder)| folder.is_dir()) else {
            continue;
        };
        let is_shared = folder
            .metadata()
            .is_ok_and(|found| found.mode() & 0o1002 == 0o1002);
        let is_kept = kept
            .iter()
            .any(|kept| kept.parent().is_some() && folder.starts_with(kept));
        let stays_real = (is_shared || is_kept) && !layers.contains_key(folder);
        if !(stays_real && make_mount_point(target, source.is_dir()).is_ok() && fits()) {
            rebuilt
                .entry(folder.to_owned())
                .or_default()
                .insert(entry.to_owned());
        }
    }
    rebuilt
}

fn rebuild(
    host: &Path,
    copy: &Path,
    replaced: &BTreeSet<PathBuf>,
    layer: Option<&Layer>,
) -> io::Result<()> {
    let entries = fs::read_dir(host)?
        .take(MAX_ENTRIES + 1)
        .collect::<io::Result<Vec<_>>>()?;
    if entries.len() > MAX_ENTRIES {
        return Err(io::Error::other(format!(
            "it has over {MAX_ENTRIES} entries; create the mount point in it first, or use a folder below it"
        )));
    }
    match layer {
        Some(layer) => bind(layer.source.as_path(), copy)?,
        None => tmpfs(copy)?,
    }
    for entry in entries
        .iter()
        .filter(|entry| !replaced.contains(&entry.path()))
    {
        let (source, point) = (entry.path(), copy.join(entry.file_name()));
        let copied = entry.file_type().and_then(|kind| match kind.is_symlink() {
            // An earlier attempt has left it in the layer.
            true if point.is_symlink() => Ok(()),
            true => symlink(fs::read_link(&source)?, &point),
            false => make_marked_point(&point, kind.is_dir()).and_then(|()| bind(&source, &point)),
        });
        // An entry that has just gone, or that this user cannot reach, is no loss.
        if copied.is_err() && source.symlink_metadata().is_ok() {
            return copied.map_err(at(&source));
        }
    }
    Ok(())
}

fn make_marked_point(path: &Path, is_folder: bool) -> io::Result<()> {
    if is_folder {
        return fs::DirBuilder::new()
            .recursive(true)
            .mode(MOUNT_POINT)
            .create(path);
    }
    File::options()
        .append(true)
        .create(true)
        .mode(MOUNT_POINT)
        .open(path)
        .map(drop)
}

fn make_mount_point(path: &Path, is_folder: bool) -> io::Result<()> {
    if is_folder {
        return fs::create_dir_all(path);
    }
    if !path.exists() {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        File::options().append(true).create(true).open(path)?;
    }
    Ok(())
}

fn tmpfs(path: &Path) -> io::Result<()> {
    Ok(mount(
        Some("tmpfs"),
        path,
        Some("tmpfs"),
        MsFlags::empty(),
        Some("mode=755"),
    )?)
}

fn bind(source: &Path, target: &Path) -> io::Result<()> {
    Ok(mount(
        Some(source),
        target,
        NONE,
        MsFlags::MS_BIND | MsFlags::MS_REC,
        NONE,
    )?)
}

fn make_read_only(path: &Path) -> io::Result<()> {
    // In a user namespace a remount must repeat the flags that the host locked.
    let current = statvfs(path)?.flags();
    let mut flags = MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY;
    flags.set(MsFlags::MS_NOSUID, current.contains(FsFlags::ST_NOSUID));
    flags.set(MsFlags::MS_NODEV, current.contains(FsFlags::ST_NODEV));
    flags.set(MsFlags::MS_NOEXEC, current.contains(FsFlags::ST_NOEXEC));
    Ok(mount(NONE, path, NONE, flags, NONE)?)
}
