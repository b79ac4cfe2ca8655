//! `proa cancel`.

use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use proa_api::work;
use proa_control::is_status;

use crate::cli::Target;
use crate::client::{Engine, again_if_cut};
use crate::exit::bad_input;
use crate::follow::{ending, until_ended};
use crate::objects::{Object, SERVICES};
use crate::place::Place;

pub async fn run(place: &Place, target: &Target) -> anyhow::Result<()> {
    let engine = Engine::start(place).await?;
    let object = target.find_work(&engine, place).await?;
    if SERVICES.contains(&object.kind.kind) {
        let help = format!("`proa delete {}` stops it", object.arguments());
        return Err(bad_input("a service has no end to bring forward", help));
    }
    if ending(&object).is_some() {
        return Ok(outln!("{} had already ended", object.title())?);
    }
    cancel(&engine, &object).await?;
    let last = until_ended(&engine, &object).await?;
    if ending(&last).is_some_and(|ending| ending.succeeded) && object.kind.kind == "Run" {
        return Ok(outln!(
            "{} succeeded before it could be cancelled",
            object.title()
        )?);
    }
    Ok(outln!("{} cancelled", object.title())?)
}

/// Asks for the work to stop, and does not wait.
pub async fn cancel(engine: &Engine, object: &Object) -> kube::Result<()> {
    let patch = work::cancellation(object.kind.kind);
    if patch.is_none() || object.read_again(engine).await?.is_none() {
        return Ok(());
    }
    let api = object.api(engine);
    let name = object.stored.name_any();
    let patch = Patch::Merge(patch);
    let params = PatchParams::default();
    match again_if_cut(|| api.patch(&name, &params, &patch)).await {
        Err(error) if !is_status(&error, 404) => Err(error),
        _ => Ok(()),
    }
}
