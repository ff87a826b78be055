//! Brings the schemas of embedded Kubernetes types into line with the API server's own.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    JSON, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use serde_json::json;

/// The fields whose types are ours. Below any other field, the type is one of Kubernetes, or is
/// described at another field.
const OWN_TYPES: &[&str] = &[
    "",
    "spec",
    "spec.authentication",
    "spec.backup",
    "spec.backup.retention",
    "spec.backup.storage",
    "spec.backup.storage.job",
    "spec.bootstrap",
    "spec.bootstrap.backup",
    "spec.claimRetention",
    "spec.connectionSecret",
    "spec.failover",
    "spec.headlessService",
    "spec.networkPolicy",
    "spec.ownedObjectsMetadata",
    "spec.passwordFromSecret",
    "spec.pdb",
    "spec.podMetadata",
    "spec.readService",
    "spec.replicaOf",
    "spec.rollout",
    "spec.serviceSpec",
    "spec.shardOf",
    "spec.snapshot",
    "spec.snapshot.veleroHook",
    "spec.tiering",
    "status",
    "status.backup",
    "status.backups",
    "status.backups.last",
    "status.binding",
    "status.instances",
    "status.instances.pods",
    "status.lastOomKill",
    "status.lastSnapshot",
    "status.pods",
    "status.record",
    "status.record.coldStart",
    "status.record.master",
    "status.record.restore",
    "status.record.successor",
    "status.record.switchover",
    "status.slotMap",
    "status.slotMap.migration",
    "status.slotMap.migration.source",
    "status.snapshotRequest",
];

/// The lists that server-side apply merges by key, by the end of their path.
const KEYED_LISTS: [(&str, &[&str]); 6] = [
    ("Containers.env", &["name"]),
    ("Containers.ports", &["containerPort", "protocol"]),
    ("Containers.volumeDevices", &["devicePath"]),
    ("Containers.volumeMounts", &["mountPath"]),
    ("resources.claims", &["name"]),
    ("status.conditions", &["type"]),
];

pub(super) fn is_own_type(path: &str) -> bool {
    OWN_TYPES.contains(&path)
}

pub(super) fn tidy(root: &mut JSONSchemaProps) {
    visit(root, "");
}

fn visit(schema: &mut JSONSchemaProps, path: &str) {
    // The API server drops a null from a field that is not nullable, and then applies the default.
    schema.nullable = None;
    super::rules::add_for_quantities(schema, path);
    if path.ends_with("Containers.ports.protocol") {
        schema.default = Some(JSON(json!("TCP")));
    }
    let keyed = KEYED_LISTS.iter().find(|(end, _)| path.ends_with(end));
    if let Some((_, keys)) = keyed.filter(|_| schema.items.is_some()) {
        schema.x_kubernetes_list_type = Some("map".into());
        schema.x_kubernetes_list_map_keys = Some(keys.iter().map(|&key| key.into()).collect());
    }
    if is_local_reference(schema, path) {
        schema.required.iter_mut().for_each(|required| required.retain(|name| name != "name"));
        schema.required.take_if(|required| required.is_empty());
    }

    for (name, child) in schema.properties.iter_mut().flatten() {
        if !is_own_type(path) {
            // With these descriptions the CRD would not fit the annotation of `kubectl apply`.
            child.description = None;
        }
        visit(child, format!("{path}.{name}").trim_start_matches('.'));
    }
    if let Some(JSONSchemaPropsOrArray::Schema(item)) = &mut schema.items {
        item.description = None;
        visit(item, path);
    }
    if let Some(JSONSchemaPropsOrBool::Schema(value)) = &mut schema.additional_properties {
        value.description = None;
        visit(value, path);
    }
}

/// References to a Secret or ConfigMap, whose `name` Kubernetes leaves optional.
fn is_local_reference(schema: &JSONSchemaProps, path: &str) -> bool {
    let name = path.rsplit('.').next().unwrap_or_default().to_lowercase();
    schema.properties.is_some()
        && !is_own_type(path)
        && (name.contains("secret") || name.contains("configmap"))
}
