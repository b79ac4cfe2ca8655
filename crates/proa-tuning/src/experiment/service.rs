//! A user's own algorithm, behind Katib's gRPC `Suggestion` service.
//!
//! Invariant: an answer is stored in the Suggestion, with the service's state, before its Trials
//! are made. So a restart neither loses a proposal nor asks for it twice.

use std::collections::BTreeMap;
use std::error::Error;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client, ResourceExt};
use proa_api::json::items;
use proa_api::katib::{AlgorithmService, Experiment, NameValue, Suggestion, Trial};
use proa_control::error_text;
use proa_search::Proposal;
use tokio::time::{Instant, timeout};
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use super::advisor::Trouble;
use super::wire;
use crate::names::TrialNames;
use crate::objects::{beside, is_child};
use crate::proto::suggestion_client::SuggestionClient;
use crate::proto::{self, GetSuggestionsRequest, ValidateAlgorithmSettingsRequest};

const DEFAULT_PORT: i32 = 6789;
/// Katib's.
const ANSWER_PATIENCE: Duration = Duration::from_secs(60);
const CONNECT_PATIENCE: Duration = Duration::from_secs(3);
/// Time enough to pull an image, or to build an environment.
const ABSENCE_PATIENCE: Duration = Duration::from_secs(600);
const MOST_MESSAGE: usize = 1000;

pub struct Service {
    trials: BTreeMap<u32, proto::Trial>,
    pub state: Vec<NameValue>,
    /// The newest stored proposals, by their trial's index.
    stored: BTreeMap<u32, Proposal>,
    is_validated: bool,
    absent_since: Option<Instant>,
    /// It had nothing to propose, though no trial ran.
    pub is_done: bool,
}

impl Service {
    pub async fn load(client: &Client, experiment: &Experiment) -> kube::Result<Self> {
        let ours = beside::<Suggestion>(client, experiment)
            .get_opt(&experiment.name_any())
            .await?
            .filter(|found| is_child(&found.metadata, experiment));
        let (status, names) = (
            ours.and_then(|found| found.status).unwrap_or_default(),
            TrialNames::of(experiment),
        );
        let stored = status.suggestions.into_iter().filter_map(|one| {
            let proposal = Proposal {
                assignments: one.parameter_assignments,
                labels: one.labels,
                ..Proposal::default()
            };
            Some((names.index(&one.name)?, proposal))
        });
        Ok(Self {
            trials: BTreeMap::new(),
            state: status.algorithm_settings,
            stored: stored.collect(),
            is_validated: false,
            absent_since: None,
            is_done: false,
        })
    }

    pub fn tell(&mut self, index: u32, trial: &Trial) {
        self.trials.insert(index, wire::trial(trial));
    }

    pub fn forget(&mut self, index: u32) {
        self.trials.remove(&index);
    }

    pub async fn ask(
        &mut self,
        client: &Client,
        experiment: &Experiment,
        first: u32,
        count: u32,
    ) -> Result<Vec<Proposal>, Trouble> {
        let unmade: Vec<_> = (first..first + count)
            .map_while(|index| self.stored.remove(&index))
            .collect();
        if !unmade.is_empty() {
            return Ok(unmade);
        }
        let service = experiment
            .spec
            .algorithm
            .service
            .as_ref()
            .expect("that is why this is asked");
        let answer = timeout(
            ANSWER_PATIENCE,
            self.call(client, experiment, service, first, count),
        )
        .await;
        let answer =
            answer.unwrap_or_else(|_| Err(Status::unavailable("it gave no answer in a minute")));
        let absent_since = self.absent_since.take().unwrap_or_else(Instant::now);
        answer.map_err(|status| {
            let why = format!(
                "the algorithm's Service `{}`: {:.MOST_MESSAGE$}",
                service.name,
                status.message()
            );
            // An error that has a source is the connection's, not the service's own.
            let is_absent = status.code() == Code::Unavailable || status.source().is_some();
            self.absent_since = is_absent.then_some(absent_since);
            match is_absent && absent_since.elapsed() < ABSENCE_PATIENCE {
                true => Trouble::Passing(why),
                false => Trouble::Lasting(why),
            }
        })
    }

    async fn call(
        &mut self,
        client: &Client,
        experiment: &Experiment,
        service: &AlgorithmService,
        first: u32,
        count: u32,
    ) -> Result<Vec<Proposal>, Status> {
        let mut peer = connect(address(client, experiment, service).await?).await?;
        let described = Some(wire::experiment(experiment, &self.state));
        if !self.is_validated {
            let request = ValidateAlgorithmSettingsRequest {
                experiment: described.clone(),
            };
            match peer.validate_algorithm_settings(request).await {
                Err(status) if status.code() != Code::Unimplemented => return Err(status),
                _ => self.is_validated = true,
            }
        }
        let request = GetSuggestionsRequest {
            experiment: described,
            trials: self
                .trials
                .values()
                .filter(|trial| wire::is_told(trial))
                .cloned()
                .collect(),
            current_request_number: count.cast_signed(),
            total_request_number: (first + count).cast_signed(),
        };
        let mut reply = peer.get_suggestions(request).await?.into_inner();
        let state = reply.algorithm.take();
        let proposals =
            wire::proposals(reply, experiment, count).map_err(Status::invalid_argument)?;
        for pair in state.into_iter().flat_map(|state| state.algorithm_settings) {
            wire::set(&mut self.state, pair.into());
        }
        self.is_done = proposals.is_empty() && !self.trials.values().any(wire::is_active);
        Ok(proposals)
    }
}

async fn connect(address: SocketAddr) -> Result<SuggestionClient<Channel>, Status> {
    let endpoint =
        Endpoint::from_shared(format!("http://{address}")).expect("an address makes a URL");
    let channel = endpoint.connect_timeout(CONNECT_PATIENCE).connect().await;
    channel
        .map(SuggestionClient::new)
        .map_err(|_| Status::unavailable(format!("nothing answers at {address}")))
}

async fn address(
    client: &Client,
    experiment: &Experiment,
    service: &AlgorithmService,
) -> Result<SocketAddr, Status> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("", "v1", "Service"));
    let services = Api::<DynamicObject>::namespaced_with(
        client.clone(),
        &experiment.namespace().unwrap_or_default(),
        &resource,
    );
    let found = services
        .get(&service.name)
        .await
        .map_err(|error| Status::unavailable(error_text(&error)))?;
    let (spec, wanted) = (&found.data["spec"], service.port.unwrap_or(DEFAULT_PORT));
    let host: Option<IpAddr> = spec["clusterIP"]
        .as_str()
        .and_then(|text| text.parse().ok());
    let host = host.ok_or_else(|| {
        Status::failed_precondition(
            "it has no cluster address; remove `clusterIP: None` or `externalName`",
        )
    })?;
    // Services that share the loopback address differ by their node ports.
    let field = if host.is_loopback() {
        "nodePort"
    } else {
        "port"
    };
    let port = items(&spec["ports"])
        .find(|port| port["port"] == wanted)
        .and_then(|port| port[field].as_u64()?.try_into().ok());
    let port = port.ok_or_else(|| {
        Status::failed_precondition(format!(
            "it has no port {wanted}; set `algorithm.service.port`"
        ))
    })?;
    Ok(SocketAddr::new(host, port))
}
