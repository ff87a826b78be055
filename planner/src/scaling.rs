//! The StatefulSet's size. It shrinks only once the data is on the pods that stay.

use crate::{Answering, Member, Observed, Report, Step, SyncState, View, replication};

/// The wanted size, or one more while that lets a single pod be replaced without loss: when it has a
/// partner still, or needs one.
pub(crate) fn needed(seen: &Observed) -> u32 {
    let has_partner =
        |lone: &Member| lone.outdated && !lone.terminating && (seen.size > 1 || lone.needs_partner);
    let is_lone = seen.wanted == 1 && !seen.rollout.paused;
    seen.wanted + u32::from(is_lone && seen.at(0).is_some_and(has_partner))
}

/// The size that brings the last master's PVC into a cold start, as after scaling 3, 0, 1.
pub(crate) fn span(view: &View) -> u32 {
    let View { seen, record, .. } = view;
    let is_last_masters = |ordinal: &&u32| {
        seen.wanted > 0
            && record.master.as_ref().is_some_and(|id| id.name == seen.pod_name(**ordinal))
    };
    let last = seen.claims.keys().find(is_last_masters);
    last.map_or(0, |ordinal| ordinal.saturating_add(1)).max(seen.wanted)
}

pub(crate) fn due(view: &View, master: Answering) -> Option<u32> {
    let seen = view.seen;
    let size = needed(seen);
    let states = || {
        let staying = seen.members.iter().filter(|pod| pod.ordinal < size && pod.id != master.id);
        staying.filter(|pod| !pod.terminating).map(|pod| replication::state(seen, master, pod))
    };
    // The pods that go may be the only spare copies until one that stays has synced.
    let awaits_copy = states().all(|state| state != SyncState::Synced)
        && states().any(|state| matches!(state, SyncState::Syncing | SyncState::Detached));
    let holds_data =
        (size..seen.size).any(|ordinal| view.record.passed_over.contains(&seen.pod_name(ordinal)));
    let keeps_master = master.ordinal < size && !master.terminating;
    let is_safe = size == 0 || size > seen.size || (keeps_master && !awaits_copy && !holds_data);
    Some(size).filter(|size| is_safe && may_become(seen, *size))
}

pub(crate) fn without_master(view: &View) -> Option<Step> {
    let (seen, size) = (view.seen, span(view));
    let holds_nothing = |pod: &Member| pod.report == Report::Down && !pod.ready;
    let is_harmless = seen.claims.range(size..seen.size.max(size)).next().is_none()
        && seen.members.iter().filter(|pod| pod.ordinal >= size).all(holds_nothing);
    // A master that is only slow to answer has yet to show that it can save.
    let may_serve = |pod: &Member| pod.is(&view.record.master) && pod.is_unreachable() && pod.ready;
    let may_stop_all = size == 0 && !seen.members.iter().any(may_serve);
    ((may_stop_all || size > seen.size || is_harmless) && may_become(seen, size))
        .then_some(Step::Resize(size))
}

/// `copies` are the ordinals of the pods that have a complete one.
pub(crate) fn in_standby(seen: &Observed, copies: &[u32]) -> Option<Step> {
    let keeps_copy =
        seen.wanted == 0 || copies.iter().min().is_none_or(|first| *first < seen.wanted);
    (keeps_copy && may_become(seen, seen.wanted)).then_some(Step::Resize(seen.wanted))
}

fn may_become(seen: &Observed, size: u32) -> bool {
    seen.applied
        && size != seen.size
        && !seen.members.iter().any(|member| member.restoring && member.ordinal >= size)
}
