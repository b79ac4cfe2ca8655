//! Writes a backup, while work goes on.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use indicatif::HumanBytes;
use proa_records::history::History;
use proa_shim::Journal;
use tar::{Builder, Header};
use walkdir::WalkDir;

use super::{DATABASES, FORMAT, MANIFEST, Manifest, stamps};
use crate::exit::bad_input;
use crate::home::Home;

pub async fn backup(home: &Home, file: &Path) -> anyhow::Result<()> {
    let top = home.path();
    if !top.join("objects.db").exists() {
        return Err(bad_input(
            format!("{} holds nothing yet", top.display()),
            "check PROA_HOME",
        ));
    }
    if file.exists() {
        return Err(bad_input(
            format!("{} exists", file.display()),
            "name a new file",
        ));
    }
    let (real_home, whole) = (top.canonicalize()?, std::path::absolute(file)?);
    let folder = whole.parent().unwrap_or(&whole);
    let unwritable = || format!("cannot write {}", file.display());
    if folder
        .canonicalize()
        .with_context(unwritable)?
        .starts_with(&real_home)
    {
        return Err(bad_input(
            "a backup cannot lie in the state directory",
            "name a file elsewhere",
        ));
    }
    // Both are only their owner's, since the records hold secrets.
    let mut partial = tempfile::NamedTempFile::new_in(folder).with_context(unwritable)?;
    let copies = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir_in(folder)
        .with_context(unwritable)?;

    let mut units = stored_units(top);
    let databases: Vec<_> = DATABASES
        .iter()
        .map(|name| top.join(name))
        .filter(|file| file.exists())
        .collect();
    proa_sqlite::copy_together(&databases, copies.path())?;
    units.extend(stored_units(top));

    let mut archive = Builder::new(BufWriter::new(&mut partial));
    // A Pod that has not ended starts afresh after a restore. One that has must find its outputs.
    let has_ended = |pod: &PathBuf| Journal::peek(pod).is_some_and(|state| state.outcome.is_some());
    let small = ["proa.toml", "scheduler.yaml", "callers"].map(|name| top.join(name));
    for path in small
        .into_iter()
        .chain(children(&top.join("pods")).filter(has_ended))
    {
        append(&mut archive, top, &path)?;
    }
    for unit in units {
        append(&mut archive, top, &unit)?;
        ensure!(
            unit.symlink_metadata().is_ok(),
            "{} was deleted during the backup; run it again",
            unit.display()
        );
    }
    let found = stamps(
        &History::open(&copies.path().join("pipelines.db"))?,
        &real_home,
    )
    .await?;
    let intact = found
        .into_iter()
        .filter(|(recorded, now)| recorded == now)
        .map(|(stamp, _)| stamp);
    let manifest = Manifest {
        format: FORMAT,
        home: top.into(),
        real_home,
        intact: intact.collect(),
    };
    fs::write(copies.path().join(MANIFEST), serde_json::to_vec(&manifest)?)?;
    for name in DATABASES.iter().chain([&MANIFEST]) {
        append(&mut archive, copies.path(), &copies.path().join(name))?;
    }
    archive
        .into_inner()?
        .into_inner()
        .map_err(io::IntoInnerError::into_error)
        .with_context(unwritable)?;
    partial.as_file().sync_all().with_context(unwritable)?;
    let written = partial.persist_noclobber(file).with_context(unwritable)?;
    Ok(outln!(
        "wrote {} ({})",
        file.display(),
        HumanBytes(written.metadata()?.len())
    )?)
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

/// The folder of each claim, snapshot, run and version.
fn stored_units(top: &Path) -> BTreeSet<PathBuf> {
    let in_namespaces = children(&top.join("artifacts")).flat_map(|namespace| children(&namespace));
    let with_versions = in_namespaces.flat_map(|folder| match folder.ends_with("_models") {
        true => children(&folder).collect(),
        false => vec![folder],
    });
    children(&top.join("volumes"))
        .chain(with_versions)
        .collect()
}

/// What a running step removes meanwhile is passed over.
fn append(archive: &mut Builder<impl io::Write>, top: &Path, tree: &Path) -> anyhow::Result<()> {
    for entry in WalkDir::new(tree).follow_root_links(tree.is_file()) {
        let added = entry.map_err(io::Error::from).and_then(|entry| {
            let name = entry.path().strip_prefix(top).expect("it was found there");
            append_entry(archive, name, entry.path(), &entry.metadata()?)
        });
        match added {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            added => added.with_context(|| format!("cannot copy {}", tree.display()))?,
        }
    }
    Ok(())
}

fn append_entry(
    archive: &mut Builder<impl io::Write>,
    name: &Path,
    path: &Path,
    metadata: &fs::Metadata,
) -> io::Result<()> {
    let mut header = Header::new_gnu();
    header.set_metadata(metadata);
    if metadata.is_symlink() {
        archive.append_link(&mut header, name, fs::read_link(path)?)
    } else if metadata.is_dir() {
        archive.append_data(&mut header, name, io::empty())
    } else if metadata.is_file() {
        // The header has given its size, however the file changes meanwhile.
        let content = File::open(path)?.chain(io::repeat(0)).take(metadata.len());
        archive.append_data(&mut header, name, content)
    } else {
        Ok(())
    }
}
