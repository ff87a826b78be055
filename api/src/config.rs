//! Settings that are changed on running servers.

use std::borrow::Cow;
use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::Problem;

/// A setting's value: text, a number or a boolean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Setting(pub serde_json::Value);

impl JsonSchema for Setting {
    fn schema_name() -> Cow<'static, str> {
        "Setting".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-preserve-unknown-fields": true})
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_str() {
            Some(text) => out.write_str(text),
            None => self.0.fmt(out),
        }
    }
}

impl Setting {
    /// What is wrong with giving this value to the setting `name`, as far as that shows without a server.
    pub fn problem(&self, name: &str) -> Option<Problem> {
        let is_name = !name.is_empty()
            && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
        let cure = match name {
            _ if !is_name => "must be a flag's name without its dashes, such as slowlog_max_len",
            _ if self.0.is_array() || self.0.is_object() || self.0.is_null() => {
                "must be text, a number or a boolean"
            }
            "maxclients" if self.client_limit().is_none() => "must be a whole number above 0",
            "requirepass" => "use spec.authentication.passwordFromSecret",
            "masterauth" | "masteruser" => "use spec.replicaOf",
            "snapshot_cron" => "use spec.snapshot.cron",
            "aclfile" => "use spec.aclFromSecret",
            "dbfilename" | "replica_partial_sync" => {
                "the operator changes this as it works; give it in spec.args"
            }
            _ if name.starts_with("tls") => "use spec.tlsSecretRef",
            _ => return None,
        };
        Some(Problem {
            reason: "InvalidSetting",
            field: format!("spec.config[{name:?}]"),
            cure: cure.into(),
        })
    }

    /// The value, if it would do for `maxclients`.
    pub fn client_limit(&self) -> Option<u32> {
        self.to_string().parse().ok().filter(|limit| *limit > 0)
    }
}
