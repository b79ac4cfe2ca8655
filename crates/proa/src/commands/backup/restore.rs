//! Fills an empty state directory from a backup.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::Path;

use anyhow::{Context, ensure};
use proa_records::history::History;

use super::{DATABASES, FORMAT, MANIFEST, Manifest, stamps};
use crate::exit::bad_input;
use crate::home::Home;

const FOLDERS: [&str; 4] = ["callers", "pods", "volumes", "artifacts"];
const SETTINGS: [&str; 2] = ["proa.toml", "scheduler.yaml"];
/// While this file is there, the folders hold only what a restore has put in them.
const UNFINISHED: &str = "restoring";

pub async fn restore(home: &Home, file: &Path) -> anyhow::Result<()> {
    let faulty = |why: &dyn std::fmt::Display| {
        bad_input(
            format!("{}: {why}", file.display()),
            "name a whole file that `proa backup` wrote",
        )
    };
    let archive = File::open(file).map_err(|error| faulty(&error))?;
    home.create()?;
    let (top, lock) = (home.path(), home.try_lock()?);
    if lock.is_none() || top.join("objects.db").exists() {
        let help = "set PROA_HOME to a new folder, or run `proa stop` and move this one away";
        return Err(bad_input(
            format!("the state directory {} is in use", top.display()),
            help,
        ));
    }
    let has_files = |name: &&str| match fs::read_dir(top.join(name)) {
        Ok(mut entries) => entries.next().is_some(),
        Err(_) => top.join(name).exists(),
    };
    let taken = FOLDERS.into_iter().chain(DATABASES).find(has_files);
    if let Some(name) = taken.filter(|_| !top.join(UNFINISHED).exists()) {
        return Err(bad_input(
            format!("restoring would replace {}", top.join(name).display()),
            "set PROA_HOME to a new folder",
        ));
    }
    let unpacked = tempfile::tempdir_in(top)?;
    let staged = unpacked.path();
    tar::Archive::new(BufReader::new(archive))
        .unpack(staged)
        .map_err(|error| faulty(&format!("{:#}", anyhow::Error::from(error))))?;
    let manifest =
        fs::read(staged.join(MANIFEST)).map_err(|_| faulty(&"it is cut short, or is no backup"))?;
    let format = serde_json::from_slice::<serde_json::Value>(&manifest)
        .map_err(|error| faulty(&error))?["format"]
        .as_u64();
    if format > Some(FORMAT.into()) {
        return Err(bad_input(
            format!("a newer proa wrote {}", file.display()),
            "upgrade proa",
        ));
    }
    let manifest: Manifest = serde_json::from_slice(&manifest).map_err(|error| faulty(&error))?;
    let real_home = top.canonicalize()?;
    relocate(staged, &manifest, top, &real_home)?;

    File::create(top.join(UNFINISHED))?;
    let move_in = |name: &str| -> anyhow::Result<()> {
        let (from, to) = (staged.join(name), top.join(name));
        // An earlier restore may have stopped half way. Settings that are here already stay.
        if from.exists() && !(SETTINGS.contains(&name) && to.exists()) {
            let _ = fs::remove_dir_all(&to);
            fs::rename(&from, &to).with_context(|| format!("cannot write {}", to.display()))?;
        }
        Ok(())
    };
    FOLDERS.into_iter().chain(SETTINGS).try_for_each(move_in)?;
    let history = History::open(&staged.join("pipelines.db"))?;
    let found = stamps(&history, &real_home).await?.into_iter();
    history
        .restamp(
            found
                .filter(|(recorded, _)| manifest.intact.contains(recorded))
                .collect(),
        )
        .await?;
    drop(history);
    nix::unistd::sync();
    DATABASES.into_iter().try_for_each(move_in)?;
    fs::remove_file(top.join(UNFINISHED))?;
    File::open(top)?.sync_all()?;
    outln!("restored {}", top.display())?;
    note!("The next command starts the engine, and with it unfinished work and deployed models.");
    Ok(())
}

/// The records name files of the state directory by their whole paths.
fn relocate(staged: &Path, old: &Manifest, home: &Path, real_home: &Path) -> anyhow::Result<()> {
    let moves = [
        ("", &*old.real_home, real_home, "/artifacts/"),
        ("", &old.home, home, "/volumes/"),
        ("--state=/", &old.home, home, "/pods/"),
        ("--engine=/", &old.home, home, ""),
    ];
    for (before, from, to, after) in moves.into_iter().filter(|(_, from, to, _)| from != to) {
        let spell = |path: &Path| {
            let text = path.to_string_lossy();
            // Such a path is spelt otherwise in JSON, or in a Pod's arguments.
            ensure!(
                !text.contains(|letter: char| letter.is_control() || "\"\\$".contains(letter)),
                "a backup cannot move from or to the path {text:?}; restore it where it was"
            );
            Ok(format!("{before}{}{after}", text.trim_matches('/')))
        };
        for file in DATABASES[1..]
            .iter()
            .map(|name| staged.join(name))
            .filter(|file| file.exists())
        {
            proa_sqlite::replace_text(&file, &spell(from)?, &spell(to)?)?;
        }
    }
    Ok(())
}
