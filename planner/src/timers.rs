//! Every duration that a decision depends on, and how long each condition has lasted.

use std::collections::BTreeMap;
use std::time::Duration;

use dragonfly_api::{Failover, Record};

use crate::demoted::Demoted;
use crate::master::{election, incumbent};
use crate::{Answering, Member, Observed, Report, Step, SyncState, View, replication, restore};

/// How long a master may fail before it is replaced. A dead process is replaced at once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timeouts {
    pub unreachable: Duration,
    /// Long, because one slow command is no reason to fail over.
    pub hung: Duration,
    pub unready: Duration,
    pub cold_start: Duration,
}

impl Timeouts {
    /// A timeout that cannot be read gives way to its default: a bad spec must not stop a failover.
    pub fn new(asked: &Failover) -> Self {
        let mut lengths =
            Failover::default().timeouts().map(|(_, length)| length.unwrap_or_default());
        for (length, (_, asked)) in lengths.iter_mut().zip(asked.timeouts()) {
            *length = asked.unwrap_or(*length);
        }
        let [unreachable, hung, unready, cold_start] = lengths;
        Self { unreachable, hung, unready, cold_start }
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self::new(&Failover::default())
    }
}

/// The time between two attempts at a handover, each of which pauses writes. It doubles with each
/// that is called off, unless the master is terminating.
pub(crate) const HANDOVER_PAUSE: Duration = Duration::from_secs(2);
const LONGEST_HANDOVER_PAUSE: Duration = Duration::from_secs(64);
/// How long a requested switchover waits for its successor.
pub(crate) const SWITCHOVER_WAIT: Duration = Duration::from_secs(60);
/// How long an outdated pod that runs may be of no use before it counts as broken.
pub(crate) const BROKEN: Duration = Duration::from_secs(10);
/// The same, while the pods that replace it do not start either: it has time to restart.
pub(crate) const BROKEN_BESIDE_BAD_SPEC: Duration = Duration::from_secs(60);
/// How long the last spare copy waits for a restarting pod to be synced in its place.
pub(crate) const SPARE_COPY_WAIT: Duration = Duration::from_secs(10);
/// How long a replica may be disconnected, or differ from its master, before it is resynced.
pub(crate) const REPLICA_PATIENCE: Duration = Duration::from_secs(10);
/// How long a replica or its `REPLICAOF` may hang. One that finds no host fails after 20 s.
pub(crate) const STUCK: Duration = Duration::from_secs(30);
/// How long a failover waits for a replica that a policy may not yet let a new operator reach.
pub(crate) const POLICY_WAIT: Duration = Duration::from_secs(10);
/// How long a restore waits for the pod that loads, as when that restarts.
pub(crate) const LOADER_WAIT: Duration = Duration::from_secs(300);
/// By then a replica has applied all that a dead master had sent it.
const DRAINED: Duration = Duration::from_secs(1);
/// By then a full sync is past its greeting and its flush.
pub(crate) const SYNC_BEGUN: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Since {
    Epoch(i64),
    /// Some pod could be elected, and no master runs. The recorded master's id, and the epoch of a
    /// routed successor, start the wait anew after a master that served too briefly to be observed.
    Electable(Option<String>, Option<i64>),
    /// The recorded master's process, which has this id, was seen to have ended.
    Ended(String),
    OpenButUnready(String),
    Ailing(String),
    /// Neither loading nor a Ready, synced copy.
    Unwell(String),
    /// Its clients were closed while it was unwell.
    Disconnected(String),
    Switchover(String),
    /// A replica's offset changed to this one.
    OffsetMoved(String, u64),
    Answering(String),
    /// Silent for so long that whatever its replicas still get is new.
    Drained(String),
    /// A replica got writes from it during this silence.
    FedWhileSilent(String),
    /// It follows the master, and has no complete copy yet.
    Filling(String),
    /// While it is filling, it has this many keys.
    Filled(String, u64),
    /// While it was filling, its full sync broke off.
    SyncRestarted(String),
    /// The pod that is to load the restore with this UID does not answer.
    LoaderAbsent(String),
}

impl Since {
    pub(crate) fn electable(view: &View) -> Self {
        let routed = incumbent::successor_was_routed(view).then_some(view.record.epoch);
        Self::Electable(view.record.lineage.first().cloned(), routed)
    }
}

