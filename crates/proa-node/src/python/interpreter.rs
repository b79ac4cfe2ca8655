//! What a Python says of itself. It is asked once, and again only when its folders change.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use tokio::time::timeout;

use super::build::{command, end_of};
use crate::folders::names_in;
use crate::{Caller, digest, lock};

const ASK_LIMIT: Duration = Duration::from_secs(60);
const MAX_KNOWN: usize = 64;
/// Variables that differ between two commands of one shell, and mean nothing to a Python.
pub const PASSING: [&str; 3] = ["_", "OLDPWD", "SHLVL"];

/// Modules in the working folder must not shadow the standard ones.
const DESCRIBE: &str = "
import sys
sys.path = [entry for entry in sys.path if entry]
import json, os, site
user = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
sites = [entry for entry in sys.path if entry in user + site.getsitepackages()]
standard = os.path.dirname(os.__file__)
own = [entry for entry in sys.path if not (entry + '/').startswith(standard + '/') or entry in sites]
finders = [module for name, module in sys.modules.items() if name.startswith('__editable__')]
editable = {name: path for finder in finders for name, path in getattr(finder, 'MAPPING', {}).items()}
print('\\n' + json.dumps({'executable': sys.executable, 'prefix': sys.prefix, 'version': sys.version,
    'sites': sites, 'path': own + user, 'editable': editable}))
";

/// Serialised, it is the identity of the environments that are made from it.
#[derive(Serialize, Deserialize)]
pub struct Interpreter {
    /// Not part of its identity: `python` and `python3` are one interpreter.
    #[serde(skip_serializing)]
    pub executable: String,
    prefix: String,
    version: String,
    pub sites: Vec<String>,
    /// Where it looks for modules, besides the standard library.
    #[serde(skip_serializing)]
    pub path: Vec<PathBuf>,
    /// The modules that setuptools' editable installs supply, each with its place.
    #[serde(skip_serializing)]
    pub editable: BTreeMap<String, PathBuf>,
    /// Each installed package's folder of metadata, with when it was written.
    #[serde(skip)]
    pub packages: Vec<(String, Option<Stamp>)>,
    #[serde(skip)]
    stamps: Vec<Option<Stamp>>,
}

type Stamp = (u64, i64, i64);

fn stamp(path: &Path) -> Option<Stamp> {
    let found = path.metadata().ok()?;
    Some((found.ino(), found.mtime(), found.mtime_nsec()))
}

impl Interpreter {
    /// Only running it can tell: `python3` may be a script that picks one by folder.
    async fn ask(program: &Path, caller: &Caller) -> Result<Arc<Interpreter>, String> {
        let failed = |cause: &dyn std::fmt::Display| {
            format!("{} does not work as a Python 3: {cause}", program.display())
        };
        let mut command = command(program.as_ref(), caller);
        let output = command
            .args(["-c", DESCRIBE])
            .current_dir(&caller.folder)
            .stdin(Stdio::null())
            .output();
        let output = timeout(ASK_LIMIT, output)
            .await
            .map_err(|e| failed(&e))?
            .map_err(|e| failed(&e))?;
        let mut lines = output.stdout.trim_ascii_end().rsplit(|&byte| byte == b'\n');
        let mut answer: Interpreter = serde_json::from_slice(lines.next().unwrap_or_default())
            .map_err(|_| failed(&end_of(&output.stderr)))?;
        answer.stamps = answer.stamps_now(program);
        answer.packages = answer.path.iter().flat_map(|at| packages_in(at)).collect();
        Ok(Arc::new(answer))
    }

    /// Installing or removing a package changes the time of the folder that holds it.
    fn stamps_now(&self, program: &Path) -> Vec<Option<Stamp>> {
        let programs = [program, self.executable.as_ref()].into_iter();
        let folders = self.path.iter().map(PathBuf::as_path);
        programs.chain(folders).map(stamp).collect()
    }

    pub fn version_of(&self, package: &str) -> Option<&str> {
        self.packages.iter().find_map(|(folder, _)| {
            let (name, version) = folder.strip_suffix(".dist-info")?.split_once('-')?;
            (name == package).then_some(version)
        })
    }
}

fn packages_in(folder: &Path) -> Vec<(String, Option<Stamp>)> {
    let mut packages: Vec<_> = names_in(folder)
        .filter(|name| name.ends_with(".dist-info") || name.ends_with(".egg-info"))
        .map(|name| (name.clone(), stamp(&folder.join(name))))
        .collect();
    packages.sort();
    packages
}

pub fn is_script(program: &Path) -> bool {
    let mut start = [0; 2];
    let read = fs::File::open(program).and_then(|mut file| file.read_exact(&mut start));
    read.is_ok() && start == *b"#!"
}

#[derive(Default)]
pub struct Interpreters(Mutex<HashMap<String, Arc<OnceCell<Arc<Interpreter>>>>>);

impl Interpreters {
    /// A script may pick another Python at any time, so its answer holds for one `submission`.
    pub async fn get(
        &self,
        program: &Path,
        caller: &Caller,
        submission: u128,
    ) -> Result<Arc<Interpreter>, String> {
        let lasting = |(name, _): &&(proa_shim::OsText, _)| {
            !PASSING.iter().any(|known| *name == known.into())
        };
        let env: Vec<_> = caller.env.iter().filter(lasting).collect();
        let submission = is_script(program).then_some(submission);
        let key = digest(&(
            program.as_os_str(),
            caller.folder.as_os_str(),
            env,
            submission,
        ));
        let cell = {
            let mut known = lock(&self.0);
            if known.len() >= MAX_KNOWN {
                known.clear();
            }
            let cell = known.entry(key).or_default();
            if (cell.get()).is_some_and(|old| old.stamps != old.stamps_now(program)) {
                *cell = Arc::default();
            }
            cell.clone()
        };
        let ask = || Interpreter::ask(program, caller);
        cell.get_or_try_init(ask).await.cloned()
    }
}
