//! The guarantees, judged by what really happened and not by what any operator saw.

use std::collections::{BTreeMap, BTreeSet};

use crate::dragonfly::{EXPIRING, Ip, Keys, Process};
use crate::election::{Cause, Label, Plan, Step, SyncState, Verdict};
use crate::kubernetes::{Api, Firewall, Slot};
use crate::operator::{Operator, ordinal};
use crate::world::{API, STRANGERS_KEY, World};
use crate::{Time, Violation};

const SELF_FENCE_BOUND: Time = 10_000;
const HEALING_BOUND: Time = 60_000;
const COLD_START_WAIT: Time = 120_000;
const HANDOVERS: [Cause; 5] = [
    Cause::MasterTerminating,
    Cause::MasterUnready,
    Cause::MasterOutdated,
    Cause::MasterSurplus,
    Cause::Switchover,
];

#[derive(Default)]
pub struct Truth {
    written: u32,
    /// The keys without expiry that the instance holds: those its master had when it began to
    /// serve, and those it has acknowledged since.
    kept: Keys,
    /// The process that the Service last led to as a writable master.
    master: Option<u32>,
    replaced_at: Time,
    last_served: Time,
    /// The same, with the master in the leading operator's reach. Its waits begin no sooner.
    last_served_in_reach: Time,
    /// When serving last began after a pause.
    resumed_at: Time,
    /// Masters whose data nobody can date: it comes from a snapshot, or from a promotion that never
    /// led to serving.
    undated: BTreeSet<u32>,
    fragments: BTreeSet<u32>,
    /// For each process that an operator set out to make master, what was so at that moment.
    decisions: BTreeMap<u32, Decision>,
    /// The process of the latest of those decisions.
    last_elected: Option<u32>,
    /// Since when each process has been out of the API server's reach.
    cut_off: BTreeMap<u32, Time>,
    /// Both copies of the record were lost or old at once, so lineages may be beyond telling apart.
    pub amnesia: bool,
    latest: (i64, bool),
    /// A person has chosen a master, and answers for where its data came from.
    was_overruled: bool,
    pub freed: Vec<Ip>,
}

struct Decision {
    cause: Cause,
    /// The complete copies that the operator could reach, with whether each was undated.
    reachable: Vec<(u32, Keys, bool)>,
    own: Keys,
    was_undated: bool,
    /// The keys that were out of reach when its own master was promoted, if that one never served.
    given_up: Keys,
    /// The process that the record named, if its pod was there and not being deleted.
    predecessor: Option<u32>,
    /// How many pods the spec asked for.
    size: usize,
    passed_over: Vec<String>,
    /// The ordinals whose server ran, although the pod refused the operator and kubelet, cut off,
    /// had last said that it did not.
    given_for_dead: Vec<usize>,
}

impl Truth {
    pub fn next_key(&self) -> Keys {
        1 << self.written
    }

    pub fn note_start(&mut self, replid: u32) {
        self.undated.insert(replid);
    }

    pub fn note_load(&mut self, process: &Process) {
        self.fragments.extend(process.damaged.then_some(process.replid));
    }

    pub fn note_promotion(&mut self, before: &Process) {
        if !before.is_master() {
            self.undated.insert(before.replid);
        }
        if !before.is_whole() {
            self.fragments.insert(before.replid);
        }
    }

