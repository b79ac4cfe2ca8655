//! Reads one `proa.toml`. It is used whole or refused, with every mistake in it.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use proa_api::{choices, quantity};
use proa_shim::OsText;
use serde_json::Value;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::{Image, Images, NodeSettings, Settings, SettingsError};
use crate::python;

const MAX_BYTES: u64 = 1 << 20;
const MAX_MISTAKES: usize = 100;
const MAX_GPUS: usize = 1024;

/// `home_file` is the file that must hold `[node]` and `[serving]`, if it is not this one.
pub fn read(path: &Path, home_file: Option<&Path>) -> Result<Settings, SettingsError> {
    let text = read_text(path)
        .map_err(|error| SettingsError(vec![format!("{}: {error}", path.display())]))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
    let mut reader = Reader {
        path,
        text,
        mistakes: Vec::new(),
    };
    let (table, errors) = DeTable::parse_recoverable(text);
    for error in &errors {
        let at = error.span().map_or(0, |span| span.start);
        reader.refuse(
            at,
            "not TOML",
            error.message(),
            "put text in quotes, and write each key once",
        );
    }
    let mut settings = Settings::default();
    for (key, value) in table.get_ref().iter().filter(|_| errors.is_empty()) {
        match (key.get_ref().as_ref(), home_file) {
            ("node", None) => settings.node = reader.node(value),
            ("serving", None) => {
                let entries =
                    reader.entries("serving", value, "write [serving] on a line of its own");
                settings.serving = entries
                    .into_iter()
                    .map(|(key, item)| (key, json(item)))
                    .collect();
            }
            (name @ ("node" | "serving"), Some(own)) => {
                let help = format!("move it to {}", own.display());
                reader.refuse(
                    key.span().start,
                    name,
                    "it describes the machine, which all work shares",
                    &help,
                );
            }
            ("images", _) => settings.images = reader.images(value),
            (other, _) => reader.refuse(
                key.span().start,
                other,
                "unknown key",
                &choices(other, ["node", "images", "serving"]),
            ),
        }
    }
    reader.mistakes.sort();
    match reader.mistakes.is_empty() {
        true => Ok(settings),
        false => Err(SettingsError(
            reader.mistakes.into_iter().map(|(_, text)| text).collect(),
        )),
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    let file = path.metadata()?;
    if !file.is_file() || file.len() > MAX_BYTES {
        return Err(io::Error::other(
            "settings must be a plain file of at most 1 MiB",
        ));
    }
    // Anyone can leave a file in /tmp, and this one chooses programs to run.
    let in_shared_folder = path
        .with_file_name(".")
        .metadata()
        .is_ok_and(|folder| folder.mode() & 0o1002 == 0o1002);
    if in_shared_folder && ![0, nix::unistd::geteuid().as_raw()].contains(&file.uid()) {
        return Err(io::Error::other(
            "another user left it in a shared folder; put a proa.toml in your own folder",
        ));
    }
    std::fs::read_to_string(path)
}

/// What JSON has no form for, such as a date or `inf`, becomes text.
fn json(item: &Item<'_>) -> Value {
    match item.get_ref() {
        DeValue::String(text) => text.as_ref().into(),
        DeValue::Integer(number) => i64::from_str_radix(number.as_str(), number.radix())
            .map_or_else(|_| number.to_string().into(), Value::from),
        DeValue::Float(number) => (number.as_str().parse::<f64>().ok())
            .filter(|number| number.is_finite())
            .map_or_else(|| number.to_string().into(), Value::from),
        DeValue::Boolean(on) => (*on).into(),
        DeValue::Datetime(time) => time.to_string().into(),
        DeValue::Array(items) => items.iter().map(json).collect(),
        DeValue::Table(table) => (table.iter())
            .map(|(key, item)| (key.get_ref().as_ref(), json(item)))
            .collect(),
    }
}

type Item<'a> = Spanned<DeValue<'a>>;

struct Reader<'a> {
    path: &'a Path,
    text: &'a str,
    mistakes: Vec<(usize, String)>,
}

