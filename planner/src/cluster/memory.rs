//! What is kept between a cluster's passes. Losing it lengthens a wait, and does no other harm.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Cancellation, Cause, JobState, Observed, Step};

/// For a migration's last step, as set on both servers.
pub const FINALIZATION_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Since {
    /// The map has this epoch.
    Epoch(i64),
    /// In this epoch, the target has been seen held, or with every key sent.
    Held(i64),
    Copied(i64),
    /// A shard has this many keys in moving slots that are not its own.
    Leftover(usize, u64),
    /// The shard has no slots.
    Empty(usize),
    /// No shard's leader has a config.
    Cold,
}

#[derive(Clone, Debug, Default)]
pub struct Memory {
    now: Duration,
    started: BTreeMap<Since, Duration>,
    /// The epoch whose `Secure`, `CatchUp` or `Save` is done. Each phase has at most one of them.
    pub(super) secured: Option<i64>,
    cancelled: Option<(Cancellation, Duration)>,
}

impl Memory {
    /// Takes in an observation made at `now`, on any monotonic clock.
    pub fn advance(&mut self, now: Duration, seen: &Observed) {
        let is_cold = seen.leaders().all(|(_, leader)| leader.slots.is_none());
        let has_leader = seen.leaders().next().is_some();
        let mut holding = Vec::from_iter((is_cold && has_leader).then_some(Since::Cold));
        if let Some(map) = seen.latest_map() {
            holding.push(Since::Epoch(map.epoch));
            let empty = (0..seen.shards.len()).filter(|at| map.slots_of(*at).is_empty());
            holding.extend(empty.map(Since::Empty));
            for (at, leader) in seen.leaders() {
                holding.extend(leader.moving_keys.map(|keys| Since::Leftover(at, keys)));
                if map.migration.as_ref().is_some_and(|it| it.target.shard == at) {
                    holding.extend(leader.is_held.then_some(Since::Held(map.epoch)));
                    let is_copied = leader.is_in(&JobState::Copied);
                    holding.extend(is_copied.then_some(Since::Copied(map.epoch)));
                }
            }
            // A slow server is missing from most observations, and its wait would never end.
            let is_missing = |at| seen.shard(at).leader().is_none();
            let target = map.migration.as_ref().map(|it| it.target.shard);
            let goes_on = |since: &&Since| match **since {
                Since::Leftover(at, _) => target.is_some() && is_missing(at),
                Since::Copied(epoch) => epoch == map.epoch && target.is_some_and(is_missing),
                _ => false,
            };
            holding.extend(self.started.keys().filter(goes_on).cloned());
        }
        let start = |since: Since| {
            let started = self.started.get(&since).copied().unwrap_or(now);
            (since, started)
        };
        (self.now, self.started) = (now, holding.into_iter().map(start).collect());
    }

    /// Takes in a step that has worked, of a plan for the map of `epoch`.
    pub fn note(&mut self, step: &Step, epoch: i64) {
        match step {
            Step::Secure | Step::CatchUp | Step::Save(_) => self.secured = Some(epoch),
            Step::Flush(_) => self.started.retain(|since, _| !matches!(since, Since::Leftover(..))),
            Step::Record(_, Some(Cause::Cancelled(why))) => self.cancelled = Some((*why, self.now)),
            _ => {}
        }
    }

    pub(super) fn lasted(&self, since: Since, length: Duration) -> bool {
        self.started.get(&since).is_some_and(|started| self.now >= *started + length)
    }

    /// Why the last migration was cancelled, while it is too early for the next.
    pub(super) fn backs_off(&self) -> Option<Cancellation> {
        let (why, when) = self.cancelled?;
        let seconds = match why {
            // The target has refused its own clients' writes meanwhile.
            Cancellation::OutOfMemory => 300,
            Cancellation::NotFinalized | Cancellation::LinkFailed => 5,
            _ => 0,
        };
        (self.now < when + Duration::from_secs(seconds)).then_some(why)
    }
}
