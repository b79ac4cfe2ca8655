//! Reads YAML or JSON into values that remember their lines and their spelling.
//!
//! Invariants:
//! - Aliases are measured before they are expanded, so a small file cannot fill memory.
//! - A bare `1e-4` or `007` keeps its text, for fields that turn out to hold strings.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_json::{Map, Number, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

use crate::FieldPath;
use crate::problem::Segment;

/// The most bytes that a file may hold, with its aliases expanded.
pub const MOST_BYTES: usize = 16 << 20;
const MOST_VALUES: usize = 1_000_000;
const MOST_DEPTH: usize = 64;

/// Text that cannot be read at all.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}; {help}")]
pub struct SyntaxError {
    pub line: usize,
    pub message: String,
    pub help: &'static str,
}

/// One document of a file.
#[derive(Debug)]
pub struct Document(Rc<Node>);

#[derive(Debug)]
struct Node {
    line: usize,
    size: Size,
    content: Content,
}

#[derive(Debug)]
enum Content {
    Bare(String),
    Text(String),
    List(Vec<Rc<Node>>),
    Map(Vec<Entry>),
}

#[derive(Clone, Debug)]
struct Entry {
    key: Rc<str>,
    line: usize,
    value: Rc<Node>,
}

/// What a node amounts to once expanded.
#[derive(Clone, Copy, Debug, Default)]
struct Size {
    values: usize,
    bytes: usize,
    depth: usize,
}

/// Every document in `text` that is not empty.
pub fn parse(text: &str) -> Result<Vec<Document>, SyntaxError> {
    let mut builder = Builder::default();
    for event in Parser::new_from_str(text) {
        let (event, span) = event.map_err(|error| SyntaxError {
            line: error.marker().line(),
            message: error.info(),
            help: "indent with spaces, and quote values that hold `: `, `#` or brackets",
        })?;
        builder.take(event, span.start.line())?;
    }
    Ok(builder.documents)
}

impl Document {
    pub fn to_value(&self) -> Value {
        self.0.to_value()
    }

    /// The line of `path`, or of its nearest ancestor that the document has.
    pub fn line(&self, path: &FieldPath) -> usize {
        self.walk(path).0
    }

    /// The text at `path`, if it was written without quotes.
    pub fn bare(&self, path: &FieldPath) -> Option<&str> {
        match &self.walk(path).1?.content {
            Content::Bare(text) => Some(text),
            _ => None,
        }
    }

    fn walk(&self, path: &FieldPath) -> (usize, Option<&Node>) {
        let (mut line, mut node) = (self.0.line, &*self.0);
        for segment in &path.0 {
            let next = match (segment, &node.content) {
                (Segment::Index(index), Content::List(items)) => {
                    items.get(*index).map(|item| (item.line, &**item))
                }
                (Segment::Key(key), Content::Map(entries)) => entries
                    .binary_search_by(|entry| (*entry.key).cmp(key))
                    .ok()
                    .map(|found| (entries[found].line, &*entries[found].value)),
                _ => None,
            };
            match next {
                Some(found) => (line, node) = found,
                None => return (line, None),
            }
        }
        (line, Some(node))
    }
}

impl Node {
    fn to_value(&self) -> Value {
        match &self.content {
            Content::Bare(text) => bare_value(text),
            Content::Text(text) => text.as_str().into(),
            Content::List(items) => items.iter().map(|item| item.to_value()).collect(),
            Content::Map(entries) => {
                let fields = entries
                    .iter()
                    .map(|entry| (entry.key.to_string(), entry.value.to_value()));
                fields.collect::<Map<_, _>>().into()
            }
        }
    }
}

/// What an unquoted word means. As in kubectl, a leading zero makes an integer octal.
pub fn bare_value(text: &str) -> Value {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        _ => bare_number(text).map_or_else(|| text.into(), Value::Number),
    }
}

