//! What the operator asks of a Job, in its argument, and what it gets back as the termination message.
//! A Job can outlast an upgrade of the operator, so an [`Outcome`] may only gain optional fields.

use std::fmt;
use std::ops::RangeInclusive;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{BackupChoice, BackupInfo, BackupRetention, BackupStorage, Slots};

/// The variable that has the endpoint's CA.
pub const CA_VARIABLE: &str = "BUCKET_CA";
/// Begins the name of a backup's files on a pod's volume. No snapshot's name does, so no server
/// loads them at its start.
pub const BACKUP_PREFIX: &str = "_backup-";
/// The same for a restore.
pub const RESTORE_PREFIX: &str = "_restore-";
/// Ends the id of a backup that a restore made of the data which it replaced.
pub const SAFETY_SUFFIX: &str = "-safety";

/// One Job's work.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    /// The bucket.
    pub storage: BackupStorage,
    /// The path with which the names of its files on the volume begin.
    pub stem: String,
    /// What to do with them.
    pub action: Action,
}

/// What a Job does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Action {
    /// Stores the files, and then their manifest.
    Upload(BackupInfo),
    /// Fetches the files and checks them.
    Download(Download),
    /// The same, and then has the pod's own server load them.
    Test(Download),
    /// Takes the files off the volume.
    Clean(Option<Prune>),
}

/// What to fetch.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Download {
    /// Which.
    pub selection: Selection,
    /// That of the server which is to load it.
    pub maxmemory: Option<i64>,
    /// As in [`BackupChoice`].
    pub allow_fewer_keys: bool,
    /// The shard to fetch, of a cluster's backup.
    #[serde(default)]
    pub shard: Option<usize>,
    /// The slot map that it must have been made with, unless this is empty.
    #[serde(default)]
    pub slots: Vec<Slots>,
}

/// The folder of one shard, inside that of a cluster's backup.
pub fn shard_folder(number: usize, shards: usize) -> String {
    format!("shard-{number}-of-{shards}")
}

/// Picks one thing in a bucket.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Selection {
    /// The file that the URL names.
    Rdb,
    /// The backup in this folder.
    Folder(String),
    /// The newest that fits, for the instance of this `namespace/name`.
    Newest(Box<BackupChoice>, String),
}

/// Deletes old backups.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Prune {
    /// The instance's own.
    pub folder: String,
    /// The limits.
    pub retention: BackupRetention,
    /// The id of the last that a test has loaded, which stays.
    pub proven: Option<String>,
}

/// What came of a [`Task`].
pub type Outcome = Result<Report, Failure>;

/// What a Job has done.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// What it has stored or fetched.
    pub backup: Option<BackupInfo>,
    /// The ids of the backups that it has deleted.
    pub pruned: Vec<String>,
}

/// Why a backup or a restore cannot go on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    /// For the condition.
    pub reason: String,
    /// The cause and the fix.
    pub message: String,
}

impl Failure {
    /// For the backup of an instance in a cluster, or the reverse.
    pub fn other_kind(is_for_cluster: bool) -> Self {
        let cure = match is_for_cluster {
            true => {
                "That is not the backup of a cluster. Restore it into a Dragonfly, and name that in a new cluster's spec.firstShard."
            }
            false => "That is the backup of a cluster. Restore it into a DragonflyCluster.",
        };
        Self::new("OtherKind", cure)
    }

    /// From its two fields.
    pub fn new(reason: &str, message: impl Into<String>) -> Self {
        Self { reason: reason.into(), message: message.into() }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// How an id begins. Ids sort by it.
pub fn id_time(time: Timestamp) -> String {
    time.strftime("%Y%m%dT%H%M%SZ").to_string()
}

impl BackupInfo {
    /// The file to load, once it has been fetched to `stem`.
    pub fn file(&self, stem: &str) -> String {
        format!("{stem}{}", if self.folder.is_empty() { ".rdb" } else { "-summary.dfs" })
    }

    /// How many keys a server must have once it has loaded all of it.
    pub fn expected_keys(&self) -> RangeInclusive<u64> {
        self.least_keys.unsigned_abs()..=self.keys.map_or(u64::MAX, i64::unsigned_abs)
    }
}

/// Says what is wrong if a server has `found` keys after a load.
pub fn check_keys(expected: &RangeInclusive<u64>, found: u64) -> Result<(), String> {
    let (least, saved) = (expected.start(), expected.end());
    expected.contains(&found).then_some(()).ok_or_else(|| {
        format!("it has {found} keys, but {saved} were saved, of which {least} do not expire. If the rest have expired in some other way, set allowFewerKeys")
    })
}
