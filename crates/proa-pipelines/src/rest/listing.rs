//! Filtering, sorting and paging of views, in memory that depends only on the page's size.
//!
//! A page's token names its last item, so what is added or removed meanwhile repeats nothing.

use std::cmp::Ordering;

use axum::Json;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use proa_api::choices;
use proa_api::json::text_of;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::{Answer, Call, Outcome, invalid};

const DEFAULT_SIZE: usize = 20;
const MOST_SIZE: usize = 200;
const MOST_PREDICATES: usize = 100;

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Equal,
    Unequal,
    Above,
    AtLeast,
    Below,
    AtMost,
    In,
    Contains,
}

/// Names and numbers, as protobuf has them.
const OPERATIONS: [(&str, u64, Operation); 8] = [
    ("EQUALS", 1, Operation::Equal),
    ("NOT_EQUALS", 2, Operation::Unequal),
    ("GREATER_THAN", 3, Operation::Above),
    ("GREATER_THAN_EQUALS", 5, Operation::AtLeast),
    ("LESS_THAN", 6, Operation::Below),
    ("LESS_THAN_EQUALS", 7, Operation::AtMost),
    ("IN", 8, Operation::In),
    ("IS_SUBSTRING", 9, Operation::Contains),
];

/// A view's fields that may be filtered and sorted by. The first is its ID.
pub type Keys = &'static [&'static str];

