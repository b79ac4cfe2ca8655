//! The default grammar, `name=value`.
//!
//! A name and a number are taken whole or not at all: `val/loss=1` and
//! `loss=1,234.5` say nothing about `loss`.

use std::ops::Range;

/// Calls `found` for each pair whose `=` lies in `range`.
pub fn scan(
    text: &[u8],
    range: Range<usize>,
    wanted: &[String],
    mut found: impl FnMut(&[u8], &[u8]),
) {
    for offset in memchr::memchr_iter(b'=', &text[range.clone()]) {
        let equals = range.start + offset;
        let Some(value) = number(text[equals + 1..].trim_ascii_start()) else {
            continue;
        };
        let before = text[..equals].trim_ascii_end();
        // A wanted name may hold any character, as `mAP50(B)` does.
        let asked = wanted
            .iter()
            .map(String::as_bytes)
            .filter(|name| {
                before
                    .strip_suffix(*name)
                    .is_some_and(|rest| !ends_in_name(rest))
            })
            .max_by_key(|name| name.len());
        found(asked.unwrap_or_else(|| last_name(before)), value);
    }
}

/// Whether a name that follows `text` would be the end of a longer one.
pub fn ends_in_name(text: &[u8]) -> bool {
    name_tail(text) > 0
}

/// The length of the last character, if it belongs to a name.
fn name_tail(text: &[u8]) -> usize {
    match text {
        // A dot joins `train.loss`, and does not join `working...loss`.
        [.., before, b'.'] => usize::from(before.is_ascii_alphanumeric() || *before == b'_'),
        [.., last] if last.is_ascii() => {
            usize::from(last.is_ascii_alphanumeric() || b"_-/@".contains(last))
        }
        _ => String::from_utf8_lossy(&text[text.len().saturating_sub(4)..])
            .chars()
            .next_back()
            .filter(|c| c.is_alphanumeric())
            .map_or(0, char::len_utf8),
    }
}

fn last_name(text: &[u8]) -> &[u8] {
    let mut start = text.len();
    while let length @ 1.. = name_tail(&text[..start]) {
        start -= length;
    }
    &text[start..]
}

/// The number that `text` starts with, unless it is part of something longer.
pub fn number(text: &[u8]) -> Option<&[u8]> {
    let sign = usize::from(matches!(text.first(), Some(b'+' | b'-')));
    let length = decimal(&text[sign..]).or_else(|| non_finite(&text[sign..]))?;
    let (value, rest) = text.split_at(sign + length);
    let goes_on = match rest {
        [] => false,
        [b'.', next, ..] if next.is_ascii_alphabetic() => true,
        [
            b',' | b'.' | b':' | b'/' | b'-' | b'+' | b'*' | b'^' | b'\'',
            b'0'..=b'9',
            ..,
        ] => true,
        [next, ..] if next.is_ascii() => next.is_ascii_alphanumeric() || b"_=".contains(next),
        _ => String::from_utf8_lossy(&rest[..rest.len().min(4)]).starts_with(char::is_alphanumeric),
    };
    (!goes_on).then_some(value)
}

fn decimal(text: &[u8]) -> Option<usize> {
    let digits = |from: usize| {
        text[from..]
            .iter()
            .take_while(|b| b.is_ascii_digit())
            .count()
    };
    let exponent = |at: usize| {
        let sign = match text[at..] {
            [b'e' | b'E', b'+' | b'-', ..] => 2,
            [b'e' | b'E', ..] => 1,
            _ => return 0,
        };
        match digits(at + sign) {
            0 => 0,
            count => sign + count,
        }
    };
    let mut end = digits(0);
    if text.get(end) == Some(&b'.') {
        let fraction = digits(end + 1);
        // NumPy prints `1.e-05`. A dot before anything else ends a sentence.
        if fraction > 0 || (end > 0 && exponent(end + 1) > 0) {
            end += 1 + fraction;
        }
    }
    (end > 0).then(|| end + exponent(end))
}

fn non_finite(text: &[u8]) -> Option<usize> {
    ["infinity", "inf", "nan"]
        .into_iter()
        .find(|word| {
            text.get(..word.len())
                .is_some_and(|start| start.eq_ignore_ascii_case(word.as_bytes()))
        })
        .map(str::len)
}
