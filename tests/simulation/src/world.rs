//! The simulated cluster, and what happens in it without the operator: replication and clients.

use std::fmt::Write;

use dragonfly_api::Record;
use dragonfly_planner::Server;

use crate::checks::Truth;
use crate::dragonfly::{EXPIRING, Ip, Keys, Link, Process};
use crate::kubernetes::{Api, Pod, PodObject, Slot};
use crate::operator::{Late, Operator};
use crate::planned::{Spec, Template};
use crate::{Time, Violation};

/// Pod N runs on node N. The last two nodes have no pod, and the very last is the API server's.
pub const NODES: usize = MOST_PODS + 2;
pub const MOST_PODS: usize = 4;
pub const API: usize = NODES - 1;
/// The one key of a neighbouring instance, whose master may get one of our old addresses.
pub const STRANGERS_KEY: Keys = 1 << 127;
const STRANGERS_ID: u32 = 0;
/// How long a `REPLICAOF` looks for a host, and a master waits for a stalled replica.
const DIAL_TIMEOUT: Time = 20_000;
const REPLICATION_TIMEOUT: Time = 30_000;

pub struct World {
    pub dice: fastrand::Rng,
    pub now: Time,
    pub slots: Vec<Slot>,
    pub api: Api,
    pub operators: Vec<Operator>,
    pub late: Vec<Late>,
    pub powered: [bool; NODES],
    pub cut: [[bool; NODES]; NODES],
    pub strangers: Vec<Ip>,
    /// How long an admission webhook holds each write to a pod or a Service.
    pub webhook: Time,
    /// The UID of the pod that a late kube-proxy still routes to, and until when.
    pub stale_route: Option<(String, Time)>,
    /// Earlier records, for a restore to bring back.
    pub backups: Vec<Record>,
    pub truth: Truth,
    /// How many steps operators have taken.
    pub acts: u64,
    /// How often the cluster has run.
    pub steps: u64,
    pub disturbed_at: Time,
    /// When the last write that is on its way arrives.
    pub write_due: Time,
    pub faulty: bool,
    /// Only the real pass has what makes that safe.
    pub takes_lease_early: bool,
    last_id: u32,
    story: Option<String>,
}

/// What a connection to an address meets.
pub enum Dialled {
    Nothing,
    Refused,
    Pod(usize),
    Stranger,
}

impl World {
    pub fn new(seed: u64, told: bool) -> Self {
        let mut dice = fastrand::Rng::with_seed(seed);
        let size = [1, 2, 2, 3, 3, 3, 3, 4][dice.usize(..8)];
        let template = Template { has_claim: dice.bool(), ..Template::default() };
        let spec = Spec { replicas: size, template, ..Spec::default() };
        Self {
            now: 0,
            slots: vec![Slot::default(); MOST_PODS],
            api: Api { spec, size, ..Api::default() },
            operators: (0..2).map(|_| Operator::new(dice.usize(..API))).collect(),
            late: Vec::new(),
            powered: [true; NODES],
            cut: [[false; NODES]; NODES],
            strangers: Vec::new(),
            webhook: 0,
            stale_route: None,
            backups: Vec::new(),
            truth: Truth::default(),
            acts: 0,
            steps: 0,
            disturbed_at: 0,
            write_due: 0,
            faulty: false,
            takes_lease_early: false,
            last_id: STRANGERS_ID,
            story: told.then(String::new),
            dice,
        }
    }

    pub fn tell(&mut self, line: impl FnOnce(&Self) -> String) {
        if self.story.is_some() {
            let (line, now) = (line(self), self.now);
            self.story.iter_mut().for_each(|story| {
                writeln!(story, "{:4}.{:03}  {line}", now / 1000, now % 1000).unwrap()
            });
        }
    }