pub struct Listing {
    keys: Keys,
    predicates: Vec<Predicate>,
    order: Order,
    after: Option<Rank>,
    size: usize,
    total: usize,
    kept: Vec<(Rank, Value)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Order {
    key: String,
    descends: bool,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Scalar {
    Time(Timestamp),
    Text(String),
}

/// The sorted field, then the time of creation and the ID.
type Rank = [Scalar; 3];

struct Predicate {
    key: &'static str,
    operation: Operation,
    values: Vec<Scalar>,
}

impl Listing {
    pub fn new(call: &Call, keys: Keys) -> Outcome<Self> {
        let asked = |name| call.argument(name);
        Self::parse(
            keys,
            asked("filter"),
            asked("sort_by"),
            asked("page_size"),
            asked("page_token"),
        )
    }

    fn parse(
        keys: Keys,
        filter: Option<&str>,
        sort: Option<&str>,
        size: Option<&str>,
        token: Option<&str>,
    ) -> Outcome<Self> {
        let sort: Vec<&str> = sort.unwrap_or("created_at").split_whitespace().collect();
        let (key, descends) = match sort[..] {
            [key] => (key, false),
            [key, way] if way.eq_ignore_ascii_case("asc") => (key, false),
            [key, way] if way.eq_ignore_ascii_case("desc") => (key, true),
            _ => {
                return Err(invalid(
                    "`sort_by` is a field, then perhaps `asc` or `desc`",
                ));
            }
        };
        let key = known(keys, key)?.into();
        let mut order = Order { key, descends };
        let mut after = None;
        if let Some(token) = token {
            let read = URL_SAFE_NO_PAD
                .decode(token)
                .ok()
                .and_then(|json| serde_json::from_slice(&json).ok());
            (order, after) =
                read.ok_or_else(|| invalid("`page_token` is not one that proa gave"))?;
        }
        let size = match size.map(str::parse) {
            None | Some(Ok(0)) => DEFAULT_SIZE,
            Some(Ok(size)) => MOST_SIZE.min(size),
            Some(Err(_)) => {
                return Err(invalid(
                    "`page_size` must be a whole number, and not negative",
                ));
            }
        };
        Ok(Self {
            keys,
            predicates: filter.map_or(Ok(Vec::new()), |filter| predicates(keys, filter))?,
            order,
            after,
            size,
            total: 0,
            kept: Vec::new(),
        })
    }

    pub fn offer(&mut self, view: Value) {
        if !self
            .predicates
            .iter()
            .all(|predicate| predicate.holds(&view))
        {
            return;
        }
        self.total += 1;
        let rank =
            [self.order.key.as_str(), "created_at", self.keys[0]].map(|key| field(&view, key));
        if self
            .after
            .as_ref()
            .is_none_or(|after| self.order.compare(&rank, after).is_gt())
        {
            self.kept.push((rank, view));
        }
        if self.kept.len() > 2 * MOST_SIZE {
            self.trim();
        }
    }

    /// The page, with its items under `plural`.
    pub fn answer(mut self, plural: &str) -> Answer {
        self.trim();
        let mut page = json!({"total_size": self.total});
        if self.kept.len() > self.size {
            self.kept.pop();
            let token = json!((&self.order, self.kept.last().map(|(rank, _)| rank)));
            page["next_page_token"] = URL_SAFE_NO_PAD.encode(token.to_string()).into();
        }
        // The clients take an absent list for "none", and some trip over an empty one.
        if !self.kept.is_empty() {
            page[plural] = self.kept.into_iter().map(|(_, view)| view).collect();
        }
        Ok(Json(page))
    }

    fn trim(&mut self) {
        self.kept.sort_by(|(a, _), (b, _)| self.order.compare(a, b));
        self.kept.truncate(self.size + 1);
    }
}

impl Order {
    fn compare(&self, a: &Rank, b: &Rank) -> Ordering {
        if self.descends { b.cmp(a) } else { a.cmp(b) }
    }
}

impl Predicate {
    fn holds(&self, view: &Value) -> bool {
        let found = field(view, self.key);
        self.values.iter().any(|wanted| match self.operation {
            Operation::Equal | Operation::In => found == *wanted,
            Operation::Unequal => found != *wanted,
            Operation::Above => found > *wanted,
            Operation::AtLeast => found >= *wanted,
            Operation::Below => found < *wanted,
            Operation::AtMost => found <= *wanted,
            Operation::Contains => match (&found, wanted) {
                (Scalar::Text(found), Scalar::Text(part)) => {
                    found.to_lowercase().contains(&part.to_lowercase())
                }
                _ => false,
            },
        })
    }
}

/// Each dialect also takes the other's word for an ID and a name.
fn known(keys: Keys, key: &str) -> Outcome<&'static str> {
    let find = |key: &str| keys.iter().copied().find(|known| *known == key);
    let other = match key {
        "id" => keys[0],
        "name" => "display_name",
        "display_name" => "name",
        "status" => "state",
        "state" => "status",
        _ => key,
    };
    let help = || choices(key, keys.iter().copied());
    (find(key).or(find(other)))
        .ok_or_else(|| invalid(format!("a list cannot go by `{key}`; {}", help())))
}

fn field(view: &Value, key: &str) -> Scalar {
    let text = Some(&view[key])
        .filter(|value| !value.is_null())
        .map(text_of);
    scalar(key, text.unwrap_or_default()).unwrap_or(Scalar::Time(Timestamp::UNIX_EPOCH))
}

/// A time is RFC 3339, or seconds since 1970. States are compared whatever their case.
fn scalar(key: &str, text: String) -> Option<Scalar> {
    match key {
        "state" | "status" => Some(Scalar::Text(text.to_uppercase())),
        _ if key.ends_with("_at") => {
            let seconds = || Timestamp::from_second(text.parse().ok()?).ok();
            text.parse().ok().or_else(seconds).map(Scalar::Time)
        }
        _ => Some(Scalar::Text(text)),
    }
}

fn predicates(keys: Keys, filter: &str) -> Outcome<Vec<Predicate>> {
    const SHAPE: &str = "`filter` is JSON with a list of at most 100 `predicates`";
    let filter: Value =
        serde_json::from_str(filter).map_err(|error| invalid(format!("{SHAPE}: {error}")))?;
    match filter["predicates"].as_array() {
        None if filter == json!({}) => Ok(Vec::new()),
        Some(all) if all.len() <= MOST_PREDICATES => {
            all.iter().map(|one| predicate(keys, one)).collect()
        }
        _ => Err(invalid(SHAPE)),
    }
}

fn predicate(keys: Keys, written: &Value) -> Outcome<Predicate> {
    let key = known(keys, written["key"].as_str().unwrap_or_default())?;
    let asked = written.get("operation").unwrap_or(&written["op"]);
    let operation = OPERATIONS
        .iter()
        .find(|(name, number, _)| asked == name || asked == number);
    let &(_, _, operation) = operation.ok_or_else(|| {
        let help = choices(&text_of(asked), OPERATIONS.map(|(name, ..)| name));
        invalid(format!("the filter's operation {asked} is unknown; {help}"))
    })?;
    let mut fields = written.as_object().into_iter().flatten();
    let value =
        fields.find(|(name, value)| name.to_lowercase().contains("value") && !value.is_null());
    let takes_list = operation == Operation::In;
    let values = match value.map(|(_, value)| (value, value["values"].as_array())) {
        Some((_, Some(list))) if takes_list => list.as_slice(),
        Some((single, None)) if !takes_list && !single.is_object() => std::slice::from_ref(single),
        _ => {
            return Err(invalid(format!(
                "the filter on `{key}` needs one value, or a list of them for IN"
            )));
        }
    };
    let read = |value| {
        scalar(key, text_of(value)).ok_or_else(|| invalid(format!("{value} is not a time")))
    };
    let values = values.iter().map(read).collect::<Outcome<_>>()?;
    Ok(Predicate {
        key,
        operation,
        values,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: Keys = &["run_id", "display_name", "created_at"];

    fn page(filter: Option<&str>, sort: &str, token: Option<&str>) -> Outcome<Value> {
        let mut listing = Listing::parse(KEYS, filter, Some(sort), Some("150"), token)?;
        for id in (0..1000).map(|index| index * 7 % 1000) {
            let created = Timestamp::from_second(id).unwrap();
            listing.offer(json!({"run_id": id.to_string(), "display_name": format!("Run {}", id % 3), "created_at": created}));
        }
        listing.answer("runs").map(|page| page.0)
    }

    #[test]
    fn pages_give_each_item_once_and_in_order() {
        let (mut ids, mut token) = (Vec::new(), None::<String>);
        loop {
            let page = page(None, "created_at desc", token.as_deref()).unwrap();
            ids.extend(
                page["runs"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|run| text_of(&run["run_id"])),
            );
            token = page["next_page_token"].as_str().map(str::to_owned);
            if token.is_none() {
                break;
            }
        }
        assert_eq!(
            ids,
            (0..1000).rev().map(|id| id.to_string()).collect::<Vec<_>>()
        );
    }

    #[test]
    fn filters_take_either_spelling() {
        for (predicate, expected) in [
            (
                r#""operation": 1, "key": "display_name", "stringValue": "Run 1""#,
                Some(333),
            ),
            (
                r#""op": "IS_SUBSTRING", "key": "name", "string_value": "run 0""#,
                Some(334),
            ),
            (
                r#""op": 8, "key": "id", "stringValues": {"values": ["1", "2", "x"]}"#,
                Some(2),
            ),
            (
                r#""op": 6, "key": "created_at", "timestamp_value": "1970-01-01T00:00:10Z""#,
                Some(10),
            ),
            (
                r#""op": 5, "key": "created_at", "longValue": "990""#,
                Some(10),
            ),
            (r#""op": 4, "key": "name", "stringValue": "x""#, None),
            (r#""op": 1, "key": "colour", "stringValue": "x""#, None),
            (r#""op": 1, "key": "name""#, None),
        ] {
            let page = page(
                Some(&format!(r#"{{"predicates": [{{{predicate}}}]}}"#)),
                "name",
                None,
            );
            assert_eq!(
                page.ok().and_then(|page| page["total_size"].as_u64()),
                expected,
                "{predicate}"
            );
        }
    }
}
