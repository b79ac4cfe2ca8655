//! Admits the kinds that serve models: the checks of `proa check`, what this
//! cluster can read, and the submitter's right to make Pods.

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use kube::Client;
use proa_api::schema::Schema;
use proa_api::{FieldPath, metadata};
use proa_serving::Serving;

use super::{
    MOST_BYTES, Refusal, Request, Review, Verdict, answer, conform, require_pods, verdict,
};
use crate::telemetry::Telemetry;

pub struct ServingWebhook {
    pub client: Client,
    pub serving: Serving,
    pub has_registry: bool,
    pub telemetry: Arc<Telemetry>,
}

impl ServingWebhook {
    pub fn routes(self) -> Router {
        let admit = |State(this): State<Arc<Self>>, Json(Review { request })| async move {
            let verdict = this.admit(&request).await;
            answer(&this.telemetry, "serving", &request, verdict)
        };
        Router::new()
            .route("/admit/serving", post(admit))
            .layer(DefaultBodyLimit::max(MOST_BYTES))
            .with_state(Arc::new(self))
    }

    async fn admit(&self, request: &Request) -> Verdict {
        let mut object = request.object.clone();
        let [api_version, kind] =
            ["apiVersion", "kind"].map(|field| request.object[field].as_str().unwrap_or_default());
        let is_task = kind == "ModelTask";
        if is_task && !self.has_registry {
            return Err(Refusal::Forbidden(
                "a ModelTask needs the registry; set the chart's value `api.enabled`".into(),
            ));
        }
        let schema = Schema::of(api_version, kind).filter(|_| {
            (is_task || proa_serving::KINDS.contains(&kind)) && object["metadata"].is_object()
        });
        let schema = schema.ok_or_else(|| {
            Refusal::Forbidden("this webhook admits only the kinds that serve models".into())
        })?;
        require_pods(&self.client, request).await?;
        let mut problems = conform(schema, &mut object, request);
        problems.extend(metadata::check(
            &object["metadata"],
            &FieldPath::of("metadata"),
        ));
        let old = request.old();
        if is_task {
            problems.extend_new(proa_api::serving::check_task(&object, old));
        } else {
            problems.extend_new(self.serving.admit(&object));
            problems.extend(
                old.into_iter()
                    .flat_map(|old| proa_serving::check_edit(old, &object)),
            );
        }
        verdict(object, problems)
    }
}
