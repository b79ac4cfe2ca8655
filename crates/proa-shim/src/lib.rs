//! Supervises one workload and reads its metrics. Internal to proa.
//!
//! ```text
//! engine ── spawner ── shim ── containers
//! ```
//!
//! The engine locks a workload's [`Journal`] and hands it, with one end of a
//! socket, to the [`Spawner`], which forks a shim. The engine then writes the
//! [`Workload`] and any [`Stop`] to that socket and reads [`State`]s from it,
//! one JSON line each. A shim that loses its engine listens for the next one.
//!
//! Nothing here knows Tokio or Kubernetes.

pub mod collect;
pub mod events;
pub mod files;
mod health;
mod journal;
mod launch;
mod life;
mod link;
mod probe;
mod processes;
pub mod scrape;
mod signals;
mod spawner;
mod state;
mod supervise;
mod text;
mod trim;
#[cfg(target_os = "linux")]
mod view;
#[cfg(not(target_os = "linux"))]
#[path = "no_view.rs"]
mod view;
mod warm;
mod workload;

pub use journal::{Found, Journal, log_path};
pub use launch::{find_program, is_executable, locate};
pub use link::{connect, line};
pub use processes::{kill_marked, kill_survivors};
pub use spawner::{Spawner, dispatch, is_out_of_files};
pub use state::{ContainerState, End, Exit, Health, Outcome, Phase, StartError, State};
pub use text::OsText;
pub use trim::resume_log;
pub use view::views_work;
pub use warm::Server;
pub use workload::{
    Action, Container, Layer, Memo, Mount, Probe, Purpose, Restart, Role, Sight, Stop, Workload,
    is_mount_point,
};
