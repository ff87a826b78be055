//! TLS towards the pods. Their certificates name the Service and may have no CA, so the handshake
//! only proves that a server has the key. The caller compares the certificate with the Secret's.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto::{self, CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::{
    self, CertificateError, ClientConfig, DigitallySignedStruct, InconsistentKeys, RootCertStore,
    SignatureScheme,
};

use crate::Stream;

/// The instance's own certificate. It is also shown to servers that ask for a client's.
#[derive(Clone)]
pub struct Identity {
    pub certificate: CertificateDer<'static>,
    /// None for a kind of key that OpenSSL knows and rustls does not.
    key: Option<Arc<CertifiedKey>>,
}

impl Identity {
    pub fn read(chain: &str, key: &str) -> Result<Self, &'static str> {
        let chain = certificates(chain).ok_or("tls.crt is not a PEM certificate")?;
        let certificate = chain.first().cloned().ok_or("tls.crt is empty")?;
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes())
            .map_err(|_| "tls.key is not a PEM key")?;
        let key =
            ring::sign::any_supported_type(&key).ok().map(|key| CertifiedKey::new(chain, key));
        match key.as_ref().map(CertifiedKey::keys_match) {
            // The server would take such a pair, and then fail every handshake.
            Some(Err(rustls::Error::InconsistentKeys(InconsistentKeys::KeyMismatch))) => {
                Err("tls.key is not the key of tls.crt")
            }
            _ => Ok(Self { certificate, key: key.map(Arc::new) }),
        }
    }

    /// Whether a server that trusts only these CAs would refuse it for its issuer.
    pub fn is_unknown_to(&self, authorities: Vec<CertificateDer<'static>>) -> bool {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider().into()).build();
        let chain = self.key.as_ref().and_then(|key| key.cert.get(1..)).unwrap_or_default();
        verifier.is_ok_and(|verifier| {
            let verdict = verifier.verify_client_cert(&self.certificate, chain, UnixTime::now());
            matches!(
                verdict,
                Err(rustls::Error::InvalidCertificate(
                    CertificateError::UnknownIssuer | CertificateError::BadSignature
                ))
            )
        })
    }
}

/// None unless the text holds certificates, and each can be decoded.
pub fn certificates(text: &str) -> Option<Vec<CertificateDer<'static>>> {
    let all: Vec<_> =
        CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<_, _>>().ok()?;
    let (_, undecodable) = RootCertStore::empty().add_parsable_certificates(all.iter().cloned());
    (!all.is_empty() && undecodable == 0).then_some(all)
}

#[expect(deprecated, reason = "every way to choose ring is, and aws-lc needs a C build")]
pub fn provider() -> CryptoProvider {
    ring::default_provider()
}

pub(crate) async fn connect<S: Stream>(
    stream: S,
    ip: IpAddr,
    identity: Option<&Identity>,
) -> io::Result<TlsStream<S>> {
    let builder = ClientConfig::builder_with_provider(Arc::new(provider()))
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(AnyCertificate));
    let config = match identity.and_then(|identity| identity.key.clone()) {
        Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
        None => builder.with_no_client_auth(),
    };
    TlsConnector::from(Arc::new(config)).connect(ip.into(), stream).await
}

/// Whether the server at this address shows the identity's certificate.
pub async fn presents(address: SocketAddr, identity: &Identity) -> io::Result<bool> {
    let handshake =
        async { connect(TcpStream::connect(address).await?, address.ip(), Some(identity)).await };
    let stream = tokio::time::timeout(crate::session::DEADLINE, handshake).await??;
    Ok(stream.get_ref().1.peer_certificates().and_then(<[_]>::first) == Some(&identity.certificate))
}

/// OpenSSL takes certificates that rustls cannot read, such as those of version 1.
fn unless_unreadable(
    certificate: &CertificateDer,
    verdict: Result<HandshakeSignatureValid, rustls::Error>,
) -> Result<HandshakeSignatureValid, rustls::Error> {
    ParsedCertificate::try_from(certificate)
        .map_or(Ok(HandshakeSignatureValid::assertion()), |_| verdict)
}

#[derive(Debug)]
struct AnyCertificate;

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = provider().signature_verification_algorithms;
        unless_unreadable(
            certificate,
            crypto::verify_tls12_signature(message, certificate, signature, &algorithms),
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = provider().signature_verification_algorithms;
        unless_unreadable(
            certificate,
            crypto::verify_tls13_signature(message, certificate, signature, &algorithms),
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn identity(key: &str) -> Identity {
        let line = format!("req -x509 -noenc -subj /CN=cache -keyout - -newkey {key}");
        let made = std::process::Command::new("openssl").args(line.split(' ')).output().unwrap();
        let pem = String::from_utf8(made.stdout).unwrap();
        Identity::read(&pem, &pem).unwrap()
    }

    #[tokio::test]
    async fn a_server_must_have_the_key_of_the_certificate_that_it_shows() {
        let (own, other) = (identity("rsa:2048"), identity("ed25519"));
        for (signer, passes) in [(&own, true), (&other, false)] {
            let key = signer.key.as_ref().unwrap().key.clone();
            let shown =
                SingleCertAndKey::from(CertifiedKey::new(vec![own.certificate.clone()], key));
            let config = rustls::ServerConfig::builder_with_provider(provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_cert_resolver(Arc::new(shown));
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
            let serve = async { acceptor.accept(listener.accept().await?.0).await };
            let (verdict, _) = tokio::join!(presents(listener.local_addr().unwrap(), &own), serve);
            assert_eq!(verdict.unwrap_or(false), passes);
        }
    }
}
