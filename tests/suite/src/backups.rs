//! Backups and restores, seen from outside.

use anyhow::{Context, Result, ensure};
use dragonfly_api::RunStatus;
use serde_json::{Value, json};

use crate::cluster::Namespace;
use crate::instance::{Instance, claim};
use crate::{eventually, s3};

/// A path in the lab's bucket, with the keys that [`add_keys`] stores.
pub fn storage(path: &str) -> Value {
    json!({"url": format!("s3://lab/{path}"), "endpoint": format!("http://{}", s3::ADDRESS), "credentialsSecret": {"name": "s3"}})
}

/// With the newline that a key from a file has.
pub async fn add_keys(namespace: &Namespace) -> Result<()> {
    namespace
        .secret("s3", json!({"AWS_ACCESS_KEY_ID": "lab", "AWS_SECRET_ACCESS_KEY": "lab\n"}))
        .await
}

/// Gives a spec the volumes that backups need.
pub fn with_volumes(mut spec: Value) -> Value {
    spec["snapshot"] = json!({"persistentVolumeClaimSpec": claim()});
    spec
}

/// A `DragonflyBackup` or a `DragonflyRestore`.
pub struct Run {
    namespace: Namespace,
    kind: &'static str,
    pub name: String,
}

impl Instance {
    /// As [`Self::with_keys`], with backups under the namespace's name.
    pub async fn with_backups(namespace: &Namespace, mut spec: Value) -> Result<Self> {
        add_keys(namespace).await?;
        spec["backup"]["storage"] = storage(&namespace.name);
        Self::with_keys(namespace, with_volumes(spec)).await
    }

    pub async fn back_up(&self) -> Result<Run> {
        self.start("DragonflyBackup", json!({})).await
    }

    pub async fn restore(&self, mut spec: Value) -> Result<Run> {
        spec["confirm"] = json!(self.name);
        self.start("DragonflyRestore", spec).await
    }

    async fn start(&self, kind: &'static str, mut spec: Value) -> Result<Run> {
        let name = format!("asked-{}", fastrand::u32(..));
        spec["instance"] = json!(self.name);
        let object = json!({"apiVersion": "dragonflydb.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec});
        self.namespace.create_now(&object).await?;
        Ok(Run::named(&self.namespace, kind, &name))
    }

    /// Waits until no Job is left, and no file of one on any volume.
    pub async fn await_clean(&self) -> Result<()> {
        eventually("all is cleaned up", async || {
            ensure!(
                self.namespace.list("Pod", "dragonflydb.io/job-of").await?.is_empty(),
                "a Job is left"
            );
            for claim in
                self.namespace.list("PersistentVolumeClaim", &format!("app={}", self.name)).await?
            {
                let volume =
                    self.namespace.volume(claim["metadata"]["name"].as_str().unwrap()).await?;
                for file in std::fs::read_dir(volume)? {
                    let name = file?.file_name();
                    ensure!(!name.to_string_lossy().starts_with('_'), "{name:?} is left");
                }
            }
            Ok(())
        })
        .await
    }
}

impl Run {
    pub fn named(namespace: &Namespace, kind: &'static str, name: &str) -> Self {
        Self { namespace: namespace.clone(), kind, name: name.into() }
    }

    pub async fn status(&self) -> Result<RunStatus> {
        Ok(serde_json::from_value(
            self.namespace.get(self.kind, &self.name).await?["status"].take(),
        )?)
    }

    pub async fn await_status(
        &self,
        what: &str,
        holds: impl Fn(&RunStatus) -> bool,
    ) -> Result<RunStatus> {
        eventually(&format!("{} {what}", self.name), async || {
            let status = self.status().await?;
            ensure!(holds(&status), "{:?}: {}", status.phase, status.message());
            Ok(status)
        })
        .await
    }

    /// Waits for its end, which must have this reason.
    pub async fn ends(&self, reason: &str) -> Result<RunStatus> {
        let status = self.await_status("has ended", RunStatus::is_finished).await?;
        let found = &status.progress().context("it has no condition")?.reason;
        ensure!(
            found == reason,
            "{} ended with {found}, not {reason}: {}",
            self.name,
            status.message()
        );
        Ok(status)
    }

    /// Gives the backup's id.
    pub async fn completes(&self) -> Result<String> {
        Ok(self.ends("Complete").await?.backup.context("it names no backup")?.id)
    }
}