    pub fn note_plan(
        &mut self,
        plan: &Plan,
        api: &Api,
        slots: &[Slot],
        sessions: &BTreeMap<String, u32>,
    ) {
        let (Verdict::Master { pod, .. } | Verdict::Promoting(pod)) = &plan.verdict else { return };
        let written = plan.steps.iter().find_map(|step| {
            if let Step::Record(record, cause) = step { Some((record, (*cause)?)) } else { None }
        });
        // A successor that was promoted all the same lacks what the master takes from now on.
        if written.is_some_and(|(_, cause)| cause == Cause::CalledOff) {
            let handovers = self.decisions.values_mut().filter(|to| HANDOVERS.contains(&to.cause));
            handovers.for_each(|decision| decision.cause = Cause::CalledOff);
        }
        // With every copy of the record rewound, a fenced master is reopened without a word.
        let reopened = plan
            .steps
            .contains(&Step::Open(pod.clone()))
            .then_some((&api.record, Cause::CalledOff));
        let Some((record, cause)) = written
            .or(reopened)
            .filter(|(_, cause)| !matches!(cause, Cause::Promoted | Cause::SwitchoverRefused(_)))
        else {
            return;
        };
        self.was_overruled |= cause == Cause::Chosen;
        let answered = slots
            .iter()
            .filter_map(|slot| slot.pod.as_ref())
            .filter(|pod| !pod.leaving && sessions.contains_key(&pod.uid.to_string()));
        let copies = answered
            .filter_map(|pod| pod.process.as_ref())
            .filter(|process| process.is_whole() && process.pending_follow.is_none());
        let reachable: Vec<_> = copies
            .map(|process| (process.replid, process.keys, self.undated.contains(&process.replid)))
            .collect();
        let Some(winner) = slots[ordinal(pod)].pod.as_ref().and_then(|pod| pod.process.as_ref())
        else {
            return;
        };
        self.last_elected = Some(winner.replid);
        let stays = matches!(cause, Cause::Rediscovered | Cause::CalledOff);
        if let Some(earlier) = self.decisions.get_mut(&winner.replid).filter(|_| stays) {
            earlier
                .reachable
                .retain(|(replid, ..)| reachable.iter().any(|(still, ..)| still == replid));
        } else {
            let old = record.master.as_ref().and_then(|pod| slots[ordinal(pod)].pod.as_ref());
            let predecessor = old
                .filter(|pod| !pod.leaving || cause == Cause::MasterTerminating)
                .and_then(|pod| pod.process.as_ref());
            let predecessor = predecessor.map(|process| process.replid);
            let seems_dead = |ordinal: &usize| {
                slots[*ordinal].firewall == Some(Firewall::Rejects)
                    && slots[*ordinal].pod.as_ref().is_some_and(|pod| pod.process.is_some())
                    && api.pods[*ordinal]
                        .as_ref()
                        .is_some_and(|pod| !pod.running && !pod.template.has_claim)
            };
            let source =
                winner.upstream.iter().filter(|source| self.undated.contains(&source.replid));
            let given_up = source
                .filter_map(|source| self.decisions.get(&source.replid))
                .map(|earlier| {
                    earlier
                        .reachable
                        .iter()
                        .fold(self.kept & !earlier.own, |rest, (_, keys, _)| rest & !keys)
                })
                .next()
                .unwrap_or(0);
            self.decisions.insert(
                winner.replid,
                Decision {
                    cause,
                    reachable,
                    own: winner.keys,
                    was_undated: self.undated.contains(&winner.replid),
                    given_up,
                    predecessor,
                    size: api.spec.replicas,
                    passed_over: record.passed_over.clone(),
                    given_for_dead: (0..slots.len()).filter(seems_dead).collect(),
                },
            );
        }
    }
}

impl World {
    pub fn require(&self, holds: bool, broken: impl FnOnce() -> String) -> Result<(), Violation> {
        if holds { Ok(()) } else { Err(Violation(broken())) }
    }

    pub fn check_step(&mut self) -> Result<(), Violation> {
        let endpoints = self.endpoints();
        self.require(endpoints.len() <= 1, || "One writer: the Service has two endpoints".into())?;
        let copies = self.api.service.iter().map(|route| &route.record).chain([&self.api.record]);
        let latest = copies
            .map(|record| (record.epoch, record.successor.is_none()))
            .max()
            .unwrap_or_default();
        self.truth.amnesia |= latest < self.truth.latest;
        self.truth.latest = latest;
        for ordinal in 0..self.slots.len() {
            let reaches_api = self.linked(ordinal, API);
            let Some(pod) = &self.slots[ordinal].pod else { continue };
            let Some(process) = &pod.process else { continue };
            match reaches_api || process.frozen {
                true => drop(self.truth.cut_off.remove(&process.replid)),
                false => drop(self.truth.cut_off.entry(process.replid).or_insert(self.now)),
            }
            if !process.is_master() {
                self.truth.undated.remove(&process.replid);
                self.truth.fragments.remove(&process.replid);
                // Should it become master again, that is with other data.
                self.truth.master.take_if(|master| *master == process.replid);
            }
        }
        let served =
            endpoints.first().and_then(|ordinal| Some((*ordinal, self.process(*ordinal)?)));
        let Some((ordinal, master)) =
            served.filter(|(_, process)| process.open && process.is_master() && !process.loading)
        else {
            return Ok(());
        };
        if self.truth.master != Some(master.replid) {
            let master = master.clone();
            self.tell(|_| format!("SERVING: df-{ordinal}, with keys {:b}", master.keys));
            self.check_new_master(ordinal, &master)?;
            (self.truth.master, self.truth.kept) = (Some(master.replid), master.keys & !EXPIRING);
            self.truth.undated.remove(&master.replid);
            // If it serves a second time, its successor has failed, and that is no handover.
            if let Some(decision) = self.truth.decisions.get_mut(&master.replid) {
                decision.own |= master.keys;
                if HANDOVERS.contains(&decision.cause) {
                    decision.cause = Cause::Promoted;
                }
            }
            self.truth.replaced_at = self.now;
        }
        if self.now > self.truth.last_served + 1000 {
            self.truth.resumed_at = self.now;
        }
        self.truth.last_served = self.now;
        if self
            .api
            .lease
            .is_none_or(|(leader, _)| self.linked(self.operators[leader].node, ordinal))
        {
            self.truth.last_served_in_reach = self.now;
        }
        Ok(())
    }

