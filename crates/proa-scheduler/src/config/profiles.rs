//! Works out which plugins a profile runs at each point, and in what order.

use std::collections::HashMap;
use std::sync::Arc;

use proa_api::{FieldPath, Problems, choices};
use proa_placement::{Catalog, ExtensionPoint, Plugin, PluginMetrics, Profile, ProfileBuilder};
use serde_json::{Map, Value};

use super::file::{self, File, PluginSet};
use super::{API_VERSION, DEFAULT_NAME, Site};

/// With one node they could only keep Pods waiting for ever.
const FOR_SEVERAL_NODES: [&str; 2] = ["PodTopologySpread", "InterPodAffinity"];

type Weighted<'a> = (&'a str, u32);

pub(super) fn read(
    file: &File,
    site: Site,
    catalog: &Catalog,
    problems: &mut Problems,
) -> Vec<ProfileBuilder> {
    let sole = [file::Profile::default()];
    let written = if file.profiles.is_empty() {
        &sole[..]
    } else {
        &file.profiles
    };
    let shared = percentage(
        file.percentage_of_nodes_to_score,
        &FieldPath::root(),
        problems,
    );
    let (mut builders, mut names, mut sorter) = (Vec::new(), Vec::new(), None);
    for (index, profile) in written.iter().enumerate() {
        let at = FieldPath::of("profiles").index(index);
        let name = profile
            .scheduler_name
            .as_deref()
            .unwrap_or(if written.len() == 1 { DEFAULT_NAME } else { "" });
        if name.is_empty() || names.contains(&name) {
            problems.error(
                at.child("schedulerName"),
                "the profile has no name of its own",
                "give each a different `schedulerName`",
            );
        }
        names.push(name);
        let percentage = percentage(profile.percentage_of_nodes_to_score, &at, problems).or(shared);
        let mut builder =
            Profile::builder(name).percentage_of_nodes_to_score(percentage.unwrap_or(0));
        let Some(enabled) = enabled_plugins(profile, &at, site, catalog, problems) else {
            continue;
        };
        for (point, plugin, weight) in enabled {
            if point == ExtensionPoint::QueueSort {
                let own = (
                    plugin.name(),
                    profile
                        .plugin_config
                        .iter()
                        .find(|one| one.name == plugin.name()),
                );
                if index > 0 && sorter.is_some_and(|first| first != own) {
                    problems.error(
                        at.join("plugins.queueSort"),
                        "the profiles share one queue, but sort it differently",
                        "give all the same QueueSort plugin and `args`",
                    );
                }
                sorter.get_or_insert(own);
            }
            builder = builder.plugin_at(point, plugin, weight);
        }
        match builder.clone().build(&PluginMetrics::default()) {
            Ok(_) => builders.push(builder),
            Err(error) => {
                let text = error.to_string();
                let (message, help) = text.split_once("; ").unwrap_or((&text, ""));
                problems.error(at.child("plugins"), message, help);
            }
        }
    }
    builders
}

fn percentage(written: Option<u32>, at: &FieldPath, problems: &mut Problems) -> Option<u8> {
    if written? > 100 {
        problems.error(
            at.child("percentageOfNodesToScore"),
            "this is over 100",
            "use 1 to 100, or 0 to let the cluster's size decide",
        );
    }
    Some(written?.min(100) as u8)
}

type Enabled = Vec<(ExtensionPoint, Arc<dyn Plugin>, u32)>;

/// None if a plugin cannot be made.
fn enabled_plugins(
    profile: &file::Profile,
    at: &FieldPath,
    site: Site,
    catalog: &Catalog,
    problems: &mut Problems,
) -> Option<Enabled> {
    let mut found = check_names(profile, at, catalog);
    let (points, everywhere) = (
        profile.plugins.points(),
        multi_point(&profile.plugins.multi_point, site),
    );
    let own = points
        .iter()
        .flat_map(|(_, _, set)| &set.enabled)
        .map(|entry| &*entry.name);
    let configured = profile.plugin_config.iter().map(|one| &*one.name);
    let mut made = HashMap::new();
    for name in everywhere
        .iter()
        .map(|(name, _)| *name)
        .chain(own)
        .chain(configured)
    {
        made.entry(name)
            .or_insert_with(|| make(name, profile, at, catalog, &mut found));
    }
    let is_sound = !found.has_errors();
    problems.extend(found);
    let plugin = |name: &str| made[name].as_ref().expect("no plugin was refused");
    let mut enabled = Enabled::new();
    for (point, _, set) in is_sound.then_some(points)? {
        let applies = |(name, _): &&Weighted| plugin(name).extension_points().contains(&point);
        let inherited: Vec<_> = everywhere.iter().filter(applies).copied().collect();
        enabled.extend(
            at_point(set, &inherited)
                .map(|(name, weight)| (point, Arc::clone(plugin(name)), weight)),
        );
    }
    for (index, one) in profile.plugin_config.iter().enumerate() {
        if !enabled
            .iter()
            .any(|(_, plugin, _)| plugin.name() == one.name)
        {
            problems.warn(
                at.child("pluginConfig").index(index).child("name"),
                format!("{} is not enabled", one.name),
                "enable it, or remove its `args`",
            );
        }
    }
    Some(enabled)
}

