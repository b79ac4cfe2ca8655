//! Gives each volume a place on the host, and each container its mounts.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use k8s_openapi::api::core::v1::{
    Container, DownwardAPIVolumeFile, HostPathVolumeSource, KeyToPath, Pod, Volume,
};
use kube::ResourceExt;
use proa_shim::Mount;

use super::sources::{Source, Sources};
use super::variables::Variables;
use super::{downward, metrics};
use crate::machine::Machine;
use crate::reasons::Failure;
use crate::{blocking, create_private_folder};

/// In a Pod's folder: the `emptyDir` volumes.
pub const SCRATCH: &str = "volumes";
/// In a Pod's folder: files made from objects. They may hold secrets.
pub const PROJECTED: &str = "projected";
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
const DEFAULT_MODE: i32 = 0o644;

/// A path that stays below the folder to which it is joined.
pub fn is_inner_path(path: impl AsRef<Path>) -> bool {
    path.as_ref()
        .components()
        .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
}

/// A relative one counts from `/`, as on Kubernetes.
pub fn is_mount_path(path: &str) -> bool {
    let inner = path.trim_start_matches('/');
    is_inner_path(inner) && Path::new(inner).file_name().is_some()
}

/// Whether the Pod's folder may hold more than logs.
pub fn has_files(pod: &Pod) -> bool {
    let reports =
        metrics::plan(pod).is_ok_and(|plan| plan.as_ref().is_some_and(metrics::is_self_reported));
    reports
        || pod
            .spec
            .as_ref()
            .is_some_and(|spec| spec.volumes.as_ref().is_some_and(|all| !all.is_empty()))
}

struct Place {
    path: PathBuf,
    read_only: bool,
    in_memory: bool,
}

pub struct Volumes(HashMap<String, Place>);

struct Projection<'a, 'b> {
    pod: &'a Pod,
    machine: &'a Machine,
    sources: &'a mut Sources<'b>,
    files: Vec<(String, Vec<u8>, Option<i32>)>,
}

impl Volumes {
    /// `working` is where a relative `hostPath` starts.
    pub async fn create(
        pod: &Pod,
        folder: &Path,
        working: &Path,
        sources: &mut Sources<'_>,
        machine: &Machine,
    ) -> Result<Volumes, Failure> {
        let mut places = HashMap::new();
        for volume in pod
            .spec
            .iter()
            .flat_map(|spec| spec.volumes.iter().flatten())
        {
            let named =
                |message: String| Failure::config(format!("volume `{}`: {message}", volume.name));
            if !proa_api::metadata::is_dns_label(&volume.name) {
                return Err(named("the name is not a DNS label".into()));
            }
            let mut projection = Projection {
                pod,
                machine,
                sources,
                files: Vec::new(),
            };
            let place = if let Some(mode) = projection
                .gather(volume)
                .await
                .map_err(|failure| named(failure.message))?
            {
                let (path, files) = (folder.join(PROJECTED).join(&volume.name), projection.files);
                blocking(move || {
                    write_files(&path, files, mode).map(|()| Place {
                        path,
                        read_only: true,
                        in_memory: false,
                    })
                })
                .await
            } else if let Some(host) = &volume.host_path {
                host_path(host, working).map(|path| Place {
                    path,
                    read_only: false,
                    in_memory: false,
                })
            } else if *volume
                == (Volume {
                    name: volume.name.clone(),
                    empty_dir: volume.empty_dir.clone(),
                    ..Volume::default()
                })
            {
                let path = folder.join(SCRATCH).join(&volume.name);
                let in_memory = volume
                    .empty_dir
                    .as_ref()
                    .is_some_and(|dir| dir.medium.as_deref() == Some("Memory"));
                create_private_folder(&path).map(|()| Place {
                    path,
                    read_only: false,
                    in_memory,
                })
            } else {
                Err(io::Error::other(
                    "only a cluster has this kind of volume; use `hostPath` or `emptyDir`",
                ))
            };
            places.insert(
                volume.name.clone(),
                place.map_err(|error| named(error.to_string()))?,
            );
        }
        Ok(Volumes(places))
    }

    pub fn mounts(
        &self,
        container: &Container,
        variables: &mut Variables,
    ) -> Result<Vec<Mount>, Failure> {
        let mut mounts = Vec::new();
        for mount in container.volume_mounts.iter().flatten() {
            let named = |message: &str| {
                Failure::config(format!("the mount at `{}`: {message}", mount.mount_path))
            };
            let place = self
                .0
                .get(&mount.name)
                .ok_or_else(|| named("its volume is not in `volumes`"))?;
            let inner = match &mount.sub_path_expr {
                Some(expression) => {
                    PathBuf::from(OsString::from_vec(variables.expand(expression)?))
                }
                None => mount.sub_path.clone().unwrap_or_default().into(),
            };
            if !is_mount_path(&mount.mount_path) || !is_inner_path(&inner) {
                return Err(named(
                    "it must lie below `/`, and neither path may hold `..`",
                ));
            }
            let target: PathBuf = Path::new("/")
                .join(&mount.mount_path)
                .components()
                .collect();
            // This mount exists to lift a container's 64 MiB limit, which the host has not.
            if place.in_memory && target == Path::new("/dev/shm") {
                continue;
            }
            let source: PathBuf = place.path.join(inner).components().collect();
            if !source.exists() {
                fs::create_dir_all(&source)
                    .map_err(|error| named(&format!("{}: {error}", source.display())))?;
            }
            mounts.push(Mount {
                source: (&source).into(),
                target: (&target).into(),
                read_only: place.read_only || mount.read_only == Some(true),
            });
        }
        Ok(mounts)
    }
}

