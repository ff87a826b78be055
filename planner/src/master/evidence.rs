//! Whether a pod that does not answer the operator has failed. A firewall can fake any one sign of
//! that, so each needs a second witness: the replicas, or kubelet.

use std::time::Duration;

use crate::timers::Since;
use crate::{Answering, Member, Report, Role, View};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Finding {
    /// It has not had its time yet.
    Unanswered,
    /// Only the operator is cut off from it.
    Blocked,
    Failed,
}

pub(crate) fn is_given_up(view: &View, member: &Member) -> bool {
    weigh(view, member) == Finding::Failed
}

pub(crate) fn weigh(view: &View, member: &Member) -> Finding {
    let View { seen, timers, .. } = view;
    let timeouts = seen.timeouts;
    let replicas = || seen.live().filter(|live| live.server.follows(member));
    let is_linked =
        |live: Answering| matches!(live.server.role, Role::Replica { linked: true, .. });
    let links_are_down = replicas().next().is_some() && !replicas().any(is_linked);
    let gets_writes = |live: Answering| timers.offset_moved_within(live, timeouts.unreachable / 2);
    // Until the replicas have been watched for a while, they cannot show that writes still come.
    let is_watched = |live: Answering| {
        timers.lasted(Since::Answering(live.id.uid.clone()), timeouts.unreachable)
    };
    let is_idle =
        !replicas().any(gets_writes) && (replicas().any(is_watched) || replicas().count() == 0);

    let (has_had_its_time, is_doubted) = match member.report {
        Report::Blocked(_) if links_are_down => return Finding::Failed,
        Report::Blocked(lasted) => (lasted >= timeouts.unreachable && is_idle, true),
        Report::Silent(lasted) => {
            let has_fed =
                timers.lasted(Since::FedWhileSilent(member.id.uid.clone()), Duration::ZERO);
            (lasted >= timeouts.unreachable && is_idle, has_fed || !member.was_reached)
        }
        // The threads that are not stuck go on feeding the replicas.
        Report::Busy(lasted) => (lasted >= timeouts.hung, !member.was_reached),
        Report::Down | Report::Answered(_) => return Finding::Unanswered,
    };
    match is_doubted && member.ready && !links_are_down {
        true => Finding::Blocked,
        false if has_had_its_time => Finding::Failed,
        false => Finding::Unanswered,
    }
}
