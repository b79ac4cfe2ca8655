//! Evaluates small trees for many rows at once: every split, for every row, from the leaves up.
//!
//! That is more comparisons than a walk makes, but none waits for a load, so they fill vectors.

use std::hint::select_unpredictable;

use crate::Value;
use crate::layout::{Layout, Reading, Slot, key};
use crate::walk::Arithmetic;

const BLOCK: usize = 64;
/// With fewer rows, most of a block would be padding.
pub const FEWEST_ROWS: usize = 16;
/// A walk is quicker where the trees have more nodes than this for each of its steps.
const NODES_PER_STEP: usize = 16;

#[derive(Debug, Clone, Copy)]
enum Step {
    Leaf(u32),
    /// `left` counts from the tree's root.
    Split {
        slot: u32,
        threshold: i32,
        left: u32,
    },
}

#[derive(Debug)]
struct Tree {
    steps: Box<[Step]>,
    /// Each leaf is the bits of its one `f32`. Otherwise it says where its values start.
    is_inline: bool,
}

/// A layout's trees, for values that an `f32` holds exactly.
#[derive(Debug)]
pub struct Sweep(Vec<Tree>);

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
    pub fn of(layout: &Layout) -> Option<Self> {
        let steps: usize = layout
            .roots
            .iter()
            .map(|root| root.depth as usize + 1)
            .sum();
        let is_number = |slot: &Slot| matches!(slot.reading, Reading::Number { .. });
        if layout.nodes.len() > NODES_PER_STEP * steps || !layout.slots.iter().all(is_number) {
            return None;
        }
        let ends = layout
            .roots
            .iter()
            .skip(1)
            .map(|root| root.node)
            .chain([layout.nodes.len() as u32]);
        let trees = layout.roots.iter().zip(ends).map(|(root, end)| {
            let nodes = (root.node..end).map(|at| (at, layout.nodes[at as usize]));
            let value = |threshold: u64| layout.values[threshold as u32 as usize];
            let mut leaves = nodes
                .clone()
                .filter(|(at, node)| node.left == *at)
                .map(|(_, node)| value(node.threshold));
            let is_inline = root.width == 1 && leaves.all(|value| f64::from(value as f32) == value);
            let steps = nodes.map(|(at, node)| match node.left == at {
                true if is_inline => Step::Leaf((value(node.threshold) as f32).to_bits()),
                true => Step::Leaf(node.threshold as u32),
                false => Step::Split {
                    slot: node.slot,
                    threshold: narrow_threshold(node.threshold),
                    left: node.left - root.node,
                },
            });
            Tree {
                steps: steps.collect(),
                is_inline,
            }
        });
        Some(Self(trees.collect()))
    }

    /// As [`Layout::add`].
    pub fn add<T: Value>(
        &self,
        layout: &Layout,
        how: Arithmetic,
        rows: (&[T], usize),
        sums: (&mut [f64], usize),
    ) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx512f") {
            // SAFETY: the processor has the feature.
            return unsafe { self.add_with_avx512(layout, how, rows, sums) };
        }
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // SAFETY: the processor has the feature.
            return unsafe { self.add_with_avx2(layout, how, rows, sums) };
        }
        self.add_blocks(layout, how, rows, sums);
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f")]
    fn add_with_avx512<T: Value>(
        &self,
        layout: &Layout,
        how: Arithmetic,
        rows: (&[T], usize),
        sums: (&mut [f64], usize),
    ) {
        self.add_blocks(layout, how, rows, sums);
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    fn add_with_avx2<T: Value>(
        &self,
        layout: &Layout,
        how: Arithmetic,
        rows: (&[T], usize),
        sums: (&mut [f64], usize),
    ) {
        self.add_blocks(layout, how, rows, sums);
    }

    #[inline(always)]
    fn add_blocks<T: Value>(
        &self,
        layout: &Layout,
        how: Arithmetic,
        (rows, features): (&[T], usize),
        (sums, margins): (&mut [f64], usize),
    ) {
        let largest = self
            .0
            .iter()
            .map(|tree| tree.steps.len())
            .max()
            .unwrap_or(0);
        let mut reached = vec![[0; BLOCK]; largest];
        let mut keys = vec![[0; BLOCK]; layout.slots.len()];
        let mut columns = vec![[0.0; BLOCK]; margins];
        for (rows, sums) in rows
            .chunks(BLOCK * features)
            .zip(sums.chunks_mut(BLOCK * margins))
        {
            read_keys(layout, how, rows, features, &mut keys);
            for (row, sums) in sums.chunks(margins).enumerate() {
                columns
                    .iter_mut()
                    .zip(sums)
                    .for_each(|(column, sum)| column[row] = *sum);
            }
            for (tree, root) in self.0.iter().zip(&layout.roots) {
                let leaves = tree.leaves(&keys, &mut reached);
                let outputs = &mut columns[root.output as usize..][..root.width as usize];
                for (offset, column) in outputs.iter_mut().enumerate() {
                    match tree.is_inline {
                        true => add_column(how, column, leaves, |leaf| f32::from_bits(leaf).into()),
                        false => add_column(how, column, leaves, |leaf| {
                            layout.values[leaf as usize + offset]
                        }),
                    }
                }
            }
            for (row, sums) in sums.chunks_mut(margins).enumerate() {
                columns
                    .iter()
                    .zip(sums)
                    .for_each(|(column, sum)| *sum = column[row]);
            }
        }
    }
}

