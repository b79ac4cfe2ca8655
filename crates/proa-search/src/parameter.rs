//! Reads one parameter's type and feasible space, or says what is wrong with them.

use std::collections::HashSet;

use proa_api::katib::{Distribution, FeasibleSpace, Parameter, ParameterType, finite};
use proa_api::{FieldPath, Problems};
use rust_decimal::Decimal;

use crate::dimension::{Dimension, Range, Steps, decimal};

/// Positions are held as `f64`, which counts exactly up to here.
const MOST_STEPS: u64 = 1 << 53;

pub(crate) fn dimension(
    parameter: &Parameter,
    at: &FieldPath,
    problems: &mut Problems,
) -> Option<Dimension> {
    let space = &parameter.feasible_space;
    let mut reader = Reader {
        space,
        at: at.child("feasibleSpace"),
        problems,
    };
    match parameter.parameter_type {
        Some(ParameterType::Double) => reader.range(false).map(Dimension::Range),
        Some(ParameterType::Int) => reader.range(true).map(Dimension::Range),
        Some(ParameterType::Categorical | ParameterType::Discrete) => Some(reader.choice()),
        Some(ParameterType::Unknown) | None => {
            let help = "use `double`, `int`, `categorical` or `discrete`";
            problems.error(at.child("parameterType"), "the parameter has no type", help);
            None
        }
    }
}

struct Reader<'a> {
    space: &'a FeasibleSpace,
    at: FieldPath,
    problems: &'a mut Problems,
}

impl Reader<'_> {
    fn refuse<T>(&mut self, field: &str, message: impl Into<String>, help: &str) -> Option<T> {
        self.problems.error(self.at.child(field), message, help);
        None
    }

    fn choice(&mut self) -> Dimension {
        let space = self.space;
        let is_shaped = !matches!(
            space.distribution,
            None | Some(Distribution::Uniform | Distribution::Unknown)
        );
        let ranged = [
            ("min", &space.min),
            ("max", &space.max),
            ("step", &space.step),
        ];
        let given = ranged.map(|(field, text)| (field, !text.is_empty()));
        for (field, _) in given
            .into_iter()
            .chain([("distribution", is_shaped)])
            .filter(|(_, given)| *given)
        {
            let help = "remove it, or make the type `double` or `int`";
            self.refuse::<()>(
                field,
                format!("`{field}` does not apply to a list of choices"),
                help,
            );
        }
        if space.list.is_empty() {
            self.refuse::<()>(
                "list",
                "there is nothing to choose from",
                "list the values to try",
            );
        }
        let mut seen = HashSet::new();
        let choices: Vec<String> = space
            .list
            .iter()
            .filter(|choice| seen.insert(*choice))
            .cloned()
            .collect();
        if choices.len() < space.list.len() {
            self.problems.warn(
                self.at.child("list"),
                "a value is listed twice, and counts once",
                "remove the repeat",
            );
        }
        Dimension::Choice(choices)
    }

    fn range(&mut self, is_int: bool) -> Option<Range> {
        use Distribution::{LogNormal, LogUniform, Normal};
        let space = self.space;
        if !space.list.is_empty() {
            self.refuse::<()>(
                "list",
                "`list` does not apply to a range",
                "remove it, or make the type `discrete`",
            );
        }
        let is_log = matches!(space.distribution, Some(LogUniform | LogNormal));
        let is_normal = matches!(space.distribution, Some(Normal | LogNormal));
        let step = if is_int && space.step.is_empty() {
            "1"
        } else {
            &space.step
        };
        let min = self.number("min", &space.min, is_int);
        let max = self.number("max", &space.max, is_int);
        let is_stepped = match step {
            "" => Some(false),
            _ => match self.number("step", step, is_int) {
                Some(number) if number <= 0.0 => {
                    self.refuse("step", format!("{step} is not above zero"), "raise it")
                }
                number => number.map(|_| true),
            },
        };
        if is_log && min.is_some_and(|min| min <= 0.0) {
            let help = "raise `min` above zero, or use the `uniform` distribution";
            return self.refuse(
                "min",
                format!("a log scale cannot reach {}", space.min),
                help,
            );
        }
        let (min, max) = (min?, max?);
        if min > max {
            return self.refuse(
                "min",
                format!("{} is above `max` ({})", space.min, space.max),
                "swap them, or lower `min`",
            );
        }
        if (max - min).is_infinite() {
            return self.refuse("max", "the range is too wide", "narrow it");
        }
        let steps = match (is_stepped?, steps(&space.min, &space.max, step)) {
            (false, _) => None,
            (true, None) => {
                let help = "use a larger step or a narrower range, within 28 digits";
                return self.refuse(
                    "step",
                    "the range has too many steps to count exactly",
                    help,
                );
            }
            (true, steps) => steps,
        };
        Some(Range::new(min, max, steps, is_log, is_normal))
    }

    fn number(&mut self, field: &str, text: &str, is_int: bool) -> Option<f64> {
        match finite(text) {
            None if text.is_empty() => self.refuse(
                field,
                format!("the range has no `{field}`"),
                "give both `min` and `max`",
            ),
            None => self.refuse(
                field,
                format!("`{text}` is not a number"),
                "write one such as `0.01` or `1e-4`",
            ),
            Some(number) if is_int && number.fract() != 0.0 => self.refuse(
                field,
                format!("{text} is not a whole number"),
                "round it, or make the type `double`",
            ),
            number => number,
        }
    }
}

fn steps(min: &str, max: &str, step: &str) -> Option<Steps> {
    let (first, step) = (decimal(min)?, decimal(step)?);
    let last = u64::try_from(decimal(max)?.checked_sub(first)?.checked_div(step)?.floor()).ok()?;
    first.checked_add(step.checked_mul(Decimal::from(last))?)?;
    (last < MOST_STEPS).then(|| Steps {
        first,
        step,
        count: last + 1,
    })
}
