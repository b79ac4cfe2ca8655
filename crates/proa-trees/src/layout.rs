//! The one form that every library's trees take, and the checks on the way into it.
//!
//! Invariants:
//! - A node's children are neighbours, and a leaf is its own left child, so a step has no branch.
//! - A row is turned into keys: integers that order as its values do. A feature has one key for
//!   each way in which the model treats its missing values, so a step need not look for NaN.
//! - Every index in a node is in range, and every walk ends at a leaf.

use std::collections::HashMap;

use crate::Error;

/// The key of a missing value that goes right. Only leaves have thresholds above it.
const ABOVE_ALL: u64 = key(f64::INFINITY) + 1;
/// Marks a leaf's threshold, whose low half says where its values start.
const LEAF: u64 = 0xffff_ffff << 32;
/// Marks a categorical split's threshold, which holds its set's length and first word.
pub const SET: u64 = 0xfff8 << 48;
pub const SET_LENGTH_SHIFT: u32 = 25;
/// A category's key is its code plus `FIRST_CODE`.
pub const MISSING_CODE: u64 = 0;
pub const OTHER_CODE: u64 = 1;
pub const FIRST_CODE: u64 = 2;
/// XGBoost's own bound. LightGBM's files would need 2 MB for each split to pass it.
pub const CODES: u32 = 1 << 24;
const SET_WORDS: usize = 1 << SET_LENGTH_SHIFT;
const MAX_FEATURES: usize = 1 << 24;
const MAX_OUTPUTS: usize = 1 << 16;

