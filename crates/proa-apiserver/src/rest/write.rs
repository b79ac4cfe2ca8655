//! Create, update, patch and bind.
//!
//! A write to a main resource goes: schema, defaults, the admission hook,
//! Kubernetes' own checks, commit. A write to a status has no hook to wait
//! for, so it is worked out inside its commit and cannot lose a race.

use axum::response::Response;
use http::StatusCode;
use proa_api::{FieldPath, Problem, Problems, Severity};
use serde_json::Value;

use super::route::Target;
use super::{Call, respond, scale};
use crate::hooks::{Admitted, Review};
use crate::kinds::Subresource;
use crate::object::{Json, MOST_DEPTH};
use crate::patch::Patch;
use crate::rules;
use crate::status::{Failure, Result, status};
use crate::store::{Record, Stored};

const OPTIONS: &[&str] = &["dryRun", "fieldValidation"];
/// Each lost race is another writer's success, so this many writers at once all succeed.
const MOST_RACES: usize = 256;
const MOST_GENERATED_NAMES: usize = 8;

/// What to do about unknown fields.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Validation {
    Ignore,
    Warn,
    Strict,
}

enum Edit {
    Replace(Value),
    Patch(Patch),
}

pub(super) async fn create(call: Call) -> Result<Response> {
    let (validation, dry_run) = options(&call)?;
    let kind = call.target.kind;
    let mut object = call.json_body()?;
    let problems =
        conform(&call.target, &mut object, None, validation).map_err(Failure::into_bad_request)?;
    identify(&call.target, &mut object)?;
    if !object.resource_version().is_empty() {
        return Err(Failure::bad_request(
            "a new object cannot have metadata.resourceVersion; remove it",
        ));
    }
    let prefix = object.at("metadata.generateName").text().to_owned();
    let mut spare_names = if object.name().is_empty() && !prefix.is_empty() {
        MOST_GENERATED_NAMES
    } else {
        0
    };
    loop {
        let mut new = if spare_names == 0 {
            object.take()
        } else {
            let mut named = object.clone();
            named
                .child("metadata")
                .set("name", rules::generate_name(&prefix));
            named
        };
        rules::initialise(kind, &mut new);
        let arrival = call.store.arrival(new.uid());
        let admitted = admit(&call, None, new, dry_run).await?;
        // The commit holds the arrival, since it goes ahead even if the client leaves.
        let change = call.store.write(dry_run, move |transaction| {
            Ok((transaction.create(kind, admitted.object)?, arrival))
        });
        match change.await.map(|(record, _)| record) {
            Err(taken) if taken.code == StatusCode::CONFLICT && spare_names > 1 => spare_names -= 1,
            record => {
                return call.reply(
                    StatusCode::CREATED,
                    &record?,
                    warnings(problems, admitted.problems),
                );
            }
        }
    }
}

pub(super) async fn replace(call: Call) -> Result<Response> {
    let object = call.json_body()?;
    let kind = call.target.kind;
    if kind.custom && object.resource_version().is_empty() {
        let mut problems = Problems::new();
        let help = "read the object and change that, or send a patch";
        problems.error(
            FieldPath::of("metadata.resourceVersion"),
            "an update needs this field",
            help,
        );
        return Err(Failure::invalid(kind, &call.target.name, &problems));
    }
    edit(call, Edit::Replace(object)).await
}

pub(super) async fn patch(call: Call) -> Result<Response> {
    let patch = Patch::parse(call.target.kind, &call.media_type, &call.body)?;
    edit(call, Edit::Patch(patch)).await
}

pub(super) async fn bind(call: Call) -> Result<Response> {
    let (_, dry_run) = options(&call)?;
    let binding = call.json_body()?;
    let node = binding.at("target.name").text().to_owned();
    if !proa_api::metadata::is_dns_name(&node) || binding.name() != call.target.name {
        return Err(Failure::bad_request(
            "a Binding needs the Pod's metadata.name, and the Node's name as target.name",
        ));
    }
    let target = call.target;
    let change = call.store.write(dry_run, move |transaction| {
        let old = target.find(transaction)?;
        target.check_preconditions(&binding["metadata"], &old.object)?;
        let mut pod = old.object.clone();
        rules::bind(&mut pod, &node)?;
        transaction.update(old, pod)
    });
    change.await?;
    Ok(respond(
        StatusCode::CREATED,
        status("Success", StatusCode::CREATED, Value::Null).to_string(),
    ))
}

