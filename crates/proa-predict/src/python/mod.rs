//! Models that run in Python: joblib files, MLflow folders and users' classes.

mod jobs;
mod message;
mod native;
mod pool;
mod worker;

use serde::Deserialize;
use serde_json::json;

use crate::locate::Found;
use crate::{Backend, Batch, Datatype, Error, Metadata, Settings, Signature, Tensor, columns};
use message::Message;
use pool::Pool;
use worker::{Launch, Worker};

pub struct Python {
    pool: Pool,
    pub takes_json: bool,
}

/// What a worker says of the model that it has loaded.
#[derive(Deserialize)]
struct Description {
    takes_json: bool,
    feature_names: Vec<String>,
    feature_count: Option<usize>,
    labels: crate::Labels,
    outputs: Vec<(String, String, Vec<i64>)>,
}

pub fn open(found: &Found, settings: &Settings) -> Result<(Backend, Metadata), Error> {
    let launch = Launch::new(found, settings)?;
    let mut worker = Worker::spawn(&launch)?;
    let description: Description = worker.load(&launch)?.parse()?;
    let signature = |(name, datatype, shape): (String, String, Vec<i64>)| Signature {
        name,
        datatype: Datatype::named(&datatype).unwrap_or(Datatype::Fp64),
        shape,
    };
    let input = |count| signature(("input-0".into(), "FP64".into(), vec![-1, count as i64]));
    let mut metadata = Metadata {
        platform: found.format.name(),
        feature_names: description.feature_names,
        feature_count: description.feature_count,
        labels: description.labels,
        inputs: description.feature_count.map(input).into_iter().collect(),
        outputs: description.outputs.into_iter().map(signature).collect(),
    };
    match native::adopt(&mut worker, &metadata) {
        Ok(trees) => {
            metadata.labels = trees.labels();
            tracing::info!("the model agrees with scikit-learn, and runs on proa's own evaluator");
            return Ok((Backend::Trees(Box::new(trees)), metadata));
        }
        Err(why) => tracing::info!("the model runs in Python: {why}"),
    }
    let python = Python {
        pool: Pool::start(worker, launch, settings)?,
        takes_json: description.takes_json,
    };
    Ok((Backend::Python(python), metadata))
}

/// The message that asks for `outputs`. It holds only the model's features, in their order.
fn request(batch: &Batch, metadata: &Metadata, outputs: &[String]) -> Result<Message, Error> {
    let is_matrix = matches!(batch, Batch::Matrix(_));
    let mut tensors = None;
    if metadata.feature_count.is_some() {
        let columns = columns::select(batch, metadata)?.into_iter();
        tensors = (!is_matrix).then(|| columns.map(|one| one.to_tensor(batch.rows())).collect());
    }
    Ok(Message {
        head: json!({"call": "predict", "outputs": outputs, "is_matrix": is_matrix}),
        tensors: tensors.unwrap_or_else(|| batch.tensors().to_vec()),
        body: Vec::new(),
    })
}

impl Python {
    pub fn is_ready(&self) -> bool {
        self.pool.is_ready()
    }

    pub fn predict(
        &self,
        batch: &Batch,
        metadata: &Metadata,
        outputs: &[String],
    ) -> Result<Vec<Tensor>, Error> {
        // A class that reads whole requests may answer with any number of rows.
        let rows = (!self.takes_json).then(|| batch.rows());
        Ok(self
            .pool
            .call(request(batch, metadata, outputs)?, rows)?
            .tensors)
    }

    pub fn predict_json(
        &self,
        body: Vec<u8>,
        headers: Vec<(String, String)>,
    ) -> Result<Vec<u8>, Error> {
        let message = Message {
            head: json!({"call": "predict_json", "headers": headers}),
            tensors: Vec::new(),
            body,
        };
        Ok(self.pool.call(message, None)?.body)
    }
}
