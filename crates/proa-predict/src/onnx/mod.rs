//! Models that run on ONNX Runtime.

mod library;
mod values;

use std::path::Path;
use std::sync::{Mutex, PoisonError};

use ort::session::Session;
use ort::value::DynValue;

use crate::{
    Backend, Batch, Data, Datatype, Error, Fault, Metadata, Signature, Tensor, columns, listed,
};

pub struct Onnx(Mutex<Session>);

pub fn open(path: &Path) -> Result<(Backend, Metadata), Error> {
    let unusable = |why: String| Error::new(Fault::Failure, format!("ONNX Runtime: {why}"));
    let runtime = ort::init_from(library::find()?).map_err(|error| unusable(error.to_string()))?;
    let builder = (runtime.with_telemetry(false).build())
        .and_then(|environment| Session::builder(&environment))
        .and_then(|builder| Ok(builder.with_intra_threads(crate::threads())?));
    let mut builder = builder.map_err(|error| unusable(error.to_string()))?;
    let session = builder.commit_from_file(path).map_err(|error| {
        Error::model(format!("ONNX Runtime cannot load the model: {error}"))
            .with_help("export the model again, with an opset that the message allows")
    })?;
    let inputs = session.inputs().iter().map(values::signature);
    let inputs: Vec<_> = inputs.collect::<Result<_, _>>()?;
    let outputs = session.outputs().iter().map(values::signature);
    let is_column = |input: &Signature| matches!(input.shape[..], [_] | [_, 1]);
    let (feature_names, feature_count) = match inputs.as_slice() {
        [Signature { shape, .. }] if shape.len() == 2 => (Vec::new(), shape[1].try_into().ok()),
        [_, _, ..] if inputs.iter().all(is_column) => (
            inputs.iter().map(|input| input.name.clone()).collect(),
            Some(inputs.len()),
        ),
        _ => (Vec::new(), None),
    };
    let texts = inputs
        .iter()
        .enumerate()
        .filter(|(_, input)| input.datatype == Datatype::Bytes && is_column(input));
    let metadata = Metadata {
        labels: texts
            .map(|(position, _)| (position, Default::default()))
            .collect(),
        platform: "onnx",
        feature_names,
        feature_count,
        inputs,
        outputs: outputs.collect::<Result<_, _>>()?,
    };
    Ok((Backend::Onnx(Onnx(Mutex::new(session))), metadata))
}

impl Onnx {
    pub fn predict(
        &self,
        batch: &Batch,
        metadata: &Metadata,
        outputs: &[String],
    ) -> Result<Vec<Tensor>, Error> {
        let names = metadata.inputs.iter().map(|input| input.name.as_str());
        let inputs: Vec<_> = names.zip(inputs(batch, metadata)?).collect();
        let mut session = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let results = session.run(inputs).map_err(|error| {
            let fault = match error.code() {
                ort::ErrorCode::InvalidArgument => Fault::Input,
                _ => Fault::Failure,
            };
            Error::new(fault, error.to_string())
        })?;
        let tensor = |name: &String| {
            let failed = |error| Error::new(Fault::Failure, format!("output `{name}`: {error}"));
            values::tensor(name, &results[name.as_str()]).map_err(failed)
        };
        outputs.iter().map(tensor).collect()
    }
}

/// One value for each of the model's inputs.
fn inputs(batch: &Batch, model: &Metadata) -> Result<Vec<DynValue>, Error> {
    let rows = batch.rows();
    if !model.feature_names.is_empty() {
        let columns = columns::select(batch, model)?
            .into_iter()
            .zip(&model.inputs);
        return columns
            .map(|(column, input)| values::value(&column.to_tensor(rows), input))
            .collect();
    }
    let named = |input: &Signature| batch.tensors().iter().find(|one| one.name == input.name);
    match (batch.tensors(), model.inputs.as_slice()) {
        ([only], [input]) => Ok(vec![values::value(only, input)?]),
        (_, [input]) if named(input).is_none() => {
            let columns = columns::select(batch, model)?;
            let cells = (0..rows).flat_map(|row| columns.iter().map(move |column| (column, row)));
            let data = if input.datatype == Datatype::Bytes {
                Data::Text(
                    cells
                        .map(|(column, row)| column.data.text(column.place(row)))
                        .collect(),
                )
            } else {
                let numbers = cells.map(|(column, row)| column.number(row));
                Data::F64(numbers.collect::<Result<_, _>>()?)
            };
            let matrix = Tensor::new(&input.name, vec![rows, columns.len()], data);
            Ok(vec![values::value(&matrix, input)?])
        }
        (_, inputs) => {
            let value = |input| named(input).map(|tensor| values::value(tensor, input));
            inputs
                .iter()
                .map(value)
                .collect::<Option<_>>()
                .unwrap_or_else(|| {
                    let absent = inputs.iter().filter(|input| named(input).is_none());
                    let absent = listed(absent.map(|input| &input.name));
                    Err(Error::input(format!(
                        "the model needs inputs that are absent: {absent}"
                    )))
                })
        }
    }
}
