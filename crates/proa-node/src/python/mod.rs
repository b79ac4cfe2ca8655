//! Virtual environments, cached by interpreter and package set.
//!
//! Invariants:
//! - Nothing is installed into the caller's Python, whose packages stay visible.
//! - A wheel or a project folder that has changed gets a new environment.
//! - An environment is used only once it is marked ready; half of one is built again.
//! - Pods that ask at once share one build, which stops when none is left waiting.

mod build;
pub mod component;
mod interpreter;
mod local;
pub mod preamble;
mod requirements;
pub mod warm;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use futures::FutureExt;
use futures::future::{BoxFuture, WeakShared};
use sha2::{Digest, Sha256};

pub use interpreter::{Interpreter, PASSING};
pub use requirements::requirements;

use crate::callers::{Caller, Origin};
use crate::surroundings::Digests;
use crate::{blocking, lock};
use build::Build;
use interpreter::Interpreters;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Request {
    /// The container's program, if that is a Python.
    pub interpreter: Option<String>,
    pub packages: BTreeSet<String>,
    /// Installed last, without their dependencies.
    pub bare: Vec<String>,
    /// Installer options that name indexes.
    pub sources: Vec<String>,
}

/// Whether `program` is named as an interpreter is: `python`, `/usr/bin/python3.12`.
pub fn is_interpreter(program: &str) -> bool {
    let version = program
        .rsplit('/')
        .next()
        .and_then(|name| name.strip_prefix("python"));
    version.is_some_and(|version| {
        version
            .bytes()
            .all(|byte| byte.is_ascii_digit() || byte == b'.')
    })
}

/// The Python that an environment would be made from. A container's bare
/// `python` may be this machine's `python3`, and the other way round.
pub fn find_interpreter(named: Option<&str>, caller: &Caller) -> Option<PathBuf> {
    let find = |name: &str| {
        proa_shim::find_program(name.as_ref(), caller.variable("PATH"), &caller.folder)
    };
    named
        .and_then(find)
        .or_else(|| find("python3"))
        .or_else(|| find("python"))
}

type Building = BoxFuture<'static, Result<(), String>>;

pub struct Environments {
    folder: PathBuf,
    pub interpreters: Interpreters,
    digests: Arc<Digests>,
    building: Mutex<HashMap<PathBuf, WeakShared<Building>>>,
}

impl Environments {
    pub fn new(home: &Path) -> Environments {
        Environments {
            folder: home.join("python"),
            interpreters: Interpreters::default(),
            digests: Arc::default(),
            building: Mutex::default(),
        }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// The caller's own Python.
    pub async fn callers(
        &self,
        origin: &Origin,
        named: Option<&str>,
    ) -> Result<Arc<Interpreter>, String> {
        let program = find_interpreter(named, &origin.caller).ok_or(
            "Python packages were asked for, and there is no `python3` on PATH; install Python",
        )?;
        self.interpreters
            .get(&program, &origin.caller, origin.id)
            .await
    }

    /// The folder of a ready environment.
    pub async fn ensure(&self, origin: &Origin, request: Request) -> Result<PathBuf, String> {
        if let Some(known) = lock(&origin.environments)
            .get(&request)
            .filter(|known| build::is_ready(known))
        {
            return Ok(known.clone());
        }
        let caller = &origin.caller;
        let interpreter = self.callers(origin, request.interpreter.as_deref()).await?;
        let anchor = |one: &String| local::anchored(one, &caller.folder);
        let packages: Vec<String> = request.packages.iter().map(anchor).collect();
        let bare: Vec<String> = request.bare.iter().map(anchor).collect();
        let paths = Vec::from_iter(
            packages
                .iter()
                .chain(&bare)
                .filter_map(|one| local::path(one)),
        );
        let (digests, own) = (self.digests.clone(), self.folder.clone());
        let contents = blocking(move || local::contents(&paths, &own, &digests)).await?;
        let name = key(&interpreter, &packages, &bare, &request.sources, &contents);
        let folder = self.folder.join(name);
        if !build::is_ready(&folder) {
            self.share(Build {
                folder: folder.clone(),
                interpreter,
                packages,
                bare,
                sources: request.sources.clone(),
                caller: caller.clone(),
            })
            .await?;
        }
        // What is on this machine may be edited before the caller's next Pod.
        if contents.is_empty() {
            lock(&origin.environments).insert(request, folder.clone());
        }
        Ok(folder)
    }

    fn share(&self, build: Build) -> futures::future::Shared<Building> {
        let mut building = lock(&self.building);
        building.retain(|_, build| build.upgrade().is_some_and(|build| build.peek().is_none()));
        if let Some(running) = building.get(&build.folder).and_then(WeakShared::upgrade) {
            return running;
        }
        let folder = build.folder.clone();
        let started = build.run().boxed().shared();
        building.extend(started.downgrade().map(|weak| (folder, weak)));
        started
    }
}

fn key(
    interpreter: &Interpreter,
    packages: &[String],
    bare: &[String],
    sources: &[String],
    contents: &[String],
) -> String {
    let identity = serde_json::to_vec(&(interpreter, packages, bare, sources, contents))
        .unwrap_or_else(|_| packages.concat().into());
    hex::encode(&Sha256::digest(identity)[..10])
}
