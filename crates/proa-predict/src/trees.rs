//! Models that run on proa's own evaluator.

use std::collections::HashMap;
use std::path::Path;

use proa_trees::{Forest, Label, Output, Value, first_highest};

use crate::columns::{self, Column};
use crate::{
    Backend, Batch, Data, Datatype, Error, Format, Labels, Metadata, PREDICT, PREDICT_PROBA,
    Signature, Tensor,
};

const MARGIN: &str = "margin";
/// Steps that take about 100 µs, and so are not worth another thread.
const CHEAP: usize = 50_000;

pub struct Trees {
    forest: Forest,
    format: Format,
    habits: Habits,
    /// By feature, each label's code.
    codes: HashMap<usize, Codes>,
    cost: usize,
    threads: usize,
}

/// Where a scikit-learn estimator differs from a booster.
#[derive(Default)]
pub struct Habits {
    /// What `predict` gives for each class.
    pub classes: Option<Data>,
    pub refuses_missing: bool,
    pub refuses_infinity: bool,
    /// Whether one number for each row comes as a matrix of one column.
    pub keeps_column: bool,
}

#[derive(Default)]
struct Codes {
    texts: HashMap<String, usize>,
    numbers: HashMap<u64, usize>,
}

impl Codes {
    fn of(labels: &[Label]) -> Self {
        let mut codes = Self::default();
        for (code, label) in labels.iter().enumerate() {
            let number = match label {
                Label::Text(text) => {
                    codes.texts.insert(text.clone(), code);
                    continue;
                }
                Label::Bool(truth) => u8::from(*truth).into(),
                Label::Integer(number) => *number as f64,
                Label::Float(number) => *number,
            };
            codes.numbers.insert(number.to_bits(), code);
        }
        codes
    }
}

pub fn open(path: &Path, format: Format) -> Result<(Backend, Metadata), Error> {
    let file = std::fs::read(path).map_err(|error| Error::model(error.to_string()))?;
    let forest = match format {
        Format::Lightgbm => Forest::from_lightgbm(&file)?,
        _ => Forest::from_xgboost(&file)?,
    };
    let facts = forest.facts();
    facts
        .warnings
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));
    let datatype = match facts.single_precision {
        true => Datatype::Fp32,
        false => Datatype::Fp64,
    };
    let signature = |name: &str, width: usize, is_matrix: bool| Signature {
        name: name.to_owned(),
        datatype,
        shape: [-1, width as i64][..1 + usize::from(is_matrix)].to_vec(),
    };
    let outputs = [PREDICT, PREDICT_PROBA, MARGIN].map(|name| (name, forest.width(output(name))));
    let outputs = outputs.into_iter().filter(|(_, width)| *width > 0);
    let mut metadata = Metadata {
        labels: Labels::new(),
        platform: format.name(),
        feature_names: facts.names.clone().unwrap_or_default(),
        feature_count: Some(facts.features),
        inputs: vec![signature("input-0", facts.features, true)],
        outputs: outputs
            .map(|(name, width)| signature(name, width, width > 1))
            .collect(),
    };
    let trees = Trees::new(forest, format, Habits::default());
    metadata.labels = trees.labels();
    Ok((Backend::Trees(Box::new(trees)), metadata))
}

fn output(name: &str) -> Output {
    match name {
        PREDICT_PROBA => Output::Probabilities,
        MARGIN => Output::Margin,
        _ => Output::Prediction,
    }
}

impl Trees {
    pub fn new(forest: Forest, format: Format, habits: Habits) -> Self {
        let categorical = forest.facts().categorical.iter();
        let codes =
            categorical.filter_map(|one| Some((one.feature, Codes::of(one.labels.as_ref()?))));
        Self {
            codes: codes.collect(),
            cost: forest.cost(),
            threads: crate::threads(),
            forest,
            format,
            habits,
        }
    }

    pub fn labels(&self) -> Labels {
        let texts = self
            .codes
            .iter()
            .filter(|(_, codes)| !codes.texts.is_empty());
        texts
            .map(|(feature, codes)| (*feature, codes.texts.keys().cloned().collect()))
            .collect()
    }

    pub fn is_cheap(&self, rows: usize) -> bool {
        rows.saturating_mul(self.cost) <= CHEAP
    }

