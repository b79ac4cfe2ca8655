//! This machine as a place for models. A replica is a process, and a Service is a loopback port.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::Context;
use proa_api::keys;
use proa_api::serving::literal;
use proa_serving::{Entrance, MODELS_FOLDER, Program, Site, add_volume, push};
use serde_json::{Value, json};

use crate::home::Home;

pub struct Machine {
    binary: String,
    home: String,
}

impl Machine {
    pub fn new(home: &Home) -> anyhow::Result<Self> {
        let text = |path: &Path| {
            let text = path.to_str().map(literal);
            text.with_context(|| format!("the path {} is not UTF-8 text", path.display()))
        };
        Ok(Self {
            binary: text(&std::env::current_exe()?)?,
            home: text(home.path())?,
        })
    }
}

impl Site for Machine {
    fn listen_ip(&self) -> IpAddr {
        Ipv4Addr::LOCALHOST.into()
    }

    fn address(&self, service: &Value) -> Option<SocketAddr> {
        let port = service["spec"]["ports"][0]["nodePort"].as_u64()?;
        Some(SocketAddr::new(self.listen_ip(), port.try_into().ok()?))
    }

    fn entrance(&self, service: &Value) -> Option<Entrance> {
        self.address(service).map(|listen| Entrance {
            url: format!("http://{listen}"),
            listen,
        })
    }

    /// Traffic must not pass through the engine, which may be away.
    fn gateway_annotations(&self) -> Value {
        json!({keys::DIRECT: "true"})
    }

    fn most_gateways(&self) -> u32 {
        1
    }

    fn has_autoscalers(&self) -> bool {
        false
    }

    fn run_proa(&self, pod: &mut Value, program: Program) {
        let container = &mut pod["spec"]["containers"][0];
        container["command"] = json!([self.binary]);
        // A user's image still chooses the packages that `proa.toml` gives it.
        if container["image"].as_str().is_none_or(str::is_empty) {
            container["image"] = "proa".into();
        }
        if program == Program::Gateway {
            let home = &self.home;
            push(&mut container["args"], format!("--engine={home}").into());
            push(
                &mut container["args"],
                format!("--state={home}/pods/$(POD_UID)/table.json").into(),
            );
        }
    }

    fn supply_model(
        &self,
        pod: &mut Value,
        _: &str,
        uri: &str,
        needs_mount: bool,
    ) -> Result<String, String> {
        let path = self.table_path(uri)?;
        if !needs_mount {
            return Ok(path);
        }
        let mount = json!({"mountPath": MODELS_FOLDER, "readOnly": true});
        add_volume(
            pod,
            "model",
            json!({"hostPath": {"path": path, "type": "Directory"}}),
            mount,
        );
        Ok(MODELS_FOLDER.into())
    }

    fn table_path(&self, uri: &str) -> Result<String, String> {
        match uri.split_once("://") {
            None => Ok(uri.into()),
            Some(("file", path)) => Ok(path.into()),
            Some((scheme, _)) => Err(format!(
                "one machine does not read `{scheme}://`, as `{uri}` needs"
            )),
        }
    }
}
