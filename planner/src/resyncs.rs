//! Which pods begin a full sync now.

use std::time::Duration;

use crate::master::ranking::Ranking;
use crate::replication::{held_aside, state};
use crate::timers::{REPLICA_PATIENCE, SPARE_COPY_WAIT, SYNC_BEGUN, Since};
use crate::{Answering, Member, SyncState, View};

#[derive(Default)]
pub(crate) struct Resyncs<'a> {
    /// The pods to point at the master now.
    pub due: Vec<Answering<'a>>,
    /// A full sync begins by flushing, so the best spare copy waits until another pod is synced,
    /// as long as one is on its way.
    pub spare: Option<&'a Member>,
}

/// Cluster-aware clients get round the door, and only a demotion keeps them from writing.
fn is_written_to(live: &Answering) -> bool {
    live.server.is_master() && live.server.has_clients
}

/// One at a time, so that the first copy is ready early, and the master feeds one snapshot only.
pub(crate) fn plan<'a>(view: &View<'a>, master: Answering<'a>) -> Resyncs<'a> {
    let View { seen, timers, .. } = view;
    let mut resyncs = needed(view, master);
    let has_turn = |live: Answering| {
        let uid = || live.id.uid.clone();
        let has_begun = |since| timers.lasted(since, Duration::ZERO);
        let is_starting =
            has_begun(Since::Filling(uid())) && !timers.lasted(Since::Filling(uid()), SYNC_BEGUN);
        // One that hangs, or has to begin again, might never end.
        live.server.pending_follow.is_some_and(|age| age < SYNC_BEGUN)
            || ((is_starting || state(seen, master, &live) == SyncState::Syncing)
                && !timers.lasted(Since::Filled(uid(), live.server.keys), REPLICA_PATIENCE)
                && !has_begun(Since::SyncRestarted(uid())))
    };
    let is_free = !seen.live().any(|live| !live.terminating && has_turn(live));
    let order = |live: &&Answering| (timers.last_follow(live), live.server.keys);
    let next = resyncs.due.iter().min_by_key(order).filter(|_| is_free).map(|live| live.ordinal);
    let is_instant = master.server.keys == 0;
    resyncs.due.retain(|live| is_instant || is_written_to(live) || Some(live.ordinal) == next);
    resyncs
}

fn needed<'a>(view: &View<'a>, master: Answering<'a>) -> Resyncs<'a> {
    let View { seen, record, timers } = view;
    // A master that is about to go would leave them with fragments.
    if master.terminating {
        return Resyncs::default();
    }
    let others =
        || seen.members.iter().filter(|member| member.id != master.id && !member.terminating);
    let needs_resync = |live: &Answering| {
        let astray = state(seen, master, live) == SyncState::Detached;
        (astray || timers.lasted(Since::Ailing(live.id.uid.clone()), REPLICA_PATIENCE))
            && live.server.pending_follow.is_none()
            && !held_aside(view, master).any(|late| late.id == live.id)
    };
    let mut pods: Vec<_> = others().filter_map(Member::live).filter(needs_resync).collect();

    let ranking = Ranking::new(view);
    let copies = pods
        .iter()
        .filter(|live| live.server.is_complete() && live.server.keys > 0 && !is_written_to(live));
    let Some(spare) = copies.max_by_key(|live| ranking.rank(**live)).map(|live| live.member) else {
        return Resyncs { due: pods, spare: None };
    };
    let is_queued = |member: &Member| pods.iter().any(|live| live.id == member.id);
    let rest = || others().filter(|member| member.id != spare.id);
    let has_synced =
        rest().any(|member| state(seen, master, member) == SyncState::Synced && !is_queued(member));
    let is_on_its_way = |member: &Member| match state(seen, master, member) {
        SyncState::Syncing => true,
        _ if is_queued(member)
            || member.server().is_some_and(|server| server.pending_follow.is_some()) =>
        {
            true
        }
        SyncState::Down | SyncState::Loading | SyncState::Disconnected => {
            !timers.lasted(Since::Epoch(record.epoch), SPARE_COPY_WAIT)
        }
        _ => false,
    };
    let waits = !has_synced && rest().any(is_on_its_way);
    pods.retain(|live| !waits || live.id != spare.id);
    Resyncs { due: pods, spare: waits.then_some(spare) }
}
