//! The admission webhooks: an `AdmissionReview` in, a patch or a refusal out.
//!
//! The API server does not prove itself to a webhook, so anything that reaches the port can
//! send a review in any user's name. Hence a stranger's review changes nothing, and its answer
//! quotes no ConfigMap. It does show the verdict, and the kind of a stored template.

mod delivery;
mod pod;
mod runs;
pub mod scheduler;
mod serving;
mod work;

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Extension, Json, Router};
use k8s_openapi::ByteString;
use k8s_openapi::api::authentication::v1::UserInfo;
use k8s_openapi::api::authorization::v1::ResourceAttributes;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::ListParams;
use kube::{Api, Client};
use proa_api::schema::Schema;
use proa_api::{Problem, Problems, Severity};
use proa_tuning::Unfinished;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::access::{may, right};
use crate::kinds::Kinds;
use crate::launcher::Launcher;
use crate::listen::Peer;
use crate::telemetry::Telemetry;
pub use delivery::Delivery;
pub use runs::RunWebhook;
pub use serving::ServingWebhook;

/// An object and its old self, at the API server's own limit.
const MOST_BYTES: usize = 7 << 20;

pub struct TuningWebhooks {
    pub client: Client,
    pub kinds: Arc<Kinds>,
    pub unfinished: Unfinished,
    pub launcher: Launcher,
    pub has_db_manager: bool,
    pub telemetry: Arc<Telemetry>,
}

#[derive(Deserialize)]
struct Review {
    request: Request,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Request {
    uid: String,
    namespace: String,
    user_info: UserInfo,
    object: Value,
    /// Null on creation.
    old_object: Value,
    options: Value,
    dry_run: bool,
}

impl Request {
    /// Whether its sender has the right.
    async fn may(&self, client: &Client, right: ResourceAttributes) -> kube::Result<bool> {
        may(client, &self.user_info, right).await
    }

    /// The object that it would replace.
    fn old(&self) -> Option<&Value> {
        Some(&self.old_object).filter(|old| !old.is_null())
    }
}

enum Refusal {
    Invalid(Problems),
    Forbidden(String),
    /// Asking again may succeed.
    Unavailable(kube::Error),
    /// The records failed, as on a full disk.
    Unrecorded(proa_records::Error),
}

impl From<kube::Error> for Refusal {
    fn from(error: kube::Error) -> Self {
        Self::Unavailable(error)
    }
}

/// The object to store, and the warnings.
type Verdict = Result<(Value, Problems), Refusal>;

fn verdict(object: Value, problems: Problems) -> Verdict {
    match problems.has_errors() {
        true => Err(Refusal::Invalid(problems)),
        false => Ok((object, problems)),
    }
}

impl TuningWebhooks {
    pub fn routes(self) -> Router {
        let work = |State(this): State<Arc<Self>>,
                    Extension(Peer(peer)),
                    Json(Review { request })| async move {
            let verdict = this.admit_work(&request, peer).await;
            answer(&this.telemetry, "work", &request, verdict)
        };
        let pod = |State(this): State<Arc<Self>>, Json(Review { request })| async move {
            let verdict = this.admit_pod(&request).await;
            answer(&this.telemetry, "pod", &request, verdict)
        };
        Router::new()
            .route("/admit/work", post(work))
            .route("/admit/pod", post(pod))
            .layer(DefaultBodyLimit::max(MOST_BYTES))
            .with_state(Arc::new(self))
    }
}

fn answer(
    telemetry: &Telemetry,
    subject: &'static str,
    request: &Request,
    verdict: Verdict,
) -> Json<Value> {
    let word = if verdict.is_ok() {
        "allowed"
    } else {
        "refused"
    };
    telemetry
        .admissions
        .get_or_create(&[("subject", subject), ("verdict", word)])
        .inc();
    let mut response = match verdict {
        Ok((object, problems)) => {
            let patch = json!(json_patch::diff(&request.object, &object)).to_string();
            // A warning with a control character would be dropped.
            let warnings = problems
                .warnings()
                .map(|problem| problem.to_string().replace(char::is_control, " "));
            json!({"allowed": true, "patchType": "JSONPatch", "patch": ByteString(patch.into()), "warnings": warnings.collect::<Value>()})
        }
        Err(refusal) => json!({"allowed": false, "status": status(&request.object, refusal)}),
    };
    response["uid"] = request.uid.as_str().into();
    Json(
        json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}),
    )
}

