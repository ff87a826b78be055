//! Which slots move next: to give each shard as many, or on request as much memory.

use std::cmp::Reverse;

use dragonfly_api::{Migration, MigrationEnd, MigrationPhase, SLOT_COUNT, SlotMap, Slots};

use super::{Cause, Next, SlotUsage, Step, Verdict, View, Wait, go_on, has_map, wait};

/// One migration takes this much at most, which is what a cancellation wastes. Each one scans all
/// of the source and has the target save, so small ones would be slow.
const LARGEST: u64 = 2 << 30;
/// The server's count for a slot leaves out what the allocator and expiries add.
const OVERHEAD_PERCENT: u64 = 120;
const FULLEST_PERCENT: u64 = 95;
/// Shards whose memory differs by less are even.
const EVEN_PERCENT: u64 = 5;

pub(super) fn share(shard: usize, shards: usize) -> usize {
    let (all, shards) = (usize::from(SLOT_COUNT), shards.max(1));
    if shard < shards { all / shards + usize::from(shard < all % shards) } else { 0 }
}

fn surplus(map: &SlotMap, wanted: usize) -> impl Iterator<Item = (usize, usize)> {
    let over =
        move |(at, slots): (usize, &Slots)| (at, slots.len().saturating_sub(share(at, wanted)));
    map.slots.iter().enumerate().map(over).filter(move |_| map.spread_over != wanted)
}

/// How many slots have yet to move, until each of `wanted` shards has its share.
pub fn slots_to_move(map: &SlotMap, wanted: usize) -> usize {
    surplus(map, wanted).map(|(_, count)| count).sum()
}

pub(super) fn next(view: &View) -> Next {
    let View { seen, map, memory } = view;
    let request = seen.rebalance.as_ref().filter(|it| map.rebalanced.as_ref() != Some(it));
    let is_spread = map.spread_over == seen.wanted;
    if is_spread && request.is_none() {
        return Next::Steps(Vec::new(), Verdict::Balanced);
    }
    let source = surplus(map, seen.wanted).max_by_key(|(_, count)| *count).filter(|it| it.1 > 0);
    if !is_spread && source.is_none() {
        return view.record(SlotMap { spread_over: seen.wanted, ..(*map).clone() }, None);
    }
    let obstacles = [
        seen.is_paused.then_some(Wait::Paused),
        seen.is_busy.then_some(Wait::Busy),
        memory.backs_off().map(Wait::Retry),
        seen.leaders().find(|(at, it)| !has_map(map, *at, it)).map(|(at, _)| Wait::Shard(at)),
    ];
    if let Some(obstacle) = obstacles.into_iter().flatten().next() {
        return wait(obstacle);
    }
    let next = match source {
        Some((source, count)) => by_count(view, source, count),
        None => by_memory(view),
    };
    next.unwrap_or_else(|not_yet| not_yet)
}

/// The error is what has to happen first.
fn usage<'a>(view: &View<'a>, at: usize) -> Result<&'a [SlotUsage], Next> {
    end(view, at)?;
    view.seen.shard(at).usage.as_deref().ok_or_else(|| go_on([Step::Count(at)]))
}

fn end(view: &View, at: usize) -> Result<MigrationEnd, Next> {
    let shard = view.seen.shard(at);
    let is_fit = shard.is_settled
        && !shard.has_successor
        && shard.servers.iter().all(|server| server.is_sharded && has_map(view.map, at, server));
    let master = shard.leader().filter(|_| is_fit).ok_or_else(|| wait(Wait::Shard(at)))?;
    Ok(MigrationEnd { shard: at, process: master.replid.clone(), epoch: shard.epoch })
}

fn bytes(usage: &[SlotUsage], slots: &Slots) -> u64 {
    usage.iter().filter(|it| slots.contains(it.slot)).map(|it| it.bytes).sum()
}

fn by_count(view: &View, source: usize, surplus: usize) -> Result<Next, Next> {
    let View { seen, map, .. } = view;
    let lack = |at| (at, share(at, seen.wanted).saturating_sub(map.slots_of(at).len()));
    let lacks = (0..seen.wanted).map(lack).filter(|(_, lack)| *lack > 0);
    let best = lacks.min_by_key(|(at, lack)| (end(view, *at).is_err(), Reverse(*lack)));
    let (target, lack) = best.unwrap_or_default();
    end(view, target)?;
    begin(view, source, target, map.slots_of(source).last(surplus.min(lack)), 0)
}

/// Each migration brings the fullest and the emptiest shard closer, until none can.
fn by_memory(view: &View) -> Result<Next, Next> {
    let View { seen, map, .. } = view;
    let size = |at| Ok((bytes(usage(view, at)?, &map.slots_of(at)), at));
    let sizes: Vec<_> = (0..seen.wanted).map(size).collect::<Result<_, Next>>()?;
    let (most, source) = sizes.iter().copied().max().unwrap_or_default();
    let (least, target) = sizes.iter().copied().min().unwrap_or_default();
    let (own, mut room) = (map.slots_of(source), (most - least) / 2);
    let (mut lowest, mut too_large) = (SLOT_COUNT, Vec::new());
    for used in usage(view, source)?.iter().rev().filter(|it| own.contains(it.slot)) {
        match room.checked_sub(used.bytes) {
            Some(left) => (room, lowest) = (left, used.slot),
            // Going on past every slot that does not fit would scatter the map.
            None if used.bytes <= most * EVEN_PERCENT / 100 => break,
            None => too_large.push(used.slot),
        }
    }
    let slots = &(&own & &Slots::from(lowest..SLOT_COUNT)) - &Slots::from_iter(too_large);
    if slots.is_empty() || most - least <= most * EVEN_PERCENT / 100 {
        let done = SlotMap { rebalanced: seen.rebalance.clone(), ..(*map).clone() };
        return Ok(view.record(done, None));
    }
    begin(view, source, target, slots, seen.wanted)
}

fn begin(
    view: &View,
    source: usize,
    target: usize,
    mut slots: Slots,
    spread_over: usize,
) -> Result<Next, Next> {
    let (ends, usage) = ((end(view, source)?, end(view, target)?), usage(view, source)?);
    let server = view.seen.shard(target).leader().ok_or_else(|| wait(Wait::Shard(target)))?;
    let needed = server.used_memory + bytes(usage, &slots) * OVERHEAD_PERCENT / 100;
    if needed > server.max_memory / 100 * FULLEST_PERCENT {
        return Err(wait(Wait::NoRoom { source, target, needed: needed / FULLEST_PERCENT * 100 }));
    }
    while slots.len() > 1 && bytes(usage, &slots) > LARGEST {
        slots = slots.last(slots.len() / 2);
    }
    let migration =
        Some(Migration { slots, source: ends.0, target: ends.1, phase: MigrationPhase::Copying });
    Ok(view.record(SlotMap { migration, spread_over, ..view.map.clone() }, Some(Cause::Begun)))
}
