//! Does to a namespace's objects what Velero v1.18 does to them in a backup and a restore.

use anyhow::Result;
use serde_json::{Value, json};

use crate::cluster::Namespace;

/// In Velero's order: pods run before their Dragonfly exists, and a live operator races the rest.
const KINDS: [&str; 10] = [
    "Secret",
    "ConfigMap",
    "Pod",
    "Service",
    "ControllerRevision",
    "Dragonfly",
    "EndpointSlice",
    "NetworkPolicy",
    "PodDisruptionBudget",
    "StatefulSet",
];

pub struct Backup(pub Vec<Value>);

fn remove(object: &mut Value, fields: &[&str]) {
    if let Some(object) = object.as_object_mut() {
        object.retain(|name, _| !fields.contains(&name.as_str()));
    }
}

impl Backup {
    pub async fn take(namespace: &Namespace) -> Result<Self> {
        let mut objects = Vec::new();
        for kind in KINDS {
            objects.extend(namespace.list(kind, "").await?);
        }
        Ok(Self(objects))
    }

    pub fn without_role_labels(mut self) -> Self {
        self.0.iter_mut().for_each(|object| remove(&mut object["metadata"]["labels"], &["role"]));
        self
    }

    /// With no status, owners or UIDs, but with the labels and annotations as they were.
    pub async fn restore(&self, into: &Namespace) -> Result<()> {
        let mut stream = String::new();
        for mut object in self.0.iter().cloned() {
            remove(&mut object, &["status"]);
            let dropped = [
                "uid",
                "ownerReferences",
                "resourceVersion",
                "generation",
                "creationTimestamp",
                "namespace",
                "generateName",
            ];
            remove(&mut object["metadata"], &dropped);
            object["metadata"]["labels"]["velero.io/backup-name"] = json!("nightly");
            object["metadata"]["labels"]["velero.io/restore-name"] = json!("nightly-1");
            if let Some(spec) = object.get_mut("spec") {
                remove(spec, &["nodeName", "priority", "clusterIP", "clusterIPs"]);
            }
            stream += &object.to_string();
        }
        // Velero skips what exists already.
        match into.kubectl_with(&["create", "--validate=false", "-f", "-"], &stream).await {
            Err(error) if !error.to_string().lines().all(|line| line.contains("AlreadyExists")) => {
                Err(error)
            }
            _ => Ok(()),
        }
    }
}
