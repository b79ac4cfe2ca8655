//! Turns tensors into ONNX Runtime's values, and back.

use std::fmt::Debug;

use half::f16;
use ort::value::{
    DynMapValueType, DynValue, Outlet, PrimitiveTensorElementType, TensorElementType, ValueType,
};

use crate::{Data, Datatype, Error, Signature, Tensor};

fn datatype(element: TensorElementType) -> Option<Datatype> {
    Some(match element {
        TensorElementType::Bool => Datatype::Bool,
        TensorElementType::Uint8 => Datatype::Uint8,
        TensorElementType::Uint16 => Datatype::Uint16,
        TensorElementType::Uint32 => Datatype::Uint32,
        TensorElementType::Uint64 => Datatype::Uint64,
        TensorElementType::Int8 => Datatype::Int8,
        TensorElementType::Int16 => Datatype::Int16,
        TensorElementType::Int32 => Datatype::Int32,
        TensorElementType::Int64 => Datatype::Int64,
        TensorElementType::Float16 => Datatype::Fp16,
        TensorElementType::Float32 => Datatype::Fp32,
        TensorElementType::Float64 => Datatype::Fp64,
        TensorElementType::String => Datatype::Bytes,
        _ => return None,
    })
}

pub fn signature(outlet: &Outlet) -> Result<Signature, Error> {
    let known = match outlet.dtype() {
        ValueType::Tensor { ty, shape, .. } => datatype(*ty).map(|ty| (ty, shape.to_vec())),
        // ZipMap: for each row, the classes' probabilities.
        ValueType::Sequence(item) if matches!(**item, ValueType::Map { .. }) => {
            Some((Datatype::Fp32, vec![-1, -1]))
        }
        _ => None,
    };
    let (name, kind) = (outlet.name().to_owned(), outlet.dtype());
    let (datatype, shape) = known.ok_or_else(|| {
        Error::model(format!(
            "`{name}` is of type {kind}, which the protocols cannot carry"
        ))
    })?;
    Ok(Signature {
        name,
        datatype,
        shape,
    })
}

pub fn value(tensor: &Tensor, input: &Signature) -> Result<DynValue, Error> {
    let shape = fitted(tensor, input)?;
    let data = &tensor.data;
    let numbers = |at| data.number(at);
    let made = match input.datatype {
        Datatype::Bytes => {
            let texts: Vec<_> = (0..data.len())
                .map(|at| data.text(at).unwrap_or_default())
                .collect();
            let made = ort::value::Tensor::from_string_array((shape, texts.as_slice()));
            Ok(made.map(|made| made.into_dyn()))
        }
        Datatype::Fp16 => each(data, shape, |at| numbers(at).map(f16::from_f64)),
        Datatype::Fp32 => each(data, shape, |at| numbers(at).map(|number| number as f32)),
        Datatype::Fp64 => each(data, shape, numbers),
        Datatype::Bool => each(data, shape, |at| whole::<i64>(data, at).map(|one| one != 0)),
        Datatype::Uint8 => each(data, shape, |at| whole::<u8>(data, at)),
        Datatype::Uint16 => each(data, shape, |at| whole::<u16>(data, at)),
        Datatype::Uint32 => each(data, shape, |at| whole::<u32>(data, at)),
        Datatype::Uint64 => each(data, shape, |at| whole::<u64>(data, at)),
        Datatype::Int8 => each(data, shape, |at| whole::<i8>(data, at)),
        Datatype::Int16 => each(data, shape, |at| whole::<i16>(data, at)),
        Datatype::Int32 => each(data, shape, |at| whole::<i32>(data, at)),
        Datatype::Int64 => each(data, shape, |at| whole::<i64>(data, at)),
    };
    let (name, needed) = (&input.name, input.datatype.name());
    let made =
        made.map_err(|at| Error::input(format!("`{name}`: element {at} is not {needed}")))?;
    made.map_err(|error| Error::input(format!("`{name}`: {error}")))
}

