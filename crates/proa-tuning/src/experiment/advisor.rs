//! Whatever chooses an Experiment's trials: one of proa's algorithms, or a user's service.

use kube::Client;
use proa_api::Problems;
use proa_api::katib::{Experiment, NameValue, Trial};
use proa_control::Pages;
use proa_search::{Asked, Outcome, Proposal, Search};

use super::plan::Budget;
use super::service::Service;
use crate::names::default_seed;
use crate::objects::{beside, of_experiment};

/// More suggestions than this are worth another thread, however simple the algorithm.
const QUICK_COUNT: u32 = 4;

#[derive(Default)]
pub enum Advisor {
    Own(Box<Search>),
    Service(Box<Service>),
    /// Why none can be built.
    Faulty(String),
    /// Until it is built, and while its search is lent to another thread. It is never asked.
    #[default]
    Absent,
}

/// Why no trial can be made.
#[derive(Clone, Debug)]
pub enum Trouble {
    /// Worth asking again soon.
    Passing(String),
    /// It ends the Experiment, once no trial runs.
    Lasting(String),
}

impl Advisor {
    /// An advisor that knows of no trial yet, and how many earlier results it starts from.
    pub async fn new(client: &Client, experiment: &Experiment) -> kube::Result<(Self, usize)> {
        if experiment.spec.algorithm.service.is_some() {
            return Ok((
                Self::Service(Box::new(Service::load(client, experiment).await?)),
                0,
            ));
        }
        let mut problems = Problems::new();
        let Some(mut search) =
            Search::new(&experiment.spec, default_seed(experiment), &mut problems)
        else {
            return Ok((Self::Faulty(problems.to_string()), 0));
        };
        let Some(earlier) = &experiment.spec.warm_start else {
            return Ok((Self::Own(Box::new(search)), 0));
        };
        let name = &earlier.experiment_name;
        let (seen, learned) = warm_up(&mut search, client, experiment, name).await?;
        // Once trials have run, the earlier Experiment may go.
        let has_begun = experiment
            .status
            .as_ref()
            .is_some_and(|status| status.trials > 0);
        let advisor = match (seen, learned) {
            (_, 1..) => Self::Own(Box::new(search)),
            _ if has_begun => Self::Own(Box::new(search)),
            (0, _) => Self::Faulty(format!(
                "`warmStart` names `{name}`, and no Experiment of that name has a result in this namespace"
            )),
            _ => Self::Faulty(format!(
                "none of the {seen} results of `{name}` has this Experiment's objectives, and values within its parameters"
            )),
        };
        Ok((advisor, learned))
    }

    pub fn tell(&mut self, index: u32, trial: &Trial) {
        match self {
            Self::Own(search) => {
                let outcome = match trial.losses() {
                    Some(losses) => Outcome::Scored(losses),
                    None if trial.phase().is_finished() => Outcome::Failed,
                    None => Outcome::Running,
                };
                search.tell(
                    index,
                    &trial.spec.parameter_assignments,
                    &trial.spec.labels,
                    outcome,
                );
            }
            Self::Service(service) => service.tell(index, trial),
            Self::Faulty(_) | Self::Absent => {}
        }
    }

    pub fn forget(&mut self, index: u32) {
        match self {
            Self::Own(search) => search.forget(index),
            Self::Service(service) => service.forget(index),
            Self::Faulty(_) | Self::Absent => {}
        }
    }

    pub fn set_budget(&mut self, budget: Budget) {
        if let Self::Own(search) = self {
            search.set_budget(budget.total, budget.parallel);
        }
    }

    /// Up to `count` proposals, for the trials from index `first` on.
    pub async fn ask(
        &mut self,
        client: &Client,
        experiment: &Experiment,
        first: u32,
        count: u32,
    ) -> Result<Vec<Proposal>, Trouble> {
        match self {
            Self::Service(service) => return service.ask(client, experiment, first, count).await,
            Self::Faulty(why) => return Err(Trouble::Lasting(why.clone())),
            Self::Own(_) | Self::Absent => {}
        }
        let Self::Own(search) = std::mem::take(self) else {
            unreachable!("an advisor is built before it is asked");
        };
        let (proposals, search) = propose(search, first, count).await;
        *self = Self::Own(search);
        Ok(proposals)
    }

    pub fn is_done(&self) -> bool {
        match self {
            Self::Own(search) => search.is_done(),
            Self::Service(service) => service.is_done,
            Self::Faulty(_) | Self::Absent => false,
        }
    }

    pub fn search(&self) -> Option<&Search> {
        match self {
            Self::Own(search) => Some(search),
            _ => None,
        }
    }

    pub fn is_service(&self) -> bool {
        matches!(self, Self::Service(_))
    }

    /// What a service has asked to be given back.
    pub fn service_state(&self) -> Option<&[NameValue]> {
        match self {
            Self::Service(service) => Some(&service.state),
            _ => None,
        }
    }
}

/// Takes the search and gives it back, since slow work goes to another thread.
async fn propose(mut search: Box<Search>, first: u32, count: u32) -> (Vec<Proposal>, Box<Search>) {
    let is_slow = search.is_slow() || count > QUICK_COUNT;
    let work = move || {
        let ask = |index| match search.ask(index) {
            Asked::Try(proposal) => Some(proposal),
            Asked::Later | Asked::Done => None,
        };
        ((first..first + count).map_while(ask).collect(), search)
    };
    match is_slow {
        true => tokio::task::spawn_blocking(work)
            .await
            .expect("a suggestion does not panic"),
        false => work(),
    }
}

/// Counts the results of Experiment `name`, and those that `search` could take. Only those that
/// were there when `experiment` was made count, so that a restart finds the same ones.
async fn warm_up(
    search: &mut Search,
    client: &Client,
    experiment: &Experiment,
    name: &str,
) -> kube::Result<(usize, usize)> {
    let trials = beside::<Trial>(client, experiment);
    let mut pages = Pages::new(&trials, of_experiment(name));
    let is_earlier = |trial: &&Trial| {
        let ended = trial
            .status
            .as_ref()
            .and_then(|status| status.completion_time.as_ref());
        trial.loss().is_some() && ended <= experiment.metadata.creation_timestamp.as_ref()
    };
    let (mut seen, mut learned) = (0, 0);
    while let Some(page) = pages.next_page().await? {
        for trial in page.iter().filter(is_earlier) {
            let losses = trial
                .observation()
                .and_then(|observation| experiment.spec.objective.losses(observation));
            seen += 1;
            learned += usize::from(
                losses
                    .is_some_and(|losses| search.learn(&trial.spec.parameter_assignments, losses)),
            );
        }
    }
    Ok((seen, learned))
}
