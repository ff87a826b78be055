//! Backups in a bucket: where they go, for how long, and which one to restore.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::{LocalObjectReference, ResourceRequirements, SecretKeySelector};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The fields of `spec.backup`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    /// Where they go. Many instances can share one path.
    pub storage: BackupStorage,
    /// When to back up, in UTC, as five cron fields or a name such as `@daily`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub schedule: Option<String>,
    /// When to load the newest backup into a pod of its own, to prove that it can be restored.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub test_schedule: Option<String>,
    /// A backup is deleted once it is past either limit. Unset, none is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention: Option<BackupRetention>,
}

/// A path in a bucket, and how to get at it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackupStorage {
    /// `s3://bucket/path`, `gs://bucket/path` or `az://container/path`.
    #[schemars(length(max = 512))]
    pub url: String,
    /// The store's address, with `http://` or `https://`, if it is not the cloud's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub endpoint: Option<String>,
    /// The S3 region. Unset, it is `AWS_REGION` or else `us-east-1`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// A Secret whose keys become variables, such as `AWS_ACCESS_KEY_ID`. Unset, the pod's identity
    /// is used.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_secret: Option<LocalObjectReference>,
    /// The Secret key with the CA of the endpoint's certificate, as PEM.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_secret: Option<SecretKeySelector>,
    /// Options for the pods that talk to the bucket.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<JobOptions>,
}

/// Options for a Job's pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct JobOptions {
    /// Their service account. Unset, it is that of the instance's pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service_account_name: Option<String>,
    /// Their labels, as for a NetworkPolicy or Azure's workload identity.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Replaces the requests of 100m and 64Mi, and the limit of 256Mi.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<ResourceRequirements>,
}

/// How many backups stay, and for how long.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BackupRetention {
    /// How many to keep.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub count: Option<i32>,
    /// How long to keep them, in hours, days or weeks: `12h`, `30d`, `8w`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 8))]
    pub max_age: Option<String>,
}

impl BackupRetention {
    /// The length of `maxAge`, if it is set and can be read.
    pub fn age(&self) -> Option<Duration> {
        let text = self.max_age.as_ref()?;
        [('h', 1), ('d', 24), ('w', 24 * 7)].into_iter().find_map(|(unit, hours)| {
            let number: u32 = text.strip_suffix(unit)?.parse().ok()?;
            Some(Duration::from_secs(u64::from(number) * hours * 3600))
        })
    }
}

/// The data to restore. Set at most one field.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RestoreSource {
    /// A backup. With no field of its own, it is the instance's newest in `spec.backup.storage`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupChoice>,
    /// An RDB file of Redis, Valkey or Dragonfly, which `url` names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rdb: Option<BackupStorage>,
}

impl RestoreSource {
    /// Whether a load may end with fewer keys than the backup has.
    pub fn allows_fewer_keys(&self) -> bool {
        self.backup.as_ref().is_some_and(|choice| choice.allow_fewer_keys)
    }

    /// The backup that this has led one shard to, for the others.
    pub fn resolved(&self, storage: &BackupStorage, id: &str) -> Self {
        let choice = BackupChoice {
            storage: Some(storage.clone()),
            id: Some(id.into()),
            allow_fewer_keys: self.allows_fewer_keys(),
            ..Default::default()
        };
        Self { backup: Some(choice), rdb: None }
    }
}

/// One backup: by `name`, or else the newest in the bucket that fits the other fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BackupChoice {
    /// A `DragonflyBackup` in this namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Where to look. Unset, it is `spec.backup.storage`. Nothing is written there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<BackupStorage>,
    /// Whose backup, as `name` or `namespace/name`. Unset, it is this instance's, or with `storage`
    /// that of the only instance there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance: Option<String>,
    /// The backup's id, which is the name of its folder.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// Only one that was begun before this time, such as `2026-03-01T12:00:00Z`.
    #[serde(skip_serializing_if = "Option::is_none")]
    // With the format date-time, CEL finds an unchanged spec unequal to itself.
    #[schemars(with = "Option<String>", length(max = 40))]
    pub before: Option<Time>,
    /// Accepts fewer keys than were saved, as when the fields of many hashes have expired since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_fewer_keys: bool,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_age_has_no_unit_that_could_be_minutes_or_months() {
        let hours = |text: &str| {
            let age = BackupRetention { max_age: Some(text.into()), count: None }.age();
            age.map(|age| age.as_secs() / 3600)
        };
        assert_eq!(["12h", "30d", "2w"].map(hours), [12, 720, 336].map(Some));
        assert_eq!(["6m", "30", "-1d", "d"].map(hours), [None; 4]);
    }
}
