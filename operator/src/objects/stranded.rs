//! A pod and its claims, as the StatefulSet controller would make them.
//!
//! After a claim template is added, that controller tries to add the volume to the running pods.
//! That fails, and it then creates no pod of a higher ordinal until they are replaced.

use dragonfly_api::keys;
use serde_json::{Value, json};

use super::merge::{entries, list, put, put_entry, text};

/// The claims, then the pod.
pub fn pod(stateful_set: &Value, ordinal: u32) -> (Vec<Value>, Value) {
    let set = text(stateful_set, "/metadata/name");
    let name = format!("{set}-{ordinal}");
    let mut pod = stateful_set.pointer("/spec/template").cloned().unwrap_or_default();
    let mut volumes = list(&pod, "/spec/volumes").to_vec();
    let mut claims = Vec::new();
    for template in list(stateful_set, "/spec/volumeClaimTemplates") {
        let volume = text(template, "/metadata/name");
        let claim = format!("{volume}-{name}");
        let mut labels = entries(template, "/metadata/labels");
        labels.extend(entries(stateful_set, "/spec/selector/matchLabels"));
        let metadata = json!({"name": claim, "labels": labels, "annotations": template.pointer("/metadata/annotations")});
        claims.push(json!({"metadata": metadata, "spec": template.get("spec")}));
        volumes.retain(|other| text(other, "/name") != volume);
        volumes.push(json!({"name": volume, "persistentVolumeClaim": {"claimName": claim}}));
    }
    let owner = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": set, "uid": text(stateful_set, "/metadata/uid"), "controller": true});
    for (pointer, value) in [
        ("/metadata/name", json!(name)),
        ("/metadata/ownerReferences", json!([owner])),
        ("/spec/hostname", json!(name)),
        ("/spec/subdomain", json!(text(stateful_set, "/spec/serviceName"))),
        ("/spec/volumes", json!(volumes)),
    ] {
        put(&mut pod, pointer, Some(value));
    }
    for (label, value) in [
        (keys::POD_NAME, name.as_str()),
        ("apps.kubernetes.io/pod-index", &ordinal.to_string()),
        ("controller-revision-hash", text(stateful_set, "/status/updateRevision")),
    ] {
        put_entry(&mut pod, "/metadata/labels", label, Some(value.into()));
    }
    (claims, pod)
}
