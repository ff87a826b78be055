//! How long a master holds its writes up for a replica that takes none of them.

use std::time::Duration;

use crate::timers::Since;
use crate::{Answering, Step, View};

const SHORT: Duration = Duration::from_secs(2);
/// The server's default. The same timeout ends a full sync, so a slow replica could never finish
/// under the short one.
const LONG: Duration = Duration::from_secs(30);

/// Replicas get it too, since a change does not shorten a stall that has begun.
pub(crate) fn repairs(view: &View, master: Answering) -> Vec<Step> {
    let View { seen, timers, .. } = view;
    let is_needed = seen
        .members
        .iter()
        .any(|pod| timers.lasted(Since::SyncRestarted(pod.id.uid.clone()), Duration::ZERO));
    let repair = |live: Answering| {
        let wanted = if is_needed && live.id == master.id { LONG } else { SHORT };
        (live.server.replication_timeout? != wanted)
            .then(|| Step::ReplicationTimeout(live.id.clone(), wanted))
    };
    seen.live().filter(|live| live.server.pending_follow.is_none()).filter_map(repair).collect()
}
