//! Finds a model's file, and tells its format by its content.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::{Error, listed};

/// What a model's owner says that it is. A model that is something else is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Xgboost,
    Lightgbm,
    Sklearn,
    Onnx,
    Python,
}

impl Format {
    pub fn name(self) -> &'static str {
        match self {
            Self::Xgboost => "xgboost",
            Self::Lightgbm => "lightgbm",
            Self::Sklearn => "sklearn",
            Self::Onnx => "onnx",
            Self::Python => "python",
        }
    }
}

impl std::str::FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let all = [
            Self::Xgboost,
            Self::Lightgbm,
            Self::Sklearn,
            Self::Onnx,
            Self::Python,
        ];
        let found = all
            .into_iter()
            .find(|one| one.name().eq_ignore_ascii_case(name));
        found
            .ok_or_else(|| Error::model(format!("the formats are {}", listed(all.map(Self::name)))))
    }
}

#[derive(Clone, Debug)]
pub struct Found {
    /// A file, or the folder of an MLflow model that runs in Python.
    pub path: PathBuf,
    pub format: Format,
    pub class: Option<String>,
}

/// Tells the format of a model's file or folder, without loading or running it.
pub fn detect(path: &Path, declared: Option<&str>) -> Result<Format, Error> {
    Ok(find(path, declared.map(str::parse).transpose()?)?.format)
}

pub fn find(path: &Path, declared: Option<Format>) -> Result<Found, Error> {
    let named = path.to_str().and_then(|text| text.rsplit_once(".py:"));
    let (path, class) = match named.filter(|_| !path.exists()) {
        Some((stem, class)) => (format!("{stem}.py").into(), Some(class.to_owned())),
        None => (path.to_owned(), None),
    };
    let file = match path.is_dir() {
        true => in_folder(&path, declared).map_err(|error| error.of(&path))?,
        false => path,
    };
    let format = format_of(&file, declared).map_err(|error| error.of(&file))?;
    Ok(Found {
        path: file,
        format,
        class,
    })
}

fn format_of(file: &Path, declared: Option<Format>) -> Result<Format, Error> {
    let seen = match file.is_dir() {
        true => Some(Format::Python),
        false => by_content(file, &start_of(file)?),
    };
    match (seen, declared) {
        // A user's own class may be pickled too.
        (Some(Format::Sklearn), Some(Format::Python)) => Ok(Format::Sklearn),
        (Some(seen), Some(declared)) if seen != declared => {
            let (seen, declared) = (seen.name(), declared.name());
            let what = if seen == "sklearn" {
                "a Python pickle"
            } else {
                seen
            };
            Err(Error::model(format!("the model is {what}, not {declared}"))
                .with_help(format!("give its format as `{seen}`")))
        }
        _ => seen.or(declared).or(by_extension(file)).ok_or_else(|| {
            Error::model("the file is in no format that proa reads").with_help(
                "proa reads XGBoost's and LightGBM's `save_model`, ONNX, joblib and Python \
                 files; export PyTorch and TensorFlow models to ONNX",
            )
        }),
    }
}

fn start_of(file: &Path) -> Result<Vec<u8>, Error> {
    let failed = |error: std::io::Error| Error::model(error.to_string());
    if !fs::metadata(file).map_err(failed)?.is_file() {
        return Err(Error::model("it is not a regular file"));
    }
    let mut start = Vec::new();
    File::open(file)
        .and_then(|file| file.take(256).read_to_end(&mut start))
        .map_err(failed)?;
    if start.starts_with(b"version https://git-lfs") {
        let message = "the file is a Git LFS pointer, not the model";
        return Err(Error::model(message).with_help("run `git lfs pull`"));
    }
    Ok(start)
}

