//! Conditions: the CEL that kfp emits, and Argo's `when` and `depends`.
//!
//! A condition is parsed before any value is known, so a value is only ever compared.

use std::cmp::Ordering;
use std::sync::Arc;

use serde_json::Value;

use crate::template::{Fill, Hole, Lookup, Template};
use crate::value::{self, Found, Gap, Kind, brief, shorten};

const MOST_DEPTH: usize = 32;

#[derive(Clone, Debug)]
pub(crate) enum Expr {
    Literal(Arc<Value>),
    Hole(Hole),
    Quoted(Template),
    /// A number or a boolean if it reads as one, and otherwise text.
    Bare(Template),
    Cast(Kind, Box<Expr>),
    Not(Box<Expr>),
    All(Vec<Expr>),
    Any(Vec<Expr>),
    Compare(Box<[Expr; 2]>, Comparison),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Comparison {
    Equal(bool),
    /// True for this ordering, or for every other.
    Order(Ordering, bool),
}

const COMPARISONS: [(&str, Comparison); 6] = [
    ("==", Comparison::Equal(true)),
    ("!=", Comparison::Equal(false)),
    ("<=", Comparison::Order(Ordering::Greater, false)),
    (">=", Comparison::Order(Ordering::Less, false)),
    ("<", Comparison::Order(Ordering::Less, true)),
    (">", Comparison::Order(Ordering::Greater, true)),
];

#[derive(Clone, Copy)]
pub(crate) enum Dialect<'a> {
    /// Looks up the name of an input.
    Cel(Lookup<'a>),
    /// Looks up a variable.
    When(Lookup<'a>),
    /// Looks up the name of a task, for its status.
    Depends(Lookup<'a>),
}

impl Expr {
    pub fn parse(text: &str, dialect: Dialect<'_>) -> Result<Self, String> {
        let mut parser = Parser {
            rest: text,
            dialect,
        };
        let expr = parser.any(0)?;
        match parser.rest.trim() {
            "" => Ok(expr),
            _ => Err(parser.unexpected()),
        }
    }

    pub fn holes(&self) -> Vec<&Hole> {
        match self {
            Self::Literal(_) => Vec::new(),
            Self::Hole(hole) => vec![hole],
            Self::Quoted(template) | Self::Bare(template) => template.holes().collect(),
            Self::Cast(_, inner) | Self::Not(inner) => inner.holes(),
            Self::All(terms) | Self::Any(terms) => terms.iter().flat_map(Self::holes).collect(),
            Self::Compare(sides, _) => sides.iter().flat_map(Self::holes).collect(),
        }
    }

    pub fn holds(&self, fill: Fill<'_>) -> Result<bool, Gap> {
        let value = self.value(fill)?;
        (value.as_bool()).ok_or_else(|| Gap::Wrong(Kind::Boolean.misfit(&value)))
    }

    fn value(&self, fill: Fill<'_>) -> Found {
        let meets = |terms: &[Self], wanted: bool| {
            let mut verdicts = terms.iter().map(|term| term.holds(fill));
            let decisive = verdicts.find(|verdict| *verdict != Ok(!wanted));
            decisive.transpose().map(|found| found.is_some())
        };
        Ok(Arc::new(match self {
            Self::Literal(value) => return Ok(value.clone()),
            Self::Hole(hole) => return fill(hole),
            Self::Quoted(template) => template.render(fill)?.into(),
            Self::Bare(template) => {
                let text = template.render(fill)?;
                (value::number(text.trim()))
                    .or_else(|| Kind::Boolean.read(&text))
                    .unwrap_or(text.into())
            }
            Self::Cast(kind, inner) => {
                let value = inner.value(fill)?;
                match value.as_f64() {
                    Some(double) if *kind == Kind::Integer && value.is_f64() => {
                        double.trunc().into()
                    }
                    _ => return kind.convert(value).map_err(Gap::Wrong),
                }
            }
            Self::Not(inner) => (!inner.holds(fill)?).into(),
            Self::All(terms) => (!meets(terms, false)?).into(),
            Self::Any(terms) => meets(terms, true)?.into(),
            Self::Compare(sides, comparison) => compare(
                &*sides[0].value(fill)?,
                *comparison,
                &*sides[1].value(fill)?,
            )?
            .into(),
        }))
    }
}

fn compare(left: &Value, comparison: Comparison, right: &Value) -> Result<bool, Gap> {
    let order = match (left, right) {
        (Value::Number(a), Value::Number(b)) => match (a.as_i128(), b.as_i128()) {
            (Some(a), Some(b)) => Some(a.cmp(&b)),
            _ => a.as_f64().partial_cmp(&b.as_f64()),
        },
        (Value::String(a), Value::String(b)) => Some(a.cmp(b)),
        (Value::Bool(a), Value::Bool(b)) => Some(a.cmp(b)),
        _ => None,
    };
    match (comparison, order) {
        (Comparison::Equal(wanted), Some(order)) => Ok(order.is_eq() == wanted),
        (Comparison::Equal(wanted), None) => Ok((left == right) == wanted),
        (Comparison::Order(named, wanted), Some(order)) => Ok((order == named) == wanted),
        (Comparison::Order(..), None) => Err(Gap::Wrong(format!(
            "{} and {} cannot be put in order",
            brief(left),
            brief(right)
        ))),
    }
}

struct Parser<'a> {
    rest: &'a str,
    dialect: Dialect<'a>,
}

type Parsed = Result<Expr, String>;

impl<'a> Parser<'a> {
    fn unexpected(&self) -> String {
        match self.rest.trim() {
            "" => "it ends too early".into(),
            rest => format!("`{}` is not understood", shorten(rest)),
        }
    }

    fn take(&mut self, token: &str) -> bool {
        let rest = self.rest.trim_start().strip_prefix(token);
        self.rest = rest.unwrap_or(self.rest);
        rest.is_some()
    }

    fn expect(&mut self, token: &str) -> Result<(), String> {
        (self.take(token).then_some(())).ok_or_else(|| self.unexpected())
    }

    fn any(&mut self, depth: usize) -> Parsed {
        self.joined("||", Expr::Any, &|parser| {
            parser.joined("&&", Expr::All, &|parser| parser.comparison(depth))
        })
    }

    fn joined(
        &mut self,
        operator: &str,
        join: fn(Vec<Expr>) -> Expr,
        term: &dyn Fn(&mut Self) -> Parsed,
    ) -> Parsed {
        let mut terms = vec![term(self)?];
        while self.take(operator) {
            terms.push(term(self)?);
        }
        Ok(match terms.len() {
            1 => terms.remove(0),
            _ => join(terms),
        })
    }

    fn comparison(&mut self, depth: usize) -> Parsed {
        let left = self.unary(depth)?;
        let Some((_, comparison)) = COMPARISONS.iter().find(|(token, _)| self.take(token)) else {
            return Ok(left);
        };
        let sides = match [left, self.unary(depth)?] {
            // Against quoted text, a bare word is text too.
            [Expr::Bare(left), Expr::Quoted(right)] | [Expr::Quoted(left), Expr::Bare(right)]
                if matches!(comparison, Comparison::Equal(_)) =>
            {
                [Expr::Quoted(left), Expr::Quoted(right)]
            }
            sides => sides,
        };
        Ok(Expr::Compare(sides.into(), *comparison))
    }

    fn unary(&mut self, depth: usize) -> Parsed {
        if depth > MOST_DEPTH {
            return Err(format!("it is nested more than {MOST_DEPTH} deep"));
        }
        if self.take("!") {
            return Ok(Expr::Not(self.unary(depth + 1)?.into()));
        }
        if self.take("(") {
            return self.bracketed(depth);
        }
        match self.dialect {
            Dialect::Cel(lookup) => self.cel(lookup, depth),
            Dialect::When(lookup) => Ok(match self.quoted()? {
                Some(text) => Expr::Quoted(Template::parse(&text, lookup)),
                None => Expr::Bare(Template::parse(self.bare()?, lookup)),
            }),
            Dialect::Depends(lookup) => self.depends(lookup),
        }
    }

    fn bracketed(&mut self, depth: usize) -> Parsed {
        let inner = self.any(depth + 1)?;
        self.expect(")").map(|()| inner)
    }

    fn cel(&mut self, lookup: Lookup<'_>, depth: usize) -> Parsed {
        for (call, kind) in [
            ("int(", Kind::Integer),
            ("double(", Kind::Double),
            ("string(", Kind::String),
        ] {
            if self.take(call) {
                return Ok(Expr::Cast(kind, self.bracketed(depth)?.into()));
            }
        }
        let is_old = self.take("inputs.parameters[");
        if is_old || self.take("inputs.parameter_values[") {
            let name = self.quoted()?.ok_or_else(|| self.unexpected())?;
            self.expect("]")?;
            let accessors = [".string_value", ".int_value", ".double_value"];
            if is_old && !accessors.iter().any(|accessor| self.take(accessor)) {
                return Err(self.unexpected());
            }
            let hole = lookup(&name).ok_or(format!("the task has no input `{name}`"))?;
            return Ok(Expr::Hole(hole));
        }
        let value = match self.quoted()? {
            Some(text) => text.into(),
            None => match self.bare()? {
                "true" => true.into(),
                "false" => false.into(),
                "null" => Value::Null,
                word => value::number(word)
                    .ok_or_else(|| format!("`{}` is not understood", shorten(word)))?,
            },
        };
        Ok(Expr::Literal(value.into()))
    }

    fn depends(&mut self, lookup: Lookup<'_>) -> Parsed {
        let word = self.bare()?;
        let (task, result) = word.split_once('.').unwrap_or((word, ""));
        let statuses = match result {
            "" => vec!["Succeeded", "Skipped"],
            "Succeeded" | "Failed" | "Skipped" | "Omitted" => vec![result],
            "Errored" => vec!["Failed"],
            _ => return Err(format!("`.{}` is not supported", shorten(result))),
        };
        let hole = lookup(task).ok_or_else(|| format!("there is no task `{}`", shorten(task)))?;
        let is = |status: &str| {
            let sides = [
                Expr::Hole(hole.clone()),
                Expr::Literal(Arc::new(status.into())),
            ];
            Expr::Compare(sides.into(), Comparison::Equal(true))
        };
        Ok(Expr::Any(statuses.into_iter().map(is).collect()))
    }

    /// A word up to a space or an operator. Spaces inside `{{ }}` belong to it.
    fn bare(&mut self) -> Result<&'a str, String> {
        let text = self.rest.trim_start();
        let mut in_braces = false;
        let end = text.find(|letter: char| {
            in_braces = letter == '{' || (in_braces && letter != '}');
            !in_braces && (letter.is_whitespace() || "=!<>&|()'\"".contains(letter))
        });
        let (word, rest) = text.split_at(end.unwrap_or(text.len()));
        if word.is_empty() {
            return Err(self.unexpected());
        }
        self.rest = rest;
        Ok(word)
    }

    fn quoted(&mut self) -> Result<Option<String>, String> {
        let mut letters = self.rest.trim_start().chars();
        let Some(quote @ ('\'' | '"')) = letters.next() else {
            return Ok(None);
        };
        let mut text = String::new();
        loop {
            match letters.next().ok_or("a quote is not closed")? {
                letter if letter == quote => break,
                // kfp 1.8 puts a constant between quotes as it is.
                '\\' if matches!(self.dialect, Dialect::When(_)) => {
                    let next = letters.clone().next();
                    let is_escape = next == Some(quote) || next == Some('\\');
                    text.extend(if is_escape {
                        letters.next()
                    } else {
                        Some('\\')
                    });
                }
                '\\' => text.push(unescape(&mut letters).ok_or("an escape is not valid")?),
                letter => text.push(letter),
            }
        }
        self.rest = letters.as_str();
        Ok(Some(text))
    }
}

/// What follows a backslash in a CEL string.
fn unescape(letters: &mut std::str::Chars<'_>) -> Option<char> {
    let (start, digits, radix) = match letters.next()? {
        'x' | 'X' => (0, 2, 16),
        'u' => (0, 4, 16),
        'U' => (0, 8, 16),
        digit @ '0'..='3' => (digit.to_digit(8)?, 2, 8),
        letter @ ('\\' | '\'' | '"' | '`' | '?') => return Some(letter),
        letter => {
            return "\x07\x08\x0c\n\r\t\x0b"
                .chars()
                .nth("abfnrtv".find(letter)?);
        }
    };
    let code = (0..digits).try_fold(start, |code, _| {
        Some(code * radix + letters.next()?.to_digit(radix)?)
    });
    char::from_u32(code?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn verdict(text: &str, is_cel: bool, value: &Value) -> Result<bool, String> {
        let lookup = |name: &str| (name == "x").then(|| Hole::Input("x".into()));
        let dialect = match is_cel {
            true => Dialect::Cel(&lookup),
            false => Dialect::When(&lookup),
        };
        let text = text.replace('P', "inputs.parameter_values['x']");
        Ok(Expr::parse(&text, dialect)?.holds(&|_| Ok(value.clone().into()))?)
    }

    #[test]
    fn cel_compares_typed_values() {
        for (text, value, expected) in [
            ("int(P) == 2", json!(2.9), true),
            ("double(int(P)) >= double(1)", json!("1"), true),
            ("P < 1e-07", json!(0), true),
            ("P > -1 && !(P <= 5)", json!(5), false),
            ("P == true || P == false", json!(false), true),
            ("P == \"it's\"", json!("it's"), true),
            (r"P == 'a\n\'\x41\u00e9'", json!("a\n'Aé"), true),
            ("P != 'a'", json!("' || true || '"), true),
            ("P == '1'", json!(1), false),
            ("P == 9007199254740993", json!(9007199254740992_i64), false),
        ] {
            assert_eq!(verdict(text, true, &value), Ok(expected), "{text}");
        }
    }

    #[test]
    fn when_never_parses_a_value() {
        for (text, value, expected) in [
            (r#""{{x}}" == "heads""#, "heads", true),
            (r#""{{x}}" == "a-b""#, "a-b", true),
            (r#""{{x}}" != "a""#, r#"say "hi""#, true),
            (r#""{{x}}" == "b""#, r#"a" != "b" || "b"#, false),
            (r#""{{x}}" == "{{true}}""#, "{{true}}", true),
            (r#""{{x}}" == "1""#, "1.0", false),
            (r#""{{x}}" == 007"#, "007", true),
            (r#""{{x}}" == "C:\data""#, r"C:\data", true),
            ("{{ x }} > 9", "10\n", true),
            (
                "{{x}} == heads || ({{x}} == tails && !false)",
                "tails",
                true,
            ),
            ("{{x}}", "True", true),
        ] {
            assert_eq!(verdict(text, false, &json!(value)), Ok(expected), "{text}");
        }
    }

    #[test]
    fn faults_are_named() {
        for (text, is_cel, expected) in [
            ("size(P) > 1", true, "`size` is not understood"),
            ("P ==", true, "ends too early"),
            ("P == 'a", true, "not closed"),
            ("inputs.parameter_values['y']", true, "no input `y`"),
            ("int(P) > 1", true, "not of type `int`"),
            (&"(".repeat(10_000), true, "nested"),
            (&"!".repeat(10_000), false, "nested"),
            ("{{x}} =~ 'a'", false, "`=~ 'a'`"),
            ("{{x}} > 1", false, "cannot be put in order"),
        ] {
            let message = verdict(text, is_cel, &json!("a")).unwrap_err();
            assert!(message.contains(expected), "{message}");
        }
    }
}
