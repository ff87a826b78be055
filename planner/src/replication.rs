//! Brings every other pod into line with the master.

use dragonfly_api::Record;

use crate::master::{cold_start, lineage};
use crate::timers::STUCK;
use crate::{
    Answering, Eviction, Label, Marks, Member, Observed, Report, Role, Step, SyncState, View, reads,
};

pub(crate) fn state(seen: &Observed, master: Answering, member: &Member) -> SyncState {
    if member.id == master.id {
        return SyncState::Synced;
    }
    let Some(server) = member
        .server()
        .filter(|server| server.follows(&master) && server.replid == master.server.replid)
        .filter(|server| !server.unproven)
    else {
        return SyncState::without_master(member);
    };
    match server.role {
        Role::Replica { linked: true, .. } if server.loading => SyncState::Syncing,
        Role::Replica { linked: true, .. }
            if server.offset.is_some() && streams_to(seen, master, member) =>
        {
            SyncState::Synced
        }
        _ => SyncState::Disconnected,
    }
}

/// A replica never notices that its master has dropped it, so the master is asked too. Behind a
/// mesh the master sees a proxy's address or its own, and only their presence can be checked.
fn streams_to(seen: &Observed, master: Answering, replica: &Member) -> bool {
    let Role::Master { online } = &master.server.role else { return false };
    online.iter().any(|ip| {
        *ip == replica.ip
            || *ip == master.ip
            || !seen.members.iter().any(|member| member.ip.is_some() && member.ip == *ip)
    })
}

/// How many replicas the master feeds, or is about to. 0 if none of them could succeed it.
pub(crate) fn required_replicas(view: &View, master: Answering, resyncs: &[Answering]) -> usize {
    // Armed before the REPLICAOF, for the operator may not live to see the sync.
    let is_fed = |member: &&Member| match state(view.seen, master, member) {
        SyncState::Synced | SyncState::Syncing => true,
        SyncState::Unreachable => streams_to(view.seen, master, member),
        _ => {
            resyncs.iter().any(|live| live.id == member.id)
                || member.server().is_some_and(|server| {
                    // One whose partial sync is not proven is fed too, and can be elected.
                    server.pending_follow.is_some() || (server.unproven && server.follows(&master))
                })
        }
    };
    let fed = || view.seen.members.iter().filter(|member| member.id != master.id).filter(is_fed);
    if fed().all(|member| member.terminating) { 0 } else { fed().count() }
}

/// Pods that were passed over and then came with data. Only a person may have that overwritten.
pub(crate) fn held_aside<'a>(
    view: &View<'a>,
    master: Answering<'a>,
) -> impl Iterator<Item = Answering<'a>> {
    let view = *view;
    let View { seen, record, .. } = view;
    seen.live().filter(move |live| {
        record.passed_over.contains(&live.id.name)
            && !live.terminating
            && live.server.keys > 0
            && state(seen, master, live) == SyncState::Detached
            && cold_start::may_be_better(&view, *live)
    })
}

/// The record, with what the running master shows about the other copies.
pub(crate) fn updated_record(view: &View, master: Answering) -> Record {
    let View { seen, record, .. } = view;
    let is_behind = |member: &&Member| match state(seen, master, member) {
        SyncState::Disconnected | SyncState::Unreachable => !streams_to(seen, master, member),
        _ => false,
    };
    let still_counts = |name: &&String| match seen.live().find(|live| live.id.name == **name) {
        Some(live) => {
            live.terminating
                || state(seen, master, &live) == SyncState::Loading
                || held_aside(view, master).any(|late| late.id == live.id)
        }
        None => true,
    };
    let overruled = seen.is_chosen(&master);
    let behind: Vec<_> =
        seen.members.iter().filter(is_behind).map(|member| member.id.uid.clone()).collect();
    Record {
        // The annotation names an epoch, and must not apply a second time.
        epoch: record.epoch.saturating_add(overruled.into()),
        lineage: lineage::shortened(record.lineage.clone(), &behind),
        behind,
        passed_over: record
            .passed_over
            .iter()
            .filter(|name| !overruled && still_counts(name))
            .cloned()
            .collect(),
        ..(*record).clone()
    }
}

