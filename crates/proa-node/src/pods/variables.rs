//! A container's declared variables, and `$(VAR)`.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use k8s_openapi::api::core::v1::{Container, EnvVarSource, Pod};
use kube::ResourceExt;
use proa_api::keys;

use super::downward;
use super::sources::{Source, Sources};
use crate::callers::Origin;
use crate::machine::Machine;
use crate::reasons::{self, Failure};

/// Linux passes no longer argument or variable, and no more than about 2 MiB of them.
const MAX_TEXT: usize = 128 << 10;
const MAX_TOTAL: usize = 2 << 20;

/// Bytes, since a Secret's value need not be text.
#[derive(Default)]
pub struct Variables {
    pub values: BTreeMap<String, Vec<u8>>,
    expanded: usize,
}

impl Variables {
    pub async fn declared(
        pod: &Pod,
        container: &Container,
        sources: &mut Sources<'_>,
        machine: &Machine,
    ) -> Result<Variables, Failure> {
        let mut all = Variables::default();
        if let Some(index) = pod.annotations().get(reasons::COMPLETION_INDEX) {
            all.values
                .insert("JOB_COMPLETION_INDEX".into(), index.clone().into());
        }
        for from in container.env_from.iter().flatten() {
            let maps = from
                .config_map_ref
                .iter()
                .map(|map| (Source::ConfigMap(map.name.clone()), map.optional));
            let secrets = from
                .secret_ref
                .iter()
                .map(|secret| (Source::Secret(secret.name.clone()), secret.optional));
            let prefix = from.prefix.as_deref().unwrap_or_default();
            for (source, optional) in maps.chain(secrets).collect::<Vec<_>>() {
                let data = sources.all(&source, optional).await?;
                all.values.extend(
                    data.iter()
                        .map(|(key, value)| (format!("{prefix}{key}"), value.clone())),
                );
            }
        }
        for variable in container.env.iter().flatten() {
            let value = match &variable.value_from {
                Some(from) => read(pod, container, from, sources, machine).await,
                None => all
                    .expand(variable.value.as_deref().unwrap_or_default())
                    .map(Some),
            };
            let value = value.map_err(|failure| {
                Failure::config(format!("variable `{}`: {}", variable.name, failure.message))
            })?;
            all.values
                .extend(value.map(|value| (variable.name.clone(), value)));
        }
        Ok(all)
    }

    /// Kubernetes' rules, in one pass: `$$` is `$`, and an unknown `$(VAR)` stays as it is.
    pub fn expand(&mut self, text: &str) -> Result<Vec<u8>, Failure> {
        let mut out = Vec::with_capacity(text.len());
        let mut rest = text;
        let mut may_close = true;
        while let Some((before, after)) = rest.split_once('$').filter(|_| out.len() < MAX_TEXT) {
            out.extend(before.as_bytes());
            let reference = after
                .strip_prefix('(')
                .filter(|_| may_close)
                .map(|inner| inner.split_once(')'));
            may_close &= reference != Some(None);
            match reference.flatten() {
                Some((name, tail)) => {
                    match self.values.get(name) {
                        Some(value) => out.extend(value),
                        None => out.extend([b"$(", name.as_bytes(), b")"].concat()),
                    }
                    rest = tail;
                }
                None => {
                    out.push(b'$');
                    rest = after.strip_prefix('$').unwrap_or(after);
                }
            }
        }
        out.extend(rest.as_bytes());
        self.expanded += out.len();
        if out.len() >= MAX_TEXT || self.expanded > MAX_TOTAL {
            return Err(Failure::config(
                "a process takes at most 128 KiB in one argument or variable, and 2 MiB in all; pass the data in a file",
            ));
        }
        Ok(out)
    }
}

/// The words that the container runs. Never empty.
pub fn command(
    origin: &Origin,
    spec: &Container,
    variables: &mut Variables,
) -> Result<Vec<Vec<u8>>, Failure> {
    let image = spec.image.as_deref().unwrap_or_default();
    let command = spec.command.as_deref().unwrap_or_default();
    let entrypoint = (origin.images.get(image).entrypoint.iter()).filter(|_| command.is_empty());
    let written =
        (command.iter().chain(spec.args.iter().flatten())).map(|word| variables.expand(word));
    let words: Vec<Vec<u8>> = entrypoint
        .map(|word| Ok(word.clone().into()))
        .chain(written)
        .collect::<Result<_, _>>()?;
    if words.is_empty() {
        let message = format!(
            "it has no `command`; {}",
            reasons::missing_program_help(image)
        );
        return Err(Failure::new(reasons::MISSING_PROGRAM, message));
    }
    Ok(words)
}

async fn read(
    pod: &Pod,
    container: &Container,
    from: &EnvVarSource,
    sources: &mut Sources<'_>,
    machine: &Machine,
) -> Result<Option<Vec<u8>>, Failure> {
    if let Some(key) = &from.config_map_key_ref {
        return sources
            .key(&Source::ConfigMap(key.name.clone()), &key.key, key.optional)
            .await;
    }
    if let Some(key) = &from.secret_key_ref {
        return sources
            .key(&Source::Secret(key.name.clone()), &key.key, key.optional)
            .await;
    }
    let text = match (&from.field_ref, &from.resource_field_ref) {
        (Some(field), _) => downward::field(pod, &field.field_path, false),
        (_, Some(selector)) => downward::resource(pod, &container.name, selector, machine),
        _ => Err((
            "`valueFrom` names no source".into(),
            "give one, or use `value`".into(),
        )),
    };
    text.map(|text| Some(text.into()))
        .map_err(|(message, help)| Failure::config(format!("{message}; {help}")))
}

/// Points Katib's in-cluster address, in any of its spellings, at the local service.
pub fn localize(text: Vec<u8>, db_manager: SocketAddr) -> Vec<u8> {
    let (host, port) = keys::DB_MANAGER_ADDRESS.split_once(':').unwrap_or_default();
    match String::from_utf8(text) {
        Ok(text) if text.contains(host) => {
            let spellings =
                ["", ".svc", ".svc.cluster.local"].map(|domain| format!("{host}{domain}:{port}"));
            spellings
                .iter()
                .fold(text, |text, spelling| {
                    text.replace(spelling, &db_manager.to_string())
                })
                .into()
        }
        Ok(text) => text.into(),
        Err(bytes) => bytes.into_bytes(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_expand_once() {
        let mut variables = Variables::default();
        variables
            .values
            .extend([("A".into(), "1".into()), ("B".into(), "$(A)".into())]);
        for (text, expected) in [
            ("$(A)-$(A)", "1-1"),
            ("$(B)", "$(A)"),
            ("$$(A) $$$(A) $$", "$(A) $1 $"),
            ("$(date +%s) $A ${A} $", "$(date +%s) $A ${A} $"),
            ("$(A $$ $(", "$(A $ $("),
            ("$($(A))", "$($(A))"),
        ] {
            assert_eq!(
                variables.expand(text).unwrap(),
                expected.as_bytes(),
                "{text}"
            );
        }
    }

    #[test]
    fn expansion_is_bounded() {
        let mut variables = Variables::default();
        variables.values.insert("A".into(), vec![b'x'; 100_000]);
        assert!(
            variables
                .expand(&"$(A)".repeat(20_000))
                .unwrap_err()
                .message
                .contains("128 KiB")
        );
    }
}
