//! What the operator reports, and the record that it keeps.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BackupsStatus, Binding};

/// The observed state of an instance. It can be rebuilt from the servers at any time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DragonflyStatus {
    /// `ResourcesCreated` until a new instance is first whole, `RollingUpdate` while outdated pods
    /// are being replaced, `Ready` while the Service leads to a master, and otherwise `Configuring`.
    /// The condition `Ready` also needs every replica.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    /// Never set. Older releases of the Go operator stored it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub is_rolling_update: Option<bool>,
    /// The `metadata.generation` that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// The name of the master's pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub master: Option<String>,
    /// How many pods there are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<i32>,
    /// How many pods were made from the current spec, and since the last requested restart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub updated_replicas: Option<i32>,
    /// The pods' label selector, for autoscalers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<String>,
    /// How many pods are Ready and hold the data, the master included.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ready_replicas: Option<i32>,
    /// Each pod's role and sync state.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<PodState>,
    /// The last five changes of master, newest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub master_changes: Vec<MasterChange>,
    /// The newest snapshot that a running pod was seen to save.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_snapshot: Option<LastSnapshot>,
    /// The last `dragonflydb.io/snapshot` request that was dealt with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshot_request: Option<Request>,
    /// The latest backups, and tests of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub backups: Option<BackupsStatus>,
    /// The last time that a server was killed for exceeding its memory limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_oom_kill: Option<OomKill>,
    /// The Secret of `spec.connectionSecret`, once it exists.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub binding: Option<Binding>,
    /// While the admin port needs no password: who can reach it, and how to close it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub admin_port_warning: Option<String>,
    /// `Ready`, `Available`, `SpecApplied`, `UpToDate`, `Protected`, `Configured`, `Secured`,
    /// `Sized`, `Snapshots`, `Backups` and `Permitted`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
    /// The operator's record of who is master. It is written before each change of master.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub record: Option<Record>,
    /// The term of the last operator that took the Lease early and acted on this instance. An
    /// operator with a lower one stops.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub term: Option<i64>,
}

impl DragonflyStatus {
    /// The condition of the given type.
    pub fn condition(&self, type_: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }

    /// Whether that condition is true.
    pub fn holds(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(|condition| condition.status == "True")
    }

    /// Whether the instance has ever had a master.
    pub fn has_served(&self) -> bool {
        self.record.as_ref().is_some_and(|record| record.master.is_some())
    }
}

/// One pod's part in the instance.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PodState {
    /// The pod's name.
    pub name: String,
    /// `master` or `replica`. Absent while the pod is neither.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// `Synced` (the master too), `Syncing`, `Disconnected` (it follows the master but has no
    /// link), `Detached` (it does not follow the master), `Loading`, `Down` or `Unreachable`.
    pub sync: String,
    /// The users, files and settings that it does not have yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub behind: Vec<String>,
    /// The `maxmemory` that its server has, in bytes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub maxmemory: Option<i64>,
    /// How many threads its server has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threads: Option<i32>,
}

/// Who is master, and who is about to be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Record {
    /// Rises with each change of master, begun or called off.
    pub epoch: i64,
    /// The master's pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub master: Option<PodId>,
    /// The `master_replid` of the master, then those of the masters before it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lineage: Vec<String>,
    /// The pod that is being promoted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub successor: Option<PodId>,
    /// The successor is promoted only once the master is fenced.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub handover: bool,
    /// The UIDs of the replicas that may follow the successor before it is recorded as the master.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub siblings: Vec<String>,
    /// The UIDs of the pods whose copy was falling behind when the master was last seen.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub behind: Vec<String>,
    /// The pods that a cold start gave up waiting for. If they turn up with data that may be
    /// better, it is not overwritten.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub passed_over: Vec<String>,
    /// The last `dragonflydb.io/switchover` request that was dealt with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub switchover: Option<Request>,
    /// Which copy the last cold start chose, and why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cold_start: Option<ColdStart>,
    /// The pods' data is a copy of an outside master's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub standby: bool,
    /// The last restore that began to load.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restore: Option<RecordedRestore>,
}

