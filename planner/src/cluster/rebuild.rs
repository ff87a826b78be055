//! Whether the recorded map can be trusted, and what the servers say if it cannot.

use std::time::Duration;

use dragonfly_api::{
    Migration, MigrationEnd, MigrationPhase as Phase, SLOT_MAP_VERSION, SlotMap, Slots,
};

use super::balance::share;
use super::memory::Since;
use super::{
    Cause, Doubt, JobState, Memory, Next, Observed, Server, Step, Verdict, View, without_empty_end,
};

/// After a cold start, the shards that are up wait this long for the others to say what they hold.
const COLD_START_WAIT: Duration = Duration::from_secs(30);

/// The latest map, if it may be sent. The error is what has to happen first.
pub(super) fn trusted_map<'a>(
    seen: &'a Observed,
    memory: &Memory,
    needed: &[usize],
) -> Result<&'a SlotMap, Next> {
    let latest = seen.latest_map();
    if let Some(map) = latest.filter(|map| map.version > SLOT_MAP_VERSION) {
        return Err(Next::Steps(Vec::new(), Verdict::Unknown(Doubt::Version(map.version))));
    }
    if let Some(map) = latest.filter(|map| is_undoubted(&View { seen, memory, map })) {
        return Ok(map);
    }
    let rebuilt = rebuild(seen, needed)?;
    let confirmed = latest.filter(|map| map.is_whole() && confirms(&rebuilt, map));
    confirmed.ok_or_else(|| Next::Record(rebuilt.into(), Some(Cause::Rebuilt)))
}

/// The record may be ahead of the servers in a migration, but not behind.
fn confirms(rebuilt: &SlotMap, map: &SlotMap) -> bool {
    let route = |it: &Migration| (it.slots.clone(), it.source.shard, it.target.shard);
    let is_decided = |it: &Migration| it.phase.is_decided();
    let moving = map.migration.as_ref().map(|it| it.slots.clone()).unwrap_or_default();
    let is_alike = |at| &rebuilt.slots_of(at) - &moving == &map.slots_of(at) - &moving;
    rebuilt.uid == map.uid
        && rebuilt.migration.as_ref().map(route) == map.migration.as_ref().map(route)
        && (map.migration.iter().any(is_decided) || !rebuilt.migration.iter().any(is_decided))
        && (0..rebuilt.slots.len()).all(is_alike)
}

fn is_undoubted(View { seen, memory, map }: &View) -> bool {
    let is_cold =
        memory.lasted(Since::Cold, Duration::ZERO) && !memory.lasted(Since::Cold, COLD_START_WAIT);
    // A restore gives the cluster another UID, and may bring volumes that are newer than the map.
    map.uid == seen.uid
        && map.is_whole()
        && !is_cold
        && seen.leaders().all(|(at, leader)| !leader.is_master || agrees(map, at, leader))
}

fn agrees(map: &SlotMap, shard: usize, server: &Server) -> bool {
    let migration = map.migration.as_ref().filter(|it| it.involves(shard));
    let moving = migration.map(|it| it.slots.clone()).unwrap_or_default();
    let is_settled = |slots: &Slots| slots - &moving == &map.slots_of(shard) - &moving;
    // The closing config is sent only once that is recorded, and only a cancellation follows it.
    let is_early = |it: &Migration| {
        let has_them = |slots: &Slots| !(slots & &moving).is_empty();
        !it.phase.is_decided()
            && server.slots.iter().any(|slots| has_them(slots) != (shard == it.source.shard))
    };
    server.slots.as_ref().is_none_or(is_settled)
        && !migration.is_some_and(is_early)
        && server.job.iter().all(|job| migration.is_some_and(|it| job.is_part_of(it, shard)))
}

/// Gives each slot to the first shard that it is offered to.
struct Assignment {
    slots: Vec<Slots>,
    left: Slots,
}

