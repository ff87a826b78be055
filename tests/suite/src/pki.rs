//! Certificates for tests, made with openssl.

use anyhow::Result;
use serde_json::{Value, json};

use crate::cluster::{OWN_ADDRESS, lab_state, run};

/// The paths of a certificate and its key.
pub struct Certificate {
    pub crt: String,
    pub key: String,
}

impl Certificate {
    /// For servers and clients alike. With no `issuer` it is a CA.
    pub async fn new(issuer: Option<&Self>) -> Result<Self> {
        let name = format!("test-{}", fastrand::u64(..));
        let path = |extension| {
            anyhow::Ok(lab_state(&format!("pki/{name}.{extension}"))?.display().to_string())
        };
        let made = Self { crt: path("crt")?, key: path("key")? };
        let signed = issuer.map(|ca| {
            format!("-CA {} -CAkey {} -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:{OWN_ADDRESS}", ca.crt, ca.key)
        });
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc";
        let line = format!(
            "{request} -subj /CN={name} -out {} -keyout {} {}",
            made.crt,
            made.key,
            signed.unwrap_or_default()
        );
        run("openssl", &line.split_whitespace().collect::<Vec<_>>(), "").await.map(|_| made)
    }

    /// The data of a TLS Secret.
    pub fn secret(&self) -> Result<Value> {
        Ok(
            json!({"tls.crt": std::fs::read_to_string(&self.crt)?, "tls.key": std::fs::read_to_string(&self.key)?}),
        )
    }

    /// The replies of a server that this CA vouches for.
    pub async fn ask(
        &self,
        ip: &str,
        port: u16,
        own: Option<&Self>,
        commands: &str,
    ) -> Result<String> {
        let port = port.to_string();
        let mut args =
            vec!["5", "valkey-cli", "-h", ip, "-p", &port, "--tls", "--cacert", &self.crt];
        args.extend(own.iter().flat_map(|own| ["--cert", &own.crt, "--key", &own.key]));
        // A connection to a pod that is deleted meanwhile is never reset.
        run("timeout", &args, commands).await
    }
}
