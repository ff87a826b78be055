//! An ACL user that is kept on every pod of the instances that it selects.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Binding, ConnectionSecret, PASSWORD_KEY, Problem, given, validation};

/// The operator tries rules out on a user of this name, which can never log in.
pub const TRIAL_USER: &str = "dragonfly-operator-trial";

/// The desired state of a user.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "dragonflydb.io",
    version = "v1alpha1",
    kind = "DragonflyUser",
    shortname = "dfuser",
    namespaced,
    status = "DragonflyUserStatus",
    doc = "An ACL user on every pod of the Dragonfly instances that it selects.",
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct DragonflyUserSpec {
    /// Selects instances in this namespace by their labels. `{}` selects them all. Required.
    pub instance_selector: LabelSelector,
    /// The name to log in with. Unset, it is the resource's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253))]
    pub username: Option<String>,
    /// The Secret key that holds the password. Set this or `generatePassword`.
    #[serde(default, skip_serializing_if = "SecretKey::is_unset")]
    pub password_from_secret: SecretKey,
    /// Makes a password once, in the Secret `<name>.password`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub generate_password: bool,
    /// Keeps a Secret with all that a client needs to connect as this user. `{}` is enough. The user
    /// must select exactly one instance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connection_secret: Option<ConnectionSecret>,
    /// ACL rules, one to an entry, such as `~app:*` and `+@read`. The user starts with no rights.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1000))]
    pub rules: Vec<String>,
}

/// One key of a Secret in the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SecretKey {
    /// The Secret's name.
    pub name: String,
    /// The key.
    pub key: String,
}

impl SecretKey {
    fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

/// Where a user has arrived.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DragonflyUserStatus {
    /// The `metadata.generation` that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// `Ready`: every running pod of every selected instance has the user as it is specified.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The selected instances.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub instances: Vec<UserOnInstance>,
    /// The Secret of `spec.connectionSecret`, once it exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binding: Option<Binding>,
}

/// A user on one instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UserOnInstance {
    /// The instance's name.
    pub name: String,
    /// Its pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<UserOnPod>,
}

/// A user on one pod.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct UserOnPod {
    /// The pod's name.
    pub name: String,
    /// Whether it has the user as it is specified.
    pub applied: bool,
    /// Why not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl DragonflyUser {
    /// The name to log in with.
    pub fn username(&self) -> &str {
        given(&self.spec.username).or(self.metadata.name.as_deref()).unwrap_or_default()
    }

    /// The Secret key that has the password, given or generated. No instance's name has a dot, so
    /// a user never gets the Secret of one.
    pub fn password(&self) -> SecretKey {
        let name = self.metadata.name.as_deref().unwrap_or_default();
        match self.spec.generate_password {
            true => SecretKey { name: format!("{name}.password"), key: PASSWORD_KEY.into() },
            false => self.spec.password_from_secret.clone(),
        }
    }

    /// What is wrong with it, as far as that shows without a server. No rule is quoted, since a
    /// wrong one may hold a password.
    pub fn problem(&self) -> Option<Problem> {
        let is_one_word = |text: &str| {
            !text.is_empty() && !text.contains(|c: char| c.is_whitespace() || c.is_control())
        };
        if self.spec.generate_password != self.spec.password_from_secret.is_unset() {
            return Some(Problem::invalid("spec", validation::ONE_PASSWORD_CURE));
        }
        if !is_one_word(self.username()) {
            return Some(Problem::invalid(
                "spec.username",
                "must be one word, with no control character",
            ));
        }
        if ["default", TRIAL_USER].contains(&self.username()) {
            let cure = "this name is reserved; choose another, and give the default user its password in the instance's spec.authentication";
            return Some(Problem::invalid("spec.username", cure));
        }
        self.spec.rules.iter().enumerate().find_map(|(at, rule)| {
            let is_any_of =
                |words: &[&str]| words.iter().any(|word| rule.eq_ignore_ascii_case(word));
            let cure = match rule {
                _ if !is_one_word(rule) => {
                    "must be one rule, with no white space; give each an entry of its own"
                }
                _ if rule.starts_with(['>', '<', '#', '!'])
                    || is_any_of(&["nopass", "resetpass", "reset"]) =>
                {
                    "passwords come from spec.passwordFromSecret alone; remove this rule"
                }
                _ if is_any_of(&["off"]) => "to lock the user out, delete this resource",
                _ => return None,
            };
            Some(Problem::invalid(format!("spec.rules[{at}]"), cure))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn faulty_field(username: &str, rule: &str) -> Option<String> {
        let spec = json!({"instanceSelector": {}, "passwordFromSecret": {"name": "s", "key": "k"}, "username": username, "rules": ["+get", rule]});
        DragonflyUser::new("app", serde_json::from_value(spec).unwrap())
            .problem()
            .map(|problem| problem.field)
    }

    #[test]
    fn no_name_or_rule_can_bring_a_second_rule_or_a_password() {
        assert_eq!(faulty_field("", "~app:*"), None);
        for name in ["a b", "a\r\nFLUSHALL", "default", TRIAL_USER] {
            assert_eq!(faulty_field(name, "+set").as_deref(), Some("spec.username"), "{name}");
        }
        for rule in ["", "+get +@all", "~a\r\nFLUSHALL", ">secret", "#ab", "NOPASS", "off"] {
            assert_eq!(faulty_field("", rule).as_deref(), Some("spec.rules[1]"), "{rule}");
        }
    }
}
