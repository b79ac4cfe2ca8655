//! Gives each volume a place on the host, and each container its mounts.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::net::IpAddr;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Component, Path, PathBuf};

use k8s_openapi::api::core::v1::{Container, HostPathVolumeSource, Pod, Volume};
use kube::ResourceExt;
use proa_api::keys;
use proa_shim::Mount;

use super::projection::{DEFAULT_MODE, Projection, write_files};
use super::sources::Sources;
use super::variables::Variables;
use super::{metrics, object};
use crate::blocking;
use crate::folders::create_private_folder;
use crate::machine::Machine;
use crate::reasons::Failure;

/// In a Pod's folder: the `emptyDir` and `ephemeral` volumes, and a step's own places.
pub const SCRATCH: &str = "volumes";
/// In a Pod's folder: files made from objects. They may hold secrets.
pub const PROJECTED: &str = "projected";
const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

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
    reports || !object::volumes(pod).is_empty()
}

struct Place {
    path: PathBuf,
    read_only: bool,
    in_memory: bool,
}

impl Place {
    fn on_disk(path: PathBuf, read_only: bool) -> Place {
        Place {
            path,
            read_only,
            in_memory: false,
        }
    }

    /// For a volume that is none of the other kinds: a folder that goes with the Pod.
    fn scratch(volume: &Volume, folder: &Path) -> io::Result<Place> {
        let ephemeral = volume.ephemeral.as_ref();
        let claim = ephemeral.and_then(|ephemeral| ephemeral.volume_claim_template.as_ref());
        if claim.is_some_and(|claim| {
            claim.spec.data_source.is_some() || claim.spec.data_source_ref.is_some()
        }) {
            return Err(io::Error::other(
                "it cannot have a `dataSource`; give that to a claim, and mount the claim",
            ));
        }
        let supported = Volume {
            name: volume.name.clone(),
            empty_dir: volume.empty_dir.clone(),
            ephemeral: volume.ephemeral.clone(),
            ..Volume::default()
        };
        if *volume != supported {
            return Err(io::Error::other(
                "only a cluster has this kind of volume; use a claim, `hostPath` or `emptyDir`",
            ));
        }
        let path = folder.join(SCRATCH).join(&volume.name);
        create_private_folder(&path)?;
        let medium = volume
            .empty_dir
            .as_ref()
            .and_then(|dir| dir.medium.as_deref());
        Ok(Place {
            path,
            read_only: false,
            in_memory: medium == Some("Memory"),
        })
    }
}

pub struct Volumes(HashMap<String, Place>);

impl Volumes {
    /// `working` is where a relative `hostPath` starts, and `claims` has each claim's folder.
    pub async fn create(
        pod: &Pod,
        folder: &Path,
        working: &Path,
        sources: &mut Sources<'_>,
        machine: &Machine,
        claims: &HashMap<&str, PathBuf>,
    ) -> Result<Volumes, Failure> {
        let mut places = HashMap::new();
        for volume in object::volumes(pod) {
            let named =
                |message: String| Failure::config(format!("volume `{}`: {message}", volume.name));
            if !proa_api::metadata::is_dns_label(&volume.name) {
                return Err(named("the name is not a DNS label".into()));
            }
            let mut projection = Projection::new(pod, machine, sources);
            let gathered = projection.gather(volume).await;
            let place = if let Some(mode) = gathered.map_err(|failure| named(failure.message))? {
                let (path, files) = (folder.join(PROJECTED).join(&volume.name), projection.files);
                blocking(move || {
                    write_files(&path, files, mode).map(|()| Place::on_disk(path, true))
                })
                .await
            } else if let Some(host) = &volume.host_path {
                host_path(host, working).map(|path| Place::on_disk(path, false))
            } else if let Some(claim) = &volume.persistent_volume_claim {
                let path = claims[&*claim.claim_name].clone();
                Ok(Place::on_disk(path, claim.read_only == Some(true)))
            } else {
                Place::scratch(volume, folder)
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

/// This machine's names, and the one at which Katib's SDK reports unless it is given another.
pub fn hosts(db_manager: IpAddr, folder: &Path) -> Result<Option<Mount>, Failure> {
    const HOSTS: &str = "/etc/hosts";
    let Ok(own) = fs::read(HOSTS) else {
        return Ok(None);
    };
    let (name, _) = keys::DB_MANAGER_ADDRESS.split_once(':').unwrap_or_default();
    let line = format!("{db_manager} {name} {name}.svc {name}.svc.cluster.local\n");
    let (path, content) = (
        folder.join(PROJECTED).join(".etc"),
        [line.into_bytes(), own].concat(),
    );
    write_files(&path, vec![("hosts".into(), content, None)], DEFAULT_MODE)
        .map_err(|error| Failure::config(format!("{}: {error}", path.display())))?;
    Ok(Some(Mount {
        source: (&path.join("hosts")).into(),
        target: HOSTS.into(),
        read_only: true,
    }))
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
