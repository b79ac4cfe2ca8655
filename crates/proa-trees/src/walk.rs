//! Takes rows down the trees, and sums the leaves.
//!
//! A step waits for two loads, so eight walks go in lockstep: eight rows down one tree, or, where
//! rows are few, one row down eight trees.

use std::array::from_fn;
use std::hint::select_unpredictable;

use crate::Value;
use crate::layout::{
    CODES, FIRST_CODE, Layout, MISSING_CODE, Node, OTHER_CODE, Reading, SET, SET_LENGTH_SHIFT,
    Slot, key,
};

const LANES: usize = 8;
/// Rows that pass a tree while it is in the cache.
const BLOCK: usize = 128;
/// Steps between looks at whether every lane has reached its leaf.
const STRIDE: u32 = 3;

/// How a library reads a value, and how it sums.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arithmetic {
    /// `f32` throughout.
    Xgboost,
    /// `f64`, where a value within 1e-35 of zero is zero, and -0.5 is category 0.
    Lightgbm,
    /// `f32` inputs and `f64` sums.
    Narrowed,
    Exact,
}

impl Arithmetic {
    #[inline(always)]
    pub fn read(self, value: f64) -> f64 {
        match self {
            Self::Xgboost | Self::Narrowed => f64::from(value as f32),
            Self::Lightgbm if value.abs() <= f64::from(1e-35_f32) => 0.0,
            Self::Lightgbm | Self::Exact => value,
        }
    }

    #[inline(always)]
    pub fn add(self, sum: f64, value: f64) -> f64 {
        match self {
            Self::Xgboost => f64::from((sum + value) as f32),
            _ => sum + value,
        }
    }

    #[inline(always)]
    fn key<T: Value>(self, slot: Slot, row: &[T]) -> u64 {
        let value = self.read(row[slot.feature as usize].into());
        match slot.reading {
            Reading::Number {
                missing,
                zero_is_missing,
            } => {
                let is_missing = value.is_nan() | (zero_is_missing & (value == 0.0));
                select_unpredictable(is_missing, missing, key(value))
            }
            Reading::Code if value.is_nan() => MISSING_CODE,
            Reading::Code if value <= -1.0 || (value < 0.0 && self != Self::Lightgbm) => OTHER_CODE,
            Reading::Code => (value as u64).min(u64::from(CODES)) + FIRST_CODE,
        }
    }
}

impl Layout {
    /// Adds every tree's leaf to the `margins` of each row, in the trees' order.
    pub fn add<T: Value>(
        &self,
        arithmetic: Arithmetic,
        (rows, features): (&[T], usize),
        (sums, margins): (&mut [f64], usize),
    ) {
        let in_lanes = rows.len() / features / LANES * LANES;
        let (many, few) = rows.split_at(in_lanes * features);
        let (sums_of_many, sums_of_few) = sums.split_at_mut(in_lanes * margins);
        let mut keys = Vec::new();
        let blocks = sums_of_many.chunks_mut(BLOCK * margins);
        for (rows, sums) in many.chunks(BLOCK * features).zip(blocks) {
            keys.clear();
            for group in rows.chunks_exact(LANES * features) {
                let group: [&[T]; LANES] = from_fn(|lane| &group[lane * features..][..features]);
                let slots = self.slots.iter();
                keys.extend(slots.map(|slot| from_fn(|lane| arithmetic.key(*slot, group[lane]))));
            }
            match arithmetic {
                Arithmetic::Xgboost => self.add_block(Arithmetic::Xgboost, &keys, sums, margins),
                _ => self.add_block(Arithmetic::Exact, &keys, sums, margins),
            }
        }
        for (row, sums) in few.chunks(features).zip(sums_of_few.chunks_mut(margins)) {
            self.add_row(arithmetic, row, sums);
        }
    }

    #[inline(always)]
    fn add_block(&self, how: Arithmetic, keys: &[[u64; LANES]], sums: &mut [f64], margins: usize) {
        for root in &self.roots {
            let groups = sums.chunks_exact_mut(LANES * margins);
            for (keys, sums) in keys.chunks_exact(self.slots.len()).zip(groups) {
                let leaves = self.descend([root.node; LANES], root.depth, root.has_sets, keys);
                let sums = &mut sums[root.output as usize..];
                for (lane, leaf) in leaves.into_iter().enumerate() {
                    self.add_leaf(how, leaf, root.width, &mut sums[lane * margins..]);
                }
            }
        }
    }

    fn add_row<T: Value>(&self, how: Arithmetic, row: &[T], sums: &mut [f64]) {
        let keys: Vec<_> = self
            .slots
            .iter()
            .map(|slot| [how.key(*slot, row)])
            .collect();
        for roots in self.roots.chunks(LANES) {
            let starts = from_fn(|lane| roots.get(lane).unwrap_or(&roots[0]).node);
            let depth = roots.iter().fold(0, |depth, root| root.depth.max(depth));
            let has_sets = roots.iter().any(|root| root.has_sets);
            for (root, leaf) in roots
                .iter()
                .zip(self.descend(starts, depth, has_sets, &keys))
            {
                self.add_leaf(how, leaf, root.width, &mut sums[root.output as usize..]);
            }
        }
    }

    #[inline(always)]
    fn add_leaf(&self, how: Arithmetic, leaf: u32, width: u32, sums: &mut [f64]) {
        let start = self.nodes[leaf as usize].threshold as u32 as usize;
        if width == 1 {
            sums[0] = how.add(sums[0], self.values[start]);
            return;
        }
        for (sum, value) in sums.iter_mut().zip(&self.values[start..][..width as usize]) {
            *sum = how.add(*sum, *value);
        }
    }

    #[inline(always)]
    fn descend<const ROWS: usize>(
        &self,
        at: [u32; LANES],
        depth: u32,
        has_sets: bool,
        keys: &[[u64; ROWS]],
    ) -> [u32; LANES] {
        if has_sets {
            self.descend_by(at, depth, keys, |node, key| self.goes_right(node, key))
        } else {
            self.descend_by(at, depth, keys, |node, key| key > node.threshold)
        }
    }

    #[inline(always)]
    fn descend_by<const ROWS: usize>(
        &self,
        mut at: [u32; LANES],
        mut depth: u32,
        keys: &[[u64; ROWS]],
        goes_right: impl Fn(Node, u64) -> bool,
    ) -> [u32; LANES] {
        let step = |at: [u32; LANES]| -> [u32; LANES] {
            from_fn(|lane| {
                let node = self.nodes[at[lane] as usize];
                node.left + u32::from(goes_right(node, keys[node.slot as usize][lane % ROWS]))
            })
        };
        while depth > 2 * STRIDE {
            for _ in 0..STRIDE {
                at = step(at);
            }
            depth -= STRIDE;
            if at
                .iter()
                .fold(true, |all, at| all & (self.nodes[*at as usize].left == *at))
            {
                return at;
            }
        }
        (0..depth).fold(at, |at, _| step(at))
    }

    #[inline(always)]
    fn goes_right(&self, node: Node, key: u64) -> bool {
        let is_set = node.threshold >> 48 == SET >> 48;
        let place = select_unpredictable(is_set, node.threshold & !SET, 0);
        let (length, start) = (place >> SET_LENGTH_SHIFT, place % (1 << SET_LENGTH_SHIFT));
        let bit = select_unpredictable(key / 64 < length, key, OTHER_CODE);
        let is_member = self.sets[(start + bit / 64) as usize] >> (bit % 64) & 1 == 1;
        // No key is above the threshold of a set, and word 0 is empty.
        (key > node.threshold) | is_member
    }
}
