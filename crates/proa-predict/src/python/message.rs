//! What passes between proa and a worker: a line of JSON, each numeric tensor's bytes, and a body.
//! `proa_messages.py` is the other end.

use std::io::{self, BufRead, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Data, Datatype, Error, Fault, Tensor};

#[derive(Clone, Default)]
pub struct Message {
    pub head: Value,
    pub tensors: Vec<Tensor>,
    pub body: Vec<u8>,
}

#[derive(Serialize, Deserialize)]
struct Line {
    head: Value,
    tensors: Vec<Entry>,
    body: usize,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    name: String,
    shape: Vec<usize>,
    /// The type on the wire, which a worker narrows its arrays to.
    datatype: String,
    elements: Elements,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Elements {
    Bool,
    Int64,
    Float32,
    Float64,
    Text(Vec<Option<String>>),
    Bytes(Vec<Vec<u8>>),
}

impl Message {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        let odd = |error| Error::new(Fault::Failure, format!("the worker's answer: {error}"));
        T::deserialize(&self.head).map_err(odd)
    }

    pub fn write(&self, mut to: impl Write) -> io::Result<()> {
        let mut bytes = Vec::new();
        let entry = |tensor: &Tensor| Entry {
            name: tensor.name.clone(),
            shape: tensor.shape.clone(),
            datatype: tensor.datatype.name().into(),
            elements: pack(&tensor.data, &mut bytes),
        };
        let mut line = serde_json::to_vec(&Line {
            head: self.head.clone(),
            tensors: self.tensors.iter().map(entry).collect(),
            body: self.body.len(),
        })?;
        line.push(b'\n');
        to.write_all(&[line.as_slice(), &bytes, &self.body].concat())
    }

    pub fn read(from: &mut impl BufRead) -> io::Result<Self> {
        let mut line = Vec::new();
        from.read_until(b'\n', &mut line)?;
        let line: Line = serde_json::from_slice(&line)?;
        let tensor = |entry: Entry| {
            let count = entry.shape.iter().product();
            let data = match entry.elements {
                Elements::Bool => Data::Bool(unpack(from, count, |[byte]| byte != 0)?),
                Elements::Int64 => Data::Int(unpack(from, count, i64::from_ne_bytes)?),
                Elements::Float32 => Data::F32(unpack(from, count, f32::from_ne_bytes)?),
                Elements::Float64 => Data::F64(unpack(from, count, f64::from_ne_bytes)?),
                Elements::Text(texts) => Data::Text(texts),
                Elements::Bytes(bytes) => Data::Bytes(bytes),
            };
            let mut tensor = Tensor::new(entry.name, entry.shape, data);
            tensor.datatype = Datatype::named(&entry.datatype).unwrap_or(tensor.datatype);
            Ok(tensor)
        };
        let tensors = line
            .tensors
            .into_iter()
            .map(tensor)
            .collect::<io::Result<_>>()?;
        let mut body = vec![0; line.body];
        from.read_exact(&mut body)?;
        Ok(Self {
            head: line.head,
            tensors,
            body,
        })
    }
}

fn pack(data: &Data, bytes: &mut Vec<u8>) -> Elements {
    match data {
        Data::Bool(values) => {
            bytes.extend(values.iter().map(|value| u8::from(*value)));
            Elements::Bool
        }
        Data::Int(values) => {
            bytes.extend(values.iter().flat_map(|value| value.to_ne_bytes()));
            Elements::Int64
        }
        Data::F32(values) => {
            bytes.extend(values.iter().flat_map(|value| value.to_ne_bytes()));
            Elements::Float32
        }
        Data::F64(values) => {
            bytes.extend(values.iter().flat_map(|value| value.to_ne_bytes()));
            Elements::Float64
        }
        Data::Text(texts) => Elements::Text(texts.clone()),
        Data::Bytes(values) => Elements::Bytes(values.clone()),
    }
}

fn unpack<T, const N: usize>(
    from: &mut impl Read,
    count: usize,
    element: impl Fn([u8; N]) -> T,
) -> io::Result<Vec<T>> {
    let mut elements = vec![[0; N]; count];
    from.read_exact(elements.as_flattened_mut())?;
    Ok(elements.into_iter().map(element).collect())
}
