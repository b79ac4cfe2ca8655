//! `proa url`, `kubeconfig` and `stop`.

use std::time::Duration;

use anyhow::bail;
use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use proa_node::Caller;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::cli::Format;
use crate::client::{Engine, again_if_cut};
use crate::home::Home;
use crate::output;
use crate::place::{Host, Place};
use crate::protocol::{self, Entrance};

/// From now on, work from kubectl and SDKs runs in this folder and environment.
pub async fn open(place: &Place) -> anyhow::Result<Entrance> {
    let (engine, caller) = (Engine::start(place).await?, Caller::current()?);
    Ok(again_if_cut(|| engine.post(protocol::OPEN, &caller)).await?)
}

pub async fn entrance(engine: &Engine) -> kube::Result<Entrance> {
    again_if_cut(|| engine.post(protocol::ENTRANCE, &())).await
}

pub async fn url(place: &Place) -> anyhow::Result<()> {
    if let Host::Cluster(cluster) = &place.host {
        return Ok(outln!("{}", cluster.url())?);
    }
    let Entrance { address, token, .. } = open(place).await?;
    Ok(outln!("http://{address}/t/{token}")?)
}

pub async fn db_manager(place: &Place) -> anyhow::Result<()> {
    if let Host::Cluster(_) = &place.host {
        return Ok(outln!("{}", proa_api::keys::DB_MANAGER_ADDRESS)?);
    }
    Ok(outln!("{}", open(place).await?.db_manager)?)
}

pub async fn kubeconfig(place: &Place) -> anyhow::Result<()> {
    if let Host::Cluster(cluster) = &place.host {
        return output::object(&cluster.own_kubeconfig(), Format::Yaml);
    }
    let Entrance {
        address,
        token,
        certificate,
        ..
    } = open(place).await?;
    let cluster = json!({
        "server": format!("https://{address}"),
        "certificate-authority-data": STANDARD.encode(certificate),
        // The certificate cannot know which address `--listen` will give.
        "tls-server-name": "localhost",
    });
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "proa",
        "contexts": [{"name": "proa", "context": {"cluster": "proa", "user": "proa"}}],
        "clusters": [{"name": "proa", "cluster": cluster}],
        "users": [{"name": "proa", "user": {"token": token}}],
    });
    output::object(&config, Format::Yaml)
}

pub async fn stop(home: Home) -> anyhow::Result<()> {
    let _ = std::fs::remove_file(home.keep_up_marker());
    if !home.path().exists() || home.try_lock()?.is_some() {
        note!("no engine is running");
        return Ok(());
    }
    let (deadline, mut was_busy) = (Instant::now() + Duration::from_secs(30), false);
    while home.try_lock()?.is_none() {
        if Instant::now() > deadline {
            bail!("the engine does not stop; see {}", home.log().display());
        }
        if let Some((engine, hello)) = Engine::running(home.clone()).await {
            was_busy = hello.is_busy;
            // A full disk must not keep the engine from stopping, and it exits without answering.
            let _ = std::fs::write(home.stopped_marker(), "");
            let _ = engine.post::<()>(protocol::STOP, &()).await;
        }
        sleep(Duration::from_millis(5)).await;
    }
    note!("the engine has stopped");
    if was_busy {
        note!(
            "running trials and steps go on; any proa command starts the engine again, and `proa cancel` ends them"
        );
    }
    Ok(())
}
