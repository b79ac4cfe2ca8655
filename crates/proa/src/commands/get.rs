//! `proa get`.

use std::collections::{BTreeMap, BTreeSet};

use clap::{Args, ValueEnum};
use kube::api::{DynamicObject, ListParams, TypeMeta};
use kube::{Api, ResourceExt};
use proa_api::json::text_of;
use proa_api::katib::Trial;
use proa_apiserver::Kind;
use serde_json::Value;

use crate::cli::Format;
use crate::client::{Engine, again_if_cut};
use crate::exit::bad_input;
use crate::objects::{self, Object};
use crate::output;
use crate::place::Place;

#[derive(Args)]
pub struct Get {
    /// Such as `experiments`, `trials`, `jobs`, `pods` or `nodes`; or `KIND/NAME`
    kind: String,
    #[arg(conflicts_with_all = ["selector", "all_namespaces"])]
    name: Option<String>,
    /// Only objects with these labels, such as `katib.kubeflow.org/experiment=digits`
    #[arg(short = 'l', long)]
    selector: Option<String>,
    /// In every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// `csv` of trials has a column for each parameter and metric
    #[arg(short, long)]
    output: Option<Shape>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Shape {
    Json,
    Yaml,
    Csv,
    Wide,
}

impl Get {
    pub async fn run(self, place: &Place) -> anyhow::Result<()> {
        let (word, name) = match (self.kind.split_once('/'), self.name.as_deref()) {
            (Some(_), extra)
                if extra.is_some() || self.selector.is_some() || self.all_namespaces =>
            {
                return Err(bad_input(
                    "`KIND/NAME` already names one object",
                    "remove the other name, `-l` or `-A`",
                ));
            }
            (Some((word, name)), _) => (word, Some(name)),
            (None, name) => (self.kind.as_str(), name),
        };
        if self.all_namespaces && place.asked.is_some() {
            return Err(bad_input("`-A` and `-n` contradict each other", "drop one"));
        }
        let kind = objects::kind(word)?;
        let engine = Engine::start(place).await?;
        let api = objects::api(
            &engine,
            kind,
            (!self.all_namespaces).then(|| place.namespace()),
        );
        let mut params = ListParams {
            label_selector: self.selector.clone(),
            ..ListParams::default()
        };
        let format = match self.output {
            Some(Shape::Json) => Some(Format::Json),
            Some(Shape::Yaml) => Some(Format::Yaml),
            _ => None,
        };
        if let Some(name) = name {
            let object = objects::find(&engine, Some(kind), name, place.namespace()).await?;
            if let Some(format) = format {
                return output::object(&object.stored, format);
            }
            params = params.fields(&format!("metadata.name={name}"));
        }
        match (format, self.output) {
            (Some(format), _) => {
                let mut list = output::List::new(format);
                let types = TypeMeta {
                    api_version: kind.api_version(),
                    kind: kind.kind.into(),
                };
                objects::list(&api, params, |object| {
                    list.push(&DynamicObject {
                        types: Some(types.clone()),
                        ..object
                    })
                })
                .await?;
                list.end()
            }
            (_, Some(Shape::Csv)) if kind.kind == "Trial" => {
                output::csv(trial_rows(&api, kind, params).await?)
            }
            (_, Some(Shape::Csv)) => output::csv(self.rows(&engine, &api, kind, params).await?),
            _ => match self.rows(&engine, &api, kind, params).await?.as_slice() {
                [_headings] => {
                    let scope = match self.all_namespaces || !kind.namespaced {
                        true => String::new(),
                        false => {
                            format!(" in namespace `{}`; `-A` looks in all", place.namespace())
                        }
                    };
                    note!("no {} found{scope}", kind.plural);
                    Ok(())
                }
                rows => Ok(output::table("", rows)?),
            },
        }
    }

    /// The server's table, headings first: the same columns that kubectl shows.
    async fn rows(
        &self,
        engine: &Engine,
        api: &Api<DynamicObject>,
        kind: &Kind,
        params: ListParams,
    ) -> anyhow::Result<Vec<Vec<String>>> {
        let list = |list: &Value| list.as_array().cloned().unwrap_or_default();
        let shows_namespace = self.all_namespaces && kind.namespaced;
        let (mut params, mut rows) = (params.limit(objects::PAGE), Vec::new());
        loop {
            let table: Value = again_if_cut(|| async {
                let mut request = kube::core::Request::new(api.resource_url())
                    .list(&params)
                    .map_err(kube::Error::BuildRequest)?;
                let accept =
                    http::HeaderValue::from_static("application/json;as=Table;v=v1;g=meta.k8s.io");
                request.headers_mut().insert(http::header::ACCEPT, accept);
                engine.kube.request(request).await
            })
            .await?;
            let columns = list(&table["columnDefinitions"]);
            let row = |namespace: String, cells: Vec<String>| {
                let is_shown = |column: &Value| {
                    self.output.is_some() || column["priority"].as_i64().unwrap_or(0) == 0
                };
                let cells = cells
                    .into_iter()
                    .zip(&columns)
                    .filter(|(_, column)| is_shown(column))
                    .map(|(cell, _)| cell);
                shows_namespace
                    .then_some(namespace)
                    .into_iter()
                    .chain(cells)
                    .collect()
            };
            if rows.is_empty() {
                rows.push(row(
                    "NAMESPACE".into(),
                    columns
                        .iter()
                        .map(|column| text_of(&column["name"]).to_uppercase())
                        .collect(),
                ));
            }
            for found in list(&table["rows"]) {
                rows.push(row(
                    text_of(&found["object"]["metadata"]["namespace"]),
                    list(&found["cells"]).iter().map(text_of).collect(),
                ));
            }
            params.continue_token = table["metadata"]["continue"]
                .as_str()
                .filter(|token| !token.is_empty())
                .map(str::to_owned);
            if params.continue_token.is_none() {
                return Ok(rows);
            }
        }
    }
}

/// A row for each trial, with its values in full: metrics first, then parameters.
async fn trial_rows(
    api: &Api<DynamicObject>,
    kind: &'static Kind,
    params: ListParams,
) -> anyhow::Result<Vec<Vec<String>>> {
    let mut trials = Vec::new();
    objects::list(api, params, |stored| {
        let trial: Trial = Object { kind, stored }.typed()?;
        let metrics = trial.spec.objective.metric_names().map(|name| {
            (
                (0, name.clone()),
                trial.value(name).unwrap_or_default().to_owned(),
            )
        });
        let parameters = trial
            .spec
            .parameter_assignments
            .iter()
            .map(|assigned| ((1, assigned.name.clone()), assigned.value.clone()));
        let lead = [
            trial.name_any(),
            trial.namespace().unwrap_or_default(),
            trial.phase().name().into(),
        ];
        trials.push((lead, metrics.chain(parameters).collect::<BTreeMap<_, _>>()));
        Ok(())
    })
    .await?;
    let columns: BTreeSet<_> = trials
        .iter()
        .flat_map(|(_, values)| values.keys())
        .collect();
    let headings = ["name", "namespace", "status"]
        .into_iter()
        .chain(columns.iter().map(|(_, name)| name.as_str()));
    let rows = trials.iter().map(|(lead, values)| {
        lead.iter()
            .cloned()
            .chain(
                columns
                    .iter()
                    .map(|column| values.get(column).cloned().unwrap_or_default()),
            )
            .collect()
    });
    Ok(std::iter::once(headings.map(str::to_owned).collect())
        .chain(rows)
        .collect())
}
