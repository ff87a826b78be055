//! The Velero server that `tests/lab/backups` has started.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::Restore;
use crate::cluster::{Namespace, lab_state, text};
use crate::eventually;

pub fn runs_real_velero() -> Result<bool> {
    Ok(lab_state("backups/velero-runs")?.exists())
}

/// Creates a Backup or a Restore, waits for its end, and gives its name.
async fn run(kind: &str, spec: Value) -> Result<String> {
    let velero = Namespace::existing("velero").await?;
    let object = json!({"apiVersion": "velero.io/v1", "kind": kind, "metadata": {"generateName": "nightly-"}, "spec": spec});
    let name = velero
        .kubectl_with(
            &["create", "-f", "-", "-o", "jsonpath={.metadata.name}"],
            &object.to_string(),
        )
        .await?;
    let status = eventually(&format!("{kind} {name} has ended"), async || {
        let status = velero.get(kind, &name).await?["status"].take();
        ensure!(
            status["completionTimestamp"].is_string() || status["phase"] == "FailedValidation",
            "{status}"
        );
        Ok(status)
    })
    .await?;
    ensure!(status["phase"] == "Completed", "{kind} {name}: {status}");
    Ok(name)
}

pub(super) async fn back_up(namespace: &Namespace) -> Result<String> {
    // With this policy Velero leaves it to the cluster to find the claim a volume.
    for claim in namespace.list("PersistentVolumeClaim", "").await? {
        let policy = json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}});
        namespace.patch(&format!("pv {}", text(&claim["spec"]["volumeName"])), policy).await?;
    }
    run("Backup", json!({"includedNamespaces": [namespace.name], "snapshotVolumes": false})).await
}

fn resource(kind: &str) -> String {
    match kind {
        "Dragonfly" => "dragonflies.dragonflydb.io".into(),
        _ => format!("{}s", kind.to_lowercase()),
    }
}

pub(super) async fn restore(
    backup: &str,
    source: &str,
    into: &Namespace,
    how: &Restore,
) -> Result<()> {
    let velero = Namespace::existing("velero").await?;
    let config_map = |name: &str, labels: Value, data: Value| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "labels": labels}, "data": data});
    if let Some(class) = how.class {
        // It holds for every restore from now on, so the mapped claims have a class of their own.
        let labels = json!({"velero.io/plugin-config": "", "velero.io/change-storage-class": "RestoreItemAction"});
        velero.apply(config_map("classes", labels, json!({super::FORMER_CLASS: class}))).await?;
    }
    let rule = |(kind, prefix, patch): &(&str, &str, Value)| {
        let conditions =
            json!({"groupResource": resource(kind), "resourceNameRegex": format!("^{prefix}")});
        json!({"conditions": conditions, "mergePatches": [{"patchData": patch.to_string()}]})
    };
    let rules = json!({"version": "v1", "resourceModifierRules": how.edits.iter().map(rule).collect::<Vec<_>>()});
    velero.apply(config_map(&into.name, json!({}), json!({"rules": rules.to_string()}))).await?;
    let volumes = how.kinds.contains(&"PersistentVolumeClaim").then_some(&"PersistentVolume");
    let spec = json!({
        "backupName": backup,
        "namespaceMapping": (source != into.name).then(|| json!({source: into.name})),
        "includedResources": how.kinds.iter().chain(volumes).map(|kind| resource(kind)).collect::<Vec<_>>(),
        "existingResourcePolicy": if how.updates { "update" } else { "none" },
        "restoreStatus": how.with_status.then(|| json!({"includedResources": [resource("Dragonfly")]})),
        "resourceModifier": (!how.edits.is_empty()).then(|| json!({"kind": "ConfigMap", "name": into.name})),
    });
    run("Restore", spec).await.map(drop)
}
