//! What a Trial has beyond its object, over HTTP. Whoever mounts these routes guards them.

use axum::Router;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use kube::{Api, Client, ResourceExt};
use proa_api::katib::Trial;
use proa_records::{Records, Sample};

/// The most samples in one answer.
const MOST_SAMPLES: usize = 5_000_000;

type Place = Path<(String, String)>;
type Answer = Result<Vec<u8>, (StatusCode, String)>;

/// The start of the path of a Trial's `log` and `series`.
pub fn trial_path(namespace: &str, name: &str) -> String {
    format!("/proa/v1/namespaces/{namespace}/trials/{name}")
}

/// `log` is the end of the log, once the job has gone. `series` is one `[time, name, value]` a line.
pub fn routes(client: Client, records: Records) -> Router {
    let trial = trial_path("{namespace}", "{name}");
    Router::new()
        .route(&format!("{trial}/log"), get(log))
        .route(&format!("{trial}/series"), get(series))
        .with_state((client, records))
}

async fn log(State((client, records)): State<(Client, Records)>, place: Place) -> Answer {
    Ok(records
        .log(uid(client, place).await?)
        .await
        .map_err(unavailable)?
        .unwrap_or_default())
}

async fn series(State((client, records)): State<(Client, Records)>, place: Place) -> Answer {
    let scan = records.scan(
        uid(client, place).await?,
        (0, Vec::new()),
        |(count, lines), Sample { name, value, time }| {
            *count += 1;
            if *count <= MOST_SAMPLES {
                serde_json::to_writer(&mut *lines, &(time, name, value))
                    .expect("a vector takes any text");
                lines.push(b'\n');
            }
        },
    );
    match scan.await.map_err(unavailable)? {
        (count, _) if count > MOST_SAMPLES => Err((
            StatusCode::BAD_REQUEST,
            format!("the trial has over {MOST_SAMPLES} samples"),
        )),
        (_, lines) => Ok(lines),
    }
}

async fn uid(
    client: Client,
    Path((namespace, name)): Place,
) -> Result<String, (StatusCode, String)> {
    let missing = || {
        (
            StatusCode::NOT_FOUND,
            format!("there is no Trial `{name}` in namespace `{namespace}`"),
        )
    };
    if !proa_api::metadata::is_dns_label(&namespace) || !proa_api::metadata::is_dns_name(&name) {
        return Err(missing());
    }
    let trial = Api::<Trial>::namespaced(client, &namespace)
        .get_opt(&name)
        .await
        .map_err(unavailable)?;
    trial.and_then(|trial| trial.uid()).ok_or_else(missing)
}

fn unavailable(error: impl ToString) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, error.to_string())
}
