//! Which pod has the best copy of the data.

use std::cmp::Reverse;

use super::{cold_start, incumbent, lineage};
use crate::{Answering, Member, Observed, View};

/// Greater is better, and the first field that differs decides.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    is_current: bool,
    has_keys: bool,
    /// How many masters ago its data was the instance's.
    lineage_age: Option<Reverse<usize>>,
    position: Option<Position>,
    // For data of no known master.
    serves: bool,
    is_replica: bool,
    snapshot: Option<(u64, bool, u64)>,
    // Between equal copies.
    is_successor: bool,
    stays: bool,
    is_ready: bool,
    is_labelled_master: bool,
    ordinal: Reverse<u32>,
}

/// Offsets compare only within one master's journal, and that master is ahead of them all.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    is_source: bool,
    will_not_flush: bool,
    is_proven: bool,
    leads_on_every_thread: bool,
    /// The sum over the threads. Where no replica leads on all, the highest misses the least.
    offset: Option<u64>,
}

pub(crate) struct Ranking<'a> {
    view: &'a View<'a>,
    /// Master ids, newest first.
    lineage: Vec<&'a str>,
}

impl<'a> Ranking<'a> {
    pub(crate) fn new(view: &'a View<'a>) -> Self {
        let View { seen, record, .. } = view;
        let mut lineage: Vec<&str> = record.lineage.iter().map(String::as_str).collect();
        let knows = |live: &Answering| lineage.contains(&live.server.replid.as_str());
        let master = record.master.as_ref().and_then(|id| seen.member(id));
        if let Some(demoted) =
            master.and_then(Member::live).filter(|live| !live.server.is_master() && !knows(live))
        {
            // Somebody pointed the master elsewhere, which empties the replicas that were attached.
            lineage.insert(0, &demoted.server.replid);
        } else if master.is_none() && !seen.live().any(|live| knows(&live)) {
            // The record is of no use, so ask who was opened, and then whom the replicas follow.
            let opened =
                |live: &Answering| live.server.is_master() && live.server.open && live.has_door;
            let follower = |live: &Answering| {
                !live.server.is_master()
                    && is_sound(view, *live)
                    && !copies_new_process(seen, *live)
            };
            let mut witnesses: Vec<_> =
                seen.live().filter(|live| opened(live) || follower(live)).collect();
            witnesses.sort_by_key(|live| {
                Reverse((opened(live), live.server.keys > 0, live.is_labelled_master()))
            });
            lineage = witnesses.iter().map(|live| live.server.replid.as_str()).collect();
        }
        Self { view, lineage }
    }

    pub(crate) fn lineage_age(&self, live: Answering) -> Option<usize> {
        lineage::lineage_age(&self.lineage, &self.view.record.behind, live)
    }

    /// Whether this is the last master's data. If so it is right even when it is empty.
    pub(crate) fn is_current(&self, live: Answering) -> bool {
        self.lineage_age(live) == Some(0) && !incumbent::may_lack_all_data(self.view, live)
    }

    pub(crate) fn rank(&self, live: Answering) -> Rank {
        let View { seen, record, .. } = self.view;
        let (server, lineage_age) = (live.server, self.lineage_age(live));
        Rank {
            is_current: self.is_current(live),
            has_keys: server.keys > 0,
            lineage_age: lineage_age.map(Reverse),
            position: lineage_age.map(|_| Position {
                is_source: server.is_master(),
                will_not_flush: server.pending_follow.is_none(),
                is_proven: !server.unproven,
                leads_on_every_thread: writes_missed(seen, live.member).is_empty(),
                offset: server.offset,
            }),
            serves: server.is_master() && server.open && live.is_labelled_master(),
            is_replica: !server.is_master(),
            snapshot: lineage_age.is_none().then(|| cold_start::rank(self.view, live)),
            is_successor: live.is(&record.successor),
            stays: live.ordinal < seen.wanted,
            is_ready: live.ready,
            is_labelled_master: live.is_labelled_master(),
            ordinal: Reverse(live.ordinal),
        }
    }
}

/// A late `REPLICAOF` can empty a replica, for a master that has restarted and has not served since.
fn copies_new_process(seen: &Observed, replica: Answering) -> bool {
    let is_its_master =
        |live: &Answering| live.server.is_master() && live.server.replid == replica.server.replid;
    let is_new = |master: Answering| !master.server.has_been_chosen();
    replica.server.keys == 0 && seen.live().find(is_its_master).is_some_and(is_new)
}

/// The other replicas of its master that are ahead of `pod` on some thread, and by how many journal
/// records. Each thread has a journal and a link of its own, so two can each lack what the other has.
pub fn writes_missed<'a>(seen: &'a Observed, pod: &Member) -> Vec<(&'a Member, u64)> {
    let Some(own) = pod.server() else { return Vec::new() };
    let lead = |other: Answering<'a>| {
        let threads = other.server.thread_offsets.iter().zip(&own.thread_offsets);
        (other.member, threads.map(|(theirs, ours)| theirs.saturating_sub(*ours)).sum())
    };
    let siblings =
        seen.live().filter(|live| live.server.replid == own.replid && live.server.is_complete());
    siblings.map(lead).filter(|(_, lead)| *lead > 0).collect()
}

/// Complete, and this instance's data. A `REPLICAOF` that hung until the address was reused leaves
/// a replica with a foreign pod's: it follows an unknown master, and has never been opened since.
pub(crate) fn is_sound(view: &View, live: Answering) -> bool {
    let lineage = &view.record.lineage;
    let is_vouched_for = live.server.open
        || live.is(&view.record.master)
        || lineage.is_empty()
        || lineage.contains(&live.server.replid);
    live.server.is_complete() && (live.server.is_master() || is_vouched_for)
}
