//! Text and JSON with holes in them.
//!
//! Invariants:
//! - Holes are found once, when a file is loaded. What fills one is never scanned again.
//! - In a container's word, what fills a hole survives Kubernetes' `$(VAR)` expansion unchanged.

use std::sync::Arc;

use serde_json::{Map, Value};

use crate::value::{self, Copies, Found, Gap};

/// Linux refuses an argument or a variable of this size.
pub(crate) const WORD_LIMIT: usize = 128 << 10;
/// Stops a recursion that doubles its argument.
const MOST_TEXT: usize = 32 << 20;
const LONGEST_PLACEHOLDER: usize = 512;

/// What a placeholder stands for. Tasks are named by their index in the group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Hole {
    /// A parameter of the group, or of the step, in which the hole is written.
    Input(String),
    /// Another argument of the same task.
    Argument(String),
    Output(usize, String),
    FinalStatus(usize),
    Status(usize),
    /// A loop's item, or a field within it.
    Item(Vec<String>),
    /// A parameter of the whole run.
    Global(String),
    Fact(Fact),
    /// Known only once an attempt begins.
    Late(Late),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fact {
    Name,
    DisplayName,
    Namespace,
    Uid,
    /// With its `strftime` format.
    Created(String),
    Scheduled,
    Root,
    ServiceAccount,
    Status,
    Failures,
    TaskName,
    TaskUid,
    Constant(String),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Late {
    InputArtifact(String, Aspect),
    OutputArtifact(String, Aspect),
    OutputFile(String),
    ExecutorInput,
    ExecutorOutput,
    PodName,
    Retries,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Aspect {
    Whole,
    Path,
    Uri,
    Metadata(Option<String>),
}

impl Hole {
    fn describe(&self) -> String {
        match self {
            Self::Input(name) | Self::Global(name) => format!("the input `{name}`"),
            Self::Late(Late::InputArtifact(name, _)) => format!("the artifact `{name}`"),
            _ => "a placeholder's value".into(),
        }
    }
}

pub(crate) type Fill<'a> = &'a dyn Fn(&Hole) -> Found;

/// As `fill`, until all that it has given is too much.
pub(crate) fn bounded(fill: impl Fn(&Hole) -> Found) -> impl Fn(&Hole) -> Found {
    let copies = Copies::default();
    move |hole| {
        let value = fill(hole)?;
        copies.count(&value).map(|()| value)
    }
}

/// Gives the hole that the text between `{{` and `}}` stands for, or None if it is plain text.
pub(crate) type Lookup<'a> = &'a dyn Fn(&str) -> Option<Hole>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Part {
    Text(String),
    Hole(Hole),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Template(pub Vec<Part>);

impl Template {
    pub fn parse(text: &str, lookup: Lookup<'_>) -> Self {
        let (mut parts, mut done, mut from) = (Vec::new(), 0, 0);
        while let Some(start) = text[from..].find("{{").map(|found| from + found) {
            from = start + 1;
            let rest = &text[start + 2..];
            let end = (rest.bytes().take(LONGEST_PLACEHOLDER)).position(|b| b"{}".contains(&b));
            let Some(end) = end.filter(|end| rest[*end..].starts_with("}}")) else {
                continue;
            };
            if let Some(hole) = lookup(rest[..end].trim()) {
                if done < start {
                    parts.push(Part::Text(text[done..start].into()));
                }
                parts.push(Part::Hole(hole));
                done = start + end + 4;
                from = done;
            }
        }
        if done < text.len() {
            parts.push(Part::Text(text[done..].into()));
        }
        Self(parts)
    }

    pub fn fixed(text: impl Into<String>) -> Self {
        Self(vec![Part::Text(text.into())])
    }

    pub fn holes(&self) -> impl Iterator<Item = &Hole> {
        self.0.iter().filter_map(|part| match part {
            Part::Hole(hole) => Some(hole),
            Part::Text(_) => None,
        })
    }

    pub fn render(&self, fill: Fill<'_>) -> Result<String, Gap> {
        let mut out = String::new();
        for part in &self.0 {
            match part {
                Part::Text(text) => out += text,
                Part::Hole(hole) => out += &value::text(&*fill(hole)?),
            }
            if out.len() > MOST_TEXT {
                let most = MOST_TEXT >> 20;
                return Err(Gap::Wrong(format!(
                    "the text is longer than {most} MiB; pass large data as an artifact"
                )));
            }
        }
        Ok(out)
    }
}

/// Keeps Kubernetes from expanding anything in `text`.
pub(crate) fn escape(text: &str) -> String {
    text.replace('$', "$$")
}

/// One word of a container's command, or the value of a variable.
pub(crate) fn word<'a>(
    parts: impl IntoIterator<Item = &'a Part>,
    fill: Fill<'_>,
) -> Result<String, Gap> {
    let (mut out, mut own_from, mut bytes) = (String::new(), 0, 0);
    let mut largest: Option<(usize, &Hole)> = None;
    for part in parts {
        match part {
            Part::Text(text) => {
                out += text;
                bytes += text.len() - text.matches("$$").count();
            }
            Part::Hole(hole) => {
                let value = fill(hole)?;
                let text = value::text(&value);
                if text.contains('\0') {
                    return Err(Gap::Wrong(format!(
                        "{} holds a NUL byte, which no argument or variable can; pass it as an artifact",
                        hole.describe()
                    )));
                }
                largest = largest.max(Some((text.len(), hole)));
                bytes += text.len();
                close_reference(&mut out, own_from);
                out += &escape(&text);
                own_from = out.len();
            }
        }
        if bytes >= WORD_LIMIT {
            let cause = largest.map_or("the step's own text".into(), |(_, it)| it.describe());
            return Err(Gap::Wrong(too_long(&cause, bytes)));
        }
    }
    Ok(out)
}

pub(crate) fn too_long(cause: &str, bytes: usize) -> String {
    format!(
        "{cause} makes an argument or variable of {bytes} bytes, and a process takes less than 128 KiB in one; pass it as an artifact"
    )
}

/// A `$` or `$(` left open in `out[from..]` would swallow the value that comes next.
fn close_reference(out: &mut String, mut from: usize) {
    while let Some(start) = out[from..].find('$').map(|found| from + found) {
        let after = &out[start + 1..];
        let length = match after.bytes().next() {
            Some(b'$') => Some(1),
            Some(b'(') => after.find(')'),
            Some(_) => Some(0),
            None => None,
        };
        let Some(length) = length else {
            let open = out.split_off(start);
            return out.push_str(&escape(&open));
        };
        from = start + 1 + length;
    }
}

/// A JSON value with holes.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Shape {
    Fixed(Arc<Value>),
    /// The hole's value, whatever its type.
    Whole(Hole),
    Text(Template),
    /// Text that Kubernetes will expand.
    Word(Template),
    /// Written without quotes: the value is read as JSON if it is that.
    Bare(Hole),
    List(Vec<Shape>),
    Map(Vec<(Template, Shape)>),
}

impl Shape {
    pub fn of(value: &Value, lookup: Lookup<'_>) -> Self {
        match value {
            _ if !value::mentions(value, "{{") => Self::fixed(value.clone()),
            Value::Array(items) => {
                Self::List(items.iter().map(|it| Self::of(it, lookup)).collect())
            }
            Value::Object(fields) => Self::Map(
                (fields.iter())
                    .map(|(key, field)| (Template::parse(key, lookup), Self::of(field, lookup)))
                    .collect(),
            ),
            other => Self::Text(Template::parse(&value::text(other), lookup)),
        }
    }

    pub fn fixed(value: impl Into<Value>) -> Self {
        Self::Fixed(Arc::new(value.into()))
    }

    pub fn map<'a>(fields: impl IntoIterator<Item = (&'a str, Shape)>) -> Self {
        let fields = fields.into_iter();
        Self::Map(fields.map(|(key, it)| (Template::fixed(key), it)).collect())
    }

    pub fn holes(&self) -> Vec<&Hole> {
        match self {
            Self::Fixed(_) => Vec::new(),
            Self::Whole(hole) | Self::Bare(hole) => vec![hole],
            Self::Text(template) | Self::Word(template) => template.holes().collect(),
            Self::List(items) => items.iter().flat_map(Self::holes).collect(),
            Self::Map(fields) => (fields.iter())
                .flat_map(|(key, field)| key.holes().chain(field.holes()))
                .collect(),
        }
    }

    /// Visits what has holes at `path`, where `*` is each item of a list.
    pub fn at(&mut self, path: &[&str], visit: &mut dyn FnMut(&mut Shape)) {
        match (self, path) {
            (shape, []) => visit(shape),
            (Self::List(items), ["*", rest @ ..]) => {
                items.iter_mut().for_each(|item| item.at(rest, visit));
            }
            (Self::Map(fields), [name, rest @ ..]) => {
                let name = Template::fixed(*name);
                for (_, field) in fields.iter_mut().filter(|(key, _)| *key == name) {
                    field.at(rest, visit);
                }
            }
            _ => {}
        }
    }

    pub fn share(&self, fill: Fill<'_>) -> Found {
        match self {
            Self::Fixed(value) => Ok(value.clone()),
            Self::Whole(hole) => fill(hole),
            Self::Text(Template(parts)) if let [Part::Hole(hole)] = parts.as_slice() => {
                let value = fill(hole)?;
                Ok(match value.is_string() {
                    true => value,
                    false => Arc::new(value::text(&value).into()),
                })
            }
            _ => self.render(fill).map(Arc::new),
        }
    }

    pub fn render(&self, fill: Fill<'_>) -> Result<Value, Gap> {
        self.filled(&bounded(fill))
    }

    fn filled(&self, fill: Fill<'_>) -> Result<Value, Gap> {
        Ok(match self {
            Self::Fixed(value) => (**value).clone(),
            Self::Whole(hole) => Arc::unwrap_or_clone(fill(hole)?),
            Self::Text(template) => template.render(fill)?.into(),
            Self::Word(template) => word(&template.0, fill)?.into(),
            Self::Bare(hole) => {
                let value = fill(hole)?;
                let text = value::text(&value);
                serde_json::from_str(&text).unwrap_or_else(|_| text.into())
            }
            Self::List(items) => {
                (items.iter().map(|item| item.filled(fill))).collect::<Result<_, _>>()?
            }
            Self::Map(fields) => (fields.iter())
                .map(|(key, field)| Ok((key.render(fill)?, field.filled(fill)?)))
                .collect::<Result<Map<_, _>, Gap>>()?
                .into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn filled(text: &str, value: &str) -> Result<String, Gap> {
        let template =
            Template::parse(text, &|name| (name == "x").then(|| Hole::Input("x".into())));
        word(&template.0, &|_| Ok(Arc::new(value.into())))
    }

    #[test]
    fn values_are_escaped_and_the_template_is_left_alone() {
        for (text, value, expected) in [
            ("$(HOME) $$ {{x}}", "$(HOME)", "$(HOME) $$ $$(HOME)"),
            ("{{ x }}{{x}}", "{{x}}", "{{x}}{{x}}"),
            ("{{{x}}} {{y}} {{", "1", "{1} {{y}} {{"),
            ("${{x}}", "(HOME)", "$$(HOME)"),
            ("$${{x}}", "a", "$$a"),
            ("$(cat {{x}})", "a$b", "$$(cat a$$b)"),
            ("é$é{{x}}", "é", "é$éé"),
        ] {
            assert_eq!(filled(text, value).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn a_word_that_cannot_be_executed_names_its_input() {
        assert!(filled("{{x}}", &"$".repeat(WORD_LIMIT - 1)).is_ok());
        for (value, expected) in [("a".repeat(WORD_LIMIT), "128 KiB"), ("\0".into(), "NUL")] {
            let message = String::from(filled("{{x}}", &value).unwrap_err());
            assert!(message.contains("`x`") && message.contains(expected));
        }
    }
}