/// The file from which Katib's SDK learns its namespace. The dot keeps it apart from any volume.
pub fn service_account(pod: &Pod, folder: &Path) -> Result<Mount, Failure> {
    let path = folder.join(PROJECTED).join(".serviceaccount");
    let files = vec![(
        "namespace".into(),
        pod.namespace().unwrap_or_default().into(),
        None,
    )];
    write_files(&path, files, DEFAULT_MODE)
        .map_err(|error| Failure::config(format!("{}: {error}", path.display())))?;
    Ok(Mount {
        source: (&path).into(),
        target: SERVICE_ACCOUNT.into(),
        read_only: true,
    })
}

/// Where the host sees what a container sees at `path`.
pub fn on_host(mounts: &[Mount], path: &Path) -> PathBuf {
    let covering = mounts
        .iter()
        .filter_map(|mount| Some((mount, path.strip_prefix(mount.target.as_path()).ok()?)));
    match covering.min_by_key(|(_, rest)| rest.as_os_str().len()) {
        Some((mount, rest)) => mount.source.as_path().join(rest).components().collect(),
        None => path.to_owned(),
    }
}

impl Projection<'_, '_> {
    /// Gathers the files of a volume made from objects, and gives their default mode.
    async fn gather(&mut self, volume: &Volume) -> Result<Option<i32>, Failure> {
        let mode = if let Some(map) = &volume.config_map {
            self.keys(
                Source::ConfigMap(map.name.clone()),
                &map.items,
                map.optional,
            )
            .await?;
            map.default_mode
        } else if let Some(secret) = &volume.secret {
            self.keys(
                Source::Secret(secret.secret_name.clone().unwrap_or_default()),
                &secret.items,
                secret.optional,
            )
            .await?;
            secret.default_mode
        } else if let Some(downward) = &volume.downward_api {
            self.fields(&downward.items)?;
            downward.default_mode
        } else if let Some(projected) = &volume.projected {
            for part in projected.sources.iter().flatten() {
                if let Some(map) = &part.config_map {
                    self.keys(
                        Source::ConfigMap(map.name.clone()),
                        &map.items,
                        map.optional,
                    )
                    .await?;
                }
                if let Some(secret) = &part.secret {
                    self.keys(
                        Source::Secret(secret.name.clone()),
                        &secret.items,
                        secret.optional,
                    )
                    .await?;
                }
                if let Some(downward) = &part.downward_api {
                    self.fields(&downward.items)?;
                }
            }
            projected.default_mode
        } else {
            return Ok(None);
        };
        Ok(Some(mode.unwrap_or(DEFAULT_MODE)))
    }

    async fn keys(
        &mut self,
        source: Source,
        items: &Option<Vec<KeyToPath>>,
        optional: Option<bool>,
    ) -> Result<(), Failure> {
        let items = items.as_deref().unwrap_or_default();
        if items.is_empty() {
            let data = self.sources.all(&source, optional).await?;
            self.files.extend(
                data.iter()
                    .map(|(key, value)| (key.clone(), value.clone(), None)),
            );
        }
        for item in items {
            let value = self.sources.key(&source, &item.key, optional).await?;
            self.files
                .extend(value.map(|value| (item.path.clone(), value, item.mode)));
        }
        Ok(())
    }

    fn fields(&mut self, items: &Option<Vec<DownwardAPIVolumeFile>>) -> Result<(), Failure> {
        for item in items.iter().flatten() {
            let text = match &item.resource_field_ref {
                Some(selector) => downward::resource(self.pod, "", selector, self.machine),
                None => downward::field(
                    self.pod,
                    item.field_ref
                        .as_ref()
                        .map_or("", |field| &field.field_path),
                    true,
                ),
            };
            let text =
                text.map_err(|(message, help)| Failure::config(format!("{message}; {help}")))?;
            self.files.push((item.path.clone(), text.into(), item.mode));
        }
        Ok(())
    }
}

fn write_files(
    folder: &Path,
    files: Vec<(String, Vec<u8>, Option<i32>)>,
    default_mode: i32,
) -> io::Result<()> {
    create_private_folder(folder)?;
    for (name, content, mode) in files {
        if !is_inner_path(&name) || Path::new(&name).file_name().is_none() {
            return Err(io::Error::other(format!(
                "`{name}` is not a path inside the volume"
            )));
        }
        let path = folder.join(name);
        create_private_folder(path.parent().unwrap_or(folder))?;
        // An engine that died while preparing may have left it, read-only.
        let _ = fs::remove_file(&path);
        // The workload runs as the owner, and nobody else may read a secret.
        let mode = mode.unwrap_or(default_mode).cast_unsigned() & 0o700 | 0o400;
        File::options()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(path)?
            .write_all(&content)?;
    }
    Ok(())
}

fn host_path(host: &HostPathVolumeSource, working: &Path) -> io::Result<PathBuf> {
    let path = working.join(&host.path);
    let kind = host.type_.as_deref().unwrap_or_default();
    let check = || {
        match kind {
            "" | "DirectoryOrCreate" if !path.exists() => fs::create_dir_all(&path)?,
            "FileOrCreate" if !path.exists() => {
                drop(File::options().append(true).create(true).open(&path)?)
            }
            _ => {}
        }
        let found = path.metadata()?.file_type();
        let fits = match kind {
            "Directory" | "DirectoryOrCreate" => found.is_dir(),
            "File" | "FileOrCreate" => found.is_file(),
            "Socket" => found.is_socket(),
            "CharDevice" => found.is_char_device(),
            "BlockDevice" => found.is_block_device(),
            _ => kind.is_empty(),
        };
        if fits {
            Ok(())
        } else {
            Err(io::Error::other(format!("it is not of type `{kind}`")))
        }
    };
    check().map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
    Ok(path)
}
