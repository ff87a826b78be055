//! The record of which shard has which slots.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Slots;

/// The [`SlotMap::version`] that this release reads and writes.
pub const SLOT_MAP_VERSION: i32 = 1;

/// It is written before any server is told.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct SlotMap {
    /// That of the format, which is 1.
    pub version: i32,
    /// Rises with each change. A map that is made from what the servers hold starts at the time, in
    /// milliseconds.
    pub epoch: i64,
    /// The UID of the cluster for which it was checked against the servers.
    pub uid: String,
    /// Each shard's slots, in the shards' order.
    pub slots: Vec<Slots>,
    /// The number of shards over which they were last spread. It is 0 until that has ended.
    #[schemars(with = "i32")]
    pub spread_over: usize,
    /// The slots that are moving.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub migration: Option<Migration>,
    /// The last `dragonflydb.io/rebalance` request that was dealt with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rebalanced: Option<String>,
}

impl SlotMap {
    /// Those of one shard.
    pub fn slots_of(&self, shard: usize) -> Slots {
        self.slots.get(shard).cloned().unwrap_or_default()
    }

    /// Whether each slot has exactly one shard, and a migration's slots are where its phase says.
    pub fn is_whole(&self) -> bool {
        let all = self.slots.iter().fold(Slots::default(), |all, slots| &all | slots);
        let count: usize = self.slots.iter().map(Slots::len).sum();
        let is_owned = |it: &Migration| {
            let are_shards = it.source.shard != it.target.shard
                && it.source.shard.max(it.target.shard) < crate::limits::SHARDS;
            are_shards && (&it.slots - &self.slots_of(it.owner())).is_empty()
        };
        all == Slots::all()
            && count == all.len()
            && self.slots.len() <= crate::limits::SHARDS
            && self.migration.as_ref().is_none_or(is_owned)
    }
}

/// One of Dragonfly's slot migrations.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Migration {
    /// Which.
    pub slots: Slots,
    /// Where they come from.
    pub source: MigrationEnd,
    /// Where they go.
    pub target: MigrationEnd,
    /// `Copying`, `Finalizing` and `Closing`. One that fails ends with `Cancelling`, after
    /// `Stopping` if it was finalizing.
    pub phase: MigrationPhase,
}

impl Migration {
    /// The shard that the map gives its slots to.
    pub fn owner(&self) -> usize {
        if self.phase == MigrationPhase::Closing { self.target.shard } else { self.source.shard }
    }

    /// Whether the shard is its source or its target.
    pub fn involves(&self, shard: usize) -> bool {
        self.source.shard == shard || self.target.shard == shard
    }
}

/// A master that takes part in a migration. No other process is told of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MigrationEnd {
    /// Its shard's number.
    #[schemars(with = "i32")]
    pub shard: usize,
    /// Its `master_replid`.
    pub process: String,
    /// The epoch of its shard's record.
    pub epoch: i64,
}

#[expect(missing_docs, reason = "the schema would take them in place of the field's own")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum MigrationPhase {
    Copying,
    Finalizing,
    Stopping,
    Closing,
    Cancelling,
}

impl MigrationPhase {
    /// The last step may have been taken, and its outcome is not recorded yet.
    pub fn is_undecided(self) -> bool {
        matches!(self, Self::Finalizing | Self::Stopping)
    }

    /// It is recorded which shard keeps the slots.
    pub fn is_decided(self) -> bool {
        matches!(self, Self::Closing | Self::Cancelling)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read_as_it_was_written() {
        let text = r#"{"version":1,"epoch":7,"uid":"u","slots":["0-9,12-16383","10-11"],"spreadOver":0,"migration":{"slots":"12","source":{"shard":0,"process":"a","epoch":1},"target":{"shard":1,"process":"b","epoch":2},"phase":"Copying"},"rebalanced":"r"}"#;
        let map: SlotMap = serde_json::from_str(text).unwrap();
        assert!(map.is_whole());
        assert_eq!(serde_json::to_string(&map).unwrap(), text);
    }
}
