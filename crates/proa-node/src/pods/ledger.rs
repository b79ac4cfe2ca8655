//! Who holds which part of the machine. No GPU is ever in two shares.

use std::collections::HashMap;
use std::sync::Mutex;

use proa_api::keys;
use proa_api::resources::{self, Amounts};
use tokio::sync::Notify;

use crate::lock;
use crate::machine::Machine;
use crate::reasons::Failure;

#[derive(Default)]
pub struct Ledger {
    shares: Mutex<HashMap<String, Share>>,
    released: Notify,
}

struct Share {
    requests: Amounts,
    gpus: Vec<String>,
    /// Its Pod is gone and its processes are on their way out.
    leaving: bool,
}

impl Ledger {
    /// Takes a Pod's share and names its GPUs. It waits only for shares that are leaving.
    pub async fn take(
        &self,
        uid: &str,
        mut requests: Amounts,
        machine: &Machine,
    ) -> Result<Vec<String>, Failure> {
        requests.insert("pods".into(), 1);
        loop {
            let released = self.released.notified();
            {
                let mut shares = lock(&self.shares);
                match fit(&requests, shares.values(), machine) {
                    Ok(gpus) => {
                        shares.insert(
                            uid.into(),
                            Share {
                                requests,
                                gpus: gpus.clone(),
                                leaving: false,
                            },
                        );
                        return Ok(gpus);
                    }
                    Err(_) => fit(
                        &requests,
                        shares.values().filter(|share| !share.leaving),
                        machine,
                    )?,
                };
            }
            released.await;
        }
    }

    /// Records a Pod that already runs, whether or not it fits.
    pub fn restore(&self, uid: &str, mut requests: Amounts, gpus: Vec<String>) {
        requests.insert("pods".into(), 1);
        lock(&self.shares).insert(
            uid.into(),
            Share {
                requests,
                gpus,
                leaving: false,
            },
        );
    }

    pub fn mark_leaving(&self, uid: &str) {
        if let Some(share) = lock(&self.shares).get_mut(uid) {
            share.leaving = true;
        }
    }

    pub fn release(&self, uid: &str) {
        if lock(&self.shares).remove(uid).is_some() {
            self.released.notify_waiters();
        }
    }
}

fn fit<'a>(
    requests: &Amounts,
    shares: impl Iterator<Item = &'a Share> + Clone,
    machine: &Machine,
) -> Result<Vec<String>, Failure> {
    let mut gpus = Vec::new();
    for (name, &asked) in requests.iter().filter(|(_, asked)| **asked > 0) {
        let free = if name == keys::GPU {
            let is_free = |id: &&String| !shares.clone().any(|share| share.gpus.contains(id));
            gpus.extend(
                machine
                    .gpus
                    .iter()
                    .filter(is_free)
                    .take(asked as usize)
                    .cloned(),
            );
            gpus.len() as i64
        } else {
            shares
                .clone()
                .filter_map(|share| share.requests.get(name))
                .fold(machine.has(name), |free, used| free.saturating_sub(*used))
        };
        if asked > free {
            let [asked, free] = [asked, free.max(0)].map(|amount| resources::format(name, amount));
            let message = format!(
                "the Pod asks for {asked} of {name}, and only {free} is free; without `nodeName` it waits its turn"
            );
            return Err(Failure::new(&format!("OutOf{name}"), message));
        }
    }
    Ok(gpus)
}
