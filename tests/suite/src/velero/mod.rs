//! Backups and restores: by the real Velero if the lab runs it, and otherwise by a replay of what
//! it does to objects. Either way the volumes' files are copied here, as a snapshot provider would.

mod real;
mod replay;

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;

use anyhow::Result;
use serde_json::{Value, json};

use crate::cluster::{Namespace, lab_state, text};

pub use real::runs_real_velero;

/// The storage class that a restore can map to another.
pub const FORMER_CLASS: &str = "former";

pub struct Backup {
    source: String,
    /// None if the real Velero has them.
    objects: Option<Vec<Value>>,
    name: String,
    /// Each claim's files, by name. A test may change them before the restore.
    pub volumes: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
}

#[derive(Default)]
pub struct Restore {
    /// Empty means all.
    pub kinds: Vec<&'static str>,
    pub with_status: bool,
    /// Velero's `existingResourcePolicy: update`.
    pub updates: bool,
    /// What [`FORMER_CLASS`] is mapped to.
    pub class: Option<&'static str>,
    /// Merge patches for objects of a kind whose names begin so.
    pub edits: Vec<(&'static str, &'static str, Value)>,
}

impl Backup {
    pub async fn take(namespace: &Namespace) -> Result<Self> {
        let (objects, name) = match runs_real_velero()? {
            true => (None, real::back_up(namespace).await?),
            false => (Some(replay::back_up(namespace).await?), "nightly".into()),
        };
        let mut volumes = BTreeMap::new();
        for claim in namespace.list("PersistentVolumeClaim", "").await? {
            let (claim, mut files) = (text(&claim["metadata"]["name"]), BTreeMap::new());
            for file in std::fs::read_dir(namespace.volume(&claim).await?)? {
                let file = file?;
                files.insert(file.file_name().display().to_string(), std::fs::read(file.path())?);
            }
            volumes.insert(claim, files);
        }
        Ok(Self { source: namespace.name.clone(), objects, name, volumes })
    }

    pub async fn restore(&self, into: &Namespace, how: &Restore) -> Result<()> {
        for ((claim, files), node) in self.volumes.iter().zip((1..=3).cycle()) {
            if into.find("PersistentVolumeClaim", claim).await?.is_none() {
                stage(into, claim, files, node, how.class.unwrap_or("standard")).await?;
            }
        }
        match &self.objects {
            Some(objects) => replay::restore(objects, into, how).await,
            None => real::restore(&self.name, &self.source, into, how).await,
        }
    }
}

/// A filled volume that waits for the claim. The files lose their times, as with some providers.
pub async fn stage(
    into: &Namespace,
    claim: &str,
    files: &BTreeMap<String, Vec<u8>>,
    node: u8,
    class: &str,
) -> Result<()> {
    let folder = format!("{}-{claim}", into.name);
    let dir = lab_state(&format!("node-{node}/lib/volumes/{folder}"))?;
    std::fs::create_dir(&dir)?;
    std::fs::set_permissions(&dir, PermissionsExt::from_mode(0o777))?;
    for (name, content) in files {
        std::fs::write(dir.join(name), content)?;
    }
    let host = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [format!("node-{node}")]});
    let spec = json!({
        "storageClassName": class, "capacity": {"storage": "100Gi"}, "accessModes": ["ReadWriteOnce"],
        "local": {"path": format!("/var/lib/volumes/{folder}")}, "claimRef": {"namespace": into.name, "name": claim},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [host]}]}},
    });
    into.apply(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": format!("node-{node}-{folder}")}, "spec": spec})).await
}
