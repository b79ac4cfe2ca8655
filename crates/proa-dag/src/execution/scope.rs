//! One open group: which of its tasks have ended, and what that means for the rest.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use proa_api::pipelines::TaskPhase;

use super::bind::Resolver;
use super::repeat::Looping;
use super::{Event, Job, Place, Run};
use crate::model::{Call, Group, Trigger};
use crate::value::Bag;
use crate::{Pipeline, Retry};

#[derive(Debug)]
pub(crate) struct Failure {
    pub path: String,
    pub message: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        /// A deep recursion's path would hide the message.
        const LONGEST_PATH: usize = 300;
        let start = (self.path).ceil_char_boundary(self.path.len().saturating_sub(LONGEST_PATH));
        let dots = if start > 0 { "…" } else { "" };
        write!(
            f,
            "`{dots}{}` failed: {}",
            &self.path[start..],
            self.message
        )
    }
}

pub(super) enum End {
    Succeeded(Bag),
    /// Its condition was false, which holds nothing back.
    Skipped,
    /// Something that it needs did not succeed.
    Omitted {
        by_cancel: bool,
    },
    Failed(Arc<Failure>),
    Cancelled,
}

impl End {
    pub fn failed(path: String, message: String) -> Self {
        Self::Failed(Arc::new(Failure { path, message }))
    }

    pub fn event(&self, path: String, call: &Call, message: String) -> Event {
        let phase = match self {
            Self::Failed(_) => TaskPhase::Failed,
            _ => TaskPhase::Skipped,
        };
        let name = call.label.clone();
        Event::Settled {
            path,
            name,
            phase,
            message,
        }
    }

    /// What happened to the task, to follow its name.
    pub fn story(&self) -> &'static str {
        match self {
            Self::Succeeded(_) => "succeeded",
            Self::Skipped => "was skipped",
            Self::Omitted { .. } => "did not run",
            Self::Failed(_) => "failed",
            Self::Cancelled => "was cancelled",
        }
    }

    fn is_cancel(&self) -> bool {
        matches!(self, Self::Cancelled | Self::Omitted { by_cancel: true })
    }
}

pub(super) enum State {
    Open,
    Looping(Box<Looping>),
    Ended(End),
}

pub(super) struct Slot {
    /// How many of its needs have not ended.
    pub waiting: usize,
    pub state: State,
    /// The highest of everything upstream.
    epoch: u32,
    /// The highest of its own work. Kept apart, since iterations are not upstream of each other.
    pub own_epoch: u32,
    /// A task whose `depends` allows for its failure has been started.
    is_handled: bool,
}

/// What a task takes from the groups around it.
#[derive(Default)]
pub(crate) struct Inherited {
    pub parent: Option<Place>,
    pub prefix: String,
    pub depth: usize,
    pub epoch: u32,
    pub is_cleanup: bool,
    pub main_failure: Option<Arc<Failure>>,
    pub retry: Option<Retry>,
}

pub(super) struct Scope {
    component: usize,
    pub inputs: Bag,
    pub inherited: Inherited,
    pub slots: Vec<Slot>,
    pub unsettled: usize,
    /// Tasks and iterations that have begun and not ended.
    pub active: usize,
    parallelism: Option<usize>,
    pub parked: VecDeque<Job>,
    /// The loops around it have been stopped.
    pub is_cancelled: bool,
}

fn group_of(pipeline: &Pipeline, component: usize) -> &Group {
    (pipeline.components[component].group()).expect("only a group opens a scope")
}

impl Scope {
    pub fn new(pipeline: &Pipeline, component: usize, inputs: Bag, inherited: Inherited) -> Self {
        let group = group_of(pipeline, component);
        let slot = |call: &Call| Slot {
            waiting: call.needs.len(),
            state: State::Open,
            epoch: inherited.epoch,
            own_epoch: 0,
            is_handled: false,
        };
        Self {
            component,
            inputs,
            slots: group.calls.iter().map(slot).collect(),
            inherited,
            unsettled: group.calls.len(),
            active: 0,
            parallelism: group.parallelism,
            parked: VecDeque::new(),
            is_cancelled: false,
        }
    }

