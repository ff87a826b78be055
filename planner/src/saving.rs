//! Which pods may save a snapshot, so that no good one is replaced by a worse.

use crate::{Answering, Observed, SaveBeforeStop, Schedule, Step, Storage, SyncState};

/// `writer` is the master, or a standby's pod that the Service leads to.
pub(crate) fn repairs(
    seen: &Observed,
    writer: Option<Answering>,
    state: impl Fn(Answering) -> SyncState,
) -> Vec<Step> {
    let mut steps = Vec::new();
    let replica_saves = seen.live().any(|live| {
        let is_replica = writer.is_some_and(|writer| writer.id != live.id) && !live.terminating;
        is_replica && live.storage == Storage::Own && state(live) == SyncState::Synced
    });
    for live in seen.live().filter(|live| live.server.pending_follow.is_none()) {
        let is_writer = writer.is_some_and(|writer| writer.id == live.id);
        let may_save = match live.storage {
            Storage::None => None,
            Storage::Foreign => Some(false),
            _ if !live.server.is_complete() => Some(false).filter(|_| !live.server.is_master()),
            _ if is_writer => Some(true),
            Storage::Shared => writer.map(|_| false),
            // One that has lost its master may still have the best copy, so it is left as it is.
            Storage::Own => (state(live) == SyncState::Synced).then_some(true),
        };
        let wrong = may_save.filter(|may_save| live.server.may_save == Some(!may_save));
        steps.extend(wrong.map(|may_save| Step::AllowSaving(live.id.clone(), may_save)));

        let on_schedule =
            seen.schedule.filter(|_| writer.is_some() && !live.terminating).map(|schedule| {
                let saves = match is_writer {
                    true => schedule != Schedule::ReplicasOnly || !replica_saves,
                    false => schedule != Schedule::MasterOnly && live.storage != Storage::Shared,
                };
                saves && live.storage != Storage::Foreign
            });
        let wrong = on_schedule.filter(|saves| *saves != live.server.saves_on_schedule);
        steps.extend(wrong.map(|saves| Step::Schedule(live.id.clone(), saves)));
    }
    steps
}

/// A server that cannot write its last snapshot ends all the same, and takes the data with it.
pub(crate) fn must_save_first(seen: &Observed, master: Answering) -> bool {
    matches!(master.storage, Storage::Own | Storage::Shared)
        && master.server.may_save.is_some()
        && !master.terminating
        && seen.save_before_stop != SaveBeforeStop::Done(master.id.clone())
}

pub(crate) fn begin_save(seen: &Observed, master: Answering) -> Option<Step> {
    (seen.save_before_stop != SaveBeforeStop::Pending(master.id.clone())
        && master.server.may_save == Some(true))
    .then(|| Step::Save(master.id.clone()))
}
