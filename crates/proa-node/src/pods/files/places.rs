//! Gives a step's declared paths places of their own, so that steps never collide on the host.
//!
//! A path in a volume stays there. With fixed paths `/tmp` is such a volume. Any other path gets
//! a layer over the nearest folder that the host has, or is rewritten where there are no views.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use proa_shim::files::Plan;
use proa_shim::{Layer, Mount, OsText, Sight};

use super::{host_tmp, on_host, stored, transfers};
use crate::folders::create_private_folder;
use crate::pods::volumes::is_mount_path;

pub const TMP: &str = "/tmp";

/// What a container has before its plan is carried out.
pub struct Ground<'a> {
    pub scratch: PathBuf,
    pub home: &'a Path,
    pub working: &'a Path,
    pub directory: &'a Path,
    pub mounts: Vec<Mount>,
    pub argv: &'a [OsText],
    pub env: &'a BTreeMap<OsText, OsText>,
    /// The names in `env` that are not the caller's.
    pub declared: &'a [String],
}

pub struct Places {
    /// To be mounted or, where there are no views, rewritten.
    pub mounts: Vec<Mount>,
    pub layers: Vec<Layer>,
    pub keep: Vec<OsText>,
    pub has_own_tmp: bool,
    pub sight: Sight,
}

fn mount(source: &Path, target: &Path) -> Mount {
    Mount {
        source: source.into(),
        target: target.into(),
        read_only: false,
    }
}

/// The deepest mount at or above `path`.
pub fn cover<'a>(mounts: &'a [Mount], path: &Path) -> Option<&'a Mount> {
    let covers = |mount: &&Mount| path.starts_with(mount.target.as_path());
    (mounts.iter().filter(covers)).max_by_key(|mount| mount.target.0.len())
}

impl Places {
    pub fn arrange(plan: &Plan, ground: Ground) -> io::Result<Places> {
        let has_views = || proa_shim::views_work();
        let mut places = Places {
            // A working folder stays real, even if it is /tmp.
            has_own_tmp: plan.has_fixed_paths
                && ![ground.working, ground.home].contains(&Path::new(TMP))
                && cover(&ground.mounts, TMP.as_ref()).is_none()
                && has_views(),
            mounts: ground.mounts.clone(),
            layers: Vec::new(),
            keep: vec![ground.working.into(), ground.home.into()],
            sight: Sight {
                directory: ground.directory.into(),
                ..Sight::default()
            },
        };
        if places.has_own_tmp {
            let own = ground.scratch.join(".tmp");
            create_private_folder(&own)?;
            places.mounts.push(mount(&own, TMP.as_ref()));
        }
        if cover(&places.mounts, TMP.as_ref()).is_some() {
            places.keep.extend(host_tmp::needed(&ground));
        }
        let named = match places.has_own_tmp {
            true => host_tmp::named(plan, &ground, &places.keep),
            false => Vec::new(),
        };
        (places.mounts).extend(named.iter().map(|path| mount(path, path)));
        places.sight.mounts = places.mounts.clone();
        for kept in &places.keep {
            if cover(&places.mounts, kept.as_path()).is_some_and(|mount| mount.target != *kept) {
                (places.sight.mounts).push(mount(kept.as_path(), kept.as_path()));
            }
        }

        let absolute = |path: &str| {
            ground
                .directory
                .join(path)
                .components()
                .collect::<PathBuf>()
        };
        let moved = transfers(plan).filter(|(key, path)| stored(key) != Path::new(path));
        let folders = plan.folders.iter().map(String::as_str).filter(|path| {
            let folder = absolute(path);
            plan.has_fixed_paths
                && is_mount_path(path)
                && !folder.starts_with(ground.home)
                && !folder.is_dir()
        });
        let mut declared: Vec<&str> = moved.map(|(_, path)| path).chain(folders).collect();
        // A folder comes before what it holds, which then needs no place of its own.
        declared.sort_by_key(|path| absolute(path));
        for written in declared {
            let path = absolute(written);
            let mount = cover(&places.sight.mounts, &path);
            if mount.is_some_and(|mount| mount.source != mount.target)
                || cover(&ground.mounts, &path).is_some_and(|own| Some(own) == mount)
            {
                continue;
            } else if has_views() {
                places.layer(&path, &ground)?;
            } else if written.starts_with('/') {
                places.rewrite(&path, &ground.scratch)?;
            }
        }
        let is_kept = |layer: &&Layer| {
            let mut real = named.iter().map(PathBuf::as_path).chain([ground.working]);
            real.any(|kept| kept.parent().is_some() && layer.target.as_path().starts_with(kept))
        };
        places.sight.kept_layers = places.layers.iter().filter(is_kept).cloned().collect();
        places.protect_inputs(plan, &ground);
        Ok(places)
    }

    /// An input that is used in place is the user's only copy.
    fn protect_inputs(&mut self, plan: &Plan, ground: &Ground) {
        for input in &plan.inputs {
            let path = stored(&input.key);
            let mut written = (plan.folders.iter().map(Path::new)).chain([ground.home]);
            if on_host(&self.sight, &input.path) == path
                && path.exists()
                && !written.any(|folder| folder.starts_with(&path))
                && proa_shim::views_work()
            {
                self.mounts.push(Mount {
                    read_only: true,
                    ..mount(&path, Path::new(&input.path))
                });
            }
        }
    }

    fn layer(&mut self, path: &Path, ground: &Ground) -> io::Result<()> {
        let mut steps = path.ancestors().zip(path.ancestors().skip(1));
        let Some((entry, folder)) = steps.find(|(_, folder)| folder.is_dir()) else {
            return Ok(());
        };
        if [ground.working, ground.home]
            .iter()
            .any(|kept| kept.starts_with(entry))
        {
            return Err(io::Error::other(format!(
                "the path {} holds the working folder or proa's own; give the artifact another",
                path.display()
            )));
        }
        let (real, name) = (
            folder.canonicalize()?,
            entry.file_name().unwrap_or_default(),
        );
        let known = (self.layers.iter()).position(|layer| layer.target.as_path() == real);
        let index = known.unwrap_or(self.layers.len());
        let source = ground.scratch.join(format!(".layer-{index}"));
        if known.is_none() {
            create_private_folder(&source)?;
            self.layers.push(Layer {
                source: (&source).into(),
                target: (&real).into(),
                hidden: Vec::new(),
            });
        }
        self.layers[index].hidden.push((&real.join(name)).into());
        let spellings = [entry, &real.join(name)].map(|at| mount(&source.join(name), at));
        self.sight.mounts.extend(spellings);
        self.sight.mounts.dedup();
        Ok(())
    }

    fn rewrite(&mut self, path: &Path, scratch: &Path) -> io::Result<()> {
        let own = scratch
            .join(".root")
            .join(path.strip_prefix("/").unwrap_or(path));
        create_private_folder(own.parent().unwrap_or(scratch))?;
        self.mounts.push(mount(&own, path));
        self.sight.mounts.push(mount(&own, path));
        Ok(())
    }
}
