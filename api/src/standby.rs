//! A master outside the instance, for it to follow.

use k8s_openapi::api::core::v1::SecretKeySelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A Dragonfly, Redis or Valkey master to follow.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaOf {
    /// Its host name or IP address.
    #[schemars(length(min = 1, max = 253), regex(pattern = r"^[A-Za-z0-9._:-]+$"))]
    pub host: String,
    /// Its port.
    #[serde(default = "default_port")]
    #[schemars(range(min = 1, max = 65535))]
    pub port: i32,
    /// The ACL user to log in as. Unset, it is `default`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), regex(pattern = r"^[!-~]*$"))]
    pub username: Option<String>,
    /// The Secret key that holds the password. For a Dragonfly master it cannot have white space.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_from_secret: Option<SecretKeySelector>,
    /// Connects with TLS. It needs `spec.tlsSecretRef`, whose certificate the pods show. The master's
    /// own is verified only against `spec.authentication.clientCaCertSecret`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tls: bool,
}

fn default_port() -> i32 {
    6379
}

impl ReplicaOf {
    /// The host and port, as a replica shows them.
    pub fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}
