//! Kinds that the node reads as JSON, since their typed forms would swell the program.

use std::collections::HashMap;

use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use proa_control::Change;
use serde::Deserialize;
use serde_json::Value;

macro_rules! kind {
    ($name:ident, $group:literal, $api_version:literal, $plural:literal) => {
        #[derive(Clone, Debug, Default, Deserialize)]
        #[serde(default)]
        pub struct $name {
            pub metadata: ObjectMeta,
            pub spec: Value,
            pub status: Value,
        }

        impl k8s_openapi::Resource for $name {
            const API_VERSION: &'static str = $api_version;
            const GROUP: &'static str = $group;
            const KIND: &'static str = stringify!($name);
            const VERSION: &'static str = "v1";
            const URL_PATH_SEGMENT: &'static str = $plural;
            type Scope = k8s_openapi::NamespaceResourceScope;
        }

        impl k8s_openapi::Metadata for $name {
            type Ty = ObjectMeta;

            fn metadata(&self) -> &ObjectMeta {
                &self.metadata
            }

            fn metadata_mut(&mut self) -> &mut ObjectMeta {
                &mut self.metadata
            }
        }
    };
}

kind!(Deployment, "apps", "apps/v1", "deployments");
kind!(PyTorchJob, "kubeflow.org", "kubeflow.org/v1", "pytorchjobs");
kind!(Service, "", "v1", "services");

/// A summary of each object that matters, by UID. A new list replaces it only when complete.
pub struct Known<T> {
    pub by_uid: HashMap<String, T>,
    pub is_synced: bool,
    listing: HashMap<String, T>,
}

impl<T: PartialEq> Known<T> {
    pub fn new() -> Self {
        Known {
            by_uid: HashMap::new(),
            is_synced: false,
            listing: HashMap::new(),
        }
    }

    /// Says whether any summary may have changed.
    pub fn follow<K: Resource>(
        &mut self,
        change: Change<K>,
        summarise: fn(&K) -> Option<T>,
    ) -> bool {
        let uid = |object: &K| object.uid().unwrap_or_default();
        match change {
            Change::Relisting => self.listing.clear(),
            Change::Listed(object) => {
                (self.listing).extend(summarise(&object).map(|summary| (uid(&object), summary)))
            }
            Change::Synced => {
                (self.by_uid, self.is_synced) = (std::mem::take(&mut self.listing), true);
                return true;
            }
            Change::Applied(object) => {
                let (uid, summary) = (uid(&object), summarise(&object));
                let old = self.by_uid.remove(&uid);
                let has_changed = old != summary;
                self.by_uid.extend(summary.map(|summary| (uid, summary)));
                return has_changed;
            }
            Change::Deleted(object) => return self.by_uid.remove(&uid(&object)).is_some(),
        }
        false
    }
}
