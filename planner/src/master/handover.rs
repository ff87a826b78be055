//! When a master that answers gives up its role, and to whom.

use dragonfly_api::{PodId, Record};

use super::ranking::Ranking;
use super::{incumbent, lineage, switchover};
use crate::timers::{HANDOVER_PAUSE, Since};
use crate::{
    Answering, Cause, Member, Plan, Step, SyncState, Verdict, View, Wait, replication, rollout,
    scaling,
};

pub(crate) fn due<'a>(view: &View<'a>, master: Answering) -> Option<(Answering<'a>, Cause)> {
    let View { seen, record, timers } = view;
    let uid = || master.id.uid.clone();
    let needed = scaling::needed(seen);
    let stays = |live: &Answering| live.ordinal < needed;
    let pause =
        if master.terminating { HANDOVER_PAUSE } else { timers.handover_pause(record.epoch) };
    if seen.paused || !timers.lasted(Since::Epoch(record.epoch), pause) {
        return None;
    }
    let ranking = Ranking::new(view);
    let to = |cause, suits: &dyn Fn(&Answering) -> bool| {
        let fit = seen.live().filter(|live| is_fit(view, master, *live) && suits(live));
        // The catch-up evens out the offsets, so a pod that will stay and is Ready comes first.
        fit.max_by_key(|live| (stays(live), live.ready, !live.outdated, ranking.rank(*live)))
            .map(|successor| (successor, cause))
    };
    if master.terminating {
        return to(Cause::MasterTerminating, &|_| true);
    }
    let is_unready = timers.lasted(Since::OpenButUnready(uid()), seen.timeouts.unready);
    let is_surplus = seen.applied && master.ordinal >= needed;
    let is_last = rollout::only_master_is_left(view, master);
    to(Cause::MasterUnready, &|_| is_unready)
        .or_else(|| to(Cause::Switchover, &|live| stays(live) && switchover::asks_for(seen, live)))
        .or_else(|| to(Cause::MasterSurplus, &|live| is_surplus && stays(live)))
        .or_else(|| to(Cause::MasterOutdated, &|live| is_last && stays(live) && !live.outdated))
}

/// The other replicas that may keep their data.
pub(crate) fn siblings(view: &View, master: Answering, successor: Answering) -> Vec<PodId> {
    let fit =
        view.seen.live().filter(|live| live.id != successor.id && is_fit(view, master, *live));
    fit.map(|live| live.id.clone()).collect()
}

/// Records a successor that was promoted and has failed since. A sibling that follows it shows that,
/// and may have its writes.
pub(crate) fn complete(view: &View) -> Option<Plan> {
    let View { seen, record, .. } = view;
    let successor = record.successor.as_ref()?;
    let running = seen.member(successor).and_then(Member::server);
    let witness = seen.live().find(|live| {
        let has_moved =
            !live.server.is_master() && record.lineage.first() != Some(&live.server.replid);
        // Its REPLICAOF may have run late, against a process that had restarted.
        let may_be_late = live.server.keys == 0
            || running.is_some_and(|server| server.replid == live.server.replid);
        has_moved && !may_be_late && record.siblings.contains(&live.id.uid)
    })?;
    if incumbent::find(view).is_some_and(|master| master.id == *successor) {
        return None;
    }
    let (lineage, behind) = lineage::extended(record, successor, &witness.server.replid);
    let (master, siblings) = (Some(successor.clone()), Vec::new());
    let done = Record {
        master,
        lineage,
        behind,
        siblings,
        successor: None,
        handover: false,
        ..(*record).clone()
    };
    let idle = Plan::idle(seen, Verdict::Waiting(Wait::Unanswered(successor.name.clone())));
    Some(Plan { steps: vec![Step::Record(done, Some(Cause::Promoted))], ..idle })
}

fn is_fit(view: &View, master: Answering, replica: Answering) -> bool {
    replica.id != master.id
        && !replica.terminating
        && (replica.ready || master.terminating)
        && replica.server.pending_follow.is_none()
        && replication::state(view.seen, master, &replica) == SyncState::Synced
}
