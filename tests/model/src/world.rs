//! The API server, the pods and both operators, and what each action does to them.

use std::array::from_fn;

use crate::plan::{Id, MAX_PODS, Plan, Pod, Resource, Role, Server, Service, Step, View, Vouched};
use crate::{Guard, Takeover};

/// Its value is its term.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leader {
    Old,
    New,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Object {
    Resource,
    Service,
    Pods,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    StoreOnResource,
    StoreOnService,
    StoreOnPod(Id),
    Close(Id),
    Report(Leader, Id),
    Read(Leader, Object),
    Take(Leader, Step),
    Repair(Leader, Step),
    /// A step fails for no reason that is modelled: a timeout, or kubelet's write to a pod.
    Abandon(Leader),
    ReadPromotion(Leader, Id),
    Flush(Id),
    Write(Id),
    Replicate(Id),
    AskForSwitchover,
    /// The process comes back empty and shut.
    Crash(Id),
    /// The pod that each leader loses, the old one's first.
    Partition([Option<Id>; 2]),
    Heal,
}

#[derive(Clone, Debug, Default, Hash, PartialEq)]
pub struct Pass {
    pub asked: Id,
    reports: [Option<Server>; MAX_PODS],
    /// Whether the connection that gave the report is still open.
    connected: [bool; MAX_PODS],
    pub resource: Option<Resource>,
    pub service: Option<Service>,
    pub pods: Option<[Pod; MAX_PODS]>,
    /// Whether the version that was read is still the latest. Counters would add only states.
    resource_is_fresh: bool,
    service_is_fresh: bool,
    pod_is_fresh: [bool; MAX_PODS],
    pub plan: Plan,
}

#[derive(Clone, Debug, Default, Hash, PartialEq)]
pub struct Operator {
    /// It has read a higher term.
    pub has_stopped: bool,
    pub pass: Pass,
    /// Sent without waiting for the reply, so it may outlast the pass.
    pub unread_promotion: Option<Id>,
    /// The pods whose next report needs a new connection.
    lacks_session: [bool; MAX_PODS],
}

#[derive(Clone, Debug, Default, Hash, PartialEq)]
pub struct World {
    pub resource: Resource,
    pub service: Service,
    pub pods: [Pod; MAX_PODS],
    pub servers: [Server; MAX_PODS],
    holds_write: [bool; MAX_PODS],
    operators: [Operator; 2],
    /// The pods on which the new leader has closed the old one's connection, which it does once.
    pub closed: [bool; MAX_PODS],
    pub cut: [Option<Id>; 2],
    pub had_fault: bool,
    pub had_switchover: bool,
    pub had_abandon: bool,
    pub wrote: bool,
    // The rest is history, which only the properties read.
    pub vouched: Option<Vouched>,
    /// The write went to the vouched master, which has not failed since.
    pub promised: bool,
    /// A master has failed, or seemed to, and replication is asynchronous.
    pub unplanned: bool,
}

impl World {
    pub fn settled(pods: Id) -> Self {
        let mut world = Self::default();
        for id in 0..usize::from(pods) {
            let role = if id == 0 { Role::Master } else { Role::Replica(0) };
            world.servers[id] = Server { role, open: true, pending_follow: None };
            world.pods[id] = Pod { term: 0, exists: true, labelled: id == 0 };
        }
        world
    }

    pub fn operator(&self, who: Leader) -> &Operator {
        &self.operators[who as usize]
    }

    pub fn reaches(&self, who: Leader, id: Id) -> bool {
        self.pods[usize::from(id)].exists && self.cut[who as usize] != Some(id)
    }

    /// The pod that the Service leads to, if it takes writes.
    pub fn writer(&self) -> Option<Id> {
        let pin = usize::from(self.service.pin);
        (self.pods[pin].labelled && self.servers[pin].takes_writes()).then_some(self.service.pin)
    }

    /// Whether the write still exists, and the Service's writer has it.
    pub fn has_write(&self) -> bool {
        self.holds_write.contains(&true)
            && self.writer().is_none_or(|id| self.holds_write[usize::from(id)])
    }

    pub fn lags(&self, id: Id) -> bool {
        let Role::Replica(master) = self.servers[usize::from(id)].role else { return false };
        self.holds_write[usize::from(master)] && !self.holds_write[usize::from(id)]
    }

