//! Which pods are outdated ([`revision`]), and which of them may be deleted now: broken ones at once,
//! then the replicas, and the master last.

pub mod revision;

use crate::replication;
use crate::resyncs::Resyncs;
use crate::timers::{BROKEN, BROKEN_BESIDE_BAD_SPEC, Since};
use crate::{Answering, Member, Observed, Report, Step, SyncState, View, scaling};

/// The outdated pods that may be deleted, as far as the spec and a restore are concerned.
fn candidates(seen: &Observed) -> impl Iterator<Item = &Member> {
    let rolls = seen.applied && !seen.rollout.paused;
    seen.members
        .iter()
        .filter(move |pod| rolls && pod.outdated && !pod.terminating && !pod.restoring)
}

pub(crate) fn due<'a>(
    view: &View<'a>,
    master: Answering<'a>,
    resyncs: &Resyncs,
) -> Vec<&'a Member> {
    let seen = view.seen;
    let needed = scaling::needed(seen);
    if needed == 1 && seen.size == 1 && master.ordinal == 0 {
        return candidates(seen).filter(|pod| pod.id == master.id).collect();
    }
    let holds_data = |pod: &Member| {
        resyncs.spare.is_some_and(|spare| spare.id == pod.id)
            || replication::held_aside(view, master).any(|late| late.id == pod.id)
    };
    let replicas = || {
        candidates(seen)
            .filter(|pod| pod.id != master.id && pod.ordinal < needed && !holds_data(pod))
    };
    if master.terminating {
        return Vec::new();
    }
    if replicas_are_available(view, master) && resyncs.due.is_empty() {
        return batch(seen, replicas().collect(), needed.saturating_sub(1));
    }
    // A pod that is about to be flushed may as well go, once the master has shown that the spec works.
    let is_flushed =
        |pod: &Member| !master.outdated && resyncs.due.iter().any(|live| live.id == pod.id);
    replicas().filter(|pod| is_broken(view, pod) || is_flushed(pod)).collect()
}

/// With no master, any process may have the only copy, unless it was never given a role. Before a
/// bootstrap none has, and the change may be the memory that the backup needs.
pub(crate) fn without_master(view: &View, awaits_bootstrap: bool) -> Vec<Step> {
    let is_empty = |pod: &&Member| {
        pod.report == Report::Down
            || (pod.is_unreachable() && pod.marks.role.is_none() && !pod.is(&view.record.master))
    };
    let may_go = |pod: &&Member| {
        let has_no_keys = pod.server().is_some_and(|server| server.keys == 0 && !server.loading);
        (is_empty(pod) && is_broken(view, pod)) || (awaits_bootstrap && has_no_keys)
    };
    candidates(view.seen).filter(may_go).map(|pod| Step::Replace(pod.id.clone())).collect()
}

/// One at a time, for as long as the new pods get their copy, and never the last that is left.
pub(crate) fn in_standby(
    view: &View,
    copies: &[u32],
    state: impl Fn(&Member) -> SyncState,
) -> Vec<Step> {
    let seen = view.seen;
    let is_settled = |pod: &Member| {
        !pod.terminating && (pod.outdated || (pod.ready && state(pod) == SyncState::Synced))
    };
    let is_time = (0..seen.wanted).all(|ordinal| seen.at(ordinal).is_some_and(is_settled));
    let is_replaceable = |pod: &&Member| copies != [pod.ordinal] || state(pod) == SyncState::Synced;
    let next = candidates(seen)
        .filter(is_replaceable)
        .max_by_key(|pod| (!pod.ready, !seen.is_pinned_to(pod)));
    next.filter(|_| is_time).map(|pod| Step::Replace(pod.id.clone())).into_iter().collect()
}

pub(crate) fn only_master_is_left(view: &View, master: Answering) -> bool {
    candidates(view.seen).any(|pod| pod.id == master.id)
        && view.seen.members.iter().all(|pod| {
            pod.id == master.id || !pod.outdated || pod.ordinal >= scaling::needed(view.seen)
        })
        && replicas_are_available(view, master)
}

fn replicas_are_available(view: &View, master: Answering) -> bool {
    let seen = view.seen;
    let is_available = |pod: &Member| {
        pod.ready
            && !pod.terminating
            && pod.server().is_some_and(|server| server.open)
            && replication::state(seen, master, pod) == SyncState::Synced
    };
    (0..scaling::needed(seen))
        .all(|ordinal| ordinal == master.ordinal || seen.at(ordinal).is_some_and(is_available))
}

fn is_broken(view: &View, pod: &Member) -> bool {
    let mut updated = view.seen.members.iter().filter(|pod| !pod.outdated).peekable();
    let spec_may_be_bad = updated.peek().is_some() && updated.all(|pod| pod.server().is_none());
    let unwell_for = |time| view.timers.lasted(Since::Unwell(pod.id.uid.clone()), time);
    match spec_may_be_bad {
        true => unwell_for(BROKEN_BESIDE_BAD_SPEC),
        // One that is Ready runs, even if its admin port does not.
        false => (pod.report == Report::Down && !pod.ready) || unwell_for(BROKEN),
    }
}

/// The highest ordinal, and with it as many of its zone as are allowed and leave a replica.
fn batch<'a>(seen: &Observed, mut pods: Vec<&'a Member>, replicas: u32) -> Vec<&'a Member> {
    let Some(first) = pods.pop() else { return pods };
    let most =
        u32::try_from(seen.rollout.max_unavailable).unwrap_or(1).min(replicas.saturating_sub(1));
    let neighbours =
        pods.into_iter().rev().filter(|pod| pod.zone.is_some() && pod.zone == first.zone);
    [first].into_iter().chain(neighbours.take(most.saturating_sub(1) as usize)).collect()
}
