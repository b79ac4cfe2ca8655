//! Reads a `KubeSchedulerConfiguration`, and finds every problem in it.

mod file;
mod profiles;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use proa_api::document::{self, Document};
use proa_api::schema::{Reading, Schema};
use proa_api::{FieldPath, Problems};
use proa_control::LeaseTerms;
use proa_placement::{Catalog, ProfileBuilder};
use serde_json::json;

use crate::Error;
use crate::writes::ApiBinder;
use file::{ClientConnection, File, LeaderElection};

pub const KIND: &str = "KubeSchedulerConfiguration";
const API_VERSION: &str = "kubescheduler.config.k8s.io/v1";
/// What a Pod that names no scheduler means.
pub(crate) const DEFAULT_NAME: &str = "default-scheduler";
/// Not kube-scheduler's, which would stop one of the two.
const LEASE: &str = "proa-scheduler";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Site {
    /// The only scheduler of one machine: it takes every Pod, leaves claims to the node and writes no Events.
    Machine,
    Cluster,
}

pub struct Configuration {
    pub(crate) site: Site,
    pub(crate) profiles: Vec<ProfileBuilder>,
    /// The profiles' plugins have it too. It is connected when the scheduler starts.
    pub(crate) binder: Arc<ApiBinder>,
    pub(crate) backoff: Backoff,
    pub(crate) kubeconfig: Option<PathBuf>,
    pub(crate) rate: Option<Rate>,
    /// Its namespace may be empty.
    pub(crate) lease: Option<LeaseTerms>,
    pub(crate) watches_only_as_leader: bool,
}

#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    pub first: Duration,
    pub longest: Duration,
}

#[derive(Clone, Copy)]
pub(crate) struct Rate {
    pub interval: Duration,
    pub burst: u32,
}

impl Configuration {
    /// The profile `proa`, with no limit on requests.
    pub fn built_in(site: Site, catalog: Catalog) -> Result<Self, Error> {
        let read = Self::parse(
            "the profile `proa`",
            include_str!("proa.yaml"),
            site,
            catalog,
        )?;
        Ok(Self { rate: None, ..read })
    }

    /// kube-scheduler's defaults, under another name.
    pub(crate) fn of_defaults(name: &str) -> Result<Self, Error> {
        let text =
            json!({"apiVersion": API_VERSION, "kind": KIND, "profiles": [{"schedulerName": name}]});
        Self::parse(
            "the default profile",
            &text.to_string(),
            Site::Cluster,
            Catalog::default(),
        )
    }

    /// Without a file, the [built-in one](Self::built_in).
    pub fn load(path: Option<&Path>, site: Site, catalog: Catalog) -> Result<Self, Error> {
        let Some(path) = path else {
            return Self::built_in(site, catalog);
        };
        let name = path.display().to_string();
        let text = std::fs::read_to_string(path)
            .map_err(|error| Error::Configuration(format!("{name}: {error}")))?;
        Self::parse(&name, &text, site, catalog)
    }

    /// Logs the warnings.
    pub fn parse(name: &str, text: &str, site: Site, catalog: Catalog) -> Result<Self, Error> {
        let documents = document::parse(text).map_err(|error| {
            Error::Configuration(format!(
                "{name}:{}: {}; {}",
                error.line, error.message, error.help
            ))
        })?;
        let [document] = &documents[..] else {
            return Err(Error::Configuration(format!(
                "{name}: expected one {KIND}, found {} documents",
                documents.len()
            )));
        };
        let (configuration, problems) = Self::read(document, site, catalog);
        let located = |problem: &proa_api::Problem| {
            format!("{name}:{}: {problem}", document.line(&problem.field))
        };
        problems
            .warnings()
            .for_each(|problem| tracing::warn!("{}", located(problem)));
        match problems.has_errors() {
            true => Err(Error::Configuration(
                problems
                    .errors()
                    .map(located)
                    .collect::<Vec<_>>()
                    .join("\n"),
            )),
            false => Ok(configuration),
        }
    }

    /// For a cluster, with the built-in plugins.
    pub fn check(document: &Document) -> Problems {
        Self::read(document, Site::Cluster, Catalog::default()).1
    }

    fn read(document: &Document, site: Site, catalog: Catalog) -> (Self, Problems) {
        let mut value = document.to_value();
        let reading = Reading {
            source: Some(document),
            ..Reading::default()
        };
        let mut problems = Schema::of_type::<File>().conform_with(&mut value, reading);
        let file: File =
            serde_json::from_value(value).expect("what conforms to the schema deserialises");
        let (binder, mut found) = (Arc::<ApiBinder>::default(), check_rest(&file, site));
        let connection = &file.client_connection;
        let configuration = Self {
            site,
            profiles: profiles::read(
                &file,
                site,
                &catalog.with_built_in(binder.clone()),
                &mut found,
            ),
            binder,
            backoff: backoff(&file, &mut found),
            kubeconfig: Some(&connection.kubeconfig)
                .filter(|path| !path.is_empty())
                .map(PathBuf::from),
            rate: rate(connection),
            lease: lease(&file.leader_election, &mut found),
            watches_only_as_leader: file.delay_cache_until_active,
        };
        problems.extend_new(found);
        (configuration, problems)
    }
}

