//! One picture of a cluster.

use std::sync::Arc;

use dragonfly_api::{Migration, SlotMap, Slots};

#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub uid: String,
    /// In milliseconds since 1970.
    pub time: i64,
    pub wanted: usize,
    /// The one in the status. It may be missing, old, or from another cluster.
    pub map: Option<SlotMap>,
    /// By number, up to the last that has a `Dragonfly` or a PVC.
    pub shards: Vec<Shard>,
    /// The map of the backup that the shards start with.
    pub restored: Vec<Slots>,
    pub is_paused: bool,
    /// A rollout, a backup or a restore is under way, so no migration begins.
    pub is_busy: bool,
    /// The value of the `rebalance` annotation.
    pub rebalance: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Shard {
    pub exists: bool,
    /// It is Ready and up to date.
    pub is_settled: bool,
    /// That of its record, which rises when a change of master is begun. It is 0 before the first.
    pub epoch: i64,
    /// A handover or a failover has been begun.
    pub has_successor: bool,
    /// The UID of the pod that has its data: the master, or the successor of one that has failed.
    pub leader: Option<String>,
    /// The id of the recorded master's process.
    pub process: Option<String>,
    /// Those that answer, and are not loading.
    pub servers: Vec<Server>,
    /// One for its `Dragonfly` and for each PVC: the copy of the map there.
    pub copies: Vec<Option<Arc<SlotMap>>>,
    /// What the leader was lately counted to hold.
    pub usage: Option<Arc<[SlotUsage]>>,
}

/// A slot that has keys.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SlotUsage {
    pub slot: u16,
    pub keys: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Server {
    /// Its pod's.
    pub uid: String,
    /// Its own on a master, and otherwise its master's.
    pub replid: String,
    pub is_master: bool,
    /// It runs in cluster mode, which an instance that becomes the first shard does not yet.
    pub is_sharded: bool,
    /// The slots that its config gives its shard. A process starts with no config.
    pub slots: Option<Slots>,
    /// The map that it is known to have, with today's addresses and no migration.
    pub map: Option<Vec<Slots>>,
    pub job: Option<Job>,
    /// As a migration's target, it refuses the last step.
    pub is_held: bool,
    pub keys: u64,
    /// Those in the slots that are moving, if [`Observed::counts_moving_keys`] and it has no job.
    pub moving_keys: Option<u64>,
    pub used_memory: u64,
    pub max_memory: u64,
}

/// A server's own side of a migration.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub is_incoming: bool,
    /// The shard at the other end.
    pub peer: usize,
    pub slots: Slots,
    pub state: JobState,
    /// The source's last, which outlives a later attempt.
    pub error: Option<String>,
    pub keys: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobState {
    Copying,
    /// The source has sent every key, and the target has refused the last step.
    Copied,
    Finished,
    OutOfMemory,
}

impl Observed {
    /// The status, the shards and the PVCs each hold the map, and any can be wiped or rewound.
    pub fn latest_map(&self) -> Option<&SlotMap> {
        self.latest_copy().into_iter().chain(&self.map).max_by_key(|map| (map.version, map.epoch))
    }

    /// Whether the shard's leader is to be asked, which takes a row for each slot.
    pub fn counts_moving_keys(&self, migration: &Migration, shard: usize) -> bool {
        let target = self.shard(migration.target.shard);
        let has_changed =
            target.has_successor || target.process.as_ref() != Some(&migration.target.process);
        migration.involves(shard) && (shard != migration.owner() || has_changed)
    }

    pub(super) fn latest_copy(&self) -> Option<&SlotMap> {
        let copies = self.shards.iter().flat_map(|shard| &shard.copies).flatten();
        copies.map(Arc::as_ref).max_by_key(|map| (map.version, map.epoch))
    }

    pub(super) fn shard(&self, number: usize) -> &Shard {
        static NONE: std::sync::LazyLock<Shard> = std::sync::LazyLock::new(Shard::default);
        self.shards.get(number).unwrap_or(&NONE)
    }

    pub(super) fn leaders(&self) -> impl Iterator<Item = (usize, &Server)> {
        self.shards.iter().enumerate().filter_map(|(at, shard)| Some((at, shard.leader()?)))
    }
}

impl Shard {
    /// None too for a process that has restarted, until it is elected again.
    pub fn leader(&self) -> Option<&Server> {
        let server = self.servers.iter().find(|it| Some(&it.uid) == self.leader.as_ref())?;
        let is_successor = self.has_successor && (!server.is_master || server.slots.is_some());
        (self.is_recorded(server) || is_successor).then_some(server)
    }

    pub(super) fn is_recorded(&self, server: &Server) -> bool {
        server.is_master && Some(&server.replid) == self.process.as_ref()
    }
}

impl Server {
    pub(super) fn is_in(&self, state: &JobState) -> bool {
        self.job.as_ref().is_some_and(|job| job.state == *state)
    }

    /// A second attempt flushes the target, which goes on saying that it has every key.
    pub(super) fn has_lost_link(&self) -> bool {
        self.job.as_ref().is_some_and(|job| job.error.is_some())
    }

    pub(super) fn keys_of_migration(&self) -> Option<u64> {
        self.job.as_ref().map(|job| job.keys).or(self.moving_keys)
    }
}

impl Job {
    pub(super) fn is_part_of(&self, migration: &Migration, shard: usize) -> bool {
        let ends = if self.is_incoming { (self.peer, shard) } else { (shard, self.peer) };
        self.slots == migration.slots && ends == (migration.source.shard, migration.target.shard)
    }
}