/// The operator's only memory between passes. Losing it lengthens a wait, and does no other harm.
#[derive(Clone, Debug, Default)]
pub struct Timers {
    now: Duration,
    started: BTreeMap<Since, Duration>,
    /// What each pod last reported, by UID.
    offsets: BTreeMap<String, u64>,
    keys: BTreeMap<String, u64>,
    /// When each pod was last pointed at the master.
    follows: BTreeMap<String, Duration>,
    pub(crate) demoted: Demoted,
    /// The master's id, and the epoch in which it was first seen.
    reign: Option<(String, i64)>,
}

impl Timers {
    /// Takes in an observation made at `now`, on any monotonic clock.
    pub fn advance(&mut self, now: Duration, seen: &Observed) {
        let record = seen.latest_record();
        let master = seen.live().find(|live| {
            live.is(&record.master) && record.lineage.first() == Some(&live.server.replid)
        });
        let mut holding = vec![Since::Epoch(record.epoch)];
        // A restore may outlast the timeout, and its pod still has to start afterwards.
        let restoring = seen.members.iter().any(|member| member.restoring && !member.terminating);
        let view = &View { seen, timers: self, record };
        if master.is_none_or(|master| incumbent::may_lack_all_data(view, master))
            && !restoring
            && election::unanswered_master(view).is_none()
            && seen.live().any(|live| !live.terminating && !live.server.loading)
        {
            holding.push(Since::electable(view));
        }
        holding.extend(self.ended(seen));
        let stalled =
            restore::under_way(record).filter(|it| restore::loader(seen, &it.pod).is_none());
        holding.extend(stalled.map(|restore| Since::LoaderAbsent(restore.uid.clone())));
        let request = seen.pending_switchover().filter(|_| !seen.paused);
        holding.extend(request.map(|request| Since::Switchover(request.into())));
        let unwell = seen.members.iter().filter(|member| is_unwell(seen, master, member));
        for uid in unwell.map(|member| &member.id.uid) {
            holding.push(Since::Unwell(uid.clone()));
            let disconnected = Some(Since::Disconnected(uid.clone()));
            holding.extend(disconnected.filter(|since| self.started.contains_key(since)));
        }
        for member in &seen.members {
            holding.extend(self.silence(seen, member));
            holding.extend(master.iter().flat_map(|master| self.filling(seen, *master, member)));
        }
        let mut offsets = BTreeMap::new();
        for live in seen.live() {
            let uid = &live.id.uid;
            holding.push(Since::Answering(uid.clone()));
            if live.server.open && !live.ready {
                holding.push(Since::OpenButUnready(uid.clone()));
            }
            if master.is_some_and(|master| is_ailing(seen, master, live)) {
                holding.push(Since::Ailing(uid.clone()));
            }
            if let Some(offset) = live.server.offset {
                let moved = Since::OffsetMoved(uid.clone(), offset);
                if self.offsets.get(uid).is_some_and(|last| *last != offset)
                    || self.started.contains_key(&moved)
                {
                    holding.push(moved);
                }
                offsets.insert(uid.clone(), offset);
            }
        }
        let start = |since: Since| {
            let started = self.started.get(&since).copied().unwrap_or(now);
            (since, started)
        };
        let started = holding.into_iter().map(start).collect();
        let replid = record.lineage.first();
        let reign = self.reign.take().filter(|(reigning, _)| Some(reigning) == replid);
        let reign = reign.or_else(|| Some((replid?.clone(), record.epoch)));
        let keys = seen.live().map(|live| (live.id.uid.clone(), live.server.keys)).collect();
        let mut demoted = std::mem::take(&mut self.demoted);
        demoted.advance(now, seen);
        let mut follows = std::mem::take(&mut self.follows);
        follows.retain(|uid, _| seen.members.iter().any(|pod| pod.id.uid == *uid));
        *self = Self { now, started, offsets, keys, follows, demoted, reign };
    }

    /// For an operator that begins to lead. It keeps only the evidence that a failover needs: it
    /// has looked too rarely for the rest, and the other waits are for its own steps to work.
    pub fn take_over(&mut self) {
        self.started.retain(|since, _| {
            use Since::{Answering, Drained, Ended, FedWhileSilent, OffsetMoved};
            matches!(
                since,
                Answering(_) | OffsetMoved(..) | Drained(_) | FedWhileSilent(_) | Ended(_)
            )
        });
        (self.demoted, self.reign) = Default::default();
    }

    pub(crate) fn last_follow(&self, pod: &Member) -> Option<Duration> {
        self.follows.get(&pod.id.uid).copied()
    }

    /// Takes in a step that has worked, where no report would show that.
    pub fn note(&mut self, step: &Step) {
        match step {
            Step::Disconnect(pod) => {
                self.demoted.disconnected(&pod.uid);
                self.started.insert(Since::Disconnected(pod.uid.clone()), self.now);
            }
            Step::Follow { replica, .. } => {
                self.follows.insert(replica.uid.clone(), self.now);
            }
            _ => {}
        }
    }

