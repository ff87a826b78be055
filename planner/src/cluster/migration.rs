//! Takes one migration to its end.
//!
//! Dragonfly hands the slots over by itself when the copy is done, and only the two masters know.
//! So the target is held, which makes it refuse that last step, until its replicas and snapshots
//! have the copy and the map says `Finalizing`. From then until the outcome is recorded, neither
//! shard changes its master.

use std::time::Duration;

use dragonfly_api::{Migration, MigrationEnd, MigrationPhase as Phase, SlotMap};

use super::memory::Since;
use super::{
    Cancellation, Cause, FINALIZATION_TIMEOUT, JobState, Next, Server, Step, View, Wait, go_on,
    has_copies, has_map, wait, without_empty_end,
};

/// By then the target has applied what was on its way when the source had sent the last key.
const DRAINED: Duration = Duration::from_millis(200);
/// The source tries the last step twice a second.
const FINALIZING: Duration = Duration::from_secs(4);
/// By then a last step that began before the hold has ended on both servers.
const STOPPED: Duration = FINALIZATION_TIMEOUT.saturating_mul(5).checked_div(2).unwrap();
/// A replica that does not catch up keeps the slots from being closed for this long.
const CATCH_UP: Duration = Duration::from_secs(3);
/// The server deletes keys in the background. If their number stands still, it does not.
const DELETING: Duration = Duration::from_secs(1);

/// A shard's leader.
#[derive(Clone, Copy)]
struct End<'a> {
    server: &'a Server,
    /// It is the process that the migration was recorded for.
    is_same: bool,
    /// No change of master has been begun since.
    is_steady: bool,
}

impl<'a> End<'a> {
    fn of(view: &View<'a>, end: &MigrationEnd) -> Option<Self> {
        let shard = view.seen.shard(end.shard);
        let server = shard.leader()?;
        let is_same = server.is_master && server.replid == end.process;
        let is_steady = is_same && shard.epoch == end.epoch && !shard.has_successor;
        Some(Self { server, is_same, is_steady })
    }

    fn has_finished(self) -> bool {
        self.is_same && self.server.is_in(&JobState::Finished)
    }
}

pub(super) fn next(view: &View, migration: &Migration) -> Next {
    let Migration { source, target, phase, .. } = migration;
    let ends = (End::of(view, source), End::of(view, target));
    match (phase, ends) {
        (Phase::Closing | Phase::Cancelling, (source, target)) => {
            finish(view, migration, source, target)
        }
        (Phase::Copying, (source, target)) => copy(view, migration, source, target),
        (_, (None, _)) => wait(Wait::Shard(source.shard)),
        (_, (_, None)) => wait(Wait::Shard(target.shard)),
        (_, (Some(source), Some(target))) => finalize(view, migration, source, target),
    }
}

fn enter(view: &View, migration: &Migration, phase: Phase, cause: Option<Cause>) -> Next {
    let migration = Migration { phase, ..migration.clone() };
    let (mut slots, owner) = (view.map.slots.clone(), migration.owner());
    slots.resize(slots.len().max(owner + 1), Default::default());
    for (at, own) in slots.iter_mut().enumerate() {
        *own = if at == owner { &*own | &migration.slots } else { &*own - &migration.slots };
    }
    let slots = without_empty_end(slots);
    view.record(SlotMap { slots, migration: Some(migration), ..view.map.clone() }, cause)
}

fn cancel(view: &View, migration: &Migration, why: Cancellation) -> Next {
    enter(view, migration, Phase::Cancelling, Some(Cause::Cancelled(why)))
}

fn copy(view: &View, migration: &Migration, source: Option<End>, target: Option<End>) -> Next {
    let View { seen, memory, map } = view;
    let is_released = |end: End| end.is_same && end.server.job.is_some() && !end.server.is_held;
    // The latest map is lost, or somebody has changed the setting.
    if target.is_some_and(is_released)
        || [source, target].iter().flatten().any(|it| it.has_finished())
    {
        return enter(view, migration, Phase::Finalizing, None);
    }
    if [source, target].iter().flatten().any(|end| !end.is_steady) {
        return cancel(view, migration, Cancellation::MasterChanged);
    }
    if seen.is_paused || migration.target.shard >= seen.wanted {
        return cancel(view, migration, Cancellation::NotWanted);
    }
    let Some(End { server: source, .. }) = source else {
        return wait(Wait::Shard(migration.source.shard));
    };
    let Some(End { server: target, .. }) = target else {
        return wait(Wait::Shard(migration.target.shard));
    };
    if [source, target].iter().any(|server| server.is_in(&JobState::OutOfMemory)) {
        return cancel(view, migration, Cancellation::OutOfMemory);
    }
    let has_begun = target.job.iter().any(|job| job.keys > 0 || job.state == JobState::Copied);
    if source.has_lost_link() && has_begun {
        return cancel(view, migration, Cancellation::LinkFailed);
    }
    let step = match (&source.job, &target.job, target.moving_keys) {
        // Keys that were deleted on the source since an earlier attempt would come back.
        (None, None, Some(1..)) => flush(view, migration.target.shard, target),
        (None, None, Some(0)) => Some(Step::OpenTarget),
        (None, None, None) => None,
        (Some(_), None, _) => return cancel(view, migration, Cancellation::MasterChanged),
        (None, Some(_), _) => Some(Step::OpenSource),
        _ if !memory.lasted(Since::Copied(map.epoch), DRAINED) => None,
        _ if !seen.shard(migration.target.shard).is_settled => {
            return wait(Wait::Shard(migration.target.shard));
        }
        _ if memory.secured != Some(map.epoch) => Some(Step::Secure),
        // Or a webhook that refuses them would keep failovers waiting.
        _ if !are_copied(view, migration) => None,
        _ => return enter(view, migration, Phase::Finalizing, None),
    };
    go_on(step)
}

