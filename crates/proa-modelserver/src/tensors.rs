//! Checks V2 tensors, however they came, and makes a batch of them.

use proa_predict::{Batch, Data, Datatype, Metadata, Tensor};

use crate::reply::Refusal;

const MOST_DIMENSIONS: usize = 32;

/// `data` gives the elements for the datatype, and an error begins with the field at fault.
pub fn checked(
    (at, name): (usize, String),
    datatype: &str,
    shape: &[i64],
    data: impl FnOnce(Datatype) -> Result<Data, String>,
) -> Result<Tensor, Refusal> {
    let bad = |fault: String| Refusal::bad(format!("inputs[{at}].{fault}"));
    let datatype = Datatype::named(datatype).ok_or_else(|| {
        let all = Datatype::ALL.map(Datatype::name).join(", ");
        bad(format!("datatype: `{datatype:.40}` is not one of {all}"))
    })?;
    let data = data(datatype)
        .and_then(|data| converted(data, datatype))
        .map_err(bad)?;
    if data.is_empty() {
        return Err(bad("data: it is empty".into()));
    }
    if shape.len() > MOST_DIMENSIONS {
        return Err(bad(format!(
            "shape: it has over {MOST_DIMENSIONS} dimensions"
        )));
    }
    let mut sizes: Vec<_> = shape
        .iter()
        .map(|size| usize::try_from(*size).unwrap_or(0))
        .collect();
    let count = |sizes: &[usize]| sizes.iter().try_fold(1, |all, size| size.checked_mul(all));
    // Clients copy the -1 of the metadata.
    if let [-1, ..] = shape {
        sizes[0] = count(&sizes[1..])
            .and_then(|row| data.len().checked_div(row))
            .unwrap_or(0);
    }
    if count(&sizes) != Some(data.len()) {
        return Err(bad(format!(
            "shape: {shape:?} does not match the {} elements",
            data.len()
        )));
    }
    Ok(Tensor {
        name,
        datatype,
        shape: sizes,
        data,
    })
}

fn converted(data: Data, datatype: Datatype) -> Result<Data, String> {
    fn each<T>(
        data: &Data,
        name: &str,
        one: impl Fn(usize) -> Option<T>,
    ) -> Result<Vec<T>, String> {
        let mut all = Vec::with_capacity(data.len());
        for at in 0..data.len() {
            all.push(one(at).ok_or_else(|| format!("data: element {at} is not {name}"))?);
        }
        Ok(all)
    }
    let name = datatype.name();
    let whole = |at| match &data {
        Data::Int(values) => Some(values[at]),
        _ => Some(
            data.number(at)
                .filter(|one| one.fract() == 0.0 && one.abs() < 9e18)? as i64,
        ),
    };
    let range = match (datatype, &data) {
        (Datatype::Fp16 | Datatype::Fp32, Data::F32(_))
        | (Datatype::Fp64, Data::F64(_))
        | (Datatype::Bytes, Data::Text(_) | Data::Bytes(_)) => return Ok(data),
        (Datatype::Fp16 | Datatype::Fp32, _) => {
            return each(&data, name, |at| Some(data.number(at)? as f32)).map(Data::F32);
        }
        (Datatype::Fp64, _) => return each(&data, name, |at| data.number(at)).map(Data::F64),
        (Datatype::Bytes, _) => return each(&data, name, |at| Some(data.text(at))).map(Data::Text),
        (Datatype::Bool, _) => {
            let truth = |at| {
                whole(at)
                    .filter(|one| (0..=1).contains(one))
                    .map(|one| one == 1)
            };
            return each(&data, name, truth).map(Data::Bool);
        }
        (Datatype::Uint8, _) => 0..=u8::MAX.into(),
        (Datatype::Uint16, _) => 0..=u16::MAX.into(),
        (Datatype::Uint32, _) => 0..=u32::MAX.into(),
        (Datatype::Uint64, _) => 0..=i64::MAX,
        (Datatype::Int8, _) => i8::MIN.into()..=i8::MAX.into(),
        (Datatype::Int16, _) => i16::MIN.into()..=i16::MAX.into(),
        (Datatype::Int32, _) => i32::MIN.into()..=i32::MAX.into(),
        (Datatype::Int64, _) => i64::MIN..=i64::MAX,
    };
    each(&data, name, |at| {
        whole(at).filter(|one| range.contains(one))
    })
    .map(Data::Int)
}

pub fn batch(mut inputs: Vec<Tensor>, model: &Metadata) -> Result<Batch, Refusal> {
    let Some(mut only) = inputs.pop() else {
        return Err(Refusal::bad("inputs: it is empty"));
    };
    if !inputs.is_empty() || (only.width() == 1 && model.feature_names.contains(&only.name)) {
        inputs.push(only);
        return Ok(Batch::Columns(inputs));
    }
    // One row may come without its first dimension.
    if only.shape.len() < 2 && model.feature_count == Some(only.data.len()) {
        only.shape = vec![1, only.data.len()];
    }
    Ok(Batch::Matrix(only))
}
