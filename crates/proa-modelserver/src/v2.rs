//! The Open Inference Protocol over REST, with its binary extension.

use http::header::{CONTENT_TYPE, HeaderName, HeaderValue};
use http::{HeaderMap, Response};
use proa_predict::Batch;
use serde::{Deserialize, Serialize};

use crate::cells::{Cells, Written, parse};
use crate::reply::{Refusal, Reply, json_reply};
use crate::served::Served;
use crate::{raw, tensors};

const JSON_LENGTH: HeaderName = HeaderName::from_static("inference-header-content-length");

#[derive(Deserialize)]
struct Request {
    id: Option<String>,
    parameters: Option<Parameters>,
    inputs: Vec<Input>,
    outputs: Option<Vec<Wanted>>,
}

#[derive(Deserialize)]
struct Input {
    name: String,
    shape: Vec<i64>,
    datatype: String,
    parameters: Option<Parameters>,
    data: Option<Cells>,
}

#[derive(Deserialize)]
struct Wanted {
    name: String,
    parameters: Option<Parameters>,
}

/// The protocol lets a client add its own.
#[derive(Clone, Copy, Default, Deserialize)]
struct Parameters {
    binary_data_size: Option<usize>,
    binary_data: Option<bool>,
    binary_data_output: Option<bool>,
}

/// How the client wants its answer.
pub struct Wish {
    id: Option<String>,
    outputs: Vec<String>,
    /// For each of `outputs`.
    binary: Vec<bool>,
    is_binary_by_default: bool,
}

pub fn json_length(headers: &HeaderMap) -> Result<Option<usize>, Refusal> {
    let length = |value: &HeaderValue| {
        let length = value.to_str().ok().and_then(|text| text.parse().ok());
        length.ok_or_else(|| Refusal::bad("Inference-Header-Content-Length: it is not a length"))
    };
    headers.get(JSON_LENGTH).map(length).transpose()
}

pub fn read(served: &Served, body: &[u8], length: Option<usize>) -> Result<(Batch, Wish), Refusal> {
    let (json, mut rest) = body
        .split_at_checked(length.unwrap_or(body.len()))
        .ok_or_else(|| {
            Refusal::bad("Inference-Header-Content-Length: it is longer than the body")
        })?;
    let request: Request = parse(json)?;
    let tensor = |(at, input): (usize, Input)| {
        let size = input.parameters.unwrap_or_default().binary_data_size;
        let data = |datatype| match (input.data, size) {
            (Some(cells), None) => Ok(cells.data),
            (None, Some(size)) => {
                let short = "parameters.binary_data_size: it is more than is left of the body";
                raw::read(rest.split_off(..size).ok_or(short)?, datatype)
            }
            _ => Err("data: give either it or `parameters.binary_data_size`".to_owned()),
        };
        tensors::checked((at, input.name), &input.datatype, &input.shape, data)
    };
    let inputs = request.inputs.into_iter().enumerate().map(tensor);
    let batch = tensors::batch(inputs.collect::<Result<_, _>>()?, served.model.metadata())?;
    if !rest.is_empty() {
        let left = rest.len();
        return Err(Refusal::bad(format!(
            "inputs: no `binary_data_size` covers the last {left} bytes"
        )));
    }
    let is_binary = request
        .parameters
        .unwrap_or_default()
        .binary_data_output
        .unwrap_or(false);
    let wanted = |one: Wanted| {
        (
            one.name,
            one.parameters
                .unwrap_or_default()
                .binary_data
                .unwrap_or(is_binary),
        )
    };
    let (outputs, binary) = request.outputs.into_iter().flatten().map(wanted).unzip();
    let wish = Wish {
        id: request.id,
        outputs,
        binary,
        is_binary_by_default: is_binary,
    };
    Ok((batch, wish))
}

#[derive(Serialize)]
struct Body<'a> {
    model_name: &'a str,
    id: &'a str,
    outputs: Vec<Output<'a>>,
}

#[derive(Serialize)]
struct Output<'a> {
    name: &'a str,
    shape: &'a [usize],
    datatype: &'a str,
    #[serde(flatten)]
    contents: Contents<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Contents<'a> {
    Data(Written<'a>),
    Parameters { binary_data_size: usize },
}

pub fn answer(served: &Served, (batch, wish): (Batch, Wish)) -> Result<Reply, Refusal> {
    let tensors = served
        .model
        .predict(&batch, &wish.outputs)
        .map_err(|error| Refusal::about("inputs", error))?;
    let lengths: Vec<_> = tensors.iter().map(|tensor| [tensor.data.len()]).collect();
    let mut tails = Vec::new();
    let outputs = tensors.iter().enumerate().map(|(at, tensor)| Output {
        name: &tensor.name,
        shape: &tensor.shape,
        datatype: tensor.datatype.name(),
        contents: if *wish.binary.get(at).unwrap_or(&wish.is_binary_by_default) {
            let bytes = raw::write(tensor);
            let binary_data_size = bytes.len();
            tails.push(bytes);
            Contents::Parameters { binary_data_size }
        } else {
            Contents::Data(Written {
                data: &tensor.data,
                shape: &lengths[at],
                start: 0,
            })
        },
    });
    let reply = Body {
        model_name: &served.name,
        id: wish.id.as_deref().unwrap_or_default(),
        outputs: outputs.collect(),
    };
    let mut body = serde_json::to_vec(&reply).expect("a tensor is plain data");
    if tails.is_empty() {
        return Ok(json_reply(body));
    }
    let length = body.len();
    body.extend(tails.concat());
    let mut reply = Response::new(body.into());
    let headers = reply.headers_mut();
    headers.insert(
        CONTENT_TYPE,
        HeaderValue::from_static("application/octet-stream"),
    );
    headers.insert(JSON_LENGTH, length.into());
    Ok(reply)
}
