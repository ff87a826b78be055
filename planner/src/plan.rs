//! What a decision returns.

use std::time::Duration;

use dragonfly_api::{PodId, Record};

use crate::{Marks, Member, Observed, Refusal, Report};

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    /// In order. Each rests on those before it, so the first failure ends the pass.
    pub steps: Vec<Step>,
    /// For after the steps. They are independent: one pod's trouble holds back no other.
    pub repairs: Vec<Step>,
    pub verdict: Verdict,
    /// Each member's state, in the members' order.
    pub states: Vec<SyncState>,
    /// How many replicas the master must hear to go on by itself. 0 disarms its self-fence.
    pub guard: usize,
}

/// Every step is safe to repeat from a fresh observation, since an operator can die after any.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// Store the record by compare-and-swap. A cause marks a change that people will ask about.
    Record(Record, Option<Cause>),
    /// Set `maxclients` to 0, which shuts the door, and close the clients' connections.
    Fence(PodId),
    /// Put `maxclients` back, which opens the door.
    Open(PodId),
    /// Hold the successor's writes until it is resumed, or the steps end.
    Pause(PodId),
    /// Give the nodes time to apply the new route. Then hold the master's writes, let the successor
    /// catch up, and close the master's clients.
    MoveClients {
        master: PodId,
        successor: PodId,
    },
    /// Point at the promoted successor those siblings that stopped exactly where it did, by a
    /// partial sync. Then end both pauses.
    Resume {
        master: PodId,
        successor: PodId,
        siblings: Vec<PodId>,
    },
    /// Give the successor a moment to reach the fenced master's offset, and fail if it does not.
    CatchUp {
        master: PodId,
        successor: PodId,
    },
    /// `REPLICAOF NO ONE`. The next steps need not wait for the reply.
    Promote(PodId),
    /// Set the pod's labels and its readiness gate.
    Mark(PodId, Marks),
    /// Pin the Services to the pod, and store the record's copy on them.
    Route(PodId, Record),
    /// Fence the pod, drop the replicas attached to it, and resync it in full from the master.
    Follow {
        replica: PodId,
        master: PodId,
    },
    /// Delete a pod that no command can help, within a second and past the PodDisruptionBudget.
    Evict(PodId, Eviction),
    /// Delete an outdated pod, with its whole grace period.
    Replace(PodId),
    /// Set the StatefulSet's size.
    Resize(u32),
    /// Make the PodDisruptionBudget refuse every eviction of a Ready pod, or put it back.
    CloseBudget(bool),
    Schedule(PodId, bool),
    /// Hold the pod's saves, or let them go on.
    AllowSaving(PodId, bool),
    /// Store the record's copy on the PVC of this ordinal.
    Stamp(u32, Record),
    /// Fence the pod, and resync it in full from the outside master.
    FollowOutside(PodId),
    /// Close a replica's clients, so that they come through their Service again.
    Disconnect(PodId),
    /// Begin the save that must work before the master is stopped.
    Save(PodId),
    ReplicationTimeout(PodId, Duration),
    /// Fence the pod, make it a master, load the ordered backup, count the keys, and save them.
    Load(PodId),
    /// Hold the saves of a pod whose load has failed, and flush it.
    Discard(PodId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Eviction {
    /// A replaced master that cannot be reached to be fenced.
    Deposed,
    /// A replica that hangs, or whose `REPLICAOF` does.
    Stuck,
}

/// Why the record names another master or successor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    /// No master ran.
    ColdStart,
    /// The instance begins to follow an outside master.
    Standby,
    StandbyEnded,
    /// There was a master, but no copy of its data is left.
    DataLost,
    MasterDied,
    MasterUnreachable,
    MasterHung,
    MasterTerminating,
    MasterUnready,
    MasterOutdated,
    /// A scale-down removes the master's ordinal.
    MasterSurplus,
    Switchover,
    SwitchoverRefused(Refusal),
    /// A pod came with data after an empty master had been elected, and nothing was written yet.
    LateData,
    Chosen,
    /// A pod has loaded all of a backup.
    Restored,
    /// The successor is seen to be master.
    Promoted,
    /// The change was called off, and the master stays.
    CalledOff,
    /// The record was missing or wrong, and now names the master that was running all along.
    Rediscovered,
}

