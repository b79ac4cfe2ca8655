//! Decides what runs next.
//!
//! Invariants:
//! - Paths, inputs and the ending depend on the outcomes, never on the order in which they come.
//! - An iteration opens only when there is nothing else to give, and a finished scope is
//!   forgotten: memory is the open scopes and the collected outputs.
//! - Nesting is kept on the heap, and no call costs more than the edges that it settles.

mod bind;
mod repeat;
mod run;
mod scope;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use proa_api::pipelines::{TaskPhase, Values};
use proa_api::{FieldPath, Problems};
use serde_json::Value;

use crate::model::{Body, Call, Trigger};
use crate::value::{Bag, shorten};
use crate::{Pipeline, Task, TaskId};
use bind::{Arguments, Item, Resolver};
use repeat::Looping;
pub use run::RunFacts;
pub(crate) use run::{Caller, Run};
use scope::{End, Scope, State};
pub(crate) use scope::{Failure, Inherited};

const MOST_DEPTH: usize = 1_000;

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "most events are `Ready`")]
pub enum Event {
    Ready(Task),
    /// A task or a group that needs no work: it is Skipped, or Failed for want of inputs.
    Settled {
        path: String,
        name: String,
        phase: TaskPhase,
        message: String,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Succeeded(Values),
    Failed(String),
    Cancelled,
}

/// A task of an open scope, or one iteration of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Place {
    scope: u64,
    task: usize,
    iteration: Option<usize>,
}

#[derive(Clone, Copy)]
enum Job {
    Start(Place),
    Iterate(Place),
}

pub struct Execution {
    run: Arc<Run>,
    scopes: HashMap<u64, Scope>,
    running: HashMap<TaskId, (Place, String)>,
    ready: VecDeque<Place>,
    /// Loops that can open an iteration, the innermost last.
    loops: Vec<Place>,
    last_id: u64,
    /// A recursion has hit the limit. Its other branches would each go as deep, so no more
    /// groups open. Clean-up has the second flag, so that it still runs.
    is_too_deep: [bool; 2],
    ending: Option<Outcome>,
}

impl Execution {
    pub fn new(
        pipeline: Arc<Pipeline>,
        arguments: BTreeMap<String, Value>,
        facts: RunFacts,
    ) -> Result<Execution, Problems> {
        let problems = pipeline.check_arguments(&arguments);
        if problems.has_errors() {
            return Err(problems);
        }
        let mut run = Run {
            pipeline,
            facts,
            arguments: Bag::default(),
        };
        run.arguments = bind::arguments(&run, &arguments).map_err(|message| {
            let mut problems = Problems::new();
            problems.error(FieldPath::root(), message, "give the parameter a value");
            problems
        })?;
        let scope = Scope::new(
            &run.pipeline,
            run.pipeline.main,
            run.arguments.clone(),
            Inherited::default(),
        );
        let mut execution = Self {
            run: Arc::new(run),
            scopes: HashMap::new(),
            running: HashMap::new(),
            ready: VecDeque::new(),
            loops: Vec::new(),
            last_id: 0,
            is_too_deep: [false; 2],
            ending: None,
        };
        execution.open(scope);
        Ok(execution)
    }

    /// Expands only as far as it takes to give one event. None: nothing until a task finishes.
    pub fn next_event(&mut self) -> Option<Event> {
        let run = self.run.clone();
        loop {
            let job = (self.ready.pop_front().map(Job::Start))
                .or_else(|| self.loops.pop().map(Job::Iterate))?;
            let (Job::Start(place) | Job::Iterate(place)) = job;
            // A cancelled loop may have ended, and its scope too, while it waited here.
            let Some(scope) = self.scopes.get_mut(&place.scope) else {
                continue;
            };
            if scope.is_full() {
                scope.parked.push_back(job);
                continue;
            }
            let event = match job {
                Job::Start(place) => self.start(&run, place),
                Job::Iterate(place) => self.iterate(&run, place),
            };
            self.unpark(place.scope);
            if event.is_some() {
                return event;
            }
        }
    }