    pub fn group<'a>(&self, run: &'a Run) -> &'a Group {
        group_of(&run.pipeline, self.component)
    }

    pub fn is_full(&self) -> bool {
        self.parallelism.is_some_and(|most| self.active >= most)
    }

    pub fn looping(&mut self, task: usize) -> Option<&mut Looping> {
        match &mut self.slots[task].state {
            State::Looping(looping) => Some(looping),
            _ => None,
        }
    }

    pub fn ended(&self, task: usize) -> &End {
        match &self.slots[task].state {
            State::Ended(end) => end,
            _ => unreachable!("a task waits for every task that it reads"),
        }
    }

    pub fn path(&self, call: &Call, iteration: Option<usize>) -> String {
        match iteration {
            Some(index) => format!("{}{}[{index}]", self.inherited.prefix, call.name),
            None => format!("{}{}", self.inherited.prefix, call.name),
        }
    }

    pub fn inheritance(&self, call: &Call, place: Place, path: &str) -> Inherited {
        let own = &self.inherited;
        Inherited {
            parent: Some(place),
            prefix: match call.is_inline {
                true => own.prefix.clone(),
                false => format!("{path}/"),
            },
            depth: own.depth + usize::from(!call.is_inline),
            epoch: self.slots[place.task].epoch,
            is_cleanup: own.is_cleanup || call.is_exit(),
            main_failure: self.main_failure(call),
            retry: call.retry.clone().or_else(|| own.retry.clone()),
        }
    }

    pub fn main_failure(&self, call: &Call) -> Option<Arc<Failure>> {
        let Trigger::Exit(body) = call.trigger else {
            return self.inherited.main_failure.clone();
        };
        match self.ended(body) {
            End::Failed(failure) => Some(failure.clone()),
            End::Cancelled => Some(Arc::new(Failure {
                path: String::new(),
                message: "the run was cancelled".into(),
            })),
            _ => None,
        }
    }

    /// Lets a task through by how its needs ended, or gives its end and the reason.
    pub fn admit(&mut self, run: &Run, task: usize) -> Result<(), (End, String)> {
        let calls = &self.group(run).calls;
        let call = &calls[task];
        let needs = || call.needs.iter().copied();
        let cancelled = needs().find(|need| self.ended(*need).is_cancel());
        let blocker = match &call.trigger {
            Trigger::Exit(body) => Some(*body)
                .filter(|body| matches!(self.ended(*body), End::Skipped | End::Omitted { .. })),
            _ if cancelled.is_some() => cancelled,
            Trigger::Completed => None,
            Trigger::Succeeded => needs().find(|need| match self.ended(*need) {
                End::Succeeded(_) | End::Skipped => false,
                End::Failed(_) => !calls[*need].may_fail,
                End::Omitted { .. } | End::Cancelled => true,
            }),
            Trigger::Depends(expr) => {
                let resolver = Resolver::new(run, self, call, "", None);
                if expr.holds(&|hole| resolver.fill(hole)) != Ok(true) {
                    let end = End::Omitted { by_cancel: false };
                    return Err((end, "its `depends` is false".into()));
                }
                needs().for_each(|need| self.slots[need].is_handled = true);
                None
            }
        };
        blocker.map_or(Ok(()), |need| {
            let by_cancel = cancelled.is_some();
            let why = format!("`{}` {}", calls[need].name, self.ended(need).story());
            Err((End::Omitted { by_cancel }, why))
        })
    }

    /// Gives the tasks that wait for nothing more.
    pub fn settle(&mut self, run: &Run, task: usize, end: End, epoch: u32) -> Vec<usize> {
        let slot = &mut self.slots[task];
        slot.state = State::Ended(end);
        slot.own_epoch = slot.own_epoch.max(epoch);
        let epoch = slot.epoch.max(slot.own_epoch);
        self.unsettled -= 1;
        let dependants = self.group(run).calls[task].dependants.iter().copied();
        dependants
            .filter(|dependant| {
                let slot = &mut self.slots[*dependant];
                slot.epoch = slot.epoch.max(epoch);
                slot.waiting -= 1;
                slot.waiting == 0
            })
            .collect()
    }

    /// How the group ended, and its highest epoch.
    pub fn end(&self, run: &Run) -> (End, u32) {
        let group = self.group(run);
        let failure = group.order.iter().find_map(|&task| {
            let counts = !group.calls[task].may_fail && !self.slots[task].is_handled;
            match self.ended(task) {
                End::Failed(failure) if counts => Some(failure.clone()),
                _ => None,
            }
        });
        let end = match failure {
            Some(failure) => End::Failed(failure),
            None if self.is_cancelled => End::Cancelled,
            None => match Resolver::outputs(run, self) {
                Ok(outputs) => End::Succeeded(outputs),
                Err(message) => {
                    End::failed(self.inherited.prefix.trim_end_matches('/').into(), message)
                }
            },
        };
        let epochs = self.slots.iter().map(|slot| slot.epoch.max(slot.own_epoch));
        (end, epochs.max().unwrap_or_default())
    }
}
