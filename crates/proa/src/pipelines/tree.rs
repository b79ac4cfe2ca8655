//! A run's steps as a tree, in which a long loop is one line.

use std::collections::HashMap;

use console::{StyledObject, style};
use jiff::Timestamp;
use proa_api::pipelines::{StepCounts, TaskPhase, TaskRunStatus};
use proa_records::history::Summary;

use super::counts;
use crate::output::plain;

/// Of a longer loop, only this many iterations are shown, and none that succeeded.
const MOST_ITERATIONS: usize = 5;
/// Deep recursion would push the names off the screen.
const MOST_INDENT: usize = 16;

pub struct Line {
    pub phase: TaskPhase,
    depth: usize,
    name: String,
    pub time: String,
    pub remark: String,
}

#[derive(Default)]
struct Node<'a> {
    name: &'a str,
    children: Vec<usize>,
    step: Option<&'a Summary>,
    counts: StepCounts,
}

/// With `explains`, every step that ran says why the cache did not have it.
pub fn lines(steps: &[Summary], now: Timestamp, explains: bool) -> Vec<Line> {
    let nodes = grow(steps);
    let mut lines = Vec::new();
    let mut stack: Vec<(usize, usize)> = nodes[0]
        .children
        .iter()
        .rev()
        .map(|&top| (top, 0))
        .collect();
    while let Some((index, depth)) = stack.pop() {
        let node = &nodes[index];
        let mut shown = node.children.clone();
        let mut line = match node.step {
            Some(step) => Line {
                depth,
                name: plain(if node.name.starts_with('[') || step.name.is_empty() {
                    node.name
                } else {
                    &step.name
                }),
                ..line(step, now, explains)
            },
            None => Line {
                phase: overall(&node.counts),
                depth,
                name: plain(node.name),
                time: String::new(),
                remark: String::new(),
            },
        };
        if shown
            .first()
            .is_some_and(|&first| nodes[first].name.starts_with('['))
        {
            shown.sort_by_key(|&child| (nodes[child].name.len(), nodes[child].name));
            if shown.len() > MOST_ITERATIONS {
                line.remark = format!(
                    "{} iterations; steps: {}",
                    shown.len(),
                    counts(&node.counts)
                );
                shown.retain(|&child| nodes[child].counts.running + nodes[child].counts.failed > 0);
                shown.sort_by_key(|&child| nodes[child].counts.failed == 0);
                shown.truncate(MOST_ITERATIONS);
            }
        }
        lines.push(line);
        stack.extend(shown.into_iter().rev().map(|child| (child, depth + 1)));
    }
    lines
}

/// One step, under its whole path.
pub fn line(step: &Summary, now: Timestamp, explains: bool) -> Line {
    let status = &step.status;
    let mut remarks = Vec::new();
    if status.cached {
        remarks.push(format!("cached {}", status.cache));
    }
    if status.attempts > 1 && status.phase != TaskPhase::Failed {
        remarks.push(format!("attempt {}", status.attempts));
    }
    remarks.extend(match (status.phase, status.message.as_str()) {
        (TaskPhase::Pending, "") => Some("starting".into()),
        (TaskPhase::Pending, why) => Some(format!("waiting: {why}")),
        (TaskPhase::Skipped, why) if !why.is_empty() => Some(format!("skipped: {why}")),
        (TaskPhase::Skipped, _) => Some("skipped".into()),
        (TaskPhase::Cancelled, _) => Some("cancelled".into()),
        (_, "") => None,
        (_, message) => Some(message.into()),
    });
    if (explains || step.missed_cache)
        && !status.cached
        && !status.cache.is_empty()
        && status.pod.is_some()
    {
        remarks.push(format!("not cached: {}", status.cache));
    }
    Line {
        phase: status.phase,
        depth: 0,
        name: plain(&step.path),
        time: duration(status, now),
        remark: plain(&remarks.join("; ")),
    }
}

impl Line {
    /// The mark and the name, indented.
    pub fn label(&self, for_terminal: bool) -> String {
        let mark = self.mark().for_stderr();
        let mark = if for_terminal {
            mark
        } else {
            mark.force_styling(false)
        };
        format!(
            "{}{mark} {}",
            "  ".repeat(self.depth.min(MOST_INDENT)),
            self.name
        )
    }

    fn mark(&self) -> StyledObject<char> {
        match self.phase {
            TaskPhase::Pending => style('○').dim(),
            TaskPhase::Running => style('●').cyan(),
            TaskPhase::Succeeded => style('✓').green(),
            TaskPhase::Failed => style('✗').red(),
            TaskPhase::Skipped => style('-').dim(),
            TaskPhase::Cancelled => style('■').yellow(),
        }
    }
}

/// The first node is the root. `loop[3]` is the node `[3]` under `loop`.
fn grow(steps: &[Summary]) -> Vec<Node<'_>> {
    let (mut nodes, mut known) = (vec![Node::default()], HashMap::new());
    for step in steps {
        let mut at = 0;
        let parts = step.path.split('/').flat_map(|part| {
            let start = part.rfind('[').filter(|_| part.ends_with(']'));
            <[&str; 2]>::from(part.split_at(start.unwrap_or(part.len())))
        });
        for name in parts.filter(|part| !part.is_empty()) {
            let child = *known.entry((at, name)).or_insert(nodes.len());
            if child == nodes.len() {
                nodes.push(Node {
                    name,
                    ..Node::default()
                });
                nodes[at].children.push(child);
            }
            at = child;
            nodes[at].counts.add(&step.status);
        }
        nodes[at].step = Some(step);
    }
    nodes
}

pub fn overall(counts: &StepCounts) -> TaskPhase {
    let ranked = [
        (counts.running, TaskPhase::Running),
        (counts.failed, TaskPhase::Failed),
        (counts.cancelled, TaskPhase::Cancelled),
        (counts.succeeded, TaskPhase::Succeeded),
    ];
    let first = ranked.into_iter().find(|(count, _)| *count > 0);
    first.map_or(TaskPhase::Skipped, |(_, phase)| phase)
}

/// Objects keep whole seconds, so under two there is nothing to tell.
fn duration(status: &TaskRunStatus, now: Timestamp) -> String {
    let end = status.completion_time.as_ref().map_or(now, |time| time.0);
    let seconds =
        (status.start_time.as_ref()).map_or(0, |start| end.as_second() - start.0.as_second());
    match seconds {
        ..2 => String::new(),
        2..60 => format!("{seconds}s"),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        _ => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_loop_shows_only_what_needs_attention() {
        let step = |path: String, phase| Summary {
            path,
            status: TaskRunStatus {
                phase,
                ..Default::default()
            },
            ..Summary::default()
        };
        let mut steps = vec![step("prepare".into(), TaskPhase::Succeeded)];
        steps.extend((0..100).map(|index| {
            let phase = match index {
                7 => TaskPhase::Running,
                42 => TaskPhase::Failed,
                _ => TaskPhase::Succeeded,
            };
            step(format!("loop[{index}]/train"), phase)
        }));
        let shown = lines(&steps, Timestamp::UNIX_EPOCH, false);
        let labels: Vec<String> = shown.iter().map(|line| line.label(false)).collect();
        let expected = [
            "✓ prepare",
            "● loop",
            "  ✗ [42]",
            "    ✗ train",
            "  ● [7]",
            "    ● train",
        ];
        assert_eq!(labels, expected);
        assert_eq!(
            shown[1].remark,
            "100 iterations; steps: 98 succeeded, 1 running, 1 failed"
        );
    }
}
