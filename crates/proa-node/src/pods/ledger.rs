//! Who holds which part of the machine. No GPU is ever in two claims.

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
    claims: Mutex<HashMap<String, Claim>>,
    released: Notify,
}

struct Claim {
    requests: Amounts,
    gpus: Vec<String>,
    /// Its Pod is gone and its processes are on their way out.
    leaving: bool,
}

impl Ledger {
    /// Takes a Pod's share and names its GPUs. It waits only for claims that are leaving.
    pub async fn claim(
        &self,
        uid: &str,
        mut requests: Amounts,
        machine: &Machine,
    ) -> Result<Vec<String>, Failure> {
        requests.insert("pods".into(), 1);
        loop {
            let released = self.released.notified();
            {
                let mut claims = lock(&self.claims);
                match fit(&requests, claims.values(), machine) {
                    Ok(gpus) => {
                        claims.insert(
                            uid.into(),
                            Claim {
                                requests,
                                gpus: gpus.clone(),
                                leaving: false,
                            },
                        );
                        return Ok(gpus);
                    }
                    Err(_) => fit(
                        &requests,
                        claims.values().filter(|claim| !claim.leaving),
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
        lock(&self.claims).insert(
            uid.into(),
            Claim {
                requests,
                gpus,
                leaving: false,
            },
        );
    }

    pub fn mark_leaving(&self, uid: &str) {
        if let Some(claim) = lock(&self.claims).get_mut(uid) {
            claim.leaving = true;
        }
    }

    pub fn release(&self, uid: &str) {
        if lock(&self.claims).remove(uid).is_some() {
            self.released.notify_waiters();
        }
    }
}

fn fit<'a>(
    requests: &Amounts,
    claims: impl Iterator<Item = &'a Claim> + Clone,
    machine: &Machine,
) -> Result<Vec<String>, Failure> {
    let mut gpus = Vec::new();
    for (name, &asked) in requests.iter().filter(|(_, asked)| **asked > 0) {
        let free = if name == keys::GPU {
            let is_free = |id: &&String| !claims.clone().any(|claim| claim.gpus.contains(id));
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
            claims
                .clone()
                .filter_map(|claim| claim.requests.get(name))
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
