//! Finds the master that is running now, whatever became of the status and the labels.

use crate::{Answering, Member, View};

/// In order of trust. Followers are not asked here: a replica that was never re-pointed would
/// bring back a thawed old master.
pub(crate) fn find<'a>(view: &View<'a>) -> Option<Answering<'a>> {
    if unanswered_successor(view).is_some() {
        return None;
    }
    let masters =
        || view.seen.live().filter(|live| live.server.is_master() && !live.server.loading);
    let vouched = || masters().filter(|live| !may_have_restarted(view, *live));
    let was_promoted = |live: &Answering| live.server.has_been_chosen();
    let promoted = vouched().filter(was_promoted).find(|live| live.is(&view.record.successor));
    promoted
        .or_else(|| {
            vouched().find(|live| {
                live.server.open
                    && view.seen.is_pinned_to(live)
                    && (live.has_door || is_recorded(view, *live))
            })
        })
        .or_else(|| {
            masters().find(|live| is_recorded(view, *live) && !may_lack_all_data(view, *live))
        })
}

/// A handover routes early, but promotes only after the fence.
fn is_yet_to_fence(view: &View) -> bool {
    let serves = |live: Answering| live.server.is_master() && live.server.open;
    view.record.handover && view.seen.live().any(|live| is_recorded(view, live) && serves(live))
}

/// Whether the Service has been pinned to the successor, which may then have taken writes.
pub(crate) fn successor_was_routed(view: &View) -> bool {
    let View { seen, record, .. } = view;
    let Some(successor) = record.successor.as_ref().filter(|_| !is_yet_to_fence(view)) else {
        return false;
    };
    let is_replica =
        seen.member(successor).and_then(Member::server).is_some_and(|server| !server.is_master());
    !is_replica && seen.routes.iter().any(|route| route.pin.as_ref() == Some(&successor.name))
}

/// An empty copy proves nothing once a successor has served: its snapshot may hold all the data.
pub(crate) fn may_lack_all_data(view: &View, live: Answering) -> bool {
    live.server.keys == 0 && !live.is(&view.record.successor) && successor_was_routed(view)
}

/// A successor that was routed to may have taken writes, so its change cannot just be called off.
pub(crate) fn unanswered_successor<'a>(view: &View<'a>) -> Option<&'a Member> {
    let successor = view.record.successor.as_ref().filter(|_| !is_yet_to_fence(view))?;
    let successor = view.seen.member(successor)?;
    (successor.is_unreachable()
        && (view.seen.is_pinned_to(successor) || successor.is_labelled_master()))
    .then_some(successor)
}

pub(crate) fn is_recorded(view: &View, live: Answering) -> bool {
    live.is(&view.record.master) && view.record.lineage.first() == Some(&live.server.replid)
}

/// Without a door, an open master may be a process that came back empty.
fn may_have_restarted(view: &View, master: Answering) -> bool {
    !master.has_door
        && !is_recorded(view, master)
        && master.server.keys == 0
        && view.seen.live().any(|other| {
            !other.server.is_master() && other.server.is_complete() && other.server.keys > 0
        })
}
