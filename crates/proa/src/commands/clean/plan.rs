//! Decides what goes. Work goes whole, with all that it owns, or stays whole.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use kube::ResourceExt;
use proa_api::json::items;
use proa_api::keys;
use proa_pipelines::routes::Footprint;

use crate::follow::ending;
use crate::objects::Object;

/// A kind and a name.
type Name = (String, String);

pub struct Item {
    /// Without its spec and status.
    pub object: Object,
    pub ended: Option<Timestamp>,
    /// After [`Plan::settle`], its bytes include those of the runs that it owns.
    pub footprint: Footprint,
    owner: Option<Name>,
}

pub struct Plan {
    cutoff: Timestamp,
    items: BTreeMap<Name, Item>,
    /// By the work at the top.
    reasons: BTreeMap<Name, String>,
}

impl Plan {
    pub fn new(cutoff: Timestamp) -> Self {
        Self {
            cutoff,
            items: BTreeMap::new(),
            reasons: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, mut object: Object) {
        let stored = &object.stored;
        let owner = stored.owner_references().first().map(|owner| {
            match stored.labels().get(keys::EXPERIMENT_LABEL) {
                Some(experiment) if owner.kind == "Trial" => {
                    ("Experiment".into(), experiment.clone())
                }
                _ => (owner.kind.clone(), owner.name.clone()),
            }
        });
        let ended = ending(&object).and_then(|_| last_change(&object));
        object.stored.data.take();
        let name = (object.kind.kind.into(), object.stored.name_any());
        self.items.insert(
            name,
            Item {
                object,
                ended,
                footprint: Footprint::default(),
                owner,
            },
        );
    }

    /// The outermost owner that is known.
    fn top(&self, name: &Name) -> Name {
        let owner = |name: &&Name| {
            self.items
                .get(*name)?
                .owner
                .as_ref()
                .filter(|owner| self.items.contains_key(*owner))
        };
        // Owners may be written to form a circle.
        std::iter::successors(Some(name), owner)
            .take(64)
            .last()
            .unwrap_or(name)
            .clone()
    }

    /// What another kind owns, such as a Deployment's Pod, is not proa's to remove. A Schedule only starts its runs.
    fn is_old(&self, top: &Name) -> bool {
        self.items.get(top).is_some_and(|item| {
            item.owner
                .as_ref()
                .is_none_or(|(kind, _)| kind == "Schedule")
                && item.ended.is_some_and(|ended| ended <= self.cutoff)
        })
    }

    pub fn spare(&mut self, kind: &str, name: &str, why: String) {
        let top = self.top(&(kind.into(), name.into()));
        if self.is_old(&top) {
            self.reasons.entry(top).or_insert(why);
        }
    }

    pub fn runs_at_risk(&self) -> Vec<Object> {
        let runs = self
            .items
            .iter()
            .filter(|(name, _)| name.0 == "Run" && self.is_old(&self.top(name)));
        runs.map(|(_, run)| run.object.clone()).collect()
    }

    pub fn measure(&mut self, run: &Object, footprint: Footprint) {
        if let Some(item) = self.items.get_mut(&("Run".into(), run.stored.name_any())) {
            item.footprint = footprint;
        }
    }

    /// What goes, and the old work that stays, with the reason.
    pub fn settle(mut self) -> (Vec<Item>, Vec<(Item, String)>) {
        let tops: Vec<(Name, Name)> = self
            .items
            .keys()
            .map(|name| (name.clone(), self.top(name)))
            .collect();
        let by_uid: HashMap<_, _> = tops
            .iter()
            .filter_map(|(name, top)| Some((self.items[name].object.stored.uid()?, top)))
            .collect();
        // What stays may use more work, which then stays too.
        loop {
            let spared_before = self.reasons.len();
            for (name, top) in &tops {
                let item = &self.items[name];
                let stays = |top: &&&Name| !self.is_old(top) || self.reasons.contains_key(**top);
                let user = item
                    .footprint
                    .holders
                    .iter()
                    .filter_map(|uid| by_uid.get(uid))
                    .find(stays);
                let why = match user {
                    Some(user) => format!("{} uses its results", self.items[*user].object.title()),
                    None if item.ended.is_none() => {
                        format!("{} has not ended", item.object.title())
                    }
                    None => continue,
                };
                self.spare(&top.0, &top.1, why);
            }
            if self.reasons.len() == spared_before {
                break;
            }
        }
        let mut bytes = HashMap::<&Name, u64>::new();
        for (name, top) in &tops {
            *bytes.entry(top).or_default() += self.items[name].footprint.bytes;
        }
        let (mut doomed, mut kept) = (Vec::new(), Vec::new());
        for (name, _) in tops.iter().filter(|(name, top)| name == top) {
            if self.is_old(name)
                && let Some(mut item) = self.items.remove(name)
            {
                item.footprint.bytes = bytes[name];
                match self.reasons.remove(name) {
                    Some(why) => kept.push((item, why)),
                    None => doomed.push(item),
                }
            }
        }
        (doomed, kept)
    }
}

fn last_change(object: &Object) -> Option<Timestamp> {
    let status = &object.stored.data["status"];
    let times = items(&status["conditions"])
        .map(|one| &one["lastTransitionTime"])
        .chain([&status["completionTime"]]);
    let times = times.filter_map(|time| time.as_str()?.parse().ok());
    times
        .chain(object.stored.creation_timestamp().map(|time| time.0))
        .max()
}
