//! Spec in, Kubernetes objects out. Names, selectors, ports and arguments are the Go operator's.

pub mod admin_port;
pub mod arguments;
pub mod connection;
mod container;
pub mod hooks;
pub mod image;
pub mod immutable;
pub mod job;
pub mod merge;
mod mesh;
mod metadata;
mod network_policy;
mod parts;
mod patch;
mod pdb;
pub mod platform;
pub mod pod;
mod probes;
pub mod references;
mod revision;
mod service;
pub mod shard;
pub mod sizing;
mod stateful_set;
pub mod stranded;
#[cfg(test)]
mod tests;
pub mod usable;

use dragonfly_api::DragonflySpec;
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::api::ApiResource;
use serde::Serialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub use metadata::{NO_BACKUP, ignored_labels, pod_labels, selector};
pub use stateful_set::stateful_set;

/// What new instances run.
pub const DEFAULT_VERSION: &str = "v1.40.1";
pub const DEFAULT_IMAGE: &str = "docker.dragonflydb.io/dragonflydb/dragonfly:v1.40.1";

/// What the objects are made from.
#[derive(Clone, Copy)]
pub struct Blueprint<'a> {
    pub name: &'a str,
    pub spec: &'a DragonflySpec,
    pub default_image: &'a str,
    /// The NetworkPolicy admits the operator's pods from here.
    pub operator_namespace: &'a str,
    pub cluster: &'a platform::Cluster,
    pub namespace: platform::Namespace,
    /// The key of the admin Secret that has the password, if the admin port is protected.
    pub admin_key: Option<&'a str>,
    /// Whether the admin port that new pods will follow needs TLS.
    pub master_has_tls: bool,
    /// The value of the `restart` annotation.
    pub restart: Option<&'a str>,
    /// A label that the instance's pods have and foreign pods lack, while there are any.
    pub member_label: Option<&'a str>,
    /// The planner wants the PodDisruptionBudget to block evictions.
    pub budget_closed: bool,
    /// The instance runs with a thread for each core, and is not to lose any.
    pub keeps_threads: bool,
    /// The Service that leads to the master, which is not the spec's while that cannot be made.
    pub service: &'a str,
}

impl<'a> Blueprint<'a> {
    /// For a new instance, on a cluster that asks for nothing special.
    pub fn new(name: &'a str, spec: &'a DragonflySpec) -> Self {
        static PLAIN: platform::Cluster =
            platform::Cluster { has_ipv6: false, clients: Vec::new(), scrapers: Vec::new() };
        Self {
            name,
            spec,
            default_image: DEFAULT_IMAGE,
            operator_namespace: "",
            cluster: &PLAIN,
            namespace: Default::default(),
            admin_key: None,
            master_has_tls: false,
            restart: None,
            member_label: None,
            budget_closed: false,
            keeps_threads: false,
            service: spec.service_name(name),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Service,
    ConfigMap,
    NetworkPolicy,
    PodDisruptionBudget,
    StatefulSet,
}

impl Kind {
    pub const ALL: [Self; 5] = [
        Self::Service,
        Self::ConfigMap,
        Self::NetworkPolicy,
        Self::PodDisruptionBudget,
        Self::StatefulSet,
    ];

    pub fn resource(self) -> ApiResource {
        match self {
            Self::Service => ApiResource::erase::<Service>(&()),
            Self::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
            Self::NetworkPolicy => ApiResource::erase::<NetworkPolicy>(&()),
            Self::PodDisruptionBudget => ApiResource::erase::<PodDisruptionBudget>(&()),
            Self::StatefulSet => ApiResource::erase::<StatefulSet>(&()),
        }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{self:?}")
    }
}

/// An object as the spec asks for it, in the form in which [`merge`] lays it over a live one.
#[derive(Clone, Debug, PartialEq)]
pub struct Desired {
    pub kind: Kind,
    pub name: String,
    pub body: Value,
}

impl Desired {
    fn new(kind: Kind, object: &(impl kube::ResourceExt + Serialize)) -> Self {
        let mut body = json!(object);
        drop_unset(&mut body);
        Self { kind, name: object.name_any(), body }
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        merge::put_entry(&mut self.body, "/metadata/annotations", key, Some(value.into()));
    }
}

/// Everything but the StatefulSet, which needs values from Secrets and ConfigMaps as well.
pub fn supporting(blueprint: Blueprint) -> Vec<Desired> {
    let mut objects = service::services(blueprint);
    objects.extend(probes::config_maps(blueprint));
    objects.extend(network_policy::network_policy(blueprint));
    objects.extend(pdb::pdb(blueprint));
    objects
}

/// The API server drops empty lists, so that one would always look like a change.
fn drop_unset(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| {
                !field.is_null() && field.as_array().is_none_or(|list| !list.is_empty())
            });
            fields.values_mut().for_each(drop_unset);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_unset),
        _ => {}
    }
}

/// Stable across releases: keys are sorted here, whatever order `serde_json` keeps them in.
pub fn digest(value: &Value) -> String {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    Sha256::digest(sorted.to_string()).iter().take(8).map(|byte| format!("{byte:02x}")).collect()
}
