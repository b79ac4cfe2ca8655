//! Ranks the nodes that fit: PreScore and Score.

use super::filters::{Search, outcome};
use crate::ExtensionPoint::{PreScore, Score};
use crate::profile::Enabled;
use crate::{Code, MAX_SCORE, NodeInfo, Status};

impl Search<'_> {
    /// Each node's weighted sum.
    pub(super) fn score(&mut self, nodes: &[&NodeInfo]) -> Result<Vec<i64>, Status> {
        let (profile, is_measured) = (self.profile, self.manner.is_measured);
        let skipped = profile
            .timer(PreScore)
            .time(is_measured, outcome, || self.pre_score(nodes))?;
        profile.timer(Score).time(is_measured, outcome, || {
            let (mut totals, mut scores) = (vec![0; nodes.len()], vec![0; nodes.len()]);
            for enabled in profile
                .at(Score)
                .iter()
                .filter(|enabled| !skipped.contains(&enabled.name))
            {
                let scored = self.score_with(enabled, nodes, &mut scores);
                scored.map_err(|message| {
                    Status::new(Code::Error, message).into_error(enabled.name, Score)
                })?;
                for (total, score) in totals.iter_mut().zip(&scores) {
                    *total += score * enabled.weight;
                }
            }
            Ok(totals)
        })
    }

    /// Gives the plugins that skip.
    fn pre_score(&mut self, nodes: &[&NodeInfo]) -> Result<Vec<&'static str>, Status> {
        let mut skipped = Vec::new();
        for enabled in self.profile.at(PreScore) {
            let ask = || {
                enabled
                    .plugin
                    .pre_score(&mut self.state, self.pod, nodes, self.cluster)
            };
            let status = enabled
                .timer
                .time(self.manner.is_sampled, Status::code, ask);
            if status.code() == Code::Skip {
                skipped.push(enabled.name);
                continue;
            }
            enabled.count(self.manner.is_measured, 1);
            if !status.is_success() {
                return Err(status.into_error(enabled.name, PreScore));
            }
        }
        Ok(skipped)
    }

    fn score_with(
        &self,
        enabled: &Enabled,
        nodes: &[&NodeInfo],
        scores: &mut [i64],
    ) -> Result<(), String> {
        let mut started = enabled.timer.start(self.manner.is_sampled);
        for (index, (node, score)) in nodes.iter().zip(&mut *scores).enumerate() {
            let answer = enabled
                .plugin
                .score(&self.state, self.pod, node, self.cluster);
            if started.is_some() {
                enabled.timer.stop(started.take(), outcome(&answer));
            }
            *score =
                answer.inspect_err(|_| enabled.count(self.manner.is_measured, index as u64 + 1))?;
        }
        enabled.count(self.manner.is_measured, nodes.len() as u64);
        enabled.plugin.normalize_scores(&self.state, nodes, scores);
        match scores.iter().find(|score| !(0..=MAX_SCORE).contains(score)) {
            Some(score) => Err(format!("the score {score} is outside 0 to {MAX_SCORE}")),
            None => Ok(()),
        }
    }
}