    fn check_new_master(&self, ordinal: usize, master: &Process) -> Result<(), Violation> {
        let truth = &self.truth;
        let Some(decision) = truth.decisions.get(&master.replid) else {
            return Err(Violation(format!(
                "Never emptier: df-{ordinal} serves, but no operator chose it"
            )));
        };
        self.require(
            master.keys & STRANGERS_KEY == 0 || truth.was_overruled || truth.amnesia,
            || format!("Own pods only: df-{ordinal} serves a stranger's data"),
        )?;
        let was_reachable = |process: &Process| {
            decision.reachable.iter().any(|(replid, ..)| *replid == process.replid)
        };
        if let Some((rival, _)) = self.processes().find(|(_, rival)| {
            truth.master == Some(rival.replid)
                && rival.is_master()
                && rival.clients
                && was_reachable(rival)
        }) {
            return Err(Violation(format!(
                "One writer: df-{ordinal} serves, and df-{rival} was not fenced"
            )));
        }
        if decision.cause == Cause::Chosen {
            return Ok(());
        }
        self.require(!truth.fragments.contains(&master.replid), || {
            format!("Never emptier: df-{ordinal} serves a fragment")
        })?;
        let lacks = truth.kept & !master.keys;
        let follows_last = truth.master.is_some() && decision.predecessor == truth.master;
        if HANDOVERS.contains(&decision.cause) && follows_last {
            return self.require(lacks == 0 || truth.amnesia, || {
                format!("Lossless when planned: df-{ordinal} lacks the keys {lacks:b}")
            });
        }
        for (replid, keys, is_undated) in &decision.reachable {
            let more = keys & truth.kept & !(decision.own | master.keys | decision.given_up);
            let comparable =
                !(*is_undated || truth.amnesia) || (decision.own == 0 && decision.was_undated);
            self.require(more == 0 || !comparable, || format!("Never emptier: df-{ordinal} serves, but process {replid} also had the keys {more:b}"))?;
        }
        // Out of reach, a better copy is waited for, if not for ever.
        if master.keys == 0
            && decision.was_undated
            && self.now < truth.last_served_in_reach + COLD_START_WAIT
        {
            for (holder, slot) in self.slots.iter().enumerate().take(self.api.size) {
                // A claim that had no pod then is not waited for, but must not be overwritten.
                let is_spared = holder >= decision.size
                    && decision.passed_over.contains(&format!("df-{holder}"));
                if is_spared || decision.given_for_dead.contains(&holder) {
                    continue;
                }
                let process = slot
                    .pod
                    .as_ref()
                    .filter(|pod| !pod.leaving)
                    .and_then(|pod| pod.process.as_ref());
                let held = process
                    .filter(|process| process.is_whole())
                    .map_or(if process.is_some() { 0 } else { slot.disk }, |process| process.keys);
                self.require(held & truth.kept == 0, || {
                    format!("Never emptier: df-{ordinal} serves empty, but df-{holder} has data")
                })?;
            }
        }
        Ok(())
    }

