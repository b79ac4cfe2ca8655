//! What a JSON Schema asks of a value, in a twentieth of its memory.

use std::ops::RangeInclusive;

use serde_json::Value;

pub(super) struct Shapes {
    pub root: Shape,
    pub definitions: Vec<Shape>,
}

pub(super) enum Shape {
    Any,
    /// A place in the definitions.
    Defined(usize),
    /// Sorted by name.
    Fields(Vec<(String, Shape)>),
    /// Any keys, with values of this shape. Without one, even null passes.
    Map(Option<Box<Shape>>),
    List(Box<Shape>),
    Text,
    Choice(Vec<String>),
    Time,
    Base64,
    Quantity,
    Integer(RangeInclusive<i64>),
    IntegerOrText,
    Number,
    Boolean,
}

impl Shapes {
    pub fn of(schema: &Value) -> Self {
        let definitions = Vec::from_iter(schema["$defs"].as_object().into_iter().flatten());
        let names = Vec::from_iter(definitions.iter().map(|(name, _)| name.as_str()));
        let define = |(name, definition): (&String, &Value)| match name.rsplit_once('.') {
            Some((_, "Quantity")) => Shape::Quantity,
            Some((_, "IntOrString")) => Shape::IntegerOrText,
            _ => Shape::of_type(definition, &names),
        };
        Self {
            root: Shape::of(schema, &names),
            definitions: definitions.iter().copied().map(define).collect(),
        }
    }
}

impl Shape {
    fn of(schema: &Value, names: &[&str]) -> Self {
        // An optional field is one of its own schema and null.
        let schema = schema["anyOf"].get(0).unwrap_or(schema);
        let name = (schema["$ref"].as_str()).and_then(|path| path.strip_prefix("#/$defs/"));
        match names.iter().position(|known| Some(*known) == name) {
            Some(place) => Self::Defined(place),
            None => Self::of_type(schema, names),
        }
    }

    fn of_type(schema: &Value, names: &[&str]) -> Self {
        let inner = |schema| Self::of(schema, names);
        let format = schema["format"].as_str();
        // An optional field's type is a list that ends in "null".
        match schema["type"].as_str().or(schema["type"][0].as_str()) {
            Some("object") => match schema["properties"].as_object() {
                Some(fields) => {
                    let fields = fields
                        .iter()
                        .map(|(key, field)| (key.clone(), inner(field)));
                    let mut fields = Vec::from_iter(fields);
                    fields.sort_by(|one, other| one.0.cmp(&other.0));
                    Self::Fields(fields)
                }
                None => {
                    let values = Some(&schema["additionalProperties"]).filter(|it| it.is_object());
                    Self::Map(values.map(inner).map(Box::new))
                }
            },
            Some("array") => Self::List(Box::new(inner(&schema["items"]))),
            Some("string") => match (schema["enum"].as_array(), format) {
                (Some(words), _) => Self::Choice(
                    words
                        .iter()
                        .filter_map(Value::as_str)
                        .map(String::from)
                        .collect(),
                ),
                (_, Some("date-time")) => Self::Time,
                (_, Some("byte")) => Self::Base64,
                _ => Self::Text,
            },
            Some("integer") => Self::Integer(match format {
                Some("int64") => i64::MIN + 1..=i64::MAX - 1,
                Some("uint32") => 0..=u32::MAX.into(),
                Some("uint64") => 0..=i32::MAX.into(),
                _ => INT32,
            }),
            Some("number") => Self::Number,
            Some("boolean") => Self::Boolean,
            _ => Self::Any,
        }
    }
}

pub(super) const INT32: RangeInclusive<i64> = i32::MIN as i64..=i32::MAX as i64;