impl Cause {
    /// Those that begin a change of master, with their names in the status and the metrics.
    pub const CHANGES: [(Self, &str); 14] = [
        (Self::ColdStart, "cold_start"),
        (Self::StandbyEnded, "standby_ended"),
        (Self::DataLost, "data_lost"),
        (Self::MasterDied, "died"),
        (Self::MasterUnreachable, "unreachable"),
        (Self::MasterHung, "hung"),
        (Self::MasterTerminating, "terminating"),
        (Self::MasterUnready, "unready"),
        (Self::MasterOutdated, "rollout"),
        (Self::MasterSurplus, "scale_down"),
        (Self::Switchover, "switchover"),
        (Self::LateData, "late_data"),
        (Self::Chosen, "chosen"),
        (Self::Restored, "restore"),
    ];

    pub fn change(self) -> Option<&'static str> {
        Self::CHANGES.into_iter().find(|(cause, _)| *cause == self).map(|(_, name)| name)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// `routed` says that its door, its label and the Services were all found right.
    Master {
        pod: PodId,
        routed: bool,
        held_aside: Vec<String>,
    },
    Promoting(PodId),
    /// `front` is the pod that the Service leads to.
    Standby {
        source: String,
        front: Option<PodId>,
    },
    Waiting(Wait),
}

/// Why there is no master, with the pods concerned.
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// It is not yet known which pods and Services are the instance's.
    Adoption,
    /// The instance is paused, or it would have one.
    Unpausing,
    /// The instance is to start with a backup, which no pod has loaded yet.
    Bootstrap,
    /// No pod answers.
    Pods,
    /// The master does not answer, but is not yet given up.
    Unanswered(String),
    /// The master does not answer the operator, but everything else says that it runs.
    Blocked(String),
    Loading(Vec<String>),
    /// Velero is filling their volumes.
    Restoring(Vec<String>),
    /// The pods are empty, and may have failed to read their bucket.
    UnprovenEmptiness,
    /// They may hold better data than any that answers. The wait is bounded.
    Absent(Vec<String>),
    /// The master cannot be reached, and every copy that can be is known to be older.
    OnlyOlderCopies(String),
    /// The best copy has a `REPLICAOF` under way.
    PendingFollow(String),
    /// All that is left are these pods' fragments, or data of unknown origin.
    OnlyFragments(Vec<String>),
    /// All that is left are these pods' snapshots, each of which lacks a file.
    OnlyDamaged(Vec<String>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SyncState {
    Synced,
    Syncing,
    Disconnected,
    Detached,
    Loading,
    Down,
    Unreachable,
}

impl Plan {
    pub fn idle(seen: &Observed, verdict: Verdict) -> Self {
        let states = seen.members.iter().map(SyncState::without_master).collect();
        Self { steps: Vec::new(), repairs: Vec::new(), verdict, states, guard: 0 }
    }

    /// None while it waits: the master that it cannot see must keep the guard that it has.
    pub fn new_guard(&self) -> Option<usize> {
        (!matches!(self.verdict, Verdict::Waiting(_))).then_some(self.guard)
    }

    /// What is left of a plan that may not be carried out.
    pub(crate) fn paused(self, seen: &Observed) -> Self {
        match self.verdict {
            Verdict::Master { routed: true, .. }
            | Verdict::Standby { .. }
            | Verdict::Waiting(_) => Self { steps: Vec::new(), repairs: Vec::new(), ..self },
            _ => Self::idle(seen, Verdict::Waiting(Wait::Unpausing)),
        }
    }

    /// A failover's label routes nothing while the pin names another pod, so it may be written
    /// beside the record.
    pub fn early_label(&self) -> Option<&Step> {
        match &*self.steps {
            [Step::Record(..), .., Step::Promote(_), label @ Step::Mark(..), Step::Route(..)] => {
                Some(label)
            }
            _ => None,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.steps.is_empty() && self.repairs.is_empty()
    }

    /// That needs as fresh a view as a step does: a late watch hides new replicas.
    pub fn lowers_guard(&self, guard: usize) -> bool {
        matches!(self.verdict, Verdict::Master { .. }) && self.guard < guard
    }
}

impl SyncState {
    pub(crate) fn without_master(member: &Member) -> Self {
        match &member.report {
            Report::Down => Self::Down,
            Report::Blocked(_) | Report::Silent(_) | Report::Busy(_) => Self::Unreachable,
            Report::Answered(server) if server.loading && server.is_master() => Self::Loading,
            Report::Answered(_) => Self::Detached,
        }
    }
}
