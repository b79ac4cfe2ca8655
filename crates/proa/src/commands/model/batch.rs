//! Starts a prediction job, and follows it to its end.

use clap::{Args, ValueEnum};
use http::Method;
use proa_api::json::text_of;
use serde_json::json;

use super::{Api, Target, pair};
use crate::exit::Exit;
use crate::output::plain_lines;

#[derive(Args)]
pub struct Batch {
    /// NAME:VERSION, or NAME for the newest version
    #[arg(value_name = "MODEL")]
    target: Target,
    /// A CSV or Parquet file; on a cluster, `pvc://CLAIM/PATH`
    #[arg(long, value_name = "FILE")]
    from: String,
    /// It gets the same rows in the same order, each with its prediction
    #[arg(long, value_name = "FILE")]
    to: String,
    /// The columns that the model gets [default: those that it names, or else all]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    features: Vec<String>,
    #[arg(long, value_name = "NAME", default_value = "prediction")]
    result_column: String,
    /// What to do if the file of `--to` exists
    #[arg(long, value_name = "MODE", default_value = "error", ignore_case = true)]
    save_mode: SaveMode,
    /// [default: the environment's `executor_replica`]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..))]
    shards: Option<u32>,
    /// A variable. `PREDICT_PROBA=true` gives scikit-learn's probabilities in place of labels
    #[arg(short = 'e', long = "variable", value_name = "NAME=VALUE", value_parser = pair)]
    variables: Vec<(String, String)>,
    /// [default: the default environment for jobs]
    #[arg(long = "env", value_name = "NAME")]
    environment: Option<String>,
}

/// With Merlin's numbers.
#[derive(Clone, Copy, ValueEnum)]
enum SaveMode {
    #[value(alias = "errorifexists")]
    Error = 0,
    Overwrite = 1,
    Append = 2,
    Ignore = 3,
}

impl Batch {
    pub async fn run(self, api: &Api) -> anyhow::Result<()> {
        let found = api.find(&self.target.name).await?;
        let jobs = format!(
            "{}/versions/{}/jobs",
            found.path(),
            found.version(self.target.version)?["id"]
        );
        let task = json!({
            "gcs_source": {"uri": self.from, "features": self.features},
            "gcs_sink": {"uri": self.to, "result_column": self.result_column, "save_mode": self.save_mode as u32},
        });
        let variables = Vec::from_iter(
            self.variables
                .iter()
                .map(|(name, value)| json!({"name": name, "value": value})),
        );
        let config = json!({"job_config": task, "env_vars": variables, "resource_request": {"executor_replica": self.shards}});
        let job = api
            .start_work(
                Method::POST,
                &jobs,
                &json!({"environment_name": self.environment, "config": config}),
            )
            .await?;
        let name = text_of(&job["name"]);
        note!("predictionjob/{name} started");
        let ended = api
            .follow(
                &format!("{jobs}/{}", job["id"]),
                &["pending", "running", "terminating"],
                "error",
            )
            .await?;
        if ended["status"] == "completed" {
            return Ok(outln!("{}", self.to)?);
        }
        note!(
            "predictionjob/{name} {}: {}",
            text_of(&ended["status"]),
            plain_lines(&text_of(&ended["error"]))
        );
        Err(Exit::Failed.into())
    }
}
