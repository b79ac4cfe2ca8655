//! Turns a container's probes into what a shim tries.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Container, HTTPGetAction, Pod, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use proa_shim::{Action, OsText, Purpose};

use super::moves::{self, Moves, is_local_host};
use super::variables::Variables;
use super::{ADDRESS, object};
use crate::reasons::Failure;

pub fn of(
    pod: &Pod,
    container: &Container,
    variables: &mut Variables,
) -> Result<Vec<proa_shim::Probe>, Failure> {
    let mut probes = Vec::new();
    for (purpose, probe) in [
        (Purpose::Startup, &container.startup_probe),
        (Purpose::Readiness, &container.readiness_probe),
        (Purpose::Liveness, &container.liveness_probe),
    ] {
        let Some(probe) = probe else { continue };
        let or = |field: Option<i32>, default| {
            field.filter(|n| *n > 0).map_or(default, i32::unsigned_abs)
        };
        let seconds = |field, default| Duration::from_secs(or(field, default).into());
        let grace = probe
            .termination_grace_period_seconds
            .map(|grace| grace.max(0).unsigned_abs());
        let action = action(pod, container, probe, variables)
            .map_err(|why| Failure::config(format!("its {} probe: {why}", purpose.name())))?;
        probes.push(proa_shim::Probe {
            purpose,
            action,
            delay: seconds(probe.initial_delay_seconds, 0),
            period: seconds(probe.period_seconds, 10),
            timeout: seconds(probe.timeout_seconds, 1),
            successes: or(probe.success_threshold, 1),
            failures: or(probe.failure_threshold, 3),
            grace: grace.map_or_else(|| object::grace(pod), Duration::from_secs),
        });
    }
    Ok(probes)
}

fn action(
    pod: &Pod,
    container: &Container,
    probe: &Probe,
    variables: &mut Variables,
) -> Result<Action, String> {
    let (host, port) = match (&probe.exec, &probe.http_get, &probe.tcp_socket) {
        (Some(exec), ..) => {
            let words = exec.command.iter().flatten();
            let words = words.map(|word| Ok(OsText(OsString::from_vec(variables.expand(word)?))));
            let argv: Result<_, Failure> = words.collect();
            return argv.map(Action::Exec).map_err(|failure| failure.message);
        }
        (_, Some(http), _) => (&http.host, &http.port),
        (.., Some(tcp)) => (&tcp.host, &tcp.port),
        _ => return Err("use `httpGet`, `tcpSocket` or `exec`".into()),
    };
    if !is_local_host(host.as_deref().unwrap_or_default()) {
        return Err("it can only reach this machine; remove `host`".into());
    }
    let port = number(container, port).ok_or("its port is none of the container's")?;
    let request = probe.http_get.as_ref().map(|http| request(http, port));
    let mut if_closed = format!("nothing listens on {ADDRESS}:{port}");
    if let Some(declared) = Moves::of(pod).declared(port) {
        if_closed += &format!(
            "; on one machine the container must listen there in place of port {declared}: \
             have it read the variable {}, or pass {declared} as an argument or a variable \
             of its own, which proa replaces",
            moves::VARIABLE
        );
    }
    Ok(Action::Connect {
        port,
        request: request.transpose()?,
        if_closed,
    })
}

fn number(container: &Container, port: &IntOrString) -> Option<u16> {
    let number = match port {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => {
            let mut ports = container.ports.iter().flatten();
            let named = ports.find(|port| port.name.as_ref() == Some(name));
            named
                .map(|port| port.container_port)
                .or(name.parse().ok())?
        }
    };
    number.try_into().ok()
}

/// Whether a header can be sent as it is written.
pub fn is_header(name: &str, value: &str) -> bool {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    !name.is_empty() && name.bytes().all(is_token) && !value.contains(char::is_control)
}

fn request(http: &HTTPGetAction, port: u16) -> Result<String, String> {
    if http
        .scheme
        .as_deref()
        .is_some_and(|scheme| !["", "HTTP"].contains(&scheme))
    {
        return Err("only the scheme `HTTP` works on one machine; use `tcpSocket`".into());
    }
    let path = http.path.as_deref().unwrap_or_default();
    let mut text = String::from("GET /");
    for byte in path.strip_prefix('/').unwrap_or(path).bytes() {
        match byte.is_ascii_graphic() {
            true => text.push(byte.into()),
            false => text += &format!("%{byte:02X}"),
        }
    }
    text += " HTTP/1.1\r\n";
    let given = || http.http_headers.iter().flatten();
    for header in given() {
        if !is_header(&header.name, &header.value) {
            return Err(format!("{:?} is not a valid header", header.name));
        }
        text += &format!("{}: {}\r\n", header.name, header.value);
    }
    let host = format!("{ADDRESS}:{port}");
    // Servers keep this agent out of their logs and metrics.
    for (name, value) in [
        ("Host", &*host),
        ("User-Agent", "kube-probe/proa"),
        ("Accept", "*/*"),
        ("Connection", "close"),
    ] {
        if !given().any(|header| header.name.eq_ignore_ascii_case(name)) {
            text += &format!("{name}: {value}\r\n");
        }
    }
    Ok(text + "\r\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_and_a_header_stay_text() {
        let http = |value| {
            let headers = json!([{"name": "host", "value": value}]);
            serde_json::from_value(
                json!({"port": 1, "path": "a b\r\n?c=d", "httpHeaders": headers}),
            )
            .unwrap()
        };
        let text = request(&http("x"), 1).unwrap();
        assert!(
            text.starts_with("GET /a%20b%0D%0A?c=d HTTP/1.1\r\nhost: x\r\nUser-Agent"),
            "{text}"
        );
        assert!(request(&http("x\r\ny: z"), 1).is_err());
    }
}
