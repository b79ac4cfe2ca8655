//! What this machine has, and what can never run on it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::OnceLock;

use k8s_openapi::api::core::v1::{NodeSelector, NodeSelectorRequirement, PodSpec};
use proa_api::keys;
use proa_api::resources::{self, Amounts};

use crate::NODE_NAME;
use crate::settings::NodeSettings;

const MAX_PODS: i64 = 1000;
const DEFAULT_MILLI_CPU: i64 = 250;

#[derive(Clone, Debug, PartialEq)]
pub struct Machine {
    pub capacity: Amounts,
    /// As `CUDA_VISIBLE_DEVICES` names them.
    pub gpus: Vec<String>,
    pub default_milli_cpu: i64,
    pub labels: BTreeMap<&'static str, &'static str>,
}

/// One reason why a Pod cannot run here.
pub enum Misfit {
    Resource {
        name: String,
        message: String,
    },
    /// With its field below the Pod's `spec`.
    Placement {
        field: &'static str,
        message: String,
    },
}

impl Misfit {
    pub const HELP: &str =
        "run with `--fit` (annotation `proa.dev/fit`) to shrink the work to this machine";

    pub fn message(&self) -> &str {
        let (Misfit::Resource { message, .. } | Misfit::Placement { message, .. }) = self;
        message
    }
}

impl Machine {
    pub fn detect(settings: &NodeSettings, home: &Path) -> Machine {
        let gpus = settings.gpus.clone().unwrap_or_else(|| {
            visible_gpus(
                gpu_count(),
                std::env::var("CUDA_VISIBLE_DEVICES").ok().as_deref(),
            )
        });
        // This count heeds the affinity mask and the cgroup's quota.
        let cores = || std::thread::available_parallelism().map_or(1, usize::from) as i64;
        let capacity = [
            ("cpu", settings.milli_cpu.unwrap_or_else(|| cores() * 1000)),
            ("memory", settings.memory.unwrap_or_else(memory)),
            ("ephemeral-storage", disk(home)),
            ("pods", MAX_PODS),
            (keys::GPU, gpus.len() as i64),
        ];
        let os = if cfg!(target_os = "macos") {
            "darwin"
        } else {
            std::env::consts::OS
        };
        let arch = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        Machine {
            capacity: capacity
                .map(|(name, amount)| (name.to_owned(), amount))
                .into(),
            gpus,
            default_milli_cpu: settings.default_milli_cpu.unwrap_or(DEFAULT_MILLI_CPU),
            labels: [
                ("kubernetes.io/hostname", NODE_NAME),
                ("kubernetes.io/os", os),
                ("kubernetes.io/arch", arch),
            ]
            .into(),
        }
    }

    pub fn has(&self, resource: &str) -> i64 {
        self.capacity.get(resource).copied().unwrap_or(0)
    }

    pub fn misfits(&self, spec: &PodSpec) -> Vec<Misfit> {
        let mut misfits = Vec::new();
        for (name, asked) in resources::pod_requests(spec) {
            if asked > self.has(&name) {
                let [asked, has] =
                    [asked, self.has(&name)].map(|amount| resources::format(&name, amount));
                let message =
                    format!("the Pod asks for {asked} of {name}, and this machine has {has}");
                misfits.push(Misfit::Resource { name, message });
            }
        }
        let mut misplaced = |field, message| misfits.push(Misfit::Placement { field, message });
        if let Some(name) = spec
            .node_name
            .as_deref()
            .filter(|name| !["", NODE_NAME].contains(name))
        {
            misplaced(
                "nodeName",
                format!("the Pod asks for the node `{name}`, and this machine is `{NODE_NAME}`"),
            );
        }
        for (key, value) in spec
            .node_selector
            .iter()
            .flatten()
            .filter(|(key, value)| !self.has_label(key, value))
        {
            misplaced(
                "nodeSelector",
                format!("this machine has no label `{key}: {value}`"),
            );
        }
        let affinity = spec
            .affinity
            .as_ref()
            .and_then(|affinity| affinity.node_affinity.as_ref());
        let required = affinity.and_then(|a| {
            a.required_during_scheduling_ignored_during_execution
                .as_ref()
        });
        if required.is_some_and(|selector| !self.matches(selector)) {
            misplaced(
                "affinity.nodeAffinity",
                "this machine matches no term of the required node affinity".into(),
            );
        }
        misfits
    }

    pub fn has_label(&self, key: &str, value: &str) -> bool {
        self.labels.get(key) == Some(&value)
    }