    fn ended(&self, seen: &Observed) -> Option<Since> {
        let record = seen.latest_record();
        let (pod, replid) = (seen.member(record.master.as_ref()?)?, record.lineage.first()?);
        let ended = Since::Ended(replid.clone());
        let holds = match &pod.report {
            Report::Down => true,
            Report::Answered(server) => server.replid != *replid && !server.open,
            _ => self.started.contains_key(&ended),
        };
        holds.then_some(ended)
    }

    /// Whether the pod is the recorded master's, and can only be running a process that is shut.
    pub(crate) fn has_restarted_shut(&self, record: &Record, pod: &Member) -> bool {
        let has_ended = |replid: &String| self.started.contains_key(&Since::Ended(replid.clone()));
        pod.has_door && pod.is(&record.master) && record.lineage.first().is_some_and(has_ended)
    }

    fn silence(&self, seen: &Observed, member: &Member) -> Vec<Since> {
        let Report::Silent(lasted) = member.report else { return Vec::new() };
        let uid = || member.id.uid.clone();
        let (drained, fed) = (Since::Drained(uid()), Since::FedWhileSilent(uid()));
        let has_moved = |live: Answering| {
            let last = self.offsets.get(&live.id.uid).copied();
            live.server.follows(member) && last.is_some() && live.server.offset > last
        };
        let has_fed = self.started.contains_key(&fed)
            || (self.started.contains_key(&drained) && seen.live().any(has_moved));
        (lasted >= DRAINED).then_some(drained).into_iter().chain(has_fed.then_some(fed)).collect()
    }

    fn filling(&self, seen: &Observed, master: Answering, member: &Member) -> Vec<Since> {
        let uid = &member.id.uid;
        let (filling, restarted) = (Since::Filling(uid.clone()), Since::SyncRestarted(uid.clone()));
        let has_broken_off = match &member.report {
            Report::Answered(server) if server.follows(&master) && !server.is_complete() => {
                !server.loading || self.keys.get(uid).is_some_and(|last| server.keys < *last)
            }
            // A replica that is too slow for its sync may be too slow to answer.
            Report::Busy(lasted)
                if *lasted < seen.timeouts.hung && self.started.contains_key(&filling) =>
            {
                false
            }
            _ => return Vec::new(),
        };
        let has_restarted = self.started.contains_key(&restarted)
            || (has_broken_off && self.lasted(filling.clone(), SYNC_BEGUN));
        let filled = member.server().map(|server| Since::Filled(uid.clone(), server.keys));
        [filling].into_iter().chain(filled).chain(has_restarted.then_some(restarted)).collect()
    }

    pub(crate) fn stays_shut(&self, member: &Member) -> bool {
        self.demoted.stays_shut(self.now, member)
    }

    /// An attempt that is called off takes two epochs.
    pub(crate) fn handover_pause(&self, epoch: i64) -> Duration {
        let called_off =
            self.reign.as_ref().map_or(0, |(_, first)| epoch.saturating_sub(*first) / 2);
        (HANDOVER_PAUSE * (1 << called_off.clamp(0, 16))).min(LONGEST_HANDOVER_PAUSE)
    }

    /// Whether the condition has held for at least `limit`.
    pub(crate) fn lasted(&self, since: Since, limit: Duration) -> bool {
        self.started.get(&since).is_some_and(|started| self.now.saturating_sub(*started) >= limit)
    }

    pub(crate) fn offset_moved_within(&self, replica: Answering, limit: Duration) -> bool {
        let Some(offset) = replica.server.offset else { return false };
        let moved = Since::OffsetMoved(replica.id.uid.clone(), offset);
        self.started.contains_key(&moved) && !self.lasted(moved, limit)
    }
}

fn is_unwell(seen: &Observed, master: Option<Answering>, member: &Member) -> bool {
    match (member.server(), master) {
        (Some(server), _) if server.loading => false,
        (Some(_), Some(master)) => {
            !member.ready || replication::state(seen, master, member) != SyncState::Synced
        }
        // Only the operator may be cut off from a pod that is Ready.
        _ => !member.ready,
    }
}

/// Each of these also shows for a moment on a healthy replica, as pods are not asked at one instant.
fn is_ailing(seen: &Observed, master: Answering, replica: Answering) -> bool {
    let pod: &Member = &replica;
    match replication::state(seen, master, pod) {
        SyncState::Disconnected => true,
        SyncState::Synced => replica.server.differs_from(master.server),
        _ => false,
    }
}