pub(crate) fn repairs(view: &View, master: Answering, resyncs: &[Answering]) -> Vec<Step> {
    let seen = view.seen;
    let mut steps = Vec::from_iter(pdb(seen, master, resyncs));
    for member in seen.members.iter().filter(|member| member.id != master.id) {
        let state = state(seen, master, member);
        let id = || member.id.clone();
        if is_stuck(view, master, member) {
            steps.push(Step::Evict(id(), Eviction::Stuck));
        } else if resyncs.iter().any(|live| live.id == member.id) {
            steps.push(Step::Follow { replica: id(), master: master.id.clone() });
        } else if let Some(server) = member.server() {
            if state == SyncState::Synced && !server.open && server.pending_follow.is_none() {
                steps.extend((!view.timers.stays_shut(member)).then(|| Step::Open(id())));
            } else if !server.is_master()
                && !server.is_complete()
                && state != SyncState::Disconnected
                && server.takes_clients()
            {
                steps.push(Step::Fence(id()));
            } else if !server.is_master()
                && (view.timers.demoted.has_stray_clients(member)
                    || reads::are_stale(view, member, state))
            {
                steps.push(Step::Disconnect(id()));
            }
        }
        steps.extend(mark_replica(seen, Some(master), member, state));
    }
    steps
}

pub(crate) fn is_copy(
    seen: &Observed,
    master: Answering,
    resyncs: &[Answering],
    pod: &Member,
) -> bool {
    state(seen, master, pod) == SyncState::Synced && resyncs.iter().all(|live| live.id != pod.id)
}

/// Readiness lags by up to 20 s, and some pods' probes pass in mid-sync. Meanwhile the budget
/// would count them, and let the only complete copy be evicted.
fn pdb(seen: &Observed, master: Answering, resyncs: &[Answering]) -> Option<Step> {
    let others =
        || seen.members.iter().filter(|member| member.id != master.id && !member.terminating);
    let closed = others().any(|member| member.ready)
        && !others().any(|member| is_copy(seen, master, resyncs, member));
    (seen.budget_closed? != closed).then_some(Step::CloseBudget(closed))
}

fn is_stuck(view: &View, master: Answering, member: &Member) -> bool {
    // A proxy in the operator's own pod takes connections that lead nowhere.
    let serves_others =
        member.ready && !member.was_reached && streams_to(view.seen, master, member);
    let hung_for = match &member.report {
        Report::Busy(lasted)
            if *lasted >= view.seen.timeouts.hung
                && !member.is_labelled_master()
                && !serves_others =>
        {
            Some(*lasted)
        }
        Report::Answered(server) => server.pending_follow,
        _ => None,
    };
    !member.terminating
        && !view.record.passed_over.contains(&member.id.name)
        && hung_for.is_some_and(|lasted| lasted >= STUCK)
}

pub(crate) fn mark_replica(
    seen: &Observed,
    master: Option<Answering>,
    member: &Member,
    state: SyncState,
) -> Option<Step> {
    let gate = member.marks.gate.map(|_| state == SyncState::Synced);
    let is_fed = member.ready && master.is_some_and(|master| streams_to(seen, master, member));
    let synced = match &member.report {
        // Readers keep a replica from which only the operator is cut off.
        Report::Blocked(_) => member.marks.synced && is_fed,
        Report::Silent(lasted) => {
            let is_doubted = is_fed && !member.was_reached;
            member.marks.synced && (*lasted < seen.timeouts.unreachable || is_doubted)
        }
        Report::Busy(lasted) => member.marks.synced && *lasted < seen.timeouts.unready,
        Report::Down => false,
        Report::Answered(server) => state == SyncState::Synced && server.open,
    };
    let marks = match &member.report {
        // An old master keeps its label until it is fenced or evicted: that is how it is found.
        Report::Blocked(_) | Report::Silent(_) | Report::Busy(_)
            if !(member.terminating && member.is_labelled_master()) =>
        {
            Marks { synced, ..member.marks.clone() }
        }
        Report::Down if !member.is_labelled_master() => {
            Marks { gate, synced, ..member.marks.clone() }
        }
        _ => Marks {
            role: Some(Label::Replica),
            master_ip: master.and_then(|master| master.ip),
            gate,
            synced,
        },
    };
    (marks != member.marks).then(|| Step::Mark(member.id.clone(), marks))
}