    pub fn matches(&self, selector: &NodeSelector) -> bool {
        selector.node_selector_terms.iter().any(|term| {
            let labels = term
                .match_expressions
                .iter()
                .flatten()
                .map(|r| (r, self.labels.get(r.key.as_str()).copied()));
            let fields = term
                .match_fields
                .iter()
                .flatten()
                .map(|r| (r, (r.key == "metadata.name").then_some(NODE_NAME)));
            let mut requirements = labels.chain(fields).peekable();
            requirements.peek().is_some()
                && requirements.all(|(requirement, value)| holds(requirement, value))
        })
    }
}

fn holds(requirement: &NodeSelectorRequirement, value: Option<&str>) -> bool {
    let listed = requirement
        .values
        .iter()
        .flatten()
        .any(|listed| Some(listed.as_str()) == value);
    match requirement.operator.as_str() {
        "In" => listed,
        "NotIn" => !listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        // `Gt` and `Lt` need a number, which none of this machine's labels is.
        _ => false,
    }
}

fn gpu_count() -> u32 {
    static COUNT: OnceLock<u32> = OnceLock::new();
    *COUNT.get_or_init(|| {
        nvml_wrapper::Nvml::init()
            .and_then(|nvml| nvml.device_count())
            .unwrap_or(0)
    })
}

/// CUDA reads the list up to its first invalid entry.
fn visible_gpus(count: u32, visible: Option<&str>) -> Vec<String> {
    let Some(visible) = visible else {
        return (0..count).map(|id| id.to_string()).collect();
    };
    let mut ids: Vec<String> = Vec::new();
    for id in visible.split(',').map(str::trim) {
        let is_uuid = count > 0 && (id.starts_with("GPU-") || id.starts_with("MIG-"));
        if !(is_uuid || id.parse().is_ok_and(|index: u32| index < count))
            || ids.iter().any(|known| known == id)
        {
            break;
        }
        ids.push(id.into());
    }
    ids
}

fn memory() -> i64 {
    // SAFETY: `sysconf` only reads.
    let [pages, size] = [nix::libc::_SC_PHYS_PAGES, nix::libc::_SC_PAGESIZE]
        .map(|name| unsafe { nix::libc::sysconf(name) });
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let limit = memory_limit(&groups, Path::new("/sys/fs/cgroup")).unwrap_or(i64::MAX);
    let physical = i64::try_from(i128::from(pages) * i128::from(size)).unwrap_or(i64::MAX);
    limit.min(physical) >> 20 << 20
}

/// The lowest limit of this process's cgroup and those above it, in either version.
fn memory_limit(groups: &str, root: &Path) -> Option<i64> {
    let limits = groups.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let read = |group: &Path| {
            fs::read_to_string(root.join(group).join(file))
                .ok()?
                .trim()
                .parse()
                .ok()
        };
        Path::new(path.trim_start_matches('/'))
            .ancestors()
            .filter_map(read)
            .min()
    });
    limits.min()
}

fn disk(home: &Path) -> i64 {
    let volume = home
        .ancestors()
        .find_map(|folder| nix::sys::statvfs::statvfs(folder).ok());
    let bytes = volume.map_or(0, |volume| {
        i128::from(volume.blocks()) * i128::from(volume.fragment_size())
    });
    i64::try_from(bytes).unwrap_or(i64::MAX) >> 20 << 20
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuda_visible_devices_narrows_the_gpus() {
        for (count, visible, expected) in [
            (2, None, "0 1"),
            (4, Some("3, 1"), "3 1"),
            (4, Some(""), ""),
            (4, Some("0,-1,2"), "0"),
            (2, Some("GPU-ab,GPU-ab"), "GPU-ab"),
            (0, Some("0"), ""),
        ] {
            assert_eq!(
                visible_gpus(count, visible).join(" "),
                expected,
                "{visible:?}"
            );
        }
    }

    #[test]
    fn the_lowest_cgroup_limit_above_counts() {
        let root = tempfile::tempdir().unwrap();
        for (file, text) in [
            ("a/b/memory.max", "max\n"),
            ("a/memory.max", "700\n"),
            ("memory/memory.limit_in_bytes", "500\n"),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
        }
        assert_eq!(memory_limit("0::/a/b\n", root.path()), Some(700));
        assert_eq!(
            memory_limit("4:memory:/seen/only/outside\n1:cpu:/a\n", root.path()),
            Some(500)
        );
        assert_eq!(memory_limit("0::/\n", root.path()), None);
    }
}