async fn edit(call: Call, edit: Edit) -> Result<Response> {
    let (record, problems) = match call.target.subresource {
        Some(Subresource::Status) => edit_status(&call, edit).await?,
        _ => edit_main(&call, edit).await?,
    };
    call.reply(StatusCode::OK, &record, problems)
}

async fn edit_main(call: &Call, edit: Edit) -> Result<(Record, Vec<String>)> {
    let (validation, dry_run) = options(call)?;
    let target = &call.target;
    for _ in 0..MOST_RACES {
        let old = Stored::new(call.stored()?)?;
        let (mut new, problems) = edit.apply(target, &old.object, Some(validation))?;
        rules::inherit(target.kind, &old.object, &mut new);
        let Admitted {
            mut object,
            problems: later,
        } = admit(call, Some(&old.object), new, dry_run).await?;
        rules::advance_generation(&old.object, &mut object);
        let change = call.store.write(dry_run, move |transaction| {
            transaction
                .is_current(&old)?
                .then(|| transaction.update(old, object))
                .transpose()
        });
        if let Some(record) = change.await? {
            return Ok((record, warnings(problems, later)));
        }
    }
    Err(Failure::conflict(
        target.kind,
        &target.name,
        "others keep changing it; try again",
    ))
}

async fn edit_status(call: &Call, edit: Edit) -> Result<(Record, Vec<String>)> {
    let (validation, dry_run) = options(call)?;
    // The engine's own statuses come from typed values.
    let validation =
        Some(validation).filter(|_| !call.in_process || validation == Validation::Strict);
    let target = call.target.clone();
    let change = call.store.write(dry_run, move |transaction| {
        let old = target.find(transaction)?;
        let (new, problems) = edit.apply(&target, &old.object, validation)?;
        let new = rules::with_status_of(target.kind, &old.object, new);
        let checked = rules::check_metadata(target.kind, Some(&old.object), &new);
        if checked.has_errors() {
            return Err(Failure::invalid(target.kind, &target.name, &checked));
        }
        Ok((transaction.update(old, new)?, warnings(problems, checked)))
    });
    change.await
}

impl Edit {
    fn result(&self, old: &Value) -> Result<Value> {
        match self {
            Self::Replace(object) => Ok(object.clone()),
            Self::Patch(patch) => {
                let mut object = old.clone();
                patch.apply(&mut object)?;
                Ok(object)
            }
        }
    }

    /// What the client wants `old` to become. Without `validation` the schema pass is skipped.
    fn apply(
        &self,
        target: &Target,
        old: &Value,
        validation: Option<Validation>,
    ) -> Result<(Value, Problems)> {
        if target.subresource == Some(Subresource::Scale) {
            let scale = self.result(&scale::of(old))?;
            target.check_preconditions(&scale["metadata"], old)?;
            return Ok((scale::applied(old, &scale)?, Problems::new()));
        }
        let mut new = self.result(old)?;
        let conformed = validation.map_or(Ok(Problems::new()), |validation| {
            conform(target, &mut new, Some(old), validation)
        });
        let problems = match self {
            Self::Replace(_) => conformed.map_err(Failure::into_bad_request)?,
            Self::Patch(_) => conformed?,
        };
        identify(target, &mut new)?;
        if matches!(self, Self::Patch(_)) {
            keep_uid(target, old, &mut new)?;
        }
        target.check_preconditions(&new["metadata"], old)?;
        Ok((new, problems))
    }
}

/// To Kubernetes a UID in a patch is no precondition, but a change: one that it refuses, or
/// drops with all other metadata when the patch is for a custom kind's status.
fn keep_uid(target: &Target, old: &Value, new: &mut Value) -> Result<()> {
    if new.uid().is_empty() || new.uid() == old.uid() {
        return Ok(());
    }
    new.child("metadata").set("uid", old.uid());
    if target.kind.custom && target.subresource.is_some() {
        return Ok(());
    }
    target.check_preconditions(&new["metadata"], old)?;
    let mut problems = Problems::new();
    problems.error(
        FieldPath::of("metadata.uid"),
        "this field is immutable",
        "the name may now be another object's; read it again",
    );
    Err(Failure::invalid(target.kind, &target.name, &problems))
}

