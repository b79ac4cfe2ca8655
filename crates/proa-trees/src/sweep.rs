//! Evaluates small trees for many rows at once: every split, for every row, from the leaves up.
//!
//! That is more comparisons than a walk makes, but none waits for a load, so they fill vectors.
//! A value is replaced by its rank among the thresholds, and a leaf by its number in its tree, so
//! that a row takes only one byte of a vector.

use std::array::from_fn;
use std::collections::BTreeSet;
use std::hint::select_unpredictable;
use std::ops::AddAssign;

use crate::Value;
use crate::layout::{Layout, Node, Reading, Slot, key};
use crate::walk::Arithmetic;

const BLOCK: usize = 64;
/// With fewer rows, most of a block would be padding.
pub const FEWEST_ROWS: usize = 16;
/// What a byte can tell apart: a tree's leaves, or the ranks of a scale.
const BYTE: usize = 256;

/// Each comes with how many numbers a row has.
type Rows<'a, T> = (&'a [T], usize);
type Sums<'a> = (&'a mut [f64], usize);

/// One for each row of a block.
#[derive(Clone, Copy)]
#[repr(align(64))]
struct Lanes<T>([T; BLOCK]);

/// Fewer than `BYTE` of a slot's thresholds. A key's rank is how many of them it is above.
#[derive(Debug)]
struct Scale {
    slot: Slot,
    /// In fours, since the counts do not all stay in registers. The last is padded.
    thresholds: Box<[[i32; 4]]>,
}

#[derive(Debug, Clone, Copy)]
struct Split {
    scale: u32,
    /// A rank above it goes right. Ranks start at `i8::MIN`, since x86 compares signed bytes.
    rank: i8,
    /// A leaf's number, or `BYTE` plus that of an earlier split.
    children: [u16; 2],
}

#[derive(Debug)]
struct Tree {
    /// The root is the last.
    splits: Box<[Split]>,
    /// Where its leaves' values start. They are listed for one output after another.
    values: usize,
    leaves: usize,
}

/// Padded, so that no byte can index past the end.
#[derive(Debug)]
enum Values {
    Single(Vec<f32>),
    Double(Vec<f64>),
}

/// A layout's trees, for values that an `f32` holds exactly.
#[derive(Debug)]
pub struct Sweep {
    how: Arithmetic,
    scales: Vec<Scale>,
    trees: Vec<Tree>,
    values: Values,
    block_cost: usize,
    /// Of one row.
    walk_cost: usize,
}

#[inline(always)]
fn narrow_key(value: f32) -> i32 {
    // Adding zero turns -0 into 0.
    let bits = (value + 0.0).to_bits() as i32;
    bits ^ ((bits >> 31) & i32::MAX)
}

/// The narrow key of the greatest `f32` whose key is not above `threshold`.
fn narrow_threshold(threshold: u64) -> i32 {
    if threshold < key(f64::NEG_INFINITY) {
        return i32::MIN;
    }
    let bits = if threshold >> 63 == 1 {
        threshold ^ 1 << 63
    } else {
        !threshold
    };
    let nearest = f64::from_bits(bits) as f32;
    narrow_key(if key(nearest.into()) > threshold {
        nearest.next_down()
    } else {
        nearest
    })
}