    /// Takes a Ready task's outcome. A second outcome for the same task is ignored.
    pub fn finish(&mut self, id: TaskId, outcome: Outcome, epoch: u32) {
        let Some((place, path)) = self.running.remove(&id) else {
            return;
        };
        let end = match outcome {
            Outcome::Succeeded(values) => End::Succeeded(values.into()),
            Outcome::Failed(message) => End::failed(path, message),
            Outcome::Cancelled => {
                self.stop_loops_around(place);
                End::Cancelled
            }
        };
        self.complete(place, end, epoch);
    }

    /// With the pipeline's outputs, or the first failure and its step's path.
    pub fn ending(&self) -> Option<&Outcome> {
        self.ending.as_ref()
    }

    /// How many groups and iterations are in memory.
    pub fn open_scopes(&self) -> usize {
        self.scopes.len()
    }

    fn scope(&mut self, id: u64) -> &mut Scope {
        (self.scopes.get_mut(&id)).expect("a scope stays until all of its tasks have ended")
    }

    fn open(&mut self, scope: Scope) {
        self.last_id += 1;
        // Depth first, so that few scopes are open at once.
        for (task, slot) in scope.slots.iter().enumerate().rev() {
            if slot.waiting == 0 {
                self.ready.push_front(Place {
                    scope: self.last_id,
                    task,
                    iteration: None,
                });
            }
        }
        self.scopes.insert(self.last_id, scope);
    }

    fn unpark(&mut self, scope: u64) {
        let scope = self.scopes.get_mut(&scope).filter(|it| !it.is_full());
        match scope.and_then(|scope| scope.parked.pop_front()) {
            Some(Job::Start(place)) => self.ready.push_front(place),
            Some(Job::Iterate(place)) => self.loops.push(place),
            None => {}
        }
    }

    /// Everything that the task needs has ended.
    fn start(&mut self, run: &Arc<Run>, place: Place) -> Option<Event> {
        let scope = self.scope(place.scope);
        let call = &scope.group(run).calls[place.task];
        let path = scope.path(call, None);
        let (end, message) = match (scope.admit(run, place.task), &call.repeat) {
            (Err(refusal), _) => refusal,
            (Ok(()), None) => return self.begin(run, place, None),
            (Ok(()), Some(repeat)) => {
                match Looping::new(&Resolver::new(run, scope, call, &path, None), repeat) {
                    Ok(looping) if looping.can_open() => {
                        scope.slots[place.task].state = State::Looping(looping.into());
                        self.loops.push(place);
                        return None;
                    }
                    Ok(mut looping) => (looping.end(run, call), "the loop has no items".into()),
                    Err(message) => (End::failed(path.clone(), message.clone()), message),
                }
            }
        };
        let event = end.event(path, call, message);
        if let Some((place, end, epoch)) = self.settle(run, place, end, 0) {
            self.complete(place, end, epoch);
        }
        Some(event)
    }

    fn iterate(&mut self, run: &Arc<Run>, place: Place) -> Option<Event> {
        let looping = self.scope(place.scope).looping(place.task)?;
        looping.is_queued = false;
        let (index, item, shared) = looping.open()?;
        if looping.take_turn() {
            self.loops.push(place);
        }
        let iteration = Some(index);
        self.begin(run, Place { iteration, ..place }, Some((item, shared)))
    }

