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
use crate::objects::Object;
use crate::place::{Host, Place};
use crate::protocol::Entrance;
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
            words => {
                let target = Target {
                    words: words.into(),
                };
                page_of(&target.find(&engine, place).await?)
            }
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
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let token = new_token();
        let folder = tempfile::tempdir()?;
        let address = listener.local_addr()?;
        let pages = web::routes(engine, None, place.namespace(), place.asked.is_none());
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

/// Tells where pages are. A link that may end up in a log has no token.
pub struct Links<'a> {
    engine: &'a Engine,
    /// Asked for when the first link needs it.
    entrance: Option<Entrance>,
}

impl<'a> Links<'a> {
    pub fn new(engine: &'a Engine) -> Self {
        Self {
            engine,
            entrance: None,
        }
    }

    pub async fn tell(&mut self, object: &Object) {
        self.tell_page(&page_of(object), &object.arguments()).await;
    }

    pub async fn tell_model(&mut self, namespace: &str, model: &str) {
        let page = format!("/models/{namespace}/{model}");
        self.tell_page(&page, &format!("-n {namespace}")).await;
    }

    /// A cluster's pages have no address until `proa ui`, given `words`, serves them.
    async fn tell_page(&mut self, page: &str, words: &str) {
        if let Host::Cluster(cluster) = &self.engine.host {
            return note!("{LINK}proa --context {} ui {words}", cluster.name);
        }
        if self.entrance.is_none() {
            self.entrance = access::entrance(self.engine).await.ok();
        }
        if let Some(entrance) = &self.entrance {
            let prefix = match std::io::stderr().is_terminal() {
                true => format!("/t/{}", entrance.page_token),
                false => String::new(),
            };
            note!("{LINK}http://{}{prefix}{ROOT}{page}", entrance.address);
        }
    }
}
