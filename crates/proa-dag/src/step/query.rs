//! Reads a Kubernetes object: kubectl's JSONPath, and Argo's success and failure conditions.

use serde_json::Value;

use crate::template::{Fill, Lookup, Template};
use crate::value::{self, Gap, items, shorten};

/// Of one JSONPath. Each may print the whole object.
const MOST_EXPRESSIONS: usize = 64;

#[derive(Clone, Debug)]
enum Hop {
    /// A field, or an index if it is a number.
    Key(String),
    Every,
    /// The items whose field has, or has not, this text.
    Filter(Vec<String>, bool, String),
}

/// Text with `{.a.b}` expressions in it.
#[derive(Clone, Debug)]
pub(crate) struct JsonPath(Vec<(String, Option<Vec<Hop>>)>);

impl JsonPath {
    pub fn parse(text: &str) -> Option<Self> {
        let mut pieces = text.split('{');
        let mut parts = vec![(pieces.next()?.into(), None)];
        for piece in pieces {
            let (path, after) = piece.split_once('}')?;
            let path = path.trim();
            let hops = parse_hops(path.strip_prefix('$').unwrap_or(path))?;
            parts.push((after.into(), Some(hops)));
        }
        (1..=MOST_EXPRESSIONS)
            .contains(&(parts.len() - 1))
            .then_some(Self(parts))
    }

    /// As kubectl prints it: nothing for what is absent, and spaces between several.
    pub fn read(&self, object: &Value) -> String {
        let mut out = String::new();
        for (after, hops) in &self.0 {
            let found = hops.iter().flat_map(|hops| follow(object, hops));
            out += &found.map(value::text).collect::<Vec<_>>().join(" ");
            out += after;
        }
        out
    }
}

fn unquote(text: &str) -> &str {
    text.trim().trim_matches(['\'', '"'])
}

fn parse_hops(mut rest: &str) -> Option<Vec<Hop>> {
    let mut hops = Vec::new();
    while !rest.is_empty() && rest != "." {
        if let Some(bracketed) = rest.strip_prefix('[') {
            let inner;
            (inner, rest) = bracketed.split_once(']')?;
            hops.push(match inner.strip_prefix("?(@.") {
                Some(filter) => {
                    let filter = filter.strip_suffix(')')?;
                    let equal = filter.split_once("==");
                    let (path, text) = equal.or(filter.split_once("!="))?;
                    Hop::Filter(keys(path.trim()), equal.is_some(), unquote(text).into())
                }
                None if inner == "*" => Hop::Every,
                None if unquote(inner) != inner || inner.parse::<i64>().is_ok() => {
                    Hop::Key(unquote(inner).replace("\\.", "."))
                }
                None => return None,
            });
        } else {
            let field = rest.strip_prefix('.')?;
            let mut is_escaped = false;
            let end = field.find(|letter| {
                let was_escaped = std::mem::replace(&mut is_escaped, letter == '\\');
                !was_escaped && ".[ ".contains(letter)
            });
            let key;
            (key, rest) = field.split_at(end.unwrap_or(field.len()));
            hops.push(match key {
                "" => return None,
                "*" => Hop::Every,
                key => Hop::Key(key.replace('\\', "")),
            });
        }
    }
    Some(hops)
}

fn keys(dotted: &str) -> Vec<String> {
    dotted.split('.').map(Into::into).collect()
}

fn child<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    let Value::Array(items) = value else {
        return value.get(key);
    };
    match key.strip_prefix('-') {
        Some(back) => items.get(items.len().checked_sub(back.parse().ok()?)?),
        None => items.get(key.parse::<usize>().ok()?),
    }
}

fn descend<'a>(value: &'a Value, keys: &[String]) -> Option<&'a Value> {
    keys.iter().try_fold(value, |value, key| child(value, key))
}

fn follow<'a>(object: &'a Value, hops: &[Hop]) -> Vec<&'a Value> {
    hops.iter().fold(vec![object], |found, hop| {
        let step = |value: &'a Value| match (hop, value) {
            (Hop::Key(key), _) => Vec::from_iter(child(value, key)),
            (Hop::Every, Value::Object(fields)) => fields.values().collect(),
            (Hop::Every, _) => items(value).iter().collect(),
            (Hop::Filter(keys, wanted, text), _) => (items(value).iter())
                .filter(|it| {
                    descend(it, keys).is_some_and(|it| (value::text(it) == *text) == *wanted)
                })
                .collect(),
        };
        found.into_iter().flat_map(step).collect()
    })
}

#[derive(Clone, Copy, Debug)]
enum Test {
    Exists(bool),
    Among(bool),
    Above,
    Below,
}

/// One clause of a condition, in the syntax of a label selector.
#[derive(Clone, Debug)]
pub(crate) struct Clause<T> {
    pub text: String,
    path: Vec<String>,
    test: Test,
    values: Vec<T>,
}