    /// Begins a task, or one iteration of it.
    fn begin(
        &mut self,
        run: &Arc<Run>,
        place: Place,
        iteration: Option<(Item, Arc<Arguments>)>,
    ) -> Option<Event> {
        self.last_id += 1;
        let (id, is_too_deep) = (TaskId(self.last_id), self.is_too_deep);
        let scope = self.scope(place.scope);
        scope.active += 1;
        let call = &scope.group(run).calls[place.task];
        let path = scope.path(call, place.iteration);
        let (item, shared) = iteration.unzip();
        let resolver = Resolver::new(run, scope, call, &path, item.as_ref());
        let inputs = resolver.inputs(shared.as_deref());
        let inherited = scope.inheritance(call, place, &path);
        let failed = |message: String| (End::failed(path.clone(), message.clone()), message);
        let (end, message) = match (inputs, &run.pipeline.components[call.component].body) {
            (Err(message), _) => failed(message),
            (Ok(None), _) => (End::Skipped, false_condition(call)),
            (Ok(Some(inputs)), Body::Leaf(_)) => {
                let task = Task::new(id, run, call, path.clone(), inputs, inherited);
                self.running.insert(id, (place, path));
                return Some(Event::Ready(task));
            }
            (Ok(Some(_)), Body::Group(group)) if group.calls.is_empty() => {
                (End::Skipped, "it has no tasks".into())
            }
            (Ok(Some(_)), Body::Group(_))
                if inherited.depth > MOST_DEPTH
                    || is_too_deep[usize::from(inherited.is_cleanup)] =>
            {
                self.is_too_deep[usize::from(inherited.is_cleanup)] = true;
                failed(format!(
                    "groups are nested more than {MOST_DEPTH} deep; check the condition that ends the recursion"
                ))
            }
            (Ok(Some(inputs)), Body::Group(_)) => {
                self.open(Scope::new(&run.pipeline, call.component, inputs, inherited));
                return None;
            }
        };
        let event = end.event(path, call, message);
        self.complete(place, end, 0);
        Some(event)
    }

    /// Ends what `begin` began, and each group that ends with it.
    fn complete(&mut self, mut place: Place, mut end: End, mut epoch: u32) {
        let run = self.run.clone();
        loop {
            self.scope(place.scope).active -= 1;
            self.unpark(place.scope);
            if let Some(index) = place.iteration.take() {
                let scope = self.scope(place.scope);
                let call = &scope.group(&run).calls[place.task];
                let slot = &mut scope.slots[place.task];
                slot.own_epoch = slot.own_epoch.max(epoch);
                let looping = scope.looping(place.task).expect("an iteration has a loop");
                looping.close(index, end, call);
                if !looping.is_over() {
                    if looping.take_turn() {
                        self.loops.push(place);
                    }
                    return;
                }
                end = looping.end(&run, call);
            }
            match self.settle(&run, place, end, epoch) {
                Some(parent) => (place, end, epoch) = parent,
                None => return,
            }
        }
    }

    /// Records a task's end. If that ends its scope, gives the place and the end of the scope.
    fn settle(
        &mut self,
        run: &Run,
        place: Place,
        end: End,
        epoch: u32,
    ) -> Option<(Place, End, u32)> {
        let scope = self.scope(place.scope);
        let released = scope.settle(run, place.task, end, epoch);
        let is_over = scope.unsettled == 0;
        (self.ready).extend(released.into_iter().map(|task| Place { task, ..place }));
        if !is_over {
            return None;
        }
        let scope = self.scopes.remove(&place.scope)?;
        let (end, epoch) = scope.end(run);
        if let Some(parent) = scope.inherited.parent {
            return Some((parent, end, epoch));
        }
        self.ending = Some(match end {
            End::Succeeded(outputs) => Outcome::Succeeded(outputs.into()),
            End::Failed(failure) => Outcome::Failed(failure.to_string()),
            _ => Outcome::Cancelled,
        });
        None
    }

    fn stop_loops_around(&mut self, place: Place) {
        let mut next = Some(place);
        while let Some(place) = next {
            let scope = self.scope(place.scope);
            if let Some(looping) = scope.looping(place.task) {
                looping.is_cancelled = true;
            }
            let was_cancelled = std::mem::replace(&mut scope.is_cancelled, true);
            next = scope.inherited.parent.filter(|_| !was_cancelled);
        }
    }
}

fn false_condition(call: &Call) -> String {
    let text = call.condition.as_ref().map_or("", |(_, text)| text);
    format!("its condition is false: {}", shorten(text))
}

impl Call {
    fn is_exit(&self) -> bool {
        matches!(self.trigger, Trigger::Exit(_))
    }
}