impl Assignment {
    fn offer(&mut self, offers: &[Slots]) {
        for (own, offer) in self.slots.iter_mut().zip(offers) {
            *own = &*own | &(offer & &self.left);
            self.left = &self.left - offer;
        }
    }

    /// Slots with no keys go to the owner of their neighbours.
    fn fill(&mut self, wanted: usize) {
        let is_new = self.left == Slots::all();
        for (at, own) in self.slots.iter_mut().enumerate().rev().filter(|_| is_new) {
            *own = self.left.last(share(at, wanted));
            self.left = &self.left - own;
        }
        for gap in self.left.ranges() {
            let neighbour = gap.start.checked_sub(1).unwrap_or(gap.end);
            if let Some(own) = self.slots.iter_mut().find(|own| own.contains(neighbour)) {
                *own = &*own | &gap.into();
            }
        }
    }
}

/// The slots that are in any of the sets, and those that are in several.
fn overlap(sets: &[Slots]) -> (Slots, Slots) {
    let add = |(any, several): (Slots, Slots), set: &Slots| (&any | set, &several | &(&any & set));
    sets.iter().fold(Default::default(), add)
}

/// What is trusted, in order: a master's config, its keys, and the latest map.
fn rebuild(seen: &Observed, needed: &[usize]) -> Result<SlotMap, Next> {
    let count = needed.last().map_or(0, |last| last + 1).max(seen.shards.len());
    let each = |of: &dyn Fn(usize) -> Slots| (0..count).map(of).collect::<Vec<_>>();
    let unasked = |shards: Vec<usize>, steps| {
        Err(Next::Steps(steps, Verdict::Unknown(Doubt::Unasked(shards))))
    };
    let is_awaited = |at: &usize| {
        let shard = seen.shard(*at);
        (needed.contains(at) || shard.epoch > 0) && shard.leader().is_none()
    };
    let absent: Vec<_> = (0..count).filter(is_awaited).collect();
    let migration = running_migration(seen).or_else(|| closing_migration(seen));
    let claims = each(&|at| {
        let claim = seen.shard(at).leader().and_then(|it| it.slots.clone()).unwrap_or_default();
        match &migration {
            Some(it) if it.owner() == at => &claim | &it.slots,
            Some(it) => &claim - &it.slots,
            None => claim,
        }
    });
    let (claimed, disputed) = overlap(&claims);
    // A shard that has never had a master has nothing to add to claims that are complete.
    let is_complete = claimed == Slots::all() && disputed.is_empty();
    if absent.iter().any(|at| !is_complete || seen.shard(*at).epoch > 0) {
        return unasked(absent, Vec::new());
    }
    let uncounted = seen.leaders().filter(|(at, leader)| {
        !is_complete && leader.is_sharded && leader.keys > 0 && seen.shard(*at).usage.is_none()
    });
    let uncounted: Vec<_> = uncounted.map(|(at, _)| at).collect();
    if !uncounted.is_empty() {
        return unasked(uncounted.clone(), uncounted.into_iter().map(Step::Count).collect());
    }

    let latest = seen.latest_map().cloned().unwrap_or_default();
    let hints = each(&|at| hint(seen, &latest, at));
    let may_have =
        |at: usize| &claims.get(at).cloned().unwrap_or_default() | &(&Slots::all() - &claimed);
    let held = each(&|at| {
        let usage = seen.shard(at).usage.iter().flat_map(|usage| usage.iter());
        &usage.map(|it| it.slot).collect() & &may_have(at)
    });
    let both = |sets: &[Slots], other: &dyn Fn(usize) -> Slots| {
        sets.iter().enumerate().map(|(at, set)| set & &other(at)).collect::<Vec<_>>()
    };
    let hinted = |at: usize| hints.get(at).cloned().unwrap_or_default();

    let mut all = Assignment { slots: vec![Slots::default(); count], left: Slots::all() };
    all.offer(&both(&claims, &|_| &claimed - &disputed));
    // A snapshot may have keys that have moved since. Two running masters may each have new ones.
    all.offer(&both(&held, &|at| &hinted(at) - &disputed));
    all.offer(&both(&held, &|at| &latest.slots_of(at) - &disputed));
    // Keys that one of two running masters has alone may have been deleted on the other.
    let (with_keys, shared) = overlap(&held);
    let unhinted = &with_keys - &overlap(&both(&held, &hinted)).0;
    let contested = &(&shared | &(&unhinted & &disputed)) & &all.left;
    if !contested.is_empty() {
        return Err(Next::Steps(Vec::new(), Verdict::Unknown(Doubt::Contested(contested))));
    }
    all.offer(&held);
    let is_as_hinted = all.slots.iter().enumerate().all(|(at, own)| (own - &hinted(at)).is_empty());
    all.offer(&both(&hints, &|at| if is_as_hinted { may_have(at) } else { Slots::default() }));
    all.offer(&claims);
    all.fill(seen.wanted);

    let slots = without_empty_end(all.slots);
    Ok(SlotMap {
        version: SLOT_MAP_VERSION,
        // Or a copy that was lost, and comes back, would pass for a later one.
        epoch: latest.epoch.saturating_add(1).max(seen.time),
        uid: seen.uid.clone(),
        spread_over: if slots == latest.slots { latest.spread_over } else { 0 },
        slots,
        migration,
        // A request from before may have been dealt with.
        rebalanced: seen.rebalance.clone(),
    })
}

