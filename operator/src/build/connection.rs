//! What a connection Secret holds, by the Service Binding convention.

use std::collections::BTreeMap;

use dragonfly_api::DragonflySpec;
use dragonfly_server::CLIENT_PORT;
use k8s_openapi::ByteString;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub const TYPE: &str = "servicebinding.io/redis";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct Connection<'a> {
    pub namespace: &'a str,
    pub instance: &'a str,
    pub spec: &'a DragonflySpec,
    pub username: &'a str,
    /// Empty if there is none.
    pub password: &'a str,
    pub has_tls: bool,
    pub authority: Option<String>,
}

impl Connection<'_> {
    pub fn data(self) -> BTreeMap<String, ByteString> {
        let host = format!("{}.{}.svc", self.spec.service_name(self.instance), self.namespace);
        let [user, password] =
            [self.username, self.password].map(|it| utf8_percent_encode(it, RESERVED));
        let login =
            if self.password.is_empty() { String::new() } else { format!("{user}:{password}@") };
        let scheme = if self.has_tls { "rediss" } else { "redis" };
        let entries = [
            ("type", "redis".into()),
            ("provider", "dragonfly".into()),
            ("uri", format!("{scheme}://{login}{host}:{CLIENT_PORT}")),
            ("host", host),
            ("port", CLIENT_PORT.to_string()),
            ("ssl", self.has_tls.to_string()),
            ("username", self.username.into()),
            ("password", self.password.into()),
        ];
        let all = entries.into_iter().chain(self.authority.map(|pem| ("ca.crt", pem)));
        all.map(|(key, value)| (key.into(), ByteString(value.into_bytes()))).collect()
    }
}
