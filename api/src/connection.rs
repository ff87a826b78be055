//! Credentials that applications can mount.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::given;

/// The key of a generated password in its Secret.
pub const PASSWORD_KEY: &str = "password";

/// A Secret that follows the Service Binding convention.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ConnectionSecret {
    /// The Secret's name. Unset, it is the resource's with `-connection` added.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl ConnectionSecret {
    /// The Secret's name, for the resource named `owner`.
    pub fn name(&self, owner: &str) -> String {
        given(&self.name).map_or_else(|| format!("{owner}-connection"), String::from)
    }
}

/// Where Service Binding looks for a resource's Secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Binding {
    /// The Secret's name.
    pub name: String,
}