fn by_content(file: &Path, start: &[u8]) -> Option<Format> {
    let named = by_extension(file);
    let text = String::from_utf8_lossy(start);
    let text = text.trim_start_matches('\u{feff}').trim_start();
    match start {
        _ if named == Some(Format::Python) => named,
        [0x80, 2..=5, ..] => Some(Format::Sklearn),
        [0x08, ..] if named == Some(Format::Onnx) => named,
        // joblib's compressors: zlib, gzip, bz2, xz, lzma and lz4.
        [0x78 | 0x1f | b'B' | 0xfd | 0x5d | 0x04, ..] if named == Some(Format::Sklearn) => named,
        _ if text.starts_with('{') && text.contains("learner") => Some(Format::Xgboost),
        _ if text.lines().next() == Some("tree") => Some(Format::Lightgbm),
        _ => None,
    }
}

fn by_extension(file: &Path) -> Option<Format> {
    Some(match file.extension()?.to_ascii_lowercase().to_str()? {
        "bst" | "json" | "ubj" | "xgb" | "model" | "bin" => Format::Xgboost,
        "txt" | "lgb" => Format::Lightgbm,
        "joblib" | "pkl" | "pickle" | "sav" | "gz" | "z" => Format::Sklearn,
        "onnx" => Format::Onnx,
        "py" => Format::Python,
        _ => return None,
    })
}

fn in_folder(folder: &Path, declared: Option<Format>) -> Result<PathBuf, Error> {
    if folder.join("MLmodel").is_file() {
        return in_mlflow_folder(folder);
    }
    let entries = fs::read_dir(folder).map_err(|error| Error::model(error.to_string()))?;
    let is_called_model = |path: &Path| path.file_stem().is_some_and(|stem| stem == "model");
    let mut models: Vec<(PathBuf, Format)> = (entries.flatten().map(|entry| entry.path()))
        .filter(|path| path.is_file())
        .filter_map(|path| {
            let seen = start_of(&path)
                .ok()
                .and_then(|start| by_content(&path, &start));
            // A damaged file is still the model, and its reader says what is wrong with it.
            let format = seen.or(by_extension(&path).filter(|_| is_called_model(&path)))?;
            Some((path, format))
        })
        .collect();
    models.sort_by(|one, other| one.0.cmp(&other.0));
    let mut prefer = |is_better: &dyn Fn(&(PathBuf, Format)) -> bool| {
        if models.iter().any(is_better) {
            models.retain(is_better);
        }
    };
    prefer(&|(_, format)| Some(*format) == declared);
    // `model.py` may load the files beside it. Any other script is more likely what trained them.
    prefer(&|(path, _)| path.ends_with("model.py"));
    prefer(&|(_, format)| *format != Format::Python);
    prefer(&|(path, _)| is_called_model(path));
    match models.as_slice() {
        [(file, _)] => Ok(file.clone()),
        [] if folder.join("model").is_dir() => in_folder(&folder.join("model"), declared),
        [] => Err(Error::model("the folder holds no model").with_help(
            "it needs one of model.json, model.ubj, model.bst, model.txt, model.onnx, \
             model.joblib and model.py",
        )),
        _ => {
            let names = models.iter().filter_map(|(path, _)| path.file_name());
            let names = listed(names.map(|name| name.display()));
            Err(
                Error::model(format!("the folder holds several models: {names}"))
                    .with_help("name one of the files"),
            )
        }
    }
}

/// Without MLflow where the folder holds a library's own file.
fn in_mlflow_folder(folder: &Path) -> Result<PathBuf, Error> {
    let unreadable = |error: String| Error::model(format!("MLmodel cannot be read: {error}"));
    let text = fs::read_to_string(folder.join("MLmodel"));
    let text = text.map_err(|error| unreadable(error.to_string()))?;
    let model: Value =
        serde_saphyr::from_str(&text).map_err(|error| unreadable(error.to_string()))?;
    let files = [
        "xgboost/data",
        "lightgbm/data",
        "onnx/data",
        "sklearn/pickled_model",
    ];
    let file = files
        .iter()
        .find_map(|key| model.pointer(&format!("/flavors/{key}"))?.as_str());
    let file = file.map(|file| folder.join(file));
    Ok(file
        .filter(|file| by_extension(file).is_some())
        .unwrap_or(folder.to_owned()))
}
