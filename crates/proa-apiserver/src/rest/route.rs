//! What a path names.

use serde_json::Value;

use super::{discovery, openapi};
use crate::kinds::{Kind, Subresource, kinds};
use crate::status::Failure;
use crate::store::{Stored, Transaction};

pub(super) enum Route {
    /// A description of the server.
    Document(Value),
    Objects(Target),
}

#[derive(Clone)]
pub(super) struct Target {
    pub kind: &'static Kind,
    pub namespace: Option<String>,
    /// Empty for a collection.
    pub name: String,
    pub subresource: Option<Subresource>,
}

impl Route {
    pub fn of(path: &str) -> Option<Self> {
        let segments: Vec<&str> = path
            .split('/')
            .filter(|segment| !segment.is_empty())
            .collect();
        let document = match *segments {
            ["version"] => discovery::version(),
            ["api"] => discovery::core_versions(),
            ["apis"] => discovery::groups(),
            ["apis", group] => discovery::group(group)?,
            ["api", version] => discovery::resources("", version)?,
            ["apis", group, version] => discovery::resources(group, version)?,
            ["openapi", "v3"] => openapi::index(),
            ["openapi", "v3", "api", version] => openapi::document("", version)?,
            ["openapi", "v3", "apis", group, version] => openapi::document(group, version)?,
            ["api", version, ref rest @ ..] => {
                return Target::of("", version, rest).map(Self::Objects);
            }
            ["apis", group, version, ref rest @ ..] => {
                return Target::of(group, version, rest).map(Self::Objects);
            }
            _ => return None,
        };
        Some(Self::Document(document))
    }
}

impl Target {
    fn of(group: &str, version: &str, segments: &[&str]) -> Option<Self> {
        let (namespace, rest) = match segments {
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some(*namespace), rest),
            rest => (None, rest),
        };
        let (plural, name, subresource) = match *rest {
            [plural] => (plural, "", None),
            [plural, name] => (plural, name, None),
            [plural, name, subresource] => (plural, name, Some(subresource)),
            _ => return None,
        };
        let kind = kinds()
            .find(|kind| (kind.plural, kind.group, kind.version) == (plural, group, version))?;
        let subresource = match subresource {
            Some(wanted) => Some(
                *kind
                    .subresources
                    .iter()
                    .find(|known| known.name() == wanted)?,
            ),
            None => None,
        };
        let spans_namespaces = namespace.is_none() && name.is_empty();
        (spans_namespaces || namespace.is_some() == kind.namespaced).then(|| Self {
            kind,
            namespace: namespace.map(String::from),
            name: name.into(),
            subresource,
        })
    }

    pub fn key(&self) -> String {
        self.kind
            .key(self.namespace.as_deref().unwrap_or_default(), &self.name)
    }

    pub fn not_found(&self) -> Failure {
        Failure::not_found(self.kind, &self.name)
    }

    pub fn find(&self, transaction: &Transaction) -> Result<Stored, Failure> {
        transaction
            .get(&self.key())?
            .ok_or_else(|| self.not_found())
    }

    /// Refuses unless `object` has the UID and resourceVersion that `expected` names, where it does.
    pub fn check_preconditions(&self, expected: &Value, object: &Value) -> Result<(), Failure> {
        for (field, why) in [
            (
                "uid",
                "it was deleted, and this is another object with its name",
            ),
            (
                "resourceVersion",
                "the object has been modified; read it again, and repeat the change",
            ),
        ] {
            if expected[field]
                .as_str()
                .is_some_and(|wanted| !wanted.is_empty() && object["metadata"][field] != wanted)
            {
                return Err(Failure::conflict(self.kind, &self.name, why));
            }
        }
        Ok(())
    }
}
