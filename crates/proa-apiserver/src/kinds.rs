//! The kinds that are served. Storage, routes, discovery and tables all follow this table.

use proa_api::schema::Schema;

use crate::columns::{self, Column};
use crate::rules::{self, Rules};

pub struct Kind {
    /// Empty for the core group.
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    /// Unique across groups, because stored keys start with it.
    pub plural: &'static str,
    pub short_names: &'static [&'static str],
    pub namespaced: bool,
    pub(crate) categories: &'static [&'static str],
    pub(crate) subresources: &'static [Subresource],
    /// Follows the rules of a custom resource, not those of a built-in kind.
    pub(crate) custom: bool,
    pub(crate) has_generation: bool,
    /// What a field selector may name, besides the name and the namespace.
    pub(crate) fields: &'static [&'static str],
    pub(crate) columns: &'static [Column],
    pub(crate) rules: Rules,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Subresource {
    Status,
    Log,
    Binding,
    Scale,
}

impl Subresource {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Status => "status",
            Self::Log => "log",
            Self::Binding => "binding",
            Self::Scale => "scale",
        }
    }
}

const CORE: Kind = Kind {
    group: "",
    version: "v1",
    kind: "",
    plural: "",
    short_names: &[],
    namespaced: true,
    categories: &[],
    subresources: &[],
    custom: false,
    has_generation: false,
    fields: &[],
    columns: &[],
    rules: rules::NONE,
};

const KATIB: Kind = Kind {
    group: "kubeflow.org",
    version: "v1beta1",
    categories: &["all", "kubeflow", "katib"],
    subresources: &[Subresource::Status],
    custom: true,
    has_generation: true,
    ..CORE
};

const PROA: Kind = Kind {
    group: "proa.dev",
    version: "v1",
    categories: &["all", "proa"],
    ..KATIB
};

pub(crate) static NAMESPACE: Kind = Kind {
    kind: "Namespace",
    plural: "namespaces",
    short_names: &["ns"],
    namespaced: false,
    fields: &["status.phase"],
    columns: columns::NAMESPACE,
    rules: rules::NAMESPACE,
    ..CORE
};

pub(crate) static POD: Kind = Kind {
    kind: "Pod",
    plural: "pods",
    short_names: &["po"],
    categories: &["all"],
    subresources: &[Subresource::Binding, Subresource::Log, Subresource::Status],
    has_generation: true,
    fields: &[
        "spec.nodeName",
        "spec.restartPolicy",
        "spec.schedulerName",
        "status.phase",
    ],
    columns: columns::POD,
    rules: rules::POD,
    ..CORE
};

pub(crate) static JOB: Kind = Kind {
    group: "batch",
    kind: "Job",
    plural: "jobs",
    categories: &["all"],
    subresources: &[Subresource::Status],
    has_generation: true,
    columns: columns::JOB,
    rules: rules::JOB,
    ..CORE
};

pub(crate) static NODE: Kind = Kind {
    kind: "Node",
    plural: "nodes",
    short_names: &["no"],
    namespaced: false,
    subresources: &[Subresource::Status],
    columns: columns::NODE,
    ..CORE
};

