//! Follows one container's mentions through the host's files, until there are no new ones.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::{File, Metadata};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::digests::{Digests, MAX_FILES};
use super::mentions::{Language, Mentions};
use super::paths::Outlook;
use super::variables;
use crate::digest;
use crate::python::{Interpreter, is_interpreter};

const MAX_LOOKUPS: usize = 500_000;
/// A larger JSON, YAML or TOML file is data, and is not searched for paths.
const MAX_SETTINGS: u64 = 64 << 10;
/// A larger file with no sign of a language is data, whatever word comes before it.
const MAX_UNMARKED_SCRIPT: u64 = 1 << 20;

pub struct Scan {
    pub outlook: Outlook,
    /// Digests under their readable names.
    pub found: BTreeMap<String, String>,
    /// Interpreters that the caller must ask, and pass to [`Scan::add_python`].
    pub new_pythons: Vec<PathBuf>,
    /// Each with the folder of the script that it is from, if any.
    pending: Vec<(Arc<Mentions>, Option<PathBuf>)>,
    /// Where relative paths may start.
    bases: BTreeSet<PathBuf>,
    /// Where modules that are not installed may lie.
    pub(super) roots: BTreeSet<PathBuf>,
    pub(super) editable: BTreeSet<(String, PathBuf)>,
    pub(super) modules: BTreeSet<String>,
    pub(super) imported: HashSet<(PathBuf, String)>,
    names: HashSet<String>,
    seen: HashSet<(PathBuf, Option<Language>)>,
    pythons: HashSet<PathBuf>,
    files_left: usize,
    lookups: usize,
}

impl Scan {
    pub fn new(outlook: Outlook, command: Mentions) -> Scan {
        let ambient = variables::ambient(&outlook).into_iter();
        let found = ambient.map(|(name, value)| (format!("the variable `{name}`"), digest(&value)));
        Scan {
            bases: [outlook.directory.clone()].into(),
            roots: [outlook.directory.clone()].into(),
            outlook,
            found: found.collect(),
            new_pythons: Vec::new(),
            pending: vec![(Arc::new(command), None)],
            editable: BTreeSet::new(),
            modules: BTreeSet::new(),
            imported: HashSet::new(),
            names: HashSet::new(),
            seen: HashSet::new(),
            pythons: HashSet::new(),
            files_left: MAX_FILES,
            lookups: 0,
        }
    }

    pub fn add_python(&mut self, python: &Interpreter) {
        self.add("the Python interpreter", digest(python));
        self.add("the installed Python packages", digest(&python.packages));
        let is_installed =
            |entry: &Path| entry.ends_with("site-packages") || entry.ends_with("dist-packages");
        let local = python.path.iter().filter(|entry| !is_installed(entry));
        self.roots.extend(local.cloned());
        self.editable.extend(python.editable.clone());
    }

    pub fn run(&mut self, digests: &Digests) -> Result<(), String> {
        loop {
            while let Some((mentions, folder)) = self.pending.pop() {
                self.follow(digests, &mentions, folder.as_deref())?;
            }
            if !self.pythons.is_empty() {
                self.import_all(digests)?;
            }
            if self.pending.is_empty() {
                return Ok(());
            }
        }
    }

    fn add(&mut self, name: &str, content: String) {
        let known = self.found.entry(name.into()).or_default();
        if *known != content {
            *known = digest(&(&*known, content));
        }
    }

    fn follow(
        &mut self,
        digests: &Digests,
        mentions: &Mentions,
        folder: Option<&Path>,
    ) -> Result<(), String> {
        for target in &mentions.folders {
            let found = self.outlook.candidates(target, &self.bases).into_iter();
            let is_folder = |path: &PathBuf| self.outlook.real(path).is_some_and(|at| at.is_dir());
            let found: Vec<_> = found.filter(is_folder).take(4).collect();
            self.roots.extend(found.clone());
            self.bases.extend(found);
        }
        let mut bases = self.bases.clone();
        bases.extend(folder.map(Path::to_owned));
        for name in &mentions.names {
            if !name.contains('/') && self.names.insert(name.clone()) {
                self.name(digests, name)?;
            }
        }
        let prose = mentions.prose.iter().map(|word| (word, false));
        for (mention, takes_folders) in mentions.paths.iter().map(|path| (path, true)).chain(prose)
        {
            for path in self.outlook.candidates(mention, &bases) {
                self.path(digests, &path, takes_folders)?;
            }
        }
        for dots in &mentions.dots {
            let path = self.outlook.directory.join(dots);
            if let Some(real) = self.outlook.real(&path) {
                self.folder(digests, &path, &real)?;
            }
        }
        for (mention, language) in &mentions.scripts {
            for path in self.outlook.candidates(mention, &bases) {
                if let Some(Ok((real, file))) = self.outlook.real(&path).map(with_metadata)
                    && file.is_file()
                    && file.len() <= MAX_UNMARKED_SCRIPT
                    && self.language(&real, &file).is_none()
                    && !self.outlook.is_system_program(&real)
                {
                    self.script(digests, &real, &file, *language, true)?;
                }
            }
        }
        self.follow_imports(digests, mentions, folder)
    }

    /// A word may name a variable, and a program on `PATH`.
    fn name(&mut self, digests: &Digests, name: &str) -> Result<(), String> {
        self.count()?;
        for (name, value) in variables::named(&self.outlook, name) {
            let mentions = Mentions::of(&value.0.to_string_lossy(), Language::Value);
            self.pending.push((Arc::new(mentions), None));
            self.add(&format!("the variable `{name}`"), digest(&value));
        }
        let Some(program) = self.program(name) else {
            return Ok(());
        };
        if is_interpreter(name) {
            self.note_python(program);
        } else if let Ok((real, file)) = program.canonicalize().and_then(with_metadata) {
            let outline = digest(&(real.as_os_str(), Digests::outline(&file)));
            self.add(&format!("the program `{name}`"), outline);
            let Some(language) = self.language(&real, &file) else {
                return Ok(());
            };
            if language == Language::Python || !self.outlook.is_system_program(&real) {
                self.script(digests, &real, &file, language, true)?;
            }
            if language == Language::Shell
                && program.with_file_name("python3").exists()
                && !real.starts_with(&self.outlook.working)
            {
                self.note_python(program.with_file_name("python3"));
            }
        }
        Ok(())
    }

