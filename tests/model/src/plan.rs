//! What a pass sees and decides: the planner, cut down to the changes of master.

use crate::{Guard, Takeover};

/// A pod's ordinal.
pub type Id = u8;
pub const MAX_PODS: usize = 3;

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq)]
pub enum Role {
    Master,
    Replica(Id),
    /// A replica whose master has restarted or been flushed, and will never feed it again.
    Orphan(Id),
    #[default]
    Empty,
}

/// A server, as far as its report shows it.
#[derive(Clone, Copy, Debug, Default, Hash, PartialEq)]
pub struct Server {
    pub role: Role,
    pub open: bool,
    /// The source of a `REPLICAOF` that has begun, and has yet to flush.
    pub pending_follow: Option<Id>,
}

impl Server {
    pub fn takes_writes(&self) -> bool {
        self.role == Role::Master && self.open
    }
}

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq)]
pub struct Record {
    pub epoch: u8,
    pub master: Id,
    pub successor: Option<Id>,
    pub handover: bool,
}

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq)]
pub struct Resource {
    pub term: u8,
    pub record: Record,
    pub switchover: bool,
}

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq)]
pub struct Service {
    pub term: u8,
    pub pin: Id,
    pub copy: Record,
}

#[derive(Clone, Copy, Debug, Default, Hash, PartialEq)]
pub struct Pod {
    pub term: u8,
    pub exists: bool,
    pub labelled: bool,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Cause {
    Kept,
    Failover,
    Handover,
    CalledOff,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Step {
    Record(Record),
    Route(Id, Record),
    Label(Id, bool),
    /// Beside the record, so it may be written although that is not. The pass goes on if it fails.
    LabelEarly(Id),
    Evict(Id),
    Fence(Id),
    Open(Id),
    CatchUp {
        master: Id,
        successor: Id,
    },
    Promote {
        pod: Id,
        awaited: bool,
    },
    Follow {
        replica: Id,
        master: Id,
    },
    /// Not an action: from here on the leader answers for this master, and the properties bind.
    Vouch(Vouched),
}

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub struct Vouched {
    pub master: Id,
    pub cause: Cause,
    /// The pods that gave the pass a report.
    pub reached: [bool; MAX_PODS],
}

#[derive(Clone, Debug, Default, Hash, PartialEq)]
pub struct Plan {
    /// In order, until one fails.
    pub steps: Vec<Step>,
    /// After the steps, in any order, and whatever becomes of the others.
    pub repairs: Vec<Step>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.repairs.is_empty()
    }
}

pub struct View {
    pub reports: [Option<Server>; MAX_PODS],
    pub resource: Resource,
    pub service: Service,
    pub pods: [Pod; MAX_PODS],
}

impl View {
    /// None to wait.
    pub fn decide(&self, model: &Takeover) -> Option<Plan> {
        let record = self.resource.record;
        let is_yet_to_fence =
            record.handover && self.report(record.master).is_some_and(|it| it.takes_writes());
        let may_have_served =
            |id| !is_yet_to_fence && (self.service.pin == id || self.pod(id).labelled);
        let is_unanswered = |id| self.is_unreachable(id) && may_have_served(id);
        if model.has(Guard::AwaitSuccessor) && record.successor.is_some_and(is_unanswered) {
            return None;
        }
        let Some(master) = self.incumbent() else { return self.elect() };
        let is_settled = record.successor.is_none() && record.master == master;
        let fit = self
            .live()
            .find(|(_, it)| it.role == Role::Replica(master) && it.pending_follow.is_none());
        Some(match fit.filter(|_| is_settled && self.resource.switchover) {
            Some((successor, _)) => self.promote(successor, Some(master)),
            None => self.serve(master),
        })
    }

    pub fn incumbent(&self) -> Option<Id> {
        let record = self.resource.record;
        let pinned = Some(self.service.pin).filter(|id| self.report(*id).is_some_and(|it| it.open));
        let mut trusted = [record.successor, pinned, Some(record.master)].into_iter().flatten();
        trusted.find(|id| self.report(*id).is_some_and(|it| it.role == Role::Master))
    }

    /// It asks for no second witness, so it fails over in more cases than the planner does.
    fn elect(&self) -> Option<Plan> {
        let old = self.resource.record.master;
        let is_current = |it: &Server| [Role::Replica(old), Role::Orphan(old)].contains(&it.role);
        let copies = self.live().filter(|(_, it)| it.role != Role::Empty);
        let (winner, server) = copies.max_by_key(|(_, it)| is_current(it))?;
        if server.pending_follow.is_some() || (!is_current(&server) && self.is_unreachable(old)) {
            return None;
        }
        let is_master = server.role == Role::Master;
        Some(if is_master { self.serve(winner) } else { self.promote(winner, None) })
    }

