//! One picture of an instance: what Kubernetes stores, and what each server says.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::ops::Deref;
use std::time::Duration;

use dragonfly_api::{PodId, Record, Rollout};

use crate::{Restoring, Timeouts};

#[derive(Clone, Debug, Default)]
pub struct Observed {
    /// The instance's name, which its pods' names begin with.
    pub name: String,
    pub wanted: u32,
    /// How many pods the StatefulSet is set to. Only a plan lowers that.
    pub size: u32,
    /// Whether a pod that was created now would be as the spec asks.
    pub applied: bool,
    /// The snapshot PVCs, with or without a pod, by ordinal. Each has the record as it was when
    /// its pod last became master.
    pub claims: BTreeMap<u32, Record>,
    /// The outside master that the spec names, as `host:port`.
    pub source: Option<String>,
    /// The instance's own pods, by ordinal.
    pub members: Vec<Member>,
    /// The record in the status. It may be missing, old, or from another cluster.
    pub record: Record,
    /// One for each Service of the instance: two while it is being renamed.
    pub routes: Vec<Route>,
    /// The value of the `elect` annotation.
    pub elect: Option<String>,
    /// The value of the `switchover` annotation.
    pub switchover: Option<String>,
    pub rollout: Rollout,
    pub paused: bool,
    /// Whether the disruption budget is closed, if the instance has the default one.
    pub budget_closed: Option<bool>,
    pub schedule: Option<Schedule>,
    pub has_read_service: bool,
    pub timeouts: Timeouts,
    pub self_fence: bool,
    pub save_before_stop: SaveBeforeStop,
    pub restore: Restoring,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Route {
    /// The pod that the selector names. The Go operator's Services name none.
    pub pin: Option<String>,
    pub record: Record,
}

/// The save that shows that the master can write its last snapshot, before it is stopped.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum SaveBeforeStop {
    #[default]
    Due,
    /// It is under way, or has failed and is not yet to be tried again.
    Pending(PodId),
    Done(PodId),
}

/// Which pods run the snapshot cron.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Schedule {
    EveryPod,
    MasterOnly,
    /// The master too, while no replica is in sync.
    ReplicasOnly,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub id: PodId,
    pub ordinal: u32,
    pub ip: Option<IpAddr>,
    pub terminating: bool,
    pub ready: bool,
    /// Whether its process starts shut. If so, being open means that an operator opened it.
    pub has_door: bool,
    pub storage: Storage,
    /// It was made from an earlier spec, or before a requested restart.
    pub outdated: bool,
    /// Even alone it is to be replaced without loss: its storage or its admin port is what changes.
    pub needs_partner: bool,
    /// Its server starts empty when it cannot read its bucket, as old ones do.
    pub hides_failed_load: bool,
    /// Its server has ended because its snapshot is damaged, and will again.
    pub cannot_load: bool,
    /// Velero is filling its volume, and would not fill a replacement's.
    pub restoring: bool,
    /// Its node's zone, where that is known. Nodes without one share the empty name.
    pub zone: Option<String>,
    /// Whether this operator has had a reply from it. If not, a policy may be keeping it out.
    pub was_reached: bool,
    /// How long ago it was replaced as the master, if it ever was.
    pub demoted: Option<Duration>,
    pub marks: Marks,
    pub report: Report,
}

/// Where a pod's snapshots outlive its process.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    None,
    /// One PVC or bucket for all pods.
    Shared,
    /// A bucket path that another instance saves to.
    Foreign,
    Own,
}

/// What the operator writes on a pod. These are output: a backup restores them onto anything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Marks {
    pub role: Option<Label>,
    pub master_ip: Option<IpAddr>,
    /// The readiness gate's state, if the pod has one.
    pub gate: Option<bool>,
    /// The label that puts it in the read Service.
    pub synced: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Label {
    Master,
    Replica,
}

impl Label {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Master => "master",
            Self::Replica => "replica",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Report {
    /// No process listens, so nothing is in its memory.
    Down,
    /// Its admin port has turned connections away for this long, and nothing shows that the process
    /// has ended. A firewall does the same.
    Blocked(Duration),
    /// A new TCP connection has had no answer for this long: the node or the network is gone.
    Silent(Duration),
    /// It has taken connections but not replied for this long.
    Busy(Duration),
    Answered(Server),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    /// The id of the master whose data this is: its own on a master.
    pub replid: String,
    pub role: Role,
    /// The position in that master's journal. A replica has none until a full sync has ended.
    pub offset: Option<u64>,
    /// A replica's position in the journal of each of that master's threads, where it is known.
    pub thread_offsets: Vec<u64>,
    /// It had a partial sync, and nothing has shown that it missed no write in that.
    pub unproven: bool,
    /// A shut master that has been a replica, and so has not just started.
    pub was_promoted: bool,
    /// It can hold its clients' commands, and let them go on.
    pub can_pause: bool,
    pub loading: bool,
    pub keys: u64,
    /// The keys with no expiry, which a master and a caught-up replica agree on.
    pub lasting_keys: u64,
    pub open: bool,
    /// Whether clients are connected. It is false on an open master, whose list is not read.
    pub has_clients: bool,
    pub has_subscribers: bool,
    /// How many writes it has answered with `READONLY`.
    pub refused_writes: u64,
    /// How long it holds writes up for a replica. None if that is not the operator's to set.
    pub replication_timeout: Option<Duration>,
    pub saves_on_schedule: bool,
    /// False while its saves are held. None if it keeps no snapshots.
    pub may_save: Option<bool>,
    /// When the snapshot that it loaded was begun, in Unix time, if its pod tells.
    pub saved_at: Option<u64>,
    /// The snapshot that it loaded lacks a file, which the server does not notice.
    pub damaged: bool,
    /// The `host:port` that a replica follows.
    pub source: Option<String>,
    /// The age of a `REPLICAOF` that has not returned. It cannot be cancelled, and may yet flush.
    pub pending_follow: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    /// With the addresses of the replicas that it streams to, where they parse.
    Master {
        online: Vec<Option<IpAddr>>,
    },
    Replica {
        of: Option<IpAddr>,
        linked: bool,
    },
}

/// A member that answered.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Answering<'a> {
    pub member: &'a Member,
    pub server: &'a Server,
}

