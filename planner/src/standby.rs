//! An instance that follows a master outside it. Dragonfly cannot chain replicas, so every pod
//! follows that master, and the Service leads to one of them for reads.

use std::cmp::Reverse;

use dragonfly_api::Record;

use crate::master::{change, incumbent};
use crate::{
    Answering, Cause, Member, Plan, Role, Step, SyncState, Verdict, View, reads, replication,
    rollout, saving, scaling,
};

/// Following begins by flushing, so an instance with data of its own is left as it is.
pub(crate) fn may_begin(view: &View) -> bool {
    let View { seen, record, .. } = view;
    let is_empty = seen.live().all(|live| live.server.keys == 0 && !live.server.loading);
    let is_known = match incumbent::find(view) {
        Some(_) => record.passed_over.is_empty() && record.successor.is_none(),
        None => {
            record.master.is_none()
                && seen.members.iter().all(|pod| !pod.is_unreachable())
                && seen.live().next().is_some()
        }
    };
    record.standby || (is_empty && is_known)
}

fn state(member: &Member, source: &str) -> SyncState {
    match member.server().filter(|server| server.source.as_deref() == Some(source)) {
        None => SyncState::without_master(member),
        Some(server) if !matches!(server.role, Role::Replica { linked: true, .. }) => {
            SyncState::Disconnected
        }
        Some(server) if server.is_complete() => SyncState::Synced,
        Some(_) => SyncState::Syncing,
    }
}

pub(crate) fn plan(view: &View, source: &str) -> Plan {
    let seen = view.seen;
    let state = |member: &Member| state(member, source);
    let has_copy = |live: &Answering| {
        live.server.source.as_deref() == Some(source) && live.server.is_complete()
    };
    let front = seen.live().filter(has_copy).max_by_key(|live| {
        let is_sound = (!live.terminating, state(live) == SyncState::Synced, live.ready);
        (is_sound, seen.is_pinned_to(live), Reverse(live.ordinal))
    });
    let record = match view.record.standby {
        true => view.record.clone(),
        false => Record {
            epoch: view.record.epoch.saturating_add(1),
            standby: true,
            ..Record::default()
        },
    };
    let cause = (!view.record.standby).then_some(Cause::Standby);
    let mut steps =
        Vec::from_iter((record != seen.record).then(|| Step::Record(record.clone(), cause)));
    steps.extend(front.iter().flat_map(|front| {
        let serves_reads = reads::need_master(seen, *front, |pod| state(pod) == SyncState::Synced);
        change::route(view, *front, &record, serves_reads)
    }));

    let mut repairs = saving::repairs(seen, front, |live| state(&live));
    for live in seen.live().filter(|live| !live.terminating && live.server.pending_follow.is_none())
    {
        let id = live.id.clone();
        // One with nothing to lose starts afresh, with the password that the Secret has now.
        let is_stalled = state(&live) == SyncState::Disconnected && !has_copy(&live);
        if state(&live) == SyncState::Detached || is_stalled {
            repairs.push(Step::FollowOutside(id));
        } else if has_copy(&live) && !live.server.open {
            repairs.push(Step::Open(id));
        } else if !has_copy(&live) && live.server.takes_clients() {
            repairs.push(Step::Fence(id));
        }
    }
    let others = seen.members.iter().filter(|pod| front.is_none_or(|front| front.id != pod.id));
    repairs
        .extend(others.filter_map(|pod| replication::mark_replica(seen, front, pod, state(pod))));
    let copies: Vec<_> = seen
        .live()
        .filter(|live| has_copy(live) && !live.terminating)
        .map(|live| live.ordinal)
        .collect();
    repairs.extend(rollout::in_standby(view, &copies, state));
    repairs.extend(scaling::in_standby(seen, &copies));
    let verdict =
        Verdict::Standby { source: source.into(), front: front.map(|front| front.id.clone()) };
    Plan { steps, repairs, verdict, states: seen.members.iter().map(state).collect(), guard: 0 }
}
