//! What a pod needs for its admin port to take only the password, and TLS.
//!
//! The password is a copy in a Secret of the operator's, under a key that never changes its value.
//! So the operator, the scripts and the replicas can log in to a pod for as long as it lives.

use dragonfly_api::{DragonflySpec, Metadata, Problem};
use k8s_openapi::api::core::v1::{EnvVar, SecretKeySelector};

use super::parts::{secret_variable, variable};
use super::{Blueprint, metadata};

pub const PASSWORD_VARIABLE: &str = "DFLY_requirepass";
/// Tells the scripts, and the operator, what the port asks for: `password` or `tls`.
pub const NEEDS_VARIABLE: &str = "ADMIN_PORT_NEEDS";
pub const TLS_REPLICATION: &str = "--tls_replication";
/// Whatever changes a role or opens the door.
pub(super) const RESTRICTED: &str = "REPLICAOF,SLAVEOF,ADDREPLICAOF,REPLTAKEOVER,DFLY,CONFIG";

pub fn secret_name(instance: &str) -> String {
    format!("{instance}-admin-port")
}

pub fn secret_metadata(blueprint: Blueprint) -> Metadata {
    metadata::owned(blueprint, Metadata::default())
}

pub fn has_tls(spec: &DragonflySpec) -> bool {
    spec.protects_admin_port() && spec.tls_secret_ref.is_some()
}

/// A replica's TLS cannot change while it runs, and must match its master's admin port. So
/// switching takes two rounds: the first pods follow the old master, and the next follow those.
pub(super) fn check(blueprint: Blueprint) -> Result<(), Problem> {
    match blueprint.master_has_tls && blueprint.spec.tls_secret_ref.is_none() {
        true => Err(Problem::invalid(
            "spec.tlsSecretRef",
            "new pods need it to copy the master's data; put it back, switch spec.authentication.protectAdminPort off, and remove it after that rollout",
        )),
        false => Ok(()),
    }
}

pub(super) fn variables(blueprint: Blueprint, key: &str) -> [EnvVar; 3] {
    let key =
        SecretKeySelector { name: secret_name(blueprint.name), key: key.into(), optional: None };
    [
        secret_variable(PASSWORD_VARIABLE, key.clone()),
        variable(NEEDS_VARIABLE, if has_tls(blueprint.spec) { "tls" } else { "password" }),
        // For users' own probes, and `kubectl exec`.
        secret_variable("REDISCLI_AUTH", key),
    ]
}
