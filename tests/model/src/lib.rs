//! Checks every interleaving of a leader that has taken the Lease early with the one it replaced.
//!
//! The old leader never learns of the takeover from the clock, and any step may be delayed for
//! ever. A run has up to one each of a client's write, a switchover, a step that fails by itself,
//! and a crash or partition. One write is enough, since the properties judge each write alone.

mod plan;
mod world;

use stateright::{Model, Property};

use plan::{Cause, Id, Service};
use world::{Action, Leader, Object, World};

pub const ONE_WRITER: &str = "the routed pod is the only writer among those that were reached";
pub const KEEPS_WRITES: &str = "a write to the new leader's master is kept";
pub const LOSSLESS_HANDOVER: &str = "without a failover or a crash, every write is kept";
pub const STAYS_ROUTED: &str = "the routed master keeps its pod and its label";

/// A part of the protocol that a test can remove.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guard {
    /// The new leader first writes its term to the resource. A pass that reads a higher one stops.
    ResourceTerm,
    /// Likewise to the Service.
    ServiceTerm,
    /// Likewise to every pod.
    PodTerm,
    /// A higher term on the Service or a pod stops a pass too, as the reads come in any order.
    TermOnEveryRead,
    /// The new leader closes the old one's connection to a pod before its own first report.
    CloseConnections,
    /// A read of the API server counts only if it is later than every connection that gives a report.
    SessionsFirst,
    /// Label patches and deletions name the version that was read.
    PodVersions,
    /// A report shows a `REPLICAOF` that has begun, even if its connection has been closed.
    PendingFollow,
    /// A routed successor that is out of reach is given up only while the old master is open.
    AwaitSuccessor,
}

#[derive(Clone, Copy)]
pub struct Takeover {
    pub pods: Id,
    /// Whether a run may have both a fault and a switchover, rather than either.
    pub combined: bool,
    pub without: &'static [Guard],
}

impl Takeover {
    fn has(&self, guard: Guard) -> bool {
        !self.without.contains(&guard)
    }

    fn faults(&self, actions: &mut Vec<Action>) {
        actions.extend((0..self.pods).map(Action::Crash));
        let lost = || (0..self.pods).map(Some).chain([None]);
        let cuts = lost().flat_map(|old| lost().map(move |new| [old, new]));
        actions.extend(cuts.filter(|cut| *cut != [None, None]).map(Action::Partition));
    }

    /// The writes of the new leader's term that are left. One that names a version either changes
    /// only the term, or changes nothing and is tried again, so each is one action.
    fn stores(&self, world: &World) -> impl Iterator<Item = Action> {
        let pods = (0..self.pods).zip(world.pods).filter(|(_, it)| it.exists);
        let pods = pods.map(|(id, it)| (Guard::PodTerm, it.term, Action::StoreOnPod(id)));
        let others = [
            (Guard::ResourceTerm, world.resource.term, Action::StoreOnResource),
            (Guard::ServiceTerm, world.service.term, Action::StoreOnService),
        ];
        let all = others.into_iter().chain(pods);
        all.filter(|(guard, term, _)| self.has(*guard) && *term < Leader::New as u8).map(|it| it.2)
    }

    fn pass(&self, world: &World, who: Leader, actions: &mut Vec<Action>) {
        let operator = world.operator(who);
        let pass = &operator.pass;
        actions.extend(operator.unread_promotion.map(|pod| Action::ReadPromotion(who, pod)));
        if operator.has_stopped {
            return;
        }
        if let Some(step) = pass.plan.steps.first() {
            actions.push(Action::Take(who, *step));
            actions.extend((!world.had_abandon).then_some(Action::Abandon(who)));
        } else if !pass.plan.repairs.is_empty() {
            actions.extend(pass.plan.repairs.iter().map(|step| Action::Repair(who, *step)));
        } else {
            let pod = pass.asked;
            let must_close = who == Leader::New
                && self.has(Guard::CloseConnections)
                && pod < self.pods
                && world.reaches(who, pod)
                && !world.closed[usize::from(pod)];
            let next = if must_close { Action::Close(pod) } else { Action::Report(who, pod) };
            actions.extend((pod < self.pods).then_some(next));
            // After a fault the reads go beside the reports. The new leader's can come at any time
            // with one result, since the other can no longer write.
            let reads_early =
                who == Leader::Old && (world.had_fault || !self.has(Guard::SessionsFirst));
            if pod < self.pods && !reads_early {
                return;
            }
            actions.extend(pass.resource.is_none().then_some(Action::Read(who, Object::Resource)));
            actions.extend(pass.service.is_none().then_some(Action::Read(who, Object::Service)));
            actions.extend(pass.pods.is_none().then_some(Action::Read(who, Object::Pods)));
        }
    }
}

