//! Which pods their shards may open or promote.

use dragonfly_api::{MigrationPhase as Phase, SlotMap};

use super::{JobState, Observed, Server, phase};

/// `recorded` is about to be written. It counts already, so that a change of master either sees it
/// or is seen.
pub(super) fn cleared(
    seen: &Observed,
    trusted: Option<&SlotMap>,
    recorded: Option<&SlotMap>,
) -> Vec<String> {
    // The status can be lost, and then the copies say what has been decided.
    let (maps, copy) = ([trusted, recorded], seen.latest_copy());
    let has_finished = seen.leaders().any(|(_, leader)| leader.is_in(&JobState::Finished));
    let is_cleared = |at: usize, server: &Server| {
        // A target that has finished unheard serves until it is told of the cancellation.
        let is_untold = |map| has_finished && phase(map, at) == Some(Phase::Cancelling);
        maps.iter().flatten().all(|map| has_its_slots(map, at, server) && !is_untold(map))
            && !maps.iter().chain([&copy]).flatten().any(|map| is_undecided(map, at))
            && (trusted.is_some() || is_apart(seen, at, server))
    };
    let servers =
        seen.shards.iter().enumerate().flat_map(|(at, shard)| {
            shard.servers.iter().filter(move |server| is_cleared(at, server))
        });
    servers.map(|server| server.uid.clone()).collect()
}

/// Until it is known whether the slots have moved, a new master could not tell either.
fn is_undecided(map: &SlotMap, shard: usize) -> bool {
    phase(map, shard).is_some_and(Phase::is_undecided)
}

fn has_its_slots(map: &SlotMap, shard: usize, server: &Server) -> bool {
    let is_copying = server.is_master && phase(map, shard) == Some(Phase::Copying);
    server.slots == Some(map.slots_of(shard)) && (server.job.is_none() || is_copying)
}

/// With no map to trust, a shard goes on failing over if its pods agree, and each other says that it
/// has none of its slots, and no migration with it.
fn is_apart(seen: &Observed, shard: usize, server: &Server) -> bool {
    let Some(own) = &server.slots else { return false };
    let agrees = |pod: &Server| pod.job.is_none() && pod.slots.iter().all(|slots| slots == own);
    let shares_nothing = |leader: &Server| {
        leader.job.iter().all(|job| job.peer != shard)
            && leader.slots.iter().all(|slots| (slots & own).is_empty())
    };
    seen.shards.iter().enumerate().all(|(at, other)| match other.leader() {
        _ if at == shard => other.servers.iter().all(agrees),
        Some(leader) => shares_nothing(leader),
        None => other.epoch == 0,
    })
}
