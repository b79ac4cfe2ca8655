//! Kubernetes quantities, read exactly: no floating point is involved.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("`{0}` is not a quantity")]
    Syntax(String),
    #[error("`{0}` is too large")]
    Range(String),
}

/// What to write instead of a bad quantity.
pub const HELP: &str = "write a number with an optional suffix, such as `2`, `500m` or `4Gi`";

/// Thousandths, rounded up: the unit of CPU.
pub fn milli(text: &str) -> Result<i64, Error> {
    scaled(text, 3)
}

/// Whole units, rounded up: the unit of memory and devices.
pub fn units(text: &str) -> Result<i64, Error> {
    scaled(text, 0)
}

/// The shortest exact spelling of an amount of thousandths.
pub fn format_milli(milli: i64) -> String {
    match milli % 1000 {
        0 => (milli / 1000).to_string(),
        _ => format!("{milli}m"),
    }
}

/// The shortest exact spelling of an amount of bytes, in binary units.
pub fn format_bytes(bytes: i64) -> String {
    [("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)]
        .into_iter()
        .find(|(_, shift)| bytes != 0 && bytes % (1 << shift) == 0)
        .map_or_else(
            || bytes.to_string(),
            |(unit, shift)| format!("{}{unit}", bytes >> shift),
        )
}

fn scaled(text: &str, extra_power: i32) -> Result<i64, Error> {
    let syntax = || Error::Syntax(text.into());
    let range = || Error::Range(text.into());
    let trimmed = text.trim();
    let unsigned = trimmed.strip_prefix(['+', '-']).unwrap_or(trimmed);
    let suffix = unsigned.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
    let number = &unsigned[..unsigned.len() - suffix.len()];
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return Err(syntax());
    }
    let (shift, power) = multiplier(suffix).ok_or_else(syntax)?;
    let fraction = fraction.trim_end_matches('0');
    let digits: u128 = format!("0{whole}{fraction}").parse().map_err(|_| range())?;
    let value = digits.checked_mul(1 << shift).ok_or_else(range)?;
    let power =
        i32::from(power) + extra_power - i32::try_from(fraction.len()).map_err(|_| range())?;
    let value = match (10u128.checked_pow(power.unsigned_abs()), power >= 0) {
        _ if value == 0 => 0,
        (Some(factor), true) => value.checked_mul(factor).ok_or_else(range)?,
        (None, true) => return Err(range()),
        (Some(divisor), false) => value.div_ceil(divisor),
        (None, false) => 1,
    };
    let value = i64::try_from(value).map_err(|_| range())?;
    Ok(if trimmed.starts_with('-') {
        -value
    } else {
        value
    })
}

/// A suffix as a power of two and a power of ten.
fn multiplier(suffix: &str) -> Option<(u32, i16)> {
    let position = |units: &[&str]| units.iter().position(|unit| *unit == suffix);
    if let Some(rank) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        return Some((10 * (rank as u32 + 1), 0));
    }
    if let Some(rank) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        return Some((0, 3 * rank as i16 - 9));
    }
    Some((0, suffix.strip_prefix(['e', 'E'])?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_exact_and_round_up() {
        for (text, in_milli, in_units) in [
            ("1", 1000, 1),
            ("0.1", 100, 1),
            (".5", 500, 1),
            ("250m", 250, 1),
            ("100u", 1, 1),
            ("1.5Gi", 1_610_612_736_000, 1_610_612_736),
            ("2k", 2_000_000, 2000),
            ("12e3", 12_000_000, 12_000),
            ("1e-300", 1, 1),
            ("-2", -2000, -2),
            ("0e999", 0, 0),
        ] {
            assert_eq!(
                (milli(text), units(text)),
                (Ok(in_milli), Ok(in_units)),
                "{text}"
            );
        }
    }

    #[test]
    fn bad_quantities_are_named() {
        for text in ["", "Gi", "4GB", "4 Gi", "1.2.3", "1K", "--1", "1e"] {
            assert_eq!(units(text), Err(Error::Syntax(text.into())));
        }
        for text in ["9Ei", "1e40", "1e999"] {
            assert_eq!(units(text), Err(Error::Range(text.into())));
        }
    }

    #[test]
    fn formatting_reads_back() {
        for amount in [0, 1, 250, 1000, 1024, 3 << 30, (3 << 30) + 1] {
            assert_eq!(milli(&format_milli(amount)), Ok(amount));
            assert_eq!(units(&format_bytes(amount)), Ok(amount));
        }
    }
}