    pub fn story(&self) -> String {
        let nodes: Vec<_> = self.operators.iter().map(|operator| operator.node).collect();
        let mut story = format!(
            "operators on nodes {nodes:?}; at the end, {} pods and {:?}\n",
            self.api.size, self.api.spec
        );
        story += self.story.as_deref().unwrap_or_default();
        for (ordinal, slot) in self.slots.iter().enumerate() {
            writeln!(
                story,
                "df-{ordinal}: disk {:b}, {}",
                slot.disk,
                slot.pod.as_ref().map_or("no pod".into(), Pod::describe)
            )
            .unwrap();
        }
        story
    }

    pub fn next_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    pub fn linked(&self, from: usize, to: usize) -> bool {
        self.powered[from] && self.powered[to] && !self.cut[from][to]
    }

    pub fn process(&self, ordinal: usize) -> Option<&Process> {
        self.slots[ordinal].pod.as_ref()?.process.as_ref()
    }

    pub fn process_mut(&mut self, ordinal: usize) -> Option<&mut Process> {
        self.slots[ordinal].pod.as_mut()?.process.as_mut()
    }

    pub fn processes(&self) -> impl Iterator<Item = (usize, &Process)> {
        (0..self.slots.len()).filter_map(|ordinal| Some((ordinal, self.process(ordinal)?)))
    }

    pub fn dial(&self, from: usize, ip: Ip) -> Dialled {
        match self.slots.iter().position(|slot| slot.pod.as_ref().is_some_and(|pod| pod.ip == ip)) {
            Some(ordinal) if !self.linked(from, ordinal) => Dialled::Nothing,
            Some(ordinal) if self.process(ordinal).is_none() => Dialled::Refused,
            Some(ordinal) => Dialled::Pod(ordinal),
            None if self.strangers.contains(&ip) => Dialled::Stranger,
            None => Dialled::Nothing,
        }
    }

    pub fn stranger() -> Process {
        Process::start(STRANGERS_ID, STRANGERS_KEY)
    }

    /// The replicas that a master holds a link to.
    pub fn attached(&self, master: &Process) -> impl Iterator<Item = (usize, &Process)> {
        self.processes().filter(|(_, replica)| replica.is_attached_to(master))
    }

    pub fn run_cluster(&mut self) -> Result<(), Violation> {
        self.steps += 1;
        for ordinal in 0..self.slots.len() {
            self.run_kubelet(ordinal);
            self.replicate(ordinal)?;
        }
        self.run_clients()
    }

