//! Whether an instance's admin port takes commands from anyone, and how to end that.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::instance::state::{Stored, pods};

/// None if each pod's needs the password.
pub fn warning<'a>(resource: &Stored, mut pods: impl Iterator<Item = &'a Pod>) -> Option<String> {
    let spec = resource.spec.as_ref().ok()?;
    let root = if spec.shard_of.is_some() { "the cluster's spec.template" } else { "spec" };
    let cure = match spec.password(&resource.name_any()) {
        _ if spec.protects_admin_port() => pods
            .any(|pod| pods::protection(pod).password_key.is_none())
            .then(|| "The rollout for protectAdminPort closes it".into())?,
        Some(_) => format!("To close it, set {root}.authentication.protectAdminPort"),
        None => format!(
            "To close it, set {root}.authentication.generatePassword; clients then need that password too"
        ),
    };
    let who = match spec.network_policy_enabled {
        true => "whoever the NetworkPolicy admits, or anyone if the cluster does not enforce it",
        false => "anyone in the cluster",
    };
    Some(format!("Port 9999 gives full access with no password to {who}. {cure}."))
}
