//! What a user asks for. The types are as tolerant as the Go operator's, so that whatever it
//! stored still decodes.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{
    Affinity, Container, EnvFromSource, EnvVar, HostAlias, Lifecycle, LocalObjectReference,
    PersistentVolumeClaimSpec, PodDNSConfig, PodSecurityContext, ResourceRequirements,
    SecretKeySelector, SecretReference, SecurityContext, Toleration, TopologySpreadConstraint,
    Volume, VolumeMount,
};
use k8s_openapi::api::networking::v1::NetworkPolicyPeer;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Backup, ClaimRetention, ConnectionSecret, DragonflyStatus, Failover, HeadlessService,
    PodTemplatePatch, ReplicaOf, RestoreSource, Rollout, ServiceSpec, Setting, ShardOf, cron,
    failover,
};

/// The desired state of an instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "dragonflydb.io",
    version = "v1alpha1",
    kind = "Dragonfly",
    plural = "dragonflies",
    shortname = "df",
    namespaced,
    status = "DragonflyStatus",
    scale(
        spec_replicas_path = ".spec.replicas",
        status_replicas_path = ".status.replicas",
        label_selector_path = ".status.selector"
    ),
    doc = "A Dragonfly master, its replicas, and a Service that leads to the master."
)]
#[serde(rename_all = "camelCase")]
pub struct DragonflySpec {
    /// The number of pods, the master included. At most 64.
    #[serde(default = "one")]
    #[schemars(range(min = 0, max = crate::limits::PODS))]
    pub replicas: i32,
    /// Stops every change to the instance, failover included. The status is still kept true.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// The server's image. Unset, the operator's `--dragonfly-image` applies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// When to pull the image: `Always`, `IfNotPresent` or `Never`.
    #[serde(default = "always")]
    pub image_pull_policy: String,
    /// Secrets for pulling the images.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_pull_secrets: Vec<LocalObjectReference>,
    /// Server arguments, added after the operator's own. A `--maxclients` is taken out and
    /// applied when the pod may serve.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub args: Vec<String>,
    /// Variables for the server. `DFLY_maxclients` is treated as `--maxclients` is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env: Vec<EnvVar>,
    /// Secrets and ConfigMaps whose keys become variables of the server. `env` wins.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub env_from: Vec<EnvFromSource>,
    /// Settings that the server can change while it runs, such as `maxmemory`. They reach every pod
    /// with no restart, and win over `args`, which wins over `env`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub config: BTreeMap<String, Setting>,
    /// The server's requests and limits, from which `maxmemory` and the threads are derived. More
    /// memory or CPU needs no restart where the cluster can resize pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resources: Option<ResourceRequirements>,
    /// Also serves the memcached protocol on this port. 0 is off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 65535))]
    pub memcached_port: Option<i32>,
    /// How clients prove who they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub authentication: Option<Authentication>,
    /// Keeps a Secret with all that a client needs to connect. `{}` is enough.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connection_secret: Option<ConnectionSecret>,
    /// The Secret key that holds an ACL file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub acl_from_secret: Option<SecretKeySelector>,
    /// A Secret with `tls.crt` and `tls.key`, which turns TLS on for clients. It is always read
    /// from the instance's own namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls_secret_ref: Option<SecretReference>,
    /// When a master is given up. A change takes effect at once, and restarts no pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failover: Option<Failover>,
    /// How outdated pods are replaced.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
    /// How long a pod has to hand over and save. Unset, it is 600 with `snapshot` and 30 without.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 15))]
    pub termination_grace_period_seconds: Option<i64>,
    /// Makes the instance a read-only standby of an outside master. Removing it promotes the
    /// instance. An instance that has data of its own refuses it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replica_of: Option<ReplicaOf>,
    /// Set by the operator on the shards of a `DragonflyCluster`. It turns cluster mode on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard_of: Option<ShardOf>,
    /// Where and when snapshots are saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<Snapshot>,
    /// Backups to a bucket. They need `snapshot.persistentVolumeClaimSpec`, and restart no pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backup: Option<Backup>,
    /// The data that a new instance starts with. It serves nothing until all of that is loaded.
    /// The field is ignored once it has served. It needs `snapshot.persistentVolumeClaimSpec`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bootstrap: Option<RestoreSource>,
    /// Moves cold values to disk.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tiering: Option<Tiering>,
    /// Lets the pods' PVCs go with the instance or in a scale-down. Unset, they are kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim_retention: Option<ClaimRetention>,
    /// The Service that leads to the master.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_spec: Option<ServiceSpec>,
    /// Adds a Service that leads to the synced replicas. `{}` is enough.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub read_service: Option<ServiceSpec>,
    /// Adds a headless Service that lists every pod, Ready or not. `{}` is enough.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub headless_service: Option<HeadlessService>,
    /// The PodDisruptionBudget, `maxUnavailable: 1` unless set. A single-pod instance has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pdb: Option<DisruptionBudget>,
    /// Admits clients from the instance's namespace only, and keeps the admin port for the
    /// operator and the instance's own pods.
    #[serde(default = "yes")]
    pub network_policy_enabled: bool,
    /// Whom else the NetworkPolicy admits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network_policy: Option<NetworkPolicy>,
    /// Adds the readiness gate `dragonflydb.io/replication-ready`, which is true on the master
    /// and on synced replicas.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub enable_replication_readiness_gate: bool,
    /// A ConfigMap whose `liveness-check.sh` replaces the liveness probe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub custom_liveness_probe_config_map: Option<LocalObjectReference>,
    /// A ConfigMap whose `readiness-check.sh` replaces the readiness probe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub custom_readiness_probe_config_map: Option<LocalObjectReference>,
    /// A ConfigMap whose `startup-check.sh` is the startup probe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub custom_startup_probe_config_map: Option<LocalObjectReference>,
    /// Labels and annotations for the pods. `role` is refused, and the selector's labels keep
    /// their values.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_metadata: Option<Metadata>,
    /// Deprecated: use `podMetadata.labels`, which wins.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Deprecated: use `podMetadata.annotations`, which wins.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Labels and annotations for the StatefulSet, the Service and the other owned objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owned_objects_metadata: Option<Metadata>,
    /// Init containers for the pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub init_containers: Vec<Container>,
    /// More containers, listed before the server. One named `dragonfly` replaces the server's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub additional_containers: Vec<Container>,
    /// More volumes. One with the name of a generated volume replaces it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub additional_volumes: Vec<Volume>,
    /// Mounts of `additionalVolumes` in the server's container.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub additional_volume_mounts: Vec<VolumeMount>,
    /// `exec` or `sleep` hooks of the server's container. They run beside the operator's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lifecycle: Option<Lifecycle>,
    /// The pods' DNS policy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dns_policy: Option<String>,
    /// More name servers, search domains and options for the pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dns_config: Option<PodDNSConfig>,
    /// Entries for the pods' `/etc/hosts`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub host_aliases: Vec<HostAlias>,
    /// Refused if true: the admin port would be open on the node, where no NetworkPolicy applies.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub host_network: bool,
    /// The pods' runtime class.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime_class_name: Option<String>,
    /// The scheduler that places the pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scheduler_name: Option<String>,
    /// Whether the pods get their service account's token. The operator's scripts need none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub automount_service_account_token: Option<bool>,
    /// Merged into the pod template last, with lists merged by name. It can add anything that has
    /// no field of its own, but not change what the guarantees rest on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_template_patch: Option<PodTemplatePatch>,
    /// The pods' affinity. Setting it turns the default spreading off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub affinity: Option<Affinity>,
    /// Replaces the default, which spreads the pods softly over nodes and zones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub topology_spread_constraints: Vec<TopologySpreadConstraint>,
    /// Labels that a node must have.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: BTreeMap<String, String>,
    /// The pods' tolerations.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tolerations: Vec<Toleration>,
    /// The pods' priority class.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority_class_name: Option<String>,
    /// The pods' service account.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_account_name: Option<String>,
    /// Replaces the pods' default security context, `fsGroup: 999`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_security_context: Option<PodSecurityContext>,
    /// Leaves `fsGroup: 999` out, for platforms that assign their own IDs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not", rename = "skipFSGroup")]
    pub skip_fs_group: bool,
    /// The server container's security context.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub container_security_context: Option<SecurityContext>,
}

