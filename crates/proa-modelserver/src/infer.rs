//! Answers gRPC's inference request, whose tensors are typed lists or raw bytes.

use proa_predict::{Data, Datatype};

use crate::proto::{Contents, InferRequest, InferResponse, Tensor};
use crate::reply::Refusal;
use crate::served::Served;
use crate::{raw, tensors};

pub fn answer(served: &Served, request: InferRequest) -> Result<InferResponse, Refusal> {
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
    fn integers<T>(all: Vec<T>, widen: impl Fn(T) -> i64) -> Data {
        Data::Int(all.into_iter().map(widen).collect())
    }
    Ok(match datatype {
        Bool => Data::Bool(contents.bool_contents),
        Int8 | Int16 | Int32 => integers(contents.int_contents, i64::from),
        Uint8 | Uint16 | Uint32 => integers(contents.uint_contents, i64::from),
        Int64 => Data::Int(contents.int64_contents),
        Uint64 => integers(contents.uint64_contents, u64::cast_signed),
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
