//! Where a command acts: this machine or a named cluster, and in which namespace.
//!
//! Invariant: a cluster is used only when `--context` names it.

use std::sync::Arc;

use anyhow::Context;
use proa_node::{Caller, Site};

use crate::cluster::Cluster;
use crate::exit::bad_input;
use crate::home::Home;

#[derive(Clone)]
pub struct Place {
    pub host: Host,
    /// The namespace that `-n` gave.
    pub asked: Option<String>,
}

#[derive(Clone)]
pub enum Host {
    Machine(Home),
    Cluster(Arc<Cluster>),
}

impl Place {
    pub async fn new(context: Option<String>, asked: Option<String>) -> anyhow::Result<Self> {
        let host = match context {
            Some(name) => Host::Cluster(Arc::new(Cluster::named(name).await?)),
            None => Host::Machine(Home::locate()?),
        };
        Ok(Self { host, asked })
    }

    pub fn namespace(&self) -> &str {
        match (&self.asked, &self.host) {
            (Some(asked), _) => asked,
            (None, Host::Cluster(cluster)) => cluster.namespace(),
            (None, Host::Machine(_)) => "default",
        }
    }

    /// The state directory, for a command that has no meaning on a cluster.
    pub fn home(&self, command: &str) -> anyhow::Result<Home> {
        match &self.host {
            Host::Machine(home) => Ok(home.clone()),
            Host::Cluster(_) => Err(bad_input(
                format!("`proa {command}` is for this machine's engine"),
                "on a cluster, Helm starts and stops proa",
            )),
        }
    }

    /// What this machine has for this command's work, unless that goes to a cluster.
    pub fn site(&self, fit: bool) -> anyhow::Result<Option<Site>> {
        match &self.host {
            Host::Machine(home) => Ok(Some(Site::new(
                home.path(),
                &Caller::current().context("cannot read the working folder")?,
                fit,
            )?)),
            Host::Cluster(_) if fit => Err(bad_input(
                "`--fit` shrinks requests to this machine",
                "drop it, or `--context`",
            )),
            Host::Cluster(_) => Ok(None),
        }
    }
}