    fn program(&self, name: &str) -> Option<PathBuf> {
        let path = self.outlook.env.get(&"PATH".into()).map(|path| &*path.0);
        let is_word = name.starts_with(char::is_alphabetic);
        is_word.then(|| proa_shim::find_program(name.as_ref(), path, &self.outlook.directory))?
    }

    fn note_python(&mut self, program: PathBuf) {
        if self.pythons.insert(program.clone()) {
            self.new_pythons.push(program);
        }
    }

    fn path(&mut self, digests: &Digests, path: &Path, takes_folders: bool) -> Result<(), String> {
        self.count()?;
        let Some(Ok((real, found))) = self.outlook.real(path).map(with_metadata) else {
            return Ok(());
        };
        let is_python = path.to_str().is_some_and(is_interpreter);
        if found.is_file() && is_python && proa_shim::is_executable(&real) {
            self.note_python(path.to_owned());
        } else if found.is_file() {
            self.file(digests, path, &real, &found)?;
            if let Some(language) = self.language(&real, &found) {
                self.script(digests, &real, &found, language, true)?;
            }
        } else if found.is_dir()
            && takes_folders
            && ![path, &real]
                .iter()
                .any(|at| self.outlook.is_system_folder(at))
        {
            self.folder(digests, path, &real)?;
        }
        Ok(())
    }

    fn folder(&mut self, digests: &Digests, path: &Path, real: &Path) -> Result<(), String> {
        if self.seen.insert((path.to_owned(), None)) {
            let name = format!("the folder `{}`", self.shown(path));
            let is_left_out = |path: &Path| self.outlook.is_left_out(path);
            let content = digests.folder(real, is_left_out, &mut self.files_left);
            self.add(&name, content.ok_or_else(|| too_many(&name))?);
        }
        Ok(())
    }

    pub(super) fn file(
        &mut self,
        digests: &Digests,
        path: &Path,
        real: &Path,
        file: &Metadata,
    ) -> Result<(), String> {
        if self.seen.insert((path.to_owned(), None)) {
            let name = format!("the file `{}`", self.shown(path));
            self.files_left = (self.files_left.checked_sub(1)).ok_or_else(|| too_many(&name))?;
            self.add(&name, digests.file(real, file));
        }
        Ok(())
    }

    /// The folder of a program that `is_run` comes first among the places of its modules.
    pub(super) fn script(
        &mut self,
        digests: &Digests,
        real: &Path,
        file: &Metadata,
        language: Language,
        is_run: bool,
    ) -> Result<(), String> {
        let folder = real.parent().unwrap_or(real).to_owned();
        if is_run && language == Language::Python {
            self.roots.insert(folder.clone());
        }
        if self.seen.insert((real.to_owned(), Some(language))) {
            let mentions = digests.mentions(real, file, language)?;
            self.pending.push((mentions, Some(folder)));
            // Its interpreter is mentioned too.
            if let Some(line) = first_line(real).filter(|_| is_run) {
                (self.pending).push((Arc::new(Mentions::of(&line, Language::Shell)), None));
            }
        }
        Ok(())
    }

    /// Scripts of other languages are read as a shell's, which finds the paths in them.
    fn language(&self, real: &Path, file: &Metadata) -> Option<Language> {
        let extension = real.extension().and_then(|text| text.to_str());
        match extension.unwrap_or_default() {
            "py" => Some(Language::Python),
            "sh" | "bash" | "zsh" | "R" | "r" | "jl" | "pl" | "rb" => Some(Language::Shell),
            "json" | "yaml" | "yml" | "toml" => {
                (file.len() <= MAX_SETTINGS).then_some(Language::Settings)
            }
            _ if real.ends_with("Makefile") => Some(Language::Shell),
            _ if file.len() < 2 => None,
            _ => first_line(real).map(|line| match line.contains("python") {
                true => Language::Python,
                false => Language::Shell,
            }),
        }
    }

    pub(super) fn count(&mut self) -> Result<(), String> {
        self.lookups += 1;
        match self.lookups > MAX_LOOKUPS {
            true => Err(format!(
                "its scripts have over {MAX_LOOKUPS} words that may be files"
            )),
            false => Ok(()),
        }
    }

    fn shown(&self, path: &Path) -> String {
        let inner = path.strip_prefix(&self.outlook.working).ok();
        let shown = inner
            .filter(|inner| inner.file_name().is_some())
            .unwrap_or(path);
        shown
            .components()
            .collect::<PathBuf>()
            .display()
            .to_string()
    }
}

fn too_many(name: &str) -> String {
    format!("with {name} it names over {MAX_FILES} files, too many to check for changes")
}

pub(super) fn with_metadata(path: PathBuf) -> std::io::Result<(PathBuf, Metadata)> {
    path.metadata().map(|found| (path, found))
}

/// What follows `#!`.
fn first_line(path: &Path) -> Option<String> {
    let mut start = [0; 256];
    let length = File::open(path).ok()?.read(&mut start).ok()?;
    let line = start[..length]
        .strip_prefix(b"#!")?
        .split(|&byte| byte == b'\n')
        .next()?;
    Some(String::from_utf8_lossy(line).into())
}
