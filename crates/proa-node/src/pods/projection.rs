//! The files of volumes that are made from objects.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use k8s_openapi::api::core::v1::{DownwardAPIVolumeFile, KeyToPath, Pod, Volume};

use super::downward;
use super::sources::{Source, Sources};
use super::volumes::is_inner_path;
use crate::folders::create_private_folder;
use crate::machine::Machine;
use crate::reasons::Failure;

pub const DEFAULT_MODE: i32 = 0o644;

pub struct Projection<'a, 'b> {
    pod: &'a Pod,
    machine: &'a Machine,
    sources: &'a mut Sources<'b>,
    pub files: Vec<(String, Vec<u8>, Option<i32>)>,
}

impl<'a, 'b> Projection<'a, 'b> {
    pub fn new(pod: &'a Pod, machine: &'a Machine, sources: &'a mut Sources<'b>) -> Self {
        Self {
            pod,
            machine,
            sources,
            files: Vec::new(),
        }
    }

    /// Gathers the files of a volume made from objects, and gives their default mode.
    pub async fn gather(&mut self, volume: &Volume) -> Result<Option<i32>, Failure> {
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

pub fn write_files(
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