/// A column may come with or without its second dimension.
fn fitted(tensor: &Tensor, input: &Signature) -> Result<Vec<i64>, Error> {
    let mut shape: Vec<_> = tensor.shape.iter().map(|size| *size as i64).collect();
    if tensor.width() == 1 && !input.shape.is_empty() {
        shape.resize(input.shape.len(), 1);
    }
    let agrees = |(given, needed): (&i64, &i64)| *needed < 0 || given == needed;
    // ONNX Runtime gives no dimensions for an input of any rank.
    if input.shape.is_empty()
        || shape.len() == input.shape.len() && shape.iter().zip(&input.shape).all(agrees)
    {
        return Ok(shape);
    }
    let (name, needed) = (&input.name, &input.shape);
    Err(Error::input(format!(
        "`{name}` has shape {shape:?}, and the model takes {needed:?}"
    )))
}

fn whole<T: TryFrom<i64>>(data: &Data, at: usize) -> Option<T> {
    let number = match data {
        Data::Int(values) => values[at],
        _ => data.number(at).filter(|number| number.fract() == 0.0)? as i64,
    };
    number.try_into().ok()
}

/// The error is the place of the first element that does not fit.
fn each<T: PrimitiveTensorElementType + Debug + Clone + Send + Sync + 'static>(
    data: &Data,
    shape: Vec<i64>,
    element: impl Fn(usize) -> Option<T>,
) -> Result<ort::Result<DynValue>, usize> {
    let elements = (0..data.len()).map(|at| element(at).ok_or(at));
    let elements: Vec<T> = elements.collect::<Result<_, _>>()?;
    Ok(ort::value::Tensor::from_array((shape, elements)).map(|made| made.into_dyn()))
}

pub fn tensor(name: &str, value: &DynValue) -> ort::Result<Tensor> {
    let ValueType::Tensor { ty, shape, .. } = value.dtype() else {
        return probabilities(name, value);
    };
    let datatype = datatype(*ty).expect("the outputs were checked when the model was loaded");
    let data = match datatype {
        Datatype::Bytes => Data::Text(
            value
                .try_extract_strings()?
                .1
                .into_iter()
                .map(Some)
                .collect(),
        ),
        Datatype::Bool => Data::Bool(widened::<bool, _>(value)?),
        Datatype::Fp16 => Data::F32(widened::<f16, _>(value)?),
        Datatype::Fp32 => Data::F32(widened::<f32, _>(value)?),
        Datatype::Fp64 => Data::F64(widened::<f64, _>(value)?),
        Datatype::Uint8 => Data::Int(widened::<u8, _>(value)?),
        Datatype::Uint16 => Data::Int(widened::<u16, _>(value)?),
        Datatype::Uint32 => Data::Int(widened::<u32, _>(value)?),
        Datatype::Uint64 => Data::Int(widened::<u64, _>(value)?),
        Datatype::Int8 => Data::Int(widened::<i8, _>(value)?),
        Datatype::Int16 => Data::Int(widened::<i16, _>(value)?),
        Datatype::Int32 => Data::Int(widened::<i32, _>(value)?),
        Datatype::Int64 => Data::Int(widened::<i64, _>(value)?),
    };
    Ok(Tensor {
        name: name.to_owned(),
        datatype,
        shape: shape.iter().map(|size| *size as usize).collect(),
        data,
    })
}

fn widened<T: PrimitiveTensorElementType + Copy + TryInto<W>, W>(
    value: &DynValue,
) -> ort::Result<Vec<W>> {
    let too_large = |_| ort::Error::new("an element is above the range of INT64");
    let elements = value.try_extract_tensor::<T>()?.1.iter();
    elements
        .map(|one| (*one).try_into().map_err(too_large))
        .collect()
}

/// A map's entries come in the order of their keys, as scikit-learn orders its classes.
fn probabilities(name: &str, value: &DynValue) -> ort::Result<Tensor> {
    let rows = value.try_extract_sequence::<DynMapValueType>()?;
    let mut values = Vec::new();
    for row in &rows {
        match row.try_extract_key_values::<i64, f32>() {
            Ok(entries) => values.extend(entries.into_iter().map(|(_, value)| value)),
            Err(_) => {
                let entries = row.try_extract_key_values::<String, f32>()?;
                values.extend(entries.into_iter().map(|(_, value)| value));
            }
        }
    }
    let shape = vec![rows.len(), values.len() / rows.len().max(1)];
    Ok(Tensor::new(name, shape, Data::F32(values)))
}