    pub fn apply(&mut self, model: &Takeover, action: Action) {
        match action {
            Action::StoreOnResource => {
                self.resource.term = Leader::New as u8;
                self.pass(Leader::Old).resource_is_fresh = false;
            }
            Action::StoreOnService => {
                self.service.term = Leader::New as u8;
                self.pass(Leader::Old).service_is_fresh = false;
            }
            Action::StoreOnPod(id) => {
                self.pods[usize::from(id)].term = Leader::New as u8;
                self.pass(Leader::Old).pod_is_fresh[usize::from(id)] = false;
            }
            Action::Close(id) => {
                self.closed[usize::from(id)] = true;
                self.disconnect(Leader::Old, id);
            }
            Action::Report(who, id) => self.report(model, who, id),
            Action::Read(who, object) => self.read(model, who, object),
            Action::Take(who, step) => {
                self.pass(who).plan.steps.remove(0);
                if self.take(model, who, step).is_none() {
                    self.pass(who).plan = Plan::default();
                }
                self.go_on(who);
            }
            Action::Repair(who, step) => {
                self.pass(who).plan.repairs.retain(|other| *other != step);
                self.take(model, who, step);
                self.go_on(who);
            }
            Action::Abandon(who) => (self.had_abandon, *self.pass(who)) = (true, Pass::default()),
            Action::ReadPromotion(who, id) => self.read_promotion(who, id),
            Action::Flush(id) => {
                let Server { open, pending_follow, .. } = self.servers[usize::from(id)];
                self.empty(id);
                let source = pending_follow.filter(|it| self.server(*it).role == Role::Master);
                if let Some(source) = source {
                    *self.server(id) =
                        Server { role: Role::Replica(source), open, pending_follow: None };
                    self.holds_write[usize::from(id)] = self.holds_write[usize::from(source)];
                }
            }
            Action::Write(id) => {
                (self.wrote, self.holds_write[usize::from(id)]) = (true, true);
                self.promised = self.vouched.is_some_and(|it| it.master == id);
            }
            Action::Replicate(id) => self.holds_write[usize::from(id)] = true,
            Action::AskForSwitchover => {
                (self.had_switchover, self.resource.switchover) = (true, true);
                self.operators.iter_mut().for_each(|it| it.pass.resource_is_fresh = false);
            }
            Action::Crash(id) => {
                self.had_fault = true;
                if self.server(id).role == Role::Master {
                    (self.unplanned, self.promised) = (true, false);
                }
                self.end_process(id);
            }
            Action::Partition(cut) => (self.had_fault, self.cut) = (true, cut),
            Action::Heal => self.cut = [None, None],
        }
        // A pass stops when it reads a higher term, and changes nothing on the way there.
        // Stopping it as soon as that is certain spares most of the states.
        let Pass { resource, service, pods, plan, .. } = &self.operator(Leader::Old).pass;
        let is_higher = |term| term > Leader::Old as u8;
        let meets_copy = (service.is_none() && is_higher(self.service.term))
            || (pods.is_none() && self.pods.iter().any(|pod| is_higher(pod.term)));
        let will_stop = (resource.is_none() && is_higher(self.resource.term))
            || (meets_copy && model.has(Guard::TermOnEveryRead));
        if will_stop && plan.is_empty() {
            *self.pass(Leader::Old) = Pass::default();
            self.operators[Leader::Old as usize].has_stopped = true;
        }
    }

    fn report(&mut self, model: &Takeover, who: Leader, id: Id) {
        // A connection's commands run in order.
        self.read_promotion(who, id);
        let mut server = *self.server(id);
        if who == Leader::New && !model.has(Guard::PendingFollow) {
            server.pending_follow = None;
        }
        let report = self.reaches(who, id).then_some(server);
        let lacks_session = &mut self.operators[who as usize].lacks_session[usize::from(id)];
        let is_new = report.is_some() && std::mem::take(lacks_session);
        let pass = self.pass(who);
        if is_new && model.has(Guard::SessionsFirst) {
            *pass = Pass {
                asked: pass.asked,
                reports: pass.reports,
                connected: pass.connected,
                ..Pass::default()
            };
        }
        pass.asked += 1;
        pass.reports[usize::from(id)] = report;
        pass.connected[usize::from(id)] = report.is_some();
        self.decide(model, who);
    }

    fn read(&mut self, model: &Takeover, who: Leader, object: Object) {
        let Self { resource, service, pods, .. } = *self;
        let pass = self.pass(who);
        match object {
            Object::Resource => (pass.resource, pass.resource_is_fresh) = (Some(resource), true),
            Object::Service => (pass.service, pass.service_is_fresh) = (Some(service), true),
            Object::Pods => {
                (pass.pods, pass.pod_is_fresh) = (Some(pods), from_fn(|id| pods[id].exists));
            }
        }
        self.decide(model, who);
    }

