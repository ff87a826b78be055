//! What a decision about a cluster returns.

use dragonfly_api::{SlotMap, Slots};

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// They are independent, and each is safe to repeat.
    pub steps: Vec<Step>,
    pub verdict: Verdict,
    /// The UIDs of the pods that may be opened or promoted, since they have their shard's slots.
    pub cleared: Vec<String>,
    /// The shards that must exist.
    pub needed: Vec<usize>,
}

/// Pods are named by their shard and UID.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Store the map by compare-and-swap. No plan has another step beside it.
    Record(SlotMap, Option<Cause>),
    /// Store its copy on the shard and its PVCs.
    Copy(usize),
    /// Find what each slot holds on the shard's leader.
    Count(usize),
    /// Send the map with no migration. **A master deletes the keys of every slot that it loses.**
    Push(usize, String),
    /// Hold the target, and send it the map with the migration.
    OpenTarget,
    OpenSource,
    /// Make the target refuse the migration's last step, or allow that.
    Hold(bool),
    /// Wait for the target's replicas to have all that it has, and have each of its pods save.
    Secure,
    /// The same, with no save.
    CatchUp,
    /// Delete what the shard's master has of the moving slots, which are not its own.
    Flush(usize),
    /// Have the shard's replicas and snapshots lose the keys that its master has deleted.
    Save(usize),
    Remove(usize),
}

/// A change of the map that people will ask about.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// The servers were asked.
    Rebuilt,
    Begun,
    Moved,
    Cancelled(Cancellation),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cancellation {
    MasterChanged,
    /// It is paused, or the target is no longer wanted.
    NotWanted,
    OutOfMemory,
    LinkFailed,
    NotFinalized,
    TargetLostData,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Balanced,
    /// Slots are moving, or about to.
    Moving,
    Waiting(Wait),
    /// No server is sent a map.
    Unknown(Doubt),
}

/// Why slots that should move do not.
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    Paused,
    Busy,
    /// For this shard's master, or for it to be settled.
    Shard(usize),
    /// The last migration was cancelled.
    Retry(Cancellation),
    /// The bytes that the target would use.
    NoRoom {
        source: usize,
        target: usize,
        needed: u64,
    },
    /// Clients get time to hear that this shard is empty.
    Removal(usize),
    /// It has no slots, but it has keys.
    NotEmpty(usize),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    /// The masters of these shards have yet to say what they hold.
    Unasked(Vec<usize>),
    /// More than one shard has these slots or keys in them, and nothing tells which is right.
    Contested(Slots),
    /// A later operator wrote the map, in this version of the format.
    Version(i32),
}