    pub fn predict(
        &self,
        batch: &Batch,
        metadata: &Metadata,
        outputs: &[String],
    ) -> Result<Vec<Tensor>, Error> {
        // A booster reads the numbers of a matrix as codes. scikit-learn has no such use.
        let has_codes = self.codes.is_empty() || self.format != Format::Sklearn;
        if let Batch::Matrix(matrix) = batch
            && has_codes
            && matrix.width() == self.forest.facts().features
        {
            match &matrix.data {
                Data::F32(rows) if self.admits(rows) => return Ok(self.answer(rows, outputs)),
                Data::F64(rows) if self.admits(rows) => return Ok(self.answer(rows, outputs)),
                _ => {}
            }
        }
        let is_matrix = matches!(batch, Batch::Matrix(_));
        if !is_matrix && self.forest.facts().needs_codes {
            return Err(Error::input(
                "the model's file does not say which columns its categories belong to, so it takes only lists of numbers, with each category's code",
            )
            .with_help("train it with unordered categories alone, or register the joblib file of its estimator"));
        }
        let columns = columns::select(batch, metadata)?;
        let mut rows = vec![0.0; batch.rows() * columns.len()];
        for (feature, column) in columns.iter().enumerate() {
            let is_text = matches!(column.data, Data::Text(_));
            let codes = self.codes.get(&feature);
            let codes = codes.filter(|_| is_text || !(is_matrix && has_codes));
            for (row, values) in rows.chunks_mut(columns.len()).enumerate() {
                values[feature] = match codes {
                    Some(codes) => self.code(codes, column, row)?,
                    None => column.number(row)?,
                };
                if !self.admits(&values[feature..=feature]) {
                    return Err(column.fault(row, "is not accepted by this estimator"));
                }
            }
        }
        Ok(self.answer(&rows, outputs))
    }

    fn admits<T: Value>(&self, values: &[T]) -> bool {
        let numbers = || values.iter().map(|value| -> f64 { (*value).into() });
        !(self.habits.refuses_missing && numbers().any(f64::is_nan)
            || self.habits.refuses_infinity && numbers().any(f64::is_infinite))
    }

    fn code(&self, codes: &Codes, column: &Column, row: usize) -> Result<f64, Error> {
        let at = column.place(row);
        let Some(text) = column.data.text(at) else {
            return Ok(f64::NAN);
        };
        let number = column.data.number(at);
        let by_number = || codes.numbers.get(&number?.to_bits());
        // A gap turns a column of whole numbers into fractions.
        let by_digits = || codes.texts.get(&number?.to_string());
        let is_odd = codes.numbers.is_empty() && !matches!(column.data, Data::Text(_));
        match (
            codes.texts.get(&text).or_else(by_number).or_else(by_digits),
            is_odd,
            self.format,
        ) {
            (Some(code), ..) => Ok(*code as f64),
            (None, true, _) => {
                Err(column.fault(row, "is a number, and the model's categories are text"))
            }
            (None, _, Format::Xgboost) => Err(column.fault(row, "is not a category of the model")),
            // LightGBM and scikit-learn read a new category as missing.
            (None, ..) => Ok(f64::NAN),
        }
    }

    fn answer<T: Value + Sync>(&self, rows: &[T], outputs: &[String]) -> Vec<Tensor> {
        let count = rows.len() / self.forest.facts().features;
        let tensor = |name: &String| {
            let classes = self.habits.classes.as_ref().filter(|_| name == PREDICT);
            let output = classes.map_or(output(name), |_| Output::Margin);
            let (values, width) = (
                self.evaluate(rows, count, output),
                self.forest.width(output),
            );
            if let Some(classes) = classes {
                let class = |margins: &[f64]| match margins {
                    [second] => usize::from(*second > 0.0),
                    _ => first_highest(margins),
                };
                return Tensor::column(name, classes.pick(values.chunks(width).map(class)));
            }
            let data = match self.forest.facts().single_precision {
                true => Data::F32(values.iter().map(|value| *value as f32).collect()),
                false => Data::F64(values),
            };
            match width > 1 || self.habits.keeps_column {
                true => Tensor::new(name, vec![count, width], data),
                false => Tensor::column(name, data),
            }
        };
        outputs.iter().map(tensor).collect()
    }

    fn evaluate<T: Value + Sync>(&self, rows: &[T], count: usize, output: Output) -> Vec<f64> {
        let (features, width) = (self.forest.facts().features, self.forest.width(output));
        let mut out = vec![0.0; count * width];
        let threads = self.threads.min(count * self.cost / (10 * CHEAP));
        if threads <= 1 {
            self.forest.predict(rows, output, &mut out);
            return out;
        }
        let share = count.div_ceil(threads);
        std::thread::scope(|scope| {
            for (rows, out) in rows
                .chunks(share * features)
                .zip(out.chunks_mut(share * width))
            {
                scope.spawn(move || self.forest.predict(rows, output, out));
            }
        });
        out
    }
}