    pub fn check_write(&mut self, ordinal: usize, key: Keys) -> Result<(), Violation> {
        self.truth.written += 1;
        self.check_step()?;
        let replid = self.process(ordinal).map(|process| process.replid);
        if replid == self.truth.master {
            self.truth.kept |= key & !EXPIRING;
            return Ok(());
        }
        // A master with no successor is not armed, so it is not held to this if it is deleted.
        let decision = self.truth.master.and_then(|master| self.truth.decisions.get(&master));
        let is_elected_again = self.truth.last_elected == replid;
        let replaced = decision.is_some_and(|decision| {
            decision.predecessor == replid && decision.cause != Cause::Chosen && !is_elected_again
        });
        let is_settled = self
            .truth
            .master
            .is_some_and(|master| self.api.record.lineage.first() == Some(&master.to_string()));
        let is_forgotten = self.api.pods[ordinal].as_ref().is_some_and(|pod| pod.deleted.is_none())
            && !self.truth.amnesia;
        let unheard = self.slots[ordinal]
            .pod
            .as_ref()
            .is_some_and(|pod| pod.operator_heard + 1000 < self.truth.replaced_at);
        self.require(!(replaced && is_settled && is_forgotten && unheard), || {
            format!("One writer: df-{ordinal} is replaced, but neither fenced nor deleted")
        })?;
        let since = replid.and_then(|replid| self.truth.cut_off.get(&replid));
        let overdue = since.is_some_and(|since| self.now > since + SELF_FENCE_BOUND)
            && self.has_been_alone(ordinal);
        self.require(!(replaced && overdue), || {
            format!("One writer: df-{ordinal} is replaced and cut off, and still takes writes")
        })
    }

    fn has_been_alone(&self, ordinal: usize) -> bool {
        let pod = self.slots[ordinal].pod.as_ref();
        pod.is_some_and(|pod| {
            self.now > pod.operator_heard.max(self.truth.replaced_at) + SELF_FENCE_BOUND
        })
    }

    /// A plan may flush the last spare copy only when no other pod is being filled meanwhile.
    pub fn check_resyncs(
        &self,
        plan: &Plan,
        sessions: &BTreeMap<String, u32>,
    ) -> Result<(), Violation> {
        let Verdict::Master { pod, .. } = &plan.verdict else { return Ok(()) };
        let flushed: Vec<_> = plan
            .repairs
            .iter()
            .filter_map(|step| {
                if let Step::Follow { replica, .. } = step { Some(ordinal(replica)) } else { None }
            })
            .collect();
        let answered = self.processes().filter(|(other, process)| {
            *other != ordinal(pod) && sessions.values().any(|replid| *replid == process.replid)
        });
        let spares: Vec<_> = answered
            .filter(|(_, process)| {
                process.is_whole()
                    && process.keys != 0
                    && !(process.is_master() && process.clients && !process.open)
            })
            .collect();
        let is_synced = |ordinal: &usize| plan.states.get(*ordinal) == Some(&SyncState::Synced);
        let all_go = !spares.is_empty()
            && spares.iter().all(|(spare, _)| flushed.contains(spare))
            && !(0..self.slots.len()).any(|other| other != ordinal(pod) && is_synced(&other));
        let is_whole_instance = plan.states.len() == self.api.size
            && self.api.pods.iter().take(self.api.size).all(Option::is_some);
        self.require(!(all_go && is_whole_instance && flushed.len() > 1), || {
            "Never emptier: every spare copy is flushed at once".into()
        })
    }

    /// An emptied replica looks complete. Only one that attached during a slow `REPLICAOF` is excused.
    pub fn check_emptied(&self, replica: usize, master: usize) -> Result<(), Violation> {
        let began =
            self.process(master).and_then(|process| process.pending_follow).map(|(_, since)| since);
        self.require(began != Some(self.now), || {
            format!("Never emptier: df-{replica} is emptied by the demotion of df-{master}")
        })
    }

    /// After a `REPLICAOF` that returned at once. Only one that hangs can end at another process.
    pub fn check_followed(
        &self,
        replica: usize,
        before: &Process,
        master: u32,
    ) -> Result<(), Violation> {
        let source = |process: &Process| process.upstream.as_ref().map(|upstream| upstream.replid);
        let now = self.process(replica).and_then(source);
        self.require(now == source(before) || now == Some(master), || {
            format!("Never emptier: df-{replica} is flushed for a process that is not the master")
        })
    }

