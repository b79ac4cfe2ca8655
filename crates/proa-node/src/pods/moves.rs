//! The ports that a Pod got in place of those that its template declares.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use k8s_openapi::api::core::v1::{Container, ContainerPort, EnvVar, Pod, Probe, TCPSocketAction};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::ResourceExt;
use proa_shim::collect::Source;
use regex::Regex;

use super::{containers, metrics};
use crate::ports::Ports;

/// Annotation on a Pod: `DECLARED=ACTUAL`, for each port, with commas between.
const ANNOTATION: &str = "node.proa.dev/ports";
pub const VARIABLE: &str = "PORT";
const LOCAL_HOSTS: [&str; 6] = ["", "localhost", "127.0.0.1", "0.0.0.0", "[::]", "[::1]"];
static NAMES_A_PORT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?i)[^a-z]port[^a-z]|^port[^a-z]|:\d+$").expect("a fixed pattern")
});

#[derive(Default, PartialEq)]
pub struct Moves(BTreeMap<u16, u16>);

/// Whether a probe's `host` means this machine.
pub fn is_local_host(host: &str) -> bool {
    LOCAL_HOSTS[..3].contains(&host)
}

impl Moves {
    pub fn of(pod: &Pod) -> Moves {
        let pairs = pod.annotations().get(ANNOTATION).into_iter();
        let pairs = pairs.flat_map(|text| text.split(',')).filter_map(|pair| {
            let (declared, actual) = pair.split_once('=')?;
            Some((declared.parse().ok()?, actual.parse().ok()?))
        });
        Moves(pairs.collect())
    }

    pub fn actual(&self, declared: u16) -> u16 {
        self.0.get(&declared).copied().unwrap_or(declared)
    }

    pub fn declared(&self, actual: u16) -> Option<u16> {
        let mut pairs = self.0.iter();
        pairs.find(|pair| *pair.1 == actual).map(|pair| *pair.0)
    }

    /// Gives a new Pod free ports, and makes what named the old ones follow.
    pub async fn assign(pod: &mut Pod, free: &Ports) -> Result<(), String> {
        let declared = containers(pod).flat_map(|(one, _)| one.ports.iter().flatten());
        let declared = declared.flat_map(|port| u16::try_from(port.container_port));
        let mut moves = Moves(declared.map(|port| (port, 0)).collect());
        for actual in moves.0.values_mut() {
            *actual = free.take().await?;
        }
        let Some(spec) = pod.spec.as_mut().filter(|_| !moves.0.is_empty()) else {
            return Ok(());
        };
        spec.containers.iter_mut().for_each(await_first_port);
        moves.make(pod, |_| true);
        Ok(())
    }

    /// Keeps trials that serve their metrics from reading each other's. One that is told its port
    /// gets a free one. The others wait their turn for the port that they have.
    pub async fn assign_scraped(pod: &mut Pod, free: &Ports) -> Result<(), String> {
        let Ok(Some(plan)) = metrics::plan(pod) else {
            return Ok(());
        };
        let mut all = pod.spec.iter_mut().flat_map(|spec| &mut spec.containers);
        let (Source::Scrape(endpoint), Some(primary)) =
            (&plan.source, all.find(|one| one.name == plan.container))
        else {
            return Ok(());
        };
        let moves = Moves([(endpoint.port, free.take().await?)].into());
        // A bare number may be a hyperparameter.
        let is_meant = |context: &str| NAMES_A_PORT.is_match(context);
        if texts(primary)
            .iter()
            .any(|(context, text)| is_meant(context) && moves.rewrite(text).is_some())
        {
            moves.make(pod, is_meant);
            return Ok(());
        }
        let (ports, port) = (primary.ports.get_or_insert_default(), endpoint.port.into());
        ports.retain(|declared| declared.container_port != port);
        ports.push(ContainerPort {
            container_port: port,
            host_port: Some(port),
            ..ContainerPort::default()
        });
        Ok(())
    }

    fn make(&self, pod: &mut Pod, is_meant: fn(&str) -> bool) {
        if let Some(spec) = &mut pod.spec {
            let init = spec.init_containers.iter_mut().flatten();
            init.chain(&mut spec.containers)
                .for_each(|one| self.apply(one, is_meant));
        }
        let pairs = self.0.iter().map(|(from, to)| format!("{from}={to}"));
        let text = pairs.collect::<Vec<_>>().join(",");
        pod.annotations_mut().insert(ANNOTATION.into(), text);
    }