impl Sweep {
    /// None if the trees are better walked.
    pub fn of(layout: &Layout, how: Arithmetic) -> Option<Self> {
        let starts = layout.roots.iter().map(|root| root.node as usize);
        let spans = starts
            .clone()
            .zip(starts.skip(1).chain([layout.nodes.len()]));
        let is_number = |slot: &Slot| matches!(slot.reading, Reading::Number { .. });
        if spans.clone().any(|(first, end)| end - first >= 2 * BYTE)
            || !layout.slots.iter().all(is_number)
        {
            return None;
        }
        let (scales, place) = scales_of(layout);
        let (mut trees, mut values) = (Vec::new(), Vec::new());
        for (root, (first, end)) in layout.roots.iter().zip(spans) {
            let (mut splits, mut leaves, mut numbers) = (Vec::new(), Vec::new(), [0; 2 * BYTE]);
            for (at, node) in layout.nodes[first..end].iter().enumerate().rev() {
                let left = node.left as usize - first;
                if left == at {
                    numbers[at] = leaves.len() as u16;
                    leaves.push(node.threshold as u32 as usize);
                } else {
                    numbers[at] = (BYTE + splits.len()) as u16;
                    let (scale, rank) = place(node);
                    splits.push(Split {
                        scale,
                        rank,
                        children: [numbers[left], numbers[left + 1]],
                    });
                }
            }
            trees.push(Tree {
                splits: splits.into(),
                values: values.len(),
                leaves: leaves.len(),
            });
            for output in 0..root.width as usize {
                values.extend(leaves.iter().map(|start| layout.values[start + output]));
            }
        }
        values.extend([0.0; BYTE]);
        let values = match how {
            Arithmetic::Xgboost => Values::Single(values.iter().map(|one| *one as f32).collect()),
            _ => Values::Double(values),
        };
        // As measured with AVX2, in steps of a walk.
        let thresholds: usize = scales.iter().map(|one| 4 * one.thresholds.len()).sum();
        let comparisons = layout.nodes.len() / 2 + thresholds;
        let sweep = Self {
            block_cost: comparisons * 3 / 2 + 16 * trees.len(),
            walk_cost: layout
                .roots
                .iter()
                .map(|root| root.depth as usize + 1)
                .sum(),
            how,
            scales,
            trees,
            values,
        };
        sweep.beats_a_walk(BLOCK).then_some(sweep)
    }

    pub fn beats_a_walk(&self, rows: usize) -> bool {
        rows.div_ceil(BLOCK) * self.block_cost <= rows * self.walk_cost
    }

    /// As [`Layout::add`].
    pub fn add<T: Value>(&self, layout: &Layout, rows: Rows<'_, T>, sums: Sums<'_>) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx512bw") {
            // SAFETY: the processor has the feature.
            return unsafe { self.add_with_avx512(layout, rows, sums) };
        }
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has the feature.
            return unsafe { self.add_with_avx2(layout, rows, sums) };
        }
        self.add_portably(layout, rows, sums);
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512bw")]
    fn add_with_avx512<T: Value>(&self, layout: &Layout, rows: Rows<'_, T>, sums: Sums<'_>) {
        self.add_portably(layout, rows, sums);
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn add_with_avx2<T: Value>(&self, layout: &Layout, rows: Rows<'_, T>, sums: Sums<'_>) {
        self.add_portably(layout, rows, sums);
    }

    #[inline(always)]
    fn add_portably<T: Value>(&self, layout: &Layout, rows: Rows<'_, T>, sums: Sums<'_>) {
        match &self.values {
            Values::Single(values) => self.add_blocks(layout, values, |sum| sum as f32, rows, sums),
            Values::Double(values) => self.add_blocks(layout, values, |sum| sum, rows, sums),
        }
    }

    #[inline(always)]
    fn add_blocks<T: Value, Sum: Value + AddAssign>(
        &self,
        layout: &Layout,
        values: &[Sum],
        narrow: impl Fn(f64) -> Sum,
        (rows, features): Rows<'_, T>,
        (sums, margins): Sums<'_>,
    ) {
        let mut reached = from_fn(|leaf| Lanes([leaf as u8; BLOCK]));
        let mut ranks = vec![Lanes([0; BLOCK]); self.scales.len()];
        let mut columns = vec![Lanes([narrow(0.0); BLOCK]); margins];
        let blocks = rows.chunks(BLOCK * features);
        for (rows, sums) in blocks.zip(sums.chunks_mut(BLOCK * margins)) {
            for (scale, ranks) in self.scales.iter().zip(&mut ranks) {
                scale.rank(&read_keys(scale.slot, self.how, rows, features), ranks);
            }
            for (row, sums) in sums.chunks(margins).enumerate() {
                for (column, sum) in columns.iter_mut().zip(sums) {
                    column.0[row] = narrow(*sum);
                }
            }
            for (tree, root) in self.trees.iter().zip(&layout.roots) {
                let leaves = tree.leaves(&ranks, &mut reached);
                let outputs = &mut columns[root.output as usize..][..root.width as usize];
                for (output, column) in outputs.iter_mut().enumerate() {
                    let values = values[tree.values + output * tree.leaves..].first_chunk();
                    add_leaves(column, leaves, values.expect("the values are padded"));
                }
            }
            for (row, sums) in sums.chunks_mut(margins).enumerate() {
                for (column, sum) in columns.iter().zip(sums) {
                    *sum = column.0[row].into();
                }
            }
        }
    }
}