fn options(call: &Call) -> Result<(Validation, bool)> {
    call.options.allow(OPTIONS)?;
    let validation = match call
        .options
        .choice("fieldValidation", &["Ignore", "Warn", "Strict"])?
    {
        "Ignore" => Validation::Ignore,
        "Strict" => Validation::Strict,
        _ => Validation::Warn,
    };
    Ok((validation, call.options.dry_run()?))
}

/// Holds `object` to its schema, and returns the warnings.
fn conform(
    target: &Target,
    object: &mut Value,
    old: Option<&Value>,
    validation: Validation,
) -> Result<Problems> {
    if object.depth() > MOST_DEPTH {
        return Err(Failure::bad_request(format!(
            "the object nests deeper than {MOST_DEPTH} levels; flatten it"
        )));
    }
    let schema = target.kind.schema();
    let found = schema.conform_leniently(object);
    if found.is_empty() {
        return Ok(found);
    }
    // An unknown field that is already stored is not this writer's mistake.
    let known = old
        .map(|old| schema.conform_leniently(&mut old.clone()))
        .unwrap_or_default();
    let judge = |problem: Problem| match (problem.severity, validation) {
        (Severity::Error, _) => Some(problem),
        _ if known.iter().any(|known| *known == problem) => None,
        (_, Validation::Ignore) => None,
        (_, Validation::Warn) => Some(problem),
        (_, Validation::Strict) => Some(Problem {
            severity: Severity::Error,
            ..problem
        }),
    };
    let problems: Problems = found.into_iter().filter_map(judge).collect();
    if problems.has_errors() {
        return Err(Failure::invalid(target.kind, object.name(), &problems));
    }
    Ok(problems)
}

/// Fills in what the path says of the object, and refuses a body that says otherwise.
fn identify(target: &Target, object: &mut Value) -> Result<()> {
    let agree = |map: &mut Value, field: &str, expected: &str| match map[field].text() {
        found if found == expected => Ok(()),
        "" => {
            map.set(field, expected);
            Ok(())
        }
        found => Err(Failure::bad_request(format!(
            "the object's {field} is `{found}`, but its address says `{expected}`"
        ))),
    };
    agree(object, "apiVersion", &target.kind.api_version())?;
    agree(object, "kind", target.kind.kind)?;
    let metadata = object.child("metadata");
    match &target.namespace {
        Some(namespace) => agree(metadata, "namespace", namespace)?,
        None => metadata.set("namespace", Value::Null),
    }
    if !target.name.is_empty() {
        agree(metadata, "name", &target.name)?;
    }
    Ok(())
}

/// Runs the hook and then the built-in checks, so that one answer holds all their findings.
async fn admit(call: &Call, old: Option<&Value>, object: Value, dry_run: bool) -> Result<Admitted> {
    let kind = call.target.kind;
    let identity =
        |object: &Value| [object.namespace(), object.name(), object.uid()].map(String::from);
    let mut admitted = Admitted {
        object,
        problems: Problems::new(),
    };
    let before = identity(&admitted.object);
    if let Some(hook) = &call.hooks.admit {
        let in_process = call.in_process;
        admitted = hook(Review {
            kind: kind.kind,
            object: admitted.object,
            old: old.cloned(),
            dry_run,
            in_process,
        })
        .await
        .map_err(Failure::internal)?;
    }
    if identity(&admitted.object) == before {
        admitted
            .problems
            .extend_new(rules::check(kind, old, &admitted.object));
    } else if !admitted.problems.has_errors() {
        return Err(Failure::internal(
            "admission changed the object's name, namespace or UID",
        ));
    }
    if admitted.problems.has_errors() {
        return Err(Failure::invalid(kind, &before[1], &admitted.problems));
    }
    Ok(admitted)
}

fn warnings(mut first: Problems, second: Problems) -> Vec<String> {
    first.extend(second);
    first.warnings().map(Problem::to_string).collect()
}
