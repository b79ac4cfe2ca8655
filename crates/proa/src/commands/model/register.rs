//! Puts versions into the registry, and takes them out.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use clap::Args;
use clap::builder::PossibleValuesParser;
use http::Method;
use proa_api::json::text_of;
use proa_api::serving::MODEL_FORMATS;
use proa_artifacts::{Key, Store};
use proa_control::Need;
use proa_predict::{Format, Model, Settings};
use proa_registry::{MOST_FILE_BYTES, artifact_path};
use serde_json::json;

use super::{Api, Target, pair};
use crate::exit::bad_input;
use crate::programs::explain;

#[derive(Args)]
pub struct Register {
    /// A model's file or folder, or `FILE.py:Class`
    #[arg(required_unless_present = "image")]
    path: Option<PathBuf>,
    /// The model that gets the version; it is made if need be
    #[arg(long)]
    name: String,
    /// [default: what the file is]
    #[arg(long = "type", value_name = "TYPE", value_parser = kinds())]
    kind: Option<String>,
    /// For `--type custom`: the image of your own server, which finds the files in /mnt/models
    #[arg(long, required_if_eq("kind", "custom"))]
    image: Option<String>,
    /// The command of that image
    #[arg(long, requires = "image", allow_hyphen_values = true)]
    command: Option<String>,
    /// Its arguments, quoted as for a shell
    #[arg(long, requires = "image", allow_hyphen_values = true)]
    args: Option<String>,
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = pair)]
    labels: Vec<(String, String)>,
}

fn kinds() -> PossibleValuesParser {
    PossibleValuesParser::new(MODEL_FORMATS.into_iter().chain(["custom"]))
}

/// What a path stands for.
#[derive(Default)]
struct Files {
    /// By their names in the version.
    all: Vec<(String, Key)>,
    /// The model's own, unless the path is a folder.
    only: Option<String>,
}

impl Files {
    async fn at(disk: &Store, path: &Path) -> anyhow::Result<Self> {
        let unreadable = |why: &dyn std::fmt::Display| {
            bad_input(
                format!("{}: {why}", path.display()),
                "name a model's file or folder",
            )
        };
        let text = path
            .to_str()
            .ok_or_else(|| unreadable(&"the path is not UTF-8 text"))?;
        let (file, class) = match text.rsplit_once(".py:").filter(|_| !path.exists()) {
            Some((stem, class)) => (PathBuf::from(format!("{stem}.py")), format!(":{class}")),
            None => (path.to_owned(), String::new()),
        };
        let whole = file.canonicalize().map_err(|error| unreadable(&error))?;
        let key = whole
            .to_str()
            .and_then(|whole| disk.key_of(whole))
            .ok_or_else(|| unreadable(&"it cannot be read"))?;
        let mut files = Self::default();
        for entry in disk.list(&key).await?.unwrap_or_default() {
            if entry.bytes > MOST_FILE_BYTES as u64 {
                return Err(unreadable(&format!(
                    "a model's file may have {} GiB",
                    MOST_FILE_BYTES >> 30
                )));
            } else if entry.path.is_empty() {
                let name = file.file_name().unwrap_or_default().to_string_lossy();
                files.only = Some(format!("{name}{class}"));
                files.all.push((name.into(), key.clone()));
            } else if !entry
                .path
                .split('/')
                .any(|part| part.starts_with('.') || part == "__pycache__")
            {
                files.all.push((entry.path.clone(), key.join(&entry.path)?));
            }
        }
        if files.all.is_empty() {
            Err(unreadable(&"it holds no file"))
        } else {
            Ok(files)
        }
    }
}

/// Trees are read here too, since that is quick and runs nobody's code.
fn format_of(path: &Path, declared: Option<&str>) -> Result<&'static str, proa_predict::Error> {
    let format = proa_predict::detect(path, declared)?;
    if matches!(format, Format::Xgboost | Format::Lightgbm) {
        Model::open(
            path,
            &Settings {
                format: Some(format),
                ..Settings::default()
            },
        )?;
    }
    Ok(format.name())
}

/// A class may also be imported, but then it must be named, as in `FILE.py:Class`.
fn require_class(path: &Path) -> anyhow::Result<()> {
    let is_source = path.extension().is_some_and(|extension| extension == "py");
    let has_class = |source: Vec<u8>| String::from_utf8_lossy(&source).contains("class ");
    if is_source && path.is_file() && !has_class(std::fs::read(path)?) {
        return Err(bad_input(
            format!("{} defines no class, so it is no model", path.display()),
            "if it trains one, run it, and register the file that it saves",
        ));
    }
    Ok(())
}

impl Register {
    pub async fn run(self, api: &Api) -> anyhow::Result<()> {
        let disk = Store::disk();
        let files = match &self.path {
            Some(path) => Files::at(&disk, path).await?,
            None => Files::default(),
        };
        let mut version = json!({"labels": self.labels.into_iter().collect::<BTreeMap<_, _>>()});
        if let Some(path) = &self.path {
            version["properties"] = json!({"source": std::path::absolute(path)?.to_string_lossy()});
        }
        let kind = match (self.kind.as_deref(), &self.image) {
            (None | Some("custom"), Some(image)) => {
                version["custom_predictor"] =
                    json!({"image": image, "command": self.command, "args": self.args});
                "custom"
            }
            (Some(kind), Some(_)) => {
                return Err(bad_input(
                    format!("proa's own server runs `{kind}`"),
                    "drop `--image`, or use `--type custom`",
                ));
            }
            (declared, None) => {
                let path = self.path.unwrap_or_default();
                require_class(&path)?;
                let format = format_of(&path, declared)
                    .map_err(|error| explain(&error, true, error.help()))?;
                (version["format"], version["file"]) = (format.into(), files.only.into());
                if format == "python" { "pyfunc" } else { format }
            }
        };
        let models = format!("{}/models", api.own_project().await?);
        let model = api
            .write(
                Method::POST,
                &models,
                &json!({"name": self.name, "type": kind}),
            )
            .await?;
        let versions = format!("/v1/models/{}/versions", model["id"]);
        let version = api.write(Method::POST, &versions, &version).await?;
        let upload = async {
            for (name, key) in &files.all {
                let bytes = disk
                    .read(key, MOST_FILE_BYTES)
                    .await?
                    .ok_or_else(|| anyhow::anyhow!("/{key} has gone"))?;
                let path = artifact_path(&text_of(&version["mlflow_run_id"]), name);
                api.exchange(Method::PUT, &path, Need::Write, bytes, false)
                    .await?;
            }
            Ok(())
        };
        let uploaded = tokio::select! {
            uploaded = upload => uploaded,
            _ = tokio::signal::ctrl_c() => Err(anyhow::anyhow!("interrupted; nothing is registered")),
        };
        if let Err(error) = uploaded {
            // A version with half its files would be the newest.
            let _ = api.delete(&format!("{versions}/{}", version["id"])).await;
            return Err(error);
        }
        Ok(outln!("{}:{}", self.name, version["id"])?)
    }
}

pub async fn delete(api: &Api, target: &Target) -> anyhow::Result<()> {
    let found = api.find(&target.name).await?;
    let path = match target.version {
        Some(number) => format!("{}/versions/{number}", found.path()),
        None => format!(
            "/v1/projects/{}/models/{}",
            found.model["project_id"], found.model["id"]
        ),
    };
    api.delete(&path).await?;
    Ok(outln!("{target} deleted")?)
}