fn bare_number(text: &str) -> Option<Number> {
    let in_radix =
        |(prefix, radix): (&str, u32)| i64::from_str_radix(text.strip_prefix(prefix)?, radix).ok();
    let prefixed = [("0x", 16), ("0o", 8), ("0", 8)]
        .into_iter()
        .find_map(in_radix);
    match prefixed.or_else(|| text.parse().ok()) {
        Some(integer) => Some(integer.into()),
        None => Number::from_f64(text.parse().ok()?),
    }
}

/// A list or a map whose end has not come yet.
struct Open {
    line: usize,
    anchor: usize,
    is_map: bool,
    children: Vec<Rc<Node>>,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, Rc<Node>>,
    total: Size,
    documents: Vec<Document>,
}

impl Builder {
    fn take(&mut self, event: Event<'_>, line: usize) -> Result<(), SyntaxError> {
        let one = Size {
            values: 1,
            bytes: 0,
            depth: 1,
        };
        let is_map = matches!(event, Event::MappingStart { .. });
        match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                let is_text = tag.is_some_and(|tag| tag.is_yaml_core_schema_tag("str"));
                let size = Size {
                    bytes: value.len(),
                    ..one
                };
                let content = match style {
                    ScalarStyle::Plain { .. } if !is_text => Content::Bare(value.into()),
                    _ => Content::Text(value.into()),
                };
                self.charge(size, line)?;
                self.attach(
                    Rc::new(Node {
                        line,
                        size,
                        content,
                    }),
                    anchor_id,
                );
            }
            Event::Alias { anchor_id, .. } => {
                let node = self.anchors.get(&anchor_id).cloned().ok_or(SyntaxError {
                    line,
                    message: "this alias is inside the value that it names".into(),
                    help: "a manifest cannot contain itself",
                })?;
                self.charge(node.size, line)?;
                self.attach(node, 0);
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                self.charge(one, line)?;
                self.open.push(Open {
                    line,
                    anchor: anchor_id,
                    is_map,
                    children: Vec::new(),
                });
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let open = self
                    .open
                    .pop()
                    .expect("the parser ends only what it started");
                let size = open.children.iter().fold(one, |sum, child| Size {
                    values: sum.values + child.size.values,
                    bytes: sum.bytes + child.size.bytes,
                    depth: sum.depth.max(child.size.depth + 1),
                });
                let content = match open.is_map {
                    true => Content::Map(entries(&open.children)?),
                    false => Content::List(open.children),
                };
                self.attach(
                    Rc::new(Node {
                        line: open.line,
                        size,
                        content,
                    }),
                    open.anchor,
                );
            }
            _ => {}
        }
        Ok(())
    }

    fn charge(&mut self, size: Size, line: usize) -> Result<(), SyntaxError> {
        self.total.values += size.values;
        self.total.bytes += size.bytes;
        if self.open.len() + size.depth > MOST_DEPTH {
            let message = format!("values are nested more than {MOST_DEPTH} deep");
            return Err(SyntaxError {
                line,
                message,
                help: "flatten the manifest",
            });
        }
        if self.total.values > MOST_VALUES || self.total.bytes > MOST_BYTES {
            let message = format!(
                "with its aliases expanded, the file holds more than {MOST_VALUES} values or {} MiB",
                MOST_BYTES >> 20
            );
            return Err(SyntaxError {
                line,
                message,
                help: "remove aliases that repeat other aliases",
            });
        }
        Ok(())
    }

    fn attach(&mut self, node: Rc<Node>, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, node.clone());
        }
        match (self.open.last_mut(), &node.content) {
            (Some(parent), _) => parent.children.push(node),
            (None, Content::Bare(text)) if bare_value(text).is_null() => {}
            (None, _) => self.documents.push(Document(node)),
        }
    }
}

