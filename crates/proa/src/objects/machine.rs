//! A Node, as far as the commands and the pages show it.

use kube::ResourceExt;
use kube::api::DynamicObject;
use proa_api::json::items;
use proa_api::resources::{self, Amounts};

pub struct Machine {
    pub name: String,
    pub is_ready: bool,
    pub is_cordoned: bool,
    pub allocatable: Amounts,
}

impl Machine {
    pub fn of(node: &DynamicObject) -> Self {
        let status = &node.data["status"];
        let allocatable = serde_json::from_value(status["allocatable"].clone()).unwrap_or_default();
        Self {
            name: node.name_any(),
            is_ready: items(&status["conditions"])
                .any(|one| one["type"] == "Ready" && one["status"] == "True"),
            is_cordoned: node.data["spec"]["unschedulable"] == true,
            allocatable: resources::amounts(&allocatable),
        }
    }
}