fn check_rest(file: &File, site: Site) -> Problems {
    let mut problems = Problems::new();
    for (field, given, expected) in [
        ("apiVersion", &file.api_version, API_VERSION),
        ("kind", &file.kind, KIND),
    ] {
        if !given.eq_ignore_ascii_case(expected) {
            problems.error(
                FieldPath::of(field),
                format!("this is not `{expected}`"),
                format!("write `{field}: {expected}`"),
            );
        }
    }
    if !file.extenders.is_empty() {
        problems.error(
            FieldPath::of("extenders"),
            "extenders are not supported",
            "write a plugin",
        );
    }
    let (connection, is_machine) = (&file.client_connection, site == Site::Machine);
    let is_not_json = |types: &str| !types.is_empty() && types != "application/json";
    for (field, is_given, instead) in [
        (
            "parallelism",
            file.parallelism.is_some_and(|threads| threads != 1),
            "proa decides on one thread",
        ),
        (
            "enableProfiling",
            file.enable_profiling,
            "proa has no profiling routes",
        ),
        (
            "enableContentionProfiling",
            file.enable_contention_profiling,
            "proa has no profiling routes",
        ),
        (
            "clientConnection.contentType",
            is_not_json(&connection.content_type),
            "proa speaks JSON",
        ),
        (
            "clientConnection.acceptContentTypes",
            is_not_json(&connection.accept_content_types),
            "proa speaks JSON",
        ),
        (
            "clientConnection",
            is_machine && *connection != ClientConnection::default(),
            "the engine's scheduler is part of its API server",
        ),
        (
            "leaderElection",
            is_machine && file.leader_election.leader_elect == Some(true),
            "an engine has one scheduler",
        ),
    ] {
        if is_given {
            problems.warn(
                FieldPath::of(field),
                format!("this has no effect: {instead}"),
                "remove it",
            );
        }
    }
    problems
}

fn backoff(file: &File, problems: &mut Problems) -> Backoff {
    let (first, longest) = (
        file.pod_initial_backoff_seconds.unwrap_or(1),
        file.pod_max_backoff_seconds.unwrap_or(10),
    );
    if !(1..=longest).contains(&first) {
        problems.error(
            FieldPath::of("podInitialBackoffSeconds"),
            format!("{first} is not from 1 to `podMaxBackoffSeconds`, which is {longest}"),
            "change one of the two",
        );
    }
    Backoff {
        first: Duration::from_secs(first.into()),
        longest: Duration::from_secs(longest.into()),
    }
}

/// As in Kubernetes' client, zero is the default and a negative `qps` lifts the limit.
fn rate(connection: &ClientConnection) -> Option<Rate> {
    let qps = if connection.qps == 0.0 {
        50.0
    } else {
        connection.qps
    };
    let burst = if connection.burst == 0 {
        100
    } else {
        connection.burst
    };
    (qps > 0.0).then(|| Rate {
        interval: Duration::from_secs_f64(1.0 / qps.max(1e-3)),
        burst,
    })
}

fn lease(written: &LeaderElection, problems: &mut Problems) -> Option<LeaseTerms> {
    const LONGEST: Duration = Duration::from_secs(24 * 3600);
    let at = FieldPath::of("leaderElection");
    let mut time = |field, text: &Option<String>, default| {
        let Some(text) = text else {
            return Duration::from_secs(default);
        };
        let parsed = text
            .parse::<jiff::SignedDuration>()
            .ok()
            .and_then(|time| Duration::try_from(time).ok());
        match parsed.filter(|time| *time <= LONGEST) {
            Some(time) if !time.is_zero() => return time,
            Some(_) => {}
            None => problems.error(
                at.child(field),
                format!("`{text}` is not a time of at most a day"),
                "write one such as `15s`",
            ),
        }
        Duration::from_secs(default)
    };
    let terms = LeaseTerms {
        duration: time("leaseDuration", &written.lease_duration, 15),
        trust: time("renewDeadline", &written.renew_deadline, 10),
        renewal: time("retryPeriod", &written.retry_period, 2),
        namespace: written.resource_namespace.clone(),
        name: if written.resource_name.is_empty() {
            LEASE.into()
        } else {
            written.resource_name.clone()
        },
    };
    if written.leader_elect == Some(false) {
        return None;
    }
    if terms.duration <= terms.trust || terms.trust <= terms.renewal.mul_f64(1.2) {
        problems.error(
            at.clone(),
            "the times are out of order",
            "keep `leaseDuration` above `renewDeadline`, and that above 1.2 times `retryPeriod`",
        );
    }
    if written
        .resource_lock
        .as_deref()
        .is_some_and(|lock| !["", "leases"].contains(&lock))
    {
        problems.error(
            at.child("resourceLock"),
            "only a Lease can be the lock",
            "write `leases`",
        );
    }
    Some(terms)
}