fn are_copied(view: &View, migration: &Migration) -> bool {
    has_copies(view, migration.source.shard) && has_copies(view, migration.target.shard)
}

fn flush(view: &View, shard: usize, server: &Server) -> Option<Step> {
    let is_stalled = view.memory.lasted(Since::Leftover(shard, server.moving_keys?), DELETING);
    (is_stalled && server.is_master).then_some(Step::Flush(shard))
}

/// Each copy of the target's data was secured, so one that has any of the keys has them all.
fn has_lost_data(source: End, target: End) -> Option<bool> {
    Some(target.server.keys_of_migration()? == 0 && source.server.keys_of_migration()? > 0)
}

/// Clients go to the target only once the source has finished, so that is the point of no return.
fn finalize(view: &View, migration: &Migration, source: End, target: End) -> Next {
    let View { memory, map, .. } = view;
    let close = || enter(view, migration, Phase::Closing, None);
    let is_stopping = migration.phase == Phase::Stopping;
    if !target.is_same {
        return match has_lost_data(source, target) {
            _ if source.is_same && !source.has_finished() => {
                cancel(view, migration, Cancellation::MasterChanged)
            }
            _ if source.server.has_lost_link() => cancel(view, migration, Cancellation::LinkFailed),
            None => go_on([]),
            Some(true) => cancel(view, migration, Cancellation::TargetLostData),
            Some(false) => close(),
        };
    }
    if source.has_finished() || (!source.is_same && target.has_finished()) {
        let has_waited = memory.lasted(Since::Epoch(map.epoch), FINALIZING + CATCH_UP);
        let has_caught_up = memory.secured == Some(map.epoch);
        return if has_caught_up || has_waited { close() } else { go_on([Step::CatchUp]) };
    }
    let is_steady = source.is_steady && target.is_steady;
    match is_stopping {
        false
            if !is_steady
                || source.server.has_lost_link()
                || memory.lasted(Since::Epoch(map.epoch), FINALIZING) =>
        {
            enter(view, migration, Phase::Stopping, None)
        }
        false => {
            let is_due = target.server.is_held && are_copied(view, migration);
            go_on(is_due.then_some(Step::Hold(false)))
        }
        true if !target.server.is_held => go_on([Step::Hold(true)]),
        true if !memory.lasted(Since::Held(map.epoch), STOPPED) => go_on([]),
        true if is_steady => cancel(view, migration, Cancellation::NotFinalized),
        true => cancel(view, migration, Cancellation::MasterChanged),
    }
}

/// The target comes first, since whatever it takes after a cancellation is lost.
fn finish(view: &View, migration: &Migration, source: Option<End>, target: Option<End>) -> Next {
    let (map, is_closing) = (view.map, migration.phase == Phase::Closing);
    let (from, to) = (migration.source.shard, migration.target.shard);
    let push = |shard, end: End| {
        (!has_map(map, shard, end.server)).then(|| Step::Push(shard, end.server.uid.clone()))
    };
    if let Some(target) = target.filter(|it| is_closing && !it.is_same && it.server.slots.is_none())
    {
        // It has restarted, and not yet served. The source may still have the only copy.
        match source.map(|source| has_lost_data(source, target)) {
            Some(Some(true)) => return cancel(view, migration, Cancellation::TargetLostData),
            Some(None) => return go_on([]),
            None if target.server.moving_keys.is_none_or(|keys| keys == 0) => {
                return wait(Wait::Shard(from));
            }
            _ => {}
        }
    }
    if let Some(step) = target.and_then(|target| push(to, target)) {
        return go_on([step]);
    }
    if let Some(source) = source.filter(|source| push(from, *source).is_some()) {
        let deletes = is_closing && source.server.is_master;
        return match target {
            None if deletes => wait(Wait::Shard(to)),
            _ if deletes && !are_copied(view, migration) => go_on([]),
            _ => go_on(push(from, source)),
        };
    }
    let (Some(source), Some(target)) = (source, target) else {
        return wait(Wait::Shard(if source.is_none() { from } else { to }));
    };
    // A replica that was promoted has deleted nothing.
    let (shard, loser) = if is_closing { (from, source) } else { (to, target) };
    match loser.server.moving_keys {
        Some(0) if view.memory.secured != Some(map.epoch) => go_on([Step::Save(shard)]),
        Some(0) => {
            let cause = is_closing.then_some(Cause::Moved);
            view.record(SlotMap { migration: None, ..map.clone() }, cause)
        }
        _ => go_on(flush(view, shard, loser.server)),
    }
}
