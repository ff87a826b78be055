//! Does to a namespace's objects what Velero v1.18 does to them in a backup and a restore.

use anyhow::Result;
use serde_json::{Value, json};

use super::Restore;
use crate::cluster::{Namespace, text};

/// In Velero's order: pods run before their Dragonfly exists, and a live operator races the rest.
const KINDS: [&str; 14] = [
    "PersistentVolumeClaim",
    "Secret",
    "ConfigMap",
    "Pod",
    "Service",
    "ControllerRevision",
    "Dragonfly",
    "DragonflyBackup",
    "DragonflyCluster",
    "DragonflyRestore",
    "EndpointSlice",
    "NetworkPolicy",
    "PodDisruptionBudget",
    "StatefulSet",
];

pub(super) async fn back_up(namespace: &Namespace) -> Result<Vec<Value>> {
    for pod in namespace.list("Pod", "").await? {
        let hook =
            |key| text(&pod["metadata"]["annotations"][format!("pre.hook.backup.velero.io/{key}")]);
        if let Ok(command) = serde_json::from_str::<Vec<String>>(&hook("command")) {
            let (name, container) = (text(&pod["metadata"]["name"]), hook("container"));
            let words = ["exec", &name, "-c", &container, "--"]
                .into_iter()
                .chain(command.iter().map(String::as_str));
            namespace.kubectl_with(&words.collect::<Vec<_>>(), "").await?;
        }
    }
    let mut objects = Vec::new();
    for kind in KINDS {
        objects.extend(namespace.list(kind, "").await?);
    }
    objects.retain(|object| {
        object["metadata"]["deletionTimestamp"].is_null()
            && object["metadata"]["labels"]["velero.io/exclude-from-backup"] != "true"
    });
    Ok(objects)
}

fn remove(object: Option<&mut Value>, unwanted: impl Fn(&str) -> bool) {
    if let Some(Value::Object(fields)) = object {
        fields.retain(|name, _| !unwanted(name));
    }
}

/// With no status, owners or UIDs, but with the labels and annotations as they were.
fn restored(mut object: Value, how: &Restore) -> Value {
    remove(Some(&mut object), |field| field == "status");
    remove(object.get_mut("metadata"), |field| {
        !["name", "labels", "annotations", "finalizers", "managedFields"].contains(&field)
    });
    remove(object.pointer_mut("/metadata/annotations"), |key| {
        key.starts_with("pv.kubernetes.io/") || key.starts_with("volume.")
    });
    object["metadata"]["labels"]["velero.io/backup-name"] = json!("nightly");
    object["metadata"]["labels"]["velero.io/restore-name"] = json!("nightly-1");
    let is_headless = object["spec"]["clusterIP"] == "None";
    remove(object.get_mut("spec"), |field| {
        ["nodeName", "priority", "volumeName"].contains(&field)
            || (field.starts_with("clusterIP") && !is_headless)
    });
    for pointer in ["/spec/storageClassName", "/spec/volumeClaimTemplates/0/spec/storageClassName"]
    {
        if let Some((class, mapped)) = object.pointer_mut(pointer).zip(how.class) {
            *class = json!(mapped);
        }
    }
    for (kind, prefix, patch) in &how.edits {
        if object["kind"] == *kind && text(&object["metadata"]["name"]).starts_with(prefix) {
            json_patch::merge(&mut object, patch);
        }
    }
    object
}

pub(super) async fn restore(objects: &[Value], into: &Namespace, how: &Restore) -> Result<()> {
    let wanted = objects.iter().filter(|object| {
        how.kinds.is_empty() || how.kinds.iter().any(|kind| object["kind"] == *kind)
    });
    for original in wanted {
        let object = restored(original.clone(), how);
        let (kind, name) = (text(&object["kind"]), text(&object["metadata"]["name"]));
        if kind == "ControllerRevision" && into.find(&kind, &name).await?.is_none() {
            // Its data is compared byte for byte, so it must be encoded as Go programs do.
            into.kubectl_with(&["create", "-f", "-"], &object.to_string()).await?;
        } else if into.create_now(&object).await? {
            if kind == "Dragonfly" && how.with_status {
                into.patch(
                    &format!("dragonfly {name} --subresource=status"),
                    json!({"status": original["status"]}),
                )
                .await?;
            }
        } else if let Some(live) = into.find(&kind, &name).await?.filter(|_| how.updates) {
            // Velero goes on if the patch is refused, as it is for most pods.
            into.patch_now(&kind, &name, difference(&restored(live, &Restore::default()), &object))
                .await
                .ok();
        }
    }
    Ok(())
}

/// The merge patch that turns one into the other.
fn difference(from: &Value, to: &Value) -> Value {
    let (Value::Object(before), Value::Object(after)) = (from, to) else { return to.clone() };
    let keys = before
        .keys()
        .chain(after.keys())
        .filter(|key| from[*key] != to[*key] && *key != "managedFields");
    keys.map(|key| (key.clone(), difference(&from[key], &to[key]))).collect()
}