impl Tree {
    /// `reached` gets, for each node, the leaf that each row would reach from there.
    #[inline(always)]
    fn leaves<'a>(
        &self,
        keys: &[[i32; BLOCK]],
        reached: &'a mut [[u32; BLOCK]],
    ) -> &'a [u32; BLOCK] {
        for (at, step) in self.steps.iter().enumerate().rev() {
            match *step {
                Step::Leaf(leaf) => reached[at] = [leaf; BLOCK],
                Step::Split {
                    slot,
                    threshold,
                    left,
                } => {
                    let (above, below) = reached.split_at_mut(left as usize);
                    choose(
                        &mut above[at],
                        &keys[slot as usize],
                        threshold,
                        &below[0],
                        &below[1],
                    );
                }
            }
        }
        &reached[0]
    }
}

#[inline(always)]
fn choose(
    chosen: &mut [u32; BLOCK],
    keys: &[i32; BLOCK],
    threshold: i32,
    left: &[u32; BLOCK],
    right: &[u32; BLOCK],
) {
    for row in 0..BLOCK {
        let goes_right = u32::from(keys[row] > threshold).wrapping_neg();
        chosen[row] = right[row] & goes_right | left[row] & !goes_right;
    }
}

#[inline(always)]
fn add_column(
    how: Arithmetic,
    sums: &mut [f64; BLOCK],
    leaves: &[u32; BLOCK],
    value: impl Fn(u32) -> f64,
) {
    let each = sums.iter_mut().zip(leaves);
    match how {
        Arithmetic::Xgboost => {
            each.for_each(|(sum, leaf)| *sum = Arithmetic::Xgboost.add(*sum, value(*leaf)))
        }
        _ => each.for_each(|(sum, leaf)| *sum += value(*leaf)),
    }
}

#[inline(always)]
fn read_keys<T: Value>(
    layout: &Layout,
    how: Arithmetic,
    rows: &[T],
    features: usize,
    keys: &mut [[i32; BLOCK]],
) {
    let taken_as_zero = if how == Arithmetic::Lightgbm {
        1e-35
    } else {
        0.0
    };
    let mut values = [0.0_f32; BLOCK];
    for (slot, keys) in layout.slots.iter().zip(keys) {
        let Reading::Number {
            missing,
            zero_is_missing,
        } = slot.reading
        else {
            unreachable!("trees with sets are walked");
        };
        let missing = if missing == 0 { i32::MIN } else { i32::MAX };
        for (value, row) in values.iter_mut().zip(rows.chunks(features)) {
            *value = row[slot.feature as usize].into() as f32;
        }
        for (key, value) in keys.iter_mut().zip(values) {
            let is_zero = value.abs() <= taken_as_zero;
            let present = select_unpredictable(is_zero, 0, narrow_key(value));
            *key = select_unpredictable(
                value.is_nan() | (zero_is_missing & is_zero),
                missing,
                present,
            );
        }
    }
}

#[cfg(test)]
mod tests {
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
                _ => Source::Leaf(vec![if output % 3 == 0 { 0.1 } else { 2.0 }]),
            };
            builder.tree(output, 3, |at| Some(node(at))).unwrap();
        }
        let layout = builder.finish();
        let sweep = Sweep::of(&layout).unwrap();
        for how in [Arithmetic::Xgboost, Arithmetic::Lightgbm, Arithmetic::Exact] {
            let [mut walked, mut swept] = [(); 2].map(|()| vec![0.25; rows.len() * margins]);
            layout.add(how, (&rows, 1), (&mut walked, margins));
            sweep.add(&layout, how, (&rows, 1), (&mut swept, margins));
            assert!(walked == swept, "{how:?}");
        }
    }
}
