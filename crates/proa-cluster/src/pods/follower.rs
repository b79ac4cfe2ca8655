//! Sees one Pod to its end: its attempts' ends, its log, and a collector that will not exit.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, ObjectMeta};
use kube::{Resource, ResourceExt};
use proa_control::retrying;
use tokio::sync::watch::Receiver;
use tokio::time::timeout;

use super::facts::{Facts, Primary};
use super::{Error, Family, Member, Pods};

/// How long a Custom collector may go on after the training has succeeded, as on one machine.
const AFTER_SUCCESS: Duration = Duration::from_secs(300);
/// Long enough for a collector that notices a failure to exit by itself.
const AFTER_FAILURE: Duration = Duration::from_secs(5);
const COLLECTOR_GRACE_SECONDS: u32 = 2;

impl Pods {
    pub(super) async fn follow_pod(self, family: Arc<Family>, facts: Receiver<Arc<Facts>>) {
        let uid = facts.borrow().uid.clone();
        let mark = |change: fn(&mut Member)| {
            family
                .state
                .send_modify(|state| state.pods.get_mut(&uid).into_iter().for_each(change));
        };
        let log = async {
            self.read_log(&family, facts.clone()).await;
            mark(|member| member.is_read = true);
        };
        let collector = async {
            match overstay(facts.clone()).await {
                Some(pod) if pod.primary == Primary::Succeeded => {
                    mark(|member| member.is_overdue = true)
                }
                Some(pod) => retrying("delete a failed Pod", || self.delete(&family, &pod)).await,
                None => {}
            }
        };
        tokio::join!(self.follow_attempts(&family, facts.clone()), log, collector);
    }

    async fn follow_attempts(&self, family: &Family, mut facts: Receiver<Arc<Facts>>) {
        let stage = |facts: &Facts| (facts.attempt, facts.is_quiet(), facts.is_over);
        let mut known = (0, false, false);
        while !known.2 {
            match facts.wait_for(|facts| stage(facts) != known).await {
                Ok(facts) => known = stage(&facts),
                Err(_) => return,
            }
            retrying("record an attempt's end", || {
                self.end_attempts(family, false)
            })
            .await;
        }
    }

    /// Its job counts a deleted Pod as failed, and goes on by its own rules.
    async fn delete(&self, family: &Family, pod: &Facts) -> Result<(), Error> {
        proa_tuning::keep_log(&self.client, &self.records, &family.trial).await?;
        let metadata = ObjectMeta {
            name: Some(pod.name.clone()),
            uid: Some(pod.uid.clone()),
            ..ObjectMeta::default()
        };
        let collection = Pod::url_path(&(), family.trial.namespace().as_deref());
        let params = DeleteParams::default().grace_period(COLLECTOR_GRACE_SECONDS);
        proa_control::delete(&self.client, &collection, &metadata, params).await?;
        self.undo_if_deleted(&family.trial).await
    }
}

/// Gives the Pod if its Custom collector outstays the primary container.
async fn overstay(mut facts: Receiver<Arc<Facts>>) -> Option<Arc<Facts>> {
    let is_decided = |facts: &Arc<Facts>| {
        !facts.is_collecting || matches!(facts.primary, Primary::Succeeded | Primary::Failed)
    };
    let pod = facts.wait_for(is_decided).await.ok()?.clone();
    let patience = if pod.primary == Primary::Succeeded {
        AFTER_SUCCESS
    } else {
        AFTER_FAILURE
    };
    timeout(patience, facts.wait_for(|facts| !facts.is_collecting))
        .await
        .is_err()
        .then_some(pod)
}
