//! A search in a few words, as `proa tune` and a pipeline's tuning step take it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;

use super::{
    Algorithm, Distribution, FeasibleSpace, NameValue, Parameter, ParameterCondition, ParameterType,
};

pub const FORMS: &str = "write `lr=log:1e-4..1e-1`, `x=-5.0..5.0`, `depth=2..10`, `drop=0.1..0.5:0.1` or `opt=sgd,adam`";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a fixed pattern")
}

/// Whether the numbers make sense is for the Experiment's own checks.
pub fn parameter(text: &str) -> Result<Parameter, &'static str> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[A-Za-z_][\w.-]*$"));
    static LIKE_A_RANGE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(?i)log:|\d\s*\.\.|\.\.\s*[-+]?\d"));
    static DASHED: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[\d.]+[-:][\d.]+$"));
    static CONDITIONAL: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^(.*)\sif\s+([\w.-]+)\s*==?(.*)$"));

    let (text, when) = match CONDITIONAL.captures(text).map(|found| found.extract().1) {
        Some([text, parent, values]) => (
            text,
            Some(ParameterCondition {
                parameter: parent.into(),
                values: list(values),
            }),
        ),
        None => (text, None),
    };
    let (name, values) = text.split_once('=').ok_or("there is no `=`")?;
    let (name, values) = (name.trim(), values.trim());
    if !NAME.is_match(name) {
        return Err("a name is made of letters, digits, `_`, `-` and `.`");
    }
    let (kind, feasible_space) = if LIKE_A_RANGE.is_match(values) {
        range(values)?
    } else if DASHED.is_match(values) {
        return Err("a range is `MIN..MAX`");
    } else if values
        .split(',')
        .any(|value| value.matches(['[', '(']).count() != value.matches([']', ')']).count())
    {
        return Err("every comma starts another value, also inside brackets");
    } else {
        (
            ParameterType::Categorical,
            FeasibleSpace {
                list: list(values),
                ..FeasibleSpace::default()
            },
        )
    };
    Ok(Parameter {
        name: name.into(),
        parameter_type: Some(kind),
        feasible_space,
        when,
    })
}

/// `MIN..MAX`, with an optional `log:` before it and `:STEP` after it.
fn range(text: &str) -> Result<(ParameterType, FeasibleSpace), &'static str> {
    static RANGE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^((?i)log:)?([^:]*?[^:.])\.\.([^:.][^:]*|\.\d[^:]*)(?::(.+))?$")
    });

    let found = RANGE
        .captures(text)
        .filter(|_| !text.contains("..."))
        .ok_or("a range is `MIN..MAX`")?;
    let part = |group| found.get(group).map_or("", |text| text.as_str().trim());
    let [min, max, step] = [2, 3, 4].map(part);
    let is_whole = |text: &str| text.is_empty() || text.parse::<i128>().is_ok();
    let kind = match [min, max, step].into_iter().all(is_whole) {
        true => ParameterType::Int,
        false => ParameterType::Double,
    };
    let space = FeasibleSpace {
        min: min.into(),
        max: max.into(),
        step: step.into(),
        distribution: found.get(1).map(|_| Distribution::LogUniform),
        list: Vec::new(),
    };
    Ok((kind, space))
}

fn list(text: &str) -> Vec<String> {
    text.split(',')
        .map(str::trim)
        .filter(|value| !value.is_empty())
        .map(str::to_owned)
        .collect()
}

/// `a=1,b=2`.
fn pairs(text: &str) -> Result<Vec<NameValue>, String> {
    let pair = |item: String| match item.split_once('=') {
        Some((name, value)) => Ok(NameValue {
            name: name.trim().into(),
            value: value.trim().into(),
        }),
        None => Err(format!("`{item}` is not of the form NAME=VALUE")),
    };
    list(text).into_iter().map(pair).collect()
}

/// `lr=0.1,depth=3`.
pub fn point(text: &str) -> Result<BTreeMap<String, String>, String> {
    let mut point = BTreeMap::new();
    for NameValue { name, value } in pairs(text)? {
        if point.insert(name.clone(), value).is_some() {
            return Err(format!(
                "`{name}` is given twice; repeat the flag for another point"
            ));
        }
    }
    Ok(point)
}

/// `asha`, or `asha:eta=4,start_step=2`.
pub fn algorithm(text: &str) -> Result<Algorithm, String> {
    let (name, settings) = text.split_once(':').unwrap_or((text, ""));
    Ok(Algorithm {
        algorithm_name: name.trim().to_ascii_lowercase(),
        algorithm_settings: pairs(settings)?,
        service: None,
    })
}

/// A parameter's possible values, in words.
pub fn space(parameter: &Parameter) -> String {
    let space = &parameter.feasible_space;
    let when = (parameter.when.as_ref()).map_or(String::new(), |when| {
        format!(", if {} is {}", when.parameter, when.values.join(" or "))
    });
    if !space.list.is_empty() {
        return format!("one of {}{when}", space.list.join(", "));
    }
    let step = if space.step.is_empty() {
        String::new()
    } else {
        format!(" in steps of {}", space.step)
    };
    let distribution = space.distribution.map_or(String::new(), |distribution| {
        format!(", {}", word(&distribution))
    });
    format!(
        "{} from {} to {}{step}{distribution}{when}",
        word(&parameter.parameter_type),
        space.min,
        space.max
    )
}

/// A choice as a manifest spells it.
fn word(choice: &impl serde::Serialize) -> String {
    serde_json::json!(choice)
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_by_their_spelling() {
        for (text, expected) in [
            (
                "lr=log:1e-4..1e-1",
                Ok("double from 1e-4 to 1e-1, logUniform"),
            ),
            ("x=-5.0..5.0", Ok("double from -5.0 to 5.0")),
            ("x = -5 .. -1", Ok("int from -5 to -1")),
            ("n=LOG:1..1024", Ok("int from 1 to 1024, logUniform")),
            ("d=0..1:0.25", Ok("double from 0 to 1 in steps of 0.25")),
            ("opt=sgd, adam,", Ok("one of sgd, adam")),
            ("data=../a,../b", Ok("one of ../a, ../b")),
            (
                "m=0.0..1.0 if opt=sgd, rms",
                Ok("double from 0.0 to 1.0, if opt is sgd or rms"),
            ),
            ("x=1...5", Err("a range is `MIN..MAX`")),
            ("x=1..", Err("a range is `MIN..MAX`")),
            ("x=log:1,2", Err("a range is `MIN..MAX`")),
            ("x=1-10", Err("a range is `MIN..MAX`")),
            (
                "x=[64,32],[8]",
                Err("every comma starts another value, also inside brackets"),
            ),
            ("x", Err("there is no `=`")),
        ] {
            assert_eq!(
                parameter(text)
                    .map(|found| space(&found))
                    .as_deref()
                    .map_err(|error| *error),
                expected,
                "{text}"
            );
        }
    }
}
