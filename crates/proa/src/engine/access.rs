//! The token, certificate and ports, which survive restarts so that kubeconfigs and running
//! trials keep working.

use std::io::{ErrorKind, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::home::Home;
use crate::protocol::Entrance;

const FORMAT: u32 = 1;
const KATIB_PORT: u16 = 6789;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Stored {
    format: u32,
    token: String,
    certificate: String,
    key: String,
    api_port: u16,
    db_manager_port: u16,
}

pub struct Access {
    pub api: TcpListener,
    pub db_manager: TcpListener,
    /// The same service on Katib's own port, where the system has a loopback address to spare.
    pub db_manager_alias: Option<TcpListener>,
    pub tls: TlsAcceptor,
    pub entrance: Entrance,
}

impl Access {
    /// `listen` holds for this start only: an open address must never outlast the flag.
    pub async fn open(home: &Home, listen: Option<SocketAddr>) -> anyhow::Result<Self> {
        let path = home.path().join("access.json");
        let remedy = || {
            format!(
                "cannot read {}; deleting it gives a new token and certificate",
                path.display()
            )
        };
        let old = read(&path).with_context(remedy)?;
        let mut stored = old.clone().map_or_else(generate, Ok)?;
        let db_manager = bind(&mut stored.db_manager_port).await?;
        // No other engine has that port, so none has this address.
        let [high, low] = stored.db_manager_port.to_be_bytes();
        let db_manager_alias = TcpListener::bind((Ipv4Addr::new(127, high, low, 1), KATIB_PORT))
            .await
            .ok();
        let api = match listen {
            Some(address) => TcpListener::bind(address)
                .await
                .with_context(|| format!("cannot listen on {address}"))?,
            None => bind(&mut stored.api_port).await?,
        };
        if old.as_ref() != Some(&stored) {
            let mut draft = tempfile::NamedTempFile::new_in(home.path())?;
            draft.write_all(&serde_json::to_vec_pretty(&stored)?)?;
            draft.as_file().sync_all()?;
            draft.persist(&path)?;
        }
        let mut address = api.local_addr()?;
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let db_manager_address = db_manager.local_addr()?;
        let tls = acceptor(&stored).with_context(remedy)?;
        Ok(Self {
            api,
            db_manager,
            db_manager_alias,
            tls,
            entrance: Entrance {
                page_token: new_token(),
                db_manager: db_manager_address,
                address,
                token: stored.token,
                certificate: stored.certificate,
            },
        })
    }
}

fn read(path: &Path) -> anyhow::Result<Option<Stored>> {
    let stored: Stored = match std::fs::read(path) {
        Ok(bytes) => serde_json::from_slice(&bytes)?,
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        Err(error) => return Err(error.into()),
    };
    ensure!(stored.format <= FORMAT, "a newer proa wrote it");
    ensure!(!stored.token.is_empty(), "its token is empty");
    Ok(Some(stored))
}

pub fn new_token() -> String {
    hex::encode(rand::random::<[u8; 24]>())
}

fn generate() -> anyhow::Result<Stored> {
    let made =
        rcgen::generate_simple_self_signed(["localhost", "127.0.0.1", "::1"].map(String::from))?;
    Ok(Stored {
        format: FORMAT,
        token: new_token(),
        certificate: made.cert.pem(),
        key: made.signing_key.serialize_pem(),
        api_port: 0,
        db_manager_port: 0,
    })
}

/// Listens on the remembered loopback port, or on a new one if another program has taken it.
async fn bind(port: &mut u16) -> anyhow::Result<TcpListener> {
    let listener = match TcpListener::bind((Ipv4Addr::LOCALHOST, *port)).await {
        Err(error) if error.kind() == ErrorKind::AddrInUse => {
            tracing::warn!(
                "port {port} is taken, so another is used; run `proa kubeconfig` or `proa url` again"
            );
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await
        }
        bound => bound,
    };
    let listener = listener.context("cannot listen on loopback")?;
    *port = listener.local_addr()?.port();
    Ok(listener)
}

fn acceptor(stored: &Stored) -> anyhow::Result<TlsAcceptor> {
    let certificate = CertificateDer::from_pem_slice(stored.certificate.as_bytes())?;
    let provider = CryptoProvider::get_default().expect("`main` installs one");
    let config = rustls::ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![certificate],
            PrivateKeyDer::from_pem_slice(stored.key.as_bytes())?,
        )?;
    Ok(Arc::new(config).into())
}
