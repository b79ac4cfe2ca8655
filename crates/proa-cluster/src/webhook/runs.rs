//! Admits Runs and Schedules: the checks of `proa check`, and the submitter's right to make Pods.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Extension, Json, Router};
use kube::Client;
use proa_api::pipelines::API_VERSION;
use proa_api::schema::Schema;
use proa_api::{FieldPath, metadata};
use proa_pipelines::Pipelines;
use serde_json::Value;

use super::{
    MOST_BYTES, Refusal, Request, Review, Verdict, answer, conform, is_control_plane, require_pods,
    verdict,
};
use crate::listen::Peer;
use crate::telemetry::Telemetry;

pub struct RunWebhook {
    pub client: Client,
    pub pipelines: Pipelines,
    pub telemetry: Arc<Telemetry>,
}

impl RunWebhook {
    pub fn routes(self) -> Router {
        let admit = |State(this): State<Arc<Self>>,
                     Extension(Peer(peer)),
                     Json(Review { request })| async move {
            let verdict = this.admit(&request, peer).await;
            answer(&this.telemetry, "run", &request, verdict)
        };
        Router::new()
            .route("/admit/runs", post(admit))
            .layer(DefaultBodyLimit::max(MOST_BYTES))
            .with_state(Arc::new(self))
    }

    async fn admit(&self, request: &Request, peer: IpAddr) -> Verdict {
        let mut object = request.object.clone();
        let schema = Schema::of(API_VERSION, object["kind"].as_str().unwrap_or_default());
        let Some(schema) = schema.filter(|_| object["metadata"].is_object()) else {
            return Err(Refusal::Forbidden(
                "this webhook admits only proa's own kinds".into(),
            ));
        };
        require_pods(&self.client, request).await?;
        let mut problems = conform(schema, &mut object, request);
        problems.extend(metadata::check(
            &object["metadata"],
            &FieldPath::of("metadata"),
        ));
        // A stranger must not fill the records. Its object stays whole, and the controller reads that.
        let stores = !request.dry_run && is_control_plane(&self.client, peer).await?;
        let written = object["spec"].clone();
        let old = request.old();
        let preflight = |pod: &Value| proa_node::preflight(pod, &FieldPath::root(), None);
        let admitted = self.pipelines.admit(&mut object, old, !stores, &preflight);
        problems.extend_new(admitted.await.map_err(Refusal::Unrecorded)?);
        if !stores && !request.dry_run && !problems.has_errors() {
            let run = if object["kind"] == "Schedule" {
                "/run"
            } else {
                ""
            };
            if let (Some(spec), Some(written)) =
                (object["spec"].pointer_mut(run), written.pointer(run))
            {
                let digest = spec["pipelineDigest"].take();
                spec.clone_from(written);
                spec["pipelineDigest"] = digest;
            }
        }
        verdict(object, problems)
    }
}