    /// After replication has touched a process: what it had must not be gone from the instance.
    pub fn check_flush(&self, ordinal: usize, before: &Process) -> Result<(), Violation> {
        let Some(after) =
            self.process(ordinal).filter(|after| before.is_whole() && !after.is_whole())
        else {
            return Ok(());
        };
        self.require(
            self.truth.master != Some(before.replid)
                || !before.is_master()
                || self.is_replaced(before)
                || self.truth.amnesia,
            || format!("Never emptier: the master df-{ordinal} was flushed"),
        )?;
        let source = self.processes().find(|(_, source)| {
            after.upstream.as_ref().is_some_and(|upstream| upstream.replid == source.replid)
        });
        let Some((_, source)) =
            source.filter(|(_, source)| self.truth.master == Some(source.replid))
        else {
            return Ok(());
        };
        let lost = before.keys & self.truth.kept & !source.keys;
        self.require(lost == 0, || {
            format!("Never emptier: df-{ordinal} was overwritten, and had the keys {lost:b}")
        })
    }

    /// Whether a master has a successor, which may not be serving yet.
    fn is_replaced(&self, master: &Process) -> bool {
        self.api.record.lineage.first() != Some(&master.replid.to_string())
    }

    /// Beside a serving master, a hung replica is not left to its slow liveness probe.
    pub fn check_healing(&self, calm_since: Time) -> Result<(), Violation> {
        let since = calm_since.max(self.truth.replaced_at).max(self.truth.resumed_at);
        let is_served = self.truth.last_served == self.now && self.now > since + HEALING_BOUND;
        let is_hung = |(ordinal, process): &(usize, &Process)| {
            process.frozen && !self.endpoints().contains(ordinal)
        };
        let hung = self
            .processes()
            .find(is_hung)
            .filter(|_| is_served && self.api.record.passed_over.is_empty());
        self.require(hung.is_none(), || "Always routed: a hung replica is left as it is".into())
    }

    pub fn check_converged(&self) -> Result<(), Violation> {
        let [ordinal] = self.endpoints()[..] else {
            return Err(Violation("Always routed: the Service has no endpoint".into()));
        };
        let master = self
            .process(ordinal)
            .filter(|master| master.is_master() && master.open && !master.frozen);
        let master = master
            .ok_or(Violation("Always routed: the Service leads to no writable master".into()))?;
        self.require(self.api.record.lineage.first() == Some(&master.replid.to_string()), || {
            "Quiet and true: the record names another master".into()
        })?;
        self.require(self.truth.kept & !master.keys == 0, || {
            "Never emptier: the master lost keys while it served".into()
        })?;
        self.check_carried_out()?;
        self.require(!self.operators.iter().any(Operator::is_acting), || {
            "Quiet and true: a pass never ends".into()
        })?;
        let is_late = self.stale_route.as_ref().is_some_and(|(_, until)| self.now < *until);
        let has_strays =
            self.processes().any(|(other, process)| other != ordinal && process.clients);
        self.require(!has_strays && !is_late, || {
            "Always routed: clients are left on a demoted pod".into()
        })?;
        let is_held = |(ordinal, process): (usize, &Process)| {
            !process.may_save && self.api.claims.contains_key(&(ordinal as u32))
        };
        self.require(!self.processes().any(is_held), || {
            "Never emptier: a synced pod cannot save".into()
        })?;
        for other in 0..self.api.size {
            let label = if other == ordinal { Label::Master } else { Label::Replica };
            let is_marked = self.api.pods[other].as_ref().is_some_and(|pod| {
                pod.ready
                    && pod.deleted.is_none()
                    && pod.marks.role == Some(label)
                    && pod.marks.synced == (other != ordinal)
            });
            let is_synced = |replica: &Process| {
                let mut caught_up = replica.clone();
                caught_up.replicate(Some(master), true);
                replica.is_attached_to(master)
                    && replica.is_whole()
                    && replica.open
                    && !replica.frozen
                    && caught_up.keys == master.keys
            };
            let is_whole =
                is_marked && (other == ordinal || self.process(other).is_some_and(is_synced));
            self.require(is_whole, || {
                format!("Always routed: df-{other} is not a labelled, Ready and exact copy")
            })?;
        }
        Ok(())
    }
}
