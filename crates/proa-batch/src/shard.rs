//! Predicts one stretch of the source's rows.

use proa_predict::{Data, Datatype, Model, Settings, Tensor};

use crate::features::Features;
use crate::part::{self, Head};
use crate::plan::Plan;
use crate::table::{Column, Kind, Row, Table};
use crate::{Error, ShardOptions};

/// What is given to the model at once.
const BLOCK_CELLS: usize = 1 << 18;
const BLOCK_ROWS: usize = 8192;

pub fn run(plan: &Plan, index: usize, options: &ShardOptions) -> Result<(), Error> {
    if !plan.is_wanted()? {
        return Ok(());
    }
    let table = Table::open(&plan.source)?;
    if table
        .columns
        .iter()
        .any(|column| column.name == plan.result_column)
    {
        let message = format!("it has a column `{}` already", plan.result_column);
        return Err(Error::input(message)
            .with_help("give the result's column another name")
            .of(&table.path));
    }
    let settings = Settings {
        name: "model".into(),
        format: options.format,
        ..Settings::default()
    };
    let model = Model::open(&options.model, &settings)?;
    let features = Features::choose(&table, &plan.features, model.metadata());
    let features = features.map_err(|error| error.of(&table.path))?;

    let edge = |index: usize| (table.count as u128 * index as u128 / plan.shards as u128) as usize;
    let range = edge(index)..edge(index + 1);
    let block = (BLOCK_CELLS / features.places.len().max(1)).clamp(1, BLOCK_ROWS);
    let texts = features.texts();
    let is_text = |place| texts.contains(&place);
    let mut rows = table.rows(&features.places, range.clone(), &is_text)?;
    let in_sink = |error: Error| error.of(plan.sink.folder());
    let mut writer = part::Writer::create(plan, index).map_err(in_sink)?;
    let mut head = Head {
        source: table.stamp,
        result: None,
    };
    for first in range.clone().step_by(block) {
        let rows: Vec<Row> = rows.by_ref().take(block).collect::<Result<_, _>>()?;
        let outputs = model.predict(&features.batch(&rows), &[]);
        let outputs =
            outputs.map_err(|error| Error::from(error.counted_from(first + 1)).of(&table.path))?;
        let tensor = outputs.first().filter(|tensor| tensor.rows() == rows.len());
        let tensor =
            tensor.ok_or_else(|| Error::input("the model did not give one result for each row"))?;
        let column = column(plan, tensor)?;
        let kind = column.kind;
        head.result = Some(part::agreed(plan, head.result.into_iter().chain([column]))?);
        if first == range.start {
            writer.line(&head).map_err(in_sink)?;
        }
        for row in 0..rows.len() {
            let places = row * tensor.width()..(row + 1) * tensor.width();
            let values: Row = places
                .map(|at| cell(&tensor.data, at, kind))
                .collect::<Result<_, _>>()?;
            writer.line(&values).map_err(in_sink)?;
        }
    }
    if range.is_empty() {
        writer.line(&head).map_err(in_sink)?;
    }
    writer.finish().map_err(in_sink)?;
    tracing::info!("predicted {} of {} rows", range.len(), table.count);
    Ok(())
}

fn column(plan: &Plan, tensor: &Tensor) -> Result<Column, Error> {
    let width = tensor.width();
    if plan.is_list == Some(false) && width != 1 {
        let message =
            format!("the model gives {width} values for each row, and the result type holds one");
        return Err(
            Error::input(message).with_help("set the result type to Array, or leave it out")
        );
    }
    let natural = match tensor.datatype {
        Datatype::Bool => Kind::Bool,
        Datatype::Fp16 | Datatype::Fp32 => Kind::Float,
        Datatype::Fp64 => Kind::Double,
        Datatype::Bytes => Kind::Text,
        _ => Kind::Long,
    };
    Ok(Column {
        name: plan.result_column.clone(),
        kind: plan.result_kind.unwrap_or(natural),
        is_list: plan.is_list.unwrap_or(width != 1),
    })
}

/// A result as `kind`, which must hold it without dropping a fraction.
fn cell(data: &Data, at: usize, kind: Kind) -> Result<Option<String>, Error> {
    let Some(text) = data.text(at) else {
        return Ok(None);
    };
    let number = data.number(at);
    let whole = || {
        let exact = number.filter(|number| number.fract() == 0.0 && number.abs() < 2f64.powi(63));
        text.parse::<i64>()
            .ok()
            .or(exact.map(|number| number as i64))
    };
    let cell = match kind {
        Kind::Bool | Kind::Text => return Ok(Some(text)),
        Kind::Double => number.map(|number| format!("{number:?}")),
        Kind::Float => number.map(|number| format!("{:?}", number as f32)),
        Kind::Long => whole().map(|whole| whole.to_string()),
        Kind::Integer => whole()
            .and_then(|whole| i32::try_from(whole).ok())
            .map(|whole| whole.to_string()),
    };
    let fault = || {
        Error::input(format!(
            "the model gives `{text:.60}`, which the result type {kind:?} cannot hold"
        ))
    };
    cell.map(Some).ok_or_else(fault)
}
