//! The Open Inference Protocol over gRPC.

use std::sync::Arc;

use http::StatusCode;
use http_body_util::Full;
use hyper::body::Incoming;
use proa_predict::Signature;
use prost::Message;
use tonic::{Code, Request, Response, Status};
use tower::ServiceExt;

use crate::infer;
use crate::proto::grpc_inference_service_server::{
    GrpcInferenceService, GrpcInferenceServiceServer,
};
use crate::proto::*;
use crate::reply::Refusal;
use crate::served::{EXTENSIONS, MOST_BODY, MOST_COLUMNS, Served, VERSION};

pub async fn answer(
    served: &Arc<Served>,
    request: http::Request<Incoming>,
) -> http::Response<tonic::body::Body> {
    let (head, body) = request.into_parts();
    let (body, _held) = match served.read(body).await {
        Ok(read) => read,
        Err(refusal) => return Status::from(refusal).into_http(),
    };
    if let Err(refusal) = require_few_tensors(&body) {
        return Status::from(refusal).into_http();
    }
    let service = GrpcInferenceServiceServer::new(Service(served.clone()));
    let service = service.max_decoding_message_size(MOST_BODY);
    let Ok(reply) = service
        .oneshot(http::Request::from_parts(head, Full::new(body)))
        .await;
    reply
}

/// An empty tensor takes two bytes of a request, and hundreds once it is decoded.
fn require_few_tensors(body: &[u8]) -> Result<(), Refusal> {
    const FRAME_HEAD: usize = 5;
    let Some(message) = body
        .get(FRAME_HEAD..)
        .filter(|rest| rest.len() > 2 * MOST_COLUMNS)
    else {
        return Ok(());
    };
    // What it has counted before a malformed part would be decoded too.
    let mut outline = InferOutline::default();
    let _ = outline.merge(message);
    match outline.inputs.len().max(outline.outputs.len()) > MOST_COLUMNS {
        true => Err(Refusal::bad(format!(
            "the request has over {MOST_COLUMNS} inputs or outputs"
        ))),
        false => Ok(()),
    }
}

impl From<Refusal> for Status {
    fn from(Refusal(status, message): Refusal) -> Self {
        let code = match status {
            StatusCode::BAD_REQUEST => Code::InvalidArgument,
            StatusCode::NOT_FOUND => Code::NotFound,
            StatusCode::PAYLOAD_TOO_LARGE => Code::ResourceExhausted,
            StatusCode::SERVICE_UNAVAILABLE => Code::Unavailable,
            _ => Code::Internal,
        };
        Self::new(code, message)
    }
}

struct Service(Arc<Served>);

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl GrpcInferenceService for Service {
    async fn server_live(&self, _: Request<Empty>) -> Answer<Verdict> {
        Ok(Response::new(Verdict { holds: true }))
    }

    async fn server_ready(&self, _: Request<Empty>) -> Answer<Verdict> {
        let holds = self.0.model.is_ready();
        Ok(Response::new(Verdict { holds }))
    }

    async fn model_ready(&self, request: Request<ModelName>) -> Answer<Verdict> {
        self.0
            .check(&request.get_ref().name, &request.get_ref().version)?;
        self.server_ready(Request::new(Empty {})).await
    }

    async fn server_metadata(&self, _: Request<Empty>) -> Answer<ServerFacts> {
        Ok(Response::new(ServerFacts {
            name: "proa".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            extensions: EXTENSIONS.map(String::from).into(),
        }))
    }

    async fn model_metadata(&self, request: Request<ModelName>) -> Answer<ModelFacts> {
        self.0
            .check(&request.get_ref().name, &request.get_ref().version)?;
        let tensor = |one: &Signature| Tensor {
            name: one.name.clone(),
            datatype: one.datatype.name().into(),
            shape: one.shape.clone(),
            contents: None,
        };
        let model = self.0.model.metadata();
        Ok(Response::new(ModelFacts {
            name: self.0.name.clone(),
            versions: vec![VERSION.into()],
            platform: model.platform.into(),
            inputs: model.inputs.iter().map(tensor).collect(),
            outputs: model.outputs.iter().map(tensor).collect(),
        }))
    }

    async fn model_infer(&self, request: Request<InferRequest>) -> Answer<InferResponse> {
        let request = request.into_inner();
        self.0.check(&request.model_name, &request.model_version)?;
        let rows = |input: &Tensor| input.shape.first().and_then(|rows| (*rows).try_into().ok());
        let rows = request.inputs.first().and_then(rows).unwrap_or(usize::MAX);
        Ok(Response::new(match self.0.model.is_cheap(rows) {
            true => infer::answer(&self.0, request)?,
            false => {
                self.0
                    .aside(move |served| infer::answer(served, request))
                    .await?
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tensors_are_counted_before_they_are_decoded() {
        let body = |count| {
            let inputs = vec![Empty {}; count];
            let outline = InferOutline {
                inputs,
                outputs: Vec::new(),
            };
            [vec![0; 5], outline.encode_to_vec(), vec![0xff]].concat()
        };
        assert!(require_few_tensors(&body(MOST_COLUMNS)).is_ok());
        assert!(require_few_tensors(&body(MOST_COLUMNS + 1)).is_err());
    }
}