    /// Does nothing until the pass has seen everything.
    fn decide(&mut self, model: &Takeover, who: Leader) {
        let pass = self.pass(who);
        let (Some(resource), Some(service), Some(pods), true) =
            (pass.resource, pass.service, pass.pods, pass.asked == model.pods)
        else {
            return;
        };
        let view = View { reports: std::mem::take(&mut pass.reports), resource, service, pods };
        (pass.resource, pass.service, pass.pods) = (None, None, None);
        if let Some(plan) = view.decide(model) {
            pass.plan = plan;
            if view.incumbent().is_none() {
                self.unplanned = true;
                if who == Leader::New {
                    (self.vouched, self.promised) = (None, false);
                }
            }
        }
        self.go_on(who);
    }

    fn go_on(&mut self, who: Leader) {
        if let Some(&Step::Vouch(vouched)) = self.pass(who).plan.steps.first() {
            self.pass(who).plan.steps.remove(0);
            if who == Leader::New {
                self.vouched = Some(vouched);
            }
        }
        if self.pass(who).plan.is_empty() {
            *self.pass(who) = Pass::default();
        }
    }

    /// None if the step fails.
    fn take(&mut self, model: &Takeover, who: Leader, step: Step) -> Option<()> {
        match step {
            Step::Record(record) => {
                self.pass(who).resource_is_fresh.then_some(())?;
                self.rival(who).resource_is_fresh = false;
                self.resource.record = record;
                self.resource.switchover &= !record.handover;
            }
            Step::Route(pin, copy) => {
                self.pass(who).service_is_fresh.then_some(())?;
                self.rival(who).service_is_fresh = false;
                (self.service.pin, self.service.copy) = (pin, copy);
            }
            Step::Label(id, labelled) => self.write_pod(model, who, id)?.labelled = labelled,
            Step::LabelEarly(id) => {
                self.write_pod(model, who, id).into_iter().for_each(|pod| pod.labelled = true);
            }
            Step::Evict(id) => {
                *self.write_pod(model, who, id)? = Pod::default();
                self.end_process(id);
            }
            Step::Fence(id) => self.command(who, id)?.open = false,
            Step::Open(id) => self.command(who, id)?.open = true,
            Step::CatchUp { master, successor } => {
                self.command(who, master)?;
                self.command(who, successor)?;
                (!self.lags(successor)).then_some(())?;
            }
            Step::Promote { pod, awaited: true } => self.command(who, pod)?.role = Role::Master,
            // The pass goes on even if the connection has been closed, as it may not know yet.
            Step::Promote { pod, awaited: false } => {
                let operator = &mut self.operators[who as usize];
                operator.unread_promotion =
                    operator.pass.connected[usize::from(pod)].then_some(pod);
            }
            Step::Follow { replica, master } => {
                let server = self.command(who, replica)?;
                (server.open, server.pending_follow) = (false, Some(master));
            }
            Step::Vouch(_) => unreachable!("`go_on` takes it with the step before"),
        }
        Some(())
    }

    fn write_pod(&mut self, model: &Takeover, who: Leader, id: Id) -> Option<&mut Pod> {
        let id = usize::from(id);
        let is_allowed = self.pass(who).pod_is_fresh[id] || !model.has(Guard::PodVersions);
        (is_allowed && self.pods[id].exists).then_some(())?;
        self.rival(who).pod_is_fresh[id] = false;
        Some(&mut self.pods[id])
    }

    fn command(&mut self, who: Leader, id: Id) -> Option<&mut Server> {
        (self.reaches(who, id) && self.pass(who).connected[usize::from(id)])
            .then(|| self.server(id))
    }

    fn read_promotion(&mut self, who: Leader, id: Id) {
        if self.reaches(who, id) && self.operator(who).unread_promotion == Some(id) {
            self.operators[who as usize].unread_promotion = None;
            self.server(id).role = Role::Master;
        }
    }

    fn disconnect(&mut self, who: Leader, id: Id) {
        self.pass(who).connected[usize::from(id)] = false;
        self.operators[who as usize].lacks_session[usize::from(id)] = who == Leader::Old;
        self.operators[who as usize].unread_promotion.take_if(|pod| *pod == id);
    }

    fn end_process(&mut self, id: Id) {
        self.empty(id);
        self.disconnect(Leader::Old, id);
        self.disconnect(Leader::New, id);
    }

    fn empty(&mut self, id: Id) {
        (*self.server(id), self.holds_write[usize::from(id)]) = (Server::default(), false);
        for server in self.servers.iter_mut().filter(|it| it.role == Role::Replica(id)) {
            server.role = Role::Orphan(id);
        }
    }

    fn server(&mut self, id: Id) -> &mut Server {
        &mut self.servers[usize::from(id)]
    }

    fn pass(&mut self, who: Leader) -> &mut Pass {
        &mut self.operators[who as usize].pass
    }

    fn rival(&mut self, who: Leader) -> &mut Pass {
        &mut self.operators[1 - who as usize].pass
    }
}
