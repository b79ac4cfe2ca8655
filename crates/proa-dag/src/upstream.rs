//! Which steps come before a step.

use std::collections::{HashMap, HashSet};

use crate::Pipeline;

/// A step, and all that it waits for.
pub struct Upstream {
    path: String,
    /// Tasks and whole groups, by their paths without indexes.
    tasks: HashSet<String>,
}

impl Pipeline {
    pub fn upstream(&self, path: &str) -> Upstream {
        let graph = self.graph(false);
        let mut needs = HashMap::<&str, Vec<&str>>::new();
        for edge in &graph.edges {
            needs.entry(&edge.to).or_default().push(&edge.from);
        }
        let own = without_indexes(path);
        let mut pending: Vec<&str> = with_groups(&own).collect();
        let mut tasks = HashSet::from([own.clone()]);
        while let Some(task) = pending.pop() {
            let new = needs.remove(task).into_iter().flatten();
            pending.extend(new.filter(|need| tasks.insert((*need).into())));
        }
        Upstream {
            path: path.into(),
            tasks,
        }
    }
}

impl Upstream {
    /// Of a loop around the step, only its own iteration counts.
    pub fn has(&self, path: &str) -> bool {
        let first_difference = path
            .split('/')
            .zip(self.path.split('/'))
            .find(|(one, other)| one != other);
        first_difference.is_none_or(|(one, other)| task_of(one) != task_of(other))
            && with_groups(&without_indexes(path)).any(|task| self.tasks.contains(task))
    }
}

fn task_of(part: &str) -> &str {
    part.split_once('[').map_or(part, |(task, _)| task)
}

fn without_indexes(path: &str) -> String {
    path.split('/').map(task_of).collect::<Vec<_>>().join("/")
}

fn with_groups(path: &str) -> impl Iterator<Item = &str> {
    path.match_indices('/')
        .map(|(end, _)| &path[..end])
        .chain([path])
}
