//! One object that is to be submitted, held to its schema and to the rules of its kind.

use proa_api::document::Document;
use proa_api::schema::{Reading, Schema};
use proa_api::{FieldPath, Problems, Severity, keys, metadata};
use proa_apiserver::{Kind, kinds};
use proa_node::{Site, preflight, refusals};
use proa_tuning::{Checker, StoredTemplate};
use serde_json::Value;

use crate::pipelines::check_step;
use crate::place::Place;

pub struct Manifest {
    pub kind: &'static Kind,
    pub object: Value,
    /// The file's name and text, unless a command made the object.
    pub(super) source: Option<(String, Document)>,
    pub problems: Problems,
}

/// How to treat what Kubernetes could run and this machine cannot.
#[derive(Clone, Copy)]
pub struct Here<'a> {
    pub site: &'a Site,
    pub severity: Severity,
}

impl Manifest {
    /// Holds `object`, a map, to its schema and gives it a namespace.
    pub fn new(
        kind: &'static Kind,
        mut object: Value,
        source: Option<(String, Document)>,
        place: &Place,
    ) -> Self {
        let api_version = kind.api_version();
        let schema = Schema::of(&api_version, kind.kind).expect("every served kind has a schema");
        let reading = Reading {
            source: source.as_ref().map(|(_, document)| document),
            ..Reading::default()
        };
        let mut problems = schema.conform_with(&mut object, reading);
        if !object["apiVersion"]
            .as_str()
            .is_some_and(|given| given.eq_ignore_ascii_case(&api_version))
        {
            let message = format!("{} is served only as `{api_version}`", kind.kind);
            problems.error(
                FieldPath::of("apiVersion"),
                message,
                format!("write `apiVersion: {api_version}`"),
            );
        }
        object["apiVersion"] = api_version.into();
        object["kind"] = kind.kind.into();

        let (meta, at) = (&mut object["metadata"], FieldPath::of("metadata"));
        let mut found = metadata::check(meta, &at);
        if ["name", "generateName"]
            .iter()
            .all(|field| meta[field].as_str().is_none_or(str::is_empty))
        {
            found.error(at.child("name"), "the object has no name", "give it one");
        }
        match meta["namespace"]
            .as_str()
            .filter(|written| !written.is_empty())
        {
            Some(written) if place.asked.as_ref().is_some_and(|asked| asked != written) => {
                found.error(
                    at.child("namespace"),
                    format!("`{written}` is not `{}`", place.namespace()),
                    "drop `-n`, or this line",
                );
            }
            None if kind.namespaced => meta["namespace"] = place.namespace().into(),
            _ => {}
        }
        problems.extend_new(found);
        Self {
            kind,
            object,
            source,
            problems,
        }
    }

    pub fn name(&self) -> &str {
        self.object["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.object["metadata"]["namespace"]
            .as_str()
            .unwrap_or_default()
    }

    pub fn file(&self) -> &str {
        self.source.as_ref().map_or("", |(file, _)| file)
    }

    /// Stores the defaults, and adds what the rules of its kind find.
    ///
    /// `here` is absent for a cluster, which may have any kind and any program.
    pub fn check(&mut self, stored: StoredTemplate, here: Option<Here<'_>>) {
        let plain = |job: &Value, at: &FieldPath| match here {
            Some(here) => here.preflight(job, at),
            None => preflight(job, at, None),
        };
        let step = |pod: &Value| check_step(pod, here);
        let severity = here.map(|here| here.severity);
        let job = |job: &Value, at: &FieldPath| check_job(job, at, severity, plain, &step);
        if here.is_none()
            && self.object["metadata"]["annotations"]
                .get(keys::PIP)
                .is_some()
        {
            let at = FieldPath::of("metadata.annotations").child(keys::PIP);
            self.problems.warn(
                at,
                "a cluster installs no packages",
                "use an image that has them",
            );
        }
        let checker = Checker {
            source: self.source.as_ref().map(|(_, document)| document),
            stored,
            job: &job,
        };
        self.problems.extend_new(match self.kind.kind {
            "Experiment" => checker.experiment(&mut self.object),
            "Trial" => checker.trial(&mut self.object),
            "Job" | "PyTorchJob" | "Pod" => job(&self.object, &FieldPath::root()),
            "Deployment" => plain(&self.object, &FieldPath::root()),
            "PersistentVolumeClaim" | "Service" if here.is_some() => {
                refusals(&self.object, &FieldPath::root())
            }
            "PodGroup" => proa_api::scheduling::check_group(&self.object),
            kind if proa_serving::KINDS.contains(&kind) => proa_serving::check(&self.object),
            "ModelTask" => proa_api::serving::check_task(&self.object, None),
            "Run" | "Schedule" => proa_pipelines::check(&self.object, &FieldPath::root(), &step),
            _ => Problems::new(),
        });
    }
}

impl Here<'_> {
    fn preflight(self, job: &Value, at: &FieldPath) -> Problems {
        let local = preflight(job, at, Some(self.site));
        if self.severity == Severity::Error {
            return local;
        }
        let mut problems = preflight(job, at, None);
        problems.extend_new(local.into_warnings());
        problems
    }
}

/// Gives a Job or a Pod to `plain`, and the Pods of a Run to `step`.
///
/// A kind that is not served here is a problem of `severity`, which is absent for a cluster.
pub fn check_job(
    job: &Value,
    at: &FieldPath,
    severity: Option<Severity>,
    plain: impl Fn(&Value, &FieldPath) -> Problems,
    step: &dyn Fn(&Value) -> Problems,
) -> Problems {
    let text = |field| job[field].as_str().unwrap_or_default();
    let severity = match (text("apiVersion"), text("kind"), severity) {
        (proa_api::pipelines::API_VERSION, "Run", _) => {
            return proa_pipelines::check(job, at, step);
        }
        (_, "Job" | "Pod", None) => return plain(job, at),
        (_, _, None) => return Problems::new(),
        (_, _, Some(severity)) => severity,
    };
    let mut problems = Problems::new();
    match kinds().find(|kind| kind.kind == text("kind") && kind.api_version() == text("apiVersion"))
    {
        Some(Kind {
            kind: "Job" | "PyTorchJob" | "Pod",
            ..
        }) => return plain(job, at),
        Some(_) => {}
        None => problems.add(
            severity,
            at.child("kind"),
            format!(
                "only a cluster can run a `{}` of `{}`",
                text("kind"),
                text("apiVersion")
            ),
            "on one machine, use a `Job`, a `PyTorchJob`, a `Run` or an Argo `Workflow`",
        ),
    }
    problems
}