static KINDS: &[&Kind] = &[
    &NAMESPACE,
    &NODE,
    &POD,
    &Kind {
        kind: "ConfigMap",
        plural: "configmaps",
        short_names: &["cm"],
        columns: columns::CONFIG_MAP,
        rules: rules::CONFIG_MAP,
        ..CORE
    },
    &Kind {
        kind: "Secret",
        plural: "secrets",
        fields: &["type"],
        columns: columns::SECRET,
        rules: rules::SECRET,
        ..CORE
    },
    &Kind {
        kind: "Event",
        plural: "events",
        short_names: &["ev"],
        fields: &[
            "involvedObject.apiVersion",
            "involvedObject.fieldPath",
            "involvedObject.kind",
            "involvedObject.name",
            "involvedObject.namespace",
            "involvedObject.resourceVersion",
            "involvedObject.uid",
            "reason",
            "type",
        ],
        columns: columns::EVENT,
        ..CORE
    },
    &JOB,
    &Kind {
        kind: "Experiment",
        plural: "experiments",
        columns: columns::EXPERIMENT,
        ..KATIB
    },
    &Kind {
        kind: "Trial",
        plural: "trials",
        columns: columns::TRIAL,
        ..KATIB
    },
    &Kind {
        kind: "Suggestion",
        plural: "suggestions",
        columns: columns::SUGGESTION,
        ..KATIB
    },
    &Kind {
        version: "v1",
        kind: "PyTorchJob",
        plural: "pytorchjobs",
        categories: &["all", "kubeflow"],
        columns: columns::PYTORCH_JOB,
        ..KATIB
    },
    &Kind {
        kind: "Run",
        plural: "runs",
        columns: columns::RUN,
        ..PROA
    },
    &Kind {
        kind: "TaskRun",
        plural: "taskruns",
        columns: columns::TASK_RUN,
        ..PROA
    },
    &Kind {
        kind: "Schedule",
        plural: "schedules",
        columns: columns::SCHEDULE,
        ..PROA
    },
    &Kind {
        kind: "PersistentVolumeClaim",
        plural: "persistentvolumeclaims",
        short_names: &["pvc"],
        subresources: &[Subresource::Status],
        columns: columns::CLAIM,
        rules: rules::CLAIM,
        ..CORE
    },
    &Kind {
        group: proa_api::snapshot::GROUP,
        kind: "VolumeSnapshot",
        plural: "volumesnapshots",
        short_names: &["vs"],
        subresources: &[Subresource::Status],
        custom: true,
        has_generation: true,
        columns: columns::SNAPSHOT,
        rules: rules::SNAPSHOT,
        ..CORE
    },
    &Kind {
        group: "scheduling.k8s.io",
        kind: "PriorityClass",
        plural: "priorityclasses",
        short_names: &["pc"],
        namespaced: false,
        has_generation: true,
        columns: columns::PRIORITY_CLASS,
        rules: rules::PRIORITY_CLASS,
        ..CORE
    },
    &Kind {
        group: "scheduling.x-k8s.io",
        version: "v1alpha1",
        kind: "PodGroup",
        plural: "podgroups",
        short_names: &["pg"],
        subresources: &[Subresource::Status],
        custom: true,
        has_generation: true,
        columns: columns::POD_GROUP,
        rules: rules::POD_GROUP,
        ..CORE
    },
    &Kind {
        group: "apps",
        kind: "Deployment",
        plural: "deployments",
        short_names: &["deploy"],
        categories: &["all"],
        subresources: &[Subresource::Scale, Subresource::Status],
        has_generation: true,
        columns: columns::DEPLOYMENT,
        rules: rules::DEPLOYMENT,
        ..CORE
    },
    &Kind {
        kind: "Service",
        plural: "services",
        short_names: &["svc"],
        categories: &["all"],
        subresources: &[Subresource::Status],
        fields: &["spec.clusterIP", "spec.type"],
        columns: columns::SERVICE,
        rules: rules::SERVICE,
        ..CORE
    },
    &Kind {
        group: "policy",
        kind: "PodDisruptionBudget",
        plural: "poddisruptionbudgets",
        short_names: &["pdb"],
        subresources: &[Subresource::Status],
        has_generation: true,
        columns: columns::BUDGET,
        rules: rules::BUDGET,
        ..CORE
    },
    &Kind {
        group: "serving.kserve.io",
        version: "v1beta1",
        kind: "InferenceService",
        plural: "inferenceservices",
        short_names: &["isvc"],
        columns: columns::INFERENCE_SERVICE,
        ..PROA
    },
    &Kind {
        kind: "ModelEndpoint",
        plural: "modelendpoints",
        columns: columns::MODEL_ENDPOINT,
        ..PROA
    },
    &Kind {
        kind: "PredictionJob",
        plural: "predictionjobs",
        columns: columns::PREDICTION_JOB,
        ..PROA
    },
    &Kind {
        kind: "ModelTask",
        plural: "modeltasks",
        columns: columns::MODEL_TASK,
        ..PROA
    },
];

/// Every kind that the server stores.
pub fn kinds() -> impl Iterator<Item = &'static Kind> + Clone {
    KINDS.iter().copied()
}

impl Kind {
    pub fn api_version(&self) -> String {
        match self.group {
            "" => self.version.into(),
            group => format!("{group}/{}", self.version),
        }
    }

    /// The name that Kubernetes' messages use, such as `jobs.batch`.
    pub(crate) fn resource(&self) -> String {
        match self.group {
            "" => self.plural.into(),
            group => format!("{}.{group}", self.plural),
        }
    }

    pub(crate) fn has_status(&self) -> bool {
        self.subresources.contains(&Subresource::Status)
    }

    pub(crate) fn schema(&self) -> &'static Schema {
        Schema::of(&self.api_version(), self.kind).expect("every served kind has a schema")
    }

    /// What the keys of this kind start with, in one namespace or in all.
    pub(crate) fn prefix(&self, namespace: Option<&str>) -> String {
        match namespace.filter(|_| self.namespaced) {
            Some(namespace) => format!("{}/{namespace}/", self.plural),
            None => format!("{}/", self.plural),
        }
    }

    pub(crate) fn key(&self, namespace: &str, name: &str) -> String {
        self.prefix(Some(namespace)) + name
    }

    pub(crate) fn of_key(key: &str) -> Option<&'static Kind> {
        let (plural, _) = key.split_once('/')?;
        kinds().find(|kind| kind.plural == plural)
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.plural == other.plural
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_has_a_schema_and_a_plural_of_its_own() {
        for kind in kinds() {
            assert!(
                kind.schema().json()["properties"]["metadata"].is_object(),
                "{}",
                kind.kind
            );
            assert_eq!(
                kinds().filter(|other| *other == kind).count(),
                1,
                "{}",
                kind.kind
            );
        }
    }
}