    pub fn run_operators(&mut self, lapse: Time) -> Result<(), Violation> {
        self.deliver_late_commands()?;
        for index in 0..self.operators.len() {
            // A step takes milliseconds, so several fit into a longer lapse.
            for _ in 0..=(lapse / 30).min(8) {
                let busy = self.run_operator(index)?;
                self.check_step()?;
                if !busy {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The process at `ip`, if the one in `ordinal` gets an answer from it, and `Some(None)` if it
    /// is refused.
    fn greet(&self, ordinal: usize, ip: Ip) -> Option<Option<Process>> {
        match self.dial(ordinal, ip) {
            Dialled::Nothing => None,
            Dialled::Refused => Some(None),
            Dialled::Pod(peer) => self.process(peer).filter(|peer| !peer.frozen).cloned().map(Some),
            Dialled::Stranger => Some(Some(Self::stranger())),
        }
    }

    pub fn replicate(&mut self, ordinal: usize) -> Result<(), Violation> {
        let Some(before) = self
            .process(ordinal)
            .filter(|process| !process.is_master() || process.pending_follow.is_some())
        else {
            return Ok(());
        };
        let (before, now, hurry) = (before.clone(), self.now, !self.faulty || self.dice.bool());
        let mut process = before.clone();
        if let Some(upstream) = &before.upstream {
            let peer = self.greet(ordinal, upstream.ip).filter(|_| !process.frozen);
            let slot = &mut self.slots[ordinal];
            match peer {
                Some(peer) => {
                    slot.last_fed = now;
                    process.replicate(peer.as_ref(), hurry);
                }
                // The replica has no timeout of its own, but the master has one.
                None => process.upstream.iter_mut().for_each(|upstream| {
                    upstream.dropped |= now > slot.last_fed + REPLICATION_TIMEOUT
                }),
            }
        }
        if let Some((ip, since)) = process.pending_follow.filter(|_| !process.frozen) {
            match self.greet(ordinal, ip) {
                Some(target) => {
                    process.pending_follow = None;
                    if target.is_some_and(|target| process.follow(ip, &target)) {
                        self.slots[ordinal].last_fed = now;
                        self.tell(|_| format!("df-{ordinal} begins to copy 10.0.0.{ip}"));
                    }
                }
                // A frozen target holds the command for good.
                None if matches!(self.dial(ordinal, ip), Dialled::Nothing)
                    && now > since + DIAL_TIMEOUT =>
                {
                    process.pending_follow = None
                }
                None => {}
            }
        }
        for other in 0..self.slots.len() {
            self.process_mut(other)
                .into_iter()
                .for_each(|master| master.journals |= process.is_attached_to(master));
        }
        if before.is_master() && !process.is_master() {
            for replica in self.attached(&before).map(|(replica, _)| replica).collect::<Vec<_>>() {
                self.process_mut(replica).into_iter().for_each(Process::lose_demoted_master);
                self.check_emptied(replica, ordinal)?;
            }
        }
        self.slots[ordinal].pod.iter_mut().for_each(|pod| pod.process = Some(process.clone()));
        self.check_flush(ordinal, &before)
    }

    /// Clients connect through the Service, and stay on whichever pod they reached.
    pub fn run_clients(&mut self) -> Result<(), Violation> {
        let stale = self.stale_route.as_ref().filter(|(_, until)| self.now < *until);
        let stale = stale.and_then(|(uid, _)| {
            let is_it =
                |pod: &Option<PodObject>| pod.as_ref().is_some_and(|pod| pod.id.uid == *uid);
            self.api.pods.iter().position(is_it).filter(|_| self.api.demoted.contains_key(uid))
        });
        for ordinal in self.endpoints().into_iter().chain(stale) {
            self.process_mut(ordinal)
                .into_iter()
                .for_each(|process| process.clients |= process.open && !process.frozen);
        }
        for ordinal in 0..self.slots.len() {
            let (writes, expires, key) =
                (self.dice.u8(..5) == 0, self.dice.u8(..12) == 0, self.truth.next_key());
            let replica = self.process_mut(ordinal).filter(|process| !process.is_master());
            replica
                .into_iter()
                .for_each(|process| process.refused_writes += u64::from(process.clients));
            // Any client may end a pause.
            let (now, unpauses) = (self.now, self.faulty && self.dice.u8(..8) == 0);
            let paused = self.process_mut(ordinal).filter(|_| unpauses);
            paused.into_iter().for_each(|process| process.paused_until = 0);
            let Some(process) = self
                .process_mut(ordinal)
                .filter(|process| process.is_master() && !process.frozen && !process.loading)
                .filter(|process| now >= process.paused_until)
            else {
                continue;
            };
            let due = process.keys & EXPIRING;
            if expires && due != 0 {
                process.expire(1 << due.trailing_zeros());
            }
            if process.clients && writes && key != STRANGERS_KEY {
                process.write(key);
                self.check_write(ordinal, key)?;
            }
        }
        Ok(())
    }

    pub fn report(&self, process: &Process) -> Server {
        let online = self.attached(process).filter(|(_, replica)| {
            replica.upstream.as_ref().is_some_and(|upstream| upstream.link == Link::Online)
        });
        let online = online.filter_map(|(ordinal, _)| Some(self.slots[ordinal].pod.as_ref()?.ip));
        process.report(online, self.now)
    }

    /// The replicas whose acknowledgements reach the master in `ordinal`.
    pub fn heard_replicas(&self, ordinal: usize) -> usize {
        let is_heard = |(node, replica): &(usize, &Process)| {
            self.linked(ordinal, *node)
                && !replica.frozen
                && replica.upstream.as_ref().is_some_and(|upstream| upstream.link == Link::Online)
        };
        self.process(ordinal).map_or(0, |master| self.attached(master).filter(is_heard).count())
    }
}
