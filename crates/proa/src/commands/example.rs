//! `proa example`.

use std::fs;
use std::path::Path;

use anyhow::Context;
use proa_api::choices;

use crate::exit::bad_input;
use crate::output;

struct Example {
    name: &'static str,
    about: &'static str,
    /// The first is the one to run.
    files: &'static [(&'static str, &'static str)],
}

macro_rules! example {
    ($name:literal, $about:literal, $($file:literal),*) => {
        Example { name: $name, about: $about, files: &[$(($file, include_str!(concat!("../../../../examples/", $name, "/", $file)))),*] }
    };
}

/// For a proa that came without its wheel. With no `__init__.py`, the folder gives way to an installed package.
const COMPONENTS: (&str, &str) = (
    "proa/components.py",
    include_str!("../../../../python/proa/components.py"),
);

const EXAMPLES: [Example; 7] = [
    example!(
        "quickstart",
        "Prepares data, tunes, trains, registers and serves a model, in one pipeline",
        "pipeline.yaml",
        "pipeline.py"
    ),
    example!(
        "digits",
        "Tunes a scikit-learn classifier on handwritten digits",
        "experiment.yaml",
        "train.py"
    ),
    example!(
        "custom-collector",
        "Reports metrics from a second container, over gRPC",
        "experiment.yaml",
        "train.py",
        "collect.py"
    ),
    example!(
        "custom-algorithm",
        "Searches with an algorithm of your own, over gRPC",
        "experiment.yaml",
        "algorithm.py"
    ),
    example!(
        "volume-v1",
        "Trains through a shared volume, in a kfp 1.8 pipeline",
        "pipeline.yaml",
        "pipeline.py"
    ),
    example!(
        "volume-v2",
        "Trains through a shared volume, in a kfp 2 pipeline",
        "pipeline.yaml",
        "pipeline.py"
    ),
    example!(
        "serve",
        "Serves an XGBoost model, alone or in environments",
        "service.yaml",
        "train.py",
        "request.json",
        "environments.yaml"
    ),
];

pub fn run(name: Option<&str>) -> anyhow::Result<()> {
    let Some(name) = name else {
        return Ok(output::table(
            "",
            &EXAMPLES.map(|example| vec![example.name.into(), example.about.into()]),
        )?);
    };
    let Some(example) = EXAMPLES.iter().find(|example| example.name == name) else {
        return Err(bad_input(
            format!("there is no example `{name}`"),
            choices(name, EXAMPLES.map(|example| example.name)),
        ));
    };
    let folder = Path::new(name);
    if folder.exists() {
        return Err(bad_input(
            format!("`{name}` already exists here"),
            "move it, or run this in another folder",
        ));
    }
    let write = |(file, text): &(&str, &str)| {
        let path = folder.join(file);
        fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| fs::write(path, text))
    };
    let components = (name == "quickstart").then_some(&COMPONENTS);
    (example.files.iter().chain(components).try_for_each(write))
        .with_context(|| format!("cannot write {name}/"))?;
    let first = if name == "serve" {
        "python3 train.py && "
    } else {
        ""
    };
    Ok(outln!(
        "wrote {name}/; to run it:\n  cd {name} && {first}proa run {}",
        example.files[0].0
    )?)
}