    fn promote(&self, successor: Id, from: Option<Id>) -> Plan {
        let (record, handover) = (self.resource.record, from.is_some());
        let intent =
            Record { epoch: record.epoch + 1, successor: Some(successor), handover, ..record };
        let mut steps = vec![Step::Record(intent)];
        let is_open = |id| self.report(id).is_some_and(|it| it.open);
        let routes_first = from.is_some_and(is_open) && is_open(successor);
        if routes_first {
            steps.extend(self.route(successor, intent));
        } else if !self.pod(successor).labelled {
            steps.insert(0, Step::LabelEarly(successor));
        }
        steps.extend(self.fence_rivals(successor));
        steps.extend(from.map(|master| Step::CatchUp { master, successor }));
        steps.extend(self.open(successor));
        steps.push(Step::Promote { pod: successor, awaited: routes_first });
        if !routes_first {
            steps.extend(self.route(successor, intent));
        }
        steps.push(self.vouch(successor, if handover { Cause::Handover } else { Cause::Failover }));
        Plan { steps, repairs: Vec::new() }
    }

    fn serve(&self, master: Id) -> Plan {
        let old = self.resource.record;
        let is_promoted = old.successor == Some(master);
        let is_new = !is_promoted && (old.successor.is_some() || old.master != master);
        let record = Record { epoch: old.epoch + u8::from(is_new), master, ..Record::default() };
        let is_called_off = is_new && old.master == master;
        let deposed = (is_promoted && !old.handover && self.is_unreachable(old.master))
            .then_some(Step::Evict(old.master));

        let mut steps = Vec::from_iter(deposed);
        steps.extend((record != old).then_some(Step::Record(record)));
        steps.extend(self.fence_rivals(master));
        steps.push(self.vouch(master, if is_called_off { Cause::CalledOff } else { Cause::Kept }));
        steps.extend(self.open(master));
        steps.extend(self.route(master, record));

        let mut repairs = Vec::new();
        for id in (0..MAX_PODS as Id).filter(|id| *id != master) {
            let labelled = self.pod(id).labelled;
            let Some(server) = self.report(id) else {
                repairs.extend((labelled && deposed.is_none()).then_some(Step::Evict(id)));
                continue;
            };
            repairs.extend(labelled.then_some(Step::Label(id, false)));
            repairs.extend(match server.pending_follow {
                Some(_) => None,
                None if server.role == Role::Replica(master) => self.open(id),
                None => Some(Step::Follow { replica: id, master }),
            });
        }
        Plan { steps, repairs }
    }

    fn fence_rivals(&self, master: Id) -> impl Iterator<Item = Step> {
        let is_routed = |id| self.resource.record.successor == Some(id) && self.service.pin == id;
        self.live()
            .filter(move |(id, it)| it.role == Role::Master || is_routed(*id))
            .filter(move |(id, it)| *id != master && it.open)
            .map(|(id, _)| Step::Fence(id))
    }

    fn open(&self, id: Id) -> Option<Step> {
        self.report(id).filter(|it| !it.open).map(|_| Step::Open(id))
    }

    fn route(&self, id: Id, record: Record) -> impl Iterator<Item = Step> {
        let label = (!self.pod(id).labelled).then_some(Step::Label(id, true));
        let differs = self.service.pin != id || self.service.copy != record;
        label.into_iter().chain(differs.then_some(Step::Route(id, record)))
    }

    fn vouch(&self, master: Id, cause: Cause) -> Step {
        Step::Vouch(Vouched { master, cause, reached: self.reports.map(|it| it.is_some()) })
    }

    fn pod(&self, id: Id) -> Pod {
        self.pods[usize::from(id)]
    }

    fn report(&self, id: Id) -> Option<Server> {
        self.reports[usize::from(id)].filter(|_| self.pod(id).exists)
    }

    fn is_unreachable(&self, id: Id) -> bool {
        self.pod(id).exists && self.report(id).is_none()
    }

    fn live(&self) -> impl Iterator<Item = (Id, Server)> {
        (0..MAX_PODS as Id).filter_map(|id| Some((id, self.report(id)?)))
    }
}
