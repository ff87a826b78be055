//! What goes wrong.

use dragonfly_api::Record;

use crate::Violation;
use crate::dragonfly::Keys;
use crate::kubernetes::Firewall;
use crate::operator::{Operator, ordinal};
use crate::world::{API, NODES, World};
use dragonfly_planner::{Label, Wait};

impl World {
    pub fn disturb(&mut self) {
        self.faulty = true;
        // The master and its successor are where faults hurt.
        let record = &self.api.record;
        let prominent = record
            .successor
            .as_ref()
            .or(record.master.as_ref())
            .map(ordinal)
            .filter(|_| self.dice.bool());
        let pod = prominent.unwrap_or_else(|| self.dice.usize(..self.api.size.max(1)));
        let choice = self.dice.u8(..16);
        // A request changes no report of a server.
        if !(7..=9).contains(&choice) {
            self.disturbed_at = self.now;
        }
        let what = match choice {
            0..=2 => self.disturb_pod(pod),
            3..=4 => self.disturb_network(pod),
            5 => self.disturb_operator(),
            6 => self.disturb_objects(pod),
            7..=9 => self.ask_for_a_change(pod),
            10..=11 => self.disturb_surroundings(pod),
            _ => self.mend(),
        };
        self.tell(|_| format!("FAULT: {what}"));
    }

    fn disturb_pod(&mut self, pod: usize) -> String {
        let what = match self.dice.u8(..9) {
            0..=2 => {
                self.crash(pod);
                "crashes"
            }
            3 => {
                self.process_mut(pod).into_iter().for_each(|process| process.frozen = true);
                "freezes"
            }
            4..=5 => {
                let now = self.now;
                self.api.pods[pod]
                    .iter_mut()
                    .for_each(|object| object.deleted = object.deleted.or(Some((now, false))));
                "is deleted"
            }
            6 => {
                self.save(pod);
                "saves a snapshot"
            }
            7 => {
                self.slots[pod].kubelet_cut = true;
                "loses its kubelet"
            }
            _ => {
                self.powered[pod] = false;
                self.crash(pod);
                for operator in self.operators.iter_mut().filter(|operator| operator.node == pod) {
                    *operator = Operator::new(pod);
                }
                "loses power"
            }
        };
        format!("df-{pod} {what}")
    }

    fn disturb_network(&mut self, pod: usize) -> String {
        let other = self.dice.usize(..NODES);
        let (side, what) = match self.dice.u8(..6) {
            0..=1 => (vec![pod], format!("node {pod} is cut off")),
            2 => (vec![pod, other], format!("nodes {pod} and {other} are cut off together")),
            3 => (vec![API], "the API server is out".into()),
            _ => {
                (self.cut[pod][other], self.cut[other][pod]) = (pod != other, pod != other);
                return format!("the link from node {pod} to node {other} is cut");
            }
        };
        for (from, to) in (0..NODES).flat_map(|from| (0..NODES).map(move |to| (from, to))) {
            self.cut[from][to] |= side.contains(&from) != side.contains(&to);
        }
        what
    }

    /// What is ordinary on other people's clusters, and must do no harm.
    fn disturb_surroundings(&mut self, pod: usize) -> String {
        match self.dice.u8(..7) {
            choice @ 0..=2 => {
                let firewall = if choice == 0 { Firewall::Drops } else { Firewall::Rejects };
                self.slots[pod].firewall = Some(firewall);
                // It shows when a new operator comes, as at a migration.
                if self.dice.bool() {
                    self.operators
                        .iter_mut()
                        .for_each(|operator| *operator = Operator::new(operator.node));
                    self.api.lease = None;
                }
                format!("a policy on node {pod} {firewall:?} the operator's connections")
            }
            3 => {
                self.webhook = [3_000, 10_000][self.dice.usize(..2)];
                format!("a webhook takes {} ms", self.webhook)
            }
            4 => {
                let until = self.now + self.dice.u64(..30_000);
                self.stale_route =
                    self.api.record.master.as_ref().map(|pod| (pod.uid.clone(), until));
                format!("a kube-proxy changes no route until {until}")
            }
            5 => {
                self.slots[pod].disk_is_full = true;
                format!("the volume of df-{pod} is full")
            }
            _ => {
                let slot = &mut self.slots[pod];
                (slot.disk_is_damaged, slot.disk) = (slot.disk != 0, slot.disk & (Keys::MAX / 3));
                format!("the snapshot of df-{pod} loses a file")
            }
        }
    }

    /// A sibling's `REPLICAOF` may be slow to arrive, while the pauses end and both masters journal.
    pub fn delay_follow(&mut self, ordinal: usize) -> Result<(), Violation> {
        let is_sibling = self.process(ordinal).is_some_and(|process| process.priority < 0);
        if !(is_sibling && self.faulty && self.dice.bool()) {
            return Ok(());
        }
        self.tell(|_| format!("FAULT: the REPLICAOF of df-{ordinal} is late"));
        (0..40).try_for_each(|_| self.run_clients().and_then(|()| self.replicate(ordinal)))
    }

