//! Defaults and validation, the same for `proa check` and for admission.
//!
//! Every check runs, whatever the others found, so that a manifest's mistakes are
//! reported together.

mod algorithm;
mod collector;
mod job;
mod spec;
mod template;

use std::collections::BTreeMap;

use proa_api::document::Document;
use proa_api::katib::{ConfigMapSource, Experiment, Trial, pipeline};
use proa_api::schema::{Reading, Schema};
use proa_api::{FieldPath, Problems, metadata};
use serde::Deserialize;
use serde_json::{Value, json};

pub(crate) use template::load;

/// What is known of the ConfigMap that holds a template.
pub enum StoredTemplate {
    /// Its `data`.
    Found(BTreeMap<String, String>),
    Missing,
    /// There is nowhere to look.
    Unknown,
}

/// The ConfigMap that an Experiment takes its template from, if it names a valid one.
pub fn stored_template(experiment: &Value) -> Option<ConfigMapSource> {
    let source =
        ConfigMapSource::deserialize(&experiment["spec"]["trialTemplate"]["configMap"]).ok()?;
    (metadata::is_dns_name(&source.config_map_name)
        && metadata::is_dns_label(&source.config_map_namespace))
    .then_some(source)
}

pub struct Checker<'a> {
    /// The file that the object came from.
    pub source: Option<&'a Document>,
    pub stored: StoredTemplate,
    /// Checks a job as a trial would create it, for wherever it is to run.
    pub job: &'a dyn Fn(&Value, &FieldPath) -> Problems,
}

impl Checker<'_> {
    /// Stores the defaults in `object`, which conforms to its schema, and finds its mistakes.
    pub fn experiment(&self, object: &mut Value) -> Problems {
        let mut problems = self.conform_job(object, "spec.trialTemplate.trialSpec", true);
        let Some(mut experiment) = typed::<Experiment>(object, &mut problems) else {
            return problems;
        };
        let mut found = Problems::new();
        spec::name(&experiment.metadata, &mut found);
        let spec = &mut experiment.spec;
        spec::objective(&mut spec.objective, &mut found);
        spec::budget(spec, &mut found);
        collector::check(
            &mut spec.metrics_collector_spec,
            &spec.objective,
            &FieldPath::of("spec.metricsCollectorSpec"),
            &mut found,
        );
        let search = algorithm::check(&experiment, &mut found);
        let checkpoints = search
            .as_ref()
            .and_then(|search| search.checkpoint_folder());
        if let Some(template) = template::check(&mut experiment.spec, &self.stored, &mut found) {
            job::check_first(&experiment, &template, checkpoints, self.job, &mut found);
        }
        overlay(&mut object["spec"], json!(experiment.spec));
        problems.extend_new(found);
        problems
    }

    /// As [`Checker::experiment`], for a Trial that a user wrote.
    pub fn trial(&self, object: &mut Value) -> Problems {
        if let Some(job) = object.pointer_mut("/spec/runSpec") {
            *job = pipeline::as_run(job.take());
        }
        let mut problems = self.conform_job(object, "spec.runSpec", false);
        let Some(mut trial) = typed::<Trial>(object, &mut problems) else {
            return problems;
        };
        let (mut found, at) = (Problems::new(), FieldPath::of("spec"));
        let spec = &mut trial.spec;
        spec::objective(&mut spec.objective, &mut found);
        collector::check(
            &mut spec.metrics_collector,
            &spec.objective,
            &at.child("metricsCollector"),
            &mut found,
        );
        if !spec.early_stopping_rules.is_empty() {
            found.error(
                at.child("earlyStoppingRules"),
                "fixed stopping rules are not supported",
                "remove them; an Experiment's `earlyStopping` judges trials as they run",
            );
        }
        let text = |field| spec.run_spec.get(field).and_then(Value::as_str);
        let types = text("kind").map(|kind| (text("apiVersion").unwrap_or_default(), kind));
        let conditions = [&mut spec.success_condition, &mut spec.failure_condition];
        template::outcome(
            conditions,
            &mut spec.primary_container_name,
            types,
            &at,
            &mut found,
        );
        job::check(
            &trial,
            &at.child("runSpec"),
            &at.child("metricsCollector"),
            self.job,
            &mut found,
        );
        overlay(&mut object["spec"], json!(trial.spec));
        problems.extend_new(found);
        problems
    }

    /// The job is opaque to its parent's schema, so it is held to its own here.
    fn conform_job(&self, object: &mut Value, path: &str, is_template: bool) -> Problems {
        let Some(job) = object.pointer_mut(&format!("/{}", path.replace('.', "/"))) else {
            return Problems::new();
        };
        let schema = job["apiVersion"]
            .as_str()
            .zip(job["kind"].as_str())
            .and_then(|(version, kind)| Schema::of(version, kind));
        let reading = Reading {
            at: FieldPath::of(path),
            source: self.source,
            is_template,
            lenient: false,
        };
        schema
            .map(|schema| schema.conform_with(job, reading))
            .unwrap_or_default()
    }
}

fn typed<K: for<'a> Deserialize<'a>>(object: &mut Value, problems: &mut Problems) -> Option<K> {
    for part in ["metadata", "spec"] {
        if object[part].is_null() {
            object[part] = json!({});
        }
    }
    let refuse = |error: serde_json::Error| {
        problems.error(FieldPath::root(), error.to_string(), "correct the manifest")
    };
    K::deserialize(&*object).map_err(refuse).ok()
}

/// Writes `new` over `old`, leaving in place the fields that it does not know.
fn overlay(old: &mut Value, new: Value) {
    match (old, new) {
        (Value::Object(old), Value::Object(new)) => {
            for (key, value) in new {
                overlay(old.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(old), Value::Array(new)) => {
            old.resize(new.len(), Value::Null);
            old.iter_mut()
                .zip(new)
                .for_each(|(old, new)| overlay(old, new));
        }
        (old, new) => *old = new,
    }
}
