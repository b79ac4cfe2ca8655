//! Names of annotations, labels, variables and reasons that several crates share.

/// Annotations with this prefix pass from an object to its children.
pub const PREFIX: &str = "proa.dev/";

/// Annotation on a cluster: the kind of job that the submitter was found to have a right to.
pub const ADMITTED_KIND: &str = "proa.dev/admitted-kind";
/// Annotation: whose folder and environment local work runs in.
pub const CALLER: &str = "proa.dev/caller";
/// Annotation: `"true"` ends an Experiment, a Trial or a Run.
pub const CANCEL: &str = "proa.dev/cancel";
/// Annotation on an Experiment: the claim for its trials' checkpoints, in place of a new one.
pub const CHECKPOINT_CLAIM: &str = "proa.dev/checkpoint-claim";
/// Annotation on a Trial: where its checkpoints are, and whose it starts from, as JSON.
pub const CHECKPOINTS: &str = "proa.dev/checkpoints";
/// Annotation on a Pod: how its metrics are collected, as JSON.
pub const COLLECT: &str = "proa.dev/collect";
/// Annotation on a Trial: the rule that may stop it early.
pub const EARLY_STOPPING: &str = "proa.dev/early-stopping";
/// Annotation on a step's Pod: which files it takes from the store and leaves there, as JSON.
pub const FILES: &str = "proa.dev/files";
/// Annotation on a local claim or snapshot: the folder that holds its data.
pub const FOLDER: &str = "volumes.proa.dev/folder";
/// Annotation: `"true"` shrinks requests to the machine.
pub const FIT: &str = "proa.dev/fit";
/// Annotation: the Python packages that local work needs.
pub const PIP: &str = "proa.dev/pip";
/// Annotation: `"true"` joins a trial's command into `sh -c`, as Katib does.
pub const SHELL: &str = "proa.dev/shell";
/// Annotation on a Trial: why to stop it, keeping its metrics.
pub const STOP_EARLY: &str = "proa.dev/stop-early";
/// Annotation on such a Trial: how many of its reports it was judged by.
pub const STOP_STEP: &str = "proa.dev/stop-step";

pub const EXPERIMENT_LABEL: &str = "katib.kubeflow.org/experiment";
pub const TRIAL_LABEL: &str = "katib.kubeflow.org/trial";

pub const TRIAL_NAME_VARIABLE: &str = "KATIB_TRIAL_NAME";
pub const DB_MANAGER_VARIABLE: &str = "KATIB_DB_MANAGER_ADDRESS";
/// Where Katib's clients look for the metrics service.
pub const DB_MANAGER_ADDRESS: &str = "katib-db-manager.kubeflow:6789";

/// The resource that counts GPUs.
pub const GPU: &str = "nvidia.com/gpu";

/// Why a Pod failed: it asks for more than the whole machine.
pub const NEVER_FITS: &str = "NeverFits";

/// Label on a trial's job that is kept after it ends.
pub const RETAIN_LABEL: &str = "proa.dev/retain";

/// Label on a TaskRun and its Pods: the name of their Run.
pub const RUN_LABEL: &str = "proa.dev/run";
/// Label on a Run: the name of the Schedule that started it.
pub const SCHEDULE_LABEL: &str = "proa.dev/schedule";
/// Label on a TaskRun and its Pods: the UID of their Run, since a name can be used again.
pub const RUN_UID_LABEL: &str = "proa.dev/run-uid";

/// Finalizer: a claim stays while a Pod mounts it, and until its data is gone.
pub const CLAIM_FINALIZER: &str = "kubernetes.io/pvc-protection";
/// Finalizer: a local snapshot stays while a claim is filled from it, and until its data is gone.
pub const SNAPSHOT_FINALIZER: &str = "volumes.proa.dev/snapshot-protection";

/// Annotation on a local Service: `"true"` means that its Pods listen on its ports themselves.
pub const DIRECT: &str = "proa.dev/direct";
/// Annotation on a Pod in a cluster: the place in the store of the model that it may fetch.
pub const MODEL: &str = "proa.dev/model";
/// Annotation on an InferenceService: a second name that its model answers to.
pub const MODEL_NAME: &str = "proa.dev/model-name";
/// Annotation on what the registry deploys: the number of the deployment, which is part of a revision.
pub const DEPLOYMENT: &str = "proa.dev/deployment";
/// Annotation on a revision's Deployment: how the gateway treats it, as JSON.
pub const POOL: &str = "proa.dev/pool";
/// Annotation on an object that a controller keeps up to date: a digest of what it last wrote.
pub const TEMPLATE: &str = "proa.dev/template";

/// Label on all that is made for an InferenceService: its name.
pub const SERVICE_LABEL: &str = "serving.kserve.io/inferenceservice";
/// Label on all that is made for an InferenceService, ModelEndpoint or PredictionJob: its UID.
pub const SERVING_UID_LABEL: &str = "proa.dev/serving-uid";
/// Label on a serving Pod: `predictor`, `transformer` or `gateway`.
pub const COMPONENT_LABEL: &str = "component";
/// Label on a serving Pod: the name of its Deployment.
pub const REVISION_LABEL: &str = "proa.dev/revision";
/// Label on all that the registry makes: the name of the model.
pub const MODEL_LABEL: &str = "proa.dev/model";
/// Label on a Pod: the PodGroup that it is a member of.
pub const POD_GROUP_LABEL: &str = "scheduling.x-k8s.io/pod-group";

/// The annotation that asks a provisioner for a volume that a node can reach.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// The annotation that the volume controller gives a claim once it is bound.
pub const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