pub const fn key(value: f64) -> u64 {
    // Adding zero turns -0 into 0.
    let bits = (value + 0.0).to_bits();
    bits ^ (((bits as i64 >> 63) as u64) | 1 << 63)
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Node {
    /// A key above it goes right.
    pub threshold: u64,
    pub slot: u32,
    pub left: u32,
}

/// Where one of a row's keys comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Slot {
    pub feature: u32,
    pub reading: Reading,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Reading {
    Number { missing: u64, zero_is_missing: bool },
    Code,
}

#[derive(Debug, Clone, Copy)]
pub struct Root {
    pub node: u32,
    pub depth: u32,
    /// The margins that its leaves add to.
    pub output: u32,
    pub width: u32,
    pub has_sets: bool,
}

#[derive(Debug, Default)]
pub struct Layout {
    pub roots: Vec<Root>,
    pub nodes: Vec<Node>,
    pub slots: Vec<Slot>,
    pub values: Vec<f64>,
    /// A bit for each key of a categorical split: set if it goes right.
    pub sets: Vec<u64>,
}

/// A node, as its library describes it.
pub enum Source {
    Leaf(Vec<f64>),
    Split {
        feature: i64,
        children: [i64; 2],
        missing_left: bool,
        test: Test,
    },
}

pub enum Test {
    AtMost(f64),
    Below(f64),
    /// As `AtMost`, but zero goes where NaN goes.
    AtMostUnlessZero(f64),
    /// These codes go one way, and all others the other.
    Among {
        codes: Vec<u32>,
        go_left: bool,
    },
}

pub struct Builder {
    layout: Layout,
    slots: HashMap<Slot, u32>,
    features: usize,
    margins: usize,
}

impl Builder {
    pub fn new(features: usize, margins: usize) -> Result<Self, Error> {
        for (count, what, limit) in [
            (features, "features", MAX_FEATURES),
            (margins, "outputs", MAX_OUTPUTS),
        ] {
            if !(1..=limit).contains(&count) {
                let fault = format!("it declares {count} {what}, and the limit is {limit}");
                return Err(Error::corrupt(fault));
            }
        }
        let mut builder = Self {
            layout: Layout::default(),
            slots: HashMap::new(),
            features,
            margins,
        };
        // Leaves read slot 0, and nodes without a set read word 0.
        builder.slot(0, number(true, false));
        builder.layout.sets.push(0);
        Ok(builder)
    }

    /// Adds a tree of `count` nodes, of which node 0 is the root. `node` gives nothing for a node
    /// that the file does not describe whole.
    pub fn tree(
        &mut self,
        output: usize,
        count: usize,
        node: impl FnMut(usize) -> Option<Source>,
    ) -> Result<(), Error> {
        let number = self.layout.roots.len();
        self.add(output, count, node)
            .map_err(|fault| Error::corrupt(format!("tree {number} {fault}")))
    }

    fn add(
        &mut self,
        output: usize,
        count: usize,
        mut node: impl FnMut(usize) -> Option<Source>,
    ) -> Result<(), String> {
        let first = self.layout.nodes.len();
        let index = |at: usize| u32::try_from(at).map_err(|_| "is past the limit of size");
        let mut root = Root {
            node: index(first)?,
            depth: 0,
            output: index(output)?,
            width: 0,
            has_sets: false,
        };
        let mut seen = vec![false; count];
        // Breadth first: the queue's order is the layout's.
        let mut queue = vec![(0_i64, 0_u32)];
        let mut next = 0;
        while let Some(&(id, depth)) = queue.get(next) {
            let at = usize::try_from(id).ok().filter(|at| *at < count);
            let at = at.ok_or_else(|| format!("has no node {id}"))?;
            if std::mem::replace(&mut seen[at], true) {
                return Err(format!("reaches node {id} twice"));
            }
            root.depth = depth;
            let laid = match node(at).ok_or_else(|| format!("is cut short at node {id}"))? {
                Source::Leaf(values) => {
                    let is_uneven = root.width != 0 && root.width as usize != values.len();
                    if values.is_empty() || is_uneven || output + values.len() > self.margins {
                        return Err("adds to an output that the model does not have".into());
                    }
                    root.width = index(values.len())?;
                    let threshold = LEAF | u64::from(index(self.layout.values.len())?);
                    self.layout.values.extend(values);
                    let left = index(first + next)?;
                    Node {
                        threshold,
                        slot: 0,
                        left,
                    }
                }
                Source::Split {
                    feature,
                    children,
                    missing_left,
                    test,
                } => {
                    let known = u32::try_from(feature).ok();
                    let known = known.filter(|known| (*known as usize) < self.features);
                    let feature =
                        known.ok_or_else(|| format!("splits on an unknown feature, {feature}"))?;
                    root.has_sets |= matches!(test, Test::Among { .. });
                    let (threshold, reading) = self.threshold(test, missing_left)?;
                    let left = index(first + queue.len() + 1)? - 1;
                    queue.extend(children.map(|child| (child, depth + 1)));
                    Node {
                        threshold,
                        slot: self.slot(feature, reading),
                        left,
                    }
                }
            };
            self.layout.nodes.push(laid);
            next += 1;
        }
        self.layout.roots.push(root);
        Ok(())
    }

    fn threshold(&mut self, test: Test, missing_left: bool) -> Result<(u64, Reading), String> {
        Ok(match test {
            Test::AtMost(value) | Test::Below(value) | Test::AtMostUnlessZero(value)
                if value.is_nan() =>
            {
                return Err("has a threshold that is not a number".into());
            }
            Test::AtMost(value) => (key(value), number(missing_left, false)),
            Test::Below(value) => (key(value) - 1, number(missing_left, false)),
            Test::AtMostUnlessZero(value) => (key(value), number(missing_left, true)),
            Test::Among { codes, go_left } => {
                (self.set(&codes, go_left, missing_left)?, Reading::Code)
            }
        })
    }

    fn set(&mut self, codes: &[u32], go_left: bool, missing_left: bool) -> Result<u64, String> {
        let highest = codes.iter().copied().max().unwrap_or(0);
        if highest >= CODES {
            return Err(format!("has category {highest}, and the limit is {CODES}"));
        }
        let length = (u64::from(highest) + FIRST_CODE) / 64 + 1;
        let start = self.layout.sets.len();
        let end = start + length as usize;
        if end > SET_WORDS {
            return Err("takes the categorical splits past their limit of 256 MiB".into());
        }
        self.layout.sets.resize(end, if go_left { !0 } else { 0 });
        let words = &mut self.layout.sets[start..];
        let mut send = |key: u64, left: bool| {
            let word = &mut words[key as usize / 64];
            *word = *word & !(1 << (key % 64)) | u64::from(!left) << (key % 64);
        };
        send(MISSING_CODE, missing_left);
        for code in codes {
            send(u64::from(*code) + FIRST_CODE, go_left);
        }
        Ok(SET | length << SET_LENGTH_SHIFT | start as u64)
    }

    fn slot(&mut self, feature: u32, reading: Reading) -> u32 {
        let slots = &mut self.layout.slots;
        let slot = Slot { feature, reading };
        *self.slots.entry(slot).or_insert_with(|| {
            slots.push(slot);
            slots.len() as u32 - 1
        })
    }

    pub fn finish(mut self) -> Layout {
        self.layout.nodes.shrink_to_fit();
        self.layout.values.shrink_to_fit();
        self.layout
    }
}

fn number(missing_left: bool, zero_is_missing: bool) -> Reading {
    Reading::Number {
        missing: if missing_left { 0 } else { ABOVE_ALL },
        zero_is_missing,
    }
}
