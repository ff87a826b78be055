//! `DragonflyCluster`: data that is split over several instances.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BackupsStatus, Binding, DragonflySpec, Problem, SlotMap, given, validate};

/// The desired state of a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "dragonflydb.io",
    version = "v1alpha1",
    kind = "DragonflyCluster",
    shortname = "dfcluster",
    namespaced,
    status = "DragonflyClusterStatus",
    scale(spec_replicas_path = ".spec.shards", status_replicas_path = ".status.shards"),
    doc = "Shards that each are a Dragonfly, and a Service for cluster clients to start from.",
    printcolumn = r#"{"name": "Ready", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Reason", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name": "Shards", "type": "integer", "jsonPath": ".spec.shards"}"#,
    printcolumn = r#"{"name": "Serving", "type": "integer", "jsonPath": ".status.servingShards"}"#,
    printcolumn = r#"{"name": "Slots to move", "type": "integer", "jsonPath": ".status.slotsToMove"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct DragonflyClusterSpec {
    /// The number of shards, from 1 to 64. A change moves slots while they are in use.
    #[schemars(range(min = 1, max = crate::limits::SHARDS))]
    pub shards: i32,
    /// The spec of each shard's `Dragonfly`. A change replaces the pods of one shard at a time.
    pub template: DragonflySpec,
    /// An existing Dragonfly that becomes shard 0, with its data and its name. Its spec is replaced
    /// by the template. It can be set only when the cluster is created.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub first_shard: Option<String>,
    /// Moves no slots. Those that are being copied stay where they were.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pause_resharding: bool,
}

/// What makes a `Dragonfly` a shard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ShardOf {
    /// The `DragonflyCluster`, in this namespace.
    #[schemars(length(min = 1, max = 63))]
    pub cluster: String,
    /// Its place in the slot map.
    #[schemars(with = "i32", range(min = 0, max = crate::limits::SHARDS - 1))]
    pub number: usize,
}

/// The observed state of a cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DragonflyClusterStatus {
    /// The `metadata.generation` that this status describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// How many shards there are.
    pub shards: i32,
    /// How many of them have slots, and serve them.
    pub serving_shards: i32,
    /// How many slots have yet to move, until each shard has its share.
    pub slots_to_move: i32,
    /// How much of the present migration has been copied, in percent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub copied_percent: Option<i32>,
    /// `Ready`, `Available`, `SpecApplied`, `UpToDate`, `Balanced` and `Backups`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The latest backups, and tests of them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backups: Option<BackupsStatus>,
    /// The Secret of `spec.template.connectionSecret`, once it exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub binding: Option<Binding>,
    /// The operator's record of which shard has which slots.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slot_map: Option<SlotMap>,
}

impl DragonflyClusterStatus {
    /// The condition of the given type.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }
}

/// The name of a shard's `Dragonfly`.
pub fn shard_name(cluster: &str, first_shard: Option<&str>, number: usize) -> String {
    first_shard.filter(|_| number == 0).map_or_else(|| format!("{cluster}-{number}"), String::from)
}

const ONE_NAME_CURE: &str =
    "each shard has a Service of its own, which is named after it; remove this";
const OWN_FLAG_CURE: &str = "the operator sets --cluster_mode, --cluster_node_id, --journal_omit_redundant_writes and migration_finalization_timeout_ms; remove them";

/// The fields that a template cannot have, with why.
pub(crate) const NOT_IN_TEMPLATE: [(&str, &str); 10] = [
    ("shardOf", "the operator sets it for each shard; remove this"),
    (
        "replicaOf",
        "shards cannot follow one master. Move the data into a Dragonfly, and name that in spec.firstShard",
    ),
    (
        "bootstrap.rdb",
        "shards cannot load one file. Load it into a Dragonfly, and name that in spec.firstShard",
    ),
    (
        "memcachedPort",
        "the memcached protocol cannot redirect a client to another shard; remove this",
    ),
    (
        "snapshot.existingPersistentVolumeClaimName",
        "shards would overwrite one another's snapshots; use persistentVolumeClaimSpec",
    ),
    ("serviceSpec.name", ONE_NAME_CURE),
    ("serviceSpec.nodePort", ONE_NAME_CURE),
    ("readService.name", ONE_NAME_CURE),
    ("readService.nodePort", ONE_NAME_CURE),
    ("headlessService.name", ONE_NAME_CURE),
];

/// Everything that is wrong with the template of the cluster named `name`.
pub fn validate_template(name: &str, template: &DragonflySpec) -> Vec<Problem> {
    let fields = serde_json::json!(template);
    let is_set = |field: &str| fields.pointer(&format!("/{}", field.replace('.', "/"))).is_some();
    let is_own_flag = |text: &String| {
        [
            "cluster_mode",
            "cluster_node_id",
            "journal_omit_redundant_writes",
            "migration_finalization_timeout_ms",
        ]
        .iter()
        .any(|flag| text.trim_start_matches('-').trim_start_matches("DFLY_").starts_with(flag))
    };
    let service_type = template.service_spec.as_ref().and_then(|service| given(&service.type_));
    let others = [
        (template.args.iter().any(is_own_flag), "args", OWN_FLAG_CURE),
        (template.env.iter().any(|it| is_own_flag(&it.name)), "env", OWN_FLAG_CURE),
        (template.config.keys().any(is_own_flag), "config", OWN_FLAG_CURE),
        (
            service_type.is_some_and(|type_| type_ != "ClusterIP"),
            "serviceSpec.type",
            "clients are redirected to the shards' cluster IPs, so they must run inside Kubernetes; use ClusterIP",
        ),
        (
            template.replaces_container(),
            "additionalContainers",
            "a shard needs the operator's own dragonfly container; give this one another name",
        ),
    ];
    let all = NOT_IN_TEMPLATE.map(|(field, cure)| (is_set(field), field, cure));
    let faults = all.into_iter().chain(others).filter(|(is_fault, ..)| *is_fault);
    let own = faults.map(|(_, field, cure)| Problem::invalid(format!("spec.{field}"), cure));
    let longest = shard_name(name, None, crate::limits::SHARDS - 1);
    own.chain(validate(&longest, template)).map(Problem::in_template).collect()
}

impl Problem {
    /// The same problem, of a cluster's template.
    pub fn in_template(self) -> Self {
        Self { field: self.field.replacen("spec", "spec.template", 1), ..self }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_template_is_refused_for_what_shards_cannot_share() {
        for (field, template) in [
            ("args", json!({"args": ["--cluster_mode", "emulated"]})),
            ("env", json!({"env": [{"name": "DFLY_cluster_node_id", "value": "a"}]})),
            ("config", json!({"config": {"migration_finalization_timeout_ms": 5}})),
            ("serviceSpec.type", json!({"serviceSpec": {"type": "NodePort"}})),
            ("readService.name", json!({"readService": {"name": "reads"}})),
            ("replicas", json!({"replicas": -1})),
        ] {
            let problems = validate_template("big", &serde_json::from_value(template).unwrap());
            let fields: Vec<_> = problems.into_iter().map(|problem| problem.field).collect();
            assert_eq!(fields, [format!("spec.template.{field}")]);
        }
    }
}
