//! Turns what a text mentions into the host's paths.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use proa_shim::Mount;
use regex::{Captures, Regex};

use super::digests::MAX_FILES;
use crate::pods::{Env, on_host};

const UNREAL: [&str; 3] = ["/proc", "/dev", "/sys"];
/// Named by themselves these are words of prose or of a path's making, and no step's data.
const SYSTEM: &str = "/ /bin /boot /etc /home /lib /lib64 /media /mnt /opt /root /run /sbin /srv \
    /tmp /usr /usr/bin /usr/lib /usr/local /usr/local/bin /usr/local/lib /usr/sbin /usr/share \
    /var /var/lib /var/log /var/run /var/tmp";

const SYSTEM_PROGRAMS: &str = "/bin /etc /lib /nix /opt/homebrew /sbin /snap /usr";

/// How one container sees the host.
pub struct Outlook {
    /// Without links.
    pub home: PathBuf,
    pub working: PathBuf,
    pub directory: PathBuf,
    pub env: Env,
    /// The names in `env` that are not the caller's.
    pub declared: BTreeSet<String>,
    /// Where its volumes are mounted.
    pub volumes: Vec<PathBuf>,
    /// What stands in for its image's files.
    pub mounts: Vec<Mount>,
}

impl Outlook {
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.env.get(&name.into())?.0.to_str()
    }

    pub fn is_left_out(&self, real: &Path) -> bool {
        // Claims hold the user's data, which nothing else in the key covers.
        let own = real.strip_prefix(&self.home);
        own.is_ok_and(|inner| !inner.starts_with("volumes"))
            || UNREAL.iter().any(|top| real.starts_with(top))
    }

    /// The host's path, without links, of what the container finds at `path`.
    pub fn real(&self, path: &Path) -> Option<PathBuf> {
        let is_kept =
            |volume: &Path| path.starts_with(&self.working) && !volume.starts_with(&self.working);
        if (self.volumes.iter()).any(|volume| path.starts_with(volume) && !is_kept(volume)) {
            return None;
        }
        let path = on_host(&self.mounts, path);
        // Most mentions name nothing, which one call shows.
        path.metadata().ok()?;
        (path.canonicalize().ok()).filter(|real| !self.is_left_out(real))
    }

    /// The paths that `mention` may mean, when relative ones start from any of `bases`.
    pub fn candidates(&self, mention: &str, bases: &BTreeSet<PathBuf>) -> Vec<PathBuf> {
        let is_name = |part| matches!(part, Component::Normal(_));
        let is_bare =
            ["$PWD", "${PWD}", "$HOME", "${HOME}", "~"].contains(&mention.trim_end_matches('/'));
        if is_bare || !Path::new(mention).components().any(is_name) {
            return Vec::new();
        }
        let expanded = self.expand(mention);
        // What is computed at the start is some folder: most often the script's own.
        let tail = expanded.strip_prefix("*/").or(expanded.strip_prefix('/'));
        let whole = Some(&*expanded).filter(|text| !text.starts_with("*/"));
        let spellings = [whole, tail, Some(mention).filter(|text| *text != expanded)];
        let mut found = Vec::new();
        for spelling in spellings.into_iter().flatten() {
            let has_substance = spelling.contains(char::is_alphanumeric);
            for base in bases.iter().filter(|_| has_substance) {
                found.extend(glob(base, spelling));
            }
        }
        found.dedup();
        found
    }

    pub fn is_system_folder(&self, path: &Path) -> bool {
        let own = ["HOME", "TMPDIR"]
            .into_iter()
            .filter_map(|name| self.variable(name));
        (SYSTEM.split_whitespace().chain(own)).any(|folder| path == Path::new(folder))
    }

    /// Whether a program came with the system or a package manager. Such scripts mention all of it.
    pub fn is_system_program(&self, real: &Path) -> bool {
        let folder = real.parent().unwrap_or(real);
        let is_managed = folder.ends_with("shims") || folder.with_file_name("conda-meta").exists();
        let is_system = SYSTEM_PROGRAMS.split(' ').any(|top| real.starts_with(top));
        is_managed || (is_system && !real.starts_with(&self.working))
    }

    /// A variable that only the script knows becomes `*`.
    fn expand(&self, mention: &str) -> String {
        static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"\$\{([[:word:]]+)\}|\$([[:word:]]+)|^(~)").expect("a fixed pattern")
        });
        let value = |found: &Captures| match found.extract().1 {
            ["~"] => self.variable("HOME").unwrap_or("~").to_owned(),
            ["PWD"] => self.directory.to_string_lossy().into_owned(),
            [name] => self.variable(name).unwrap_or("*").to_owned(),
        };
        VARIABLE.replace_all(mention, value).into()
    }
}

/// The first part with a `*` is matched, and a folder that it matches counts whole.
fn glob(base: &Path, pattern: &str) -> Vec<PathBuf> {
    let Some((before, after)) = pattern.split_once('*') else {
        return vec![base.join(pattern)];
    };
    let (folder, prefix) = before.split_at(before.rfind('/').map_or(0, |slash| slash + 1));
    let part = after.split('/').next().unwrap_or_default();
    let suffix = part.rsplit('*').next().unwrap_or_default();
    if prefix.is_empty() && suffix.is_empty() {
        // `data/*` is `data`, and a lone `*` is as likely a product.
        let is_named = folder.contains(char::is_alphanumeric);
        return Vec::from_iter(is_named.then(|| base.join(folder)));
    }
    if before.is_empty() && !suffix.contains('.') && !suffix.starts_with(['_', '-']) {
        // As in `took {seconds}s`, this is a unit.
        return Vec::new();
    }
    let entries = fs::read_dir(base.join(folder))
        .into_iter()
        .flatten()
        .flatten();
    let matches = |entry: &fs::DirEntry| {
        let name = entry.file_name();
        let name = name.to_string_lossy();
        (name.strip_prefix(prefix)).is_some_and(|rest| rest.ends_with(suffix))
    };
    let matched = entries.filter(matches).take(MAX_FILES + 1);
    matched.map(|entry| entry.path()).collect()
}