/// How clients prove who they are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Authentication {
    /// The Secret key that holds the password.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password_from_secret: Option<SecretKeySelector>,
    /// Makes a password once, in the Secret `<name>-password`, in place of `passwordFromSecret`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub generate_password: bool,
    /// How long the former password works after the Secret has changed, such as `10m`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub password_overlap: Option<String>,
    /// Makes the admin port need the password, and TLS if there is `tlsSecretRef`. A change of
    /// password then replaces the pods. With `generatePassword` it is on, unless it is `false`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub protect_admin_port: bool,
    /// Keeps `CONFIG`, `REPLICAOF` and the other commands that change roles for the admin port.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub restrict_commands: bool,
    /// The Secret key that holds the CA for client certificates. Needs `tlsSecretRef`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_ca_cert_secret: Option<SecretKeySelector>,
}

impl Authentication {
    /// The length of `passwordOverlap`, if it is set and can be read.
    pub fn overlap(&self) -> Option<Duration> {
        failover::parse(self.password_overlap.as_ref()?)
    }
}

/// Peers for the NetworkPolicy, beside the instance's own namespace and the operator's defaults.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NetworkPolicy {
    /// May reach the client ports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clients: Vec<NetworkPolicyPeer>,
    /// May reach the admin port, which serves the metrics. Unless it is protected, that is full access.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub scrapers: Vec<NetworkPolicyPeer>,
}

