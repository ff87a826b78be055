//! Connects to a pod's admin port, with the password and TLS if that pod needs them.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;

use super::tls::{self, Identity};
use super::{ADMIN_PORT, Error};

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Stream for T {}

/// What an instance's protected admin ports take. It is kept, so failover needs no Secret read.
#[derive(Clone, Default)]
pub struct Keyring {
    /// By their keys in the instance's admin Secret.
    pub passwords: BTreeMap<String, String>,
    pub identity: Option<Identity>,
}

/// What one pod's admin port asks for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Protection {
    pub password_key: Option<String>,
    pub tls: bool,
}

#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub protection: Protection,
    keyring: watch::Receiver<Keyring>,
}

impl Endpoint {
    pub fn new(ip: IpAddr, protection: Protection, keyring: watch::Receiver<Keyring>) -> Self {
        Self { address: SocketAddr::new(ip, ADMIN_PORT), protection, keyring }
    }

    pub fn password(&self) -> Result<Option<String>, Error> {
        let Some(key) = &self.protection.password_key else { return Ok(None) };
        self.keyring.borrow().passwords.get(key).cloned().map(Some).ok_or(Error::NoPassword)
    }

    pub(super) async fn connect(&self) -> Result<TcpStream, Error> {
        TcpStream::connect(self.address).await.map_err(|error| match error.kind() {
            ErrorKind::ConnectionRefused => Error::Refused,
            _ => Error::Connect(error),
        })
    }

    pub(super) async fn log_in(&self, stream: TcpStream) -> Result<Box<dyn Stream>, Error> {
        stream.set_nodelay(true).map_err(Error::Connect)?;
        let (password, identity) = (self.password()?, self.keyring.borrow().identity.clone());
        let mut stream: Box<dyn Stream> = match self.protection.tls {
            true => Box::new(tls::connect(stream, identity.as_ref()).await.map_err(Error::Login)?),
            false => Box::new(stream),
        };
        if let Some(password) = password {
            stream
                .write_all(&redis::cmd("AUTH").arg(password).get_packed_command())
                .await
                .map_err(Error::Login)?;
            let mut reply = [0; 5];
            stream.read_exact(&mut reply).await.map_err(Error::Login)?;
            if reply != *b"+OK\r\n" {
                return Err(Error::Rejected("the password in the instance's admin Secret"));
            }
        }
        Ok(stream)
    }
}