fn status(object: &Value, refusal: Refusal) -> Value {
    match refusal {
        Refusal::Invalid(problems) => {
            let causes = problems.errors().map(|problem| {
                json!({
                    "reason": "FieldValueInvalid",
                    "field": problem.field.to_string(),
                    "message": format!("{}; {}", problem.message, problem.help),
                })
            });
            let details = json!({"kind": object["kind"], "name": object["metadata"]["name"], "causes": causes.collect::<Value>()});
            json!({"code": 422, "reason": "Invalid", "message": problems.to_string(), "details": details})
        }
        Refusal::Forbidden(message) => {
            json!({"code": 403, "reason": "Forbidden", "message": message})
        }
        Refusal::Unrecorded(cause) => {
            let message = format!("{cause}; mend that, and submit the work again");
            json!({"code": 500, "reason": "InternalError", "message": message})
        }
        Refusal::Unavailable(error) => {
            let message = format!(
                "proa could not ask the API server ({}); try again",
                proa_control::error_text(&error)
            );
            json!({"code": 503, "reason": "ServiceUnavailable", "message": message})
        }
    }
}

/// Removes an annotation, if the object has it.
fn remove_annotation(object: &mut Value, key: &str) {
    if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
        annotations.remove(key);
    }
}

/// Whether `peer` is an API server, or a Pod of `kube-system`, through which some call.
async fn is_control_plane(client: &Client, peer: IpAddr) -> kube::Result<bool> {
    let servers = Api::<EndpointSlice>::namespaced(client.clone(), "default")
        .get_opt("kubernetes")
        .await?;
    let mut addresses = servers
        .iter()
        .flat_map(|slice| &slice.endpoints)
        .flat_map(|endpoint| &endpoint.addresses);
    if addresses.any(|address| address.parse() == Ok(peer)) {
        return Ok(true);
    }
    let at_peer =
        ListParams::default().fields(&format!("status.podIP={peer},status.phase=Running"));
    let pods = Api::<Pod>::namespaced(client.clone(), "kube-system")
        .list_metadata(&at_peer)
        .await?;
    Ok(!pods.items.is_empty())
}

fn forbidden(request: &Request, what: String) -> Refusal {
    Refusal::Forbidden(format!(
        "`{}` may not {what}",
        request.user_info.username.as_deref().unwrap_or_default()
    ))
}

/// Whoever may make Pods in a namespace may use its service accounts and read its Secrets, so
/// that one right covers all that a step or a model can do.
async fn require_pods(client: &Client, request: &Request) -> Result<(), Refusal> {
    let namespace = &request.namespace;
    let needed = right("create", "", "pods", namespace, "");
    if request.may(client, needed).await? {
        return Ok(());
    }
    let what = format!(
        "create pods in namespace `{namespace}`, so proa will not either; ask for that right"
    );
    Err(forbidden(request, what))
}

/// Treats unknown fields as the request's `fieldValidation` asks, unless they are stored already.
fn conform(schema: &Schema, object: &mut Value, request: &Request) -> Problems {
    let known = schema.conform_leniently(&mut request.old_object.clone());
    let judge = |problem: Problem| match (
        problem.severity,
        request.options["fieldValidation"].as_str(),
    ) {
        (Severity::Error, _) => Some(problem),
        _ if known.iter().any(|known| *known == problem) => None,
        (_, Some("Ignore")) => None,
        (_, Some("Strict")) => Some(Problem {
            severity: Severity::Error,
            ..problem
        }),
        _ => Some(problem),
    };
    schema
        .conform_leniently(object)
        .into_iter()
        .filter_map(judge)
        .collect()
}
