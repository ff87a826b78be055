//! Connects to a pod's admin port, with the password and TLS if that pod needs them.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::BoxFuture;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::sync::watch;
use tokio::time::{Duration, timeout};
use tokio_rustls::rustls::pki_types::CertificateDer;

use crate::network::{Network, Stream, Tcp};
use crate::tls::{self, Identity};
use crate::{ADMIN_PORT, Error};

/// Short, so that a slow API server does not make a pod look hung.
const CHECK_DEADLINE: Duration = Duration::from_millis(1500);

/// What an instance's protected admin ports take. It is kept, so failover needs no Secret read.
#[derive(Clone, Default)]
pub struct Keyring {
    /// By their keys in the instance's admin Secret.
    pub passwords: BTreeMap<String, String>,
    pub identity: Option<Identity>,
    /// Every certificate that the instance was seen to have, since a pod may still show any.
    pub certificates: Vec<CertificateDer<'static>>,
}

/// What one pod's admin port asks for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Protection {
    pub password_key: Option<String>,
    pub tls: bool,
}

/// Asks whether the pod still has its address.
type AddressCheck = Arc<dyn Fn() -> BoxFuture<'static, bool> + Send + Sync>;

#[derive(Clone)]
pub struct Endpoint {
    pub address: SocketAddr,
    pub protection: Protection,
    keyring: watch::Receiver<Keyring>,
    pub(crate) network: Arc<dyn Network>,
    address_check: Option<AddressCheck>,
    has_shown_ours: Arc<AtomicBool>,
}

impl Endpoint {
    pub fn new(ip: IpAddr, protection: Protection, keyring: watch::Receiver<Keyring>) -> Self {
        let address = SocketAddr::new(ip, ADMIN_PORT);
        let (network, has_shown_ours) = (Arc::new(Tcp), Arc::default());
        Self { address, protection, keyring, network, address_check: None, has_shown_ours }
    }

    pub fn over(self, network: Arc<dyn Network>) -> Self {
        Self { network, ..self }
    }

    /// `check` must pass on each new connection before a secret is sent.
    pub fn checked_by(
        self,
        check: impl Fn() -> BoxFuture<'static, bool> + Send + Sync + 'static,
    ) -> Self {
        Self { address_check: Some(Arc::new(check)), ..self }
    }

    /// To be called on an open connection, which then cannot lead to whoever gets the address next.
    pub async fn check_address(&self) -> Result<(), Error> {
        match &self.address_check {
            Some(check) if timeout(CHECK_DEADLINE, check()).await != Ok(true) => {
                Err(Error::Unproven("the API server does not confirm the pod's address"))
            }
            _ => Ok(()),
        }
    }

    /// A pod that has never shown a certificate of ours may have one from before the operator's start.
    fn check_certificate(&self, shown: Option<&CertificateDer>) -> Result<(), Error> {
        let is_ours = self.keyring.borrow().certificates.iter().any(|ours| Some(ours) == shown);
        match self.has_shown_ours.fetch_or(is_ours, Ordering::Relaxed) && !is_ours {
            true => Err(Error::Unproven("it shows a certificate that the instance never had")),
            false => Ok(()),
        }
    }

    pub fn password(&self) -> Result<Option<String>, Error> {
        let Some(key) = &self.protection.password_key else { return Ok(None) };
        self.keyring.borrow().passwords.get(key).cloned().map(Some).ok_or(Error::NoPassword)
    }

    pub(crate) async fn connect(&self) -> Result<Box<dyn Stream>, Error> {
        self.network.connect(self.address).await.map_err(|error| match error.kind() {
            ErrorKind::ConnectionRefused => Error::Refused,
            _ => Error::Connect(error),
        })
    }

    /// Whether a process says anything on this port, if only that it needs a password or TLS.
    pub async fn replies(&self, port: u16) -> bool {
        let ask = async {
            let mut stream = self.network.connect((self.address.ip(), port).into()).await?;
            stream.write_all(b"PING\r\n").await?;
            stream.read_u8().await
        };
        ask.await.is_ok()
    }

    pub(crate) async fn log_in(
        &self,
        mut stream: Box<dyn Stream>,
    ) -> Result<Box<dyn Stream>, Error> {
        let (password, identity) = (self.password()?, self.keyring.borrow().identity.clone());
        if self.protection.tls {
            let secured = tls::connect(stream, self.address.ip(), identity.as_ref()).await;
            let secured = secured.map_err(Error::Login)?;
            self.check_certificate(secured.get_ref().1.peer_certificates().and_then(<[_]>::first))?;
            stream = Box::new(secured);
        }
        if let Some(password) = password {
            let (greeting, checked) =
                tokio::join!(exchange(&mut stream, b"DBSIZE\r\n"), self.check_address());
            if !greeting?.starts_with(b"-NOAUTH") {
                return Err(Error::Unproven("the server does not ask for one"));
            }
            checked?;
            let login = redis::cmd("AUTH").arg(password).get_packed_command();
            if exchange(&mut stream, &login).await? != b"+OK\r\n" {
                return Err(Error::Rejected("the password in the instance's admin Secret"));
            }
        }
        Ok(stream)
    }
}

/// Gives the reply's one line.
async fn exchange(stream: &mut Box<dyn Stream>, request: &[u8]) -> Result<Vec<u8>, Error> {
    stream.write_all(request).await.map_err(Error::Login)?;
    let (mut reader, mut line) = (BufReader::new(stream.take(256)), Vec::new());
    match reader.read_until(b'\n', &mut line).await.map_err(Error::Login)? {
        0 => Err(Error::Login(ErrorKind::UnexpectedEof.into())),
        _ => Ok(line),
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    /// All that a server gets which begins with this reply.
    async fn received(greeting: &str, is_confirmed: bool) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let passwords = [("key".into(), "secret".into())].into();
        let keyring = watch::Sender::new(Keyring { passwords, ..Keyring::default() });
        let protection = Protection { password_key: Some("key".into()), tls: false };
        let endpoint = Endpoint::new(address.ip(), protection, keyring.subscribe())
            .checked_by(move || async move { is_confirmed }.boxed());
        let ours = Box::new(TcpStream::connect(address).await.unwrap());
        let (mut theirs, mut received) = (listener.accept().await.unwrap().0, String::new());
        theirs.write_all(greeting.as_bytes()).await.unwrap();
        theirs.shutdown().await.unwrap();
        assert!(endpoint.log_in(ours).await.is_err());
        theirs.read_to_string(&mut received).await.unwrap();
        received
    }

    #[tokio::test]
    async fn the_password_goes_only_to_a_confirmed_address_that_asks_for_it() {
        assert!(received("-NOAUTH\r\n", true).await.contains("secret"));
        assert!(!received("-NOAUTH\r\n", false).await.contains("secret"));
        assert!(!received(":0\r\n", true).await.contains("secret"));
    }

    #[test]
    fn a_pod_that_has_shown_our_certificate_may_show_no_foreign_one() {
        let [ours, foreign] = [vec![1], vec![2]].map(CertificateDer::from);
        let keyring = Keyring { certificates: vec![ours.clone()], ..Keyring::default() };
        let keyring = watch::Sender::new(keyring).subscribe();
        let endpoint = Endpoint::new([127, 0, 0, 1].into(), Protection::default(), keyring);
        let passes = [&foreign, &ours, &foreign, &ours]
            .map(|shown| endpoint.check_certificate(Some(shown)).is_ok());
        assert_eq!(passes, [true, true, false, true]);
    }
}
