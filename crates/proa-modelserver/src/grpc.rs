//! The Open Inference Protocol over gRPC.

use std::sync::Arc;

use http::StatusCode;
use http_body_util::Full;
use hyper::body::Incoming;
use proa_predict::{Data, Datatype, Signature};
use tonic::{Code, Request, Response, Status};
use tower::ServiceExt;

use crate::served::{EXTENSIONS, MOST_BODY, Refusal, Served, VERSION};
use crate::{raw, tensors};

mod proto {
    tonic::include_proto!("inference");
}
use proto::grpc_inference_service_server::{GrpcInferenceService, GrpcInferenceServiceServer};
use proto::*;

pub async fn answer(
    served: &Arc<Served>,
    request: http::Request<Incoming>,
) -> http::Response<tonic::body::Body> {
    let (head, body) = request.into_parts();
    let (body, _held) = match served.read(body).await {
        Ok(read) => read,
        Err(refusal) => return Status::from(refusal).into_http(),
    };
    let service = GrpcInferenceServiceServer::new(Service(served.clone()));
    let service = service.max_decoding_message_size(MOST_BODY);
    let Ok(reply) = service
        .oneshot(http::Request::from_parts(head, Full::new(body)))
        .await;
    reply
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
            true => infer(&self.0, request)?,
            false => self.0.aside(move |served| infer(served, request)).await?,
        }))
    }
}

fn infer(served: &Served, request: InferRequest) -> Result<InferResponse, Refusal> {
    let raws = request.raw_input_contents;
    if !raws.is_empty() && raws.len() != request.inputs.len() {
        return Err(Refusal::bad(
            "raw_input_contents: it needs an entry for each input",
        ));
    }
    let tensor = |(at, input): (usize, Tensor)| {
        let contents = input.contents.unwrap_or_default();
        let data = |datatype| match raws.get(at) {
            Some(bytes) if contents == Contents::default() => raw::read(bytes, datatype),
            Some(_) => Err("contents: give either it or `raw_input_contents`".into()),
            None => typed(contents, datatype),
        };
        tensors::checked((at, input.name), &input.datatype, &input.shape, data)
    };
    let inputs = request.inputs.into_iter().enumerate().map(tensor);
    let batch = tensors::batch(inputs.collect::<Result<_, _>>()?, served.model.metadata())?;
    let wanted: Vec<_> = request
        .outputs
        .into_iter()
        .map(|output| output.name)
        .collect();
    let outputs = served
        .model
        .predict(&batch, &wanted)
        .map_err(|error| Refusal::about("inputs", error))?;
    // The answer is raw if the question was, or if it can be nothing else.
    let is_raw = !raws.is_empty() || outputs.iter().any(|one| one.datatype == Datatype::Fp16);
    let raw_output_contents = outputs.iter().filter(|_| is_raw).map(raw::write).collect();
    let output = |tensor: proa_predict::Tensor| Tensor {
        name: tensor.name,
        datatype: tensor.datatype.name().into(),
        shape: tensor.shape.iter().map(|size| *size as i64).collect(),
        contents: (!is_raw).then(|| contents(tensor.data, tensor.datatype)),
    };
    Ok(InferResponse {
        model_name: served.name.clone(),
        model_version: request.model_version,
        id: request.id,
        outputs: outputs.into_iter().map(output).collect(),
        raw_output_contents,
    })
}

fn typed(contents: Contents, datatype: Datatype) -> Result<Data, String> {
    use Datatype::*;
    Ok(match datatype {
        Bool => Data::Bool(contents.bool_contents),
        Int8 | Int16 | Int32 => Data::Int(
            contents
                .int_contents
                .iter()
                .map(|&one| one.into())
                .collect(),
        ),
        Uint8 | Uint16 | Uint32 => Data::Int(
            contents
                .uint_contents
                .iter()
                .map(|&one| one.into())
                .collect(),
        ),
        Int64 => Data::Int(contents.int64_contents),
        Uint64 => Data::Int(
            contents
                .uint64_contents
                .iter()
                .map(|&one| one as i64)
                .collect(),
        ),
        Fp16 => return Err("contents: FP16 goes in `raw_input_contents`".into()),
        Fp32 => Data::F32(contents.fp32_contents),
        Fp64 => Data::F64(contents.fp64_contents),
        Bytes => raw::strings(contents.bytes_contents),
    })
}

fn contents(data: Data, datatype: Datatype) -> Contents {
    use Datatype::*;
    let mut to = Contents::default();
    match (data, datatype) {
        (Data::Bool(all), _) => to.bool_contents = all,
        (Data::Int(all), Int8 | Int16 | Int32) => {
            to.int_contents.extend(all.iter().map(|&one| one as i32))
        }
        (Data::Int(all), Uint8 | Uint16 | Uint32) => {
            to.uint_contents.extend(all.iter().map(|&one| one as u32))
        }
        (Data::Int(all), Uint64) => to.uint64_contents.extend(all.iter().map(|&one| one as u64)),
        (Data::Int(all), _) => to.int64_contents = all,
        (Data::F32(all), _) => to.fp32_contents = all,
        (Data::F64(all), _) => to.fp64_contents = all,
        (data, _) => to
            .bytes_contents
            .extend((0..data.len()).map(|at| raw::bytes_of(&data, at))),
    }
    to
}