/// Pairs up keys and values, applies `<<` merges, and sorts by key.
fn entries(children: &[Rc<Node>]) -> Result<Vec<Entry>, SyntaxError> {
    let (mut own, mut merged) = (Vec::new(), Vec::new());
    let mut keys: HashSet<Rc<str>> = HashSet::new();
    for [key, value] in children.as_chunks().0 {
        let line = key.line;
        let refuse = |message: String, help| SyntaxError {
            line,
            message,
            help,
        };
        match &key.content {
            Content::Bare(text) if text == "<<" => {
                let sources = match &value.content {
                    Content::List(items) => items.as_slice(),
                    _ => std::slice::from_ref(value),
                };
                for source in sources {
                    let Content::Map(entries) = &source.content else {
                        return Err(refuse(
                            "`<<` merges only maps".into(),
                            "give it an alias of a map",
                        ));
                    };
                    merged.extend_from_slice(entries);
                }
            }
            Content::Bare(text) | Content::Text(text) => {
                let key: Rc<str> = text.as_str().into();
                if !keys.insert(key.clone()) {
                    let help = "keep one, or start a new object with a line of `---`";
                    return Err(refuse(format!("`{key}` is given twice"), help));
                }
                own.push(Entry {
                    key,
                    line,
                    value: value.clone(),
                });
            }
            _ => {
                return Err(refuse(
                    "a key is not text".into(),
                    "quote values that start with `{` or `[`",
                ));
            }
        }
    }
    own.extend(
        merged
            .into_iter()
            .filter(|entry| keys.insert(entry.key.clone())),
    );
    own.sort_by(|a, b| a.key.cmp(&b.key));
    Ok(own)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn values(text: &str) -> Vec<Value> {
        parse(text)
            .unwrap()
            .iter()
            .map(Document::to_value)
            .collect()
    }

    #[test]
    fn files_read_the_same_however_they_were_saved() {
        for text in [
            "a: 1\nb: [x, 'y']\n",
            "\u{feff}a: 1\r\nb:\r\n  - x\r\n  - y\r\n",
            "# title\n---\n---\na: 1\n\nb: [x, y]\n---\n",
            "{\n\t\"a\": 1,\n\t\"b\": [\"x\", \"y\"]\n}",
            "<<: {a: 2, b: [x, y]}\na: 1",
        ] {
            assert_eq!(values(text), [json!({"a": 1, "b": ["x", "y"]})], "{text:?}");
        }
    }

    #[test]
    fn bare_words_keep_their_meaning() {
        assert_eq!(
            values("[y, no, 0644, 08, 0, 1e-4, 0.10, nan, inf, '1', !!str 2, true, ~]"),
            [json!([
                "y", "no", 420, 8, 0, 1e-4, 0.1, "nan", "inf", "1", "2", true, null
            ])]
        );
    }

    #[test]
    fn fields_know_their_line_and_spelling() {
        let documents = parse("a: 1\n---\nb:\n  - c: 1e-4\n    d:\n      e: '2'\n").unwrap();
        let (document, item) = (&documents[1], FieldPath::of("b").index(0));
        assert_eq!(document.line(&item.join("d.e")), 6);
        assert_eq!(document.line(&item.join("d.absent")), 5);
        assert_eq!(document.bare(&item.child("c")), Some("1e-4"));
        assert_eq!(document.bare(&item.join("d.e")), None);
    }

    #[test]
    fn hostile_files_are_refused_with_a_line() {
        let mut bomb = String::from("a0: &a0 [x, x, x, x, x, x, x, x, x]\n");
        let mut ladder = String::from("a0: &a0 x\n");
        for level in 1..80 {
            let alias = format!("*a{}", level - 1);
            bomb += &format!("a{level}: &a{level} [{}]\n", [alias.as_str(); 9].join(", "));
            ladder += &format!("a{level}: &a{level} [{alias}]\n");
        }
        for (text, line, expected) in [
            (bomb.as_str(), 7, "aliases expanded"),
            (ladder.as_str(), 64, "nested"),
            (&"[".repeat(70), 1, ""),
            ("a: &a [*a]", 1, "inside the value"),
            ("a: 1\na: 2", 2, "given twice"),
            ("a: {{b}}", 1, "not text"),
            ("a:\n\tb: 1", 2, "tab"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(
                error.line == line && error.message.contains(expected),
                "{error}"
            );
        }
    }
}