/// With what gives a split its scale and its rank.
fn scales_of(layout: &Layout) -> (Vec<Scale>, impl Fn(&Node) -> (u32, i8)) {
    let test = |node: &Node| (node.slot, narrow_threshold(node.threshold));
    let nodes = layout.nodes.iter().enumerate();
    let splits = nodes.filter(|(at, node)| node.left as usize != *at);
    let tests = Vec::from_iter(BTreeSet::from_iter(splits.map(|(_, node)| test(node))));
    let padded = |tests: &[(u32, i32)]| from_fn(|at| tests.get(at).map_or(i32::MAX, |test| test.1));
    let (mut scales, mut places) = (Vec::new(), Vec::new());
    let slots = tests.chunk_by(|one, other| one.0 == other.0);
    for tests in slots.flat_map(|tests| tests.chunks(BYTE - 1)) {
        let ranks = (i8::MIN..i8::MAX).take(tests.len());
        places.extend(ranks.map(|rank| (scales.len() as u32, rank)));
        scales.push(Scale {
            slot: layout.slots[tests[0].0 as usize],
            thresholds: tests.chunks(4).map(padded).collect(),
        });
    }
    let place = move |node: &Node| places[tests.partition_point(|other| *other < test(node))];
    (scales, place)
}

impl Scale {
    #[inline(always)]
    fn rank(&self, keys: &Lanes<i32>, ranks: &mut Lanes<i8>) {
        let mut counts = [i32::from(i8::MIN); BLOCK];
        for thresholds in &self.thresholds {
            for (count, key) in counts.iter_mut().zip(&keys.0) {
                let [a, b, c, d] = thresholds.map(|threshold| i32::from(*key > threshold));
                *count += a + b + c + d;
            }
        }
        for (rank, count) in ranks.0.iter_mut().zip(counts) {
            *rank = count as i8;
        }
    }
}

impl Tree {
    /// `reached` holds, for each node, the leaf that each row would reach from there.
    #[inline(always)]
    fn leaves<'a>(
        &self,
        ranks: &[Lanes<i8>],
        reached: &'a mut [Lanes<u8>; 2 * BYTE],
    ) -> &'a Lanes<u8> {
        let mut root = 0;
        for (split, at) in self.splits.iter().zip(BYTE..2 * BYTE) {
            let mut chosen = reached[usize::from(split.children[0]) % (2 * BYTE)];
            let right = &reached[usize::from(split.children[1]) % (2 * BYTE)];
            let ranks = &ranks[split.scale as usize];
            for row in 0..BLOCK {
                let goes_right = ranks.0[row] > split.rank;
                chosen.0[row] = select_unpredictable(goes_right, right.0[row], chosen.0[row]);
            }
            (reached[at], root) = (chosen, at);
        }
        &reached[root]
    }
}

#[inline(always)]
fn add_leaves<Sum: Copy + AddAssign>(
    sums: &mut Lanes<Sum>,
    leaves: &Lanes<u8>,
    values: &[Sum; BYTE],
) {
    for (sum, leaf) in sums.0.iter_mut().zip(&leaves.0) {
        *sum += values[usize::from(*leaf)];
    }
}

