//! The commands that are a serving Pod's process. Each chooses its own threads, and needs no engine.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{anyhow, bail};
use clap::{Args, Subcommand};
use http::{Request, header};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use proa_api::serving::gateway::{PATH, Report, Table};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};

use crate::exit::bad_input;
use crate::home::Home;
use crate::output::log_to_stderr;

#[derive(Subcommand)]
pub enum Program {
    /// Serve a model's file over KServe's protocols, in the foreground
    Serve(proa_modelserver::Options),
    /// Stands in front of a model's replicas.
    #[command(hide = true)]
    Gateway(Gateway),
    #[command(hide = true)]
    BatchShard(proa_batch::ShardOptions),
    #[command(hide = true)]
    BatchCommit(proa_batch::CommitOptions),
}

#[derive(Args)]
pub struct Gateway {
    #[command(flatten)]
    options: proa_gateway::Options,
    #[command(flatten)]
    controller: Controller,
}

#[derive(Args)]
struct Controller {
    #[arg(long)]
    pod_uid: String,
    /// The state directory of the engine that runs it
    #[arg(long, required_unless_present = "controller")]
    engine: Option<PathBuf>,
    /// proa's Service, on a cluster
    #[arg(long)]
    controller: Option<SocketAddr>,
}

/// The errors of these crates say the same things, and share no type.
macro_rules! explained {
    ($outcome:expr) => {
        $outcome.map_err(|error| explain(&error, error.is_bad_input(), error.help()))
    };
}

pub fn explain(error: &impl ToString, is_bad_input: bool, help: Option<&str>) -> anyhow::Error {
    match (is_bad_input, help) {
        (true, help) => bad_input(error.to_string(), help.unwrap_or_default()),
        (false, Some(help)) => anyhow!("{}\n help: {help}", error.to_string()),
        (false, None) => anyhow!(error.to_string()),
    }
}

impl Program {
    pub fn run(self) -> anyhow::Result<()> {
        log_to_stderr();
        match self {
            Self::Serve(options) => explained!(proa_modelserver::run(options)),
            Self::BatchShard(options) => explained!(proa_batch::shard(options)),
            Self::BatchCommit(options) => explained!(proa_batch::commit(options)),
            Self::Gateway(Gateway {
                options,
                controller,
            }) => {
                let controller = Arc::new(controller);
                let ask: proa_gateway::Ask = Arc::new(move |report| {
                    let controller = controller.clone();
                    Box::pin(async move {
                        controller
                            .ask(&report)
                            .await
                            .map_err(|error| format!("{error:#}"))
                    })
                });
                explained!(proa_gateway::run(options, ask))
            }
        }
    }
}

impl Controller {
    /// It never starts an engine, which would undo `proa stop`.
    async fn ask(&self, report: &Report) -> anyhow::Result<Table> {
        let request = Request::post(format!("{PATH}/{}", self.pod_uid))
            .header(header::HOST, "proa")
            .header(header::CONTENT_TYPE, "application/json")
            .body(serde_json::to_string(report)?)?;
        match (&self.engine, self.controller) {
            (_, Some(address)) => exchange(TcpStream::connect(address).await?, request).await,
            (home, None) => {
                let (socket, _folder) = Home::at(home.clone().unwrap_or_default()).socket()?;
                exchange(UnixStream::connect(socket).await?, request).await
            }
        }
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<String>,
) -> anyhow::Result<Table> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    // The connection ends once the sender has gone.
    let answer = async move {
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok((head.status, body.collect().await?.to_bytes()))
    };
    let ((status, body), ()) = tokio::try_join!(answer, connection)?;
    if !status.is_success() {
        bail!("{status}: {}", String::from_utf8_lossy(&body));
    }
    Ok(serde_json::from_slice(&body)?)
}
