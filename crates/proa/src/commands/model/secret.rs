//! Lists, stores and removes a project's secrets.

use std::io::{self, IsTerminal, Read};

use http::Method;
use proa_api::choices;
use proa_api::json::{items, text_of};
use proa_control::Need;
use serde_json::{Value, json};

use super::Api;
use crate::exit::bad_input;
use crate::output;

pub async fn run(api: &Api, name: Option<String>, deletes: bool) -> anyhow::Result<()> {
    let Some(name) = name else {
        let all = match api.project(Need::Read).await? {
            Some(project) => api.get(&format!("{project}/secrets")).await?,
            None => Value::Null,
        };
        return Ok(output::table(
            "",
            &items(&all)
                .map(|one| vec![text_of(&one["name"])])
                .collect::<Vec<_>>(),
        )?);
    };
    let secrets = format!("{}/secrets", api.own_project().await?);
    let all = api.get(&secrets).await?;
    let own = items(&all)
        .find(|one| one["name"] == name)
        .map(|one| format!("{secrets}/{}", one["id"]));
    if deletes {
        let known = items(&all).filter_map(|one| one["name"].as_str());
        api.delete(&own.ok_or_else(|| {
            bad_input(
                format!("there is no secret `{name}`"),
                choices(&name, known),
            )
        })?)
        .await?;
        return Ok(outln!("secret {name} deleted")?);
    }
    let data = match io::stdin().is_terminal() {
        true => {
            note!("Type the secret, which is not shown, and press Enter.");
            console::Term::stderr().read_secure_line()
        }
        false => io::read_to_string(io::stdin().take(1 << 20)),
    };
    let data = data.map_err(|error| {
        bad_input(
            format!("cannot read the secret: {error}"),
            "give it as text",
        )
    })?;
    // `echo` ends its line.
    let body = json!({"name": name, "data": data.trim_end_matches(['\r', '\n'])});
    match own {
        Some(path) => api.write(Method::PATCH, &path, &body).await?,
        None => api.write(Method::POST, &secrets, &body).await?,
    };
    Ok(outln!("secret {name} stored")?)
}
