//! Works out why a Pod waits, from what the scheduler knows now.

use proa_placement::Explanation;

use super::{Stage, State};
use crate::Why;

impl State {
    /// None unless the Pod is one of this scheduler's, and is not bound.
    pub fn why(&mut self, uid: &str) -> Option<Why> {
        let pod = self
            .pods
            .get(uid)
            .filter(|pod| !matches!(pod.stage, Stage::Bound(_)))?;
        let (profile, members) = (
            &self.profiles[pod.profile],
            self.gangs.members_with(&pod.info),
        );
        let needed = profile.members_needed(&pod.info, &self.cluster);
        let explanation = match (&pod.stage, needed) {
            (Stage::Assumed(_), _) => Explanation::default(),
            (_, ..=1) => Explanation::of(profile, &self.cluster, &pod.info),
            _ => Explanation::of_gang(profile, &mut self.cluster, &members, needed),
        };
        Some(Why {
            profile: profile.name().into(),
            chosen_node: if let Stage::Assumed(node) = &pod.stage {
                Some(node.to_string())
            } else {
                None
            },
            kept_node: self
                .cluster
                .nomination(uid)
                .map(|node| node.name().to_string()),
            members_needed: if needed > 1 { needed } else { 0 },
            members_waiting: members.len(),
            explanation,
        })
    }
}