impl Model for Takeover {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        vec![World::settled(self.pods)]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        self.pass(world, Leader::Old, actions);
        actions.extend(self.stores(world));
        // The pass that stores the term acts on nothing, and is left out.
        if self.stores(world).next().is_none() {
            self.pass(world, Leader::New, actions);
        }
        for (id, server) in (0..self.pods).zip(world.servers) {
            // Clients that are connected already do not need the Service.
            actions.extend((server.takes_writes() && !world.wrote).then_some(Action::Write(id)));
            actions.extend(server.pending_follow.map(|_| Action::Flush(id)));
            actions.extend(world.lags(id).then_some(Action::Replicate(id)));
        }
        if !world.had_switchover && (self.combined || !world.had_fault) {
            actions.push(Action::AskForSwitchover);
        }
        if !world.had_fault && (self.combined || !world.had_switchover) {
            self.faults(actions);
        }
        actions.extend((world.cut != [None, None]).then_some(Action::Heal));
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        let mut next = world.clone();
        next.apply(self, action);
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always(ONE_WRITER, |_, world: &World| {
                let Some((routed, vouched)) = world.writer().zip(world.vouched) else {
                    return true;
                };
                let mut pods = (0..).zip(world.servers).zip(vouched.reached);
                !pods
                    .any(|((id, server), reached)| id != routed && reached && server.takes_writes())
            }),
            Property::always(KEEPS_WRITES, |_, world: &World| !world.promised || world.has_write()),
            Property::always(LOSSLESS_HANDOVER, |_, world: &World| {
                !world.wrote || world.unplanned || world.has_write()
            }),
            Property::always(STAYS_ROUTED, |_, world: &World| {
                let pin = world.service.pin;
                world.vouched.is_none_or(|it| it.master != pin)
                    || world.pods[usize::from(pin)].labelled
            }),
            Property::sometimes("a failover in the overlap", |_, it| overlaps(it, Cause::Failover)),
            Property::sometimes("a handover in the overlap", |_, it| overlaps(it, Cause::Handover)),
            Property::sometimes("a call-off in the overlap", |_, it| {
                overlaps(it, Cause::CalledOff)
            }),
            Property::sometimes("a call-off of an unseen successor", |it: &Self, world| {
                !it.combined || calls_off_unseen(world)
            }),
            Property::sometimes("the new leader's master takes a write", |_, it: &World| {
                it.promised
            }),
            // Why the first property binds only once the new leader has vouched for a master.
            Property::sometimes("the new leader inherits two writers", |_, world: &World| {
                let writers = (0..).zip(world.servers).filter(|(_, it)| it.takes_writes());
                world.closed.contains(&true)
                    && world.writer().is_some_and(|id| id != 0)
                    && writers.filter(|(id, _)| world.reaches(Leader::New, *id)).count() > 1
            }),
        ]
    }
}

/// Whether the new leader calls off a handover whose routed successor it has never reached.
fn calls_off_unseen(world: &World) -> bool {
    let Service { pin, copy, .. } = world.service;
    let is_called_off = world.vouched.is_some_and(|it| it.cause == Cause::CalledOff);
    is_called_off && copy.handover && !world.closed[usize::from(pin)]
}

/// Whether the new leader's change serves clients while the old one still has steps to take.
fn overlaps(world: &World, cause: Cause) -> bool {
    world.vouched.is_some_and(|it| it.cause == cause && world.writer() == Some(it.master))
        && !world.operator(Leader::Old).pass.plan.steps.is_empty()
}