impl Clause<Template> {
    /// The clauses of a condition, or the one that is not understood.
    pub fn parse_all(text: &str, lookup: Lookup<'_>) -> Result<Vec<Self>, String> {
        let mut in_set = false;
        let clauses = text.split(|letter| {
            in_set = letter == '(' || (in_set && letter != ')');
            letter == ',' && !in_set
        });
        (clauses.map(str::trim))
            .map(|clause| Self::parse(clause, lookup).ok_or_else(|| shorten(clause).into()))
            .collect()
    }

    fn parse(text: &str, lookup: Lookup<'_>) -> Option<Self> {
        let negated = text.strip_prefix('!');
        let body = negated.unwrap_or(text).trim_start();
        let end = body.find(|letter: char| !letter.is_alphanumeric() && !"-_./".contains(letter));
        let (path, rest) = body.split_at(end.unwrap_or(body.len()));
        let rest = rest.trim();
        let operators = [
            ("==", Test::Among(true)),
            ("=", Test::Among(true)),
            ("!=", Test::Among(false)),
            (">", Test::Above),
            ("<", Test::Below),
            ("in", Test::Among(true)),
            ("notin", Test::Among(false)),
        ];
        let (test, values) = match operators.iter().find(|(it, _)| rest.starts_with(it)) {
            None if rest.is_empty() => (Test::Exists(negated.is_none()), Vec::new()),
            Some((operator, test)) if negated.is_none() => {
                let operand = rest[operator.len()..].trim();
                let values = match operator.ends_with("in") {
                    true => operand
                        .strip_prefix('(')?
                        .strip_suffix(')')?
                        .split(',')
                        .collect(),
                    false => vec![operand],
                };
                (*test, values)
            }
            _ => return None,
        };
        let is_word = |value: &&str| !value.contains(['=', '<', '>', '&', '|']);
        (!path.is_empty() && values.iter().all(is_word)).then(|| Self {
            text: text.into(),
            path: keys(path),
            test,
            values: (values.iter().map(|it| Template::parse(unquote(it), lookup))).collect(),
        })
    }

    pub fn render(&self, fill: Fill<'_>) -> Result<Clause<String>, Gap> {
        Ok(Clause {
            text: self.text.clone(),
            path: self.path.clone(),
            test: self.test,
            values: (self.values.iter().map(|it| it.render(fill))).collect::<Result<_, _>>()?,
        })
    }
}

impl Clause<String> {
    pub fn matches(&self, object: &Value) -> bool {
        let found = descend(object, &self.path).filter(|it| !it.is_null());
        let found = found.map(value::text);
        let numbers = || {
            let number = |text: &str| text.parse::<f64>().ok();
            number(found.as_ref()?).zip(number(self.values.first()?))
        };
        match self.test {
            Test::Exists(wanted) => found.is_some() == wanted,
            Test::Among(wanted) => {
                (self
                    .values
                    .iter()
                    .any(|it| Some(it.as_str()) == found.as_deref()))
                    == wanted
            }
            Test::Above => numbers().is_some_and(|(found, bound)| found > bound),
            Test::Below => numbers().is_some_and(|(found, bound)| found < bound),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object() -> Value {
        json!({
            "metadata": {"name": "a", "labels": {"x.io/y": "z"}},
            "status": {"succeeded": 2, "ready": true, "conditions": [
                {"type": "A", "status": "True"}, {"type": "B", "status": "False"},
            ]},
        })
    }

    #[test]
    fn paths_read_as_kubectl_does() {
        for (path, expected) in [
            ("{.metadata.name}", "a"),
            ("{}", &object().to_string()),
            ("{.status.absent.too}", ""),
            (r"{.metadata.labels.x\.io/y}", "z"),
            ("n={$.status['succeeded']}!", "n=2!"),
            ("{.status.conditions[*].type}", "A B"),
            ("{.status.conditions[-1].type}", "B"),
            (r#"{.status.conditions[?(@.type=="B")].status}"#, "False"),
        ] {
            assert_eq!(JsonPath::parse(path).unwrap().read(&object()), expected);
        }
        let many = "{}".repeat(MOST_EXPRESSIONS + 1);
        for path in [
            ".a",
            "{.a",
            "{..a}",
            "{.a[1:2]}",
            "{range .a[*]}{end}",
            &many,
        ] {
            assert!(JsonPath::parse(path).is_none(), "{path}");
        }
    }

    #[test]
    fn clauses_match_as_label_selectors_do() {
        let matches = |text: &str| {
            let clauses = Clause::parse_all(text, &|_| None)?;
            let render = |it: &Clause<Template>| it.render(&|_| Ok(Value::Null.into())).unwrap();
            Ok::<_, String>(clauses.iter().all(|it| render(it).matches(&object())))
        };
        for (text, expected) in [
            ("status.succeeded > 0, status.ready == true", true),
            ("status.succeeded<2", false),
            ("status.failed > 0", false),
            ("status.phase != Failed", true),
            ("status.conditions.1.type in (A, B),!status.failed", true),
            ("metadata.name notin (a)", false),
        ] {
            assert_eq!(matches(text), Ok(expected), "{text}");
        }
        for text in ["a >= 1", "a == 1 && b == 2", "a,,b", "a in b"] {
            assert!(matches(text).is_err(), "{text}");
        }
    }
}
