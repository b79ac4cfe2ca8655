//! What goes into a model, and what comes out.

/// The element types of the Open Inference Protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Datatype {
    Bool,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    Int8,
    Int16,
    Int32,
    Int64,
    Fp16,
    Fp32,
    Fp64,
    Bytes,
}

impl Datatype {
    pub const ALL: [Self; 13] = [
        Self::Fp32,
        Self::Fp64,
        Self::Fp16,
        Self::Int64,
        Self::Int32,
        Self::Int16,
        Self::Int8,
        Self::Uint64,
        Self::Uint32,
        Self::Uint16,
        Self::Uint8,
        Self::Bool,
        Self::Bytes,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Bool => "BOOL",
            Self::Uint8 => "UINT8",
            Self::Uint16 => "UINT16",
            Self::Uint32 => "UINT32",
            Self::Uint64 => "UINT64",
            Self::Int8 => "INT8",
            Self::Int16 => "INT16",
            Self::Int32 => "INT32",
            Self::Int64 => "INT64",
            Self::Fp16 => "FP16",
            Self::Fp32 => "FP32",
            Self::Fp64 => "FP64",
            Self::Bytes => "BYTES",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        let mut all = Self::ALL.into_iter();
        all.find(|datatype| datatype.name().eq_ignore_ascii_case(name))
    }
}

/// A tensor's elements, row by row. A missing value is NaN, or `None`.
#[derive(Clone, Debug, PartialEq)]
pub enum Data {
    Bool(Vec<bool>),
    /// Integers of every width.
    Int(Vec<i64>),
    F32(Vec<f32>),
    F64(Vec<f64>),
    /// Where a model needs a number, text that spells one is taken as that number.
    Text(Vec<Option<String>>),
    /// Byte strings, of which some are not UTF-8.
    Bytes(Vec<Vec<u8>>),
}

impl Data {
    pub fn len(&self) -> usize {
        match self {
            Self::Bool(values) => values.len(),
            Self::Int(values) => values.len(),
            Self::F32(values) => values.len(),
            Self::F64(values) => values.len(),
            Self::Text(values) => values.len(),
            Self::Bytes(values) => values.len(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements at `places`.
    pub fn pick(&self, places: impl Iterator<Item = usize>) -> Self {
        match self {
            Self::Bool(values) => Self::Bool(places.map(|at| values[at]).collect()),
            Self::Int(values) => Self::Int(places.map(|at| values[at]).collect()),
            Self::F32(values) => Self::F32(places.map(|at| values[at]).collect()),
            Self::F64(values) => Self::F64(places.map(|at| values[at]).collect()),
            Self::Text(values) => Self::Text(places.map(|at| values[at].clone()).collect()),
            Self::Bytes(values) => Self::Bytes(places.map(|at| values[at].clone()).collect()),
        }
    }

    /// An element as a number: NaN if it is missing, and nothing if it is other text.
    pub fn number(&self, at: usize) -> Option<f64> {
        match self {
            Self::Bool(values) => Some(u8::from(values[at]).into()),
            Self::Int(values) => Some(values[at] as f64),
            Self::F32(values) => Some(values[at].into()),
            Self::F64(values) => Some(values[at]),
            Self::Text(values) => values[at].as_deref().map_or(Some(f64::NAN), spelled),
            Self::Bytes(_) => None,
        }
    }

    /// An element as text, unless it is missing.
    pub fn text(&self, at: usize) -> Option<String> {
        match self {
            Self::Bool(values) => Some(values[at].to_string()),
            Self::Int(values) => Some(values[at].to_string()),
            Self::F32(values) => (!values[at].is_nan()).then(|| format!("{:?}", values[at])),
            Self::F64(values) => (!values[at].is_nan()).then(|| format!("{:?}", values[at])),
            Self::Text(values) => values[at].clone(),
            Self::Bytes(values) => Some(String::from_utf8_lossy(&values[at]).into_owned()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub name: String,
    /// The type on the wire, which may be narrower than `data`'s.
    pub datatype: Datatype,
    /// The first dimension counts rows.
    pub shape: Vec<usize>,
    pub data: Data,
}

impl Tensor {
    pub fn new(name: impl Into<String>, shape: Vec<usize>, data: Data) -> Self {
        let datatype = match data {
            Data::Bool(_) => Datatype::Bool,
            Data::Int(_) => Datatype::Int64,
            Data::F32(_) => Datatype::Fp32,
            Data::F64(_) => Datatype::Fp64,
            Data::Text(_) | Data::Bytes(_) => Datatype::Bytes,
        };
        Self {
            name: name.into(),
            datatype,
            shape,
            data,
        }
    }

    /// One value for each row.
    pub fn column(name: impl Into<String>, data: Data) -> Self {
        Self::new(name, vec![data.len()], data)
    }

    pub fn rows(&self) -> usize {
        self.shape.first().copied().unwrap_or(1)
    }

    /// The number of elements in a row.
    pub fn width(&self) -> usize {
        self.shape.iter().skip(1).product()
    }
}

/// Rows to predict.
#[derive(Clone, Debug, PartialEq)]
pub enum Batch {
    /// One tensor of shape `[rows, features]`, with the features in the model's order.
    Matrix(Tensor),
    /// A tensor for each column. They are matched by name, and those that the model does not use
    /// are passed over. If they or the model's features have no names, they are taken in order.
    Columns(Vec<Tensor>),
}

impl Batch {
    pub fn tensors(&self) -> &[Tensor] {
        match self {
            Self::Matrix(tensor) => std::slice::from_ref(tensor),
            Self::Columns(tensors) => tensors,
        }
    }

    pub fn rows(&self) -> usize {
        self.tensors().first().map_or(0, Tensor::rows)
    }
}

fn spelled(text: &str) -> Option<f64> {
    let text = text.trim();
    let truth = ["false", "true"]
        .iter()
        .position(|word| word.eq_ignore_ascii_case(text));
    text.parse().ok().or(truth.map(|truth| truth as f64))
}