impl Reader<'_> {
    fn refuse(&mut self, offset: usize, key: &str, message: &str, help: &str) {
        if self.mistakes.len() < MAX_MISTAKES {
            let line = 1 + self
                .text
                .bytes()
                .take(offset)
                .filter(|&byte| byte == b'\n')
                .count();
            self.mistakes.push((
                offset,
                format!("{}:{line}: {key}: {message}; {help}", self.path.display()),
            ));
        }
    }

    fn entries<'v, 'i>(
        &mut self,
        key: &str,
        item: &'v Item<'i>,
        help: &str,
    ) -> Vec<(&'v str, &'v Item<'i>)> {
        if !item.get_ref().is_table() {
            self.refuse(
                item.span().start,
                key,
                &format!("expected a table, found {}", item.get_ref().type_str()),
                help,
            );
        }
        item.get_ref()
            .as_table()
            .into_iter()
            .flatten()
            .map(|(name, value)| (name.get_ref().as_ref(), value))
            .collect()
    }

    /// Records the message of a failed reading.
    fn check<T>(
        &mut self,
        key: &str,
        item: &Item<'_>,
        help: &str,
        reading: Result<T, String>,
    ) -> Option<T> {
        reading
            .map_err(|message| self.refuse(item.span().start, key, &message, help))
            .ok()
    }

    fn node(&mut self, table: &Item<'_>) -> NodeSettings {
        let mut node = NodeSettings::default();
        for (name, item) in self.entries("node", table, "write [node] on a line of its own") {
            let key = &format!("node.{name}");
            let mut amount = |read: fn(&str) -> Result<i64, quantity::Error>, least| {
                let reading = scalar(item).and_then(|text| match read(&text) {
                    Ok(amount) if amount < least => Err(format!("`{text}` is too small")),
                    reading => reading.map_err(|error| error.to_string()),
                });
                self.check(key, item, quantity::HELP, reading)
            };
            match name {
                "cpu" => node.milli_cpu = amount(quantity::milli, 1),
                "memory" => node.memory = amount(quantity::units, 1 << 20),
                "default_cpu" => node.default_milli_cpu = amount(quantity::milli, 0),
                "gpus" => {
                    node.gpus = self.check(
                        key,
                        item,
                        "write a count, or a list of ids such as [0, 2]",
                        gpus(item),
                    )
                }
                _ => self.refuse(
                    item.span().start,
                    key,
                    "unknown key",
                    &choices(name, ["cpu", "memory", "gpus", "default_cpu"]),
                ),
            }
        }
        node
    }

    fn images(&mut self, table: &Item<'_>) -> Images {
        let mut images = BTreeMap::new();
        for (name, item) in self.entries("images", table, "write [images.\"NAME\"]") {
            let key = format!("images.\"{name}\"");
            if images
                .insert(super::short_name(name).to_owned(), self.image(&key, item))
                .is_some()
            {
                self.refuse(
                    item.span().start,
                    &key,
                    "another table names the same image",
                    "merge the two",
                );
            }
        }
        Images(vec![images])
    }

    fn image(&mut self, image_key: &str, table: &Item<'_>) -> Image {
        let mut image = Image::default();
        for (name, item) in self.entries(
            image_key,
            table,
            "write [images.\"NAME\"], with its settings below",
        ) {
            let key = &format!("{image_key}.{name}");
            match name {
                "pip" => {
                    let lines = scalar(item).or_else(|_| list(item).map(|lines| lines.join("\n")));
                    let reading = lines.and_then(|lines| python::requirements(&lines));
                    image.pip = self
                        .check(key, item, "write a list such as [\"numpy>=2\"]", reading)
                        .unwrap_or_default();
                }
                "entrypoint" => {
                    let help = "write a list such as [\"python3\", \"train.py\"]";
                    image.entrypoint = self.check(key, item, help, list(item)).unwrap_or_default();
                }
                "mounts" => image.mounts = self.mounts(key, item),
                _ if item.get_ref().is_table() && !name.starts_with("mount") => {
                    self.refuse(
                        item.span().start,
                        key,
                        "unknown key",
                        "put an image's whole name in quotes",
                    );
                }
                _ => self.refuse(
                    item.span().start,
                    key,
                    "unknown key",
                    &choices(name, ["pip", "mounts", "entrypoint"]),
                ),
            }
        }
        image
    }

    fn mounts(&mut self, key: &str, table: &Item<'_>) -> BTreeMap<String, OsText> {
        const HELP: &str = "write { \"/path/in/image\" = \"path/on/this/machine\" }";
        let folder = std::path::absolute(self.path)
            .unwrap_or_default()
            .with_file_name("");
        let mut mounts = BTreeMap::new();
        for (target, item) in self.entries(key, table, HELP) {
            let reading = match target.starts_with('/') && crate::pods::is_mount_path(target) {
                true => scalar(item).map(|source| host_path(&folder, &source)),
                false => Err(format!("`{target}` is not an absolute path below `/`")),
            };
            if let Some(source) = self.check(key, item, HELP, reading) {
                mounts.insert(target.to_owned(), OsText(source.into()));
            }
        }
        mounts
    }
}

fn host_path(folder: &Path, text: &str) -> PathBuf {
    match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => folder.join(text).components().collect(),
    }
}

fn scalar(item: &Item<'_>) -> Result<String, String> {
    match item.get_ref() {
        DeValue::String(text) => Ok(text.to_string()),
        DeValue::Integer(number) if number.radix() == 10 => Ok(number.as_str().into()),
        DeValue::Float(number) => Ok(number.as_str().into()),
        other => Err(format!(
            "expected text or a decimal number, found {}",
            other.type_str()
        )),
    }
}

fn list(item: &Item<'_>) -> Result<Vec<String>, String> {
    match item.get_ref() {
        DeValue::Array(items) => items.iter().map(scalar).collect(),
        other => Err(format!("expected a list, found {}", other.type_str())),
    }
}

fn gpus(item: &Item<'_>) -> Result<Vec<String>, String> {
    let Ok(count) = scalar(item) else {
        let ids = list(item)?;
        let is_bad = |(at, id): &(usize, &String)| {
            *at >= MAX_GPUS || id.is_empty() || id.contains([',', ' ']) || ids[..*at].contains(id)
        };
        return match ids.iter().enumerate().find(is_bad) {
            Some((_, id)) => Err(format!("`{id}` is not the id of one more GPU")),
            None => Ok(ids),
        };
    };
    match count.parse() {
        Ok(count @ 0..=MAX_GPUS) => Ok((0..count).map(|id| id.to_string()).collect()),
        _ => Err(format!("`{count}` is not a count from 0 to {MAX_GPUS}")),
    }
}
