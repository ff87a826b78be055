//! Stands between a Job and the lab's S3 server, to add TLS or a fault.

use std::sync::Arc;

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::cluster::OWN_ADDRESS;
use crate::pki::Certificate;
use crate::{DEADLINE, s3};

const FULL: &[u8] = b"HTTP/1.1 507 Insufficient Storage\r\nContent-Length: 13\r\nConnection: close\r\n\r\nQuotaExceeded";

/// All but silence strike at a shard's file, so after the summary has passed.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    None,
    Silent,
    /// The request waits until the fault is another.
    Hold,
    Cut,
    Full,
}

pub struct Proxy {
    pub endpoint: String,
    fault: watch::Sender<Fault>,
    holds: watch::Sender<bool>,
    _task: JoinSet<Result<()>>,
}

impl Proxy {
    #[expect(deprecated, reason = "ring is the one provider that needs no C build")]
    pub async fn start(certificate: Option<&Certificate>) -> Result<Self> {
        let tls = certificate.map(|own| {
            let chain = vec![CertificateDer::from_pem_file(&own.crt)?];
            let config = ServerConfig::builder().with_no_client_auth();
            let config = config.with_single_cert(chain, PrivateKeyDer::from_pem_file(&own.key)?)?;
            anyhow::Ok(TlsAcceptor::from(Arc::new(config)))
        });
        let (tls, listener) = (tls.transpose()?, TcpListener::bind((OWN_ADDRESS, 0)).await?);
        let endpoint =
            format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr()?);
        let (fault, holds) = (watch::Sender::new(Fault::None), watch::Sender::new(false));
        let shared = (fault.subscribe(), holds.clone());
        let accept = async move {
            let mut clients = JoinSet::new();
            loop {
                let (client, tls, (fault, holds)) =
                    (listener.accept().await?.0, tls.clone(), shared.clone());
                clients.spawn(async move {
                    match tls {
                        Some(tls) => relay(tls.accept(client).await?, fault, holds).await,
                        None => relay(client, fault, holds).await,
                    }
                });
            }
        };
        Ok(Self { endpoint, fault, holds, _task: JoinSet::from_iter([accept]) })
    }

    pub fn set(&self, fault: Fault) {
        self.holds.send_replace(false);
        self.fault.send_replace(fault);
    }

    pub async fn await_hold(&self) -> Result<()> {
        tokio::time::timeout(DEADLINE, self.holds.subscribe().wait_for(|holds| *holds)).await??;
        Ok(())
    }
}

async fn relay(
    client: impl AsyncRead + AsyncWrite + Unpin,
    mut fault: watch::Receiver<Fault>,
    holds: watch::Sender<bool>,
) -> Result<()> {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_server, mut to_server) = TcpStream::connect(s3::ADDRESS).await?.into_split();
    let requests = async {
        let mut buffer = vec![0; 1 << 16];
        while let length @ 1.. = from_client.read(&mut buffer).await? {
            let line = buffer[..length].split(|byte| *byte == b'\n').next().unwrap_or_default();
            let is_shard = String::from_utf8_lossy(line).contains("/dump-0000.dfs");
            let now = *fault.borrow();
            match now {
                Fault::Silent => continue,
                Fault::Hold if is_shard => {
                    holds.send_replace(true);
                    fault.wait_for(|fault| *fault != Fault::Hold).await?;
                }
                Fault::Cut | Fault::Full if is_shard => {
                    to_server.write_all(&buffer[..length - 1]).await?;
                    return Ok(now == Fault::Full);
                }
                _ => {}
            }
            to_server.write_all(&buffer[..length]).await?;
        }
        anyhow::Ok(false)
    };
    let is_full = tokio::select! {
        is_full = requests => is_full?,
        _ = tokio::io::copy(&mut from_server, &mut to_client) => false,
    };
    if is_full {
        to_client.write_all(FULL).await?;
        tokio::io::copy(&mut from_client, &mut tokio::io::sink()).await?;
    }
    Ok(())
}