/// Where and when snapshots are saved.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    /// The folder, or an `s3://` path. A PVC is mounted here. Unset, it is
    /// `/dragonfly/snapshots`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dir: Option<String>,
    /// When to save, as five cron fields or a name such as `@hourly`. Needs a PVC or `dir`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub cron: Option<String>,
    /// Runs `cron` on the master alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub enable_on_master_only: bool,
    /// Runs `cron` on the replicas, and on the master only while none is in sync. Needs
    /// `persistentVolumeClaimSpec`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub enable_on_replicas_only: bool,
    /// How many snapshots to keep in a folder. Unset, old ones go when the next would not fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub keep: Option<i32>,
    /// Has Velero save a snapshot before it copies a pod's volume. `{}` is enough.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub velero_hook: Option<VeleroHook>,
    /// Gives each pod a PVC of its own, named `df-<pod>`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub persistent_volume_claim_spec: Option<PersistentVolumeClaimSpec>,
    /// One PVC that all pods mount, in place of `persistentVolumeClaimSpec`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub existing_persistent_volume_claim_name: Option<String>,
}

impl Snapshot {
    /// `cron` as the server takes it.
    pub fn schedule(&self) -> Option<&str> {
        given(&self.cron).map(cron::expand)
    }
}

/// Velero's pre-backup hook.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct VeleroHook {
    /// How long Velero waits for the save.
    #[schemars(length(max = 16))]
    pub timeout: String,
}

impl Default for VeleroHook {
    fn default() -> Self {
        Self { timeout: "10m".into() }
    }
}

/// Moves cold values to disk.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Tiering {
    /// Gives each pod a PVC for those values, named `tiering-<pod>`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub persistent_volume_claim_spec: Option<PersistentVolumeClaimSpec>,
}

/// How many pods an eviction may take. Set at most one field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DisruptionBudget {
    /// The number or percentage of pods that must stay Ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub min_available: Option<IntOrString>,
    /// The number or percentage of pods that may be unready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<IntOrString>,
}

/// Labels and annotations to add.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    /// Labels to add.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations to add.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

/// A text field's value. As in Go, an empty string means that it is not set.
pub fn given(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

impl DragonflySpec {
    /// The name of the Service of the instance named `instance`.
    pub fn service_name<'a>(&'a self, instance: &'a str) -> &'a str {
        self.service_spec.as_ref().and_then(|service| given(&service.name)).unwrap_or(instance)
    }

    /// The name of the read Service, if there is one.
    pub fn read_service_name(&self, instance: &str) -> Option<String> {
        let name = given(&self.read_service.as_ref()?.name);
        Some(name.map_or_else(|| format!("{instance}-read"), String::from))
    }

    /// The name of the headless Service, if there is one.
    pub fn headless_service_name(&self, instance: &str) -> Option<String> {
        let name = given(&self.headless_service.as_ref()?.name);
        Some(name.map_or_else(|| format!("{instance}-headless"), String::from))
    }

    /// Whether one of `additionalContainers` takes the server's place.
    pub fn replaces_container(&self) -> bool {
        self.additional_containers.iter().any(|container| container.name == "dragonfly")
    }

    /// Whether the operator is to make the password.
    pub fn generates_password(&self) -> bool {
        self.authentication.as_ref().is_some_and(|auth| auth.generate_password)
    }

    /// Whether the admin port is to need the password.
    pub fn protects_admin_port(&self) -> bool {
        self.authentication.as_ref().is_some_and(|auth| auth.protect_admin_port)
    }

    /// The Secret key that has the password of the instance named `instance`, given or generated.
    pub fn password(&self, instance: &str) -> Option<SecretKeySelector> {
        let auth = self.authentication.as_ref()?;
        let generated = auth.generate_password.then(|| SecretKeySelector {
            name: format!("{instance}-password"),
            key: crate::PASSWORD_KEY.into(),
            optional: None,
        });
        auth.password_from_secret.clone().or(generated)
    }

    /// Where the password is, if the operator is to make it.
    pub fn generated_password(&self, instance: &str) -> Option<SecretKeySelector> {
        self.password(instance).filter(|_| self.generates_password())
    }

    /// The memcached port, if that protocol is on.
    pub fn memcached(&self) -> Option<i32> {
        self.memcached_port.filter(|port| *port != 0)
    }
}

fn one() -> i32 {
    1
}

fn yes() -> bool {
    true
}

fn always() -> String {
    "Always".into()
}