impl Deref for Answering<'_> {
    type Target = Member;

    fn deref(&self) -> &Member {
        self.member
    }
}

impl Observed {
    /// The status, the Service and the PVCs each hold the record, and any can be wiped or rewound.
    pub fn latest_record(&self) -> &Record {
        let age = |record: &Record| (record.epoch, record.successor.is_none());
        let copies = self.routes.iter().map(|route| &route.record).chain(self.claims.values());
        copies
            .fold(&self.record, |latest, copy| if age(copy) > age(latest) { copy } else { latest })
    }

    pub fn member(&self, id: &PodId) -> Option<&Member> {
        self.members.iter().find(|member| member.id.uid == id.uid)
    }

    pub(crate) fn at(&self, ordinal: u32) -> Option<&Member> {
        self.members.iter().find(|member| member.ordinal == ordinal)
    }

    pub(crate) fn pod_name(&self, ordinal: u32) -> String {
        format!("{}-{ordinal}", self.name)
    }

    /// The request for a switchover that has not been dealt with.
    pub fn pending_switchover(&self) -> Option<&str> {
        let last = self.latest_record().switchover.as_ref();
        self.switchover
            .as_deref()
            .filter(|request| last.is_none_or(|last| last.request != *request))
    }

    pub(crate) fn live(&self) -> impl Iterator<Item = Answering<'_>> {
        self.members.iter().filter_map(Member::live)
    }

    pub(crate) fn is_pinned_to(&self, member: &Member) -> bool {
        self.routes.iter().any(|route| route.pin.as_ref() == Some(&member.id.name))
    }

    /// Whether a person chose this pod, for the present epoch.
    pub(crate) fn is_chosen(&self, member: &Member) -> bool {
        self.elect.as_ref() == Some(&format!("{}@{}", member.id.name, self.latest_record().epoch))
    }
}

impl Member {
    pub fn server(&self) -> Option<&Server> {
        match &self.report {
            Report::Answered(server) => Some(server),
            _ => None,
        }
    }

    pub(crate) fn live(&self) -> Option<Answering<'_>> {
        self.server().map(|server| Answering { member: self, server })
    }

    /// It may be running, and taking writes, for all we know.
    pub fn is_unreachable(&self) -> bool {
        matches!(self.report, Report::Blocked(_) | Report::Silent(_) | Report::Busy(_))
    }

    pub(crate) fn is_labelled_master(&self) -> bool {
        self.marks.role == Some(Label::Master)
    }

    pub(crate) fn is(&self, id: &Option<PodId>) -> bool {
        id.as_ref().is_some_and(|id| id.uid == self.id.uid)
    }
}

impl Server {
    pub fn is_master(&self) -> bool {
        matches!(self.role, Role::Master { .. })
    }

    /// Neither loading, nor left with a part of a snapshot or of a full sync.
    pub fn is_complete(&self) -> bool {
        !self.damaged && !self.loading && (self.is_master() || self.offset.is_some())
    }

    /// Of a master. A successor is opened before it is promoted, but may be fenced later. One that
    /// has restarted is shut.
    pub(crate) fn has_been_chosen(&self) -> bool {
        self.open || self.was_promoted
    }

    pub fn takes_clients(&self) -> bool {
        self.open || self.has_clients
    }

    /// Whether this replica has what its master cannot have given it.
    pub fn differs_from(&self, master: &Self) -> bool {
        match master.offset.zip(self.offset) {
            Some((source, copy)) if copy == source => self.lasting_keys != master.lasting_keys,
            Some((source, copy)) => copy > source,
            None => false,
        }
    }

    /// Without the numbers that ordinary writes move.
    pub fn without_counts(&self) -> Self {
        let (offset, keys) = (self.offset.and(Some(0)), self.keys.min(1));
        Self { offset, keys, lasting_keys: 0, thread_offsets: Vec::new(), ..self.clone() }
    }

    pub(crate) fn follows(&self, member: &Member) -> bool {
        matches!(self.role, Role::Replica { of: Some(ip), .. } if member.ip == Some(ip))
    }
}
