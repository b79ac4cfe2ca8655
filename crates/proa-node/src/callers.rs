//! Whose folder and environment work runs in.
//!
//! An environment may hold secrets, so it never enters an object. It stays in
//! an owner-only file, named by the UID of the work that was submitted.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ffi::OsStr;
use std::fmt;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use proa_shim::OsText;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::folders::{create_private_folder, is_uid, names_in};
use crate::settings::Images;
use crate::{Error, Settings, lock, python};

const DEFAULT: &str = ".default";
const PARTIAL: &str = ".partial-";
const STAGED: &str = "staged-";
const STAGED_FOR: Duration = Duration::from_secs(600);
const MAX_STAGED: usize = 256;
const MAX_CACHED: usize = 64;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    #[serde(serialize_with = "write_path", deserialize_with = "read_path")]
    pub folder: PathBuf,
    pub env: Vec<(OsText, OsText)>,
}

fn write_path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    OsText::from(path).serialize(serializer)
}

fn read_path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    Ok(OsText::deserialize(deserializer)?.0.into())
}

impl Caller {
    /// This process's folder and environment.
    pub fn current() -> io::Result<Caller> {
        let env = std::env::vars_os().map(|(name, value)| (OsText(name), OsText(value)));
        Ok(Caller {
            folder: std::env::current_dir()?,
            env: env.collect(),
        })
    }

    pub(crate) fn variable(&self, name: &str) -> Option<&OsStr> {
        self.env
            .iter()
            .rfind(|(key, _)| key.0 == name)
            .map(|(_, value)| value.0.as_os_str())
    }
}

/// Leaves the environment out.
impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Caller")
            .field("folder", &self.folder)
            .finish_non_exhaustive()
    }
}

/// A caller, with the settings that held when it submitted its work.
#[derive(Serialize, Deserialize)]
pub(crate) struct Origin {
    pub caller: Caller,
    pub images: Images,
    /// Tells one submission from the next.
    #[serde(skip, default = "new_id")]
    pub id: u128,
    /// Saves asking the caller's Python about itself for every Pod.
    #[serde(skip)]
    pub environments: Mutex<BTreeMap<python::Request, PathBuf>>,
}

fn new_id() -> u128 {
    uuid::Uuid::new_v4().as_u128()
}

impl Origin {
    pub fn new(caller: Caller, settings: Settings) -> Origin {
        Origin {
            caller,
            images: settings.images,
            id: new_id(),
            environments: Mutex::default(),
        }
    }
}

pub(crate) struct Callers {
    home: PathBuf,
    folder: PathBuf,
    staged: Mutex<VecDeque<(String, Instant, Arc<Origin>)>>,
    cached: Mutex<HashMap<String, Arc<Origin>>>,
}

impl Callers {
    pub fn open(home: &Path) -> Result<Callers, Error> {
        let folder = home.join("callers");
        create_private_folder(&folder).map_err(Error::file(&folder))?;
        let callers = Callers {
            home: home.into(),
            folder,
            staged: Mutex::default(),
            cached: Mutex::default(),
        };
        names_in(&callers.folder)
            .filter(|name| name.starts_with(PARTIAL))
            .for_each(|name| callers.remove(&name));
        Ok(callers)
    }

    pub fn stage(&self, origin: Arc<Origin>) -> String {
        let id = format!("{STAGED}{}", uuid::Uuid::new_v4());
        let mut staged = lock(&self.staged);
        staged.retain(|(_, since, _)| since.elapsed() < STAGED_FOR);
        staged.truncate(MAX_STAGED - 1);
        staged.push_front((id.clone(), Instant::now(), origin));
        id
    }

    pub fn staged(&self, id: &str) -> Result<Arc<Origin>, Error> {
        let mut staged = lock(&self.staged);
        staged.retain(|(_, since, _)| since.elapsed() < STAGED_FOR);
        let found = staged.iter().find(|(known, ..)| known == id);
        Ok(found.ok_or(Error::UnknownCaller)?.2.clone())
    }

    pub fn set_default(&self, caller: &Caller) -> Result<(), Error> {
        self.write(DEFAULT, caller)
    }

    /// `named` may also be left over from the object that this one was copied from.
    pub fn adopt(&self, uid: &str, named: Option<&str>) -> Result<(), Error> {
        if !is_uid(uid) {
            return Err(Error::NoUid);
        }
        if named == Some(uid) && self.folder.join(uid).exists() {
            return Ok(());
        }
        let origin = match named.filter(|id| is_staged(id)) {
            None => self.default_origin()?,
            Some(id) => self.staged(id)?,
        };
        self.write(uid, &*origin)?;
        self.cache().insert(uid.into(), origin);
        Ok(())
    }

    /// The origin that an object's annotation names, or the default one without an annotation.
    pub fn origin(&self, uid: Option<&str>) -> Result<Arc<Origin>, Error> {
        let Some(uid) = uid else {
            return self.default_origin();
        };
        if let Some(origin) = lock(&self.cached).get(uid) {
            return Ok(origin.clone());
        }
        let stored = if is_uid(uid) { self.read(uid)? } else { None };
        let origin: Arc<Origin> = stored.ok_or(Error::UnknownCaller)?;
        // It may have been replaced meanwhile.
        Ok(self.cache().entry(uid.into()).or_insert(origin).clone())
    }

    /// The cache, with room for one more.
    fn cache(&self) -> MutexGuard<'_, HashMap<String, Arc<Origin>>> {
        let mut cached = lock(&self.cached);
        if cached.len() >= MAX_CACHED {
            cached.clear();
        }
        cached
    }

    pub fn uids(&self) -> Vec<String> {
        names_in(&self.folder).filter(|name| is_uid(name)).collect()
    }

    pub fn forget(&self, uid: &str) {
        if is_uid(uid) {
            self.remove(uid);
            lock(&self.cached).remove(uid);
        }
    }

    fn default_origin(&self) -> Result<Arc<Origin>, Error> {
        let caller = match self.read(DEFAULT)? {
            Some(caller) => caller,
            None => Caller::current().map_err(Error::file(Path::new(".")))?,
        };
        let settings = Settings::load(&self.home, &caller.folder)?;
        Ok(Arc::new(Origin::new(caller, settings)))
    }

    fn read<T: for<'de> Deserialize<'de>>(&self, name: &str) -> Result<Option<T>, Error> {
        let path = self.folder.join(name);
        match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => bytes
                .and_then(|bytes| Ok(serde_json::from_slice(&bytes)?))
                .map_err(Error::file(&path)),
        }
    }

    /// Durable on return, since the object that names the file is about to be.
    fn write(&self, name: &str, value: &impl Serialize) -> Result<(), Error> {
        let path = self.folder.join(name);
        let partial = self
            .folder
            .join(format!("{PARTIAL}{}", uuid::Uuid::new_v4()));
        let write = || {
            let mut file = File::options()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(&partial)?;
            file.write_all(&serde_json::to_vec(value)?)?;
            file.sync_all()?;
            fs::rename(&partial, &path)?;
            File::open(&self.folder)?.sync_all()
        };
        write().map_err(Error::file(&path))
    }

    fn remove(&self, name: &str) {
        match fs::remove_file(self.folder.join(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!("could not forget caller {name}: {error}")
            }
            _ => {}
        }
    }
}

/// Whether the value of the annotation is one that [`Callers::stage`] gave.
pub fn is_staged(id: &str) -> bool {
    id.starts_with(STAGED)
}
