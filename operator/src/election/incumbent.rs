//! Finds the master that is running now, whatever became of the status and the labels.

use super::{Live, View};

/// In order of trust. Followers are not asked here: a replica that was never re-pointed would
/// bring back a thawed old master.
pub(super) fn find<'a>(view: &View<'a>) -> Option<Live<'a>> {
    let masters =
        || view.seen.live().filter(|live| live.server.is_master() && !live.server.loading);
    let vouched = || masters().filter(|live| live.server.open && !may_have_restarted(view, *live));
    // A successor is opened before it is promoted, so a shut one has restarted since.
    let promoted = vouched().find(|live| live.is(&view.record.successor));
    promoted
        .or_else(|| {
            vouched().find(|live| {
                view.seen.is_pinned_to(live) && (live.has_door || is_recorded(view, *live))
            })
        })
        .or_else(|| masters().find(|live| is_recorded(view, *live)))
}

pub(super) fn is_recorded(view: &View, live: Live) -> bool {
    live.is(&view.record.master) && view.record.lineage.first() == Some(&live.server.replid)
}

/// Without a door, an open master may be a process that came back empty.
fn may_have_restarted(view: &View, master: Live) -> bool {
    !master.has_door
        && !is_recorded(view, master)
        && master.server.keys == 0
        && view.seen.live().any(|other| {
            !other.server.is_master() && other.server.is_complete() && other.server.keys > 0
        })
}
