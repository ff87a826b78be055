//! Keeps the read Service leading to current data.

use std::time::Duration;

use crate::timers::Since;
use crate::{Answering, Member, Observed, SyncState, View};

/// By then the nodes no longer route to a pod that has left the Service.
const LEFT: Duration = Duration::from_secs(2);

/// Whether no replica serves reads, or none will once the plan is carried out.
pub(crate) fn need_master(
    seen: &Observed,
    master: Answering,
    stays_synced: impl Fn(&Member) -> bool,
) -> bool {
    // One that only the operator cannot reach keeps its label, and its readers.
    let serves = |pod: &Member| {
        let is_endpoint = pod.marks.synced && pod.ready && !pod.terminating;
        pod.id != master.id && is_endpoint && (pod.is_unreachable() || stays_synced(pod))
    };
    seen.has_read_service && !seen.members.iter().any(serves)
}

/// A replica that waits for its full sync has left the Service, but its readers have not left it.
pub(crate) fn are_stale(view: &View, replica: &Member, state: SyncState) -> bool {
    view.seen.has_read_service
        && state == SyncState::Detached
        && !replica.marks.synced
        && replica.server().is_some_and(|server| server.has_clients)
        && !view.timers.lasted(Since::Disconnected(replica.id.uid.clone()), Duration::ZERO)
        && view.timers.lasted(Since::Unwell(replica.id.uid.clone()), LEFT)
}
