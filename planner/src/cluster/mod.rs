//! Which shard has which slots, and how they move. Who is each shard's master is not decided here:
//! the map names the shards' Services, so a failover does not change it.
//!
//! A map is also a delete command. So it is recorded before it is sent, and none is sent while the
//! servers contradict it.

mod balance;
mod clearance;
mod memory;
mod migration;
mod observed;
mod plan;
mod rebuild;
#[cfg(test)]
mod tests;

use std::time::Duration;

use dragonfly_api::{MigrationPhase, SlotMap, Slots};

pub use balance::slots_to_move;
use memory::Since;
pub use memory::{FINALIZATION_TIMEOUT, Memory};
pub use observed::*;
pub use plan::*;

/// By then a client that is at work has been redirected, or has read the map again.
const REMOVAL_WAIT: Duration = Duration::from_secs(15);

/// Everything that a decision rests on.
#[derive(Clone, Copy)]
struct View<'a> {
    seen: &'a Observed,
    memory: &'a Memory,
    map: &'a SlotMap,
}

/// What one part of the planner asks for.
enum Next {
    Record(Box<SlotMap>, Option<Cause>),
    Steps(Vec<Step>, Verdict),
}

pub fn decide(seen: &Observed, memory: &Memory) -> Plan {
    let latest = seen.latest_map();
    let is_needed = |at: &usize| {
        let has = |map: &SlotMap| {
            !map.slots_of(*at).is_empty() || map.migration.iter().any(|it| it.involves(*at))
        };
        *at < seen.wanted || *at < seen.restored.len() || latest.is_some_and(has)
    };
    let needed: Vec<_> = (0..dragonfly_api::limits::SHARDS).filter(is_needed).collect();
    let (trusted, next) = match rebuild::trusted_map(seen, memory, &needed) {
        Err(first) => (None, first),
        Ok(map) if Some(map) != seen.map.as_ref() => {
            (Some(map), Next::Record(map.clone().into(), None))
        }
        Ok(map) => (Some(map), next(&View { seen, memory, map }, &needed)),
    };
    let (steps, verdict) = match next {
        Next::Record(map, cause) => (vec![Step::Record(*map, cause)], Verdict::Moving),
        Next::Steps(steps, verdict) => (steps, verdict),
    };
    let recorded = steps.iter().find_map(|step| match step {
        Step::Record(map, _) => Some(map),
        _ => None,
    });
    Plan { cleared: clearance::cleared(seen, trusted, recorded), steps, verdict, needed }
}

/// That of the shard's migration.
fn phase(map: &SlotMap, shard: usize) -> Option<MigrationPhase> {
    map.migration.as_ref().filter(|it| it.involves(shard)).map(|it| it.phase)
}

/// A map lists no shard after the last that has slots.
fn without_empty_end(mut slots: Vec<Slots>) -> Vec<Slots> {
    while slots.pop_if(|last| last.is_empty()).is_some() {}
    slots
}

fn next(view: &View, needed: &[usize]) -> Next {
    let View { seen, map, .. } = view;
    let next = match &map.migration {
        Some(migration) => migration::next(view, migration),
        None => balance::next(view),
    };
    let Next::Steps(mut steps, mut verdict) = next else { return next };
    for (at, shard) in seen.shards.iter().enumerate().filter(|(_, shard)| shard.exists) {
        steps.extend((!has_copies(view, at)).then_some(Step::Copy(at)));
        let is_moving = phase(map, at).is_some();
        let is_due = |server: &&Server| {
            let is_leader = shard.leader() == Some(server);
            // Any other master is about to be resynced, or may yet win an election with its keys.
            (if is_leader { !is_moving } else { !server.is_master }) && !has_map(map, at, server)
        };
        steps.extend(shard.servers.iter().filter(is_due).map(|it| Step::Push(at, it.uid.clone())));
        if !needed.contains(&at) {
            match removal(view, at) {
                Ok(step) => steps.push(step),
                Err(wait) if verdict == Verdict::Balanced => verdict = Verdict::Waiting(wait),
                Err(_) => {}
            }
        }
    }
    Next::Steps(steps, verdict)
}

fn has_map(map: &SlotMap, shard: usize, server: &Server) -> bool {
    !server.is_sharded
        || (server.map.as_ref() == Some(&map.slots)
            && server.job.is_none()
            && server.slots == Some(map.slots_of(shard)))
}

/// A shard's copies are as new as its data, and follow each phase of its migration.
fn has_copies(View { seen, map, .. }: &View, shard: usize) -> bool {
    let is_moving = phase(map, shard).is_some();
    seen.shard(shard).copies.iter().all(|copy| {
        copy.as_ref().is_some_and(|copy| match is_moving || shard == 0 {
            // Some copy must be the latest, for what else the map remembers.
            true => copy.epoch == map.epoch,
            false => {
                copy.uid == map.uid
                    && copy.slots_of(shard) == map.slots_of(shard)
                    && copy.migration.iter().all(|it| !it.involves(shard))
            }
        })
    })
}

fn removal(View { seen, memory, .. }: &View, at: usize) -> Result<Step, Wait> {
    let shard = seen.shard(at);
    match shard.leader() {
        None if shard.epoch == 0 => Ok(Step::Remove(at)),
        None => Err(Wait::Shard(at)),
        Some(_) if !memory.lasted(Since::Empty(at), REMOVAL_WAIT) => Err(Wait::Removal(at)),
        Some(leader) if leader.keys > 0 => Err(Wait::NotEmpty(at)),
        Some(_) => Ok(Step::Remove(at)),
    }
}

impl View<'_> {
    fn record(&self, map: SlotMap, cause: Option<Cause>) -> Next {
        Next::Record(SlotMap { epoch: self.map.epoch.saturating_add(1), ..map }.into(), cause)
    }
}

fn wait(wait: Wait) -> Next {
    Next::Steps(Vec::new(), Verdict::Waiting(wait))
}

fn go_on(steps: impl IntoIterator<Item = Step>) -> Next {
    Next::Steps(steps.into_iter().collect(), Verdict::Moving)
}