fn check_names(profile: &file::Profile, at: &FieldPath, catalog: &Catalog) -> Problems {
    let mut problems = Problems::new();
    let mut check = |names: Vec<&str>, at: FieldPath, allows_all: bool| {
        for (index, name) in names.iter().enumerate() {
            let at = at.index(index).child("name");
            if !(catalog.names().any(|known| known == *name) || allows_all && *name == "*") {
                problems.error(
                    at,
                    format!("there is no plugin `{name}`"),
                    choices(name, catalog.names()),
                );
            } else if names[..index].contains(name) {
                problems.error(at, format!("{name} is listed twice"), "remove one");
            }
        }
    };
    let sets = profile.plugins.points().map(|(_, field, set)| (field, set));
    for (field, set) in sets
        .into_iter()
        .chain([("multiPoint", &profile.plugins.multi_point)])
    {
        for (list, entries) in [("enabled", &set.enabled), ("disabled", &set.disabled)] {
            let names = entries.iter().map(|entry| &*entry.name).collect();
            check(
                names,
                at.child("plugins").child(field).child(list),
                list == "disabled",
            );
        }
    }
    check(
        profile.plugin_config.iter().map(|one| &*one.name).collect(),
        at.child("pluginConfig"),
        false,
    );
    problems
}

fn make(
    name: &str,
    profile: &file::Profile,
    at: &FieldPath,
    catalog: &Catalog,
    problems: &mut Problems,
) -> Option<Arc<dyn Plugin>> {
    let (mut args, at) = match profile
        .plugin_config
        .iter()
        .position(|one| one.name == name)
    {
        Some(index) => (
            profile.plugin_config[index].args.clone(),
            at.child("pluginConfig").index(index).child("args"),
        ),
        None => (Map::new(), at.child("plugins")),
    };
    for (key, expected) in [
        ("apiVersion", API_VERSION.into()),
        ("kind", format!("{name}Args")),
    ] {
        if args.remove(key).is_some_and(|given| given != expected) {
            problems.error(
                at.child(key),
                format!("this is not `{expected}`"),
                "remove the line",
            );
        }
    }
    let made = catalog.make(name, &Value::Object(args))?;
    made.map_err(|message| {
        problems.error(
            at,
            format!("{name}: {message}"),
            "correct its `args` under `pluginConfig`",
        )
    })
    .ok()
}

/// A default that is listed again keeps its place, unless it is also disabled.
fn multi_point(set: &PluginSet, site: Site) -> Vec<Weighted<'_>> {
    let suits = |name| site == Site::Cluster || !FOR_SEVERAL_NODES.contains(&name);
    let mut all: Vec<Weighted> = Catalog::DEFAULTS
        .iter()
        .copied()
        .filter(|(name, _)| suits(name) && !set.disables(name))
        .collect();
    for entry in &set.enabled {
        match all.iter_mut().find(|(name, _)| *name == entry.name) {
            Some((_, weight)) => *weight = entry.weight,
            None => all.push((&entry.name, entry.weight)),
        }
    }
    all
}

/// The point's own entries that are also inherited, then the other inherited ones, then its other own.
fn at_point<'a>(
    set: &'a PluginSet,
    inherited: &[Weighted<'a>],
) -> impl Iterator<Item = Weighted<'a>> + use<'a> {
    let mut inherited: Vec<_> = inherited
        .iter()
        .copied()
        .filter(|(name, _)| !set.disables(name))
        .collect();
    let own = set.enabled.iter().map(|entry| (&*entry.name, entry.weight));
    let (first, last): (Vec<_>, Vec<_>) =
        own.partition(|(name, _)| inherited.iter().any(|(other, _)| other == name));
    inherited.retain(|(name, _)| !first.iter().any(|(other, _)| other == name));
    [first, inherited, last].into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn set(enabled: &[Weighted], disabled: &[&str]) -> PluginSet {
        let enabled: Vec<_> = enabled
            .iter()
            .map(|(name, weight)| json!({"name": name, "weight": weight}))
            .collect();
        let disabled: Vec<_> = disabled.iter().map(|name| json!({"name": name})).collect();
        serde_json::from_value(json!({"enabled": enabled, "disabled": disabled})).unwrap()
    }

    #[test]
    fn a_default_that_is_listed_again_keeps_its_place_unless_it_was_disabled() {
        let written = set(
            &[("New", 1), ("TaintToleration", 9), ("NodeName", 0)],
            &["NodeName"],
        );
        let all = multi_point(&written, Site::Cluster);
        assert_eq!(
            all[2..5],
            [
                ("NodeUnschedulable", 0),
                ("TaintToleration", 9),
                ("NodeAffinity", 2)
            ]
        );
        assert_eq!(all[all.len() - 2..], [("New", 1), ("NodeName", 0)]);
        assert_eq!(
            multi_point(&set(&[("New", 1)], &["*"]), Site::Cluster),
            [("New", 1)]
        );
    }

    #[test]
    fn a_point_puts_what_it_overrides_first_and_what_it_adds_last() {
        let inherited = [("A", 3), ("B", 2), ("C", 1), ("D", 1)];
        let order = |set| at_point(set, &inherited).collect::<Vec<_>>();
        let (some, all) = (
            set(&[("New", 5), ("C", 7), ("A", 0)], &["A"]),
            set(&[("C", 0)], &["*"]),
        );
        assert_eq!(
            order(&some),
            [("C", 7), ("B", 2), ("D", 1), ("New", 5), ("A", 0)]
        );
        assert_eq!(order(&all), [("C", 0)]);
    }
}
