//! One parameter's possible values.
//!
//! A value is held as a *coordinate*: the number itself where the range is continuous,
//! else its position among the steps or choices. Models work in *unit* space, where the
//! range is 0 to 1 on the parameter's own scale.

use proa_api::choices;
use rand::RngExt;
use rust_decimal::Decimal;

use crate::Rng;
use crate::bell::Bell;

#[derive(Clone, Debug)]
pub(crate) enum Dimension {
    Choice(Vec<String>),
    Range(Range),
}

#[derive(Clone, Debug)]
pub(crate) struct Range {
    min: f64,
    max: f64,
    steps: Option<Steps>,
    is_log: bool,
    /// The scaled values at 0 and 1 of unit space.
    ends: (f64, f64),
    /// `None` is uniform.
    pub prior: Option<Bell>,
}

/// Values are `first + n × step` in decimal arithmetic, so that 0.1 + 0.2 is 0.3.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Steps {
    pub first: Decimal,
    pub step: Decimal,
    pub count: u64,
}

impl Dimension {
    /// How many values there are, unless the range is continuous.
    pub fn count(&self) -> Option<u64> {
        match self {
            Self::Choice(choices) => Some(choices.len() as u64),
            Self::Range(range) if range.min == range.max => Some(1),
            Self::Range(range) => range.steps.map(|steps| steps.count),
        }
    }

    /// The coordinate of value number `position`, of [`Self::count`].
    pub fn nth(&self, position: u64) -> f64 {
        match self {
            Self::Range(Range {
                steps: None, min, ..
            }) => *min + 0.0,
            _ => position as f64,
        }
    }

    /// A coordinate from the declared distribution.
    pub fn draw(&self, rng: &mut Rng) -> f64 {
        match self {
            Self::Choice(choices) => rng.random_range(0..choices.len() as u64) as f64,
            Self::Range(range) => range.coordinate(match range.prior {
                Some(bell) => bell.draw(rng),
                None => rng.random(),
            }),
        }
    }

    /// The coordinate below which `share` of the declared distribution lies.
    pub fn quantile(&self, share: f64) -> f64 {
        match self {
            Self::Choice(choices) => {
                ((share * choices.len() as f64) as usize).min(choices.len() - 1) as f64
            }
            Self::Range(range) => {
                range.coordinate(range.prior.map_or(share, |bell| bell.quantile(share)))
            }
        }
    }

    /// The range, if it has more than one value.
    pub fn movable(&self) -> Option<&Range> {
        match self {
            Self::Range(range) if self.count() != Some(1) => Some(range),
            _ => None,
        }
    }

    pub fn format(&self, coordinate: f64) -> String {
        match self {
            Self::Choice(choices) => choices[coordinate as usize].clone(),
            Self::Range(Range {
                steps: Some(steps), ..
            }) => (steps.first + steps.step * Decimal::from(coordinate as u64))
                .normalize()
                .to_string(),
            // Python's argparse takes `-1e-5` for an option, so exponents are a last resort.
            Self::Range(_) if coordinate == 0.0 || (1e-12..1e16).contains(&coordinate.abs()) => {
                coordinate.to_string()
            }
            Self::Range(_) => format!("{coordinate:e}"),
        }
    }

    /// The coordinate of exactly this value, or else help for whoever wrote it.
    pub fn find(&self, text: &str) -> Result<f64, String> {
        let found = self.parse(text);
        match self {
            Self::Choice(list) => found.ok_or_else(|| choices(text, list.iter().map(|one| &**one))),
            Self::Range(Range {
                steps, min, max, ..
            }) => match found {
                Some(at) if steps.is_none() || decimal(&self.format(at)) == decimal(text) => Ok(at),
                Some(at) => Err(format!(
                    "use a value on a step, such as {}",
                    self.format(at)
                )),
                None => Err(format!("use a number from {min} to {max}")),
            },
        }
    }

    /// The coordinate of `text`, or of the nearest step.
    pub fn parse(&self, text: &str) -> Option<f64> {
        match self {
            Self::Choice(choices) => choices
                .iter()
                .position(|choice| choice == text)
                .map(|at| at as f64),
            Self::Range(Range {
                steps: Some(steps), ..
            }) => {
                let position = decimal(text)?
                    .checked_sub(steps.first)?
                    .checked_div(steps.step)?;
                u64::try_from(position.round())
                    .ok()
                    .filter(|at| *at < steps.count)
                    .map(|at| at as f64)
            }
            Self::Range(range) => text
                .parse()
                .ok()
                .filter(|value| (range.min..=range.max).contains(value))
                .map(|value: f64| value + 0.0),
        }
    }
}

impl Range {
    pub fn new(min: f64, max: f64, steps: Option<Steps>, is_log: bool, is_normal: bool) -> Self {
        let mut range = Self {
            min,
            max,
            steps,
            is_log,
            ends: (0.0, 0.0),
            prior: None,
        };
        let (low, high) = match steps {
            // Half a step beyond each end gives the outer values a whole share.
            Some(steps) => {
                let half = steps.step.as_f64() / 2.0;
                let low = if is_log {
                    (min - half).max(min / 2.0)
                } else {
                    min - half
                };
                (low, range.value((steps.count - 1) as f64) + half)
            }
            None => (min, max),
        };
        range.ends = (range.scale(low), range.scale(high));
        if is_normal && min < max {
            let (from, to) = (range.unit_of_value(min), range.unit_of_value(max));
            range.prior = Some(Bell::new(
                ((from + to) / 2.0).min(1.0),
                ((to - from) / 6.0).min(1.0),
            ));
        }
        range
    }

    pub fn unit(&self, coordinate: f64) -> f64 {
        self.unit_of_value(self.value(coordinate)).clamp(0.0, 1.0)
    }

    /// The allowed value nearest to a place in unit space.
    pub fn coordinate(&self, unit: f64) -> f64 {
        let scaled = self.ends.0 + unit * self.width();
        let value = if self.is_log {
            libm::exp(scaled)
        } else {
            scaled
        };
        self.nearest(value)
    }

    /// The coordinate of the allowed value nearest to `value`.
    pub fn nearest(&self, value: f64) -> f64 {
        let coordinate = match self.steps {
            Some(steps) => ((value - self.min) / steps.step.as_f64())
                .round()
                .clamp(0.0, (steps.count - 1) as f64),
            None => value.clamp(self.min, self.max),
        };
        // Negative zero would hash as a second point.
        coordinate + 0.0
    }

    /// The mean width of one step in unit space.
    pub fn grain(&self) -> f64 {
        self.steps.map_or(0.0, |steps| 1.0 / steps.count as f64)
    }

    /// The length of unit space on the parameter's own scale.
    pub fn width(&self) -> f64 {
        self.ends.1 - self.ends.0
    }

    pub fn value(&self, coordinate: f64) -> f64 {
        self.steps.map_or(coordinate, |steps| {
            self.min + coordinate * steps.step.as_f64()
        })
    }

    fn scale(&self, value: f64) -> f64 {
        if self.is_log { libm::log(value) } else { value }
    }

    fn unit_of_value(&self, value: f64) -> f64 {
        let width = self.width();
        if width > 0.0 {
            (self.scale(value) - self.ends.0) / width
        } else {
            0.5
        }
    }
}

pub(crate) fn decimal(text: &str) -> Option<Decimal> {
    let text = text.trim();
    match text.contains(['e', 'E']) {
        true => Decimal::from_scientific(text).ok(),
        false => Decimal::from_str_exact(text).ok(),
    }
}
