//! What a Pod takes of a node besides amounts: host ports, claims and disks.

use k8s_openapi::api::core::v1::{PodSpec, Volume};
use proa_api::resources::is_sidecar;

const EVERY_ADDRESS: &str = "0.0.0.0";

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct HostPort {
    pub number: i32,
    protocol: Box<str>,
    address: Box<str>,
}

impl HostPort {
    pub fn all(spec: &PodSpec) -> Box<[Self]> {
        let sidecars = spec
            .init_containers
            .iter()
            .flatten()
            .filter(|one| is_sidecar(one));
        let ports = sidecars
            .chain(&spec.containers)
            .flat_map(|one| one.ports.iter().flatten());
        let or = |text: &Option<String>, default: &str| {
            text.as_deref()
                .filter(|text| !text.is_empty())
                .unwrap_or(default)
                .into()
        };
        ports
            .filter_map(|port| {
                Some(Self {
                    number: port.host_port.filter(|number| *number > 0)?,
                    protocol: or(&port.protocol, "TCP"),
                    address: or(&port.host_ip, EVERY_ADDRESS),
                })
            })
            .collect()
    }

    pub fn clashes(&self, other: &Self) -> bool {
        (self.number, &self.protocol) == (other.number, &other.protocol)
            && (self.address == other.address
                || [&*self.address, &*other.address].contains(&EVERY_ADDRESS))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ClaimUse {
    pub name: Box<str>,
    /// A controller makes it for this Pod.
    pub is_ephemeral: bool,
}

impl ClaimUse {
    pub fn of(volume: &Volume, pod: &str) -> Option<Self> {
        let named = volume
            .persistent_volume_claim
            .as_ref()
            .map(|claim| claim.claim_name.clone());
        let name = named.or_else(|| {
            volume
                .ephemeral
                .as_ref()
                .map(|_| format!("{pod}-{}", volume.name))
        })?;
        Some(Self {
            name: name.into(),
            is_ephemeral: volume.ephemeral.is_some(),
        })
    }
}

/// One that the Pod names itself, and that two Pods of a node cannot both write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Disk {
    identity: String,
    can_be_shared: bool,
}

impl Disk {
    pub fn of(volume: &Volume) -> Option<Self> {
        let (identity, read_only) = if let Some(disk) = &volume.gce_persistent_disk {
            (format!("gce {}", disk.pd_name), disk.read_only)
        } else if let Some(disk) = &volume.aws_elastic_block_store {
            (format!("ebs {}", disk.volume_id), None)
        } else if let Some(disk) = &volume.iscsi {
            (format!("iscsi {}", disk.iqn), disk.read_only)
        } else {
            let disk = volume.rbd.as_ref()?;
            (
                format!("rbd {:?} {}", disk.pool, disk.image),
                disk.read_only,
            )
        };
        Some(Self {
            identity,
            can_be_shared: read_only == Some(true),
        })
    }

    pub fn clashes(&self, other: &Self) -> bool {
        self.identity == other.identity && !(self.can_be_shared && other.can_be_shared)
    }
}
