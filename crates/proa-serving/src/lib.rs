//! The controllers of InferenceServices, ModelEndpoints and PredictionJobs. Internal to proa.
//!
//! Invariants:
//! - No request passes through here, so a controller that is away fails none.
//! - Traffic moves to a revision only once that is ready, and the one that it leaves stays until
//!   every gateway has finished with it.
//! - All that must outlast a restart is in the objects.

mod check;
mod children;
mod endpoint;
mod facts;
mod gateway;
mod index;
mod job;
mod model;
mod reports;
mod service;
mod site;
mod status;

use std::collections::HashMap;
use std::sync::Arc;

use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::sync::watch;

pub use check::{KINDS, check, check_edit};
pub use reports::routes;
pub use site::{Entrance, MODELS_FOLDER, Program, Site, add_volume, push};

use index::Index;

#[derive(Clone)]
pub struct Serving(Arc<Context>);

struct Context {
    client: kube::Client,
    site: Arc<dyn Site>,
    index: Index,
    /// The InferenceServices that can answer, by namespace and name.
    open: watch::Sender<HashMap<(String, String), endpoint::Open>>,
}

impl Serving {
    /// The future runs the controllers until it is dropped. `client` writes, and `watching` reads.
    pub fn new(
        client: kube::Client,
        watching: kube::Client,
        site: Arc<dyn Site>,
    ) -> (Self, impl Future<Output = ()> + Send + use<>) {
        let cx = Arc::new(Context {
            client,
            site,
            index: Index::default(),
            open: watch::Sender::default(),
        });
        (Self(cx.clone()), index::run(cx, watching))
    }

    /// What [`check`] finds, and what this site cannot do of it.
    pub fn admit(&self, object: &serde_json::Value) -> proa_api::Problems {
        check::at_site(object, &*self.0.site)
    }
}

/// A short digest of plain data.
fn digest(data: &impl Serialize) -> String {
    let json = serde_json::to_vec(data).expect("only plain data is digested");
    hex::encode(&Sha256::digest(json)[..8])
}
