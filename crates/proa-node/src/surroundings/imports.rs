//! Finds the files of the Python modules that a step may import, outside of installed packages.

use std::fs;
use std::path::{Path, PathBuf};

use super::digests::Digests;
use super::mentions::{Language, Mentions};
use super::scan::{Scan, with_metadata};

impl Scan {
    /// `folder` holds the script that the mentions are from.
    pub(super) fn follow_imports(
        &mut self,
        digests: &Digests,
        mentions: &Mentions,
        folder: Option<&Path>,
    ) -> Result<(), String> {
        if mentions.moves_imports {
            let start = folder.unwrap_or(&self.outlook.directory).to_owned();
            self.widen_roots(&start, mentions)?;
        }
        for module in &mentions.modules {
            let name = module.trim_start_matches('.');
            match (module.len() - name.len()).checked_sub(1) {
                None => _ = self.modules.insert(module.clone()),
                Some(up) => {
                    if let Some(package) = folder.and_then(|folder| folder.ancestors().nth(up)) {
                        self.import(digests, package, name)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// A script that changes `sys.path` adds a folder above its own, or one that it names in such.
    fn widen_roots(&mut self, start: &Path, mentions: &Mentions) -> Result<(), String> {
        for above in start.ancestors() {
            if self.outlook.is_system_folder(above) {
                continue;
            }
            self.roots.insert(above.to_owned());
            for mention in &mentions.paths {
                self.count()?;
                let inner = above.join(mention.trim_start_matches(['*', '/']));
                if self.outlook.real(&inner).is_some_and(|real| real.is_dir()) {
                    self.roots.insert(inner);
                }
            }
        }
        Ok(())
    }

    pub(super) fn import_all(&mut self, digests: &Digests) -> Result<(), String> {
        let (roots, editable) = (self.roots.clone(), self.editable.clone());
        for module in self.modules.clone() {
            for root in &roots {
                self.import(digests, root, &module)?;
            }
            for (package, place) in &editable {
                if let Some(rest) = module.strip_prefix(package)
                    && (rest.is_empty() || rest.starts_with('.'))
                    && let Some((root, name)) = place.parent().zip(place.file_name())
                {
                    self.import(digests, root, &format!("{}{rest}", name.display()))?;
                }
            }
        }
        Ok(())
    }

    /// Importing `a.b` runs `a` too.
    fn import(&mut self, digests: &Digests, root: &Path, module: &str) -> Result<(), String> {
        if !self.imported.insert((root.to_owned(), module.into())) {
            return Ok(());
        }
        let mut place = root.to_owned();
        for part in module.split('.') {
            self.count()?;
            if let Some(start) = part.strip_suffix('*') {
                let package = module.strip_suffix(part).unwrap_or_default();
                for member in members(self.outlook.real(&place), start) {
                    self.import(digests, root, &format!("{package}{member}"))?;
                }
                break;
            }
            let files = [
                place.join(format!("{part}.py")),
                place.join(part).join("__init__.py"),
            ];
            for path in files {
                if let Some(Ok((real, file))) = self.outlook.real(&path).map(with_metadata)
                    && file.is_file()
                {
                    self.file(digests, &path, &real, &file)?;
                    self.script(digests, &real, &file, Language::Python, false)?;
                }
            }
            place.push(part);
            if self.outlook.real(&place).is_none() {
                break;
            }
        }
        Ok(())
    }
}

/// The modules in `folder` whose names begin with `start`. A package stands for all that it holds.
fn members(folder: Option<PathBuf>, start: &str) -> Vec<String> {
    let entries = folder.into_iter().flat_map(fs::read_dir).flatten();
    let member = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let stem = name.strip_suffix(".py");
        if !name.starts_with(start) || stem.unwrap_or(&name).contains(['.', '*']) {
            return None;
        }
        // A link is not entered, since it may lead back.
        let is_package = || {
            entry.file_type().is_ok_and(|it| it.is_dir())
                && entry.path().join("__init__.py").exists()
        };
        (stem.map(String::from)).or_else(|| is_package().then(|| format!("{name}.*")))
    };
    let mut found: Vec<String> = entries.flatten().filter_map(member).collect();
    found.sort();
    found
}
