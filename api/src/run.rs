//! `DragonflyBackup` and `DragonflyRestore`. Each runs once, as a Job does.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BackupStorage, RestoreSource, Slots, condition};

/// A request for one backup.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "dragonflydb.io",
    version = "v1alpha1",
    kind = "DragonflyBackup",
    shortname = "dfbackup",
    namespaced,
    status = "RunStatus",
    doc = "One backup of a Dragonfly to its bucket. Deleting this leaves the files there.",
    printcolumn = r#"{"name": "Instance", "type": "string", "jsonPath": ".spec.instance"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Id", "type": "string", "jsonPath": ".status.backup.id"}"#,
    printcolumn = r#"{"name": "Keys", "type": "integer", "jsonPath": ".status.backup.keys"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Complete\")].message"}"#
)]
pub struct DragonflyBackupSpec {
    /// A Dragonfly or DragonflyCluster in this namespace that has a bucket.
    #[schemars(length(min = 1, max = 63))]
    pub instance: String,
}

/// A request for one restore.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "dragonflydb.io",
    version = "v1alpha1",
    kind = "DragonflyRestore",
    shortname = "dfrestore",
    namespaced,
    status = "RunStatus",
    doc = "Replaces a Dragonfly's data with a backup's, or tests that backup.",
    printcolumn = r#"{"name": "Instance", "type": "string", "jsonPath": ".spec.instance"}"#,
    printcolumn = r#"{"name": "Phase", "type": "string", "jsonPath": ".status.phase"}"#,
    printcolumn = r#"{"name": "Test", "type": "boolean", "jsonPath": ".spec.test"}"#,
    printcolumn = r#"{"name": "Id", "type": "string", "jsonPath": ".status.backup.id"}"#,
    printcolumn = r#"{"name": "Keys", "type": "integer", "jsonPath": ".status.backup.keys"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Complete\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct DragonflyRestoreSpec {
    /// A Dragonfly or DragonflyCluster in this namespace.
    #[schemars(length(min = 1, max = 63))]
    pub instance: String,
    /// The instance's name again, since all of its data is replaced. A test needs none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 63))]
    pub confirm: Option<String>,
    /// What to restore, with the fields of `spec.bootstrap`. Unset, it is the newest backup.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<RestoreSource>,
    /// Loads it into a pod of its own, and leaves the instance alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub test: bool,
    /// Does not back the present data up first.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skip_safety_backup: bool,
}

/// How far a backup or a restore has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RunStatus {
    /// `Pending`; `Saving` and `Uploading`, or `Downloading`, `SafetyBackup` and `Loading`; then
    /// `Complete` or `Failed`. A backup that retention has deleted is `Expired`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<Phase>,
    /// `Complete`, whose message says what is going on, and `Failed`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The backup that was made or chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupInfo>,
    /// Where that is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<BackupStorage>,
    /// The UID of the instance for which it was begun.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_uid: Option<String>,
    /// The pod that saves or loads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pod: Option<String>,
    /// A restore's `DragonflyBackup` of the data that it replaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub safety_backup: Option<String>,
    /// The epoch of the instance's record in which a restore may begin to load.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch: Option<i64>,
    /// When it became complete, or failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    /// Its files are still to be taken off the pod's volume, and old backups to be deleted.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub cleanup_due: bool,
    /// Why that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cleanup_error: Option<String>,
}

#[expect(missing_docs, reason = "the schema would take them in place of the field's own")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Phase {
    Pending,
    Saving,
    Uploading,
    Downloading,
    SafetyBackup,
    Loading,
    Complete,
    Failed,
    Expired,
}

impl RunStatus {
    /// Whether it has its outcome.
    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Some(Phase::Complete | Phase::Failed | Phase::Expired))
    }

    /// The `Complete` condition, which says what is going on or what went wrong.
    pub fn progress(&self) -> Option<&Condition> {
        self.conditions.iter().find(|found| found.type_ == condition::COMPLETE)
    }

    /// That condition's message.
    pub fn message(&self) -> &str {
        self.progress().map_or("", |found| &found.message)
    }
}

/// One backup, as its manifest describes it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BackupInfo {
    /// The time at which it was begun, and a suffix.
    pub id: String,
    /// Its folder below the storage's URL: namespace, instance, the instance's UID, and the id.
    pub folder: String,
    /// When it was begun. It has every write that was acknowledged before it was requested.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    /// How many keys were saved. Of an RDB file that is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keys: Option<i64>,
    /// How many of them a restore must find. The others may have expired.
    pub least_keys: i64,
    /// The size of its files.
    pub bytes: i64,
    /// The memory that the server used, in bytes.
    pub used_memory: i64,
    /// The version of that server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_version: Option<String>,
    /// How many shards the backup of a cluster has.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<i32>")]
    pub shards: Option<usize>,
    /// Their slots. A very long list is only in the manifest.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slots: Vec<Slots>,
}

/// The latest of an instance's backups and tests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BackupsStatus {
    /// The newest complete backup. Safety backups do not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last: Option<LastRun>,
    /// The last that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_failure: Option<LastRun>,
    /// The last test that loaded a backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_test: Option<LastRun>,
    /// The last test that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_test_failure: Option<LastRun>,
}

/// A backup or a test that has ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LastRun {
    /// Its resource's name.
    pub name: String,
    /// The backup's id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// When it ended.
    pub time: Time,
    /// What came of it.
    pub message: String,
}
