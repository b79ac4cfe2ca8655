//! Where a model's version came from. It is written down at registration, so that it outlasts the
//! runs and trials that it names.

use std::collections::BTreeMap;

use crate::declare::record;

record!(Lineage {
    /// The one that made the model comes first.
    runs: Vec<RunOrigin>,
    trials: Vec<TrialOrigin>,
    data: Vec<DataOrigin>,
});

record!(RunOrigin {
    name: String,
    uid: String,
    pipeline: String,
    /// Long values are cut short, here and below.
    parameters: BTreeMap<String, String>,
    /// The step that wrote the model, if it is this run's.
    step: String,
    /// The step is a search, which passed on its best trial's model.
    is_chosen: bool,
    step_parameters: BTreeMap<String, String>,
});

record!(TrialOrigin {
    experiment: String,
    name: String,
    parameters: BTreeMap<String, String>,
    metrics: BTreeMap<String, String>,
});

record!(DataOrigin {
    /// An artifact's URI, `pvc://CLAIM`, or the path of a file of the host.
    uri: String,
    /// Differs if the data did. A claim has none.
    version: String,
    /// The first step that made or read it, and that step's run.
    step: String,
    run: String,
});