/// A restore, as the election needs to know it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RecordedRestore {
    /// That of the `DragonflyRestore`.
    pub uid: String,
    /// The pod that loads. Until the restore has ended, it is no copy of the instance's data.
    pub pod: String,
    /// That pod has become the master, unless there is an `error`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ended: bool,
    /// Why it failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// The copy that was chosen when no master ran.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ColdStart {
    /// The pod that had it.
    pub pod: String,
    /// Why it won: `NewestSnapshot`, `LastMaster`, `MostKeys`, `OnlyCopy` or `NoData`.
    pub basis: Basis,
    /// How many keys it had.
    pub keys: i64,
    /// When its snapshot was begun, in Unix time, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved_at: Option<i64>,
    /// The pod that had been master before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_master: Option<String>,
}

#[expect(missing_docs, reason = "the schema would take them in place of the field's own")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Basis {
    NewestSnapshot,
    LastMaster,
    MostKeys,
    OnlyCopy,
    NoData,
}

/// One change of master.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct MasterChange {
    /// When it was begun.
    pub time: Time,
    /// The pod that had been master.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The pod that became master.
    pub to: String,
    /// `died`, `unreachable`, `hung`, `unready`, `terminating`, `rollout`, `scale_down`,
    /// `switchover`, `cold_start`, `late_data`, `data_lost`, `standby_ended`, `restore` or `chosen`.
    pub cause: String,
}

/// One server that ran out of memory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OomKill {
    /// Its pod.
    pub pod: String,
    /// When it ended.
    pub time: Time,
}

/// One saved snapshot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LastSnapshot {
    /// The pod that saved it.
    pub pod: String,
    /// When it was begun.
    pub time: Time,
    /// Its path or URL.
    pub file: String,
}

/// A request that was made by an annotation, and what came of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Request {
    /// The annotation's value.
    pub request: String,
    /// False if it was refused, or failed. An event says why.
    pub done: bool,
}

/// One pod. Names are reused, so the UID decides.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PodId {
    /// The pod's name.
    pub name: String,
    /// The pod's UID.
    pub uid: String,
}

/// The values of `status.phase`, which are the Go operator's.
pub mod phase {
    /// A new instance has not yet been whole.
    pub const RESOURCES_CREATED: &str = "ResourcesCreated";
    /// The Service leads to a master, or the condition `Ready` is true.
    pub const READY: &str = "Ready";
    /// Outdated pods are being replaced.
    pub const ROLLING_UPDATE: &str = "RollingUpdate";
    /// Anything else.
    pub const CONFIGURING: &str = "Configuring";
}

/// The types of `status.conditions`. For each of an instance's, `True` is good.
pub mod condition {
    /// The master serves and every replica is synced.
    pub const READY: &str = "Ready";
    /// Writes through the Service are served.
    pub const AVAILABLE: &str = "Available";
    /// The owned objects are as the spec asks.
    pub const SPEC_APPLIED: &str = "SpecApplied";
    /// Every pod was made from the current spec.
    pub const UP_TO_DATE: &str = "UpToDate";
    /// The pods have everything that the guarantees need.
    pub const PROTECTED: &str = "Protected";
    /// Every pod has its users, password, certificates and settings.
    pub const CONFIGURED: &str = "Configured";
    /// Nothing undermines the password. Only instances that have one have this.
    pub const SECURED: &str = "Secured";
    /// Each server refuses writes before its pod runs out of memory.
    pub const SIZED: &str = "Sized";
    /// Snapshots load and save. Only instances that keep them have this.
    pub const SNAPSHOTS: &str = "Snapshots";
    /// The last backup, and the last test of one, worked. Only instances with `spec.backup` have this.
    pub const BACKUPS: &str = "Backups";
    /// Each shard of a cluster has its share of the slots, and none are moving.
    pub const BALANCED: &str = "Balanced";
    /// A backup or a restore has worked.
    pub const COMPLETE: &str = "Complete";
    /// A backup or a restore has ended, and not worked.
    pub const FAILED: &str = "Failed";
    /// The operator has the rights and the CRDs that it needs. It is there only while some lack.
    pub const PERMITTED: &str = "Permitted";
}