/// The target's snapshots have the keys before the map says `Finalizing`.
fn hint(seen: &Observed, latest: &SlotMap, shard: usize) -> Slots {
    let own = latest.slots_of(shard);
    match &latest.migration {
        _ if !latest.is_whole() => seen.restored.get(shard).cloned().unwrap_or_default(),
        Some(it) if it.phase.is_undecided() => {
            if it.target.shard == shard {
                &own | &it.slots
            } else {
                &own - &it.slots
            }
        }
        _ => own,
    }
}

fn has_slots(server: &Server, slots: &Slots) -> bool {
    server.slots.as_ref().is_some_and(|own| (slots - own).is_empty())
}

/// The recorded one, if its target has been given the slots.
fn closing_migration(seen: &Observed) -> Option<Migration> {
    let migration = seen.latest_map()?.migration.clone()?;
    let is_closing = has_slots(seen.shard(migration.target.shard).leader()?, &migration.slots);
    is_closing.then_some(Migration { phase: Phase::Closing, ..migration })
}

/// One that a master still has. Stopping it finds out whether it has finished.
fn running_migration(seen: &Observed) -> Option<Migration> {
    let mut masters = seen.leaders().filter(|(_, leader)| leader.is_master);
    let (at, job) = masters.find_map(|(at, master)| Some((at, master.job.as_ref()?)))?;
    let (source, target) = if job.is_incoming { (job.peer, at) } else { (at, job.peer) };
    let end = |shard| {
        let with_job = seen.shard(shard).leader().filter(|leader| leader.job.is_some());
        let process = with_job.map(|leader| leader.replid.clone()).unwrap_or_default();
        MigrationEnd { shard, process, epoch: seen.shard(shard).epoch }
    };
    let (slots, source, target) = (job.slots.clone(), end(source), end(target));
    let claims = |it: &Server| has_slots(it, &slots);
    let (from, to) = (seen.shard(source.shard), seen.shard(target.shard));
    // A failover's successor never had the job. A master that is handing over has been told.
    let serves_them = |it: &Server| claims(it) && it.job.is_none() && from.is_recorded(it);
    let is_late =
        [from, to].iter().flat_map(|it| it.leader()).any(|it| it.is_in(&JobState::Finished))
            || to.leader().is_some_and(|it| it.job.is_some() && !it.is_held);
    let phase = match to.leader().is_some_and(claims) {
        true => Phase::Closing,
        false if from.leader().is_some_and(serves_them) => Phase::Cancelling,
        false if is_late => Phase::Stopping,
        false => Phase::Copying,
    };
    Some(Migration { slots, source, target, phase })
}
