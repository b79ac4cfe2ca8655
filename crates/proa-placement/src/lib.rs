//! Decides which node a Pod runs on: a scheduling framework with
//! kube-scheduler's extension points, and its plugins.
//!
//! Nothing here reads a clock, a file or the network. The caller supplies the
//! [`Cluster`], the time and the seed, and carries out the result.
//!
//! Write a [`Plugin`], enable it in a [`Profile`], and ask a [`Decider`]:
//!
//! ```
//! use proa_placement::{
//!     AttemptState, Cluster, Code, Decider, ExtensionPoint, NodeInfo, Plugin, PluginMetrics,
//!     PodInfo, Profile, Reasons, Waiters,
//! };
//!
//! struct NotOnSpot;
//!
//! impl Plugin for NotOnSpot {
//!     fn name(&self) -> &'static str {
//!         "NotOnSpot"
//!     }
//!
//!     fn extension_points(&self) -> &[ExtensionPoint] {
//!         &[ExtensionPoint::Filter]
//!     }
//!
//!     fn filter(&self, _: &AttemptState, _: &PodInfo, node: &NodeInfo, reasons: &mut Reasons) -> Code {
//!         match node.labels().get("capacity") {
//!             Some("spot") => reasons.unresolvable("node(s) could be reclaimed"),
//!             _ => Code::Success,
//!         }
//!     }
//! }
//! # struct Binder;
//! # impl Plugin for Binder {
//! #     fn name(&self) -> &'static str { "Binder" }
//! #     fn extension_points(&self) -> &[ExtensionPoint] { &[ExtensionPoint::Bind] }
//! # }
//! # let node = serde_json::from_str(r#"{"metadata": {"name": "a", "labels": {"capacity": "spot"}},
//! #     "status": {"allocatable": {"pods": "1"}}}"#)?;
//! # let pod = Default::default();
//!
//! let profile = Profile::builder("default-scheduler")
//!     .plugin(proa_placement::plugins::PrioritySort)
//!     .plugin(NotOnSpot)
//!     .plugin(Binder)
//!     .build(&PluginMetrics::default())?;
//! let mut cluster = Cluster::default();
//! cluster.set_node(&node);
//!
//! let pod = PodInfo::new(&pod).into();
//! let outcome = Decider::new(7).decide(&profile, &cluster, &pod, &mut Waiters::default());
//! assert_eq!(
//!     outcome.unwrap_err().status.message(),
//!     "0/1 nodes are available: 1 node(s) could be reclaimed."
//! );
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! To run a plugin on a cluster, add it to a [`Catalog`] and give that to `proa_scheduler::run`, as
//! the example `spot` of that crate does. A configuration then enables it by name.
//!
//! To drive the framework yourself: after a decision, charge the node with [`Cluster::add_pod`] and call
//! [`Profile::reserve`]. Each attempt then comes out of [`Waiters::next_decided`],
//! to go on to [`Profile::bind`]. On any failure, call [`Profile::unreserve`] and
//! [`Cluster::remove_pod`].

#![warn(missing_docs)]

mod affinity;
mod attachments;
mod catalog;
mod cluster;
mod decide;
mod labels;
mod metrics;
mod neighbours;
mod node;
mod objects;
mod plugin;
pub mod plugins;
mod pod;
mod profile;
mod resources;
mod selector;
mod status;
mod storage;
mod waiters;

pub use crate::catalog::{Catalog, NoArgs};
pub use crate::cluster::Cluster;
pub use crate::decide::{
    Decider, Explanation, GangUnplaced, Holding, Impasse, NodeRejection, Refusal, Unplaced,
};
pub use crate::labels::Labels;
pub use crate::metrics::PluginMetrics;
pub use crate::node::{NodeInfo, Taint, TaintEffect};
pub use crate::objects::ObjectKind;
pub use crate::plugin::{
    Arrival, Attempt, AttemptState, ClusterEvent, ExtensionPoint, MAX_SCORE, PermitVerdict, Plugin,
    PostFiltered, PreFiltered, QueueKey, Room, StatusFuture,
};
pub use crate::pod::PodInfo;
pub use crate::profile::{Profile, ProfileBuilder, ProfileError};
pub use crate::resources::Resources;
pub use crate::status::{Code, Reasons, Status};
pub use crate::waiters::Waiters;
