//! A loop in progress. Its outputs are lists in the order of its items.

use std::collections::BTreeMap;
use std::sync::Arc;

use proa_api::pipelines::Artifact;
use serde_json::Value;

use super::bind::{Arguments, Item, Resolver};
use super::scope::End;
use super::{Failure, Run};
use crate::model::{Call, Items, Repeat};
use crate::value::{self, Bag, Kind};

const MOST_ITEMS: usize = 1_000_000;

enum List {
    Values(Arc<Value>),
    Artifacts(Arc<[Artifact]>),
    Numbers { start: i64, step: i64 },
}

pub(super) struct Looping {
    list: List,
    length: usize,
    parallelism: usize,
    /// The arguments that are the same for every item.
    shared: Arc<Arguments>,
    next: usize,
    open: usize,
    collected: BTreeMap<usize, Bag>,
    /// The failure of the earliest item.
    failure: Option<(usize, Arc<Failure>)>,
    pub is_cancelled: bool,
    pub is_queued: bool,
}

impl Looping {
    pub fn new(resolver: &Resolver<'_>, repeat: &Repeat) -> Result<Self, String> {
        let shared = resolver.arguments(None);
        let (list, length) = List::of(resolver, &repeat.items, &shared)
            .map_err(|why| format!("the loop's items cannot be read: {why}"))?;
        if length > MOST_ITEMS {
            return Err(format!(
                "the loop has {length} items, and the limit is {MOST_ITEMS}; give each item more of the work"
            ));
        }
        Ok(Self {
            list,
            length,
            parallelism: repeat.parallelism.unwrap_or(usize::MAX),
            shared: Arc::new(shared),
            next: 0,
            open: 0,
            collected: BTreeMap::new(),
            failure: None,
            is_cancelled: false,
            is_queued: true,
        })
    }

    fn has_more(&self) -> bool {
        self.next < self.length && !self.is_cancelled
    }

    pub fn can_open(&self) -> bool {
        self.has_more() && self.open < self.parallelism
    }

    pub fn is_over(&self) -> bool {
        self.open == 0 && !self.has_more()
    }

    /// Whether it must now be queued, which it is at most once.
    pub fn take_turn(&mut self) -> bool {
        self.can_open() && !std::mem::replace(&mut self.is_queued, true)
    }

    pub fn open(&mut self) -> Option<(usize, Item, Arc<Arguments>)> {
        let index = self.can_open().then_some(self.next)?;
        self.next += 1;
        self.open += 1;
        let item = match &self.list {
            List::Values(list) => Item::Value(list[index].clone().into()),
            List::Artifacts(list) => Item::Artifact(list[index..=index].into()),
            List::Numbers { start, step } => {
                Item::Value(Arc::new((start + step * index as i64).into()))
            }
        };
        Some((index, item, self.shared.clone()))
    }

    pub fn close(&mut self, index: usize, end: End, call: &Call) {
        self.open -= 1;
        match end {
            End::Succeeded(outputs) if call.is_read => {
                self.collected.insert(index, outputs);
            }
            End::Failed(failure) if self.failure.as_ref().is_none_or(|(at, _)| index < *at) => {
                self.failure = Some((index, failure));
            }
            _ => {}
        }
    }

    pub fn end(&mut self, run: &Run, call: &Call) -> End {
        if let Some((_, failure)) = self.failure.take() {
            return End::Failed(failure);
        }
        if self.is_cancelled {
            return End::Cancelled;
        }
        let declared = &run.pipeline.components[call.component].outputs;
        let mut outputs = Bag::default();
        for name in declared.parameters.keys() {
            let values = (self.collected.values_mut()).filter_map(|it| it.parameters.remove(name));
            let list = values.map(Arc::unwrap_or_clone).collect();
            outputs.parameters.insert(name.clone(), Arc::new(list));
        }
        for name in declared.artifacts.keys() {
            let lists = (self.collected.values()).filter_map(|it| it.artifacts.get(name));
            let list = lists.flat_map(|list| list.iter().cloned()).collect();
            outputs.artifacts.insert(name.clone(), list);
        }
        End::Succeeded(outputs)
    }
}

impl List {
    fn of(
        resolver: &Resolver<'_>,
        items: &Items,
        arguments: &Arguments,
    ) -> Result<(Self, usize), String> {
        let fill = |hole: &_| resolver.fill_with(hole, arguments);
        Ok(match items {
            Items::List(shape) => {
                let list = Kind::List.convert(shape.share(&fill)?)?;
                let length = value::items(&list).len();
                (Self::Values(list), length)
            }
            Items::Artifacts(source) => {
                let list = resolver.artifacts(source)?;
                let length = list.len();
                (Self::Artifacts(list), length)
            }
            Items::Sequence(shape) => {
                let fields = shape.render(&fill)?;
                let number = |key: &str| {
                    let read = |field: &Value| {
                        let number = Kind::Integer.read(&value::text(field));
                        (number.and_then(|it| i32::try_from(it.as_i64()?).ok()))
                            .ok_or_else(|| Kind::Integer.misfit(field))
                    };
                    fields.get(key).map(read).transpose()
                };
                let start = i64::from(number("start")?.unwrap_or(0));
                let (length, step) = match number("end")?.map(i64::from) {
                    Some(end) => ((end - start).abs() + 1, if end < start { -1 } else { 1 }),
                    None => (number("count")?.unwrap_or(0).max(0).into(), 1),
                };
                (Self::Numbers { start, step }, length as usize)
            }
        })
    }
}
