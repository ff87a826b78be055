//! What really happened, and what was so when each master was chosen.

use std::collections::{BTreeMap, BTreeSet};

use crate::Time;
use crate::dragonfly::{Ip, Keys, Process};
use crate::kubernetes::{Api, Firewall, Slot};
use crate::operator::ordinal;
use dragonfly_planner::{Cause, Plan, Step, Verdict};

pub(super) const HANDOVERS: [Cause; 5] = [
    Cause::MasterTerminating,
    Cause::MasterUnready,
    Cause::MasterOutdated,
    Cause::MasterSurplus,
    Cause::Switchover,
];

#[derive(Default)]
pub struct Truth {
    pub(super) written: u32,
    /// The keys without expiry that the instance holds: those its master had when it began to
    /// serve, and those it has acknowledged since.
    pub(super) kept: Keys,
    /// The process that the Service last led to as a writable master.
    pub(super) master: Option<u32>,
    pub(super) replaced_at: Time,
    pub(super) last_served: Time,
    /// The same, with the master in the leading operator's reach. Its waits begin no sooner.
    pub(super) last_served_in_reach: Time,
    /// When serving last began after a pause.
    pub(super) resumed_at: Time,
    /// Masters whose data nobody can date: it comes from a snapshot, or from a promotion that never
    /// led to serving.
    pub(super) undated: BTreeSet<u32>,
    pub(super) fragments: BTreeSet<u32>,
    /// For each process that an operator set out to make master, what was so at that moment.
    pub(super) decisions: BTreeMap<u32, Decision>,
    /// The process of the latest of those decisions.
    pub(super) last_elected: Option<u32>,
    /// Since when each process has been out of the API server's reach.
    pub(super) cut_off: BTreeMap<u32, Time>,
    /// Both copies of the record were lost or old at once, so lineages may be beyond telling apart.
    pub amnesia: bool,
    pub(super) latest: (i64, bool),
    /// A person has chosen a master, and answers for where its data came from.
    pub(super) was_overruled: bool,
    pub freed: Vec<Ip>,
}

pub(super) struct Decision {
    pub(super) cause: Cause,
    /// The complete copies that the operator could reach, with whether each was undated.
    pub(super) reachable: Vec<(u32, Keys, bool)>,
    pub(super) own: Keys,
    pub(super) was_undated: bool,
    /// The keys that were out of reach when its own master was promoted, if that one never served.
    pub(super) given_up: Keys,
    /// The process that the record named, if its pod was there and not being deleted.
    pub(super) predecessor: Option<u32>,
    /// How many pods the spec asked for.
    pub(super) size: usize,
    pub(super) passed_over: Vec<String>,
    /// The ordinals whose server ran, although the pod refused the operator and kubelet, cut off,
    /// had last said that it did not.
    pub(super) given_for_dead: Vec<usize>,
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

    /// A late `REPLICAOF` can make a copy of a snapshot that nobody chose.
    fn is_undated(&self, process: &Process) -> bool {
        let source = process.upstream.as_ref().map(|upstream| upstream.replid);
        self.undated.contains(&process.replid)
            || source.is_some_and(|source| !self.decisions.contains_key(&source))
    }

    fn given_up(&self, winner: &Process) -> Keys {
        let source =
            winner.upstream.as_ref().filter(|source| self.undated.contains(&source.replid));
        source.and_then(|source| self.decisions.get(&source.replid)).map_or(0, |earlier| {
            earlier
                .reachable
                .iter()
                .fold(self.kept & !earlier.own, |rest, (_, keys, _)| rest & !keys)
        })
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
            .map(|process| (process.replid, process.keys, self.is_undated(process)))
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
            let given_up = self.given_up(winner);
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