    fn apply(&self, container: &mut Container, is_meant: fn(&str) -> bool) {
        for (_, text) in texts(container)
            .into_iter()
            .filter(|(context, _)| is_meant(context))
        {
            *text = self.rewrite(text).unwrap_or_else(|| text.clone());
        }
        let mut numbers = Vec::new();
        let mut texts: Vec<&mut String> = Vec::new();
        let ports = container.ports.iter_mut().flatten();
        numbers.extend(ports.map(|port| &mut port.container_port));
        let probes = [
            &mut container.startup_probe,
            &mut container.readiness_probe,
            &mut container.liveness_probe,
        ];
        for probe in probes.into_iter().flatten() {
            texts.extend(
                probe
                    .exec
                    .iter_mut()
                    .flat_map(|exec| &mut exec.command)
                    .flatten(),
            );
            let http = probe.http_get.iter_mut().map(|http| &mut http.port);
            for port in http.chain(probe.tcp_socket.iter_mut().map(|tcp| &mut tcp.port)) {
                match port {
                    IntOrString::Int(number) => numbers.push(number),
                    IntOrString::String(text) => texts.push(text),
                }
            }
        }
        for number in numbers {
            *number = u16::try_from(*number).map_or(*number, |port| self.actual(port).into());
        }
        for text in texts {
            if let Some(rewritten) = self.rewrite(text) {
                *text = rewritten;
            }
        }
        if let Some(first) = container.ports.iter().flatten().next() {
            let env = container.env.get_or_insert_default();
            if !env.iter().any(|variable| variable.name == VARIABLE) {
                // It goes first, so that the other variables can refer to it.
                let (name, value) = (VARIABLE.into(), Some(first.container_port.to_string()));
                env.insert(
                    0,
                    EnvVar {
                        name,
                        value,
                        value_from: None,
                    },
                );
            }
        }
    }

    /// `None` unless `text` is a moved port, or ends in one after `=` or a local host's colon.
    fn rewrite(&self, text: &str) -> Option<String> {
        let before = text.trim_end_matches(|c: char| c.is_ascii_digit());
        let actual = self.0.get(&text[before.len()..].parse().ok()?)?;
        let host =
            (before.strip_suffix(':')).and_then(|rest| rest.rsplit(['/', '=', '@', ' ']).next());
        let is_port = before.is_empty()
            || before.ends_with('=')
            || host.is_some_and(|host| LOCAL_HOSTS.contains(&host));
        is_port.then(|| format!("{before}{actual}"))
    }
}

/// A container's words and variables, each with itself and the flag or name before it.
fn texts(container: &mut Container) -> Vec<(String, &mut String)> {
    let (mut all, mut flag) = (Vec::new(), String::new());
    for word in container
        .command
        .iter_mut()
        .chain(&mut container.args)
        .flatten()
    {
        let context = format!("{flag} {word}");
        flag = if word.starts_with('-') && !word.contains('=') {
            word.clone()
        } else {
            String::new()
        };
        all.push((context, word));
    }
    for EnvVar { name, value, .. } in container.env.iter_mut().flatten() {
        all.extend(
            value
                .as_mut()
                .map(|value| (format!("{name} {value}"), value)),
        );
    }
    all
}

/// Without this, a program that ignores its new port would look ready, and answer nobody.
fn await_first_port(container: &mut Container) {
    if let Some(first) = container.ports.iter().flatten().next() {
        let port = IntOrString::Int(first.container_port);
        container.readiness_probe.get_or_insert_with(|| Probe {
            tcp_socket: Some(TCPSocketAction { host: None, port }),
            ..Probe::default()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_names_the_port_follows_it() {
        let moves = Moves([(8080, 15000)].into());
        for text in [
            "8080",
            "--port=8080",
            ":8080",
            "--bind=0.0.0.0:8080",
            "http://localhost:8080",
            "[::]:8080",
        ] {
            assert_eq!(moves.rewrite(text), Some(text.replace("8080", "15000")));
        }
        for text in [
            "",
            "18080",
            "--port=80",
            "db:8080",
            "http://other.localhost:8080",
            "v8080",
            "0.8080",
        ] {
            assert_eq!(moves.rewrite(text), None, "{text}");
        }
    }
}