#[inline(always)]
fn read_keys<T: Value>(slot: Slot, how: Arithmetic, rows: &[T], features: usize) -> Lanes<i32> {
    let Reading::Number {
        missing,
        zero_is_missing,
    } = slot.reading
    else {
        unreachable!("trees with sets are walked");
    };
    let missing = if missing == 0 { i32::MIN } else { i32::MAX };
    let taken_as_zero = if how == Arithmetic::Lightgbm {
        1e-35
    } else {
        0.0
    };
    let mut values = [0.0_f32; BLOCK];
    for (value, row) in values.iter_mut().zip(rows.chunks_exact(features)) {
        *value = row[slot.feature as usize].into() as f32;
    }
    let mut keys = Lanes([0; BLOCK]);
    for (key, value) in keys.0.iter_mut().zip(values) {
        let is_zero = value.abs() <= taken_as_zero;
        let present = select_unpredictable(is_zero, 0, narrow_key(value));
        let is_missing = value.is_nan() | (zero_is_missing & is_zero);
        *key = select_unpredictable(is_missing, missing, present);
    }
    keys
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::layout::{Builder, Source, Test};

    #[test]
    fn a_sweep_takes_the_branches_of_a_walk() {
        let tiny = f64::from(f32::from_bits(1));
        let edges = [
            0.0,
            tiny,
            tiny / 4.0,
            1e-36,
            1e-35,
            0.1,
            f64::from(0.1_f32),
            1e39,
            f64::INFINITY,
        ];
        let edges: Vec<f64> = edges.into_iter().flat_map(|edge| [edge, -edge]).collect();
        let around = |edge: &f64| {
            [
                (*edge as f32).next_down(),
                *edge as f32,
                (*edge as f32).next_up(),
            ]
        };
        let rows: Vec<f32> = edges
            .iter()
            .flat_map(around)
            .chain([f32::NAN])
            .cycle()
            .take(2 * BLOCK + 3)
            .collect();
        let tests: [fn(f64) -> Test; 3] = [Test::AtMost, Test::Below, Test::AtMostUnlessZero];
        let splits = edges.iter().flat_map(|edge| {
            tests
                .into_iter()
                .flat_map(move |test| [(*edge, test, true), (*edge, test, false)])
        });
        let margins = splits.clone().count();
        let mut builder = Builder::new(1, margins).unwrap();
        for (output, (edge, test, missing_left)) in splits.enumerate() {
            let node = |at| match at {
                0 => Source::Split {
                    feature: 0,
                    children: [1, 2],
                    missing_left,
                    test: test(edge),
                },
                1 => Source::Leaf(vec![0.5]),
                _ => Source::Leaf(vec![2.0]),
            };
            builder.tree(output, 3, |at| Some(node(at))).unwrap();
        }
        let layout = builder.finish();
        assert_all_ways_agree(&layout, (&rows, 1), margins);
    }

    fn assert_all_ways_agree(layout: &Layout, rows: Rows<'_, f32>, margins: usize) {
        for how in [Arithmetic::Xgboost, Arithmetic::Lightgbm, Arithmetic::Exact] {
            let sweep = Sweep::of(layout, how).unwrap();
            let bits = |add: &dyn Fn(Sums<'_>)| {
                let mut sums = vec![0.25; rows.0.len() / rows.1 * margins];
                add((&mut sums, margins));
                Vec::from_iter(sums.into_iter().map(f64::to_bits))
            };
            let walked = bits(&|sums| layout.add(how, rows, sums));
            assert!(
                walked == bits(&|sums| sweep.add(layout, rows, sums)),
                "{how:?}"
            );
            assert!(
                walked == bits(&|sums| sweep.add_portably(layout, rows, sums)),
                "{how:?}"
            );
            #[cfg(target_arch = "x86_64")]
            if is_x86_feature_detected!("avx2") {
                // SAFETY: the processor has the feature.
                let swept = bits(&|sums| unsafe { sweep.add_with_avx2(layout, rows, sums) });
                assert!(walked == swept, "{how:?}");
            }
        }
    }

    #[test]
    fn random_forests_give_the_same_bits_with_any_instructions() {
        const FEATURES: usize = 2;
        const MARGINS: usize = 3;
        for seed in 0..4 {
            let dice = RefCell::new(ChaCha8Rng::seed_from_u64(seed));
            let below = |bound: usize| dice.borrow_mut().random_range(0..bound);
            // Rows often equal a threshold, and a feature has too many of those for one scale.
            let number = || (below(2001) as f32 - 1000.0) / 7.0;
            let mut builder = Builder::new(FEATURES, MARGINS).unwrap();
            for splits in [0, BYTE - 1].into_iter().chain((0..80).map(|_| below(50))) {
                let output = below(MARGINS);
                let width = 1 + below(MARGINS - output);
                let node = |at: usize| match at < splits {
                    true => Source::Split {
                        feature: below(FEATURES) as i64,
                        children: [1, 2].map(|side| 2 * at as i64 + side),
                        missing_left: below(2) == 0,
                        test: [Test::AtMost, Test::Below][below(2)](number().into()),
                    },
                    false => Source::Leaf((0..width).map(|_| number().into()).collect()),
                };
                let tree = builder.tree(output, 2 * splits + 1, |at| Some(node(at)));
                tree.unwrap();
            }
            let value = |_| if below(10) == 0 { f32::NAN } else { number() };
            let rows = Vec::from_iter((0..FEATURES * (3 * BLOCK + below(BLOCK))).map(value));
            assert_all_ways_agree(&builder.finish(), (&rows, FEATURES), MARGINS);
        }
    }
}
