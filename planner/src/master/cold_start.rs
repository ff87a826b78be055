//! How snapshots compare, when no replication is left to learn from.

use dragonfly_api::{Basis, ColdStart};

use crate::{Answering, View};

/// Pods that save on one schedule, or stop together, begin within this many seconds. The master
/// has the most then, whoever began last.
const SAME_TIME: u64 = 5;

fn was_master(view: &View, live: Answering) -> bool {
    view.record.master.as_ref().is_some_and(|id| id.name == live.id.name)
}

fn holders<'a>(view: &View<'a>) -> impl Iterator<Item = Answering<'a>> {
    view.seen
        .live()
        .filter(|live| live.server.is_master() && live.server.keys > 0 && !live.terminating)
        .filter(|live| !live.server.damaged)
}

/// Best last. Times count only if every snapshot has one.
pub(crate) fn rank(view: &View, live: Answering) -> (u64, bool, u64) {
    let is_dated = holders(view).all(|live| live.server.saved_at.is_some());
    let was_master = was_master(view, live);
    let time = live.server.saved_at.filter(|_| is_dated).unwrap_or(0);
    (time + if was_master { SAME_TIME } else { 0 }, was_master, live.server.keys)
}

pub(crate) fn describe(view: &View, winner: Answering) -> ColdStart {
    let rivals = holders(view).filter(|live| live.id != winner.id);
    let runner_up = rivals.max_by_key(|live| rank(view, *live));
    let is_newer = |rival: Answering| {
        rank(view, rival).0 > SAME_TIME && winner.server.saved_at > rival.server.saved_at
    };
    let basis = match runner_up {
        _ if winner.server.keys == 0 => Basis::NoData,
        None => Basis::OnlyCopy,
        Some(_) if was_master(view, winner) => Basis::LastMaster,
        Some(rival) if is_newer(rival) => Basis::NewestSnapshot,
        Some(_) => Basis::MostKeys,
    };
    // A pod that is still passed over may have beaten an earlier choice, whatever this one's time.
    let is_measure = view.record.passed_over.iter().all(|name| *name == winner.id.name);
    ColdStart {
        pod: winner.id.name.clone(),
        basis,
        keys: winner.server.keys.try_into().unwrap_or(i64::MAX),
        saved_at: winner
            .server
            .saved_at
            .filter(|_| is_measure)
            .and_then(|time| time.try_into().ok()),
        last_master: view.record.master.as_ref().map(|id| id.name.clone()),
    }
}

/// Whether a pod that missed the cold start could have won it.
pub(crate) fn may_be_better(view: &View, late: Answering) -> bool {
    let Some(start) = view.record.cold_start.as_ref().filter(|start| start.keys > 0) else {
        return true;
    };
    let chosen = start.saved_at.and_then(|time| u64::try_from(time).ok());
    match chosen.zip(late.server.saved_at) {
        Some((chosen, own)) if start.last_master.as_ref() == Some(&late.id.name) => {
            own + SAME_TIME >= chosen
        }
        Some((chosen, own)) => own > chosen.saturating_add(SAME_TIME),
        None => true,
    }
}
