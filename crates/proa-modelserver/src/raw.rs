//! Tensors as bytes, for REST's binary extension and gRPC's raw contents: little-endian, unpadded,
//! and with a length before each element of BYTES.

use half::f16;
use proa_predict::{Data, Datatype, Tensor};

pub fn read(bytes: &[u8], datatype: Datatype) -> Result<Data, String> {
    fn each<T, const N: usize>(bytes: &[u8], one: impl Fn([u8; N]) -> T) -> Result<Vec<T>, String> {
        match bytes.as_chunks() {
            (elements, []) => Ok(elements.iter().copied().map(one).collect()),
            _ => Err(format!(
                "data: {} bytes are not elements of {N}",
                bytes.len()
            )),
        }
    }
    Ok(match datatype {
        Datatype::Bool => Data::Bool(each(bytes, |[byte]| byte != 0)?),
        Datatype::Uint8 => Data::Int(each(bytes, |one| u8::from_le_bytes(one).into())?),
        Datatype::Uint16 => Data::Int(each(bytes, |one| u16::from_le_bytes(one).into())?),
        Datatype::Uint32 => Data::Int(each(bytes, |one| u32::from_le_bytes(one).into())?),
        Datatype::Int8 => Data::Int(each(bytes, |one| i8::from_le_bytes(one).into())?),
        Datatype::Int16 => Data::Int(each(bytes, |one| i16::from_le_bytes(one).into())?),
        Datatype::Int32 => Data::Int(each(bytes, |one| i32::from_le_bytes(one).into())?),
        // A UINT64 past INT64 turns negative, and is then refused.
        Datatype::Int64 | Datatype::Uint64 => Data::Int(each(bytes, i64::from_le_bytes)?),
        Datatype::Fp16 => Data::F32(each(bytes, |one| f16::from_le_bytes(one).into())?),
        Datatype::Fp32 => Data::F32(each(bytes, f32::from_le_bytes)?),
        Datatype::Fp64 => Data::F64(each(bytes, f64::from_le_bytes)?),
        Datatype::Bytes => strings(prefixed(bytes).ok_or("data: an element is cut short")?),
    })
}

fn prefixed(mut bytes: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut elements = Vec::new();
    while !bytes.is_empty() {
        let (length, rest) = bytes.split_first_chunk()?;
        let (element, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
        elements.push(element.to_vec());
        bytes = rest;
    }
    Some(elements)
}

/// Text, if all of them are.
pub fn strings(elements: Vec<Vec<u8>>) -> Data {
    let text = |one: &Vec<u8>| str::from_utf8(one).ok().map(|text| Some(text.to_owned()));
    let texts: Option<_> = elements.iter().map(text).collect();
    texts.map_or(Data::Bytes(elements), Data::Text)
}

pub fn bytes_of(data: &Data, at: usize) -> Vec<u8> {
    match data {
        Data::Bytes(values) => values[at].clone(),
        _ => data.text(at).unwrap_or_default().into_bytes(),
    }
}

pub fn write(tensor: &Tensor) -> Vec<u8> {
    match (&tensor.data, tensor.datatype) {
        (Data::Bool(values), _) => values.iter().map(|one| u8::from(*one)).collect(),
        (Data::Int(values), datatype) => {
            let size = match datatype {
                Datatype::Uint8 | Datatype::Int8 => 1,
                Datatype::Uint16 | Datatype::Int16 => 2,
                Datatype::Uint32 | Datatype::Int32 => 4,
                _ => 8,
            };
            values
                .iter()
                .flat_map(|one| one.to_le_bytes().into_iter().take(size))
                .collect()
        }
        (Data::F32(values), Datatype::Fp16) => values
            .iter()
            .flat_map(|one| f16::from_f32(*one).to_le_bytes())
            .collect(),
        (Data::F32(values), _) => values.iter().flat_map(|one| one.to_le_bytes()).collect(),
        (Data::F64(values), _) => values.iter().flat_map(|one| one.to_le_bytes()).collect(),
        (data, _) => {
            let prefixed = |one: Vec<u8>| (one.len() as u32).to_le_bytes().into_iter().chain(one);
            (0..data.len())
                .flat_map(|at| prefixed(bytes_of(data, at)))
                .collect()
        }
    }
}