    fn disturb_operator(&mut self) -> String {
        let index = self.api.lease.map_or(0, |(holder, _)| holder);
        let operator = &mut self.operators[index];
        let what = match self.dice.u8(..5) {
            0..=1 => {
                *operator = Operator::new(operator.node);
                // Its next process has another identity, so the Lease has to run out.
                self.api.lease.iter_mut().for_each(|(holder, _)| *holder = 1 - index);
                "dies and restarts"
            }
            2 => {
                operator.stopped = true;
                "stops"
            }
            3 => {
                operator.frozen = true;
                "freezes"
            }
            _ => {
                operator.deaf = true;
                "gets no more watch events"
            }
        };
        format!("operator {index} {what}")
    }

    fn disturb_objects(&mut self, pod: usize) -> String {
        let api = &mut self.api;
        match self.dice.u8(..6) {
            choice @ 0..=1 => {
                let old = self.dice.choice(&self.backups).filter(|_| choice == 1);
                (api.record, api.record_version) =
                    (old.cloned().unwrap_or_default(), api.record_version + 1);
                format!("the status goes back to epoch {}", api.record.epoch)
            }
            2 => {
                (api.service, api.service_version) = (None, api.service_version + 1);
                "the Service is deleted".into()
            }
            3 => {
                let role = [None, Some(Label::Master), Some(Label::Replica)][self.dice.usize(..3)];
                api.pods[pod].iter_mut().for_each(|object| object.marks.role = role);
                format!("df-{pod} is labelled {role:?}")
            }
            _ => {
                let ip = self.truth.freed.pop();
                self.strangers.extend(ip);
                format!("a stranger's master gets the address {ip:?}")
            }
        }
    }

    fn mend(&mut self) -> String {
        match self.dice.u8(..3) {
            0 => {
                (self.cut, self.webhook) = (Default::default(), 0);
                self.slots.iter_mut().for_each(|slot| slot.firewall = None);
                "(mended) the network"
            }
            1 => {
                self.powered = [true; NODES];
                for ordinal in 0..self.slots.len() {
                    self.slots[ordinal].kubelet_cut = false;
                    self.slots[ordinal].disk_is_full = false;
                    self.process_mut(ordinal)
                        .into_iter()
                        .for_each(|process| process.frozen = false);
                }
                "(mended) the nodes and processes"
            }
            _ => {
                for operator in &mut self.operators {
                    (operator.frozen, operator.stopped, operator.deaf) = (false, false, false);
                }
                "(mended) the operators"
            }
        }
        .into()
    }

    /// A frozen process may stay so: the operator or the liveness probe has to deal with it.
    pub fn end_faults(&mut self) {
        let stays_frozen: Vec<_> = self
            .processes()
            .filter(|(_, process)| process.frozen)
            .map(|(ordinal, _)| ordinal)
            .collect();
        (0..64).for_each(|_| drop(self.mend()));
        if self.dice.bool() {
            stays_frozen.into_iter().for_each(|ordinal| {
                self.process_mut(ordinal).into_iter().for_each(|process| process.frozen = true)
            });
        }
        self.ask_for_a_working_spec();
        (self.faulty, self.disturbed_at) = (false, self.now);
        self.tell(|_| "the faults end".into());
    }

    /// Plays the person whom the status asks to choose.
    pub fn help_if_asked(&mut self) {
        let fragment = self.operators.iter().find_map(|operator| match &operator.waits_for {
            Some(Wait::OnlyFragments(pods) | Wait::OnlyDamaged(pods)) => pods.first().cloned(),
            // A rewound record can name a replica whose full sync will never end.
            Some(Wait::Loading(pods)) if self.truth.amnesia => {
                let master =
                    self.api.record.master.as_ref().filter(|pod| *pods == [pod.name.clone()])?;
                let upstream = self.process(ordinal(master))?.upstream.as_ref()?;
                upstream.dropped.then(|| master.name.clone())
            }
            _ => None,
        });
        let Record { epoch, passed_over, master, .. } = &self.api.record;
        let overruled =
            master.as_ref().filter(|_| !passed_over.is_empty()).map(|master| master.name.clone());
        let epoch = self
            .api
            .service
            .iter()
            .map(|route| &route.record)
            .chain(self.api.claims.values())
            .map(|copy| copy.epoch)
            .fold(*epoch, i64::max);
        let choice = fragment.or(overruled).map(|pod| format!("{pod}@{epoch}"));
        if choice.is_some() && choice != self.api.elect {
            self.tell(|_| format!("a person chooses {choice:?}"));
            self.api.elect = choice;
        }
    }
}
