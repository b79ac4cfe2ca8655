//! Amounts of resources, with the two that every Pod asks for kept inline.

use std::sync::Arc;

use proa_api::resources::Amounts;

/// Amounts by resource: thousandths of a core for `cpu`, whole units for the rest.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    /// Thousandths of a core.
    pub milli_cpu: i64,
    /// Bytes.
    pub memory: i64,
    others: Vec<(Arc<str>, i64)>,
}

impl Resources {
    pub(crate) fn new(mut amounts: Amounts) -> Self {
        Self {
            milli_cpu: amounts.remove("cpu").unwrap_or(0),
            memory: amounts.remove("memory").unwrap_or(0),
            others: amounts
                .into_iter()
                .map(|(name, amount)| (name.into(), amount))
                .collect(),
        }
    }

    /// The amount of one resource; zero if there is none.
    pub fn get(&self, name: &str) -> i64 {
        match name {
            "cpu" => self.milli_cpu,
            "memory" => self.memory,
            _ => self
                .others
                .iter()
                .find(|(known, _)| **known == *name)
                .map_or(0, |(_, amount)| *amount),
        }
    }

    /// The amounts that are not zero.
    pub fn iter(&self) -> impl Iterator<Item = (&str, i64)> {
        let others = self.others.iter().map(|(name, amount)| (&**name, *amount));
        [("cpu", self.milli_cpu), ("memory", self.memory)]
            .into_iter()
            .chain(others)
            .filter(|(_, amount)| *amount != 0)
    }

    /// Orders by size: devices and the like first, then CPU, then memory.
    pub(crate) fn bulk(&self) -> [i64; 3] {
        let devices = self.others.iter().filter(|(name, _)| name.contains('/'));
        [
            devices
                .map(|(_, amount)| *amount)
                .fold(0, i64::saturating_add),
            self.milli_cpu,
            self.memory,
        ]
    }

    /// True if these are only CPU and memory, and there is room for them. Most checks end here.
    #[inline]
    pub(crate) fn fit_plainly(&self, has: &Self, used: &Self) -> bool {
        self.others.is_empty()
            && self.milli_cpu <= has.milli_cpu - used.milli_cpu
            && self.memory <= has.memory - used.memory
    }

    pub(crate) fn add(&mut self, more: &Self) {
        self.combine(more, i64::saturating_add);
    }

    pub(crate) fn subtract(&mut self, less: &Self) {
        self.combine(less, i64::saturating_sub);
    }

    /// Whether an addition overflowed, so that subtracting would not undo it.
    pub(crate) fn is_saturated(&self) -> bool {
        self.iter().any(|(_, amount)| amount == i64::MAX)
    }

    fn combine(&mut self, other: &Self, operation: fn(i64, i64) -> i64) {
        self.milli_cpu = operation(self.milli_cpu, other.milli_cpu);
        self.memory = operation(self.memory, other.memory);
        for (name, amount) in &other.others {
            match self.others.iter_mut().find(|(known, _)| known == name) {
                Some((_, total)) => *total = operation(*total, *amount),
                None => self.others.push((Arc::clone(name), operation(0, *amount))),
            }
        }
        self.others.retain(|(_, amount)| *amount != 0);
    }
}
