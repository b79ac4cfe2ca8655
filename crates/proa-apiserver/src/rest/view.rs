//! The form in which objects are sent: whole, as metadata, or as a table's rows.

use bytes::Bytes;
use serde_json::{Value, json};

use super::JSON;
use super::options::Options;
use crate::kinds::Kind;
use crate::object::Json;
use crate::selector::Metadata;
use crate::status::{Failure, Result};
use crate::store::Record;

const META: &str = "meta.k8s.io/v1";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum View {
    Object,
    Metadata,
    Table(Attached),
}

/// How much of its object a row carries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Attached {
    Nothing,
    Metadata,
    Object,
}

impl View {
    /// Takes the first form in `accept` that is served.
    pub fn negotiate(accept: &str, options: &Options) -> Result<Self> {
        for choice in accept.split(',') {
            let mut parts = choice.split(';').map(str::trim);
            if !matches!(parts.next(), Some("" | JSON | "application/*" | "*/*")) {
                continue;
            }
            let is_v1 = parts.clone().any(|part| part == "v=v1");
            match parts.find_map(|part| part.strip_prefix("as=")) {
                None => return Ok(Self::Object),
                Some("PartialObjectMetadata" | "PartialObjectMetadataList") if is_v1 => {
                    return Ok(Self::Metadata);
                }
                Some("Table") if is_v1 => {
                    return Ok(Self::Table(
                        match options.choice("includeObject", &["None", "Metadata", "Object"])? {
                            "None" => Attached::Nothing,
                            "Object" => Attached::Object,
                            _ => Attached::Metadata,
                        },
                    ));
                }
                Some(_) => {}
            }
        }
        Err(Failure::not_acceptable(accept))
    }

    /// One object as a whole answer, or as the subject of a watch event.
    pub fn one(self, kind: &Kind, record: &Record) -> Result<Bytes> {
        let item = self.item(kind, record)?;
        Ok(match self {
            Self::Table(_) => {
                let start = self.list_start(
                    kind,
                    json!({"resourceVersion": record.revision.to_string()}),
                );
                [start.as_bytes(), &item, LIST_END].concat().into()
            }
            _ => item,
        })
    }

    /// One object as an item of a list.
    pub fn item(self, kind: &Kind, record: &Record) -> Result<Bytes> {
        let item = match self {
            Self::Object => return Ok(record.json.clone()),
            Self::Metadata => {
                let object: Metadata =
                    serde_json::from_slice(&record.json).map_err(|error| record.damaged(error))?;
                partial(object.metadata)
            }
            Self::Table(attached) => {
                let mut object = record.parse()?;
                let mut row = json!({"cells": kind.columns.iter().map(|column| column.text(&object)).collect::<Value>()});
                match attached {
                    Attached::Nothing => {}
                    Attached::Metadata => {
                        row.set("object", partial(object.child("metadata").take()))
                    }
                    Attached::Object => row.set("object", object),
                }
                row
            }
        };
        Ok(item.to_string().into())
    }

    /// A list up to its first item. [`LIST_END`] closes it.
    pub fn list_start(self, kind: &Kind, metadata: Value) -> String {
        let (mut list, items) = match self {
            Self::Object => (
                json!({"apiVersion": kind.api_version(), "kind": format!("{}List", kind.kind)}),
                "items",
            ),
            Self::Metadata => (
                json!({"apiVersion": META, "kind": "PartialObjectMetadataList"}),
                "items",
            ),
            Self::Table(_) => (
                json!({"apiVersion": META, "kind": "Table", "columnDefinitions": definitions(kind)}),
                "rows",
            ),
        };
        list.set("metadata", metadata);
        let mut text = list.to_string();
        text.pop();
        format!("{text},\"{items}\":[")
    }

    /// An object that says only how far a watch has come.
    pub fn bookmark(self, kind: &Kind, revision: u64) -> Value {
        let metadata = json!({"resourceVersion": revision.to_string()});
        match self {
            Self::Object => {
                json!({"apiVersion": kind.api_version(), "kind": kind.kind, "metadata": metadata})
            }
            Self::Metadata => partial(metadata),
            Self::Table(_) => {
                json!({"apiVersion": META, "kind": "Table", "metadata": metadata, "rows": []})
            }
        }
    }
}

pub(super) const LIST_END: &[u8] = b"]}";

fn partial(metadata: Value) -> Value {
    let mut object = json!({"apiVersion": META, "kind": "PartialObjectMetadata"});
    object.set("metadata", metadata);
    object
}

fn definitions(kind: &Kind) -> Value {
    let definition = |column: &crate::columns::Column| {
        json!({
            "name": column.name,
            "type": "string",
            "format": if column.name == "Name" { "name" } else { "" },
            "description": "",
            "priority": u8::from(column.wide),
        })
    };
    kind.columns.iter().map(definition).collect()
}
