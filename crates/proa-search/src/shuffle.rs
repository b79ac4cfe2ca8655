//! A seeded order of `0..size` that is never stored, so a grid of any size costs nothing.

/// The element at `position` of the order that `seed` picks.
///
/// A Feistel network permutes the next power of four; walking its cycle until the value
/// falls below `size` restricts it to the range.
pub(crate) fn shuffled(position: u64, size: u64, seed: u64) -> u64 {
    let half_bits = (u64::BITS - (size - 1).leading_zeros()).div_ceil(2).max(1);
    let mask = (1 << half_bits) - 1;
    let mut value = position;
    loop {
        let (mut left, mut right) = (value >> half_bits, value & mask);
        for round in 0..6 {
            (left, right) = (right, left ^ (mix(mix(seed ^ mix(round)) ^ right) & mask));
        }
        value = (left << half_bits) | right;
        if value < size {
            return value;
        }
    }
}

/// 32 bits that depend on all of `value`.
pub(crate) fn mix(value: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    (0..3).fold(value.wrapping_add(ODD), |value, _| {
        (value ^ (value >> 29)).wrapping_mul(ODD)
    }) >> 32
}
