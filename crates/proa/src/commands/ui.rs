//! `proa ui`, and the links that other commands print.

use std::io::IsTerminal;
use std::net::Ipv4Addr;
use std::path::Path;

use clap::Args;
use maud::html;
use tokio::net::TcpListener;

use super::access;
use crate::cli::Target;
use crate::client::Engine;
use crate::engine::{guard, new_token};
use crate::place::{Host, Place};
use crate::web::{self, ROOT, page_of};

/// Starts the line that has a link.
pub const LINK: &str = "page: ";

#[derive(Args)]
pub struct Ui {
    /// Work whose page to open, such as `experiment/digits` [default: the home page]
    #[arg(num_args = 0..=2, value_name = "NAME")]
    words: Vec<String>,
    /// Only print the link
    #[arg(long)]
    no_open: bool,
}

impl Ui {
    pub async fn run(self, place: &Place) -> anyhow::Result<()> {
        let engine = Engine::start(place).await?;
        let page = match &self.words[..] {
            [] => "/".into(),
            words => page_of(
                &Target {
                    words: words.into(),
                }
                .find(&engine, place)
                .await?,
            ),
        };
        if let Host::Machine(home) = &place.host {
            let entrance = access::open(place).await?;
            return self.offer(
                &format!(
                    "http://{}/t/{}{ROOT}{page}",
                    entrance.address, entrance.page_token
                ),
                home.path(),
            );
        }
        // The pages are served from here, so that the cluster sees only this user's own requests.
        let (listener, token, folder) = (
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?,
            new_token(),
            tempfile::tempdir()?,
        );
        let (address, pages) = (
            listener.local_addr()?,
            web::routes(engine, None, place.namespace(), place.asked.is_none()),
        );
        self.offer(
            &format!("http://{address}/t/{token}{ROOT}{page}"),
            folder.path(),
        )?;
        note!("serving the pages until Ctrl-C");
        tokio::select! {
            served = axum::serve(listener, guard(pages, &token, &token, address)).into_future() => Ok(served?),
            stopped = tokio::signal::ctrl_c() => Ok(stopped?),
        }
    }

    /// The browser is given a file in the private `folder`, since other users can read its arguments.
    fn offer(&self, link: &str, folder: &Path) -> anyhow::Result<()> {
        outln!("{link}")?;
        if !self.no_open && std::io::stdout().is_terminal() {
            let file = folder.join("ui.html");
            std::fs::write(
                &file,
                html! { meta http-equiv="refresh" content={ "0; url=" (link) }; }.into_string(),
            )?;
            if open::that_detached(&file).is_err() {
                note!("no browser could be opened; follow the link");
            }
        }
        Ok(())
    }
}

/// Tells where a page is. A link that may end up in a log has no token.
pub async fn tell(engine: &Engine, page: &str, words: &str) {
    match &engine.host {
        Host::Cluster(cluster) => note!("{LINK}proa --context {} ui {words}", cluster.name),
        Host::Machine(_) => {
            if let Ok(entrance) = access::entrance(engine).await {
                let prefix = if std::io::stderr().is_terminal() {
                    format!("/t/{}", entrance.page_token)
                } else {
                    String::new()
                };
                note!("{LINK}http://{}{prefix}{ROOT}{page}", entrance.address);
            }
        }
    }
}

pub async fn tell_model(engine: &Engine, namespace: &str, model: &str) {
    tell(
        engine,
        &format!("/models/{namespace}/{model}"),
        &format!("-n {namespace}"),
    )
    .await;
}
